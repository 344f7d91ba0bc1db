"""Laying out the reports that print."""

from __future__ import annotations

import textwrap
from collections.abc import Hashable, Sequence

_WIDTH = 100


def printable(name: Hashable) -> str:
    """Control characters would move a terminal's cursor, or start a line that looks like ours."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(name))


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column to the left, and the others to the right."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows]


def wrapped(paragraph: str) -> str:
    return textwrap.fill(printable(paragraph), _WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def percent(share: float) -> str:
    """Never shows a share that is there as 0.0%."""
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def decimal(value: float, form: str) -> str:
    """Without the minus sign of a value that rounds to 0."""
    return format(float(format(value, form)) + 0, form)
