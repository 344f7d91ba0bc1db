"""From the columns that a call picks to the classes that they stand for."""

from __future__ import annotations

import numpy as np

from fastfusion.execution.call import Call
from fastfusion.execution.sinks import require_labels
from fastfusion.execution.tensor_calls import needs_formula, tensor_labels
from fastfusion.inputs.arrays import LABEL, entries_of, in_library, is_tensor, library_of, tensor_array
from fastfusion.inputs.forms import Form
from fastfusion.inputs.names import given_classes
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Fused, Name, Profiles


def _class_names(call: Call, profiles: Profiles | Source) -> list[Name] | None:
    """Reading the profiles again takes longer than a small call, and plain arrays have no names to find."""
    is_plain = all(type(entry) is np.ndarray or is_tensor(entry) for entry in entries_of(profiles))
    return None if is_plain else call.read(profiles).class_names


def labels_of(columns: Fused, form: Form, call: Call, profiles: Profiles | Source) -> Fused:
    """Only a message, or the names of a frame's columns, need the profiles."""
    if type(columns) is not np.ndarray:  # a tensor
        if needs_formula(columns):
            return columns if form.multi_label else tensor_labels(columns, form.classes)
        return in_library(labels_of(tensor_array(columns), form, call, profiles), library_of(columns), are_labels=True)
    require_labels(columns, form, lambda: call.read(profiles))
    if form.multi_label:
        return columns
    classes = form.classes
    if classes is None:
        names = _class_names(call, profiles)
        if names is None:
            return columns[()]
        classes = given_classes(names)
    # Where the classes are their own column numbers, looking up many labels would be wasted work.
    may_be_numbers = classes.dtype == columns.dtype and len(classes) <= columns.size
    return columns[()] if may_be_numbers and (classes == np.arange(len(classes))).all() else classes.take(columns)


def _labels(call: Call, profiles: Profiles | Source) -> Fused:
    return labels_of(call(profiles), call.form, call, profiles)


def _top_k(call: Call, profiles: Profiles | Source) -> tuple[Fused, Fused]:
    both = call(profiles)
    k, library = both.shape[-1] // 2, library_of(both)
    if needs_formula(both):
        return tensor_labels(both[..., k:], call.form.classes), both[..., :k]
    both = tensor_array(both) if library else both
    columns, form = both[..., k:].astype(LABEL), call.form._replace(multi_label=False)
    require_labels(columns[..., 0], form, lambda: call.read(profiles))
    labels = in_library(labels_of(columns, form, call, profiles), library, are_labels=True)
    return labels, in_library(both[..., :k].copy(), library)


def predict_labels(call: Call, profiles: Profiles) -> Fused:
    """For a call whose output is "labels"."""
    return call.map(_labels, profiles, per_class=call.form.multi_label)


def predict_top_k(call: Call, profiles: Profiles) -> tuple[Fused, Fused]:
    """The classes and their probabilities, for a call whose output is the number k."""
    return call.map(_top_k, profiles)
