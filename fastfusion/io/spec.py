"""What the caller asked for, what a file offers, and what was decided about it."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np

from fastfusion.engine.runtime.threads import check_threads, usable_cores
from fastfusion.errors import ImplausibleInput, listed
from fastfusion.inputs.types import NanPolicy
from fastfusion.io.cells import key, name_suggests
from fastfusion.io.columns import Column, concatenate, pa

Scale = Literal["probabilities", "percent", "logits", "ranks"]
# The names of a verified stream's columns, which are also how messages speak of them.
ID, TRUTH = "id", "true label"

_MEANINGS = ("logits", "percent", "votes", "ranks", "clip", "confidence", "wide")
_GO_TOGETHER = ("percent clip", "percent confidence", "clip confidence", "logits ranks", "percent ranks")


class SampleColumn(NamedTuple):
    """One more column that a command needs for each sample, such as its weight."""

    flag: str
    name: str
    read: Callable[[Column], np.ndarray]  # to numbers, with NaN for a cell that is not `expected`
    expected: str


@dataclass(frozen=True)
class Flags:
    """`Reader`'s arguments, and what only the commands ask of it."""

    id: Sequence[str] = ()
    truth: str | None = None
    ignore: Sequence[str] = ()
    scores: Sequence[str] = ()
    logits: bool = False
    percent: bool = False
    nan_policy: NanPolicy = "raise"
    by_position: bool = False
    header: bool | None = None
    skip_lines: int = 0
    delimiter: str | None = None
    encoding: str | None = None
    batch_size: int | None = None
    threads: int | None = None
    wide: bool = False
    votes: bool = False
    confidence: bool = False
    positive: str | None = None
    ranks: bool = False
    clip: bool = False
    multilabel: bool = False
    class_axis: int | None = None
    sanity_check: bool = True
    sample_columns: Mapping[str, SampleColumn] = field(default_factory=dict)  # by what messages call them
    live: bool = False  # whether a pipe's rows are passed on as they arrive
    as_logits: bool | None = False  # whether to give logits and not probabilities; None if the files decide
    known_classes: Sequence[str] = ()  # a model's, of which the labels in the files may show only some
    block_bytes: int = 1 << 21
    notes: list[str] = field(default_factory=list)

    @classmethod
    def among(cls, values: dict) -> Flags:
        return cls(**{flag.name: values[flag.name] for flag in fields(cls) if flag.name in values})

    def __post_init__(self) -> None:
        if self.nan_policy not in ("raise", "omit"):
            raise ValueError(f'nan_policy must be "raise" or "omit", not {self.nan_policy!r}.')
        for one, other in combinations([name for name in _MEANINGS if getattr(self, name)], 2):
            if f"{one} {other}" not in _GO_TOGETHER and (other != "wide" or one == "confidence"):
                raise ValueError(f"A file cannot be read both ways: drop --{one} or --{other}.")
        mark = self.delimiter
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n.+-'):
            raise ValueError(f"--delimiter must be one ASCII sign such as ';', not {mark!r}.")
        if self.batch_size is not None and self.batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {self.batch_size}.")

    @property
    def omit(self) -> bool:
        return self.nan_policy == "omit"

    def refuse(self, evidence: str) -> None:
        """Stop a run whose result may be wrong, unless the caller has vouched for the files."""
        if self.sanity_check:
            raise ImplausibleInput(evidence)

    def note(self, text: str) -> None:
        """Keep a remark that needs no action."""
        if text not in self.notes:
            self.notes.append(text)


def worker_count(threads: int | None) -> int:
    """Each worker holds a block or a batch, so the default's limit bounds the memory on a machine of many cores."""
    check_threads(threads)
    return threads or min(usable_cores(), 8)


