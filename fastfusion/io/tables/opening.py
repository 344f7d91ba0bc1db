"""Open files by what they hold, and folders as the parts of one file."""

import csv
import io
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from bisect import bisect_right
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import IO

from fastfusion.errors import listed, printable
from fastfusion.io.cells import is_fraction, is_number, key
from fastfusion.io.columns import require_arrow
from fastfusion.io.spec import FileSpec, Flags, Rows, Table
from fastfusion.io.tables.arrays import NpyTable, NpzTable
from fastfusion.io.tables.streams import FORMATS, ByteStream

_FOREIGN = {b"\x89HDF": "an HDF5 file", b"ARROW1": "a Feather file"}
_FOREIGN |= {b"SQLite format": "an SQLite database"} | {bytes([0x80, protocol]): "a pickle" for protocol in range(2, 6)}
# With the zero bytes and the byte-order mark that any of the encodings may put among them.
_JSON = re.compile(rb'[\s\0\xef\xbb\xbf\xfe\xff]*((```|//).*\n)?(\{[\s\0]*"|\[[\s\0]*[\[{])')
_PART_NAME = re.compile(r"(?i)[\W\d_]*(\..*)?|(.*[\W_])?(part|data|chunk|shard|batch|block|export)([\W\d_].*)?")
_SERIAL = re.compile(r"[\da-f]{8}-[\da-f-]{27}|[\da-f]{32}|\d+")


def open_table(path: str, flags: Flags, files: ExitStack) -> Table:
    """The file, as the format that its first bytes show. Its extension may be anything."""
    if path != "-" and os.path.isdir(path):
        return Folder(path, flags, files)
    return _open("standard input" if path == "-" else printable(path), path, flags, files)


def _open(path: str, location: str, flags: Flags, files: ExitStack, is_part: bool = False) -> Table:
    stream = files.enter_context(ByteStream(path, location, flags.live))
    head = stream.head
    if kind := next((kind for magic, kind in _FOREIGN.items() if head.startswith(magic)), None):
        raise ValueError(f"{path} is {kind}. {FORMATS}")
    is_parquet, is_zip = head.startswith(b"PAR1") and b"\0" in head, head.startswith(b"PK\3\4")
    is_npy, is_old_workbook = head.startswith(b"\x93NUMPY"), head.startswith(b"\xd0\xcf\x11\xe0")
    is_read_twice = flags.votes or flags.confidence or flags.ranks
    needs_seeking = is_parquet or is_zip or is_npy or is_old_workbook
    if (needs_seeking and not stream.plain) or (is_read_twice and not stream.regular):
        return _open(path, _copied(stream, files), flags, files, is_part)
    if is_npy:
        return NpyTable(path, location, flags)
    if is_zip or is_old_workbook:
        return (_open_zip if is_zip else _open_workbook)(path, location, flags, files)
    require_arrow(f"Reading {path}")
    from fastfusion.io.tables import delimited, typed

    if is_parquet:
        return typed.ParquetTable(path, location, files, keeps_row_numbers=not is_part)
    return typed.JsonTable(stream, flags) if _JSON.match(head) else delimited.TextTable(stream, flags)


def _copied(stream: ByteStream | IO[bytes], files: ExitStack) -> str:
    """The path of a temporary file with these bytes."""
    copy = os.path.join(files.enter_context(tempfile.TemporaryDirectory()), "copy")
    with open(copy, "wb") as file:
        shutil.copyfileobj(stream, file)
    return copy


def _open_zip(path: str, location: str, flags: Flags, files: ExitStack) -> Table:
    try:
        archive = files.enter_context(zipfile.ZipFile(location))
        names = [name for name in archive.namelist() if name[-1] != "/" and "__MACOSX" not in name]
        if "[Content_Types].xml" in names or "mimetype" in names:
            return _open_workbook(path, location, flags, files)
        if len(names) != 1 and not all(name.endswith(".npy") for name in names):
            raise ValueError(f"{path} is an archive of {len(names)} files. Unpack it first.")
        copies = {name[:-4]: _copied(files.enter_context(archive.open(name)), files) for name in names}
        return _open(path, copies.popitem()[1], flags, files) if len(names) == 1 else NpzTable(path, copies, flags)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"{path} cannot be unpacked: {error}.") from None


