"""What each guess about a file promised, held against every block of it.

A check is a generator. It is sent each block with the number of its first row, and None at the end of the file.
"""

import re
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from fastfusion.errors import listed, warn
from fastfusion.io.cells import LABELS, NO_LABEL, TIME_NAME, key
from fastfusion.io.columns import as_labels, first_difference, numbers_in
from fastfusion.io.inference.ids import counts_rows
from fastfusion.io.spec import FileSpec, Flags, Rows, holds_fractions, misses_one

Check: TypeAlias = Generator[None, tuple[Rows, int] | None, None]

_CLASS_LIST = re.compile(r"(labels|classes|names|indices|categories)$")


def with_left_out(spec: FileSpec, flags: Flags) -> FileSpec:
    """Say which columns are left out that the caller did not mention, and keep watching those without fractions."""
    table, free, graded = spec.table, spec.free, spec.table.head.fractional
    if not flags.votes and any(table.find(name) in spec.scores for name in flags.scores):
        return spec
    if fractions := [j for j in free if graded[j] and not flags.votes]:
        _warn_of_fractions(spec, fractions)
    others = [j for j in free if not graded[j] and j not in table.head.vectors]
    may_lack_one = len(spec.scores) > 1 and graded[list(spec.scores)].any() and not (spec.sums_to_one or flags.wide)
    for j in (j for j in others if may_lack_one and not (table.hint(j) or any(table.head.cells(j)))):
        if table.name(j) or (spec.scale == "probabilities" and not np.any(spec.head_scores.sum(axis=1) > 1.01)):
            flags.refuse(f"{table.path}: column {table.flag(j)} is empty. If it is no class, --ignore it.")
    if names := [table.name(j) or f"#{j + 1}" for j in others if table.hint(j) != "index"]:
        flags.note(f"Not fused, since they hold no scores: column(s) {listed(names)}.")
    return replace(spec, left_out=tuple(others))


def _warn_of_fractions(spec: FileSpec, columns: Sequence[int], start: str = "") -> None:
    names = listed([spec.table.name(j) or f"#{j + 1}" for j in columns])
    mend = "If they are scores, name each class with --scores. If not, --ignore ends this warning."
    warn(f"{start or spec.table.path}: column(s) {names} hold fractions, but are not fused. {mend}")


def checks_of(spec: FileSpec, flags: Flags) -> Iterator[Check]:
    table = spec.table
    yield from (_stays_no_score(spec, j) for j in spec.left_out)
    yield from (_stays_no_label(spec, j, flags) for j in spec.unproven)
    if spec.places and spec.shape[-1] > 1 and len(table.head.numbers) and not (flags.scores or flags.wide):
        yield _is_no_ranking(spec, flags)
    if not spec.has_ids:
        indices = [j for j in (*spec.left_out, *spec.ids) if table.hint(j) == "index"]
        yield from (_keeps_counting(spec, j) for j in indices if counts_rows(table.head.numbers[:, j]))
    if spec.places is not None and spec.shape == (1,) and not (flags.scores or spec.votes or flags.wide):
        labels = [j for j in spec.left_out if table.hint(j) in LABELS or (table.head.is_text[j] and not table.hint(j))]
        yield from (_is_no_confidence(spec, j, flags) for j in labels if spec.scale in ("probabilities", "percent"))


def _stays_no_score(spec: FileSpec, column: int) -> Check:
    """A column was left out for holding no fractions, or since the rows sum to 1 without it."""
    table, has_warned, sums_to_one = spec.table, False, spec.sums_to_one and spec.vector is None
    while sent := (yield):
        block, first_row = sent
        values = numbers_in(block.columns[column])
        if sums_to_one and np.any(values > 0) and (short := misses_one(block.scores)).any():
            completes = short & ~misses_one(np.column_stack([block.scores, values])) & (values > 0)
            if completes.any() and table.hint(column) not in LABELS:
                place, flag = table.where(first_row + int(completes.argmax())), table.flag(column)
                raise ValueError(f"{place} sums to 1 only with {flag}. Name each class with --scores, or --ignore it.")
        if not has_warned and (graded := holds_fractions(values[None])).any():
            has_warned = True
            _warn_of_fractions(spec, [column], f"From {table.where(first_row + int(graded.argmax()))}")


