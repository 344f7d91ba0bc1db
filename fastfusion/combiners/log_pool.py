"""The logarithmic opinion pool, fitted by log loss."""

from __future__ import annotations

import math
from dataclasses import field

import numpy as np

from fastfusion.combiners.base import Combiner
from fastfusion.combiners.estimator import State, estimator
from fastfusion.combiners.fitting.solvers import minimise, softmax_loss
from fastfusion.combiners.fitting.training import Training, effective_count
from fastfusion.execution.formula import Formula
from fastfusion.rules import RULES

# Down to the edge of float32, since very overconfident members rank the classes among their tiniest supports.
_FLOORS = np.log([1e-1, 1e-2, 1e-3, 1e-5, 1e-8, 1e-14, 1e-23, 1e-37])
# A Gaussian prior on the weights and biases. Without one, separable data would drive them to infinity.
_PRIOR_VARIANCE = 10.0


class _Loss:
    """The mean log loss and its gradient. A point holds the scaled weights, then the biases."""

    def __init__(self, profiles: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> None:
        self.count, self.members, self.classes = profiles.shape
        with np.errstate(divide="ignore"):
            self.logs = np.log(profiles.transpose(1, 2, 0), dtype=float, order="C").reshape(self.members, -1)
        self.truth, self.shares = (truth, np.arange(self.count)), weights / weights.sum()
        self.prior = 1 / (_PRIOR_VARIANCE * effective_count(weights.sum(), self.count))

    def __call__(self, point: np.ndarray, floored: np.ndarray, scales: np.ndarray) -> tuple[float, np.ndarray]:
        weights, bias = point[: self.members] / scales, point[self.members :]
        scores = (weights @ floored).reshape(self.classes, -1) + bias[:, None]
        misfit, slopes = softmax_loss(scores, self.truth, self.shares)
        away = np.append(weights - 1 / self.members, bias)
        gradient = np.append(floored @ slopes.ravel(), slopes.sum(axis=1)) + self.prior * away
        gradient[: self.members] /= scales
        return misfit + self.prior * (away @ away) / 2, gradient


def _fit(profiles: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """For a given floor the loss is convex, so only the floor needs a search."""
    from scipy.optimize import minimize_scalar

    loss = _Loss(profiles, truth, weights)
    members, classes = loss.members, loss.classes
    bounds = [(0, None)] * members + [(None, None)] * classes
    fits = {math.inf: (math.inf, np.full(members, 1 / members), np.zeros(classes))}

    def best_loss(log_floor: float) -> float:
        floored = np.maximum(loss.logs, log_floor)
        scales = np.maximum(floored[:, :: max(loss.count // 1000, 1)].std(axis=1), 0.1)  # evens out the curvature
        _, powers, bias = fits[min(fits, key=lambda other: abs(other - log_floor))]
        start, options = np.append(powers * scales, bias), {"ftol": 1e-10, "gtol": 1e-7, "maxcor": 30}
        found = minimise(loss, start, args=(floored, scales), bounds=bounds, options=options)
        fits[log_floor] = found.fun, found.x[:members] / scales, found.x[members:]
        return found.fun

    k = int(np.argmin([best_loss(log_floor) for log_floor in _FLOORS]))
    bracket = _FLOORS[min(k + 1, len(_FLOORS) - 1)], _FLOORS[max(k - 1, 0)]
    minimize_scalar(best_loss, bounds=bracket, method="bounded", options={"xatol": 0.3, "maxiter": 6})
    log_floor = min(fits, key=lambda other: fits[other][0])
    _, powers, bias = fits[log_floor]
    return powers, bias - bias.mean(), math.exp(log_floor)


@estimator
class LogPool(Combiner):
    """A product with a fitted power for each member. See `log_pool`.

    Fitting `weights_` ≥ 0, `bias_` and `floor_` by log loss learns how far between the geometric mean and the
    product an ensemble belongs. A weak Gaussian prior, centred on the geometric mean, keeps the fit finite on
    separable data. It needs all its data at once.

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

    def _formula(self) -> Formula:
        return RULES["log_pool"].formula(weights=self.weights_, bias=self.bias_, floor=self.floor_)

    def _learn(self, training: Training) -> State:
        return dict(zip(("weights_", "bias_", "floor_"), _fit(*training.filled()), strict=True))
