"""What every kind of file offers the reader."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastfusion.io.cells import key, listed
from fastfusion.io.extras import contiguous, to_numpy

_SAMPLE_ROWS = 500
_SAMPLE_CELLS = 50_000


def sample_rows(width: int) -> int:
    """How many of a file's first rows are used to tell what its columns hold."""
    return max(20, min(_SAMPLE_ROWS, _SAMPLE_CELLS // max(width, 1)))


@dataclass(frozen=True)
class Options:
    """The reader's arguments, and where it puts remarks that need no action."""

    id: str | None = None
    ignore: Sequence[str] = ()
    scores: Sequence[str] = ()
    logits: bool = False
    percent: bool = False
    omit: bool = False
    skip_lines: int = 0
    delimiter: str | None = None
    encoding: str | None = None
    block_bytes: int = 1 << 21
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


@dataclass(frozen=True)
class Sample:
    """A file's first rows."""

    numbers: np.ndarray  # (rows, columns); NaN where a cell is missing or is not a number
    is_text: np.ndarray  # (columns,)
    cells: Callable[[int], list[str]]  # one column, as text


@dataclass
class Roles:
    """Which columns of a file hold what, by position."""

    scores: list[int] = field(default_factory=list)
    id: int | None = None
    truth: int | None = None
    # The id is only a row number: it is checked against the other files' but is not written out.
    id_is_counter: bool = False
    # Scores that are 0 throughout the sample, and so might still turn out to be labels.
    unproven: list[int] = field(default_factory=list)
    percent: bool = False


@dataclass(frozen=True)
class Pace:
    """How one pass reads a file."""

    rows: int = 1 << 16  # in a piece, where the format leaves the choice
    pool: ThreadPoolExecutor | None = None
    depth: int = 1  # blocks being parsed ahead


@dataclass
class Piece:
    """Consecutive rows of one file."""

    scores: np.ndarray  # (rows, columns), or (rows, members, columns)
    ids: Any = None
    labels: np.ndarray | None = None
    # Until the labels are matched to classes, they index this list.
    label_texts: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: slice) -> Piece:
        return Piece(
            self.scores[rows],
            None if self.ids is None else self.ids[rows],
            None if self.labels is None else self.labels[rows],
            self.label_texts,
        )


class Source:
    """One open file."""

    path: str
    names: list[str] | None = None
    sample: Sample
    # An (n, L, c) array holds every member.
    stacked: bool = False
    members: int = 1
    score_bytes: int = 8
    # Whether it can be read more than once, unlike a pipe.
    regular: bool = True
    # Where rows of empty cells were skipped, and how many there are after the last row.
    gaps: Sequence[int] = ()
    trailing_gaps: int = 0

    def pieces(self, roles: Roles, pace: Pace) -> Generator[Piece, None, None]:
        """Every row, from the first."""
        raise NotImplementedError

    def count_rows(self) -> int | None:
        """The number of rows, where it can be had without parsing them."""
        raise NotImplementedError

    def estimate_rows(self) -> int | None:
        """About how many rows there are, during a pass and at no cost."""
        return self.count_rows()

    def close(self) -> None:
        raise NotImplementedError

    def id_type(self, column: int) -> str:
        """The Arrow type in which a column's ids come."""
        return "string"

    @property
    def width(self) -> int:
        return self.sample.numbers.shape[1]

    def where(self, row: int) -> str:
        """The file and a row, counted from 0, as a message names them."""
        return f"{self.path}, row {row + 1}"

    def flag_name(self, column: int) -> str:
        """A column, quoted as messages show it and as flags take it."""
        return repr(self.names[column] if self.names and self.names[column] else f"#{column + 1}")

    def describe_columns(self) -> str:
        if self.names is None:
            return f"{self.path} has no column names: give a position, from '#1' to '#{self.width}'"
        return f"{self.path} has {listed(self.names)}"

    def find(self, wanted: str) -> int | None:
        """The column with this name, or at this position if it is written like `#1`."""
        names = self.names or []
        if wanted.strip() in names:
            return names.index(wanted.strip())
        keys = [key(name) for name in names]
        if key(wanted) in keys:
            return keys.index(key(wanted))
        if wanted[:1] == "#" and wanted[1:].isdecimal() and 1 <= int(wanted[1:]) <= self.width:
            return int(wanted[1:]) - 1
        return None


def unused_columns(source: Source, roles: Roles, options: Options) -> list[int]:
    """The columns that have no role so far, and that the caller did not ask to ignore."""
    taken = {*roles.scores, roles.id, roles.truth, *map(source.find, options.ignore)}
    return [j for j in range(source.width) if j not in taken]


def encode_labels(column: Any) -> tuple[np.ndarray, list[str]]:
    """An Arrow array as its distinct values in text, and each row's index among them."""
    encoded = contiguous(column).dictionary_encode(null_encoding="encode")
    texts = ["" if value is None else str(value) for value in encoded.dictionary.to_pylist()]
    return to_numpy(encoded.indices), texts


def side_by_side(batch: Any) -> np.ndarray:
    """An Arrow batch of float columns as one array (rows, columns), with NaN for its nulls."""
    if batch.num_columns == 0 or batch.num_rows == 0:
        return np.empty((batch.num_rows, batch.num_columns))
    return np.asarray(batch.to_tensor(null_to_nan=True, row_major=True))
