"""Fitted weighted averages."""

from __future__ import annotations

import math
from dataclasses import field

import numpy as np

from fastfusion.execution.formula import Formula
from fastfusion.fitting import solvers
from fastfusion.fitting.sums import Sums
from fastfusion.fitting.training import TooFewSamples, Training
from fastfusion.inputs.checks import check_limit, choice
from fastfusion.models.estimator import State, estimator
from fastfusion.models.incremental import IncrementalCombiner, member_accuracies, sample_count
from fastfusion.rules import RULES
from fastfusion.rules.parameters import check_template_size

_METHODS = ("min_variance", "inverse_variance", "accuracy", "greedy")
_GREEDY_ROUNDS = 100
_LIGHTEST = 1e-30  # a weight below this share of the largest would not fit float32
_CACHED_VALUES = 2**13
_MOST_MOMENTS = 2**26
_MOST_PROFILE_VALUES = 4096


def _proportional(values: np.ndarray) -> np.ndarray:
    return values / values.sum() if values.any() else np.full(len(values), 1 / len(values))


def _select_greedily(profiles: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Caruana's forward selection with replacement. Keeps the round with the lowest log loss."""
    right = np.ascontiguousarray(profiles[np.arange(len(columns)), :, columns].T, float)
    totals = np.ascontiguousarray(profiles.sum(axis=2, dtype=float).T)
    empty = totals == 0  # an all-zero row says nothing, and becomes uniform if it stands alone
    right[empty], totals[empty] = 1e-300 / profiles.shape[2], 1e-300
    counts, chosen_right, chosen_total = np.zeros(len(right)), np.zeros(len(columns)), np.zeros(len(columns))
    best_loss, best = math.inf, counts
    step = max(_CACHED_VALUES // len(right), 1)
    for _ in range(_GREEDY_ROUNDS):
        losses = np.zeros(len(right))
        for start in range(0, len(columns), step):
            part = slice(start, start + step)
            shares = (chosen_right[part] + right[:, part]) / (chosen_total[part] + totals[:, part])
            losses -= np.einsum("in,n->i", np.log(np.maximum(shares, 1e-15)), weights[part])
        member = np.argmin(losses)
        counts[member] += 1
        chosen_right += right[member]
        chosen_total += totals[member]
        if losses[member] < best_loss - 1e-12 * weights.sum():
            best_loss, best = losses[member], counts / counts.sum()
    return best


@estimator
class WeightedAverage(IncrementalCombiner):
    """A weighted average with fitted weights.

    Parameters
    ----------
    per : "member", "class" or "profile"
        `weights_` has the shape (L,), (L, c) or (L, c, c). The last is the least-squares regression of the
        one-hot labels on the whole profile; it takes no other method, and needs L·c ≤ 4,096.
    method : "min_variance", "inverse_variance", "accuracy" or "greedy"
        The weights that minimise the variance of the fused error; in proportion to 1 / each member's error
        variance; in proportion to each member's accuracy (per class, on that class's samples); or by
        Caruana's forward selection on log loss, which is per member only and has no `partial_fit`.
    nonnegative : bool
        Whether to rule out negative weights.
    shrinkage : float or "auto"
        How far to pull the covariance towards a multiple of the identity. Past about 20 members, minimum
        variance overfits without it.
    input, class_axis, member_axis, nan_policy, min_members, sanity_check, threads
        As for every `Combiner`.

    Notes
    -----
    A member's error is the one-hot label minus its support, and Σ is the centred covariance of the members' errors:
    one for each class, or their mean for per="member". Minimum variance gives Σ⁻¹1 / (1ᵀΣ⁻¹1). A singular Σ is taken
    as the limit of Σ + εI, so duplicates share their weight equally and a perfect member takes it all.
    per="profile" takes the solution of least norm.

    A shrinkage s turns a matrix S of size p into (1 - s) S + s (trace S / p) I. "auto" is the oracle approximating
    estimate of s, as in scikit-learn's `OAS`.

    Examples
    --------
    >>> profiles, y = ff.datasets.load_digits_ensemble()
    >>> ff.WeightedAverage(per="class", nonnegative=True).fit(profiles, y).weights_.shape
    (7, 10)
    """

    per: str = "member"
    method: str = "min_variance"
    nonnegative: bool = False
    shrinkage: float | str = 0.0

    weights_: np.ndarray = field(init=False)

    def _formula(self) -> Formula:
        return RULES["weighted_average"].formula(weights=self.weights_)

    def _sum_names(self) -> tuple[str, ...]:
        if self.method == "greedy":
            return ()
        if self.per == "profile":
            return "gram", "filled_class_sums"
        return ("hits",) if self.method == "accuracy" else ("error_moments",)

    def _needs_every_class(self) -> bool:
        return self.per != "member"

    def _parameter_count(self, members: int, classes: int) -> int:
        return members * {"member": 1, "class": classes}.get(self.per, classes**2)

    def _check_parameters(self) -> None:
        per, method = choice(self.per, "per", ("member", "class", "profile")), choice(self.method, "method", _METHODS)
        solvers.check_shrinkage(self.shrinkage)
        if not isinstance(self.nonnegative, bool | np.bool_):
            raise TypeError(f"nonnegative must be True or False; got {self.nonnegative!r}")
        if per == "profile" and method != "min_variance":
            raise ValueError(f'per="profile" is a least-squares fit, so method={method!r} cannot apply; leave it out')
        if method == "greedy" and per != "member":
            raise ValueError('method="greedy" gives one weight per member; set per="member"')

    def _check_limits(self, members: int, classes: int) -> None:
        if self.per == "profile":
            check_limit(
                'members × classes for per="profile"', members * classes, _MOST_PROFILE_VALUES, 'use per="class"'
            )
            check_template_size(members, classes)
        elif self.method in ("min_variance", "inverse_variance"):
            check_limit("members² × classes", members**2 * classes, _MOST_MOMENTS, 'use method="accuracy"')

    def _learn(self, training: Training) -> State:
        if self._sum_names():
            return super()._learn(training)
        return {"weights_": _select_greedily(*training.filled())}

    def _solve(self, sums: Sums, classes: np.ndarray) -> State:
        per_class = self.per == "class"
        if self.per == "profile":
            return {"weights_": self._regress(sums, len(classes))}
        if self.method == "accuracy":
            rows = [_proportional(row) for row in np.atleast_2d(member_accuracies(sums, per_class))]
        else:
            moments = sums["error_moments"]
            total = moments[:, -1:, -1:]
            means = moments[:, -1:, :-1] / total
            covariances = moments[:, :-1, :-1] / total - means * means.swapaxes(1, 2)  # of the errors in each column
            # Centring leaves rounding in proportion to the uncentred moments.
            noises = 1e-13 * np.einsum("jii->ji", moments)[:, :-1].max(axis=1) / moments[0, -1, -1]
            if not per_class:
                covariances, noises = covariances.mean(axis=0, keepdims=True), noises.mean(keepdims=True)
            rows = [self._weigh(*each, sample_count(sums)) for each in zip(covariances, noises, strict=True)]
        return {"weights_": np.column_stack(rows) if per_class else rows[0]}

    def _weigh(self, covariance: np.ndarray, noise: float, samples: float) -> np.ndarray:
        covariance = solvers.shrink(covariance, self.shrinkage, samples)
        if self.method == "inverse_variance":
            variances = np.diag(covariance)
            weights = variances <= 0 if variances.min() <= 0 else variances.min() / variances
            return _proportional(np.where(weights > _LIGHTEST, weights, 0))
        solve = solvers.minimum_variance_on_simplex if self.nonnegative else solvers.minimum_variance
        return solve(covariance, noise)

    def _regress(self, sums: Sums, classes: int) -> np.ndarray:
        if not sums["filled_class_sums"][:, 0, -1].all():
            raise TooFewSamples("every member is absent from every training sample of some class; add data")
        gram = solvers.shrink(sums["gram"], self.shrinkage, sample_count(sums))
        moments = sums["filled_class_sums"][:, :, :-1].reshape(classes, -1).T
        solve = solvers.non_negative_least_squares if self.nonnegative else solvers.minimum_norm_least_squares
        return solve(gram, moments).reshape(-1, classes, classes)
