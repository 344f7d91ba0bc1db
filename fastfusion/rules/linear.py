"""Linear maps of the whole profile, in float64, since weights can be large and cancel."""

from __future__ import annotations

import numpy as np

from fastfusion.engine.recipe import Recipe, Setting
from fastfusion.engine.runtime.compiler import Kernel, inlined
from fastfusion.engine.simd.lanes import Inline, fma, vmax, where, widen
from fastfusion.engine.simd.memory import LanesPointer, advance, as_wide, zeros_at
from fastfusion.engine.stages import blocks
from fastfusion.engine.stages.tile import Tile, count_present


@inlined
def scores_of(tile: Tile) -> LanesPointer:
    """Where the map leaves its result for each class."""
    return advance(as_wide(tile.spare, tile.spare), tile.members * tile.classes)


@inlined
def _fill_absent(tile: Tile, wide: LanesPointer) -> None:
    """Fill absent rows with the mean of the others, in float64. Large weights would magnify any rounding."""
    for k in range(tile.classes):
        total = zeros_at(wide)
        for i in range(tile.members):
            total = fma(widen(tile.weights[i]), wide[i * tile.classes + k], total)
        mean = total / widen(vmax(count_present(tile), 1))
        for i in range(tile.members):
            wide[i * tile.classes + k] = where(widen(tile.weights[i]) > 0, wide[i * tile.classes + k], mean)


def linear_map(feature: Inline) -> Inline:
    """A kernel helper that maps `feature` of each support to the scores, for a `linear_recipe`."""

    @inlined
    def apply(first: Tile, tiles: int) -> None:
        size = first.members * first.classes
        for t in range(tiles):
            tile = blocks.tile_at(first, t)
            features = as_wide(tile.spare, tile.spare)
            for k in range(size):
                features[k] = feature(tile.supports[k])
            if tile.indices[0]:
                _fill_absent(tile, features)
        features = as_wide(first.spare, first.spare)
        blocks.dot_products(first, tiles, features, size, first.doubles, first.classes, 0.0, scores_of(first))

    return apply


map_supports = linear_map(widen)


def linear_recipe(chosen: Kernel, setting: Setting, weights: np.ndarray, cost: float = 0) -> Recipe:
    """For (L, c, c) weights. `cost` is that of the work beside the map."""
    return Recipe(
        chosen,
        cost + setting.classes * 4 / setting.dtype.itemsize,
        "profile",
        doubles=blocks.pack(weights.reshape(-1, setting.classes).T),
        indices=np.array([setting.omit]),
        spare=2 * (setting.members * setting.classes + blocks.padded(setting.classes)),
        depth=blocks.depth_for(setting),
    )
