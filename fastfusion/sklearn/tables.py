"""Rows and columns of whatever the members take as X."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import sparray, spmatrix
from sklearn.utils import _safe_indexing  # public, despite its name


class Table(Protocol):
    """An array, or a frame of any library."""

    @property
    def shape(self) -> tuple[int, ...]: ...


Features: TypeAlias = Table | sparray | spmatrix | Sequence[ArrayLike]
ColumnKey: TypeAlias = int | str | slice | Sequence[int] | Sequence[str] | np.ndarray | None
ColumnChoice: TypeAlias = ColumnKey | Callable[[Features], ColumnKey]


def row_count(values: Features) -> int | None:
    """None for what has no rows, such as a number or a text."""
    if hasattr(values, "shape"):
        return values.shape[0] if len(values.shape) else None
    return len(values) if isinstance(values, list | tuple) else None


def with_rows(values: Features) -> Features:
    """What can only be converted to an array, as that array."""
    return np.asarray(values) if hasattr(values, "__array__") and not hasattr(values, "shape") else values


def by_rows(values: Features) -> Features:
    """Not every sparse format can be indexed."""
    return values.tocsr() if isinstance(values, sparray | spmatrix) else values


def take_rows(values: Features, rows: np.ndarray | None) -> Features:
    return values if rows is None else _safe_indexing(by_rows(values), rows)


def take_columns(X: Features, key: ColumnKey, name: str) -> Features:
    if key is None:
        return X
    table = by_rows(X) if hasattr(X, "shape") else _as_table(X)
    try:
        return _safe_indexing(table, key, axis=1)
    except Exception as error:  # each frame library has its own errors
        raise ValueError(f"the columns {key!r} of member {name!r} cannot be taken from X: {error}") from error


def _as_table(rows: Features) -> np.ndarray:
    table = np.asarray(rows)
    return np.asarray(rows, object) if table.dtype.kind in "US" else table  # numbers beside text stay numbers
