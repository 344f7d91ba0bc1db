"""Products of logits, which stay in float64 logarithms, so that a large gap is never a veto."""

from __future__ import annotations

import math
from math import inf

import numpy as np

from fastfusion.engine.recipe import Recipe, Setting
from fastfusion.engine.runtime.compiler import inlined
from fastfusion.engine.simd.lanes import Lanes, any_lane, fma, full_like, narrow, single_precision, vmax, where, widen
from fastfusion.engine.simd.maths import exp2_or_0, wide_log2
from fastfusion.engine.simd.memory import LanesPointer, Scalars, advance, as_wide, zeros_at
from fastfusion.engine.stages.plan import SUPPORTS, TAKES_LOGS, TAKES_RELATIVE_LOGS
from fastfusion.engine.stages.tile import Tile, count_present, kernel, log_scale, member_log

_LOWEST = -1e300


@inlined
def share_out(tile: Tile, given: Scalars, is_rescaled: int, powers: LanesPointer) -> None:
    """Each member's power, in float64 lanes: 0 if it is absent, and if rescaled the others take over its share."""
    total, held = 0.0, zeros_at(powers)
    for i in range(tile.members):
        powers[i] = widen(tile.weights[i]) * given[i]
        total, held = total + given[i], held + powers[i]
    if is_rescaled and any_lane(count_present(tile) < tile.members):
        even = total / widen(vmax(count_present(tile), 1))
        for i in range(tile.members):
            powers[i] = where(held > 0, powers[i] * (total / held), widen(tile.weights[i]) * even)


@kernel
def _pool(tile: Tile) -> int:
    # doubles: the floor's logarithm, then the powers. indices: whether they are rescaled; whether `by_class` holds
    # priors, not a bias; and whether a zero leaves nothing to compare.
    zero, floor, powers = zeros_at(tile.logs), tile.doubles[0], as_wide(tile.spare, tile.spare)
    share_out(tile, advance(tile.doubles, 1), tile.indices[0], powers)
    factors, offset = advance(powers, tile.members), zero
    for i in range(tile.members):
        factors[i], offset = powers[i] * log_scale(tile, i), fma(powers[i], tile.anchors[2 * i + 1], offset)
    times = widen(1 - count_present(tile)) if tile.indices[1] else zero + 1
    for j in range(tile.columns):
        total, vetoes = full_like(zero, -inf), zero
        if floor == -inf:
            total = times * tile.by_class[j] - offset
            for i in range(tile.members):
                total = fma(widen(tile.supports[i * tile.stride + j]) - tile.anchors[2 * i], factors[i], total)
        is_done = total > _LOWEST
        if any_lane(where(is_done, zero, 1) > 0):
            careful = times * tile.by_class[j]
            for i in range(tile.members):
                own = member_log(tile, i, j)
                careful = fma(where(own > floor, own, floor if floor > -inf else 0.0), powers[i], careful)
                vetoes += where((own > -inf) | (zero + floor > -inf), 0, powers[i])
            if tile.indices[2]:
                careful, vetoes = where(vetoes > 0, 0, careful), where(vetoes > 0, 1, zero)
            total = where(is_done, total, vmax(careful, _LOWEST))
        tile.logs[j], tile.vetoes[j] = total, narrow(single_precision(vetoes), zeros_at(tile.vetoes))
    return 0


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
    return Recipe(
        _pool,
        cost=4,
        reach="row",
        doubles=np.append(math.log2(floor) if floor else -inf, powers),
        indices=np.array([rescale, priors is not None, is_mean]),
        by_class=by_class[None],
        spare=4 * setting.members,
        takes=TAKES_LOGS if floor or setting.output == SUPPORTS else TAKES_RELATIVE_LOGS,
        gives_logs=True,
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
                mass = fma(tile.weights[group[k]], exp2_or_0(_gap(tile, group[k], j, top)), mass)
            mean = where(mass > 0, top + wide_log2(mass / vmax(present, 1)), -inf)
            mean = where(present > 0, vmax(mean, floor), 0)
            total, vetoes = total + where(mean > -inf, mean, 0), where(mean > -inf, vetoes, vetoes + 1)
            group = advance(group, group[0] + 1)
        tile.logs[j], tile.vetoes[j] = vmax(total, _LOWEST), vetoes
    return 0


@inlined
def _gap(tile: Tile, member: int, column: int, top: Lanes) -> Lanes:
    gap = narrow(member_log(tile, member, column) - top, zeros_at(tile.fused))
    return where(gap > 0, 0, gap)  # an absent member's may lie above the top


def groups_of_logits(indices: np.ndarray, log_floor: float) -> Recipe:
    return Recipe(
        _grouped, 16, "row", doubles=np.array([log_floor]), indices=indices, takes=TAKES_LOGS, gives_logs=True
    )
