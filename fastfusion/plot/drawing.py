"""What all the pictures share."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from fastfusion.errors import printable
from fastfusion.execution.formula import Parameters
from fastfusion.inputs.types import Name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_TICKS = 30


class Model(Protocol):
    """A combiner, or a FusionClassifier."""

    def get_params(self, deep: bool = True) -> Parameters: ...


def axes_or_new(ax: Axes | None, width: float, height: float) -> Axes:
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError('ff.plot needs matplotlib; install fastfusion with its extra "plot"') from error
    return plt.subplots(figsize=(width, height), layout="constrained")[1]


def literal(name: Name) -> str:
    """Matplotlib would read text between dollar signs as a formula."""
    return printable(name).replace("$", r"\$")


def ticks(names: Sequence[Name], most: int) -> tuple[range, list[str]]:
    places = range(0, len(names), math.ceil(len(names) / most))
    return places, [literal(names[place]) for place in places]


def layers(model: object) -> Iterator[object]:
    """The model, and each one that it wraps, from the outermost in."""
    while model is not None:
        yield model
        model = getattr(model, "combiner_", None)


def held_by(model: object, attribute: str) -> Any:
    return next((getattr(layer, attribute) for layer in layers(model) if hasattr(layer, attribute)), None)
