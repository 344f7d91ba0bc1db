"""A short report on an ensemble: how good, how sure and how alike its members are."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.errors import printable, warn
from fastfusion.exporting import public
from fastfusion.fitting.labels import sample_weights, show_names
from fastfusion.fitting.metrics import METRICS
from fastfusion.fitting.training import Training, read_training
from fastfusion.input_kinds import Input
from fastfusion.inputs.checks import check_limit
from fastfusion.inputs.forms import Form, read_profiles
from fastfusion.inputs.plausibility import implausibility, refuse_implausible
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Labels, Name, NanPolicy, Profiles
from fastfusion.migrations import Versioned
from fastfusion.models.fixed import FixedRule
from fastfusion.models.summary import aligned
from fastfusion.selection import verdict
from fastfusion.selection.agreement import find_misalignment, scattered_rows
from fastfusion.selection.dependence import (
    MANY_MEMBERS,
    MOST_MEMBERS,
    disagreement,
    error_correlation,
    greatest_pair,
    with_others,
)
from fastfusion.selection.samples import ample_count, usable_rows
from fastfusion.selection.text import counted, decimal, percent, plain, wrapped

_AMPLE_VALUES = 2**24
_MOST_SHOWN = 30
_CONSTANT_WITHIN = 0.01  # of each support, since a baseline varies a little with the priors of each fold


def _mean_where(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(L,), from values and weights (n, L). NaN, without a warning, for a member that has no weight."""
    with np.errstate(invalid="ignore"):
        return (np.where(weights > 0, values, 0) * weights).sum(axis=0) / weights.sum(axis=0)


@public
@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis(Versioned):
    """What `diagnose` returns. It prints as a report. What needs labels is None without them.

    Attributes
    ----------
    members : list
        Their names, or their numbers.
    accuracy, confidence, overconfidence : array (L,)
        Confidence is the mean share of a member's support that its top class has. Overconfidence is that,
        minus the accuracy.
    auc : array (L,)
        Each member's ROC AUC: with more than two classes, the mean over each class against the rest.
    constant : list
        The members that give the same output for every sample, to within 1%.
    error_correlation : array (L, L)
        Among samples of the same class, so it is 0 where the product's assumption holds. NaN for a constant member.
    disagreement : array (L, L)
        The share of samples on which two members' top classes differ.
    vetoed : float
        The share of samples in which some member gives exactly 0 to the true class; without labels, to the
        class with the highest mean support.
    vetoed_by : array (L,)
        The same, for each member.
    suits : "product" or "mean"
    verdict : str
        That, with the reason.
    warning : str or None
        What seems to be wrong with the input: rows out of order, or probabilities that are read as logits.
    notes : tuple of str
    """

    n_samples: int
    n_classes: int
    members: list[Name]
    accuracy: np.ndarray | None
    auc: np.ndarray | None
    constant: list[Name]
    confidence: np.ndarray
    overconfidence: np.ndarray | None
    error_correlation: np.ndarray | None
    disagreement: np.ndarray
    vetoed: float
    vetoed_by: np.ndarray
    suits: verdict.SuitedRule
    verdict: str
    warning: str | None
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, object]:
        """Plain values, ready for JSON, with None for NaN, and for the tables of pairs past 2,000 members."""
        too_large = ("error_correlation", "disagreement") if len(self.members) > MANY_MEMBERS else ()
        return {
            field.name: None if field.name in too_large else plain(getattr(self, field.name)) for field in fields(self)
        }

    def _member_table(self) -> list[str]:
        correlation = None if self.error_correlation is None else with_others(self.error_correlation)[0]
        columns: list[tuple[str, np.ndarray | None, Callable[[float], str]]] = [
            ("accuracy", self.accuracy, "{:.3f}".format),
            ("AUC", self.auc, "{:.3f}".format),
            ("confidence", self.confidence, "{:.3f}".format),
            ("overconfidence", self.overconfidence, partial(decimal, form="+.3f")),
            ("error correlation", correlation, partial(decimal, form=".2f")),
            ("disagreement", with_others(self.disagreement)[0], percent),
            ("vetoes", self.vetoed_by, percent),
        ]
        cells = [["member", *map(printable, self.members[:_MOST_SHOWN])]]
        for title, values, show in columns:
            if values is not None:
                cells.append([title, *("-" if np.isnan(value) else show(value) for value in values[:_MOST_SHOWN])])
        lines = aligned(list(zip(*cells, strict=True)))
        if len(self.members) > _MOST_SHOWN:
            lines.append(f"... and {len(self.members) - _MOST_SHOWN:,} more, in to_dict()")
        return lines

    def _pair_summary(self, title: str, matrix: np.ndarray | None, show: Callable[[float], str]) -> list[str]:
        if matrix is None or math.isnan(mean := with_others(matrix)[1]):
            return []
        first, second = greatest_pair(matrix)
        return [
            f"{title}: {show(mean)} on average, and at most {show(matrix[first, second])}, "
            f"between members {self.members[first]!r} and {self.members[second]!r}."
        ]

    def __repr__(self) -> str:
        target = "the class with the highest mean support" if self.accuracy is None else "the true class"
        paragraphs = [
            *self._pair_summary("Error correlation", self.error_correlation, partial(decimal, form=".2f")),
            *self._pair_summary("Disagreement", self.disagreement, percent),
            f"A zero vetoes {target} in {percent(self.vetoed)} of samples.",
            *self.notes,
        ]
        if self.constant:
            paragraphs.append(f"These members are constant, and so of no use: {show_names(self.constant)}.")
        if self.warning:
            paragraphs.append(f"Warning: {self.warning}.")
        sizes = [
            counted(self.n_samples, "sample"),
            counted(len(self.members), "member"),
            counted(self.n_classes, "class"),
        ]
        return "\n".join(
            [", ".join(sizes), "", *self._member_table(), "", *map(wrapped, [*paragraphs, "", self.verdict])]
        )


