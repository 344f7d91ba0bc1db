"""A weighted mean of several combiners' probabilities."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.errors import BadParameter
from fastfusion.execution.formula import Formula
from fastfusion.fitting.matrix_regression import MOST_SEARCHED
from fastfusion.fitting.shares import fit_shares
from fastfusion.models.base import Combiner, OutputKind
from fastfusion.models.estimator import estimator
from fastfusion.models.log_stacker import LogStacker
from fastfusion.models.logistic import MOST_VALUES, LogisticStacker
from fastfusion.models.names import CombinerLike
from fastfusion.models.power_pool import PowerPool
from fastfusion.rules.composites import checked_shares
from fastfusion.rules.declaration import PRIVATE_RULES
from fastfusion.wrappers.out_of_fold import CrossFits, HeldOut, Learned
from fastfusion.wrappers.wrapper import NO_DECISIONS, Wrapper


@estimator
class Blend(Wrapper):
    """A weighted mean of several combiners' probabilities, which is safer than choosing one of them.

    Parameters
    ----------
    combiners : list of Combiner, str, rule function or FrozenEstimator, optional
        By default `PowerPool()`, `LogStacker()` and, unless L·c² is over 65,536 or L·c over 4,096,
        `LogisticStacker(variance="auto")`.
    shares : array, optional
        One for each combiner. By default they minimise the summed held-out log loss plus -2 · mean log share, which
        keeps each above 0.
    input, class_axis, member_axis, nan_policy, min_members, sanity_check, threads
        As for every combiner. They hold for the inner models too.

    Attributes
    ----------
    combiners_ : list of Combiner
        The fitted inner models.
    shares_ : array
        They sum to 1.

    Examples
    --------
    >>> profiles, y = ff.datasets.load_digits_ensemble()
    >>> ff.Blend(["mean", ff.LogPool()], shares=[1, 3]).fit(profiles, y).shares_
    array([0.25, 0.75])
    """

    combiners: Sequence[CombinerLike] | None = None
    shares: ArrayLike | None = None

    combiners_: list[Combiner] = field(init=False)
    shares_: np.ndarray = field(init=False)

    _HEDGES = True

    def _given(self) -> dict[str, CombinerLike]:
        listed = self.combiners if isinstance(self.combiners, list | tuple) else ()
        return {f"combiners__{k}": inner for k, inner in enumerate(listed)}

    def _give(self, prefix: str, inner: Combiner) -> None:
        self.combiners = list({**self._given(), prefix: inner}.values())

    def _parts(self, members: int, classes: int) -> list[CombinerLike]:
        """Each default part wins on some ensembles. With many classes the last is slow, and the others are better."""
        is_small = members * classes <= MOST_VALUES and members * classes**2 <= MOST_SEARCHED
        defaults: list[CombinerLike] = [PowerPool(), LogStacker(), LogisticStacker(variance="auto")]
        return self._wrapped() or (defaults if is_small else defaults[:2])

    def _refused_kinds(self) -> dict[OutputKind, str]:
        return NO_DECISIONS

    def _parameter_count(self, members: int, classes: int) -> int:
        shares = len(self._parts(members, classes)) - 1 if self.shares is None else 0
        return super()._parameter_count(members, classes) + shares

    def _check_parameters(self) -> None:
        if self.combiners is not None and not self._given():
            raise BadParameter(
                f"combiners must be a list of at least one, such as ['mean', 'product']; got {self.combiners!r}"
            )
        super()._check_parameters()

    def _fit_around(self, fits: CrossFits) -> Learned:
        parts = self._parts(*fits.shape)
        given = None if self.shares is None else checked_shares(self.shares, len(parts))
        if given is None:
            fits = fits.with_folds()
        models, results = zip(*map(fits.fit, parts), strict=True)
        logs = np.stack([result.logs() for result in results])

        def learn(places: np.ndarray) -> np.ndarray:
            # Only the true class's probability counts, so each sample is passed as a problem of that one class.
            right = np.exp(logs[:, places, fits.columns[places], None])
            return fit_shares(right, np.zeros_like(places), fits.weights[places]) if given is None else given

        def blend(shares: np.ndarray, places: np.ndarray) -> np.ndarray:
            with np.errstate(divide="ignore", invalid="ignore"):
                return np.logaddexp.reduce(logs[:, places] + np.log(shares)[:, None, None])

        shares, blended = fits.second_stage(learn, blend)
        return {"combiners_": list(models), "shares_": shares}, HeldOut(blended, are_logs=True)

    def _compose(self, *inner: Formula) -> Formula:
        checked_shares(self.shares_, len(inner))
        parts = tuple(part._replace(costs=None) for part in inner)  # an AutoFusion may have tuned its labels
        return PRIVATE_RULES["blend"].formula(shares=self.shares_)._replace(parts=parts)
