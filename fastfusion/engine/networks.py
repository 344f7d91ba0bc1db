"""Sorting without branches: comparator networks, and the loops that apply them to a tile's columns."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from fastfusion.engine.compiler import inlined
from fastfusion.engine.lanes import vmax, vmin, where
from fastfusion.engine.memory import advance
from fastfusion.engine.tile import Tile

MOST_MEMBERS = 16384  # the network then has 760,000 comparators


def merge_exchange(size: int) -> Iterator[tuple[int, int]]:
    """Batcher's merge exchange (Knuth, volume 3, algorithm 5.2.2M). Each pair moves the larger value first."""
    top = 1 << max((size - 1).bit_length() - 1, 0)
    bit = top
    while bit:
        span, wanted, distance = top, 0, bit
        while True:
            yield from ((i, i + distance) for i in range(size - distance) if i & bit == wanted)
            if span == bit:
                break
            distance, span, wanted = span - bit, span // 2, bit
        bit //= 2


@functools.lru_cache(maxsize=64)
def network(size: int, first: int = 0, last: int | None = None) -> np.ndarray:
    """The count, then the pairs, of the comparators that settle the ranks from `first` to before `last`."""
    needed, kept = set(range(size)[first:last]), []
    for pair in reversed(list(merge_exchange(size))):
        if needed.intersection(pair):
            needed.update(pair)
            kept.append(pair)
    return np.append(len(kept), kept[::-1]).astype(np.int64)


@inlined
def sort_columns(tile: Tile) -> None:
    """Apply the network in `tile.indices`, largest first."""
    for k in range(tile.indices[0]):
        upper = advance(tile.supports, tile.indices[2 * k + 1] * tile.stride)
        lower = advance(tile.supports, tile.indices[2 * k + 2] * tile.stride)
        for j in range(tile.columns):
            a, b = upper[j], lower[j]
            upper[j], lower[j] = vmax(a, b), vmin(a, b)


@inlined
def sort_columns_with_spare(tile: Tile) -> None:
    """Also move each value of `tile.spare` along with the support in the same place."""
    supports, spare = tile.supports, tile.spare
    for k in range(tile.indices[0]):
        upper, lower = tile.indices[2 * k + 1] * tile.stride, tile.indices[2 * k + 2] * tile.stride
        for j in range(tile.columns):
            a, b, with_a, with_b = (
                supports[upper + j],
                supports[lower + j],
                spare[upper + j],
                spare[lower + j],
            )
            supports[upper + j], supports[lower + j] = vmax(a, b), vmin(a, b)
            spare[upper + j], spare[lower + j] = where(a < b, with_b, with_a), where(a < b, with_a, with_b)
