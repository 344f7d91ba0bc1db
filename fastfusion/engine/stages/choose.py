"""Choosing classes from a normalised result, in other ways than by the largest."""

from __future__ import annotations

from math import inf, nan

from fastfusion.engine.runtime.compiler import inlined
from fastfusion.engine.simd.lanes import Lanes, fma, full_like, lane_numbers, where, widen
from fastfusion.engine.simd.memory import advance, as_doubles, as_scalars, read_record, width_of, zeros_at
from fastfusion.engine.stages.finish import first_largest
from fastfusion.engine.stages.plan import Plan
from fastfusion.engine.stages.tile import Tile, holds_a_class, is_answered, kernel


@inlined
def merit_of(tile: Tile, j: int) -> Lanes:
    """Minus the expected cost of class j, or its multiple, in float64. Lanes run across samples."""
    plan, merit = read_record(Plan, tile.plan), zeros_at(tile.logs)
    costs = as_doubles(plan.costs)
    if plan.cost_rows == 1:
        return widen(tile.fused[j]) * costs[j]
    for truth in range(tile.classes):
        merit = fma(widen(tile.fused[truth]), -costs[truth * tile.classes + j], merit)
    return merit


@kernel
def by_costs(tile: Tile) -> int:
    """Leave in column 0 the class with the most merit."""
    label = zeros_at(tile.fused)
    best = full_like(widen(label), -inf)
    for j in range(tile.classes):
        merit = merit_of(tile, j)
        label, best = where(merit > best, j, label), where(merit > best, merit, best)
    tile.fused[0] = where(is_answered(tile), label, -1)
    return 0


@kernel
def top_k(tile: Tile) -> int:
    """The results are the k largest probabilities, then their classes' numbers."""
    plan, fused, lanes = read_record(Plan, tile.plan), tile.fused, width_of(tile.fused)
    results, k, is_anyone = advance(tile.weights, plan.at_results), plan.results // 2, is_answered(tile)
    for j in range(tile.columns):
        fused[j] = where(holds_a_class(tile, j) & is_anyone, fused[j], -1)
    for rank in range(k):
        best, label = first_largest(tile)
        for j in range(tile.columns):
            own = lane_numbers(label) + j * lanes if tile.across_classes else full_like(label, j)
            fused[j] = where(own == label, -1, fused[j])
        best, label = where(is_anyone, best, nan), where(is_anyone, label, -1)
        if tile.across_classes:
            tile.exponents[0], tile.vetoes[0] = best, label
            as_scalars(results, fused)[rank] = as_scalars(tile.exponents, fused)[0]
            as_scalars(results, fused)[k + rank] = as_scalars(tile.vetoes, fused)[0]
        else:
            results[rank], results[k + rank] = best, label
    return 0
