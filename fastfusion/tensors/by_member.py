"""An array whose first axis, the members, is a Python list."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

# An array of PyTorch, JAX, CuPy or an ONNX graph, or a `ByMember` of such. These libraries share no type.
Array: TypeAlias = Any


def each(function: Callable[..., Array], *operands: Array) -> Array:
    """Apply a function to every member's row. Operands that are not a `ByMember` are shared by all members."""
    for operand in operands:
        if isinstance(operand, ByMember):
            return ByMember([function(*_rows_of(operands, member)) for member in range(len(operand.rows))])
    return function(*operands)


def _rows_of(operands: tuple[Array, ...], member: int) -> list[Array]:
    return [operand.rows[member] if isinstance(operand, ByMember) else operand for operand in operands]


def _forward(operation: Callable[[Array, Array], Array]) -> Callable[[ByMember, Array], ByMember]:
    return lambda self, other: each(operation, self, other)


def _reflected(operation: Callable[[Array, Array], Array]) -> Callable[[ByMember, Array], ByMember]:
    return lambda self, other: each(operation, other, self)


class ByMember:
    """It has the operators of a stacked array (members, ..., classes), but the stack is never made.

    A compiler therefore sees only element-wise steps on the caller's own arrays, which it fuses into one loop.
    """

    __array_ufunc__ = None  # This makes a NumPy or CuPy array on the left of an operator leave the work to us.

    def __init__(self, rows: list[Array]) -> None:
        self.rows = rows

    __add__, __radd__ = _forward(operator.add), _reflected(operator.add)
    __sub__, __rsub__ = _forward(operator.sub), _reflected(operator.sub)
    __mul__, __rmul__ = _forward(operator.mul), _reflected(operator.mul)
    __truediv__, __rtruediv__ = _forward(operator.truediv), _reflected(operator.truediv)
    __lt__, __le__ = _forward(operator.lt), _forward(operator.le)
    __gt__, __ge__ = _forward(operator.gt), _forward(operator.ge)
    __and__, __or__ = _forward(operator.and_), _forward(operator.or_)

    def __neg__(self) -> ByMember:
        return each(operator.neg, self)

    def __getitem__(self, index: tuple) -> ByMember:
        """Index the trailing axes. The index must start with an ellipsis."""
        return ByMember([row[index] for row in self.rows])
