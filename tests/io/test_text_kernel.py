"""The kernel that splits text, against Python's csv module and float."""

import csv
import io
from decimal import Decimal, localcontext

import numpy as np
import pytest

from fastfusion.engine.text import AS_TEXT, SKIPPED, split_text


def numbers_of(cells):
    """The numbers that the kernel settles, with None for those that it leaves as text."""
    found = split_text("\n".join(cells).encode(), ";", np.array([0]))
    left = set(found.places.tolist())
    return [None if k in left else value for k, value in enumerate(found.numbers[:, 0].tolist())]


@pytest.mark.parametrize("spelling", ["{!r}", "{:.18e}", "{:.8f}", "{:.9G}", "{:.17g}"])
def test_numbers_are_those_of_float_to_the_bit(spelling):
    random = np.random.default_rng(0)
    scales = 10.0 ** random.integers(-9 if "f" in spelling else -200, 9, 20_000)
    cells = list(map(spelling.format, np.r_[random.random(20_000), random.normal(size=20_000) * scales].tolist()))
    assert list(map(repr, numbers_of(cells))) == [repr(float(cell)) for cell in cells]


def test_numbers_beside_the_middle_of_two_doubles_are_right_or_left_as_text():
    lows = np.r_[np.random.default_rng(1).random(5000), 2.0**53 + 2 * np.arange(50)].tolist()
    with localcontext() as context:
        context.prec = 200
        cells = [f"{(Decimal(low) + Decimal(np.nextafter(low, np.inf))) / 2:.18e}" for low in lows]
    found = numbers_of(cells)
    assert all(value in (None, float(cell)) for value, cell in zip(found, cells, strict=True))
    assert found[-50:] == [None] * 50 and found.count(None) < 100


def test_what_is_no_plain_number_is_left_as_text():
    odd = [
        "",
        "-",
        ".",
        "e5",
        "1e",
        "1e+",
        "1e400",
        "1e-320",
        "1" * 20,
        "0." + "3" * 25,
        "1.2.3",
        "5%",
        "NA",
        "1_0",
        "1 ",
    ]
    assert numbers_of(odd) == [None] * len(odd)
    assert numbers_of([".5", "5.", "-0,25", " 7", "1E+2", "0." + "0" * 30 + "1"]) == [0.5, 5, -0.25, 7, 100, 1e-31]


@pytest.mark.parametrize("seed", range(5))
def test_any_text_is_split_as_by_the_csv_module_or_is_declined(seed):
    random, accepted = np.random.default_rng(seed), 0
    pieces = ["1", "0.5", "x", " ", ",", ",", ",", '"', '""', '"a,b"', "\n", "\r\n", "\r", "é", "-", "e"]
    for _ in range(4000):
        text = "".join(random.choice(pieces, random.integers(1, 9))).encode()
        if (found := split_text(text, ",", np.array([AS_TEXT, 0, SKIPPED]))) is None:
            continue
        rows = [row for row in csv.reader(io.StringIO(text.decode(), newline="")) if row]
        assert len(rows) == len(found.numbers) and all(len(row) == 3 for row in rows)
        texts = {place: text[a:b].decode().replace('""', '"') for place, (a, b) in zip(*found[-2:], strict=True)}
        for k, row in enumerate(rows):
            assert texts[3 * k] == row[0] and found.is_empty[k] <= (not "".join(row).strip())
            assert texts[3 * k + 1] == row[1] if 3 * k + 1 in texts else found.numbers[k, 0] == float(row[1])
        accepted += len(rows)
    assert accepted > 100
