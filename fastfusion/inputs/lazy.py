"""Dask arrays as profiles. Dask is imported only once the caller has handed over one of its arrays."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastfusion.errors import SampleError
from fastfusion.inputs.arrays import copy_into, is_bfloat16, library_of, real_array, working_dtype
from fastfusion.inputs.forms import Form, arrange_array, arrange_member, check_member_shapes, list_members
from fastfusion.inputs.frames import is_frame
from fastfusion.inputs.scores import as_pairs
from fastfusion.inputs.types import Member, Name, Profiles

if TYPE_CHECKING:
    from dask.array import Array


def is_lazy(profiles: object) -> bool:
    if isinstance(profiles, Mapping):
        profiles = list(profiles.values())
    entries = profiles if isinstance(profiles, list | tuple) else [profiles]
    return any(library_of(entry) == "dask" for entry in entries)


class LazySource(NamedTuple):
    array: Array  # (..., L, values), with whole profiles in every chunk
    member_names: list[Name] | None
    shape: tuple[int, int]  # members and classes
    class_axis: int | None  # as for a `Source`

    @property
    def dtype(self) -> np.dtype:
        return working_dtype(self.array.dtype)

    def map(self, function: Callable[[np.ndarray], np.ndarray], dtype: np.dtype, each: tuple[int, ...] = ()) -> Array:
        """Lazily turn each chunk into a result of the shape `each` for every sample."""
        return map_samples(function, [self.array], 2, each, dtype)


def map_samples(
    function: Callable[..., np.ndarray], arrays: list[Array], axes: int, shape: tuple, dtype: np.dtype
) -> Array:
    """Lazily turn each sample, which is the last `axes` axes of every array, into a result of `shape`."""
    leading = arrays[0].ndim - axes
    first = arrays[0].rechunk(dict.fromkeys(range(leading, leading + axes), -1))
    others = [array if array.chunks == first.chunks else array.rechunk(first.chunks) for array in arrays[1:]]
    return map_chunks(
        function, [first, *others], leading, (*first.chunks[:leading], *((size,) for size in shape)), dtype
    )


def map_chunks(
    function: Callable[..., np.ndarray], arrays: list[Array], leading: int, chunks: tuple, dtype: np.dtype
) -> Array:
    """Call `function` on matching chunks. The first `leading` axes hold samples; the others are whole."""
    import dask.array as da

    return da.map_blocks(
        _on_chunk,
        *arrays,
        function=copy.deepcopy(function),  # the caller may change its parameters before it is computed
        leading=leading,
        drop_axis=list(range(len(chunks), arrays[0].ndim)),
        new_axis=list(range(arrays[0].ndim, len(chunks))) or None,
        chunks=chunks,
        dtype=dtype,
        meta=np.empty((0,) * len(chunks), dtype),
    )


def _on_chunk(
    *chunks: np.ndarray, function: Callable[..., np.ndarray], leading: int, block_info: Any = None
) -> np.ndarray:
    try:
        return function(*chunks)
    except SampleError as error:
        starts, place = [span[0] for span in block_info[0]["array-location"][:leading]], block_info[0]["chunk-location"]
        within = np.atleast_1d(error.sample).tolist()
        if not starts:
            raise
        if len(within) != len(starts) or any(map(math.isnan, starts)):
            within_chunk = f"in the chunk {place[:leading]}, counting from its start: {error.place}"
            raise error.at(error.sample, within_chunk) from None
        sample = tuple(int(start) + offset for start, offset in zip(starts, within, strict=True))
        raise error.at(sample if leading > 1 else sample[0]) from None


def as_dask_array(value: Any, what: str = "profiles") -> Array:
    """A Dask array of real numbers, from one or from an array in memory."""
    import dask.array as da

    if is_frame(value):
        raise TypeError("frames are aligned by name and Dask arrays by position; call to_numpy() on the frames")
    if library_of(value) != "dask":
        return da.from_array(real_array(value, what), chunks=-1, asarray=False)  # which keeps a mask
    if not isinstance(value, da.Array):
        raise TypeError(
            f"a Dask {type(value).__name__} is not an array; select its class columns and call "
            "to_dask_array(lengths=True), or fuse inside map_partitions"
        )
    if value.dtype.kind not in "fiub" and not is_bfloat16(value.dtype):
        raise TypeError(f"{what} must be real numbers, but the dtype is {value.dtype}; convert it to float")
    return value


def require_known_sizes(arrays: list[Array]) -> None:
    if any(math.isnan(size) for array in arrays for size in array.shape):
        raise ValueError(
            "arrays with unknown chunk sizes cannot be aligned; call compute_chunk_sizes() on each, or make "
            "them with to_dask_array(lengths=True)"
        )


def _stack_chunks(*chunks: np.ndarray, present: list[int], members: int, wanted: np.dtype, form: Form) -> np.ndarray:
    width = max(chunk.shape[-1] for chunk in chunks)
    stacked = np.empty((members, *chunks[0].shape[:-1], width), wanted)
    stacked[[i for i in range(members) if i not in present]] = np.nan
    for i, chunk in zip(present, chunks, strict=True):
        is_whole = chunk.shape[-1] == width
        copy_into(stacked[i], chunk if is_whole else as_pairs(chunk[..., 0], wanted, form.input == "binary_logits"))
    return np.moveaxis(stacked, 0, -2)


def _stack(entries: list[Member], names: list[Name] | None, form: Form) -> tuple[Array, int | None]:
    import dask.array as da

    described = [f"member {name!r}" for name in names or range(len(entries))]
    present = [i for i, entry in enumerate(entries) if entry is not None]
    if not form.omit and len(present) < len(entries):
        absent = min(set(range(len(entries))) - set(present))
        raise ValueError(f'{described[absent]} is None; pass nan_policy="omit" to treat it as absent')
    arranged = [arrange_member(as_dask_array(entries[i], described[i]), form, described[i]) for i in present]
    parts = [part for part, _ in arranged]
    require_known_sizes(parts)
    check_member_shapes([part.shape for part in parts], [described[i] for i in present], form)
    # The most finely cut member sets the chunks, so that none grows.
    *leading, _ = max(parts, key=lambda part: math.prod(part.numblocks[:-1])).chunks
    parts, dtype = [part.rechunk((*leading, -1)) for part in parts], working_dtype(*(part.dtype for part in parts))
    stacked = da.map_blocks(
        _stack_chunks,
        *parts,
        present=present,
        members=len(entries),
        wanted=dtype,
        form=Form(form.input),
        new_axis=len(leading),
        chunks=(*leading, (len(entries),), (max(part.shape[-1] for part in parts),)),
        meta=np.empty((0,) * (len(leading) + 2), dtype),
    )
    return stacked, arranged[0][1]


def read_lazy(profiles: Profiles, form: Form) -> LazySource:
    """Like `read_profiles`, and computes nothing."""
    if form.in_memory:
        raise TypeError(f"a {form.owner} takes no Dask array, in which every member has run already; use its combiner_")
    names, form = None, form.checked()
    if library_of(profiles) == "dask":
        array, class_axis = arrange_array(as_dask_array(profiles), form)
    else:
        entries, names = list_members(profiles, form)
        array, class_axis = _stack(entries, names, form)
    if not all(size >= 1 for size in array.shape[-2:]):
        raise ValueError(
            f"the members and classes must be known and not empty, but the shape is {array.shape}; call "
            "compute_chunk_sizes() if they are unknown"
        )
    shape = array.shape[-2], 2 if form.is_binary else array.shape[-1]
    form.check_shape(*shape)
    return LazySource(array.rechunk({array.ndim - 2: -1, array.ndim - 1: -1}), names, shape, class_axis)
