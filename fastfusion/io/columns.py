"""One column of a block, as numbers, labels or ids. .npy files give NumPy arrays, and need no PyArrow."""

from __future__ import annotations

import re
import signal
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import TypeAlias

import numpy as np

from fastfusion.io.cells import FORMULA, MISSING, SIGNED_NUMBER, number

try:
    import polars as pl
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq
except ImportError:  # `require_arrow` stands before every use.
    pa = pc = pl = pq = None  # type: ignore[assignment]
if hasattr(signal, "siginterrupt"):  # Importing Polars leaves a wait for a pipe deaf to Ctrl-C.
    signal.siginterrupt(signal.SIGINT, True)

Column: TypeAlias = "np.ndarray | pa.Array"
Labels = tuple[np.ndarray, list[str]]  # each row's index among the distinct values, and those as text

_EXTRA = ("pyarrow", "polars", "clevercsv", "python_calamine", "charset_normalizer")
_NUMBER = r"^\s*[-+]?\d*[.,]?\d+([eE][-+]?\d+)?\s*%?\s*$"
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_EXPONENT = r"^-?\d(\.\d+)?[eE]\+(0?\d|1[0-7])$"


def require_arrow(task: str) -> None:
    """Stop, naming the extra, unless it is installed."""
    if None in map(find_spec, _EXTRA):
        mend = 'Run pip install ".[cli]" in fastfusion\'s folder. Only .npy and .npz files work without it.'
        raise ImportError(f'{task} needs the packages of the "cli" extra. {mend}')


class BadCell(ValueError):
    """A cell that holds no score or, with the column -1, a bad line. Whoever knows the file says where it is."""

    def __init__(self, row: int, column: int, problem: str, line: int = 0) -> None:
        self.row, self.column, self.problem, self.line = row, column, problem, line


def concatenate(parts: Sequence[Column]) -> Column:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    arrays: Sequence[pa.Array] = parts
    return pa.concat_arrays(parts if len({array.type for array in arrays}) == 1 else list(map(as_text, parts)))


def as_text(column: Column, trim: bool = True) -> pa.Array:
    """Text, in which a whole number has neither a point nor an exponent."""
    if isinstance(column, np.ndarray):
        column = pa.array(column.astype(column.dtype.newbyteorder("=")))
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column := column.cast("float64")), None, column)
        with suppress(pa.ArrowInvalid):
            column = column.cast("int64")
    if pa.types.is_struct(column.type):  # a key of several columns
        return pc.binary_join_element_wise(*map(as_text, column.flatten()), " | ")
    try:
        return pc.ascii_trim_whitespace(column.cast("string")) if trim else column.cast("string")
    except pa.ArrowException:  # bytes, UUIDs and lists
        return pa.array([None if value is None else str(value) for value in column.to_pylist()], "string")


def are_formulas(texts: pa.Array) -> pa.Array:
    found = pc.match_substring_regex(texts, FORMULA)
    return pc.and_not(found, pc.match_substring_regex(texts, SIGNED_NUMBER)) if found.true_count else found


def unguarded(texts: pa.Array) -> pa.Array:
    """Text without the apostrophe that the writer puts before what a spreadsheet would run."""
    return pc.if_else(are_formulas(texts), pc.replace_substring_regex(texts, "(?s)^'(.)", r"\1"), texts)


def cells_of(column: Column) -> list[str]:
    if not isinstance(column, np.ndarray):
        return [text or "" for text in as_text(column).to_pylist()]
    if column.dtype.kind == "f":
        return [str(int(value) if value.is_integer() else value) for value in column.astype(float).tolist()]
    return [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in column.tolist()]


def as_labels(column: Column) -> Labels:
    if isinstance(column, np.ndarray):
        values, codes = np.unique(column, return_inverse=True)
        return codes, cells_of(values)
    encoded = (column if is_numeric(column) else as_text(column)).dictionary_encode(null_encoding="encode")
    return encoded.indices.to_numpy(), cells_of(encoded.dictionary)


def is_numeric(column: pa.Array) -> bool:
    return bool(re.fullmatch(r"u?int\d+|(half)?float|double|bool|null", str(column.type)))


def as_scores(columns: Sequence[pa.Array], rows: int, size: int | None = None) -> np.ndarray:
    """Columns side by side, or one of lists of this `size`. A missing number is NaN, and any other cell a BadCell."""
    if not columns or not rows or size:
        return as_vectors(columns[0], size) if size else np.empty((rows, len(columns)))
    floats = [_as_floats(column, j) for j, column in enumerate(columns)]
    # The engine reads each column where it lies, so nothing is transposed.
    return np.asarray(pa.record_batch(floats, [""] * len(floats)).to_tensor(null_to_nan=True, row_major=False))


