"""Comparing a row of supports with many rows of parameters, several accumulators at a time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastfusion.engine.numba_internals import Lowering, Signature, Target, Typing, Values, alloca_once_value, for_range
from fastfusion.engine.runtime.compiler import inlined, vector_bytes
from fastfusion.engine.simd.lanes import Inline
from fastfusion.engine.simd.memory import WORD, LanesPointer, Scalars, advance
from fastfusion.engine.simd.vector import Vector

# Eight sums in flight keep two multiply-add units busy. What is left over goes in pairs.
_LARGE, _SMALL = 8, 2

Term = Callable[[Vector, Vector, Vector, Vector], Vector]


def padded(count: int) -> int:
    """How many sums are written when `count` are asked for."""
    return count + -count % _SMALL


def pack(rows: np.ndarray) -> np.ndarray:
    """Reorder (..., count, length) parameters into (..., padded(count) * length), as they will be read."""
    *leading, count, length = rows.shape
    rows = np.concatenate([rows, np.zeros((*leading, padded(count) - count, length), rows.dtype)], axis=-2)
    cut = count - count % _LARGE
    blocks = [
        part.reshape(*leading, -1, size, length).swapaxes(-1, -2).reshape(*leading, -1)
        for part, size in ((rows[..., :cut, :], _LARGE), (rows[..., cut:, :], _SMALL))
        if part.size
    ]
    return np.concatenate(blocks, axis=-1)


def _forbid_unrolling(latch: ir.Block) -> None:
    """Unrolled, the loop needs more registers than there are, and spills its sums."""
    module = latch.module
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = loop, module.add_metadata(["llvm.loop.unroll.disable"])  # LLVM wants it to name itself
    latch.terminator.set_metadata("llvm.loop", loop)


def _block(term: Term, size: int) -> Inline:
    @intrinsic
    def accumulate(
        _: Typing, row: types.Type, length: types.Type, parameters: types.Type, option: types.Type, sums: types.Type
    ) -> Lowering:
        width = row.lanes.width
        # float32 lanes that were widened take two registers each, and only AVX-512 has enough for eight.
        at_once = min(size, _LARGE // 2) if width * row.lanes.dtype.bitwidth // 8 == 2 * vector_bytes() == 64 else size

        def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> None:
            zero = context.get_constant_null(row.lanes)
            options = Vector.splat(builder, context.cast(builder, values[3], option, row.lanes.dtype), width)
            for start in range(0, size, at_once):
                totals = {k: alloca_once_value(builder, zero) for k in range(start, start + at_once)}
                with for_range(builder, values[1]) as loop:
                    value = Vector(builder, builder.load(builder.gep(values[0], [loop.index]), align=4))
                    first = builder.gep(values[2], [builder.mul(loop.index, WORD(size))])
                    for k, total in totals.items():
                        parameter = Vector.splat(builder, builder.load(builder.gep(first, [WORD(k)])), width)
                        added = term(Vector(builder, builder.load(total)), value, parameter, options)
                        builder.store(added.value, total)
                    latch = builder.block
                _forbid_unrolling(latch)
                for k, total in totals.items():
                    builder.store(builder.load(total), builder.gep(values[4], [WORD(k)]), align=4)

        return types.none(row, types.int64, parameters, option, sums), emit

    return accumulate


def summing(term: Term) -> Inline:
    """A kernel helper that sets sums[j] by folding `term(total, row[k], parameters[j, k], option)` over k."""
    large, small = _block(term, _LARGE), _block(term, _SMALL)

    @inlined
    def sum_rows(
        row: LanesPointer, length: int, packed: Scalars, count: int, option: float, sums: LanesPointer
    ) -> None:
        j = 0
        while j + _LARGE <= count:
            large(row, length, advance(packed, j * length), option, advance(sums, j))
            j += _LARGE
        while j < count:
            small(row, length, advance(packed, j * length), option, advance(sums, j))
            j += _SMALL

    return sum_rows
