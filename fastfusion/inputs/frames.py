"""pandas and Polars frames, and Arrow tables, as members: classes are aligned by name, and pandas rows by index."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastfusion.errors import ImplausibleInput, warn
from fastfusion.input_kinds import INPUT_KINDS, Input
from fastfusion.inputs.arrays import FLOAT32, FLOAT64, library_of, real_array, stored_array, working_dtype
from fastfusion.inputs.names import NameIndex
from fastfusion.inputs.source import Part, Source
from fastfusion.inputs.types import Fused, Name

FRAME_LIBRARIES = ("pandas", "polars", "pyarrow")
_ARROW_NUMBERS = ("halffloat", "float", "double", "int", "uint", "decimal", "bool", "null")


def is_frame(value: object) -> bool:
    """Whether its columns have names. Other libraries' frames count too, so that none is read by position."""
    kind = type(value)
    return kind is not np.ndarray and hasattr(kind, "columns") and library_of(value) != "dask"


def is_series(value: object) -> bool:
    is_known = library_of(value) in ("pandas", "polars")
    return is_known and hasattr(value, "to_frame") and hasattr(type(value), "is_unique")


def column_names(frame: Any) -> list[Name]:
    return list(frame.column_names if library_of(frame) == "pyarrow" else frame.columns)


def columns_of(frame: Any) -> list[Any]:
    """Those of a Polars frame or an Arrow table."""
    return frame.get_columns() if library_of(frame) == "polars" else frame.columns


def column_view(series: Any) -> np.ndarray | None:
    """A column's values, where they are plain numbers that lie in one stretch."""
    if library_of(series) == "pyarrow":
        is_whole = getattr(series, "num_chunks", 1) == 1 and not series.null_count
        return np.asarray(series) if is_whole and sys.modules["pyarrow"].types.is_floating(series.type) else None
    if library_of(series) == "polars":
        is_plain = series.dtype.is_float() and series.n_chunks() == 1 and not series.null_count()
    else:
        is_plain = isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiub"
    return series.to_numpy() if is_plain else None


class _FramePart:
    """One member's frame, read a slice of samples at a time in the common order of rows and classes."""

    def __init__(self, frame: Any, columns: list[int], classes: int, rows: np.ndarray | None, dtype: np.dtype) -> None:
        self.frame, self._classes, self._rows, self._dtype = frame, classes, rows, dtype
        self._columns = None if columns == list(range(classes)) else columns
        self._library = library_of(frame)

    @functools.cached_property
    def _is_plain(self) -> bool:
        return all(isinstance(dtype, np.dtype) for dtype in self.frame.dtypes)

    def _read(self, rows: slice | np.ndarray) -> np.ndarray:
        if self._library == "pyarrow":
            some = self.frame[rows] if isinstance(rows, slice) else self.frame.take(rows)
            return np.array(list(map(np.asarray, some.columns)), self._dtype).T
        if self._library == "polars":
            polars = sys.modules["polars"]
            wanted, some = polars.Float32 if self._dtype == FLOAT32 else polars.Float64, self.frame[rows]
            return (some if set(some.dtypes) == {wanted} else some.cast(wanted)).to_numpy()
        some = self.frame.iloc[rows]
        return some.to_numpy(self._dtype) if self._is_plain else some.to_numpy(self._dtype, na_value=np.nan)

    def __getitem__(self, index: tuple[slice]) -> np.ndarray:
        if self._rows is None:
            values = self._read(index[0])
        else:
            rows = self._rows[index]
            values = np.full((len(rows), self.frame.shape[1]), np.nan, self._dtype)
            values[rows >= 0] = self._read(rows[rows >= 0])
        if self._columns is None:
            return values
        aligned = np.zeros((self._classes, len(values)), self._dtype)  # a frame lies column by column
        aligned[self._columns] = values.T
        return aligned.T

    @functools.cached_property
    def views(self) -> list[np.ndarray | None]:
        if self._library != "pandas":
            return list(map(column_view, columns_of(self.frame)))
        if self.frame.shape[1] > 2:  # Asking for each column would take as long as fusing it.
            first_row = self.frame.iloc[:1]
            values = first_row.to_numpy()
            # Two conversions share their memory only if all the columns lie in one array.
            if values.dtype.kind == "f" and np.may_share_memory(values, first_row.to_numpy()):
                return list(self.frame.to_numpy().T)
        return [column_view(column) for _, column in self.frame.items()]

    def planes(self) -> list[np.ndarray] | None:
        """Each class's column as (n, 1), if the frame can be read as it lies."""
        views = [view[:, None] for view in self.views if view is not None]
        if self._rows is not None or len(views) < self._classes:
            return None
        return views if self._columns is None else [views[j] for j in np.argsort(self._columns)]