def _read(profiles: Profiles, form: Form) -> tuple[Source, str | None]:
    """The profiles, and what is wrong with their scale. Other calls refuse that, but it is a finding here."""
    source = read_profiles(profiles, form)
    if source.classes < 2:
        raise ValueError(
            "a diagnosis needs at least two classes; for positive-class scores use input='binary' or ff.binary"
        )
    # Axes that are stated are believed, which leaves only the scale in doubt.
    wrong_scale = implausibility(source, form._replace(member_axis=-2, class_axis=-1, sanity_check=True))
    source.is_judged = wrong_scale is not None
    return source, wrong_scale


def _unlabelled(source: Source, form: Form, sample_weight: ArrayLike | None) -> Training:
    """As if every sample were of the first class."""
    refuse_implausible(source, form)
    weights = sample_weights(sample_weight, source)
    return Training(source, np.zeros(source.count, int), weights, np.arange(source.classes), form.omit)


def _to_report_on(training: Training) -> tuple[Training, list[str]]:
    """Samples that fit in memory, and notes on what was left out."""
    mend = "check the order of the axes, or diagnose some of the members"
    check_limit("the number of members in a diagnosis", training.source.members, MOST_MEMBERS, mend)
    usable, notes = usable_rows(training), []
    if not usable.size:
        raise ValueError("there is no sample (with a member present, and some weight) to diagnose")
    if ignored := int(np.count_nonzero(training.weights == 0)):
        notes.append(f"Left out: {counted(ignored, 'sample')} with no weight, or with the ignored label.")
    if empty := len(training.columns) - ignored - len(usable):
        notes.append(f"Left out: {counted(empty, 'sample')} with no member present.")
    rows = usable[scattered_rows(len(usable), ample_count(training.source, _AMPLE_VALUES))]
    if len(rows) < len(usable):
        notes.append(f"These are a random sample of the {len(usable):,} samples.")
    return training.take(rows), notes


def _vetoes(samples: Training, targets: np.ndarray) -> np.ndarray:
    """(n, L): where a member gives exactly 0 to the target class. A logit that is merely far behind does not."""
    blocks = samples.source.checked_blocks(samples.omit, logs=True)
    return (
        np.concatenate([logs[np.arange(len(logs)), :, targets[at : at + len(logs)]] for at, logs in blocks]) == -np.inf
    )


def _member_aucs(samples: Training, supports: np.ndarray) -> np.ndarray:
    """(L,), with NaN for a member that is present for fewer than two classes."""
    scores = supports
    if samples.source.kind.is_logits:
        # Large logits give probabilities that round to 1, and would tie.
        scores = samples.source.to_array(samples.omit, logs=True)
        if scores.shape[2] == 2:
            scores[:, :, 1] -= scores[:, :, 0]
    areas = np.full(scores.shape[1], np.nan)
    for i in range(len(areas)):
        rows = np.flatnonzero(~np.isnan(supports[:, i, 0]))
        if len(np.unique(samples.columns[rows])) > 1:
            areas[i] = METRICS["roc_auc"].value(scores[rows, i], samples.columns[rows], samples.weights[rows])
    return areas


def _are_constant(supports: np.ndarray, present: np.ndarray) -> np.ndarray:
    highest, lowest = np.fmax.reduce(supports), np.fmin.reduce(supports)
    return (highest - lowest <= _CONSTANT_WITHIN * highest).all(axis=1) & (present.sum(axis=0) > 1)


