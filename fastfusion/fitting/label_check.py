"""The one check of labels against columns, which every fit shares.

Labels are refused when another order of the columns removes at least half of the members' errors, beyond chance,
or more than doubles how far the members' supports favour the true class.
"""

from __future__ import annotations

import math

import numpy as np

from fastfusion.errors import ImplausibleInput
from fastfusion.fitting import labels
from fastfusion.fitting.excerpts import Excerpt, choose_rows, read_excerpt, supports_at, take_excerpt
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Labels

_CERTAIN, _LIKELY = 4, 2  # standard errors
_FEWEST_ROWS, _ROWS_PER_CLASS, _MOST_VALUES = 512, 8, 2**20
_MOST_LISTED = 30
_PADDING = (-100, 255)  # PyTorch's mark for tokens to skip, and the usual one for pixels
_TURN_OFF = "If the labels are right, pass sanity_check=False"


def rows_to_check(members: int, classes: int) -> int:
    return max(min(max(_FEWEST_ROWS, _ROWS_PER_CLASS * classes), _MOST_VALUES // (members * classes)), 1)


def label_evidence(source: Source, columns: np.ndarray, weights: np.ndarray, rows: int | None = None) -> np.ndarray:
    """An excerpt in which every sample that has a weight counts once."""
    rows = rows_to_check(source.members, source.classes) if rows is None else rows
    return take_excerpt(source, columns, weights if weights.strides == (0,) else weights > 0, rows)


def _votes(profiles: np.ndarray) -> np.ndarray:
    """(n, c): the share of the members present that prefer each column. A tie splits a member's vote."""
    is_top = profiles == profiles.max(axis=2, keepdims=True)
    votes = np.einsum("nij,ni->nj", is_top, 1 / np.maximum(is_top.sum(axis=2), 1))
    return votes / np.maximum(votes.sum(axis=1, keepdims=True), 1)


def _centred(profiles: np.ndarray) -> np.ndarray:
    """(n, c): how far each mean support is above its column's usual one. A column that always wins gains nothing."""
    present = ~np.isnan(profiles[:, :, 0])
    totals = np.einsum("nij->nj", profiles if present.all() else np.nan_to_num(profiles))
    means = totals / np.maximum(present.sum(axis=1, keepdims=True), 1)
    return means - means.mean(axis=0)


def _standard_errors(gains: np.ndarray) -> float:
    """How far their sum is above 0, if each could as well have had the other sign."""
    return float(gains.sum() / max(np.linalg.norm(gains), 1e-6))


def _halves_the_errors(votes: np.ndarray, given: np.ndarray, better: np.ndarray, weights: np.ndarray) -> bool:
    """Whether moving each sample's label from the column `given` to `better` does, beyond chance."""
    samples = np.arange(len(given))
    gains = weights * (votes[samples, better] - votes[samples, given])
    # Among many columns, some column fits a sample or two of each class by luck, even on random data.
    firsts = np.unique(given, return_index=True)[1]
    luck = 2 * weights[firsts] @ (better != given)[firsts] if votes.shape[1] > 2 else 0
    gain, errors = gains.sum() - luck, weights @ (1 - votes[samples, given]) - luck
    return bool(gain > max(errors / 2, 0) and _standard_errors(gains) > _CERTAIN)


def better_columns(excerpt: Excerpt) -> dict[int, int] | None:
    """For each column that has labels, the column that fits them; or None unless that order is far better."""
    columns, weights, profiles = excerpt
    if len(columns) <= _CERTAIN**2:
        return None
    seen, places, counts = np.unique(columns, return_inverse=True, return_counts=True)
    in_order, starts = np.argsort(places, kind="stable"), counts.cumsum() - counts
    centred, samples = _centred(profiles), np.arange(len(columns))
    lifts = np.add.reduceat(centred[in_order], starts)
    if len(seen) < 2 or (lifts.argmax(axis=1) == seen).all():
        return None
    from scipy.optimize import linear_sum_assignment

    # The supports settle what the votes do not, such as a rare class that no member ever prefers.
    votes = _votes(profiles)
    merits = np.add.reduceat((votes * weights[:, None])[in_order], starts) / weights.mean() + lifts
    merits[np.arange(len(seen)), seen] += 1e-6
    better = linear_sum_assignment(merits, maximize=True)[1]
    # Weak members give a rare class's samples to a common class. That is no other order, so the supports must gain
    # along with the votes.
    as_given, as_better = centred[samples, columns], centred[samples, better[places]]
    certainty = _standard_errors(as_better - as_given)
    if certainty <= _LIKELY:
        return None
    # Where only some classes occur, each may resemble a class that does not. So unless the labels say nothing about
    # their own columns, they must trade places among themselves.
    is_moved = better != seen
    are_unrelated = lifts[is_moved, seen[is_moved]].sum() < 0.1 * lifts[is_moved, better[is_moved]].sum()
    trade_places = np.isin(np.union1d(seen[is_moved], better[is_moved]), seen).mean() >= 0.75
    if not (trade_places or are_unrelated):
        return None
    # Members that are often wrong in any order cannot lose half their errors. They are judged by their supports alone,
    # against a bar that rises with the number of orders that there were to choose from.
    bar = math.sqrt((_CERTAIN + 1) ** 2 + 2 * len(seen) * math.log(profiles.shape[2]))
    by_member = np.nan_to_num(profiles - np.nansum(profiles, axis=0) / (profiles >= 0).sum(axis=0).clip(1))
    rises = (by_member[samples, :, better[places]] - by_member[samples, :, columns]).sum(axis=0)
    doubles_the_lift = as_better.sum() > 2 * as_given.sum() and certainty > bar and np.mean(rises > 0) > 0.5
    if doubles_the_lift or _halves_the_errors(votes, columns, better[places], weights):
        return dict(zip(seen.tolist(), better.tolist(), strict=True))
    return None


def _padding_error(label: int, count: int) -> ImplausibleInput:
    return ImplausibleInput(
        f"y holds {label} beside column numbers, so it was taken for one of the {count} classes, but it looks like "
        f"padding. Pass ignore_label={label}; or if it is a class, pass classes=[...] with the class of each column"
    )


def _order_error(better: dict[int, int], names: list) -> ImplausibleInput:
    seen = "the members do not fit these labels: they fit another order of the columns far better."
    if len(names) == 2:
        first, second = names
        return ImplausibleInput(
            f"{seen} A score, or a second column, is taken to be for {second!r}, but it fits {first!r}. Pass "
            f"classes={[second, first]}; or fit on y == {first!r}, since scikit-learn's metrics assume sorted "
            f"classes. {_TURN_OFF}"
        )
    if len(better) >= len(names) - 1 and len(names) <= _MOST_LISTED:
        placed = {column: names[label] for label, column in better.items()}
        unplaced = [name for label, name in enumerate(names) if label not in better]
        mend = f"classes={[placed[column] if column in placed else unplaced[0] for column in range(len(names))]}"
    else:
        moves = [f"{names[label]!r} fits column {column}" for label, column in better.items() if label != column]
        mend = f"classes=[...] with the class of each column; for example, {', '.join(moves[:5])}"
    return ImplausibleInput(
        f"{seen} The columns were taken to be in the labels' sorted order. Pass {mend}. {_TURN_OFF}"
    )


def check_order(evidence: np.ndarray, classes: np.ndarray) -> None:
    """For `classes` that were worked out from the labels, and so are sorted. Stated ones are believed."""
    names, excerpt = classes.tolist(), read_excerpt(evidence, len(classes))
    strays = [name for name in names if not 0 <= name < len(names)] if classes.dtype.kind in "iu" else []
    if len(strays) == 1 and strays[0] in _PADDING and (strays[0] < 0 or len(names) > 2):
        raise _padding_error(strays[0], len(names))
    if len(strays) == 1 and strays[0] < 0 and len(names) > 2:
        # Other negative marks may be classes, as in -1, 0, 1. As padding, their own samples would be mere noise.
        better = better_columns(Excerpt(*(values[excerpt.columns > 0] for values in excerpt)))
        if better is not None and all(names[label] == column for label, column in better.items()):
            raise _padding_error(strays[0], len(names))
    better = better_columns(excerpt)
    if better is not None:
        raise _order_error(better, names)


def check_index(source: Source, y: Labels, by_index: np.ndarray, weights: np.ndarray, classes: np.ndarray) -> None:
    """Where y's index has reordered it, see whether it should have. `by_index` has the columns after that."""
    if labels.in_sample_order(y, source, "y") is y or len(in_place := np.asarray(y)) != source.count:
        return
    by_position = labels.column_numbers(*labels.distinct_labels(in_place, source), classes, strict=False)
    is_usable = (weights > 0) & (by_index >= 0) & (by_position >= 0)
    rows, _ = choose_rows(by_position, is_usable, rows_to_check(source.members, source.classes))
    if len(rows) <= _CERTAIN**2:
        return
    centred, samples = _centred(supports_at(source, rows)), np.arange(len(rows))
    indexed, placed = centred[samples, by_index[rows]], centred[samples, by_position[rows]]
    if indexed.sum() < placed.sum() / 2 and _standard_errors(placed - indexed) > _CERTAIN:
        raise ImplausibleInput(
            "y was aligned with the frames by its index, but it fits them far better by position. The frames have "
            "probably lost their index, as one made from an array does. Pass y.to_numpy(), or give the frames y's "
            f"index. {_TURN_OFF}"
        )
