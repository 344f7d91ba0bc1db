"""Products of logits, which stay in float64 logarithms, so that a large gap is never a veto."""

from __future__ import annotations

import math
from math import inf

import numpy as np

from fastfusion.engine.recipe import Recipe, Setting
from fastfusion.engine.runtime.compiler import inlined
from fastfusion.engine.simd.lanes import (
    Lanes,
    any_lane,
    fma,
    full_like,
    larger_bits,
    narrow,
    single_precision,
    vabs,
    vmax,
    vmin,
    where,
    widen,
)
from fastfusion.engine.simd.maths import exp2_or_0, wide_log2
from fastfusion.engine.simd.memory import (
    CACHE_LINE,
    LanesPointer,
    Scalars,
    advance,
    as_scalars,
    as_wide,
    keep_loops_rolled,
    load,
    load_some,
    prefetch,
    read_record,
    size_of,
    stack_words,
    width_of,
    zeros_at,
)
from fastfusion.engine.stages.load import direct_kernel, find_members
from fastfusion.engine.stages.plan import (
    CLEAN,
    LOWEST_LOG,
    MOST_DIRECT_MEMBERS,
    SUSPECT,
    TAKES_LOGS,
    TAKES_RELATIVE_LOGS,
    Plan,
)
from fastfusion.engine.stages.tile import Tile, count_present, fetch_coming, kernel, log_scale, member_log, tile_in

_LARGEST_SUM, _HUGE = 1e307, 1e8


@inlined
def share_out(tile: Tile, given: Scalars, is_rescaled: int, powers: LanesPointer) -> None:
    """Each member's power, in float64 lanes: 0 if it is absent, and if rescaled the others take over its share.

    They do so in proportion to their own powers. Where some are negative that could flip signs, so they do it equally.
    """
    total, held, is_signed = 0.0, zeros_at(powers), False
    for i in range(tile.members):
        powers[i] = widen(tile.weights[i]) * given[i]
        total, held = total + given[i], held + powers[i]
        is_signed |= given[i] < 0
    if is_rescaled and any_lane(count_present(tile) < tile.members):
        even = (total - held) / widen(vmax(count_present(tile), 1))
        for i in range(tile.members):
            equally = fma(widen(tile.weights[i]), even, powers[i])
            powers[i] = equally if is_signed else where(held > 0, powers[i] * (total / held), equally)


@inlined
def _is_unsound(total: Lanes) -> Lanes:
    """Whether a sum may hold a masked logit, or one so low that `member_log` would have raised it."""
    return (total != total) | (vabs(total) >= -LOWEST_LOG)


@inlined
def _is_not_finite(size: Lanes) -> Lanes:
    return (size != size) | (size >= full_like(size, inf))


@kernel
def _pool(tile: Tile) -> int:
    # doubles: the floor's logarithm, then the powers. indices: whether they are rescaled; whether `by_class` holds
    # priors, not a bias; whether a zero leaves nothing to compare; and whether a constant in each sample may stay.
    zero, floor, powers = zeros_at(tile.logs), tile.doubles[0], as_wide(tile.spare, tile.spare)
    share_out(tile, advance(tile.doubles, 1), tile.indices[0], powers)
    factors, offset = advance(powers, tile.members), zero
    # A float64 sum of float32 logits loses nothing unless they are huge, so each row's top is taken off only once.
    has_digits_to_spare = size_of(tile.numbers) == 4
    for i in range(tile.members):
        top, factors[i] = tile.anchors[2 * i], powers[i] * log_scale(tile, i)
        offset = fma(powers[i], tile.anchors[2 * i + 1], offset)
        if has_digits_to_spare:
            offset = where(vabs(top * factors[i]) < _HUGE, fma(top, factors[i], offset), inf)
    # Where the result is normalised, the offset may stay in it. The careful sums below then get it too.
    kept = where(offset < inf, offset, 0) if tile.indices[3] else zero
    offset -= kept
    times = widen(1 - count_present(tile)) if tile.indices[1] else zero + 1
    largest = full_like(zero, 0 if floor == -inf else inf)
    quick_columns = tile.columns if floor == -inf else 0  # A floor needs each member's logarithm on its own.
    for j in range(0, quick_columns, 2):  # Two columns share each load of a member's factor.
        k = j + 1 if j + 1 < tile.columns else j
        one, other = times * tile.by_class[j] - offset, times * tile.by_class[k] - offset
        for i in range(tile.members):
            row, top = advance(tile.supports, i * tile.stride), tile.anchors[2 * i]
            one = fma(widen(row[j]) if has_digits_to_spare else widen(row[j]) - top, factors[i], one)
            other = fma(widen(row[k]) if has_digits_to_spare else widen(row[k]) - top, factors[i], other)
            fetch_coming(tile, i, j)
            fetch_coming(tile, i, k)
        tile.logs[j], tile.logs[k], tile.vetoes[j], tile.vetoes[k] = one, other, 0, 0
        largest += vabs(one) + vabs(other)
    if any_lane(_is_unsound(largest)):
        for j in range(tile.columns):
            total, vetoes = tile.logs[j] if floor == -inf else zero - inf, zero
            if any_lane(_is_unsound(total)):
                careful = times * tile.by_class[j] + kept
                for i in range(tile.members):
                    log = member_log(tile, i, j)
                    careful = fma(where(log > floor, log, floor if floor > -inf else 0.0), powers[i], careful)
                    vetoes += where((log > -inf) | (zero + floor > -inf), 0, powers[i])
                if tile.indices[2]:
                    careful, vetoes = where(vetoes > 0, kept, careful), where(vetoes > 0, 1, zero)
                tile.logs[j] = where(_is_unsound(total), vmax(vmin(careful, _LARGEST_SUM), -_LARGEST_SUM), total)
                tile.vetoes[j] = narrow(single_precision(vetoes), zeros_at(tile.vetoes))
    return 0


