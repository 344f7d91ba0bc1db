"""Dask arrays as profiles. Dask is imported only once the caller has handed over one of its arrays."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastfusion.errors import SampleError
from fastfusion.input_kinds import Input
from fastfusion.inputs.arrays import is_bfloat16, library_of, real_array, stored_array, working_dtype
from fastfusion.inputs.forms import (
    Form,
    arrange_array,
    arrange_member,
    check_member_shapes,
    list_members,
    present_members,
    read_profiles,
)
from fastfusion.inputs.frames import is_frame
from fastfusion.inputs.plausibility import may_be_members_first, refuse_implausible
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Fused, Member, Name, Results

if TYPE_CHECKING:
    from dask.array import Array


class _ChunkReader(NamedTuple):
    """Makes a chunk (..., L, values) into the source that the same samples would be in memory."""

    form: Form
    member_names: list[Name] | None
    is_stacked: bool

    def __call__(self, chunk: np.ndarray) -> Source:
        array = stored_array(chunk, "profiles")
        parts = array if self.is_stacked else list(np.moveaxis(array, -2, 0))
        source = Source(parts, array.shape, working_dtype(array.dtype), self.form.input)
        source.member_names, source.threads = self.member_names, 1  # Dask already keeps every core busy
        refuse_implausible(source, self.form)
        return source


def _apply(function: Callable[[Source], Results], reader: _ChunkReader, part: int | None, chunk: np.ndarray) -> Fused:
    results = function(reader(chunk))
    return results if part is None else results[part]


class LazySource:
    """A Dask array (..., L, values) with whole profiles in every chunk, and as much of a `Source` as is known."""

    class_names = None

    def __init__(self, array: Array, class_axis: int | None, reader: _ChunkReader) -> None:
        self.array, self.class_axis, self.reader, self.member_names = array, class_axis, reader, reader.member_names
        (self.members, self.width), self.dtype = array.shape[-2:], working_dtype(array.dtype)
        self.classes = 2 if reader.form.is_binary else self.width

    def wrap(self, supports: Array) -> Array:
        return supports

    def map(self, function: Callable[[Source], Results], per_class: bool = False) -> Fused:
        """Lazily run the function on each chunk. With `per_class`, its results' last axis goes to `class_axis`."""
        # A run on no samples checks the parameters now, and shows what a sample's results look like.
        nothing = function(self.reader(np.empty((0, self.members, self.width), self.array.dtype)))

        def lazily(example: np.ndarray, part: int | None) -> Fused:
            on_chunk = functools.partial(_apply, function, self.reader, part)
            result: Fused = map_samples(on_chunk, [self.array], 2, example.shape[1:], example.dtype)
            return np.moveaxis(result, -1, self.class_axis) if per_class and self.class_axis is not None else result

        if isinstance(nothing, tuple):
            return tuple(lazily(example, part) for part, example in enumerate(nothing))
        return lazily(nothing, None)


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


def _stack_chunks(*chunks: np.ndarray, is_present: list[bool], input: Input) -> np.ndarray:
    given = iter(chunks)
    members = [next(given) if is_here else None for is_here in is_present]
    return read_profiles(members, Form(input, class_axis=-1, omit=True)).values()


def _stack(entries: list[Member], names: list[Name] | None, form: Form) -> tuple[Array, int | None]:
    import dask.array as da

    present, described = present_members(entries, names, form.omit)
    arranged = [arrange_member(as_dask_array(*pair), form, pair[1]) for pair in zip(present, described, strict=True)]
    parts = [part for part, _ in arranged]
    require_known_sizes(parts)
    check_member_shapes([part.shape for part in parts], described, form)
    # The most finely cut member sets the chunks, so that none grows.
    *leading, _ = max(parts, key=lambda part: math.prod(part.numblocks[:-1])).chunks
    parts, dtype = [part.rechunk((*leading, -1)) for part in parts], working_dtype(*(part.dtype for part in parts))
    stacked = da.map_blocks(
        _stack_chunks,
        *parts,
        is_present=[entry is not None for entry in entries],
        input=form.input,
        new_axis=len(leading),
        chunks=(*leading, (len(entries),), (max(part.shape[-1] for part in parts),)),
        meta=np.empty((0,) * (len(leading) + 2), dtype),
    )
    return stacked, arranged[0][1]


def _judged_across_chunks(array: Array, reader: _ChunkReader) -> Array:
    """After `dask.array.stack`, each member is a chunk of its own, so no chunk can show that they agree."""
    corner = array[(slice(8), *(size // 2 for size in array.shape[1:-2]))].rechunk(-1)
    # Reading the corner judges it, and every chunk waits for that.
    verdict = corner.map_blocks(lambda values: np.array(reader(values).count), drop_axis=[0, 1, 2], meta=np.array(0))
    return array.map_blocks(lambda chunk, _: chunk, verdict, meta=array._meta)


def read_dask(profiles: Any, form: Form) -> LazySource:
    """Like `read_profiles`, and computes nothing."""
    if form.in_memory:
        raise TypeError(f"a {form.owner} takes no Dask array, in which every member has run already; use its combiner_")
    names, form, is_stacked = None, form.checked(), library_of(profiles) == "dask"
    if is_stacked:
        array, class_axis = arrange_array(as_dask_array(profiles), form)
    else:
        entries, names = list_members(profiles, form)
        array, class_axis = _stack(entries, names, form)
    if not all(size >= 1 for size in array.shape[-2:]):
        raise ValueError(
            f"the members and classes must be known and not empty, but the shape is {array.shape}; call "
            "compute_chunk_sizes() if they are unknown"
        )
    form.check_shape(array.shape[-2], 2 if form.is_binary else array.shape[-1])
    array, reader = array.rechunk({array.ndim - 2: -1, array.ndim - 1: -1}), _ChunkReader(form, names, is_stacked)
    is_open = is_stacked and form.sanity_check and array.size > 0 and may_be_members_first(array.shape, form)
    if is_open and array.chunks[0][0] < min(array.shape[0], 8):
        array = _judged_across_chunks(array, reader)
    return LazySource(array, class_axis, reader)
