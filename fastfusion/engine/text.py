"""Split regular delimited text into cells, and read its plain numbers exactly.

The kernel settles only the easy cases, which is nearly all of them. Any other cell comes back as text, and a block with
an irregular row comes back as None. Its twin is Python's `csv` module with `float`.
"""

from __future__ import annotations

import functools
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from fastfusion.engine.numba_internals import Lowering, Typing
from fastfusion.engine.runtime.compiler import Entry, inlined, pasted
from fastfusion.engine.simd.memory import as_doubles, as_words

AS_TEXT, SKIPPED = -1, -2  # what to do with a column that holds no numbers
_NEWLINE, _RETURN, _SPACE, _QUOTE, _PLUS, _COMMA, _MINUS, _POINT, _ZERO, _E = b'\n\r "+,-.0e'
_LARGEST_POWER = 250  # Within this, no partial product overflows or loses digits to underflow.
_EACH_BYTE = 0x0101010101010101
_MOST_DIGITS = 19  # that 64 bits hold


class Cells(NamedTuple):
    numbers: np.ndarray  # (rows, slots); undefined where the cell is among the texts
    lines: np.ndarray  # the line of each row
    is_empty: np.ndarray  # whether the row has nothing but separators and spaces
    line_count: int
    places: np.ndarray  # of each text, as row * width + column
    bounds: np.ndarray  # (texts, 2): where each starts and ends, without its outer quotes


@functools.cache
def _powers_of_ten() -> np.ndarray:
    """Each as the nearest double and what that leaves over."""
    powers = (Fraction(10) ** exponent for exponent in range(-_LARGEST_POWER, _LARGEST_POWER + 1))
    return np.array([(float(power), float(power - Fraction(float(power)))) for power in powers])


@intrinsic
def _as_bytes(_: Typing, address: types.Type) -> Lowering:
    pointer = types.CPointer(types.uint8)
    return pointer(address), lambda context, builder, _, at: builder.inttoptr(at[0], context.get_value_type(pointer))


@inlined
def _byte(at: int) -> int:
    return int(np.int64(_as_bytes(at)[0]))


@inlined
def _with_digits(at: int, mantissa: np.uint64) -> tuple[int, np.uint64]:
    while _ZERO <= _byte(at) <= _ZERO + 9:
        at, mantissa = at + 1, mantissa * np.uint64(10) + np.uint64(_byte(at) - _ZERO)
    return at, mantissa


@inlined
def _with_eight_digits(at: int, end: int, mantissa: np.uint64) -> tuple[int, np.uint64]:
    """Only if there are so many. Neighbours are merged into pairs, then into fours, and then into one number."""
    digits = as_words(at)[0] ^ _ZERO * _EACH_BYTE if at + 8 <= end else -1
    if (digits | (digits + 6 * _EACH_BYTE)) >> 4 & 0x0F * _EACH_BYTE:
        return at, mantissa
    pairs = (digits * 10 + (digits >> 8)) & 0x00FF00FF00FF00FF
    fours = (pairs * 100 + (pairs >> 16)) & 0x0000FFFF0000FFFF
    return at + 8, mantissa * np.uint64(10**8) + np.uint64((fours & 0xFFFF) * 10_000 + (fours >> 32))


@inlined
def _upper_half(value: float) -> float:
    """The leading 26 bits, so that the product of two halves is exact."""
    scaled = value * (2.0**27 + 1)
    return scaled - (scaled - value)


@pasted
def _rounded_product(mantissa: np.uint64, power: float, power_rest: float) -> float:
    """It is worked out to about 100 bits. NaN if that lies too near the middle of two doubles to choose."""
    factor = np.float64(mantissa)
    factor_rest = np.float64(np.int64(mantissa - np.uint64(factor)))
    a, b, product = _upper_half(factor), _upper_half(power), factor * power
    error = ((a * b - product) + a * (power - b) + (factor - a) * b) + (factor - a) * (power - b)
    error += factor * power_rest + factor_rest * power
    low, high = product + (error - product * 2.0**-98), product + (error + product * 2.0**-98)
    return low if low == high else np.nan


@pasted
def _number(at: int, end: int, point: int, tens: int) -> tuple[int, float]:
    """Where the number at `at` ends, and its value, which is NaN if it is not plain. `tens` points at the power 0."""
    at += _byte(at) == _SPACE  # as in "0.25, 0.75"
    is_negative = _byte(at) == _MINUS
    start = at + is_negative
    at, mantissa = _with_digits(start, np.uint64(0))
    digits, exponent = at - start, 0
    if _byte(at) == _POINT or _byte(at) == point:
        first = at + 1
        at, mantissa = _with_eight_digits(first, end, mantissa)
        at, mantissa = _with_eight_digits(at, end, mantissa)
        at, mantissa = _with_digits(at, mantissa)
        digits, exponent = digits + at - first, first - at
    while digits > _MOST_DIGITS and (_byte(start) == _ZERO or _byte(start) == _POINT or _byte(start) == point):
        start, digits = start + 1, digits - (_byte(start) == _ZERO)
    if _byte(at) | 0x20 == _E:
        sign = _byte(at + 1)
        first = at + 1 + (sign == _MINUS) + (sign == _PLUS)
        at, written = _with_digits(first, np.uint64(0))
        exponent += -int(np.int64(written)) if sign == _MINUS else int(np.int64(written))
        digits *= 0 < at - first <= 3
    if 0 < digits <= 15 and -22 <= exponent <= 0:  # Both numbers are exact, so one division rounds rightly.
        value = np.int64(mantissa) / as_doubles(tens)[-2 * exponent]
    elif 0 < digits <= _MOST_DIGITS and abs(exponent) <= _LARGEST_POWER:
        value = _rounded_product(mantissa, as_doubles(tens)[2 * exponent], as_doubles(tens)[2 * exponent + 1])
    else:
        value = np.nan
    return at, -value if is_negative else value


