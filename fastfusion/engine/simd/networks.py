"""Sorting a tile's columns without branching on their values, by Batcher's odd-even merge sort.

Runs of up to 16 members are sorted in registers, by code that is written out for each length. Longer ensembles
then merge those runs in memory, from a table of comparators. Every comparator moves the larger value first.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastfusion.engine.numba_internals import Lowering, Signature, Target, Typing, Values, for_range
from fastfusion.engine.simd.lanes import Inline, vmax, vmin, where
from fastfusion.engine.simd.memory import WORD
from fastfusion.engine.simd.vector import Vector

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


def _run_sorter(with_weights: bool) -> Inline:
    @intrinsic
    def sort(
        _: Typing,
        rows: types.Type,
        stride: types.Type,
        length: types.Type,
        columns: types.Type,
        weights: types.Type,
        spare: types.Type,
    ) -> Lowering:
        def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> None:
            rows, stride, length, columns, weights, spare = values
            done = builder.append_basic_block()
            switch = builder.switch(length, done)
            for size in range(1, RUN + 1):
                switch.add_case(size, case := builder.append_basic_block())
                builder.position_at_end(case)
                with for_range(builder, columns) as column:
                    places = [builder.add(builder.mul(stride, WORD(i)), column.index) for i in range(size)]
                    keys = [Vector(builder, builder.load(builder.gep(rows, [at]), align=4)) for at in places]
                    addresses = [builder.gep(weights, [WORD(i)]) for i in range(size if with_weights else 0)]
                    loads = [Vector(builder, builder.load(address, align=4)) for address in addresses]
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

    return sort


sort_run, sort_run_with_weights = _run_sorter(False), _run_sorter(True)
