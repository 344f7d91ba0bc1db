"""Match rows by id, where the files are ordered differently or lack some samples.

The ids are held in memory. Scores wait in temporary files, which are mapped and read out of order.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastfusion.errors import warn
from fastfusion.io.extras import contiguous, to_arrow, to_numpy
from fastfusion.io.ledger import IdLedger
from fastfusion.io.rows import Cursor, repeated_id
from fastfusion.io.source import Piece


class _Remainder:
    """The rows of one file from the run in which the ids first differed."""

    def __init__(self, cursor: Cursor, piece: Piece | None, count: int) -> None:
        self.table, self.source = cursor.table, cursor.source
        self.ids: list[Any] = []
        self.rows = np.empty(0, np.int64)  # for each sample, its row here or -1
        self.length = 0
        labels = []
        shape: tuple[int, ...] = (self.table.n_classes,)
        dtype = np.dtype(np.float64)
        with tempfile.TemporaryFile() as file:
            while piece is not None:
                shape, dtype = piece.scores.shape[1:], piece.scores.dtype
                file.write(np.ascontiguousarray(piece.scores).tobytes())
                self.ids.append(piece.ids)
                if piece.labels is not None:
                    labels.append(piece.labels.astype(np.int32))
                self.length += len(piece)
                piece = cursor.take(count)
            file.flush()
            shape = (self.length, *shape)
            self.scores = np.memmap(file, dtype, "r", shape=shape) if file.tell() else np.empty(shape, dtype)
        self.labels = np.concatenate(labels) if labels else None

    def gather(self, start: int, stop: int) -> Piece:
        rows = self.rows[start:stop]
        rows = np.concatenate([rows, np.full(stop - start - len(rows), -1)])
        if self.length == 0:
            return Piece(np.full((len(rows), *self.scores.shape[1:]), np.nan))
        piece = Piece(np.asarray(self.scores).take(rows, axis=0))
        piece.scores[rows < 0] = np.nan
        if self.labels is not None:
            piece.labels = np.where(rows < 0, -1, self.labels[rows])
        return piece


def joined_rows(
    cursors: Sequence[Cursor], taken: Sequence[Piece | None], ledger: IdLedger, count: int
) -> Iterator[list[Piece]]:
    """The remaining samples: the first file's in its order, then any that only later files have."""
    first = next(cursor for cursor in cursors if cursor.table.roles.id is not None)
    streamed = list(ledger)
    done = sum(map(len, streamed))
    files = [_Remainder(cursor, piece, count) for cursor, piece in zip(cursors, taken, strict=True)]
    keyed = [file for file in files if file.table.roles.id is not None]
    kind = next(file.ids[0].type for file in keyed if file.ids)
    ids = pa.chunked_array(streamed + keyed[0].ids, kind)
    for file in keyed:
        own = pa.chunked_array(streamed + file.ids, kind)
        ids = _place(file, own, ids, done, keyed[0])
        file.ids = []
    total = len(ids) - done
    for file in files:
        if file in keyed:
            _check_complete(file, ids, done, keyed)
        else:
            _place_by_position(file, keyed, total, done)
    ids = contiguous(ids[done:].cast(pa.large_string()) if kind == pa.string() else ids[done:])
    for start in range(0, total, count):
        pieces = [file.gather(start, min(start + count, total)) for file in files]
        pieces[cursors.index(first)].ids = ids[start : start + count].cast(kind)
        _merge_labels(files, pieces, ids[start : start + count], start, done)
        yield pieces


def _comparable(ids: Any) -> Any:
    """Ids without what saving did to them: pandas writes 7 as 7.0, and macOS splits accents from letters."""
    if ids.type != pa.string():
        return ids
    if pc.any(pc.ends_with(ids, ".0")).as_py():
        ids = pc.replace_substring_regex(ids, r"^(-?\d+)\.0$", r"\1")
    return ids if pc.all(pc.string_is_ascii(ids)).as_py() is not False else pc.utf8_normalize(ids, "NFD")


