"""A file's bytes: unpacked, decoded to UTF-8, and cut into blocks of whole rows."""

from __future__ import annotations

import codecs
import io
import os
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_FOREIGN = (
    (b"\xd0\xcf\x11\xe0", "an Excel workbook"),
    (b"\x89HDF", "an HDF5 file"),
    (b"ARROW1", "a Feather file"),
    (b"SQLite format", "an SQLite database"),
    (b"\x28\xb5\x2f\xfd", "compressed with Zstandard"),
    *((bytes([0x80, protocol]), "a pickle") for protocol in range(2, 6)),
)
_FORMATS = "fastfusion reads CSV, TSV, Parquet and .npy files: save it as one of those."
_LONGEST_ROW = 1 << 26
_MOST_LINES_IN_A_CELL = 1000


class ByteStream:
    """The unpacked bytes of a file or pipe. `head` shows the first of them without using them up."""

    def __init__(self, path: str) -> None:
        self.path = path
        if os.path.isdir(path):
            raise ValueError(f"{path} is a folder. Name the files in it, as in {os.path.join(path, '*.csv')}.")
        self._open_files = ExitStack()
        # The buffer is never closed, since that would wait for a thread that is blocked on a pipe.
        self._raw = io.BufferedReader(self._open_files.enter_context(io.FileIO(path)))
        status = os.fstat(self._raw.fileno())
        self.regular = stat.S_ISREG(status.st_mode)
        self.size = status.st_size if self.regular else None
        self._failures: tuple[type[BaseException], ...] = (EOFError, OSError, zlib.error)
        try:
            self._file: Any = self._unpacked(self._raw.peek(8))
            self.packed = self._file is not self._raw
            self._unread, self._unpacked_bytes = b"", 0
            self.head = self._unread = self.read(4096)
            for magic, kind in _FOREIGN:
                if self.head.startswith(magic):
                    raise ValueError(f"{path} is {kind}. {_FORMATS}")
        except BaseException:
            self.close()
            raise

    def _unpacked(self, magic: bytes) -> Any:
        if magic.startswith(b"\x1f\x8b"):
            import gzip

            return gzip.GzipFile(fileobj=self._raw)
        if magic.startswith(b"BZh") and magic[4:8] == b"1AY&":
            import bz2

            return bz2.BZ2File(self._raw)
        if magic.startswith(b"\xfd7zXZ"):
            import lzma

            self._failures += (lzma.LZMAError,)
            return lzma.LZMAFile(self._raw)
        return self._only_file_in_zip() if magic.startswith(b"PK\x03\x04") else self._raw

    def _only_file_in_zip(self) -> Any:
        import zipfile

        self._failures += (zipfile.BadZipFile,)
        try:
            archive = self._open_files.enter_context(zipfile.ZipFile(self._raw))
            names = [name for name in archive.namelist() if name[-1] != "/" and "__MACOSX" not in name]
            if "[Content_Types].xml" in names or "mimetype" in names:
                raise ValueError(f"{self.path} is a spreadsheet workbook. {_FORMATS}")
            if len(names) != 1:
                raise ValueError(f"{self.path} is an archive of {len(names)} files. Unpack it first.")
            return self._open_files.enter_context(archive.open(names[0]))
        except (zipfile.BadZipFile, OSError, RuntimeError) as error:
            raise ValueError(f"{self.path} cannot be unpacked: {error}.") from None

    def read(self, size: int = 1 << 20, /) -> bytes:
        """The next `size` bytes, or fewer at the end."""
        first, self._unread = self._unread[:size], self._unread[size:]
        try:
            more = self._file.read(size - len(first))
        except self._failures as error:
            raise ValueError(f"{self.path} is damaged or cut short: {error}.") from None
        self._unpacked_bytes += len(more)
        return first + more

    def put_back(self, data: bytes) -> None:
        self._unread = data + self._unread

    def estimate_size(self) -> float | None:
        """About how many bytes there are once unpacked. None for a pipe."""
        if not self.packed or not self.size or self._raw.closed:
            return self.size
        return self.size * self._unpacked_bytes / max(os.lseek(self._raw.fileno(), 0, os.SEEK_CUR), 1)

    def close(self) -> None:
        self._open_files.close()


def text_blocks(stream: ByteStream, size: int, encoding: str | None, note: Callable[[str], None]) -> Iterator[bytes]:
    """The text as UTF-8 in blocks of about `size` bytes, each ending at the end of a row."""
    encoding = encoding or _wide_encoding(stream.head)
    chunks = _transcoded(stream, size, encoding) if encoding else iter(lambda: stream.read(size), b"")
    for count, block in enumerate(_whole_rows(chunks, stream.path)):
        if count == 0:
            block = block.removeprefix(codecs.BOM_UTF8)
        yield block if encoding or block.isascii() else _as_utf8(block, stream.path, note)


def _wide_encoding(head: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows by the zero byte beside each digit.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 40:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _transcoded(stream: ByteStream, size: int, encoding: str) -> Iterator[bytes]:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise ValueError(f"{encoding!r} is not an encoding. Try one such as utf-8 or cp1251.") from None
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        while chunk := stream.read(size):
            yield decoder.decode(chunk).encode()
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError:
        raise ValueError(f"{stream.path} is not valid {encoding} text. Name its encoding with --encoding.") from None


def _as_utf8(block: bytes, path: str, note: Callable[[str], None]) -> bytes:
    try:
        block.decode()
        return block
    except UnicodeDecodeError:
        note(f"{path} is not UTF-8, so it is read as Windows-1252. Name another encoding with --encoding.")
    try:
        return block.decode("cp1252").encode()
    except UnicodeDecodeError:
        raise ValueError(
            f"{path} is neither UTF-8 nor Windows-1252 text. If it is text, name its encoding with "
            f"--encoding. {_FORMATS}"
        ) from None


def _whole_rows(chunks: Iterator[bytes], path: str) -> Iterator[bytes]:
    # One chunk of look-ahead keeps a last line that has no line end in the block before it.
    pending = next(chunks, b"")
    for chunk in chunks:
        end = _last_row_end(pending)
        if end:
            yield pending[:end]
        elif len(pending) > _LONGEST_ROW:
            raise ValueError(f"{path} has a line of over {_LONGEST_ROW >> 20} MB. {_FORMATS}")
        pending = pending[end:] + chunk
    if pending:
        yield pending


def _last_row_end(text: bytes) -> int:
    """Where the last complete row ends. A line break inside quotes ends no row."""
    # A final \r may be half of \r\n.
    line_end = b"\n" if b"\n" in text else b"\r"
    last = end = text.rfind(line_end, 0, len(text) - (line_end == b"\r")) + 1
    if b'"' not in text:
        return last
    quotes = text.count(b'"', 0, end)
    for _ in range(_MOST_LINES_IN_A_CELL):
        if quotes % 2 == 0:
            return end
        start = text.rfind(line_end, 0, end - 1) + 1
        quotes -= text.count(b'"', start, end)
        end = start
    return last  # The odd quote opens nothing, like the inch mark in 5" disk.
