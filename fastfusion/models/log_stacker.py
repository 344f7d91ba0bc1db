"""A logistic regression on the logarithms of the profile, shrunk towards the geometric mean."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field

import numpy as np

from fastfusion.execution.formula import Parameters
from fastfusion.fitting.examples import read_examples
from fastfusion.fitting.folds import Fold
from fastfusion.fitting.matrix_regression import MOST_SEARCHED, MatrixRegression
from fastfusion.fitting.member_regression import MemberRegression
from fastfusion.fitting.priors import Prior, Regression, choose_prior
from fastfusion.fitting.solvers import warn_unless
from fastfusion.fitting.training import Training
from fastfusion.models.cross_fitted import CrossFitted
from fastfusion.models.estimator import estimator
from fastfusion.rules.declaration import PRIVATE_RULES
from fastfusion.rules.log_stacker import OFFSET

_PRIORS = [Prior(tau**2, (3 * tau) ** 2, bias=9, total=4, total_mean=1) for tau in (0.003, 0.01, 0.03, 0.1, 0.3, 1, 3)]
_MOST_PER_SAMPLE = 20  # coefficients of the matrices
_MOST_KEPT = 2**23  # past this, matrices that are multiples of the identity are not written out
_TOLERANCE = 1e-9


@estimator
class LogStacker(CrossFitted):
    """A logistic regression on the profile's logarithms, shrunk towards the geometric mean as far as the data asks.

    μ[j] ∝ exp(bias_[j] + Σ_i Σ_k weights_[i, k, j] z[i, k]), where z[i] is log(d[i] + 0.001), centred over the
    classes. Five folds choose the strength of the prior, and the mean of their coefficients is kept. It needs all
    its data at once.

    Member i's matrix is (s / L + v[i]) I + W[i]: a shared sharpness, its weight, and its confusions between classes.
    The scale τ of the priors on v and W is one of 0.003, 0.01, ... 1, 3. Where L·c² is over 65,536, or over 20 for
    each sample, W is left out.
    Where it is over 2^23, `weights_` holds just those L weights.

    Parameters
    ----------
    input, class_axis, member_axis, nan_policy, min_members, sanity_check, threads
        As for every `Combiner`.

    Examples
    --------
    >>> profiles, y = ff.datasets.load_digits_ensemble()
    >>> ff.LogStacker().fit(profiles, y).weights_.shape
    (7, 10, 10)
    """

    weights_: np.ndarray = field(init=False)
    bias_: np.ndarray = field(init=False)
    _RULE = PRIVATE_RULES["log_stacker"]

    def _parameter_count(self, members: int, classes: int) -> int:
        matrices = members * classes**2
        return (matrices if matrices <= MOST_SEARCHED else members) + classes

    def _fit(self, training: Training, folds: Sequence[Fold]) -> list[Parameters]:
        examples = read_examples(training)
        z, (count, members, classes) = examples.values, examples.values.shape
        np.log(np.add(z, OFFSET, out=z), out=z)
        z -= z.mean(axis=2, keepdims=True, dtype=float)

        size, used = members * classes**2, folds or examples.folds(training.groups)
        has_matrices = size <= min(MOST_SEARCHED, _MOST_PER_SAMPLE * count)
        kind: type[Regression] = MatrixRegression if has_matrices else MemberRegression
        ladder = [prior._replace(bias=examples.bias_variance(prior.bias)) for prior in _PRIORS]
        prior, start = choose_prior(kind, examples, used, ladder)
        shares = examples.training_shares(used) if used else examples.shares[None]
        fitted = kind(examples).fit(shares, prior, start, _TOLERANCE)
        warn_unless(fitted.converged, "LogStacker")

        weights = MatrixRegression.uncentred(fitted.weights, prior) if has_matrices else fitted.weights
        mean = weights.mean(axis=0)
        if not has_matrices and size <= _MOST_KEPT:
            mean = mean[:, None, None] * np.eye(classes)
        by_fold = [{"weights": weights[k], "bias": fitted.bias[k]} for k in range(len(folds))]
        return [{"weights": mean, "bias": fitted.bias.mean(axis=0)}, *by_fold]
