"""Find the table in the first lines of a text file: its separator, its header and its first row."""

from __future__ import annotations

import csv
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from fastfusion.io.cells import is_fraction, is_number, key, name_suggests, number
from fastfusion.io.tables.streams import LONGEST_ROW

_DELIMITERS = ("\t", ";", ",", "|")
_MOST_TITLE_ROWS = 40
_ROWS_TO_SNIFF = 60
_DECIMAL_COMMA = re.compile(r"\s*([-+]?\d+)(?:,(\d+(?:[eE][-+]?\d+)?))?\s*%?\s*")
_INTEGER = re.compile(r"[-+]?\d+")

# Whether the table's first row names the columns. "words" is a yes that no flag overrides;
# "likely" and "unsure" are for rows such as 0,1.
Verdict = Literal["words", "yes", "likely", "unsure", "no"]


@dataclass
class Row:
    cells: list[str]
    line: int  # lines above it
    end: int  # lines up to its end

    @property
    def blank(self) -> bool:
        return not any(self.cells)


@dataclass
class Layout:
    delimiter: str
    width: int
    titles: list[Row]  # the rows above the table
    rows: list[Row]  # the table's first row, which may be a header, and those below
    header: Verdict

    def misfit_header(self) -> Row | None:
        """A row of names just above a table that seems to have none, since their number is wrong."""
        if self.header != "no" or self.delimiter == " " or not self.titles:
            return None
        row = self.titles[-1]
        names = [cell for cell in row.cells if cell]
        return row if row.end == self.rows[0].line and len(names) > 1 and names[0][0] != "#" else None


def split_rows(lines: Sequence[str], delimiter: str, width: int | None = None) -> Iterator[Row]:
    """Lines as rows of trimmed cells. Given the table's `width`, a quote left open raises csv.Error(line)."""
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    elif delimiter == "\t":
        lines = _quoting_stray_quotes(lines, width - 1 if width else max(line.count("\t") for line in lines))
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    # Python 3.10's csv module refuses NUL, which fixed-width exports use as padding.
    reader = csv.reader((line.replace("\0", "") for line in lines), delimiter=delimiter, skipinitialspace=True)
    above = 0
    try:
        for cells in reader:
            spanned = lines[above : reader.line_num]
            if width and len(spanned) > 1 and sum(line.count('"') for line in spanned) % 2:
                raise csv.Error
            yield Row([cell.strip() for cell in cells], above, reader.line_num)
            above = reader.line_num
    except csv.Error:
        if width:
            raise csv.Error(above) from None


def _quoting_stray_quotes(lines: Sequence[str], tabs: int) -> list[str]:
    """Tab-separated text is often written without quoting. Then a quote opens nothing, and each line is a whole row."""
    is_whole = [0 < tabs == line.count("\t") for line in lines] + [True]
    return [
        "\t".join('"' + cell.replace('"', '""') + '"' for cell in line.rstrip("\r\n").split("\t")) + "\n"
        if line.count('"') % 2 and is_whole[k] and (is_whole[k + 1] or lines[k + 1].isspace())
        else line
        for k, line in enumerate(lines)
    ]


def find_layout(lines: list[str], delimiter: str | None) -> Layout | None:
    """The table in these lines, or None if they are blank."""
    declared = re.fullmatch(r'"?sep=(.)"?\s*', lines[0]) if lines else None
    if declared:
        lines = ["\n", *lines[1:]]
    delimiter = delimiter or (declared[1] if declared else _find_delimiter(lines))
    rows = list(split_rows(lines, delimiter))
    filled = [row for row in rows if not row.blank]
    if not filled:
        return None
    width = _usual_width(filled[:_ROWS_TO_SNIFF])[0]
    first, verdict = _find_first_row(filled, width, lines)
    start = rows.index(first)
    if verdict == "no":
        # Above a table without a header, rows of empty cells are members that gave no answer.
        while start and rows[start - 1].blank and len(rows[start - 1].cells) == width and first is filled[0]:
            start -= 1
    return Layout(delimiter, width, [row for row in rows[:start] if not row.blank], rows[start:], verdict)


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """The width of the rows that hold the numbers, and how many characters those numbers take."""
    weights: Counter[int] = Counter()
    counts: Counter[int] = Counter()
    for row in rows:
        digits = sum(len(cell) for cell in row.cells[:50] if is_number(cell))
        weights[len(row.cells)] += digits
        counts[len(row.cells)] += 1000 if digits else 1
    width = max(counts, key=lambda width: (counts[width], width == len(rows[0].cells), weights[width]))
    return width, weights[width]


