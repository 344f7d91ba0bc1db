"""What the text of one cell or column name means."""

import math
import re
import unicodedata
from collections.abc import Sequence
from os.path import commonprefix

# A dash is not among them: spreadsheets also write it for zero.
MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "\\n", "?", "."})
NO_LABEL = frozenset({"", "na", "nan", "n/a", "#n/a", "<na>", "null"})

_WHOLE_WITH_POINT = re.compile(r"[-+]?\d+(\.0*|(\.0*)?e[-+]\d+)")
# A spreadsheet runs a cell that starts like this, unless it is a number. A leading apostrophe keeps it text.
FORMULA, SIGNED_NUMBER = r"^'*[-=+@\t\r]", r"^'*[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
TIME_NAME = re.compile(r"(.*_)?(time|date).*|ts")
_CAMEL_CASE_ID = re.compile(r".*[a-z0-9](Id|ID)")
# What a column of each name usually holds. The first that matches counts.
_NAMES = {
    "index": r"|unnamed:_\d+|\.\.\.\d+|__index_level_\d+__|level_0|index|idx|row(_?names?)?|#",
    "truth": r"((true|actual|gold|real|gt)[_.]?)?(y|labels?|targets?|class|category|outcome)(_?(true|test|idx?|index))?"
    r"|truth|ground_?truth|actual|gold|gt|obs|observed",
    "predicted": r"\.?(y[_.]?)?(preds?|predict(ed|ions?)?|hat)([_.]?(label|class|y)(_?(idx?|index))?)?|argmax",
    "id": r"(.*[\W_])?(id|uid|uuid|guid)|ids|id[\W_]\D*|(row|image|img|user|sample|item|case)id",
    "name": r"key|name|f(ile)?_?name|file|(file_?)?path|image|img|image_?name|sample|case",
    "bookkeeping": r"(k|cv)?_?fold|split|seed|epoch|(sample_)?weights?|conf|confidence|max_?prob(a|ability)?|entropy"
    r"|(log_?)?loss|(is_)?correct|time(stamp)?|thresh(old)?|cut_?off|std|variance|uncertainty|lower|upper",
    "score": r"(p|probs?|proba|probability|scores?|logits?)([\W_].*)?",
}
_NAME = re.compile("|".join(f"(?P<{role}>{pattern})" for role, pattern in _NAMES.items()))
LABELS = ("truth", "predicted")


def number(cell: str) -> float | None:
    """The value of a cell: NaN where it is marked as missing, and None where it is not a number."""
    if cell.replace(".", "", 1).isdecimal():
        return float(cell)
    text = cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("−", "-")
    if (text := text.strip().lower()) in MISSING:
        return math.nan
    # No score has a thousands separator, so a comma is a decimal mark. float() takes 1_000, which in a file is an id.
    text = text.replace(",", ".").replace("_", "?")
    try:
        if not text.endswith("%"):
            return float(text)
        # Moving the exponent rounds once, so that 70.1% is exactly 0.701.
        mantissa, _, exponent = text[:-1].rstrip().partition("e")
        return float(f"{mantissa}e{int(exponent or 0) - 2}")
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    """Whether a cell holds a number that is not marked as missing."""
    return (value := number(cell)) is not None and not math.isnan(value)


def is_fraction(cell: str) -> bool:
    return (value := number(cell)) is not None and math.isfinite(value) and not value.is_integer()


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
    numbered = len((shared := commonprefix(keys)).rstrip("0123456789"))  # noqa: RUF071
    start = numbered if all(name[numbered:].isdigit() for name in keys) else len(re.sub(r"[^\W_]*$", "", shared))
    end = len(re.sub(r"[^\W_]*$", "", commonprefix([name[start:][::-1] for name in keys])))  # noqa: RUF071
    bare = [key(name[start : len(name) - end]) for name in keys]
    return bare if all(bare) and len(set(bare)) == len(bare) else keys


def name_suggests(name: str) -> str | None:
    """What a column with this name usually holds. Its values have the last word."""
    match = _NAME.fullmatch(key(name))
    return match.lastgroup if match else "id" if _CAMEL_CASE_ID.fullmatch(name.strip()) else None
