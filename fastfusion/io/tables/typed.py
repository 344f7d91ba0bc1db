"""Parquet and JSON, whose columns have types and may hold lists."""

import json
import re
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.json

from fastfusion.errors import listed
from fastfusion.io.columns import BadCell, as_scores, as_vectors, cells_of, is_numeric, is_spark, numbers_in, pq
from fastfusion.io.spec import FileSpec, Flags, Head, Rows, Table, head_rows, holds_fractions
from fastfusion.io.tables.delimited import LineTable
from fastfusion.io.tables.streams import FORMATS, ByteStream, text_blocks

_RECORDS_IN_A_BLOCK = 10_000
_TOO_LONG = "has ids that are too long for JSON's numbers. Put them in quotes."


def _flat(names: Iterable[str], columns: Iterable[pa.Array | pa.ChunkedArray]) -> Iterator[tuple[str, pa.Array]]:
    """The columns by name, with one such as `probs.cat` for each field of a record."""
    for name, column in zip(names, columns, strict=True):
        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        if pa.types.is_struct(column.type) and not is_spark(column):
            yield from _flat((f"{name}.{part.name}" for part in column.type), column.flatten())
        else:
            yield name, column


class _TypedTable(Table):
    def _describe(self, columns: list[tuple[str, pa.Array]]) -> None:
        self._stored_names, arrays = [name for name, _ in columns], [array for _, array in columns]
        self.names, self._types = [name.strip() for name in self._stored_names], [array.type for array in arrays]
        values = np.array([numbers_in(array) for array in arrays], float).T
        self.id_types = {j: kind for j, kind in enumerate(self._types) if pa.types.is_integer(kind)}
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
    def __init__(self, path: str, location: str, files: ExitStack, keeps_row_numbers: bool) -> None:
        self.path, handle = path, files.enter_context(pa.OSFile(location))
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
        kinds = (kind.value_type if pa.types.is_dictionary(kind) else kind for kind in self._types)
        self.id_types = {j: kind for j, kind in enumerate(kinds) if "string" not in str(kind)}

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

    def blocks(self, spec: FileSpec, block_rows: int = 1 << 14) -> Generator[Rows, None, None]:
        names = [name for j in (*spec.scores, *spec.others) if (name := self._stored_names[j]) not in self._ranges]
        rows = 0
        with self._naming_damage():
            for batch in self._file.iter_batches(block_rows, columns=names, use_threads=False):
                yield self._rows(spec, dict(self._columns(batch, rows)), len(batch), rows)
                rows += len(batch)


def _scores_by_label(value: object) -> dict | None:
    """From `[{"label": "cat", "score": 0.9}, ...]`, which may stand inside one more list."""
    entries = value[0] if isinstance(value, list) and len(value) == 1 else value
    with suppress(TypeError, KeyError):
        if isinstance(entries, list) and len(scores := {str(x["label"]): x["score"] for x in entries}) > 1:
            return scores if len(scores) == len(entries) else None
    return None


def _as_record(value: object) -> dict:
    """One sample, with a field for each class where the classes are listed beside their scores."""
    value = value[0] if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict) else value
    fields = dict(value) if isinstance(value, dict) else {"scores": value}
    labels, scores = fields.get("labels"), fields.get("scores")
    if isinstance(labels, list) and isinstance(scores, list) and len(labels) == len(scores):
        fields["scores"] = [{"label": x, "score": y} for x, y in zip(labels, scores, strict=True)]
        del fields["labels"]
    return dict(item for name, field in fields.items() for item in (_scores_by_label(field) or {name: field}).items())


