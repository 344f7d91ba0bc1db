"""A logistic-regression stacker, which can learn that a member confuses particular classes."""

from __future__ import annotations

from dataclasses import field

import numpy as np

from fastfusion.combiners.base import Combiner
from fastfusion.combiners.estimator import State, estimator
from fastfusion.combiners.fitting.solvers import minimise, softmax_loss
from fastfusion.combiners.fitting.training import Training, effective_count
from fastfusion.execution.formula import Formula
from fastfusion.inputs.checks import check_limit
from fastfusion.rules import RULES
from fastfusion.rules.parameters import check_template_size

# Each coefficient has a unit Gaussian prior. Those from a member's support for a class to that same class share
# a centre, so few samples give one weight per member, not the uniform guess that plain shrinkage tends to.
# The centres and the biases have this variance, as the log pool's weights and biases do.
_WIDE_VARIANCE = 10.0
_MOST_VALUES = 4096


def _fit(profiles: np.ndarray, columns: np.ndarray, sample_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The most probable weights and bias. The loss is convex."""
    count, members, classes = profiles.shape
    shares, truth = sample_weights / sample_weights.sum(), (columns, np.arange(count))
    prior = 1 / effective_count(sample_weights.sum(), count)
    centre = shares @ profiles.reshape(count, -1)
    features = profiles.reshape(count, -1) - centre
    # Members are nearly collinear. Along axes on which the loss curves about equally, far fewer steps are needed.
    variances, axes = np.linalg.eigh((features.T * shares) @ features)
    axes /= np.sqrt(np.maximum(variances, 1e-9) + 10 * classes * prior)

    def unpack(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return axes @ point[classes:].reshape(-1, classes), point[:classes]

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights, bias = unpack(point)
        misfit, slopes = softmax_loss(weights.T @ features.T + bias[:, None], truth, shares)
        centres = np.einsum("ijj->i", weights.reshape(members, classes, classes)) / (classes + 1 / _WIDE_VARIANCE)
        pull, bias_pull = prior * (weights - np.kron(centres[:, None], np.eye(classes))), prior * bias / _WIDE_VARIANCE
        gradient = np.append(slopes.sum(axis=1) + bias_pull, axes.T @ ((slopes @ features).T + pull))
        return misfit + (np.vdot(weights, pull) + bias @ bias_pull) / 2, gradient

    start, options = np.zeros((members * classes + 1) * classes), {"ftol": 1e-11, "gtol": 1e-7, "maxiter": 300}
    weights, bias = unpack(minimise(loss, start, options=options).x)
    return weights.reshape(members, classes, classes), bias - centre @ weights


@estimator
class LogisticStacker(Combiner):
    """A logistic regression on the whole profile, shrunk towards one weight per member. See `logistic`.

    It fits `weights_` (L, c, c) and `bias_` by log loss. It needs all its data at once, and L·c ≤ 4,096.

    Parameters
    ----------
    nan_policy, member_axis, threads
        As for the functions.

    Examples
    --------
    >>> profiles, y = ff.datasets.load_digits_ensemble()
    >>> ff.LogisticStacker().fit(profiles, y).weights_.shape
    (7, 10, 10)
    """

    weights_: np.ndarray = field(init=False)
    bias_: np.ndarray = field(init=False)

    def _formula(self) -> Formula:
        return RULES["logistic"].formula(weights=self.weights_, bias=self.bias_)

    def _learn(self, training: Training) -> State:
        members, classes = training.source.members, training.source.classes
        check_limit("members × classes for a logistic stacker", members * classes, _MOST_VALUES, "use LogPool")
        check_template_size(members, classes)
        return dict(zip(("weights_", "bias_"), _fit(*training.filled()), strict=True))
