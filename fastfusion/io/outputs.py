"""Turn batches of scores into the bytes of each output format."""

from __future__ import annotations

import csv
import gzip
import io
import sys
from collections.abc import Sequence
from typing import IO, TYPE_CHECKING

import numpy as np
from numpy.lib import format as npy

from fastfusion.io.columns import Column

if TYPE_CHECKING:
    import pyarrow as pa

_ROW_GROUP_BYTES = 1 << 23
# Digits hardly compress better at higher levels, which take several times as long.
_GZIP_LEVEL = 1


class Format:
    most_threads = 0  # that may encode at once. With 1, the batches are encoded in order.
    header = memoryview(b"")  # held back, so that input that fails at once leaves nothing on standard output

    def encode(self, batch: Column) -> memoryview:
        """The bytes of one batch, which another thread may make."""
        raise NotImplementedError

    def finish(self) -> None:
        pass

    def abandon(self) -> None:
        pass


class TextFormat(Format):
    most_threads = sys.maxsize

    def __init__(self, names: Sequence[str], delimiter: str, zipped: bool) -> None:
        self._delimiter, self._zipped = delimiter, zipped
        csv.writer(header := io.StringIO(), delimiter=delimiter).writerow(names)
        self.header = self._packed(header.getvalue().removesuffix("\r\n").encode() + b"\n")

    def encode(self, batch: pa.RecordBatch, quoting: str = "none") -> memoryview:
        import pyarrow as pa
        import pyarrow.csv

        options = pyarrow.csv.WriteOptions(
            include_header=False, batch_size=8192, delimiter=self._delimiter, quoting_style=quoting
        )
        try:
            pyarrow.csv.write_csv(batch, sink := pa.BufferOutputStream(), options)
        except pa.ArrowInvalid:  # Some text holds a separator, a quote or a line break.
            if quoting == "needed":
                raise
            return self.encode(batch, "needed")
        return self._packed(sink.getvalue())

    def _packed(self, data: bytes) -> memoryview:
        # A gzip file may be several in a row, which lets the batches be compressed in parallel, unlike with xopen.
        return memoryview(gzip.compress(memoryview(data), _GZIP_LEVEL, mtime=0) if self._zipped else data)


class ParquetFormat(Format):
    most_threads = 1

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._writer: pa.parquet.ParquetWriter | None = None
        self._waiting: list[pa.RecordBatch] = []

    def encode(self, batch: pa.RecordBatch) -> memoryview:
        import pyarrow.parquet as pq

        if self._writer is None:
            # Scores seldom repeat or compress, so a dictionary of them, Snappy or their range is wasted work.
            others = [own.name for own in batch.schema if str(own.type) not in ("float", "double")]
            self._writer = pq.ParquetWriter(
                self._file,
                batch.schema,
                use_dictionary=[name for name in others if name == "predicted"],
                compression={name: "snappy" if name in others else "none" for name in batch.schema.names},
                write_statistics=others,
                write_page_checksum=True,
            )
        self._waiting.append(batch)
        if len(self._waiting) * batch.get_total_buffer_size() >= _ROW_GROUP_BYTES:
            self._write_row_group(self._writer)
        return memoryview(b"")

    def _write_row_group(self, writer: pa.parquet.ParquetWriter) -> None:
        import pyarrow as pa

        if self._waiting:
            writer.write_table(pa.Table.from_batches(self._waiting))
        self._waiting = []

    def finish(self) -> None:
        assert self._writer is not None
        self._write_row_group(self._writer)
        self._writer.close()

    def abandon(self) -> None:
        if self._writer is not None:
            self._writer.is_open = False  # or it would write its footer when collected


class NpyFormat(Format):
    def __init__(self, file: IO[bytes], width: int) -> None:
        self._file, self._row_shape, self._rows, self._dtype = file, (width,) if width > 1 else (), 0, "<f8"
        self.finish()  # NumPy leaves room in a header for the number of rows to grow.

    def encode(self, batch: np.ndarray) -> memoryview:
        self._rows, self._dtype = self._rows + len(batch), batch.dtype.str
        return np.ascontiguousarray(batch).reshape(-1).view(np.uint8).data

    def finish(self) -> None:
        self._file.seek(0)
        shape = (self._rows, *self._row_shape)
        npy.write_array_header_1_0(self._file, {"descr": self._dtype, "fortran_order": False, "shape": shape})


def record_batch(
    names: Sequence[str], scores: np.ndarray, ids: pa.Array | None, predicted: pa.Array | None
) -> pa.RecordBatch:
    """The columns of the output, copied, so that the caller may use its array again."""
    import pyarrow as pa

    columns = np.empty(scores.shape[::-1], scores.dtype)
    step = max(512, (1 << 17) // (scores.shape[1] * scores.itemsize))  # strips that stay in the cache
    for start in range(0, len(scores), step):
        columns[:, start : start + step] = scores[start : start + step].T
    return pa.record_batch([array for array in (ids, *map(pa.array, columns), predicted) if array is not None], names)
