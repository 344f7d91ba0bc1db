"""What a rule's kernel is handed: a few samples' supports, as vectors.

There are two layouts, and most kernels need not know which they see. With lanes across samples, a column is
one class of as many samples as there are lanes. With lanes across classes, the tile is one sample, a column
is a run of its classes, and the lanes past the last class hold zeros.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from numba import types

from fastfusion.engine.runtime.compiler import Kernel, inlined
from fastfusion.engine.simd.lanes import Lanes, lane_numbers, wide_of
from fastfusion.engine.simd.memory import LanesPointer, Scalars, width_of, zeros_at


class Tile(NamedTuple):
    supports: LanesPointer  # supports[i * stride + j] is member i's in column j; a kernel may overwrite them
    stride: int
    members: int
    columns: int
    classes: int
    across_classes: int
    weights: LanesPointer  # each member's, 0 where it is absent; then their sum; then the count of those present
    fused: LanesPointer  # the result, one vector per column
    exponents: LanesPointer  # a scaled rule's result is fused * 2^exponents * 0^vetoes
    vetoes: LanesPointer
    spare: LanesPointer
    numbers: Scalars  # the rule's parameters, in the precision of the supports
    doubles: Scalars  # those in float64
    indices: Scalars  # those that are integers
    by_class: LanesPointer  # those with one value per class, as float64 lanes: all of column 0's, then column 1's


def _tile_type(pointer: LanesPointer) -> types.Type:
    kinds: dict[str, types.Type] = dict.fromkeys(Tile._fields, pointer)
    kinds.update(dict.fromkeys(("stride", "members", "columns", "classes", "across_classes"), types.int64))
    kinds["numbers"] = types.CPointer(pointer.lanes.dtype)
    kinds["doubles"] = types.CPointer(types.float64)
    kinds["indices"] = types.CPointer(types.int64)
    kinds["by_class"] = LanesPointer(wide_of(pointer.lanes))
    return types.NamedTuple(list(kinds.values()), Tile)


def kernel(function: Callable[[Tile], int], name: str | None = None) -> Kernel:
    """Declare a rule's kernel, which returns 0. One that is made in a factory needs its own `name`."""
    return Kernel(function, lambda pointer: (_tile_type(pointer),), name)


def stage(function: Callable[[Tile, int], int]) -> Kernel:
    """Declare a step that the driver runs before or after the rule. It is also given the plan's address."""
    return Kernel(function, lambda pointer: (_tile_type(pointer), types.int64))


@inlined
def total_weight(tile: Tile) -> Lanes:
    return tile.weights[tile.members]


@inlined
def count_present(tile: Tile) -> Lanes:
    return tile.weights[tile.members + 1]


@inlined
def holds_a_class(tile: Tile, column: int) -> Lanes:
    """False in the lanes past the last class."""
    width = width_of(tile.supports)
    limit = tile.classes - column * width if tile.across_classes else width
    return lane_numbers(zeros_at(tile.supports)) < limit
