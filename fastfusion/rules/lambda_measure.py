"""Sugeno's λ-measure: its root, its table, and its indices in closed form."""

from __future__ import annotations

import math

import numpy as np

from fastfusion.engine.runtime.compiler import JIT_DISABLED
from fastfusion.engine.runtime.tasks import address_of, task
from fastfusion.engine.runtime.threads import run_task
from fastfusion.engine.simd.memory import LanesPointer, advance, as_doubles
from fastfusion.inputs.arrays import FLOAT64

_ROW_BITS = 10


def excess(lam: float, densities: np.ndarray) -> float:
    """g(all) - 1. It rises with λ and, unlike the usual polynomial, has no false root at 0."""
    if lam == 0:
        return math.fsum(densities) - 1
    with np.errstate(all="ignore"):
        return float(np.expm1(np.log1p(lam * densities).sum()) / lam - 1)


def solve(densities: np.ndarray) -> float:
    surplus = excess(0, densities)
    if abs(surplus) <= np.finfo(float).eps and (densities.max() == 1 or np.count_nonzero(densities) > 1):
        return 0.0
    if surplus > 0 and excess(-1, densities) >= 0:
        return -1.0
    if np.count_nonzero(densities) < 2:
        raise ValueError(
            f"the densities {densities.tolist()} admit no λ-measure; at least two must be positive, or one be 1"
        )
    low, high = (-1.0, 0.0) if surplus > 0 else (0.0, 1.0)
    while excess(high, densities) < 0:
        low, high = high, 2 * high
    if not math.isfinite(excess(high, densities)):
        raise ValueError("the densities are so small that λ overflows; scale them up")

    from scipy.optimize import brentq

    return brentq(excess, low, high, (densities,), xtol=1e-300, rtol=4 * np.finfo(float).eps, maxiter=2000)


def _table_by_doubling(densities: np.ndarray, lam: float) -> np.ndarray:
    table = np.zeros(1)
    for density in densities:
        table = np.append(table, table * (1 + lam * density) + density)
    return table


@task
def fill_rows(scratch: LanesPointer, start: int, stop: int, head: int, length: int, lows: int, out: int) -> int:
    # head: λ, then the worth of each subset of the high members
    lam, low = as_doubles(head)[0], as_doubles(lows)
    for r in range(start, stop):
        high, row = as_doubles(head)[1 + r], advance(as_doubles(out), r * length)
        for k in range(length):
            worth = high + low[k] * (1 + lam * high)
            row[k] = worth if worth < 1 else 1.0
    return 0


def table(densities: np.ndarray, lam: float) -> np.ndarray:
    """A subset's worth follows from that of its low and its high members, so rows are independent."""
    if JIT_DISABLED or len(densities) <= _ROW_BITS:
        values = np.minimum(_table_by_doubling(densities, lam), 1)
    else:
        lows = _table_by_doubling(densities[:_ROW_BITS], lam)
        head = np.append(lam, _table_by_doubling(densities[_ROW_BITS:], lam))
        values = np.empty(2 ** len(densities))
        arguments = address_of(head), len(lows), address_of(lows), address_of(values)
        run_task(fill_rows.address(FLOAT64), arguments, len(head) - 1, len(lows), 0, None)
    values[-1] = 1
    return values


def _integrands(densities: np.ndarray, lam: float) -> tuple[np.ndarray, np.ndarray]:
    """Both indices integrate Π_k (1 + λ g_k t) over [0, 1], less some members' factors.

    That is a polynomial, so Gauss-Legendre quadrature is exact.
    """
    nodes, weights = np.polynomial.legendre.leggauss(len(densities) // 2 + 1)
    factors = 1 + lam * np.outer(densities, (nodes + 1) / 2)
    return densities[:, None] / factors, factors.prod(axis=0) * weights / 2


def shapley(densities: np.ndarray, lam: float) -> np.ndarray:
    by_member, common = _integrands(densities, lam)
    return by_member @ common


def interaction(densities: np.ndarray, lam: float) -> np.ndarray:
    by_member, common = _integrands(densities, lam)
    upper = np.triu(lam * (by_member * common) @ by_member.T, 1)
    return upper + upper.T