def _place(file: _Remainder, own: Any, ids: Any, done: int, first: _Remainder) -> Any:
    """Find each of a file's rows among the ids, and return them with any that it adds."""
    own_keys = _comparable(own)
    places = to_numpy(pc.index_in(own_keys, value_set=_comparable(ids)), -1).astype(np.int64)
    unknown = np.flatnonzero(places < 0)
    if len(unknown) and file.table.places is not None:
        if not file.table.options.omit or len(unknown) == len(own):
            raise _missing(own[unknown[0]], file.source.where(unknown[0]), first, len(unknown), len(own))
        new = own_keys.take(to_arrow(unknown))
        places[unknown] = len(ids) + to_numpy(pc.index_in(new, value_set=new))
        ids = pa.chunked_array(ids.chunks + own.take(to_arrow(unknown)).chunks, ids.type)
    # Labels for samples that no member has are of no use, and are passed over.
    known = np.flatnonzero(places >= 0)
    rows = np.full(len(ids), -1, np.int64)
    rows[places[known[::-1]]] = known[::-1]
    repeats = known[rows[places[known]] != known]
    if len(repeats):
        raise repeated_id(file.table, str(own[repeats[0]]), rows[places[repeats[0]]], repeats[0])
    file.rows = np.maximum(rows[done:] - done, -1).astype(np.int32 if len(own) < 2**31 else np.int64)
    return ids


def _check_complete(file: _Remainder, ids: Any, done: int, keyed: list[_Remainder]) -> None:
    total = len(ids) - done
    lacking = total - int(np.count_nonzero(file.rows >= 0))
    if lacking == 0:
        return
    if file.table.options.omit and file.table.places is not None:
        warn(f"{file.source.path} lacks {lacking:,} of the {len(ids):,} ids, and is absent for those samples.")
        return
    sample = int(np.argmax(np.append(file.rows, -1) < 0))
    holder = next(other for other in keyed if sample < len(other.rows) and other.rows[sample] >= 0)
    raise _missing(ids[done + sample], holder.source.where(done + holder.rows[sample]), file, lacking, len(ids))


def _missing(value: Any, place: str, file: _Remainder, lacking: int, total: int) -> ValueError:
    assert file.table.roles.id is not None
    flag = file.source.flag_name(file.table.roles.id)
    if lacking == total:
        mend = (
            "They share no id. Ids are compared as text, so 007 is not 7. Name the right column with --id, or "
            f"pass --ignore {flag} to match the rows by position."
        )
    elif file.table.places is None:
        mend = "Every sample needs a true label."
    else:
        mend = "Pass --nan-policy omit to fuse each sample from the members that have it."
    more = f", and so are {lacking - 1:,} more" if lacking > 1 else ""
    return ValueError(f"The id {str(value)!r} of {place} is missing from {file.source.path}{more}. {mend}")


def _place_by_position(file: _Remainder, keyed: list[_Remainder], total: int, done: int) -> None:
    """A file without ids follows the members' order, if they have only one."""
    order = np.arange(total)
    for other in keyed:
        if other.table.places is not None and not np.array_equal(other.rows, order):
            raise ValueError(
                f"{file.source.path} has no id column, and the other files are not in one order: see "
                f"{other.source.path}. Add the ids to it."
            )
    if file.length != total:
        raise ValueError(
            f"{file.source.path} has {done + file.length:,} rows and no id column, but "
            f"{keyed[0].source.path} has {done + total:,} rows."
        )
    file.rows = order


def _merge_labels(files: list[_Remainder], pieces: list[Piece], ids: Any, start: int, done: int) -> None:
    """Leave every piece that has labels with those of all the samples."""
    labelled = [(file, piece) for file, piece in zip(files, pieces, strict=True) if piece.labels is not None]
    if not labelled:
        return
    merged = np.full(len(ids), -1, np.intp)
    for file, piece in labelled:
        assert piece.labels is not None
        clash = (merged >= 0) & (piece.labels >= 0) & (merged != piece.labels)
        if clash.any():
            sample = int(clash.argmax())
            raise ValueError(
                f"{file.source.where(done + file.rows[start + sample])} gives the id {str(ids[sample])!r} "
                "another true label than an earlier file does."
            )
        np.maximum(merged, piece.labels, out=merged)
        piece.labels = merged
    if merged.min() < 0:
        raise ValueError(f"No file gives a true label for the id {str(ids[int(merged.argmin())])!r}.")
