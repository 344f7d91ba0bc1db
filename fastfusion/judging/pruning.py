"""Which of the members are worth running."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.errors import BadParameter, printable
from fastfusion.execution.formula import Kind, in_order
from fastfusion.exporting import public
from fastfusion.fitting.metrics import MetricLike, as_metric
from fastfusion.fitting.training import read_training
from fastfusion.formats.frozen import frozen_model
from fastfusion.input_kinds import Input
from fastfusion.inputs.checks import check_limit, one_each
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Labels, Name, NanPolicy, Profiles
from fastfusion.judging.forward import ForwardSearch, Step, eligible, noise_of_gaps
from fastfusion.migrations import Versioned
from fastfusion.models.fixed import FixedRule
from fastfusion.models.names import CombinerLike, as_combiner
from fastfusion.models.summary import aligned
from fastfusion.selection.folds import CrossValidation, is_whole_number
from fastfusion.selection.samples import MaxSamples, Seed, sample_and_folds
from fastfusion.selection.text import counted, decimal, plain, progress_bar, wrapped

_MOST_MEMBERS, _MOST_STEPS = 10_000, 100
_FEWEST_ROWS_SHOWN, _ROWS_PAST_THE_CHOICE = 10, 2
_ROUNDING = 1e-12


@dataclass(frozen=True, repr=False, eq=False)
class Pruning(Versioned):
    """What `prune` returns. It prints as a table.

    Attributes
    ----------
    order : list
        The members' names, or their numbers, in the order in which they were chosen.
    scores : array
        `scores[k]` is the metric out of fold for the first k + 1 of `order`.
    recommended : list
        The shortest start of `order` whose score is within one standard error of the best.
    best_size : int
        How many members give the best score. By "ece", only sizes whose log loss is within noise of the least count.
    standard_errors : array
        Of each score's gap to the best, paired sample by sample.
    costs : array or None
        With `member_costs`, the total for each start of `order`.
    metric : str
    n_members, n_samples, n_folds : int
    notes : tuple of str
    """

    order: list[Name]
    scores: np.ndarray
    recommended: list[Name]
    best_size: int
    standard_errors: np.ndarray
    costs: np.ndarray | None
    metric: str
    n_members: int
    n_samples: int
    n_folds: int
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, object]:
        """Plain values, ready for JSON."""
        return {field.name: plain(getattr(self, field.name)) for field in fields(self)}

    def __repr__(self) -> str:
        metric, kept = as_metric(self.metric), len(self.recommended)
        best = self.best_size - 1
        shown = min(max(_FEWEST_ROWS_SHOWN, kept + _ROWS_PAST_THE_CHOICE), len(self.order))
        columns = [
            ["  member", *(f"{'*' if k < kept else ' '} {printable(name)}" for k, name in enumerate(self.order))],
            ["size", *map(str, range(1, len(self.order) + 1))],
            [metric.title, *(f"{score:.4f}" for score in self.scores)],
            ["behind", *(decimal(gap, ".4f") for gap in metric.sign * (self.scores - self.scores[best]))],
            ["s.e.", *(f"{spread:.4f}" for spread in self.standard_errors)],
        ]
        if self.costs is not None:
            columns.append(["cost", *(f"{cost:.4g}" for cost in self.costs)])
        lines = aligned(list(zip(*columns, strict=True))[: 1 + shown])
        if shown < len(self.order):
            lines.append(f"  ... and {len(self.order) - shown} more, in order and scores")
        verdict = f"Keep {kept} of {counted(self.n_members, 'member')} (starred): "
        verdict += f"{metric.title} {self.scores[kept - 1]:.4f}"
        if kept - 1 != best:
            verdict += f", within one standard error of {self.scores[best]:.4f} for {best + 1}"
        method = f"Out of fold, on {counted(self.n_samples, 'sample')} in {counted(self.n_folds, 'fold')}."
        return "\n".join([wrapped(f"{verdict}."), "", *lines, "", *map(wrapped, [method, *self.notes])])


def _step_count(max_members: int | None, members: int) -> int:
    check_limit("the number of members to prune", members, _MOST_MEMBERS, "check the order of the axes")
    if max_members is not None and (not is_whole_number(max_members) or max_members < 1):
        raise BadParameter(f"max_members must be a whole number from 1 up, or None for all; got {max_members!r}")
    steps = min(max_members or members, members)
    check_limit("the number of members to put in order", steps, _MOST_STEPS, "pass max_members, such as 20")
    return steps


def _read_costs(member_costs: ArrayLike | Mapping[Name, float], source: Source) -> np.ndarray:
    placed = in_order(member_costs, "member_costs", Kind("member"), source.member_names)
    costs = one_each(placed, "member_costs", source.members, "member")
    if costs.min() <= 0:
        raise BadParameter(f"member_costs must be positive, since gains are divided by them; got {member_costs!r}")
    return costs


@public
def prune(
    profiles: Profiles,
    y: Labels,
    combiner: CombinerLike = "log_stacker",
    max_members: int | None = None,
    metric: MetricLike = "log_loss",
    member_costs: ArrayLike | Mapping[Name, float] | None = None,
    *,
    cv: CrossValidation = 5,
    sample_weight: ArrayLike | None = None,
    classes: Labels | None = None,
    groups: Labels | None = None,
    ignore_label: Name = None,
    max_samples: MaxSamples = "auto",
    random_state: Seed = 0,
    progress: bool | None = None,
    nan_policy: NanPolicy = "raise",
    member_axis: int | None = None,
    threads: int | None = None,
    input: Input = "probabilities",
    class_axis: int | None = None,
    sanity_check: bool = True,
) -> Pruning:
    """Put the members in order of what each adds to those before it, and say how many are worth running.

    Parameters
    ----------
    profiles : any form that the functions take
        The members' outputs on samples that they were not trained on.
    y : array (n,)
        The true classes.
    combiner : a combiner, or a rule's name or function
        What will fuse the members that are kept. It must take any number of members, from one up.
    max_members : int, optional
        Stop after this many. By default all are put in order, which is allowed for up to 100.
    metric : a name or a scikit-learn scorer
        As for `compare`.
    member_costs : array (L,) or dict, optional
        What each member costs to run. The next member is then the one with the most gain for each unit of cost.
    cv, sample_weight, classes, groups, ignore_label, max_samples, random_state, progress
        As for `compare`.
    nan_policy, member_axis, threads, input, class_axis, sanity_check
        As for the functions. They replace the combiner's own. A sample with none of the chosen members present is
        given the classes' shares.

    Returns
    -------
    Pruning
        Prints a table. It has `order`, `scores`, `recommended` and `to_dict()`.

    Notes
    -----
    At each step up to three members are refitted: the two that a score test favours, and the one that does best when
    it is averaged in. The last six are all refitted, and a rule that needs no fit tries 64. The same folds choose the
    members and score them, so the scores are a little hopeful.

    Examples
    --------
    >>> profiles, y = ff.datasets.load_digits_ensemble()
    >>> pruning = ff.prune(profiles, y, combiner="mean", max_members=3)
    >>> len(pruning.order), pruning.scores.shape
    (3, (3,))
    """
    if frozen_model(combiner) is not None:
        raise TypeError("a frozen model needs all the members that it was fitted on; pass the combiner itself")
    model = as_combiner(combiner)
    model._check_parameters()
    if model._output_kind() == "multilabel":
        raise BadParameter("prune judges one class for each sample; prune each label's scores with input='binary'")
    reader = FixedRule(
        nan_policy=nan_policy,
        member_axis=member_axis,
        threads=threads,
        input=input,
        class_axis=class_axis,
        sanity_check=sanity_check,
    )
    training = read_training(reader, profiles, y, sample_weight, classes, groups=groups, ignore_label=ignore_label)
    source, judge = training.source, as_metric(metric, training.classes)
    count = _step_count(max_members, source.members)
    model._check_limits(count, source.classes)
    costs = np.ones(source.members) if member_costs is None else _read_costs(member_costs, source)
    drawn = sample_and_folds(training, reader, cv, judge, max_samples, random_state)
    fits = drawn.fits

    search = ForwardSearch(model, fits, judge, costs)
    steps: list[Step] = []
    with progress_bar(count, "pruning", "member", progress) as bar:
        while len(steps) < count and (step := search.advance()) is not None:
            steps.append(step)
            bar.update()
    if not steps:
        raise ValueError(
            f"{model!r} cannot be fitted on any member alone: {search.refusal}. Pruning needs a combiner that takes "
            "any number of members, from one up"
        )
    notes = list(drawn.notes)
    if len(steps) < count:
        notes.append(f"No further member could join. In the last fit that was tried, {search.refusal}.")
    contenders = eligible(steps, judge)
    best = min(contenders, key=lambda step: step.loss)
    spreads = noise_of_gaps(steps, judge, best)
    size = next(step.size for step in contenders if step.loss <= best.loss + spreads[step.size - 1] + _ROUNDING)
    order = [i if source.member_names is None else source.member_names[i] for i in search.chosen]
    return Pruning(
        order=order,
        scores=judge.sign * np.array([step.loss for step in steps]),
        recommended=order[:size],
        best_size=best.size,
        standard_errors=spreads,
        costs=None if member_costs is None else np.cumsum(costs[search.chosen]),
        metric=judge.name,
        n_members=source.members,
        n_samples=len(np.unique(fits.rows)),
        n_folds=len(fits.folds),
        notes=tuple(notes),
    )
