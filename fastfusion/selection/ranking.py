"""The order of the candidates, and which of them to recommend."""

from __future__ import annotations

import math

from fastfusion.fitting.metrics import METRICS, Metric, standard_error
from fastfusion.models.fixed import FixedRule
from fastfusion.selection.candidates import Candidate
from fastfusion.selection.results import Row
from fastfusion.selection.trials import Contest, Trial

_NEGLIGIBLE_SHARE = 0.01
_NEGLIGIBLE_TOTAL = 2  # nats over all the samples, the usual bar for telling two likelihoods apart
_CLEAR = 2  # standard errors
_MOST_AT_STAKE = 5  # times a lead; a rule that is right risks about its lead, and one with lucky zeros some 30 times it
_ROUNDING = 1e-12


def _complexity(trial: Trial) -> int:
    """The plain mean involves no choice at all, so it is simpler than the other rules that learn nothing."""
    return -1 if trial.is_mean else trial.candidate.parameters


class _Judge:
    """Compares trials by one metric."""

    def __init__(self, contest: Contest, metric: Metric) -> None:
        samples, self._metric = contest.fits.samples, metric
        self._weights = samples.weights[contest.scored]
        self._groups = None if samples.groups is None else samples.groups[contest.scored]

    def loss(self, trial: Trial) -> float:
        return self._metric.sign * trial.values[self._metric.name]

    def spread(self, trial: Trial, other: Trial) -> float:
        name = self._metric.name
        return standard_error(trial.terms[name] - other.terms[name], self._weights, self._groups)

    def negligible(self, trial: Trial) -> float:
        return max(_NEGLIGIBLE_SHARE * self.loss(trial), _NEGLIGIBLE_TOTAL / len(self._weights))

    def is_within_noise(self, trial: Trial, best: Trial) -> bool:
        # One veto makes a gap in log loss as large as its own standard error, and must not pass for noise that way.
        most = self.negligible(best) if self._metric.name == "log_loss" else math.inf
        return self.loss(trial) - self.loss(best) <= min(self.spread(trial, best), most) + _ROUNDING

    def is_as_safe(self, trial: Trial, other: Trial) -> bool:
        """Whether it is within noise of the other or better, and not just because its zeros were lucky."""
        allowed = max(self.negligible(other), _MOST_AT_STAKE * (self.loss(other) - self.loss(trial)))
        is_risky = trial.divergence - other.divergence > allowed  # never true without a blend
        return self.is_within_noise(trial, other) and not is_risky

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
        alike = [trial for trial in ranked if self.loss(trial) <= loss and trial.divergence <= _NEGLIGIBLE_SHARE * loss]
        plain = [trial for trial in ranked if trial.is_mean and self.is_within_noise(trial, blend)]
        cheaper = [*plain, *alike]
        if better:
            cheaper = [self.simplest(better), *(trial for trial in cheaper if self.is_within_noise(trial, better[0]))]
        return min(cheaper, key=_complexity)


def _with_sound_probabilities(ranked: list[Trial], contest: Contest) -> list[Trial]:
    """Most metrics would accept any probabilities, so those are held to the plain mean's log loss.

    A constant at the base rates has no calibration error, so that metric is held to the best log loss.
    """
    judge = _Judge(contest, METRICS["log_loss"])
    if contest.metric.is_proper:
        return ranked
    if contest.metric.name == "ece":
        best = min(ranked, key=judge.loss)
        return [trial for trial in ranked if judge.is_within_noise(trial, best)]
    mean = next((trial for trial in ranked if trial.is_mean), None) or contest.run(Candidate("mean", FixedRule("mean")))
    return [trial for trial in ranked if judge.is_as_safe(trial, mean)]


def rank(trials: list[Trial], contest: Contest) -> tuple[tuple[Row, ...], Trial, bool]:
    """The rows, best first; the trial to recommend; and whether its probabilities are as good as the plain mean's."""
    judge = _Judge(contest, contest.metric)
    ranked = sorted(trials, key=lambda t: (round(judge.loss(t), 12), round(t.values["log_loss"], 12), _complexity(t)))
    rows = tuple(
        Row(
            name=trial.candidate.name,
            error=trial.values["error"],
            log_loss=trial.values["log_loss"],
            brier=trial.values["brier"],
            score=trial.values[contest.metric.name],
            standard_error=judge.spread(trial, ranked[0]),
            parameters=trial.candidate.parameters,
            seconds_per_profile=trial.seconds,
        )
        for trial in ranked
    )
    blend = next((trial for trial in trials if not math.isnan(trial.divergence)), None)
    if blend is not None and contest.metric.name == "log_loss":
        return rows, judge.blend_or_better(ranked, blend), True
    sound = _with_sound_probabilities(ranked, contest)
    return rows, judge.simplest(sound or ranked), bool(sound)
