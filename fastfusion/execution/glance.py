"""The compiled first look that a shortcut takes at each `Suspicion`, in a few nanoseconds.

It only decides whether the call must go the long way, where `inputs/evidence.py` gives the verdict. So it may be
too wary, at a cost in time, but it lets through no sums or ends that the verdict would refuse.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numba import types

from fastfusion.engine.runtime.compiler import JIT_DISABLED, Kernel, Variant, inlined
from fastfusion.engine.runtime.tasks import address_of
from fastfusion.engine.simd.memory import (
    LanesPointer,
    as_bfloat16,
    as_doubles,
    as_float16,
    as_scalars,
    as_words,
    keep_loops_rolled,
    load_one,
    read_record,
)
from fastfusion.input_kinds import InputKind
from fastfusion.inputs.arrays import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from fastfusion.inputs.evidence import END_ZONE, EXACT_SUM, FEWEST_VALUES, LOOSE_SUM, ROUNDED_SUM
from fastfusion.inputs.plausibility import Pattern, Suspicion

_STORAGE = FLOAT32, FLOAT64, FLOAT16, BFLOAT16
_SLACK, _TINY = 2e-5, 1e-45  # the verdict sees the values, and adds them, in float32
_LABEL_COLUMNS = 16


class Window(NamedTuple):
    """A suspicion, with its view as an offset and steps in bytes, which serve for every array of a call."""

    look: int  # the address of its pattern's function; this and the next are what `entries.any_suspicion` reads
    words: int
    is_pooled: int
    fewest_rows: int
    midpoint_halves: int  # twice the value above which a single score or margin means the positive class
    storage: int
    offset: int
    groups: int
    rows: int
    columns: int
    group_step: int
    row_step: int
    column_step: int


def _look(function: Callable[..., int]) -> Kernel:
    """Declare `function(like, window, arrays, count)`, which says whether the window may show its pattern.

    `arrays` points at the data pointers of `count` arrays. `like` only gives a type.
    """
    return Kernel(function, lambda pointer: (pointer, *[types.int64] * 3))


@inlined
def _value(like: LanesPointer, window: Window, row: int, column: int) -> float:
    address = row + column * window.column_step
    if window.storage == 0:
        return np.float64(as_scalars(address, like)[0])
    if window.storage == 1:
        return as_doubles(address)[0]
    if window.storage == 2:
        return np.float64(load_one(as_float16(address, like)))
    return np.float64(load_one(as_bfloat16(address, like)))


@inlined
def _row(window: Window, arrays: int, array: int, group: int, row: int) -> int:
    return as_words(arrays)[array] + window.offset + group * window.group_step + row * window.row_step


@_look
def _sum_to_one(like: LanesPointer, address: int, arrays: int, count: int) -> int:
    keep_loops_rolled()
    window, telling, worst, least, greatest = read_record(Window, address), 0, 0.0, 1.0, 0.0
    for array in range(count):
        for group in range(window.groups):
            for number in range(window.rows):
                row, total, low, high, positive = _row(window, arrays, array, group, number), 0.0, 1.0, 0.0, 0
                for column in range(window.columns):
                    value = _value(like, window, row, column)
                    total = 2.0 if value < -_TINY else total + value
                    if not total <= 1 + ROUNDED_SUM + _SLACK:
                        break
                    low, high, positive = min(low, value), max(high, value), positive + (value > 0)
                if total == total:  # or else the member is absent
                    worst = max(worst, abs(total - 1) - _SLACK)
                    least, greatest = min(least, low), max(greatest, high)
                    telling += low < high and positive > 1
                if worst > ROUNDED_SUM:
                    break
            if window.is_pooled and worst > ROUNDED_SUM:
                return False
            if not window.is_pooled or (array == count - 1 and group == window.groups - 1):
                is_enough = telling >= window.fewest_rows and telling * window.columns >= FEWEST_VALUES
                if is_enough and worst <= min(max((greatest - least) * 0.1, EXACT_SUM), ROUNDED_SUM):
                    return True
                telling, worst, least, greatest = 0, 0.0, 1.0, 0.0
    return False


@_look
def _crowd_the_ends(like: LanesPointer, address: int, arrays: int, count: int) -> int:
    """The ends are taken as wide as the verdict ever takes them."""
    keep_loops_rolled()
    window, seen, near, low, high = read_record(Window, address), 0, 0, 1.0, 0.0
    for array in range(count):
        for group in range(window.groups):
            for number in range(window.rows):
                row = _row(window, arrays, array, group, number)
                for column in range(window.columns):
                    value = _value(like, window, row, column)
                    if value == value:
                        seen, low, high = seen + 1, min(low, value), max(high, value)
                        near += 0 < value < END_ZONE + _SLACK or 1 - END_ZONE - _SLACK < value < 1
                if low < -_TINY or high > 1 + _SLACK:
                    near = -1
                    break
            if window.is_pooled and near < 0:
                return False
            if not window.is_pooled or (array == count - 1 and group == window.groups - 1):
                excess = near - 2 * END_ZONE * seen
                is_spread = low < END_ZONE * high + _SLACK or 1 - high < END_ZONE * (1 - low) + _SLACK
                if excess > 0 and excess * excess > 9 * seen and is_spread:
                    return True
                seen, near, low, high = 0, 0, 1.0, 0.0
    return False


@inlined
def _label(like: LanesPointer, window: Window, row: int) -> int:
    label, top = -1, window.midpoint_halves / 2 if window.columns == 1 else -np.inf
    for column in range(min(window.columns, _LABEL_COLUMNS)):
        value = _value(like, window, row, column)
        if value > top:
            label, top = column, value
    return label


@_look
def _agree_down(like: LanesPointer, address: int, arrays: int, _: int) -> int:
    """A running score of labels that agree down the first axis and not across. Right input soon runs it out."""
    keep_loops_rolled()
    window, score, group, row = read_record(Window, address), 9, 0, 0
    for _step in range(64):
        here, is_shared = _label(like, window, _row(window, arrays, 0, group, row)), True
        for quarter in range(1, 4):
            other = row + quarter * window.rows // 4
            if other >= window.rows:
                other -= window.rows
            is_shared = is_shared and here == _label(like, window, _row(window, arrays, 0, group, other))
        is_same_below = not is_shared and here == _label(like, window, _row(window, arrays, 0, group + 1, row))
        score += 2 if is_same_below else -3
        group = group + 1 if group + 2 < window.groups else 0
        row = row + 7 if row + 7 < window.rows else row + 7 - window.rows
        if not 0 < score < 25:
            break
    return score > 0


@_look
def _stray_from_one(like: LanesPointer, address: int, arrays: int, _: int) -> int:
    keep_loops_rolled()
    window, total = read_record(Window, address), 0.0
    for column in range(window.columns):
        total += _value(like, window, _row(window, arrays, 0, 0, 0), column)
    return abs(total - 1) > LOOSE_SUM


_LOOKS = {
    Pattern.SUM_TO_ONE: _sum_to_one,
    Pattern.CROWD_THE_ENDS: _crowd_the_ends,
    Pattern.AGREE_DOWN: _agree_down,
    Pattern.STRAY_FROM_ONE: _stray_from_one,
}


def kernels_for(kind: InputKind) -> list[Variant]:
    """Those that input of this kind can need, whatever its shape."""
    has_sigmoids = kind.link == "sigmoid"
    return [look.variant(FLOAT32) for look in _LOOKS.values() if has_sigmoids or look is not _crowd_the_ends]


def window_records(suspicions: Sequence[Suspicion], first: np.ndarray, are_logits: bool) -> np.ndarray:
    """A `Window` for each, and then 0. `first` is the first of the call's arrays."""
    words: list[int] = []
    for pattern, (view, *_), _, is_pooled, fewest_rows in suspicions:
        look = 0 if JIT_DISABLED else _LOOKS[pattern].address(FLOAT32)
        place = _STORAGE.index(view.dtype), address_of(view) - address_of(first), *view.shape, *view.strides
        words += Window(look, len(Window._fields), is_pooled, fewest_rows, not are_logits, *place)
    return np.array([*words, 0], np.int64)
