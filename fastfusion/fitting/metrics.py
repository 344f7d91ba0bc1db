"""What results are judged by: a metric's name, or one of scikit-learn's scorers. `as_metric` reads either.

A metric gives one *term* for each sample, and its value is their weighted mean. Where it is no plain mean, as the area
under a curve is not, a term is the value plus its derivative in that sample's weight. So the spread of the terms gives
every metric a standard error, and that of two candidates' differences a paired one (DeLong's, for ROC AUC).

The named metrics have the values that scikit-learn gives them, ties and weights included. With two classes the second
is the positive one. With more, each is judged against the rest and they count equally.
"""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from fastfusion.errors import BadParameter
from fastfusion.inputs.checks import choice

if TYPE_CHECKING:
    from sklearn.utils import Tags

# Without a floor, one veto of a true class would make a log loss infinite. It is the same in both precisions.
LEAST_PROBABILITY = 1e-15
CALIBRATION_BINS = 15

_JACKKNIFE_BLOCKS = 16
# A scorer prints its function, its direction and what it is given. That text is all that a model file keeps of it.
_SCORER_TEXT = re.compile(
    r"make_scorer\((?P<function>.*?)(?P<is_loss>, greater_is_better=False)?, response_method=(?P<labels>'predict')?",
    re.DOTALL,
)


class SklearnScorer(Protocol):
    """What scikit-learn's `make_scorer` and `get_scorer` return."""

    _score_func: Callable[..., float]

    def __call__(self, estimator: object, X: object, y_true: object, /, **metadata: object) -> float: ...


MetricLike: TypeAlias = str | SklearnScorer


