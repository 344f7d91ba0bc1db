"""Refusing input whose values refute the scale or the axes that it is read with.

Each way of misreading gives a `Suspicion`: a few of the values, a test from `evidence.py`, and a message. The
functions, models, scorers, Dask chunks and the command line are all judged by this one list.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fastfusion.errors import ImplausibleInput
from fastfusion.inputs import evidence
from fastfusion.inputs.arrays import FLOAT32, copy_into
from fastfusion.inputs.forms import MANY_MEMBERS, Form
from fastfusion.inputs.source import Source

_FEWEST_LINES = 8  # that must sum to 1 before an axis is taken for the classes
_MOST_CLASSES = 2**12  # on an axis other than the last
_FEWEST_SAMPLES = 8  # on the axis that is read as members; fewer could be members that disagree
_MOST_SAMPLES = 256  # that are looked at for agreement


class Pattern(IntEnum):
    SUM_TO_ONE = 0
    CROWD_THE_ENDS = 1
    AGREE_DOWN = 2
    STRAY_FROM_ONE = 3


class Suspicion(NamedTuple):
    pattern: Pattern
    windows: list[np.ndarray]  # for each of the caller's arrays, a view (groups, rows, values)
    message: str  # "{member}" stands for the member whose group shows the pattern
    is_pooled: bool = False  # whether all groups are judged as one
    fewest_rows: int = 1


def _thinned(array: np.ndarray, axes: list[int], most: list[int | None]) -> np.ndarray:
    """A view with only these axes, in this order, and at most so many entries from all along each."""
    index: list[int | slice] = [size // 2 for size in array.shape]
    for axis, limit in zip(axes, most, strict=True):
        size = array.shape[axis]
        step = max(size // (limit or size), 1)
        index[axis] = slice(0, step * (limit or size), step)
    return array[tuple(index)].transpose([sorted(axes).index(axis) for axis in axes])


def _longest(shape: tuple[int, ...], but: tuple[int, ...] = ()) -> int:
    return max((axis for axis in range(len(shape)) if axis not in but), key=shape.__getitem__)


def _floats(window: np.ndarray) -> np.ndarray:
    values = np.empty(window.shape, FLOAT32)
    copy_into(values, window)
    return values


def _member_rows(source: Source, values: int, most_columns: int | None = None) -> list[np.ndarray]:
    """Windows (members, samples, columns), with about so many values of each member."""
    rows = max(values // min(source.width, most_columns or source.width), 2)
    if not source.is_stacked and len(source.arrays()) < source.members:  # such as frames, which must be copied
        step = max(source.leading[0] // rows, 1)
        source = source.select((slice(0, step * rows, step),))
    arrays = [(array if source.is_stacked else array[..., None, :])[None] for array in source.arrays()]
    last = arrays[0].ndim - 1
    axes = [last - 1, _longest(arrays[0].shape[:-2]), last]
    return [_thinned(array, axes, [None, rows, most_columns]) for array in arrays]


def _as_rows(windows: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([_floats(window) for window in windows]).reshape(-1, windows[0].shape[2])


def _logits_are_probabilities(source: Source) -> Suspicion:
    """A member that gives few values cannot be judged alone, so then all of them are judged together."""
    is_pooled, kind = source.count * source.width < evidence.FEWEST_VALUES, source.kind
    is_softmax = source.meaning == "logits"
    plain = "binary" if kind.is_binary else "probabilities" if kind.is_exclusive else "multilabel"
    whose = "these values" if is_pooled else "the values of {member}"
    message = (
        f'{whose} look like probabilities, but input="{source.input}" takes their '
        f"{'softmax' if is_softmax else 'sigmoid'} again, which flattens them. If all members give probabilities, "
        f'pass input="{plain}"; if only some do, take their {"logarithm" if is_softmax else "logit"} first; if '
        "these are logits, pass sanity_check=False"
    )
    if is_softmax:
        return Suspicion(Pattern.SUM_TO_ONE, _member_rows(source, 128), message, is_pooled)
    return Suspicion(Pattern.CROWD_THE_ENDS, _member_rows(source, 256, 32), message, is_pooled)


def _columns_are_classes(source: Source) -> Iterator[Suspicion]:
    """In a table of binary scores, neighbouring columns that sum to 1 are one member's classes."""
    table, columns = _member_rows(source, 32), source.members
    scores = table[0][..., 0] if len(table) == 1 else _as_rows(table).reshape(columns, -1)
    for size in (2, *(size for size in range(3, min(columns, _MOST_CLASSES) + 1) if columns % size == 0)):
        message = (
            f'input="binary" reads each column as a member, but the {size} columns from {{member}} on sum to 1, as '
            "one member's classes do. Pass only each member's positive class, or give the classes an axis of their "
            "own and pass member_axis= and class_axis=-1. If it is right, pass member_axis=-1"
        )
        # Every pair of neighbours is a group. Of longer runs, only the first is.
        shape = columns - 1 if size == 2 else 1, scores.shape[1], size
        runs = as_strided(scores, shape, (*scores.strides, scores.strides[0]))
        yield Suspicion(Pattern.SUM_TO_ONE, [runs], message, fewest_rows=_FEWEST_LINES)


