"""The order of the candidates, and which of them to recommend."""

from __future__ import annotations

import math

from fastfusion.fitting.metrics import METRICS, standard_error
from fastfusion.models.fixed import FixedRule
from fastfusion.selection.table import Row
from fastfusion.selection.trials import ALWAYS_SHOWN, Contest, Trial

_NEGLIGIBLE_SHARE = 0.01
_NEGLIGIBLE_TOTAL = 2  # nats over all the samples, the usual bar for telling two likelihoods apart
_CLEAR = 2  # standard errors
_MOST_AT_STAKE = 5  # times a lead; a rule that is right risks about its lead, and one with lucky zeros some 30 times it
_ROUNDING = 1e-12


def _is_mean(trial: Trial) -> bool:
    return isinstance(trial.combiner, FixedRule) and trial.combiner.rule == "mean"


def _complexity(trial: Trial) -> int:
    """The plain mean involves no choice at all, so it is simpler than the other rules that learn nothing."""
    return -1 if _is_mean(trial) else trial.candidate.parameters


class _Judge:
    def __init__(self, contest: Contest) -> None:
        samples, scored, self._metric = contest.samples, contest.scored, contest.metric
        self._weights, self._groups = (
            samples.weights[scored],
            None if samples.groups is None else samples.groups[scored],
        )

    def loss(self, trial: Trial) -> float:
        return METRICS[self._metric].sign * trial.values[self._metric]

    def spread(self, trial: Trial, other: Trial) -> float:
        return standard_error(trial.terms - other.terms, self._weights, self._groups)

    def is_within_noise(self, trial: Trial, best: Trial) -> bool:
        # One veto makes a gap in log loss as large as its own standard error, and must not pass for noise that way.
        negligible = max(_NEGLIGIBLE_SHARE * self.loss(best), _NEGLIGIBLE_TOTAL / len(self._weights))
        most = negligible if self._metric == "log_loss" else math.inf
        return self.loss(trial) - self.loss(best) <= min(self.spread(trial, best), most) + _ROUNDING

    def clearly_beats(self, trial: Trial, blend: Trial) -> bool:
        lead = self.loss(blend) - self.loss(trial)
        return lead > _CLEAR * self.spread(trial, blend) + _ROUNDING and trial.divergence <= _MOST_AT_STAKE * lead

    def simplest(self, ranked: list[Trial]) -> Trial:
        return min((trial for trial in ranked if self.is_within_noise(trial, ranked[0])), key=_complexity)

    def blend_or_better(self, ranked: list[Trial], blend: Trial) -> Trial:
        """Of many rules, one often leads by luck, such as a rule that gives 0 to classes that never came true.

        So a small lead counts only with nearly the blend's probabilities. The mean was not picked from among many.
        """
        loss = self.loss(blend)
        better = [trial for trial in ranked if self.clearly_beats(trial, blend)]
        alike = [t for t in ranked if self.loss(t) <= loss and t.divergence <= _NEGLIGIBLE_SHARE * loss]
        plain = [trial for trial in ranked if _is_mean(trial) and self.is_within_noise(trial, blend)]
        cheaper = [*plain, *alike]
        if better:
            cheaper = [self.simplest(better), *(trial for trial in cheaper if self.is_within_noise(trial, better[0]))]
        return min(cheaper, key=_complexity)


def rank(trials: list[Trial], contest: Contest) -> tuple[tuple[Row, ...], Trial]:
    """The rows, best first, and the trial to recommend."""
    judge, blend = _Judge(contest), next((trial for trial in trials if not math.isnan(trial.divergence)), None)
    ranked = sorted(trials, key=lambda t: (round(judge.loss(t), 12), round(t.values["log_loss"], 12), _complexity(t)))

    def row(trial: Trial) -> Row:
        (name, _, parameters, _), (error, log_loss, brier) = (
            trial.candidate,
            map(trial.values.__getitem__, ALWAYS_SHOWN),
        )
        return Row(name, error, log_loss, brier, judge.spread(trial, ranked[0]), parameters, trial.seconds)

    return tuple(map(row, ranked)), judge.simplest(ranked) if blend is None else judge.blend_or_better(ranked, blend)
