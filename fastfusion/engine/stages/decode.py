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
    sum_across,
    vabs,
    vmax,
    where,
    widen,
    worse,
)
from fastfusion.engine.simd.maths import exp2_of_both, exp2_or_0, log2, log2_1p, wide_log2
from fastfusion.engine.simd.memory import (
    LanesPointer,
    advance,
    as_scalars,
    as_words,
    prefetch,
    read_record,
    width_of,
    zeros_at,
)
from fastfusion.engine.stages.plan import (
    BAD_VALUE,
    CLEAN,
    MANY_CLASSES,
    SLACK,
    SUSPECT,
    TAKES_LOGS,
    TAKES_ORDER,
    TAKES_RELATIVE_LOGS,
    Plan,
)
from fastfusion.engine.stages.tile import Tile, fold_partial_sums, holds_a_class, kept_logits, kernel, partial_sums

_RUN = 16  # vectors that are added in the working precision, before their sum is widened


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
    """Supports that are to be tempered become logits, or for multi-label input margins, to base 2."""
    is_bad, is_softmax = zeros_at(tile.supports) > 0, read_record(Plan, tile.plan).is_softmax
    for i in range(tile.members):
        row = advance(tile.supports, i * tile.stride)
        for j in range(tile.columns):
            value = row[j]
            is_bad |= (value < -SLACK) | (value > 1 + SLACK)
            logit = where(value < 1, log2(value), 0) if is_softmax else where(value < 1, log2(value / (1 - value)), inf)
            row[j] = where(value > 0, logit, where(value != value, value, -inf))
    return BAD_VALUE if any_lane(is_bad) else CLEAN


@inlined
def _find_top(tile: Tile, row: LanesPointer) -> tuple[Lanes, bool]:
    """The largest logit, and whether any is not finite."""
    last = tile.columns - 1
    top, probe = where(holds_a_class(tile, last), row[last], -inf), where(holds_a_class(tile, last), row[last], 0) * 0
    row[last], top = top, where(top == top, top, -inf)
    if last & 1:
        top, probe = where(row[0] > top, row[0], top), fma(row[0], 0, probe)
    other_top, other_probe = top, probe
    for j in range(last & 1, last, 2):  # in two chains, since each step waits for the one before
        one, other = row[j], row[j + 1]
        top, probe = where(one > top, one, top), fma(one, 0, probe)
        other_top, other_probe = where(other > other_top, other, other_top), fma(other, 0, other_probe)
    top, probe = vmax(top, other_top), probe + other_probe
    return max_across(top) if tile.across_classes else top, any_lane(probe != probe)


