"""What a few values can show about how they were meant. Each test is given float32 samples, which may hold NaN.

A false refusal stops a service, so every test asks for a pattern that chance, a weak member, a constant one or a
sorted batch does not make. `execution/glance.py` has a compiled first look for each.
"""

from __future__ import annotations

import math

import numpy as np

FEWEST_VALUES = 32
EXACT_SUM, ROUNDED_SUM, LOOSE_SUM = 1e-4, 0.025, 0.1  # the second allows for bfloat16, and for two decimals
END_ZONE = 0.1
_SELDOM_MEMBERS = 400  # an axis that is longer than this is far more likely to hold samples
_NATS = 20  # chance gives so much evidence less than once in 400 million tries


def _present(rows: np.ndarray) -> np.ndarray:
    return rows[~np.isnan(rows).any(axis=1)]


def sum_to_one(rows: np.ndarray, fewest_rows: int) -> bool:
    """Whether the rows are probability distributions, and enough of them differ to say so."""
    rows = _present(rows)
    if not (rows.size and rows.min() >= 0 and rows.max() <= 1):
        return False
    # Values that hardly move could have a sum near 1 for no reason, so then it has to be exact.
    tolerance = min(max(np.ptp(rows, axis=0).max() / 10, EXACT_SUM), ROUNDED_SUM)
    sums = rows.sum(axis=1)
    if abs(sums - 1).max() > tolerance:
        return False
    # Rounding has no trend. Scores that were sorted by their mean have sums that pass through 1 on their way.
    steps = np.diff(sums)
    if len(rows) >= 8 and np.ptp(sums) > 1e-5 and (steps.min() > -1e-6 or steps.max() < 1e-6):
        return False
    # Even rows and one-hot rows are what people make up for a test, whatever the scale.
    is_telling = (np.ptp(rows, axis=1) > 0) & (np.count_nonzero(rows, axis=1) > 1)
    distinct = len({row.tobytes() for row in rows[is_telling]})
    return distinct >= fewest_rows and distinct * rows.shape[1] >= FEWEST_VALUES


def crowd_the_ends(rows: np.ndarray) -> bool:
    """Whether the values gather just above 0 or just under 1, and never pass either.

    Probabilities do that. Margins that happen to lie between 0 and 1 thin out towards the ends, and a fifth of
    uniform numbers lie there.
    """
    values = rows[~np.isnan(rows)]
    if not (values.size and (low := values.min()) >= 0 and (high := values.max()) <= 1):
        return False
    inside = np.unique(values[(values > 0) & (values < 1)])
    near = np.count_nonzero((inside < END_ZONE * high) | (1 - inside < END_ZONE * (1 - low)))
    return near > 2 * END_ZONE * values.size + 3 * math.sqrt(values.size)  # 7.5 standard deviations


def stray_share(rows: np.ndarray) -> float:
    """The share of rows that plainly do not sum to 1."""
    rows = _present(rows)
    return np.count_nonzero(abs(rows.sum(axis=1) - 1) > LOOSE_SUM) / max(len(rows), 1)


def agree_down_the_first_axis(supports: np.ndarray, first: int, second: int) -> bool:
    """Whether an excerpt (a, b, classes) holds a members' answers for b samples, and not the other way round.

    Members mostly agree on a label, and samples do so only by chance. `first` and `second` are the lengths of the
    two axes in the whole array.
    """
    if not np.isfinite(supports).all():
        return False
    down = abs(supports[1:] - supports[:-1]).max(axis=2)
    across = abs(supports - np.roll(supports, supports.shape[1] // 2, axis=1)).max(axis=2).mean()
    # A sample that is repeated, or nearly so, gets the very same answers from most members.
    if down.mean() > 0.6 * across or np.count_nonzero(down) < down.size / 2:
        return False
    labels = supports.argmax(axis=2)
    agreement = (np.count_nonzero(labels[1:] == labels[:-1]) + 0.5) / (down.size + 1)
    chance = ((np.bincount(labels.ravel()) / labels.size) ** 2).sum()
    # Members with unlike thresholds split into the same two camps on similar samples. So where only two labels
    # occur, the shape must speak for a stack as well, and the camps must be far apart.
    has_two_camps = chance > 0.4
    least_gap = 0.02 if second > _SELDOM_MEMBERS else 0.35 if has_two_camps else 0.25
    if agreement <= chance or across < least_gap or (has_two_camps and second < max(4 * first, 24)):
        return False
    surprise = agreement * math.log(agreement / chance) + (1 - agreement) * math.log((1 - agreement) / (1 - chance))
    return down.size * surprise > _NATS
