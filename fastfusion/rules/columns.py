"""Rules that fold each column's supports into one value."""

from __future__ import annotations

from collections.abc import Callable

from fastfusion.engine.runtime.compiler import Kernel
from fastfusion.engine.simd.lanes import full_like, lanewise
from fastfusion.engine.simd.memory import advance, zeros_at
from fastfusion.engine.simd.vector import Vector
from fastfusion.engine.stages.tile import Tile, kernel, total_weight


def folding(name: str, start: float, step: Callable[[Vector, Vector, Vector], Vector], divides: bool = False) -> Kernel:
    """The kernel for `step(so far, weight, support)` over the members. It `divides` by their total weight if asked."""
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

    return kernel(fold_columns, name)
