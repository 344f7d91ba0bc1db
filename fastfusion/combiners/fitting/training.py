"""What a fit is given, checked and in one form."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastfusion.combiners.estimator import Estimator
from fastfusion.combiners.fitting import labels
from fastfusion.inputs.forms import read_profiles
from fastfusion.inputs.lazy import is_lazy
from fastfusion.inputs.source import Batch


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


def require_every_class(class_weights: np.ndarray, classes: np.ndarray) -> None:
    if not class_weights.all():
        raise ValueError(
            f"the classes {labels.show_names(classes[class_weights == 0].tolist())} have no training sample (with "
            "any weight); add samples of them, or drop their columns"
        )


class Training(NamedTuple):
    batch: Batch
    columns: np.ndarray  # each sample's true class, as a column number
    weights: np.ndarray
    classes: np.ndarray
    omit: bool
    threads: int | None = None

    def names(self) -> dict[str, Any]:
        """The fitted state that every estimator has."""
        return {"classes_": self.classes, "n_members_": self.batch.members, "member_names_": self.batch.member_names}

    def filled(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All profiles, with absent rows filled in, and their columns and weights. Weightless ones are dropped."""
        profiles = self.batch.to_array(self.omit)
        kept = fill_absent(profiles).any(axis=1) & (self.weights > 0)
        require_every_class(np.bincount(self.columns[kept], minlength=len(self.classes)), self.classes)
        return profiles if kept.all() else profiles[kept], self.columns[kept], self.weights[kept]


def read_training(
    model: Estimator, profiles: Any, y: Any, sample_weight: Any, classes: Any, resume: bool = False
) -> Training:
    """With `resume`, the data must match what the model has been fitted on so far."""
    if is_lazy(profiles):
        raise TypeError(
            f"{model!r} needs all its training data in memory; pass a sample, such as profiles[:100_000].compute()"
        )
    omit = model._omits()
    if resume:
        labels.check_same_classes(classes, model.classes_)
        batch, classes = model._read(profiles), model.classes_
        batch.member_names = model.member_names_
    else:
        known = None if classes is None else labels.given_classes(classes).tolist()
        batch = read_profiles(profiles, model.member_axis, omit, classes=known, doubt_axes=False)
    if batch.classes < 2:
        raise ValueError("a fit needs at least two classes; use ff.binary for positive-class scores")
    found, positions = labels.distinct_labels(y, batch)
    names = labels.choose_classes(classes, batch.class_names, found, batch.classes)
    columns = labels.column_numbers(found, positions, names)
    return Training(batch, columns, labels.sample_weights(sample_weight, batch), names, omit, model.threads)
