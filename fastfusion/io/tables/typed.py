"""Parquet and JSON lines, whose columns have types and may hold lists."""

import json
import re
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from fastfusion.errors import warn
from fastfusion.io.columns import BadCell, as_scores, as_vectors, cells_of, is_numeric, is_spark, numbers_in
from fastfusion.io.pipeline import ordered_map
from fastfusion.io.spec import Dialect, FileSpec, Flags, Head, Pace, Rows, Table, head_rows, holds_fractions
from fastfusion.io.tables.delimited import LineTable
from fastfusion.io.tables.streams import FORMATS, ByteStream, Origin

_STRING_OR_NAN = re.compile(rb'("(?:[^"\\\n]|\\.)*"?)|NaN')  # Python writes NaN, which JSON lacks.


def _flat(names: Iterable[str], columns: Iterable[pa.Array | pa.ChunkedArray]) -> Iterator[tuple[str, pa.Array]]:
    """The columns by name, with one such as `probs.cat` for each field of a record."""
    for name, column in zip(names, columns, strict=True):
        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        if pa.types.is_struct(column.type) and not is_spark(column):
            yield from _flat((f"{name}.{own.name}" for own in column.type), column.flatten())
        else:
            yield name, column


class _TypedTable(Table):
    def _describe(self, columns: list[tuple[str, pa.Array]]) -> None:
        self._stored_names, arrays = [name for name, _ in columns], [array for _, array in columns]
        self.names, self._types = [name.strip() for name in self._stored_names], [array.type for array in arrays]
        values = np.array([numbers_in(array) for array in arrays], float).T
        self.whole_types = {j: str(kind) for j, kind in enumerate(self._types) if pa.types.is_integer(kind)}
        vectors, decimals = {}, []
        for j, kind in enumerate(self._types):
            item = kind.value_type if "list" in str(kind).partition("<")[0] else pa.null()
            if is_spark(arrays[j]) or str(item).startswith(("float", "double", "half", "int", "uint", "decimal")):
                vectors[j] = as_vectors(arrays[j][: head_rows(as_vectors(arrays[j][:1]).size)])
            elif getattr(kind, "scale", 0) > 0 or (pa.types.is_nested(kind) and re.search("float|double", str(kind))):
                decimals.append(j)
        numeric = [is_numeric(array) or pa.types.is_decimal(array.type) for array in arrays]
        self.head = Head(values, ~(numeric | holds_fractions(values)), lambda j: cells_of(arrays[j]), vectors, decimals)

    def _rows(self, spec: FileSpec, found: Mapping[str, pa.Array], count: int, first_row: int) -> Rows:
        nulls = pa.nulls(count)  # for a field that these records lack
        column = {j: found.get(self._stored_names[j], nulls) for j in (*spec.scores, *spec.others)}.__getitem__
        try:
            values = as_scores(list(map(column, spec.scores)), count, None if spec.vector is None else spec.shape[0])
        except BadCell as bad:
            place = f"{self.where(first_row + bad.row)}, column {self.flag(spec.scores[bad.column])}"
            raise ValueError(f"{place}: {bad.problem}") from None
        return Rows(values, {j: column(j) for j in spec.others})


