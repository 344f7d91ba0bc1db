"""The operations of array formulas, as the nodes of an ONNX graph.

A `Tensor` answers to NumPy's own functions. Parameters stay NumPy arrays until they meet one, so all the work on them
is done once, at the export, and the graph holds only its results.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import array_api_compat.numpy as namespace
import numpy as np
import spox.opset.ai.onnx.v17 as op
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike
from spox import Var

from fastfusion.tensors.by_member import Array, each
from fastfusion.tensors.operations import Operations


class Tensor(NDArrayOperatorsMixin):
    """A value that is known only when the graph runs."""

    def __init__(self, var: Var) -> None:
        self.var = var
        self.dtype, self.shape = var.unwrap_tensor().dtype, var.unwrap_tensor().shape or ()
        self.ndim = len(self.shape)

    def __bool__(self) -> bool:
        raise TypeError("a traced value is not known until the graph runs; use where()")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Array) -> Tensor:
        return Tensor(_ELEMENTWISE[ufunc](*_vars(operands)))

    def __array_function__(self, function: Callable, types: object, arguments: tuple, keywords: dict) -> Tensor:
        return Tensor(_FUNCTIONS[function](*arguments, **keywords))

    def astype(self, dtype: np.dtype | type) -> Tensor:
        return self if self.dtype == dtype else Tensor(op.cast(self.var, to=dtype))

    def __getitem__(self, index: Any) -> Tensor:
        """By a whole number on the first axis, or by an ellipsis and then whole numbers, plain slices and None."""
        if isinstance(index, int):
            return Tensor(op.gather(self.var, op.const(index), axis=0))
        var, axis = self.var, -1
        for entry in reversed(index[1:]):
            if entry is None:
                var = op.unsqueeze(var, op.const([axis]))
            elif isinstance(entry, int):
                var, axis = op.gather(var, op.const(entry), axis=axis), axis + 1
            elif entry != slice(None):
                ends = [entry.start or 0], [2**31 - 1 if entry.stop is None else entry.stop], [axis]
                var = op.slice(var, *map(op.const, ends))
            axis -= 1
        return Tensor(var)


@functools.lru_cache(maxsize=64)
def _scalar(value: float, dtype: np.dtype) -> Var:
    return op.const(value, dtype)


def _constant(values: np.ndarray) -> Var:
    """A few numbers, such as 0 and 1, would otherwise make up a third of the graph's nodes."""
    return op.const(values) if values.ndim else _scalar(values.item(), values.dtype)


def _vars(operands: Sequence[Array], dtype: np.dtype | None = None) -> list[Var]:
    """Constants take the type of the tensor beside them."""
    dtype = next((operand.dtype for operand in operands if isinstance(operand, Tensor)), dtype)
    return [operand.var if isinstance(operand, Tensor) else _constant(np.array(operand, dtype)) for operand in operands]


def _moveaxis(values: Tensor, source: int, destination: int) -> Var:
    order = list(range(values.ndim))
    order.insert(destination % values.ndim, order.pop(source))
    return op.transpose(values.var, perm=order)


def _any(condition: Tensor, axis: int, keepdims: bool = False) -> Var:
    return op.cast(op.reduce_max(op.cast(condition.var, to=np.float32), axes=[axis], keepdims=keepdims), to=bool)


