"""Choose the column by which each file's rows are matched."""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum

import numpy as np

from fastfusion.errors import warn
from fastfusion.io.cells import bare_keys, key
from fastfusion.io.spec import FileSpec, Flags


class _Claim(IntEnum):
    """How strongly a column claims to be the id, from the strongest."""

    CALLED_ID = 0
    NAMED = 1  # such as PassengerId or filename
    NAMED_BUT_REPEATS = 2
    GUESSED = 3  # distinct words or whole numbers
    INDEX = 4
    COUNTER = 5  # an unnamed index that only counts the rows
    OR_LABELS = 6  # in a file with no more rows than classes


def find_ids(specs: Sequence[FileSpec], flags: Flags) -> list[FileSpec]:
    """Fill in each member's id column, where the caller named none."""
    claims = [_claims(spec) if spec.id is None else {spec.id: _Claim.NAMED} for spec in specs]
    _settle_ids_or_labels(specs, claims)
    shared = set.intersection(*({spec.table.key(j) for j in own} for spec, own in zip(specs, claims, strict=True)))
    chosen = [_strongest(spec, own, shared) for spec, own in zip(specs, claims, strict=True)]
    counters = [(spec, j) for spec, own, j in zip(specs, claims, chosen, strict=True) if own.get(j) == _Claim.COUNTER]
    others = {own[j] for own, j in zip(claims, chosen, strict=True) if j in own} - {_Claim.COUNTER}
    # R counts from 1 and pandas from 0, and neither has anything to do with a named id.
    unrelated = len({spec.table.head.numbers[0, j] for spec, j in counters}) > 1 or others - {_Claim.INDEX}
    drops_counters = unrelated or flags.id is not None or (len(counters) == 1 and not others)
    found = list(specs)
    for k, (own, j) in enumerate(zip(claims, chosen, strict=True)):
        if j in own and not (own[j] == _Claim.COUNTER and drops_counters):
            found[k] = replace(specs[k], id=j, id_is_counter=own[j] == _Claim.COUNTER and not others)
    return found


def _strongest(spec: FileSpec, claims: dict[int, _Claim], shared: set[str]) -> int:
    """The column, or -1."""
    table, first = spec.table, min((*spec.scores, *spec.votes))
    # A column of distinct values that only one file has, after its scores, is more likely a remark.
    columns = [j for j in claims if claims[j] != _Claim.GUESSED or table.key(j) in shared or j < first]
    ranks = {j: (max(claims[j], _Claim.NAMED), table.key(j) not in shared, claims[j], j) for j in columns}
    best = min(columns, key=ranks.__getitem__, default=-1)
    repeating = [j for j in columns if claims[j] == _Claim.NAMED_BUT_REPEATS]
    if best in repeating and len(repeating) > 1:
        mend = "Join them into one id column, or pass --ignore for each to match the rows by position."
        raise ValueError(f"{table.path}: none of {', '.join(map(table.flag, repeating))} tells the rows apart. {mend}")
    return best


def find_truth_id(truth: FileSpec, member: FileSpec) -> FileSpec:
    """Fill in the id column of a file of labels, given a member that has ids."""
    assert member.id is not None
    claims = _claims(truth)
    same = truth.table.find(member.table.name(member.id) or None)
    best = min(claims, key=lambda j: (claims[j], j), default=-1)
    if member.id_is_counter:
        if claims.get(best) == _Claim.INDEX:
            warn(f"{truth.table.path} has its own index, but the members only number their rows: it is not used.")
    elif same in truth.free:
        return replace(truth, id=same)
    elif claims and (claims[best] != _Claim.COUNTER or member.table.hint(member.id) == "index"):
        return replace(truth, id=best)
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
    """In a file with no more rows than classes, a column such as 2, 0, 1 could be either."""
    doubts = [(specs[k], own, j) for k, own in enumerate(claims) for j in own if own[j] == _Claim.OR_LABELS]
    for _, own, j in doubts:
        del own[j]
    doubts = [doubt for doubt in doubts if min(doubt[1].values(), default=_Claim.INDEX) > _Claim.GUESSED]
    for spec, own, j in doubts:
        alike = [(other, i) for other, _, i in doubts if other.table.key(i) == spec.table.key(j)]
        orders, flag = {tuple(other.table.head.numbers[:, i]) for other, i in alike}, spec.table.flag(j)
        if any(_counts_and_is_no_prediction(other, i) for other, i in alike):
            own[j] = _Claim.GUESSED
        elif len({tuple(sorted(order)) for order in orders}) == 1 < len(orders):  # Only then does it matter.
            raise ValueError(f"{spec.table.path}: {flag} could be ids or labels. Pass --id {flag} or --ignore {flag}.")


def _counts_and_is_no_prediction(spec: FileSpec, column: int) -> bool:
    values, scores = spec.table.head.numbers[:, column], spec.head_scores
    top = scores.argmax(axis=1) if scores.shape[1] > 1 else scores[:, 0] > 0.5
    return len(values) > 1 and counts_rows(values) and column < spec.scores[0] and not np.array_equal(values, top)
