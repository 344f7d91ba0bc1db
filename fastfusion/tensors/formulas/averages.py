"""Array formulas."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.input_kinds import InputKind
from fastfusion.tensors.by_member import Array
from fastfusion.tensors.declaration import FIXED, SHARES, Argument, array_formula
from fastfusion.tensors.operations import Operations
from fastfusion.tensors.profile import Logs, Profile, log_average


def _average_supports(d: Profile, shares: Array | None) -> Array | Logs:
    """Each member's softmax gives some class a large support, so normalising alone needs no logarithms."""
    if d.heights_are_logs and (d.wants_logs or not d.values.is_exclusive):
        return Logs(log_average(d.xp, d.logs, shares))
    return d.average(d.supports, shares)


@array_formula("mean")
def _mean_formula(d: Profile) -> Array | Logs:
    return _average_supports(d, d.shares())


def _scaled_if_per_member(weights: ArrayLike, kind: InputKind) -> object:
    return (SHARES if np.ndim(weights) == 1 else FIXED).from_host(weights, kind)


def _can_be_rescaled(xp: Operations, weights: Array, kind: InputKind) -> Array:
    is_finite = xp.abs(weights) < math.inf
    return is_finite & (xp.abs(xp.sum(weights)) > 0) if weights.ndim == 1 else is_finite


@array_formula(
    "weighted_average", weights=Argument(_scaled_if_per_member, is_valid=_can_be_rescaled, training="weights")
)
def _weighted_average_formula(d: Profile, weights: Array) -> Array | Logs:
    xp = d.xp
    if weights.ndim == 3:
        return d.linear(d.supports, weights)
    if weights.ndim == 2:
        return d.average_heights(d.heights, d.spread(weights))
    # Training can bring the sum to 0, and then the members count equally.
    weights = xp.where(xp.abs(xp.sum(weights)) > 0, weights, 1.0)
    weights = weights / xp.sum(weights)
    if d.present is None:
        return _average_supports(d, d.split(weights))
    # Negative weights have no shares to rescale, so under them an absent member's row is filled.
    return _average_supports(d, xp.where(xp.min(weights) < 0, d.spread(weights), d.shares(xp.at_least(weights, 0.0))))
