"""The order of the candidates, and which of them to recommend."""

from __future__ import annotations

import numpy as np

from fastfusion.combiners.fitting.metrics import METRICS, standard_error
from fastfusion.combiners.fixed import FixedRule
from fastfusion.selection.table import Row
from fastfusion.selection.trials import ALWAYS_SHOWN, Contest, Trial

_NEGLIGIBLE_SHARE = 0.01
_NEGLIGIBLE_TOTAL = 2  # nats over all the samples, the usual bar for telling two likelihoods apart
_ROUNDING = 1e-12


def _complexity(trial: Trial) -> int:
    """The plain mean involves no choice at all, so it is simpler than the other rules that learn nothing."""
    is_mean = isinstance(trial.combiner, FixedRule) and trial.combiner.rule == "mean"
    return -1 if is_mean else trial.candidate.parameters


def rank(trials: list[Trial], contest: Contest) -> tuple[tuple[Row, ...], Trial]:
    """The rows, best first, and the simplest trial whose distance from the best is noise."""
    metric, samples, scored = contest.metric, contest.samples, contest.scored
    weights, groups = samples.weights[scored], None if samples.groups is None else samples.groups[scored]

    def loss(trial: Trial) -> float:
        return METRICS[metric].sign * trial.values[metric]

    trials = sorted(trials, key=lambda t: (round(loss(t), 12), round(t.values["log_loss"], 12), _complexity(t)))
    best = trials[0]
    # One veto makes a gap in log loss as large as its own standard error, and must not pass for noise that way.
    most = max(_NEGLIGIBLE_SHARE * loss(best), _NEGLIGIBLE_TOTAL / len(scored)) if metric == "log_loss" else np.inf
    rows, close = [], []
    for trial in trials:
        (name, _, parameters, _), spread = trial.candidate, standard_error(trial.terms - best.terms, weights, groups)
        error, log_loss, brier = map(trial.values.__getitem__, ALWAYS_SHOWN)
        rows.append(Row(name, error, log_loss, brier, spread, parameters, trial.seconds))
        if loss(trial) - loss(best) <= min(spread, most) + _ROUNDING:
            close.append(trial)
    return tuple(rows), min(close, key=_complexity)
