"""Getting back the results that underflowed, for rules that work on the softmax of the logits.

Means, order statistics and fuzzy integrals all scale with their input. So where a result is too small to hold, the
rule runs again on that column's supports, magnified, and the logarithm of the factor is taken off afterwards.
"""

from __future__ import annotations

from math import inf

from fastfusion.engine.runtime.compiler import inlined, pasted
from fastfusion.engine.simd.lanes import Lanes, any_lane, full_like, max_across, narrow, vmax, where, widen
from fastfusion.engine.simd.maths import exp2_or_0, wide_log2
from fastfusion.engine.simd.memory import advance, call_at, is_single, read_record, zeros_at
from fastfusion.engine.stages.plan import FILL_MEAN, Plan
from fastfusion.engine.stages.tile import Tile, count_present, holds_a_class, kept_logits, kernel, log_of_logit

# These are logarithms to base 2. A rerun magnifies one support, the pivot, to a little under 1. That leaves room for
# larger ones, and keeps it under the worths of a Sugeno integral.
_PIVOT_IN_FLOAT32, _PIVOT_IN_FLOAT64 = -30.0, -200.0
_FIRST_PIVOT_BELOW = -50.0  # A support above this cannot be what a lost result is made of.
_STEP = 10.0  # Nor can one this close to a pivot that has failed.


@inlined
def _is_lost(tile: Tile, result: Lanes) -> Lanes:
    """Whether supports that were rounded to 0 could have changed this result."""
    return result < full_like(result, 2.0**-100 if is_single(tile.fused) else 2.0**-960)


@inlined
def _kept_log(tile: Tile, member: int, column: int) -> Lanes:
    log = log_of_logit(tile, member, kept_logits(tile)[member * tile.stride + column])
    return where(tile.weights[member] > 0, log, -inf)


@pasted
def _rerun(tile: Tile, column: int, shift: Lanes) -> Lanes:
    """The rule's result for one column, with the supports divided by 2^shift."""
    plan, supports, total = read_record(Plan, tile.plan), advance(tile.supports, column), zeros_at(tile.fused)
    for i in range(tile.members):
        log = narrow(_kept_log(tile, i, column) - shift, total)
        supports[i * tile.stride] = exp2_or_0(where(log < 0, log, 0))
        total += supports[i * tile.stride]
    if plan.fill == FILL_MEAN:
        mean = total / vmax(count_present(tile), 1)
        for i in range(tile.members):
            supports[i * tile.stride] = where(tile.weights[i] > 0, supports[i * tile.stride], mean)
    if plan.sort:
        call_at(plan.sort, (tile.weights, tile.plan, 1, column, 1))
    call_at(plan.rule, (tile.weights, tile.plan, 1, column, 1))
    return tile.fused[column]


@pasted
def _recovered_log(tile: Tile, column: int, is_wanted: Lanes) -> Lanes:
    """The logarithm of a column's result. Each smaller support is tried as the pivot, until the result is held."""
    result = tile.fused[column]
    log, is_lost = where(result > 0, wide_log2(result), -inf), is_wanted & _is_lost(tile, result)
    ceiling = full_like(log, _FIRST_PIVOT_BELOW)
    while any_lane(is_lost):
        pivot = full_like(log, -inf)
        for i in range(tile.members):
            candidate = _kept_log(tile, i, column)
            pivot = where((candidate < ceiling) & (candidate > pivot), candidate, pivot)
        is_lost &= pivot > -inf
        if any_lane(is_lost):
            shift = where(is_lost, pivot, 0) - (_PIVOT_IN_FLOAT32 if is_single(tile.fused) else _PIVOT_IN_FLOAT64)
            magnified = _rerun(tile, column, shift)
            # Every run gives a lower bound, since it loses only what it rounds to 0 or cuts off at 1.
            log = where(is_lost & (magnified > 0), vmax(log, wide_log2(magnified) + shift), log)
            is_lost, ceiling = is_lost & _is_lost(tile, magnified), pivot - _STEP
    tile.fused[column] = result
    return log


@kernel
def recover(tile: Tile) -> int:
    """Leaves logarithms and vetoes where those are wanted. Otherwise it rescales samples whose every result is lost."""
    wants_logs, largest = read_record(Plan, tile.plan).wants_logs, zeros_at(tile.fused)
    if not wants_logs:
        for j in range(tile.columns):
            largest = vmax(largest, where(holds_a_class(tile, j), tile.fused[j], 0))
    is_wanted = _is_lost(tile, max_across(largest) if tile.across_classes else largest)
    if not any_lane(is_wanted):
        return 0
    top = full_like(widen(largest), -inf)
    for j in range(tile.columns):
        log = _recovered_log(tile, j, is_wanted & holds_a_class(tile, j))
        tile.logs[j], tile.vetoes[j] = where(log > -inf, log, 0), where(log > -inf, zeros_at(tile.fused), 1)
        top = vmax(top, where(holds_a_class(tile, j), log, -inf))
    if not wants_logs:
        top = max_across(top) if tile.across_classes else top
        for j in range(tile.columns):
            rescaled = exp2_or_0(narrow(tile.logs[j] - top, largest))
            tile.fused[j] = where(is_wanted & (tile.vetoes[j] == 0), rescaled, tile.fused[j])
    return 0
