"""Parse one block of delimited text.

PyArrow takes a clean block straight to numbers. A block that it refuses is read as text and converted
column by column, and one whose rows are irregular is split by Python's csv module first.
"""

from __future__ import annotations

import csv
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastfusion.io.cells import MISSING, BadCell, numbers
from fastfusion.io.extras import text_to_arrow, to_arrow
from fastfusion.io.layout import Row, split_rows
from fastfusion.io.source import Piece, Roles, encode_labels, side_by_side

_NULLS = sorted({spell(token) for token in MISSING for spell in (str.lower, str.upper, str.title)})


@dataclass
class Block:
    piece: Piece
    lines: np.ndarray  # the line of each row, counted from the block's start
    line_count: int
    is_gap: np.ndarray | None = None  # rows of empty cells, if there are any

    def keep(self, rows: np.ndarray) -> None:
        """Drop the rows that are not marked."""
        piece = self.piece
        piece.scores, self.lines = piece.scores[rows], self.lines[rows]
        if piece.ids is not None:
            piece.ids = piece.ids.take(to_arrow(np.flatnonzero(rows)))
        if piece.labels is not None:
            piece.labels = piece.labels[rows]
        if self.is_gap is not None:
            self.is_gap = self.is_gap[rows]

    def drop_final_gaps(self) -> int:
        """Drop the rows of empty cells at the end, and return how many there were."""
        if self.is_gap is None:
            return 0
        final = np.logical_and.accumulate(self.is_gap[::-1])[::-1]
        self.keep(~final)
        return int(final.sum())

    def drop_gaps(self) -> np.ndarray:
        """Drop every row of empty cells, and return the row that now follows each."""
        if self.is_gap is None:
            return np.empty(0, np.intp)
        places = np.flatnonzero(self.is_gap)
        self.keep(~self.is_gap)
        return places - np.arange(len(places))


@dataclass
class BadLine:
    """A fault in a block. Only the file knows how many lines and rows came before."""

    row: int
    line: int
    problem: str
    column: int | None = None


