"""Write fused scores, batch by batch, to a file that appears only when it is complete."""

from __future__ import annotations

import gzip
import io
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Literal, TypeAlias

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from fastfusion.destination import Destination
from fastfusion.errors import listed, printable, warn
from fastfusion.io.columns import Column, are_formulas, as_text, pa, pc, pl, pq, require_arrow
from fastfusion.io.spec import worker_count

Values: TypeAlias = "Sequence | Column | None"

_ROW_GROUP_BYTES, _ROW_GROUP_ROWS = 1 << 23, 120_000
_FORMATS = {"": "csv", ".csv": "csv", ".txt": "csv", ".tsv": "tsv", ".tab": "tsv", ".jsonl": "jsonl"}
_FORMATS |= {".parquet": "parquet", ".pq": "parquet", ".npy": "npy"}


def format_of(path: str | None) -> tuple[str, bool]:
    """The format that a path's extension asks for, and whether it is gzipped."""
    name = os.path.basename(path or "").lower()
    zipped = name.endswith(".gz")
    kind = _FORMATS.get(os.path.splitext(name.removesuffix(".gz"))[1])
    if kind is None or (zipped and kind in ("npy", "parquet")):
        raise ValueError(f"{printable(path)} must end in .csv, .tsv, .jsonl (or those and .gz), .parquet or .npy.")
    if kind != "npy":
        require_arrow(f"Writing {printable(path or 'CSV to standard output')}")
    return kind, zipped


