"""Forward selection: add the member that helps most out of fold, again and again."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastfusion.errors import BadParameter
from fastfusion.fitting.metrics import METRICS, Metric, Outcome, standard_error
from fastfusion.judging.screening import Screen
from fastfusion.models.base import Combiner
from fastfusion.selection.samples import class_shares
from fastfusion.wrappers.out_of_fold import CrossFits

# While no more members than this are left, each is tried: few with a combiner that must be fitted, many without.
_ALL_FITTED, _ALL_FUSED = 6, 64
_BY_SCORE_TEST = 2


class Step(NamedTuple):
    member: int  # the one that joined last
    size: int  # how many members there are with it
    outcome: Outcome  # out of fold
    loss: float  # the metric, with its sign turned where more is better


def noise_of_gaps(steps: list[Step], metric: Metric, best: Step) -> np.ndarray:
    """The paired standard error of each one's gap to the best."""
    reference, weights, groups = metric.terms(best.outcome), best.outcome.weights, best.outcome.groups
    return np.array([standard_error(metric.terms(step.outcome) - reference, weights, groups) for step in steps])


def _log_loss(step: Step) -> float:
    return METRICS["log_loss"].loss(step.outcome)


def eligible(steps: list[Step], metric: Metric) -> list[Step]:
    """A constant has no calibration error, so that metric chooses only among steps with about the best log loss."""
    if metric.name != "ece":
        return steps
    best = min(steps, key=_log_loss)
    noise = noise_of_gaps(steps, METRICS["log_loss"], best)
    return [step for step, bar in zip(steps, noise, strict=True) if _log_loss(step) <= _log_loss(best) + bar]


class ForwardSearch:
    """`chosen` grows by one member with each call of `advance`."""

    def __init__(self, combiner: Combiner, fits: CrossFits, metric: Metric, costs: np.ndarray) -> None:
        self.chosen: list[int] = []
        self.refusal = ""
        self._combiner, self._fits, self._metric, self._costs = combiner, fits, metric, costs
        samples = fits.samples
        self._values = np.concatenate([block for _, block in samples.source.checked_values(samples.omit)])
        # Where no chosen member is present, and before any is chosen, the answer is the classes' shares.
        self._base_rates = class_shares(samples)
        groups = fits.rows if samples.groups is None else samples.groups[fits.rows]
        start = np.tile(self._base_rates, (len(fits.rows), 1))
        self._last = self._step(-1, Outcome.of(start, fits.columns, fits.weights, groups=groups))
        supports = samples.source.to_array(samples.omit)[fits.rows]
        self._screen = Screen(supports, self._base_rates, fits.columns, self._last.outcome.shares)

    def _step(self, member: int, outcome: Outcome) -> Step:
        return Step(member, len(self.chosen) + 1, outcome, self._metric.loss(outcome))

    def _step_with(self, member: int, probabilities: np.ndarray, said: np.ndarray | None = None) -> Step:
        is_unanswered = np.isnan(probabilities[:, 0])
        probabilities[is_unanswered] = self._base_rates
        likeliest = probabilities.argmax(axis=1)
        said = likeliest if said is None else np.where(is_unanswered, likeliest, said)
        return self._step(member, self._last.outcome._replace(probabilities=probabilities, said=said))

    def _refit_with(self, member: int) -> Step:
        members, samples = [*self.chosen, member], self._fits.samples
        source = samples.source.holding(np.ascontiguousarray(self._values[:, members]))
        names = source.member_names or range(samples.source.members)
        source.member_names = [names[i] for i in members]
        fits = CrossFits(samples._replace(source=source), self._fits.outermost, self._fits.folds, is_judging=True)
        held_out = (fits.at_once(self._combiner) or fits.fold_by_fold(lambda _: self._combiner)).held_out
        return self._step_with(member, held_out.probabilities(), held_out.labels)

    def _merit(self, step: Step) -> tuple[float, float]:
        """The gain for each unit of cost. Metrics of labels often tie, and then the log loss decides."""
        gain, cost = round(self._last.loss - step.loss, 12), self._costs[step.member]
        # Dividing a loss by the cost would favour the dearest of the members that do harm.
        return gain / cost if gain > 0 else gain * cost, -_log_loss(step)

    def _shortlist(self, left: list[int]) -> list[int]:
        """Of members in the order of the score test, those that deserve a trial."""
        if not self._combiner._needs_fit() or len(left) <= _ALL_FITTED:
            return left
        current = self._last.outcome.probabilities
        averaged = (self._step_with(i, self._screen.averaged_in(i, len(self.chosen), current)) for i in left)
        # The score test knows only the log loss, so hill climbing's choice by the metric is tried too.
        return list(dict.fromkeys([*left[:_BY_SCORE_TEST], max(averaged, key=self._merit).member]))

    def advance(self) -> Step | None:
        """None, with the reason in `refusal`, if no member that is left can join."""
        promise = self._screen.score_tests(self.chosen, self._last.outcome.probabilities) / self._costs
        left = [i for i in np.argsort(-promise, kind="stable").tolist() if i not in self.chosen][:_ALL_FUSED]
        shortlist = self._shortlist(left)
        steps = []
        for member in dict.fromkeys(shortlist + left):  # the others stand in for those that cannot be fitted
            try:
                steps.append(self._refit_with(member))
            except BadParameter:
                raise
            except ValueError as error:  # such as a member that is absent throughout a fold
                self.refusal = str(error)
            if len(steps) == len(shortlist):
                break
        if not steps:
            return None
        self._last = max(eligible(steps, self._metric), key=self._merit)
        self.chosen.append(self._last.member)
        return self._last
