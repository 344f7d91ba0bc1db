"""Labelled profiles, checked and in memory, for trying many rules on."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.execution.call import Call, Output
from fastfusion.fitting.folds import shuffled_by_class
from fastfusion.fitting.training import Training, read_training
from fastfusion.inputs.lazy import is_lazy
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Labels, Name, Profiles
from fastfusion.models.base import Combiner
from fastfusion.models.estimator import Estimator
from fastfusion.selection.folds import is_whole_number

MaxSamples = int | Literal["auto"] | None

_MOST_SAMPLES, _AMPLE_SAMPLES, _FEWEST_SAMPLES = 20_000, 2_000, 100
_AMPLE_VALUES, _MOST_VALUES = 2**23, 2**25


def refuse_lazy(profiles: Profiles) -> None:
    if is_lazy(profiles):
        raise TypeError("this needs its profiles in memory; pass a sample, such as profiles[::100].compute()")


def read_labelled(
    reader: Estimator,
    profiles: Profiles,
    y: Labels,
    classes: Labels | None,
    ignore_label: Name,
    sample_weight: ArrayLike | None = None,
    groups: Labels | None = None,
) -> Training:
    """Read as a fit of `reader` does."""
    refuse_lazy(profiles)
    return read_training(reader, profiles, y, sample_weight, classes, groups=groups, ignore_label=ignore_label)


def usable_rows(training: Training) -> np.ndarray:
    """The samples that have some weight, and some member present. Every value is checked on the way."""
    usable = training.weights > 0
    for start, block in training.source.checked_blocks(training.omit):
        usable[start : start + len(block)] &= ~np.isnan(block[:, :, 0]).all(axis=1)
    return np.flatnonzero(usable)


def at_least_two(rows: np.ndarray) -> np.ndarray:
    if len(rows) < 2:
        raise ValueError(f"this needs at least 2 samples with a member present and some weight; got {len(rows)}")
    return rows


def ample_count(source: Source, ample_values: int = _AMPLE_VALUES) -> int:
    """How many samples to keep in memory. Large profiles still get 2,000, and 5 a class, where those fit."""
    values = source.members * source.classes
    wanted = max(ample_values // values, _AMPLE_SAMPLES, 5 * source.classes)
    return min(wanted, max(_MOST_VALUES // values, _FEWEST_SAMPLES))


def sample_limit(max_samples: MaxSamples, source: Source) -> float:
    if max_samples is None:
        return math.inf
    if isinstance(max_samples, str) and max_samples == "auto":
        return min(_MOST_SAMPLES, ample_count(source))
    if not is_whole_number(max_samples) or max_samples < 2:
        raise ValueError(f'max_samples must be "auto", None or a whole number of at least 2; got {max_samples!r}')
    return int(max_samples)


def stratified_sample(columns: np.ndarray, most: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """About `most` rows, and for each the number of samples that it stands for.

    Classes are drawn in proportion, but a rare one keeps more than its share, so that it can still be judged.
    Where there is no room for one of each class, as in a vocabulary, the draw is a plain one.
    """
    counts = np.bincount(columns)
    classes = int(np.count_nonzero(counts))
    if classes > most:
        return np.sort(rng.choice(len(columns), most, replace=False)), np.full(most, len(columns) / most)
    least = max(most // (4 * classes), 2)
    kept = np.minimum(counts, np.maximum(np.round(counts * (most / len(columns))).astype(np.int64), least))
    order = shuffled_by_class(columns, rng)
    place_in_class = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
    rows = np.sort(order[place_in_class < np.repeat(kept, counts)])
    return rows, counts[columns[rows]] / kept[columns[rows]]


def class_shares(samples: Training) -> np.ndarray:
    """All positive, as priors must be: each class gets one more sample of the mean weight."""
    totals = np.bincount(samples.columns, samples.weights / samples.weights.mean(), len(samples.classes)) + 1
    return totals / totals.sum()


def prepared(model: Combiner, samples: Training, output: Output = "proba") -> Call:
    """The model's formula for these samples, whatever form of input the model itself is set for."""
    return Call(model._formula(), model._form()._replace(omit=samples.omit), output, samples.threads)


def probabilities_of(model: Combiner, samples: Training) -> np.ndarray:
    return prepared(model, samples).run(samples.source)
