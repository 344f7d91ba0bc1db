"""Fitting and scoring on Dask arrays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import dask
import dask.array as da
import numpy as np

from fastfusion.combiners import labels
from fastfusion.combiners.base import Combiner
from fastfusion.combiners.incremental import IncrementalCombiner, Sums
from fastfusion.inputs.arrays import library_of
from fastfusion.inputs.lazy import read_lazy

_FAN_IN = 8


def _per_sample(values: Any, profiles: Any, what: str) -> Any:
    """A Dask array with the same chunks of samples as the profiles."""
    if library_of(values) != "dask":
        values = da.from_array(labels.label_array(values), chunks=-1)
    elif not isinstance(values, da.Array):
        values = values.to_dask_array(lengths=True)
    if np.isnan(profiles.shape + values.shape).any():
        raise ValueError(f"chunks of unknown size cannot be aligned; call compute_chunk_sizes() on profiles and {what}")
    if values.shape != profiles.shape[:-2]:
        raise ValueError(f"{what} needs one value per sample, the shape {profiles.shape[:-2]}, but has {values.shape}")
    return values.rechunk(profiles.chunks[:-2])


def _chunks(profiles: Any, y: Any, sample_weight: Any) -> Iterator[tuple]:
    arrays = [profiles, _per_sample(y, profiles, "y")]
    if sample_weight is not None:
        arrays.append(_per_sample(sample_weight, profiles, "sample_weight"))
    return zip(*(array.to_delayed().ravel() for array in arrays), strict=True)


def distinct_labels(y: Any) -> np.ndarray:
    if library_of(y) != "dask":
        return labels.distinct_labels(y, None)[0]
    chunks = np.ravel(y.to_delayed()) if isinstance(y, da.Array) else y.to_delayed()
    return labels.distinct_labels(np.concatenate(dask.compute(*map(dask.delayed(distinct_labels), chunks))), None)[0]


def _fit_chunk(blank: IncrementalCombiner, classes: np.ndarray, *chunk: Any) -> IncrementalCombiner:
    return type(blank)(**blank.get_params()).partial_fit(*chunk, classes=classes)


def _merge(*models: IncrementalCombiner) -> IncrementalCombiner:
    # Into a new model, since Dask runs a task again on the same inputs when a worker dies.
    merged = type(models[0])(**models[0].get_params())
    for model in models:
        merged.merge(model)
    return merged


def gather_lazily(
    model: IncrementalCombiner, profiles: Any, y: Any, sample_weight: Any, classes: Any, resume: bool
) -> tuple[dict[str, Any], Sums]:
    """Fit each chunk where it lies, and merge the results in a tree."""
    if resume:
        labels.check_same_classes(classes, model.classes_)
        (array, member_names), classes = model._read_lazy(profiles), model.classes_
    else:
        array, member_names = read_lazy(profiles, model.member_axis, model._omits())
    model._check_parameters(*array.shape[-2:])
    names = labels.choose_classes(classes, None, distinct_labels(y) if classes is None else None, array.shape[-1])
    blank = type(model)(**{**model.get_params(), "member_axis": -2, "threads": 1})
    level = [dask.delayed(_fit_chunk)(blank, names, *chunk) for chunk in _chunks(array, y, sample_weight)]
    while len(level) > 1:
        level = [dask.delayed(_merge)(*level[k : k + _FAN_IN]) for k in range(0, len(level), _FAN_IN)]
    merged = level[0].compute()
    return {**merged._names(), "member_names_": model.member_names_ if resume else member_names}, merged._sums


def score_lazily(model: Combiner, profiles: Any, y: Any, sample_weight: Any) -> float:
    array = model._read_lazy(profiles).array
    classes, found = getattr(model, "classes_", np.arange(array.shape[-1])), distinct_labels(y)
    labels.column_numbers(found, np.arange(len(found)), classes, strict=False)  # refuses labels of another kind
    right = model.predict(profiles) == _per_sample(y, array, "y")
    weights = None if sample_weight is None else _per_sample(sample_weight, array, "sample_weight")
    return float(da.average(right, weights=weights).compute())
