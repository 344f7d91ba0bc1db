"""What the text of one cell or column name means."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Sequence

# A dash is not among them: spreadsheets also write it for zero.
MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "\\n", "?", "."})
NO_LABEL = frozenset({"", "na", "nan", "n/a", "#n/a", "<na>", "null"})

_WHOLE_WITH_POINT = re.compile(r"[-+]?\d+(\.0*|(\.0*)?e[-+]\d+)")
_ID_NAME = re.compile(r"(.*[\W_])?(id|uid|uuid|guid)|ids|id[\W_]\D*|(row|image|img|user|sample|item|case)id")
_CAMEL_CASE_ID = re.compile(r".*[a-z0-9](Id|ID)")
_WEAK_ID_NAME = re.compile(r"key|name|f(ile)?_?name|file|(file_?)?path|image|img|image_?name|sample|case")
_INDEX_NAME = re.compile(r"|unnamed:_\d+|\.\.\.\d+|__index_level_\d+__|level_0|index|idx|row(_?names?)?|#")
_TRUTH_NAME = re.compile(
    r"((true|actual|gold|real|gt)[_.]?)?(y|labels?|targets?|class|category|outcome)(_?(true|test|id|idx|index))?"
    r"|truth|ground_?truth|actual|gold|gt|obs|observed"
)
_PREDICTED_NAME = re.compile(
    r"\.?(y[_.]?)?(preds?|predict|predicted|predictions?|hat)([_.]?(label|class|y)(_?(id|idx|index))?)?|argmax"
)
_SCORE_NAME = re.compile(r"(p|probs?|proba|probability|scores?|logits?)([\W_].*)?")
_BOOKKEEPING_NAME = re.compile(
    r"(k|cv)?_?fold|split|seed|epoch|(sample_)?weights?|conf|confidence|max_?prob(a|ability)?|entropy"
    r"|(log_?)?loss|(is_)?correct|time(stamp)?|thresh(old)?|cut_?off"
)


def number(cell: str) -> float | None:
    """The value of a cell: NaN where it is marked as missing, and None where it is not a number."""
    try:
        if "_" not in cell:  # float() takes 1_000, which in a file is an id.
            return float(cell)
    except ValueError:
        pass
    text = cell.strip()
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("−", "-")
    if text.lower() in MISSING:
        return math.nan
    if "_" in text:
        return None
    # No score has a thousands separator, so a comma is a decimal mark.
    text = text.replace(",", ".")
    try:
        if not text.endswith("%"):
            return float(text)
        # Moving the exponent rounds once, so that 70.1% is exactly 0.701.
        mantissa, _, exponent = text[:-1].rstrip().lower().partition("e")
        return float(f"{mantissa}e{int(exponent or 0) - 2}")
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    """Whether a cell holds a number that is not marked as missing."""
    value = number(cell)
    return value is not None and not math.isnan(value)


def is_fraction(cell: str) -> bool:
    value = number(cell)
    return value is not None and math.isfinite(value) and not value.is_integer()


def key(name: str) -> str:
    """A name or label without what differs by accident: case, spaces, accents' form and 1.0 for 1."""
    text = "_".join(unicodedata.normalize("NFKC", name).casefold().split())
    if _WHOLE_WITH_POINT.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    return text


def bare_keys(names: Sequence[str]) -> list[str]:
    """The keys of class columns without the prefix and suffix they share: `p_cat` and `p_dog` give
    `cat` and `dog`, and `X0` and `X1` give `0` and `1`."""
    keys = [key(name) for name in names]
    shared = _common_start(keys)
    start = len(re.sub(r"[^\W_]*$", "", shared))
    numbered = len(shared.rstrip("0123456789"))
    if all(name[numbered:].isdigit() for name in keys):
        start = numbered
    ending = _common_start([name[start:][::-1] for name in keys])[::-1]
    end = len(re.sub(r"^[^\W_]*", "", ending))
    bare = [key(name[start : len(name) - end]) for name in keys]
    return bare if all(bare) and len(set(bare)) == len(bare) else keys


def _common_start(texts: list[str]) -> str:
    first, last = min(texts), max(texts)
    return first[: next((k for k, letter in enumerate(first) if letter != last[k]), len(first))]


def name_suggests(name: str) -> str | None:
    """What a column with this name usually holds. Its values have the last word."""
    text = key(name)
    for role, pattern in (
        ("index", _INDEX_NAME),
        ("truth", _TRUTH_NAME),
        ("predicted", _PREDICTED_NAME),
        ("id", _ID_NAME),
        ("name", _WEAK_ID_NAME),
        ("bookkeeping", _BOOKKEEPING_NAME),
        ("score", _SCORE_NAME),
    ):
        if pattern.fullmatch(text):
            return role
    return "id" if _CAMEL_CASE_ID.fullmatch(name.strip()) else None


def listed(names: Sequence[object], most: int = 8) -> str:
    """A few names, for a message."""
    shown = ", ".join(repr(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
