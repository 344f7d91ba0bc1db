"""Products of supports: plain, across groups, and with fitted powers.

The kernels keep a mantissa, an exponent and a count of zeros apart, so nothing underflows.
"""

from __future__ import annotations

import math
from collections.abc import Hashable

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Unpack

from fastfusion.engine.recipe import Recipe, Setting
from fastfusion.engine.runtime.compiler import inlined
from fastfusion.engine.simd.lanes import (
    Lanes,
    any_lane,
    fma,
    full_like,
    narrow,
    single_precision,
    vmax,
    vmin,
    where,
    widen,
)
from fastfusion.engine.simd.maths import exp2_parts, frexp, log2_parts, nearest
from fastfusion.engine.simd.memory import LanesPointer, advance, as_wide, is_single, zeros_at
from fastfusion.engine.stages.plan import CLEAN, FILL_ONE, SUSPECT
from fastfusion.engine.stages.tile import Tile, count_present, holds_a_class, kernel
from fastfusion.input_kinds import InputKind
from fastfusion.inputs.checks import check_limit, number, one_each
from fastfusion.rules.columns import folding
from fastfusion.rules.declaration import PER_CLASS, PER_MEMBER, Options, declare
from fastfusion.rules.log_domain import groups_of_logits, pool_of_logits, share_out
from fastfusion.rules.parameters import check_members, require_one_class
from fastfusion.rules.signatures import ArrayT, ByName, ProfilesOf
from fastfusion.tensors.by_member import Array, ByMember
from fastfusion.tensors.declaration import BIAS, LOGARITHM, POSITIVE, Argument, array_formula
from fastfusion.tensors.operations import Operations
from fastfusion.tensors.pools import biased, pooled
from fastfusion.tensors.profile import Logs, Profile, log_average

MOST_MEMBERS = 100_000  # exponents are whole numbers held in float32
POOL_FLOOR = 1e-6  # the log pool's default for probabilities, whose zeros often come from rounding
_LIFT = 60  # a group's mean is taken times 2 to this power, so that denormal supports keep their digits
_HEADROOM, _AT_ONCE = 98, 8  # a product starts from 2 to this power, and is rescaled after so many factors
_TOP = 127  # the largest exponent of a float32
_MOST_WEIGHT = 100_000  # This too keeps the exponents whole numbers in float32.


@inlined
def _multiply(tile: Tile, column: int, factors: LanesPointer, stride: int, count: int) -> None:
    """Factors at or below the floor, `numbers[0]`, are left out and counted as vetoes."""
    exponent = floored = zeros_at(tile.supports)
    mantissa = full_like(exponent, 1)
    for i in range(count):
        factor = factors[i * stride]
        is_floored = factor <= tile.numbers[0]
        fraction, whole = frexp(where(is_floored, 1, factor))
        mantissa, exponent, floored = (
            mantissa * fraction,
            exponent + whole,
            where(is_floored, floored + 1, floored),
        )
        if i & 63 == 63:
            mantissa, whole = frexp(mantissa)
            exponent += whole
    mantissa, whole = frexp(mantissa)
    tile.fused[column], tile.exponents[column], tile.vetoes[column] = mantissa, exponent + whole, floored


@inlined
def multiply_supports(tile: Tile, column: int) -> None:
    """A quicker `_multiply` that rescales less often. Powers of 2 change no rounding, so the bits are the same."""
    factors, exponent = advance(tile.supports, column), zeros_at(tile.supports)
    floored, mantissa, lowest, start = exponent, full_like(exponent, 1), full_like(exponent, 1), 0
    while start < tile.members:
        product = mantissa * 2.0**_HEADROOM
        for i in range(start, start + _AT_ONCE if start + _AT_ONCE < tile.members else tile.members):
            factor = factors[i * tile.stride]
            is_floored = factor <= tile.numbers[0]
            product, floored = product * where(is_floored, 1, factor), where(is_floored, floored + 1, floored)
        mantissa, whole = frexp(product)
        lowest, exponent, start = vmin(lowest, product), exponent + (whole - _HEADROOM), start + _AT_ONCE
    tile.fused[column], tile.exponents[column], tile.vetoes[column] = mantissa, exponent, floored
    if any_lane(lowest < (2.0**-125 if is_single(factors) else 2.0**-1021)):
        _multiply(tile, column, factors, tile.stride, tile.members)


@inlined
def _apply_floor(tile: Tile, column: int, logarithm: Lanes) -> None:
    """Multiply by 2^logarithm, and by a positive floor once for each veto. `doubles[0]` is its logarithm."""
    like = tile.fused[column]
    if tile.doubles[0] > -math.inf:
        logarithm = fma(widen(tile.vetoes[column]), tile.doubles[0], logarithm)
        tile.vetoes[column] = 0
    mantissa, whole = exp2_parts(logarithm)
    tile.fused[column] *= narrow(mantissa, like)
    tile.exponents[column] += narrow(whole, like)