def head_rows(width: int) -> int:
    """How many of a file's first rows tell what its columns hold."""
    return max(20, min(500, 50_000 // max(width, 1)))


@dataclass(frozen=True)
class Head:
    """A file's first rows."""

    numbers: np.ndarray  # (rows, columns); NaN where a cell is missing or is not a number
    is_text: np.ndarray  # (columns,)
    cells: Callable[[int], list[str]]  # one column, as text
    vectors: Mapping[int, np.ndarray] = field(default_factory=dict)  # the columns with several numbers in a cell
    decimals: Sequence[int] = ()  # the columns whose type declares fractions

    @cached_property
    def fractional(self) -> np.ndarray:
        found = holds_fractions(self.numbers)
        found[[*self.decimals, *(j for j, values in self.vectors.items() if holds_fractions(values).any())]] = True
        return found


def holds_fractions(values: np.ndarray) -> np.ndarray:
    return np.any(np.abs(np.modf(values)[0]) > 0, axis=0)


def misses_one(scores: np.ndarray) -> np.ndarray:
    """Which rows are not probabilities that sum to 1, even allowing for scores rounded to two decimals."""
    slack = min(0.011 + 0.005 * scores.shape[-1], 0.1)
    return ~(np.abs(np.einsum("...j->...", np.abs(scores)) - 1) <= slack) | (np.einsum("...j->...", scores) < 0.9)


@dataclass
class Rows:
    """Consecutive rows of one file. A table gives its other columns by position, and a verified stream by name."""

    scores: np.ndarray
    columns: dict[int | str, Column] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: slice) -> Rows:
        return Rows(self.scores[rows], {name: column[rows] for name, column in self.columns.items()})

    @classmethod
    def of(cls, parts: Sequence[Rows]) -> Rows:
        if len(parts) == 1:
            return parts[0]
        columns = {name: concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
        return cls(np.concatenate([part.scores for part in parts]), columns)


class Table:
    """One open file."""

    path: str  # as messages show it
    head: Head
    names: list[str] | None = None
    vector_names: list[str] | None = None  # the classes of a column of vectors, where the file lists them
    members: tuple[int, ...] = ()  # (L,) for an (n, L, c) array
    length: int | None = None  # the number of rows, which for text is only an estimate
    id_types: Mapping[int, pa.DataType] = {}  # the columns that keep their type when they are the id
    volume: tuple[int, ...] | None = None  # the stored shape of an image or a volume, with the classes last
    is_padded = False  # whether spaces around a cell are only layout
    is_live = False  # whether this is a pipe whose next rows may be long in coming
    score_bytes = 8
    regular = True  # whether it can be read more than once, unlike a pipe
    header_verdict = "words"  # on whether a text's first row, such as 0,1, is a header: see `layout.Verdict`
    first_rows: Sequence[list[str]] = ()
    gaps: Sequence[int] = ()  # where rows of empty cells were skipped
    trailing_gaps = 0  # and how many there are after the last row

    def blocks(self, spec: FileSpec, block_rows: int = 1 << 14) -> Generator[Rows, None, None]:
        """Every row, from the first: the spec's scores and its `others`. Text chooses its own blocks."""
        raise NotImplementedError

    def set_header(self, present: bool) -> None:
        """Take the table's first row as names, or as a sample."""

    @property
    def width(self) -> int:
        return self.head.numbers.shape[1]

    def where(self, row: int) -> str:
        """The file and a row, counted from 0, as a message names them."""
        return f"{self.path}, row {row + 1}"

    def name(self, column: int) -> str:
        return self.names[column] if self.names else ""

    def hint(self, column: int) -> str | None:
        return name_suggests(self.names[column]) if self.names else None

    def key(self, column: int) -> str:
        """What the same column is called in another file."""
        return key(self.names[column]) if self.names else f"#{column}/{self.width}"

    def flag(self, column: int) -> str:
        """A column, quoted as messages show it and as flags take it."""
        return repr(self.name(column) or f"#{column + 1}")

    def flags(self, option: str, columns: Sequence[int]) -> str:
        """An option, once for each of the columns, as a message advises it."""
        return " ".join(f"{option} {self.flag(j)}" for j in columns)

    def describe_columns(self) -> str:
        if self.names is None:
            return f"{self.path} has no column names: give a position, from '#1' to '#{self.width}'"
        return f"{self.path} has {listed(self.names)}"

    def find(self, wanted: str | None) -> int | None:
        """The column with this name, or at this position if it is written like `#1`."""
        if wanted is None:
            return None
        for spell in (str.strip, key):
            if spell(wanted) in (names := list(map(spell, self.names or ()))):
                return names.index(spell(wanted))
        is_position = wanted[:1] == "#" and wanted[1:].isdecimal() and 1 <= float(wanted[1:]) <= self.width
        return int(wanted[1:]) - 1 if is_position else None


@dataclass(frozen=True)
class FileSpec:
    """Every decision about one file. Flags fill it in, inference does the rest, and `checks` watches the guesses."""

    table: Table
    ignored: frozenset[int] = frozenset()
    scores: tuple[int, ...] = ()
    votes: tuple[int, ...] = ()  # the labels that a member gave
    ids: tuple[int, ...] = ()
    truth: int | None = None
    sample_columns: Mapping[str, int] = field(default_factory=dict)  # where those of the flags are
    id_is_counter: bool = False  # only a row number, which is checked against the other files' but is not written out
    scale: Scale = "probabilities"
    places: tuple[int, ...] | None = None  # the class of each score. None in a file of true labels.
    unproven: tuple[int, ...] = ()  # scores that begin with only 0, and might still turn out to be labels
    left_out: tuple[int, ...] = ()  # by inference, and so still watched
    keys: tuple[int, ...] = ()  # left out, but the same in other files so far

    @property
    def has_ids(self) -> bool:
        return bool(self.ids) and not self.id_is_counter

    @property
    def others(self) -> list[int]:
        """The columns to read beside the scores."""
        used = {*self.ids, self.truth, *self.sample_columns.values(), *self.votes, *self.left_out, *self.keys}
        return sorted(j for j in used if j is not None)

    @property
    def free(self) -> list[int]:
        """The columns that have no role so far."""
        taken = {*self.ignored, *self.scores, *self.votes, *self.ids, self.truth, *self.sample_columns.values()}
        return [j for j in range(self.table.width) if j not in taken]

    @property
    def vector(self) -> np.ndarray | None:
        """The first rows' scores, if they are all in one column."""
        return self.table.head.vectors.get(self.scores[0]) if self.scores else None

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one row's scores: (columns,), or (members, columns)."""
        return (*self.table.members, len(self.scores)) if self.vector is None else self.vector.shape[1:]

    @property
    def head_scores(self) -> np.ndarray:
        numbers = self.table.head.numbers[:, list(self.scores)]
        return numbers if self.vector is None else self.vector.reshape(-1, self.shape[-1])

    @property
    def sums_to_one(self) -> bool:
        scores = self.head_scores[~np.isnan(self.head_scores).any(axis=1)]
        return len(scores) > 0 and not misses_one(scores / 100 if self.scale == "percent" else scores).any()
