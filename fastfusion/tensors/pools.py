"""Products and power means in logarithms, which the array formulas of several families share."""

from __future__ import annotations

import math

from fastfusion.tensors.by_member import Array
from fastfusion.tensors.profile import LARGEST_EXPONENT, Logs, Profile

_LARGEST_ALPHA = 1e18  # Beyond it, a power mean equals its limit to every digit.
_MOST_ADDED_PLAINLY = 16
_DEEPEST_LOG = -(2.0**22) * math.log(2)  # As in the kernels, a factor below this is a veto.


def biased(result: Logs, bias: Array | None) -> Logs:
    return result if bias is None else Logs(result.values + bias, result.are_finite)


def pooled(
    d: Profile,
    powers: Array | float | None,
    log_floor: Array | None,
    logs: Array | None = None,
    settles_conflict: bool = True,
) -> Logs:
    """Σ_i powers[i] max(logs[i], log_floor). By default the logarithms are the members', and the powers are all 1.

    A zero vetoes its class. If the result is to be normalised and the rule `settles_conflict`, the classes with the
    least power on zeros share the mass by the product of their other supports.
    """
    xp = d.xp
    has_zeros = d.values.has_zeros or logs is not None
    settles_conflict = settles_conflict and d.normalises and has_zeros
    if logs is None:
        is_relative = d.normalises and log_floor is None and not settles_conflict
        logs = d.values.relative_logs() if is_relative else d.logs
    if log_floor is not None:
        logs = xp.at_least(logs, log_floor)
    terms = xp.finite(logs) if has_zeros else logs
    total = _sum_of_logs(d, terms if powers is None else terms * powers)
    if not has_zeros:
        return Logs(total, are_finite=True)
    is_zero = xp.indicator(logs <= -math.inf)
    vetoes = xp.detached(xp.sum_members(is_zero if powers is None else is_zero * powers))
    if not settles_conflict:
        return Logs(xp.where(vetoes > 0, -math.inf, total))
    fewest = xp.min(vetoes)
    # The allowance for rounding makes the powers 0.1 and 0.2 together tie with 0.3.
    return Logs(xp.where(vetoes > fewest + xp.abs(fewest) * 2.0**-21, -math.inf, total))


def _sum_of_logs(d: Profile, terms: Array) -> Array:
    """A long sum would lose float32's digits. So its terms are split, and the coarse parts add up exactly."""
    xp = d.xp
    if d.members <= _MOST_ADDED_PLAINLY or not xp.is_single:
        return xp.sum_members(terms)
    coarse = xp.floor(xp.detached(terms) * 64 + 0.5) / 64
    total = xp.sum_members(coarse)
    return (total - xp.max(total) if d.normalises else total) + xp.sum_members(terms - coarse)


def log_power_mean(
    d: Profile, logs: Array, weights: Array | None, alpha: Array, settles_conflict: bool = False
) -> Array:
    """The logarithm of (Σ_i w[i] exp(α logs[i]))^(1/α), for any α, with a gradient to α as well.

    A small α would magnify the rounding of zeros' powers. So this is the mean of the positive supports, times the
    weight that those hold, to the power 1/α. With `settles_conflict`, zeros act at α = 0 as they do in a product.
    """
    xp = d.xp
    alpha = xp.at_most(xp.at_least(alpha, -_LARGEST_ALPHA), _LARGEST_ALPHA)
    shares = d.shares(weights)
    shares = 1 / d.members if shares is None else shares
    is_positive = xp.indicator(logs > -math.inf)
    held, lost = xp.sum_members(is_positive * shares), xp.sum_members((1 - is_positive) * shares)
    safe_held = xp.where(held > 0, held, 1.0)
    means = _log_mean_of_positives(d, xp.finite(logs), is_positive * shares / safe_held, alpha)

    log_held = xp.where(lost < 0.5, xp.log1p(-xp.at_most(lost, 0.5)), xp.guarded_log(held))
    if d.normalises:
        log_held = xp.centred(log_held)
    loss = xp.scaled(log_held, 1 / xp.at_least(alpha, 1e-15 if xp.is_single else 1e-100))
    if settles_conflict:
        means = xp.where(xp.abs(alpha) > 0, means, means * held)
        is_vetoed = ((alpha < 0) & (lost > 0)) | ((xp.abs(alpha) > 0) & (held <= 0))
    else:
        is_vetoed = ((alpha <= 0) & (lost > 0)) | (held <= 0)
    return xp.where(is_vetoed | (loss < _DEEPEST_LOG), -math.inf, means + xp.where(alpha > 0, loss, 0.0))


def _log_mean_of_positives(d: Profile, logs: Array, shares: Array, alpha: Array) -> Array:
    """The logarithms are finite, and each class's shares sum to 1 or are all 0."""
    xp = d.xp
    # Relative to the member with the largest power, no power overflows and not all of them underflow.
    sign = 1 - 2 * xp.indicator(alpha < 0)
    top = xp.max_members(xp.where(shares > 0, xp.detached(logs) * sign, -math.inf))
    base = xp.where(top > -math.inf, top, 0.0) * sign
    gaps = logs - base
    exponents = xp.at_most(gaps * alpha, LARGEST_EXPONENT)
    total, shortfall = xp.sum_members(xp.exp(exponents) * shares), xp.sum_members(xp.expm1(exponents) * shares)
    log_total = xp.where(
        total > 0.5, xp.log1p(xp.at_least(shortfall, -0.75)), xp.guarded_log(xp.where(total > 0, total, 1.0))
    )
    # Near α = 0 that quotient, and its gradient, have lost their digits. Two terms of its series have not.
    bounded = xp.at_most(xp.abs(gaps), 1e12)
    mean, mean_square = xp.sum_members(gaps * shares), xp.sum_members(bounded * bounded * shares)
    is_small = xp.detached(mean_square * alpha * alpha) < (1e-6 if xp.is_single else 1e-12)
    size = xp.at_most(xp.abs(mean), 1e12)
    series = mean + (mean_square - size * size) * xp.where(is_small, alpha / 2, 0.0)
    return base + xp.where(is_small, series, log_total / xp.where(is_small, 1.0, alpha))
