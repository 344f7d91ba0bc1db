"""Parquet files."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from fastfusion.io.cells import BadCell, number, numbers
from fastfusion.io.extras import require_arrow, to_numpy
from fastfusion.io.source import Options, Pace, Piece, Roles, Sample, Source, encode_labels, sample_rows, side_by_side


class ParquetSource(Source):
    def __init__(self, path: str, options: Options) -> None:
        require_arrow(f"Reading {path}")
        import pyarrow as pa
        import pyarrow.parquet as pq

        self.path = path
        self._handle = pa.OSFile(path)
        try:
            # Buffered, so that a file saved as one huge row group is still read a page at a time.
            self._file = pq.ParquetFile(self._handle, pre_buffer=False, buffer_size=1 << 16)
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from None
        self._schema = self._file.schema_arrow
        self.names = [name.strip() for name in self._schema.names]
        self.score_bytes = 8 if pa.float64() in self._schema.types else 4
        head = next(self._batches(sample_rows(len(self.names)), None), None)
        columns = head.columns if head is not None else [pa.nulls(0)] * len(self.names)
        values = np.full((len(columns[0]), len(columns)), np.nan)
        is_text = np.zeros(len(columns), bool)
        for position, column in enumerate(columns):
            if pa.types.is_nested(column.type):
                options.note(f"{path}: column {self.flag_name(position)} holds lists, not one score a row.")
            if _is_numeric(column.type):
                values[:, position] = _scores(column)
            else:
                parsed = [number(cell) for cell in _cells(column)]
                values[:, position] = np.array(parsed, float)
                is_text[position] = not np.any(values[:, position] % 1 > 0)
        self.sample = Sample(values, is_text, lambda position: _cells(columns[position]))

    def _damaged(self, error: Exception) -> ValueError:
        return ValueError(f"{self.path} is a damaged or unfinished Parquet file: {error}")

    def _batches(self, rows: int, columns: list[str] | None) -> Iterator[Any]:
        import pyarrow as pa

        try:
            yield from self._file.iter_batches(rows, columns=columns, use_threads=False)
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from None

    def count_rows(self) -> int:
        return self._file.metadata.num_rows

    def close(self) -> None:
        self._handle.close()

    def id_type(self, column: int) -> str:
        import pyarrow as pa

        kind = self._schema.field(column).type
        return str(kind) if pa.types.is_integer(kind) else "string"

    def pieces(self, roles: Roles, pace: Pace) -> Generator[Piece, None, None]:
        names = self._schema.names
        used = [*roles.scores, *(column for column in (roles.id, roles.truth) if column is not None)]
        score_names = [names[j] for j in roles.scores]
        are_floats = all(str(self._schema.field(j).type) in ("float", "double") for j in roles.scores)
        rows = 0
        for batch in self._batches(pace.rows, [names[j] for j in used]):
            if are_floats:
                piece = Piece(side_by_side(batch.select(score_names)))
            else:
                piece = Piece(np.column_stack([self._convert(batch[names[j]], j, rows) for j in roles.scores]))
            if roles.id is not None:
                ids = batch[names[roles.id]]
                piece.ids = ids if self.id_type(roles.id) != "string" else _texts(ids)
            if roles.truth is not None:
                labels = batch[names[roles.truth]]
                piece.labels, piece.label_texts = encode_labels(labels if _is_numeric(labels.type) else _texts(labels))
            rows += len(batch)
            yield piece

    def _convert(self, values: Any, column: int, first_row: int) -> np.ndarray:
        try:
            return _scores(values)
        except BadCell as bad:
            place = f"{self.where(first_row + bad.row)}, column {self.flag_name(column)}"
            raise ValueError(f"{place}: {bad.text[:60]!r} is not a number.") from None


def _is_numeric(kind: Any) -> bool:
    from pyarrow import types

    return any(test(kind) for test in (types.is_floating, types.is_integer, types.is_boolean, types.is_null))


def _scores(column: Any) -> np.ndarray:
    import pyarrow as pa

    if column.type == pa.float16():
        return to_numpy(column).astype(np.float32)
    if column.type == pa.float32():
        return to_numpy(column)
    return to_numpy(column.cast(pa.float64(), safe=False)) if _is_numeric(column.type) else numbers(_texts(column))


def _texts(column: Any) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    try:
        return pc.ascii_trim_whitespace(column.cast(pa.string()))
    except pa.ArrowException:  # bytes, UUIDs and lists
        return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())


def _cells(column: Any) -> list[str]:
    return [text or "" for text in _texts(column).to_pylist()]