_ELEMENTWISE: dict[np.ufunc, Callable[..., Var]] = {
    np.add: op.add,
    np.subtract: op.sub,
    np.multiply: op.mul,
    np.true_divide: op.div,
    np.negative: op.neg,
    np.absolute: op.abs,
    np.exp: op.exp,
    np.log: op.log,
    np.floor: op.floor,
    np.isnan: op.isnan,
    np.less: op.less,
    np.less_equal: op.less_or_equal,
    np.greater: op.greater,
    np.greater_equal: op.greater_or_equal,
    np.bitwise_and: op.and_,
    np.bitwise_or: op.or_,
    np.maximum: lambda first, second: op.max([first, second]),
    np.minimum: lambda first, second: op.min([first, second]),
}
_FUNCTIONS: dict[Callable, Callable[..., Var]] = {
    np.sum: lambda values, axis, keepdims=False: op.reduce_sum(
        values.var, op.const([axis % values.ndim]), keepdims=keepdims
    ),
    np.max: lambda values, axis, keepdims=False: op.reduce_max(
        values.var, axes=[axis % values.ndim], keepdims=keepdims
    ),
    np.min: lambda values, axis, keepdims=False: op.reduce_min(
        values.var, axes=[axis % values.ndim], keepdims=keepdims
    ),
    np.any: lambda values, axis, keepdims=False: _any(values, axis % values.ndim, keepdims),
    np.argmax: lambda values, axis: op.arg_max(values.var, axis=axis % values.ndim, keepdims=0),
    np.concatenate: lambda arrays, axis: op.concat(_vars(arrays), axis=axis),
    np.moveaxis: _moveaxis,
    np.take_along_axis: lambda values, positions, axis: op.gather_elements(values.var, positions.var, axis=axis),
}


class OnnxOperations(Operations):
    is_traced = True
    most_unstacked = 0  # A runtime runs one node after another and fuses little, so fewer nodes are quicker.

    def __init__(self, dtype: np.dtype) -> None:
        super().__init__(namespace, dtype == np.float32)

    def floats(self, values: Array | ArrayLike) -> Array:
        return values.astype(self.dtype) if isinstance(values, Tensor) else np.asarray(values, np.float64)

    def indicator(self, condition: Array) -> Array:
        return each(self.floats, condition)

    def integers(self, values: Array) -> Array:
        return values.astype(np.int64)

    def zeros_like(self, values: Array) -> Array:
        return self.minimum(self.abs(values), 0.0)  # Unlike a node that fills a shape, this keeps the shape known.

    def where(self, condition: Array, if_true: Array | float, if_false: Array | float) -> Array:
        def choose(condition: Array, *choices: Array) -> Array:
            if isinstance(condition, Tensor):
                return Tensor(op.where(condition.var, *_vars(choices, self.dtype)))
            if any(isinstance(choice, Tensor) for choice in choices):
                return Tensor(op.where(op.const(np.array(condition)), *_vars(choices)))
            return np.where(condition, *choices)

        return each(choose, condition, if_true, if_false)

    def at_least(self, values: Array, bound: Array | float) -> Array:
        return self.maximum(values, bound)

    def at_most(self, values: Array, bound: Array | float) -> Array:
        return self.minimum(values, bound)

    # ONNX has neither of the next two. Near 0, they correct the plain formula by the rounding error that it made.

    def expm1(self, values: Array) -> Array:
        power = self.exp(values)
        logged = self.log(power)
        near_zero = self.where(self.abs(logged) > 0, (power - 1) * (values / logged), values)
        return self.where(self.abs(values) < 0.5, near_zero, power - 1)

    def log1p(self, values: Array) -> Array:
        total = values + 1
        return self.where(self.abs(total - 1) > 0, self.log(total) * (values / (total - 1)), values)

    def top(self, logits: Array) -> Array:
        """A runtime's maximum need not pass a NaN on."""
        return self.where(self.any(self.is_nan(logits)), math.nan, self.max(logits))

    def matmul(self, values: Array, matrix: Array) -> Array:
        def multiply(left: Array, right: Array) -> Array:
            return Tensor(op.matmul(*_vars([left, right]))) if isinstance(left, Tensor) else left @ right

        return each(multiply, values, matrix)

    def argsort(self, values: Array, axis: int, descending: bool) -> Array:
        length = op.const([values.shape[axis]])
        return Tensor(op.top_k(values.var, length, axis=axis, largest=descending)[1])

    def look_up(self, table: Array, positions: Array) -> Array:
        def gather(row: Array) -> Array:
            return Tensor(op.gather(op.const(np.array(table, self.dtype)), self.integers(row).var))

        return each(lambda row: gather(row) if isinstance(row, Tensor) else table[self.integers(row)], positions)
