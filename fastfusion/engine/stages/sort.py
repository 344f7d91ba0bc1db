"""The stage that sorts a tile's columns."""

from fastfusion.engine.simd.lanes import vmax, vmin, where
from fastfusion.engine.simd.memory import advance
from fastfusion.engine.simd.networks import RUN, sort_run, sort_run_with_weights
from fastfusion.engine.stages.tile import Tile, kernel


@kernel
def sort_columns(tile: Tile) -> int:
    """Sort each column, largest first. `tile.indices` holds the merges."""
    for first in range(0, tile.members, RUN):
        length, rows = tile.members - first, advance(tile.supports, first * tile.stride)
        sort_run(rows, tile.stride, RUN if length > RUN else length, tile.columns, rows, rows)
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
        sort_run_with_weights(advance(supports, at), tile.stride, length, tile.columns, weights, advance(spare, at))
    for k in range(tile.indices[0]):
        upper, lower = tile.indices[2 * k + 1] * tile.stride, tile.indices[2 * k + 2] * tile.stride
        for j in range(tile.columns):
            a, b, with_a, with_b = supports[upper + j], supports[lower + j], spare[upper + j], spare[lower + j]
            supports[upper + j], supports[lower + j] = vmax(a, b), vmin(a, b)
            spare[upper + j], spare[lower + j] = where(a < b, with_b, with_a), where(a < b, with_a, with_b)
    return 0
