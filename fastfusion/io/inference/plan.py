"""Open the files, and decide from their first rows how all the rest will be read."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from fastfusion.errors import listed, printable
from fastfusion.io.checks import check_single_scores, with_keys, with_left_out
from fastfusion.io.columns import pa
from fastfusion.io.inference.classes import Classes, match_classes, with_positive_last
from fastfusion.io.inference.ids import find_ids, find_truth_id
from fastfusion.io.inference.labels import classes_of_votes, find_truth, find_votes, labels_in, match_truth
from fastfusion.io.inference.scores import find_scores
from fastfusion.io.spec import FileSpec, Flags, Table
from fastfusion.io.tables.opening import check_folders, open_table, settle_headers


@dataclass(frozen=True)
class Plan:
    flags: Flags
    specs: Sequence[FileSpec]  # the members', and then that of a file of true labels
    classes: Classes
    members: list[str]
    names_members: bool  # False for an (n, L, c) array
    id_names: list[str]  # none if the ids are not written out
    id_types: list[pa.DataType]
    gives_logits: bool


def make_plan(paths: Sequence[str], flags: Flags, files: ExitStack) -> Plan:
    if [*paths, flags.truth].count("-") > 1:
        raise ValueError("The standard input, '-', can be read only once.")
    if flags.truth and os.path.realpath(flags.truth) in map(os.path.realpath, paths):
        raise ValueError(f"{printable(flags.truth)} is given both as a member and as --truth. Leave it out as one.")
    tables = [open_table(path, flags, files) for path in paths]
    if tables[0].members and flags.known_classes:  # A model takes one file to be wide, unless it has three axes.
        flags = replace(flags, wide=False)
    settle_headers(tables, flags)
    labels, truth_column = _open_truth(tables, flags, files)
    volumes = {tuple(n for n in x.volume[:-1] if n > 1): x for x in (*tables, labels) if x is not None and x.volume}
    if len(volumes) > 1:
        shapes = " and ".join(f"{shape} in {table.path}" for shape, table in volumes.items())
        raise ValueError(f"Without their class axis, the shapes differ: {shapes}. Masks of labels must be integers.")
    specs = _from_flags(tables, labels, truth_column, flags)
    if flags.votes or flags.confidence:
        specs = [find_votes(spec, flags) for spec in specs]
    specs = find_ids(specs if flags.votes else find_scores(specs, flags), labels, flags)
    for spec in specs:
        _check_layout(spec, len(specs), flags)
    check_single_scores(specs, flags)
    check_folders(specs, flags)
    first = next((spec for spec in specs if spec.ids), None)
    truth = next((spec for spec in specs if spec.truth is not None), None)
    if labels is not None:
        names = [] if first is None else [name for j in first.ids if (name := first.table.name(j))]
        truth = replace(find_truth(_from_names(labels, flags, names or flags.id, None), truth_column, flags), ids=())
        truth = truth if first is None else find_truth_id(truth, first, flags)
        if first is None and "id" in map(labels.hint, range(labels.width)):
            flags.note(f"{labels.path} has ids but the members have none: the labels are matched by position.")
    classes = _find_classes(specs, truth, flags)
    specs = [replace(spec, places=tuple(places)) for spec, places in zip(specs, classes.places, strict=True)]
    specs = with_keys([with_left_out(spec, flags) for spec in specs] + ([truth] if truth and labels else []))
    shape = specs[0].shape
    if flags.wide:
        members = [tables[0].name(j) or str(j) for j in specs[0].votes or specs[0].scores if specs[0].vector is None]
    else:
        members = _member_names(paths) if len(shape) == 1 else []
    names_members = bool(members) and not (flags.wide and tables[0].names is None)
    gives_logits = any(spec.scale == "logits" for spec in specs) if flags.as_logits is None else flags.as_logits
    members = members or list(map(str, range(shape[0])))
    return Plan(flags, specs, classes, members, names_members, *_describe_ids(specs, flags), gives_logits)


def _describe_ids(specs: Sequence[FileSpec], flags: Flags) -> tuple[list[str], list[pa.DataType]]:
    """The name of each id column, and its type: the one in all the files, or else text."""
    keyed = [spec for spec in specs if spec.ids]
    if not keyed:
        return [], []
    first = keyed[0]
    if other := next((spec for spec in keyed if len(spec.ids) != len(first.ids)), None):
        both = " and ".join(f"{x.table.path} by {', '.join(map(x.table.flag, x.ids))}" for x in (first, other))
        raise ValueError(f"The rows cannot be matched, {both}. Pass --id for each column of a key that all have.")
    if first.has_ids and (without := [spec.table.path for spec in specs if not spec.ids]):
        flags.note(f"There is no id column in {listed(without)}: rows are matched by position.")
    names = [name if name and not name.startswith("__index") else "id" for name in map(first.table.name, first.ids)]
    types = [{spec.table.id_types.get(spec.ids[k], pa.string()) for spec in keyed} for k in range(len(names))]
    return names if first.has_ids else [], [kinds.pop() if len(kinds) == 1 else pa.string() for kinds in types]


def _open_truth(tables: list[Table], flags: Flags, files: ExitStack) -> tuple[Table | None, str | None]:
    """What `--truth` names, as a file and a column: COLUMN, FILE or FILE:COLUMN."""
    truth = flags.truth
    if truth is None or any(table.find(truth) is not None for table in tables):
        return None, truth
    path, _, column = (truth, "", "") if os.path.exists(truth) or truth == "-" else truth.rpartition(":")
    if path != "-" and not os.path.exists(path):
        raise ValueError(f"--truth {truth!r} is neither a file nor a column. {tables[0].describe_columns()}.")
    labels = open_table(path, replace(flags, skip_lines=0, delimiter=None, scores=[column] if column else ()), files)
    settle_headers([labels], flags, known=tables)
    return labels, column or None


def _from_names(table: Table, flags: Flags, ids: Sequence[str], truth: str | None) -> FileSpec:
    ignored, found = ([j for j in map(table.find, names) if j is not None] for names in (flags.ignore, ids))
    columns = {kind: j for kind, wanted in flags.sample_columns.items() if (j := table.find(wanted.name)) is not None}
    return FileSpec(table, frozenset(ignored), ids=tuple(found), truth=table.find(truth), sample_columns=columns)


def _from_flags(tables: list[Table], labels: Table | None, truth: str | None, flags: Flags) -> list[FileSpec]:
    """The columns that the caller named. A name that no file has is a mistake."""
    given = {"--id": flags.id, "--scores": flags.scores, "--ignore": flags.ignore}
    given |= {wanted.flag: [wanted.name] for wanted in flags.sample_columns.values()}
    for flag, names in given.items():
        searched = tables if labels is None or flag in ("--id", "--scores") else [*tables, labels]
        for name in names:
            if all(table.find(name) is None for table in searched):
                raise ValueError(f"{flag} {name!r} is not a column: {tables[0].describe_columns()}.")
    specs = [_from_names(table, flags, flags.id, None if labels else truth) for table in tables]
    for spec in specs:
        for name in (name for name in flags.scores if spec.table.find(name) not in (None, *spec.free)):
            raise ValueError(f"Column {name!r} is given to --scores and also to --id, --truth or --ignore. Choose one.")
        if spec.truth in spec.table.head.vectors:
            raise ValueError("For several labels a sample, --truth takes a file with a column of 0 and 1 for each.")
    return specs


def _check_layout(spec: FileSpec, count: int, flags: Flags) -> None:
    path, shape = spec.table.path, spec.shape
    if count > 1 and (flags.wide or len(shape) > 1):
        mend = "Pass it by itself or, if it is one member's image, pass --class-axis."
        raise ValueError(f"{path} holds every member, by --wide or by its three axes. {mend}")
    if len(shape) > 1 and (flags.wide or spec.votes):
        raise ValueError(f"{path} has three axes, so it has scores for each class of each member. Drop the flag.")
    if flags.confidence and shape != (1,):
        raise ValueError(f"Which column holds the confidence? Name it with --scores. {spec.table.describe_columns()}.")
    if flags.ranks and not flags.wide and shape[-1] > (1 if flags.positive is None else 2):
        raise ValueError(f"--ranks is for single scores, but {path} has {shape[-1]}. For two, pass --positive CLASS.")


def _find_classes(specs: list[FileSpec], truth: FileSpec | None, flags: Flags) -> Classes:
    def true_labels(enough: int) -> list[str]:
        return labels_in(truth, [truth.truth], enough) if truth is not None and truth.truth is not None else []

    if flags.votes or flags.confidence:
        classes = classes_of_votes(specs, true_labels(100_000), flags)
    else:
        labels = [] if flags.positive is None else [*true_labels(2), *flags.known_classes]
        classes = match_classes(specs, labels, flags)
    classes = classes if truth is None else match_truth(truth, classes, flags)
    return classes if flags.positive is None else with_positive_last(classes, flags.positive)


def _member_names(paths: Sequence[str]) -> list[str]:
    """The files' names without extensions, with as much of their folders as tells them apart."""
    stems = []
    for path in paths:
        stem, extension = os.path.splitext(os.path.abspath("stdin" if path == "-" else path))
        packed = extension.lower() in (".gz", ".bz2", ".xz", ".zst", ".zip")
        stems.append((os.path.splitext(stem)[0] if packed else stem).split(os.sep))
    for depth in range(1, max(map(len, stems))):
        names = ["/".join(parts[-depth:]) for parts in stems]
        if len(set(names)) == len(names):
            return names
    return [f"{parts[-1]}#{position + 1}" for position, parts in enumerate(stems)]
