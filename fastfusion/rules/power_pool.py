"""The power pool: a generalized mean, raised to a power and given a bias."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Unpack

from fastfusion.engine.recipe import Recipe, Setting
from fastfusion.engine.runtime.compiler import Kernel, inlined
from fastfusion.engine.simd.lanes import (
    Lanes,
    any_lane,
    fma,
    full_like,
    lanewise,
    narrow,
    single_precision,
    vabs,
    vmax,
    vmin,
    where,
    widen,
)
from fastfusion.engine.simd.maths import (
    LN2,
    exp2_minus_1,
    exp2_or_0,
    exp2_parts,
    frexp,
    log2,
    log2_1p,
    log2_parts,
    nearest,
    power_of_two,
    wide_log2,
)
from fastfusion.engine.simd.memory import LanesPointer, advance, as_wide, zeros_at
from fastfusion.engine.simd.vector import Vector
from fastfusion.engine.stages.plan import TAKES_LOGS, TAKES_SUPPORTS
from fastfusion.engine.stages.tile import Tile, kernel, member_log
from fastfusion.inputs.arrays import FLOAT64
from fastfusion.inputs.checks import number, one_each, positive_number
from fastfusion.rules.declaration import PER_CLASS, PER_MEMBER, Options, declare
from fastfusion.rules.order import greatest_weighted, least_weighted
from fastfusion.rules.parameters import relative_weights, require_one_class
from fastfusion.rules.products import prepare_log_pool
from fastfusion.rules.signatures import ArrayT, ByName, ProfilesOf
from fastfusion.tensors.by_member import Array
from fastfusion.tensors.declaration import BIAS, LOGARITHM, SHARES, TEMPERATURE, Argument, array_formula
from fastfusion.tensors.pools import biased, log_power_mean
from fastfusion.tensors.profile import Logs, Profile

_MOST_BETA, _DEEPEST_EXPONENT = 10_000, 2.0**22  # exponents are whole numbers held in float32
_MOST_EPSILON = 1e6
AS_ZERO, AS_INFINITE = 1e-200, 1e30  # beyond these α, the mean equals its limit to every digit
_POWER_OF_ZERO = 1e300  # under a negative α


@kernel
def _power_pool(tile: Tile) -> int:
    """In the precision of the supports. In several short passes, whose steps the processor can overlap.

    doubles: α, β, ε, then the weights. numbers: ε and α.
    """
    epsilon, alpha, values, beta = tile.numbers[0], tile.numbers[1], tile.supports, tile.doubles[1]
    for j in range(tile.columns):
        # Powers are taken relative to about the largest, so that none overflows and not all underflow.
        base = (greatest_weighted(tile, j) if alpha > 0 else least_weighted(tile, j)) + epsilon
        tile.exponents[j], tile.vetoes[j] = frexp(base)[1], where(base > 0, 0, full_like(base, 1))
    for j in range(tile.columns):
        for i in range(tile.members):
            value = values[i * tile.stride + j] + epsilon
            whole, rest = log2_parts(value)
            values[i * tile.stride + j] = where(value > 0, ((whole - tile.exponents[j]) + rest) * alpha, -math.inf)
    for j in range(tile.columns):
        total = zeros_at(values)
        for i in range(tile.members):
            total = fma(tile.weights[i], exp2_or_0(vmin(values[i * tile.stride + j], 32)), total)
        tile.fused[j] = total
    root = beta / tile.doubles[0]
    for j in range(tile.columns):  # dividing by the total weight would change every class alike
        score = fma(wide_log2(tile.fused[j]), root, fma(widen(tile.exponents[j]), beta, tile.by_class[j]))
        tile.logs[j] = where(widen(tile.vetoes[j]) > 0, 0, score)
    return 0


@inlined
def _shares(tile: Tile) -> LanesPointer:
    """The weights of the members present, summing to 1. They are in float64, since β magnifies their rounding."""
    shares, total = as_wide(tile.spare, tile.spare), zeros_at(tile.by_class)
    for i in range(tile.members):
        shares[i] = widen(tile.weights[i]) * tile.doubles[3 + i]
        total += shares[i]
    scale = 1 / total
    for i in range(tile.members):
        shares[i] *= scale
    return shares


@lanewise
def _exp2_minus_1(rest: Vector) -> Vector:
    return exp2_minus_1(rest)


@lanewise
def _power_of_two(whole: Vector) -> Vector:
    return power_of_two(whole)


@inlined
def _exp2_in_parts(x: Lanes, like: Lanes) -> tuple[Lanes, Lanes]:
    """p and r with 2^x = p (1 + r), for float64 |x| below 1000. Only r is rounded to the type of `like`."""
    whole = nearest(x)
    return _power_of_two(whole), widen(_exp2_minus_1(narrow(x - whole, like)))


@kernel
def _wide_power_pool(tile: Tile) -> int:
    """Sums in float64, which allows an α near 0, or 0 itself. The powers must stay within its range."""
    alpha, beta, shares, like = tile.doubles[0], tile.doubles[1], _shares(tile), zeros_at(tile.fused)
    logs, zero, of_zero = advance(shares, tile.members), zeros_at(shares), 0.0 if alpha > 0 else _POWER_OF_ZERO
    root, epsilon = beta / alpha, tile.numbers[0]
    for j in range(tile.columns):
        for i in range(tile.members):  # on its own, since the processor overlaps the steps of short loops only
            logs[i] = wide_log2(tile.supports[i * tile.stride + j] + epsilon)
        total = zero
        for i in range(tile.members):
            term = logs[i]
            if alpha != 0:
                power, rest = _exp2_in_parts(term * alpha, like)
                term = fma(rest, power, power)
                if epsilon == 0:
                    term = where(tile.supports[i * tile.stride + j] > 0, term, of_zero)
            total = fma(term, shares[i], total)
        tile.logs[j] = total
    for j in range(tile.columns):
        total = tile.logs[j]
        if alpha == 0:
            tile.logs[j], tile.vetoes[j] = fma(total, beta, tile.by_class[j]), like
        else:
            is_veto = (total == 0) | (total > _POWER_OF_ZERO * 1e-40)
            tile.logs[j] = where(is_veto, 0, fma(log2(total), root, tile.by_class[j]))
            tile.vetoes[j] = where(is_veto, full_like(like, 1), 0)
    return 0


def _choose_kernel(setting: Setting, alpha: float, beta: float, epsilon: float, weights: np.ndarray) -> Kernel:
    """The quickest that stays in range, and within the promised error once β has magnified its rounding."""
    lightest, root = weights[weights > 0].min(), 1 / abs(alpha) if alpha else math.inf
    if 0 < epsilon < 1e-30 or lightest < 1e-30 or (setting.from_logits and not epsilon):
        return _careful_power_pool
    depth = abs(math.log2(epsilon)) + 1 if epsilon else -math.log2(np.finfo(setting.dtype).smallest_subnormal)
    # Errors are counted in units of the last place. A logarithm's grows with its size, and so does a softmax's.
    allowed = (10_000 if setting.dtype == FLOAT64 else 128) / beta
    allowed -= 2 + depth * (setting.dtype == FLOAT64 or setting.from_logits)
    if abs(alpha) <= 30 and lightest > 1e-15 and root * (3 + setting.members / 4 - math.log2(lightest)) <= allowed:
        return _power_pool
    error = min(root, 2 * depth) if setting.dtype != FLOAT64 else 20 * root if alpha else 0
    is_in_range = abs(alpha) * depth <= 820 and not 0 < abs(alpha) < 1e-6
    return _wide_power_pool if is_in_range and error <= allowed else _careful_power_pool


@lanewise
def _log2_near_1(x: Vector, shortfall: Vector) -> Vector:
    """log2 x, where `shortfall` is x - 1, summed on its own so that it keeps its digits."""
    return where(shortfall > -0.25, log2_1p(shortfall), log2(x))


@inlined
def _log2_shifted(tile: Tile, member: int, column: int) -> tuple[Lanes, Lanes]:
    """log2(d + ε) as a large part, -inf for a 0, and a small one. β would magnify the rounding of their sum."""
    if tile.indices[0]:
        log, least = member_log(tile, member, column), tile.doubles[2]
        large = where(log > least, log, least)
        small = zeros_at(tile.logs)
        if least > -math.inf:
            small = log2(exp2_or_0(0 - vabs(log - least)) + 1)
    else:
        value = widen(tile.supports[member * tile.stride + column]) + tile.doubles[2]
        large, small = log2_parts(value)
        large = where(value > 0, large, -math.inf)
    return large, small


@kernel
def _careful_power_pool(tile: Tile) -> int:
    """In float64, for any α but 0: the mean of the positive supports, times (their weight)^(1/α).

    With `indices[0]` it takes logarithms and gives them, and ε is its logarithm too.
    """
    alpha, beta, shares, like = tile.doubles[0], tile.doubles[1], _shares(tile), zeros_at(tile.fused)
    larges, zero, sign = advance(shares, tile.members), zeros_at(shares), 1.0 if alpha > 0 else -1.0
    smalls, coarse_beta = advance(larges, tile.members), math.floor(beta * 2**20) / 2**20
    for j in range(tile.columns):
        # Taken relative to the largest power, none overflows and not all underflow.
        top, large, small = full_like(zero, -math.inf), zero, zero
        for i in range(tile.members):
            log, smalls[i] = _log2_shifted(tile, i, j)
            larges[i] = where(shares[i] > 0, log, -math.inf)
            height = (log + smalls[i]) * sign
            is_top = (larges[i] > -math.inf) & (height > top)
            top, large, small = where(is_top, height, top), where(is_top, log, large), where(is_top, smalls[i], small)
        total = shortfall = held = lost = zero
        for i in range(tile.members):
            share, gap = where(larges[i] > -math.inf, shares[i], 0), (larges[i] - large) + (smalls[i] - small)
            power, rest = _exp2_in_parts(where(share > 0, vmax(vmin(gap * alpha, 0), -1000), 0), zero)
            total = fma(share, fma(rest, power, power), total)
            shortfall = fma(share, fma(rest, power, power - 1), shortfall)
            held, lost = held + share, lost + (shares[i] - share)
        is_zero, loss, vetoes = held == 0 if alpha > 0 else lost > 0, zero, zero
        small = fma(_log2_near_1(total / held, shortfall / held), 1 / alpha, small)
        small = where(is_zero, 0, fma(small, beta, fma(large, beta - coarse_beta, tile.by_class[j])))
        large = where(is_zero, 0, large * coarse_beta)  # exactly, for a whole exponent
        if any_lane(lost > 0):
            loss = where(is_zero, 0, _log2_near_1(held, 0 - lost) * (beta / alpha))
            is_veto = loss < -_DEEPEST_EXPONENT
            loss = where(is_veto, 0, loss)
            vetoes = where(is_zero, 2, where(is_veto, single_precision(vmax(lost, 1e-37)), zero))
        tile.vetoes[j] = narrow(vetoes, like)
        if tile.indices[0]:
            tile.logs[j] = large + small + loss
        else:
            whole = nearest(large) + nearest(loss)
            mantissa, more = exp2_parts(small + (large - nearest(large)) + (loss - nearest(loss)))
            tile.fused[j], tile.exponents[j] = narrow(mantissa, like), narrow(whole + more, like)
    return 0


def _prepare_power_pool(
    setting: Setting, weights: ArrayLike, alpha: float, beta: float, bias: ArrayLike | None, epsilon: float
) -> Recipe:
    require_one_class(setting, "power_pool")
    alpha, beta = number(alpha, "alpha"), number(positive_number(beta, "beta"), "beta", 0, _MOST_BETA)
    alpha = math.copysign(min(abs(alpha), AS_INFINITE), alpha) if abs(alpha) > AS_ZERO else 0
    epsilon = number(epsilon, "epsilon", 0, _MOST_EPSILON)
    weights = relative_weights(weights, setting._replace(dtype=FLOAT64), magnified=True)
    bias = np.zeros(setting.classes) if bias is None else one_each(bias, "bias", setting.classes, "class")
    if not (alpha or epsilon):  # a product, with its way of settling a total conflict
        return prepare_log_pool(setting, weights * (beta / weights.sum()), bias, floor=0, rescale=True)
    return _recipe(_choose_kernel(setting, alpha, beta, epsilon, weights), setting, weights, alpha, beta, bias, epsilon)


def exact_power_mean(setting: Setting, weights: np.ndarray, alpha: float) -> Recipe:
    """A generalized mean for any α and weights. Only the careful kernel leaves out no factor that classes share."""
    return _recipe(_careful_power_pool, setting, weights, alpha, 1.0, np.zeros(setting.classes), 0.0)


def _recipe(
    chosen: Kernel, setting: Setting, weights: np.ndarray, alpha: float, beta: float, bias: np.ndarray, epsilon: float
) -> Recipe:
    is_careful = chosen is _careful_power_pool
    takes_logs = is_careful and setting.from_logits
    if is_careful:
        alpha = alpha or AS_ZERO
    shift = (math.log2(epsilon) if epsilon else -math.inf) if takes_logs else epsilon
    return Recipe(
        chosen,
        120 if is_careful else 30,
        "row" if takes_logs else "column",
        weights=weights if chosen is _power_pool else weights > 0,
        numbers=np.array([epsilon, alpha]),
        # Members with no weight get a say only where nobody else is present, and then an equal one.
        doubles=np.append([alpha, beta, shift], np.where(weights > 0, weights, 1)),
        indices=np.array([takes_logs]),
        by_class=np.maximum(bias / 2 - bias.max() / 2, -1e300)[None] * (2 / LN2),
        spare=6 * setting.members,
        takes=TAKES_LOGS if takes_logs else TAKES_SUPPORTS,
        scaled=is_careful and not takes_logs,
        gives_logs=takes_logs or not is_careful,
    )


@declare(
    _prepare_power_pool,
    lambda members, classes, rng: {"weights": rng.uniform(0.1, 1, members), "alpha": 0.5, "beta": 2.0, "epsilon": 1e-3},
    ({"alpha": 1e-9}, {"alpha": 0.0}, {"alpha": 0.0, "epsilon": 0.0}),
    normalize=True,
    weights=PER_MEMBER,
    bias=PER_CLASS,
)
def power_pool(
    profiles: ProfilesOf[ArrayT],
    weights: ByName,
    *,
    alpha: float,
    beta: float = 1.0,
    bias: ByName | None = None,
    epsilon: float = 0.0,
    **options: Unpack[Options],
) -> ArrayT:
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


# The same in PyTorch, JAX, CuPy and ONNX


ALPHA = Argument(
    lambda alpha, kind: np.clip(np.float64(alpha), -AS_INFINITE, AS_INFINITE),
    is_valid=lambda xp, alpha, kind: ~xp.is_nan(alpha),
)


@array_formula(
    "power_pool",
    weights=SHARES,
    alpha=ALPHA,
    beta=TEMPERATURE,
    bias=BIAS,
    log_epsilon=LOGARITHM._replace(
        source="epsilon", is_valid=lambda xp, value, kind: (value >= 0) & (value < math.inf)
    ),
)
def _power_pool_formula(
    d: Profile, weights: Array, alpha: Array, beta: Array, bias: Array | None, log_epsilon: Array | None
) -> Logs:
    xp, logs = d.xp, d.logs
    if log_epsilon is not None:
        larger, smaller = xp.at_least(logs, log_epsilon), xp.where(logs < log_epsilon, logs, log_epsilon)
        logs = larger + xp.log1p(xp.exp(smaller - xp.finite(larger)))
    means = log_power_mean(d, logs, weights, alpha, settles_conflict=True)
    return biased(Logs(xp.scaled(means - xp.finite(xp.top(means)), beta)), bias)
