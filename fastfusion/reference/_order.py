"""Rules on each class's sorted supports."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ._batch import Batch, Calculation, Logs, PresentRows
from ._parameters import member_weights, shares
from ._reading import Array
from ._twin import twin


@twin()
def minimum(batch: Batch) -> Calculation:
    """μ[j] = the smallest of d[:, j]. The twin of `fastfusion.minimum`."""
    return lambda rows: rows.result(rows.values.min(axis=1))


@twin()
def maximum(batch: Batch) -> Calculation:
    """μ[j] = the largest of d[:, j]. The twin of `fastfusion.maximum`."""
    return lambda rows: rows.result(rows.values.max(axis=1))


def _middle(rows: PresentRows, dropped: int) -> Array | Logs:
    """The mean without so many values at each end, or without as many as leave one."""
    m = len(rows.present)
    t = min(dropped, (m - 1) // 2)
    return rows.average(np.sort(rows.values, axis=1)[:, t : m - t])


@twin()
def median(batch: Batch) -> Calculation:
    """μ[j] = the middle value of d[:, j], or the mean of the middle two. The twin of `fastfusion.median`."""
    return lambda rows: _middle(rows, len(rows.present))


def _dropped(trim: float, n_members: int) -> int:
    if isinstance(trim, int | np.integer):
        return int(trim)
    # The nudge counts 0.29 * 100, which is 28.999999999999996, as 29.
    return math.floor(float(str(trim)) * n_members + 1e-9)


@twin()
def trimmed_mean(batch: Batch, trim: float = 1) -> Calculation:
    """μ[j] = the mean of d[:, j] without its t smallest and t largest values.

    An int `trim` is t, and a float is a fraction of the members. The twin of `fastfusion.trimmed_mean`.
    """
    if not 0 <= trim < math.inf or 2 * _dropped(trim, batch.n_members) >= batch.n_members:
        raise ValueError(f"trim must not be negative, and must leave one of {batch.n_members} members")
    return lambda rows: _middle(rows, _dropped(trim, len(rows.present)))


def _stretched(b: Array, m: int) -> Array:
    """Q(k/m) − Q((k−1)/m) for k = 1 to m, where Q is linear through the running sums of b."""
    # On a line of L·m steps, b[i] is spread over m steps and rank k gathers L of them. Unlike a
    # difference of two values of Q, this leaves a weight that should be zero exactly zero.
    L = len(b)
    return b if m == L else np.repeat(b / m, m).reshape(m, L).sum(axis=1)


@twin()
def owa(batch: Batch, weights: ArrayLike) -> Calculation:
    """μ[j] = Σ_k b[k] · (the k-th largest of d[:, j]). The twin of `fastfusion.owa`."""
    # These weigh ranks, which have no names.
    b = shares(member_weights(weights, replace(batch, names=None)))
    return lambda rows: rows.average(np.sort(rows.values, axis=1)[:, ::-1], _stretched(b, len(rows.present))[:, None])
