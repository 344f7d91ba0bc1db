"""Pictures of a comparison, and of what a combiner has learnt. Needs the extra "plot".

Each function draws on `ax`, or on a new figure, and returns the Axes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.errors import printable
from fastfusion.execution.formula import Parameters
from fastfusion.fitting.metrics import METRICS, Outcome, standard_error
from fastfusion.inputs.checks import choice, finite_array
from fastfusion.inputs.types import Input, Labels, Name, NanPolicy, Profiles
from fastfusion.models.fixed import FixedRule
from fastfusion.rules.measure import FuzzyMeasure
from fastfusion.selection.samples import at_least_two, probabilities_of, read_labelled, usable_rows
from fastfusion.selection.table import Comparison

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["alpha_curve", "comparison", "shapley", "templates"]

_POSITIVE_ALPHAS = (0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 7, 10, 15, 20, 30, 50)
_MOST_ROWS = 60
_MOST_TICKS = 30
_MOST_TEMPLATES = 25
_TEMPLATES_ACROSS = 5


class Model(Protocol):
    """A combiner, or a FusionClassifier."""

    def get_params(self, deep: bool = True) -> Parameters: ...


def _axes(ax: Axes | None, width: float, height: float) -> Axes:
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError('ff.plot needs matplotlib; install fastfusion with its extra "plot"') from error
    return plt.subplots(figsize=(width, height), layout="constrained")[1]


def _plain(name: Name) -> str:
    """Matplotlib would read text between dollar signs as a formula."""
    return printable(name).replace("$", r"\$")


def _ticks(names: Sequence[Name], most: int) -> tuple[range, list[str]]:
    places = range(0, len(names), math.ceil(len(names) / most))
    return places, [_plain(names[place]) for place in places]


def _layers(model: object) -> Iterator[object]:
    """The model, and each one that it wraps, from the outermost in."""
    while model is not None:
        yield model
        model = getattr(model, "combiner_", None)


def _held_by(model: object, attribute: str) -> Any:
    return next((getattr(layer, attribute) for layer in _layers(model) if hasattr(layer, attribute)), None)


def _not_learnt(model: object, attribute: str, owners: str) -> ValueError:
    return ValueError(f"{[*_layers(model)][-1]!r} has no {attribute}; pass a fitted {owners}")


def _member_names(model: object, given: Sequence[Name] | None, count: int) -> list[Name]:
    names = _held_by(model, "member_names_") if given is None else given
    if names is not None and len(names) != count:
        raise ValueError(f"members has {len(names)} names, but there are {count} members")
    return list(range(count) if names is None else names)


def comparison(result: Comparison | Model, *, top: int | None = _MOST_ROWS, ax: Axes | None = None) -> Axes:
    """Each candidate's score, best first, with one paired standard error against the best to each side.

    Parameters
    ----------
    result : what `ff.compare` returned, or a fitted AutoFusion
    top : int or None
        The most candidates to show. The recommended one is always among them.
    ax : Axes, optional

    Examples
    --------
    >>> profiles, labels = ff.datasets.load_digits_ensemble()
    >>> ax = ff.plot.comparison(ff.compare(profiles, labels, ["mean", "median", ff.LogPool()]))
    >>> [label.get_text() for label in ax.get_yticklabels()][0]
    'LogPool()'
    """
    table = _held_by(result, "comparison_") or result
    if not isinstance(table, Comparison):
        raise TypeError(f"result must come from ff.compare, or be a fitted AutoFusion; got {result!r}")
    if top is not None and top < 1:
        raise ValueError(f"top must be at least 1, or None for all; got {top}")
    rows = [row for place, row in enumerate(table) if top is None or place < top or row.name == table.recommended]
    scores, metric = table.scores, METRICS[table.metric]
    losses = np.array([scores[row.name] for row in rows])
    spreads = np.array([row.standard_error for row in rows])

    ax = _axes(ax, 8, 1.5 + 0.22 * len(rows))
    ax.axvline(losses[0], color="gray", linewidth=0.8)
    chosen, fitted = np.array([(row.name == table.recommended, row.parameters > 0) for row in rows]).T
    for kind, among, style in [
        ("fixed", ~fitted & ~chosen, "oC0"),
        ("fitted", fitted & ~chosen, "sC1"),
        ("recommended", chosen, "DC2"),
    ]:
        if among.any():
            ax.errorbar(losses[among], np.flatnonzero(among), xerr=spreads[among], fmt=style, markersize=5, label=kind)
    if losses[0] > 0 and losses[-1] > 5 * losses[0]:
        ax.set_xscale("log")
        if losses[-1] < 300 * losses[0]:
            ax.locator_params(axis="x", subs=(1, 2, 5))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.tick_params(axis="x", which="minor", labelbottom=False)
    ax.set_yticks(range(len(rows)), [_plain(row.name) for row in rows], fontsize="small")
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.set_xlabel(f"{metric.title} ± paired standard error against the best")
    ax.grid(axis="y", alpha=0.25)
    ax.legend(loc="upper right" if metric.sign > 0 else "upper left")
    return ax


def alpha_curve(
    profiles: Profiles,
    y: Labels,
    alphas: ArrayLike | None = None,
    *,
    metric: str = "error",
    classes: Labels | None = None,
    ignore_label: Name = None,
    nan_policy: NanPolicy = "raise",
    member_axis: int | None = None,
    input: Input = "probabilities",
    class_axis: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The generalized mean's error against its optimism α, in a band of one paired standard error.

    Parameters
    ----------
    profiles, y, metric, classes, ignore_label, nan_policy, member_axis, input, class_axis
        As for `ff.compare`.
    alphas : array, optional
        By default from −50, nearly the minimum, to 50, nearly the maximum.
    ax : Axes, optional

    Examples
    --------
    >>> ax = ff.plot.alpha_curve(*ff.datasets.load_digits_ensemble(), alphas=[0, 1, 2])
    >>> ax.lines[0].get_ydata().round(2)
    array([0.07, 0.05, 0.05])
    """
    judge = METRICS[choice(metric, "metric", METRICS)]
    default = [*np.negative(_POSITIVE_ALPHAS), 0, *_POSITIVE_ALPHAS]
    grid = np.unique(finite_array(default if alphas is None else alphas, "alphas"))
    if not grid.size:
        raise ValueError("alphas is empty; give at least one value, or leave it out")
    reader = FixedRule(nan_policy=nan_policy, member_axis=member_axis, input=input, class_axis=class_axis)
    training = read_labelled(reader, profiles, y, classes, ignore_label)
    samples = training.take(at_least_two(usable_rows(training)))

    def losses_at(alpha: float) -> np.ndarray:
        fused = probabilities_of(FixedRule("generalized_mean", alpha=alpha), samples)
        return judge.terms(Outcome.of(fused, samples.columns))

    means = np.array([losses_at(alpha).mean() for alpha in grid])
    best = losses_at(grid[np.argmin(judge.sign * means)])
    spreads = np.array([standard_error(losses_at(alpha) - best) for alpha in grid])

    ax = _axes(ax, 7, 4)
    (line,) = ax.plot(grid, means, marker=".")
    ax.fill_between(grid, means - spreads, means + spreads, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.set_xscale("symlog", linthresh=1)
    ax.locator_params(axis="x", subs=(1, 3))
    ax.xaxis.set_major_formatter(lambda alpha, _: f"{alpha:g}".replace("-", "−"))
    for alpha, name in [(-1, "harmonic"), (0, "geometric"), (1, "mean")]:
        if grid[0] <= alpha <= grid[-1]:
            ax.axvline(alpha, color="gray", linewidth=0.6, linestyle=":")
            ax.text(alpha, 1.01, name, transform=ax.get_xaxis_transform(), ha="center", va="bottom", size="small")
    ax.set(xlabel="α, from the minimum to the maximum", ylabel=judge.title)
    return ax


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
    given = _held_by(model, "templates_") if hasattr(model, "fit") else model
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

    ax = _axes(ax, 2 + 2 * across, 1 + 2 * down)
    ax.set_axis_off()
    width, height = 0.94 / across, 1 / down
    for place, column in enumerate(shown):
        row, step = divmod(place, across)
        panel = ax.inset_axes((step * width, 1 - (row + 1) * height, 0.92 * width, 0.84 * height))
        image = panel.imshow(stack[column], vmin=0, vmax=1, aspect="auto", interpolation="nearest")
        panel.set_title(f"true class {_plain(class_names[column])}", size="medium")
        panel.set(xticks=[], yticks=[])
        if step == 0:
            panel.set_yticks(*_ticks(member_names, 10), fontsize="small")
            panel.set_ylabel("member")
        if place + across >= len(shown):  # the lowest of its column
            panel.set_xticks(*_ticks(class_names, 10), fontsize="small", rotation=slant)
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
    measure = model if isinstance(model, FuzzyMeasure) else _held_by(model, "measure_")
    if measure is None:
        raise _not_learnt(model, "measure_", "FuzzyIntegral, or a measure")
    values = measure.shapley()
    names = _member_names(model, members, len(values))

    ax = _axes(ax, 6, 1.5 + 0.28 * min(len(values), _MOST_TICKS))
    ax.barh(range(len(values)), values)
    ax.axvline(1 / len(values), color="black", linewidth=0.8, linestyle="--")
    ax.text(1 / len(values), 1.01, "equal share", transform=ax.get_xaxis_transform(), ha="center", va="bottom")
    ax.set_yticks(*_ticks(names, _MOST_TICKS))
    ax.locator_params(axis="x", nbins=5)
    ax.set(xlabel="Shapley value", ylabel="member", ylim=(len(values) - 0.4, -0.6))
    return ax