class BlockParser:
    def __init__(self, roles: Roles, width: int, least_width: int, delimiter: str, decimal: str) -> None:
        self._roles, self._width, self._least_width, self._delimiter = roles, width, least_width, delimiter
        self._texts = [column for column in (roles.id, roles.truth) if column is not None]
        self._names = [str(column) for column in range(width)]
        self._used = [*roles.scores, *self._texts]
        self._parsing = pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False)
        self._as_numbers = self._conversion(pa.float64(), decimal)
        self._as_text = self._conversion(pa.string(), decimal)

    def _conversion(self, score_type: Any, decimal: str) -> Any:
        types = {str(j): score_type for j in self._roles.scores} | {str(j): pa.string() for j in self._texts}
        return pyarrow.csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=_NULLS,
            decimal_point=decimal,
            check_utf8=False,
        )

    def __call__(self, text: bytes) -> Block | BadLine:
        batch = self._split_with_arrow(text)
        if batch is None and self._delimiter == " " and b'"' not in text:
            batch = self._split_with_arrow(b"".join(b" ".join(x.split()) + b"\n" for x in text.splitlines()))
        if batch is not None:
            block = self._convert(batch, np.arange(len(batch)), len(batch))
            if isinstance(block, Block) and self._mark_empty_rows(block, text):
                return block
        return self._split_with_python(text)

    def _split_with_arrow(self, text: bytes) -> Any:
        """The columns in use, or None unless every line is one regular row."""
        quoted = b'"' in text
        if b"\0" in text or (quoted and self._delimiter != " " and f'{self._delimiter} "'.encode() in text):
            return None
        reading = pyarrow.csv.ReadOptions(column_names=self._names, use_threads=False, block_size=len(text) + 1)
        for conversion in (self._as_numbers, self._as_text):
            try:
                table = pyarrow.csv.read_csv(pa.BufferReader(text), reading, self._parsing, conversion)
            except pa.ArrowInvalid:
                continue
            if quoted:
                line_ends = np.count_nonzero(np.frombuffer(text, np.uint8)[:-1] == ord("\n"))
                if len(table) != line_ends + 1:
                    return None
            return table.combine_chunks().to_batches()[0] if len(table) else None
        return None

    def _mark_empty_rows(self, block: Block, text: bytes) -> bool:
        """Tell blank lines and rows of empty cells from rows of NA. False if only Python can."""
        piece = block.piece
        if self._roles.scores:
            suspects = np.flatnonzero(np.isnan(piece.scores[:, 0]))
        else:
            assert piece.labels is not None
            suspects = np.flatnonzero(np.array([not x.strip() for x in piece.label_texts], bool)[piece.labels])
        if len(suspects) == 0:
            return True
        lines = text.splitlines()
        if len(lines) != len(piece):
            return False
        # In a file of one column, "" is how pandas writes a missing score.
        padding = b" \t" + b'"' * (self._width > 1) + self._delimiter.encode()
        empty = [row for row in suspects if not lines[row].strip(padding)]
        if empty:
            block.is_gap = np.zeros(len(piece), bool)
            block.is_gap[empty] = True
            keep = np.ones(len(piece), bool)
            keep[[row for row in empty if self._is_blank_line(lines[row].decode())]] = False
            block.keep(keep)
        return True

    def _is_blank_line(self, line: str) -> bool:
        # In a file of one column, an empty line is how an empty cell is written.
        return self._width > 1 and (self._delimiter == " " or self._delimiter not in line)

    def _split_with_python(self, text: bytes) -> Block | BadLine:
        lines = [line.decode() for line in text.splitlines(keepends=True)]
        rows: list[Row] = []
        try:
            for row in split_rows(lines, self._delimiter, strict=True):
                count = len(row.cells)
                if row.blank and self._is_blank_line(lines[row.line]):
                    continue
                if not row.blank and (count < self._least_width or any(row.cells[self._width :])):
                    if row.cells[0].startswith("#") and not any(row.cells[1:]):
                        continue
                    return BadLine(len(rows), row.line, self._wrong_width(count, lines[row.line]))
                row.cells += [""] * (self._width - count)
                rows.append(row)
        except csv.Error as error:
            return BadLine(len(rows), error.args[0], "a quote opens here and is never closed.")
        batch = pa.record_batch({str(j): text_to_arrow([row.cells[j] for row in rows]) for j in self._used})
        block = self._convert(batch, np.array([row.line for row in rows], np.int64), len(lines))
        gaps = [row.blank and (self._width > 1 or '"' not in lines[row.line]) for row in rows]
        if isinstance(block, Block) and any(gaps):
            block.is_gap = np.array(gaps)
        return block

    def _wrong_width(self, count: int, line: str) -> str:
        cause = (
            "The file may be cut short, or this line may not belong to the table."
            if count < self._width
            else f"A cell that holds {self._delimiter!r} needs quotes; --delimiter names another separator."
        )
        return f"{line.strip()[:60]!r} has {count} cells where the table has {self._width}. {cause}"

    def _convert(self, batch: Any, lines: np.ndarray, line_count: int) -> Block | BadLine:
        """A batch has the scores first, as numbers or all as text."""
        count = len(self._roles.scores)
        if count == 0 or batch.column(0).type == pa.float64():
            piece = Piece(side_by_side(batch.select(range(count))))
        else:
            scores, faults = [], []
            for position, column in zip(self._roles.scores, batch.columns, strict=False):
                try:
                    scores.append(numbers(column))
                except BadCell as bad:
                    faults.append(BadLine(bad.row, lines[bad.row], f"{bad.text[:60]!r} is not a number.", position))
            if faults:
                return min(faults, key=lambda fault: fault.row)
            piece = Piece(np.column_stack(scores))
        if self._roles.id is not None:
            piece.ids = pc.ascii_trim_whitespace(batch[str(self._roles.id)])
        if self._roles.truth is not None:
            piece.labels, piece.label_texts = encode_labels(batch[str(self._roles.truth)])
        return Block(piece, lines, line_count)
