"""Find repeated ids, and match rows by id where the files are ordered differently or lack some samples.

For a match, the ids are held in memory. Scores wait in temporary files, which are read out of order.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from fastfusion.errors import warn
from fastfusion.io.columns import Column, as_text, comparable, pa, pc, pl
from fastfusion.io.spec import ID, TRUTH, Rows
from fastfusion.io.stream import Stream, merge_labels

_KEPT_IN_MEMORY, _HASHES_AT_ONCE = 1 << 22, 1 << 20


class IdLedger(ExitStack):
    """The ids seen so far, and their hashes, in temporary files."""

    def __init__(self) -> None:
        super().__init__()
        self._ids = self.enter_context(tempfile.SpooledTemporaryFile(_KEPT_IN_MEMORY))  # noqa: SIM115
        self._hashes = self.enter_context(tempfile.SpooledTemporaryFile(_KEPT_IN_MEMORY))  # noqa: SIM115
        self._sizes: list[int] = []

    def add(self, ids: pa.Array) -> None:
        self._schema = pa.schema({"id": ids.type})
        self._sizes.append(self._ids.write(pa.record_batch([ids], ["id"]).serialize()))
        self._hashes.write(_hashes(ids).data)

    def __iter__(self) -> Iterator[pa.Array]:
        self._ids.seek(0)
        for size in self._sizes:
            yield pa.ipc.read_record_batch(pa.py_buffer(self._ids.read(size)), self._schema).column(0)

    def first_repeat(self) -> tuple[str, int, int] | None:
        """An id that occurs twice, and the two rows. Equal hashes may be a collision, so the ids decide."""
        hashes = np.memmap(self._hashes, np.uint64, "r+") if self._sizes else np.empty(0)
        runs = [hashes[start : start + _HASHES_AT_ONCE + 1] for start in range(0, len(hashes), _HASHES_AT_ONCE)]
        if any(np.any(run[1:] < run[:-1]) for run in runs):
            hashes.sort()
        for run in runs:
            suspects, rows, start = run[1:][run[1:] == run[:-1]], dict[str, int](), 0
            for ids in self if len(suspects) else ():
                found = np.flatnonzero(np.isin(_hashes(ids), suspects))
                values = as_text(ids.take(found), trim=False).to_pylist()
                for row, value in zip((start + found).tolist(), values, strict=True):
                    if rows.setdefault(value, row) != row:
                        return value, rows[value], row
                start += len(ids)
        return None


def _hashes(ids: pa.Array) -> np.ndarray:
    is_own_hash = pa.types.is_integer(ids.type)  # Whole numbers often come in order, which spares sorting them.
    return ids.to_numpy().astype(np.uint64) if is_own_hash else pl.Series(as_text(ids, trim=False)).hash().to_numpy()


class _Remainder:
    """The rows of one file from the run in which the ids first differed."""

    def __init__(self, stream: Stream, block: Rows | None, count: int) -> None:
        self.stream, self.table, self.length = stream, stream.table, 0
        self.rows = np.empty(0, np.int64)  # for each sample, its row here or -1
        columns: dict[int | str, list[Column]] = {name: [] for name in (ID, TRUTH, *stream.flags.sample_columns)}
        stream.require_rows()
        dtype = np.float64 if block is None else block.scores.dtype
        with tempfile.TemporaryFile() as file:
            while block is not None:
                file.write(np.ascontiguousarray(block.scores, dtype).tobytes())
                for name in columns.keys() & block.columns.keys():
                    columns[name].append(block.columns[name])
                self.length, block = self.length + len(block), stream.take(count)
            file.flush()
            shape = (max(self.length, 1), *stream.shape)  # Even an absent sample is gathered from some row.
            self.scores = np.memmap(file, dtype, "r", shape=shape) if file.tell() else np.empty(shape, dtype)
        self.ids: list[pa.Array] = columns.pop(ID)
        self.labels = {name: np.concatenate(parts, dtype=float) for name, parts in columns.items() if parts}

    def gather(self, start: int, stop: int) -> Rows:
        rows = np.pad(self.rows[start:stop], (0, stop - start - len(self.rows[start:stop])), constant_values=-1)
        found = Rows(np.asarray(self.scores).take(rows, axis=0), {name: x[rows] for name, x in self.labels.items()})
        for values in (found.scores, *found.columns.values()):
            values[rows < 0] = np.nan
        return found


def joined_rows(streams: list[Stream], taken: list[Rows | None], ledger: IdLedger, count: int) -> Iterator[list[Rows]]:
    """The remaining samples: the first file's in its order, then any that only later files have."""
    streamed = list(ledger)
    done = sum(map(len, streamed))
    files = [_Remainder(stream, block, count) for stream, block in zip(streams, taken, strict=True)]
    keyed = [file for file in files if file.stream.spec.ids]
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
        merge_labels(streams, run, [done + file.rows[start : start + count] for file in files])
        yield run


