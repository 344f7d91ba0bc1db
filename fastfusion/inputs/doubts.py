"""Warnings of mistakes that would give a confident wrong answer. They are judged on a few samples."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from fastfusion.errors import warn
from fastfusion.inputs.arrays import BFLOAT16, FLOAT32, copy_into
from fastfusion.inputs.forms import MANY_MEMBERS, Form
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Input

Glance = Callable[[np.ndarray], bool]

PROBABILITIES = "probabilities"  # as a `normaliser`: the caller asked for them, whatever the rule
ENTROPIES = "entropies"  # likewise: the rule behind `uncertainty`
_SAMPLES, _SAMPLE_VALUES, _SHORT_ROW, _LONGEST_ROW = 32, 2**14, 64, 2**12
_TIGHT_SUM, _LOOSE_SUM = 0.025, 0.1  # the first allows for bfloat16, and for two decimals
_FEWEST_MARGINS = 16  # samples times classes; a few margins often lie in [0, 1] by chance
_FEWEST_LINES = 4
_FEWEST_SAMPLES = 8  # on the member axis; fewer could be members that disagree


def _spread(shape: tuple[int, ...], length: int) -> tuple[slice, ...]:
    """An index of a few entries from all over `shape`, each of which holds `length` values."""
    most, index = min(max(_SAMPLE_VALUES // length, _FEWEST_LINES), _SAMPLES), []
    for axes_left, size in zip(range(len(shape), 0, -1), shape, strict=True):
        count = min(size, math.ceil(most ** (1 / axes_left)))
        index.append(slice(0, count * (size // count), size // count))
        most = max(most // count, 1)
    return tuple(index)


def _sample(source: Source) -> Source:
    return source.select(_spread(source.leading, source.members * source.width))


def _floats(array: np.ndarray) -> np.ndarray:
    values = np.empty(array.shape, FLOAT32)
    copy_into(values, array)
    return values


def _present_rows(array: np.ndarray) -> np.ndarray:
    rows = _floats(array).reshape(-1, array.shape[-1])
    return rows[~np.isnan(rows).any(axis=1)]


def _some_lines(array: np.ndarray, axis: int) -> np.ndarray:
    lines = np.moveaxis(array, axis, -1)
    return _present_rows(lines[_spread(lines.shape[:-1], lines.shape[-1])])


def _are_supports(rows: np.ndarray) -> bool:
    """Values that are all alike, as an untrained model's are, could be anything."""
    return bool(rows.size and 0 <= rows.min() < rows.max() <= 1)


def _are_distributions(rows: np.ndarray, fewest: int) -> bool:
    return len(rows) >= fewest and _are_supports(rows) and bool(abs(rows.sum(axis=1) - 1).max() <= _TIGHT_SUM)


def _loose_share(rows: np.ndarray) -> float:
    """The share of rows that plainly do not sum to 1."""
    return np.count_nonzero(abs(rows.sum(axis=1) - 1) > _LOOSE_SUM) / max(len(rows), 1)


def _logits_are_probabilities(source: Source) -> str | None:
    if not source.input.endswith("logits"):
        return None
    rows = _present_rows(next(_sample(source).blocks())[1])
    if source.meaning == "logits":
        is_plain, step = _are_distributions(rows, 2), "softmax"
    else:
        is_plain, step = rows.size >= _FEWEST_MARGINS * source.members and _are_supports(rows), "sigmoid"
    if not is_plain:
        return None
    return (
        f'these values look like probabilities, but input="{source.input}" takes their {step} again, which flattens '
        f'them; pass input="{"binary" if source.is_binary else "probabilities"}"'
    )


def _is_unsaid_table(source: Source, form: Form) -> bool:
    is_unsaid = form.member_axis is None and form.class_axis is None
    return source.input == "binary" and isinstance(source.data, np.ndarray) and is_unsaid


def _members_are_classes(source: Source, form: Form) -> str | None:
    if not _is_unsaid_table(source, form):
        return None
    if not _are_distributions(_some_lines(source.arrays()[0], -2), _FEWEST_LINES):
        return None
    return (
        'input="binary" reads the last axis as members, but it sums to 1, as classes do; pass member_axis= and '
        "class_axis=-1, or only the positive class's column. If it is right, pass member_axis=-1"
    )


