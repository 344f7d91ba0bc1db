"""Find the true labels, and match them to the score columns."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import closing

import numpy as np

from fastfusion.errors import warn
from fastfusion.io.cells import bare_keys, key, listed, name_suggests
from fastfusion.io.classes import Classes, class_called, digit_keys, is_positive, sorted_labels
from fastfusion.io.source import Options, Pace, Piece, Roles, Source

_NO_LABEL = ("", "na", "nan", "n/a", "#n/a", "<na>", "null")


def split_truth(truth: str, members: list[Source]) -> tuple[str | None, str | None]:
    """What `--truth` names, as a file and a column: COLUMN, FILE or FILE:COLUMN."""
    if any(member.find(truth) is not None for member in members):
        return None, truth
    if os.path.exists(truth):
        return truth, None
    path, _, column = truth.rpartition(":")
    if path and os.path.exists(path):
        return path, column
    raise ValueError(f"--truth {truth!r} is neither a file nor a column. {members[0].describe_columns()}.")


def roles_of_truth_file(source: Source, column: str | None, id_names: list[str], options: Options) -> Roles:
    """The column of labels in a file, or its columns of 0 and 1 with one for each class."""
    if source.stacked:
        raise ValueError(f"{source.path} has three axes. The true labels are one value for each sample.")
    if column is not None:
        if source.find(column) is None:
            raise ValueError(f"There is no column {column!r}: {source.describe_columns()}.")
        return Roles(truth=source.find(column))
    if source.width == 1:
        return Roles(truth=0)
    hints = [name_suggests(name) for name in source.names] if source.names else [None] * source.width
    taken = set(map(source.find, [*options.ignore, *id_names]))
    free = [j for j, hint in enumerate(hints) if j not in taken and hint not in ("id", "index", "bookkeeping")]
    free = [j for j in free if any(source.sample.cells(j))]
    values = source.sample.numbers
    flags = [j for j in free if np.isin(values[:, j], (0, 1)).all()]
    one_hot = len(flags) > 1 and bool(np.all(values[:, flags].sum(axis=1) == 1))
    called = [j for j in free if hints[j] == "truth"]
    if len(called) == 1 and not (one_hot and called[0] in flags):
        return Roles(truth=called[0])
    if len(free) > 1 and free[0] not in flags and len(set(source.sample.cells(free[0]))) == len(values):
        free = free[1:]  # an id under some other name
    if len(free) == 1:
        return Roles(truth=free[0])
    if one_hot and free == flags:
        return Roles(scores=flags)
    if free and free == flags:
        raise ValueError(
            f"{source.path} marks several classes, or none, for some samples. Fitting and comparing need one "
            f"label a sample. To use one column as the label, pass --truth {source.path}:COLUMN."
        )
    raise ValueError(f"Which column holds the labels? Pass --truth {source.path}:COLUMN. {source.describe_columns()}.")


def labels_from_one_hot(piece: Piece, source: Source, roles: Roles, first_row: int) -> Piece:
    marks = piece.scores
    wrong = np.flatnonzero((marks.sum(axis=1) != 1) | (marks.max(axis=1) != 1))
    if len(wrong):
        raise ValueError(f"{source.where(first_row + wrong[0])} does not mark exactly one class with a 1.")
    return Piece(marks[:, :0], piece.ids, marks.argmax(axis=1), _one_hot_names(source, roles))


def _one_hot_names(source: Source, roles: Roles) -> list[str]:
    return [source.names[j] if source.names else str(k) for k, j in enumerate(roles.scores)]


class LabelMatcher:
    """Turns labels into positions among the classes, in one way for the whole file."""

    def __init__(self, source: Source, roles: Roles, classes: Classes, options: Options) -> None:
        self._classes = classes
        cells = _one_hot_names(source, roles) if roles.truth is None else source.sample.cells(roles.truth)
        seen = _distinct(cells)
        self._exact: dict[str, int] = {}
        if classes.named:
            self._exact = {name: j for j, name in enumerate(classes.names)}
            self._places = self._match_names(seen, source, options)
        else:
            self._places = self._match_order(seen, source, roles, options)

    def _match_names(self, seen: dict[str, str], source: Source, options: Options) -> dict[str, int]:
        names = self._classes.names
        ways = [{name: j for j, name in enumerate(keys)} for keys in ([key(name) for name in names], bare_keys(names))]
        for way in [*ways, {name: j for j, name in enumerate(digit_keys(names))}]:
            if seen.keys() <= way.keys():
                return way
        positions = {str(j): j for j in range(len(names))}
        # Where the columns are called 1, 10 and 2, a label 0 is a mistake and not a position.
        if seen.keys() <= positions.keys() and not all(name.isdigit() for name in ways[0]):
            if any(places != sorted(places) for places in self._classes.places):
                raise ValueError(
                    f"The labels in {source.path} are column positions, but the files order their columns "
                    f"differently. Give the labels as names, such as {names[0]!r}."
                )
            reading = f"The labels are taken as column positions: 0 is {names[0]!r}, 1 is {names[1]!r}."
            if is_positive(names, 0):
                warn(f"{reading} If 1 means {names[0]!r}, give the labels as names.")
            else:
                options.note(reading)
            self._exact = {}
            return positions
        if not any(seen.keys() & way.keys() for way in ways) and ways[1].keys() == positions.keys():
            # Columns called 0, 1 and 2 say no more than no header does.
            ordered = sorted_labels(list(seen.values()))
            if len(ordered) == len(names):
                options.note(f"The classes 0 to {len(names) - 1} are taken as the labels {listed(ordered)}.")
                self._exact = {}
                return {key(label): ways[1][str(j)] for j, label in enumerate(ordered)}
        return max(ways, key=lambda way: len(seen.keys() & way.keys()))

    def _match_order(self, seen: dict[str, str], source: Source, roles: Roles, options: Options) -> dict[str, int]:
        """With no names to go by, the columns are the labels in sorted order, as in scikit-learn."""
        classes = self._classes
        positions = {name: j for j, name in enumerate(classes.names)}
        if len(seen) < len(positions) and not ("0" in seen and seen.keys() <= positions.keys()):
            seen = seen | _scan(source, roles, len(positions))
        if seen.keys() <= positions.keys():
            return positions
        if len(seen) != len(positions):
            raise ValueError(
                f"There are {len(positions)} classes but {len(seen)} different labels in {source.path} "
                f"({listed(sorted_labels(list(seen.values())))}). Name the score columns after their labels, "
                "or give the labels as column positions from 0."
            )
        ordered = sorted_labels(list(seen.values()))
        if classes.single is not None and class_called(classes.single, ordered) == 0:
            ordered.reverse()
        classes.names = ordered
        options.note(
            f"The columns are taken as the sorted labels: {listed(ordered)}."
            if classes.single is None
            else f"The score is taken as that of the label {ordered[1]!r}."
        )
        return {key(label): j for j, label in enumerate(ordered)}

    def positions(self, piece: Piece, where: Callable[[int], str]) -> np.ndarray:
        """The class of each label in a piece."""
        assert piece.labels is not None
        texts = [text.strip() for text in piece.label_texts]
        places = np.array([self._exact.get(text, self._places.get(key(text), -1)) for text in texts], np.intp)
        found = places[piece.labels]
        if found.min() >= 0:
            return found
        row = int(np.argmax(found < 0))
        label = texts[piece.labels[row]]
        if key(label) in _NO_LABEL:
            raise ValueError(f"{where(row)} has no true label. To fuse without labels, --ignore that column.")
        raise ValueError(
            f"{where(row)}: the label {label!r} is none of the classes {listed(self._classes.names)}. "
            "Name the score columns after their labels, or give the labels as column positions from 0."
        )


def _distinct(cells: list[str]) -> dict[str, str]:
    """Labels by their keys. A whole number is written without a decimal point."""
    keyed = {key(cell): cell.strip() for cell in set(cells) if key(cell) not in _NO_LABEL}
    return {name: name if name.lstrip("-").isdigit() else label for name, label in keyed.items()}


def _scan(source: Source, roles: Roles, enough: int) -> dict[str, str]:
    """Read on until every label is seen, since a file sorted by class starts with only one."""
    seen: dict[str, str] = {}
    if source.regular and roles.truth is not None:
        with closing(source.pieces(Roles(truth=roles.truth), Pace())) as pieces:
            for piece in pieces:
                seen |= _distinct(list(piece.label_texts))
                if len(seen) >= enough:
                    break
    return seen
