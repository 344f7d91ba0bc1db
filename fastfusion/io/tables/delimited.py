"""CSV, TSV and other delimited text."""

import re
from bisect import bisect_right
from collections.abc import Generator, Iterable, Iterator
from itertools import chain, islice

import numpy as np

from fastfusion.errors import listed, warn
from fastfusion.io.cells import is_number, number
from fastfusion.io.columns import BadCell, as_vectors, pa, unguarded
from fastfusion.io.spec import FileSpec, Flags, Head, Rows, Table, head_rows
from fastfusion.io.tables.layout import find_layout, header_names
from fastfusion.io.tables.parsing import BlockParser, Parsed
from fastfusion.io.tables.streams import FORMATS, ByteStream, text_blocks

_HEAD_LINES = 560
_HEAD_BYTES, _FEWEST_HEAD_LINES = 1 << 20, 20  # where the lines are long
_MOST_COLUMNS = 100_000
_MOST_EMPTY_LINES = 2_000_000  # about twice the rows of a spreadsheet
_MOST_REMEMBERED = 10_000
_FOOTER = re.compile(rb"```|\x1a|\(\d+ rows?( affected)?\)|\[\d+ rows x \d+ columns\]")
# The last line of what a live pipe has brought holds a sample if it has a fraction, or numbers below another line.
_ENDS_IN_A_SAMPLE = re.compile(rb"(\d\.\d|[\]}]|\S\s*\n.*[,;\t| ]\d).*\s*\Z")
_TOTAL = re.compile(r'(?i)"?((?:grand )?totals?|sum|mean|average):?"?(?![^,;|\s])')
_VECTOR = re.compile(r"\[[-+\d\s.,eE]+\]|")
# A number with something stuck to it, or a spreadsheet's error: a broken score, not a label.
_SPOILT_NUMBER = re.compile(
    r"(?:\w{0,20}[(\[]+|[$€£<>~≈'])\s*-?\d*[.,]\d+\S*|-?\d*[.,]\d+(?:[)\]]+| ?\D{1,3})|#[A-Z/0]+[!?]"
)


class LineTable(Table):
    """A table in text, whose first blocks are kept for the first pass, since a pipe can be read only once."""

    def __init__(self, stream: ByteStream, flags: Flags) -> None:
        self.path, self.regular, self._stream, self._flags = stream.path, stream.regular, stream, flags
        blocks, first, lines, skip = self._read_blocks(), [], list[bytes](), flags.skip_lines
        for block in blocks:
            first.append(block)
            lines += _first_lines(block, skip + _HEAD_LINES + 1)
            if len(lines) - skip > (_HEAD_LINES if sum(map(len, first)) < _HEAD_BYTES else _FEWEST_HEAD_LINES):
                break
            if self.is_live and _ENDS_IN_A_SAMPLE.search(b"".join(line[:1000] for line in lines[skip:][-2:])):
                break
        self._unread: Iterable[bytes] | None = chain(first, blocks)
        head = b"".join(lines[skip : skip + _HEAD_LINES])
        kept = head[: _last_row(head)[1]].splitlines(keepends=True)
        self.first_lines = ["\n"] * len(lines[:skip]) + [line.decode(errors="replace") for line in kept]

    @property
    def is_live(self) -> bool:  # type: ignore[override]
        return self._stream.is_live

    def _read_blocks(self) -> Iterator[bytes]:
        return text_blocks(self._stream, self._flags, has_quoted_lines=True)

    def _text(self) -> Iterable[bytes]:
        blocks, self._unread = self._unread, None
        if blocks is None:
            self._stream.rewind()
        return blocks or self._read_blocks()