def _place(file: _Remainder, file_ids: pa.Array, ids: pa.Array, done: int, first: _Remainder) -> pa.Array:
    """Find each of a file's rows among the ids, and return them with any that it adds."""
    file_keys, keys = (x if pa.types.is_primitive(x.type) else comparable(x) for x in (file_ids, ids))
    places = pc.index_in(file_keys, value_set=keys).fill_null(-1).to_numpy().astype(np.int64)
    unknown = np.flatnonzero(places < 0)
    if len(unknown) and file.stream.is_member:
        if not file.stream.flags.omit or len(unknown) == len(file_ids):
            place = file.table.where(unknown[0])
            raise _missing(_shown(file_ids, unknown[0]), place, first, len(unknown), len(file_ids))
        new = file_keys.take(unknown)
        places[unknown] = len(ids) + pc.index_in(new, value_set=new).to_numpy()
        ids = pa.chunked_array(ids.chunks + file_ids.take(unknown).chunks, ids.type)
    # Labels for samples that no member has are of no use, and are passed over.
    known = np.flatnonzero(places >= 0)
    rows = np.full(len(ids), -1, np.int64)
    rows[places[known[::-1]]] = known[::-1]
    if len(repeats := known[rows[places[known]] != known]):
        raise file.stream.repeated_id(_shown(file_ids, repeats[0]), rows[places[repeats[0]]], repeats[0])
    file.rows = np.maximum(rows[done:] - done, -1).astype(np.int32 if len(file_ids) < 2**31 else np.int64)
    return ids


def _shown(ids: pa.Array, row: int) -> str:
    return str(as_text(ids.slice(row, 1))[0])


def _check_complete(file: _Remainder, ids: pa.Array, done: int, keyed: list[_Remainder]) -> None:
    lacking = len(ids) - done - int(np.count_nonzero(file.rows >= 0))
    if lacking and file.stream.flags.omit and file.stream.is_member:
        warn(f"{file.table.path} lacks {lacking:,} of the {len(ids):,} ids, and is absent for those samples.")
    elif lacking:
        sample = int(np.argmax(np.append(file.rows, -1) < 0))
        holder = next(other for other in keyed if sample < len(other.rows) and other.rows[sample] >= 0)
        place = holder.table.where(done + holder.rows[sample])
        raise _missing(_shown(ids, done + sample), place, file, lacking, len(ids))


def _missing(value: str, place: str, file: _Remainder, lacking: int, total: int) -> ValueError:
    mend = "Pass --nan-policy omit to fuse each sample from the members that have it."
    if lacking == total:
        ignore = file.table.flags("--ignore", file.stream.spec.ids)
        mend = f"They share no id (007 is not 7). Name the right column with --id, or pass {ignore}."
    elif not file.stream.is_member:
        mend = "Every sample needs a true label."
    more = f", and so are {lacking - 1:,} more" if lacking > 1 else ""
    return ValueError(f"The id {value!r} of {place} is missing from {file.table.path}{more}. {mend}")


def _place_by_position(file: _Remainder, keyed: list[_Remainder], total: int, done: int) -> None:
    """A file without ids follows the members' order, if they have only one."""
    file.rows, path = np.arange(total), file.table.path
    if other := next((x for x in keyed if x.stream.is_member and not np.array_equal(x.rows, file.rows)), None):
        raise ValueError(f"{path} needs ids, since the others are not in one order: see {other.table.path}.")
    if file.length != total:
        raise ValueError(f"{path} has {done + file.length:,} rows and no ids, but the others have {done + total:,}.")
