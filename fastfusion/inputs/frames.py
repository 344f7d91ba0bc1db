"""pandas and Polars frames as members: classes are aligned by name, and pandas rows by index."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastfusion.inputs.arrays import FLOAT32, FLOAT64, library_of, warn, working_dtype
from fastfusion.inputs.batch import Batch


def is_frame(value: Any) -> bool:
    library = library_of(value)
    return library in ("pandas", "polars") and isinstance(value, sys.modules[library].DataFrame)


class NameIndex:
    """Positions of names. 7 also answers to "7", since files and Polars turn every column name into text."""

    def __init__(self, names: Sequence[Any]) -> None:
        self.names: list[Any] = []
        self._by_value: dict[Any, int] = {}
        self._by_text: dict[str, int] = {}
        for name in names:
            self.add(name)

    def add(self, name: Any) -> None:
        self._by_value[name] = self._by_text[str(name)] = len(self.names)
        self.names.append(name)

    def find(self, name: Any) -> int | None:
        return self._by_value.get(name, self._by_text.get(str(name)))


class _FramePart:
    """One member's frame, read a slice of samples at a time in the common order of rows and classes."""

    def __init__(self, frame: Any, columns: list[int], classes: int, rows: np.ndarray | None) -> None:
        self._frame, self._columns, self._classes, self._rows = frame, columns, classes, rows

    def __getitem__(self, index: tuple[slice]) -> np.ndarray:
        (rows,) = index
        if library_of(self._frame) == "polars":
            values = self._frame[rows].to_numpy()
        elif self._rows is None:
            values = self._frame.iloc[rows].to_numpy(FLOAT64, na_value=np.nan)
        else:
            wanted = self._rows[rows]
            values = np.full((len(wanted), len(self._columns)), np.nan)
            values[wanted >= 0] = self._frame.iloc[wanted[wanted >= 0]].to_numpy(FLOAT64, na_value=np.nan)
        if self._columns == list(range(self._classes)):
            return values
        aligned = np.zeros((len(values), self._classes))
        aligned[:, self._columns] = values
        return aligned


class FrameBatch(Batch):
    library: str
    index: Any

    def wrap(self, supports: np.ndarray) -> Any:
        frame_type, names = sys.modules[self.library].DataFrame, self.class_names or []
        if self.library == "polars":
            return frame_type(supports, schema=[str(name) for name in names], orient="row")
        return frame_type(supports, index=self.index, columns=names, copy=False)

    def name_sample(self, number: int) -> str:
        label = "" if self.index is None else f" (index {self.index[number : number + 1].tolist()[0]!r})"
        return f"sample {number}{label}"


def _dtypes(frame: Any, member: str) -> list[np.dtype]:
    found = []
    for name, dtype in zip(frame.columns, frame.dtypes, strict=True):
        if library_of(frame) == "polars":
            is_real, text = dtype.is_numeric() or str(dtype) in ("Boolean", "Null"), str(dtype)
        else:
            is_real, text = dtype.kind in "fiub", str(getattr(dtype, "numpy_dtype", dtype))
        if not is_real:
            raise TypeError(
                f"column {name!r} of {member} holds {dtype}, not supports; keep only the class columns "
                "(in pandas, an id belongs in the index)"
            )
        found.append(FLOAT32 if text.lower() in ("float32", "float16") else FLOAT64)
    return found


def _align_classes(frames: list[Any], members: list[str], known: Sequence[Any] | None) -> tuple[list, list]:
    classes = NameIndex([] if known is None else known)
    columns: list[list[Any]] = []
    for frame, member in zip(frames, members, strict=True):
        names = list(frame.columns)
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
    for found, member in zip(columns, members, strict=True):
        if len(found) < len(classes.names):
            lacking = [classes.names[j] for j in sorted(set(range(len(classes.names))) - set(found))]
            warn(f"{member} lacks the classes {lacking}; they count as 0, which is a veto under some rules")
    return classes.names, columns


def _align_rows(frames: list[Any], members: list[str], omit: bool) -> tuple[Any, list[np.ndarray | None]]:
    """The common index, or None, and for each frame its rows in that order, or None if they are so already."""
    indexes = [frame.index for frame in frames if library_of(frame) == "pandas"]
    if all(index.equals(indexes[0]) for index in indexes):
        if len({len(frame) for frame in frames}) > 1:
            lengths = ", ".join(f"{name} has {len(frame)}" for name, frame in zip(members, frames, strict=True))
            raise ValueError(f"every member needs one row per sample, but {lengths}")
        return indexes[0] if indexes else None, [None] * len(frames)
    if len(indexes) < len(frames):
        raise ValueError("the pandas indexes differ and Polars frames have none; use one library for all members")
    common = indexes[0]
    for index, member in zip(indexes, members, strict=True):
        if not index.is_unique:
            raise ValueError(
                f"the index of {member} repeats {index[index.duplicated()].tolist()[0]!r}, so rows cannot be "
                "aligned; make it unique, or use reset_index(drop=True) to match rows by position"
            )
        if len(index) and len(common) and not index.isin(common).any():
            raise ValueError(
                f"the index of {member} shares no label with the members before it; give all the same index, "
                "or use reset_index(drop=True) to match rows by position"
            )
        common = common.append(index[~index.isin(common)]) if not index.isin(common).all() else common
    rows = [index.get_indexer(common) for index in indexes]
    for found, member in zip(rows, members, strict=True):
        if not omit and (found < 0).any():
            raise ValueError(
                f"{member} has no row with the index {common[found < 0].tolist()[0]!r}; give all members the "
                'same rows, or pass nan_policy="omit" to treat it as absent there'
            )
    return common, rows


def read_frames(frames: list[Any], members: list[str], omit: bool, known: Sequence[Any] | None) -> FrameBatch:
    """`members` describes each frame for messages. `known` fixes the classes and their order."""
    dtypes = [dtype for frame, member in zip(frames, members, strict=True) for dtype in _dtypes(frame, member)]
    classes, columns = _align_classes(frames, members, known)
    index, rows = _align_rows(frames, members, omit)
    parts = [_FramePart(*part, len(classes), order) for *part, order in zip(frames, columns, rows, strict=True)]
    count = len(frames[0] if index is None else index)
    batch = FrameBatch(parts, (count, len(parts), len(classes)), working_dtype(*dtypes))
    batch.class_names, batch.index, batch.library = classes, index, library_of(frames[0])
    return batch