def _stays_no_label(spec: FileSpec, column: int, flags: Flags) -> Check:
    """A column that began with only zeros was taken as a class. In a file sorted by class, the labels do that too."""
    flag, place, rows = spec.table.flag(column), spec.scores.index(column), 0
    while sent := (yield):
        block, first_row = sent
        values, rows = np.nan_to_num(block.scores[:, place]), first_row + len(block)
        if (marked := np.flatnonzero(values)).size:
            rest = np.abs(np.nansum(block.scores[marked], axis=1) - values[marked])
            if holds_fractions(values) or (spec.scale != "logits" and rest.min() < 0.05 * values[marked].min()):
                return
            fault = f"{spec.table.where(first_row + marked[0])}: column {flag} was 0 until here"
            mend = f"Pass --ignore {flag} or --truth {flag}, or name each class with --scores."
            raise ValueError(f"{fault} and now holds {values[marked[0]]:g}, like a label. {mend}")
    if rows > 1:
        flags.note(f"Column {flag} is 0 throughout. If it is a label and not a class, pass --ignore {flag}.")


def _keeps_counting(spec: FileSpec, column: int) -> Check:
    """An index was dropped for only counting the rows. It may start again, as where folds were joined."""
    start, flag = spec.table.head.numbers[0, column], spec.table.flag(column)
    last = start - 1
    while sent := (yield):
        values = numbers_in(sent[0].columns[column])
        if (jumps := (np.diff(values, prepend=last) != 1) & (values != start)).any():
            place = spec.table.where(sent[1] + int(jumps.argmax()))
            return warn(f"{place}: the index {flag} stops counting the rows. To match and keep it, pass --id {flag}.")
        last = values[-1]


def _is_no_ranking(spec: FileSpec, flags: Flags) -> Check:
    """Each column of scores was taken as one class. Beside a label for each, they may be a row's top few."""
    table = spec.table
    beside = [*spec.free, *spec.ids] if len(spec.ids) > 1 and not flags.id else spec.free
    cells = {j: table.head.cells(j) for j in beside if table.hint(j) not in ("id", "index", "bookkeeping")}
    lists = [j for j in cells if j in table.head.vectors or "".join(cells[j][:1]).startswith("[")]
    is_listed = spec.vector is not None and any(_CLASS_LIST.search(table.key(j)) for j in lists)
    labels = [j for j in cells if len(set(cells[j])) > 1 and not table.head.fractional[j] and table.hint(j) != "truth"]
    while sent := (yield):
        if not is_listed and (len(labels) < spec.shape[-1] or np.any(np.diff(sent[0].scores) > 0)):
            return
    mend = "Save a column for each class. If each position is always the same class, name them with --scores."
    flags.refuse(f"{table.path} seems to name the class of each score beside it, as for a row's top few. {mend}")


