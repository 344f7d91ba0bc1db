"""The operations that array formulas are written in, for any library that follows the array API standard."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.tensors.by_member import Array, ByMember, each


class Operations:
    """One library's operations, for one precision and one device. Formulas call it `xp`.

    Most methods take a `ByMember` as well as an array. Reductions run over the last axis, the classes, and keep it,
    unless their name says that they run over the members. Subclasses replace what their library does better.
    """

    is_traced = False  # Whether the values are unknown, so that nothing may depend on them.
    has_gradients = False
    is_on_host = False
    can_branch = False  # On an accelerator a branch waits for the host, which costs more than the steps that it saves.
    # Beyond so many members a stack is used, because the time to launch or to compile each member's steps adds up.
    most_unstacked = 16

    def __init__(self, namespace: ModuleType, is_single: bool, device: Hashable = None) -> None:
        self.namespace, self.is_single, self.device = namespace, is_single, device
        self.dtype = namespace.float32 if is_single else namespace.float64
        # A gradient that is divided by a smaller number than this could overflow.
        self.small = 1e-30 if is_single else 1e-290
        # Finite logarithms are raised to this, so that no sum or multiple of them overflows.
        self.lowest = -1e25 if is_single else -1e250

    # Making arrays

    def floats(self, values: Array | ArrayLike) -> Array:
        """An array of this library, or numbers on the host, in the working precision and on the device."""
        return self.namespace.asarray(values, dtype=self.dtype, device=self.device)

    def constant(self, values: np.ndarray) -> Array:
        """Like `floats`, for an array that is kept for later calls."""
        return self.floats(values)

    def can_hold(self, values: np.ndarray) -> bool:
        return values.dtype.kind in "biuf"

    def exactly(self, values: np.ndarray) -> Array:
        """A NumPy array on the device, in its own type."""
        return self.namespace.asarray(values, device=self.device)

    def indicator(self, condition: Array) -> Array:
        """1 where the condition holds, and 0 elsewhere."""
        return each(lambda row: self.namespace.astype(row, self.dtype), condition)

    def integers(self, values: Array) -> Array:
        return self.namespace.astype(values, self.namespace.int64)

    def zeros_like(self, values: Array) -> Array:
        return each(self.namespace.zeros_like, values)

    def detached(self, values: Array) -> Array:
        """The same values, through which no gradient passes."""
        return values

    # Reading values, which traced code cannot do

    def owns(self, value: object) -> bool:
        """Whether this is an array of the library."""
        return hasattr(value, "__cuda_array_interface__")

    def can_read(self, values: Array) -> bool:
        return not self.is_traced

    def to_host(self, values: Array) -> np.ndarray:
        return values.get()

    def bounds(self, arrays: Sequence[Array]) -> np.ndarray:
        """Each array's smallest and largest value, (arrays, 2). Both are NaN if any of its values is."""
        xp = self.namespace
        return self.to_host(xp.stack([extreme(array) for array in arrays for extreme in (xp.min, xp.max)])).reshape(
            -1, 2
        )

    def branch(self, condition: Array, if_true: Callable[[], Array], if_false: Callable[[], Array]) -> Array:
        """Run only one of two functions, by a traced condition. It is there if `can_branch` holds."""
        raise NotImplementedError

    # Element by element

    def where(self, condition: Array, if_true: Array | float, if_false: Array | float) -> Array:
        """At least one of the two choices must be an array."""
        return each(self.namespace.where, condition, if_true, if_false)

    def maximum(self, first: Array, second: Array) -> Array:
        return each(self.namespace.maximum, first, second)

    def minimum(self, first: Array, second: Array) -> Array:
        return each(self.namespace.minimum, first, second)

    def at_least(self, values: Array, bound: Array | float) -> Array:
        """Unlike `maximum`, it leaves a value that lies on the bound its whole gradient."""
        return self.where(values < bound, bound, values)

    def at_most(self, values: Array, bound: Array | float) -> Array:
        return self.where(values > bound, bound, values)

    def is_nan(self, values: Array) -> Array:
        return each(self.namespace.isnan, values)

    def abs(self, values: Array) -> Array:
        return each(self.namespace.abs, values)

    def floor(self, values: Array) -> Array:
        return each(self.namespace.floor, values)

    def exp(self, values: Array) -> Array:
        return each(self.namespace.exp, values)

    def expm1(self, values: Array) -> Array:
        return each(self.namespace.expm1, values)

    def log(self, values: Array) -> Array:
        """For values that are known to be well above 0. Use `guarded_log` for any others."""
        return each(self.namespace.log, values)

    def log1p(self, values: Array) -> Array:
        return each(self.namespace.log1p, values)

    def guarded_log(self, values: Array) -> Array:
        """The logarithm, which is -inf at 0. Its gradient is 0 wherever the true one could overflow."""
        if not self.has_gradients:
            return self.log(values)
        # The branch of a `where` that is not taken still passes a NaN gradient back, so it needs a safe argument too.
        is_safe = values > self.small
        return self.where(is_safe, self.log(self.where(is_safe, values, 1.0)), self.log(self.detached(values)))

    def finite(self, logs: Array) -> Array:
        """Logarithms that are safe to multiply: 0 in place of -inf, and none below `lowest`."""
        return self.where(logs > -math.inf, self.at_least(logs, self.lowest), 0.0)

    def scaled(self, logs: Array, factor: Array) -> Array:
        """Logarithms times a positive factor. A plain product would give the factor a NaN gradient at -inf."""
        return self.where(logs > -math.inf, self.finite(logs) * factor, -math.inf)

    # Over the classes

    def sum(self, values: Array) -> Array:
        return each(lambda row: self.namespace.sum(row, axis=-1, keepdims=True), values)

    def max(self, values: Array) -> Array:
        return each(lambda row: self.namespace.max(row, axis=-1, keepdims=True), values)

    def min(self, values: Array) -> Array:
        return each(lambda row: self.namespace.min(row, axis=-1, keepdims=True), values)

    def any(self, condition: Array) -> Array:
        return each(lambda row: self.namespace.any(row, axis=-1, keepdims=True), condition)

    def top(self, logits: Array) -> Array:
        """The largest logit, with no gradient. It is NaN if any logit is."""
        return self.max(self.detached(logits))

    def centred(self, logits: Array, top: Array | None = None) -> Array:
        """Logits less the largest. Equal infinities tie at 0, and so does a whole row that holds a NaN."""
        gaps = logits - (self.top(logits) if top is None else top)
        return self.where(self.is_nan(gaps), 0.0, gaps)

    def softmax(self, logits: Array, are_centred: bool = False) -> Array:
        powers = self.exp(logits if are_centred else logits - self.top(logits))
        return powers * (1 / self.sum(powers))

    def log_softmax(self, logits: Array, are_centred: bool = False) -> Array:
        gaps = logits if are_centred else logits - self.top(logits)
        return gaps - self.log(self.sum(self.exp(gaps)))

    def argmax(self, values: Array) -> Array:
        """The position of the first of the largest, as integers. This reduction drops its axis."""
        return self.namespace.argmax(values, axis=-1)

    def concat(self, arrays: Sequence[Array]) -> Array:
        return each(lambda *rows: self.namespace.concat(rows, axis=-1), *arrays)

    def matmul(self, values: Array, matrix: Array) -> Array:
        return each(self.namespace.matmul, values, matrix)

    # Over the members, which are a `ByMember` or the first axis of a stack. These drop that axis.

    def sum_members(self, values: Array) -> Array:
        return _fold(lambda total, row: total + row, self.namespace.sum, values)

    def max_members(self, values: Array) -> Array:
        return _fold(self.maximum, self.namespace.max, values)

    def min_members(self, values: Array) -> Array:
        return _fold(self.minimum, self.namespace.min, values)

    def any_member(self, condition: Array) -> Array:
        return _fold(lambda found, row: found | row, self.namespace.any, condition)

    def rows(self, values: Array) -> list[Array]:
        """Each member's part, whether or not they are stacked."""
        return values.rows if isinstance(values, ByMember) else self.unstack(values)

    # Moving values

    def unstack(self, values: Array) -> list[Array]:
        return [values[member] for member in range(values.shape[0])]

    def stack(self, arrays: Sequence[Array]) -> Array:
        return self.namespace.stack(list(arrays))

    def moveaxis(self, values: Array, source: int, destination: int) -> Array:
        return each(lambda row: self.namespace.moveaxis(row, source, destination), values)

    def argsort(self, values: Array, axis: int, descending: bool) -> Array:
        """In either direction, equal values keep their order."""
        return each(lambda row: self.namespace.argsort(row, axis=axis, descending=descending, stable=True), values)

    def take_along(self, values: Array, positions: Array, axis: int) -> Array:
        return self.namespace.take_along_axis(values, positions, axis=axis)

    def look_up(self, table: Array, positions: Array) -> Array:
        """Entries of a one-dimensional table. The positions may be whole numbers held as floats."""
        return each(lambda row: table[self.integers(row)], positions)


def _fold(combine: Callable[[Array, Array], Array], reduce: Callable[..., Array], values: Array) -> Array:
    if not isinstance(values, ByMember):
        return reduce(values, axis=0)
    result = values.rows[0]
    for row in values.rows[1:]:
        result = combine(result, row)
    return result
