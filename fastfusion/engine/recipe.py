"""What a rule asks of the engine."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from fastfusion.engine.runtime.compiler import Kernel
from fastfusion.engine.stages.plan import FILL_ZERO, LOGARITHMS, SUPPORTS, TAKES_SUPPORTS

NOTHING = np.zeros(1)

# What the stored values are. "scores" are logits of which a row of -inf is uniform, as the converters have it.
Meaning = Literal["probabilities", "logits", "multilabel_logits", "binary", "binary_logits", "scores"]


class Setting(NamedTuple):
    """What a recipe is made for."""

    members: int
    classes: int
    dtype: np.dtype
    omit: bool
    meaning: Meaning = "probabilities"
    output: int = SUPPORTS
    tempers_members: bool = False
    tempers_result: bool = False

    @property
    def width(self) -> int:
        """How many values each member gives."""
        return 1 if self.meaning.startswith("binary") else self.classes

    @property
    def from_logits(self) -> bool:
        """Whether the rule may ask for logarithms."""
        return self.tempers_members or self.meaning not in ("probabilities", "binary")

    @property
    def wants_logs(self) -> bool:
        """Whether a result that underflows would be missed."""
        return self.tempers_result or self.output == LOGARITHMS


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
    takes: int = TAKES_SUPPORTS  # anything else needs `Setting.from_logits`
    scaled: bool = False
    gives_logs: bool = False  # finite ones, with vetoes
    # The kernel leaves so many final values in `fused`, for any output: a vector each, or with lanes across
    # classes a lane each. The driver only blanks them where nobody is present.
    results: int | None = None
    fill: int = FILL_ZERO
    rescale: bool = True
    part_setting: Setting | None = None  # makes it a composite rule; see stages/parts.py
    depth: int | None = None  # how many tiles a `block_kernel` would like at once
    warning: str | None = None


class Setup(NamedTuple):
    """A recipe, with what goes on around it."""

    recipe: Recipe
    setting: Setting
    temperatures: np.ndarray | None = None
    temperature: float = 1.0
    costs: np.ndarray | None = None
    parts: tuple[Setup, ...] = ()
    top: int = 0  # k, for the output TOP
    positive_only: bool = False  # whether the sink takes just the second of two columns
