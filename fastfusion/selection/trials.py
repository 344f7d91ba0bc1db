"""Cross-validating one candidate, and ranking the results."""

from __future__ import annotations

import time
from typing import NamedTuple

import numpy as np

from fastfusion.combiners.base import Combiner
from fastfusion.combiners.fixed import FixedRule
from fastfusion.selection.candidates import Candidate
from fastfusion.selection.folds import Fold
from fastfusion.selection.losses import METRICS, sample_losses, standard_error
from fastfusion.selection.samples import Samples
from fastfusion.selection.table import Row

_TIMED_VALUES = 2**18
_FEWEST_TIMED = 32
_NEGLIGIBLE_SHARE = 0.01
_NEGLIGIBLE_TOTAL = 2  # nats over all the samples, the usual bar for telling two likelihoods apart


class Trial(NamedTuple):
    candidate: Candidate
    combiner: Combiner  # unfitted, and set up from all the samples
    losses: np.ndarray  # (metrics, scored samples)
    seconds: float


def times_held_out(folds: list[Fold], count: int) -> np.ndarray:
    return sum((np.bincount(test, minlength=count) for _, test in folds), np.zeros(count, np.int64))


def _fitted(candidate: Candidate, samples: Samples, classes: np.ndarray) -> Combiner:
    model = candidate.make(samples).set_params(**samples.options)
    if isinstance(model, FixedRule):
        return model
    # The real names, so that a refusal names the classes as the caller does.
    return model.fit(samples.profiles, classes[samples.columns], samples.weights, classes)


def _seconds_per_profile(model: Combiner, profiles: np.ndarray) -> float:
    """On one thread, in a batch that is large enough to hide the cost of the call."""
    batch = np.resize(profiles, (max(_TIMED_VALUES // profiles[0].size, _FEWEST_TIMED), *profiles.shape[1:]))
    model.set_params(threads=1)
    times = []
    for _ in range(3):
        start = time.perf_counter()
        model.predict_proba(batch)
        times.append(time.perf_counter() - start)
    return min(times) / len(batch)


def run_trial(candidate: Candidate, samples: Samples, classes: np.ndarray, folds: list[Fold]) -> Trial:
    """A sample that several folds hold out counts once, with the mean of its losses."""
    combiner, repeats = candidate.make(samples), times_held_out(folds, len(samples.columns))
    if candidate.parameters:
        totals = np.zeros((len(METRICS), len(repeats)))
        for train, test in folds:
            model = _fitted(candidate, samples.take(train), classes)
            found = sample_losses(model.predict_proba(samples.profiles[test]), samples.columns[test])
            np.add.at(totals.T, test, found.T)
        losses = totals / np.maximum(repeats, 1)
    else:
        model = _fitted(candidate, samples, classes)
        losses = sample_losses(model.predict_proba(samples.profiles), samples.columns)
    if not np.isfinite(losses).all():
        raise ValueError("its probabilities were not all finite")
    return Trial(candidate, combiner, losses[:, repeats > 0], _seconds_per_profile(model, samples.profiles[:1024]))


def _complexity(trial: Trial) -> int:
    """The plain mean involves no choice at all, so it is simpler than the other rules that learn nothing."""
    is_mean = isinstance(trial.combiner, FixedRule) and trial.combiner.rule == "mean"
    return -1 if is_mean else trial.candidate.parameters


def rank(trials: list[Trial], weights: np.ndarray, metric: str) -> tuple[tuple[Row, ...], str]:
    """The rows, best first, and the name of the simplest whose distance from the best is noise."""
    which, shares = METRICS.index(metric), weights / weights.sum()
    means = {trial.candidate.name: trial.losses @ shares for trial in trials}

    def order(trial: Trial) -> tuple:
        rounded = means[trial.candidate.name].round(12)
        return rounded[which], rounded[METRICS.index("log_loss")], _complexity(trial)

    trials = sorted(trials, key=order)
    best = trials[0].losses[which]
    # One veto makes a gap in log loss as large as its own standard error, and must not pass for noise that way.
    most = max(_NEGLIGIBLE_SHARE * (best @ shares), _NEGLIGIBLE_TOTAL / len(best)) if metric == "log_loss" else np.inf
    rows, close = [], []
    for trial in trials:
        name, gaps = trial.candidate.name, trial.losses[which] - best
        spread = standard_error(gaps, weights)
        error, log_loss, brier = means[name].tolist()
        rows.append(Row(name, error, log_loss, brier, spread, trial.candidate.parameters, trial.seconds))
        if gaps @ shares <= min(spread, most) + 1e-12:
            close.append(trial)
    return tuple(rows), min(close, key=_complexity).candidate.name