def _classes_are_elsewhere(source: Source, form: Form) -> str | None:
    if source.input != "probabilities" or form.class_axis is not None or source.class_names is not None:
        return None
    array = next((own for own in source.arrays() if any(own.strides[:-1])), source.arrays()[0])  # not a None
    if _loose_share(_some_lines(array, -1)) < 0.25:  # across confident members, many lines sum to 1 by chance
        return None
    for axis, size in enumerate(array.shape[:-1]):
        if not (1 < size <= _LONGEST_ROW and _are_distributions(_some_lines(array, axis), _FEWEST_LINES)):
            continue
        if isinstance(source.data, np.ndarray) and form.member_axis is not None:
            members = form.member_axis % array.ndim  # it has been moved to the last place but one
            axis = members if axis == array.ndim - 2 else axis + (axis >= members)
        also = ", and member_axis=" * (isinstance(source.data, np.ndarray) and form.member_axis is None)
        return (
            f"the values sum to 1 along axis {axis}, and not along the axis that is read as classes; pass "
            f"class_axis={axis}{also}. If it is right, pass class_axis=-1"
        )
    return None


def _may_be_members_first(source: Source, form: Form) -> bool:
    """By shape alone. Reading has already warned of more members than that."""
    is_unsaid = form.member_axis is None and isinstance(source.data, np.ndarray) and bool(source.leading)
    is_warned = source.members > max(MANY_MEMBERS, source.count)
    return is_unsaid and 2 <= source.leading[0] <= MANY_MEMBERS and source.members >= _FEWEST_SAMPLES and not is_warned


def _disagreement(labels: np.ndarray) -> float:
    """The share of pairs of rows that differ in a column."""
    count = len(labels)
    return np.count_nonzero(labels[:, None] != labels) / (labels.size * (count - 1))


