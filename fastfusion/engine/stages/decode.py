"""From what members give to what a rule takes, on the tile in cache. An absent member's row keeps a NaN."""

from __future__ import annotations

from math import inf, nan

from fastfusion.engine.runtime.compiler import inlined
from fastfusion.engine.simd.lanes import (
    Lanes,
    any_lane,
    any_suspect,
    fma,
    full_like,
    max_across,
    narrow,
    vabs,
    where,
    widen,
    worse,
)
from fastfusion.engine.simd.maths import exp2_or_0, log2, log2_1p, wide_log2
from fastfusion.engine.simd.memory import LanesPointer, advance, as_scalars, read_record, zeros_at
from fastfusion.engine.stages.plan import BAD_VALUE, CLEAN, MANY_CLASSES, SLACK, SUSPECT, TAKES_LOGS, TAKES_ORDER, Plan
from fastfusion.engine.stages.tile import Tile, holds_a_class, kernel, sum_by_lanes


@kernel
def pair_up(tile: Tile) -> int:
    """A score s becomes [1 - s, s], and a margin m the logits [0, m]."""
    values, worst, are_margins = tile.supports, zeros_at(tile.supports), read_record(Plan, tile.plan).margins
    for i in range(tile.members - 1, -1, -1):
        score = values[i]
        values[2 * i], values[2 * i + 1] = zeros_at(values) if are_margins else 1 - score, score
        worst = worse(worst, score)
    return SUSPECT if any_suspect(worst) else CLEAN


@kernel
def take_logs(tile: Tile) -> int:
    """Supports that are to be tempered become logits, to base 2."""
    is_bad = zeros_at(tile.supports) > 0
    for i in range(tile.members):
        row = advance(tile.supports, i * tile.stride)
        for j in range(tile.columns):
            value = row[j]
            is_bad |= (value < -SLACK) | (value > 1 + SLACK)
            row[j] = where(value > 0, where(value < 1, log2(value), 0), where(value != value, value, -inf))
    return BAD_VALUE if any_lane(is_bad) else CLEAN


@inlined
def _find_top(tile: Tile, row: LanesPointer) -> tuple[Lanes, Lanes]:
    """The largest logit, made finite along with its row; and 1 where the row is absent, else 0."""
    last, absent = tile.columns - 1, zeros_at(row)
    top, probe = full_like(absent, -inf), absent
    if tile.across_classes:
        row[last] = where(holds_a_class(tile, last), row[last], -inf)
    for j in range(tile.columns):
        value = row[j]
        top, probe = where(value > top, value, top), probe + value  # the sum is NaN if any value is
    if tile.across_classes:
        top = max_across(top)
    if any_lane((probe != probe) | (vabs(top) == inf)):
        for j in range(tile.columns):
            absent = where(row[j] != row[j], 1, absent)
        if tile.across_classes:
            absent = max_across(absent)
        if not read_record(Plan, tile.plan).blank_is_even:
            absent = where(top == -inf, 1, absent)
        is_changed = (vabs(top) == inf) | (absent > 0)
        for j in range(tile.columns):
            is_level = ((row[j] == top) | (absent > 0)) & holds_a_class(tile, j)
            row[j] = where(is_changed, where(is_level, full_like(top, 0), -inf), row[j])
        top = where(is_changed, 0, top)
    return top, absent


@inlined
def _exponentiate(tile: Tile, member: int, top: Lanes, powers: LanesPointer) -> Lanes:
    """Returns their sum. Gaps are taken in halves, which cannot overflow."""
    row, scale = advance(tile.supports, member * tile.stride), _double_scale(tile, member)
    total, shift = zeros_at(row), top * -0.5
    for j in range(tile.columns):
        power = powers[j] = exp2_or_0(fma(row[j], 0.5, shift) * scale)
        total += power
    if tile.classes >= MANY_CLASSES:
        total = narrow(sum_by_lanes(tile, powers), top)
    elif tile.across_classes:  # a batch of this shape adds class by class, and the bits must agree
        running = as_scalars(powers, powers)[0]
        for j in range(1, tile.classes):
            running += as_scalars(powers, powers)[j]
        total = full_like(total, running)
    return total


@inlined
def _double_scale(tile: Tile, member: int) -> float:
    return as_scalars(read_record(Plan, tile.plan).double_scales, tile.supports)[member]


@kernel
def softmax(tile: Tile) -> int:
    status = CLEAN
    for i in range(tile.members):
        row = advance(tile.supports, i * tile.stride)
        top, absent = _find_top(tile, row)
        share = where(absent > 0, nan, 1 / _exponentiate(tile, i, top, row))
        for j in range(tile.columns):
            row[j] *= share
        status |= SUSPECT if any_lane(absent > 0) else CLEAN
    return status


@kernel
def anchor(tile: Tile) -> int:
    """The logarithm of the softmax, as `member_log` reads it."""
    status = CLEAN
    for i in range(tile.members):
        row = advance(tile.supports, i * tile.stride)
        top, absent = _find_top(tile, row)
        tile.anchors[2 * i], tile.anchors[2 * i + 1] = widen(top), 0
        if read_record(Plan, tile.plan).takes == TAKES_LOGS:
            tile.anchors[2 * i + 1] = wide_log2(_exponentiate(tile, i, top, tile.fused))
        if any_lane(absent > 0):
            row[0], status = where(absent > 0, nan, row[0]), SUSPECT
    return status


@kernel
def sigmoid(tile: Tile) -> int:
    """With the bits that the softmax of [0, m] has."""
    is_absent, last = zeros_at(tile.supports) > 0, tile.columns - 1
    for i in range(tile.members):
        row, scale = advance(tile.supports, i * tile.stride), _double_scale(tile, i)
        for j in range(tile.columns):
            margin = row[j]
            power = exp2_or_0(vabs(margin) * -0.5 * scale)
            row[j] = where(margin != margin, margin, where(margin < 0, power, 1) * (1 / (power + 1)))
            is_absent |= margin != margin
        row[last] = where(holds_a_class(tile, last), row[last], 0)
    return SUSPECT if any_lane(is_absent) else CLEAN


@kernel
def log_sigmoid(tile: Tile) -> int:
    is_absent, keeps_order = zeros_at(tile.supports) > 0, read_record(Plan, tile.plan).takes == TAKES_ORDER
    for i in range(tile.members):
        row, scale = advance(tile.supports, i * tile.stride), _double_scale(tile, i)
        tile.anchors[2 * i], tile.anchors[2 * i + 1] = 0, 0
        for j in range(tile.columns):
            margin = row[j]
            is_absent |= margin != margin
            if not keeps_order:
                exponent = margin * 0.5 * scale
                power = exp2_or_0(0 - vabs(exponent))
                row[j] = where(exponent > 0, 0, exponent) - where(power < 0.4, log2_1p(power), log2(power + 1))
    return SUSPECT if any_lane(is_absent) else CLEAN