class TextTable(LineTable):
    def __init__(self, stream: ByteStream, flags: Flags) -> None:
        super().__init__(stream, flags)
        lines, skipped = self.first_lines, " after the lines that --skip-lines skips" if flags.skip_lines else ""
        if re.match(r"\s*<[?!a-zA-Z]+[ >]", start := "".join(lines[:9])) or "\1" in start:
            raise ValueError(f"{self.path} is not a table. {FORMATS}")
        if any(line.count(mark) >= _MOST_COLUMNS for line in lines for mark in ",;\t|"):
            raise ValueError(f"{self.path} has over {_MOST_COLUMNS:,} columns, the limit for text. Save it as .npy.")
        layout = find_layout(lines, flags.delimiter)
        if layout is None:
            raise ValueError(f"{self.path} is empty{skipped}, or starts with over {_HEAD_LINES} blank lines.")
        if misfit := layout.misfit:
            fault = f"the names {listed(misfit.cells)} do not fit the {layout.width} cells of the rows below"
            raise ValueError(f"{self.path}, line {misfit.end}: {fault}. See --skip-lines {misfit.end}.")
        self.layout, (*above, last) = layout, [row for row in layout.rows if not row.blank]
        # Among ids or labels that are words, one such as "Total" would not stand out.
        words = [row.cells[0] for row in above[1:] if row.cells[0].replace(" ", "").isalpha()]
        self._may_have_total = 2 * len(words) < max(len(above) - 1, 1) and not any(map(_TOTAL.match, words))
        if len(above) > 1 and _TOTAL.match(last.cells[0]):
            layout.rows.remove(last)
        top = "".join(lines[row.line] for row in [*above, last][:2])
        self.is_padded = layout.delimiter == " " or f"{layout.delimiter} " in top
        if layout.titles:
            title = lines[layout.titles[0].line].strip()[:40]
            flags.note(f"{self.path}: skipped {len(layout.titles)} line(s) above the table, from {title!r}.")
        self._line_shifts: list[tuple[int, int | None]] = []
        self.header_verdict, self.first_rows = layout.header, [row.cells for row in layout.rows if not row.blank]
        self.set_header(layout.header in ("words", "yes", "likely"))

    def set_header(self, present: bool) -> None:
        first, width = self.layout.rows[0], self.layout.width
        body = [x for x in self.layout.rows[present:] if not x.blank and len(x.cells) == width][: head_rows(width)]
        self.names = _unguarded(header_names(first, width, body) or [""] * width) if present else None
        self._lines_above = first.end if present else first.line
        columns = [_unguarded([row.cells[j] for row in body]) for j in range(width)]
        values = np.array([list(map(number, cells)) for cells in columns], float).T
        lists = [j for j, cells in enumerate(columns) if any(cells) and all(map(_VECTOR.fullmatch, cells))]
        is_text = np.array([_is_text(cells, values[:, j]) for j, cells in enumerate(columns)])
        self.head = Head(values, is_text, columns.__getitem__, {j: as_vectors(pa.array(columns[j])) for j in lists})

    def where(self, row: int) -> str:
        found = bisect_right(self._line_shifts, row, key=lambda entry: entry[0])
        shift = self._line_shifts[found - 1][1] if found else None
        return super().where(row) + (f" (line {row + shift + 1})" if shift else "")

    def _body(self) -> Iterator[bytes]:
        """The blocks without the lines above the first row and a footer. A last line such as "Total" comes alone."""
        to_skip = self._lines_above
        for block in self._text():
            if to_skip:
                lines = _first_lines(block, to_skip)
                block, to_skip = block[sum(map(len, lines)) :], to_skip - len(lines)
            start, end = _last_row(block)
            start = start if _total_word(block[start:end]) else end
            yield from filter(None, [block[:start], block[start:end]])

    def blocks(self, spec: FileSpec, block_rows: int = 1 << 14) -> Generator[Rows, None, None]:
        self._line_shifts, self.gaps, self.trailing_gaps = [], [], 0
        # A row of empty cells is an absent member only where nothing else marks its place.
        keeps_gaps = self._flags.omit and not spec.ids and spec.truth is None
        rows, line, sums, parser = 0, self._lines_above, np.zeros(spec.shape), BlockParser(spec, self.layout.delimiter)
        for text in self._body():
            try:
                block = parser(text)
            except BadCell as bad:
                raise ValueError(self._describe(bad, rows, line)) from None
            if len(block.rows) == 1 and _total_word(text) and self._is_summary(text, block.rows.scores[0], sums, rows):
                line += block.line_count + block.blank_lines
                continue
            if line - 4 * rows - self._lines_above > _MOST_EMPTY_LINES and not text.isspace():
                raise ValueError(f"{self.path} has over {_MOST_EMPTY_LINES:,} empty lines, the limit. Delete them.")
            # Empty rows that end a block are held back, since they may end the file.
            blank = block.blank_lines if self.width == 1 else 0
            held, final = self.trailing_gaps, np.logical_and.accumulate(block.is_gap[::-1])[::-1]
            self.trailing_gaps = int(final.sum()) + (held if final.all() else 0) + blank
            block.keep(~final)
            if len(block.rows) and not keeps_gaps:
                places = np.flatnonzero(block.is_gap)
                self._remember_gaps([rows] * held + (rows + places - np.arange(len(places))).tolist())
                block.keep(~block.is_gap)
            elif len(block.rows) and held:
                yield Rows(np.full((held, *spec.shape), np.nan), dict.fromkeys(spec.others, pa.nulls(held, "string")))
                rows += held
            self._remember_lines(rows, line + block.lines)
            self._check_header_is_alone(spec, text, block, rows)
            sums += np.einsum("ij->j", np.nan_to_num(block.rows.scores) if self._flags.omit else block.rows.scores)
            rows, line = rows + len(block.rows), line + block.line_count + block.blank_lines
            self.length = self._stream.estimate_length(rows)
            yield block.rows

    def _is_summary(self, text: bytes, values: np.ndarray, sums: np.ndarray, rows: int) -> bool:
        """Whether a row such as "Total" sums up the rows above. One that does not must be fit to be a sample."""
        flags, shown = self._flags, f"{self.path}: the row {text.decode().strip()[:40]!r}"
        digits = max(map(len, re.findall(rb"(?<=\d[.,])\d+(?![.\d])", text)), default=0)
        expected = sums / max(rows, 1) if _total_word(text) in ("mean", "average") else sums
        agrees = rows > 1 and np.allclose(values, expected, rtol=1e-7, atol=0.51 / 10 ** min(max(digits, 2), 9))
        top = np.inf if flags.logits or flags.ranks or flags.clip else 100 if flags.percent else 1
        is_too_large = bool(np.any(values > top))
        if is_too_large and not agrees:
            raise ValueError(f"{shown} is no sample, and not the total of those above. Delete it.")
        if is_summary := agrees and (is_too_large or self._may_have_total):
            (flags.note if is_too_large else warn)(f"{shown} is skipped as a summary of the others.")
        return is_summary

    def _check_header_is_alone(self, spec: FileSpec, text: bytes, block: Parsed, first_row: int) -> None:
        """A header such as `id,0,1` reads as a sample where two files were joined."""
        if not spec.scores or not self.names or not is_number(self.names[spec.scores[0]]):
            return
        header = self.first_lines[self.layout.rows[0].line].strip().encode()
        if not (found := header in text and re.search(rb"(?<![^\r\n])%b(?![^\r\n])" % re.escape(header), text)):
            return
        place = self.where(first_row + int(block.lines.searchsorted(len(text[: found.start()].splitlines()))))
        if not set(self.names) <= {"0", "1"}:
            raise ValueError(f"{place} repeats the header, as where files were joined. Delete it.")
        if header[::-1] not in text.split() or (self.layout.header == "likely" and self._flags.header is None):
            self._flags.refuse(f"{place} is written like the header. Delete it, or see --no-header.")

    def _remember_gaps(self, rows: list[int]) -> None:
        if rows and not self.gaps:
            self._flags.note(f"{self.path}: skipped a row of empty cells above row {rows[0] + 1}, and any others.")
        self.gaps = [*self.gaps, *rows][:_MOST_REMEMBERED]

    def _remember_lines(self, first_row: int, lines: np.ndarray) -> None:
        """Keep, for messages, each row from which lines and rows are counted further apart."""
        known = self._line_shifts
        if len(lines) == 0 or (known and known[-1][1] in (None, lines[-1] - first_row - len(lines) + 1)):
            return
        shifts = lines - np.arange(first_row, first_row + len(lines))
        known += [(first_row + int(row), int(shifts[row])) for row in np.flatnonzero(np.diff(shifts, prepend=-1))]
        if len(known) > _MOST_REMEMBERED:
            known.append((first_row + len(lines), None))

    def _describe(self, bad: BadCell, rows: int, line: int) -> str:
        place = f"{self.path}, row {rows + bad.row + 1} (line {line + bad.line + 1})"
        if bad.column < 0:
            return f"{place}: {bad.problem}"
        name = self.flag(bad.column)
        mend = f"Correct it, or pass --ignore {name} if that column holds no scores."
        if rows + bad.row == 0:
            flag = "--header" if self.names is None else f"--skip-lines {line + bad.line}"
            mend += f" If this row is the real header, pass {flag}; if it gives units, delete it."
        elif bad.problem.startswith(name):
            mend = "The row repeats the header, as where files were joined. Delete it."
        return f"{place}, column {name}: {bad.problem} {mend}"


