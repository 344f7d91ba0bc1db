"""What a fit is given, checked and in one form."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.fitting import labels
from fastfusion.fitting.polarity import doubt_order
from fastfusion.inputs.doubts import doubt
from fastfusion.inputs.forms import Form, read_profiles
from fastfusion.inputs.lazy import is_lazy
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Labels, Name, Profiles

State: TypeAlias = dict[str, Any]  # fitted attributes, by name


class Learner(Protocol):
    """What reading the training data needs of a model."""

    threads: int | None
    classes_: np.ndarray
    member_names_: list[Name] | None

    def _omits(self) -> bool: ...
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


def fill_absent_logs(logs: np.ndarray) -> np.ndarray:
    present = ~np.isnan(logs[:, :, 0])
    if not present.all():
        logs[~present] = -np.inf
        samples = np.nonzero(~present)[0]
        counts = np.maximum(present[samples].sum(axis=1, keepdims=True), 1)
        logs[~present] = np.logaddexp.reduce(logs[samples], axis=1) - np.log(counts)
    return present


def effective_count(total_weight: float, samples: float) -> float:
    """Whole weights count as repeats, yet weights scaled to sum to 1 do not make the data one sample."""
    return max(total_weight, samples)


def require_samples(weights: np.ndarray) -> None:
    if not weights.any():
        raise ValueError("there is no training sample (with any weight)")


def require_every_class(class_weights: np.ndarray, classes: np.ndarray) -> None:
    if not class_weights.all():
        raise ValueError(
            f"the classes {labels.show_names(classes[class_weights == 0].tolist())} have no training sample (with "
            "any weight); add samples of them, or drop their columns"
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

    def filled(self, logs: bool = False) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All profiles, with absent rows filled in, and their columns and weights. Weightless ones are dropped.

        With `logs`, the natural logarithms of those profiles, in float64.
        """
        profiles = self.source.to_array(self.omit, logs)
        kept = (fill_absent_logs if logs else fill_absent)(profiles).any(axis=1) & (self.weights > 0)
        require_samples(kept)
        return profiles if kept.all() else profiles[kept], self.columns[kept], self.weights[kept]


def require_in_memory(model: Learner, profiles: Profiles) -> None:
    if is_lazy(profiles):
        raise TypeError(
            f"{model!r} needs all its training data in memory; pass a sample, such as profiles[:100_000].compute()"
        )


def read_training(
    model: Learner,
    profiles: Profiles,
    y: Labels,
    sample_weight: ArrayLike | None,
    classes: Labels | None,
    resume: bool = False,
    groups: Labels | None = None,
    ignore_label: Name = None,
) -> Training:
    """With `resume`, the data must match what the model has been fitted on so far."""
    require_in_memory(model, profiles)
    omit = model._omits()
    if resume:
        labels.check_same_classes(classes, model.classes_)
        source, classes = read_profiles(profiles, model._form()), model.classes_
        source.member_names = model.member_names_
    else:
        form = model._fresh_form(classes)
        source = read_profiles(profiles, form)
        if source is not profiles:  # an outer model has already doubted what it hands on
            doubt(source, form)
    if source.classes < 2:
        raise ValueError("a fit needs at least two classes; for positive-class scores use input='binary' or ff.binary")
    model._check_limits(source.members, source.classes)
    found, positions, weights = labels.weighted_labels(y, sample_weight, source, ignore_label)
    names = labels.choose_classes(classes, source.class_names, found, source.classes)
    columns = labels.column_numbers(found, positions, names)
    if classes is None:
        doubt_order(source, columns, weights, names)
    numbers = None if groups is None else labels.distinct_labels(groups, source, "groups")[1]
    return Training(source, columns, weights, names, omit, model.threads, numbers)