@kernel
def _product(tile: Tile) -> int:
    for j in range(tile.columns):
        multiply_supports(tile, j)
        if tile.indices[0]:
            _apply_floor(tile, j, widen(1 - count_present(tile)) * tile.by_class[j])
    return 0


@kernel
def _split_product(tile: Tile) -> int:
    """Takes products that began at 2^_TOP and were never rescaled.

    They have the bits of `multiply_supports`, unless they have met a zero or left the normal range.
    """
    lowest = one = full_like(zeros_at(tile.fused), 1)
    for j in range(tile.columns):
        product = where(holds_a_class(tile, j), tile.fused[j], 1)
        is_large, lowest = product > 1, vmin(lowest, product)
        tile.fused[j], whole = frexp(product * where(is_large, one * 2.0**-_HEADROOM, 1))  # It takes no huge value.
        tile.exponents[j], tile.vetoes[j] = where(is_large, whole + _HEADROOM, whole) - _TOP, 0
    return SUSPECT if any_lane(lowest < (2.0**-125 if is_single(tile.fused) else 2.0**-1021)) else CLEAN


_PLAIN_PRODUCT = folding("product", 2.0**_TOP, lambda product, weight, support: product * support)._replace(
    kernel=_product, after_direct=_split_product, scales_with_input=False
)


@kernel
def _grouped_product(tile: Tile) -> int:
    # indices: the number of groups, then for each its size and its members
    for j in range(tile.columns):
        group = advance(tile.indices, 1)
        for g in range(tile.indices[0]):
            total = present = zeros_at(tile.supports)
            for k in range(1, group[0] + 1):
                total += tile.supports[group[k] * tile.stride + j]
                present += tile.weights[group[k]]
            tile.spare[g] = where(present > 0, total * 2.0**_LIFT / present, 2.0**_LIFT)
            group = advance(group, group[0] + 1)
        _multiply(tile, j, tile.spare, 1, tile.indices[0])
        tile.exponents[j] -= (tile.indices[0] - tile.vetoes[j]) * _LIFT
        if tile.doubles[0] > -math.inf:
            _apply_floor(tile, j, zeros_at(tile.by_class))
    return 0


@kernel
def _log_pool(tile: Tile) -> int:
    # doubles: the floor's exponent and the rest of its logarithm; whether zeros are vetoes; then the weights. Each is
    # split into a coarse and a fine part. Coarse parts times exponents add up exactly, however large the sum.
    like, zero, powers = zeros_at(tile.fused), zeros_at(tile.by_class), as_wide(tile.spare, tile.spare)
    floor, floor_rest = like + tile.doubles[0], like + tile.doubles[1]
    share_out(tile, advance(tile.doubles, 3), tile.indices[0], powers)
    for i in range(tile.members):
        powers[tile.members + i] = nearest(powers[i] * 2.0**20) * 2.0**-20
    for j in range(tile.columns):
        exact, small, floored = zero, tile.by_class[j], zero
        for i in range(tile.members):
            value, power, coarse = tile.supports[i * tile.stride + j], powers[i], powers[tile.members + i]
            is_floored, (whole, rest) = value <= tile.numbers[0], log2_parts(value)
            exponent, fraction = widen(where(is_floored, floor, whole)), widen(where(is_floored, floor_rest, rest))
            if is_single(tile.supports):  # float64 then has digits to spare
                small = fma(exponent + fraction, power, small)
            else:
                exact, small = fma(exponent, coarse, exact), fma(fraction, power, fma(exponent, power - coarse, small))
        if tile.doubles[2]:
            for i in range(tile.members):
                floored = where(tile.supports[i * tile.stride + j] > 0, floored, floored + powers[i])
        tile.vetoes[j] = narrow(single_precision(floored), like)
        if is_single(tile.supports):
            exact = vmax(small, -(2.0**50))
            small = zero
        tile.fused[j] = narrow(small + (exact - nearest(exact)), like)
        tile.exponents[j] = narrow(nearest(exact), like)
    for j in range(tile.columns):  # on its own, since the processor overlaps the steps of short loops only
        tile.fused[j], more = exp2_parts(tile.fused[j])
        tile.exponents[j] += more
    return 0


def _floor(setting: Setting, floor: float, lift: int = 0) -> tuple[np.ndarray, float]:
    """The largest support that is floored, and the floor's logarithm."""
    check_members(setting, MOST_MEMBERS)
    floor = number(floor, "floor", 0, 1)
    with np.errstate(under="ignore"):
        threshold = np.array([floor * 2**lift]).astype(setting.dtype)
        if float(threshold[0]) > floor * 2**lift:
            threshold = np.nextafter(threshold, -threshold)
    return threshold, math.log2(floor) if floor else -math.inf


