"""Labels by costs, or by tuned thresholds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, field

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.errors import BadParameter, ImplausibleInput
from fastfusion.execution.formula import Formula, Kind, Parameters, in_order
from fastfusion.fitting.metrics import MetricLike
from fastfusion.fitting.multipliers import fit_multipliers, label_metric
from fastfusion.fitting.training import Training, effective_count
from fastfusion.inputs.checks import finite_array, number, one_each
from fastfusion.inputs.types import Name
from fastfusion.models.base import Combiner, OutputKind
from fastfusion.models.estimator import estimator
from fastfusion.models.names import CombinerLike
from fastfusion.wrappers.out_of_fold import CrossFits, Learned, results_of
from fastfusion.wrappers.wrapper import NO_DECISIONS, Wrapper

Costs = ArrayLike | Mapping[Name, Mapping[Name, float]]

_WIDEST_MARGIN = 80.0  # in log odds; float32 holds the ratio of two multipliers up to here
_ROUNDING = 1e-5  # closer log odds are a tie, and no threshold falls between them
_CLEAR = 4  # standard errors


def _cost_matrix(costs: ArrayLike | Mapping, classes: np.ndarray) -> np.ndarray:
    """A dict of dicts is read by the classes' names."""
    names = classes.tolist()
    if isinstance(costs, Mapping):
        costs = {truth: in_order(row, "costs", Kind("class"), names) for truth, row in costs.items()}
    matrix = finite_array(in_order(costs, "costs", Kind("class"), names), "costs")
    if matrix.shape != (len(names),) * 2:
        raise ValueError(
            f"costs needs a row for each true class and a column for each label given, the shape {(len(names),) * 2}; "
            f"got {matrix.shape}"
        )
    return matrix


def _refuse_false_probabilities(model: Combiner, samples: Training, costs: np.ndarray) -> None:
    """With true probabilities, heeding the costs is cheaper than taking the likeliest class, except by chance."""
    probabilities = results_of(model, samples)
    has_result = ~np.isnan(probabilities[:, 0])
    probabilities, truth, weights = probabilities[has_result], samples.columns[has_result], samples.weights[has_result]
    regrets, shares = costs - costs.min(axis=1, keepdims=True), weights / weights.sum()
    decided, likeliest = (probabilities @ regrets).argmin(axis=1), probabilities.argmax(axis=1)
    cost, plain_cost = shares @ regrets[truth, decided], shares @ regrets[truth, likeliest]
    blind_cost = (np.bincount(truth, shares, len(costs)) @ regrets).min()  # of always giving one label
    # Members that know little are never refused, and neither is a small loss.
    if plain_cost >= blind_cost / 2 or cost - plain_cost <= blind_cost / 4:
        return
    gaps = (regrets[:, decided] - regrets[:, likeliest]).T
    variances = (probabilities * gaps**2).sum(axis=1) - (probabilities * gaps).sum(axis=1) ** 2
    if cost - plain_cost > _CLEAR * np.sqrt(max(shares**2 @ variances, 0)):
        raise ImplausibleInput(
            f"heeding these costs loses {cost:.3g} for each sample here, and ignoring them only {plain_cost:.3g}. So "
            f"the results of {model!r} are not true probabilities; write Decision(Calibrated(...), costs), or pass "
            "sanity_check=False"
        )


def _multipliers_for_rate(logs: np.ndarray, columns: np.ndarray, weights: np.ndarray, rate: float) -> np.ndarray:
    """For the lowest threshold that at most this share of the first class passes."""
    is_negative = columns == 0
    count = effective_count(weights[is_negative].sum(), int(is_negative.sum()))
    if count * rate < 1 - 1e-9:
        raise ValueError(
            f"a false positive rate of {rate:g} shows only in {np.ceil(1 / rate):,.0f} samples of the negative class "
            f"or more, but there are {count:,.0f}; add data, or allow a higher rate"
        )
    margins = np.clip(logs[:, 1] - logs[:, 0], -_WIDEST_MARGIN, _WIDEST_MARGIN)
    order = np.argsort(-margins[is_negative])
    passed = np.cumsum(weights[is_negative][order]) / weights[is_negative].sum()
    stopped = margins[is_negative][order][min(passed.searchsorted(rate + 1e-12, "right"), len(order) - 1)]
    if margins.max() <= stopped + _ROUNDING:
        raise ValueError(
            f"over {rate:g} of the negative samples tie for the highest probability, so only a model that flags "
            "nothing keeps to that rate; allow a higher one, or use a rule with finer results, such as 'log_pool'"
        )
    next_up = margins.min(where=margins > stopped + _ROUNDING, initial=stopped + 2)
    cut = (stopped + next_up) / 2
    return np.exp(np.array([cut, 0]) - max(cut, 0))


