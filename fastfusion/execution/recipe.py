"""What a rule asks of the engine."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from fastfusion.engine.runtime.compiler import Kernel
from fastfusion.engine.stages.plan import FILL_ZERO

NOTHING = np.zeros(1)


class Setting(NamedTuple):
    """What a recipe is made for."""

    members: int
    classes: int
    dtype: np.dtype
    omit: bool


class Recipe(NamedTuple):
    """A kernel, and everything that the driver must hand to it. `Tile` describes the parameters."""

    kernel: Kernel
    cost: float = 1  # roughly, cycles for each vector of supports
    # "column": classes are independent. "row": they meet, in either layout. "profile": lanes across samples.
    reach: Literal["column", "row", "profile"] = "column"
    sort: Kernel | None = None  # runs before the kernel
    weights: np.ndarray | None = None  # where `rescale` holds, the largest must be 1
    numbers: np.ndarray = NOTHING
    doubles: np.ndarray = NOTHING
    indices: np.ndarray = NOTHING
    by_class: np.ndarray | None = None  # (rows, c)
    spare: int = 0  # vectors
    spare_like_supports: bool = False
    scaled: bool = False
    fill: int = FILL_ZERO
    rescale: bool = True
    repair: Kernel | None = None  # for input that is not supports
    warning: str | None = None
