"""Find a repeated id among any number of them, in bounded memory."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_KEPT_IN_MEMORY = 1 << 22
_HASHES_AT_ONCE = 1 << 20
_MOST_PARTITIONS = 128
_ODD_CONSTANT = np.uint64(0x9E3779B97F4A7C15)


class IdLedger:
    """The ids seen so far, kept in a temporary file.

    Ids that only rise cannot repeat. Others are hashed at the end, and each range of hashes is sorted by
    itself. Equal hashes are then checked against the ids, so a collision is never reported as a repeat.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_KEPT_IN_MEMORY)  # noqa: SIM115
        self._sizes: list[int] = []
        self._count, self._last, self._orders = 0, pa.nulls(0), [False, True]

    def close(self) -> None:
        self._file.close()

    def add(self, ids: pa.Array) -> None:
        run = ids if not self._count or not self._orders else pa.concat_arrays([self._last, ids])
        self._orders = [as_numbers for as_numbers in self._orders if _rises(run, as_numbers)]
        self._last = pa.concat_arrays([ids[-1:]])
        self._sizes.append(self._file.write(pa.record_batch([ids], ["id"]).serialize()))
        self._count += len(ids)

    def __iter__(self) -> Iterator[pa.Array]:
        self._file.seek(0)
        schema = pa.schema({"id": self._last.type})
        for size in self._sizes:
            yield pa.ipc.read_record_batch(pa.py_buffer(self._file.read(size)), schema).column(0)

    def first_repeat(self) -> tuple[str, int, int] | None:
        """An id that occurs twice, and the two rows."""
        for suspects in () if self._orders else self._repeated_hashes():
            rows: dict[str, int] = {}
            start = 0
            for ids in self:
                found = np.flatnonzero(np.isin(_hashes(ids), suspects))
                for row, value in zip((start + found).tolist(), ids.take(found).to_pylist(), strict=True):
                    if rows.setdefault(str(value), row) != row:
                        return str(value), rows[str(value)], row
                start += len(ids)
        return None

    def _repeated_hashes(self) -> Iterator[np.ndarray]:
        count = min(-(-self._count // _HASHES_AT_ONCE), _MOST_PARTITIONS)
        bounds = np.array([(part << 64) // count for part in range(1, count)], np.uint64)
        with ExitStack() as stack:
            parts = [stack.enter_context(tempfile.SpooledTemporaryFile(1 << 16)) for _ in range(count)]
            for ids in self:
                hashes = np.sort(_hashes(ids))
                for part, share in zip(parts, np.split(hashes, hashes.searchsorted(bounds)), strict=True):
                    part.write(share.data)
            for part in parts:
                part.seek(0)
                hashes = np.sort(np.frombuffer(part.read(), np.uint64))
                if len(repeated := hashes[1:][hashes[1:] == hashes[:-1]]):
                    yield np.unique(repeated)


def _rises(ids: pa.Array, as_numbers: bool) -> bool:
    """As text, or as 9, 10 and 11 do: by length, and then as text."""
    rises = np.asarray(pc.less(ids[:-1], ids[1:]))
    growth = np.diff(pc.binary_length(ids).to_numpy()) if as_numbers and ids.type == pa.string() else 0
    return bool(np.all((growth > 0) | ((growth == 0) & rises)))


def _hashes(ids: pa.Array) -> np.ndarray:
    if ids.type != pa.string():
        return _mix(ids.to_numpy().astype(np.uint64))
    _, offset_buffer, text = ids.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(ids) + 1, 4 * ids.offset)
    padded = text.to_pybytes() + bytes(8)
    # The eight bytes that start at each position, so that an id is hashed a word at a time.
    words = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    masks = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
    lengths = np.diff(offsets)
    hashes = _mix(lengths.astype(np.uint64))
    for start in range(0, int(lengths.max()), 8):
        rows = slice(None) if lengths.min() > start else np.flatnonzero(lengths > start)
        word = words[offsets[:-1][rows] + start] & masks[np.minimum(lengths[rows] - start, 8)]
        hashes[rows] = _mix(hashes[rows] ^ word)
    return hashes


def _mix(values: np.ndarray) -> np.ndarray:
    values = values * _ODD_CONSTANT
    return (values ^ (values >> np.uint64(32))) * _ODD_CONSTANT