class JsonTable(LineTable, _TypedTable):
    """A record on each line, or an array of them. Hugging Face's lists of labels and scores become records."""

    def __init__(self, stream: ByteStream, flags: Flags) -> None:
        super().__init__(stream, flags)
        text = "".join(self.first_lines).encode()
        values = self._values(text, 0, 0)
        self._is_plain = all(isinstance(value, dict) and _as_record(value).keys() == value.keys() for value in values)
        self._fields = _as_record(values[0]).keys()
        head = self._table(values, 0)
        has_only_scores = all(pa.types.is_floating(kind) or pa.types.is_nested(kind) for kind in head.schema.types)
        if len(head) == 1 and has_only_scores and self._is_plain and not self.is_live:
            raise ValueError(f"{self.path} is not a table: its one JSON object may hold one sample or many. {FORMATS}")
        self._describe(list(_flat(head.column_names, head.columns)))
        # PyArrow would turn text such as 2024-01-31 into a time, and so rewrite an id.
        texts = pa.schema(field for field in head.schema if field.type == pa.string())
        self._parsing = pyarrow.json.ParseOptions(explicit_schema=texts)

    def _read_blocks(self) -> Iterator[bytes]:
        """An array is read whole, and passed on with a record on each line."""
        blocks = text_blocks(self._stream, self._flags, has_quoted_lines=False)
        first = next(blocks)
        line, *below = first.strip().splitlines()[:2] or [b""]
        if line.rstrip().endswith(b"}" if line[:1] == b"{" else b"]") and (line[:1] == b"{" or below or self.is_live):
            yield from chain([first], blocks)
            return
        try:
            whole = json.loads(b"".join([first, *blocks]))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{self.path} is not valid JSON: {error}.") from None
        is_one_sample = isinstance(whole, dict) or abs(sum((_scores_by_label(whole) or {}).values()) - 1) < 0.01
        values = [whole] if is_one_sample else whole
        for start in range(0, len(values), _RECORDS_IN_A_BLOCK):
            yield "".join(json.dumps(value) + "\n" for value in values[start : start + _RECORDS_IN_A_BLOCK]).encode()

    def _values(self, text: bytes, first_row: int, first_line: int) -> list[object]:
        values: list[object] = []
        for number, line in enumerate(text.splitlines(), first_line + 1):
            try:
                values += [json.loads(line)] if line.strip() else []
            except (ValueError, RecursionError):
                place, shown = self.where(first_row + len(values)), line.decode().strip()[:60]
                raise ValueError(f"{place} (line {number}) is no whole JSON object: {shown!r}.") from None
        return values

    def _table(self, values: list[object], first_row: int) -> pa.Table:
        records = list(map(_as_record, values))
        for row, record in enumerate(records, first_row):
            if not self._is_plain and record.keys() != self._fields:
                mend = "Every row needs the same labels; a pipeline gives them all with top_k=None."
                odd = listed(sorted(record.keys() ^ self._fields))
                raise ValueError(f"{self.where(row)} has other labels or fields than row 1: {odd}. {mend}")
        try:
            return pa.Table.from_struct_array(pa.array(records))
        except OverflowError:
            raise ValueError(f"{self.path} {_TOO_LONG}") from None
        except pa.ArrowException as error:
            raise ValueError(f"{self.where(first_row)} and below: {error}. Give each field one type.") from None

    def blocks(self, spec: FileSpec, block_rows: int = 1 << 14) -> Generator[Rows, None, None]:
        rows, lines = 0, 0
        for text in (text for text in self._text() if not text.isspace()):
            table, reading = None, pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
            with suppress(pa.ArrowInvalid):  # PyArrow is quick, but knows neither Python's NaN nor lists of labels.
                if self._is_plain:
                    table = pyarrow.json.read_json(pa.BufferReader(text), reading, self._parsing)
            table = self._table(self._values(text, rows, lines), rows) if table is None else table
            found = dict(_flat(table.column_names, table.columns))
            for name in found.keys() - self._stored_names:
                if "double" in str(found[name].type) and not self._flags.scores:
                    mend = "If it is a class, give it to every record. If not, name the classes with --scores."
                    self._flags.refuse(f"{self.path}: {name!r} holds fractions, but only in later rows. {mend}")
            block = self._rows(spec, found, len(table), rows)
            ids: list[pa.Array] = [block.columns[j] for j in spec.ids]
            if any(column.type == pa.float64() and np.any(np.abs(numbers_in(column)) > 2**53) for column in ids):
                raise ValueError(f"{self.path} {_TOO_LONG}")
            yield block
            rows, lines = rows + len(table), lines + text.count(b"\n")
            self.length = self._stream.estimate_length(rows)
