"""Scoring candidates on one set of folds."""

from __future__ import annotations

import math
import time
from typing import NamedTuple

import numpy as np

from fastfusion.execution.call import Call
from fastfusion.fitting.metrics import LEAST_PROBABILITY, METRICS, Metric, Outcome
from fastfusion.models.base import Combiner
from fastfusion.selection.candidates import Candidate
from fastfusion.selection.results import ALWAYS_SHOWN
from fastfusion.wrappers.out_of_fold import CrossFits

_TIMED_VALUES = 2**17
_FEWEST_TIMED = 32


class Trial(NamedTuple):
    candidate: Candidate
    values: dict[str, float]  # by the metric's name
    terms: dict[str, np.ndarray]  # likewise, with one for each sample that was scored
    seconds: float
    divergence: float  # how much more log loss than its own the blend expects of it; NaN where there is no blend
    is_mean: bool


def _logs(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, LEAST_PROBABILITY), dtype=np.float64)


class Contest:
    """Each metric is computed once, on the pooled results. A sample that several folds hold out still counts once."""

    def __init__(self, fits: CrossFits, metric: Metric) -> None:
        self.fits, self.metric, samples = fits, metric, fits.samples
        self.scored, self._places, self._repeats = np.unique(fits.rows, return_inverse=True, return_counts=True)
        self._groups = fits.rows if samples.groups is None else samples.groups[fits.rows]
        self._blended: np.ndarray | None = None
        # Rules are timed on one thread, in a batch that is large enough to hide the cost of the call.
        size = max(_TIMED_VALUES // math.prod(fits.shape), _FEWEST_TIMED)
        self._timed = samples.source.take(np.arange(size) % len(samples.columns))
        # If the metric cannot judge these samples it says so here, or every candidate would be skipped for that.
        metric.value(np.full((len(fits.rows), fits.shape[1]), 1 / fits.shape[1]), fits.columns, fits.weights)

    def _seconds_per_profile(self, model: Combiner) -> float:
        call, times = Call(model._formula(), model._form(), "proba", threads=1), []
        for _ in range(3):
            start = time.perf_counter()
            call.run(self._timed)
            times.append(time.perf_counter() - start)
        return min(times) / self._timed.count

    def _divergence(self, probabilities: np.ndarray) -> float:
        if self._blended is None:
            return math.nan
        gaps = np.einsum("sj,sj->s", self._blended, _logs(self._blended) - _logs(probabilities))
        return float(np.average(gaps, weights=self.fits.weights))

    def run(self, candidate: Candidate) -> Trial:
        """The first blend that is run is the one that later trials diverge from."""
        model, held_out = candidate.hold_out(self.fits)
        probabilities = held_out.probabilities()
        if not np.isfinite(probabilities).all():
            raise ValueError("its probabilities were not all finite")
        if self._blended is None and model._HEDGES:
            self._blended = probabilities
        outcome = Outcome.of(probabilities, self.fits.columns, self.fits.weights, held_out.labels, self._groups)
        metrics = {metric.name: metric for metric in (*map(METRICS.__getitem__, ALWAYS_SHOWN), self.metric)}
        terms = {name: np.bincount(self._places, each.terms(outcome)) / self._repeats for name, each in metrics.items()}
        weights = self.fits.samples.weights[self.scored]
        return Trial(
            candidate,
            values={name: float(np.average(terms[name], weights=weights)) for name in terms},
            terms={name: terms[name] for name in ("log_loss", self.metric.name)},
            seconds=self._seconds_per_profile(model),
            divergence=self._divergence(probabilities),
            is_mean=model._formula().rule.name == "mean" and not model._needs_fit(),
        )
