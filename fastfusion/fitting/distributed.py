"""Fitting and scoring on Dask arrays: each chunk is summed where it lies, and the sums are merged in a tree."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np
from numpy.typing import ArrayLike

from fastfusion.fitting import labels
from fastfusion.inputs.arrays import library_of
from fastfusion.inputs.lazy import LazySource, map_chunks, require_known_sizes
from fastfusion.inputs.names import label_array
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Labels, Name

Result = TypeVar("Result")

_FAN_IN = 8


def _as_lazy(values: Any, leading: tuple[int, ...] | None = None) -> da.Array:
    """With `leading`, in that shape if it holds one value per sample."""
    if library_of(values) == "dask" and dask.config.get("array.query-planning", None):
        # Its arrays cannot be reshaped, nor made from a Series. Labels are small beside the profiles.
        is_ready = isinstance(values, da.Array) and leading in (None, values.shape)
        values = values if is_ready else values.compute()
    if library_of(values) != "dask":
        values = values if np.ma.isMaskedArray(values) else label_array(labels.joined(values, leading))
    elif not isinstance(values, da.Array):
        is_extension = not isinstance(getattr(values, "dtype", None), np.dtype | None)  # Dask would warn of those
        values = (values.astype(object) if is_extension else values).to_dask_array(lengths=bool(leading) or None)
    if leading is not None and values.shape != leading and values.shape in labels.fitting_shapes(leading):
        values = values.reshape(leading)
    return values if isinstance(values, da.Array) else da.from_array(values, chunks=-1, asarray=False)


def _per_sample(values: Labels | None, profiles: da.Array, what: str) -> da.Array:
    """An array (..., 1, 1) with the same chunks of samples as the profiles."""
    if values is None:
        labels.distinct_labels(None, None)  # refuses
    require_known_sizes([profiles])
    leading, chunks = profiles.shape[:-2], profiles.chunks[:-2]
    is_constant = what == "sample_weight" and np.isscalar(values)
    array = da.full(leading, values, chunks=chunks) if is_constant else _as_lazy(values, leading)
    require_known_sizes([array])
    if array.shape != leading:
        raise ValueError(f"{what} needs one value per sample, the shape {leading}, but has {array.shape}")
    return array.rechunk(chunks)[..., None, None]


def _boxed(function: Callable[..., Result], *chunks: np.ndarray) -> np.ndarray:
    """A chunk's result as the one entry of an array, which is how Dask's reductions can carry it."""
    box = np.empty((1,) * chunks[0].ndim, object)
    box.flat[0] = function(*chunks)
    return box


def _merge_boxes(
    merge: Callable[[Result, Result], Result], boxes: np.ndarray, axis: tuple[int, ...], keepdims: bool
) -> np.ndarray:
    if not boxes.size:  # Dask is asking for the result's type
        return boxes
    # Nothing is changed in place, since Dask runs a task again on the same inputs when a worker dies.
    merged = _boxed(lambda chunk: functools.reduce(merge, chunk.flat), boxes)
    return merged if keepdims else merged.reshape(())


def _reduce(
    function: Callable[..., Result], merge: Callable[[Result, Result], Result], arrays: list[da.Array], leading: int
) -> Result:
    """The tree's shape depends on the chunks alone, so every scheduler rounds alike."""
    chunks = tuple((1,) * count for count in arrays[0].numblocks)
    boxes = map_chunks(functools.partial(_boxed, function), arrays, leading, chunks, np.dtype(object))
    step = functools.partial(_merge_boxes, merge)
    meta = np.empty((0,) * boxes.ndim, object)
    return da.reduction(boxes, step, step, keepdims=True, dtype=object, split_every=_FAN_IN, meta=meta).compute().item()


def _on_samples(
    function: Callable[..., Result], read: Callable[..., Source], profiles: np.ndarray, *values: np.ndarray
) -> Result:
    return function(read(profiles), *(each[..., 0, 0] for each in values))


def reduce_samples(
    function: Callable[..., Result],
    merge: Callable[[Result, Result], Result],
    profiles: LazySource,
    y: Labels,
    sample_weight: ArrayLike | None,
) -> Result:
    """Merge `function(source, y[, sample_weight])` over the chunks."""
    array = profiles.array
    weights = [] if sample_weight is None else [_per_sample(sample_weight, array, "sample_weight")]
    on_chunk = functools.partial(_on_samples, function, profiles.reader)  # type: ignore[arg-type]
    return _reduce(on_chunk, merge, [array, _per_sample(y, array, "y"), *weights], array.ndim - 2)


def distinct_labels(y: Labels, ignore_label: Name) -> np.ndarray:
    if library_of(y) == "dask":
        found = _reduce(labels.labels_in, labels.merge_labels, [_as_lazy(y)[..., None]], 0)
    else:
        found = labels.labels_in(y)
    ignored = labels.place_of(ignore_label, found)
    return found if ignored is None else np.delete(found, ignored)
