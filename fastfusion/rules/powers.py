"""The generalized mean, and the geometric and harmonic means that it includes."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Unpack

from fastfusion.engine.recipe import Recipe, Setting
from fastfusion.engine.simd.lanes import fma, narrow, vmax, vmin, where, widen
from fastfusion.engine.simd.maths import exp2, exp2_at_most_1, exp2_parts, ldexp, log2, nearest, wide_log2
from fastfusion.engine.simd.memory import zeros_at
from fastfusion.engine.simd.vector import Vector
from fastfusion.engine.stages.plan import FILL_ONE
from fastfusion.engine.stages.tile import Tile, count_present, kernel, total_weight
from fastfusion.inputs.checks import number
from fastfusion.rules.averages import prepare_mean
from fastfusion.rules.columns import folding
from fastfusion.rules.declaration import PER_MEMBER, Options, declare
from fastfusion.rules.log_domain import pool_of_logits
from fastfusion.rules.order import greatest_weighted, least_weighted, prepare_maximum, prepare_minimum
from fastfusion.rules.parameters import relative_weights
from fastfusion.rules.power_pool import ALPHA, AS_INFINITE, AS_ZERO, exact_power_mean
from fastfusion.rules.products import MOST_MEMBERS, multiply_supports
from fastfusion.rules.signatures import ArrayT, ByName, ProfilesOf
from fastfusion.tensors.by_member import Array
from fastfusion.tensors.declaration import SHARES, array_formula
from fastfusion.tensors.pools import log_power_mean, pooled
from fastfusion.tensors.profile import Logs, Profile, log_average

# Below this |α|, taking the root would magnify the rounding of a plain sum of powers too much.
_SMALL_ALPHA = 0.25
_SMALL_WEIGHT = 1e-4  # relative to the largest; the root of a smaller one could underflow
_NEGLIGIBLE_EXPONENT = -100
_SHRINK = 2.0**-80  # makes a weight so small that it can be divided by a denormal support


@kernel
def _power_mean(tile: Tile) -> int:
    # In several short passes: the processor cannot overlap the steps of one long one, which takes half as long again.
    alpha, size, root = tile.numbers[0], tile.numbers[1], tile.numbers[2]
    values, bases, logs = tile.supports, tile.fused, tile.exponents
    for j in range(tile.columns):
        # Relative to the support with the largest power, no power overflows and not all underflow.
        base = bases[j] = greatest_weighted(tile, j) if alpha > 0 else least_weighted(tile, j)
        for i in range(tile.members):
            value = values[i * tile.stride + j]
            values[i * tile.stride + j] = where(value == base, 1, vmin(value, base) / vmax(value, base))
    for j in range(tile.columns):
        for i in range(tile.members):
            ratio = values[i * tile.stride + j]
            values[i * tile.stride + j] = where(ratio > 0, log2(ratio) * size, _NEGLIGIBLE_EXPONENT)
    for j in range(tile.columns):
        total = zeros_at(values)
        for i in range(tile.members):
            total = fma(tile.weights[i], exp2_at_most_1(values[i * tile.stride + j]), total)
        logs[j] = total / total_weight(tile)
    for j in range(tile.columns):
        logs[j] = log2(logs[j]) * root
    for j in range(tile.columns):
        tile.fused[j] = vmin(bases[j] * exp2(logs[j]), 1)
    return 0


@kernel
def _geometric_mean(tile: Tile) -> int:
    for j in range(tile.columns):
        total = weight = zeros_at(tile.by_class)
        for i in range(tile.members):
            total = fma(widen(tile.weights[i]), wide_log2(tile.supports[i * tile.stride + j]), total)
            weight += widen(tile.weights[i])
        least = least_weighted(tile, j)
        tile.fused[j] = where(least > 0, narrow(exp2(total / weight), least), 0)
    return 0


@kernel
def _root_of_product(tile: Tile) -> int:
    """The geometric mean under equal weights, with one logarithm for a column, not one for each support."""
    count = vmax(count_present(tile), 1)
    share = 1 / count
    for j in range(tile.columns):
        multiply_supports(tile, j)
    for j in range(tile.columns):
        whole = nearest(tile.exponents[j] * share)
        tile.fused[j], tile.exponents[j] = ((tile.exponents[j] - whole * count) + log2(tile.fused[j])) * share, whole
    for j in range(tile.columns):
        mantissa, more = exp2_parts(tile.fused[j])
        tile.fused[j] = where(tile.vetoes[j] > 0, 0, vmin(ldexp(mantissa, tile.exponents[j] + more), 1))
    return 0


def _add_reciprocal(total: Vector, weight: Vector, support: Vector) -> Vector:
    return where(weight > 0, total + weight * _SHRINK / support, total)


_HARMONIC_MEAN = folding("harmonic_mean", 0, _add_reciprocal, lambda total, whole: vmin(whole * _SHRINK / total, 1), 4)


def _prepare(setting: Setting, alpha: float, weights: ArrayLike | None) -> Recipe:
    alpha = number(alpha, "alpha")
    weights = relative_weights(weights, setting, magnified=alpha not in (0, 1, math.inf, -math.inf))
    if alpha == 1:
        return prepare_mean(setting, weights)
    # A member with any weight at all can veto, so none may round to 0.
    weights = np.where(weights > 0, np.maximum(weights, np.finfo(setting.dtype).tiny), 0)
    if abs(alpha) > AS_INFINITE:
        return (prepare_maximum if alpha > 0 else prepare_minimum)(setting, weights)
    if abs(alpha) < AS_ZERO and setting.from_logits:
        return pool_of_logits(setting, weights / weights.sum(), rescale=True, is_mean=True)
    if abs(alpha) < AS_ZERO and weights.min() == 1 and setting.members <= MOST_MEMBERS:
        return Recipe(_root_of_product, cost=4, fill=FILL_ONE)
    if abs(alpha) < AS_ZERO:
        return Recipe(_geometric_mean, cost=12, weights=weights)
    is_delicate = abs(alpha) < _SMALL_ALPHA or weights[weights > 0].min() < _SMALL_WEIGHT
    # A root would magnify what the softmax rounds to 0, which a logarithm of the result would show.
    if is_delicate or (abs(alpha) < 1 and setting.from_logits and setting.wants_logs):
        return exact_power_mean(setting, weights, alpha)
    if alpha == -1:
        return _HARMONIC_MEAN._replace(weights=weights)
    numbers = np.array([alpha, abs(alpha), 1 / alpha])
    return Recipe(_power_mean, cost=20, weights=weights, numbers=numbers, scales_with_input=True)


@declare(
    _prepare,
    lambda members, classes, rng: {"alpha": 2.5},
    variants=({"alpha": 0, "weights": [1, 2]}, *({"alpha": alpha} for alpha in (0.1, 0, 1, -1, math.inf, -math.inf))),
    weights=PER_MEMBER,
)
def generalized_mean(
    profiles: ProfilesOf[ArrayT], alpha: float, *, weights: ByName | None = None, **options: Unpack[Options]
) -> ArrayT:
    """The power mean, whose optimism runs from the minimum to the maximum.

    μ[j] = (Σ_i w[i] d[i, j]^α)^(1/α). For α ≤ 0 a zero gives 0, unless its weight is zero.

    Parameters
    ----------
    alpha : float
        -inf gives the minimum, -1 the harmonic mean, 0 the geometric mean, 1 the mean and inf the maximum.
    weights : array (L,), optional
        Non-negative, and rescaled to sum to 1. Equal by default.

    Examples
    --------
    >>> ff.generalized_mean([[0.1], [0.7]], alpha=2)
    array([0.5])
    """


@declare(partial(_prepare, alpha=0), variants=({"weights": [1, 2]},), weights=PER_MEMBER)
def geometric_mean(
    profiles: ProfilesOf[ArrayT], *, weights: ByName | None = None, **options: Unpack[Options]
) -> ArrayT:
    """The geometric mean, Π_i d[i, j]^w[i]: the generalized mean at α = 0.

    Parameters
    ----------
    weights : array (L,), optional
        Non-negative, and rescaled to sum to 1. Equal by default.

    Examples
    --------
    >>> ff.geometric_mean([[0.2], [0.8]])
    array([0.4])
    """


@declare(partial(_prepare, alpha=-1), weights=PER_MEMBER)
def harmonic_mean(profiles: ProfilesOf[ArrayT], *, weights: ByName | None = None, **options: Unpack[Options]) -> ArrayT:
    """The harmonic mean, 1 / Σ_i (w[i] / d[i, j]): the generalized mean at α = -1.

    Parameters
    ----------
    weights : array (L,), optional
        Non-negative, and rescaled to sum to 1. Equal by default.

    Examples
    --------
    >>> ff.harmonic_mean([[0.2], [0.8]])
    array([0.32])
    """


# The same in PyTorch, JAX, CuPy and ONNX


@array_formula("generalized_mean", alpha=ALPHA, weights=SHARES)
def _generalized_mean_formula(d: Profile, alpha: Array, weights: Array | None) -> Logs:
    return Logs(log_power_mean(d, d.logs, weights, alpha))


@array_formula("geometric_mean", adds_logits=True, weights=SHARES)
def _geometric_mean_formula(d: Profile, weights: Array | None) -> Logs:
    shares = d.shares(weights)
    return pooled(d, 1 / d.members if shares is None else shares, None, settles_conflict=False)


@array_formula("harmonic_mean", weights=SHARES)
def _harmonic_mean_formula(d: Profile, weights: Array | None) -> Logs:
    xp, logs, shares = d.xp, d.logs, d.shares(weights)
    is_zero = logs <= -math.inf
    is_vetoed = xp.any_member(is_zero if shares is None else is_zero & (shares > 0))
    return Logs(xp.where(is_vetoed, -math.inf, -log_average(xp, -xp.finite(logs), shares)))
