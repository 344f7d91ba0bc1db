"""The logarithmic opinion pool, fitted by log loss."""

from __future__ import annotations

import math
from dataclasses import field

import numpy as np

from fastfusion.execution.formula import Formula
from fastfusion.fitting.examples import Examples, read_examples
from fastfusion.fitting.member_regression import MemberRegression
from fastfusion.fitting.priors import Fitted, Prior
from fastfusion.fitting.solvers import TOLERANCE, warn_unless
from fastfusion.fitting.training import Training
from fastfusion.models.base import Combiner
from fastfusion.models.estimator import State, estimator
from fastfusion.rules import RULES

_PRIOR = Prior(matrix=0, member=10, bias=10, total_mean=1)  # without one, separable data would have no best fit
# Down to the edge of float32, since very overconfident members rank the classes among their tiniest supports.
_FLOORS = np.log([1e-1, 1e-2, 1e-3, 1e-5, 1e-8, 1e-14, 1e-23, 1e-37])
_DEEPER_FLOORS = np.log([1e-75, 1e-150, 1e-300])  # for logits, whose gaps never underflow
_MASKED = -1e30  # networks rule a class out with the lowest float, as well as with -inf
_SEARCH_NATS = 1e-3  # the gain at which a trial of one floor stops


def _fit(examples: Examples, floors: np.ndarray) -> tuple[Fitted, float]:
    """The fit at the largest floor within 1 nat of the best. For a given floor the loss is convex."""
    from scipy.optimize import minimize_scalar

    regression, shares, nat = MemberRegression(examples, nonnegative=True), examples.shares[None], 1 / examples.worth
    fits = {math.inf: regression.start(examples, _PRIOR)}
    lowest = min(float(examples.values.min()), floors[0])  # all floors under every support give the same loss

    def loss_at(floor: float) -> float:
        if floor not in fits:
            start = fits[min(fits, key=lambda other: abs(other - floor))]
            fits[floor] = regression.fit(shares, _PRIOR, start, max(_SEARCH_NATS * nat, TOLERANCE), floor)
        return fits[floor].loss

    floors = np.unique(np.maximum(floors, lowest))[::-1]
    k = int(np.argmin([loss_at(floor) for floor in floors]))
    bracket = floors[min(k + 1, len(floors) - 1)], floors[max(k - 1, 0)]
    minimize_scalar(loss_at, bounds=bracket, method="bounded", options={"xatol": 0.3, "maxiter": 6})

    enough = min(fit.loss for fit in fits.values()) + nat
    good = max(floor for floor, fit in fits.items() if fit.loss <= enough)
    bad = min(floor for floor in fits if floor > good)
    while 0.05 < bad - good < math.inf:
        middle = (good + bad) / 2
        good, bad = (middle, bad) if loss_at(middle) <= enough else (good, middle)
    return regression.fit(shares, _PRIOR, fits[good], TOLERANCE, good), math.exp(good)


@estimator
class LogPool(Combiner):
    """A product with a fitted power for each member. See `log_pool`.

    Fitting `weights_` ≥ 0, `bias_` and `floor_` by log loss learns how far between the geometric mean and the
    product an ensemble belongs. A weak Gaussian prior, centred on the geometric mean, keeps the fit finite on
    separable data. With members absent, those present take over their weight. It needs all its data at once.

    Parameters
    ----------
    nan_policy, member_axis, threads
        As for the functions.

    Examples
    --------
    >>> profiles, y = ff.datasets.load_digits_ensemble()
    >>> ff.LogPool().fit(profiles, y).weights_.shape
    (7,)
    """

    weights_: np.ndarray = field(init=False)
    bias_: np.ndarray = field(init=False)
    floor_: float = field(init=False)

    def _parameter_count(self, members: int, classes: int) -> int:
        return members + classes + 1

    def _formula(self) -> Formula:
        return RULES["log_pool"].formula(weights=self.weights_, bias=self.bias_, floor=self.floor_, rescale=True)

    def _learn(self, training: Training) -> State:
        examples, floors = read_examples(training, logs=True), _FLOORS
        if training.source.meaning.endswith("logits") or training.source.temperatures is not None:
            deepest = examples.values.min(where=examples.values > _MASKED, initial=_FLOORS[-1])
            floors = np.append(_FLOORS, np.maximum(_DEEPER_FLOORS, deepest))
        fitted, floor = _fit(examples, floors)
        warn_unless(fitted.converged, "LogPool")
        return {"weights_": fitted.weights[0].copy(), "bias_": fitted.bias[0] - fitted.bias.mean(), "floor_": floor}
