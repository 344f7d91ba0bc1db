"""Array formulas."""

from __future__ import annotations

import math

import numpy as np

from fastfusion.tensors.by_member import Array
from fastfusion.tensors.declaration import SHARES, Argument, array_formula
from fastfusion.tensors.pools import log_power_mean, pooled
from fastfusion.tensors.profile import Logs, Profile, log_average

_ALPHA = Argument(
    lambda alpha, kind: np.clip(np.float64(alpha), -1e30, 1e30), is_valid=lambda xp, alpha, kind: alpha <= math.inf
)


@array_formula("generalized_mean", alpha=_ALPHA, weights=SHARES)
def _generalized_mean_formula(d: Profile, alpha: Array, weights: Array | None) -> Logs:
    return Logs(log_power_mean(d, d.logs, weights, alpha))


@array_formula("geometric_mean", weights=SHARES)
def _geometric_mean_formula(d: Profile, weights: Array | None) -> Logs:
    shares = d.shares(weights)
    return pooled(d, 1 / d.members if shares is None else shares, None, settles_conflict=False)


@array_formula("harmonic_mean", weights=SHARES)
def _harmonic_mean_formula(d: Profile, weights: Array | None) -> Logs:
    xp, logs, shares = d.xp, d.logs, d.shares(weights)
    is_zero = logs <= -math.inf
    is_vetoed = xp.any_member(is_zero if shares is None else is_zero & (shares > 0))
    return Logs(xp.where(is_vetoed, -math.inf, -log_average(xp, -xp.finite(logs), shares)))
