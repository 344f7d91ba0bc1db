"""A softmax regression with one weight for each member."""

from __future__ import annotations

import math

import numpy as np

from fastfusion.fitting import solvers
from fastfusion.fitting.examples import Examples
from fastfusion.fitting.pool_losses import PoolLosses
from fastfusion.fitting.priors import Fitted, Prior, joined

_GLIMPSE = 2**16  # values, from which to judge each member's spread


class MemberRegression:
    """scores[j] = bias[j] + Σ_i weights[i] max(values[i, j], floor). A `Regression`."""

    def __init__(self, examples: Examples, nonnegative: bool = False) -> None:
        self._examples, self._losses = examples, PoolLosses(examples)
        _, members, classes = examples.values.shape
        highest = np.full(members + classes, math.inf)
        self._bounds = (np.append(np.zeros(members), -highest[members:]), highest) if nonnegative else None
        self._glimpse = examples.at_most(max(_GLIMPSE // (members * classes), 10)).values

    @staticmethod
    def start(examples: Examples, prior: Prior) -> Fitted:
        _, members, classes = examples.values.shape
        return Fitted(np.full((1, members), prior.total_mean / members), np.zeros((1, classes)))

    def loss(self, shares: np.ndarray, fitted: Fitted) -> float:
        return sum(self._losses.linear(*each)[0] for each in zip(shares, fitted.weights, fitted.bias, strict=True))

    def fit(
        self, shares: np.ndarray, prior: Prior, start: Fitted, tolerance: float, floor: float = -math.inf
    ) -> Fitted:
        members, worth = start.weights.shape[1], self._examples.worth
        spreads = np.maximum(self._glimpse, floor).var(axis=2, dtype=float).mean(axis=0)
        curvatures = spreads / 8 + 1e-4 + 1 / (prior.member * worth), self._losses.bias_curvature(prior.bias)
        scales = np.sqrt(np.concatenate(curvatures))

        def fit_one(shares: np.ndarray, start: np.ndarray) -> Fitted:
            def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
                weights, bias = point[:members], point[members:]
                misfit, gradient = self._losses.linear(shares, weights, bias, floor)
                penalty, pull = prior.pull(weights)
                gradient += np.concatenate([pull, bias / prior.bias]) / worth
                return misfit + (penalty + bias @ bias / (2 * prior.bias)) / worth, gradient

            found = solvers.minimise(loss, start, scales=scales, bounds=self._bounds, tolerance=tolerance)
            return Fitted(found.point[None, :members], found.point[None, members:], found.value, found.converged)

        return joined([fit_one(*each) for each in zip(shares, np.hstack([start.weights, start.bias]), strict=True)])
