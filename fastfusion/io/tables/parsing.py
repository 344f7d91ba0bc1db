"""Parse one block of delimited text.

PyArrow takes a clean block straight to numbers. A block that it refuses is read as text and then converted, and one
whose rows are irregular is split by Python's csv module first.
"""

import csv
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fastfusion.io.cells import MISSING, is_number
from fastfusion.io.columns import BadCell, as_labels, as_scores
from fastfusion.io.spec import FileSpec, Rows
from fastfusion.io.tables.layout import Row, split_rows

_NULLS = sorted({spell(token) for token in MISSING for spell in (str.lower, str.upper, str.title)})
# PyArrow takes tens of kilobytes for each column of each block.
_MOST_COLUMNS_FOR_ARROW = 1500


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
            self.rows = Rows(self.rows.scores[kept], {j: own.take(kept) for j, own in self.rows.columns.items()})
            self.lines, self.is_gap = self.lines[kept], self.is_gap[kept]


class BadLine(NamedTuple):
    """A fault in a block. Only the file knows how many lines and rows came before."""

    row: int
    line: int
    problem: str
    column: int | None = None


class BlockParser:
    def __init__(self, spec: FileSpec) -> None:
        table, cells = spec.table, spec.table.head.cells
        self._spec, self._width, self._delimiter, self._others = spec, table.width, spec.dialect.delimiter, spec.others
        self._least_width = next((j for j in reversed(range(table.width)) if table.name(j) or any(cells(j))), 0) + 1
        self._size = None if spec.vector is None else spec.shape[0]
        self._spaces = b"\r\n " + b"\t" * (self._delimiter != "\t")
        self._names = list(map(str, range(table.width)))
        # In a file of one column, an empty line is how an empty cell is written.
        self._parsing = {"delimiter": self._delimiter, "ignore_empty_lines": table.width > 1}
        mark = "," if any("," in cell for j in spec.scores[:20] for cell in cells(j)) else "."
        as_text, self._conversions = {str(j): pa.string() for j in self._others}, []
        for kind in (pa.float64(), pa.string())[spec.vector is not None :]:
            types = {str(j): kind for j in spec.scores} | as_text
            own = {"null_values": _NULLS, "decimal_point": mark, "check_utf8": False}
            self._conversions.append(pyarrow.csv.ConvertOptions(**own, column_types=types, include_columns=[*types]))

    def __call__(self, text: bytes) -> Parsed | BadLine:
        if text and not text[-3:].strip(self._spaces):  # Blank lines at the end may be many, and are only counted.
            body = text.rstrip(self._spaces)
            above, tail = self(body), text[len(body) :]
            if isinstance(above, Parsed):
                above.blank_lines = max((tail.count(b"\n") or tail.count(b"\r")) - bool(body), 0)
            return above
        parsed = self._split_with_arrow(text)
        if parsed is None and self._delimiter == " " and b'"' not in text:
            parsed = self._split_with_arrow(b"".join(b" ".join(x.split()) + b"\n" for x in text.splitlines()))
        return parsed or self._split_with_python(text)

    def _split_with_arrow(self, text: bytes) -> Parsed | None:
        """None unless every line is blank or one regular row."""
        is_odd = b"\0" in text or (b'"' in text and self._delimiter != " " and f'{self._delimiter} "'.encode() in text)
        if is_odd or self._width > _MOST_COLUMNS_FOR_ARROW:
            return None
        reading = pyarrow.csv.ReadOptions(column_names=self._names, use_threads=False, block_size=len(text) + 1)
        parsing = pyarrow.csv.ParseOptions(**self._parsing, quote_char=b'"' in text and '"')
        for conversion in self._conversions:
            with suppress(pa.ArrowInvalid, BadCell):
                table = pyarrow.csv.read_csv(pa.BufferReader(text), reading, parsing, conversion)
                columns = [own.chunk(0) if own.num_chunks == 1 else own.combine_chunks() for own in table.columns]
                count = len(self._spec.scores)
                scores = as_scores(columns[:count], len(table), self._size)
                return self._with_lines(Rows(scores, dict(zip(self._others, columns[count:], strict=True))), text)
        return None

    def _with_lines(self, rows: Rows, text: bytes) -> Parsed | None:
        """Find each row's line, and tell rows of empty cells from rows of NA. None if only Python can."""
        if self._spec.scores:
            is_gap = np.isnan(rows.scores[:, 0])
        else:
            codes, labels = as_labels(rows.columns[self._others[-1]])
            is_gap = np.array([not label for label in labels], bool)[codes]
        if not is_gap.any() and len(rows) == np.count_nonzero(np.frombuffer(text, np.uint8)[:-1] == ord("\n")) + 1:
            return Parsed(rows, np.arange(len(rows)), len(rows), is_gap)
        lines = text.splitlines()
        numbers = np.flatnonzero(np.fromiter(map(len, lines), int, len(lines)) + (self._width == 1))
        if len(numbers) != len(rows):
            return None
        # In a file of one column, "" is how pandas writes a missing score.
        padding = b" \t" + b'"' * (self._width > 1) + self._delimiter.encode()
        is_gap[is_gap] = [not lines[line].strip(padding) for line in numbers[is_gap].tolist()]
        return None if is_gap.any() and self._delimiter == " " else Parsed(rows, numbers, len(lines), is_gap)

    def _split_with_python(self, text: bytes) -> Parsed | BadLine:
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
                    return BadLine(len(rows), row.line, problem)
                row.cells += [""] * (width - len(row.cells))
                rows.append(row)
            cells = pa.array([row.cells[j] for row in rows for j in spec.scores], "string")
            scores = as_scores([cells], len(cells), self._size)
        except csv.Error as error:
            return BadLine(len(rows), error.args[0], "a quote opens here and is never closed.")
        except BadCell as bad:
            place, column = divmod(bad.row, len(spec.scores))
            return BadLine(place, rows[place].line, bad.problem, spec.scores[column])
        found = Rows(scores.reshape(len(rows), *spec.shape))
        found.columns = {j: pa.array([row.cells[j] for row in rows], "string") for j in self._others}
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
