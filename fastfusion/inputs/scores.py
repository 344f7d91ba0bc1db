"""Binary members: each gives one score for a sample, or two columns with the positive class second."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastfusion.inputs.arrays import copy_into, library_of
from fastfusion.inputs.frames import column_names, columns_of, is_frame, is_series
from fastfusion.inputs.names import NameIndex
from fastfusion.inputs.source import Part
from fastfusion.inputs.types import Member, Name


def as_pairs(scores: np.ndarray, dtype: np.dtype, are_margins: bool = False) -> np.ndarray:
    """(..., 2) from (...): [1 - s, s], or the logits [0, m]."""
    pairs = np.zeros((*scores.shape, 2), dtype)
    copy_into(pairs[..., 1], scores)
    if not are_margins:
        np.subtract(1, pairs[..., 1], out=pairs[..., 0])
    return pairs


class Paired:
    """A member with one column, among others that have two."""

    def __init__(self, part: Part, dtype: np.dtype, are_margins: bool) -> None:
        self._part, self._dtype, self._are_margins = part, dtype, are_margins

    @property
    def views(self) -> list[np.ndarray | None]:
        return getattr(self._part, "views", [self._part])

    def __getitem__(self, index: tuple) -> np.ndarray:
        return as_pairs(self._part[index][..., 0], self._dtype, self._are_margins)


def by_name(table: Any) -> dict[Name, Member]:
    """A frame's columns, or the entries of a pandas Series that is one row of such a frame."""
    names = list(table.index) if is_series(table) else column_names(table)
    named = dict(table.items() if library_of(table) == "pandas" else zip(names, columns_of(table), strict=True))
    if len(named) < table.shape[-1]:
        raise ValueError(f"the members' names repeat, in {names}; give each column a name of its own")
    return named


def _column_names(entry: Any) -> list[Name]:
    if is_frame(entry):
        return column_names(entry)
    return [entry.name] if is_series(entry) and entry.name is not None else []


def check_positive_class(entries: Sequence[Member]) -> list[list[Name]]:
    """The positive class goes by position, so names must not say otherwise. Returns those of the members with any."""
    names = [columns for columns in map(_column_names, entries) if columns]
    negatives = NameIndex([columns[0] for columns in names if len(columns) == 2])
    # A lone column called 0 is what pandas makes of an array, whatever it holds.
    if any(negatives.find(columns[-1]) is not None for columns in names if list(map(str, columns)) != ["0"]):
        raise ValueError(f"the members' columns, {names}, disagree on the positive class; put it last in each")
    return names