def _open_workbook(path: str, location: str, flags: Flags, files: ExitStack) -> Table:
    """Its sheet is saved as CSV, and is then searched for the table as any text is."""
    require_arrow(f"Reading {path}")
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with open(location, "rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheets = {name: rows for name in book.sheet_names if (rows := book.get_sheet_by_name(name).to_python())}
    except CalamineError as error:
        raise ValueError(f"{path} is not a workbook that can be read: {error}. {FORMATS}") from None
    scored = [name for name, rows in sheets.items() if any(is_fraction(str(x)) for row in rows[:50] for x in row)]
    if len(names := scored or list(sheets)) != 1:
        raise ValueError(f"{path} has {len(names)} sheets that could be meant. Keep one of {listed(names)}.")
    text = io.StringIO()
    for row in sheets[names[0]]:  # A workbook stores the id 7 as 7.0.
        csv.writer(text).writerow(int(x) if isinstance(x, float) and x.is_integer() else x for x in row)
    copy = _copied(io.BytesIO(text.getvalue().encode()), files)
    return _open(path, copy, replace(flags, delimiter=",", encoding="utf-8"), files)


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
                row = ",".join(table.first_rows[0])
                mend = "which could be a header or the first sample. Pass --header or --no-header."
                raise ValueError(f"{table.path} starts with {row[:60]!r}, {mend}")
            table.set_header(flags.header is not False)
        settled.append(table)


def _spare_rows(table: Table, settled: Sequence[Table]) -> int | None:
    """How many more rows than another a file has, if its first is counted."""
    other = next((other for other in settled if other.regular), None)
    if other is None or not table.regular:
        return None
    ours, theirs = (sum(map(len, x.blocks(FileSpec(x, votes=(0,))))) for x in (table, other))
    return ours + (table.names is not None) - theirs


def check_folders(specs: Sequence[FileSpec], flags: Flags) -> None:
    """Without ids, only the names of a folder's files show that they are parts, and the same ones for each member."""
    folders = [spec.table for spec in specs if isinstance(spec.table, Folder) and not spec.has_ids]
    for folder in folders:
        if len(folder.parts) > 1 and not _PART_NAME.fullmatch(_SERIAL.sub("0", os.path.basename(folder.parts[0]))):
            mend = f"If so, pass {os.path.join(folder.path, '*')}. If they are parts, name them as in part-0.csv."
            flags.refuse(f"The files in {folder.path} may be members, and not the parts of one table. {mend}")
        if odd := sorted(folder.partitions ^ folders[0].partitions):
            flags.refuse(f"Only one of {folders[0].path} and {folder.path} has {odd[0]}. Save the rows with ids.")


class Folder(Table):
    """The parts that Spark, Dask or DuckDB write, in the order of their numbers. One is open at a time."""

    def __init__(self, path: str, flags: Flags, files: ExitStack) -> None:
        self.path, self._flags = printable(path), flags
        found = [file for file in Path(path).rglob("*") if file.is_file() and file.stat().st_size]
        found = [file for file in found if all(name[0] not in "._" for name in file.relative_to(path).parts)]
        if len({_SERIAL.sub("0", file.name) for file in found}) != 1:
            raise ValueError(f"{self.path} is a folder, but not of one table's parts. Name its files, with a *.")
        self.partitions = {str(file.parent.relative_to(path)) for file in found if "=" in file.parent.name}
        self.parts = sorted(map(str, found), key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
        flags.note(f"{self.path} is read as one table in {len(found):,} part(s).")
        self._starts: list[tuple[int, Table]] = []
        self._first = first = self._open_part(self.parts[0], files, None)
        for name in self.parts[1:100]:  # Spark leaves parts without rows, which show nothing of the columns.
            if not len(self._first.head.numbers):
                self._first = first = self._open_part(name, files, first)
        self.head, self.names, self.members, self.is_padded = first.head, first.names, first.members, first.is_padded
        self.vector_names, self.score_bytes, self.id_types = first.vector_names, first.score_bytes, first.id_types

    def _open_part(self, path: str, files: ExitStack, first: Table | None) -> Table:
        part = _open(printable(path), path, self._flags, files, is_part=True)
        settle_headers([part], replace(self._flags, header=first.names is not None) if first else self._flags)
        if first and (part.names, part.width, part.members) != (first.names, first.width, first.members):
            raise ValueError(f"Parts need the same columns, but {part.describe_columns()}, unlike {first.path}.")
        return part

    def blocks(self, spec: FileSpec, block_rows: int = 1 << 14) -> Generator[Rows, None, None]:
        rows, self._starts = 0, []
        for path in self.parts:
            with ExitStack() as stack:
                part = self._open_part(path, stack, self._first)
                self._starts = [*self._starts[-8:], (rows, part)]
                for block in stack.enter_context(closing(part.blocks(spec, block_rows))):
                    if block.scores.shape[1:] != spec.shape:
                        raise ValueError(f"{part.path} has another number of scores than {self._first.path}.")
                    yield block
                    rows += len(block)

    def where(self, row: int) -> str:
        found = bisect_right(self._starts, row, key=lambda entry: entry[0])
        return self._starts[found - 1][1].where(row - self._starts[found - 1][0]) if found else super().where(row)
