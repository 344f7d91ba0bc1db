"""Fitting and scoring on Dask arrays: each chunk is summed where it lies, and the sums are merged in a tree."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import ArrayLike

from fastfusion.combiners.fitting import labels
from fastfusion.combiners.fitting.sums import Sums
from fastfusion.execution.call import Call
from fastfusion.execution.sinks import classes_of, require_labels
from fastfusion.inputs.arrays import library_of
from fastfusion.inputs.lazy import map_chunks, read_lazy, require_known_sizes
from fastfusion.inputs.names import NameIndex
from fastfusion.inputs.types import Labels, Profiles

_FAN_IN = 8


def _lazy_values(values: Any, lengths: bool | None = True) -> Any:
    if library_of(values) != "dask":
        array = values if isinstance(values, np.ma.MaskedArray) else labels.label_array(values)
        return da.from_array(array, chunks=-1, asarray=False)
    if isinstance(values, da.Array):
        return values
    is_extension = not isinstance(getattr(values, "dtype", None), np.dtype | None)  # Dask would warn of those
    return (values.astype(object) if is_extension else values).to_dask_array(lengths)


def _per_sample(values: Any, profiles: Any, what: str) -> Any:
    """A Dask array (..., 1, 1) with the same chunks of samples as the profiles."""
    if values is None:
        labels.distinct_labels(None, None)  # refuses
    leading, chunks = profiles.shape[:-2], profiles.chunks[:-2]
    if what == "sample_weight" and np.isscalar(values):
        values = da.full(leading, values, chunks=chunks)
    values = _lazy_values(values)
    require_known_sizes([profiles, values])
    if values.shape not in (leading, (*leading, 1), (np.prod(leading),)):
        raise ValueError(f"{what} needs one value per sample, the shape {leading}, but has {values.shape}")
    return values.reshape(leading).rechunk(chunks)[..., None, None]


def _boxed(function: Callable[..., Any], *chunks: np.ndarray) -> np.ndarray:
    """A chunk's result as the one entry of an array, which is how Dask's reductions can carry it."""
    box = np.empty((1,) * chunks[0].ndim, object)
    box.flat[0] = function(*chunks)
    return box


def _merge_boxes(merge: Callable[[Any, Any], Any], boxes: np.ndarray, axis: Any, keepdims: bool) -> Any:
    # Nothing is changed in place, since Dask runs a task again on the same inputs when a worker dies.
    merged = _boxed(lambda chunk: functools.reduce(merge, chunk.flat), boxes)
    return merged if keepdims else merged.reshape(())


def _reduce(function: Callable[..., Any], merge: Callable[[Any, Any], Any], arrays: list[Any], leading: int) -> Any:
    """The tree's shape depends on the chunks alone, so every scheduler rounds alike."""
    chunks = tuple((1,) * count for count in arrays[0].numblocks)
    boxes = map_chunks(functools.partial(_boxed, function), arrays, leading, chunks, np.dtype(object))
    step = functools.partial(_merge_boxes, merge)
    meta = np.empty((0,) * boxes.ndim, object)
    return da.reduction(boxes, step, step, keepdims=True, dtype=object, split_every=_FAN_IN, meta=meta).compute().item()


def _labels_in(chunk: Any) -> np.ndarray:
    return labels.distinct_labels(chunk, None)[0]


def _merge_labels(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    return _labels_in(np.concatenate([some, others]))


def distinct_labels(y: Any) -> np.ndarray:
    if library_of(y) != "dask":
        return _labels_in(y)
    return _reduce(_labels_in, _merge_labels, [da.atleast_1d(_lazy_values(y, lengths=None))], 0)


def _add(some: Sums, others: Sums) -> Sums:
    return {name: some[name] + others[name] for name in some}


def _samples(profiles: Any, y: Any, sample_weight: Any) -> list[Any]:
    weights = [] if sample_weight is None else [_per_sample(sample_weight, profiles, "sample_weight")]
    return [profiles, _per_sample(y, profiles, "y"), *weights]


def _sum_chunk(
    gather: Callable[..., Sums], profiles: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None
) -> Sums:
    return gather(profiles, y[..., 0, 0], None if weights is None else weights[..., 0, 0])


def sum_lazily(gather: Callable[..., Sums], array: da.Array, y: Labels, sample_weight: ArrayLike | None) -> Sums:
    """Add up `gather(profiles, y, sample_weight)` over the chunks."""
    return _reduce(functools.partial(_sum_chunk, gather), _add, _samples(array, y, sample_weight), array.ndim - 2)


def _score_chunk(
    call: Call, profiles: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The labels that occur, and the weight of the right predictions and of all."""
    source = call.read(profiles)
    found, positions = labels.distinct_labels(y[..., 0, 0], source)
    places = map(NameIndex(classes_of(call.form, source).tolist()).find, found.tolist())
    truth = np.array([-1 if place is None else place for place in places], np.int64)[positions]
    weights = labels.sample_weights(None if weights is None else weights[..., 0, 0], source)
    is_right = require_labels(call.run(source), call.form, lambda: source).reshape(-1) == truth
    return found, np.array([weights[is_right].sum(), weights.sum()])


def _merge_scores(some: tuple, others: tuple) -> tuple:
    return _merge_labels(some[0], others[0]), some[1] + others[1]


def score_lazily(call: Call, profiles: Profiles, y: Labels, sample_weight: ArrayLike | None) -> float:
    array = read_lazy(profiles, call.form).array
    score_chunk, arrays = functools.partial(_score_chunk, call.for_chunks()), _samples(array, y, sample_weight)
    found, (right, total) = _reduce(score_chunk, _merge_scores, arrays, array.ndim - 2)
    classes = np.arange(array.shape[-1]) if call.form.classes is None else call.form.classes
    # Refuses labels of another kind, and any stray one where the columns have no names.
    labels.column_numbers(found, np.arange(len(found)), classes, strict=call.form.classes is None)
    if not total:
        raise ValueError("there is no sample (with any weight) to score")
    return float(right / total)
