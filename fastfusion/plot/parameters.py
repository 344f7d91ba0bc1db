"""Pictures of what a combiner has learnt."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.inputs.checks import finite_array
from fastfusion.inputs.types import Name
from fastfusion.plot.drawing import MOST_TICKS, Model, axes_or_new, held_by, layers, literal, ticks
from fastfusion.rules.measure import FuzzyMeasure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TEMPLATES = 25
_TEMPLATES_ACROSS = 5


def _not_learnt(model: object, attribute: str, owners: str) -> ValueError:
    return ValueError(f"{[*layers(model)][-1]!r} has no {attribute}; pass a fitted {owners}")


def _member_names(model: object, given: Sequence[Name] | None, count: int) -> list[Name]:
    names = held_by(model, "member_names_") if given is None else given
    if names is not None and len(names) != count:
        raise ValueError(f"members has {len(names)} names, but there are {count} members")
    return list(range(count) if names is None else names)


def _chosen_classes(names: list[Name], only: Sequence[Name] | None) -> list[int]:
    if only is None and len(names) > _MOST_TEMPLATES:
        raise ValueError(f"{len(names)} templates are too many to read; name the classes to draw with only=[...]")
    wanted = names if only is None else list(only) if np.iterable(only) and not isinstance(only, str) else [only]
    if not wanted or any(name not in names for name in wanted):
        raise ValueError(f"only must list some of the classes {names}; got {wanted}")
    return [names.index(name) for name in wanted]


def templates(
    model: Model | ArrayLike,
    *,
    only: Sequence[Name] | None = None,
    members: Sequence[Name] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each class's decision template as a heat map, with a row per member and a column per class.

    Parameters
    ----------
    model : a fitted DecisionTemplates or DempsterShafer, or templates (c, L, c)
    only : sequence, optional
        The classes whose templates to draw. Needed past 25 classes.
    members : sequence, optional
        Their names; by default those that the model was fitted with.
    ax : Axes, optional
        The heat maps are its `child_axes`.

    Examples
    --------
    >>> model = ff.DecisionTemplates().fit(*ff.datasets.load_digits_ensemble())
    >>> [panel.get_title() for panel in ff.plot.templates(model, only=[3, 8]).child_axes[:2]]
    ['true class 3', 'true class 8']
    """
    given = held_by(model, "templates_") if hasattr(model, "fit") else model
    if given is None:
        raise _not_learnt(model, "templates_", "DecisionTemplates or DempsterShafer")
    stack = finite_array(np.asarray(given), "templates")
    if stack.ndim != 3 or stack.shape[0] != stack.shape[2] or not stack.size:
        raise ValueError(f"templates need the shape (classes, members, classes); got {stack.shape}")
    class_names = np.asarray(getattr(model, "classes_", range(len(stack)))).tolist()
    member_names, shown = _member_names(model, members, stack.shape[1]), _chosen_classes(class_names, only)
    across = min(len(shown), _TEMPLATES_ACROSS)
    down = math.ceil(len(shown) / across)
    slant = 90 if max(len(str(name)) for name in class_names) > 1 else 0

    ax = axes_or_new(ax, 2 + 2 * across, 1 + 2 * down)
    ax.set_axis_off()
    width, height = 0.94 / across, 1 / down
    for place, column in enumerate(shown):
        row, step = divmod(place, across)
        panel = ax.inset_axes((step * width, 1 - (row + 1) * height, 0.92 * width, 0.84 * height))
        image = panel.imshow(stack[column], vmin=0, vmax=1, aspect="auto", interpolation="nearest")
        panel.set_title(f"true class {literal(class_names[column])}", size="medium")
        panel.set(xticks=[], yticks=[])
        if step == 0:
            panel.set_yticks(*ticks(member_names, 10), fontsize="small")
            panel.set_ylabel("member")
        if place + across >= len(shown):  # the lowest of its column
            panel.set_xticks(*ticks(class_names, 10), fontsize="small", rotation=slant)
            panel.set_xlabel("support for class")
    ax.figure.colorbar(image, cax=ax.inset_axes((0.96, 0, 0.02, 1 - 0.16 * height)), label="mean support")
    return ax


def shapley(model: Model | FuzzyMeasure, *, members: Sequence[Name] | None = None, ax: Axes | None = None) -> Axes:
    """Each member's Shapley value under a fuzzy measure, against an equal share.

    Parameters
    ----------
    model : a fitted FuzzyIntegral, or a FuzzyMeasure
    members : sequence, optional
        Their names; by default those that the model was fitted with.
    ax : Axes, optional

    Examples
    --------
    >>> ax = ff.plot.shapley(ff.FuzzyMeasure.from_densities([0.2, 0.3]), members=["forest", "network"])
    >>> [round(float(bar.get_width()), 2) for bar in ax.patches]
    [0.45, 0.55]
    """
    measure = model if isinstance(model, FuzzyMeasure) else held_by(model, "measure_")
    if measure is None:
        raise _not_learnt(model, "measure_", "FuzzyIntegral, or a measure")
    values = measure.shapley()
    names = _member_names(model, getattr(measure, "names", None) if members is None else members, len(values))

    ax = axes_or_new(ax, 6, 1.5 + 0.28 * min(len(values), MOST_TICKS))
    ax.barh(range(len(values)), values)
    ax.axvline(1 / len(values), color="black", linewidth=0.8, linestyle="--")
    ax.text(1 / len(values), 1.01, "equal share", transform=ax.get_xaxis_transform(), ha="center", va="bottom")
    ax.set_yticks(*ticks(names, MOST_TICKS))
    ax.locator_params(axis="x", nbins=5)
    ax.set(xlabel="Shapley value", ylabel="member", ylim=(len(values) - 0.4, -0.6))
    return ax
