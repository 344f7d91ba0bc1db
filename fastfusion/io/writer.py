"""Write fused scores, batch by batch, to a file that appears only when it is complete."""

from __future__ import annotations

import csv
import gzip
import io
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from fastfusion.destination import Destination
from fastfusion.errors import printable
from fastfusion.io.cells import listed
from fastfusion.io.columns import Column, pa, pq, require_arrow
from fastfusion.io.pipeline import worker_count

Values: TypeAlias = "Sequence | Column | None"

_ROW_GROUP_BYTES = 1 << 23
_FORMATS = {"": ",", ".csv": ",", ".txt": ",", ".tsv": "\t", ".tab": "\t"}
_FORMATS |= {".parquet": "parquet", ".pq": "parquet", ".npy": "npy"}


def format_of(path: str | None) -> tuple[str, bool]:
    """What a path's extension asks for: "npy", "parquet" or a separator, and whether it is gzipped."""
    name = os.path.basename(path or "").lower()
    zipped = name.endswith(".gz")
    kind = _FORMATS.get(os.path.splitext(name.removesuffix(".gz"))[1])
    if kind is None or (zipped and len(kind) > 1):
        raise ValueError(f"The name {printable(path)} must end in .csv, .tsv, .csv.gz, .tsv.gz, .parquet or .npy.")
    if kind != "npy":
        require_arrow(f"Writing {printable(path or 'CSV to standard output')}")
    return kind, zipped


