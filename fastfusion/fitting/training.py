"""What a fit is given, checked and in one form."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.errors import BadValue
from fastfusion.fitting import labels
from fastfusion.fitting.label_check import check_index, check_order, label_evidence
from fastfusion.inputs.forms import Form, read_profiles
from fastfusion.inputs.plausibility import refuse_implausible
from fastfusion.inputs.source import BLOCK_VALUES, Source
from fastfusion.inputs.types import Labels, Name, Profiles

LIGHTEST = 1e-250  # under this, products with a sample's weight lose their digits
State: TypeAlias = dict[str, Any]  # fitted attributes, by name


class TooFewSamples(ValueError):
    """More data could mend it, so `partial_fit` keeps its sums and waits."""


class Learner(Protocol):
    """What reading the training data needs of a model."""

    threads: int | None
    classes_: np.ndarray

    def _form(self) -> Form: ...
    def _fresh_form(self, classes: Labels | None = None) -> Form: ...
    def _check_limits(self, members: int, classes: int) -> None: ...


def fill_absent(block: np.ndarray) -> np.ndarray:
    """Give each NaN row the mean of its sample's other rows, in place. Returns who was present, (n, L)."""
    present = ~np.isnan(block[:, :, 0])
    if not present.all():
        block[~present] = 0
        means = block.sum(axis=1, dtype=np.float64) / np.maximum(present.sum(axis=1), 1)[:, None]
        block[~present] = means[np.nonzero(~present)[0]]
    return present


def effective_count(total_weight: float, samples: float) -> float:
    """Whole weights count as repeats, yet weights scaled to sum to 1 do not make the data one sample."""
    return max(total_weight, samples)


def require_samples(weights: np.ndarray) -> None:
    if not weights.any():
        raise TooFewSamples("there is no training sample (with any weight)")


def require_every_member(is_seen: np.ndarray, names: list[Name] | None) -> None:
    if not is_seen.all():
        member = int(is_seen.argmin())
        raise TooFewSamples(
            f"member {member if names is None else names[member]!r} is absent from every training sample, so nothing "
            "can be learned about it; add data, or drop it"
        )


class Training(NamedTuple):
    source: Source
    columns: np.ndarray  # each sample's true class, as a column number
    weights: np.ndarray
    classes: np.ndarray
    omit: bool
    threads: int | None = None
    groups: np.ndarray | None = None  # a number for each sample

    def names(self) -> State:
        """The fitted state that every estimator has."""
        return {"classes_": self.classes, "n_members_": self.source.members, "member_names_": self.source.member_names}

    def take(self, rows: np.ndarray) -> Training:
        """A copy of the samples with these numbers, as for one fold."""
        groups = None if self.groups is None else self.groups[rows]
        return self._replace(
            source=self.source.take(rows), columns=self.columns[rows], weights=self.weights[rows], groups=groups
        )

    def filled(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All profiles, with absent rows filled in, and their columns and weights. Weightless ones are dropped."""
        profiles = self.source.to_array(self.omit)
        present = fill_absent(profiles)
        kept = present.any(axis=1) & (self.weights > 0)
        require_samples(kept)
        require_every_member(present[kept].sum(axis=0) > 0, self.source.member_names)
        return profiles if kept.all() else profiles[kept], self.columns[kept], self.weights[kept]


def without_ignored(source: Source, is_ignored: np.ndarray | None) -> Source:
    """A source whose ignored samples hold harmless values. It is a copy only if some of them did not."""
    if is_ignored is None:
        return source
    rows, step = np.flatnonzero(is_ignored), max(BLOCK_VALUES // (source.members * source.width), 1)
    try:
        for start in range(0, len(rows), step):
            for _ in source.take(rows[start : start + step]).checked_values(omit=False):
                pass
    except BadValue:
        values = source.values()
        values[is_ignored.reshape(source.leading)] = 0 if source.kind.is_logits else 1 / source.classes
        cleaned = source.holding(values)
        cleaned.index = source.index
        return cleaned
    return source


class Given(NamedTuple):
    """The arguments of a fit, as they came."""

    profiles: Profiles | Source
    y: Labels
    sample_weight: ArrayLike | None = None
    classes: Labels | None = None
    groups: Labels | None = None
    ignore_label: Name = None

    def read(self, model: Learner, form: Form, is_order_guessed: bool) -> Training:
        """With every check."""
        source = read_profiles(self.profiles, form)
        source.member_names = form.members or source.member_names
        model._check_limits(source.members, source.classes)
        try:
            training = read_chunk(source, form, self.y, self.sample_weight, self.ignore_label, model.threads)
        except ValueError:
            refuse_implausible(source, form)  # wrong axes are the likelier cause of labels that do not match
            raise
        refuse_implausible(training.source, form)
        if form.sanity_check:
            source, columns, weights, classes = training[:4]
            check_index(source, self.y, columns, weights, classes)
            # The names of frames' columns are believed, unless they are only the positions.
            if is_order_guessed and source.class_names in (None, list(range(source.classes))):
                check_order(label_evidence(source, columns, weights), classes)
        groups = None if self.groups is None else labels.distinct_labels(self.groups, source, "groups")[1]
        return training._replace(groups=groups)


def read_chunk(
    source: Source, form: Form, y: Labels, sample_weight: ArrayLike | None, ignore_label: Name, threads: int | None
) -> Training:
    """Match the labels with the columns. The classes are the form's, or else are worked out from the labels."""
    if source.classes < 2:
        raise ValueError("a fit needs at least two classes; for positive-class scores use input='binary' or ff.binary")
    found, positions, weights, is_ignored = labels.read_labels(y, sample_weight, source, ignore_label)
    classes = labels.choose_classes(form.classes, source.class_names, found, source.classes)
    columns = labels.column_numbers(found, positions, classes)
    source.check_classes(classes)
    source = without_ignored(source, is_ignored)
    if form.omit and form.min_members > 1:
        counts = [(~np.isnan(block[:, :, 0])).sum(axis=1) for _, block in source.checked_values(omit=True)]
        weights = weights * (np.concatenate([np.empty(0), *counts]) >= form.min_members)
    return Training(source, columns, weights, classes, form.omit, threads)


def form_for_fit(model: Learner, classes: Labels | None, resume: bool) -> Form:
    """With `resume`, the data must match what the model has been fitted on so far."""
    if not resume:
        return model._fresh_form(classes)
    labels.check_same_classes(classes, model.classes_)
    return model._form()


def read_training(
    model: Learner,
    profiles: Profiles | Source,
    y: Labels,
    sample_weight: ArrayLike | None,
    classes: Labels | None,
    resume: bool = False,
    groups: Labels | None = None,
    ignore_label: Name = None,
    is_chunk: bool = False,
) -> Training:
    """Tiny weights are scaled up, unless this is one chunk of several, whose weights must keep their ratios."""
    form = form_for_fit(model, classes, resume)
    training = Given(profiles, y, sample_weight, classes, groups, ignore_label).read(model, form, form.classes is None)
    if is_chunk or sample_weight is None or not 0 < training.weights.max(initial=0) < LIGHTEST:
        return training
    return training._replace(weights=training.weights / training.weights.max())
