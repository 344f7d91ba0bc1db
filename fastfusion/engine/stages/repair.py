"""What the driver does with a tile that holds anything but plain values in [0, 1]."""

from __future__ import annotations

from fastfusion.engine.runtime.compiler import inlined
from fastfusion.engine.simd.lanes import Lanes, any_lane, any_suspect, full_like, max_across, vmax, vmin, where, worse
from fastfusion.engine.simd.memory import advance, as_scalars, read_record, zeros_at
from fastfusion.engine.stages.plan import (
    BAD_VALUE,
    CLEAN,
    FILL_MEAN,
    FILL_ONE,
    SLACK,
    SOME_ABSENT,
    TAKES_SUPPORTS,
    Plan,
)
from fastfusion.engine.stages.tile import Tile, kernel


@inlined
def _clipped(value: Lanes) -> Lanes:
    return where(value > 0, vmin(value, 1), 0)


@kernel
def clip_rounding(tile: Tile) -> int:
    """Clip values within the slack, and refuse all others."""
    for i in range(tile.members):
        row = advance(tile.supports, i * tile.stride)
        for j in range(tile.columns):
            value = row[j]
            if any_lane((value != value) | (value < -SLACK) | (value > 1 + SLACK)):
                return BAD_VALUE
            row[j] = _clipped(value)
    return CLEAN


@kernel
def omit_absent(tile: Tile) -> int:
    """Also take a row with a NaN as absent: give it no weight, and supports that the rule can ignore."""
    plan = read_record(Plan, tile.plan)
    are_logits = plan.takes != TAKES_SUPPORTS
    given, weights = as_scalars(plan.weights, tile.supports), tile.weights
    zero = zeros_at(tile.supports)
    one, stand_in = full_like(zero, 1), full_like(zero, 1 if plan.fill == FILL_ONE else 0)
    count, heaviest, bad = zero, zero, zero > 0
    for i in range(tile.members):
        row, absent = advance(tile.supports, i * tile.stride), zero
        worst = zero
        if tile.across_classes:  # The tile is one sample, and most of its rows need no repair.
            for j in range(tile.columns):
                worst = worse(worst, row[j])
        if any_suspect(worst) or not tile.across_classes:
            for j in range(tile.columns):
                value = row[j]
                absent = where(value != value, one, absent)
                bad |= (value < -SLACK) | (value > 1 + SLACK)
            if tile.across_classes:
                absent = max_across(absent)
            for j in range(tile.columns):
                row[j] = where(absent > 0, stand_in, row[j] if are_logits else _clipped(row[j]))
        weights[i] = one - absent
        count += weights[i]
        heaviest = vmax(heaviest, weights[i] * given[i])
    if any_lane(bad) and not are_logits:
        return BAD_VALUE

    if plan.fill == FILL_MEAN:
        for j in range(tile.columns):
            column, mean = advance(tile.supports, j), zero
            for i in range(tile.members):
                mean += column[i * tile.stride]
            mean /= vmax(count, 1)
            for i in range(tile.members):
                column[i * tile.stride] = where(weights[i] > 0, column[i * tile.stride], mean)

    total = zero
    for i in range(tile.members):
        weight = weights[i] * given[i]
        if plan.rescale:  # With a heaviest weight of 1, weighted supports do not underflow.
            weight = where(heaviest > 0, weight / heaviest, where(count > 0, weights[i], one))
        weights[i] = weight
        total += weight
    weights[tile.members], weights[tile.members + 1] = total, count
    return SOME_ABSENT if any_lane(count < tile.members) else CLEAN
