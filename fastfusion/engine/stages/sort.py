"""The stage that sorts a tile's columns."""

from fastfusion.engine.runtime.compiler import inlined
from fastfusion.engine.simd.lanes import vmax, vmin, where
from fastfusion.engine.simd.memory import LanesPointer, Scalars, advance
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


@inlined
def sort_with_weights(
    values: LanesPointer,
    count: int,
    stride: int,
    columns: int,
    weights: LanesPointer,
    moved: LanesPointer,
    merges: Scalars,
) -> None:
    """Sort each column's `count` values, and leave in `moved`, in the same place as each, the weight of its row."""
    for first in range(0, count, RUN):
        length, at = RUN if count - first > RUN else count - first, first * stride
        sort_run_with_weights(advance(values, at), stride, length, columns, advance(weights, first), advance(moved, at))
    for k in range(merges[0]):
        upper, lower = merges[2 * k + 1] * stride, merges[2 * k + 2] * stride
        for j in range(columns):
            a, b, with_a, with_b = values[upper + j], values[lower + j], moved[upper + j], moved[lower + j]
            values[upper + j], values[lower + j] = vmax(a, b), vmin(a, b)
            moved[upper + j], moved[lower + j] = where(a < b, with_b, with_a), where(a < b, with_a, with_b)


@kernel
def sort_columns_with_weights(tile: Tile) -> int:
    """Each support's member's weight goes with it, into `tile.spare`."""
    sort_with_weights(tile.supports, tile.members, tile.stride, tile.columns, tile.weights, tile.spare, tile.indices)
    return 0
