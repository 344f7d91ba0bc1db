"""Which samples a comparison uses, and which of them it holds out together."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

Fold = tuple[np.ndarray, np.ndarray]

_MOST_UNSCORED = 0.1  # of the samples


def is_whole_number(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _shuffled_by_class(columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shuffled = rng.permutation(len(columns))
    return shuffled[np.argsort(columns[shuffled], kind="stable")]


def stratified_sample(columns: np.ndarray, most: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """About `most` rows, and for each the number of samples that it stands for.

    Classes are drawn in proportion, but a rare one keeps more than its share, so that it can still be judged.
    """
    counts = np.bincount(columns)
    least = max(most // (4 * int(np.count_nonzero(counts))), 2)
    kept = np.minimum(counts, np.maximum(np.round(counts * (most / len(columns))).astype(np.int64), least))
    order = _shuffled_by_class(columns, rng)
    place_in_class = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
    rows = np.sort(order[place_in_class < np.repeat(kept, counts)])
    return rows, counts[columns[rows]] / kept[columns[rows]]


def stratified_folds(columns: np.ndarray, count: int, rng: np.random.Generator) -> list[Fold]:
    """Deal each class round the folds, so that a class of two samples is in every training set.

    A class's only sample is never held out, since no fit could know its class then; unless there are so
    many that leaving them unscored would change the question.
    """
    alone = np.bincount(columns)[columns] == 1
    order = _shuffled_by_class(columns, rng)
    if alone.mean() <= _MOST_UNSCORED:
        order = order[~alone[order]]
    fold_of = np.full(len(columns), -1)
    fold_of[order] = np.arange(len(order)) % count
    return [(np.flatnonzero(fold_of != k), np.flatnonzero(fold_of == k)) for k in range(min(count, len(order)))]


def check_cv(cv: Any) -> None:
    if is_whole_number(cv):
        if cv < 2:
            raise ValueError(f"cv must be at least 2 folds; got {cv}")
    elif isinstance(cv, str | bytes) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise TypeError(f"cv must be a number of folds, a splitter, or a list of (train, test) indices; got {cv!r}")


def _checked_fold(fold: Any, count: int) -> Fold:
    try:
        train, test = (np.asarray(part) for part in fold)
    except (TypeError, ValueError):
        raise TypeError("each fold in cv must be a pair of index arrays, (train, test)") from None
    train, test = (np.flatnonzero(p) if p.dtype == bool and p.shape == (count,) else p for p in (train, test))
    for part in (train, test):
        if part.ndim != 1 or part.dtype.kind not in "iu" or not part.size or part.min() < 0 or part.max() >= count:
            raise ValueError(f"each fold in cv needs train and test indices, whole numbers from 0 to {count - 1}")
    if np.isin(test, train).any():
        raise ValueError("a fold in cv tests on samples that it trains on, which flatters the fitted rules")
    return train, test


def _split(splitter: Any, columns: np.ndarray) -> list[Any]:
    try:
        return list(splitter.split(np.empty((len(columns), 1), np.int8), columns))
    except ValueError as error:
        if "'groups'" not in str(error):
            raise
        raise ValueError(f"{splitter!r} needs the groups; pass cv=list(splitter.split(y, y, groups))") from None


def given_folds(cv: Any, columns: np.ndarray, rows: np.ndarray) -> list[Fold]:
    """The caller's folds over all the samples, as positions among the `rows` that are compared."""
    splits = _split(cv, columns) if hasattr(cv, "split") else cv
    position = np.full(len(columns), -1)
    position[rows] = np.arange(len(rows))
    folds = []
    for split in splits:
        train, test = (position[part] for part in _checked_fold(split, len(columns)))
        if train.max() >= 0 and test.max() >= 0:
            folds.append((train[train >= 0], test[test >= 0]))
    if not folds:
        raise ValueError("cv gave no fold with samples on both sides; a generator is spent after one use, so list it")
    return folds


def sample_limit(max_samples: Any, members: int, classes: int) -> float:
    """By default 20,000. Large profiles get fewer, to stay near 2^23 values, but 2,000 and 5 a class at least."""
    if max_samples is None:
        return math.inf
    if isinstance(max_samples, str) and max_samples == "auto":
        return min(20_000, max(2**23 // (members * classes), 2_000, 5 * classes))
    if not is_whole_number(max_samples) or max_samples < 2:
        raise ValueError(f'max_samples must be "auto", None or a whole number of at least 2; got {max_samples!r}')
    return int(max_samples)