def _is_no_confidence(spec: FileSpec, column: int, flags: Flags) -> Check:
    """A single score was taken as the positive class's, and not as that of the label beside it."""
    is_named, counts, least = spec.table.hint(column) in LABELS, Counter[str](), np.inf
    while sent := (yield):
        codes, labels = as_labels(sent[0].columns[column])
        counts.update({key(labels[k]): n for k, n in enumerate(np.bincount(codes)) if key(labels[k]) not in NO_LABEL})
        least = min(least, np.fmin.reduce(sent[0].scores[:, 0]) / (100 if spec.scale == "percent" else 1))
        if is_named and sum(count > 1 for count in counts.values()) > 2:
            break
        if len(counts) > 1000 or (least < 0.5 and not is_named):
            return
    else:
        if len(counts) < 2 or least < 0.5 or (not is_named and len(counts) > max(counts.total() // 2, 2)):
            return
    flag = spec.table.flag(spec.scores[0])
    mend = f"If it is, pass --confidence. If it is the score of the positive class, pass --scores {flag}."
    flags.refuse(f"{spec.table.path}: column {flag} looks like the confidence in each row's own label. {mend}")


def with_keys(specs: Sequence[FileSpec]) -> list[FileSpec]:
    """Find the unused columns that describe the sample, such as a time. They show whether the rows are in step."""
    keys: list[set[int]] = [set() for _ in specs]
    firsts: dict[str, tuple[int, int]] = {}
    for k, spec in enumerate(specs):
        table = spec.table
        for j in spec.free:
            is_the_models = table.head.fractional[j] or table.hint(j) in ("predicted", "index", "bookkeeping")
            if j in table.head.vectors or (is_the_models and not TIME_NAME.fullmatch(table.key(j))):
                continue
            first, i = firsts.setdefault(table.key(j), (k, j))
            if first != k and not (spec.has_ids and specs[first].has_ids) and _is_key(specs[first], i, spec, j):
                keys[first].add(i)
                keys[k].add(j)
    return [replace(spec, keys=tuple(sorted(columns))) for spec, columns in zip(specs, keys, strict=True)]


def _is_key(first: FileSpec, i: int, spec: FileSpec, j: int) -> bool:
    """Whether a column of two files describes the sample, unlike a model's name or the label that it predicts."""
    count = min(len(first.table.head.numbers), len(spec.table.head.numbers))
    theirs = np.array(first.table.head.cells(i)[:count], object)
    ours = np.array(spec.table.head.cells(j)[:count], object)
    if TIME_NAME.fullmatch(spec.table.key(j)):
        return True
    if len(set(ours)) > 1 and len(set(theirs)) > 1:
        return not (_follows(first.head_scores[:count], theirs) and _follows(spec.head_scores[:count], ours))
    return first_difference(theirs, ours) is None


def _follows(scores: np.ndarray, labels: np.ndarray) -> bool:
    """Whether labels could be the model's own: its top class, or its score cut at some threshold."""
    if scores.ndim != 2 or not scores.size or len(np.unique(labels)) > max(scores.shape[1], 2):
        return False
    # A tie or a missing score may be decided either way.
    clear = np.count_nonzero(scores == scores.max(axis=1, keepdims=True), axis=1) == 1
    scores, labels = scores[clear], labels[clear]
    if scores.shape[1] > 2:
        top = scores.argmax(axis=1).tolist()
        return len(set(zip(top, labels.tolist(), strict=True))) == len(set(top))
    ordered = labels[np.argsort(scores[:, -1])]
    return int(np.count_nonzero(ordered[1:] != ordered[:-1])) <= 1


def check_keys(specs: Sequence[FileSpec], run: Sequence[Rows], first_row: int, flags: Flags) -> None:
    """Refuse rows that are matched by position, but differ in a column that describes the sample."""
    firsts: dict[str, tuple[FileSpec, Rows, int]] = {}
    for spec, rows in zip(specs, run, strict=True):
        for j in spec.keys:
            first, theirs, i = firsts.setdefault(name := spec.table.key(j), (spec, rows, j))
            row = None if first is spec else first_difference(theirs.columns[i], rows.columns[j])
            predictions = (_follows(x.scores, as_labels(x.columns[c])[0]) for x, c in ((theirs, i), (rows, j)))
            if row is not None and (TIME_NAME.fullmatch(name) or not all(predictions)):
                place, flag = spec.table.where(first_row + row), spec.table.flag(j)
                mend = f"If the rows are out of step, match them with --id; if not, pass --ignore {flag}."
                flags.refuse(f"{place} differs from {first.table.path} in column {flag}. {mend}")


def check_single_scores(specs: Sequence[FileSpec], flags: Flags) -> None:
    """Point out a lone column of 0 and 1 that is named like the truth."""
    graded = any(holds_fractions(spec.head_scores).any() for spec in specs)
    for spec in (spec for spec in specs if spec.shape == (1,) and not (flags.scores or spec.votes)):
        table, values, flag = spec.table, spec.head_scores, spec.table.flag(spec.scores[0])
        if len(values) > 1 and np.isin(values, (0, 1)).all() and table.hint(spec.scores[0]) in ("truth", "index"):
            if graded and not any("." in cell for cell in table.head.cells(spec.scores[0])):
                mend = f"If so, pass the file with --truth. If they are a member's votes, pass --scores {flag}."
                raise ValueError(f"{table.path}: column {flag} holds only 0 and 1, like true labels. {mend}")
            warn(f"{table.path}: column {flag} holds only 0 and 1, which are fused as votes.")
