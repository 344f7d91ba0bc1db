"""Write fused scores, batch by batch, to a file that appears only when it is complete."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.destination import Destination
from fastfusion.errors import printable
from fastfusion.io.columns import Column, require_arrow
from fastfusion.io.outputs import Format, NpyFormat, ParquetFormat, TextFormat, record_batch
from fastfusion.io.pipeline import worker_count

Values: TypeAlias = "Sequence[str | int] | Column | None"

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
        Its extension chooses the format: .csv, .tsv, either with .gz, .parquet or .npy. None writes CSV to
        standard output. All but .npy need the ``cli`` extra.
    columns : sequence of str
        The names of the score columns.
    id_column : str, optional
        The name of a first column of ids. A .npy file holds only the scores.
    predicted : bool
        Whether to end with a column named ``predicted``.
    threads : int, optional
        Threads that format and compress. By default, one for each core, up to 8.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import numpy as np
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
        kind, zipped = format_of(self._path)
        self._is_table = kind != "npy"
        if predicted and not self._is_table:
            raise ValueError("A .npy file holds only scores. For --predict, write CSV or Parquet.")
        self._width, self._has_ids, self._has_predicted = len(columns), id_column is not None, predicted
        self._names = [*([id_column] if id_column is not None else []), *map(str, columns)]
        self._names += ["predicted"] * predicted
        if not self._width or len(set(self._names)) < len(self._names):
            raise ValueError(f"The output needs score columns, and distinct names for all: {self._names}.")
        self._workers = worker_count(threads)
        self._dtype: np.dtype | None = None
        self._pending: deque[Future[memoryview]] = deque()
        self._destination, self._closed = Destination(self._path), False
        file = self._destination.file
        self._format: Format
        if kind == "npy":
            self._format = NpyFormat(file, self._width)
        else:
            self._format = ParquetFormat(file) if kind == "parquet" else TextFormat(self._names, kind, zipped)
        threads = min(self._workers, self._format.most_threads)
        self._pool = ThreadPoolExecutor(threads) if threads and self._workers > 1 else None

    def write(self, scores: ArrayLike, ids: Values = None, predicted: Values = None) -> None:
        """Add rows.

        Parameters
        ----------
        scores : array of shape (n, len(columns))
            Written as float32 if the first batch is, and otherwise as float64.
        ids, predicted : sequence or pyarrow.Array of length n
            Each is needed if the writer has that column.
        """
        if self._closed:
            raise ValueError("The writer is closed.")
        with self._discarding_on_failure():
            batch: Column = self._checked(np.asarray(scores))
            if self._is_table:
                ids = _column(ids, self._has_ids, len(batch), "ids", "id_column")
                predicted = _column(predicted, self._has_predicted, len(batch), "predicted", "predicted=True")
                batch = record_batch(self._names, batch, ids, predicted)
            if self._pool is None:
                self._append(self._format.encode(batch))
            else:
                self._pending.append(self._pool.submit(self._format.encode, batch))
                self._drain(self._workers + 1)

    def _checked(self, scores: np.ndarray) -> np.ndarray:
        scores = scores[:, None] if scores.ndim == 1 and self._width == 1 else scores
        if scores.ndim != 2 or scores.shape[1] != self._width or scores.dtype.kind not in "fiub":
            raise ValueError(f"scores must be numbers of shape (n, {self._width}), not {scores.dtype} {scores.shape}.")
        if self._dtype is None:
            self._dtype = np.dtype(np.float32 if scores.dtype == np.float32 else np.float64)
        if self._dtype == np.float32 and not np.can_cast(scores.dtype, np.float32):
            raise TypeError(f"The first batch was float32, which would round this one of {scores.dtype}.")
        return scores.astype(self._dtype, copy=False)

    def _append(self, encoded: memoryview) -> None:
        for rest in (self._format.header, encoded):
            while rest:  # Unbuffered standard output may take only a part at a time.
                rest = rest[self._destination.file.write(rest) or len(rest) :]
        self._format.header = Format.header

    def _drain(self, most: int) -> None:
        while self._pending and (len(self._pending) > most or self._pending[0].done()):
            self._append(self._pending.popleft().result())

    def close(self) -> None:
        """Complete the file and give it its name."""
        if self._closed:
            return
        if self._dtype is None:
            self.write(np.empty((0, self._width)), [] if self._has_ids else None, [] if self._has_predicted else None)
        with self._discarding_on_failure():
            self._drain(0)
            self._format.finish()
            self._destination.publish()
        self._stop()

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
        if not self._closed:
            self._stop()
            self._format.abandon()
            self._destination.discard()

    def _stop(self) -> None:
        self._closed = True
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            self.close()
        else:
            self._discard()


def _column(values: Values, expected: bool, length: int, argument: str, option: str) -> Column | None:
    import pyarrow as pa

    if (values is not None) != expected:
        raise ValueError(f"Pass {argument} to write() if, and only if, the writer was given {option}.")
    if values is None:
        return None
    if len(values) != length:
        raise ValueError(f"There are {len(values)} values in {argument} for {length} rows of scores.")
    if isinstance(values, pa.ChunkedArray):
        return values.combine_chunks()
    return values if isinstance(values, pa.Array) else pa.array(values, None if length else "string")
