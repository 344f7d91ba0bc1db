"""Pictures that help to choose a rule, or the members to keep."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.fitting.metrics import MetricLike, Outcome, as_metric, standard_error
from fastfusion.fitting.training import read_training
from fastfusion.input_kinds import Input
from fastfusion.inputs.checks import finite_array
from fastfusion.inputs.types import Labels, Name, NanPolicy, Profiles
from fastfusion.judging.pruning import Pruning
from fastfusion.models.fixed import FixedRule
from fastfusion.plot.drawing import MOST_TICKS, Model, axes_or_new, held_by, literal
from fastfusion.selection.results import Comparison
from fastfusion.selection.samples import usable_samples
from fastfusion.wrappers.out_of_fold import results_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POSITIVE_ALPHAS = (0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 7, 10, 15, 20, 30, 50)
_MOST_ROWS = 60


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
    table = held_by(result, "comparison_") or result
    if not isinstance(table, Comparison):
        raise TypeError(f"result must come from ff.compare, or be a fitted AutoFusion; got {result!r}")
    if top is not None and top < 1:
        raise ValueError(f"top must be at least 1, or None for all; got {top}")
    rows = [row for place, row in enumerate(table) if top is None or place < top or row.name == table.recommended]
    scores, metric = table.scores, as_metric(table.metric)
    losses = np.array([scores[row.name] for row in rows])
    spreads = np.array([row.standard_error for row in rows])

    ax = axes_or_new(ax, 8, 1.5 + 0.22 * len(rows))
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
    ax.set_yticks(range(len(rows)), [literal(row.name) for row in rows], fontsize="small")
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
    metric: MetricLike = "error",
    classes: Labels | None = None,
    ignore_label: Name = None,
    nan_policy: NanPolicy = "raise",
    member_axis: int | None = None,
    input: Input = "probabilities",
    class_axis: int | None = None,
    sanity_check: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """The generalized mean's error against its optimism α, in a band of one paired standard error.

    Parameters
    ----------
    profiles, y, metric, classes, ignore_label, nan_policy, member_axis, input, class_axis, sanity_check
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
    default = [*np.negative(_POSITIVE_ALPHAS), 0, *_POSITIVE_ALPHAS]
    grid = np.unique(finite_array(default if alphas is None else alphas, "alphas"))
    if not grid.size:
        raise ValueError("alphas is empty; give at least one value, or leave it out")
    reader = FixedRule(
        nan_policy=nan_policy, member_axis=member_axis, input=input, class_axis=class_axis, sanity_check=sanity_check
    )
    samples = usable_samples(read_training(reader, profiles, y, None, classes, ignore_label=ignore_label))
    judge = as_metric(metric, samples.classes)

    def losses_at(alpha: float) -> np.ndarray:
        fused = results_of(FixedRule("generalized_mean", alpha=alpha), samples)
        return judge.terms(Outcome.of(fused, samples.columns))

    means = np.array([losses_at(alpha).mean() for alpha in grid])
    best = losses_at(grid[np.argmin(judge.sign * means)])
    spreads = np.array([standard_error(losses_at(alpha) - best) for alpha in grid])

    ax = axes_or_new(ax, 7, 4)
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


def pruning(result: Pruning, *, ax: Axes | None = None) -> Axes:
    """The score as each member joins, in a band of one paired standard error against the best size.

    Parameters
    ----------
    result : what `ff.prune` returned
        With `member_costs`, the horizontal axis is the cost so far.
    ax : Axes, optional

    Examples
    --------
    >>> result = ff.prune(*ff.datasets.load_digits_ensemble(), combiner="mean", max_members=3)
    >>> len(ff.plot.pruning(result).lines[0].get_ydata())
    3
    """
    if not isinstance(result, Pruning):
        raise TypeError(f"result must come from ff.prune; got {type(result).__name__}")
    scores, spreads, kept = result.scores, result.standard_errors, len(result.recommended) - 1
    places = np.arange(1, len(scores) + 1) if result.costs is None else result.costs

    ax = axes_or_new(ax, 8, 4.5)
    (line,) = ax.plot(places, scores, marker=".")
    ax.fill_between(places, scores - spreads, scores + spreads, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.plot(places[kept], scores[kept], "DC2", label=f"recommended: {kept + 1} of {result.n_members}")
    has_room_for_names = (np.diff(places) >= np.ptp(places) / MOST_TICKS).all()
    if has_room_for_names:
        joining = ax.secondary_xaxis("top")
        joining.set_xticks(places, [literal(name) for name in result.order], fontsize="small")
        joining.set_xlabel("the member that joins")
        joining.tick_params(rotation=90 if max(len(str(name)) for name in result.order) > 3 else 0)
    if result.costs is None:
        ax.locator_params(axis="x", integer=True)
    ax.set_xlabel("number of members" if result.costs is None else "cost of the members")
    ax.set_ylabel(f"{as_metric(result.metric).title}, out of fold")
    ax.grid(alpha=0.25)
    ax.legend()
    return ax
