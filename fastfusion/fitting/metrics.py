"""What results are judged by. Each metric has the value that scikit-learn gives it, ties and weights included.

A metric gives one *term* per sample, and its value is their weighted mean. Where it is no plain mean, as the area
under a curve is not, a term is the value plus its derivative in that sample's weight. So the spread of the terms gives
every metric a standard error, and that of two candidates' differences a paired one (DeLong's, for ROC AUC).

With two classes the second is the positive one. With more, each is judged against the rest and they count equally.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Without a floor, one veto of a true class would make a log loss infinite. It is the same in both precisions.
LEAST_PROBABILITY = 1e-15


class Outcome(NamedTuple):
    """What was said of n samples, beside the truth."""

    probabilities: np.ndarray  # (n, c)
    said: np.ndarray  # each sample's label, as a column number
    columns: np.ndarray  # its true class
    shares: np.ndarray  # its weight; they sum to 1

    @classmethod
    def of(
        cls,
        probabilities: np.ndarray,
        columns: np.ndarray,
        weights: np.ndarray | None = None,
        said: np.ndarray | None = None,
    ) -> Outcome:
        shares = np.full(len(columns), 1 / len(columns)) if weights is None else weights / weights.sum()
        return cls(probabilities, probabilities.argmax(axis=1) if said is None else said, columns, shares)

    def counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each class, the weight of the samples that are rightly given it, are of it, and are given it."""
        total = functools.partial(np.bincount, minlength=self.probabilities.shape[1])
        hits = total(self.columns, self.shares * (self.said == self.columns))
        return hits, total(self.columns, self.shares), total(self.said, self.shares)


class Metric(NamedTuple):
    title: str
    terms: Callable[[Outcome], np.ndarray]
    sign: int = 1  # -1 where more is better, so that sign · value is always a loss
    # Only for a metric that judges labels: its value from `Outcome.counts`, or many values from counts (..., c).
    of_counts: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray] | None = None

    def value(
        self,
        probabilities: np.ndarray,
        columns: np.ndarray,
        weights: np.ndarray | None = None,
        said: np.ndarray | None = None,
    ) -> float:
        """`said` are the labels, as column numbers, where they are not the most probable classes."""
        outcome = Outcome.of(probabilities, columns, weights, said)
        return float(self.terms(outcome) @ outcome.shares)


def standard_error(values: np.ndarray, weights: np.ndarray | None = None, groups: np.ndarray | None = None) -> float:
    """Of the weighted mean of values that are independent, or that come in independent groups."""
    shares = np.full(len(values), 1 / max(len(values), 1)) if weights is None else weights / weights.sum()
    pulls = shares * (values - shares @ values)
    if groups is not None:
        pulls = np.bincount(np.unique(groups, return_inverse=True)[1], pulls)
    return float(np.linalg.norm(pulls) * np.sqrt(len(pulls) / (len(pulls) - 1))) if len(pulls) > 1 else 0.0


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """0 where there is nothing to divide by."""
    return top / np.where(bottom > 0, bottom, np.inf)


def _of_the_true_class(outcome: Outcome) -> np.ndarray:
    return outcome.probabilities[np.arange(len(outcome.columns)), outcome.columns].astype(np.float64)


def _log_loss(outcome: Outcome) -> np.ndarray:
    return -np.log(np.maximum(_of_the_true_class(outcome), LEAST_PROBABILITY))


def _brier(outcome: Outcome) -> np.ndarray:
    """Summed over all the classes, so it runs from 0 to 2."""
    misses = outcome.probabilities.astype(np.float64)
    misses[np.arange(len(misses)), outcome.columns] -= 1
    return np.einsum("sj,sj->s", misses, misses)


def _error(outcome: Outcome) -> np.ndarray:
    return (outcome.said != outcome.columns).astype(np.float64)


def _error_of_counts(hits: np.ndarray, true: np.ndarray, given: np.ndarray) -> np.ndarray:
    return 1 - hits.sum(axis=-1) / true.sum(axis=-1)


