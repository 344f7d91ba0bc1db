"""Choose the column by which each file's rows are matched."""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum

import numpy as np

from fastfusion.io.cells import TIME_NAME, bare_keys, key
from fastfusion.io.spec import FileSpec, Flags, Table


class _Claim(IntEnum):
    """How strongly a column claims to be the id, from the strongest."""

    CALLED_ID = 0
    NAMED = 1  # such as PassengerId or filename
    NAMED_BUT_REPEATS = 2
    GUESSED = 3  # distinct words or whole numbers
    INDEX = 4
    COUNTER = 5  # an unnamed index that only counts the rows
    OR_LABELS = 6  # in a file with no more rows than classes


def find_ids(specs: Sequence[FileSpec], labels: Table | None, flags: Flags) -> list[FileSpec]:
    """Fill in each member's id columns, where the caller named none. `labels` is the file of true labels."""
    claims = [dict.fromkeys(spec.ids, _Claim.NAMED) or _claims(spec) for spec in specs]
    _settle_ids_or_labels(specs, claims)
    shared = set.intersection(*(set(map(spec.table.key, columns)) for spec, columns in zip(specs, claims, strict=True)))
    chosen = [_strongest(spec, columns, shared) for spec, columns in zip(specs, claims, strict=True)]
    kinds = [columns.get(j) for columns, j in zip(claims, chosen, strict=True)]
    if not flags.id and (names := _key_of_several(specs, labels, chosen[0], claims[0])):
        return [replace(spec, ids=tuple(map(_by_key(spec).__getitem__, names))) for spec in specs]
    starts = [specs[k].table.head.numbers[0, j] for k, j in enumerate(chosen) if kinds[k] == _Claim.COUNTER]
    others = set(kinds) - {_Claim.COUNTER, None}
    # R counts from 1 and pandas from 0, and neither has anything to do with a named id.
    drops_counters = len(set(starts)) > 1 or others - {_Claim.INDEX} or flags.id or (len(starts) == 1 and not others)
    found = list(specs)
    for k, (spec, kind) in enumerate(zip(specs, kinds, strict=True)):
        if not spec.ids and kind is not None and not (kind == _Claim.COUNTER and drops_counters):
            found[k] = replace(spec, ids=(chosen[k],), id_is_counter=kind == _Claim.COUNTER and not others)
    return found


def _strongest(spec: FileSpec, claims: dict[int, _Claim], shared: set[str]) -> int:
    """The column, or -1."""
    table, first = spec.table, min((*spec.scores, *spec.votes))
    # A column of distinct values that only one file has, after its scores, is more likely a remark.
    columns = [j for j in claims if claims[j] != _Claim.GUESSED or table.key(j) in shared or j < first]
    ranks = {j: (max(claims[j], _Claim.NAMED), table.key(j) not in shared, claims[j], j) for j in columns}
    return min(columns, key=ranks.__getitem__, default=-1)


def _by_key(spec: FileSpec) -> dict[str, int]:
    return {spec.table.key(j): j for j in spec.free}


def _key_of_several(specs: Sequence[FileSpec], labels: Table | None, best: int, claims: dict[int, _Claim]) -> list[str]:
    """Columns of all the files that tell the rows apart only together, or of which any could be the id."""
    table, head = specs[0].table, specs[0].table.head
    shared = set.intersection(*(set(_by_key(spec)) for spec in specs))
    if labels is not None and labels.names:
        shared = shared.intersection(map(key, labels.names)) or shared
    cells = {j: head.cells(j) for j in specs[0].free if table.key(j) in shared and _could_be_part(specs[0], j)}
    if best in claims and len(set(head.cells(best))) == len(head.numbers):
        rivals = [j for j in cells if claims.get(j) == claims[best] == _Claim.GUESSED]
        # Where files in one order differ in a column, it holds each model's own remarks.
        in_step = [j for j in rivals if all(x.table.head.cells(_by_key(x)[table.key(j)]) == cells[j] for x in specs)]
        return [table.key(j) for j in in_step or rivals] if len(in_step or rivals) > 1 else []
    first_score = min((*specs[0].scores, *specs[0].votes))
    parts = [j for j in cells if len(set(cells[j])) > 1 and (j < first_score or table.hint(j) == "id")]
    for columns in (parts[:2], parts[:3]):
        is_distinct = len(set(zip(*map(cells.__getitem__, columns), strict=True))) == len(head.numbers)
        if len(columns) > 1 and is_distinct and claims.get(best) not in (_Claim.CALLED_ID, _Claim.COUNTER):
            return [table.key(j) for j in columns]
    return []