def _find_delimiter(lines: list[str]) -> str:
    """The separator that leaves the most numbers. csv.Sniffer gives up at titles, comments and aligned columns."""
    lines = [line for line in lines[: 2 * _ROWS_TO_SNIFF] if line.strip()][:_ROWS_TO_SNIFF]
    if not lines:
        return ","
    if _is_one_column_of_decimal_commas(lines):
        return ";"
    best, best_score = ",", (-1, 0.0)
    for delimiter in _DELIMITERS:
        rows = list(split_rows(lines, delimiter)) if any(delimiter in line for line in lines) else []
        width, digits = _usual_width(rows) if rows else (1, 0)
        share = sum(len(row.cells) == width for row in rows) / max(len(rows), 1)
        if width > 1 and (digits or share > 0.5) and (digits, share) > best_score:
            best, best_score = delimiter, (digits, share)
    rows = [row for row in split_rows(lines, " ") if any(map(is_number, row.cells[:50]))]
    width, digits = _usual_width(rows) if rows else (1, 0)
    rows = [row for row in rows if len(row.cells) == width]
    if width == 1 or digits <= best_score[0] or 2 * len(rows) < len(lines) - _MOST_TITLE_ROWS // 4:
        return best
    # Spaces also occur inside ids and labels, so they separate only where nothing else explains the rows.
    last = rows[-1].cells
    is_one_label = width == 2 and not is_number(last[0]) and not is_fraction(last[1])  # such as "class 1"
    if is_one_label and 2 * len({row.cells[0] for row in rows}) <= len(rows):
        return best
    return best if any(best in cell and (cell[-1] == best or not is_number(cell)) for cell in last) else " "


def _is_one_column_of_decimal_commas(lines: list[str]) -> bool:
    """Whether rows such as 0,25 are one number each, and not an id and a label."""
    matches = [_DECIMAL_COMMA.fullmatch(line) for line in lines]
    found = [match for match in matches if match]
    others = [line for line, match in zip(lines, matches, strict=True) if not match]
    if not found or any(any(map(is_number, line.split(","))) for line in others[-1:]):
        return False
    first = matches.index(found[0])
    if first and "," in lines[first - 1]:
        return False
    wholes = [match[1] for match in found]
    repeats = 2 * len(set(wholes)) <= len(wholes) or set(wholes) <= {"0", "1"} or "-" in "".join(wholes)
    decimals = {match[2] for match in found} - {None}
    under_one_name = first > 0 or found[0][2] is None
    return repeats and bool(decimals - {"0", "1"} or (decimals == {"0"} and under_one_name))


def header_names(row: Row, width: int, body: list[Row]) -> list[str] | None:
    """A row's cells as one name per column, or None if they do not fit the table."""
    names = list(row.cells)
    if names[0].startswith("# ") or (names[0] == "#" and len(names) > width):  # as numpy.savetxt writes it
        names = [names[0][1:].strip(), *names[1:]] if names[0] != "#" else names[1:]
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) >= width or not body:
        return names if len(names) == width else None
    if not any(any(row.cells[len(names) :]) for row in body):
        return names + [""] * (width - len(names))
    # R's write.table gives its row names no cell in the header.
    leading = [row.cells[0] for row in body]
    row_names = len(set(leading)) == len(leading) and not any(map(is_fraction, leading))
    return ["", *names] if len(names) == width - 1 and row_names else None


