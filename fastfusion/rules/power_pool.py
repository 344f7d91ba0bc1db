"""The power pool: a generalized mean, raised to a power and given a bias."""

from __future__ import annotations

import math

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import ArrayLike

from fastfusion.engine.recipe import Recipe, Setting
from fastfusion.engine.runtime.compiler import inlined
from fastfusion.engine.simd.lanes import (
    any_lane,
    fma,
    full_like,
    lanewise,
    narrow,
    returning,
    single_precision,
    vmax,
    vmin,
    where,
    widen,
)
from fastfusion.engine.simd.maths import (
    LN2,
    exp2_minus_1,
    exp2_parts,
    log2,
    log2_1p,
    log2_parts,
    nearest,
    power_of_two,
    wide_log2,
)
from fastfusion.engine.simd.memory import LanesPointer, advance, as_wide, zeros_at
from fastfusion.engine.simd.vector import Vector
from fastfusion.engine.stages.tile import Tile, kernel
from fastfusion.inputs.arrays import FLOAT32, FLOAT64
from fastfusion.inputs.checks import number, one_each, positive_number
from fastfusion.rules.declaration import PER_CLASS, PER_MEMBER, declare
from fastfusion.rules.parameters import relative_weights

_MOST_BETA, _DEEPEST_EXPONENT = 10_000, 2.0**22  # exponents are whole numbers held in float32
_MOST_EPSILON = 1e6
_AS_ZERO, _AS_INFINITE = 1e-200, 1e30  # beyond these α, the mean equals its limit to every digit
_POWER_OF_ZERO = 1e300  # under a negative α


@inlined
def _shares(tile: Tile) -> LanesPointer:
    """The weights of the members present, summing to 1. They are in float64, since β magnifies their rounding.

    doubles: α, β, ε, then the weights.
    """
    shares, total = as_wide(tile.spare, tile.spare), zeros_at(tile.by_class)
    for i in range(tile.members):
        shares[i] = widen(tile.weights[i]) * tile.doubles[3 + i]
        total += shares[i]
    scale = 1 / total
    for i in range(tile.members):
        shares[i] *= scale
    return shares


@lanewise
def _coarse_exp2(x: Vector) -> Vector:
    """2^x in float64, for |x| below 1000. Only its distance from a power of 2 is rounded to float32."""
    whole = nearest(x)
    power, rest = power_of_two(whole), exp2_minus_1((x - whole).convert("fptrunc", ir.FloatType()))
    return fma(rest.convert("fpext", x.element), power, power)


@kernel
def _power_pool(tile: Tile) -> int:
    """For float32, whose powers cannot overflow in float64."""
    alpha, root, shares, like = tile.doubles[0], tile.doubles[1] / tile.doubles[0], _shares(tile), zeros_at(tile.fused)
    logs, of_zero = advance(shares, tile.members), 0.0 if alpha > 0 else _POWER_OF_ZERO
    for j in range(tile.columns):
        for i in range(tile.members):  # on its own, since the processor overlaps the steps of short loops only
            logs[i] = wide_log2(tile.supports[i * tile.stride + j] + tile.numbers[0]) * alpha
        total = zeros_at(shares)
        for i in range(tile.members):
            power = _coarse_exp2(logs[i])
            if tile.numbers[0] == 0:
                power = where(tile.supports[i * tile.stride + j] > 0, power, of_zero)
            total = fma(power, shares[i], total)
        is_veto = (total == 0) | (total > _POWER_OF_ZERO * 1e-50)
        score = where(is_veto, 0, fma(log2(total), root, tile.by_class[j]))
        mantissa, whole = exp2_parts(score)
        tile.fused[j], tile.exponents[j] = narrow(mantissa, like), narrow(whole, like)
        tile.vetoes[j] = where(is_veto, full_like(like, 1), 0)
    return 0


@lanewise
def _log2_near_1(x: Vector, shortfall: Vector) -> Vector:
    """log2 x, where `shortfall` is x - 1, summed on its own so that it keeps its digits."""
    return where(shortfall > -0.25, log2_1p(shortfall), log2(x))


@returning(lambda lanes: types.UniTuple(lanes, 2))
def _exp2_and_less_1(x: Vector) -> tuple[Vector, Vector]:
    """2^x and 2^x - 1, for x from -1000 to 0."""
    whole = nearest(x)
    power, rest = power_of_two(whole), exp2_minus_1(x - whole)
    return fma(rest, power, power), fma(rest, power, power - 1)