@inlined
def _ends_line(at: int) -> bool:
    return _byte(at) == _NEWLINE or _byte(at) == _RETURN


@inlined
def _next_line(at: int) -> int:
    return at + 1 + (_byte(at) == _RETURN and _byte(at + 1) == _NEWLINE)


@pasted
def _is_blank(at: int, end: int) -> bool:
    while at < end and _byte(at) == _SPACE:
        at += 1
    return at == end


@pasted
def _text_end(at: int, delimiter: int) -> int:
    """The end of a cell with its quotes, or 0 if it has a stray quote or runs over several lines."""
    is_quoted = is_open = _byte(at) == _QUOTE
    at += is_quoted
    while not _ends_line(at) and (is_open or _byte(at) != delimiter):
        if (_byte(at) == _QUOTE) != is_quoted and not is_open:
            return 0
        is_open ^= _byte(at) == _QUOTE
        at += 1
    return 0 if is_open else at


def _split(
    text: int, size: int, delimiter: int, width: int, slots: int, slot_count: int, tens: int, most_rows: int, out: int
) -> int:
    """Returns the number of rows, or -1. `out` holds the addresses of the results, and gets the other two counts."""
    results = as_words(out)
    numbers, rows = as_doubles(results[0]), as_words(results[1])
    places, bounds = as_words(results[2]), as_words(results[3])
    at, row, line, count, point = text, 0, 0, 0, _POINT if delimiter == _COMMA else _COMMA
    while at < text + size:
        if width > 1 and _ends_line(at):  # In a table of one column, an empty line is an empty cell.
            at, line = _next_line(at), line + 1
            continue
        if row == most_rows:
            return -1
        is_empty = True
        for column in range(width):
            while delimiter == _SPACE and _byte(at) == _SPACE:
                at += 1
            slot, start, value = as_words(slots)[column], at, np.nan
            if slot >= 0:
                at, value = _number(at, text + size, point, tens)
                numbers[row * slot_count + slot] = value
            if np.isnan(value) or not (_byte(at) == delimiter or _ends_line(at)):
                at = _text_end(start, delimiter)
                if at == 0:
                    return -1
                is_quoted = _byte(start) == _QUOTE
                places[count] = row * width + column
                bounds[2 * count], bounds[2 * count + 1] = start + is_quoted - text, at - is_quoted - text
                count += slot != SKIPPED
                # Alone on its line, "" is how pandas writes a missing score.
                is_empty = is_empty and _is_blank(start + is_quoted, at - is_quoted) and not (is_quoted and width == 1)
            else:
                is_empty = False
            if column < width - 1:
                if _byte(at) != delimiter:
                    return -1
                at += 1
        while delimiter == _SPACE and _byte(at) == _SPACE:
            at += 1
        if not _ends_line(at):
            return -1
        at = _next_line(at)
        rows[2 * row], rows[2 * row + 1] = line, is_empty
        row, line = row + 1, line + 1
    results[0], results[1] = line, count
    return row


_split_entry = Entry(_split, nogil=True)


def split_text(text: bytes, delimiter: str, slots: np.ndarray) -> Cells | None:
    """`slots` gives each column its place among the numbers, or else `AS_TEXT` or `SKIPPED`."""
    # Every scan stops at a line's end, so the kernel never reads past a text that has one last.
    values = np.frombuffer(text if text.endswith(b"\n") else text + b"\n", np.uint8)
    width, line_end = len(slots), _NEWLINE if b"\n" in text else _RETURN
    most_rows = min(int(np.count_nonzero(values == line_end)), len(text) // width) + 1
    numbers, rows = np.empty((most_rows, max(slots.max() + 1, 0))), np.empty((most_rows, 2), np.int64)
    # Few cells are text, and pages that are never written cost nothing.
    places, bounds = np.empty(most_rows * width + 1, np.int64), np.empty((most_rows * width + 1, 2), np.int64)
    out = np.array([array.ctypes.data for array in (numbers, rows, places, bounds)], np.int64)
    tables = slots.ctypes.data, numbers.shape[1], _powers_of_ten()[_LARGEST_POWER].ctypes.data
    count = _split_entry.function()(
        values.ctypes.data, len(text), ord(delimiter), width, *tables, most_rows, out.ctypes.data
    )
    if count < 0:
        return None
    return Cells(numbers[:count], rows[:count, 0], rows[:count, 1] > 0, int(out[0]), places[: out[1]], bounds[: out[1]])
