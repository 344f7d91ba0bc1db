"""Walk through several files together, row against row."""

from collections.abc import Generator, Sequence

import numpy as np

from fastfusion.io.checks import check_keys
from fastfusion.io.columns import first_difference
from fastfusion.io.join import IdLedger, joined_rows
from fastfusion.io.spec import ID, Rows
from fastfusion.io.stream import Stream, merge_labels


def aligned_rows(streams: list[Stream], count: int) -> Generator[list[Rows], None, None]:
    """Runs of `count` samples, from each file.

    Files are streamed for as long as their ids agree, and the remainder is joined. The checks that need a
    whole file come before the last run, so a small file with a fault yields nothing.
    """
    keyed = [position for position, stream in enumerate(streams) if stream.spec.ids]
    with IdLedger() as ledger:
        is_last = False
        while not is_last:
            arrived = min((stream.waiting() or count for stream in streams if stream.table.is_live), default=count)
            first_row, taken = streams[0].row, [stream.take(min(count, arrived)) for stream in streams]
            ids = [rows.columns[ID] for position in keyed if (rows := taken[position]) is not None]
            differ = (len(other) != len(ids[0]) or first_difference(ids[0], other) is not None for other in ids[1:])
            if len(ids) not in (0, len(keyed)) or any(differ):
                yield from joined_rows(streams, taken, ledger, count)
                return
            if run := _of_equal_length(streams, taken):
                merge_labels(streams, run, [range(first_row, first_row + count)] * len(run))
            if all(rows is not None and len(rows) == len(run[0]) for rows in taken):
                check_keys([stream.spec for stream in streams], run, first_row, streams[0].flags)
            if ids:
                ledger.add(ids[0])
            is_last = not run or not any(stream.table.is_live or stream.waiting() for stream in streams)
            if is_last and not keyed:
                _check_gaps(streams)
            elif is_last and not streams[keyed[0]].spec.id_is_counter and (repeat := ledger.first_repeat()):
                raise streams[keyed[0]].repeated_id(*repeat)
            if run:
                yield run


def _of_equal_length(streams: Sequence[Stream], taken: Sequence[Rows | None]) -> list[Rows]:
    """The rows, or none at the end. A file that ends early is an error, unless it ends in absent members."""
    longest, run = max(streams, key=lambda stream: stream.row), []
    for stream, rows in zip(streams, taken, strict=True):
        if lacking := longest.row - stream.row:
            stream.require_rows()
            if not (stream.flags.omit and stream.table.trailing_gaps >= lacking and stream.is_member):
                mend = "Files without ids need the same samples in the same order, and a right --header or --no-header."
                if stream.table.trailing_gaps or stream.table.gaps:
                    mend = "Its rows of empty cells were skipped: pass --nan-policy omit if those are missing answers."
                place = longest.table.where(stream.row)
                raise ValueError(f"{stream.table.path} ends after {stream.row:,} rows, but {place} goes on. {mend}")
            absent = Rows(np.full((lacking, *stream.shape), np.nan))
            rows = absent if rows is None else Rows.of([Rows(rows.scores), absent])
            stream.row += lacking
            stream.table.trailing_gaps -= lacking
        if rows is not None:
            run.append(rows)
    return run


def _check_gaps(streams: Sequence[Stream]) -> None:
    """If every file skipped a row of empty cells, but not the same one, the rows between are out of step."""
    first, *others = tables = [stream.table for stream in streams if stream.is_member]
    other = next((table for table in others if list(table.gaps) != list(first.gaps)), None)
    if other is not None and all(table.gaps or table.trailing_gaps for table in tables):
        odd = other if other.gaps else first
        mend = "Pass --nan-policy omit if they are missing answers, or else delete those rows."
        raise ValueError(f"There are empty cells above {odd.where(odd.gaps[0])}, but elsewhere in other files. {mend}")
