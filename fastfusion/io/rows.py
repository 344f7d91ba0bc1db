"""Walk through several files together, row against row."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing

import numpy as np

from fastfusion.io.checks import check_keys
from fastfusion.io.columns import first_difference
from fastfusion.io.spec import GROUP, ID, TRUTH, Rows
from fastfusion.io.stream import Stream


def aligned_rows(streams: Sequence[Stream], count: int) -> Generator[list[Rows], None, None]:
    """Runs of `count` samples, from each file.

    Files are streamed for as long as their ids agree, and the remainder is joined. The checks that need a
    whole file come before the last run, so a small file with a fault yields nothing.
    """
    keyed = [position for position, stream in enumerate(streams) if stream.spec.id is not None]
    settled: set[str] = set()
    with ExitStack() as stack:
        if keyed:  # Ids need PyArrow.
            from fastfusion.io.join import joined_rows
            from fastfusion.io.ledger import IdLedger

            ledger = stack.enter_context(closing(IdLedger()))
        while True:
            first_row, taken = streams[0].row, [stream.take(count) for stream in streams]
            if keyed and not _same_ids([taken[position] for position in keyed]):
                yield from joined_rows(streams, taken, ledger, count)
                return
            if not (run := _of_equal_length(streams, taken)):
                return
            _check_labels(streams, run, first_row)
            if all(rows is own for rows, own in zip(run, taken, strict=True)):
                check_keys([stream.spec for stream in streams], run, first_row, settled)
            if keyed:
                ledger.add(run[keyed[0]].columns[ID])
            if all(stream.finished for stream in streams):
                if not keyed:
                    _check_gaps(streams)
                elif not streams[keyed[0]].spec.id_is_counter and (repeat := ledger.first_repeat()):
                    raise streams[keyed[0]].repeated_id(*repeat)
            yield run


def _same_ids(taken: list[Rows | None]) -> bool:
    ids = [rows.columns[ID] for rows in taken if rows is not None]
    same = (len(own) == len(ids[0]) and first_difference(ids[0], own) is None for own in ids[1:])
    return len(ids) in (0, len(taken)) and all(same)


def _of_equal_length(streams: Sequence[Stream], taken: Sequence[Rows | None]) -> list[Rows]:
    """The rows, or none at the end. A file that ends early is an error, unless it ends in absent members."""
    longest, run = max(streams, key=lambda stream: stream.row), []
    for stream, rows in zip(streams, taken, strict=True):
        if lacking := longest.row - stream.row:
            if not (stream.flags.omit and stream.table.trailing_gaps >= lacking and stream.is_member):
                raise _unequal(stream, longest)
            absent = Rows(np.full((lacking, *stream.shape), np.nan))
            rows = absent if rows is None else Rows.of([Rows(rows.scores), absent])
            stream.row += lacking
            stream.table.trailing_gaps -= lacking
        if rows is not None:
            run.append(rows)
    return run


def _unequal(short: Stream, long: Stream) -> ValueError:
    mend = "Files without ids need the same samples in the same order."
    if long.row == short.row + 1 and long.finished:
        mend += " If a first row is misread, pass --header or --no-header."
        if short.table.trailing_gaps or short.table.gaps:
            mend = "Its row of empty cells was skipped: pass --nan-policy omit if that is a missing answer."
    return ValueError(
        f"{short.table.path} ends after {short.row:,} rows, but {long.table.where(short.row)} goes on. {mend}"
    )


def _check_labels(streams: Sequence[Stream], run: Sequence[Rows], first_row: int) -> None:
    """Files that carry the true labels, or the groups, show by them whether their rows are in step."""
    for kind in (TRUTH, GROUP):
        found = [
            (own.table, rows.columns[kind]) for own, rows in zip(streams, run, strict=True) if kind in rows.columns
        ]
        for table, labels in found[1:]:
            if (row := first_difference(found[0][1], labels)) is not None:
                raise ValueError(
                    f"{table.where(first_row + row)} has another {kind} than {found[0][0].where(first_row + row)}. The "
                    "files are not in the same order, or are not about the same samples. Match them with --id."
                )


def _check_gaps(streams: Sequence[Stream]) -> None:
    """If every file skipped a row of empty cells, but not the same one, the rows between are out of step."""
    first, *others = tables = [stream.table for stream in streams if stream.is_member]
    other = next((table for table in others if list(table.gaps) != list(first.gaps)), None)
    if other is not None and all(table.gaps or table.trailing_gaps for table in tables):
        odd = other if other.gaps else first
        raise ValueError(
            f"There are empty cells above {odd.where(odd.gaps[0])}, and other files have them in other rows. "
            "Pass --nan-policy omit if they are missing answers, or else delete those rows."
        )
