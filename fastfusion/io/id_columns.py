"""Choose the column by which each file's rows are matched."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from fastfusion.errors import warn
from fastfusion.io.cells import bare_keys, key, listed, name_suggests
from fastfusion.io.source import Options, Roles, Source, unused_columns


class _Claim(IntEnum):
    """How strongly a column claims to be the id, from the strongest."""

    CALLED_ID = 0
    NAMED = 1
    NAMED_BUT_REPEATS = 2
    GUESSED = 3
    INDEX = 4
    COUNTER = 5
    OR_LABELS = 6


def find_ids(sources: Sequence[Source], roles: Sequence[Roles], options: Options) -> None:
    """Fill in each member's id column, where the caller named none."""
    claims = [
        _claims(source, role, options) if role.id is None else {role.id: _Claim.NAMED}
        for source, role in zip(sources, roles, strict=True)
    ]
    _settle_ids_or_labels(sources, roles, claims)
    keys = [{_key(source, j) for j in claim} for source, claim in zip(sources, claims, strict=True)]
    chosen = {}
    for source, role, claim in zip(sources, roles, claims, strict=True):
        shared = {j for j in claim if all(_key(source, j) in other for other in keys)}
        # A column of distinct values that only one file has, after its scores, is more likely a remark.
        claim = {j: c for j, c in claim.items() if c != _Claim.GUESSED or j in shared or j < role.scores[0]}
        if claim and role.id is None:
            role.id = min(claim, key=lambda j: (max(claim[j], _Claim.NAMED), j not in shared, claim[j], j))
            chosen[source] = claim[role.id]
            repeating = [source.flag_name(j) for j in claim if claim[j] == _Claim.NAMED_BUT_REPEATS]
            if chosen[source] == _Claim.NAMED_BUT_REPEATS and len(repeating) > 1:
                raise ValueError(
                    f"{source.path}: none of the columns {', '.join(repeating)} tells the rows apart by itself. "
                    "Join them into one id column, or pass --ignore for each to match the rows by position."
                )
    counters = [(s, r) for s, r in zip(sources, roles, strict=True) if chosen.get(s) == _Claim.COUNTER]
    others = {claim for claim in chosen.values() if claim != _Claim.COUNTER}
    starts = {source.sample.cells(role.id)[0] for source, role in counters if role.id is not None}
    for _, role in counters:
        # R counts from 1 and pandas from 0, and neither has anything to do with a named id.
        if len(starts) > 1 or others - {_Claim.INDEX} or options.id is not None:
            role.id = None
        role.id_is_counter = not others
    if len(counters) == 1 and not others and len(sources) > 1:
        counters[0][1].id = None


def find_truth_id(truth: Source, roles: Roles, member: Source, member_roles: Roles, options: Options) -> None:
    """Fill in the id column of a file of labels, given a member that has ids."""
    assert member_roles.id is not None
    name = member.names[member_roles.id] if member.names else ""
    same = truth.find(name) if name else None
    claims = _claims(truth, roles, options)
    if same is not None and same != roles.truth and not member_roles.id_is_counter:
        roles.id = same
    elif claims:
        best = min(claims, key=lambda j: (claims[j], j))
        if member_roles.id_is_counter:
            if claims[best] == _Claim.INDEX:
                warn(
                    f"{truth.path} has its own index, but the members only number their rows, so the labels "
                    "are matched by position."
                )
        elif claims[best] != _Claim.COUNTER or name_suggests(name) == "index":
            roles.id = best


def warn_if_out_of_step(sources: Sequence[Source], roles: Sequence[Roles], options: Options) -> None:
    """Where rows are matched by position, a column that is not fused may show that they should not be."""
    first = _landmarks(sources[0], roles[0], options)
    for source, role in zip(sources[1:], roles[1:], strict=True):
        if all(own.id is not None and not own.id_is_counter for own in (roles[0], role)):
            continue
        for name, column in _landmarks(source, role, options).items():
            if name not in first:
                continue
            ours, theirs = (
                [key(cell) for cell in s.sample.cells(j)] for s, j in ((source, column), (sources[0], first[name]))
            )
            row = next((k for k, (x, y) in enumerate(zip(ours, theirs, strict=False)) if x != y), None)
            if row is None or len(set(ours) & set(theirs)) < 2:
                continue
            if not (_follows_scores(source, role, column) and _follows_scores(sources[0], roles[0], first[name])):
                flag = source.flag_name(column)
                warn(
                    f"{source.where(row)} differs from {sources[0].path} in column {flag}, yet rows are matched by "
                    f"position. If they are in another order, match them with --id; if not, pass --ignore {flag}."
                )
                return


def _landmarks(source: Source, roles: Roles, options: Options) -> dict[str, int]:
    """The unused columns that may describe the sample, and not the model or its run."""
    return {
        _key(source, j): j
        for j in unused_columns(source, roles, options)
        if not np.any(source.sample.numbers[:, j] % 1 > 0)
        and (
            name_suggests(_key(source, j)) not in ("predicted", "index", "bookkeeping")
            or _key(source, j).startswith("time")
        )
    }


