"""Laying out the reports that print."""

from __future__ import annotations

import textwrap

from fastfusion.errors import printable

_WIDTH = 100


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
