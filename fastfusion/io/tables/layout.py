"""Find the table in the first lines of a text file: its separator, its header and its first row."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import clevercsv

from fastfusion.io.cells import is_fraction, is_number, key, name_suggests, number
from fastfusion.io.tables.streams import LONGEST_ROW

_MOST_TITLE_ROWS, _ROWS_TO_SNIFF, _COLUMNS_TO_SNIFF, _LETTERS_TO_SNIFF = 40, 60, 500, 500
_DECIMAL_COMMA = re.compile(r"\s*([-+]?\d+)(?:,(\d+(?:[eE][-+]?\d+)?))?\s*%?\s*")
_INTEGER = re.compile(r"[-+]?\d+")

# Whether the first row names the columns. No flag overrides "words"; "likely" and "unsure" are for rows such as 0,1.
Verdict = Literal["words", "yes", "likely", "unsure", "no"]


@dataclass
class Row:
    cells: list[str]
    line: int  # lines above it
    end: int  # lines up to its end
    untrimmed: list[str]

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
    misfit: Row | None  # names just above a table that seems to have none, since their number is wrong


def split_rows(lines: Sequence[str], delimiter: str, width: int | None = None) -> Iterator[Row]:
    """Lines as rows of trimmed cells. Given the table's `width`, a quote left open raises csv.Error(line)."""
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    elif delimiter == "\t":
        # Tab-separated text is often written without quoting. Then a quote opens nothing, and each line is a row.
        tabs = width - 1 if width else max((line.count("\t") for line in lines), default=0)
        whole = [0 < tabs == line.count("\t") or line.isspace() for line in lines] + [True]
        lines, is_in_quotes = list(lines), False
        for k in [k for k, line in enumerate(lines) if line.count('"') % 2]:
            if whole[k] and whole[k + 1] and not is_in_quotes:
                lines[k] = _quoted(lines[k])
            else:
                is_in_quotes = not is_in_quotes
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    # Python 3.10's csv module refuses NUL, which fixed-width exports use as padding.
    is_spaced = delimiter == " " or any(f'{delimiter} "' in line or line.startswith(' "') for line in lines)
    reader = csv.reader((line.replace("\0", "") for line in lines), delimiter=delimiter, skipinitialspace=is_spaced)
    above = 0
    try:
        for cells in reader:
            if width and reader.line_num - above > 1 and "".join(lines[above : reader.line_num]).count('"') % 2:
                raise csv.Error
            yield Row([cell.strip() for cell in cells], above, reader.line_num, cells)
            above = reader.line_num
    except csv.Error:
        if width:
            raise csv.Error(above) from None


def _quoted(line: str) -> str:
    return "\t".join('"' + cell.replace('"', '""') + '"' for cell in line.rstrip("\r\n").split("\t")) + "\n"


def find_layout(lines: list[str], delimiter: str | None) -> Layout | None:
    """The table in these lines, or None if they are blank."""
    if declared := re.fullmatch(r'"?sep=([,;:|\t ])"?\s*', lines[0]) if lines else None:
        lines = ["\n", *lines[1:]]
    delimiter = delimiter or (declared[1] if declared else _find_delimiter(lines))
    rows = list(split_rows(lines, delimiter))
    if not (filled := [row for row in rows if not row.blank]):
        return None
    width = _usual_width(filled[:_ROWS_TO_SNIFF])
    first, verdict = _find_first_row(filled, width, lines)
    start, titles = rows.index(first), filled[: filled.index(first)]
    # Above a table without a header, rows of empty cells are members that gave no answer.
    while verdict == "no" and not titles and start and len(rows[start - 1].cells) == width:
        start -= 1
    names = [cell for row in titles[-1:] for cell in row.cells if cell and row.end == first.line]
    is_misfit = verdict == "no" and delimiter != " " and len(names) > 1 and names[0][0] != "#"
    return Layout(delimiter, width, titles, rows[start:], verdict, titles[-1] if is_misfit else None)