@direct_kernel
def _pool_from_rows(block: LanesPointer, address: int, route: int, outer: int, inner: int, _: int) -> int:
    """The quick path of `_pool` for float32 logits, where a constant may stay, so that no row needs its top."""
    keep_loops_rolled()
    tile = tile_in(block, address, 0, read_record(Plan, address).columns)
    lanes, starts, factors = width_of(block), stack_words(MOST_DIRECT_MEMBERS), as_wide(tile.spare, tile.spare)
    ahead, largest, largest_factor = find_members(address, route, outer, inner, 0, starts), zeros_at(block), 0.0
    for i in range(tile.members):
        factor = factors[i] = tile.doubles[1 + i] * log_scale(tile, i)
        largest_factor = max(largest_factor, abs(factor))
    # indices[4]: whether `by_class` holds anything but zeros
    zero, times = zeros_at(tile.logs), 1.0 - tile.members if tile.indices[1] else 1.0
    pairs = tile.classes // (2 * lanes)
    for j in range(0, 2 * pairs, 2):
        one, other = (tile.by_class[j] * times, tile.by_class[j + 1] * times) if tile.indices[4] else (zero, zero)
        for i in range(tile.members):
            source = advance(as_scalars(starts[i], block), j * lanes)
            logits, following = load(source, block), load(advance(source, lanes), block)
            one, other = fma(widen(logits), factors[i], one), fma(widen(following), factors[i], other)
            largest = larger_bits(largest, larger_bits(vabs(logits), vabs(following)))
            prefetch(advance(source, ahead))
            if lanes * size_of(source) == CACHE_LINE:
                prefetch(advance(source, ahead + lanes))
        tile.logs[j], tile.logs[j + 1], tile.vetoes[j], tile.vetoes[j + 1] = one, other, 0, 0
        if any_lane(_is_not_finite(largest)):
            return SUSPECT
    for j in range(2 * pairs, tile.columns):
        total = tile.by_class[j] * times
        for i in range(tile.members):
            logits = load_some(advance(as_scalars(starts[i], block), j * lanes), tile.classes - j * lanes, block)
            total, largest = fma(widen(logits), factors[i], total), larger_bits(largest, vabs(logits))
        tile.logs[j], tile.vetoes[j] = total, 0
    return SUSPECT if any_lane(_is_not_finite(largest) | (widen(largest) * largest_factor >= _HUGE)) else CLEAN


def pool_of_logits(
    setting: Setting,
    powers: np.ndarray,
    floor: float = 0,
    *,
    rescale: bool = False,
    bias: np.ndarray | None = None,
    priors: np.ndarray | None = None,
    is_mean: bool = False,
) -> Recipe:
    """log2 μ[j] = bias[j] + (1 - m) log2 priors[j] + Σ_i powers[i] log2 max(d[i, j], floor), with m members present."""
    by_class = np.log2(priors) if priors is not None else np.zeros(setting.classes) if bias is None else bias
    # With no floor, a class that every member masks has the most vetoes, if each member's zero counts as one.
    is_safe = not (floor or is_mean) and powers.min() > 0
    is_relative = setting.normalises and not floor
    keeps_constant = is_relative and setting.dtype.itemsize == 4 and setting.kind.is_exclusive
    # `_pool` treats a sum as unsound from LOWEST_LOG on, which only a bias could reach without a huge logit.
    is_direct = keeps_constant and setting.kind.link == "softmax" and by_class.min() > LOWEST_LOG / 2
    return Recipe(
        _pool,
        cost=4,
        reach="row",
        from_rows=_pool_from_rows if is_direct else None,
        doubles=np.append(math.log2(floor) if floor else -inf, powers),
        indices=np.array([rescale, priors is not None, is_mean, keeps_constant, by_class.any()]),
        by_class=by_class[None],
        spare=4 * setting.members,
        takes=TAKES_RELATIVE_LOGS if is_relative else TAKES_LOGS,
        gives_logs=True,
        is_safe_to_normalise=is_safe,
        rescale=False,
    )


@kernel
def _grouped(tile: Tile) -> int:
    # indices: the number of groups, then for each its size and its members
    zero, like, floor = zeros_at(tile.logs), zeros_at(tile.fused), tile.doubles[0]
    for j in range(tile.columns):
        group, total, vetoes = advance(tile.indices, 1), zero, like
        for _ in range(tile.indices[0]):
            top, present, mass = full_like(zero, -inf), like, like
            for k in range(1, group[0] + 1):
                top = vmax(top, where(tile.weights[group[k]] > 0, member_log(tile, group[k], j), -inf))
                present += tile.weights[group[k]]
            for k in range(1, group[0] + 1):
                gap = narrow(member_log(tile, group[k], j) - top, like)  # An absent member's may be positive.
                mass = fma(tile.weights[group[k]], exp2_or_0(where(gap > 0, 0, gap)), mass)
            mean = where(mass > 0, top + wide_log2(mass / vmax(present, 1)), -inf)
            mean = where(present > 0, vmax(mean, floor), 0)
            total, vetoes = total + where(mean > -inf, mean, 0), where(mean > -inf, vetoes, vetoes + 1)
            group = advance(group, group[0] + 1)
        tile.logs[j], tile.vetoes[j] = vmax(total, -_LARGEST_SUM), vetoes
    return 0


def groups_of_logits(indices: np.ndarray, log_floor: float) -> Recipe:
    return Recipe(
        _grouped, 16, "row", doubles=np.array([log_floor]), indices=indices, takes=TAKES_LOGS, gives_logs=True
    )