@inlined
def _mend(tile: Tile, row: LanesPointer, top: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Rewrite a row whose largest logit is infinite, or that is absent, so that its largest logit is 0.

    Returns the new largest logit, then 1 or 0 for whether the row is absent, and for whether it rules a class out.
    """
    absent = has_zero = zeros_at(row)
    for j in range(tile.columns):
        absent = where(row[j] != row[j], 1, absent)
        has_zero = where((row[j] == -inf) & holds_a_class(tile, j), 1, has_zero)
    if tile.across_classes:
        absent, has_zero = max_across(absent), max_across(has_zero)
    if not read_record(Plan, tile.plan).blank_is_even:
        absent = where(top == -inf, 1, absent)
    is_changed = (vabs(top) == inf) | (absent > 0)
    if any_lane(is_changed):
        for j in range(tile.columns):
            is_level = ((row[j] == top) | (absent > 0)) & holds_a_class(tile, j)
            row[j] = where(is_changed, where(is_level, full_like(top, 0), -inf), row[j])
    return where(is_changed, 0, top), absent, where(is_changed, 1, has_zero)


@inlined
def _sum_as_a_row(tile: Tile, row: LanesPointer) -> Lanes:
    """With lanes across samples, the sum that `exponentiate` takes with lanes across classes."""
    lanes, sums = width_of(row), partial_sums(tile)
    for lane in range(lanes):
        sums[lane] = 0
        for first in range(lane, tile.classes, _RUN * lanes):
            total = zeros_at(row)
            for j in range(first, first + _RUN * lanes if first + _RUN * lanes < tile.classes else tile.classes, lanes):
                total += row[j]
            sums[lane] += widen(total)
    return fold_partial_sums(tile)


@inlined
def exponentiate(
    tile: Tile, row: LanesPointer, top: Lanes, double_scale: float, powers: LanesPointer, member: int
) -> Lanes:
    """Write the powers of a row's gaps from its top, and return their sum.

    The gaps are taken in halves, which cannot overflow. On the way it prefetches the later rows of `member`, unless
    that is -1.
    """
    total, shift, wide_total, first = zeros_at(row), top * -0.5, zeros_at(tile.logs), 0
    step = tile.coming[0] if member >= 0 else 0  # With nothing to fetch it asks for the plan, which spares a branch.
    coming, run = tile.coming[member + 1] if step else tile.plan, _RUN if tile.classes >= MANY_CLASSES else tile.columns
    while first < tile.columns:
        total, last = zeros_at(row), first + run if first + run < tile.columns else tile.columns
        for j in range(first, last - 1, 2):
            one, other = fma(row[j], 0.5, shift) * double_scale, fma(row[j + 1], 0.5, shift) * double_scale
            powers[j], powers[j + 1] = one, other = exp2_of_both(one, other)
            total = total + one + other
            prefetch(as_words(coming + j * step))
            prefetch(as_words(coming + (j + 1) * step))
        if (last - first) & 1:
            powers[last - 1] = one = exp2_or_0(fma(row[last - 1], 0.5, shift) * double_scale)
            total += one
            prefetch(as_words(coming + (last - 1) * step))
        wide_total, first = wide_total + widen(total), last
    if tile.classes >= MANY_CLASSES:
        total = narrow(sum_across(wide_total) if tile.across_classes else _sum_as_a_row(tile, powers), top)
    elif tile.across_classes:  # a batch of this shape adds class by class, and the bits must agree
        running = as_scalars(powers, powers)[0]
        for j in range(1, tile.classes):
            running += as_scalars(powers, powers)[j]
        total = full_like(total, running)
    return total


@inlined
def _double_scale(tile: Tile, member: int) -> float:
    return as_scalars(read_record(Plan, tile.plan).double_scales, tile.supports)[member]


@inlined
def _keep_logits(tile: Tile, member: int) -> None:
    kept = kept_logits(tile)
    for k in range(member * tile.stride, member * tile.stride + tile.columns):
        kept[k] = tile.supports[k]


@kernel
def softmax(tile: Tile) -> int:
    status, keeps_logits = CLEAN, read_record(Plan, tile.plan).keeps_logits
    for i in range(tile.members):
        row = advance(tile.supports, i * tile.stride)
        (top, is_odd), absent = _find_top(tile, row), zeros_at(row)
        if is_odd:
            top, absent, _ = _mend(tile, row, top)
            status |= SUSPECT if any_lane(absent > 0) else CLEAN
        if keeps_logits:
            _keep_logits(tile, i)
        total = exponentiate(tile, row, top, _double_scale(tile, i), row, i)
        if keeps_logits:
            tile.anchors[2 * i], tile.anchors[2 * i + 1] = widen(top), wide_log2(total)
        share = where(absent > 0, nan, 1 / total)
        for j in range(tile.columns):
            row[j] *= share
    return status


@kernel
def anchor(tile: Tile) -> int:
    """The logarithm of the softmax, as `member_log` reads it."""
    status, takes = CLEAN, read_record(Plan, tile.plan).takes
    for i in range(tile.members):
        row = advance(tile.supports, i * tile.stride)
        (top, is_odd), absent, has_zero = _find_top(tile, row), zeros_at(row), zeros_at(row)
        if is_odd:
            top, absent, has_zero = _mend(tile, row, top)
        tile.anchors[2 * i], tile.anchors[2 * i + 1] = widen(top), 0
        if takes == TAKES_LOGS or (is_odd and takes != TAKES_ORDER):
            # A row's sum cancels in a normalised product, unless the row vetoes some classes.
            log_sum = wide_log2(exponentiate(tile, row, top, _double_scale(tile, i), tile.fused, i))
            tile.anchors[2 * i + 1] = log_sum if takes == TAKES_LOGS else where(has_zero > 0, log_sum, 0)
        if is_odd and any_lane(absent > 0):
            row[0], status = where(absent > 0, nan, row[0]), SUSPECT
    return status


@kernel
def sigmoid(tile: Tile) -> int:
    """The sigmoid of a margin m, computed so that it has the same bits as the softmax of [0, m]."""
    is_absent, last = zeros_at(tile.supports) > 0, tile.columns - 1
    for i in range(tile.members):
        row, scale = advance(tile.supports, i * tile.stride), _double_scale(tile, i)
        if read_record(Plan, tile.plan).keeps_logits:
            _keep_logits(tile, i)
            tile.anchors[2 * i], tile.anchors[2 * i + 1] = 0, 0  # Where a sigmoid is tiny, its logarithm is the margin.
        for j in range(tile.columns):
            margin = row[j]
            power = exp2_or_0(vabs(margin) * -0.5 * scale)
            row[j] = where(margin != margin, margin, where(margin < 0, power, 1) * (1 / (power + 1)))
            is_absent |= margin != margin
        row[last] = where(holds_a_class(tile, last), row[last], 0)
    return SUSPECT if any_lane(is_absent) else CLEAN


@kernel
def log_sigmoid(tile: Tile) -> int:
    """The logarithm of the sigmoid, left in the margins' unit: `member_log` scales it in float64, losing no digits."""
    is_absent, takes = zeros_at(tile.supports) > 0, read_record(Plan, tile.plan).takes
    for i in range(tile.members):
        row, scale = advance(tile.supports, i * tile.stride), _double_scale(tile, i)
        tile.anchors[2 * i], tile.anchors[2 * i + 1] = 0, 0
        for j in range(tile.columns):
            margin = row[j]
            is_absent |= margin != margin
            if takes != TAKES_ORDER:
                power = exp2_or_0(vabs(margin) * -0.5 * scale)
                rest = where(power < 0.4, log2_1p(power), log2(power + 1))
                row[j] = where(margin > 0, 0, margin) - rest * 2 / scale
        if takes == TAKES_RELATIVE_LOGS:  # a sum of many low logits would round away their differences
            top, probe = zeros_at(row) - inf, zeros_at(row)
            for j in range(tile.columns):
                top = vmax(top, where(holds_a_class(tile, j), row[j], -inf))
                probe += where(holds_a_class(tile, j), row[j], 0) * 0  # NaN if any is not finite
            if tile.across_classes:
                top, probe = max_across(top), sum_across(probe)
            tile.anchors[2 * i] = widen(where(probe == 0, top, 0))
    return SUSPECT if any_lane(is_absent) else CLEAN