class Writer(AbstractContextManager["Writer"]):
    """Write scores with full precision to CSV, TSV, JSON lines, Parquet or .npy.

    The file appears, or replaces an earlier one, only when the writer closes. If the ``with`` block ends in
    an error, or the process is killed, nothing under that name changes.

    Parameters
    ----------
    path : path or None
        A .csv, .tsv or .jsonl, each also with .gz, a .parquet or a .npy. None is the standard output.
    columns : sequence of str
        The names of the score columns. A .npy file holds only the scores.
    id_column : str or list of str, optional
        The name of a first column of ids, or the names of a key whose `ids` are a PyArrow struct.
    predicted : bool
        Whether to end with a column named ``predicted``.
    threads : int, optional
        Threads that format and compress. By default, one for each core, up to 8.
    verbatim : bool
        By default, text in CSV or TSV that a spreadsheet would run as a formula gets a leading apostrophe, which
        `Reader` takes off again. True writes it as it came.
    format : "csv", "tsv" or "jsonl", optional
        For the standard output, or a path whose extension says nothing.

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
        id_column: str | Sequence[str] | None = None,
        predicted: bool = False,
        threads: int | None = None,
        verbatim: bool = False,
        format: Literal["csv", "tsv", "jsonl"] | None = None,
    ) -> None:
        self._path = None if path is None else os.fspath(path)
        kind, self._zipped = format_of(self._path)
        self._kind, self._guards, self._guarded = format or kind, not verbatim and (format or kind) != "jsonl", 0
        if format not in (None, "csv", "tsv", "jsonl") or (self._kind != kind and os.path.splitext(path or "")[1]):
            raise ValueError(f"--format is csv, tsv or jsonl, and must suit the output's name, unlike {format!r}.")
        if predicted and self._kind == "npy":
            raise ValueError("A .npy file holds only scores. For --predict, write CSV or Parquet.")
        self._width, self._has_predicted = len(columns), predicted
        self._id_names = [id_column] if isinstance(id_column, str) else list(id_column or ())
        self._names = [*self._id_names, *map(str, columns), *(["predicted"] if predicted else [])]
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
            key = _column(ids, bool(self._id_names), len(scores), "ids", "id_column")
            labels = _column(predicted, self._has_predicted, len(scores), "predicted", "predicted=True")
            keys = key.flatten() if len(self._id_names) > 1 and len(key) else [key] * len(self._id_names)
            names, texts = self._names, [*keys, labels] if self._has_predicted else keys
            if self._kind != "parquet":
                names = self._spelt(pa.array(names)).to_pylist() if is_first else names
                texts = list(map(self._spelt, texts))
            columns = np.array(scores.T, order="C")  # a copy, so that the caller may use its array again
            batch = pa.record_batch([*texts[: len(keys)], *columns, *texts[len(keys) :]], names)
            encode = self._add_to_parquet if self._kind == "parquet" else self._as_text
            self._pending.append(self._pool.submit(encode, batch, is_first))
            # Someone may be waiting at the other end of a pipe.
            self._drain(self._workers + 1 if self._workers > 1 and self._destination.is_file else 0)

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

    def _spelt(self, column: pa.Array) -> pa.Array:
        """Ids, names or labels as they stand in text."""
        if pa.types.is_integer(column.type):
            return column
        texts = as_text(column, trim=False)
        if self._guards and (count := pc.sum(formulas := are_formulas(texts)).as_py()):
            self._guarded += count
            return pc.if_else(formulas, pc.binary_join_element_wise("'", texts, ""), texts)
        return texts

    def _as_text(self, batch: pa.RecordBatch, is_first: bool) -> bytes:
        frame, text = pl.DataFrame(batch), io.BytesIO()
        if self._kind == "jsonl":
            frame.write_ndjson(text)
        else:
            for j in range(len(self._id_names), len(self._id_names) + self._width):
                values = batch.column(j).to_numpy()
                if not np.all(values > np.floor(values)):  # A vote is written as 1, which also reads as a label.
                    spelt = pl.Series(values).cast(pl.String).str.strip_suffix(".0").replace("NaN", "nan")
                    frame.replace_column(j, spelt.alias(frame.columns[j]))
            frame.write_csv(text, include_header=is_first, separator="," if self._kind == "csv" else "\t")
        # Unlike xopen, this packs the batches in parallel. Higher levels take far longer, and gain little on digits.
        return gzip.compress(text.getvalue(), 1, mtime=0) if self._zipped else text.getvalue()

    def _add_to_parquet(self, batch: pa.RecordBatch, is_first: bool) -> bytes:
        if is_first:  # Scores seldom repeat, so a dictionary of them, Snappy or their range is wasted work.
            others = [*self._id_names, "predicted"]
            packing = {name: "snappy" if name in others else "none" for name in self._names}
            options = {"use_dictionary": ["predicted"], "compression": packing, "write_statistics": others}
            self._parquet = pq.ParquetWriter(self._destination.file, batch.schema, write_page_checksum=True, **options)
        self._row_group.append(batch)
        if sum(map(len, self._row_group)) >= min(_ROW_GROUP_BYTES / self._width / 4, _ROW_GROUP_ROWS):
            self._end_row_group(self._parquet)
        return b""

    def _end_row_group(self, parquet: pq.ParquetWriter) -> None:
        parquet.write_table(pa.Table.from_batches(self._row_group, parquet.schema))
        self._row_group = []

    def _drain(self, most: int) -> None:
        while self._pending and (len(self._pending) > most or self._pending[0].done()):
            self._destination.send(self._pending.popleft().result())

    def close(self) -> None:
        """Complete the file and give it its name."""
        if self._closed:
            return
        if self._dtype is None:
            self.write(np.empty((0, self._width)), [] if self._id_names else None, [] if self._has_predicted else None)
        with self._discarding_on_failure():
            self._drain(0)
            if self._parquet is not None:
                self._end_row_group(self._parquet)
                self._parquet.close()
            elif self._kind == "npy":
                self._write_npy_header(np.dtype(self._dtype))
            self._destination.publish()
        self._discard()
        if self._guarded:
            mend = "Pass --verbatim to write them as they came."
            warn(f"{self._guarded:,} cell(s) got a leading ', so that a spreadsheet does not run them. {mend}")

    @contextmanager
    def _discarding_on_failure(self) -> Iterator[None]:
        try:
            with self._destination.naming_errors():
                yield
        except BaseException:
            self._discard()
            raise

    def _discard(self) -> None:
        """Whatever has not been published."""
        self._closed = True
        self._pool.shutdown(cancel_futures=True)
        if self._parquet is not None:
            self._parquet.is_open = False  # or it would write its footer when collected
        self._destination.discard()

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            self.close()
        else:
            self._discard()


def _column(values: Values, expected: bool, length: int, argument: str, option: str) -> pa.Array:
    if (values is not None) != expected:
        raise ValueError(f"Pass {argument} to write() if, and only if, the writer was given {option}.")
    if values is not None and len(values) != length:
        raise ValueError(f"There are {len(values)} values in {argument} for {length} rows of scores.")
    if values is None or isinstance(values, pa.Array):
        return values
    is_chunked = isinstance(values, pa.ChunkedArray)
    return pa.ChunkedArray.combine_chunks(values) if is_chunked else pa.array(values, None if length else "string")
