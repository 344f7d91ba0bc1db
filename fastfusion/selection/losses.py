"""Each sample's loss under the three metrics, and how sure a mean of them is."""

from __future__ import annotations

import numpy as np

TITLES = {"error": "error", "log_loss": "log loss", "brier": "Brier score"}
METRICS = tuple(TITLES)
# Without a floor, one veto of a true class would make a log loss infinite. It is the same in both precisions.
LEAST_PROBABILITY = 1e-15


def sample_losses(probabilities: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """(3, n), in the order of METRICS. The Brier score sums over all classes, so it runs from 0 to 2."""
    misses = probabilities.astype(np.float64)
    own = np.arange(len(columns)), columns
    log_loss = -np.log(np.maximum(misses[own], LEAST_PROBABILITY))
    misses[own] -= 1
    return np.stack([probabilities.argmax(axis=1) != columns, log_loss, np.einsum("sj,sj->s", misses, misses)])


def standard_error(values: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Of the weighted mean of independent values."""
    if len(values) < 2:
        return 0.0
    shares = np.full(len(values), 1 / len(values)) if weights is None else weights / weights.sum()
    return float(np.linalg.norm(shares * (values - shares @ values)) * np.sqrt(len(values) / (len(values) - 1)))
