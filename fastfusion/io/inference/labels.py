"""Find the columns of labels, true or voted, and match their values to the classes."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from fastfusion.errors import listed
from fastfusion.io.cells import NO_LABEL, bare_keys, key
from fastfusion.io.columns import as_labels
from fastfusion.io.inference.classes import Classes, class_called, digit_keys, positions, sorted_labels
from fastfusion.io.spec import FileSpec, Flags

NAME_THE_COLUMNS = "Name the score columns after their labels, or give the labels as column positions from 0."
_MOST_VOTED_CLASSES = 100_000


def _could_hold_labels(spec: FileSpec) -> list[int]:
    head = spec.table.head
    free = [j for j in spec.free if spec.table.hint(j) not in ("id", "index", "bookkeeping") and j not in head.vectors]
    return [j for j in free if not len(head.numbers) or any(key(cell) not in NO_LABEL for cell in head.cells(j))]


def _without_an_id(spec: FileSpec, columns: list[int]) -> list[int]:
    """The columns, less a first one of distinct values, which is an id under some other name."""
    cells = spec.table.head.cells(columns[0]) if columns else []
    return columns[1:] if len(columns) > 1 and len(set(cells)) == len(cells) else columns


def find_truth(spec: FileSpec, column: str | None, flags: Flags) -> FileSpec:
    """The column of labels in a file, or its columns of 0 and 1 with one for each class."""
    table, head = spec.table, spec.table.head
    if table.members:
        raise ValueError(f"{table.path} has three axes. The true labels are one value for each sample.")
    if column is not None and table.find(column) is None:
        raise ValueError(f"There is no column {column!r}: {table.describe_columns()}.")
    if column is not None or table.width == 1:
        j = table.find(column) or 0
        return replace(spec, scores=(j,)) if j in head.vectors else replace(spec, truth=j)
    free = _could_hold_labels(spec)
    marks = [j for j in free if np.isin(head.numbers[:, j], (0, 1)).all()]
    one_hot = len(marks) > 1 and (flags.multilabel or bool(np.all(head.numbers[:, marks].sum(axis=1) == 1)))
    called = [j for j in free if table.hint(j) == "truth"]
    if len(called) == 1 and not (one_hot and called[0] in marks):
        return replace(spec, truth=called[0])
    free = free if free[:1] == marks[:1] else _without_an_id(spec, free)
    if len(free) == 1:
        return replace(spec, truth=free[0])
    if one_hot and free == marks:
        return replace(spec, scores=tuple(marks))
    if free and free == marks:
        mend = f"If a sample may have several, pass --multilabel. For one column, pass --truth {table.path}:COLUMN."
        raise ValueError(f"{table.path} marks several classes, or none, for some samples. {mend}")
    raise ValueError(f"Which column holds the labels? Pass --truth {table.path}:COLUMN. {table.describe_columns()}.")


def find_votes(spec: FileSpec, flags: Flags) -> FileSpec:
    """The column in which a member gave its label, or in a wide file one for each member."""
    table, graded = spec.table, spec.table.head.fractional & ~spec.table.head.is_text
    given = [j for j in map(table.find, flags.scores) if j is not None and not (flags.confidence and graded[j])]
    free = [j for j in _could_hold_labels(spec) if not graded[j] and table.hint(j) != "name"]
    hinted = {hint: [j for j in free if table.hint(j) == hint] for hint in ("predicted", "truth", "score")}
    plain = [j for j in free if j not in hinted["truth"] and not (flags.confidence and j in hinted["score"])]
    if flags.wide:
        found = given or (plain if spec.ids or len(plain) < 3 or plain[0] else _without_an_id(spec, plain))
    else:
        found = given or hinted["predicted"] or _without_an_id(spec, sorted(plain + hinted["truth"]))
        # Beside a confidence, `label` is the member's own, unless another column holds the same classes.
        labels = {cell for j in hinted["truth"] for cell in table.head.cells(j)}
        found = [j for j in found if flags.confidence and not labels.isdisjoint(table.head.cells(j))] or found
    if not found or (len(found) > 1 and not flags.wide):
        raise ValueError(f"Which column holds the member's labels? Name it with --scores. {table.describe_columns()}.")
    return replace(spec, votes=tuple(found))


def labels_in(spec: FileSpec, columns: Sequence[int], enough: int) -> list[str]:
    """The labels in some columns. It reads on until there are enough, since a sorted file starts with only one."""
    seen = _distinct(cell for j in columns for cell in spec.table.head.cells(j))
    if len(set(map(key, seen))) < enough and spec.table.regular:
        with closing(spec.table.blocks(replace(spec, votes=tuple(columns)))) as blocks:
            for block in blocks:
                seen |= _distinct(label for j in columns for label in as_labels(block.columns[j])[1])
                if len(seen) >= enough:
                    break
    return list(seen)


def _distinct(cells: Iterable[str]) -> dict[str, None]:
    """Labels in the order of their first rows. A whole number is written without a decimal point."""
    keyed = ((key(cell), unicodedata.normalize("NFC", cell.strip())) for cell in dict.fromkeys(cells))
    return {name if name.lstrip("-").isdigit() else label: None for name, label in keyed if name not in NO_LABEL}


def classes_of_votes(specs: Sequence[FileSpec], truths: Sequence[str], flags: Flags) -> Classes:
    """All the labels that any member gives, with the true ones if they are of the same kind."""
    voted = [labels_in(spec, spec.votes, _MOST_VOTED_CLASSES + 1) for spec in specs]
    # Labels that one file tells apart only by case, as the letters a and A, are matched exactly.
    spell = str if any(len(set(map(key, labels))) < len(labels) for labels in voted) else key
    names = {spell(label): label for labels in voted[::-1] for label in labels}
    counts = Counter(map(key, names))
    if alike := sorted((label for label in names if len(label) > 1 and counts[key(label)] > 1), key=key):
        flags.refuse(f"The labels {listed(alike)} would count as different classes. If they are not, spell them alike.")
    for spec, labels in zip(specs, voted, strict=True):
        if len(labels) > _MOST_VOTED_CLASSES:
            raise ValueError(f"{spec.table.path} has over {_MOST_VOTED_CLASSES:,} different labels, the limit.")
        if spec.table.header_verdict == "unsure" and spell(spec.table.name(spec.votes[0])) in names:
            raise ValueError(f"{spec.table.path} starts with a label, and not a header. Pass --no-header.")
        if len(labels) > 1 and len(voted[0]) > 1 and set(map(spell, labels)).isdisjoint(map(spell, voted[0])):
            both = f"{listed(labels)} and {listed(voted[0])}. Write the labels alike in every file."
            flags.refuse(f"{spec.table.path} shares no label with {specs[0].table.path}: {both}")
    if not names.keys().isdisjoint(map(spell, truths)):
        names = {spell(label): label for label in truths} | names
    if flags.positive is not None and len(names) < 2:
        only = next(iter(names.values()), flags.positive)
        other = f"not {only}" if spell(only) == spell(flags.positive) else flags.positive
        names = {spell(only): only, spell(other): other}
    ordered = sorted_labels(list(names.values()))
    ordered = list(flags.known_classes) if names.keys() <= set(map(spell, flags.known_classes)) else ordered
    if len(ordered) < 2:
        raise ValueError(f"The files hold only the label(s) {listed(ordered)}. Name a second class with --positive.")
    return Classes(ordered, True, [list(range(len(ordered)))] * len(specs))


def mark_names(spec: FileSpec) -> list[str]:
    """The labels of a file that has a column of 0 and 1 for each."""
    named = spec.vector is None and spec.table.names
    return [spec.table.name(j) for j in spec.scores] if named else list(map(str, range(spec.shape[-1])))


def match_truth(spec: FileSpec, classes: Classes, flags: Flags) -> Classes:
    """Settle, once for the whole file, which class each true label is."""
    labels = mark_names(spec) if spec.truth is None else labels_in(spec, [spec.truth], 0)
    if classes.named:
        return _match_names(labels, spec.table.path, classes, flags)
    count, numbers = len(classes.names), positions(classes.names)
    if spec.truth is not None and not ("0" in labels and numbers.keys() >= set(labels)):
        labels = labels_in(spec, [spec.truth], count)
    if numbers.keys() >= set(labels):
        return replace(classes, truth=numbers)
    # With no names to go by, the columns are the labels in sorted order, as in scikit-learn.
    distinct = list({key(label): label for label in labels}.values())
    ordered = labels if flags.multilabel and spec.truth is None else sorted_labels(distinct)
    if len(ordered) != count:
        fault = f"There are {count} classes but {len(ordered)} different labels in {spec.table.path}"
        raise ValueError(f"{fault} ({listed(ordered)}). {NAME_THE_COLUMNS}")
    if classes.single is None:
        flags.note(f"The columns are taken as the labels {listed(ordered)}.")
    else:
        ordered = ordered[::-1] if class_called(classes.single, ordered) == 0 else ordered
        flags.note(f"The score is taken as that of the label {ordered[1]!r}.")
    return replace(classes, names=ordered, truth=positions(list(map(key, ordered))))


def _match_names(labels: list[str], path: str, classes: Classes, flags: Flags) -> Classes:
    names, seen = classes.names, set(map(key, labels))
    ways = [positions(keys) for keys in (list(map(key, names)), bare_keys(names), digit_keys(names))]
    numbers = positions(list(map(str, range(len(names)))))
    best = max(ways, key=lambda way: len(seen & way.keys()))
    # Where the columns are called 1, 10 and 2, a label 0 is a mistake and not a position.
    if not seen <= best.keys() and seen <= numbers.keys() and not all(name.isdigit() for name in ways[0]):
        if any(places != sorted(places) for places in classes.places):
            mend = f"Give the labels in {path} as names, such as {names[0]!r}."
            raise ValueError(f"The labels are column positions, but the files order their columns differently. {mend}")
        flags.note(f"The labels are taken as column positions: 0 is {names[0]!r}, 1 is {names[1]!r}.")
        return replace(classes, truth=numbers)
    if not seen & best.keys() and ways[1].keys() == numbers.keys() and len(seen) == len(names):
        # Columns called 0, 1 and 2 say no more than no header does.
        ordered = sorted_labels(list({key(label): label for label in labels}.values()))
        flags.note(f"The classes 0 to {len(names) - 1} are taken as the labels {listed(ordered)}.")
        return replace(classes, truth={key(label): ways[1][str(j)] for j, label in enumerate(ordered)})
    return replace(classes, truth=best | positions(names))
