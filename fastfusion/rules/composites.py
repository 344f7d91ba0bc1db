"""Rules that run other rules on the same tile. Only wrapping combiners use them."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.engine.recipe import Recipe, Setting
from fastfusion.engine.simd.lanes import fma
from fastfusion.engine.simd.memory import zeros_at
from fastfusion.engine.stages.parts import copy_input, part_of, run_part
from fastfusion.engine.stages.plan import BAD_VALUE, CLEAN
from fastfusion.engine.stages.tile import Tile, count_present, kernel
from fastfusion.inputs.checks import finite_array
from fastfusion.rules.declaration import declare


@kernel
def _blend(tile: Tile) -> int:
    for k in range(tile.indices[0]):
        part = part_of(tile, k)
        copy_input(tile, part)
        if run_part(part):
            return BAD_VALUE
        for j in range(tile.columns):
            tile.fused[j] = fma(part.fused[j], tile.numbers[k], tile.fused[j] if k else zeros_at(tile.fused))
        tile.weights[tile.members + 1] = count_present(part)
    return CLEAN


@declare(normalize=True, public=False)
def blend(setting: Setting, shares: ArrayLike) -> Recipe:
    """The weighted mean of its parts' probabilities. There must be a part for each share."""
    checked = finite_array(shares, "shares")
    if checked.ndim != 1 or not checked.size or checked.min() < 0 or not checked.any():
        raise ValueError(f"shares need one value for each combiner, none negative and not all 0; got {shares!r}")
    return Recipe(_blend, reach="row", numbers=checked / checked.max(), indices=np.array([len(checked)]))
