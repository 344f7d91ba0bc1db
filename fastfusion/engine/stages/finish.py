"""What the driver does with a rule's result: undo its scaling, normalise it, take its argmax."""

from __future__ import annotations

from math import inf, nan

from fastfusion.engine.runtime.compiler import inlined, pasted
from fastfusion.engine.simd.lanes import (
    Lanes,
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
from fastfusion.engine.simd.memory import advance, as_scalars, read_record, width_of, zeros_at
from fastfusion.engine.simd.transpose import gather_2, gather_4
from fastfusion.engine.stages.plan import LABELS, Plan
from fastfusion.engine.stages.tile import (
    Tile,
    count_present,
    fold_partial_sums,
    holds_a_class,
    is_answered,
    kernel,
    partial_sums,
)


@kernel
def transpose(tile: Tile) -> int:
    """From a result that lies sample by sample to lanes across samples."""
    rows, classes, unused = as_scalars(tile.exponents, tile.fused), tile.classes, zeros_at(tile.fused)
    for j in range(classes):
        tile.exponents[j] = tile.fused[j]
    j = 0
    while j + 4 <= classes:
        gather_4(advance(rows, j), classes, advance(tile.fused, j), unused)
        j += 4
    while j < classes:
        j = j if j + 2 <= classes else classes - 2
        gather_2(advance(rows, j), classes, advance(tile.fused, j), unused)
        j += 2
    return 0


@kernel
def unscale(tile: Tile) -> int:
    """Multiply out mantissas and exponents. If they are to be normalised, a factor that all classes share is dropped.

    The classes with the fewest vetoes then keep their support. That is the limit of a floor that shrinks to 0.
    """
    fewest = shift = zeros_at(tile.fused)
    if read_record(Plan, tile.plan).normalises:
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
    return 0


@pasted
def _sum_as_a_row(tile: Tile) -> Lanes:
    """With lanes across samples, the sum that lanes across classes would give."""
    lanes, sums = width_of(tile.fused), partial_sums(tile)
    for j in range(tile.columns):
        sums[j & (lanes - 1)] = (zeros_at(sums) if j < lanes else sums[j & (lanes - 1)]) + widen(tile.fused[j])
    return fold_partial_sums(tile)


@pasted
def sum_of_result(tile: Tile, of_columns: Lanes) -> Lanes:
    """Over the classes, in float64, from the sum `of_columns`. The lanes past the last class must hold zeros."""
    total = of_columns
    if read_record(Plan, tile.plan).sums_by_lanes:
        total = sum_across(of_columns) if tile.across_classes else _sum_as_a_row(tile)
    elif tile.across_classes:  # a batch of this shape adds class by class, and the bits must agree
        running = 0.0
        for j in range(tile.classes):
            running += as_scalars(tile.fused, tile.fused)[j]
        total = full_like(of_columns, running)
    return total


@kernel
def normalise(tile: Tile) -> int:
    fused, last, wide_total = tile.fused, tile.columns - 1, zeros_at(tile.logs)
    if tile.across_classes:
        fused[last] = where(holds_a_class(tile, last), fused[last], 0)
    for j in range(tile.columns):
        value = fused[j] = vmax(fused[j], 0)
        wide_total += widen(value)
    total = narrow(sum_of_result(tile, wide_total), fused[0])
    for j in range(tile.columns):
        fused[j] /= total
    if any_lane((total == 0) | (total != total)):  # seldom, so the loop above is spared the choice
        for j in range(tile.columns):
            fused[j] = where(total > 0, fused[j], 1 / tile.classes)
    return 0


@inlined
def first_largest(tile: Tile) -> tuple[Lanes, Lanes]:
    """The largest result, and the number of the first class that has it."""
    best, label = tile.fused[0], zeros_at(tile.fused)
    for j in range(1, tile.columns):
        label = where(tile.fused[j] > best, j, label)
        best = vmax(best, tile.fused[j])
    if tile.across_classes:
        label, largest = label * width_of(tile.fused) + lane_numbers(label), max_across(best)
        best, label = largest, min_across(where(best == largest, label, inf))
    return best, label


@kernel
def take_argmax(tile: Tile) -> int:
    """Leave the label in column 0."""
    tile.fused[0] = where(is_answered(tile), first_largest(tile)[1], -1)
    return 0


@kernel
def settle_labels(tile: Tile) -> int:
    """For multi-label input: each label's probability, or whether it is more likely than not."""
    gives_labels = read_record(Plan, tile.plan).output == LABELS
    for j in range(tile.columns):
        support = tile.fused[j]
        tile.fused[j] = where(support > 0.5, full_like(support, 1), 0) if gives_labels else vmax(vmin(support, 1), 0)
    return 0


@kernel
def blank(tile: Tile) -> int:
    """Where too few members are present the results are NaN, and labels are -1."""
    plan, lanes = read_record(Plan, tile.plan), width_of(tile.fused)
    if any_lane(count_present(tile) < plan.min_members):
        results = advance(tile.weights, plan.at_results)
        for j in range((plan.results + lanes - 1) // lanes if tile.across_classes else plan.results):
            results[j] = where(is_answered(tile), results[j], -1.0 if plan.output == LABELS else nan)
    return 0