def _rows_are_whole_profiles(source: Source) -> Iterator[Suspicion]:
    """A table with every member's columns side by side would be read as a single profile."""
    table = _thinned(source.arrays()[0], [0, 1], [32, None])
    for size in (size for size in range(2, min(source.width // 2, 100) + 1) if source.width % size == 0):
        message = (
            f"this table reads as one sample with {source.members} members, but every {size} columns sum to 1, as one "
            f"member's classes do; pass profiles.reshape(len(profiles), -1, {size}). If it is right, pass member_axis=0"
        )
        blocks = table.reshape(len(table), -1, size).swapaxes(0, 1)[:8]
        yield Suspicion(Pattern.SUM_TO_ONE, [blocks], message, True, 2 * _FEWEST_LINES)


def _classes_are_elsewhere(source: Source, form: Form) -> Iterator[Suspicion]:
    arrays = [array[None, None] for array in source.arrays()]  # so that there are always two other axes
    shape = arrays[0].shape
    is_stated = source.is_stacked and form.member_axis is not None
    for axis in range(2, len(shape) - (2 if is_stated else 1)):
        if not 1 < shape[axis] <= _MOST_CLASSES or (form.shape is not None and shape[axis] != source.classes):
            continue

        given = axis - 2
        if form.member_axis is not None and is_stated and given >= form.member_axis % (len(shape) - 2):
            given += 1  # In the caller's array, the members' axis comes before this one.
        also = ", and member_axis=" if source.is_stacked and not is_stated else ""
        message = (
            f"the values sum to 1 along axis {given}, and not along the axis that is read as classes; pass "
            f"class_axis={given}{also}. If it is right, pass class_axis=-1"
        )
        first = _longest(shape, but=(axis,))
        axes = [_longest(shape, but=(axis, first)), first, axis]
        windows = [_thinned(array, axes, [4 if shape[axis] < 64 else 2, 16, None]) for array in arrays]
        yield Suspicion(Pattern.SUM_TO_ONE, windows, message, True, _FEWEST_LINES)


def may_be_members_first(shape: tuple[int, ...], form: Form) -> bool:
    """By its shape (..., L, values) alone, whether an array could have the members on its first axis."""
    is_open = form.member_axis is None and len(shape) > 2 and (form.shape is None or shape[0] == shape[-2])
    return is_open and 2 <= shape[0] <= min(MANY_MEMBERS, shape[-2]) and shape[-2] >= _FEWEST_SAMPLES


def _members_are_first(source: Source) -> Suspicion:
    array = source.arrays()[0]
    most = min(max(2**14 // source.width, 16), _MOST_SAMPLES)
    message = (
        f"this reads as {source.members} members, but the rows agree along the first axis, and not along that one. "
        "If the members are first, as after a stack, pass member_axis=0; if it is right, pass "
        f"member_axis={-1 if source.is_binary else -2}"
    )
    window = _thinned(array, [0, array.ndim - 2, array.ndim - 1], [8, most, None])
    return Suspicion(Pattern.AGREE_DOWN, [window], message, is_pooled=True)


def _table_holds_scores(source: Source) -> Suspicion:
    table = _thinned(source.arrays()[0], [1, 0], [8, _MOST_SAMPLES])
    message = (
        f"this table reads as one sample with {source.members} members, but its columns agree, as members do. For "
        'positive-class scores pass input="binary"; if it is right, pass member_axis=0'
    )
    return Suspicion(Pattern.AGREE_DOWN, [table[..., None]], message, is_pooled=True)


def _is_class_axis_open(source: Source, form: Form) -> bool:
    return source.kind.is_distribution and form.class_axis is None and source.class_names is None


def suspicions(source: Source, form: Form) -> Iterator[Suspicion]:
    """The misreadings that are possible for input of this shape. An axis that the caller stated is believed."""
    if not (form.sanity_check and source.count):
        return
    kind, are_axes_open = source.kind, form.member_axis is None and form.class_axis is None
    if kind.is_logits:
        yield _logits_are_probabilities(source)
    elif kind.is_binary:
        is_table = source.is_stacked or source.is_table
        if is_table and are_axes_open and source.members > 1 and source.count >= _FEWEST_LINES:
            yield from _columns_are_classes(source)
    elif _is_class_axis_open(source, form):
        yield from _classes_are_elsewhere(source, form)
        if source.is_stacked and not source.leading and are_axes_open and form.shape is None:
            yield from _rows_are_whole_profiles(source)
            if source.members > MANY_MEMBERS >= source.width > 1:
                yield _table_holds_scores(source)
    if source.is_stacked and may_be_members_first((*source.leading, source.members, source.width), form):
        yield _members_are_first(source)


def _as_distributions(values: np.ndarray, source: Source) -> np.ndarray:
    """Supports in which the largest entry is the label. For multi-label input, the last entry stands for none."""
    with np.errstate(all="ignore"):
        if source.meaning == "logits":
            powers = np.exp(values - values.max(axis=2, keepdims=True))
            return powers / powers.sum(axis=2, keepdims=True)
        supports = 1 / (1 + np.exp(-values)) if source.kind.is_logits else values
        if values.shape[2] > 1 and evidence.stray_share(supports[0]) < 0.5:
            return supports
        return np.concatenate([supports, 1 - supports.max(axis=2, keepdims=True)], axis=2)


def _group_with_pattern(suspicion: Suspicion, source: Source) -> int | None:
    if suspicion.pattern == Pattern.AGREE_DOWN:
        supports = _as_distributions(_floats(suspicion.windows[0]), source)
        first = source.leading[0] if source.leading else source.width
        return 0 if evidence.agree_down_the_first_axis(supports, first, source.members) else None
    rows = _as_rows(suspicion.windows)
    groups = rows[None] if suspicion.is_pooled else rows.reshape(-1, *suspicion.windows[0].shape[1:])
    is_sum = suspicion.pattern == Pattern.SUM_TO_ONE
    with np.errstate(all="ignore"):  # most groups are ruled out here, all at once
        is_ruled_out = ((groups < 0) | (groups > 1)).any(axis=(1, 2))
        if is_sum:
            is_ruled_out |= (abs(groups.sum(axis=2) - 1) > evidence.ROUNDED_SUM).any(axis=1)
    for k in np.flatnonzero(~is_ruled_out).tolist():
        if evidence.sum_to_one(groups[k], suspicion.fewest_rows) if is_sum else evidence.crowd_the_ends(groups[k]):
            return k
    return None


def implausibility(source: Source, form: Form) -> str | None:
    """What the values show to be wrong with the way that they are read, if anything."""
    if form.sanity_check and _is_class_axis_open(source, form) and stray_share(source) < 0.25:
        form = form._replace(class_axis=-1)  # rows that sum to 1 settle it
    for suspicion in suspicions(source, form):
        if (group := _group_with_pattern(suspicion, source)) is not None:
            return suspicion.message.format(member=source.name_member(group))
    return None


def refuse_implausible(source: Source, form: Form) -> None:
    """A source that has passed once is not judged again, and neither are the samples that are taken from it."""
    if not source.is_judged and (message := implausibility(source, form)):
        raise ImplausibleInput(message)
    source.is_judged = True


def refuse_label_maps(source: Source, form: Form) -> None:
    """For a vote among the classes. Masks of 0 and 1 are valid supports, but their last axis holds no classes."""
    is_open = form.sanity_check and form.class_axis is None and form.shape is None and not form.multi_label
    arrays = source.arrays()
    if not (is_open and source.meaning == "probabilities" and source.class_names is None and source.count):
        return
    if all(array.dtype.kind in "iub" for array in arrays) and source.count * source.width >= 256:
        rows = _as_rows(_member_rows(source, 2**12))
        if source.width >= _FEWEST_SAMPLES and rows.max() == 1 and np.mean(rows.sum(axis=1) == 1) < 0.25:
            raise ImplausibleInput(
                "these whole numbers look like maps of the labels 0 and 1, since few rows are one-hot; pass "
                'input="binary" for a vote at each position. If the last axis does hold classes, pass class_axis=-1'
            )


def first_row(source: Source) -> Suspicion:
    """For a look at whether rows have stopped summing to 1, which deserves a hint and is never refused."""
    return Suspicion(Pattern.STRAY_FROM_ONE, [window[:1, :1] for window in _member_rows(source, 1)], "")


def stray_share(source: Source) -> float:
    """The share of a few rows that plainly do not sum to 1."""
    return evidence.stray_share(_as_rows(_member_rows(source, 128))) if source.count else 0
