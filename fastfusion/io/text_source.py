"""CSV, TSV and other delimited text."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np

from fastfusion.io.cells import is_number, listed, number
from fastfusion.io.extras import require_arrow
from fastfusion.io.layout import find_layout, header_names
from fastfusion.io.pipeline import ordered_map
from fastfusion.io.source import Options, Pace, Piece, Roles, Sample, Source, sample_rows
from fastfusion.io.streams import ByteStream, text_blocks

if TYPE_CHECKING:
    from fastfusion.io.text_blocks import BadLine, BlockParser

_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_HEAD_LINES = 560
_FEWEST_HEAD_LINES = 20  # where they are long
_HEAD_BYTES = 1 << 20
_FOOTER = re.compile(rb"```|\x1a|\(\d+ rows?( affected)?\)|\[\d+ rows x \d+ columns\]")
_TOTAL = re.compile(rb'(?i)"?((grand )?totals?|sum|mean|average):?"?[,;\t| ]')
# A number with something stuck to it, or a spreadsheet's error: a broken score, not a label.
_SPOILT_NUMBER = re.compile(
    r"(?:\w*[(\[]+|[$€£<>~≈'])\s*-?\d*[.,]\d+\S*|-?\d*[.,]\d+(?:[)\]]+| ?\D{1,3})|#[A-Z/0]+[!?]"
)
_MOST_REMEMBERED = 10_000


class TextSource(Source):
    def __init__(self, stream: ByteStream, options: Options) -> None:
        require_arrow(f"Reading {stream.path}")
        self.path, self.regular = stream.path, stream.regular
        self._stream, self._options = stream, options
        blocks = self._blocks(stream)
        head = _first_blocks(blocks, options.skip_lines)
        # A pipe can be read only once, so the blocks already taken are kept for the first pass.
        self._unread: Iterator[bytes] | None = chain(head, blocks)
        lines = _first_lines(b"".join(head), options.skip_lines)
        if (lines and re.match(r'\s*(\{\s*"|\[\s*[\[{]|<[?!a-zA-Z]+[ >])', lines[0])) or "\1" in "".join(lines[:9]):
            raise ValueError(f"{self.path} is not a table. Save it as CSV, TSV, Parquet or .npy.")
        layout = find_layout(lines, options.delimiter)
        if layout is None:
            raise ValueError(
                f"{self.path} is empty{' after the lines that --skip-lines skips' if options.skip_lines else ''}."
            )
        if misfit := layout.misfit_header():
            raise ValueError(
                f"{self.path}, line {misfit.end}: the names {listed(misfit.cells)} do not fit the {layout.width} "
                f"cells of the rows below. Correct them, or pass --skip-lines {misfit.end} if they are no header."
            )
        self.layout = layout
        # UTF-16 shows by its zero bytes, and takes two for a digit.
        self._line_bytes = len(head[0]) / (head[0].count(b"\n") or len(lines)) * (1 + (b"\0" in stream.head))
        *above, last = [row for row in layout.rows if not row.blank]
        self._drops_total = _could_have_total([row.cells[0] for row in above[1:]])
        if self._drops_total and above and _TOTAL.match(f"{last.cells[0]},".encode()):
            layout.rows.remove(last)
        if layout.titles:
            title = lines[layout.titles[0].line].strip()[:40]
            options.note(f"{self.path}: skipped {len(layout.titles)} line(s) above the table, from {title!r}.")
        self._line_shifts: list[tuple[int, int | None]] = []
        self.set_header(layout.header in ("words", "yes", "likely"))

    def _blocks(self, stream: ByteStream) -> Iterator[bytes]:
        options = self._options
        # Text passes through more stages than other formats do, and each holds a block.
        return text_blocks(stream, options.block_bytes // 2, options.encoding, options.note)

    def set_header(self, present: bool) -> None:
        """Take the table's first row as names, or as a sample."""
        first, width = self.layout.rows[0], self.layout.width
        body = [row for row in self.layout.rows[present:] if not row.blank and len(row.cells) == width]
        body = body[: sample_rows(width)]
        self.names = (header_names(first, width, body) or [""] * width) if present else None
        self._lines_above = first.end if present else first.line
        columns = [[row.cells[j] for row in body] for j in range(width)]
        values = np.array([[number(cell) for cell in column] for column in columns], float).T
        values = values.reshape(len(body), width)
        is_text = np.array([_is_text(column, values[:, j]) for j, column in enumerate(columns)])
        self.sample = Sample(values, is_text, columns.__getitem__)

    def count_rows(self) -> int | None:
        if not self.regular:
            return None
        lines = 0
        with closing(ByteStream(self.path)) as stream:
            for block in self._body(self._blocks(stream)):
                lines += block.count(b"\n") or block.count(b"\r")
                last = block
        if lines == 0:
            return None
        end = last[len(last.rstrip()) :]
        return lines - (end.count(b"\n") or end.count(b"\r")) + 1

    def estimate_rows(self) -> int | None:
        size = self._stream.estimate_size()
        return None if size is None else round(size / self._line_bytes)

    def close(self) -> None:
        self._stream.close()

    def where(self, row: int) -> str:
        found = bisect_right(self._line_shifts, row, key=lambda entry: entry[0])
        shift = self._line_shifts[found - 1][1] if found else None
        return super().where(row) + (f" (line {row + shift + 1})" if shift else "")

    def _body(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """The blocks without the lines above the first row and a footer below the last."""
        to_skip, held = self._lines_above, b""
        for block in blocks:
            if to_skip:
                ends = [match.end() for match in islice(_LINE.finditer(block), to_skip)]
                block, to_skip = block[ends[-1] :], to_skip - len(ends)
            if held:
                yield held
            held = block
        held = _without_footer(held)
        start = _last_line_start(held)
        if self._drops_total and start and _TOTAL.match(held, start):
            self._options.note(f"{self.path}: skipped the last row, {held[start:].decode().strip()[:40]!r}.")
            held = held[:start]
        if held:
            yield held

    def pieces(self, roles: Roles, pace: Pace) -> Generator[Piece, None, None]:
        from fastfusion.io.text_blocks import BadLine

        if self._unread is None:
            self._stream.close()
            self._stream = ByteStream(self.path)
        blocks, self._unread = self._unread or self._blocks(self._stream), None
        self._line_shifts, self.gaps, self.trailing_gaps = [], [], 0
        # A row of empty cells is an absent member only where nothing else marks its place.
        keeps_gaps = self._options.omit and roles.id is None and roles.truth is None
        rows, line = 0, self._lines_above
        # Arrow pays for each column of each block, so a wide table is parsed in longer ones.
        texts = _joined(self._body(blocks), min(1 + self.width // 200, 4))
        for block in ordered_map(self._parser(roles), texts, pace.pool, pace.depth):
            if isinstance(block, BadLine):
                raise ValueError(self._describe(block, rows, line))
            # Those that end a block are held back, since they may end the file.
            held, self.trailing_gaps = self.trailing_gaps, block.drop_final_gaps()
            if len(block.piece) == 0:
                self.trailing_gaps += held
            elif not keeps_gaps:
                self._remember_gaps([rows] * held + (rows + block.drop_gaps()).tolist())
            elif held:
                yield Piece(np.full((held, len(roles.scores)), np.nan))
                rows += held
            self._remember_lines(rows, line + block.lines)
            rows, line = rows + len(block.piece), line + block.line_count
            if len(block.piece):
                yield block.piece

    def _parser(self, roles: Roles) -> BlockParser:
        from fastfusion.io.text_blocks import BlockParser

        filled = [j for j in range(self.width) if any(self.sample.cells(j)) or (self.names and self.names[j])]
        commas = any("," in cell for j in roles.scores[:20] for cell in self.sample.cells(j))
        least_width = max(filled, default=0) + 1
        return BlockParser(roles, self.width, least_width, self.layout.delimiter, "," if commas else ".")

    def _remember_gaps(self, rows: list[int]) -> None:
        if rows and not self.gaps:
            self._options.note(f"{self.path}: skipped a row of empty cells above row {rows[0] + 1}, and any others.")
        self.gaps = [*self.gaps, *rows][:_MOST_REMEMBERED]

    def _remember_lines(self, first_row: int, lines: np.ndarray) -> None:
        """Keep, for messages, each row from which lines and rows are counted further apart."""
        known = self._line_shifts
        if len(lines) == 0 or (known and known[-1][1] is None):
            return
        shifts = lines - np.arange(first_row, first_row + len(lines))
        changes = np.flatnonzero(np.diff(shifts, prepend=(known[-1][1] or 0) if known else -1))
        known += [(first_row + int(row), int(shifts[row])) for row in changes]
        if len(known) > _MOST_REMEMBERED:
            known.append((first_row + len(lines), None))

    def _describe(self, bad: BadLine, rows: int, line: int) -> str:
        place = f"{self.path}, row {rows + bad.row + 1} (line {line + bad.line + 1})"
        if bad.column is None:
            return f"{place}: {bad.problem}"
        name = self.flag_name(bad.column)
        mend = f"Correct it, or pass --ignore {name} if that column holds no scores."
        if rows + bad.row == 0:
            flag = "--header" if self.names is None else f"--skip-lines {line + bad.line}"
            mend += f" If this row is the real header, pass {flag}; if it gives units, delete it."
        return f"{place}, column {name}: {bad.problem} {mend}"


def _first_blocks(blocks: Iterator[bytes], skip: int) -> list[bytes]:
    """Enough of them to hold the lines that `_first_lines` wants."""
    head, lines, size = [], -skip, 0
    for block in blocks:
        head.append(block)
        lines, size = lines + (block.count(b"\n") or block.count(b"\r")), size + len(block)
        if lines > (_HEAD_LINES if size < _HEAD_BYTES else _FEWEST_HEAD_LINES):
            break
    return head


def _joined(blocks: Iterator[bytes], count: int) -> Iterator[bytes]:
    while text := b"".join(islice(blocks, count)):
        yield text


def _first_lines(text: bytes, skip: int) -> list[str]:
    """The lines from which the layout is told. Those that the caller skips are blanked."""
    lines: list[bytes] = []
    for match in _LINE.finditer(text):
        lines.append(b"\n" if len(lines) < skip else match[0])
        if len(lines) - skip >= (_HEAD_LINES if match.end() < _HEAD_BYTES else _FEWEST_HEAD_LINES):
            break
    else:
        lines = _without_footer(b"".join(lines)).splitlines(keepends=True)
    return [line.decode(errors="replace") for line in lines]


def _could_have_total(first_cells: list[str]) -> bool:
    """Whether a last row that starts with "Total" or "Average" is a summary, and not one more id or label."""
    words = sum(cell.replace(" ", "").isalpha() for cell in first_cells)
    return 2 * words < max(len(first_cells), 1) and not any(_TOTAL.match(f"{x},".encode()) for x in first_cells)


def _last_line_start(text: bytes) -> int:
    end = len(text.rstrip())
    return max(text.rfind(b"\n", 0, end), text.rfind(b"\r", max(end - 4096, 0), end)) + 1


def _without_footer(text: bytes) -> bytes:
    start = _last_line_start(text)
    return text[:start] if _FOOTER.fullmatch(text[start:].strip()) else text


def _is_text(cells: list[str], values: np.ndarray) -> bool:
    """Whether a column holds words. A column of scores with a few bad cells does not."""
    if not np.isnan(values).any():
        # Numbers are not padded with zeros, and no float holds a 19-digit id.
        return all(cell.isdigit() for cell in cells) and any(len(c) > 15 or c[0] == "0" != c for c in cells)
    words = [cell for cell in cells if number(cell) is None]
    if not words or all(_SPOILT_NUMBER.fullmatch(cell) for cell in words):
        return False
    numeric = sum(map(is_number, cells))
    fractions = np.count_nonzero((values > 0) & (values < 1))
    return not (4 * fractions >= len(words) or (numeric > len(words) and np.nanmax(np.abs(values)) <= 1))
