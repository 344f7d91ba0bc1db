"""Turn batches of scores into the bytes of each output format."""

from __future__ import annotations

import csv
import io
import struct
import sys
from collections.abc import Sequence
from typing import IO, Any, Protocol

import numpy as np

from fastfusion.io.extras import to_arrow

_NPY_HEADER_BYTES = 128
_ROW_GROUP_BYTES = 1 << 23
# Digits hardly compress better at higher levels, which take several times as long.
_GZIP_LEVEL = 1


class Format(Protocol):
    # How many threads may encode at once. With 1, the batches are encoded in order.
    most_threads: int

    def encode(self, batch: Any) -> Any:
        """The work on one batch that another thread may do."""

    def append(self, encoded: Any) -> None: ...

    def finish(self) -> None: ...

    def abandon(self) -> None: ...


class TextFormat:
    most_threads = sys.maxsize

    def __init__(self, file: IO[bytes], names: Sequence[str], delimiter: str, zipped: bool) -> None:
        self._file, self._delimiter, self._zipped = file, delimiter, zipped
        header = io.StringIO()
        csv.writer(header, delimiter=delimiter).writerow(names)
        # Held back, so that input that fails at once leaves nothing on standard output.
        self._header = header.getvalue().removesuffix("\r\n").encode() + b"\n"

    def encode(self, batch: Any) -> Any:
        import pyarrow as pa

        try:
            return self._pack(self._format(batch, "none"))
        except pa.ArrowInvalid:  # Some text holds a separator, a quote or a line break.
            return self._pack(self._format(batch, "needed"))

    def _format(self, batch: Any, quoting: str) -> Any:
        import pyarrow as pa
        import pyarrow.csv

        sink = pa.BufferOutputStream()
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter=self._delimiter, quoting_style=quoting)
        pyarrow.csv.write_csv(batch, sink, options)
        return sink.getvalue()

    def _pack(self, data: Any) -> Any:
        import gzip

        # A gzip file may be several in a row, which lets the batches be compressed in parallel.
        return gzip.compress(memoryview(data), _GZIP_LEVEL, mtime=0) if self._zipped else data

    def append(self, encoded: Any) -> None:
        self.finish()
        self._write(encoded)

    def _write(self, data: Any) -> None:
        # Unbuffered standard output may take only a part at a time.
        rest = memoryview(data)
        while (written := self._file.write(rest)) is not None and written < len(rest):
            rest = rest[written:]

    def finish(self) -> None:
        if self._header:
            self._write(self._pack(self._header))
            self._header = b""

    def abandon(self) -> None:
        pass


class ParquetFormat:
    most_threads = 1

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._writer: Any = None
        self._waiting: list[Any] = []
        self._waiting_bytes = 0

    def encode(self, batch: Any) -> None:
        self._waiting.append(batch)
        self._waiting_bytes += batch.nbytes
        if self._waiting_bytes >= _ROW_GROUP_BYTES:
            self._write_row_group()

    def append(self, encoded: None) -> None:
        pass

    def _write_row_group(self) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        table = pa.Table.from_batches(self._waiting)
        if self._writer is None:
            # Scores seldom repeat, so a dictionary of them is wasted work.
            repeating = [name for name in table.column_names if name == "predicted"]
            self._writer = pq.ParquetWriter(self._file, table.schema, use_dictionary=repeating)
        self._writer.write_table(table)
        self._waiting, self._waiting_bytes = [], 0

    def finish(self) -> None:
        if self._waiting:
            self._write_row_group()
        self._writer.close()

    def abandon(self) -> None:
        if self._writer is not None:
            self._writer.is_open = False  # or it would write its footer when collected


class NpyFormat:
    most_threads = 0

    def __init__(self, file: IO[bytes], width: int) -> None:
        self._file, self._width = file, width
        self._rows, self._dtype = 0, np.dtype(np.float64)
        # The header holds the number of rows, so it is written last.
        file.write(bytes(_NPY_HEADER_BYTES))

    def encode(self, batch: np.ndarray) -> np.ndarray:
        return batch

    def append(self, encoded: np.ndarray) -> None:
        self._rows, self._dtype = self._rows + len(encoded), encoded.dtype
        self._file.write(np.ascontiguousarray(encoded).data)

    def finish(self) -> None:
        shape = (self._rows, self._width) if self._width > 1 else (self._rows,)
        fields = {"descr": self._dtype.str, "fortran_order": False, "shape": shape}
        start = b"\x93NUMPY\x01\x00" + struct.pack("<H", _NPY_HEADER_BYTES - 10)
        self._file.seek(0)
        self._file.write((start + repr(fields).encode()).ljust(_NPY_HEADER_BYTES - 1) + b"\n")

    def abandon(self) -> None:
        pass


def record_batch(names: Sequence[str], scores: np.ndarray, ids: Any, predicted: Any) -> Any:
    """The columns of the output, copied, so that the caller may use its array again."""
    import pyarrow as pa

    columns = np.empty(scores.shape[::-1], scores.dtype)
    step = max(512, (1 << 17) // (scores.shape[1] * scores.itemsize))  # strips that stay in the cache
    for start in range(0, len(scores), step):
        columns[:, start : start + step] = scores[start : start + step].T
    arrays = [ids, *map(to_arrow, columns), predicted]
    return pa.RecordBatch.from_arrays([array for array in arrays if array is not None], list(names))
