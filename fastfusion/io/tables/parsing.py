"""Parse one block of delimited text: by the kernel if it is large and regular, or else by the csv module."""

import csv
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fastfusion.engine.runtime.compiler import JIT_DISABLED
from fastfusion.engine.text import AS_TEXT, SKIPPED, split_text
from fastfusion.io.cells import is_number
from fastfusion.io.columns import BadCell, as_scores, as_vectors, pa, pc, unguarded
from fastfusion.io.spec import FileSpec, Rows
from fastfusion.io.tables.layout import Row, split_rows

_FEWEST_BYTES_FOR_THE_KERNEL = 1 << 16  # A small file is read before the kernel would be compiled.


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
        self._slots = np.full(table.width, SKIPPED, np.int64)
        self._slots[self._others] = AS_TEXT
        self._slots[list(spec.scores)] = AS_TEXT if self._size else range(len(spec.scores))

    def __call__(self, text: bytes) -> Parsed:
        if text and not text[-3:].strip(self._spaces):  # Blank lines at the end may be many, and are only counted.
            body = text.rstrip(self._spaces)
            above, tail = self(body), text[len(body) :]
            above.blank_lines = max((tail.count(b"\n") or tail.count(b"\r")) - bool(body), 0)
            return above
        is_quick = len(text) >= _FEWEST_BYTES_FOR_THE_KERNEL and b"\0" not in text and not JIT_DISABLED
        parsed = (is_quick and self._split_with_the_kernel(text)) or self._split_with_python(text)
        if b"'" in text:
            parsed.rows.columns = {j: unguarded(cells) for j, cells in parsed.rows.columns.items()}
        return parsed

    def _split_with_the_kernel(self, text: bytes) -> Parsed | None:
        """None for an irregular row or a bad cell, which Python then mends or describes."""
        text = text.replace(b"\t", b" ") if self._delimiter == " " else text
        if (cells := split_text(text, self._delimiter, self._slots)) is None:
            return None
        # Every second string of this array is a cell, and the others are what lies between.
        bounds = pa.py_buffer(np.append(cells.bounds, len(text)).astype(np.int32))
        pieces = pa.StringArray.from_buffers(cells.bounds.size, bounds, pa.py_buffer(text))
        rows, columns = np.divmod(cells.places, self._width)

        def texts(is_wanted: np.ndarray) -> pa.Array:
            found = pieces.take(2 * np.flatnonzero(is_wanted))
            return pc.replace_substring(found, '""', '"') if b'"' in text else found

        scores, is_score = cells.numbers, self._slots[columns] >= 0
        with suppress(BadCell):
            if self._size:
                scores = as_vectors(texts(columns == self._spec.scores[0]), self._size)
            elif is_score.any():
                odd = as_scores([texts(is_score)], int(is_score.sum()))[:, 0]
                scores[rows[is_score], self._slots[columns[is_score]]] = odd
            found = Rows(scores, {j: texts(columns == j) for j in self._others})
            return Parsed(found, cells.lines, cells.line_count, cells.is_empty)
        return None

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
