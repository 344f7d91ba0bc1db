"""The folds that a caller asks for, checked."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias, TypeGuard, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.fitting.folds import Fold
from fastfusion.fitting.training import Training

Split: TypeAlias = tuple[ArrayLike, ArrayLike]


@runtime_checkable
class Splitter(Protocol):
    def split(self, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None = None, /) -> Iterable[Split]: ...


CrossValidation: TypeAlias = int | Splitter | Iterable[Split]


def is_whole_number(value: object) -> TypeGuard[int]:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _checked_fold(fold: Split, count: int, groups: np.ndarray | None) -> Fold:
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
    if groups is not None and np.isin(groups[test], groups[train]).any():
        raise ValueError(
            "a fold in cv has one group on both of its sides; give cv a number of folds, or a splitter that keeps "
            "groups whole, such as GroupKFold"
        )
    return train, test


def _split(splitter: Splitter, training: Training) -> list[Split]:
    features = np.empty((len(training.columns), 1), np.int8)
    if training.groups is not None:
        return list(splitter.split(features, training.columns, training.groups))
    try:
        return list(splitter.split(features, training.columns))
    except ValueError as error:
        raise ValueError(
            f"{splitter!r} could not split the samples: {error} If it needs groups, pass groups=, or "
            "cv=list(splitter.split(y, y, groups))"
        ) from error


def read_cv(cv: CrossValidation, training: Training) -> int | list[Fold]:
    """A number of folds, or the caller's own over all the samples."""
    if is_whole_number(cv):
        if cv < 2:
            raise ValueError(f"cv must be at least 2 folds; got {cv}")
        return int(cv)
    if isinstance(cv, str | bytes) or not isinstance(cv, Splitter | Iterable):
        raise TypeError(f"cv must be a number of folds, a splitter, or a list of (train, test) indices; got {cv!r}")
    splits = _split(cv, training) if isinstance(cv, Splitter) else cv
    folds = [_checked_fold(split, len(training.columns), training.groups) for split in splits]
    if not folds and isinstance(cv, Splitter):
        raise ValueError(f"{cv!r} gave no fold with samples on both sides; add data from other times or groups")
    return folds


def among(rows: np.ndarray, folds: list[Fold], count: int) -> list[Fold]:
    """Folds over `count` samples, as positions among some of their rows."""
    position = np.full(count, -1)
    position[rows] = np.arange(len(rows))
    placed = [(position[train], position[test]) for train, test in folds]
    kept = [(train[train >= 0], test[test >= 0]) for train, test in placed if min(train.max(), test.max()) >= 0]
    if not kept:
        raise ValueError("cv gave no fold with samples on both sides; a generator is spent after one use, so list it")
    return kept


@dataclass(frozen=True)
class InTimeOrder:
    """A splitter whose folds each train on all that came before the samples that they test.

    `times` has a sortable value for each sample; by default the samples are in order already. Samples of one time
    stay together. A group is tested only in a fold that has not trained on it.
    """

    times: np.ndarray | None = field(default=None, repr=False)
    count: int = 5

    def split(self, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None = None, /) -> Iterator[Fold]:
        times = np.arange(len(y)) if self.times is None else np.asarray(self.times)
        starts = np.unique(np.sort(times)[np.arange(1, self.count + 1) * len(times) // (self.count + 1)])
        periods = np.searchsorted(starts, times, side="right")
        for period in range(1, len(starts) + 1):
            is_train, is_test = periods < period, periods == period
            if groups is not None:
                is_test &= ~np.isin(groups, groups[is_train])
            if is_train.any() and is_test.any():
                yield np.flatnonzero(is_train), np.flatnonzero(is_test)
