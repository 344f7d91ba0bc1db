"""Labelled profiles, checked and in memory, for trying many rules on."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastfusion.combiners.fitting.training import Training, read_training
from fastfusion.combiners.fixed import FixedRule
from fastfusion.inputs.lazy import is_lazy
from fastfusion.selection.agreement import take_rows


class Samples(NamedTuple):
    profiles: np.ndarray  # (n, L, c); an absent member's row is all NaN, but someone is always present
    columns: np.ndarray
    weights: np.ndarray
    options: dict[str, Any]  # the keywords that a rule or a combiner needs for these profiles

    def take(self, rows: np.ndarray) -> Samples:
        return Samples(self.profiles[rows], self.columns[rows], self.weights[rows], self.options)

    def class_shares(self) -> np.ndarray:
        """All positive, as priors must be: each class gets one more sample of the mean weight."""
        totals = np.bincount(self.columns, self.weights / self.weights.mean(), self.profiles.shape[2]) + 1
        return totals / totals.sum()


def refuse_lazy(profiles: Any) -> None:
    if is_lazy(profiles):
        raise TypeError("this needs its profiles in memory; pass a sample, such as profiles[::100].compute()")


def read_labelled(
    profiles: Any, y: Any, sample_weight: Any, classes: Any, nan_policy: Any, member_axis: Any, threads: Any = None
) -> Training:
    """Read and check as a combiner's fit does."""
    refuse_lazy(profiles)
    reader = FixedRule(nan_policy=nan_policy, member_axis=member_axis, threads=threads)
    return read_training(reader, profiles, y, sample_weight, classes)


def usable_rows(training: Training) -> np.ndarray:
    """The samples that have some weight, and some member present."""
    usable = training.weights > 0
    if training.omit:
        for start, block in training.source.checked_blocks(omit=True):
            usable[start : start + len(block)] &= ~np.isnan(block[:, :, 0]).all(axis=1)
    if usable.sum() < 2:
        raise ValueError(f"this needs at least 2 samples with a member present and some weight; got {usable.sum()}")
    return np.flatnonzero(usable)


def load(training: Training, rows: np.ndarray, threads: int | None = None) -> Samples:
    options = {"nan_policy": "omit" if training.omit else "raise", "member_axis": -2, "threads": threads}
    profiles = take_rows(training.source, rows, training.omit)
    return Samples(profiles, training.columns[rows], training.weights[rows], options)
