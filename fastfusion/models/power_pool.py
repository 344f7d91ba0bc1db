"""The power pool, fitted by log loss."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import field

import numpy as np

from fastfusion.execution.formula import Parameters
from fastfusion.fitting import solvers
from fastfusion.fitting.examples import Examples, read_examples
from fastfusion.fitting.folds import Fold
from fastfusion.fitting.pool_losses import PoolLosses
from fastfusion.fitting.solvers import Minimum
from fastfusion.fitting.training import Training
from fastfusion.models.cross_fitted import CrossFitted
from fastfusion.models.estimator import estimator
from fastfusion.rules import RULES

# Of α, log β and log ε: their Gaussian priors, their ranges, and roughly how the mean log loss curves in each.
_MEANS, _VARIANCES = np.array([0.5, 0, math.log(0.001)]), np.array([0.25, 1, 4])
_LOWEST, _HIGHEST = np.array([-1, -20, math.log(1e-29)]), np.array([2, math.log(5000), math.log(100)])
_CURVATURES = np.array([0.1, 0.3, 0.001])
_BIAS_VARIANCE = 0.25
_EVENNESS = 2  # the weights' penalty is this times the mean of -log w
_WIDEST_LOGIT = 30.0  # of a weight, so that float32 holds the ratio of any two
_FOLD_TOLERANCE = 1e-9


class _Problem:
    """A point holds the weights' logits, the bias, α, log β and log ε."""

    def __init__(self, examples: Examples) -> None:
        self._losses, self._worth = PoolLosses(examples), examples.worth
        _, self._members, classes = examples.values.shape
        self._bias_variance = examples.bias_variance(_BIAS_VARIANCE)
        self.start = np.append(np.zeros(self._members + classes), _MEANS)
        widest = np.append(np.full(self._members, _WIDEST_LOGIT), np.full(classes, math.inf))
        self._bounds = np.append(-widest, _LOWEST), np.append(widest, _HIGHEST)
        of_shape = _CURVATURES + 1 / (_VARIANCES * self._worth)
        self._curvatures = np.append(self._losses.bias_curvature(self._bias_variance), of_shape)

    def parameters(self, point: np.ndarray) -> Parameters:
        odds, (alpha, log_beta, log_epsilon) = np.exp(point[: self._members]), point[-3:].tolist()
        shape = {"alpha": min(max(alpha, -1.0), 2.0), "beta": math.exp(log_beta), "epsilon": math.exp(log_epsilon)}
        return {"weights": odds / odds.sum(), "bias": point[self._members : -3], **shape}

    def _loss(self, shares: np.ndarray, point: np.ndarray) -> tuple[float, np.ndarray]:
        pool = self.parameters(point)
        weights, bias, away = pool["weights"], pool["bias"], point[-3:] - _MEANS
        misfit, gradient = self._losses.power(shares, **pool)
        gradient[: self._members] *= weights
        gradient[-2:] *= pool["beta"], pool["epsilon"]
        pulls = [_EVENNESS * (weights - 1 / self._members), bias / self._bias_variance, away / _VARIANCES]
        penalty = -_EVENNESS * np.log(weights * self._members).mean() + (bias @ pulls[1] + away @ pulls[2]) / 2
        return misfit + penalty / self._worth, gradient + np.concatenate(pulls) / self._worth

    def solve(self, shares: np.ndarray, start: np.ndarray, tolerance: float) -> Minimum:
        loss = functools.partial(self._loss, shares)

        def improve(found: Minimum, steps: int) -> Minimum:
            weights = self.parameters(found.point)["weights"]  # the loss curves less in a light member's logit
            of_logits = weights * (0.5 * weights + 0.003) + _EVENNESS / (self._members * self._worth) + 1e-9
            scales = np.sqrt(np.append(of_logits, self._curvatures))
            return solvers.minimise(
                loss, found.point, scales=scales, bounds=self._bounds, tolerance=tolerance, steps=steps
            )

        return solvers.in_stages(improve, Minimum(start, math.inf, False))


@estimator
class PowerPool(CrossFitted):
    """A generalized mean with everything fitted, which says where between mean and product an ensemble lies.

    It fits the parameters of `power_pool` by log loss, under weak priors: `weights_`, `alpha_` (1 is the mean and
    0 the geometric mean), `beta_` (above 1, it sharpens), `bias_` and `epsilon_`. It needs all its data at once.

    Parameters
    ----------
    input, class_axis, member_axis, nan_policy, min_members, sanity_check, threads
        As for every `Combiner`.

    Examples
    --------
    >>> profiles, y = ff.datasets.load_digits_ensemble()
    >>> model = ff.PowerPool().fit(profiles, y)
    >>> round(model.alpha_, 1), round(model.beta_, 1)
    (0.5, 1.6)
    """

    weights_: np.ndarray = field(init=False)
    alpha_: float = field(init=False)
    beta_: float = field(init=False)
    bias_: np.ndarray = field(init=False)
    epsilon_: float = field(init=False)
    _RULE = RULES["power_pool"]

    def _parameter_count(self, members: int, classes: int) -> int:
        return members + classes + 3

    def _fit(self, training: Training, folds: Sequence[Fold]) -> list[Parameters]:
        examples = read_examples(training)
        problem = _Problem(examples)
        whole = problem.solve(examples.shares, problem.start, solvers.TOLERANCE)
        solvers.warn_unless(whole.converged, "PowerPool")
        parts = [problem.solve(shares, whole.point, _FOLD_TOLERANCE) for shares in examples.training_shares(folds)]
        return [problem.parameters(found.point) for found in (whole, *parts)]
