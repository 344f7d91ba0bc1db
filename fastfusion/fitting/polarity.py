"""Noticing two classes that are the wrong way round, as when "ham" is scored and "spam" sorts second."""

from __future__ import annotations

import numpy as np

from fastfusion.errors import BadValue, warn
from fastfusion.inputs.scores import ScoreSource
from fastfusion.inputs.source import Source

_SEARCHED, _SAMPLED = 2**16, 128  # rows in all, and of each class
_CLEAR = 2.5  # standard errors: five samples of each class can just show it


def ranking_evidence(source: Source, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(2, L), from a small sample of two classes. Chunks' evidence adds up.

    For each member, the pairs that it ranks rightly less those that it ranks wrongly; and that number's variance
    under chance (Mann and Whitney's).
    """
    evidence, step = np.zeros((2, source.members)), source.count // _SEARCHED | 1  # odd, as labels may alternate
    sides = [np.flatnonzero((columns[::step] == side) & (weights[::step] > 0)) * step for side in (0, 1)]
    first, second = (rows[:: len(rows) // _SAMPLED + 1] for rows in sides)
    if not (len(first) and len(second)):
        return evidence
    try:
        supports = source.take(np.concatenate([first, second])).to_array(omit=True)
    except BadValue:  # the fit names it, by its place among all the samples
        return evidence
    for i, leads in enumerate((supports[:, :, 1] - supports[:, :, 0]).T):
        lower, upper = (np.sort(own[~np.isnan(own)]) for own in (leads[: len(first)], leads[len(first) :]))
        pairs = len(lower) * len(upper)
        balance = lower.searchsorted(upper, "left").sum() + lower.searchsorted(upper, "right").sum() - pairs
        evidence[:, i] = balance, pairs * (len(lower) + len(upper) + 1) / 3
    return evidence


def warn_if_reversed(evidence: np.ndarray, classes: np.ndarray) -> None:
    worse, (first, second) = np.count_nonzero(evidence[0] < -_CLEAR * np.sqrt(evidence[1])), classes.tolist()
    if 2 * worse > evidence.shape[1]:
        warn(
            f"{worse} of {evidence.shape[1]} members rank these samples worse than chance. A score, or a second "
            f"column, is taken to be for {second!r}; if it is for {first!r}, pass classes={[second, first]}, and if "
            f"this is right, classes={[first, second]}"
        )


def doubt_order(source: Source, columns: np.ndarray, weights: np.ndarray, classes: np.ndarray) -> None:
    """For a fit that was given no `classes`. Named columns leave nothing to doubt."""
    if isinstance(source, ScoreSource):
        source.check_classes(classes)
    if source.classes == 2 and source.class_names is None:
        warn_if_reversed(ranking_evidence(source, columns, weights), classes)
