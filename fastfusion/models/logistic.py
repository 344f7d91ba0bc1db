"""A logistic-regression stacker, which can learn that a member confuses particular classes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field
from typing import ClassVar, Literal

import numpy as np

from fastfusion.errors import BadParameter
from fastfusion.execution.formula import Parameters
from fastfusion.fitting.examples import read_examples
from fastfusion.fitting.folds import Fold
from fastfusion.fitting.matrix_regression import MOST_SEARCHED, MatrixRegression
from fastfusion.fitting.priors import Prior, choose_prior, joined
from fastfusion.fitting.solvers import TOLERANCE, warn_unless
from fastfusion.fitting.training import Training
from fastfusion.inputs.checks import check_limit, number
from fastfusion.models.cross_fitted import CrossFitted
from fastfusion.models.estimator import estimator
from fastfusion.rules import RULES
from fastfusion.rules.parameters import check_template_size

# The coefficients from a member's support for a class to that same class share a centre, so few samples give one
# weight per member, not the uniform guess that plain shrinkage tends to. The centres and the biases have this
# variance, as the log pool's weights and biases do.
_WIDE_VARIANCE = 10.0
_CENTRED = [Prior(variance, _WIDE_VARIANCE, _WIDE_VARIANCE) for variance in (0.01, 0.1, 1, 10, 100)]
# Without the centres, members that are all wrong at once cost less. Which matters more depends on the data.
_PLAIN = [Prior(variance, 0, _WIDE_VARIANCE) for variance in (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)]
MOST_VALUES = 4096


@estimator
class LogisticStacker(CrossFitted):
    """A logistic regression on the whole profile, shrunk towards one weight per member. See `logistic`.

    It fits `weights_` (L, c, c) and `bias_` by log loss. It needs all its data at once, and L·c ≤ 4,096.

    Parameters
    ----------
    variance : float or "auto"
        That of each coefficient's Gaussian prior, like scikit-learn's C. With "auto", five folds choose it from
        0.01 to 1,000, and whether to shrink towards 0 instead; but it is 1 where L·c² is over 65,536.
    input, class_axis, member_axis, nan_policy, min_members, sanity_check, threads
        As for every `Combiner`.

    Examples
    --------
    >>> profiles, y = ff.datasets.load_digits_ensemble()
    >>> ff.LogisticStacker().fit(profiles, y).weights_.shape
    (7, 10, 10)
    """

    variance: float | Literal["auto"] = 1.0

    weights_: np.ndarray = field(init=False)
    bias_: np.ndarray = field(init=False)
    _RULE = RULES["logistic"]
    _OTHER_NAMES: ClassVar = {"logistic": {}}

    def _parameter_count(self, members: int, classes: int) -> int:
        return members * classes**2 + classes

    def _check_parameters(self) -> None:
        self._ladders(0)

    def _check_limits(self, members: int, classes: int) -> None:
        check_limit("members × classes for a logistic stacker", members * classes, MOST_VALUES, "use LogPool")
        check_template_size(members, classes)

    def _ladders(self, size: int) -> list[list[Prior]]:
        if not isinstance(self.variance, str):
            return [[Prior(number(self.variance, "variance", 1e-12, 1e12), _WIDE_VARIANCE, _WIDE_VARIANCE)]]
        if self.variance != "auto":
            raise BadParameter(f'variance must be "auto" or a positive number; got {self.variance!r}')
        return [_CENTRED, _PLAIN] if size <= MOST_SEARCHED else [[Prior(1, _WIDE_VARIANCE, _WIDE_VARIANCE)]]

    def _fit(self, training: Training, folds: Sequence[Fold]) -> list[Parameters]:
        members, classes = training.source.members, training.source.classes
        ladders = self._ladders(members * classes**2)
        examples = read_examples(training)
        centre = np.einsum("n,nik->ik", examples.shares, examples.values).astype(np.float32)
        examples.values[...] -= centre  # the bias's prior is on the score of the mean profile

        searched = folds or (examples.folds(training.groups) if len(ladders) > 1 else [])
        prior, start = choose_prior(MatrixRegression, examples, searched, *ladders)
        start = joined([start.mean(), start]) if folds else start.mean()
        shares = np.vstack([examples.shares, examples.training_shares(folds)])
        fitted = MatrixRegression(examples).fit(shares, prior, start, TOLERANCE)
        warn_unless(fitted.converged, "LogisticStacker")
        pairs = zip(MatrixRegression.uncentred(fitted.weights, prior), fitted.bias, strict=True)
        return [{"weights": w, "bias": bias - np.einsum("ik,ikj->j", centre, w)} for w, bias in pairs]
