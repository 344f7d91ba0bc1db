"""Open files by what they hold, and folders as the parts of one file."""

import os
import re
import shutil
import tempfile
import zipfile
from bisect import bisect_right
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from fastfusion.errors import printable
from fastfusion.io.cells import is_number, key
from fastfusion.io.columns import require_arrow
from fastfusion.io.spec import FileSpec, Flags, Head, Pace, Rows, Table, head_rows
from fastfusion.io.tables.arrays import NpyTable, NpzTable
from fastfusion.io.tables.streams import FORMATS, ByteStream, Origin

_FOREIGN = {b"\xd0\xcf\x11\xe0": "an Excel workbook", b"\x89HDF": "an HDF5 file", b"ARROW1": "a Feather file"}
_FOREIGN |= {b"SQLite format": "an SQLite database"} | {bytes([0x80, protocol]): "a pickle" for protocol in range(2, 6)}
# With the zero bytes and the byte-order mark that any of the encodings may put among them.
_JSON_OBJECT = re.compile(rb'[\s\0\xef\xbb\xbf\xfe\xff]*\{[\s\0]*"')
_SERIAL = re.compile(r"[\da-f]{8}-[\da-f-]{27}|[\da-f]{32}|\d+")


def open_table(path: str, flags: Flags, files: ExitStack) -> Table:
    """The file, as the format that its first bytes show. Its extension may be anything."""
    if path != "-" and os.path.isdir(path):
        return Folder(path, flags, files)
    return _open(Origin("standard input" if path == "-" else printable(path), path), flags, files)


def _open(origin: Origin, flags: Flags, files: ExitStack, is_part: bool = False) -> Table:
    stream = files.enter_context(ByteStream(origin))
    head, path = stream.head, origin.path
    if kind := next((kind for magic, kind in _FOREIGN.items() if head.startswith(magic)), None):
        raise ValueError(f"{path} is {kind}. {FORMATS}")
    is_parquet, is_zip = head.startswith(b"PAR1") and b"\0" in head, head.startswith(b"PK\3\4") and not origin.entry
    is_read_twice = flags.votes or flags.confidence or flags.ranks
    if ((is_parquet or is_zip) and not stream.plain) or (is_read_twice and not stream.regular):
        copy = os.path.join(files.enter_context(tempfile.TemporaryDirectory()), "copy")
        with open(copy, "wb") as file:
            shutil.copyfileobj(stream, file)
        return _open(Origin(path, copy), flags, files, is_part)
    if is_zip:
        return _open_zip(origin, flags, files)
    if head.startswith(b"\x93NUMPY"):
        return NpyTable(stream)
    require_arrow(f"Reading {path}")
    from fastfusion.io.tables import delimited, typed

    if is_parquet:
        return typed.ParquetTable(origin, files, keeps_row_numbers=not is_part)
    return typed.JsonTable(stream, flags) if _JSON_OBJECT.match(head) else delimited.TextTable(stream, flags)


def _open_zip(origin: Origin, flags: Flags, files: ExitStack) -> Table:
    try:
        with zipfile.ZipFile(origin.location) as archive:
            names = [name for name in archive.namelist() if name[-1] != "/" and "__MACOSX" not in name]
        if "[Content_Types].xml" in names or "mimetype" in names:
            raise ValueError(f"{origin.path} is a spreadsheet workbook. {FORMATS}")
        if len(names) == 1:
            return _open(replace(origin, entry=names[0]), flags, files)
        if names and all(name.endswith(".npy") for name in names):
            return NpzTable(origin, names, flags, files)
    except (zipfile.BadZipFile, RuntimeError) as error:
        raise ValueError(f"{origin.path} cannot be unpacked: {error}.") from None
    raise ValueError(f"{origin.path} is an archive of {len(names)} files. Unpack it first.")