def _could_be_part(spec: FileSpec, column: int) -> bool:
    table = spec.table
    is_named_so = table.hint(column) in (None, "id", "name") or TIME_NAME.fullmatch(table.key(column))
    is_plain = not table.head.fractional[column] and column not in table.head.vectors
    return bool(table.name(column) and is_named_so and is_plain and all(table.head.cells(column)))


def find_truth_id(truth: FileSpec, member: FileSpec, flags: Flags) -> FileSpec:
    """Fill in the id columns of a file of labels, given a member that has ids."""
    claims = _claims(truth)
    same = tuple(j for i in member.ids if (j := truth.table.find(member.table.name(i) or None)) in truth.free)
    best = min(claims, key=lambda j: (claims[j], j), default=-1)
    if member.id_is_counter:
        if claims.get(best) == _Claim.INDEX:
            flag = truth.table.flag(best)
            mend = f"Pass --id {flag} to match the rows by it, or --ignore {flag} to match them by position."
            flags.refuse(f"{truth.table.path} has its own index, but the members only number their rows. {mend}")
    elif same:
        return replace(truth, ids=same)
    elif claims and (claims[best] != _Claim.COUNTER or member.table.hint(member.ids[0]) == "index"):
        return replace(truth, ids=(best,))
    return truth


def counts_rows(values: np.ndarray) -> bool:
    return len(values) > 0 and values[0] in (0, 1) and bool(np.all(np.diff(values) == 1))


def _claims(spec: FileSpec) -> dict[int, _Claim]:
    return {j: claim for j in spec.free if j not in spec.table.head.vectors and (claim := _claim(spec, j)) is not None}


def _claim(spec: FileSpec, column: int) -> _Claim | None:
    table, head = spec.table, spec.table.head
    hint, cells = table.hint(column), head.cells(column)
    if hint in ("truth", "predicted", "bookkeeping") or (cells and not any(cells) and hint != "id"):
        return None
    distinct, classes = len(set(cells)), max(spec.shape[-1], 2)
    unique = distinct == len(cells)
    if hint == "id" and table.key(column) == "id":
        return _Claim.CALLED_ID
    if hint == "id":  # A column such as model_id or fold_id is the same on many rows; an id repeats by accident.
        return _Claim.NAMED if unique else _Claim.NAMED_BUT_REPEATS if distinct > 1 else None
    if hint == "index":
        unnamed = not table.name(column).replace("_", "").isalpha() and not head.is_text[column]
        is_counter = unnamed and counts_rows(head.numbers[:, column])
        return None if not unique or not cells else _Claim.COUNTER if is_counter else _Claim.INDEX
    mostly_distinct = column == 0 and 2 * distinct > len(cells) and distinct > classes + 1
    if head.fractional[column] or not (unique or mostly_distinct):
        return None
    if hint == "name":
        return _Claim.NAMED if unique else _Claim.NAMED_BUT_REPEATS
    if spec.scores and not spec.votes and distinct <= classes:
        names = [table.name(j) for j in spec.scores]
        are_classes = set(map(key, cells)) <= {*map(key, names), *bare_keys(names), *map(str, range(classes + 1))}
        if column > 0 if head.is_text[column] and table.names is None else are_classes:
            return None if head.is_text[column] else _Claim.OR_LABELS
    return _Claim.GUESSED


def _settle_ids_or_labels(specs: Sequence[FileSpec], claims: list[dict[int, _Claim]]) -> None:
    """In a file with no more rows than classes, a column such as 2, 0, 1 could be either. Only its order matters."""
    orders: dict[str, set[tuple[float, ...]]] = {}
    for spec, columns in zip(specs, claims, strict=True):
        has_other_id = min(columns.values(), default=_Claim.INDEX) <= _Claim.GUESSED
        for j in [j for j in columns if columns[j] == _Claim.OR_LABELS]:
            del columns[j]
            seen, flag = orders.setdefault(spec.table.key(j), set()), spec.table.flag(j)
            seen.add(tuple(spec.table.head.numbers[:, j]))
            if not has_other_id and len({tuple(sorted(order)) for order in seen}) == 1 < len(seen):
                mend = f"Pass --id {flag} or --ignore {flag}."
                raise ValueError(f"{spec.table.path}: {flag} could be ids or labels. {mend}")
