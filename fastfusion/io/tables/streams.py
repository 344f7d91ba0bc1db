"""A file's bytes: unpacked, decoded to UTF-8, and cut into blocks of whole rows."""

import codecs
import io
import os
import re
import stat
import sys
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, cast

from xopen import xopen

from fastfusion.io.spec import Flags

FORMATS = "Save it as CSV, TSV, JSON lines, Parquet, .npy or .npz."
LONGEST_ROW = 1 << 26
_MOST_LINES_IN_A_CELL = 1000
_NARROW, _WIDE = ["utf_8", "cp1252"], ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_UTF8_LETTER = re.compile(rb"[\xc2-\xc5\xce-\xd1][\x80-\xbf]|[\xe2-\xe9][\x80-\xbf]{2}")


@dataclass(frozen=True)
class Origin:
    """Where a file's bytes are. The location "-" is the standard input."""

    path: str  # as messages show it
    location: str
    entry: str | None = None  # in a zip archive


class ByteStream(ExitStack):
    """The unpacked bytes of a file or pipe. `head` shows the first of them without using them up."""

    def __init__(self, origin: Origin) -> None:
        super().__init__()
        self.origin, self.path = origin, origin.path
        self.rewind()

    def rewind(self) -> None:
        self.close()
        with ExitStack() as stack:
            stack.enter_context(raw := _open(self.origin.location))
            status = None if self.origin.location == "-" else os.fstat(raw.fileno())
            self.size = status.st_size if status and stat.S_ISREG(status.st_mode) else None
            self._file: IO[bytes] = xopen(buffer := io.BufferedReader(raw), "rb", threads=0)
            if self.origin.entry is not None:
                self._file = stack.enter_context(stack.enter_context(zipfile.ZipFile(buffer)).open(self.origin.entry))
            self.regular, self.plain = self.size is not None, self.size is not None and self._file is buffer
            self._unread, self._raw = b"", raw
            self.head = self._unread = self.read(4096)
            self.push(stack.pop_all())

    def read(self, size: int = 1 << 20, /) -> bytes:
        """The next `size` bytes, or fewer at the end."""
        parts, self._unread = [self._unread[:size]], self._unread[size:]
        try:
            # read() would go on waiting for a pipe after a Ctrl-C that came between two of its system calls.
            while (size := size - len(parts[-1])) and (more := cast(io.BufferedIOBase, self._file).read1(size)):
                parts.append(more)
            return b"".join(filter(None, parts))
        except Exception as error:  # Each decompressor has errors of its own.
            raise ValueError(f"{self.path} is damaged or cut short: {error}.") from None

    def put_back(self, data: bytes) -> None:
        self._unread = data + self._unread

    def estimate_length(self, rows: int) -> int | None:
        """The rows of the whole file, from those read so far. None for a pipe."""
        return rows * self.size // max(self._raw.tell(), 1) if self.size else None


def _open(location: str) -> io.FileIO | io.BytesIO:
    try:
        file = io.FileIO(sys.stdin.fileno() if location == "-" else location, closefd=location != "-")
    except io.UnsupportedOperation:  # Under a notebook or a test, the standard input is no file.
        return io.BytesIO(sys.stdin.buffer.read() if hasattr(sys.stdin, "buffer") else sys.stdin.read().encode())
    file.name = ""  # so that xopen goes by the content
    return file


class TextBlocks:
    """A stream as UTF-8, in blocks that end where rows do.

    The encoding is told once, from the first bytes that are not plain ASCII, and must then hold to the end.
    """

    def __init__(self, stream: ByteStream, encoding: str | None, flags: Flags) -> None:
        self.encoding, self._stream, self._flags = encoding, stream, flags
        try:
            io.TextIOWrapper(io.BytesIO(), encoding or "ascii")
        except LookupError:
            raise ValueError(f"{encoding!r} is not an encoding. Try one such as utf-8 or cp1251.") from None

    def __iter__(self) -> Iterator[bytes]:
        chunks = self._decoded()
        # One chunk of look-ahead keeps a last line that has no line end in the block before it.
        pending = next(chunks, b"").removeprefix(codecs.BOM_UTF8)
        for chunk in filter(None, chunks):
            if end := _last_row_end(pending):
                yield pending[:end]
            elif len(pending) > LONGEST_ROW:
                raise ValueError(f"{self._stream.path} has a line of over {LONGEST_ROW >> 20} MB. {FORMATS}")
            pending = b"".join([memoryview(pending)[end:], chunk])
        if pending:
            yield pending

    def _decoded(self) -> Iterator[bytes]:
        stream, decoder = self._stream, None
        is_wide = 5 * stream.head.count(0) > len(stream.head) or stream.head[:2] in (b"\xff\xfe", b"\xfe\xff")
        try:
            # Text passes through more stages than other formats do, and each holds a block.
            while chunk := stream.read(self._flags.block_bytes // 2):
                if self.encoding is None and (is_wide or not chunk.isascii()):
                    self.encoding = self._tell_encoding(chunk, is_wide)
                if self.encoding == "cp1252" and not self._flags.encoding and _UTF8_LETTER.search(chunk):
                    raise UnicodeError  # It is UTF-8 with a damaged byte, whose other letters would be garbled.
                if self.encoding is not None:
                    decoder = decoder or codecs.getincrementaldecoder(self.encoding)()
                yield decoder.decode(chunk).encode() if decoder else chunk
            yield decoder.decode(b"", final=True).encode() if decoder else b""
        except UnicodeError:
            kind = self._flags.encoding or "UTF-8, UTF-16 or Windows-1252"
            raise ValueError(f"{stream.path} is not {kind} text throughout. Repair it, or pass --encoding.") from None

    def _tell_encoding(self, chunk: bytes, is_wide: bool) -> str:
        from charset_normalizer import from_bytes

        self._stream.put_back(more := self._stream.read(4096))
        # Whole words, so that no letter is cut in two.
        words = [word for word in (chunk + more).split()[: -1 if len(more) == 4096 else None] if not word.isascii()]
        sample = self._stream.head if is_wide else b" ".join(words[:1000])
        found = from_bytes(sample, cp_isolation=_WIDE if is_wide else _NARROW, threshold=9, preemptive_behaviour=False)
        names = [match.encoding for match in found]
        if not names:
            raise UnicodeError
        if names == ["cp1252"]:
            self._flags.note(f"{self._stream.path} is read as Windows-1252. Name another encoding with --encoding.")
        return "utf_8" if any("utf_8" in match.could_be_from_charset for match in found) else names[0]


def _last_row_end(text: bytes) -> int:
    """Where the last complete row ends. A line break inside quotes ends no row."""
    # A final \r may be half of \r\n.
    line_end = b"\n" if b"\n" in text else b"\r"
    last = end = text.rfind(line_end, 0, len(text) - (line_end == b"\r")) + 1
    quotes = text.count(b'"', 0, end) if b'"' in text else 0
    for _ in range(_MOST_LINES_IN_A_CELL):
        if quotes % 2 == 0:
            return end
        start = text.rfind(line_end, 0, end - 1) + 1
        quotes -= text.count(b'"', start, end)
        end = start
    return last  # The odd quote opens nothing, like the inch mark in 5" disk.
