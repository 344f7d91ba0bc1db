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
from fastfusion.inputs.checks import check_limit
from fastfusion.models.base import Combiner
from fastfusion.models.estimator import State, estimator
from fastfusion.rules import RULES
from fastfusion.rules.products import MOST_MEMBERS

_PRIOR = Prior(matrix=0, member=10, bias=10, total_mean=1)  # without one, separable data would have no best fit
# Down to the edge of float32, since very overconfident members rank the classes among their tiniest supports.
_FLOORS = np.log([1e-1, 1e-2, 1e-3, 1e-5, 1e-8, 1e-14, 1e-23, 1e-37])
_DEEPER_FLOORS = np.log([1e-75, 1e-150, 1e-300])  # for logits, whose gaps never underflow
_MASKED = -1e30  # networks rule a class out with the lowest float, as well as with -inf
_VETO = 100  # in a fit with no floor, a masked class lies this far under the lowest logarithm
_CLEAR_NATS = 5  # what a floor must gain on logits
_SEARCH_NATS = 1e-3  # the gain at which a trial of one floor stops


def _fit(examples: Examples, from_logits: bool, is_tempered: bool) -> tuple[Fitted, float]:
    """The fit at the largest floor within 1 nat of the best. For a given floor the loss is convex.

    Logits get no floor, unless one clearly lowers the loss.
    """
    from scipy.optimize import minimize_scalar

    regression, shares, nat = MemberRegression(examples, nonnegative=True), examples.shares[None], 1 / examples.worth
    prior = _PRIOR._replace(bias=examples.bias_variance(_PRIOR.bias))
    fits = {math.inf: regression.start(examples, prior)}

    def loss_at(floor: float) -> float:
        if floor not in fits:
            start = fits[min(fits, key=lambda other: abs(other - floor))]
            fits[floor] = regression.fit(shares, prior, start, max(_SEARCH_NATS * nat, TOLERANCE), floor)
        return fits[floor].loss

    floors = _FLOORS
    if from_logits or is_tempered:
        deepest = float(examples.values.min(where=examples.values > _MASKED, initial=_FLOORS[-1]))
        floors = np.append(floors, np.maximum(_DEEPER_FLOORS, deepest))
    lowest = min(float(examples.values.min()), floors[0])  # all floors under every support give the same loss
    floors = np.unique(np.maximum(floors, lowest))[::-1]
    k = int(np.argmin([loss_at(floor) for floor in floors]))
    bracket = floors[min(k + 1, len(floors) - 1)], floors[max(k - 1, 0)]
    minimize_scalar(loss_at, bounds=bracket, method="bounded", options={"xatol": 0.3, "maxiter": 6})

    least = min(fit.loss for fit in fits.values())
    if from_logits and not _vetoes_the_truth(examples):
        bottom = max(lowest, deepest - _VETO)
        unfloored = regression.fit(shares, prior, fits[min(fits)], max(_SEARCH_NATS * nat, TOLERANCE), bottom)
        if unfloored.loss <= least + _CLEAR_NATS * nat:
            return regression.fit(shares, prior, unfloored, TOLERANCE, bottom), 0.0
    good = max(floor for floor, fit in fits.items() if fit.loss <= least + nat)
    bad = min(floor for floor in fits if floor > good)
    while 0.05 < bad - good < math.inf:
        middle = (good + bad) / 2
        good, bad = (middle, bad) if loss_at(middle) <= least + nat else (good, middle)
    return regression.fit(shares, prior, fits[good], TOLERANCE, good), math.exp(good)


def _vetoes_the_truth(examples: Examples) -> bool:
    """Whether some member masks a sample's true class, which only a floor can outvote."""
    return bool(examples.values[np.arange(len(examples.columns)), :, examples.columns].min() <= _MASKED)


@estimator
class LogPool(Combiner):
    """A product with a fitted power for each member. See `log_pool`.

    Fitting `weights_` ≥ 0, `bias_` and `floor_` by log loss learns how far between the geometric mean and the
    product an ensemble belongs. A weak Gaussian prior, centred on the geometric mean, keeps the fit finite on
    separable data. With members absent, those present take over their weight. It needs all its data at once.

    The floor is searched from 0.1 down to 1e-37, and the largest whose summed loss is within 1 nat of the best is
    kept, which limits the harm of a member that later sticks at 0. Logits keep their whole range (`floor_` is 0),
    unless a floor gains more than 5 nats or some member masks a true class.

    Parameters
    ----------
    input, class_axis, member_axis, nan_policy, min_members, sanity_check, threads
        As for every `Combiner`.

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

    def _check_limits(self, members: int, classes: int) -> None:
        check_limit("the number of members in a pool", members, MOST_MEMBERS, "check the order of the axes")

    def _formula(self) -> Formula:
        return RULES["log_pool"].formula(weights=self.weights_, bias=self.bias_, floor=self.floor_, rescale=True)

    def _learn(self, training: Training) -> State:
        source = training.source
        fitted, floor = _fit(read_examples(training, logs=True), source.kind.is_logits, source.temperatures is not None)
        warn_unless(fitted.converged, "LogPool")
        return {"weights_": fitted.weights[0].copy(), "bias_": fitted.bias[0] - fitted.bias.mean(), "floor_": floor}
