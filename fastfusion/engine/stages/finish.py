"""What the driver does with a rule's result: undo its scaling, normalise it, take its argmax."""

from __future__ import annotations

from math import inf, nan

from fastfusion.engine.runtime.compiler import inlined
from fastfusion.engine.simd.lanes import (
    any_lane,
    full_like,
    lane_numbers,
    max_across,
    min_across,
    narrow,
    sum_across,
    vmax,
    vmin,
    where,
    widen,
)
from fastfusion.engine.simd.maths import ldexp
from fastfusion.engine.simd.memory import as_scalars, read_record, width_of, zeros_at
from fastfusion.engine.stages.plan import LABELS, MANY_CLASSES, SUPPORTS, Plan
from fastfusion.engine.stages.tile import Tile, count_present, holds_a_class, stage


@inlined
def _unscale(tile: Tile, relative: bool) -> None:
    """Multiply out mantissas and exponents; if `relative`, only up to a factor that the classes share.

    Keeping the classes with the fewest vetoes is the limit as the zeros behind them approach 0.
    """
    fewest = shift = zeros_at(tile.fused)
    if relative:
        last = tile.columns - 1
        tile.vetoes[last] = where(holds_a_class(tile, last), tile.vetoes[last], inf)
        fewest, shift = full_like(shift, inf), full_like(shift, -inf)
        for j in range(tile.columns):
            fewest = vmin(fewest, tile.vetoes[j])
        if tile.across_classes:
            fewest = min_across(fewest)
        for j in range(tile.columns):
            shift = where(tile.vetoes[j] > fewest, shift, vmax(shift, tile.exponents[j]))
        if tile.across_classes:
            shift = max_across(shift)
    for j in range(tile.columns):
        tile.fused[j] = where(tile.vetoes[j] > fewest, 0, ldexp(tile.fused[j], tile.exponents[j] - shift))


@inlined
def _normalise(tile: Tile) -> None:
    fused, last = tile.fused, tile.columns - 1
    fused[last] = where(holds_a_class(tile, last), fused[last], 0)
    wide_total = widen(zeros_at(fused))
    for j in range(tile.columns):
        fused[j] = vmax(fused[j], 0)
        wide_total += widen(fused[j])
    if tile.across_classes and tile.classes >= MANY_CLASSES:
        wide_total = sum_across(wide_total)
    elif tile.across_classes:  # a batch of this shape would add class by class, and the bits must agree
        scalars, running = as_scalars(fused, fused), 0.0
        for j in range(tile.classes):
            running += scalars[j]
        wide_total = full_like(wide_total, running)
    total = narrow(wide_total, fused[0])
    for j in range(tile.columns):
        fused[j] = where(total > 0, fused[j] / total, 1 / tile.classes)


@inlined
def _take_argmax(tile: Tile) -> None:
    """Leave the number of the first largest class in column 0."""
    best, label = tile.fused[0], zeros_at(tile.fused)
    for j in range(1, tile.columns):
        label = where(tile.fused[j] > best, j, label)
        best = vmax(best, tile.fused[j])
    if tile.across_classes:
        label = label * width_of(tile.fused) + lane_numbers(label)
        label = min_across(where(best == max_across(best), label, inf))
    tile.fused[0] = where(count_present(tile) > 0, label, -1)


@stage
def finish(tile: Tile, plan_address: int) -> int:
    plan = read_record(Plan, plan_address)
    if plan.scaled:
        _unscale(tile, plan.output != SUPPORTS)
    if plan.output != SUPPORTS:
        _normalise(tile)
    if plan.output == LABELS:
        _take_argmax(tile)
    elif any_lane(count_present(tile) == 0):
        for j in range(tile.columns):
            tile.fused[j] = where(count_present(tile) > 0, tile.fused[j], nan)
    return 0
