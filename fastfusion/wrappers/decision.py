"""Labels by costs, or by tuned thresholds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.errors import BadParameter
from fastfusion.execution.formula import Formula, Kind, in_order
from fastfusion.fitting.folds import Fold
from fastfusion.fitting.multipliers import fit_multipliers, label_metric
from fastfusion.fitting.training import Training
from fastfusion.inputs.checks import finite_array, one_each
from fastfusion.inputs.types import Name
from fastfusion.models.base import Combiner
from fastfusion.models.estimator import estimator
from fastfusion.wrappers.wrapper import Inner, Learned, Wrapper, fit_inner, folds_of, scored

Costs = ArrayLike | Mapping[Name, Mapping[Name, float]]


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


@estimator
class Decision(Wrapper):
    """A combiner that picks its labels by costs, or to do best on a metric. Its probabilities stay as they are.

    Parameters
    ----------
    combiner : a combiner, or a rule's name
    costs : array (c, c), optional
        costs[t, p] is the cost of saying p when the truth is t. The label has the least expected cost, so the
        probabilities must be honest: wrap a `Calibrated` combiner. A dict of dicts is read by name.
    metric : "f1", "balanced_accuracy" or "error", optional
        In place of `costs`. The label is the argmax of multipliers · probabilities, tuned on out-of-fold results.
    input, class_axis, member_axis, nan_policy, threads
        As for the functions. They hold for the inner model too.

    Attributes
    ----------
    combiner_ : combiner
    costs_ : array (c, c), or multipliers_ : array (c,)
    threshold_ : float
        For two classes: the label is `classes_[1]` where its probability is over this.

    Examples
    --------
    >>> model = ff.Decision("mean", costs=[[0, 1], [4, 0]], input="binary")
    >>> model = model.fit([[0.1, 0.2], [0.9, 0.6]], ["ok", "sick"])
    >>> model.threshold_, model.predict([[0.2, 0.3]]).tolist()
    (0.2, ['sick'])
    """

    combiner: Inner
    costs: Costs | None = None
    metric: str | None = None

    combiner_: Combiner = field(init=False)
    costs_: np.ndarray = field(init=False)
    multipliers_: np.ndarray = field(init=False)

    def _fit_around(self, training: Training, folds: list[Fold] | None) -> Learned:
        if (self.costs is None) == (self.metric is None):
            raise BadParameter('a Decision needs either costs or a metric, as in costs=[[0, 1], [5, 0]] or metric="f1"')
        blank = self._blank(self.combiner)
        if self.costs is not None:
            costs = _cost_matrix(self.costs, training.classes)
            model, logs = fit_inner(blank, training, folds)
            return {"combiner_": model, "costs_": costs}, logs
        metric = label_metric(str(self.metric))
        model, logs = fit_inner(blank, training, folds_of(training, folds))
        return {"combiner_": model, "multipliers_": fit_multipliers(*scored(logs, training), metric)}, logs

    def _compose(self, *inner: Formula) -> Formula:
        costs = self.costs_ if hasattr(self, "costs_") else self.multipliers_
        return self._probabilities_only(*inner)._replace(costs=costs)

    @property
    def threshold_(self) -> float:
        self._require_fitted()
        if len(self.classes_) != 2:
            raise AttributeError("only a Decision between two classes has a threshold_; see its multipliers_ or costs_")
        # What a false alarm costs beyond a right answer, and what a miss does.
        alarm, miss = np.diff(self.costs_).ravel() * [1, -1] if hasattr(self, "costs_") else self.multipliers_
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
