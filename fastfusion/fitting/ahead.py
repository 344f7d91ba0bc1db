"""The kernels that a fit will need, so that other cores can compile them while it runs.

One that is left out is only compiled later, and one too many only wastes another core's time.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from fastfusion.engine.program import Layout, Program
from fastfusion.engine.runtime.compiler import Variant, kernels_wanted_by
from fastfusion.execution.call import Call, Output
from fastfusion.execution.formula import Formula, Rule
from fastfusion.fitting import pool_losses, sums
from fastfusion.inputs.forms import Form

Shape = tuple[int, int]  # members and classes
LARGEST_SHAPE = 100, 40  # no larger shape takes other kernels


def stand_in(shape: Shape) -> Shape:
    """A shape with the same kernels, whose example parameters are quick to make."""
    return min(shape[0], LARGEST_SHAPE[0]), min(shape[1], LARGEST_SHAPE[1])


def example_formula(rule: Rule, shape: Shape, **changes: object) -> Formula:
    return rule.formula(**{**rule.example(*shape, np.random.default_rng(0)), **changes})


def batch_kernels(formula: Formula, shape: Shape, dtype: np.dtype, form: Form, output: Output) -> Iterator[Variant]:
    """Those for a stacked batch."""
    with contextlib.suppress(ValueError):  # the rule does not take this input
        program = Program(Call(formula, form, output).setup(*shape, dtype))
        yield from kernels_wanted_by(program.lay_out, Layout(across_classes=program.prefers_rows(math.inf)))


def fit_kernels(dtype: np.dtype) -> list[Variant]:
    pools = [kernel.variant(pool_losses.STORED) for kernel in pool_losses.KERNELS]
    return [*(kernel.variant(dtype) for kernel in sums.KERNELS), *pools]
