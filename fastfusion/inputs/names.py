"""The names of classes and members, and the one way in which they are matched."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence

import numpy as np

from fastfusion.inputs.types import Labels, Name


def _spellings(number: Name) -> list[str]:
    """How a file or a frame may write a name that is not text."""
    if isinstance(number, numbers.Real) and not isinstance(number, bool) and float(number).is_integer():
        return [str(number), str(math.floor(number)), f"{math.floor(number)}.0"]
    return [str(number)]


class NameIndex:
    """Positions of names. 7 also answers to "7", since files and Polars turn every column name into text."""

    def __init__(self, names: Sequence[Name]) -> None:
        self.names: list[Name] = []
        self._by_value: dict[Name, int] = {}
        self._by_spelling: dict[str, int] | None = None  # made when first needed
        for name in names:
            self.add(name)

    def add(self, name: Name) -> None:
        self._by_value[name], self._by_spelling = len(self.names), None
        self.names.append(name)

    def find(self, name: Name) -> int | None:
        if name in self._by_value:
            return self._by_value[name]
        if not isinstance(name, str):
            return next((self._by_value[text] for text in _spellings(name) if text in self._by_value), None)
        if self._by_spelling is None:
            others = [(j, known) for j, known in enumerate(self.names) if not isinstance(known, str)]
            self._by_spelling = {text: j for j, known in others for text in _spellings(known)}
        return self._by_spelling.get(name)


def label_array(values: Labels) -> np.ndarray:
    """Like `np.asarray`, but a tuple stays one label, and a number among strings stays a number."""
    if isinstance(values, list | tuple) and values:
        kinds = set(map(type, values))
        is_plain = all(issubclass(kind, numbers.Real | np.generic | list | np.ndarray) for kind in kinds)
        is_text = any(issubclass(kind, str) for kind in kinds)
        if not (kinds <= {str, np.str_} or kinds == {bytes} or (is_plain and not is_text)):
            return np.fromiter(values, object, len(values))
    return np.asarray(values)


def is_missing(label: Name) -> bool:
    differs = label != label  # pandas' NA answers with itself
    return label is None or not isinstance(differs, bool | np.bool_) or bool(differs)


def given_classes(classes: Labels) -> np.ndarray:
    names = np.array(label_array(classes))
    if names.ndim != 1 or len(set(names.tolist())) != len(names):
        raise ValueError(f"classes must be a list that names each column once; got {classes!r}")
    if any(map(is_missing, names.tolist())):
        raise ValueError(f"classes must not hold NaN or None; got {classes!r}")
    return names.astype(object) if names.dtype.kind == "T" else names
