"""The rule with which `Adaptive` corrects its inner model."""

from __future__ import annotations

import math
from math import inf

import numpy as np

from fastfusion.engine.recipe import Recipe, Setting
from fastfusion.engine.simd.lanes import vmax, where, widen
from fastfusion.engine.simd.maths import LN2
from fastfusion.engine.simd.memory import zeros_at
from fastfusion.engine.stages.parts import copy_input, part_of, run_part
from fastfusion.engine.stages.plan import BAD_VALUE, CLEAN, LOGARITHMS
from fastfusion.engine.stages.tile import Tile, count_present, kernel
from fastfusion.rules.declaration import declare_private
from fastfusion.tensors.by_member import Array
from fastfusion.tensors.declaration import COEFFICIENTS, LOGARITHM, array_formula
from fastfusion.tensors.evaluation import Part
from fastfusion.tensors.profile import Logs, Profile


@kernel
def _correction(tile: Tile) -> int:
    power, log_floor = tile.doubles[0], tile.doubles[1]
    for k in range(2):
        part = part_of(tile, k)
        copy_input(tile, part)
        if run_part(part):
            return BAD_VALUE
        for j in range(tile.columns):
            if k == 0:
                tile.logs[j] = vmax(widen(part.fused[j]), log_floor) * power
            else:
                is_possible = part.fused[j] > -inf
                tile.logs[j] = (tile.logs[j] + widen(where(is_possible, part.fused[j], 0))) * (1 / LN2)
                tile.vetoes[j] = where(is_possible, zeros_at(tile.fused), 1)
        tile.weights[tile.members + 1] = count_present(part)
    return CLEAN


@declare_private()
def correction(setting: Setting, power: float, floor: float) -> Recipe:
    """μ ∝ max(a, floor)^power · b, where a and b are the probabilities of its two parts."""
    if not (abs(power) < 1e100 and 0 < floor < 1):
        raise ValueError(f"power must be finite, and floor between 0 and 1; got {power!r} and {floor!r}")
    return Recipe(
        _correction,
        reach="row",
        doubles=np.array([power, math.log(floor)]),
        gives_logs=True,
        part_setting=setting._replace(output=LOGARITHMS),
    )


@array_formula("correction", power=COEFFICIENTS, log_floor=LOGARITHM._replace(source="floor"))
def _correction_formula(d: Profile, power: Array, log_floor: Array, parts: list[Part]) -> Logs:
    inner, factor = (part.log_probabilities(d.values) for part in parts)
    return Logs(d.xp.at_least(inner, log_floor) * power + factor)
