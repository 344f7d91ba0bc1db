"""A file's bytes: unpacked, decoded to UTF-8, and cut into blocks of whole rows."""

import codecs
import io
import os
import select
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, cast

from xopen import xopen

from fastfusion.errors import warn
from fastfusion.io.spec import Flags

FORMATS = "Save it as CSV, TSV, JSON, Parquet, .xlsx, .npy or .npz."
LONGEST_ROW = 1 << 26
_MOST_LINES_IN_A_CELL = 1000
_NARROW, _WIDE = ["utf_8", "cp1252"], ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_NOT_ASCII = bytes(range(128, 256))
_PATIENCE = 0.01  # seconds for which a live pipe may add to a block


class ByteStream(ExitStack):
    """The unpacked bytes of a file or pipe. `head` shows the first of them without using them up."""

    def __init__(self, path: str, location: str, live: bool = False) -> None:
        """`path` is the name that messages show. The location "-" is the standard input."""
        super().__init__()
        self.path, self._location, self._live = path, location, live and os.name == "posix"
        self.rewind()

    def rewind(self) -> None:
        self.close()
        with ExitStack() as stack:
            stack.enter_context(raw := _open(self._location))
            status = None if self._location == "-" else os.fstat(raw.fileno())
            self.size = status.st_size if status and stat.S_ISREG(status.st_mode) else None
            self._file: IO[bytes] = xopen(buffer := io.BufferedReader(raw), "rb", threads=0)
            self.regular, self.plain = self.size is not None, self.size is not None and self._file is buffer
            self.is_live = self._live and not self.regular and self._file is buffer and isinstance(raw, io.FileIO)
            self._unread, self._raw, self._has_ended = b"", raw, False
            self.head = self._unread = self.read(4096)
            self.push(stack.pop_all())

    def read(self, size: int = 1 << 20, /) -> bytes:
        """The next `size` bytes. There are fewer at the end, and when a live pipe pauses."""
        parts, self._unread, deadline = [self._unread[:size]], self._unread[size:], None
        try:
            while (size := size - len(parts[-1])) and not self._has_ended:
                if self.is_live and parts[-1]:
                    deadline = deadline or time.monotonic() + _PATIENCE
                    if not select.select([self._raw], [], [], max(deadline - time.monotonic(), 0))[0]:
                        break
                # read() would go on waiting for a pipe after a Ctrl-C that came between two of its system calls.
                parts.append(cast(io.BufferedIOBase, self._file).read1(size))
                if not parts[-1]:
                    self._has_ended, self.is_live = True, False
            if self.regular and not self._unread:  # A block that ends with a line need not be copied again.
                parts.append(self._file.readline(4096))
            return b"".join(filter(None, parts))
        except Exception as error:  # Each decompressor has errors of its own.
            raise ValueError(f"{self.path} is damaged or cut short: {error}.") from None

    @property
    def at_end(self) -> bool:
        return self._has_ended and not self._unread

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


def text_blocks(stream: ByteStream, flags: Flags, has_quoted_lines: bool) -> Iterator[bytes]:
    """A stream as UTF-8, in blocks that end where rows do."""
    rest = b""
    for number, chunk in enumerate(_decoded(stream, flags)):
        rest += chunk if number else chunk.removeprefix(codecs.BOM_UTF8)
        if end := len(rest) if stream.at_end else _last_row_end(rest, has_quoted_lines):
            yield rest[:end]
        elif len(rest) > LONGEST_ROW:
            raise ValueError(f"{stream.path} has a line of over {LONGEST_ROW >> 20} MB. {FORMATS}")
        rest = rest[end:]


def _decoded(stream: ByteStream, flags: Flags) -> Iterator[bytes]:
    """The encoding is told once, from the first bytes that are not plain ASCII, and must then hold to the end."""
    encoding, decoder = flags.encoding, None
    is_wide = 5 * stream.head.count(0) > len(stream.head) or stream.head[:2] in (b"\xff\xfe", b"\xfe\xff")
    try:
        while chunk := stream.read(2 * flags.block_bytes):
            if decoder is None and (encoding or is_wide or not chunk.isascii()):
                sample = chunk if stream.at_end else chunk.rstrip(_NOT_ASCII)  # It may end within a letter.
                encoding = encoding or _tell_encoding(stream.head[:4096] if is_wide else sample, is_wide, stream.path)
                io.TextIOWrapper(io.BytesIO(), encoding)  # This refuses codecs that are not for text.
                decoder = codecs.getincrementaldecoder(encoding)()
            yield decoder.decode(chunk, final=stream.at_end).encode() if decoder else chunk
        yield decoder.decode(b"", final=True).encode() if decoder else b""
    except LookupError:
        raise ValueError(f"{encoding!r} is not an encoding. Try one such as utf-8 or cp1251.") from None
    except UnicodeError:
        kind = encoding or "UTF-8, UTF-16 or Windows-1252"
        raise ValueError(f"{stream.path} is not {kind} text throughout. Repair it, or pass --encoding.") from None


def _tell_encoding(sample: bytes, is_wide: bool, path: str) -> str:
    from charset_normalizer import from_bytes

    found = from_bytes(sample, cp_isolation=_WIDE if is_wide else _NARROW, threshold=9, preemptive_behaviour=False)
    if not (names := [name for match in found for name in match.could_be_from_charset]):
        raise UnicodeError
    if names == ["cp1252"]:
        warn(f"{path} is read as Windows-1252. Name another encoding with --encoding.")
    return "utf_8" if "utf_8" in names else names[0]


def _last_row_end(text: bytes, has_quoted_lines: bool) -> int:
    """Where the last complete row ends. A line break inside quotes ends no row."""
    # A final \r may be half of \r\n.
    line_end = b"\n" if b"\n" in text else b"\r"
    last = end = text.rfind(line_end, 0, len(text) - (line_end == b"\r")) + 1
    quotes = text.count(b'"', 0, end) if has_quoted_lines and b'"' in text else 0
    for _ in range(_MOST_LINES_IN_A_CELL):
        if quotes % 2 == 0:
            return end
        start = text.rfind(line_end, 0, end - 1) + 1
        quotes -= text.count(b'"', start, end)
        end = start
    return last  # The odd quote opens nothing, like the inch mark in 5" disk.
