"""Cross-validating candidates on one set of folds."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastfusion.execution.formula import Parameters
from fastfusion.fitting.folds import Fold
from fastfusion.fitting.metrics import LEAST_PROBABILITY, METRICS, Outcome
from fastfusion.fitting.multipliers import fit_multipliers, label_metric
from fastfusion.fitting.shares import fit_shares
from fastfusion.fitting.training import Training
from fastfusion.models.base import Combiner
from fastfusion.models.cross_fitted import CrossFitted
from fastfusion.models.estimator import State
from fastfusion.selection.candidates import Candidate, as_candidate, parts_of, unfitted
from fastfusion.selection.samples import prepared, probabilities_of
from fastfusion.wrappers.blend import Blend
from fastfusion.wrappers.decision import Decision
from fastfusion.wrappers.wrapper import as_combiner

ALWAYS_SHOWN = ("error", "log_loss", "brier")

_TIMED_VALUES = 2**17
_FEWEST_TIMED = 32


class Trial(NamedTuple):
    candidate: Candidate
    combiner: Combiner  # unfitted, and set up from all the samples
    values: dict[str, float]  # by metric
    terms: np.ndarray  # of the chosen metric, for each sample that was scored
    seconds: float
    divergence: float  # how much more log loss than its own the blend expects of it; NaN where there is no blend
    model: Combiner | None  # fitted on all the samples, where that came with the folds


class _HeldOut(NamedTuple):
    """Results for the folds' test samples, one fold after another."""

    probabilities: np.ndarray
    model: Combiner  # fitted on all the samples if `is_whole`, or else on a fold's
    is_whole: bool
    said: np.ndarray | None = None  # the labels, where they need not be the most probable classes


def _fitted(blank: Combiner, samples: Training, state: State | None = None) -> Combiner:
    return blank._adopt({**samples.names(), **(blank._learn(samples) if state is None else state)})


def _labels(model: Combiner, samples: Training) -> np.ndarray | None:
    return None if model._formula().costs is None else prepared(model, samples, "labels").run(samples.source)


def _logs(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, LEAST_PROBABILITY), dtype=np.float64)


