"""Comparing rows of supports with many rows of parameters: a matrix product, with any term in place of a product.

Eight sums for each of two tiles stay in registers, so that a loaded support serves eight parameters and a loaded
parameter two vectors of samples. Rows go a panel at a time: the block's part of it stays in the second-level cache,
while the parameters stream past once, in the order in which they lie. The order of a sample's additions depends
only on the length of its row.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastfusion.engine.numba_internals import Lowering, Signature, Target, Typing, Values, alloca_once_value, for_range
from fastfusion.engine.recipe import Setting
from fastfusion.engine.runtime.compiler import Kernel, inlined, pasted, vector_bytes
from fastfusion.engine.simd.lanes import Inline, fma, widen
from fastfusion.engine.simd.memory import (
    BYTES,
    WORD,
    LanesPointer,
    Scalars,
    advance,
    emit_prefetch,
    is_single,
    keep_loops_rolled,
    read_record,
    width_of,
)
from fastfusion.engine.simd.vector import Vector
from fastfusion.engine.stages.plan import Plan
from fastfusion.engine.stages.tile import Tile, block_kernel, shifted, tile_in

GROUP, _SMALL_GROUP = 8, 2  # rows of parameters at once; what is left over goes in pairs
RUN = 64  # float32 terms that are added up before they join the sum, which may be in float64
_PANEL = 256
_AHEAD = 512  # parameters
_CACHED_BYTES, _BLOCK_BYTES = 2**19, 2**22

Term = Callable[[Vector, Vector, Vector, Vector], Vector]


def padded(count: int) -> int:
    """How many sums are written when `count` are asked for."""
    return count + -count % _SMALL_GROUP


def pack(rows: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
    """Reorder (..., count, length) parameters into (..., padded(count) * length), as they will be read."""
    *leading, count, length = rows.shape
    packed, at = np.zeros((*leading, padded(count) * length), dtype or rows.dtype), 0
    large, paired = count - count % GROUP, count - count % _SMALL_GROUP
    for start in range(0, length, _PANEL):
        for first, last, size in ((0, large, GROUP), (large, paired, _SMALL_GROUP), (paired, count, _SMALL_GROUP)):
            part = rows[..., first:last, start : start + _PANEL]
            groups, filled, span = -((first - last) // size), min(size, last - first), part.shape[-1]
            target = packed[..., at : at + groups * span * size].reshape(*leading, groups, span, size)
            with np.errstate(under="ignore"):
                target[..., :filled] = part.reshape(*leading, groups, filled, span).swapaxes(-1, -2)
            at += groups * span * size
    return packed


def depth_for(setting: Setting) -> int:
    """Tiles in a block: enough to share the cost of a call, or of fetching parameters that no near cache holds."""
    size = setting.members * setting.classes
    wanted = 8 if size <= 16 or size * setting.classes * setting.dtype.itemsize > _CACHED_BYTES else 2
    return max(min(wanted, _BLOCK_BYTES // (size * vector_bytes()) & -2), 1)


def deep_kernel(function: Callable[[Tile, int], int], name: str | None = None) -> Kernel:
    """Declare a rule's kernel that takes a block's first tile, and the count of its tiles."""
    body = pasted(function)

    @functools.wraps(function)
    def on_the_block(block: LanesPointer, plan: int, tiles: int, first: int, columns: int) -> int:
        keep_loops_rolled()
        return body(tile_in(block, plan, first, columns), tiles)

    return block_kernel(on_the_block, name)


@inlined
def tile_at(first: Tile, number: int) -> Tile:
    return shifted(first, number * read_record(Plan, first.plan).pitch)


def _forbid_unrolling(latch: ir.Block) -> None:
    """Unrolled, the loop needs more registers than there are, and spills its sums."""
    module = latch.module
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = loop, module.add_metadata(["llvm.loop.unroll.disable"])  # LLVM wants it to name itself
    latch.terminator.set_metadata("llvm.loop", loop)


def _fold(term: Term, size: int, together: int) -> Inline:
    """`fold(row, length, steps, parameters, option, sums, pitch, is_fresh)`, for `together` tiles `pitch` apart.

    It adds to `size` sums in each, or sets them. `steps` lead to the row's next vector, and to the next parameters.
    """

    @intrinsic
    def fold(
        _: Typing,
        row: types.Type,
        length: types.Type,
        steps: types.Type,
        parameters: types.Type,
        option: types.Type,
        sums: types.Type,
        pitch: types.Type,
        is_fresh: types.Type,
    ) -> Lowering:
        width = row.lanes.width
        registers = width * row.lanes.dtype.bitwidth // 8 // vector_bytes()  # two, for float32 lanes once widened
        tiles_at_once = max(together // registers, 1)
        at_once = min(size, vector_bytes() // 4 // (registers * tiles_at_once))  # half of the registers hold sums

        def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> None:
            rows, length, steps, parameters, given, targets, pitch, is_fresh = values
            row_step, parameter_step = (builder.extract_value(steps, k) for k in range(2))
            options = Vector.splat(builder, context.cast(builder, given, option, row.lanes.dtype), width)

            def at(pointer: ir.Value, tile: int, index: ir.Value) -> ir.Value:
                offset = builder.mul(pitch, WORD(tile * vector_bytes()))
                moved = builder.bitcast(builder.gep(builder.bitcast(pointer, BYTES), [offset]), pointer.type)
                return builder.gep(moved, [index])

            def add_up(tiles: range, places: range) -> None:
                zero = context.get_constant_null(row.lanes)
                totals = {(t, k): alloca_once_value(builder, zero) for k in places for t in tiles}
                with for_range(builder, length) as loop:
                    index = builder.mul(loop.index, row_step)
                    vectors = {t: Vector(builder, builder.load(at(rows, t, index), align=4)) for t in tiles}
                    first = builder.gep(parameters, [builder.mul(loop.index, parameter_step)])
                    if size == GROUP and not places[0]:
                        emit_prefetch(builder, builder.gep(first, [WORD(_AHEAD)]))
                    for (t, k), total in totals.items():
                        parameter = Vector.splat(builder, builder.load(builder.gep(first, [WORD(k)])), width)
                        added = term(Vector(builder, builder.load(total)), vectors[t], parameter, options)
                        builder.store(added.value, total)
                    latch = builder.block
                _forbid_unrolling(latch)
                with builder.if_else(is_fresh) as branches:
                    for is_added, branch in enumerate(branches):
                        with branch:
                            for (t, k), total in totals.items():
                                value, target = Vector(builder, builder.load(total)), at(targets, t, WORD(k))
                                value = value if sums == row else widen(value)
                                before = Vector(builder, builder.load(target, align=4))
                                (before + value if is_added else value).store(target)

            for tile in range(0, together, tiles_at_once):
                for place in range(0, size, at_once):
                    add_up(range(tile, tile + tiles_at_once), range(place, place + at_once))

        kinds = row, types.int64, types.UniTuple(types.int64, 2), parameters, option, sums, types.int64, types.boolean
        return types.none(*kinds), emit

    return fold


@intrinsic
def _in_tile(_: Typing, pointer: types.Type, vectors: types.Type) -> Lowering:
    """The same place in a tile so many vectors further on, whatever the pointer's own lanes."""

    def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        moved = builder.gep(builder.bitcast(values[0], BYTES), [builder.mul(values[1], WORD(vector_bytes()))])
        return builder.bitcast(moved, values[0].type)

    return pointer(pointer, types.int64), emit


