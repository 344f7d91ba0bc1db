"""Fitting and scoring on Dask arrays: each chunk is summed where it lies, and the sums are merged in a tree."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np
from numpy.typing import ArrayLike

from fastfusion.execution.call import Call
from fastfusion.execution.sinks import classes_of, require_labels
from fastfusion.fitting import labels
from fastfusion.fitting.excerpts import merge_excerpts
from fastfusion.fitting.label_check import check_order, label_evidence, rows_to_check
from fastfusion.fitting.sums import Sums, merge_sums
from fastfusion.fitting.training import Learner, Training, read_training, without_ignored
from fastfusion.inputs.arrays import library_of
from fastfusion.inputs.lazy import map_chunks, read_lazy, require_known_sizes
from fastfusion.inputs.names import NameIndex, label_array
from fastfusion.inputs.types import Labels, Name, Profiles

Result = TypeVar("Result")
Scores = tuple[np.ndarray, np.ndarray]  # the labels that occur; the weight of the right predictions, and of all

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


def _on_samples(function: Callable[..., Result], profiles: np.ndarray, *values: np.ndarray) -> Result:
    return function(profiles, *(each[..., 0, 0] for each in values))


def _reduce_samples(
    function: Callable[..., Result],
    merge: Callable[[Result, Result], Result],
    profiles: da.Array,
    y: Labels,
    sample_weight: ArrayLike | None,
) -> Result:
    """Merge `function(profiles, y[, sample_weight])` over the chunks."""
    weights = [] if sample_weight is None else [_per_sample(sample_weight, profiles, "sample_weight")]
    arrays = [profiles, _per_sample(y, profiles, "y"), *weights]
    return _reduce(functools.partial(_on_samples, function), merge, arrays, profiles.ndim - 2)


def _labels_in(chunk: Labels) -> np.ndarray:
    return labels.distinct_labels(chunk, None)[0]


def _merge_labels(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    return _labels_in(np.concatenate([some, others]))


def distinct_labels(y: Labels, ignore_label: Name) -> np.ndarray:
    is_lazy = library_of(y) == "dask"
    found = _reduce(_labels_in, _merge_labels, [_as_lazy(y)[..., None]], 0) if is_lazy else _labels_in(y)
    ignored = labels.place_of(ignore_label, found)
    return found if ignored is None else np.delete(found, ignored)


def _sum_chunk(
    read: Callable[..., Training],
    compute: Callable[[Training], Sums],
    is_checked: bool,
    profiles: np.ndarray,
    y: np.ndarray,
    sample_weight: np.ndarray | None = None,
) -> tuple[Sums, np.ndarray | None]:
    training = read(profiles, y, sample_weight)
    return compute(training), label_evidence(*training[:3]) if is_checked else None


def _merge_chunks(rows: int, some: tuple[Sums, Any], others: tuple[Sums, Any]) -> tuple[Sums, np.ndarray | None]:
    return merge_sums(some[0], others[0]), None if some[1] is None else merge_excerpts(some[1], others[1], rows)


def sum_lazily(
    worker: Learner,
    compute: Callable[[Training], Sums],
    array: da.Array,
    y: Labels,
    sample_weight: ArrayLike | None,
    classes: np.ndarray,
    ignore_label: Name,
    is_checked: bool,
) -> Sums:
    """The chunks' sums, merged. With `is_checked`, the same pass checks the labels against the columns."""
    read = functools.partial(read_training, worker, classes=classes, ignore_label=ignore_label, is_chunk=True)
    merge = functools.partial(_merge_chunks, rows_to_check(array.shape[-2], len(classes)))
    sum_chunk = functools.partial(_sum_chunk, read, compute, is_checked)
    sums, evidence = _reduce_samples(sum_chunk, merge, array, y, sample_weight)
    if evidence is not None:
        check_order(evidence, classes)
    return sums


def _score_chunk(
    call: Call, ignore_label: Name, profiles: np.ndarray, y: np.ndarray, sample_weight: np.ndarray | None = None
) -> Scores:
    source = call.read(profiles)
    found, positions, weights, is_ignored = labels.read_labels(y, sample_weight, source, ignore_label)
    source = without_ignored(source, is_ignored)
    if not len(found):
        return found, np.zeros(2)
    places = map(NameIndex(classes_of(call.form, source).tolist()).find, found.tolist())
    truth = np.array([-1 if place is None else place for place in places], np.int64)[positions]
    is_right = require_labels(call.run(source), call.form, lambda: source).reshape(-1) == truth
    return found, np.array([weights[is_right].sum(), weights.sum()])


def _merge_scores(some: Scores, others: Scores) -> Scores:
    return _merge_labels(some[0], others[0]), some[1] + others[1]


def score_lazily(
    call: Call, profiles: Profiles, y: Labels, sample_weight: ArrayLike | None, ignore_label: Name
) -> float:
    lazy = read_lazy(profiles, call.form)
    score_chunk = functools.partial(_score_chunk, call.for_chunks(lazy.member_names), ignore_label)
    found, (right, total) = _reduce_samples(score_chunk, _merge_scores, lazy.array, y, sample_weight)
    classes = np.arange(lazy.shape[1]) if call.form.classes is None else call.form.classes
    # Refuses labels of another kind, and any stray one where the columns have no names.
    labels.column_numbers(found, np.arange(len(found)), classes, strict=call.form.classes is None)
    if not total:
        raise ValueError("there is no sample (with any weight) to score")
    return float(right / total)
