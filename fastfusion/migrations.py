"""All that model files and pickles of earlier releases need. No other module knows how old state looked.

A stored model must answer as it did when it was saved. So whenever a default or an attribute changes, `VERSION` goes
up, and a step here writes into old state what the old release took for granted. Files and pickles share the steps.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

VERSION = 3
Attributes: TypeAlias = dict[str, Any]  # an object's parameters and what it has learned, by attribute name

_STAMP = "_format_version"
_ON_TEMPLATES = "DecisionTemplates", "DempsterShafer"


def _is_model(attributes: Attributes) -> bool:
    return "nan_policy" in attributes


def _additions_of_version_2(kind: str, attributes: Attributes) -> Attributes:
    """Version 1 lacked these, and files of version 2 left them out while they were at their defaults."""
    added: Attributes = {"input": "probabilities", "class_axis": None} if _is_model(attributes) else {}
    if kind == "LogisticStacker":
        added["variance"] = 1.0
    if kind == "FusionClassifier" and "estimators_" in attributes:
        added["_member_classes"] = None
    return added | attributes


def _model_from_version_2(kind: str, model: Attributes) -> Attributes:
    """What a model of version 2 took for granted, and what it did not yet count."""
    can_answer = "classes_" in model or kind == "FixedRule"
    # Version 2 refused nothing for being implausible, and an upgrade must not take a service down.
    added: Attributes = {"sanity_check": not can_answer}
    if kind != "TemperatureScaling":
        added["min_members"] = 1
        if can_answer and model["input"].endswith("logits"):
            added["_fills_masks"] = True
    if kind == "FixedRule" and model["input"] == "multilabel_logits":
        added["_has_one_class"] = True
    if kind == "FixedRule" and model["rule"] == "log_pool":
        added |= {"floor": 1e-6, "rescale": False}
    if kind in _ON_TEMPLATES and "templates_" in model:
        added["temperature_"] = 1.0
    if kind == "Decision":
        added["max_false_positive_rate"] = None
    return added


def _sums_from_version_2(kind: str, model: Attributes) -> Attributes:
    members, classes = model["n_members_"], len(model["classes_"])
    added = {"presence": np.ones(members)}
    if kind in _ON_TEMPLATES:
        added["excerpt"] = np.empty((0, 2 + members * classes))
    return model["_sums"] | added


class _FormerRow(NamedTuple):
    """A row of a pickled comparison, up to version 2."""

    name: str
    error: float
    log_loss: float
    brier: float
    standard_error: float
    parameters: int
    seconds_per_profile: float


def _comparison_from_version_2(saved: Attributes) -> Attributes:
    """The metric that ranked the rows stood beside them, unless it was one of their columns."""
    table = {key.lstrip("_"): value for key, value in saved.items()}
    scores = table.pop("scores", None)
    rows = [row._asdict() if isinstance(row, _FormerRow) else row for row in table["rows"]]
    return table | {"rows": [row | {"score": scores[row["name"]] if scores else row[table["metric"]]} for row in rows]}


def _from_version_2(kind: str, attributes: Attributes) -> Attributes:
    """Pin the defaults that version 3 changed, and add what it stores beyond version 2."""
    if _is_model(attributes):
        attributes = _model_from_version_2(kind, attributes) | attributes
    if "_sums" in attributes:
        attributes["_sums"] = _sums_from_version_2(kind, attributes)
    if kind in ("FusionClassifier", "StackedProfiles"):
        attributes["sanity_check"] = True  # it counts only in a new fit
    if "_comparison" in attributes:
        attributes["_comparison"] = _comparison_from_version_2(attributes["_comparison"])
    if kind == "Comparison":
        attributes = _comparison_from_version_2(attributes)
    if kind == "Diagnosis":
        attributes |= {"auc": None, "constant": []}
    return attributes


# Each step, in order, with the last version that needs it.
_STEPS: list[tuple[int, Callable[[str, Attributes], Attributes]]] = [(2, _additions_of_version_2), (2, _from_version_2)]


def upgraded(kind: str, attributes: Attributes, version: int) -> Attributes:
    """The attributes that an object of the class named `kind` has today. Its inner models are already upgraded."""
    for last_version, step in _STEPS:
        if version <= last_version:
            attributes = step(kind, attributes)
    return attributes


def to_pickle(attributes: Attributes) -> Attributes:
    """For `__getstate__`: the attributes, with the version of their format."""
    return {**attributes, _STAMP: VERSION}


def from_pickle(thing: object, pickled: Attributes) -> Attributes:
    """For `__setstate__`: today's attributes, whichever release wrote the pickle."""
    attributes = dict(pickled)
    version = attributes.pop(_STAMP, 2)  # the first two releases wrote no version, and need the same steps
    if version > VERSION:
        raise ValueError(
            f"this pickle has format version {version}, which is newer than this release reads ({VERSION}); "
            "upgrade fastfusion"
        )
    # A user's subclass is upgraded as the class of ours that it extends.
    kind = next(base for base in type(thing).__mro__ if base.__module__.partition(".")[0] == "fastfusion")
    return upgraded(kind.__name__, attributes, version)


class Versioned:
    """A base for results whose pickles hold all their attributes."""

    def __getstate__(self) -> Attributes:
        return to_pickle(vars(self))

    def __setstate__(self, pickled: Attributes) -> None:
        vars(self).update(from_pickle(self, pickled))


# Pickles of versions 1 and 2 name each class and function by its private module. These modules have since gone.
_FORMER_MODULES = ("fastfusion.combiners", "fastfusion.selection.table", "fastfusion.serving.warming")


def _former_name(name: str) -> object:
    if name.startswith("__"):
        raise AttributeError(name)
    return _FormerRow if name == "Row" else getattr(importlib.import_module("fastfusion"), name)


class _FormerModules:
    """An import hook that stands in for those modules, and leads each name in them to today's."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in _FORMER_MODULES or name.rpartition(".")[0] == "fastfusion.combiners":
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = _former_name


def open_former_modules() -> None:
    """The hook goes last, so Python asks it only about modules that do not exist."""
    sys.meta_path.append(_FormerModules())
