"""Thresholds, and for more classes multipliers, that give the best value of a metric on labels."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fastfusion.errors import BadParameter
from fastfusion.fitting.metrics import LABEL_METRICS, Metric, MetricLike, Outcome, as_metric

Reach = tuple[float, float]  # of a multiplier's logarithm

# Within these, float32 holds every ratio of two multipliers; within the last, it also tells a threshold from 1.
_TWO_CLASS_REACH, _REACH, _THRESHOLD_REACH = (-80.0, 80.0), (-40.0, 40.0), (-80.0, 15.0)
_ROUNDING = 1e-6  # closer margins are a tie, and no cut falls between them
_MOST_COUNTS = 2**22
_MOST_SWEEPS = 10
# A scorer takes milliseconds to judge one cut, so it is asked about a grid of them, and then about finer ones.
_TWO_CLASS_GRID, _GRID, _MOST_SCORER_SWEEPS = 64, 8, 2


def label_metric(metric: MetricLike, classes: np.ndarray | None = None) -> Metric:
    """As `as_metric`, for a metric that thresholds can be tuned for."""
    found = as_metric(metric, classes)
    if found.given != "labels":
        raise BadParameter(
            f"{found.name} judges probabilities, which no threshold changes; use one of {list(LABEL_METRICS)}, or a "
            'scorer with response_method="predict"'
        )
    return found


def _losses_by_counts(metric: Metric, outcome: Outcome, j: int, sizes: np.ndarray) -> np.ndarray:
    """For each of the sizes, the loss if that many samples, from the first on, are given class j."""
    assert metric.of_counts is not None
    rivals, truth, shares, classes = outcome.said, outcome.columns, outcome.shares, outcome.probabilities.shape[1]
    first_cut = np.searchsorted(sizes, np.arange(len(truth)), side="right")

    def counts(if_rival: np.ndarray, if_switched: np.ndarray) -> np.ndarray:
        moved = np.bincount(first_cut * classes + rivals, if_rival, (len(sizes) + 1) * classes).reshape(-1, classes)
        totals = np.cumsum(moved[::-1], axis=0)[-2::-1]  # from the far end, so that what is empty is exactly 0
        totals[:, j] = np.cumsum(np.bincount(first_cut, if_switched, len(sizes) + 1))[:-1]
        return totals

    hits, given = counts(shares * (truth == rivals), shares * (truth == j)), counts(shares, shares)
    return metric.sign * metric.of_counts(hits, np.bincount(truth, shares, classes), given)


def _losses_on_grids(loss_at: Callable[[int], float], count: int, points: int) -> np.ndarray:
    """Each grid lies between the neighbours of the last one's best point. What was never tried has an infinite loss."""
    losses, low, high = np.full(count, np.inf), 0, count - 1
    while True:
        grid = np.unique(np.linspace(low, high, points).round().astype(int))
        for place in grid[np.isinf(losses[grid])]:
            losses[place] = loss_at(place)
        if len(grid) == high - low + 1:
            return losses
        best = int(losses[grid].argmin())
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]


def _best_cut(metric: Metric, reach: Reach, j: int, margins: np.ndarray, outcome: Outcome) -> tuple[float, float]:
    """The least loss, and the cut that gives it. A sample whose margin passes it gets class j, and else what it has."""
    low, high = reach
    classes = outcome.probabilities.shape[1]
    order = np.argsort(-margins)
    ranked = margins[order]
    # Cut k gives class j to the first k samples. It needs room between its neighbours, within the reach.
    above, below = np.append(high, ranked).clip(low, high), np.append(ranked, low).clip(low, high)
    sizes = np.flatnonzero(above - below > _ROUNDING)
    # Going further can pay only if it gains a sample of the class.
    gained = np.append(0, np.cumsum(outcome.columns[order] == j))[sizes]
    sizes = sizes[np.diff(gained, prepend=-1) > 0]
    sizes = sizes[:: math.ceil(len(sizes) * classes / _MOST_COUNTS)]
    # Past the last sample, a cut stays near it.
    above[0], below[-1] = min(high, below[0] + 2), max(low, above[-1] - 2)
    cuts = (above[sizes] + below[sizes]) / 2

    def loss_at(place: int) -> float:
        return metric.loss(outcome._replace(said=np.where(margins > cuts[place], j, outcome.said)))

    if metric.of_counts:
        in_order = Outcome.of(
            outcome.probabilities, outcome.columns[order], outcome.weights[order], outcome.said[order]
        )
        losses = _losses_by_counts(metric, in_order, j, sizes)
    else:
        losses = _losses_on_grids(loss_at, len(cuts), _TWO_CLASS_GRID if classes == 2 else _GRID)
    best = np.lexsort((abs(cuts), losses.round(12)))[0]
    return losses[best], cuts[best]


def fit_multipliers(
    logs: np.ndarray, columns: np.ndarray, weights: np.ndarray, metric: Metric, reach: Reach | None = None
) -> np.ndarray:
    """(c,), for the label argmax(multipliers · probabilities), from the probabilities' logarithms (n, c).

    Each class in turn gets its best multiplier, which for two classes and a named metric is the best threshold there
    is. A multiplier moves away from 1 only for a gain.
    """
    count, classes = logs.shape
    reach = reach or (_TWO_CLASS_REACH if classes == 2 else _REACH)
    logs, everyone = np.maximum(logs, -1e30), np.arange(count)
    # A metric of labels never looks at the probabilities, so their logarithms may stand in.
    outcome = Outcome.of(logs, columns, weights)
    offsets, said, least = np.zeros(classes), outcome.said, metric.loss(outcome)
    sweeps = _MOST_SWEEPS if metric.of_counts else _MOST_SCORER_SWEEPS
    for _ in range(1 if classes == 2 else sweeps):
        before = least
        for j in [1] if classes == 2 else range(classes):
            rivals, has_class = said.copy(), said == j
            rivals[has_class] = np.where(np.arange(classes) == j, -np.inf, logs[has_class] + offsets).argmax(axis=1)
            margins = logs[:, j] - logs[everyone, rivals] - offsets[rivals]
            loss, cut = _best_cut(metric, reach, j, margins, outcome._replace(said=rivals))
            if loss < least - 1e-12:
                least, offsets[j], said = loss, -cut, np.where(margins > cut, j, rivals)
        if least == before:
            break
    return np.exp(offsets - offsets.max())


def fit_threshold(logs: np.ndarray, columns: np.ndarray, weights: np.ndarray, metric: Metric) -> float:
    """For two classes, where only the second one's probability is kept."""
    no, yes = fit_multipliers(logs, columns, weights, metric, _THRESHOLD_REACH)
    return no / (no + yes)