def _usual_width(rows: list[Row]) -> int:
    """The width of most rows. One that holds a number outweighs any titles."""
    counts = Counter[int]()
    for row in rows:
        counts[len(row.cells)] += 1000 if any(map(is_number, row.cells[:50])) else 1
    return max(counts, key=lambda width: (counts[width], width == len(rows[0].cells), width))


def _find_delimiter(lines: list[str]) -> str:
    lines = [line for line in lines[: 2 * _ROWS_TO_SNIFF] if line.strip()][:_ROWS_TO_SNIFF]
    if _is_one_column_of_decimal_commas(lines):
        return ";"
    sample = "".join(line[:_LETTERS_TO_SNIFF].rstrip("\r\n") + "\n" for line in lines[-10:])
    dialect = clevercsv.Detector().detect(sample, delimiters=list(",;\t| "))
    found = (dialect and dialect.delimiter) or ","
    is_mixed = found == "\t" and all(map(is_fraction, lines[-1].split()))  # Tabs and spaces may take turns.
    return " " if is_mixed and " " in lines[-1].strip() else found


def _is_one_column_of_decimal_commas(lines: list[str]) -> bool:
    """Whether rows such as 0,25 are one number each, and not an id and a label."""
    matches = [_DECIMAL_COMMA.fullmatch(line) for line in lines]
    found = [match for match in matches if match]
    others = [line for line, match in zip(lines, matches, strict=True) if not match]
    if not found or any(map(is_number, "".join(others[-1:]).split(","))):
        return False
    first, wholes, decimals = matches.index(found[0]), [x[1] for x in found], {x[2] for x in found} - {None}
    repeats = 2 * len(set(wholes)) <= len(wholes) or set(wholes) <= {"0", "1"} or "-" in "".join(wholes)
    are_decimals = decimals - {"0", "1"} or (decimals == {"0"} and (first > 0 or found[0][2] is None))
    return repeats and bool(are_decimals) and not (first and "," in lines[first - 1])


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
    row_names = len({row.cells[0] for row in body}) == len(body) and not any(is_fraction(row.cells[0]) for row in body)
    return ["", *names] if len(names) == width - 1 and row_names else None


