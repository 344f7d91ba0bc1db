"""The types with which a function says that it gives the kind of array that it was given."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from numpy.typing import ArrayLike
from typing_extensions import TypeVar


class _AnyArray(Protocol):
    """An array of NumPy, PyTorch, JAX, CuPy or Dask."""

    def __array__(self) -> Any: ...
    def reshape(self, *arguments: Any, **keywords: Any) -> Any: ...


class _Table(Protocol):
    """A frame or a series."""

    def head(self) -> Any: ...


ArrayT = TypeVar("ArrayT", bound=_AnyArray, default=Any)
# The forms that leave `ArrayT` open must not match an array, or a type checker would infer nothing from one.
_NoArray: TypeAlias = _Table | float | Sequence[Any] | None
ProfilesOf: TypeAlias = (
    ArrayT
    | Sequence[ArrayT | None]
    | Mapping[Any, ArrayT | None]
    | _Table
    | Sequence[_NoArray]
    | Mapping[Any, _NoArray]
)
ByName: TypeAlias = ArrayLike | Mapping[Any, Any]  # an entry for each member or class, by position or by name
