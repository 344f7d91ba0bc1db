"""Cross-validating candidates on one set of folds."""

from __future__ import annotations

import time
from typing import NamedTuple

import numpy as np

from fastfusion.combiners.base import Combiner
from fastfusion.combiners.fitting.folds import Fold
from fastfusion.combiners.fitting.metrics import METRICS, Outcome
from fastfusion.combiners.fitting.training import Training
from fastfusion.selection.candidates import Candidate
from fastfusion.selection.samples import prepared, probabilities_of, take

ALWAYS_SHOWN = ("error", "log_loss", "brier")

_TIMED_VALUES = 2**17
_FEWEST_TIMED = 32


class Trial(NamedTuple):
    candidate: Candidate
    combiner: Combiner  # unfitted, and set up from all the samples
    values: dict[str, float]  # by metric
    terms: np.ndarray  # of the chosen metric, for each sample that was scored
    seconds: float


class _HeldOut(NamedTuple):
    """Results for the folds' test samples, one fold after another."""

    probabilities: np.ndarray
    said: np.ndarray
    model: Combiner  # one of those that gave them


def fitted(blank: Combiner, samples: Training) -> Combiner:
    return blank._adopt({**samples.names(), **blank._learn(samples)})


def _results(model: Combiner, samples: Training) -> _HeldOut:
    probabilities = probabilities_of(model, samples)
    return _HeldOut(probabilities, probabilities.argmax(axis=1), model)


class Contest:
    """Each metric is computed once, on the pooled results. A sample that several folds hold out still counts once."""

    def __init__(self, samples: Training, folds: list[Fold], metric: str) -> None:
        self.samples, self.folds, self.metric = samples, folds, metric
        self._held = np.concatenate([test for _, test in folds])
        self.scored, self._places, self._repeats = np.unique(self._held, return_inverse=True, return_counts=True)
        self._weights = samples.weights[self._held] / self._repeats[self._places]
        # On one thread, in a batch that is large enough to hide the cost of the call.
        size = max(_TIMED_VALUES // (samples.source.members * samples.source.classes), _FEWEST_TIMED)
        self._timed = take(samples, np.arange(size) % len(samples.columns))._replace(threads=1)

    def _seconds_per_profile(self, model: Combiner) -> float:
        call, times = prepared(model, self._timed), []
        for _ in range(3):
            start = time.perf_counter()
            call.run(self._timed.source)
            times.append(time.perf_counter() - start)
        return min(times) / len(self._timed.columns)

    def _fold_by_fold(self, candidate: Candidate) -> _HeldOut:
        found = []
        for train, test in self.folds:
            part = take(self.samples, train)
            probabilities, said, model = _results(fitted(candidate.make(part), part), take(self.samples, test))
            found.append((probabilities, said))
        probabilities, said = map(np.concatenate, zip(*found, strict=True))
        return _HeldOut(probabilities, said, model)

    def _hold_out(self, candidate: Candidate) -> _HeldOut:
        if candidate.parameters:
            return self._fold_by_fold(candidate)
        probabilities, said, model = _results(fitted(candidate.make(self.samples), self.samples), self.samples)
        return _HeldOut(probabilities[self._held], said[self._held], model)

    def check_metric(self) -> None:
        """Raise if it cannot judge these samples, or every candidate would be skipped for that."""
        guesses = np.broadcast_to(0.5, (len(self._held), len(self.samples.classes)))
        METRICS[self.metric].value(guesses, self.samples.columns[self._held])

    def run(self, candidate: Candidate) -> Trial:
        probabilities, said, model = self._hold_out(candidate)
        if not np.isfinite(probabilities).all():
            raise ValueError("its probabilities were not all finite")
        outcome = Outcome.of(probabilities, self.samples.columns[self._held], self._weights, said)
        terms = {
            name: np.bincount(self._places, METRICS[name].terms(outcome)) / self._repeats
            for name in {*ALWAYS_SHOWN, self.metric}
        }
        values = {
            name: float(np.average(own, weights=self.samples.weights[self.scored])) for name, own in terms.items()
        }
        return Trial(
            candidate, candidate.make(self.samples), values, terms[self.metric], self._seconds_per_profile(model)
        )