def _prepare_product(setting: Setting, priors: ArrayLike | None, floor: float) -> Recipe:
    threshold, log_floor = _floor(setting, floor)
    given = np.ones(setting.classes) if priors is None else one_each(priors, "priors", setting.classes, "class")
    if given.min() <= 0:
        raise ValueError(f"priors must all be positive, but that of class {given.argmin()} is {given.min()}")
    if setting.from_logits:
        return pool_of_logits(setting, np.ones(setting.members), floor, priors=given)
    is_plain = priors is None and not floor
    return (_PLAIN_PRODUCT if is_plain else Recipe(_product))._replace(
        cost=6,
        numbers=threshold,
        doubles=np.array([log_floor]),
        indices=np.array([not is_plain]),
        by_class=np.log2(given)[None],
        scaled=True,
        fill=FILL_ONE,
    )


@declare(_prepare_product, normalize=None, priors=PER_CLASS)
def product(
    profiles: ProfilesOf[ArrayT], *, priors: ByName | None = None, floor: float = 0.0, **options: Unpack[Options]
) -> ArrayT:
    """The product of the members' supports, normalised by default, without underflow.

    μ[j] = priors[j]^(1 - L) Π_i max(d[i, j], floor). When every class has a zero, the classes with the fewest
    share the mass by the product of their other supports. L ≤ 100,000.

    Parameters
    ----------
    priors : array (c,), optional
        The class priors that every member was trained with; all positive.
    floor : float
        Supports are raised to at least this, so that one zero cannot veto a class.

    Examples
    --------
    >>> ff.product([[0.2, 0.8], [0.5, 0.5], [0.5, 0.5]])
    array([0.2, 0.8])
    """


def _members_of_each_group(groups: ArrayLike, kind: InputKind) -> list[list[int]]:
    members: dict[Hashable, list[int]] = {}
    for member, name in enumerate(np.asarray(groups, object)):
        members.setdefault(name, []).append(member)
    return list(members.values())


def _prepare_grouped_product(setting: Setting, groups: ArrayLike, floor: float) -> Recipe:
    threshold, log_floor = _floor(setting, floor, _LIFT)
    ids = np.asarray(groups, object)
    if ids.shape != (setting.members,) or any(np.ndim(name) or name is None or name != name for name in ids):
        raise ValueError(
            f"groups must name one group for each of the {setting.members} members, such as [0, 0, 1] for "
            f"three; got {groups!r}"
        )
    members = _members_of_each_group(ids, setting.kind)
    indices = np.concatenate([[len(members)], *([len(group), *group] for group in members)])
    if setting.from_logits:
        return groups_of_logits(indices, log_floor)
    doubles = np.array([log_floor])
    return Recipe(
        _grouped_product,
        6,
        numbers=threshold,
        doubles=doubles,
        indices=indices,
        spare=len(members),
        scaled=True,
    )


@declare(
    _prepare_grouped_product,
    lambda members, classes, rng: {"groups": np.arange(members) % 3},
    normalize=None,
    groups=PER_MEMBER,
)
def grouped_product(
    profiles: ProfilesOf[ArrayT], groups: ByName, *, floor: float = 0.0, **options: Unpack[Options]
) -> ArrayT:
    """The mean within each group of members, then the product across groups; normalised by default.

    This is Tax, Duin and van Breukelen's (1997) proposal for members that share feature sets. L ≤ 100,000.

    Parameters
    ----------
    groups : array (L,)
        A group id for each member.
    floor : float
        Each group's mean is raised to at least this.

    Examples
    --------
    >>> ff.grouped_product([[0.2, 0.8], [0.8, 0.2], [0.3, 0.7]], groups=[0, 0, 1])
    array([0.3, 0.7])
    """


def prepare_log_pool(
    setting: Setting, weights: ArrayLike, bias: ArrayLike | None, floor: float | None, rescale: bool
) -> Recipe:
    require_one_class(setting, "log_pool")
    if floor is None:
        floor = 0.0 if setting.kind.is_logits else POOL_FLOOR
    threshold, _ = _floor(setting, floor)
    weights = one_each(weights, "weights", setting.members, "member")
    if weights.min() < 0 and not setting.kind.is_logits:
        raise ValueError(
            f"weights must not be negative, but weight {weights.argmin()} is {weights.min()}; a negative one would "
            'magnify the rounding of small probabilities, so it needs logits, with input="logits"'
        )
    check_limit("the sum of the weights", math.ceil(np.abs(weights).sum()), _MOST_WEIGHT, "scale them down")
    bias = np.zeros(setting.classes) if bias is None else one_each(bias, "bias", setting.classes, "class")
    if not isinstance(rescale, bool | np.bool_):
        raise TypeError(f"rescale must be True or False; got {rescale!r}")
    by_class = np.maximum(bias - bias.max(), -1e300) / math.log(2)
    if setting.from_logits:
        return pool_of_logits(setting, weights, floor, rescale=bool(rescale), bias=by_class)
    mantissa, exponent = math.frexp(floor) if floor else (1, 0)
    return Recipe(
        _log_pool,
        14,
        numbers=threshold,
        doubles=np.append([exponent, math.log2(mantissa), not floor], weights),
        indices=np.array([rescale]),
        by_class=by_class[None],
        spare=4 * setting.members,
        scaled=True,
        fill=FILL_ONE,
        rescale=False,
    )