class FrameSource(Source):
    def wrap(self, supports: np.ndarray) -> Fused:
        if supports.shape != (self.count, self.classes):
            return super().wrap(supports)
        library, names = sys.modules[self.library], self.class_names or []
        if self.library == "pandas":
            return library.DataFrame(supports, index=self.index, columns=names, copy=False)
        columns = dict(zip(map(str, names), supports.T, strict=True))
        return library.DataFrame(columns) if self.library == "polars" else library.table(columns)

    def in_memory(self) -> list[np.ndarray] | None:
        if self.classes > self.count:  # then asking for each column costs more than a copy
            return None
        planes = [plane for part in self.data if isinstance(part, _FramePart) for plane in part.planes() or ()]
        return planes if len(planes) == self.members * self.classes else None


def _dtypes(frame: Any, member: str) -> list[np.dtype]:
    library, found = library_of(frame), []
    if library not in FRAME_LIBRARIES or not hasattr(type(frame), "shape"):
        mend = "call collect() on it" if library == "polars" else "convert it to one, as with to_pandas()"
        raise TypeError(
            f"{member} is a {type(frame).__name__}, not a pandas or Polars DataFrame or an Arrow table; {mend}"
        )
    if not frame.shape[1]:
        raise ValueError(f"{member} has no columns; it needs one for each class")
    dtypes = list(frame.schema.types if library == "pyarrow" else frame.dtypes)
    for dtype in dict.fromkeys(dtypes):
        if library == "polars":
            is_real, text = dtype.is_numeric() or str(dtype) in ("Boolean", "Null"), str(dtype)
        elif library == "pyarrow":
            is_real, text = str(dtype).startswith(_ARROW_NUMBERS), str(dtype)
        else:  # a nullable or Arrow type has a numpy_dtype, and a sparse one a subtype
            is_real, text = dtype.kind in "fiub", str(getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)))
        if not is_real:
            name = column_names(frame)[list(map(str, dtypes)).index(str(dtype))]
            raise TypeError(
                f"column {name!r} of {member} holds {dtype}, not supports; keep only the class columns, as floats "
                "(in pandas, an id belongs in the index)"
            )
        found.append(FLOAT32 if text.lower() in ("float32", "float16", "float", "halffloat") else FLOAT64)
    return found


def _align_classes(
    frames: list[Any], members: list[str], known: Sequence[Name] | None, are_logits: bool, sanity_check: bool
) -> tuple[list, list]:
    classes = NameIndex([] if known is None else known)
    columns: list[list[Any]] = []
    for frame, member in zip(frames, members, strict=True):
        names = column_names(frame)
        new = [name for name in names if classes.find(name) is None]
        if new and known is not None:
            raise ValueError(
                f"{member} has the columns {new}, which are not among the classes {classes.names}; rename or "
                "drop them, or pass arrays to match classes by position"
            )
        if columns and len(new) == len(names):
            raise ValueError(
                f"{member} has the columns {names}, and shares no class with the members before it, which have "
                f"{classes.names}; rename them, or use ff.binary if each holds one positive-class score"
            )
        for name in new:
            classes.add(name)
        columns.append([classes.find(name) for name in names])
        if len(set(columns[-1])) < len(names):
            raise ValueError(f"{member} repeats a class among its columns {names}; give each class one column")
    named = set().union(*columns)
    if sanity_check and all(len(found) < len(named) for found in columns):
        odd = [classes.names[j] for j in sorted(named - named.intersection(*columns))]
        raise ImplausibleInput(
            f"no member has all the classes: each of {odd} is missing from some, so one is probably misspelt. Rename "
            "them alike; if the classes do differ, give one member a column for each, or pass sanity_check=False"
        )
    for found, member in zip(columns, members, strict=True):
        if len(found) < len(classes.names):
            lacking = [classes.names[j] for j in sorted(set(range(len(classes.names))) - set(found))]
            if are_logits:  # A logit of 0 would not rule the class out, as a probability of 0 does.
                raise ValueError(f"every member needs a logit for every class; add {lacking} to {member}, as -inf")
            warn(f"{member} lacks the classes {lacking}; they count as 0, which is a veto under some rules")
    return classes.names, columns


def _with_levels_of(first: Any, index: Any) -> Any:
    """The same named levels in another order would pair the wrong rows."""
    names = set(first.names)
    is_permuted = list(index.names) != list(first.names) and set(index.names) == names
    return index.reorder_levels(first.names) if is_permuted and len(names) == index.nlevels == first.nlevels else index