def _unguarded(cells: list[str]) -> list[str]:
    return unguarded(pa.array(cells)).to_pylist() if "'" in "".join(cells) else cells


def _first_lines(text: bytes, count: int) -> list[bytes]:
    return [line[0] for line in islice(re.finditer(rb"[^\r\n]*(\r\n?|\n)|[^\r\n]+", text), min(count, len(text)))]


def _last_row(text: bytes) -> tuple[int, int]:
    """Where the last row starts, and where the text ends without a footer such as "(3 rows)"."""
    end = len(text.rstrip()) if text[-3:].isspace() else max(len(text) - 2, 0)
    start = max(text.rfind(b"\n", 0, end), text.rfind(b"\r", max(end - 4096, 0), end)) + 1
    return start, start if _FOOTER.fullmatch(text[start:].strip()) else len(text)


def _total_word(text: bytes) -> str | None:
    return match[1].lower() if (match := _TOTAL.match(text[:20].decode(errors="replace"))) else None


def _is_text(cells: list[str], values: np.ndarray) -> bool:
    """Whether a column holds words. A column of scores with a few bad cells does not."""
    if not np.isnan(values).any():
        # Numbers are not padded with zeros, and no float holds a 19-digit id.
        return all(cell.isdigit() for cell in cells) and any(len(c) > 15 or c[0] == "0" != c for c in cells)
    words = [cell for cell in cells if number(cell) is None]
    if not words or all(_SPOILT_NUMBER.fullmatch(cell[:200]) for cell in words):
        return False
    numeric = sum(map(is_number, cells))
    fractions = np.count_nonzero((values > 0) & (values < 1))
    return not (4 * fractions >= len(words) or (numeric > len(words) and np.nanmax(np.abs(values)) <= 1))
