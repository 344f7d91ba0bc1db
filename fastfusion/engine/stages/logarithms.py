"""Results by way of their logarithms: those of rules that give them, tempered ones, and log probabilities."""

from __future__ import annotations

from math import inf

from fastfusion.engine.simd.lanes import full_like, max_across, min_across, narrow, vmax, vmin, where, widen
from fastfusion.engine.simd.maths import LN2, exp2_or_0, wide_log2
from fastfusion.engine.simd.memory import as_doubles, read_record, zeros_at
from fastfusion.engine.stages.finish import sum_of_result
from fastfusion.engine.stages.plan import LOGARITHMS, SUPPORTS, Plan
from fastfusion.engine.stages.tile import Tile, holds_a_class, kernel


@kernel
def to_logs(tile: Tile) -> int:
    """From a plain or a scaled result."""
    is_scaled = read_record(Plan, tile.plan).scaled
    for j in range(tile.columns):
        value = tile.fused[j]
        if is_scaled:
            tile.logs[j] = wide_log2(value) + widen(tile.exponents[j])
        else:
            tile.logs[j] = wide_log2(where(value > 0, value, 1))
            tile.vetoes[j] = where(value > 0, full_like(value, 0), 1)
    return 0


@kernel
def from_logs(tile: Tile) -> int:
    """Supports; or supports up to a factor, tempered; or the natural logarithms of their shares."""
    plan, logs, last = read_record(Plan, tile.plan), tile.logs, tile.columns - 1
    fewest, top, coldness = zeros_at(tile.fused), zeros_at(logs), as_doubles(plan.scales)[tile.members]
    if plan.output != SUPPORTS:  # keeping the classes with the fewest vetoes is the limit as their zeros rise
        tile.vetoes[last] = where(holds_a_class(tile, last), tile.vetoes[last], inf)
        fewest, top = full_like(fewest, inf), full_like(top, -inf)
        for j in range(tile.columns):
            fewest = vmin(fewest, tile.vetoes[j])
        if tile.across_classes:
            fewest = min_across(fewest)
        for j in range(tile.columns):
            top = vmax(top, where(tile.vetoes[j] > fewest, -inf, logs[j]))
        if tile.across_classes:
            top = max_across(top)
    for j in range(tile.columns):
        gap = where(tile.vetoes[j] > fewest, -inf, narrow((logs[j] - top) * coldness, fewest))
        tile.fused[j], tile.exponents[j] = exp2_or_0(gap), gap
    if plan.output == LOGARITHMS:
        log_total = narrow(wide_log2(sum_of_result(tile)), fewest)
        for j in range(tile.columns):
            tile.fused[j] = (tile.exponents[j] - log_total) * LN2
    return 0