def _find_first_row(rows: list[Row], width: int, lines: list[str]) -> tuple[Row, Verdict]:
    full = [row for row in rows[:_ROWS_TO_SNIFF] if len(row.cells) == width]
    numeric = [row for row in full if any(map(is_number, row.cells))]
    if not numeric:
        return _find_first_row_of_words(rows[:_MOST_TITLE_ROWS], full)
    body = numeric[len(numeric) // 2 :]
    columns = [j for j in range(width) if 2 * sum(is_number(row.cells[j]) for row in body) >= len(body)]
    header = _find_text_header(rows[:_MOST_TITLE_ROWS], width, columns, body, lines)
    if header is not None:
        return header, "words"
    for row in rows[:_MOST_TITLE_ROWS]:
        names = header_names(row, width, body)
        holds_values = names is not None and any(is_number(names[j]) for j in columns)
        if names is not None and (holds_values or _marks_missing(row, width, columns)):
            below = [other for other in rows if other.line > row.line and len(other.cells) == width]
            if len(row.cells) != width and not any(map(is_fraction, row.cells)):
                return row, "yes"
            return row, _judge_numeric_row(names, lines[row.line], below, lines)
        if not row.cells[0].startswith("#") and is_fraction(row.cells[0]):
            return row, "no"  # A broken first row, which must be reported and not skipped.
    return numeric[0], "no"


def _find_first_row_of_words(rows: list[Row], full: list[Row]) -> tuple[Row, Verdict]:
    """The same for a table without numbers: labels, or only a header."""
    # A trailing separator leaves a column that no row fills.
    last = max(j for row in full for j, cell in enumerate(row.cells) if cell)
    for position, row in enumerate(rows):
        if len(row.cells) <= last or not all(row.cells[1 : last + 1]) or any(row.cells[last + 1 :]):
            continue
        if any(other.cells[last] == row.cells[last] for other in full if other is not row):
            return row, "no"
        if any(name_suggests(cell) for cell in row.cells if cell):
            return row, "words"
        if not (row.cells[0].startswith(("# ", "```")) or _stands_alone(rows, position)):
            return row, "unsure"
    return full[0], "unsure"


def _marks_missing(row: Row, width: int, columns: list[int]) -> bool:
    """Whether a row is a sample with every score missing, and not a title padded with separators."""
    if len(row.cells) != width or any(number(row.cells[j]) is None for j in columns):
        return False
    return any(row.cells[j] for j in columns) or " " not in row.cells[0]


def _find_text_header(rows: list[Row], width: int, columns: list[int], body: list[Row], lines: list[str]) -> Row | None:
    """The row with words above the columns of numbers."""
    best, best_rank = None, (False, False)
    seen_values = False
    for position, row in enumerate(rows):
        names = header_names(row, width, body)
        if names is None:
            continue
        above = [names[j] for j in columns]
        if " " in (text := lines[row.line].strip()) and text == " ".join(row.cells) and _stands_alone(rows, position):
            continue  # a title that happens to have a word for each column
        words = [name for name in above if number(name) is None]
        known = any(name_suggests(name) not in (None, "index") for name in names)
        unnamed = sum(not names[j] for j in columns if j)
        if any(map(is_fraction, above)) and not known:
            seen_values = True
        elif (words or (known and _names_the_ids(names, columns, body))) and 2 * unnamed < max(len(columns), 1):
            repeats = len(set(above)) < len(above) and len(set(words)) <= 1 and len(words) != 1
            rank = (not repeats and not row.cells[0].startswith("#"), known)
            set_apart = position > 0 and row.line > rows[position - 1].end
            if seen_values and not (known or set_apart):
                continue
            if best is None or rank > best_rank or (rank == best_rank and set_apart and not known):
                best, best_rank = row, rank
    return best


def _stands_alone(rows: list[Row], position: int) -> bool:
    """Whether a blank line follows a row, in a file that is not double-spaced."""
    gaps = [below.line > above.end for above, below in pairwise(rows[position : position + 3])]
    return gaps[:1] == [True] and gaps[1:] != [True]


def _names_the_ids(names: list[str], columns: list[int], body: list[Row]) -> bool:
    """Whether a row such as id,0,1 is a header, and not a sample whose id is a word like that."""
    return ("id" in map(key, names) or not any(is_fraction(names[j]) for j in columns)) and any(
        name_suggests(name) in ("id", "name", "truth", "predicted")
        and all(row.cells[j] != name or row.cells == names for row in body)
        for j, name in enumerate(names)
    )


def _judge_numeric_row(cells: list[str], line: str, below: list[Row], lines: list[str]) -> Verdict:
    """Whether a first row of numbers names the classes."""
    if any(map(is_fraction, cells)):
        return "no"
    if not below:
        return "unsure"
    if not cells[0] and all(cells[1:]) and len(cells) > 1 and all(row.cells[0] for row in below):
        return "yes"  # Only an index column has no name.
    values = {j: [number(row.cells[j]) for row in below[:_ROWS_TO_SNIFF]] for j in range(min(len(cells), 50))}
    numeric = {j: [v for v in column if v is not None and math.isfinite(v)] for j, column in values.items()}
    fractions = [j for j, column in numeric.items() if any(not v.is_integer() for v in column)]
    bounded = [j for j, column in numeric.items() if column and min(column) >= 0 and max(column) <= 1]
    columns = sorted({*fractions, *bounded})
    if fractions:
        columns = [j for j in columns if fractions[0] <= j <= fractions[-1] or len(set(cells)) == len(cells)]
    names = [key(cells[j]) for j in columns]
    if not columns:  # labels, under what may be pandas' default names
        return "unsure" if cells == [str(j) for j in range(len(cells))] else "no"
    if len(set(names)) < len(names) or not all(_INTEGER.fullmatch(name) for name in names) or "%" in line:
        return "no"
    if line.count('"') >= 2 * len(columns) and lines[below[0].line].count('"') < line.count('"'):
        return "yes"
    if len(fractions) > 2 or any(key(cells[j]) not in ("0", "1") for j in bounded if j in columns):
        return "yes"
    if any(is_number(cells[j]) for j in numeric if j not in columns):
        return "no"  # It has an id or a label, like the rows below.
    if not all(_INTEGER.fullmatch(cells[j]) for j in columns):
        return "unsure" if names == ["0", "1"] else "no"
    plain_below = any(_INTEGER.fullmatch(row.cells[j]) for row in below for j in columns)
    return "unsure" if plain_below else "likely"
