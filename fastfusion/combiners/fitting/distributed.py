"""Fitting and scoring on Dask arrays: each chunk is summed where it lies, and the sums are merged in a tree."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np

from fastfusion.combiners.base import Combiner
from fastfusion.combiners.fitting import labels
from fastfusion.combiners.incremental import IncrementalCombiner, Sums
from fastfusion.inputs.arrays import library_of
from fastfusion.inputs.frames import NameIndex
from fastfusion.inputs.lazy import map_chunks, read_lazy, require_known_sizes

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
    boxes = map_chunks(functools.partial(_boxed, function), arrays, leading, chunks, object)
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


def _sum_chunk(model: IncrementalCombiner, classes: np.ndarray, profiles: Any, y: Any, weights: Any = None) -> Sums:
    data = profiles, y[..., 0, 0], None if weights is None else weights[..., 0, 0], classes
    return model._gather(data, resume=False)[1]


def gather_lazily(
    model: IncrementalCombiner, profiles: Any, y: Any, sample_weight: Any, classes: Any, resume: bool
) -> tuple[dict[str, Any], Sums]:
    """What `partial_fit` on each chunk and a tree of `merge` would hold, but with no solve on the way."""
    if resume:
        labels.check_same_classes(classes, model.classes_)
        array, member_names, classes = model._read_lazy(profiles).array, model.member_names_, model.classes_
    else:
        array, member_names = read_lazy(profiles, model.member_axis, model._omits(), doubt_axes=False)
    members, columns = array.shape[-2:]
    model._check_parameters(members, columns)
    arrays = _samples(array, y, sample_weight)
    names = labels.choose_classes(classes, None, distinct_labels(y) if classes is None else None, columns)
    blank = type(model)(**model.get_params())._for_a_worker()
    sums = _reduce(functools.partial(_sum_chunk, blank, names), _add, arrays, array.ndim - 2)
    return {"classes_": names, "n_members_": members, "member_names_": member_names}, sums


def _score_chunk(model: Combiner, profiles: Any, y: Any, weights: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """The labels that occur, and the weight of the right predictions and of all."""
    batch = model._read(profiles)
    found, positions = labels.distinct_labels(y[..., 0, 0], batch)
    places = map(NameIndex(model._classes_of(batch).tolist()).find, found.tolist())
    truth = np.array([-1 if place is None else place for place in places], np.int64)[positions]
    weights = labels.sample_weights(None if weights is None else weights[..., 0, 0], batch)
    is_right = model._winners(model._fusion(), batch, 1).reshape(-1) == truth
    return found, np.array([weights[is_right].sum(), weights.sum()])


def _merge_scores(some: tuple, others: tuple) -> tuple:
    return _merge_labels(some[0], others[0]), some[1] + others[1]


def score_lazily(model: Combiner, profiles: Any, y: Any, sample_weight: Any) -> float:
    array = model._read_lazy(profiles).array
    score_chunk, arrays = functools.partial(_score_chunk, model._for_a_worker()), _samples(array, y, sample_weight)
    found, (right, total) = _reduce(score_chunk, _merge_scores, arrays, array.ndim - 2)
    classes = getattr(model, "classes_", np.arange(array.shape[-1]))
    # Refuses labels of another kind, and any stray one where the columns have no names.
    labels.column_numbers(found, np.arange(len(found)), classes, strict=not hasattr(model, "classes_"))
    if not total:
        raise ValueError("there is no sample (with any weight) to score")
    return float(right / total)
