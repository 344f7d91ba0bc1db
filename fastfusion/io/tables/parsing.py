"""Parse one block of delimited text: by Polars if its rows are regular, and otherwise by Python's csv module."""

import csv
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastfusion.io.cells import is_number
from fastfusion.io.columns import BadCell, as_scores, pa, pl, unguarded
from fastfusion.io.spec import FileSpec, Rows
from fastfusion.io.tables.layout import Row, split_rows

# Polars takes much time and memory for each column of each block.
_MOST_COLUMNS_FOR_POLARS = 1500


@dataclass
class Parsed:
    rows: Rows
    lines: np.ndarray  # the line of each row, counted from the block's start
    line_count: int
    is_gap: np.ndarray  # rows of empty cells
    blank_lines: int = 0  # below those counted

    def keep(self, marked: np.ndarray) -> None:
        if not marked.all():
            kept = np.flatnonzero(marked)
            self.rows = Rows(self.rows.scores[kept], {j: cells.take(kept) for j, cells in self.rows.columns.items()})
            self.lines, self.is_gap = self.lines[kept], self.is_gap[kept]


class BlockParser:
    def __init__(self, spec: FileSpec, delimiter: str) -> None:
        table, cells = spec.table, spec.table.head.cells
        self._spec, self._width, self._delimiter, self._others = spec, table.width, delimiter, spec.others
        self._least_width = next((j for j in reversed(range(table.width)) if table.name(j) or any(cells(j))), 0) + 1
        self._size = None if spec.vector is None else spec.shape[0]
        self._spaces = b"\r\n " if delimiter == "\t" else b"\r\n \t"
        self._has_decimal_commas = any("," in cell for j in spec.scores[:20] for cell in cells(j))

    def __call__(self, text: bytes) -> Parsed:
        if text and not text[-3:].strip(self._spaces):  # Blank lines at the end may be many, and are only counted.
            body = text.rstrip(self._spaces)
            above, tail = self(body), text[len(body) :]
            above.blank_lines = max((tail.count(b"\n") or tail.count(b"\r")) - bool(body), 0)
            return above
        is_odd = b"\0" in text or (b'"' in text and self._delimiter != " " and f'{self._delimiter} "'.encode() in text)
        is_quick = text and not is_odd and self._width <= _MOST_COLUMNS_FOR_POLARS
        parsed = (is_quick and (self._split_clean(text) or self._split_untidy(text))) or self._split_with_python(text)
        if b"'" in text:
            parsed.rows.columns = {j: unguarded(cells) for j, cells in parsed.rows.columns.items()}
        return parsed

    def _read(self, text: bytes, count: int, as_numbers: bool) -> tuple[Rows, np.ndarray] | None:
        """The rows if there are `count`, and which of them may be short or empty, since Polars fills those up."""
        spec, schema = self._spec, dict.fromkeys(map(str, range(self._width)), pl.String)
        if as_numbers and self._size is None:
            schema |= dict.fromkeys(map(str, spec.scores), pl.Float64)  # type: ignore[arg-type]
        read = partial(pl.read_csv, has_header=False, separator=self._delimiter, decimal_comma=self._has_decimal_commas)
        with suppress(pl.exceptions.PolarsError, BadCell, OSError):
            frame = read(text, schema=schema, quote_char='"' if b'"' in text else None)
            if frame.height == count:
                columns = frame.get_columns()
                scores = as_scores([columns[j].to_arrow() for j in spec.scores], count, self._size)
                found = Rows(scores, {j: columns[j].to_arrow().cast("string") for j in self._others})
                return found, columns[self._least_width - 1].is_null().to_numpy()
        return None

    def _split_clean(self, text: bytes) -> Parsed | None:
        """None unless every line is one full row."""
        count = int(np.count_nonzero(np.frombuffer(text, np.uint8)[:-1] == ord("\n"))) + 1
        found = self._read(text, count, as_numbers=True)
        if found is None or found[1].any() or (self._spec.scores and np.isnan(found[0].scores[:, 0]).any()):
            return None
        return Parsed(found[0], np.arange(count), count, np.zeros(count, bool))

    def _split_untidy(self, text: bytes) -> Parsed | None:
        """None unless every line is blank or one regular row. Rows of empty cells are told from rows of NA."""
        lines, mark = text.splitlines(), self._delimiter.encode()
        if mark == b" " and b'"' not in text:
            lines = [mark.join(line.split()) for line in lines]
        # In a file of one column, an empty line is how an empty cell is written, and "" is pandas' missing score.
        numbers = [k for k, line in enumerate(lines) if line or self._width == 1]
        padding = b" \t" + b'"' * (self._width > 1) + mark
        tidy = b"\n".join([*(lines[k] for k in numbers), b""])
        found = self._read(tidy, len(numbers), as_numbers=True) or self._read(tidy, len(numbers), as_numbers=False)
        if found is None or any(lines[numbers[k]].count(mark) < self._width - 1 for k in np.flatnonzero(found[1])):
            return None
        is_gap = np.array([not lines[k].strip(padding) for k in numbers], bool)
        return Parsed(found[0], np.array(numbers, int), len(lines), is_gap)

    def _split_with_python(self, text: bytes) -> Parsed:
        lines = [line.decode() for line in text.splitlines(keepends=True)]
        width, spec = self._width, self._spec
        rows: list[Row] = []
        try:
            for row in split_rows(lines, self._delimiter, width):
                if row.blank and width > 1 and (self._delimiter == " " or self._delimiter not in lines[row.line]):
                    continue
                if problem := self._problem(row, lines):
                    if row.cells[0].startswith("#") and not any(row.cells[1:]):
                        continue
                    raise BadCell(len(rows), -1, problem, row.line)
                for cells in (row.cells, row.untrimmed):
                    cells += [""] * (width - len(cells))
                rows.append(row)
        except csv.Error as error:
            raise BadCell(len(rows), -1, "a quote opens here and is never closed.", error.args[0]) from None
        try:
            texts = pa.array([row.cells[j] for row in rows for j in spec.scores], "string")
            scores = as_scores([texts], len(texts), self._size)
        except BadCell as bad:
            place, column = divmod(bad.row, len(spec.scores))
            raise BadCell(place, spec.scores[column], bad.problem, rows[place].line) from None
        found = Rows(scores.reshape(len(rows), *spec.shape))
        found.columns = {j: pa.array([row.untrimmed[j] for row in rows], "string") for j in self._others}
        is_gap = np.array([row.blank and (width > 1 or '"' not in lines[row.line]) for row in rows], bool)
        return Parsed(found, np.array([row.line for row in rows], int), len(lines), is_gap)

    def _problem(self, row: Row, lines: list[str]) -> str | None:
        count, width = len(row.cells), self._width
        if row.end - row.line > 1 and self._spec.scores:
            bare = [line.split(self._delimiter) for line in (lines[row.line], lines[row.end - 1])]
            if all(len(cells) == width and is_number(cells[self._spec.scores[0]]) for cells in bare):
                return "a quote opens here and swallows the rows below. Double it, and put its cell in quotes."
        if row.blank or (count >= self._least_width and not any(row.cells[width:])):
            return None
        cause = f"A cell that holds {self._delimiter!r} needs quotes; --delimiter names another separator."
        if count < width:
            cause = "The file may be cut short, or this line may not belong to the table."
        return f"{lines[row.line].strip()[:60]!r} has {count} cells where the table has {width}. {cause}"