class Writer:
    """Write scores with full precision to CSV, TSV, Parquet or .npy.

    The file appears, or replaces an earlier one, only when the writer closes. If the ``with`` block ends in
    an error, or the process is killed, nothing under that name changes.

    Parameters
    ----------
    path : path or None
        A .csv or .tsv, either with .gz, a .parquet or, with no ``cli`` extra, a .npy. None is CSV on standard output.
    columns : sequence of str
        The names of the score columns. A .npy file holds only the scores.
    id_column : str, optional
        The name of a first column of ids.
    predicted : bool
        Whether to end with a column named ``predicted``.
    threads : int, optional
        Threads that format and compress. By default, one for each core, up to 8.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from fastfusion.io import Writer
    >>> path = pathlib.Path(tempfile.mkdtemp(), "fused.npy")
    >>> with Writer(path, ["cat", "dog"]) as writer:
    ...     writer.write([[0.8, 0.2]])
    ...     writer.write([[0.3, 0.7]])
    >>> np.load(path).tolist()
    [[0.8, 0.2], [0.3, 0.7]]
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        columns: Sequence[object],
        *,
        id_column: str | None = None,
        predicted: bool = False,
        threads: int | None = None,
    ) -> None:
        self._path = None if path is None else os.fspath(path)
        self._kind, self._zipped = format_of(self._path)
        if predicted and self._kind == "npy":
            raise ValueError("A .npy file holds only scores. For --predict, write CSV or Parquet.")
        self._width, self._has_ids, self._has_predicted = len(columns), id_column is not None, predicted
        self._names = [*([id_column] if id_column is not None else []), *map(str, columns), *["predicted"] * predicted]
        if not self._width or len(set(self._names)) < len(self._names):
            raise ValueError(f"The output needs score columns, and distinct names for all: {listed(self._names)}.")
        self._workers, self._rows, self._closed = worker_count(threads), 0, False
        self._dtype: np.dtype | None = None
        self._pending: deque[Future[bytes]] = deque()
        self._parquet: pq.ParquetWriter | None = None
        self._row_group: list[pa.RecordBatch] = []
        self._pool = ThreadPoolExecutor(1 if self._kind == "parquet" else self._workers)
        self._destination = Destination(self._path)

    def write(self, scores: ArrayLike, ids: Values = None, predicted: Values = None) -> None:
        """Add rows: scores (n, len(columns)), and n `ids` and `predicted` labels if the writer has those columns.

        The scores are written as float32 if the first batch is, and otherwise as float64.
        """
        if self._closed:
            raise ValueError("The writer is closed.")
        with self._discarding_on_failure():
            is_first, scores = self._dtype is None, self._checked(np.asarray(scores))
            self._rows += len(scores)
            if self._kind == "npy":
                if is_first:
                    self._write_npy_header(scores.dtype)
                self._destination.file.write(np.ascontiguousarray(scores).data)
                return
            ids = _column(ids, self._has_ids, len(scores), "ids", "id_column")
            predicted = _column(predicted, self._has_predicted, len(scores), "predicted", "predicted=True")
            batch = _record_batch(self._names, scores, ids, predicted)
            encode = self._add_to_parquet if self._kind == "parquet" else self._as_text
            self._pending.append(self._pool.submit(encode, batch, is_first))
            self._drain(self._workers + 1 if self._workers > 1 else 0)

    def _checked(self, scores: np.ndarray) -> np.ndarray:
        scores = scores[:, None] if scores.ndim == 1 and self._width == 1 else scores
        if scores.ndim != 2 or scores.shape[1] != self._width or scores.dtype.kind not in "fiub":
            raise ValueError(f"scores must be numbers of shape (n, {self._width}), not {scores.dtype} {scores.shape}.")
        if self._dtype is None:
            self._dtype = np.dtype(np.float32 if scores.dtype == np.float32 else np.float64)
        if self._dtype == np.float32 and not np.can_cast(scores.dtype, np.float32):
            raise TypeError(f"The first batch was float32, which would round this one of {scores.dtype}.")
        return scores.astype(self._dtype, copy=False)

    def _write_npy_header(self, dtype: np.dtype) -> None:
        """NumPy leaves room in it for the number of rows to grow."""
        shape = (self._rows, self._width) if self._width > 1 else (self._rows,)
        self._destination.file.seek(0)
        npy.write_array_header_1_0(self._destination.file, {"descr": dtype.str, "fortran_order": False, "shape": shape})

    def _as_text(self, batch: pa.RecordBatch, is_first: bool) -> bytes:
        from pyarrow.csv import WriteOptions, write_csv

        options = WriteOptions(include_header=False, batch_size=8192, delimiter=self._kind, quoting_style="none")
        try:
            write_csv(batch, sink := pa.BufferOutputStream(), options)
        except pa.ArrowInvalid:  # Some text holds a separator, a quote or a line break.
            options.quoting_style = "needed"
            write_csv(batch, sink := pa.BufferOutputStream(), options)
        text = sink.getvalue()
        if is_first:  # PyArrow would quote every name.
            csv.writer(header := io.StringIO(), delimiter=self._kind).writerow(self._names)
            text = header.getvalue().removesuffix("\r\n").encode() + b"\n" + text
        # Unlike xopen, this packs the batches in parallel. Higher levels take far longer, and gain little on digits.
        return gzip.compress(memoryview(text), 1, mtime=0) if self._zipped else text

    def _add_to_parquet(self, batch: pa.RecordBatch, is_first: bool) -> bytes:
        if is_first:  # Scores seldom repeat, so a dictionary of them, Snappy or their range is wasted work.
            others = self._names[: self._has_ids] + ["predicted"] * self._has_predicted
            packing = dict.fromkeys(self._names, "none") | dict.fromkeys(others, "snappy")
            options = {"use_dictionary": others[self._has_ids :], "compression": packing, "write_statistics": others}
            self._parquet = pq.ParquetWriter(self._destination.file, batch.schema, write_page_checksum=True, **options)
        self._row_group.append(batch)
        if sum(map(len, self._row_group)) * self._width * 4 >= _ROW_GROUP_BYTES:
            self._end_row_group(self._parquet)
        return b""

    def _end_row_group(self, parquet: pq.ParquetWriter) -> None:
        parquet.write_table(pa.Table.from_batches(self._row_group, parquet.schema))
        self._row_group = []

    def _drain(self, most: int) -> None:
        while self._pending and (len(self._pending) > most or self._pending[0].done()):
            rest = memoryview(self._pending.popleft().result())
            while rest:  # Unbuffered standard output may take only a part at a time.
                rest = rest[self._destination.file.write(rest) or len(rest) :]

    def close(self) -> None:
        """Complete the file and give it its name."""
        if self._closed:
            return
        if self._dtype is None:
            self.write(np.empty((0, self._width)), [] if self._has_ids else None, [] if self._has_predicted else None)
        with self._discarding_on_failure():
            self._drain(0)
            if self._parquet is not None:
                self._end_row_group(self._parquet)
                self._parquet.close()
            elif self._kind == "npy":
                self._write_npy_header(np.dtype(self._dtype))
            self._destination.publish()
        self._discard()

    @contextmanager
    def _discarding_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._discard()
            if isinstance(error, OSError) and error.errno:
                raise OSError(error.errno, error.strerror, self._path or "standard output") from None
            raise

    def _discard(self) -> None:
        """Whatever has not been published."""
        self._closed = True
        self._pool.shutdown(cancel_futures=True)
        if self._parquet is not None:
            self._parquet.is_open = False  # or it would write its footer when collected
        self._destination.discard()

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        (self.close if failure is None else self._discard)()


def _column(values: Values, expected: bool, length: int, argument: str, option: str) -> Column | None:
    if (values is not None) != expected:
        raise ValueError(f"Pass {argument} to write() if, and only if, the writer was given {option}.")
    if values is not None and len(values) != length:
        raise ValueError(f"There are {len(values)} values in {argument} for {length} rows of scores.")
    if values is None or isinstance(values, pa.Array):
        return values
    is_chunked = isinstance(values, pa.ChunkedArray)
    return pa.ChunkedArray.combine_chunks(values) if is_chunked else pa.array(values, None if length else "string")


def _record_batch(names: list[str], scores: np.ndarray, ids: Column, predicted: Column) -> pa.RecordBatch:
    """The columns of the output, copied, so that the caller may use its array again."""
    columns = np.empty(scores.shape[::-1], scores.dtype)
    step = max(512, (1 << 17) // (scores.shape[1] * scores.itemsize))  # strips that stay in the cache
    for start in range(0, len(scores), step):
        columns[:, start : start + step] = scores[start : start + step].T
    return pa.record_batch([array for array in (ids, *map(pa.array, columns), predicted) if array is not None], names)
