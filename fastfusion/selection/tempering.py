"""The log pool with one power for all members, which few samples are enough to fit."""

from __future__ import annotations

import math

import numpy as np

from fastfusion.fitting.training import Training, effective_count
from fastfusion.models.fixed import FixedRule
from fastfusion.selection.agreement import scattered_rows

_FLOORS = (1e-1, 1e-2, 1e-3, 1e-6, 1e-15)
_AMPLE_VALUES, _AMPLE_SAMPLES = 2**21, 200  # for two numbers
_POWERS = 1e-2, 1e2  # as multiples of the geometric mean's


def tempered_product(samples: Training) -> FixedRule:
    """The power and the floor with the least log loss."""
    from scipy.optimize import minimize_scalar

    enough = max(_AMPLE_VALUES // (samples.source.members * samples.source.classes), _AMPLE_SAMPLES)
    samples = samples.take(scattered_rows(len(samples.columns), enough))
    logs = samples.source.to_array(samples.omit, logs=True)
    count, members, classes = logs.shape
    shares = samples.weights / samples.weights.sum()
    # As in Platt's scaling, the targets allow for one more mistake, or separable samples would make it certain.
    doubt = 1 / (effective_count(samples.weights.sum(), count) + 2)

    def loss(log_power: float, scores: np.ndarray, expected: float) -> float:
        power = math.exp(log_power)
        return float(np.log(np.exp(power * scores).sum(axis=0)) @ shares - power * expected)

    fits = []
    for floor in _FLOORS:
        floored = np.nan_to_num(np.maximum(logs, math.log(floor)), copy=False)
        scores = np.ascontiguousarray(np.einsum("sij->js", floored)) / members
        scores -= scores.max(axis=0)
        right = scores[samples.columns, np.arange(count)]
        expected = ((1 - doubt) * right + doubt * (scores.sum(axis=0) - right) / (classes - 1)) @ shares
        found = minimize_scalar(loss, bounds=np.log(_POWERS), args=(scores, expected), options={"xatol": 0.01})
        fits.append((found.fun, math.exp(found.x) / members, floor))
    _, power, floor = min(fits)
    return FixedRule("log_pool", weights=np.full(members, power), floor=floor)
