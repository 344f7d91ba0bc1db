"""What a rule asks of the engine."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from fastfusion.engine.runtime.compiler import Kernel
from fastfusion.engine.stages.plan import FILL_ZERO, LOGARITHMS, SUPPORTS, TAKES_SUPPORTS
from fastfusion.input_kinds import INPUT_KINDS, Input, InputKind

NOTHING = np.zeros(1)

# What the stored values are. "scores" are logits of which a row of -inf is uniform, as the converters have it.
Meaning = Input | Literal["scores"]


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
    multi_label: bool = False  # whether each column is a question of its own, so that nothing is normalised
    min_members: int = 1  # with fewer present, the result is as if nobody were
    honours_masks: bool = True  # whether a class that every member masks with -inf has the probability 0

    @property
    def kind(self) -> InputKind:
        return INPUT_KINDS["logits" if self.meaning == "scores" else self.meaning]

    @property
    def width(self) -> int:
        """How many values each member gives."""
        return 1 if self.kind.is_binary else self.classes

    @property
    def normalises(self) -> bool:
        """Whether the result is divided by its sum, so that a factor which all classes share does not matter."""
        return self.output != SUPPORTS and not self.multi_label

    @property
    def from_logits(self) -> bool:
        """Whether the supports are made from logits or by tempering, so that a rule may ask for their logarithms."""
        return self.tempers_members or self.kind.is_logits

    @property
    def wants_logs(self) -> bool:
        """Whether a result that underflows would be missed."""
        return self.tempers_result or self.output == LOGARITHMS

    @property
    def applies_masks(self) -> bool:
        """Whether a class that every member masks must be given the probability 0."""
        return self.honours_masks and self.normalises and self.kind.is_logits


class Recipe(NamedTuple):
    """A kernel, and everything that the driver must hand to it. `Tile` describes the parameters."""

    kernel: Kernel
    cost: float = 1  # roughly, cycles for each vector of supports
    # "column": classes are independent. "row": they meet, in either layout. "profile": lanes across samples.
    reach: Literal["column", "row", "profile"] = "column"
    sort: Kernel | None = None  # runs before the kernel
    # These fuse a block straight from memory, in one pass that hides the wait for it, and give the kernel's very bits.
    # They report SUSPECT at any odd value, and the driver then takes the block through its stages.
    from_planes: Kernel | None = None
    from_rows: Kernel | None = None  # of many classes
    from_samples: Kernel | None = None  # whose rows are short
    after_direct: Kernel | None = None  # a stage that completes the work of those three, and may report SUSPECT too
    weights: np.ndarray | None = None  # where `rescale` holds, the largest must be 1
    numbers: np.ndarray = NOTHING
    doubles: np.ndarray = NOTHING
    indices: np.ndarray = NOTHING
    by_class: np.ndarray | None = None  # (rows, c)
    spare: int = 0  # vectors
    spare_like_supports: bool = False
    takes: int = TAKES_SUPPORTS  # anything else needs `Setting.from_logits`
    scaled: bool = False  # whether the kernel leaves mantissas, exponents and vetoes
    gives_logs: bool = False  # whether the kernel leaves finite logarithms and vetoes, and no supports
    scales_with_input: bool = False  # whether stages/underflow.py may run the kernel again on magnified supports
    # Whether a class that every member masks gets 0, and softmaxes never give 0 for all classes.
    is_safe_to_normalise: bool = False
    # The kernel leaves so many final values in `fused`, for any output: a vector each, or with lanes across
    # classes a lane each. The driver only blanks them where nobody is present.
    results: int | None = None
    fill: int = FILL_ZERO  # what stands in for an absent member's supports
    rescale: bool = True  # whether `weights` are relative, and so are renewed for the members present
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
