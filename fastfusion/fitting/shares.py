"""The shares of a blend's parts."""

from __future__ import annotations

import numpy as np

from fastfusion.fitting.solvers import minimise, warn_unless
from fastfusion.fitting.training import effective_count

_PULL = 2.0  # the penalty is -2 · mean log share, so no part's share reaches 0


def fit_shares(out_of_fold: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mixture of probabilities (parts, n, c) with the least penalised log loss. NaN rows are left out."""
    right = np.asarray(out_of_fold[:, np.arange(len(columns)), columns], np.float64)
    likeliest = right.max(axis=0)
    kept = (likeliest > 0) & (weights > 0)  # where every part rules the truth out, no shares change the loss
    parts = len(right)
    if not kept.any():
        return np.full(parts, 1 / parts)
    right, weights = right[:, kept] / likeliest[kept], weights[kept]
    pull, weights = _PULL / effective_count(weights.sum(), len(weights)), weights / weights.sum()

    def shares_at(point: np.ndarray) -> np.ndarray:
        return np.exp(point) / np.exp(point).sum()

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        shares = shares_at(point)
        mixed = shares @ right
        credit = shares * (right @ (weights / mixed)) + pull / parts
        return -np.log(mixed) @ weights - pull * np.log(shares).mean(), (1 + pull) * shares - credit

    widest = np.full(parts, 30.0)
    found = minimise(loss, np.zeros(parts), bounds=(-widest, widest), tolerance=1e-14)
    warn_unless(found.converged, "a blend's shares")
    return shares_at(found.point)