def settle_headers(tables: Sequence[Table], flags: Flags, known: Sequence[Table] = ()) -> None:
    """Decide, for each file that starts with a row such as `0,1`, whether that row is a header.

    `known` are the members, where this is the file of true labels. Beside them, the flag only settles a doubt.
    """
    if flags.header is not None and not known:
        for table in (table for table in tables if table.header_verdict != "words"):
            table.set_header(flags.header)
            table.header_verdict = "words"
    doubtful = [table for table in tables if table.header_verdict in ("likely", "unsure")]
    settled = [*known, *(table for table in tables if table not in doubtful)]
    classes = {key(name) for member in known for name in member.names or ()}
    votes = {key(row[-1]) for table in (*known, *tables) for row in table.first_rows[1:] if flags.votes}
    for table in sorted(doubtful, key=lambda table: table.header_verdict != "likely"):
        first_row, (first, *below) = sorted(map(key, table.first_rows[0])), [key(row[-1]) for row in table.first_rows]
        like_another = any(other.names and sorted(map(key, other.names)) == first_row for other in settled)
        stands_above_classes = below and classes.issuperset(below) and first not in classes
        if stands_above_classes if known else like_another:
            table.set_header(True)
        elif first in votes and not is_number(first):
            table.set_header(False)
        elif (spare := _spare_rows(table, settled)) in (0, 1):
            table.set_header(spare == 1)
        elif table.header_verdict == "unsure":
            if flags.header is None and (known or any(map(is_number, first_row))):
                row = table.dialect.delimiter.join(table.first_rows[0])
                mend = "which could be a header or the first sample. Pass --header or --no-header."
                raise ValueError(f"{table.path} starts with {row[:60]!r}, {mend}")
            table.set_header(flags.header is not False)
        settled.append(table)


def _spare_rows(table: Table, settled: Sequence[Table]) -> int | None:
    """How many more rows than the others a file has, if its first is counted."""
    expected = next((rows for other in settled if (rows := other.count_rows()) is not None), None)
    return None if expected is None or (rows := table.count_rows()) is None else rows + table.dialect.header - expected


class Folder(Table):
    """The parts that Spark, Dask or DuckDB write, in the order of their numbers. One is open at a time."""

    def __init__(self, path: str, flags: Flags, files: ExitStack) -> None:
        self.path, self._flags = printable(path), flags
        found = [file for file in Path(path).rglob("*") if file.is_file() and file.stat().st_size]
        found = [file for file in found if all(name[0] not in "._" for name in file.relative_to(path).parts)]
        if len({_SERIAL.sub("0", file.name) for file in found}) != 1:
            example = os.path.join(self.path, "*.csv")
            raise ValueError(f"{self.path} is a folder, but not of one table's parts. Name its files, as in {example}.")
        self._parts = sorted(map(str, found), key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
        flags.note(f"{self.path} is read as one table in {len(found):,} part(s).")
        self._starts: list[tuple[int, Table]] = []
        self._first = first = self._open_part(self._parts[0], files, None)
        self.dialect, self.names, self.members = first.dialect, first.names, first.members
        self.vector_names, self.score_bytes, self.whole_types = first.vector_names, first.score_bytes, first.whole_types
        heads = [first.head]
        for part in self._parts[1:100]:
            if sum(len(head.numbers) for head in heads) < head_rows(first.width):
                with ExitStack() as stack:
                    heads.append(self._open_part(part, stack, first).head)
        heads = [head for head in heads if len(head.numbers)] or heads[:1]
        numbers, is_text = np.concatenate([x.numbers for x in heads]), np.any([x.is_text for x in heads], axis=0)
        vectors, decimals = heads[0].vectors, heads[0].decimals
        self.head = Head(numbers, is_text, lambda j: [cell for x in heads for cell in x.cells(j)], vectors, decimals)

    def _open_part(self, path: str, files: ExitStack, first: Table | None) -> Table:
        part = _open(Origin(printable(path), path), self._flags, files, is_part=True)
        settle_headers([part], replace(self._flags, header=first.dialect.header) if first else self._flags)
        if first and (part.names, part.width, part.members) != (first.names, first.width, first.members):
            raise ValueError(f"Parts need the same columns, but {part.describe_columns()}, unlike {first.path}.")
        return part

    def blocks(self, spec: FileSpec, pace: Pace) -> Generator[Rows, None, None]:
        rows, self._starts = 0, []
        for path in self._parts:
            with ExitStack() as stack:
                part = self._open_part(path, stack, self._first)
                self._starts = [*self._starts[-8:], (rows, part)]
                for block in stack.enter_context(closing(part.blocks(replace(spec, dialect=part.dialect), pace))):
                    if block.scores.shape[1:] != spec.shape:
                        raise ValueError(f"{part.path} has another number of scores than {self._first.path}.")
                    yield block
                    rows += len(block)

    def where(self, row: int) -> str:
        found = bisect_right(self._starts, row, key=lambda entry: entry[0])
        return self._starts[found - 1][1].where(row - self._starts[found - 1][0]) if found else super().where(row)