class ParquetTable(_TypedTable):
    dialect = Dialect("Parquet")

    def __init__(self, origin: Origin, files: ExitStack, keeps_row_numbers: bool) -> None:
        self.path, handle = origin.path, files.enter_context(pa.OSFile(origin.location))
        with self._naming_damage():
            # Buffered, so that a file saved as one huge row group is still read a page at a time.
            self._file = pq.ParquetFile(handle, pre_buffer=False, buffer_size=1 << 12, page_checksum_verification=True)
            schema, self.length = self._file.schema_arrow, self._file.metadata.num_rows
            head = next(self._file.iter_batches(head_rows(len(schema)), use_threads=False), schema.empty_table())
        self.score_bytes = 8 if pa.float64() in schema.types else 4
        # pandas keeps a range index in the metadata alone.
        self._ranges = {
            "__index_level_0__" if index["name"] is None else str(index["name"]): ids
            for index in (schema.pandas_metadata or {}).get("index_columns", ())
            if isinstance(index, dict) and index["name"] not in schema.names
            if len(ids := range(index["start"], index["stop"], index["step"])) == self.length
            if keeps_row_numbers or index["name"] is not None
        }
        self._describe(self._columns(head, 0))

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{self.path} is a damaged or unfinished Parquet file: {error}") from None

    def _columns(self, batch: pa.RecordBatch, first_row: int) -> list[tuple[str, pa.Array]]:
        ranges = {name: ids[first_row : first_row + len(batch)] for name, ids in self._ranges.items()}
        indices = [(name, pa.array(np.arange(ids.start, ids.stop, ids.step))) for name, ids in ranges.items()]
        return [*_flat(batch.schema.names, batch.columns), *indices]

    def blocks(self, spec: FileSpec, pace: Pace) -> Generator[Rows, None, None]:
        names = [name for j in (*spec.scores, *spec.others) if (name := self._stored_names[j]) not in self._ranges]
        rows = 0
        with self._naming_damage():
            for batch in self._file.iter_batches(pace.rows, columns=names, use_threads=False):
                yield self._rows(spec, dict(self._columns(batch, rows)), len(batch), rows)
                rows += len(batch)


class JsonTable(LineTable, _TypedTable):
    def __init__(self, stream: ByteStream, flags: Flags) -> None:
        super().__init__(stream, flags)
        self.dialect, self._parsing = replace(self.dialect, format="JSON lines"), pyarrow.json.ParseOptions()
        head = self._checked(self._parse(text := "".join(self.first_lines).encode()), text, 0)
        if len(head) == 1 and all(pa.types.is_floating(kind) or pa.types.is_nested(kind) for kind in head.schema.types):
            raise ValueError(f"{self.path} is not a table: its one JSON object may hold one sample or many. {FORMATS}")
        # PyArrow would turn text such as 2024-01-31 into a time, and so rewrite an id.
        texts = pa.schema((own.name, "string") for own in head.schema if str(own.type).startswith(("time", "string")))
        self._parsing = pyarrow.json.ParseOptions(explicit_schema=texts)
        table = self._checked(self._parse(text), text, 0).select(head.column_names)
        self._describe(list(_flat(table.column_names, table.columns)))

    def _parse(self, text: bytes) -> pa.Table | pa.ArrowInvalid:
        text = _STRING_OR_NAN.sub(lambda found: found[1] or b"null", text) if b"NaN" in text else text
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
        try:
            return pyarrow.json.read_json(pa.BufferReader(text), reading, self._parsing)
        except pa.ArrowInvalid as error:
            return error

    def _checked(self, table: pa.Table | pa.ArrowInvalid, text: bytes, first_row: int) -> pa.Table:
        if not isinstance(table, pa.ArrowInvalid):
            return table
        for row, line in enumerate(filter(bytes.strip, text.splitlines()), first_row):
            try:
                json.loads(line)
            except (ValueError, RecursionError):
                shown = line.decode().strip()[:60]
                raise ValueError(f"{self.where(row)} is no whole JSON object: {shown!r}.") from None
        raise ValueError(f"{self.path}, counting from row {first_row + 1} as 0: {table}. Give each field one type.")

    def blocks(self, spec: FileSpec, pace: Pace) -> Generator[Rows, None, None]:
        rows, known = 0, set(self._stored_names)
        texts = (text for text in self._text(spec.dialect) if not text.isspace())
        for text, parsed in ordered_map(lambda text: (text, self._parse(text)), texts, pace.pool, pace.depth):
            table = self._checked(parsed, text, rows)
            found = dict(_flat(table.column_names, table.columns))
            for name in found.keys() - known:
                if "double" in str(found[name].type) and not self._flags.scores:
                    known.add(name)
                    warn(f"{self.path}: {name!r} holds fractions, but only in later rows, and is not fused.")
            block = self._rows(spec, found, len(table), rows)
            ids: pa.Array = block.columns.get(-1 if spec.id is None else spec.id)
            if ids is not None and ids.type == pa.float64() and np.any(np.abs(numbers_in(ids)) > 2**53):
                raise ValueError(f"{self.path} has ids that are too long for JSON's numbers. Put them in quotes.")
            yield block
            self.length = self._stream.estimate_length(rows := rows + len(table))
