"""Which labels the columns of a prefit member stand for.

Classes 0 to k - 1 may be labels, or codes for other labels, and a network has no classes at all. Either is matched
with y by convention where that leaves one reading, and its outputs on some rows of X must bear the reading out.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from fastfusion.errors import ImplausibleInput
from fastfusion.fitting.excerpts import Excerpt
from fastfusion.fitting.label_check import better_columns
from fastfusion.fitting.labels import show_names
from fastfusion.selection.agreement import scattered_rows
from fastfusion.sklearn.members import JUDGED_ROWS, Member, Trained, are_codes, tags_of
from fastfusion.sklearn.outputs import classes_of, how_to_name_classes, read_output, thawed
from fastfusion.sklearn.tables import Features

_CLEAR = 3  # standard errors
_NO_COLUMN = -1


def _prefers(supports: np.ndarray, truth: np.ndarray, reading: np.ndarray, other: np.ndarray) -> bool:
    """Whether a member's supports bear out one reading clearly better. A reading gives each label's column, or none."""
    # Every class counts alike, and only a support above its column's mean says anything of the class.
    shares, rows = 1 / np.bincount(truth)[truth], np.arange(len(truth))
    merits = np.pad((supports - shares @ supports / (shares.sum() or 1)) * shares[:, None], ((0, 0), (0, 1)))
    leads = merits[rows, reading[truth]] - merits[rows, other[truth]]
    return bool(leads.sum() > _CLEAR * np.linalg.norm(leads) + 1e-6)


def _match(
    member: Member, reported: list[Hashable], classes: np.ndarray, X: Features, y: np.ndarray, sanity_check: bool
) -> list[Hashable]:
    """The labels for columns that are numbered `reported`, or not at all."""
    labels, rows = classes.tolist(), scattered_rows(len(y), JUDGED_ROWS)
    output = read_output(member.estimator, member.name, member.features(X, rows), reported or labels)
    supports, truth = np.nan_to_num(output.aligned(output.classes)), np.searchsorted(classes, y[rows])

    def is_refuted(reading: np.ndarray) -> bool:
        kept = reading[truth] != _NO_COLUMN
        excerpt = Excerpt(reading[truth][kept], np.ones(kept.sum()), supports[kept, None])
        return sanity_check and better_columns(excerpt) is not None

    columns = {label: column for column, label in enumerate(reported)}
    by_value = np.array([columns.get(label, _NO_COLUMN) for label in labels])
    shared, is_as_many = np.count_nonzero(by_value != _NO_COLUMN), len(output.classes) == len(labels)
    if is_as_many:
        in_order = np.argsort(np.asarray(reported)) if reported else np.arange(len(labels))
        if (not shared or _prefers(supports, truth, in_order, by_value)) and not is_refuted(in_order):
            return classes[np.argsort(in_order)].tolist()
    else:
        in_order = np.full(len(labels), _NO_COLUMN)
    is_nested = shared in (len(reported), len(labels))
    if shared and (is_nested or _prefers(supports, truth, by_value, in_order)) and not is_refuted(by_value):
        return reported
    has = f"has the classes {show_names(reported)}, which may be codes," if reported else "has no classes_,"
    raise ImplausibleInput(
        f"member {member.name!r} {has} and y holds {show_names(labels)}; its outputs on these {len(rows)} rows fit "
        f"neither the same labels nor the labels in sorted order clearly enough. Give y the labels that it was "
        f"trained on, or {how_to_name_classes(member.estimator)}"
    )


def _reported_classes(member: Member) -> list[Hashable]:
    reported, model = classes_of(member.estimator, member.name), thawed(member.estimator)
    if not reported and tags_of(model):
        try:
            check_is_fitted(model)
        except NotFittedError:
            raise ValueError(
                f'member {member.name!r} has no classes_; it must be fitted already if it is frozen or cv="prefit"'
            ) from None
    return reported


def _is_named(member: Member, reported: list[Hashable]) -> bool:
    is_declared = thawed(member.estimator) is not member.estimator and "classes_" in vars(member.estimator)
    return is_declared or not are_codes(reported)


def match_classes(
    members: Iterable[Member], X: Features, y: np.ndarray, sanity_check: bool
) -> tuple[np.ndarray, dict[str, Trained]]:
    """The ensemble's classes, and each prefit member with the labels of its columns."""
    classes, matched = np.unique(y), {}
    in_y = set(classes.tolist())
    prefit = [(member, _reported_classes(member)) for member in members if member.is_prefit]
    # Those that say most come first, since they may add classes that y lacks.
    for member, reported in sorted(prefit, key=lambda pair: (not _is_named(*pair), not pair[1])):
        if _is_named(member, reported):
            if in_y.isdisjoint(reported):
                raise ValueError(
                    f"member {member.name!r} has the classes {show_names(reported)}, and y holds none of them; "
                    "give y the labels that it was trained on"
                )
        elif set(reported) != set(classes.tolist()):
            reported = _match(member, reported, classes, X, y, sanity_check)
        if not set(classes.tolist()).issuperset(reported):
            classes = np.union1d(classes, np.asarray(reported))
        matched[member.name] = Trained(member.estimator, reported)
    return classes, matched
