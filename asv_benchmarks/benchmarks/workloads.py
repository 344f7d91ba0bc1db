"""The shapes, inputs and timing method that all benchmarks share."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numba import njit, prange

import fastfusion as ff
from fastfusion.rules import RULES

SHAPES = {
    "binary": (2_000_000, 5, 2),
    "usual": (400_000, 7, 10),
    "wide": (200_000, 15, 10),
    "many classes": (8_000, 25, 100),
}
DTYPES = ("float32", "float64")
FIRST_RESULT = "import numpy, fastfusion; fastfusion.median(numpy.full(({samples}, 7, 10), 0.1, 'float32'))"
FITS_FROM_SUMS = {
    "templates": ff.DecisionTemplates,
    "weights per member": ff.WeightedAverage,
    "weights per class": partial(ff.WeightedAverage, per="class"),
    "weights by accuracy": partial(ff.WeightedAverage, method="accuracy"),
    "lambda-measure": ff.FuzzyIntegral,
    "weights on the whole profile": partial(ff.WeightedAverage, per="profile"),
    "Mahalanobis templates": partial(ff.DecisionTemplates, "mahalanobis"),
}
FITS_BY_SOLVER = {
    "greedy weights": partial(ff.WeightedAverage, method="greedy"),
    "2-additive measure": partial(ff.FuzzyIntegral, measure="2-additive"),
    "full measure": partial(ff.FuzzyIntegral, measure="full"),
    "log pool": ff.LogPool,
    "power pool": ff.PowerPool,
    "log stacker": ff.LogStacker,
    "logistic stacker": ff.LogisticStacker,
    "temperatures": ff.TemperatureScaling,
    "calibration": partial(ff.Calibrated, "mean", where="both"),
    "thresholds": partial(ff.Decision, "mean", metric="f1"),
    "cascade": partial(ff.Cascade, "mean"),
    "blend": ff.Blend,
    "AutoFusion": ff.AutoFusion,
}


def dirichlet_profiles(shape: tuple[int, ...], dtype: str = "float32") -> np.ndarray:
    """Rows drawn uniformly from the simplex."""
    profiles = np.random.default_rng(0).standard_exponential(shape, dtype)
    profiles /= profiles.sum(axis=-1, keepdims=True)
    return profiles


def labelled_ensemble(shape: tuple[int, int, int]) -> tuple[np.ndarray, np.ndarray]:
    """float32 profiles and labels. Members differ in skill and share part of their noise, as real ones do."""
    count, members, classes = shape
    random = np.random.default_rng(1)
    labels, logits = random.integers(classes, size=count), random.standard_normal(shape, np.float32)
    logits += random.standard_normal((count, 1, classes), np.float32)
    logits[np.arange(count), :, labels] += np.linspace(2, 4, members, dtype=np.float32)
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=-1, keepdims=True)
    return logits, labels


def parameters_of(rule: str, profiles: np.ndarray) -> dict[str, Any]:
    return RULES[rule].example(*profiles.shape[-2:], np.random.default_rng(2))


def call_of(rule: str, profiles: np.ndarray, **keywords: Any) -> Callable[[], np.ndarray]:
    """The public function with its example parameters, value checks on, and `out` given."""
    function, keywords = RULES[rule].function, {**parameters_of(rule, profiles), **keywords}
    out = np.empty(profiles.shape[:-2] + profiles.shape[-1:], profiles.dtype)
    return lambda: function(profiles, out=out, member_axis=-2, **keywords)


@njit(parallel=True, fastmath=True)
def _sum(values: np.ndarray) -> float:
    total = values.dtype.type(0)
    for i in prange(values.size):
        total += values[i]
    return total


def one_read(profiles: np.ndarray) -> Callable[[], float]:
    """The unit of speed: a parallel, vectorised sum of the same input."""
    return lambda: _sum(profiles.reshape(-1))


def best_times(calls: Mapping[Any, Callable[[], Any]], rounds: int = 7, pause: float = 0) -> dict[Any, float]:
    """Each call's best seconds, warm, taken in turn so that a noisy moment does not fall on one alone."""
    best = dict.fromkeys(calls, np.inf)
    for call in calls.values():
        call()
    for _ in range(rounds):
        for name, call in calls.items():
            if pause:  # idle threads of the library before spin for a while
                time.sleep(pause)
                call()
            start = time.perf_counter()
            call()
            best[name] = min(best[name], time.perf_counter() - start)
    return best
