"""Choosing classes from a normalised result, in other ways than by the largest."""

from __future__ import annotations

from math import inf, nan

from fastfusion.engine.runtime.compiler import inlined, pasted
from fastfusion.engine.simd.lanes import Lanes, any_lane, fma, full_like, sum_across, vmax, where, widen
from fastfusion.engine.simd.maths import exp2_or_0
from fastfusion.engine.simd.memory import Scalars, advance, as_doubles, as_scalars, read_record, width_of, zeros_at
from fastfusion.engine.stages.finish import first_largest
from fastfusion.engine.stages.plan import Plan
from fastfusion.engine.stages.tile import Tile, holds_a_class, is_answered, kernel

_GROUPS_PER_RANK = 4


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
    """The results are the k largest probabilities, then their classes' numbers. Lanes run across samples."""
    plan, fused = read_record(Plan, tile.plan), tile.fused
    results, k = advance(tile.weights, plan.at_results), plan.results // 2
    for rank in range(k):
        best, label = first_largest(tile)
        for j in range(tile.columns):
            fused[j] = where(label == j, -1, fused[j])
        results[rank], results[k + rank] = where(is_answered(tile), best, nan), where(is_answered(tile), label, -1)
    return 0


@inlined
def _ranks_lower(value: float, label: float, other_value: float, other_label: float) -> bool:
    """In a tie, the later class does."""
    return (value < other_value) | ((value == other_value) & (label > other_label))


@inlined
def _replace_lowest(values: Scalars, labels: Scalars, size: int, value: float, label: float) -> None:
    """In a binary heap whose first entry ranks lowest."""
    place, child = 0, 1
    while child < size:
        if child + 1 < size:
            child += _ranks_lower(values[child + 1], labels[child + 1], values[child], labels[child])
        if not _ranks_lower(values[child], labels[child], value, label):
            break
        values[place], labels[place] = values[child], labels[child]
        place, child = child, 2 * child + 1
    values[place], labels[place] = value, label


@pasted
def _bar_for(tile: Tile, k: int) -> float:
    """A probability that k classes exceed, and few more; or -1. It is found among the maxima of groups of classes."""
    groups, maxima = _GROUPS_PER_RANK * k // width_of(tile.fused) + 1, tile.exponents
    if 2 * groups > tile.columns:
        return -1.0
    for first in range(0, tile.columns, groups):
        for j in range(groups if first + groups < tile.columns else tile.columns - first):
            maxima[j] = vmax(maxima[j], tile.fused[first + j]) if first else tile.fused[j]
    zero = zeros_at(maxima)
    bar, exponent, step = zero - 1, zero - 64, 32.0
    while step > 0.004:  # Bisection, on the logarithm.
        trial, above = exp2_or_0(exponent), zero
        for j in range(groups):
            above += where(maxima[j] > trial, zero + 1, 0)
        is_passed = sum_across(above) >= k
        bar, exponent, step = where(is_passed, trial, bar), where(is_passed, exponent + step, exponent - step), step / 2
    maxima[0] = bar
    return as_scalars(maxima, maxima)[0]


@kernel
def top_k_along_a_row(tile: Tile) -> int:
    """With lanes across classes. One pass keeps the best so far in a heap, and most vectors have nothing to add."""
    plan, lanes, last = read_record(Plan, tile.plan), width_of(tile.fused), tile.columns - 1
    probabilities, k = as_scalars(tile.fused, tile.fused), plan.results // 2
    values = as_scalars(advance(tile.weights, plan.at_results), tile.fused)
    labels, is_anyone = advance(values, k), any_lane(is_answered(tile))
    tile.fused[last] = where(holds_a_class(tile, last), tile.fused[last], -1)
    bar = _bar_for(tile, k) if is_anyone else nan  # Nothing exceeds NaN, so that stays as the result.
    for rank in range(k):
        values[rank], labels[rank] = bar, -1
    for j in range(tile.columns):
        if any_lane(tile.fused[j] > values[0]):
            for label in range(j * lanes, (j + 1) * lanes):
                if probabilities[label] > values[0]:
                    _replace_lowest(values, labels, k, probabilities[label], label)
    for size in range(k - 1, 0, -1):  # The lowest moves to the end each time, which leaves the best first.
        value, last_label = values[size], labels[size]
        values[size], labels[size] = values[0], labels[0]
        _replace_lowest(values, labels, size, value, last_label)
    return 0
