"""Sorting a tile's columns without branching on their values, by Batcher's odd-even merge sort.

Runs of up to 16 members are sorted in registers, by code that is written out for each length. Longer ensembles
then merge those runs in memory, from a table of comparators. Every comparator moves the larger value first.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastfusion.engine.simd.lanes import vmax, vmin, where
from fastfusion.engine.simd.memory import WORD, advance
from fastfusion.engine.simd.vector import Vector
from fastfusion.engine.stages.tile import Tile, kernel

MOST_MEMBERS = 16384  # the network then has 760,000 comparators
RUN = 16


def comparators(size: int, run: int = 1) -> Iterator[tuple[int, int]]:
    """Those that sort `size` values whose runs of length `run`, a power of two, are sorted already."""
    while run < size:
        gap = run
        while gap:
            for upper in range(gap % run, size - gap):
                if (upper - gap % run) // gap % 2 == 0 and upper // (2 * run) == (upper + gap) // (2 * run):
                    yield upper, upper + gap
            gap //= 2
        run *= 2


@functools.lru_cache(maxsize=64)
def merges(size: int, first: int = 0, last: int | None = None) -> np.ndarray:
    """The count, then the pairs, of the comparators in memory that settle ranks `first` to before `last`."""
    needed, kept = set(range(size)[first:last]), []
    for pair in reversed(list(comparators(size, RUN))):
        if needed.intersection(pair):
            needed.update(pair)
            kept.append(pair)
    return np.append(len(kept), kept[::-1]).astype(np.int64)


def sorting_cost(members: int, table: np.ndarray) -> float:
    """Roughly, cycles for each vector."""
    return min(members, RUN) / 4 + 2 * table[0] / members


def _run_sorter(with_weights: bool) -> Any:
    @intrinsic
    def sort_run(_: Any, rows: Any, stride: Any, length: Any, columns: Any, weights: Any, spare: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: tuple) -> None:
            rows, stride, length, columns, weights, spare = values
            done = builder.append_basic_block()
            switch = builder.switch(length, done)
            for size in range(1, RUN + 1):
                switch.add_case(size, case := builder.append_basic_block())
                builder.position_at_end(case)
                with cgutils.for_range(builder, columns) as column:
                    places = [builder.add(builder.mul(stride, WORD(i)), column.index) for i in range(size)]
                    keys = [Vector(builder, builder.load(builder.gep(rows, [at]), align=4)) for at in places]
                    own = [builder.gep(weights, [WORD(i)]) for i in range(size if with_weights else 0)]
                    loads = [Vector(builder, builder.load(address, align=4)) for address in own]
                    for i, k in comparators(size):
                        if with_weights:
                            swap = keys[i] < keys[k]
                            loads[i], loads[k] = where(swap, loads[k], loads[i]), where(swap, loads[i], loads[k])
                        keys[i], keys[k] = vmax(keys[i], keys[k]), vmin(keys[i], keys[k])
                    for target, vectors in ((rows, keys), (spare, loads)):
                        for at, vector in zip(places, vectors, strict=False):
                            vector.store(builder.gep(target, [at]))
                builder.branch(done)
            builder.position_at_end(done)

        return types.none(rows, types.int64, types.int64, types.int64, weights, spare), emit

    return sort_run


_sort_run, _sort_run_with_weights = _run_sorter(False), _run_sorter(True)


@kernel
def sort_columns(tile: Tile) -> int:
    """Sort each column, largest first. `tile.indices` holds the merges."""
    for first in range(0, tile.members, RUN):
        length, rows = tile.members - first, advance(tile.supports, first * tile.stride)
        _sort_run(rows, tile.stride, RUN if length > RUN else length, tile.columns, rows, rows)
    for k in range(tile.indices[0]):
        upper = advance(tile.supports, tile.indices[2 * k + 1] * tile.stride)
        lower = advance(tile.supports, tile.indices[2 * k + 2] * tile.stride)
        for j in range(tile.columns):
            a, b = upper[j], lower[j]
            upper[j], lower[j] = vmax(a, b), vmin(a, b)
    return 0


@kernel
def sort_columns_with_weights(tile: Tile) -> int:
    """Also leave in `tile.spare`, in the same place as each support, the weight of the member that gave it."""
    supports, spare = tile.supports, tile.spare
    for first in range(0, tile.members, RUN):
        length, at = RUN if tile.members - first > RUN else tile.members - first, first * tile.stride
        weights = advance(tile.weights, first)
        _sort_run_with_weights(advance(supports, at), tile.stride, length, tile.columns, weights, advance(spare, at))
    for k in range(tile.indices[0]):
        upper, lower = tile.indices[2 * k + 1] * tile.stride, tile.indices[2 * k + 2] * tile.stride
        for j in range(tile.columns):
            a, b, with_a, with_b = supports[upper + j], supports[lower + j], spare[upper + j], spare[lower + j]
            supports[upper + j], supports[lower + j] = vmax(a, b), vmin(a, b)
            spare[upper + j], spare[lower + j] = where(a < b, with_b, with_a), where(a < b, with_a, with_b)
    return 0