@estimator
class Decision(Wrapper):
    """A combiner that picks its labels by costs, by a metric or by a false positive rate. Give one of the three.

    Its probabilities stay as they are, and `predict_top_k` still ranks by them.

    Parameters
    ----------
    combiner : Combiner, str, rule function or FrozenEstimator
        The model whose probabilities it decides on. A frozen one is not fitted again.
    costs : array (c, c), or dict of dicts by class, optional
        `costs[t][p]` is the cost of saying p when the truth is t. The label has the least expected cost, so the
        probabilities must be true ones: wrap a `Calibrated` combiner.
    metric : str or scorer, optional
        "f1", "balanced_accuracy", "matthews_corrcoef", "error", or a scikit-learn scorer of labels. The label is the
        argmax of multipliers · probabilities, which are tuned on held-out results.
    max_false_positive_rate : float, optional
        For two classes: the lowest threshold that at most this share of the held-out samples of `classes_[0]` pass.
    input, class_axis, member_axis, nan_policy, min_members, sanity_check, threads
        As for every combiner. They hold for the inner model too.

    Attributes
    ----------
    combiner_ : Combiner
        The fitted inner model.
    costs_ : array (c, c)
        Only with `costs`.
    multipliers_ : array (c,)
        Only without `costs`.
    threshold_ : float
        For two classes: the label is `classes_[1]` where its probability is over this.

    Notes
    -----
    With two classes, a threshold for a named metric is the best there is on the held-out results, within odds of e^80
    either way. Labels come from `multipliers_`, so they stay right where `threshold_` rounds to 1. With more classes,
    each multiplier is tuned in turn until none improves.

    Examples
    --------
    >>> model = ff.Decision("mean", costs=[[0, 1], [4, 0]], input="binary")
    >>> model = model.fit([[0.1, 0.2], [0.9, 0.6]], ["ok", "sick"])
    >>> model.threshold_, model.predict([[0.2, 0.3]]).tolist()
    (0.2, ['sick'])
    """

    combiner: CombinerLike
    costs: Costs | None = None
    metric: MetricLike | None = None
    _: KW_ONLY
    max_false_positive_rate: float | None = None

    combiner_: Combiner = field(init=False)
    costs_: np.ndarray = field(init=False)
    multipliers_: np.ndarray = field(init=False)

    _FIT_ONLY = ("metric",)

    def _output_kind(self) -> OutputKind:
        return "decision" if self.costs is None else "costs"

    def _refused_kinds(self) -> dict[OutputKind, str]:
        return NO_DECISIONS

    def _parameter_count(self, members: int, classes: int) -> int:
        return super()._parameter_count(members, classes) + (classes - 1 if self.costs is None else 0)

    def _check_parameters(self) -> None:
        if sum(goal is not None for goal in (self.costs, self.metric, self.max_false_positive_rate)) != 1:
            raise BadParameter(
                'a Decision needs either costs or a metric or a rate, as in costs=[[0, 1], [5, 0]], metric="f1" or '
                "max_false_positive_rate=0.01"
            )
        if self.metric is not None:
            label_metric(self.metric)
        rate = self.max_false_positive_rate
        if rate is not None and number(rate, "max_false_positive_rate", 0, 1) in (0, 1):
            raise BadParameter(f"max_false_positive_rate must lie strictly between 0 and 1; got {rate!r}")
        super()._check_parameters()

    def _check_limits(self, members: int, classes: int) -> None:
        if self.max_false_positive_rate is not None and classes != 2:
            raise BadParameter(f"a false positive rate needs two classes, but there are {classes}; use costs or metric")
        super()._check_limits(members, classes)

    def _fit_around(self, fits: CrossFits) -> Learned:
        return self._fit_multipliers(fits.with_folds()) if self.costs is None else self._fit_costs(fits, self.costs)

    def _fit_costs(self, fits: CrossFits, given: Costs) -> Learned:
        costs = _cost_matrix(given, fits.samples.classes)
        model, held_out = fits.fit(self.combiner)
        if fits.is_judging:
            held_out = held_out._replace(labels=(held_out.probabilities() @ costs).argmin(axis=1))
        elif self.sanity_check:
            _refuse_false_probabilities(model, fits.samples, costs)
        return {"combiner_": model, "costs_": costs}, held_out

    def _fit_multipliers(self, fits: CrossFits) -> Learned:
        model, held_out = fits.fit(self.combiner)
        logs, rate = held_out.logs(), self.max_false_positive_rate

        def learn(places: np.ndarray) -> np.ndarray:
            results = fits.scored(held_out, places)
            if self.metric is not None:
                return fit_multipliers(*results, label_metric(self.metric, fits.samples.classes))
            assert rate is not None
            return _multipliers_for_rate(*results, rate)

        def label(multipliers: np.ndarray, places: np.ndarray) -> np.ndarray:
            return np.argmax(logs[places] + np.log(multipliers), axis=1)

        multipliers, labels = fits.second_stage(learn, label)
        return {"combiner_": model, "multipliers_": multipliers}, held_out._replace(labels=labels)

    def _compose(self, *inner: Formula) -> Formula:
        return inner[0]._replace(costs=self.costs_ if hasattr(self, "costs_") else self.multipliers_)

    def _facts(self) -> Parameters:
        return ({"threshold_": self.threshold_} if hasattr(self, "threshold_") else {}) | super()._facts()

    @property
    def threshold_(self) -> float:
        """For two classes: the label is `classes_[1]` where its probability is over this."""
        self._require_fitted()
        if len(self.classes_) != 2:
            raise AttributeError("only a Decision between two classes has a threshold_; see its multipliers_ or costs_")
        # These are what a false alarm costs beyond a right answer, and what a miss does.
        if hasattr(self, "costs_"):
            alarm, miss = self.costs_[0, 1] - self.costs_[0, 0], self.costs_[1, 0] - self.costs_[1, 1]
        else:
            alarm, miss = self.multipliers_
        if alarm + miss <= 0:
            raise AttributeError(
                "under these costs a higher probability never favours its class, so there is no threshold_"
            )
        return float(alarm / (alarm + miss))

    def _check_state(self) -> None:
        if hasattr(self, "costs_"):
            _cost_matrix(self.costs_, self.classes_)
        elif self._state() and one_each(self.multipliers_, "multipliers", len(self.classes_), "class").min() <= 0:
            raise ValueError("the multipliers must be positive")
        super()._check_state()
