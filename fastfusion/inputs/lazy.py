"""Dask arrays as profiles. Dask is imported only once the caller has handed over one of its arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastfusion.inputs.arrays import library_of, working_dtype
from fastfusion.inputs.forms import check_member_count, check_member_shapes, list_members, move_member_axis


def is_lazy(profiles: Any) -> bool:
    if isinstance(profiles, Mapping):
        profiles = list(profiles.values())
    entries = profiles if isinstance(profiles, list | tuple) else [profiles]
    return any(library_of(entry) == "dask" for entry in entries)


class LazyBatch(NamedTuple):
    array: Any  # (..., L, c), with whole profiles in every chunk
    member_names: list[Any] | None

    @property
    def dtype(self) -> np.dtype:
        return working_dtype(self.array.dtype)

    def map(self, function: Callable[[np.ndarray], np.ndarray], dtype: np.dtype, per_class: bool) -> Any:
        """Lazily turn each chunk into (..., c) values, or into one value per sample."""
        ndim = self.array.ndim
        dropped = [ndim - 2] if per_class else [ndim - 2, ndim - 1]
        meta = np.empty((0,) * (ndim - len(dropped)), dtype)
        return self.array.map_blocks(_on_chunk, function, drop_axis=dropped, dtype=dtype, meta=meta)


def _on_chunk(chunk: np.ndarray, function: Callable[[np.ndarray], np.ndarray], block_id: Any = None) -> Any:
    try:
        return function(chunk)
    except ValueError as error:
        raise ValueError(f"in chunk {block_id}, counting from its start: {error}") from None


def _as_dask_array(value: Any) -> Any:
    import dask.array as da

    if library_of(value) == "dask" and not isinstance(value, da.Array):
        raise TypeError(f"a Dask {type(value).__name__} is not an array; call to_dask_array(lengths=True) on it")
    array = da.asarray(value)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"profiles must be real numbers, but the dtype is {array.dtype}; convert it to float")
    return array


def _stack(entries: list[Any], names: list[Any] | None, omit: bool) -> Any:
    import dask.array as da

    described = [f"member {name!r}" for name in names or range(len(entries))]
    if not omit and any(entry is None for entry in entries):
        raise ValueError('a member is None; pass nan_policy="omit" to treat it as absent')
    first = _as_dask_array(next(entry for entry in entries if library_of(entry) == "dask"))
    nothing = working_dtype(first.dtype)
    parts = [da.full_like(first, np.nan, dtype=nothing) if e is None else _as_dask_array(e) for e in entries]
    if any(math.isnan(size) for part in parts for size in part.shape):
        raise ValueError(
            "members with unknown chunk sizes cannot be aligned; call compute_chunk_sizes() on each, or make "
            "them with to_dask_array(lengths=True)"
        )
    check_member_shapes([part.shape for part in parts], described)
    dtype = working_dtype(*(part.dtype for part in parts))
    return da.stack([part.astype(dtype).rechunk(first.chunks) for part in parts], axis=-2)


def read_lazy(profiles: Any, member_axis: Any, omit: bool, members: Sequence[Any] | None = None) -> LazyBatch:
    names = None
    if library_of(profiles) == "dask":
        array = move_member_axis(_as_dask_array(profiles), member_axis)
        if member_axis is None:
            check_member_count(array.shape[-2], math.prod(array.shape[:-2]))
    else:
        entries, names = list_members(profiles, member_axis, omit, members)
        array = _stack(entries, names, omit)
    if not all(size >= 1 for size in array.shape[-2:]):
        raise ValueError(
            f"the members and classes must be known and not empty, but the shape is {array.shape}; call "
            "compute_chunk_sizes() if they are unknown"
        )
    return LazyBatch(array.rechunk({array.ndim - 2: -1, array.ndim - 1: -1}), names)
