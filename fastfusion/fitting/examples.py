"""The training data of a fit by log loss, held whole."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastfusion.fitting.folds import Fold, make_folds
from fastfusion.fitting.training import Training, effective_count, fill_absent, fill_absent_logs


class Examples(NamedTuple):
    """The samples that have some weight and some member. Absent rows are filled in."""

    values: np.ndarray  # (n, L, c) in float32, which halves the memory and changes no statistic
    columns: np.ndarray
    shares: np.ndarray  # the samples' weights, summing to 1
    worth: float  # how many samples they count as, against a prior
    rows: np.ndarray  # their places in the training data
    threads: int | None

    def shares_in(self, subsets: Iterable[np.ndarray]) -> np.ndarray:
        """(subsets, n): the shares of each subset of the training data's rows, and 0 for the other samples."""
        counts = [np.bincount(rows, minlength=self.rows[-1] + 1)[self.rows] for rows in subsets]
        return np.reshape(counts, (-1, len(self.rows))) * self.shares

    def training_shares(self, folds: Iterable[Fold]) -> np.ndarray:
        return self.shares_in(train for train, _ in folds)

    def folds(self, groups: np.ndarray | None) -> list[Fold]:
        folds = make_folds(self.columns, groups=None if groups is None else groups[self.rows])
        return [(self.rows[train], self.rows[test]) for train, test in folds]

    def at_most(self, count: int) -> Examples:
        if count >= len(self.rows):
            return self
        kept = np.sort(np.random.default_rng(0).choice(len(self.rows), count, replace=False))
        part = self.shares[kept].sum()
        shares, worth = self.shares[kept] / part, effective_count(self.worth * part, count)
        return Examples(self.values[kept], self.columns[kept], shares, worth, self.rows[kept], self.threads)


def read_examples(training: Training, logs: bool = False) -> Examples:
    """With `logs`, the values are the supports' natural logarithms."""
    source = training.source
    values, rows = np.empty((np.count_nonzero(training.weights), source.members, source.classes), np.float32), []
    count = 0
    for start, block in source.checked_blocks(training.omit, logs=logs):
        present = (fill_absent_logs if logs else fill_absent)(block)
        kept = np.flatnonzero(present.any(axis=1) & (training.weights[start : start + len(block)] > 0))
        with np.errstate(over="ignore", under="ignore"):
            values[count : count + len(kept)] = block[kept]
        rows.append(start + kept)
        count += len(kept)
    if not count:
        raise ValueError("there is no training sample (with any weight, and with a member present)")
    kept = np.concatenate(rows)
    weights = training.weights[kept]
    worth = effective_count(weights.sum(), count)
    return Examples(values[:count], training.columns[kept], weights / weights.sum(), worth, kept, training.threads)