class Outcome(NamedTuple):
    """What was said of n samples, beside the truth."""

    probabilities: np.ndarray  # (n, c)
    said: np.ndarray  # each sample's label, as a column number
    columns: np.ndarray  # its true class
    weights: np.ndarray  # as they were given, since a scorer may add up costs
    shares: np.ndarray  # the weights, scaled to sum to 1
    groups: np.ndarray | None  # samples with the same number here are not independent

    @classmethod
    def of(
        cls,
        probabilities: np.ndarray,
        columns: np.ndarray,
        weights: np.ndarray | None = None,
        said: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> Outcome:
        weights = np.ones(len(columns)) if weights is None else weights
        said = probabilities.argmax(axis=1) if said is None else said
        return cls(probabilities, said, columns, weights, weights / weights.sum(), groups)

    def take(self, rows: np.ndarray) -> Outcome:
        return Outcome.of(self.probabilities[rows], self.columns[rows], self.weights[rows], self.said[rows])

    def counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each class, the weight of the samples that are rightly given it, are of it, and are given it."""
        total = functools.partial(np.bincount, minlength=self.probabilities.shape[1])
        hits = total(self.columns, self.shares * (self.said == self.columns))
        return hits, total(self.columns, self.shares), total(self.said, self.shares)


class Metric(NamedTuple):
    name: str  # what a model file holds, and `as_metric` reads back
    title: str
    terms: Callable[[Outcome], np.ndarray]
    sign: int = 1  # -1 where more is better, so that sign · value is always a loss
    given: Literal["probabilities", "labels"] = "probabilities"
    # Only for a named metric of labels: its value from `Outcome.counts`, or many values from counts (..., c).
    of_counts: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray] | None = None
    of_outcome: Callable[[Outcome], float] | None = None  # only for a scorer, whose value costs less than its terms
    is_proper: bool = False  # known to be best for the true probabilities, and for no others
    takes_weights: bool = True

    def value(
        self,
        probabilities: np.ndarray,
        columns: np.ndarray,
        weights: np.ndarray | None = None,
        said: np.ndarray | None = None,
    ) -> float:
        """`said` are the labels, as column numbers, where they are not the most probable classes."""
        return self.sign * self.loss(Outcome.of(probabilities, columns, weights, said))

    def loss(self, outcome: Outcome) -> float:
        """The value, with its sign turned where more is better."""
        return self.sign * float(self.of_outcome(outcome) if self.of_outcome else self.terms(outcome) @ outcome.shares)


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


def _log_loss(outcome: Outcome) -> np.ndarray:
    right = outcome.probabilities[np.arange(len(outcome.columns)), outcome.columns].astype(np.float64)
    return -np.log(np.maximum(right, LEAST_PROBABILITY))


def _brier(outcome: Outcome) -> np.ndarray:
    """Summed over all the classes, so it runs from 0 to 2."""
    misses = outcome.probabilities.astype(np.float64)
    misses[np.arange(len(misses)), outcome.columns] -= 1
    return np.einsum("sj,sj->s", misses, misses)


def calibration_bins(probabilities: np.ndarray) -> np.ndarray:
    """Each one's k, for the bins (k/15, (k + 1)/15]. The edges have its precision, so 0.6 is in one bin in both."""
    edges = np.arange(1, CALIBRATION_BINS) / CALIBRATION_BINS
    return np.searchsorted(edges.astype(np.result_type(probabilities, np.float32)), probabilities)


def _calibration_error(outcome: Outcome) -> np.ndarray:
    top = outcome.probabilities.max(axis=1)
    gaps = (outcome.probabilities.argmax(axis=1) == outcome.columns) - top.astype(np.float64)
    bins = calibration_bins(top)
    return np.sign(np.bincount(bins, outcome.shares * gaps))[bins] * gaps


def _error(outcome: Outcome) -> np.ndarray:
    return (outcome.said != outcome.columns).astype(np.float64)


def _error_of_counts(hits: np.ndarray, true: np.ndarray, given: np.ndarray) -> np.ndarray:
    return 1 - hits.sum(axis=-1) / true.sum(axis=-1)


def _balanced_accuracy_of_counts(hits: np.ndarray, true: np.ndarray, given: np.ndarray) -> np.ndarray:
    return _ratio(hits, true).sum(axis=-1) / np.count_nonzero(true, axis=-1)


def _balanced_accuracy(outcome: Outcome) -> np.ndarray:
    hits, true, given = outcome.counts()
    truth = outcome.columns
    slopes = _ratio((outcome.said == truth) - _ratio(hits, true)[truth], true[truth]) / np.count_nonzero(true)
    return _balanced_accuracy_of_counts(hits, true, given) + slopes


def _f1_shares(sizes: np.ndarray) -> np.ndarray:
    """How much each class counts: only the positive one of two, or else all that are true or given."""
    return np.array([0.0, 1.0]) if sizes.shape[-1] == 2 else (sizes > 0) / (sizes > 0).sum(axis=-1, keepdims=True)


def _f1_of_counts(hits: np.ndarray, true: np.ndarray, given: np.ndarray) -> np.ndarray:
    return (_f1_shares(true + given) * _ratio(2 * hits, true + given)).sum(axis=-1)


def _f1(outcome: Outcome) -> np.ndarray:
    hits, true, given = outcome.counts()
    truth, said = outcome.columns, outcome.said
    scale = _ratio(_f1_shares(true + given), true + given)
    cost = scale * _ratio(2 * hits, true + given)
    return _f1_of_counts(hits, true, given) + 2 * (said == truth) * scale[truth] - cost[truth] - cost[said]


def _variety(counts: np.ndarray) -> np.ndarray:
    """The weight of the pairs of samples whose classes differ. It is exactly 0 if there is only one class."""
    return (counts * (counts.sum(axis=-1, keepdims=True) - counts)).sum(axis=-1)


def _matthews_of_counts(hits: np.ndarray, true: np.ndarray, given: np.ndarray) -> np.ndarray:
    covariance = hits.sum(axis=-1) * true.sum(axis=-1) - (true * given).sum(axis=-1)
    return _ratio(covariance, np.sqrt(_variety(true) * _variety(given)))


def _matthews(outcome: Outcome) -> np.ndarray:
    hits, true, given = outcome.counts()
    truth, said = outcome.columns, outcome.said
    value = _matthews_of_counts(hits, true, given)
    of_covariance = _ratio(
        (said == truth) + hits.sum() - given[truth] - true[said], np.sqrt(_variety(true) * _variety(given))
    )
    of_varieties = _ratio(1 - true[truth], _variety(true)) + _ratio(1 - given[said], _variety(given))
    return value + of_covariance - value * of_varieties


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
        is_positive = outcome.columns == column
        area, if_positive, if_negative = curve(
            *(np.bincount(places, shares * side) for side in (is_positive, ~is_positive))
        )
        terms += area + np.where(is_positive, if_positive[places], if_negative[places])
    return terms / len(judged)


METRICS = {
    metric.name: metric
    for metric in (
        Metric("error", "error", _error, 1, "labels", _error_of_counts),
        Metric("log_loss", "log loss", _log_loss, is_proper=True),
        Metric("brier", "Brier score", _brier, is_proper=True),
        Metric("ece", "calibration error", _calibration_error),
        Metric("roc_auc", "ROC AUC", functools.partial(_ranking, _roc_auc), -1),
        Metric("average_precision", "average precision", functools.partial(_ranking, _average_precision), -1),
        Metric(
            "balanced_accuracy", "balanced accuracy", _balanced_accuracy, -1, "labels", _balanced_accuracy_of_counts
        ),
        Metric("f1", "F1", _f1, -1, "labels", _f1_of_counts),
        Metric("matthews_corrcoef", "Matthews correlation", _matthews, -1, "labels", _matthews_of_counts),
    )
}
LABEL_METRICS = {name: metric for name, metric in METRICS.items() if metric.given == "labels"}


class _KnownAnswers:
    """Stands in for a fitted classifier, so that a scorer can ask it for results that are known already.

    Its classes are sorted and its columns follow them, since scikit-learn's metrics assume that order.
    """

    def __init__(self, classes: np.ndarray) -> None:
        self._classes, self._order = classes, np.argsort(classes)
        self.classes_ = classes[self._order]

    def predict(self, outcome: Outcome) -> np.ndarray:
        return self._classes[outcome.said]

    def predict_proba(self, outcome: Outcome) -> np.ndarray:
        return outcome.probabilities[:, self._order]

    def __sklearn_tags__(self) -> Tags:
        from sklearn.utils import ClassifierTags, Tags, TargetTags

        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())


