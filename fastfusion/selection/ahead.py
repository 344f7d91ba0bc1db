"""The kernels that a comparison of every rule will need, so that other cores can compile them while it runs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from fastfusion.engine.runtime.compiler import Variant
from fastfusion.engine.runtime.helpers import compiling_ahead
from fastfusion.execution.formula import Formula
from fastfusion.fitting.ahead import Shape, batch_kernels, example_formula, fit_kernels, stand_in
from fastfusion.fitting.training import Training
from fastfusion.inputs.forms import Form
from fastfusion.rules import RULES
from fastfusion.rules.declaration import PRIVATE_RULES


def _usual_formulas(shape: Shape) -> Iterator[tuple[Formula, Shape]]:
    """A blend, every rule, and the variants that a comparison tries, which are given for two members and classes."""
    tempered_mean = RULES["mean"].formula()._replace(temperature=2.0)
    yield PRIVATE_RULES["blend"].formula(shares=[1])._replace(parts=(tempered_mean,)), shape
    for rule in (*RULES.values(), PRIVATE_RULES["log_stacker"]):
        yield example_formula(rule, shape), shape
        for changes in rule.variants:
            if rule.name == "weighted_average" or changes.get("metric") in ("symmetric", "mahalanobis"):
                yield example_formula(rule, (2, 2), **changes), (2, 2)


def comparison_kernels(shape: Shape, dtype: np.dtype, form: Form) -> Iterator[Variant]:
    for formula, its_shape in _usual_formulas(stand_in(shape)):
        yield from batch_kernels(formula, its_shape, dtype, form, "proba")
    yield from fit_kernels(dtype)


def compiling_for_a_comparison(training: Training) -> contextlib.AbstractContextManager[None]:
    source = training.source
    shape, form = (source.members, source.classes), Form(source.input, omit=training.omit)
    return compiling_ahead(lambda: comparison_kernels(shape, source.dtype, form), training.threads)