def _align_rows(frames: list[Any], members: list[str], omit: bool | None) -> tuple[Any, list[np.ndarray | None]]:
    """The common index, or None, and for each frame its rows in that order, or None if they are so already.

    With `omit`, a row that a frame lacks is -1. None means that the caller has no such option to suggest.
    """
    indexes = [frame.index for frame in frames if library_of(frame) == "pandas"]
    indexes = [_with_levels_of(indexes[0], index) for index in indexes]
    if all(index.equals(indexes[0]) for index in indexes):
        if len({len(frame) for frame in frames}) > 1:
            lengths = ", ".join(f"{name} has {len(frame)}" for name, frame in zip(members, frames, strict=True))
            raise ValueError(f"every member needs one row per sample, but {lengths}")
        return indexes[0] if indexes else None, [None] * len(frames)
    if len(indexes) < len(frames):
        raise ValueError(
            "the pandas members' indexes differ, and the others have none; use one library for all members"
        )
    common, rows = indexes[0], []
    for index, member in zip(indexes, members, strict=True):
        if not index.is_unique:
            raise ValueError(
                f"the index of {member} repeats {index[index.duplicated()].tolist()[0]!r}, so rows cannot be "
                "aligned; make it unique, or use reset_index(drop=True) to match rows by position"
            )
        places = common.get_indexer(index) if index.nlevels == common.nlevels else np.full(len(index), -1)
        is_new = places < 0
        if len(index) and len(common) and is_new.all():
            raise ValueError(
                f"the index of {member} shares no label with the members before it; give all the same index, "
                "or use reset_index(drop=True) to match rows by position"
            )
        if is_new.any():
            places[is_new] = len(common) + np.arange(np.count_nonzero(is_new))
            common = common.append(index[is_new]) if len(common) else index
        rows.append(places)
    orders: list[np.ndarray | None] = []
    for places, member in zip(rows, members, strict=True):
        order = np.full(len(common), -1)
        order[places] = np.arange(len(places))
        if not omit and len(places) < len(common):
            raise ValueError(
                f"{member} has no row with the index {common[order < 0].tolist()[0]!r}; give all members the same rows"
                + ("" if omit is None else ', or pass nan_policy="omit" to treat it as absent there')
            )
        orders.append(None if np.array_equal(order, np.arange(len(common))) else order)
    return common, orders


def in_one_row_order(members: Any) -> Any:
    """A list or dict of members whose index is about to be dropped, with the rows in the first one's order."""
    named = dict(members if isinstance(members, Mapping) else enumerate(members))
    given = {name: member for name, member in named.items() if member is not None}
    if not any(library_of(member) == "pandas" for member in given.values()):
        return members
    orders = _align_rows(list(given.values()), [f"member {name!r}" for name in given], None)[1]
    named.update(
        {name: given[name].iloc[order] for name, order in zip(given, orders, strict=True) if order is not None}
    )
    return named if isinstance(members, Mapping) else list(named.values())


def read_frames(
    frames: list[Any],
    members: list[str],
    omit: bool,
    known: Sequence[Name] | None,
    input: Input = "probabilities",
    sanity_check: bool = True,
) -> FrameSource:
    """`members` describes each frame for messages. `known` fixes the classes and their order."""
    dtype = working_dtype(*(dtype for pair in zip(frames, members, strict=True) for dtype in _dtypes(*pair)))
    classes, columns = _align_classes(frames, members, known, INPUT_KINDS[input].is_logits, sanity_check)
    index, rows = _align_rows(frames, members, omit)
    layouts = zip(frames, columns, rows, strict=True)
    parts = [_FramePart(frame, places, len(classes), order, dtype) for frame, places, order in layouts]
    source = FrameSource(parts, (len(frames[0] if index is None else index), len(parts), len(classes)), dtype, input)
    source.class_names, source.index, source.library = classes, index, library_of(frames[0])
    return source


def read_columns(entries: list[Any], members: list[str], omit: bool) -> tuple[list[tuple[Part, tuple, np.dtype]], Any]:
    """Series, frames and arrays whose columns go by position: each one's part, shape and dtype; and their index."""
    index, orders = _align_rows(entries, members, omit)
    found: list[tuple[Part, tuple, np.dtype]] = []
    for entry, member, order in zip(entries, members, orders, strict=True):
        view = None
        if not is_frame(entry):
            view = column_view(entry) if is_series(entry) else stored_array(entry, member)
        if view is not None and order is None:
            view = view if view.ndim > 1 else view[:, None]
            found.append((view, view.shape, view.dtype))
            continue
        frame = entry if is_frame(entry) else entry.to_frame()
        dtype, width = working_dtype(*_dtypes(frame, member)), frame.shape[1]
        part = _FramePart(frame, list(range(width)), width, order, dtype)
        found.append((part, (len(frame if index is None else index), width), dtype))
    return found, index


def plain_array(value: Any, what: str) -> np.ndarray:
    """`real_array`, for what may also be a frame or a series with missing values of its library's own kind."""
    if is_frame(value):
        dtype, columns = working_dtype(*_dtypes(value, what)), value.shape[1]
        return _FramePart(value, list(range(columns)), columns, None, dtype)[slice(None),]
    if is_series(value):
        return plain_array(value.to_frame(), what)[:, 0]
    return real_array(value, what)


def check_label_order(parameter: Any, what: str, *orders: Sequence[Name] | np.ndarray | None) -> None:
    """Parameters go by position, so refuse a pandas one whose labels are the members or classes in another order."""
    if library_of(parameter) != "pandas":
        return
    known = [names.tolist() if isinstance(names, np.ndarray) else names for names in orders if names is not None]
    for labels in getattr(parameter, "axes", ()):
        found = {tuple(map(NameIndex(names).find, labels)): names for names in known}
        permuted = [names for places, names in found.items() if set(places) == set(range(len(names)))]
        if permuted and tuple(range(len(labels))) not in found:
            raise ValueError(
                f"{what} is labelled {list(labels)}, but is read by position, in the order {list(permuted[0])}; "
                "reorder it with reindex, or pass a list"
            )