def _as_floats(column: pa.Array, position: int) -> pa.Array:
    if is_numeric(column):
        return column.cast("float32" if column.type in (pa.float16(), pa.float32()) else "float64", safe=False)
    texts = as_text(column)
    with suppress(pa.ArrowInvalid):
        tidy = pc.if_else(pc.is_in(pc.ascii_lower(texts), pa.array(MISSING)), None, texts)
        tidy = pc.replace_substring(pc.replace_substring(tidy, ",", "."), " %", "%")
        return pc.replace_substring(tidy, "%", "e-2").cast("float64")
    cells = cells_of(texts)
    values = list(map(number, cells))
    if None in values:
        raise BadCell(values.index(None), position, f"{cells[values.index(None)][:60]!r} is not a number.")
    return pa.array(values, "float64")


def numbers_in(column: Column) -> np.ndarray:
    """The numbers in any column, with NaN for its other cells."""
    if isinstance(column, np.ndarray):
        return column.astype(float) if column.dtype.kind in "fiub" else np.full(len(column), np.nan)
    if not is_numeric(column):
        if not str(column.type).startswith(("string", "large_string", "dictionary", "decimal")):
            return np.full(len(column), np.nan)
        column = pc.if_else(pc.match_substring_regex(texts := as_text(column), _NUMBER), texts, None)
    return as_scores([column], len(column))[:, 0]


def as_vectors(column: pa.Array, width: int | None = None) -> np.ndarray:
    """From lists, Spark's vectors or text such as `[0.9, 0.1]`. Without a `width`, odd rows are NaN, as nulls are."""
    if not pa.types.is_nested(column.type):
        texts = pc.ascii_trim(as_text(column), "[] ")
        column = pc.split_pattern_regex(pc.if_else(pc.equal(texts, ""), None, texts), r"\s*,\s*|\s+")
    parts = dict(zip((part.name for part in column.type), column.flatten(), strict=True)) if is_spark(column) else {}
    lists = parts.get("values", column)
    sizes = lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    rows = np.repeat(np.arange(len(lists)), lengths)
    places = np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
    if parts and (sparse := numbers_in(parts["type"]) == 0).any():
        sizes = np.where(sparse, numbers_in(parts["size"]), lengths).astype(int)
        places[sparse[rows]] = parts["indices"].filter(pa.array(sparse)).flatten().to_numpy()
    is_misfit = (sizes != (size := width or int(np.median(sizes[sizes > 0]) if sizes.any() else 1))) & (sizes > 0)
    if width and is_misfit.any():
        raise BadCell(int(is_misfit.argmax()), 0, f"it has {sizes[is_misfit][0]} scores where others have {width}.")
    try:
        values = as_scores([lists.flatten()], len(rows))[:, 0] if width else numbers_in(lists.flatten())
    except BadCell as bad:
        raise BadCell(rows[bad.row], 0, bad.problem) from None
    dense, fits = np.zeros((len(lists), size), values.dtype), (places >= 0) & (places < size)
    dense[rows[fits], places[fits]] = values[fits]
    dense[sizes != size] = np.nan
    return dense


def is_spark(column: pa.Array) -> bool:
    kind = column.type
    return str(kind).startswith("struct") and {part.name for part in kind} == {"type", "size", "indices", "values"}


def as_times(texts: pa.Array) -> pa.Array | None:
    """Dates or times in ISO 8601, with any zone turned into UTC. None for other text."""
    if len(texts) and _DATE.match(texts[0].as_py() or ""):
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                return texts.cast(pa.timestamp("ns", zone)).cast(pa.timestamp("ns"))
    return None


def comparable(column: Column) -> pa.Array:
    """Ids without what saving did to them: 7.0, R's 1e+05, a time's unit and zone, and accents split from letters."""
    if not isinstance(column, np.ndarray) and pa.types.is_struct(column.type):
        return pc.binary_join_element_wise(*map(comparable, column.flatten()), "\0")
    texts = as_text(column)
    if (times := as_times(texts)) is not None:
        return times.cast("string")
    if pc.any(pc.match_substring(texts, "+")).as_py():
        is_round = pc.match_substring_regex(texts, _EXPONENT)
        texts = pc.if_else(is_round, as_text(pc.if_else(is_round, texts, "0").cast("float64")), texts)
    if pc.any(pc.match_substring(texts, ".0")).as_py():
        texts = pc.replace_substring_regex(texts, r"^(-?\d+)\.0+$", r"\1")
    return texts if pc.all(pc.string_is_ascii(texts)).as_py() is not False else pc.utf8_normalize(texts, "NFD")


def first_difference(one: Column, other: Column) -> int | None:
    """The first row in which two columns of one length hold different keys."""
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        differs = np.any((one != other) & ((one == one) | (other == other)), axis=tuple(range(1, one.ndim)))
        if not differs.any() or {one.dtype.kind, other.dtype.kind} <= set("fiub") or find_spec("pyarrow") is None:
            return int(differs.argmax()) if differs.any() else None
    elif type(one) is type(other) and one == other:
        return None
    row = pc.index(pc.equal(comparable(one).fill_null(""), comparable(other).fill_null("")), False).as_py()
    return None if row < 0 else row
