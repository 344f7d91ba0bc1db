"""From the columns that a call picks to the classes that they stand for."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from fastfusion.execution.call import Call
from fastfusion.execution.sinks import require_labels
from fastfusion.execution.tensor_calls import needs_formula, tensor_labels
from fastfusion.inputs.arrays import LABEL, in_library, library_of, tensor_array
from fastfusion.inputs.forms import Form
from fastfusion.inputs.names import given_classes
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Fused, Profiles


def labels_of(columns: Fused, form: Form, read: Callable[[], Source]) -> Fused:
    """`read` gives the source, which only a message or the names of a frame's columns need."""
    if type(columns) is not np.ndarray:  # a tensor
        if needs_formula(columns):
            return columns if form.multi_label else tensor_labels(columns, form.classes)
        return in_library(labels_of(tensor_array(columns), form, read), library_of(columns), are_labels=True)
    require_labels(columns, form, read)
    if form.multi_label:
        return columns
    classes = form.classes
    if classes is None:
        names = read().class_names
        if names is None:
            return columns[()]
        classes = given_classes(names)
    # Where the classes are their own column numbers, looking up many labels would be wasted work.
    may_be_numbers = classes.dtype == columns.dtype and len(classes) <= columns.size
    return columns[()] if may_be_numbers and (classes == np.arange(len(classes))).all() else classes.take(columns)


def _labels(call: Call, profiles: Profiles | Source) -> Fused:
    return labels_of(call(profiles), call.form, lambda: call.read(profiles))


def _top_k(call: Call, profiles: Profiles | Source) -> tuple[Fused, Fused]:
    both = call(profiles)
    k, library = both.shape[-1] // 2, library_of(both)
    if needs_formula(both):
        return tensor_labels(both[..., k:], call.form.classes), both[..., :k]
    both = tensor_array(both) if library else both
    columns, read = both[..., k:].astype(LABEL), functools.cache(lambda: call.read(profiles))
    form = call.form._replace(multi_label=False)
    require_labels(columns[..., 0], form, read)
    labels = in_library(labels_of(columns, form, read), library, are_labels=True)
    return labels, in_library(both[..., :k].copy(), library)


def predict_labels(call: Call, profiles: Profiles) -> Fused:
    """For a call whose output is "labels"."""
    return call.map(_labels, profiles, per_class=call.form.multi_label)


def predict_top_k(call: Call, profiles: Profiles) -> tuple[Fused, Fused]:
    """The classes and their probabilities, for a call whose output is the number k."""
    return call.map(_top_k, profiles)
