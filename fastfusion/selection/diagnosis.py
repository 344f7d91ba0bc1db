"""A short report on an ensemble: how good, how sure and how alike its members are."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from fastfusion.errors import printable, warn
from fastfusion.fitting.training import Training
from fastfusion.inputs.checks import check_limit
from fastfusion.inputs.forms import read_profiles
from fastfusion.inputs.types import Input, Labels, Name, NanPolicy, Profiles
from fastfusion.models.estimator import Estimator, State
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
from fastfusion.selection.samples import ample_count, read_labelled, refuse_lazy, usable_rows
from fastfusion.selection.text import counted, decimal, percent, wrapped

__all__ = ["diagnose"]

_AMPLE_VALUES = 2**24
_MOST_SHOWN = 30


def _mean_where(values: np.ndarray, counts: np.ndarray, axis: int | None) -> np.ndarray:
    """NaN, without a warning, where nothing counts."""
    with np.errstate(invalid="ignore"):
        return np.where(counts, values, 0).sum(axis=axis, dtype=np.float64) / counts.sum(axis=axis)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and math.isnan(value) else value


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis:
    """What `diagnose` returns. It prints as a report. What needs labels is None without them.

    Attributes
    ----------
    members : list
        Their names, or their numbers.
    accuracy, confidence, overconfidence : array (L,)
        Confidence is the mean share of a member's support that its top class has. Overconfidence is that,
        minus the accuracy.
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
        The warning about alignment, if there was one.
    notes : tuple of str
    """

    n_samples: int
    n_classes: int
    members: list[Name]
    accuracy: np.ndarray | None
    confidence: np.ndarray
    overconfidence: np.ndarray | None
    error_correlation: np.ndarray | None
    disagreement: np.ndarray
    vetoed: float
    vetoed_by: np.ndarray
    suits: str
    verdict: str
    warning: str | None
    notes: tuple[str, ...]

    def to_dict(self) -> State:
        """Plain values, ready for JSON, with None for NaN, and for the tables of pairs past 2,000 members."""
        too_large = ("error_correlation", "disagreement") if len(self.members) > MANY_MEMBERS else ()
        return {f.name: None if f.name in too_large else _plain(getattr(self, f.name)) for f in fields(self)}

    def _member_table(self) -> list[str]:
        correlation = None if self.error_correlation is None else with_others(self.error_correlation)[0]
        columns: list[tuple[str, np.ndarray | None, Callable[[float], str]]] = [
            ("accuracy", self.accuracy, "{:.3f}".format),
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
        hidden = len(self.members) - _MOST_SHOWN
        return aligned(list(zip(*cells, strict=True))) + [f"... and {hidden:,} more, in to_dict()"] * (hidden > 0)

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
            *([f"Warning: {self.warning}."] if self.warning else []),
        ]
        sizes = [
            counted(self.n_samples, "sample"),
            counted(len(self.members), "member"),
            counted(self.n_classes, "class"),
        ]
        return "\n".join(
            [", ".join(sizes), "", *self._member_table(), "", *map(wrapped, [*paragraphs, "", self.verdict])]
        )


def _unlabelled(reader: Estimator, profiles: Profiles) -> Training:
    """As if every sample were of the first class."""
    refuse_lazy(profiles)
    source = read_profiles(profiles, reader._fresh_form(doubt_axes=True))
    if source.classes < 2:
        raise ValueError(
            "a diagnosis needs at least two classes; for positive-class scores use input='binary' or ff.binary"
        )
    return Training(
        source, np.zeros(source.count, int), np.ones(source.count), np.arange(source.classes), reader._omits()
    )


def _to_report_on(training: Training) -> tuple[Training, list[str]]:
    """Samples that fit in memory, and notes on what was left out."""
    mend = "check the order of the axes, or diagnose some of the members"
    check_limit("the number of members in a diagnosis", training.source.members, MOST_MEMBERS, mend)
    usable, notes = usable_rows(training), []
    if not usable.size:
        raise ValueError("there is no sample (with a member present, and not ignored) to diagnose")
    if ignored := int(np.count_nonzero(training.weights == 0)):
        notes.append(f"Left out: {counted(ignored, 'sample')} with the ignored label.")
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


def diagnose(
    profiles: Profiles,
    y: Labels | None = None,
    *,
    classes: Labels | None = None,
    ignore_label: Name = None,
    nan_policy: NanPolicy = "raise",
    member_axis: int | None = None,
    input: Input = "probabilities",
    class_axis: int | None = None,
) -> Diagnosis:
    """Describe the members, and say whether the product or the mean suits them.

    Parameters
    ----------
    profiles : any form that the functions take
        The members' outputs on samples that they were not trained on. Past 2^24 values, a sample is used.
    y : array (n,), optional
        The true classes. Without them there is no accuracy or error correlation, and the advice is cautious.
    classes : array (c,), optional
        The class of each column. By default the frames' columns, or else the sorted labels.
    ignore_label : optional
        Samples with this label are left out.
    nan_policy, member_axis, input, class_axis
        As for the functions. A member is judged on the samples where it is present.

    Returns
    -------
    Diagnosis
        Prints as a report. Its figures are attributes, and `to_dict()` gives them all.

    Warns
    -----
    UserWarning
        If members agree only at chance level, with each other or with y, which means misaligned rows.

    Examples
    --------
    >>> report = ff.diagnose(*ff.datasets.load_digits_ensemble())
    >>> report.suits
    'mean'
    >>> report.accuracy.round(2)
    array([0.93, 0.91, 0.81, 0.96, 0.96, 0.94, 0.94])
    """
    reader = FixedRule(nan_policy=nan_policy, member_axis=member_axis, input=input, class_axis=class_axis)
    training = _unlabelled(reader, profiles) if y is None else read_labelled(reader, profiles, y, classes, ignore_label)
    samples, notes = _to_report_on(training)
    values, columns = samples.source.to_array(samples.omit), None if y is None else samples.columns
    count, members, width = values.shape
    present, tops, totals = ~np.isnan(values[:, :, 0]), values.argmax(axis=2), values.sum(axis=2, dtype=np.float64)
    top_shares = np.divide(values.max(axis=2), totals, out=np.full(totals.shape, 1 / width), where=totals > 0)
    confidence = _mean_where(top_shares, present, 0)
    differing = disagreement(tops, present)
    zeros = _vetoes(samples, np.nansum(values, axis=1).argmax(axis=1) if columns is None else columns)
    vetoed, names = float(zeros.any(axis=1).mean()), samples.source.member_names or list(range(members))
    if _mean_where(abs(totals - 1) > 0.1, present, None) > 0.5:
        notes.append("Most rows do not sum to 1. This report takes each sample to have exactly one class.")

    misaligned = find_misalignment(values, names, columns)
    accuracy = overconfidence = correlation = None
    if columns is None:
        suits, sentence = verdict.guess(vetoed, with_others(differing)[1])
    else:
        accuracy, correlation = _mean_where(tops == columns[:, None], present, 0), error_correlation(values, columns)
        overconfidence = confidence - accuracy
        suits, sentence = verdict.judge(
            samples, verdict.Traits(names, overconfidence, with_others(correlation)[1], vetoed)
        )
    if members == 1:
        sentence = "With one member there is nothing to combine: the mean and the product are that member."
    if misaligned:
        sentence = f"Check the alignment before choosing a rule. As it stands, {sentence[0].lower()}{sentence[1:]}"
        warn(misaligned)
    return Diagnosis(
        n_samples=count,
        n_classes=width,
        members=names,
        accuracy=accuracy,
        confidence=confidence,
        overconfidence=overconfidence,
        error_correlation=correlation,
        disagreement=differing,
        vetoed=vetoed,
        vetoed_by=_mean_where(zeros, present, 0),
        suits=suits,
        verdict=sentence,
        warning=misaligned,
        notes=tuple(notes),
    )
