"""Reports as text and as plain values, and the bars that show progress."""

from __future__ import annotations

import math
import sys
import textwrap
from typing import TYPE_CHECKING

import numpy as np

from fastfusion.errors import printable

if TYPE_CHECKING:
    from tqdm import tqdm

_WIDTH = 100
_QUIET_SECONDS = 2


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


def plain(value: object) -> object:
    """Arrays and tuples as lists, and NaN as None, so that JSON can hold them. Other names become text."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    if isinstance(value, float) and math.isnan(value):
        return None
    return value if isinstance(value, str | int | float | None) else str(value)


def progress_bar(total: int, doing: str, unit: str, progress: bool | None) -> tqdm:
    """With `progress` None, it appears on a terminal or in a notebook, once the work has taken two seconds."""
    from tqdm import tqdm

    is_watched = "ipykernel" in sys.modules or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())
    is_shown, delay = (is_watched, _QUIET_SECONDS) if progress is None else (progress, 0)
    return tqdm(desc=doing, total=total, unit=unit, delay=delay, leave=False, miniters=1, disable=not is_shown)
