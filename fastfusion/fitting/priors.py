"""The Gaussian prior of a softmax regression on a profile, and its choice by cross-validation."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from fastfusion.fitting.examples import Examples
from fastfusion.fitting.folds import Fold

# The search needs fewer samples and digits than the fit.
_MOST_SAMPLES, _FEWEST_SAMPLES, _MOST_PRODUCTS = 20_000, 100, 2**26
_TOLERANCE = 1e-7
_CLEARLY_WORSE = 1.02


class Prior(NamedTuple):
    """Variances of the parts of weights[i, k, j] = W[i, k, j] + (s / L + v[i]) [k = j], and of the bias."""

    matrix: float  # W's
    member: float  # v's
    bias: float
    total: float = 0.0  # s's
    total_mean: float = 0.0  # the one mean that is not 0

    def pull(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """The penalty on the members' own weights s / L + v, of shape (..., L), and its gradient."""
        members = weights.shape[-1]
        away = weights - self.total_mean / members
        common = away.mean(axis=-1, keepdims=True)
        gradient = (away - common) / self.member + common / (self.member + self.total / members)
        return float(np.vdot(away, gradient)) / 2, gradient


class Fitted(NamedTuple):
    """Coefficients for each of several subsets of the samples, which lie along the first axis."""

    weights: np.ndarray
    bias: np.ndarray
    loss: float = math.inf  # with the penalty, and summed over the subsets
    converged: bool = False

    def mean(self, copies: int = 1) -> Fitted:
        weights, bias = (array.mean(axis=0, keepdims=True).repeat(copies, axis=0) for array in self[:2])
        return Fitted(weights, bias, converged=self.converged)


def joined(parts: Sequence[Fitted]) -> Fitted:
    weights, bias, losses, converged = zip(*parts, strict=True)
    return Fitted(np.concatenate(weights), np.concatenate(bias), sum(losses), all(converged))


class Regression(Protocol):
    """`shares` is (subsets, n), as `Examples.shares_in` gives it."""

    def __init__(self, examples: Examples) -> None: ...

    @staticmethod
    def start(examples: Examples, prior: Prior) -> Fitted:
        """The prior's mean."""

    def fit(self, shares: np.ndarray, prior: Prior, start: Fitted, tolerance: float) -> Fitted:
        """The most probable coefficients."""

    def loss(self, shares: np.ndarray, fitted: Fitted) -> float:
        """The log loss alone, summed over the subsets."""


def choose_prior(
    kind: type[Regression], examples: Examples, folds: Sequence[Fold], *ladders: Sequence[Prior]
) -> tuple[Prior, Fitted]:
    """The prior with the least held-out loss, and rough fits of the folds under it, from which to start.

    A ladder's priors run from strong to weak. Each fit starts from the one before, and a ladder is left once the
    loss has clearly turned upwards, since the weakest priors take the most steps. With no folds, the middle of the
    first ladder is taken.
    """
    middle = ladders[0][len(ladders[0]) // 2]
    start = kind.start(examples, middle).mean(max(len(folds), 1))
    if sum(map(len, ladders)) == 1 or not folds:
        return middle, start
    products = max(start.weights[0].size, examples.values[0].size)
    sample = examples.at_most(min(max(_MOST_PRODUCTS // products, _FEWEST_SAMPLES), _MOST_SAMPLES))
    regression, (train, test) = kind(sample), map(sample.shares_in, zip(*folds, strict=True))

    def climb(ladder: Sequence[Prior]) -> Iterator[tuple[float, Prior, Fitted]]:
        least, fitted = math.inf, start
        for prior in ladder:
            fitted = regression.fit(train, prior, fitted, _TOLERANCE)
            loss = regression.loss(test, fitted)
            if loss > least * _CLEARLY_WORSE:
                return
            least = min(least, loss)
            yield loss, prior, fitted

    _, prior, fitted = min((rung for ladder in ladders for rung in climb(ladder)), key=lambda rung: rung[0])
    return prior, Fitted(fitted.weights, fitted.bias)