def _agree_along_the_first_axis(array: np.ndarray, input: Input) -> bool:
    """Of (first, ..., members, values). Members mostly agree on a label, and samples do so only by chance."""
    width, middle = array.shape[-1], (size // 2 for size in array.shape[1:-2])
    most = min(max(_SAMPLE_VALUES // width // _FEWEST_SAMPLES, _FEWEST_SAMPLES), _SAMPLES)
    values = _floats(array[(slice(min(most // 2, _FEWEST_SAMPLES)), *middle, slice(most))])
    labels, kinds = values.argmax(axis=2), min(width, 10)
    if width == 1 or input == "multilabel_logits" or (input == "probabilities" and _loose_share(values[0]) > 0.5):
        labels, kinds = np.where(values.max(axis=2) > (0 if input.endswith("logits") else 0.5), labels, -1), 2
    first, across, others = _disagreement(labels), _disagreement(labels.T), min(len(labels) - 1, 4)
    # These bounds keep every small slice of some twenty real ensembles quiet, sorted by class or not.
    is_clear = (across - first) * math.sqrt(labels.shape[1] * others) > 2.3
    is_plain = is_clear and first < across * min(0.6, 0.2 * others) and across > 0.7 * (1 - 1 / kinds)
    return is_plain and bool((values[0] != values[1]).any()) and not np.isnan(values).any()


def _members_are_first(source: Source, form: Form) -> str | None:
    if not (_may_be_members_first(source, form) and _agree_along_the_first_axis(source.arrays()[0], source.input)):
        return None
    return (
        f"this reads as {source.members} members, but the rows agree along the first axis, and not along that one. "
        f"If the members are first, as after a stack, pass member_axis=0; if it is right, pass "
        f"member_axis={-1 if source.width == 1 and source.is_binary else -2}"
    )


def _labels_are_normalised(source: Source, form: Form, normaliser: str | None) -> str | None:
    if normaliser is None or source.input not in ("probabilities", "multilabel_logits"):
        return None
    if normaliser == ENTROPIES and source.input == "multilabel_logits":
        return None
    if _loose_share(_present_rows(next(_sample(source).checked_blocks(form.omit))[1])) <= 0.5:
        return None
    if normaliser == ENTROPIES:
        return (
            "uncertainty takes each row as a distribution, but most of these rows do not sum to 1; for multi-label "
            'probabilities pass an array with input="binary" and its member_axis, which gives a value per label'
        )
    if normaliser == PROBABILITIES:
        return (
            "probabilities are made to sum to 1 over the classes, but most of these rows do not sum to 1; for "
            "multi-label outputs call supports(), or use MultiLabel"
        )
    return (
        f"{normaliser} normalises its result, but most rows do not sum to 1. Pass normalize=False for "
        "multi-label outputs, or normalize=True if this is what you want"
    )


def doubt(source: Source, form: Form, normaliser: str | None = None) -> bool:
    """Returns whether it warned. `normaliser` names what normalises the result without having been asked to."""
    if not source.count:
        return False
    first, message = source.data if isinstance(source.data, np.ndarray) else source.data[0], None
    # Even a few long rows take a while to copy, and the first says enough.
    is_suspect = True
    if isinstance(first, np.ndarray) and source.width > _SHORT_ROW:
        glance = _glance(first, source, form, -1)
        is_suspect = glance is None or glance(first)
    if is_suspect:
        message = (
            _logits_are_probabilities(source)
            or _members_are_classes(source, form)
            or _classes_are_elsewhere(source, form)
        )
    message = message or _members_are_first(source, form) or _labels_are_normalised(source, form, normaliser)
    if message:
        warn(message)
    return bool(message)


def _first_line_sum(array: np.ndarray, axis: int) -> Callable[[np.ndarray], float]:
    """For arrays like this one. A short line adds up quickest in Python."""
    index: tuple = tuple(slice(None) if own == axis % array.ndim else 0 for own in range(array.ndim))
    if array.shape[axis] > _SHORT_ROW or array.dtype == BFLOAT16 or isinstance(array, np.ma.MaskedArray):
        return lambda later: float(_floats(later[index]).sum())
    return lambda later: sum(later[index].tolist())


def _starts_as_supports(array: np.ndarray, count: int) -> Glance:
    """Whether the first few values lie in [0, 1]."""
    if array.dtype == BFLOAT16 or isinstance(array, np.ma.MaskedArray):
        return lambda later: bool(abs(_floats(later.flat[:count]) - 0.5).max() <= 0.5)
    places = range(1, min(count, array.size))
    return lambda later: 0 <= later.item(0) <= 1 and all(0 <= later.item(k) <= 1 for k in places)


def _glance(array: np.ndarray, source: Source, form: Form, axis: int, is_normalised: bool = False) -> Glance | None:
    """A quick test of the first values, which most right calls pass. Rows lie along `axis`."""
    if source.meaning == "logits":
        starts, row = _starts_as_supports(array, 2), _first_line_sum(array, axis)
        return lambda later: starts(later) and abs(row(later) - 1) <= _TIGHT_SUM
    if source.input.endswith("logits"):
        is_enough = source.count * source.width >= _FEWEST_MARGINS
        return _starts_as_supports(array, _FEWEST_MARGINS) if is_enough else None
    if _is_unsaid_table(source, form) and source.count >= _FEWEST_LINES:
        row = _first_line_sum(array, axis)
        return lambda later: abs(row(later) - 1) <= _TIGHT_SUM
    if source.is_binary or not (is_normalised or form.class_axis is None):
        return None
    row = _first_line_sum(array, axis)
    if is_normalised or abs(row(array) - 1) <= _LOOSE_SUM:
        return lambda later: abs(row(later) - 1) > _LOOSE_SUM
    return None  # multi-label rows, which would never pass


def watch(array: np.ndarray, source: Source, form: Form, normaliser: str | None) -> Glance | None:
    """For later small arrays like this one, which drew no warning: a glance that says when to `doubt` again.

    `array` is the caller's whole array, or their first member.
    """
    is_whole = isinstance(source.data, np.ndarray)
    is_last_taken = is_whole and not source.is_binary and form.member_axis in (-1, array.ndim - 1)
    axis = (-2 if is_last_taken else -1) if form.class_axis is None else form.class_axis
    glance = _glance(array, source, form, axis, normaliser is not None) if array.ndim else None
    # With no fewer samples than members, the one verdict on this shape stands.
    if not _may_be_members_first(source, form) or source.leading[0] >= source.members:
        return glance
    shape, input, middle = source.arrays()[0].shape, source.input, (0,) * (len(source.leading) - 1)
    corner: tuple = (slice(2), *middle, slice(_FEWEST_SAMPLES))
    has_labels = source.width > 1 and array.dtype != BFLOAT16

    def is_suspect(later: np.ndarray) -> bool:
        if glance and glance(later):
            return True
        if has_labels:
            one, other = later[corner].argmax(axis=-1).tolist()
            if len(set(one)) == 1 or sum(map(operator.eq, one, other)) < _FEWEST_SAMPLES / 2:
                return False
        return _agree_along_the_first_axis(later.reshape(shape), input)

    return is_suspect