def _find_first_row(rows: list[Row], width: int, lines: list[str]) -> tuple[Row, Verdict]:
    full = [row for row in rows[:_ROWS_TO_SNIFF] if len(row.cells) == width]
    numeric = [row for row in full if any(map(is_number, row.cells))]
    if not numeric:
        return _find_first_row_of_words(rows[:_MOST_TITLE_ROWS], full)
    body = numeric[len(numeric) // 2 :]
    sampled = range(0, width, 1 + width // _COLUMNS_TO_SNIFF)
    columns = [j for j in sampled if 2 * sum(is_number(row.cells[j]) for row in body) >= len(body)]
    if header := _find_text_header(rows[:_MOST_TITLE_ROWS], width, columns, body, lines):
        return header, "words"
    for row in rows[:_MOST_TITLE_ROWS]:
        names = header_names(row, width, body)
        marks = [row.cells[j] for j in columns] if len(row.cells) == width else ["title"]
        # Every score is missing, and yet it is no title that is padded with separators.
        is_absent = None not in map(number, marks) and (any(marks) or " " not in row.cells[0])
        if names is not None and (is_absent or any(is_number(names[j]) for j in columns)):
            below = [other for other in rows if other.line > row.line and len(other.cells) == width]
            is_short = len(row.cells) != width and not any(map(is_fraction, row.cells))
            return row, "yes" if is_short else _judge_numeric_row(names, lines[row.line], below, lines)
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


def _find_text_header(rows: list[Row], width: int, columns: list[int], body: list[Row], lines: list[str]) -> Row | None:
    """The row with words above the columns of numbers."""
    best, best_rank, seen_values = None, (False, False), False
    for position, row in enumerate(rows):
        if all(best_rank) or (names := header_names(row, width, body)) is None:
            continue
        above = [names[j] for j in columns]
        if " " in (text := lines[row.line].strip()) and text == " ".join(row.cells) and _stands_alone(rows, position):
            continue  # a title that happens to have a word for each column
        words = [name for name in above if number(name) is None]
        known = any(name_suggests(name) not in (None, "index") for name in names[:50] + names[-50:])
        unnamed = sum(not names[j] for j in columns if j)
        if any(map(is_fraction, above)) and not known:
            seen_values = True
        elif (words or (known and _names_the_ids(names, columns, body))) and 2 * unnamed < max(len(columns), 1):
            repeats = len(set(above)) < len(above) and len(set(words)) <= 1 and len(words) != 1
            rank = (not repeats and not row.cells[0].startswith("#"), known)
            set_apart = position > 0 and row.line > rows[position - 1].end
            is_better = best is None or rank > best_rank or (rank == best_rank and set_apart and not known)
            if is_better and (known or set_apart or not seen_values):
                best, best_rank = row, rank
    return best


def _stands_alone(rows: list[Row], position: int) -> bool:
    """Whether a blank line follows a row, in a file that is not double-spaced."""
    gaps = [below.line > above.end for above, below in pairwise(rows[position : position + 3])]
    return gaps[:1] == [True] and gaps[1:] != [True]


def _names_the_ids(names: list[str], columns: list[int], body: list[Row]) -> bool:
    """Whether a row such as id,0,1 is a header, and not a sample whose id is a word like that."""
    is_plain = "id" in map(key, names) or not any(is_fraction(names[j]) for j in columns)
    hinted = [j for j, name in enumerate(names) if name_suggests(name) in ("id", "name", "truth", "predicted")]
    return is_plain and any(all(row.cells[j] != names[j] or row.cells == names for row in body) for j in hinted)


def _judge_numeric_row(cells: list[str], line: str, below: list[Row], lines: list[str]) -> Verdict:
    """Whether a first row of numbers names the classes."""
    values = {j: [number(row.cells[j]) for row in below[:_ROWS_TO_SNIFF]] for j in range(min(len(cells), 50))}
    numeric = {j: [v for v in column if v is not None and math.isfinite(v)] for j, column in values.items()}
    fractions = [j for j, column in numeric.items() if any(not v.is_integer() for v in column)]
    bounded = [j for j, column in numeric.items() if column and min(column) >= 0 and max(column) <= 1]
    takes_all = not fractions or len(set(cells)) == len(cells)
    columns = [j for j in sorted({*fractions, *bounded}) if takes_all or fractions[0] <= j <= fractions[-1]]
    names, quotes = [key(cells[j]) for j in columns], line.count('"')
    verdicts: list[tuple[bool, Verdict]] = [  # The first that holds counts.
        (any(map(is_fraction, cells)), "no"),
        (not below, "unsure"),
        (not cells[0] and all(cells[1:]) and len(cells) > 1 and all(row.cells[0] for row in below), "yes"),  # an index
        (not columns, "unsure" if cells == list(map(str, range(len(cells)))) else "no"),  # labels, under pandas' names
        (len(set(names)) < len(names) or not all(map(_INTEGER.fullmatch, names)) or "%" in line, "no"),
        (quotes >= 2 * len(columns) and any(lines[row.line].count('"') < quotes for row in below[:1]), "yes"),
        (len(fractions) > 2 or any(key(cells[j]) not in ("0", "1") for j in bounded if j in columns), "yes"),
        (any(is_number(cells[j]) for j in numeric if j not in columns), "no"),  # an id or a label, as below
        (not all(_INTEGER.fullmatch(cells[j]) for j in columns), "unsure" if names == ["0", "1"] else "no"),
        (any(_INTEGER.fullmatch(row.cells[j]) for row in below for j in columns), "unsure"),
    ]
    return next((verdict for holds, verdict in verdicts if holds), "likely")