def _for_a_group(term: Term, size: int, is_paired: bool) -> Inline:
    two, one, register = _fold(term, size, 1 + is_paired), _fold(term, size, 1), vector_bytes()

    @inlined
    def for_a_group(
        tiles: int,
        pitch: int,
        row: LanesPointer,
        length: int,
        packed: Scalars,
        option: float,
        sums: LanesPointer,
        is_fresh: bool,
    ) -> None:
        run, t = RUN if is_single(row) else _PANEL, 0
        in_pairs = is_paired and width_of(row) * (4 if is_single(row) else 8) == register
        while t < tiles:
            is_pair, totals, k = in_pairs and t + 1 < tiles, _in_tile(sums, t * pitch), 0
            while k < length:
                values, given = advance(_in_tile(row, t * pitch), k), advance(packed, k * size)
                span, is_first = run if k + run < length else length - k, is_fresh & (k == 0)
                if is_pair:
                    two(values, span, (1, size), given, option, totals, pitch, is_first)
                else:
                    one(values, span, (1, size), given, option, totals, pitch, is_first)
                k += run
            t += 2 if is_pair else 1

    return for_a_group


def summing(term: Term, is_paired: bool = True) -> Inline:
    """A kernel helper that sets sums[j] by folding `term(total, row[k], parameters[j, k], option)` over k.

    It does so in each tile of a block; `row` and `sums` lie in the first. A long term gains nothing by pairs of tiles.
    """
    large, small = _for_a_group(term, GROUP, is_paired), _for_a_group(term, _SMALL_GROUP, is_paired)

    @inlined
    def sum_rows(
        first: Tile,
        tiles: int,
        row: LanesPointer,
        length: int,
        packed: Scalars,
        count: int,
        option: float,
        sums: LanesPointer,
    ) -> None:
        pitch, start = read_record(Plan, first.plan).pitch, 0
        while start < length:
            panel, span, j = advance(row, start), _PANEL if start + _PANEL < length else length - start, 0
            while j + GROUP <= count:
                large(tiles, pitch, panel, span, packed, option, advance(sums, j), start == 0)
                j, packed = j + GROUP, advance(packed, GROUP * span)
            while j < count:
                small(tiles, pitch, panel, span, packed, option, advance(sums, j), start == 0)
                j, packed = j + _SMALL_GROUP, advance(packed, _SMALL_GROUP * span)
            start += _PANEL

    return sum_rows


def _add_product(total: Vector, value: Vector, weight: Vector, _: Vector) -> Vector:
    return fma(value, weight, total)


dot_products = summing(_add_product)
add_group_of_products = _fold(_add_product, GROUP, 1)