@public
def diagnose(
    profiles: Profiles,
    y: Labels | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    classes: Labels | None = None,
    ignore_label: Name = None,
    nan_policy: NanPolicy = "raise",
    member_axis: int | None = None,
    input: Input = "probabilities",
    class_axis: int | None = None,
    sanity_check: bool = True,
) -> Diagnosis:
    """Describe the members, and say whether the product or the mean suits them.

    Parameters
    ----------
    profiles : any form that the functions take
        The members' outputs on samples that they were not trained on. Past 2^24 values, a sample is used.
    y : array (n,), optional
        The true classes. Without them there is no accuracy or error correlation, and the advice is cautious.
    sample_weight : array (n,), optional
        Weighs every figure.
    classes : array (c,), optional
        The class of each column. By default the frames' columns, or else the sorted labels.
    ignore_label : optional
        Samples with this label are left out.
    nan_policy, member_axis, input, class_axis
        As for the functions. A member is judged on the samples where it is present.
    sanity_check : bool
        Axes and labels that the values refute are refused, since every figure would be wrong. Faults of the members
        themselves are reported, whatever this is.

    Returns
    -------
    Diagnosis
        Prints as a report. Its figures are attributes, and `to_dict()` gives them all.

    Warns
    -----
    FusionWarning
        If members agree only at chance level, with each other or with y, which means misaligned rows; or if a
        member's logits look like probabilities.

    Examples
    --------
    >>> report = ff.diagnose(*ff.datasets.load_digits_ensemble())
    >>> report.suits
    'mean'
    >>> report.accuracy.round(2)
    array([0.93, 0.91, 0.81, 0.96, 0.96, 0.94, 0.94])
    """
    reader = FixedRule(
        nan_policy=nan_policy, member_axis=member_axis, input=input, class_axis=class_axis, sanity_check=sanity_check
    )
    form = reader._fresh_form(classes)
    source, wrong_scale = _read(profiles, form)
    if y is None:
        training = _unlabelled(source, form, sample_weight)
    else:
        training = read_training(reader, source, y, sample_weight, classes, ignore_label=ignore_label)
    samples, notes = _to_report_on(training)
    values, columns = samples.source.to_array(samples.omit), None if y is None else samples.columns
    count, members, width = values.shape
    names = list(samples.source.member_names or range(members))
    present, tops, totals = ~np.isnan(values[:, :, 0]), values.argmax(axis=2), values.sum(axis=2, dtype=np.float64)
    weights = present * samples.weights[:, None]
    top_shares = np.divide(values.max(axis=2), totals, out=np.full(totals.shape, 1 / width), where=totals > 0)
    confidence = _mean_where(top_shares, weights)
    differing = disagreement(tops, present, samples.weights)
    zeros = _vetoes(samples, np.nansum(values, axis=1).argmax(axis=1) if columns is None else columns)
    vetoed = float(np.average(zeros.any(axis=1), weights=samples.weights))
    if np.mean(abs(totals[present] - 1) > 0.1) > 0.5:
        notes.append("Most rows do not sum to 1. This report takes each sample to have exactly one class.")

    accuracy = auc = overconfidence = correlation = None
    if columns is None:
        suits, sentence = verdict.guess(vetoed, with_others(differing)[1])
    else:
        accuracy, auc = _mean_where(tops == columns[:, None], weights), _member_aucs(samples, values)
        overconfidence, correlation = confidence - accuracy, error_correlation(values, columns, samples.weights)
        traits = verdict.Traits(names, overconfidence, with_others(correlation)[1], vetoed)
        suits, sentence = verdict.judge(samples, traits)
    if members == 1:
        sentence = "With one member there is nothing to combine: the mean and the product are that member."
    fault = wrong_scale or find_misalignment(values, names, columns)
    if fault:
        what = "scale" if wrong_scale else "alignment"
        sentence = f"Check the {what} before choosing a rule. As it stands, {sentence[0].lower()}{sentence[1:]}"
        warn(fault)
    return Diagnosis(
        n_samples=count,
        n_classes=width,
        members=names,
        accuracy=accuracy,
        auc=auc,
        constant=[names[i] for i in np.flatnonzero(_are_constant(values, present))],
        confidence=confidence,
        overconfidence=overconfidence,
        error_correlation=correlation,
        disagreement=differing,
        vetoed=vetoed,
        vetoed_by=_mean_where(zeros, weights),
        suits=suits,
        verdict=sentence,
        warning=fault,
        notes=tuple(notes),
    )
