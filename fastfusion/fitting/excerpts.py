"""A bounded excerpt of the training samples, for what needs whole profiles but not all of them.

An excerpt is one table, so that it can travel with a fit's sums. A row holds a sample's true column, the weight that
it stands for, and its flattened profile, with -1 for an absent member.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastfusion.errors import BadValue
from fastfusion.inputs.source import Source

_MOST_SEARCHED = 2**16  # labels
_FEWEST_OF_A_CLASS = 4
_ABSENT = -1


class Excerpt(NamedTuple):
    columns: np.ndarray
    weights: np.ndarray
    profiles: np.ndarray  # (n, L, c), with NaN for absent members


def choose_rows(columns: np.ndarray, weights: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `most` rows with some weight, and the weight that each stands for.

    The classes get equal shares, so that a rare one is not lost. If there are too many, the commonest are kept.
    """
    step = len(columns) // _MOST_SEARCHED | 1  # odd, because labels may alternate
    rows = np.flatnonzero(weights[::step] > 0) * step
    if not len(rows):  # the few samples with weight all lie between the steps
        step, rows = 1, np.flatnonzero(weights)
    if len(rows) <= most:
        return rows, weights[rows] * step
    found = columns[rows]
    counts = np.bincount(found)
    kept = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), max(most // _FEWEST_OF_A_CLASS, 1))]
    # NumPy sorts 16-bit numbers several times faster than wider ones.
    by_class = rows[np.argsort(found.astype(np.min_scalar_type(len(counts))), kind="stable")]
    starts, taken = (counts.cumsum() - counts)[kept], np.minimum(counts[kept], most // len(kept))
    strides = np.repeat(counts[kept] / taken, taken)
    places = np.arange(taken.sum()) - np.repeat(taken.cumsum() - taken, taken)
    rows = by_class[np.repeat(starts, taken) + ((places + 0.5) * strides).astype(np.int64)]
    return rows, weights[rows] * strides * step


def supports_at(source: Source, rows: np.ndarray) -> np.ndarray:
    """(rows, L, c). A bad value makes them all absent, since the fit will name it by its place among all samples."""
    try:
        return source.take(rows).to_array(omit=True)
    except BadValue:
        return np.full((len(rows), source.members, source.classes), np.nan)


def take_excerpt(source: Source, columns: np.ndarray, weights: np.ndarray, most: int) -> np.ndarray:
    if not (most and weights.any()):
        return np.empty((0, 2 + source.members * source.classes))
    rows, stands_for = choose_rows(columns, weights, most)
    profiles = supports_at(source, rows).reshape(len(rows), source.members * source.classes)
    return np.column_stack([columns[rows], stands_for, np.where(np.isnan(profiles), _ABSENT, profiles)])


def merge_excerpts(some: np.ndarray, others: np.ndarray, most: int) -> np.ndarray:
    """Rows are kept in proportion to their weights, so that a small late chunk does not crowd out the earlier ones."""
    table = np.concatenate([some, others])
    if len(table) <= most:
        return table
    # Priority sampling (Duffield, Lund and Thorup, 2007), with each class's weights scaled to the same total.
    totals = np.bincount(columns := table[:, 0].astype(np.int64), table[:, 1])[columns]
    draws = 1 - np.random.default_rng(totals.max().view(np.int64)).random(len(table))
    priorities = table[:, 1] / totals / draws
    order = np.argpartition(-priorities, most)
    kept = np.sort(order[:most])
    table = table[kept]
    table[:, 1] = np.maximum(table[:, 1], priorities[order[most]] * totals[kept])
    return table


def read_excerpt(table: np.ndarray, classes: int) -> Excerpt:
    """Samples with no member present are left out."""
    profiles = table[:, 2:].reshape(len(table), (table.shape[1] - 2) // classes, classes)
    kept = (profiles[:, :, 0] != _ABSENT).any(axis=1)
    profiles = profiles[kept]
    profiles[profiles[:, :, 0] == _ABSENT] = np.nan
    return Excerpt(table[kept, 0].astype(np.int64), table[kept, 1], profiles)
