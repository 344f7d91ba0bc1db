"""The training data of a fit by log loss, held whole."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from fastfusion.fitting.folds import Fold, make_folds
from fastfusion.fitting.training import Training, effective_count, fill_absent, require_every_member
from fastfusion.inputs.decoding import logarithms

_MANY_CLASSES, _FEW_PER_CLASS = 32, 10


class Examples(NamedTuple):
    """The samples that have some weight and some member. Absent rows are filled in."""

    values: np.ndarray  # (n, L, c) in float32, which halves the memory and changes no statistic
    columns: np.ndarray
    shares: np.ndarray  # the samples' weights, summing to 1
    worth: float  # how many samples they count as, against a prior
    rows: np.ndarray  # their places in the training data
    threads: int | None
    masks: np.ndarray | None = None  # (n, c): the classes that every member masks, which a prediction sets to 0

    def bias_variance(self, usual: float) -> float:
        """The prior's variance for each class's bias.

        With few samples for each of many classes, the biases would only learn which classes happened to occur.
        """
        classes = self.values.shape[2]
        per_class = self.worth / classes
        is_crowded = per_class < (_FEW_PER_CLASS if classes > _MANY_CLASSES else 1)
        return min(usual, 0.01 * per_class) if is_crowded else usual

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
        masks = None if self.masks is None else self.masks[kept]
        return Examples(self.values[kept], self.columns[kept], shares, worth, self.rows[kept], self.threads, masks)


def _fill_absent_logs(logs: np.ndarray) -> np.ndarray:
    """`fill_absent`, for logarithms."""
    present = ~np.isnan(logs[:, :, 0])
    if not present.all():
        logs[~present] = -np.inf
        samples = np.nonzero(~present)[0]
        counts = np.maximum(present[samples].sum(axis=1, keepdims=True), 1)
        logs[~present] = np.logaddexp.reduce(logs[samples], axis=1) - np.log(counts)
    return present


def _masked_classes(training: Training) -> Iterator[np.ndarray]:
    """For each block of logits, (samples, c): whether every member present masks the class, and not all classes."""
    source = training.source
    for _, block in source.checked_values(training.omit):
        if np.isfinite(block).all():
            yield np.zeros((len(block), source.classes), bool)
        else:
            is_masked = np.count_nonzero(logarithms(block, source.meaning, None) > -np.inf, axis=1) == 0
            yield is_masked & ~is_masked.all(axis=1, keepdims=True)


def read_examples(training: Training, logs: bool = False) -> Examples:
    """With `logs`, the values are the supports' natural logarithms."""
    source, is_used, masks = training.source, training.weights > 0, None
    if source.kind.is_logits and source.count:
        masks = np.concatenate(list(_masked_classes(training)))
        # No parameter can give a masked class any probability, so a sample of that class has nothing to teach.
        is_used &= ~masks[np.arange(source.count), training.columns]
    values = np.empty((np.count_nonzero(is_used), source.members, source.classes), np.float32)
    count, is_seen = 0, np.zeros(source.members, bool)
    for start, block in source.checked_blocks(training.omit, logs=logs):
        present, used = (_fill_absent_logs if logs else fill_absent)(block), is_used[start : start + len(block)]
        used &= present.any(axis=1)
        is_seen |= present[used].any(axis=0)
        kept = block[used]
        with np.errstate(over="ignore", under="ignore"):
            values[count : count + len(kept)] = kept
        count += len(kept)
    if not count:
        raise ValueError("there is no training sample (with any weight, and with a member present)")
    require_every_member(is_seen, source.member_names)
    rows = np.flatnonzero(is_used)
    weights, masks = training.weights[rows], masks[rows] if masks is not None and masks.any() else None
    shares, worth = weights / weights.sum(), effective_count(weights.sum(), count)
    return Examples(values[:count], training.columns[rows], shares, worth, rows, training.threads, masks)
