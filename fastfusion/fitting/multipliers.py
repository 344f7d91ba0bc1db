"""Thresholds, and for more classes multipliers, that give the best value of a metric on labels."""

from __future__ import annotations

import numpy as np

from fastfusion.errors import BadParameter
from fastfusion.fitting.metrics import LABEL_METRICS, METRICS, Metric
from fastfusion.inputs.checks import choice

Reach = tuple[float, float]  # of a multiplier's logarithm

# Within these, float32 holds every ratio of two multipliers; within the last, it also tells a threshold from 1.
_TWO_CLASS_REACH, _REACH, _THRESHOLD_REACH = (-80.0, 80.0), (-40.0, 40.0), (-80.0, 15.0)
_ROUNDING = 1e-6  # closer margins are a tie, and no cut falls between them
_MOST_COUNTS = 2**22
_MOST_SWEEPS = 10


def label_metric(name: str) -> Metric:
    if isinstance(name, str) and name in METRICS.keys() - LABEL_METRICS.keys():
        raise BadParameter(f"{name} judges probabilities, which no threshold changes; use one of {list(LABEL_METRICS)}")
    return LABEL_METRICS[choice(name, "metric", LABEL_METRICS)]


def _best_cut(
    metric: Metric,
    reach: Reach,
    j: int,
    classes: int,
    margins: np.ndarray,
    rivals: np.ndarray,
    truth: np.ndarray,
    shares: np.ndarray,
) -> tuple[float, float]:
    """The least loss, and the cut that gives it: a sample whose margin passes it gets class j, and else its rival."""
    low, high = reach
    order = np.argsort(-margins)
    margins, rivals, truth, shares = margins[order], rivals[order], truth[order], shares[order]
    # Cut k gives class j to the first k samples. It needs room between its neighbours, within the reach.
    above, below = np.append(high, margins).clip(low, high), np.append(margins, low).clip(low, high)
    sizes = np.flatnonzero(above - below > _ROUNDING)
    # Going further can pay only if it gains a sample of the class.
    gained = np.append(0, np.cumsum(truth == j))[sizes]
    sizes = sizes[np.diff(gained, prepend=-1) > 0]
    sizes = sizes[:: -(-len(sizes) * classes // _MOST_COUNTS)]
    first_cut = np.searchsorted(sizes, np.arange(len(margins)), side="right")

    def counts(if_rival: np.ndarray, if_switched: np.ndarray) -> np.ndarray:
        moved = np.bincount(first_cut * classes + rivals, if_rival, (len(sizes) + 1) * classes).reshape(-1, classes)
        totals = np.cumsum(moved[::-1], axis=0)[-2::-1]  # from the far end, so that what is empty is exactly 0
        totals[:, j] = np.cumsum(np.bincount(first_cut, if_switched, len(sizes) + 1))[:-1]
        return totals

    hits, given = counts(shares * (truth == rivals), shares * (truth == j)), counts(shares, shares)
    losses = _loss(metric, hits, np.bincount(truth, shares, classes), given)
    # Past the last sample, a cut stays near it.
    above[0], below[-1] = min(high, below[0] + 2), max(low, above[-1] - 2)
    cuts = (above[sizes] + below[sizes]) / 2
    best = np.lexsort((abs(cuts), losses.round(12)))[0]
    return losses[best], cuts[best]


def _loss(metric: Metric, hits: np.ndarray, true: np.ndarray, given: np.ndarray) -> np.ndarray:
    assert metric.of_counts is not None
    return metric.sign * metric.of_counts(hits, true, given)


def fit_multipliers(
    logs: np.ndarray, columns: np.ndarray, weights: np.ndarray, metric: Metric, reach: Reach | None = None
) -> np.ndarray:
    """(c,), for the label argmax(multipliers · probabilities), from the probabilities' logarithms (n, c).

    Each class in turn gets its best multiplier, which for two classes is the best threshold there is. One
    leaves 1 only for a gain.
    """
    (count, classes), shares = logs.shape, weights / weights.sum()
    reach = reach or (_TWO_CLASS_REACH if classes == 2 else _REACH)
    logs, everyone = np.maximum(logs, -1e30), np.arange(count)
    offsets, said = np.zeros(classes), logs.argmax(axis=1)
    hits, true, given = (
        np.bincount(labels, part, classes)
        for labels, part in ((columns, shares * (said == columns)), (columns, shares), (said, shares))
    )
    least = float(_loss(metric, hits, true, given))
    for _ in range(1 if classes == 2 else _MOST_SWEEPS):
        before = least
        for j in [1] if classes == 2 else range(classes):
            rivals, own = said.copy(), said == j
            rivals[own] = np.where(np.arange(classes) == j, -np.inf, logs[own] + offsets).argmax(axis=1)
            margins = logs[:, j] - logs[everyone, rivals] - offsets[rivals]
            loss, cut = _best_cut(metric, reach, j, classes, margins, rivals, columns, shares)
            if loss < least - 1e-12:
                least, offsets[j], said = loss, -cut, np.where(margins > cut, j, rivals)
        if least == before:
            break
    return np.exp(offsets - offsets.max())


def fit_threshold(logs: np.ndarray, columns: np.ndarray, weights: np.ndarray, metric: Metric) -> float:
    """For two classes, where only the second one's probability is kept."""
    no, yes = fit_multipliers(logs, columns, weights, metric, _THRESHOLD_REACH)
    return no / (no + yes)
