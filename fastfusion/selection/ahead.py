"""The kernels that a comparison of every rule will need, so that other cores can compile them while it runs."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from fastfusion.engine.program import Layout, Program
from fastfusion.engine.runtime.compiler import Variant, kernels_wanted_by
from fastfusion.engine.runtime.helpers import compiling_ahead
from fastfusion.execution.call import Call
from fastfusion.execution.formula import Formula, Rule
from fastfusion.fitting import pool_losses, sums
from fastfusion.fitting.training import Training
from fastfusion.inputs.forms import Form
from fastfusion.rules import RULES
from fastfusion.rules.declaration import PRIVATE_RULES

Shape = tuple[int, int]  # members and classes
LARGEST_SHAPE = 100, 40  # no larger shape takes other kernels


def example_formula(rule: Rule, shape: Shape, **changes: object) -> Formula:
    return rule.formula(**{**rule.example(*shape, np.random.default_rng(0)), **changes})


def fit_kernels(dtype: np.dtype) -> list[Variant]:
    pools = [kernel.variant(pool_losses.STORED) for kernel in pool_losses.KERNELS]
    return [*(kernel.variant(dtype) for kernel in sums.KERNELS), *pools]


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
    """One that is left out is only compiled later, and one too many only wastes another core's time."""
    for formula, its_shape in _usual_formulas((min(shape[0], LARGEST_SHAPE[0]), min(shape[1], LARGEST_SHAPE[1]))):
        with contextlib.suppress(ValueError):  # the rule does not take this input
            program = Program(Call(formula, form, "proba").setup(*its_shape, dtype))
            yield from kernels_wanted_by(program.lay_out, Layout(across_classes=program.prefers_rows(math.inf)))
    yield from fit_kernels(dtype)


def compiling_for_a_comparison(training: Training) -> contextlib.AbstractContextManager[None]:
    source = training.source
    shape, form = (source.members, source.classes), Form(source.input, omit=training.omit)
    return compiling_ahead(lambda: comparison_kernels(shape, source.dtype, form), training.threads)