def _follows_scores(source: Source, roles: Roles, column: int) -> bool:
    """Whether a column could be the model's own prediction: its top class, or its score cut at some threshold."""
    scores, cells = source.sample.numbers[:, roles.scores], np.array(source.sample.cells(column))
    # A tie or a missing score may be decided either way.
    clear = np.count_nonzero(scores == scores.max(axis=1, keepdims=True), axis=1) == 1
    scores, cells = scores[clear], cells[clear]
    if len(roles.scores) > 2:
        top = scores.argmax(axis=1)
        return len(set(zip(top, cells, strict=True))) == len(set(top))
    ordered = cells[np.argsort(scores[:, -1])]
    return int(np.count_nonzero(ordered[1:] != ordered[:-1])) <= 1


def _key(source: Source, column: int) -> str:
    return key(source.names[column]) if source.names else f"#{column}"


def _claims(source: Source, roles: Roles, options: Options) -> dict[int, _Claim]:
    claims = {j: _claim(source, roles, j) for j in unused_columns(source, roles, options)}
    return {j: claim for j, claim in claims.items() if claim is not None}


def _claim(source: Source, roles: Roles, column: int) -> _Claim | None:
    name = source.names[column] if source.names else None
    hint = None if name is None else name_suggests(name)
    cells = source.sample.cells(column)
    if hint in ("truth", "predicted", "bookkeeping") or (cells and not any(cells) and hint != "id"):
        return None
    distinct = len(set(cells))
    unique = distinct == len(cells)
    values = source.sample.numbers[:, column]
    if hint == "id":
        if _key(source, column) == "id":
            return _Claim.CALLED_ID
        # A column such as model_id or fold_id is the same on many rows; an id repeats by accident.
        return _Claim.NAMED if unique else _Claim.NAMED_BUT_REPEATS if distinct > 1 else None
    if hint == "index":
        unnamed = name is not None and not name.replace("_", "").isalpha() and not source.sample.is_text[column]
        return None if not unique or not cells else _Claim.COUNTER if _counts(values) and unnamed else _Claim.INDEX
    if not source.sample.is_text[column] and np.any(values % 1 > 0):
        return None
    classes = max(len(roles.scores), 2)
    mostly_distinct = column == 0 and 2 * distinct > len(cells) and distinct > classes + 1
    if not unique and not mostly_distinct:
        return None
    if hint == "name":
        return _Claim.NAMED if unique else _Claim.NAMED_BUT_REPEATS
    if roles.scores and distinct <= classes and _could_be_labels(source, roles, column):
        return None if source.sample.is_text[column] else _Claim.OR_LABELS
    return _Claim.GUESSED


def _settle_ids_or_labels(sources: Sequence[Source], roles: Sequence[Roles], claims: list[dict[int, _Claim]]) -> None:
    """In a file with no more rows than classes, a column such as 2, 0, 1 could be either."""
    doubts: dict[str, list[tuple[int, int]]] = {}
    for file, claim in enumerate(claims):
        for column in [j for j in claim if claim[j] == _Claim.OR_LABELS]:
            del claim[column]
            if min(claim.values(), default=_Claim.INDEX) > _Claim.GUESSED:
                doubts.setdefault(_key(sources[file], column), []).append((file, column))
    for places in doubts.values():
        values = [sources[file].sample.numbers[:, column] for file, column in places]
        counters = [
            len(own) > 1
            and _counts(own)
            and column < roles[file].scores[0]
            and not _is_top_class(sources[file], roles[file], own)
            for own, (file, column) in zip(values, places, strict=True)
        ]
        if any(counters):
            for file, column in places:
                claims[file][column] = _Claim.GUESSED
        # It matters only if the files have the same values in different orders.
        elif len({tuple(sorted(own)) for own in values}) == 1 < len({tuple(own) for own in values}):
            source, column = sources[places[0][0]], places[0][1]
            flag = source.flag_name(column)
            raise ValueError(
                f"{source.path}: column {flag} holds {listed(source.sample.cells(column))}, which could be ids "
                f"or labels. Pass --id {flag} or --ignore {flag}."
            )


def _counts(values: np.ndarray) -> bool:
    return len(values) > 0 and values[0] in (0, 1) and bool(np.all(np.diff(values) == 1))


def _could_be_labels(source: Source, roles: Roles, column: int) -> bool:
    """Whether the distinct values of a short file are all classes."""
    names = [source.names[j] for j in roles.scores] if source.names else []
    classes = {*map(key, names), *(bare_keys(names) if names else ())}
    classes |= {str(j) for j in range(max(len(roles.scores), 2) + 1)}
    if source.sample.is_text[column] and source.names is None:
        return column > 0
    return {key(cell) for cell in source.sample.cells(column)} <= classes


def _is_top_class(source: Source, roles: Roles, values: np.ndarray) -> bool:
    scores = source.sample.numbers[:, roles.scores]
    top = scores.argmax(axis=1) if len(roles.scores) > 1 else scores[:, 0] > 0.5
    return bool(np.all(values == top))
