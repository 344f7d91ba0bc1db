"""Pictures of predictions: whether they can be trusted, and what caused them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.fitting.metrics import CALIBRATION_BINS, METRICS, calibration_bins
from fastfusion.fitting.training import Training, read_training
from fastfusion.inputs.types import Labels, Name
from fastfusion.judging.explanation import Explanation
from fastfusion.models.fixed import FixedRule
from fastfusion.plot.drawing import axes_or_new, literal
from fastfusion.selection.samples import usable_samples
from fastfusion.selection.text import counted, decimal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEWEST_JOINED = 10
_SMALLEST_MARKER, _LARGEST_MARKER = 6, 250  # areas, in square points


def _draw_reliability(ax: Axes, samples: Training, name: str) -> None:
    probabilities, shares = samples.source.to_array(omit=True)[:, 0], samples.weights / samples.weights.sum()
    if abs(probabilities.sum(axis=1) - 1).max() > 0.05:
        raise ValueError(
            "the probabilities of a sample must sum to 1; pass predict_proba's result, or for multi-label outputs "
            "one label's column with its own y"
        )
    if len(samples.classes) == 2:
        claimed, came_true = probabilities[:, 1], samples.columns == 1
    else:
        claimed, came_true = probabilities.max(axis=1), probabilities.argmax(axis=1) == samples.columns
    bins = np.unique(calibration_bins(claimed), return_inverse=True)[1]
    sizes = np.bincount(bins, shares)
    mean_claimed, share_true = (np.bincount(bins, shares * values) / sizes for values in (claimed, came_true))
    error = METRICS["ece"].value(probabilities, samples.columns, samples.weights)
    # A bin of a few samples is mostly noise, and a line through it would draw the eye.
    is_joined = np.bincount(bins) >= min(_FEWEST_JOINED, len(bins) // CALIBRATION_BINS)
    label = f"{name}calibration error {error:.3f}"
    (line,) = ax.plot(mean_claimed[is_joined], share_true[is_joined], linewidth=1.2, label=label)
    ax.scatter(mean_claimed, share_true, _SMALLEST_MARKER + _LARGEST_MARKER * sizes, color=line.get_color(), alpha=0.7)


def reliability(
    probabilities: ArrayLike | Mapping[Name, ArrayLike],
    y: Labels,
    *,
    sample_weight: ArrayLike | None = None,
    classes: Labels | None = None,
    ignore_label: Name = None,
    sanity_check: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """How often predictions come true, against the probability that they claimed. On the diagonal the two agree.

    With two classes it shows the positive class, and with more each sample's most probable one. The samples go into
    15 equal bins, and a marker's area grows with its bin's share of them. The line skips bins of very few.

    Parameters
    ----------
    probabilities : array (n, c), or (n,) for the positive class, or a dict of several by name
        Rows of NaN, which `Comparison.out_of_fold` gives for samples that were not scored, are left out.
    y, sample_weight, classes, ignore_label, sanity_check
        As for `ff.compare`.
    ax : Axes, optional

    Examples
    --------
    >>> profiles, labels = ff.datasets.load_digits_ensemble()
    >>> ax = ff.plot.reliability({"mean": ff.mean(profiles), "product": ff.product(profiles)}, labels)
    >>> [text.get_text().partition(":")[0] for text in ax.get_legend().get_texts()]
    ['mean', 'product']
    """
    is_named = isinstance(probabilities, Mapping)
    named = probabilities.items() if isinstance(probabilities, Mapping) else [(None, probabilities)]
    curves = {}
    for name, values in named:
        member = np.asarray(values) if isinstance(values, list | tuple) else values
        is_binary = np.shape(member)[1:] in ((), (1,))
        reader = FixedRule(
            nan_policy="omit", input="binary" if is_binary else "probabilities", sanity_check=sanity_check
        )
        training = read_training(reader, [member], y, sample_weight, classes, ignore_label=ignore_label)
        curves[f"{literal(name)}: " if is_named else ""] = usable_samples(training)
    if not curves:
        raise ValueError("probabilities is an empty dict; it needs at least one entry")

    ax = axes_or_new(ax, 5.5, 5.5)
    for label, samples in curves.items():
        _draw_reliability(ax, samples, label)
    ax.plot([0, 1], [0, 1], color="gray", linewidth=0.8, linestyle="--", zorder=0)
    if len(training.classes) == 2:
        positive = literal(training.classes.tolist()[1])
        ax.set(xlabel=f"probability of class {positive}", ylabel=f"share that are of class {positive}")
    else:
        ax.set(xlabel="probability of the most probable class", ylabel="share that are right")
    ax.legend(loc="lower right", fontsize="small")
    return ax


def _draw_steps(ax: Axes, steps: np.ndarray, base: float) -> None:
    """Each bar starts where the one above it ended, so they lead from the base to the prediction."""
    ax.use_sticky_edges = False  # or the lines at the two ends would hide under the frame
    ends = base + np.cumsum(steps)
    ax.barh(range(len(steps)), steps, left=ends - steps, color=np.where(steps < 0, "C0", "C3"))
    ax.secondary_yaxis("right").set_yticks(range(len(steps)), [decimal(step, "+.3f") for step in steps])
    ax.axvline(base, color="gray", linewidth=0.8, linestyle="--", label=f"base {base:.3f}")
    ax.axvline(ends[-1], color="black", linewidth=0.8, label=f"prediction {decimal(ends[-1], '.3f')}")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)


def explanation(why: Explanation, *, of_class: Name = None, ax: Axes | None = None) -> Axes:
    """For one sample, the steps from the base to the prediction. For a batch, each member's mean size of step.

    Parameters
    ----------
    why : what `ff.explain` returned, or one sample of it, as in `why[0]`
    of_class : optional
        The class to show. By default a sample's most probable one, or the positive one of two.
    ax : Axes, optional

    Examples
    --------
    >>> profiles, _ = ff.datasets.load_digits_ensemble()
    >>> ff.plot.explanation(ff.explain("median", profiles[3], background=profiles)).get_xlabel()
    'probability of class 3'
    """
    if not isinstance(why, Explanation):
        raise TypeError(f"why must come from ff.explain; got {type(why).__name__}")
    if of_class is not None and of_class not in why.classes:
        raise ValueError(f"of_class must be one of the classes {why.classes}; got {of_class!r}")
    count = len(why._answered())
    if count == 0:
        raise ValueError("there is nothing to draw, since no sample has a prediction")
    column = None if of_class is None else why.classes.index(of_class)
    if why._is_one_sample():
        column = why._main_classes()[0] if column is None else column
        names, values = why._largest_first(why._answered()[0][:, column])
        ax = axes_or_new(ax, 7, 1.5 + 0.3 * len(names))
        _draw_steps(ax, values, why.base[column])
        ax.set_xlabel(f"probability of class {literal(why.classes[column])}")
    else:
        names, values = why._mean_sizes(column)
        ax = axes_or_new(ax, 7, 1.5 + 0.3 * len(names))
        ax.barh(range(len(names)), values)
        whose = "the top class" if column is None else f"class {literal(of_class)}"
        ax.set_xlabel(f"mean size of the contribution to {whose}, over {counted(count, 'sample')}")
    ax.set_yticks(range(len(names)), [literal(name) for name in names])
    ax.set(ylabel="member", ylim=(len(names) - 0.4, -0.6))
    return ax
