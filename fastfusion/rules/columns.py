"""Rules that fold each column's supports into one value."""

from __future__ import annotations

from collections.abc import Callable

from fastfusion.engine.recipe import Recipe
from fastfusion.engine.runtime.compiler import Kernel
from fastfusion.engine.simd.lanes import Inline, any_suspect, full_like, lanewise, worse
from fastfusion.engine.simd.memory import (
    CACHE_LINE,
    LanesPointer,
    advance,
    as_scalars,
    keep_loops_rolled,
    load,
    load_some,
    prefetch,
    read_record,
    size_of,
    stack_words,
    width_of,
    zeros_at,
)
from fastfusion.engine.simd.vector import Vector
from fastfusion.engine.stages.load import direct_kernel, find_members
from fastfusion.engine.stages.plan import CLEAN, MOST_DIRECT_MEMBERS, SUSPECT, Plan, Route
from fastfusion.engine.stages.tile import Tile, kernel, total_weight


def _from_memory(name: str, start: float, fold: Inline, divides: bool) -> Kernel:
    def fold_from_memory(block: LanesPointer, address: int, route: int, outer: int, inner: int, count: int) -> int:
        """A stretch of values is a row's classes, or one class of the block's samples."""
        keep_loops_rolled()
        plan, lanes, starts = read_record(Plan, address), width_of(block), stack_words(MOST_DIRECT_MEMBERS)
        stretches, length, step = (1, plan.classes, 1) if plan.across_classes else (plan.columns, count, plan.pitch)
        first, worst, total = full_like(zeros_at(block), start), zeros_at(block), block[plan.members]
        # A stacked profile is read across its members, but memory serves the next profile best in its own order.
        is_stacked = plan.across_classes and read_record(Route, route).parts == 1
        for column in range(stretches):
            ahead, done = find_members(address, route, outer, inner, column, starts), 0
            fused = advance(block, plan.at_fused + column)
            while done + 2 * lanes <= length:
                one = other = first
                in_order = advance(as_scalars(starts[0], block), done * plan.members)
                for i in range(plan.members):
                    source = advance(as_scalars(starts[i], block), done)
                    value, following = load(source, block), load(advance(source, lanes), block)
                    one, other = fold(one, block[i], value), fold(other, block[i], following)
                    worst = worse(worst, worse(value, following))
                    coming = advance(advance(in_order, 2 * lanes * i) if is_stacked else source, ahead)
                    prefetch(coming)
                    if lanes * size_of(source) == CACHE_LINE:
                        prefetch(advance(coming, lanes))
                fused[0], fused[step] = (one / total, other / total) if divides else (one, other)
                fused, done = advance(fused, 2 * step), done + 2 * lanes
            while done < length:
                one, in_order = first, advance(as_scalars(starts[0], block), done * plan.members)
                for i in range(plan.members):
                    source = advance(as_scalars(starts[i], block), done)
                    value = load_some(source, length - done, block)
                    one, worst = fold(one, block[i], value), worse(worst, value)
                    prefetch(advance(advance(in_order, lanes * i) if is_stacked else source, ahead))
                fused[0] = one / total if divides else one
                fused, done = advance(fused, step), done + lanes
        return SUSPECT if any_suspect(worst) else CLEAN

    return direct_kernel(fold_from_memory, f"{name}_from_memory")


def folding(name: str, start: float, step: Callable[[Vector, Vector, Vector], Vector], divides: bool = False) -> Recipe:
    """The recipe for `step(so far, weight, support)` over the members. It `divides` by their total weight if asked."""
    fold = lanewise(step)

    def fold_columns(tile: Tile) -> int:
        first, total, j = full_like(zeros_at(tile.supports), start), total_weight(tile), 0
        while j + 2 <= tile.columns:  # two at a time, since each step waits for the one before
            one, other, row = first, first, advance(tile.supports, j)
            for i in range(tile.members):
                one, other = fold(one, tile.weights[i], row[0]), fold(other, tile.weights[i], row[1])
                row = advance(row, tile.stride)
            tile.fused[j], tile.fused[j + 1] = (one / total, other / total) if divides else (one, other)
            j += 2
        if j < tile.columns:
            one = first
            for i in range(tile.members):
                one = fold(one, tile.weights[i], tile.supports[i * tile.stride + j])
            tile.fused[j] = one / total if divides else one
        return 0

    direct = _from_memory(name, start, fold, divides)
    return Recipe(kernel(fold_columns, name), from_planes=direct, from_rows=direct, scales_with_input=True)