def accepts_weights(function: Callable) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(parameter.name == "sample_weight" or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def _ask_scorer(scorer: MetricLike, metric: Metric, classes: np.ndarray | None, outcome: Outcome) -> float:
    """The value of the scorer's function. scikit-learn negates a loss, and that is undone here."""
    if isinstance(scorer, str):
        raise BadParameter(
            f"a model file holds no code, so only the name of {scorer} was kept; to fit again, pass the scorer itself "
            "with set_params(metric=...)"
        )
    if not outcome.weights.all():
        outcome = outcome.take(outcome.weights > 0)
    if not metric.takes_weights and np.ptp(outcome.weights) > 0:
        raise BadParameter(
            f"the samples have unequal weights, but the function in {scorer} takes none; give it a parameter "
            "sample_weight"
        )
    names = np.arange(outcome.probabilities.shape[1]) if classes is None else classes
    is_weighted = metric.takes_weights and (outcome.weights != 1).any()
    metadata = {"sample_weight": outcome.weights} if is_weighted else {}
    value = -metric.sign * float(scorer(_KnownAnswers(names), outcome, names[outcome.columns], **metadata))
    if not np.isfinite(value):
        raise ValueError(f"{scorer} gave {value}, which cannot be ranked; make it return a finite number")
    return value


def _jackknife(value_of: Callable[[Outcome], float], outcome: Outcome) -> np.ndarray:
    """Terms for a metric whose derivatives are unknown, from leaving out each of a few blocks of samples in turn.

    One sample carries the whole effect of its block, which gives the terms the jackknife's standard error.
    """
    terms = np.full(len(outcome.columns), value_of(outcome))
    rows = np.flatnonzero(outcome.weights)
    rows = rows[np.argsort(outcome.columns[rows], kind="stable")]
    units = np.arange(len(rows)) if outcome.groups is None else np.unique(outcome.groups[rows], return_inverse=True)[1]
    class_count = len(np.unique(outcome.columns[rows]))
    carriers, values = [], []
    for block in range(min(_JACKKNIFE_BLOCKS, units.max() + 1)):
        is_inside = units % _JACKKNIFE_BLOCKS == block
        # Many metrics are undefined once a class is missing, so a block that holds a whole class is never left out.
        if len(np.unique(outcome.columns[rows[~is_inside]])) == class_count:
            carriers.append(rows[is_inside][0])
            values.append(value_of(outcome.take(np.sort(rows[~is_inside]))))
    if values:
        effects = (np.mean(values) - np.array(values)) * np.sqrt(1 - 1 / len(values))
        terms[carriers] += effects / outcome.shares[carriers]
    return terms


def as_metric(metric: MetricLike, classes: np.ndarray | None = None) -> Metric:
    """Read a name or a scorer. A scorer is given `classes`, the names of the columns, as the labels.

    A scorer's `name`, as a model file holds it, gives back its title and its direction, but can judge nothing.
    """
    described = _SCORER_TEXT.match(str(metric))
    if described is None and callable(metric):
        raise BadParameter(
            "a function does not say whether more is better, nor whether it takes labels or probabilities; wrap it, "
            'as in metric=sklearn.metrics.make_scorer(function, greater_is_better=True, response_method="predict")'
        )
    if described is None:
        return METRICS[choice(str(metric), "metric", METRICS)]
    if not described["labels"] and "'predict_proba'" not in str(metric):
        raise BadParameter(
            f'{metric} asks for what no combiner gives; use response_method="predict_proba" or "predict"'
        )

    def value_of(outcome: Outcome) -> float:
        return _ask_scorer(metric, result, classes, outcome)

    result = Metric(
        name=str(metric),
        title=described["function"] if described["function"].isidentifier() else "your metric",
        terms=functools.partial(_jackknife, value_of),
        sign=1 if described["is_loss"] else -1,
        given="labels" if described["labels"] else "probabilities",
        of_outcome=value_of,
        takes_weights=isinstance(metric, str) or accepts_weights(metric._score_func),
    )
    return result