class Contest:
    """Each metric is computed once, on the pooled results. A sample that several folds hold out still counts once."""

    def __init__(self, samples: Training, folds: list[Fold], metric: str, options: Parameters) -> None:
        self.samples, self.folds, self.metric, self._options = samples, folds, metric, options
        self._shape = samples.source.members, samples.source.classes
        self._held = np.concatenate([test for _, test in folds])
        self.scored, self._places, self._repeats = np.unique(self._held, return_inverse=True, return_counts=True)
        self._columns = samples.columns[self._held]
        self._weights = samples.weights[self._held] / self._repeats[self._places]
        self._fold_of = np.repeat(np.arange(len(folds)), [len(test) for _, test in folds])
        # Only then is each fold's training set the others' test sets, whose results a second stage can learn from.
        is_rest = all(np.unique(train).size + len(test) == len(samples.columns) for train, test in folds)
        self._is_partition = is_rest and len(folds) > 1 and self._repeats.max() == 1
        self._kept: dict[Combiner, _HeldOut] = {}
        self._blended: np.ndarray | None = None
        # On one thread, in a batch that is large enough to hide the cost of the call.
        size = max(_TIMED_VALUES // math.prod(self._shape), _FEWEST_TIMED)
        self._timed = samples.take(np.arange(size) % len(samples.columns))._replace(threads=1)

    def _blank(self, candidate: Candidate, samples: Training) -> Combiner:
        return candidate.make(samples).set_params(**self._options)

    def _without_folds(self, candidate: Candidate) -> _HeldOut:
        """It learns nothing, so every sample is new to it."""
        model = _fitted(self._blank(candidate, self.samples), self.samples)
        probabilities, said = probabilities_of(model, self.samples), _labels(model, self.samples)
        return _HeldOut(probabilities[self._held], model, True, None if said is None else said[self._held])

    def _fold_by_fold(self, candidate: Candidate) -> _HeldOut:
        probabilities, said = [], []
        for seen, unseen in (map(self.samples.take, fold) for fold in self.folds):
            model = _fitted(self._blank(candidate, seen), seen)
            probabilities.append(probabilities_of(model, unseen))
            if (labels := _labels(model, unseen)) is not None:
                said.append(labels)
        is_all_said = len(said) == len(self.folds)
        return _HeldOut(np.concatenate(probabilities), model, False, np.concatenate(said) if is_all_said else None)

    def _with_its_folds(self, blank: CrossFitted) -> _HeldOut:
        state, probabilities = blank._held_out(self.samples, self.folds)
        return _HeldOut(probabilities[self._held], _fitted(blank, self.samples, state), True)

    def _of_inner(self, combiner: Combiner) -> _HeldOut:
        return self._hold_out(as_candidate("", combiner, self._shape))

    def _each_fold(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Which of the results a second stage may learn from, and which it is then judged on."""
        return ((self._fold_of != k, self._fold_of == k) for k in range(len(self.folds)))

    def _blend(self, blank: Blend, given: Blend) -> _HeldOut:
        parts = [self._of_inner(part) for part in parts_of(given, *self._shape)]
        results, blended = np.stack([part.probabilities for part in parts]), np.empty_like(parts[0].probabilities)
        for seen, unseen in self._each_fold():
            shares = fit_shares(results, self._columns, self._weights * seen)
            blended[unseen] = np.tensordot(shares, results[:, unseen], 1)
        shares = fit_shares(results, self._columns, self._weights)
        model = _fitted(blank, self.samples, {"combiners_": [part.model for part in parts], "shares_": shares})
        return _HeldOut(blended, model, all(part.is_whole for part in parts))

    def _decision(self, blank: Decision, given: Decision) -> _HeldOut:
        metric, inner = label_metric(str(given.metric)), self._of_inner(as_combiner(given.combiner))
        logs, said = _logs(inner.probabilities), np.empty(len(self._held), np.int64)
        for seen, unseen in self._each_fold():
            multipliers = fit_multipliers(logs[seen], self._columns[seen], self._weights[seen], metric)
            said[unseen] = np.argmax(logs[unseen] + np.log(multipliers), axis=1)
        state = {"combiner_": inner.model, "multipliers_": fit_multipliers(logs, self._columns, self._weights, metric)}
        return _HeldOut(inner.probabilities, _fitted(blank, self.samples, state), inner.is_whole, said)

    def _without_nesting(self, origin: Combiner) -> _HeldOut | None:
        """For a combiner whose own fit holds samples out: it takes these folds, and results that are known already."""
        if isinstance(origin, CrossFitted):
            return self._with_its_folds(unfitted(origin).set_params(**self._options))
        if isinstance(origin, Blend) and origin.shares is None and (origin.combiners is None or origin._given()):
            return self._blend(unfitted(origin).set_params(**self._options), origin)
        if isinstance(origin, Decision) and origin.costs is None and origin.metric is not None:
            return self._decision(unfitted(origin).set_params(**self._options), origin)
        return None

    def _hold_out(self, candidate: Candidate) -> _HeldOut:
        if not candidate.parameters:
            return self._without_folds(candidate)
        origin = candidate.origin
        if self._is_partition and isinstance(origin, Combiner):
            found = self._kept.get(origin) or self._without_nesting(origin)
            if found:
                return self._kept.setdefault(origin, found)
        return self._fold_by_fold(candidate)

    def _seconds_per_profile(self, model: Combiner) -> float:
        call, times = prepared(model, self._timed), []
        for _ in range(3):
            start = time.perf_counter()
            call.run(self._timed.source)
            times.append(time.perf_counter() - start)
        return min(times) / len(self._timed.columns)

    def _divergence(self, probabilities: np.ndarray) -> float:
        if self._blended is None:
            return math.nan
        gaps = np.einsum("sj,sj->s", self._blended, _logs(self._blended) - _logs(probabilities))
        return float(np.average(gaps, weights=self._weights))

    def check_metric(self) -> None:
        """Raise if it cannot judge these samples, or every candidate would be skipped for that."""
        guesses = np.broadcast_to(0.5, (len(self._held), self._shape[1]))
        METRICS[self.metric].value(guesses, self._columns)

    def run(self, candidate: Candidate) -> Trial:
        """Under log loss, the first blend that is run is the one that later trials diverge from."""
        probabilities, model, is_whole, said = self._hold_out(candidate)
        if not np.isfinite(probabilities).all():
            raise ValueError("its probabilities were not all finite")
        seconds = self._seconds_per_profile(model)
        if self._blended is None and self.metric == "log_loss" and isinstance(model, Blend):
            self._blended = probabilities
        outcome = Outcome.of(probabilities, self._columns, self._weights, said)
        terms = {
            name: np.bincount(self._places, METRICS[name].terms(outcome)) / self._repeats
            for name in {*ALWAYS_SHOWN, self.metric}
        }
        values = {
            name: float(np.average(own, weights=self.samples.weights[self.scored])) for name, own in terms.items()
        }
        combiner, whole = candidate.make(self.samples), model if is_whole else None
        return Trial(candidate, combiner, values, terms[self.metric], seconds, self._divergence(probabilities), whole)
