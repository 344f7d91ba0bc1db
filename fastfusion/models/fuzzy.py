"""Fuzzy integrals with a fitted measure."""

from __future__ import annotations

from dataclasses import field
from typing import ClassVar

import numpy as np

from fastfusion.execution.formula import Formula
from fastfusion.fitting import measure_fits
from fastfusion.fitting.sums import Sums
from fastfusion.fitting.training import TooFewSamples, Training
from fastfusion.inputs.checks import check_limit, choice, positive_number
from fastfusion.models.estimator import State, estimator
from fastfusion.models.incremental import IncrementalCombiner, member_accuracies
from fastfusion.rules import RULES
from fastfusion.rules.measure import MOST_TABLE_MEMBERS, FuzzyMeasure

_MOST_MEMBERS = {"lambda": 16384, "2-additive": MOST_TABLE_MEMBERS, "full": 10}


@estimator
class FuzzyIntegral(IncrementalCombiner):
    """The Sugeno or Choquet integral on a fitted fuzzy measure, `measure_`.

    Parameters
    ----------
    integral : "sugeno", "choquet" or None
        None means Sugeno for a λ-measure, and otherwise Choquet.
    measure : "lambda", "2-additive" or "full"
        A λ-measure takes each member's accuracy as its density. The others, for up to 24 and 10 members, are
        monotone least-squares fits of the Choquet integral to the one-hot labels, and have no `partial_fit`.
    density_sum : float, optional
        For a λ-measure: rescale the densities to this sum. Raw accuracies put λ near -1, where any few
        members are worth as much as all; a sum of 1 makes the measure additive.
    input, class_axis, member_axis, nan_policy, min_members, sanity_check, threads
        As for every `Combiner`.

    Notes
    -----
    A `density_sum` that would push a density past 1 is refused. If only one member is ever right, it is worth
    everything. In a full measure, subsets that the data says nothing about stay near their share of the members.

    Examples
    --------
    >>> profiles, y = ff.datasets.load_digits_ensemble()
    >>> ff.FuzzyIntegral(density_sum=1.5).fit(profiles, y).measure_.lam < 0
    True
    """

    integral: str | None = None
    measure: str = "lambda"
    density_sum: float | None = None

    measure_: FuzzyMeasure = field(init=False)
    _OTHER_NAMES: ClassVar = {"sugeno": {"integral": "sugeno"}, "choquet": {"integral": "choquet"}}

    def _parameter_count(self, members: int, classes: int) -> int:
        if self.measure == "full":
            return 2 ** min(members, 62)
        return members if self.measure == "lambda" else members * (members + 1) // 2

    def _integral(self) -> str:
        if self.integral is None:
            return "sugeno" if self.measure == "lambda" else "choquet"
        return choice(self.integral, "integral", ("sugeno", "choquet"))

    def _formula(self) -> Formula:
        return RULES[self._integral()].formula(measure=self.measure_)

    def _sum_names(self) -> tuple[str, ...]:
        return ("hits",) if self.measure == "lambda" else ()

    def _needs_every_class(self) -> bool:
        return False

    def _check_limits(self, members: int, classes: int) -> None:
        most = _MOST_MEMBERS[choice(self.measure, "measure", _MOST_MEMBERS)]
        check_limit(f"the number of members for measure={self.measure!r}", members, most, "use a simpler measure")

    def _check_parameters(self) -> None:
        self._integral()
        choice(self.measure, "measure", _MOST_MEMBERS)
        if self.density_sum is not None:
            positive_number(self.density_sum, "density_sum")
            if self.measure != "lambda":
                raise ValueError(f'density_sum applies only to measure="lambda", but the measure is {self.measure!r}')

    def _learn(self, training: Training) -> State:
        if self._sum_names():
            return super()._learn(training)
        fit = measure_fits.fit_full if self.measure == "full" else measure_fits.fit_two_additive
        return {"measure_": FuzzyMeasure.from_table(fit(*training.filled()))}

    def _solve(self, sums: Sums, classes: np.ndarray) -> State:
        densities = member_accuracies(sums)
        if np.count_nonzero(densities) < 2:  # a lone member is worth everything, whatever its accuracy
            if len(densities) > 1 and not densities.any():
                raise TooFewSamples("no member gets any sample right; check that column j stands for classes[j]")
            return {"measure_": FuzzyMeasure.from_densities(np.eye(1, len(densities), int(densities.argmax()))[0])}
        if self.density_sum is not None:
            most = densities.sum() / densities.max()
            if self.density_sum > most * (1 + 1e-12):
                raise TooFewSamples(f"density_sum={self.density_sum} makes a density exceed 1; use at most {most:.4g}")
            densities = np.minimum(densities * (self.density_sum / densities.sum()), 1)
        return {"measure_": FuzzyMeasure.from_densities(densities)}
