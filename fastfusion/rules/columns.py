"""Rules that fold each column's supports into one value. One `Fold` gives a kernel for each layout."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastfusion.engine.numba_internals import Lowering, Signature, Target, Typing, Values, alloca_once_value, for_range
from fastfusion.engine.recipe import Recipe
from fastfusion.engine.runtime.compiler import Kernel, vector_bytes
from fastfusion.engine.simd.lanes import Inline, any_suspect, full_like, lanewise, worse
from fastfusion.engine.simd.memory import (
    CACHE_LINE,
    WORD,
    LanesPointer,
    advance,
    as_scalars,
    emit_prefetch,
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
from fastfusion.engine.simd.transpose import in_lanes, load_squares
from fastfusion.engine.simd.vector import Vector
from fastfusion.engine.stages.load import direct_kernel, find_members
from fastfusion.engine.stages.plan import CLEAN, MOST_DIRECT_MEMBERS, SUSPECT, Plan, Route
from fastfusion.engine.stages.tile import Tile, kernel, total_weight

Step = Callable[[Vector, Vector, Vector], Vector]
End = Callable[[Vector, Vector], Vector]


class Fold(NamedTuple):
    start: float
    step: Inline  # of the value so far, a member's weight and its support
    end: Inline  # of the last value and the total weight


def _on_a_tile(name: str, fold: Fold) -> Kernel:
    start, step, end = fold

    def fold_columns(tile: Tile) -> int:
        first, total, j = full_like(zeros_at(tile.supports), start), total_weight(tile), 0
        while j + 2 <= tile.columns:  # two at a time, since each step waits for the one before
            one, other, row = first, first, advance(tile.supports, j)
            for i in range(tile.members):
                one, other = step(one, tile.weights[i], row[0]), step(other, tile.weights[i], row[1])
                row = advance(row, tile.stride)
            tile.fused[j], tile.fused[j + 1] = end(one, total), end(other, total)
            j += 2
        if j < tile.columns:
            one = first
            for i in range(tile.members):
                one = step(one, tile.weights[i], tile.supports[i * tile.stride + j])
            tile.fused[j] = end(one, total)
        return 0

    return kernel(fold_columns, name)


def _from_stretches(name: str, fold: Fold) -> Kernel:
    start, step, end = fold

    def fold_stretches(block: LanesPointer, address: int, route: int, outer: int, inner: int, count: int) -> int:
        """A stretch of values is a row's classes, or one class of the block's samples."""
        keep_loops_rolled()
        plan, lanes, starts = read_record(Plan, address), width_of(block), stack_words(MOST_DIRECT_MEMBERS)
        stretches, length, gap = (1, plan.classes, 1) if plan.across_classes else (plan.columns, count, plan.pitch)
        first, worst, total = full_like(zeros_at(block), start), zeros_at(block), block[plan.members]
        # A stacked profile is read across its members, but memory serves the next profile best in its own order.
        is_stacked = plan.across_classes and read_record(Route, route).parts == 1
        for column in range(stretches):
            apart, done = find_members(address, route, outer, inner, column, starts), 0
            fused, ahead = advance(block, plan.at_fused + column), apart if plan.across_classes else plan.ahead
            while done + 2 * lanes <= length:
                one = other = first
                in_order = advance(as_scalars(starts[0], block), done * plan.members)
                for i in range(plan.members):
                    source = advance(as_scalars(starts[i], block), done)
                    value, following = load(source, block), load(advance(source, lanes), block)
                    one, other = step(one, block[i], value), step(other, block[i], following)
                    worst = worse(worse(worst, value), following)
                    coming = advance(advance(in_order, 2 * lanes * i) if is_stacked else source, ahead)
                    prefetch(coming)
                    if lanes * size_of(source) == CACHE_LINE:
                        prefetch(advance(coming, lanes))
                fused[0], fused[gap] = end(one, total), end(other, total)
                fused, done = advance(fused, 2 * gap), done + 2 * lanes
            while done < length:
                one, in_order = first, advance(as_scalars(starts[0], block), done * plan.members)
                for i in range(plan.members):
                    source = advance(as_scalars(starts[i], block), done)
                    value = load_some(source, length - done, block)
                    one, worst = step(one, block[i], value), worse(worst, value)
                    prefetch(advance(advance(in_order, lanes * i) if is_stacked else source, ahead))
                fused[0] = end(one, total)
                fused, done = advance(fused, gap), done + lanes
        return SUSPECT if any_suspect(worst) else CLEAN

    return direct_kernel(fold_stretches, f"{name}_from_stretches")


def _folding_squares(fold: Fold, side: int) -> Inline:
    @intrinsic
    def fold_squares(
        _: Typing, block: types.Type, starts: types.Type, places: types.Type, fused: types.Type, worst: types.Type
    ) -> Lowering:
        """Fuse `side` classes of one tile into `fused`. Returns `worst`, updated by their supports.

        `places` holds the count of members, and then four distances in values: from a member's start to the first of
        these supports; from one sample to the next; from a start to what is prefetched; and how much further on that
        is for each later member.
        """
        source = types.CPointer(worst.dtype)

        def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
            members, offset, apart, ahead, skew = (builder.extract_value(values[2], k) for k in range(5))

            def read(pointer: ir.Value, index: ir.Value | None = None) -> Vector:
                return Vector(builder, builder.load(builder.gep(pointer, [index or WORD(0)]), align=4))

            seen = alloca_once_value(builder, values[4])
            so_far = [alloca_once_value(builder, read(seen).like(fold.start).value) for _ in range(side)]
            with for_range(builder, members) as loop:
                start = builder.load(builder.gep(values[1], [loop.index]))
                start, weight = builder.inttoptr(start, context.get_value_type(source)), read(values[0], loop.index)
                rows = load_squares(context, builder, source, builder.gep(start, [offset]), apart, side, worst.width)
                for place, row in zip(so_far, rows, strict=True):
                    fold.step(read(place), weight, row).store(place)
                    worse(read(seen), row).store(seen)
                coming = builder.gep(start, [builder.add(ahead, builder.mul(loop.index, skew))])
                for line in range(0, side * worst.width, CACHE_LINE * worst.width // vector_bytes()):
                    emit_prefetch(builder, builder.gep(coming, [WORD(line)]))
            total = read(values[0], members)
            for k, column in enumerate(in_lanes([fold.end(read(place), total) for place in so_far])):
                column.store(builder.gep(values[3], [WORD(k)]))
            return read(seen).value

        return worst(block, starts, types.UniTuple(types.int64, 5), fused, worst), emit

    return fold_squares


def _from_samples(name: str, fold: Fold) -> Kernel:
    by_fours, by_twos = _folding_squares(fold, 4), _folding_squares(fold, 2)

    def fold_samples(block: LanesPointer, address: int, route: int, outer: int, inner: int, count: int) -> int:
        """Short rows are folded as they lie, so that only their result has to be transposed into lanes."""
        keep_loops_rolled()
        plan, lanes, starts = read_record(Plan, address), width_of(block), stack_words(MOST_DIRECT_MEMBERS)
        if count & (lanes - 1):  # The last tile would reach past the array.
            return SUSPECT
        apart, worst = find_members(address, route, outer, inner, 0, starts), zeros_at(block)
        # A stacked profile is read across its members, but memory serves the next profiles best in their own order.
        is_stacked, fused = read_record(Route, route).parts == 1, advance(block, plan.at_fused)
        stacked_members = plan.members if is_stacked else 1
        for first in range(0, count, lanes):
            j = 0
            while j < plan.classes:
                side = 4 if j + 4 <= plan.classes else 2
                j = j if j + 2 <= plan.classes else j - 1
                ahead = (first + lanes) * apart + plan.ahead + j * lanes * stacked_members
                places = plan.members, first * apart + j, apart, ahead, (side * lanes - plan.classes) * is_stacked
                if side == 4:
                    worst = by_fours(block, starts, places, advance(fused, j), worst)
                else:
                    worst = by_twos(block, starts, places, advance(fused, j), worst)
                j += side
            fused = advance(fused, plan.pitch)
        return SUSPECT if any_suspect(worst) else CLEAN

    return direct_kernel(fold_samples, f"{name}_from_samples")


def folding(name: str, start: float, step: Step, end: End | None = None, cost: float = 1) -> Recipe:
    """The recipe for `step(so far, weight, support)` over the members, and then `end(that, their total weight)`."""
    fold = Fold(start, lanewise(step), lanewise(end or (lambda last, total: last)))
    in_stretches = _from_stretches(name, fold)
    return Recipe(
        _on_a_tile(name, fold),
        cost,
        from_planes=in_stretches,
        from_rows=in_stretches,
        from_samples=_from_samples(name, fold),
        scales_with_input=True,
    )
