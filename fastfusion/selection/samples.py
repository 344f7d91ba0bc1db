"""Labelled profiles, checked and in memory, for trying many rules on."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from fastfusion.fitting.folds import Fold, make_folds, shuffled_by_class
from fastfusion.fitting.metrics import Metric
from fastfusion.fitting.training import Training
from fastfusion.inputs.source import Source
from fastfusion.models.base import Combiner
from fastfusion.selection.folds import CrossValidation, among, is_whole_number, read_cv
from fastfusion.selection.text import counted
from fastfusion.wrappers.out_of_fold import CrossFits

MaxSamples: TypeAlias = int | Literal["auto"] | None
Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None

_MOST_SAMPLES, _AMPLE_SAMPLES, _FEWEST_SAMPLES = 20_000, 2_000, 100
_AMPLE_VALUES, _MOST_VALUES = 2**23, 2**25


def usable_rows(training: Training) -> np.ndarray:
    """The samples that have some weight, and some member present. Every value is checked on the way."""
    usable = training.weights > 0
    for start, block in training.source.checked_blocks(training.omit):
        usable[start : start + len(block)] &= ~np.isnan(block[:, :, 0]).all(axis=1)
    return np.flatnonzero(usable)


def _enough_rows(training: Training) -> np.ndarray:
    rows = usable_rows(training)
    if len(rows) < 2:
        raise ValueError(f"this needs at least 2 samples with a member present and some weight; got {len(rows)}")
    return rows


def usable_samples(training: Training) -> Training:
    return training.take(_enough_rows(training))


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


def stratified_sample(
    columns: np.ndarray, most: int, rng: np.random.Generator, favour_rare: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """About `most` rows, and for each the number of samples that it stands for.

    Classes are drawn in proportion. With `favour_rare` a rare one keeps more, so that it can still be judged.
    Where there is no room for one of each class, as in a vocabulary, the draw is a plain one.
    """
    counts = np.bincount(columns)
    classes = int(np.count_nonzero(counts))
    if classes > most:
        return np.sort(rng.choice(len(columns), most, replace=False)), np.full(most, len(columns) / most)
    least = max(most // (4 * classes), 2) if favour_rare else 1
    kept = np.minimum(counts, np.maximum(np.round(counts * (most / len(columns))).astype(np.int64), least))
    order = shuffled_by_class(columns, rng)
    place_in_class = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
    rows = np.sort(order[place_in_class < np.repeat(kept, counts)])
    return rows, counts[columns[rows]] / kept[columns[rows]]


def class_shares(samples: Training) -> np.ndarray:
    """All positive, as priors must be: each class gets one more sample of the mean weight."""
    totals = np.bincount(samples.columns, samples.weights / samples.weights.mean(), len(samples.classes)) + 1
    return totals / totals.sum()


def _generator(random_state: Seed) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31))
    is_seed = is_whole_number(random_state) and random_state >= 0
    if not (is_seed or random_state is None or isinstance(random_state, np.random.Generator)):
        raise ValueError(f"random_state must be a whole number from 0, a generator or None; got {random_state!r}")
    return np.random.default_rng(random_state)


class Drawn(NamedTuple):
    """The samples and folds that candidates are judged on."""

    fits: CrossFits
    rows: np.ndarray  # where its samples are in the training data
    usable: np.ndarray  # the rows that they were drawn from
    notes: list[str]  # what a reader of the results should know about them


def _notes(given: int, usable: int, fits: CrossFits, cv: int | list[Fold]) -> Iterator[str]:
    compared, scored = len(fits.samples.columns), len(np.unique(fits.rows))
    is_grouped = fits.samples.groups is not None
    if usable < given:
        yield f"Left out: {counted(given - usable, 'sample')} with no weight, an ignored label or too few members."
    if compared < usable:
        yield (
            f"To save time, this used a stratified sample of {compared:,} of the {usable:,} samples, which stands for "
            "each class by its true share. max_samples=None uses them all."
        )
    if isinstance(cv, int) and len(fits.folds) < cv:
        yield f"There were {'groups' if is_grouped else 'samples'} for only {len(fits.folds)} of the {cv} folds."
    if isinstance(cv, int) and scored < compared:
        why = "each in a group that holds a whole class" if is_grouped else "each alone in its class"
        yield f"Not scored, but kept for training: {counted(compared - scored, 'sample')}, {why}."
    if scored < _FEWEST_SAMPLES:
        yield "With so few samples, the order is mostly chance, and the standard errors are rough."


def sample_and_folds(
    training: Training,
    reader: Combiner,
    cv: CrossValidation,
    metric: Metric,
    max_samples: MaxSamples = "auto",
    random_state: Seed = 0,
) -> Drawn:
    """`training` is what `reader` read. Its options hold for every model that is fitted on the result."""
    rng, most, plan = _generator(random_state), sample_limit(max_samples, training.source), read_cv(cv, training)
    usable = _enough_rows(training)
    rows, weights = usable, training.weights[usable]
    if len(usable) > most:
        drawn, stands_for = stratified_sample(training.columns[usable], int(most), rng, metric.takes_weights)
        rows, weights = usable[drawn], weights[drawn] * (stands_for if metric.takes_weights else 1)
    samples = training.take(rows)._replace(weights=weights)
    if isinstance(plan, int):
        folds = make_folds(samples.columns, plan, samples.groups, rng)
    else:
        folds = among(rows, plan, len(training.columns))
    if not folds:
        raise ValueError("the samples are all in one group, so none can be held out; add groups, or leave groups out")
    fits = CrossFits(samples, reader, folds, is_judging=True)
    return Drawn(fits, rows, usable, list(_notes(len(training.columns), len(usable), fits, plan)))
