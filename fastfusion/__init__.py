"""Fuse the outputs of an ensemble of classifiers, at close to memory speed."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from fastfusion._version import __version__
from fastfusion.errors import BadValue, FusionWarning, ImplausibleInput
from fastfusion.inputs.binary import binary
from fastfusion.rules.averages import mean, weighted_average
from fastfusion.rules.fuzzy import choquet, sugeno
from fastfusion.rules.logistic import logistic
from fastfusion.rules.measure import FuzzyMeasure
from fastfusion.rules.order import maximum, median, minimum, owa, trimmed_mean
from fastfusion.rules.power_pool import power_pool
from fastfusion.rules.powers import generalized_mean, geometric_mean, harmonic_mean
from fastfusion.rules.products import grouped_product, log_pool, product
from fastfusion.rules.templates import decision_templates, dempster_shafer
from fastfusion.rules.uncertainty import uncertainty
from fastfusion.rules.votes import borda, majority_vote

if TYPE_CHECKING:
    from fastfusion import convert, datasets, plot, reference
    from fastfusion.loading import load
    from fastfusion.models.fixed import FixedRule
    from fastfusion.models.fuzzy import FuzzyIntegral
    from fastfusion.models.log_pool import LogPool
    from fastfusion.models.log_stacker import LogStacker
    from fastfusion.models.logistic import LogisticStacker
    from fastfusion.models.power_pool import PowerPool
    from fastfusion.models.temperature import TemperatureScaling
    from fastfusion.models.templates import DecisionTemplates, DempsterShafer
    from fastfusion.models.weighted import WeightedAverage
    from fastfusion.selection.auto import AutoFusion
    from fastfusion.selection.comparison import compare
    from fastfusion.selection.diagnosis import diagnose
    from fastfusion.serving.warming import warmup
    from fastfusion.wrappers.blend import Blend
    from fastfusion.wrappers.calibrated import Calibrated
    from fastfusion.wrappers.cascade import Cascade
    from fastfusion.wrappers.decision import Decision
    from fastfusion.wrappers.multi_label import MultiLabel

# Imported on first use, which keeps `import fastfusion` close to `import numba`.
_SUBMODULES = ("convert", "datasets", "io", "plot", "reference")
_HOMES = {
    "AutoFusion": "selection.auto",
    "Blend": "wrappers.blend",
    "Calibrated": "wrappers.calibrated",
    "Cascade": "wrappers.cascade",
    "Decision": "wrappers.decision",
    "DecisionTemplates": "models.templates",
    "DempsterShafer": "models.templates",
    "FixedRule": "models.fixed",
    "FuzzyIntegral": "models.fuzzy",
    "LogPool": "models.log_pool",
    "LogStacker": "models.log_stacker",
    "LogisticStacker": "models.logistic",
    "MultiLabel": "wrappers.multi_label",
    "PowerPool": "models.power_pool",
    "TemperatureScaling": "models.temperature",
    "WeightedAverage": "models.weighted",
    "compare": "selection.comparison",
    "diagnose": "selection.diagnosis",
    "load": "loading",
    "warmup": "serving.warming",
}

__all__ = [
    "AutoFusion",
    "BadValue",
    "Blend",
    "Calibrated",
    "Cascade",
    "Decision",
    "DecisionTemplates",
    "DempsterShafer",
    "FixedRule",
    "FusionWarning",
    "FuzzyIntegral",
    "FuzzyMeasure",
    "ImplausibleInput",
    "LogPool",
    "LogStacker",
    "LogisticStacker",
    "MultiLabel",
    "PowerPool",
    "TemperatureScaling",
    "WeightedAverage",
    "__version__",
    "binary",
    "borda",
    "choquet",
    "compare",
    "convert",
    "datasets",
    "decision_templates",
    "dempster_shafer",
    "diagnose",
    "generalized_mean",
    "geometric_mean",
    "grouped_product",
    "harmonic_mean",
    "load",
    "log_pool",
    "logistic",
    "majority_vote",
    "maximum",
    "mean",
    "median",
    "minimum",
    "owa",
    "plot",
    "power_pool",
    "product",
    "reference",
    "sugeno",
    "trimmed_mean",
    "uncertainty",
    "warmup",
    "weighted_average",
]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"fastfusion.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'fastfusion' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(f"fastfusion.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*__all__, *_SUBMODULES})
