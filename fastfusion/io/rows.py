"""Walk through several files together, row against row."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

import numpy as np

from fastfusion.io.member import Table
from fastfusion.io.source import Piece

if TYPE_CHECKING:
    from fastfusion.io.ledger import IdLedger


class Cursor:
    """A table's rows, in runs of whatever length is asked for."""

    def __init__(self, table: Table, pieces: Iterator[Piece]) -> None:
        self.table, self.source, self._pieces = table, table.source, pieces
        self._rest: Piece | None = None
        self.row = 0

    @property
    def finished(self) -> bool:
        if self._rest is None:
            self._rest = next(self._pieces, None)
        return self._rest is None

    def take(self, count: int) -> Piece | None:
        """The next rows: fewer at the end of the file, and then None."""
        parts = []
        while count and not self.finished:
            assert self._rest is not None
            part, rest = self._rest[:count], self._rest[count:]
            self._rest = rest if len(rest) else None
            parts.append(part)
            count -= len(part)
            self.row += len(part)
        return concatenate(parts) if parts else None


def concatenate(parts: Sequence[Piece]) -> Piece:
    if len(parts) == 1:
        return parts[0]
    whole = Piece(np.concatenate([part.scores for part in parts]))
    if parts[0].ids is not None:
        import pyarrow as pa

        whole.ids = pa.concat_arrays([part.ids for part in parts])
    if parts[0].labels is not None:
        whole.labels = np.concatenate([part.labels for part in parts if part.labels is not None])
    return whole


def aligned_rows(cursors: Sequence[Cursor], count: int, joined_rows: Callable) -> Generator[list[Piece], None, None]:
    """Runs of `count` samples, as one piece from each file.

    Files are streamed for as long as their ids agree, and the remainder is joined. The checks that need a
    whole file come before the last run, so a small file with a fault yields nothing.
    """
    keyed = [position for position, cursor in enumerate(cursors) if cursor.table.roles.id is not None]
    with ExitStack() as stack:
        ledger = None
        if keyed:
            from fastfusion.io.ledger import IdLedger

            ledger = stack.enter_context(closing(IdLedger()))
        while True:
            taken = [cursor.take(count) for cursor in cursors]
            if ledger is not None and not _same_ids([taken[position] for position in keyed]):
                yield from joined_rows(cursors, taken, ledger, count)
                return
            pieces = of_equal_length(cursors, taken)
            if not pieces:
                return
            check_labels(cursors, pieces)
            if ledger is not None:
                ledger.add(pieces[keyed[0]].ids)
            if all(cursor.finished for cursor in cursors):
                _check_gaps(cursors)
                if ledger is not None:
                    _check_repeats(cursors[keyed[0]], ledger)
            yield pieces


def _same_ids(pieces: list[Piece | None]) -> bool:
    first = pieces[0]
    if first is None:
        return all(piece is None for piece in pieces)
    return all(piece is not None and piece.ids.equals(first.ids) for piece in pieces[1:])


def of_equal_length(cursors: Sequence[Cursor], taken: Sequence[Piece | None]) -> list[Piece]:
    """The pieces, or none at the end. A file that ends early is an error."""
    longest = max(cursors, key=lambda cursor: cursor.row)
    pieces = []
    for cursor, piece in zip(cursors, taken, strict=True):
        lacking, table = longest.row - cursor.row, cursor.table
        if lacking:
            if not (table.options.omit and cursor.source.trailing_gaps >= lacking and table.places):
                raise _unequal(cursor, longest)
            absent = Piece(np.full((lacking, table.n_classes), np.nan))
            piece = absent if piece is None else concatenate([piece, absent])
            cursor.row += lacking
            cursor.source.trailing_gaps -= lacking
        if piece is not None:
            pieces.append(piece)
    return pieces


def _unequal(short: Cursor, long: Cursor) -> ValueError:
    mend = "Files without ids need the same samples in the same order."
    if long.row == short.row + 1 and long.finished:
        if short.source.trailing_gaps or short.source.gaps:
            mend = "Its row of empty cells was skipped: pass --nan-policy omit if that is a missing answer."
        else:
            mend += " If a first row is misread, pass --header or --no-header."
    return ValueError(
        f"{short.source.path} ends after {short.row:,} rows, but {long.source.where(short.row)} goes on. {mend}"
    )


def check_labels(cursors: Sequence[Cursor], pieces: Sequence[Piece]) -> None:
    """Files that carry the true labels show by them whether their rows are in step."""
    labelled = [(c, p.labels) for c, p in zip(cursors, pieces, strict=True) if p.labels is not None]
    for cursor, labels in labelled[1:]:
        first, expected = labelled[0]
        if not np.array_equal(labels, expected):
            row = cursor.row - len(labels) + int(np.argmax(labels != expected))
            raise ValueError(
                f"{cursor.source.where(row)} has another true label than {first.source.where(row)}. The files "
                "are not in the same order, or are not about the same samples. Match them with --id."
            )


def _check_gaps(cursors: Sequence[Cursor]) -> None:
    """If every file skipped a row of empty cells, but not the same one, the rows between are out of step."""
    if any(cursor.table.roles.id is not None for cursor in cursors):
        return
    members = [cursor.source for cursor in cursors if cursor.table.places is not None]
    if all(source.gaps or source.trailing_gaps for source in members):
        for source in members:
            if list(source.gaps) != list(members[0].gaps):
                odd = source if source.gaps else members[0]
                raise ValueError(
                    f"There are empty cells above {odd.where(odd.gaps[0])}, and other files have them in other "
                    "rows. Pass --nan-policy omit if they are missing answers, or else delete those rows."
                )


def _check_repeats(cursor: Cursor, ledger: IdLedger) -> None:
    repeat = None if cursor.table.roles.id_is_counter else ledger.first_repeat()
    if repeat is not None:
        raise repeated_id(cursor.table, *repeat)


def repeated_id(table: Table, value: str, first: int, second: int) -> ValueError:
    assert table.roles.id is not None
    return ValueError(
        f"{table.source.where(second)}: the id {value!r} is repeated from row {first + 1}. Remove one of the "
        f"two, name another column with --id, or pass --ignore {table.source.flag_name(table.roles.id)} to "
        "match the rows by position."
    )