@kernel
def _careful_power_pool(tile: Tile) -> int:
    """In float64, for any α: the mean of the positive supports, times (their weight)^(1/α)."""
    alpha, beta, shares, like = tile.doubles[0], tile.doubles[1], _shares(tile), zeros_at(tile.fused)
    exponents, zero, sign = advance(shares, tile.members), zeros_at(shares), 1.0 if alpha > 0 else -1.0
    rests, coarse_beta = advance(exponents, tile.members), math.floor(beta * 2**20) / 2**20
    for j in range(tile.columns):
        # Taken relative to the largest power, none overflows and not all underflow. A logarithm stays in two parts,
        # since β magnifies the rounding of their sum.
        top, exponent, rest = full_like(zero, -math.inf), zero, zero
        for i in range(tile.members):
            value = widen(tile.supports[i * tile.stride + j]) + tile.doubles[2]
            own, rests[i] = log2_parts(value)
            counts, height = (value > 0) & (shares[i] > 0), (own + rests[i]) * sign
            is_top, exponents[i] = counts & (height > top), where(counts, own, -math.inf)
            top, exponent, rest = (
                where(is_top, height, top),
                where(is_top, own, exponent),
                where(is_top, rests[i], rest),
            )
        total = shortfall = held = lost = zero
        for i in range(tile.members):
            share = where(exponents[i] > -math.inf, shares[i], 0)
            gap = ((exponents[i] - exponent) + (rests[i] - rest)) * alpha
            power, less_1 = _exp2_and_less_1(where(share > 0, vmax(vmin(gap, 0), -1000), 0))
            total, shortfall = fma(share, power, total), fma(share, less_1, shortfall)
            held, lost = held + share, lost + (shares[i] - share)
        is_zero = held == 0 if alpha > 0 else lost > 0
        rest = fma(_log2_near_1(total / held, shortfall / held), 1 / alpha, rest)
        exact = where(is_zero, 0, exponent * coarse_beta)
        if alpha == _AS_ZERO:  # as in a product, a 0 keeps its weight
            exact, rest, exponent = where(lost > 0, exact * held, exact), rest * held, exponent * held
        small = fma(rest, beta, fma(exponent, beta - coarse_beta, tile.by_class[j]))
        mantissa, whole = exp2_parts(where(is_zero, 0, small + (exact - nearest(exact))))
        whole += nearest(exact)
        vetoes = zero
        if any_lane(lost > 0):
            loss = where(is_zero, 0, _log2_near_1(held, 0 - lost) * (beta / alpha))
            is_veto = loss < -_DEEPEST_EXPONENT
            factor, more = exp2_parts(where(is_veto, 0, loss))
            mantissa, whole = mantissa * factor, whole + more
            vetoes = where(is_zero, 2, where(is_veto, single_precision(vmax(lost, 1e-37)), zero))
        tile.fused[j], tile.exponents[j], tile.vetoes[j] = (
            narrow(mantissa, like),
            narrow(whole, like),
            narrow(vetoes, like),
        )
    return 0


def _suits_float32(alpha: float, beta: float, epsilon: float, weights: np.ndarray) -> bool:
    """Whether `_power_pool` stays in range, and within the promised error once β has magnified its rounding."""
    if not 1e-6 <= abs(alpha) <= 5 or 0 < epsilon < 1e-30 or weights[weights > 0].min() < 1e-30:
        return False
    deepest = abs(math.log2(epsilon)) + 1 if epsilon else 150
    return beta * (1 + min(0.5 / abs(alpha), deepest)) <= 64


@declare(
    lambda members, classes, rng: {"weights": rng.uniform(0.1, 1, members), "alpha": 0.5, "beta": 2.0, "epsilon": 1e-3},
    ({"alpha": 0.0},),
    normalize=True,
    weights=PER_MEMBER,
    bias=PER_CLASS,
)
def power_pool(
    setting: Setting,
    weights: ArrayLike,
    *,
    alpha: float,
    beta: float = 1.0,
    bias: ArrayLike | None = None,
    epsilon: float = 0.0,
) -> Recipe:
    """A generalized mean, raised to a power and given a bias; always normalised. `PowerPool` fits it.

    μ[j] ∝ exp(bias[j]) (Σ_i w[i] (d[i, j] + ε)^α)^(β/α). It holds the mean (α = β = 1), the geometric mean
    (α = 0, β = 1) and the product (α = 0, β = L).

    Parameters
    ----------
    weights : array (L,)
        Non-negative, and rescaled to sum to 1.
    alpha : float
        The optimism, as in `generalized_mean`.
    beta : float
        Positive, and at most 10,000. Above 1 it sharpens the result.
    bias : array (c,), optional
    epsilon : float
        Added to every support, so that one zero cannot veto a class.

    Examples
    --------
    >>> ff.power_pool([[0.5, 0.5], [0.0, 1.0]], [1, 1], alpha=1, beta=2)
    array([0.1, 0.9])
    """
    alpha, beta = number(alpha, "alpha"), number(positive_number(beta, "beta"), "beta", 0, _MOST_BETA)
    alpha = math.copysign(min(abs(alpha), _AS_INFINITE), alpha) if abs(alpha) > _AS_ZERO else _AS_ZERO
    epsilon = number(epsilon, "epsilon", 0, _MOST_EPSILON)
    weights = relative_weights(weights, setting._replace(dtype=FLOAT64), magnified=True)
    bias = np.zeros(setting.classes) if bias is None else one_each(bias, "bias", setting.classes, "class")
    is_quick = setting.dtype == FLOAT32 and _suits_float32(alpha, beta, epsilon, weights)
    return Recipe(
        _power_pool if is_quick else _careful_power_pool,
        40 if is_quick else 120,
        weights=weights > 0,
        numbers=np.array([epsilon]),
        # Members with no weight get a say only where nobody else is present, and then an equal one.
        doubles=np.append([alpha, beta, epsilon], np.where(weights > 0, weights, 1)),
        by_class=np.maximum(bias / 2 - bias.max() / 2, -1e300)[None] * (2 / LN2),
        spare=6 * setting.members,
        scaled=True,
    )
