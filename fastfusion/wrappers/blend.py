"""A weighted mean of several combiners' probabilities."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.errors import BadParameter
from fastfusion.execution.formula import Formula
from fastfusion.fitting.folds import Fold
from fastfusion.fitting.matrix_regression import MOST_SEARCHED
from fastfusion.fitting.shares import fit_shares
from fastfusion.fitting.training import Training
from fastfusion.models.base import Combiner
from fastfusion.models.estimator import estimator
from fastfusion.models.log_stacker import LogStacker
from fastfusion.models.logistic import MOST_VALUES, LogisticStacker
from fastfusion.models.power_pool import PowerPool
from fastfusion.rules.composites import checked_shares
from fastfusion.rules.declaration import PRIVATE_RULES
from fastfusion.wrappers.wrapper import Inner, Learned, Wrapper, fit_inner, folds_of


def default_parts(members: int, classes: int) -> list[Combiner]:
    """Each wins on some ensembles. With many classes the last is slow, and the others are better."""
    is_small = members * classes <= MOST_VALUES and members * classes**2 <= MOST_SEARCHED
    parts: list[Combiner] = [PowerPool(), LogStacker(), LogisticStacker(variance="auto")]
    return parts[: 3 if is_small else 2]


@estimator
class Blend(Wrapper):
    """A weighted mean of several combiners' probabilities, which is safer than choosing one of them.

    Parameters
    ----------
    combiners : list of combiners or rules' names, optional
        By default `PowerPool()`, `LogStacker()` and, unless L·c² is over 65,536 or L·c over 4,096,
        `LogisticStacker(variance="auto")`.
    shares : array, optional
        One for each. By default they are fitted by log loss, on out-of-fold results.
    input, class_axis, member_axis, nan_policy, threads
        As for the functions. They hold for the inner models too.

    Attributes
    ----------
    combiners_ : list of combiners
    shares_ : array
        They sum to 1.

    Examples
    --------
    >>> profiles, y = ff.datasets.load_digits_ensemble()
    >>> ff.Blend(["mean", ff.LogPool()], shares=[1, 3]).fit(profiles, y).shares_
    array([0.25, 0.75])
    """

    combiners: Sequence[Inner] | None = None
    shares: ArrayLike | None = None

    combiners_: list[Combiner] = field(init=False)
    shares_: np.ndarray = field(init=False)

    def _given(self) -> dict[str, Inner]:
        listed = self.combiners if isinstance(self.combiners, list | tuple) else ()
        return {f"combiners__{k}": inner for k, inner in enumerate(listed)}

    def _give(self, prefix: str, inner: Combiner) -> None:
        self.combiners = list({**self._given(), prefix: inner}.values())

    def _fit_around(self, training: Training, folds: list[Fold] | None) -> Learned:
        if self.combiners is not None and not self._given():
            raise BadParameter(
                f"combiners must be a list of at least one, such as ['mean', 'product']; got {self.combiners!r}"
            )
        given = self._given().values() or default_parts(training.source.members, training.source.classes)
        blanks = list(map(self._blank, given))
        shares = None if self.shares is None else checked_shares(self.shares, len(blanks))
        inner_folds = folds_of(training, folds) if shares is None else folds
        models, results = zip(*(fit_inner(blank, training, inner_folds) for blank in blanks), strict=True)
        logs = np.stack(results)
        if shares is None:
            shares = fit_shares(np.exp(logs), training.columns, training.weights)
        with np.errstate(divide="ignore", invalid="ignore"):
            blended = np.logaddexp.reduce(logs + np.log(shares)[:, None, None]) if folds else logs[0]
        return {"combiners_": list(models), "shares_": shares}, blended

    def _compose(self, *inner: Formula) -> Formula:
        checked_shares(self.shares_, len(inner))
        parts = tuple(map(self._probabilities_only, inner))
        return PRIVATE_RULES["blend"].formula(shares=self.shares_)._replace(parts=parts)
