"""The shapes, inputs and timing method that all benchmarks share."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numba import njit, prange

from fastfusion.rules import RULES

SHAPES = {
    "binary": (2_000_000, 5, 2),
    "usual": (400_000, 7, 10),
    "wide": (200_000, 15, 10),
    "many classes": (8_000, 25, 100),
}
DTYPES = ("float32", "float64")


def dirichlet_profiles(shape: tuple[int, ...], dtype: str = "float32") -> np.ndarray:
    """Rows drawn uniformly from the simplex."""
    profiles = np.random.default_rng(0).standard_exponential(shape, dtype)
    profiles /= profiles.sum(axis=-1, keepdims=True)
    return profiles


def labels_for(profiles: np.ndarray) -> np.ndarray:
    return np.random.default_rng(1).integers(profiles.shape[-1], size=len(profiles))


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
