"""Spox's traced values, with the operators of a NumPy array, so that a formula reads as it is printed.

Every number is a float64, and every reduction keeps its axis.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import spox.opset.ai.onnx.v17 as op
from numpy.typing import DTypeLike
from spox import Var

Operand: TypeAlias = "Tensor | np.ndarray | float"


def _var(value: Operand) -> Var:
    return value.var if isinstance(value, Tensor) else op.const(value, np.float64)


def _binary(operator: Callable[[Var, Var], Var], reflected: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    def apply(self: Tensor, other: Operand) -> Tensor:
        return Tensor(operator(_var(other), self.var) if reflected else operator(self.var, _var(other)))

    return apply


class Tensor:
    __array_ufunc__ = None  # so that an array on the left leaves the operation to us

    def __init__(self, var: Var) -> None:
        self.var = var

    __add__ = __radd__ = _binary(op.add)
    __mul__ = __rmul__ = _binary(op.mul)
    __sub__, __rsub__ = _binary(op.sub), _binary(op.sub, reflected=True)
    __truediv__, __rtruediv__ = _binary(op.div), _binary(op.div, reflected=True)
    __lt__, __le__ = _binary(op.less), _binary(op.less_or_equal)
    __gt__, __ge__ = _binary(op.greater), _binary(op.greater_or_equal)
    __pow__, __matmul__ = _binary(op.pow), _binary(op.matmul)
    __and__, __or__ = _binary(op.and_), _binary(op.or_)

    def __bool__(self) -> bool:
        raise TypeError("a traced value is not known until the graph runs; use where()")

    def __neg__(self) -> Tensor:
        return Tensor(op.neg(self.var))

    def __abs__(self) -> Tensor:
        return Tensor(op.abs(self.var))

    def astype(self, dtype: DTypeLike) -> Tensor:
        return Tensor(op.cast(self.var, to=dtype))

    def rounded_to(self, dtype: DTypeLike) -> Tensor:
        return self if np.dtype(dtype) == np.float64 else self.astype(dtype).astype(np.float64)

    def clip(self, low: float, high: float) -> Tensor:
        return Tensor(op.clip(self.var, _var(low), _var(high)))

    def sum(self, axis: int) -> Tensor:
        return Tensor(op.reduce_sum(self.var, op.const([axis])))

    def max(self, axis: int) -> Tensor:
        return Tensor(op.reduce_max(self.var, axes=[axis]))

    def min(self, axis: int) -> Tensor:
        return Tensor(op.reduce_min(self.var, axes=[axis]))

    def argmax(self, axis: int) -> Tensor:
        """The first of the largest."""
        return Tensor(op.arg_max(self.var, axis=axis))

    def cumsum(self, axis: int) -> Tensor:
        return Tensor(op.cumsum(self.var, op.const(axis)))

    def sort(self, axis: int, length: int, descending: bool = True) -> tuple[Tensor, Tensor]:
        """The sorted values and their positions. In either direction, equal values keep their order."""
        values, positions = op.top_k(self.var, op.const([length]), axis=axis, largest=descending)
        return Tensor(values), Tensor(positions)

    def reshape(self, *shape: int) -> Tensor:
        """The shape of each sample: the first axis stays."""
        return Tensor(op.reshape(self.var, op.const([0, *shape])))

    def take(self, positions: Tensor | Sequence[int], axis: int = 0) -> Tensor:
        index = positions.astype(np.int64).var if isinstance(positions, Tensor) else op.const(positions, np.int64)
        return Tensor(op.gather(self.var, index, axis=axis))

    def take_along(self, positions: Tensor, axis: int) -> Tensor:
        return Tensor(op.gather_elements(self.var, positions.var, axis=axis))


def constant(values: np.ndarray | float) -> Tensor:
    return Tensor(_var(values))


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    return Tensor(op.concat([part.var for part in parts], axis=axis))


def einsum(equation: str, *operands: Operand) -> Tensor:
    return Tensor(op.einsum([_var(operand) for operand in operands], equation=equation))


def where(condition: Tensor, if_true: Operand, if_false: Operand) -> Tensor:
    return Tensor(op.where(condition.var, _var(if_true), _var(if_false)))


def maximum(first: Operand, second: Operand) -> Tensor:
    return Tensor(op.max([_var(first), _var(second)]))


def minimum(first: Operand, second: Operand) -> Tensor:
    return Tensor(op.min([_var(first), _var(second)]))


def is_nan(values: Tensor) -> Tensor:
    return Tensor(op.isnan(values.var))


def floor(values: Tensor) -> Tensor:
    return Tensor(op.floor(values.var))


def exp(values: Tensor) -> Tensor:
    return Tensor(op.exp(values.var))


def log(values: Tensor) -> Tensor:
    return Tensor(op.log(values.var))


def softmax(values: Tensor) -> Tensor:
    return Tensor(op.softmax(values.var, axis=-1))


def log_softmax(values: Tensor) -> Tensor:
    return Tensor(op.log_softmax(values.var, axis=-1))


# ONNX has neither of these. Below this size, two terms of their series are nearer than the plain formulas.
_SMALL = 1e-5


def expm1(values: Tensor) -> Tensor:
    return where(abs(values) < _SMALL, values * (1 + values / 2), exp(values) - 1)


def log1p(values: Tensor) -> Tensor:
    return where(abs(values) < _SMALL, values * (1 - values / 2), log(values + 1))