@declare(
    prepare_log_pool,
    lambda members, classes, rng: {"weights": rng.uniform(0.1, 1, members)},
    normalize=True,
    weights=PER_MEMBER,
    bias=PER_CLASS,
)
def log_pool(
    profiles: ProfilesOf[ArrayT],
    weights: ByName,
    *,
    bias: ByName | None = None,
    floor: float | None = None,
    rescale: bool = True,
    **options: Unpack[Options],
) -> ArrayT:
    """The logarithmic opinion pool: a product with a power for each member; always normalised.

    μ[j] ∝ exp(bias[j]) Π_i max(d[i, j], floor)^weights[i].

    Parameters
    ----------
    weights : array (L,)
        Used as given: all 1 is the product, and all 1/L the geometric mean. On logits they may be negative, as in
        contrastive decoding.
    bias : array (c,), optional
    floor : float, optional
        Supports are raised to at least this. By default it is 1e-6 for probabilities, and logits have none.
    rescale : bool
        Whether the members present take over the weight of those that are absent.

    Examples
    --------
    >>> ff.log_pool([[0.1, 0.9], [0.5, 0.5]], [0.5, 1])
    array([0.25, 0.75])
    """


# The same in PyTorch, JAX, CuPy and ONNX


_LOG_FLOOR = LOGARITHM._replace(source="floor")
_LOG_PRIORS = LOGARITHM._replace(source="priors", is_valid=POSITIVE.is_valid)


@array_formula("product", adds_logits=True, log_priors=_LOG_PRIORS, log_floor=_LOG_FLOOR)
def _product_formula(d: Profile, log_priors: Array | None, log_floor: Array | None) -> Logs:
    logs, are_finite = pooled(d, d.present, log_floor)
    return Logs(logs if log_priors is None else logs + log_priors * (1 - d.count), are_finite)


@array_formula("grouped_product", groups=Argument(_members_of_each_group, from_tensor=None), log_floor=_LOG_FLOOR)
def _grouped_product_formula(d: Profile, groups: list[list[int]], log_floor: Array | None) -> Logs:
    xp, logs = d.xp, d.xp.rows(d.logs)
    of_groups = [ByMember([logs[member] for member in group]) for group in groups]
    if d.present is None:
        return pooled(d, None, log_floor, ByMember([log_average(xp, group, None) for group in of_groups]))
    present, means, powers = xp.rows(d.present), [], []
    for group, group_logs in zip(groups, of_groups, strict=True):
        is_present = ByMember([present[member] for member in group])
        count = xp.sum_members(is_present)
        means.append(log_average(xp, group_logs, is_present / xp.at_least(count, 1.0)))
        powers.append(xp.at_most(count, 1.0))
    return pooled(d, ByMember(powers), log_floor, ByMember(means))


def _log_of_pool_floor(floor: float | None, kind: InputKind) -> object:
    return LOGARITHM.from_host(POOL_FLOOR if floor is None and not kind.is_logits else floor, kind)


def _are_valid_powers(xp: Operations, weights: Array, kind: InputKind) -> Array:
    return (xp.abs(weights) < math.inf) & (weights >= (-math.inf if kind.is_logits else 0))


@array_formula(
    "log_pool",
    adds_logits=True,
    weights=Argument(is_valid=_are_valid_powers, training="weights"),
    bias=BIAS,
    log_floor=_LOG_FLOOR._replace(from_host=_log_of_pool_floor),
    rescale=Argument(lambda rescale, kind: bool(rescale), from_tensor=None),
)
def _log_pool_formula(d: Profile, weights: Array, bias: Array | None, log_floor: Array | None, rescale: bool) -> Logs:
    xp, powers = d.xp, d.split(weights)
    if d.present is not None and rescale:
        in_proportion = d.shares(xp.at_least(weights, 0.0)) * xp.sum(weights)
        powers = xp.where(xp.min(weights) < 0, d.spread(weights), in_proportion)
    elif d.present is not None:
        powers = powers * d.present
    return biased(pooled(d, powers, log_floor), bias)