def _balanced_accuracy_of_counts(hits: np.ndarray, true: np.ndarray, given: np.ndarray) -> np.ndarray:
    return _ratio(hits, true).sum(axis=-1) / np.count_nonzero(true, axis=-1)


def _balanced_accuracy(outcome: Outcome) -> np.ndarray:
    (hits, true, given), own = outcome.counts(), outcome.columns
    slopes = _ratio((outcome.said == own) - _ratio(hits, true)[own], true[own]) / np.count_nonzero(true)
    return _balanced_accuracy_of_counts(hits, true, given) + slopes


def _f1_shares(sizes: np.ndarray) -> np.ndarray:
    """How much each class counts: only the positive one of two, or else all that are true or given."""
    return np.array([0.0, 1.0]) if sizes.shape[-1] == 2 else (sizes > 0) / (sizes > 0).sum(axis=-1, keepdims=True)


def _f1_of_counts(hits: np.ndarray, true: np.ndarray, given: np.ndarray) -> np.ndarray:
    return (_f1_shares(true + given) * _ratio(2 * hits, true + given)).sum(axis=-1)


def _f1(outcome: Outcome) -> np.ndarray:
    (hits, true, given), own, said = outcome.counts(), outcome.columns, outcome.said
    scale = _ratio(_f1_shares(true + given), true + given)
    cost = scale * _ratio(2 * hits, true + given)
    return _f1_of_counts(hits, true, given) + 2 * (said == own) * scale[own] - cost[own] - cost[said]


# A curve takes the weight of the positive and of the negative samples at each distinct score, from the lowest up.
# It gives its value, and the derivatives of that in each of those weights.
_Curve = Callable[[np.ndarray, np.ndarray], tuple[float, np.ndarray, np.ndarray]]


def _roc_auc(positive: np.ndarray, negative: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    beats = (np.cumsum(negative) - negative / 2) / negative.sum()
    beaten_by = 1 - (np.cumsum(positive) - positive / 2) / positive.sum()
    area = positive @ beats / positive.sum()
    return area, (beats - area) / positive.sum(), (beaten_by - area) / negative.sum()


def _average_precision(positive: np.ndarray, negative: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    found, flagged = np.cumsum(positive[::-1])[::-1], np.cumsum((positive + negative)[::-1])[::-1]
    precision, steps = _ratio(found, flagged), positive / found[0]
    area, reach = steps @ precision, _ratio(steps, flagged)
    diluted = np.cumsum(reach * precision)
    return area, (precision - area) / found[0] + np.cumsum(reach) - diluted, -diluted


def _ranking(curve: _Curve, outcome: Outcome) -> np.ndarray:
    """A class without samples has no curve, and is left out."""
    classes, shares = outcome.probabilities.shape[1], outcome.shares
    occurring = np.flatnonzero(np.bincount(outcome.columns, shares))
    if len(occurring) < 2:
        raise ValueError("ranking needs samples of at least two classes; judge these by another metric")
    judged, terms = [1] if classes == 2 else occurring, np.zeros(len(shares))
    for column in judged:
        places = np.unique(outcome.probabilities[:, column], return_inverse=True)[1]
        is_own = outcome.columns == column
        area, if_positive, if_negative = curve(*(np.bincount(places, shares * side) for side in (is_own, ~is_own)))
        terms += area + np.where(is_own, if_positive[places], if_negative[places])
    return terms / len(judged)


METRICS = {
    "error": Metric("error", _error, of_counts=_error_of_counts),
    "log_loss": Metric("log loss", _log_loss),
    "brier": Metric("Brier score", _brier),
    "roc_auc": Metric("ROC AUC", functools.partial(_ranking, _roc_auc), -1),
    "average_precision": Metric("average precision", functools.partial(_ranking, _average_precision), -1),
    "balanced_accuracy": Metric("balanced accuracy", _balanced_accuracy, -1, _balanced_accuracy_of_counts),
    "f1": Metric("F1", _f1, -1, _f1_of_counts),
}
LABEL_METRICS = {name: metric for name, metric in METRICS.items() if metric.of_counts}
