"""Match rows by id, where the files are ordered differently or lack some samples.

The ids are held in memory. Scores wait in temporary files, which are mapped and read out of order.
"""

import tempfile
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import ChunkedArray

from fastfusion.errors import warn
from fastfusion.io.columns import Column, comparable
from fastfusion.io.ledger import IdLedger
from fastfusion.io.spec import GROUP, ID, TRUTH, Rows
from fastfusion.io.stream import Stream


class _Remainder:
    """The rows of one file from the run in which the ids first differed."""

    def __init__(self, stream: Stream, block: Rows | None, count: int) -> None:
        self.stream, self.table, self.length = stream, stream.table, 0
        self.rows = np.empty(0, np.int64)  # for each sample, its row here or -1
        columns: dict[int | str, list[Column]] = {ID: [], TRUTH: [], GROUP: []}
        dtype = np.float64 if block is None else block.scores.dtype
        with tempfile.TemporaryFile() as file:
            while block is not None:
                file.write(np.ascontiguousarray(block.scores, dtype).tobytes())
                for name in columns.keys() & block.columns.keys():
                    columns[name].append(block.columns[name])
                self.length, block = self.length + len(block), stream.take(count)
            file.flush()
            shape = (self.length, *stream.shape)
            self.scores = np.memmap(file, dtype, "r", shape=shape) if file.tell() else np.empty(shape, dtype)
        self.ids: list[pa.Array] = columns.pop(ID)
        self.labels = {name: np.concatenate(parts, dtype=np.int32) for name, parts in columns.items() if parts}

    def gather(self, start: int, stop: int) -> Rows:
        rows = np.pad(self.rows[start:stop], (0, stop - start - len(self.rows[start:stop])), constant_values=-1)
        if self.length == 0:
            return Rows(np.full((len(rows), *self.stream.shape), np.nan))
        found = Rows(np.asarray(self.scores).take(rows, axis=0), {name: own[rows] for name, own in self.labels.items()})
        for values in (found.scores, *found.columns.values()):
            values[rows < 0] = np.nan if values is found.scores else -1
        return found


def joined_rows(streams: list[Stream], taken: list[Rows | None], ledger: IdLedger, count: int) -> Iterator[list[Rows]]:
    """The remaining samples: the first file's in its order, then any that only later files have."""
    streamed = list(ledger)
    done = sum(map(len, streamed))
    files = [_Remainder(stream, block, count) for stream, block in zip(streams, taken, strict=True)]
    keyed = [file for file in files if file.stream.spec.id is not None]
    kind = next(file.ids[0].type for file in keyed if file.ids)
    ids = pa.chunked_array(streamed + keyed[0].ids, kind)
    for file in keyed:
        ids, file.ids = _place(file, pa.chunked_array(streamed + file.ids, kind), ids, done, keyed[0]), []
    total = len(ids) - done
    for file in files:
        if file in keyed:
            _check_complete(file, ids, done, keyed)
        else:
            _place_by_position(file, keyed, total, done)
    for start in range(0, total, count):
        run = [file.gather(start, min(start + count, total)) for file in files]
        run[0].columns[ID] = pa.concat_arrays(ids[done + start : done + start + count].chunks)
        for name in (TRUTH, GROUP):
            _merge_labels(name, files, run, start, done)
        yield run


def _place(file: _Remainder, own: ChunkedArray, ids: ChunkedArray, done: int, first: _Remainder) -> ChunkedArray:
    """Find each of a file's rows among the ids, and return them with any that it adds."""
    own_keys, keys = (comparable(column) if column.type == pa.string() else column for column in (own, ids))
    places = pc.index_in(own_keys, value_set=keys).fill_null(-1).to_numpy().astype(np.int64)
    unknown = np.flatnonzero(places < 0)
    if len(unknown) and file.stream.is_member:
        if not file.stream.flags.omit or len(unknown) == len(own):
            raise _missing(str(own[unknown[0]]), file.table.where(unknown[0]), first, len(unknown), len(own))
        new = own_keys.take(unknown)
        places[unknown] = len(ids) + pc.index_in(new, value_set=new).to_numpy()
        ids = pa.chunked_array(ids.chunks + own.take(unknown).chunks, ids.type)
    # Labels for samples that no member has are of no use, and are passed over.
    known = np.flatnonzero(places >= 0)
    rows = np.full(len(ids), -1, np.int64)
    rows[places[known[::-1]]] = known[::-1]
    if len(repeats := known[rows[places[known]] != known]):
        raise file.stream.repeated_id(str(own[repeats[0]]), rows[places[repeats[0]]], repeats[0])
    file.rows = np.maximum(rows[done:] - done, -1).astype(np.int32 if len(own) < 2**31 else np.int64)
    return ids


def _check_complete(file: _Remainder, ids: ChunkedArray, done: int, keyed: list[_Remainder]) -> None:
    lacking = len(ids) - done - int(np.count_nonzero(file.rows >= 0))
    if lacking and file.stream.flags.omit and file.stream.is_member:
        warn(f"{file.table.path} lacks {lacking:,} of the {len(ids):,} ids, and is absent for those samples.")
    elif lacking:
        sample = int(np.argmax(np.append(file.rows, -1) < 0))
        holder = next(other for other in keyed if sample < len(other.rows) and other.rows[sample] >= 0)
        raise _missing(str(ids[done + sample]), holder.table.where(done + holder.rows[sample]), file, lacking, len(ids))


def _missing(value: str, place: str, file: _Remainder, lacking: int, total: int) -> ValueError:
    mend = "Pass --nan-policy omit to fuse each sample from the members that have it."
    if lacking == total:
        flag = file.table.flag(file.stream.spec.id or 0)
        mend = f"They share no id (007 is not 7). Name the right column with --id, or pass --ignore {flag}."
    elif not file.stream.is_member:
        mend = "Every sample needs a true label."
    more = f", and so are {lacking - 1:,} more" if lacking > 1 else ""
    return ValueError(f"The id {value!r} of {place} is missing from {file.table.path}{more}. {mend}")


def _place_by_position(file: _Remainder, keyed: list[_Remainder], total: int, done: int) -> None:
    """A file without ids follows the members' order, if they have only one."""
    file.rows, path = np.arange(total), file.table.path
    if other := next((own for own in keyed if own.stream.is_member and not np.array_equal(own.rows, file.rows)), None):
        raise ValueError(f"{path} needs ids, since the others are not in one order: see {other.table.path}.")
    if file.length != total:
        raise ValueError(f"{path} has {done + file.length:,} rows and no ids, but the others have {done + total:,}.")


def _merge_labels(name: str, files: list[_Remainder], run: list[Rows], start: int, done: int) -> None:
    """Leave every file's rows that have labels with those of all the samples."""
    ids, merged = run[0].columns[ID], None
    for file, rows in ((file, rows) for file, rows in zip(files, run, strict=True) if name in rows.columns):
        own = rows.columns[name]
        merged = own.astype(np.intp) if merged is None else merged
        if len(clashes := np.nonzero((merged >= 0) & (own >= 0) & (merged != own))[0]):
            place = file.table.where(done + file.rows[start + clashes[0]])
            raise ValueError(f"{place} gives the id {str(ids[clashes[0]])!r} another {name} than an earlier file does.")
        rows.columns[name] = np.maximum(merged, own, out=merged)
    if merged is not None and merged.min() < 0:
        raise ValueError(f"No file gives a {name} for the id {str(ids[np.nonzero(merged < 0)[0][0]])!r}.")
