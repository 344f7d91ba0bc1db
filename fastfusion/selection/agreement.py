"""Noticing members that agree only by chance, which is what misaligned rows look like.

Agreement is the correlation of two members' supports. Unlike agreement on the top class, it still works
where one class wins nearly every sample, and for multi-label outputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastfusion.inputs.forms import Form, read_profiles
from fastfusion.inputs.source import Source
from fastfusion.selection.text import decimal

__all__ = ["chance_level_warning"]

_MOST_SAMPLES = 10_000
_MOST_VALUES = 2**22
_FEWEST_SAMPLES = 20
_NEGLIGIBLE = 0.05  # a correlation that counts as none, however many samples show it
_WORKING = 0.4  # one that useful members reach; too few samples to rule it out are too few to warn
_FLAT = 0.05  # of the widest member's spread; a baseline varies a little, since each fold has its own priors
_MOST_NAMED = 8


def take_rows(source: Source, rows: np.ndarray, omit: bool) -> np.ndarray:
    """The profiles at these sorted rows. Every row is checked, but only these are kept."""
    taken = np.empty((len(rows), source.members, source.classes), source.dtype)
    for start, block in source.checked_blocks(omit):
        first, last = np.searchsorted(rows, [start, start + len(block)])
        taken[first:last] = block[rows[first:last] - start]
    return taken


def scattered_rows(count: int, most: int) -> np.ndarray:
    """From all over, since rows are often sorted by class."""
    return np.arange(count) if count <= most else np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def _rows_to_judge(count: int, members: int, classes: int) -> np.ndarray:
    return scattered_rows(count, min(_MOST_SAMPLES, max(_MOST_VALUES // (members * classes), 10 * _FEWEST_SAMPLES)))


def pairwise_correlation(deviations: np.ndarray, present: np.ndarray) -> np.ndarray:
    """(L, L), from centred values (n, L, c) that are 0 where absent. NaN where a pair has nothing to show."""
    rows = deviations.swapaxes(0, 1).reshape(deviations.shape[1], -1)
    # squares[i, k] sums member i over the samples where member k is present too.
    squares = np.einsum("sij,sij->is", deviations, deviations) @ present
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.clip(rows @ rows.T / (np.sqrt(squares) * np.sqrt(squares.T)), -1, 1)


def _concentration(deviations: np.ndarray) -> float:
    """1 for a member that varies along one direction, and 1 / √k for one that varies equally along k."""
    narrow = deviations if len(deviations) >= deviations.shape[1] else deviations.T
    gram = narrow.T @ narrow
    return float(np.linalg.norm(gram) / np.trace(gram))


def _camps(linked: np.ndarray) -> list[np.ndarray]:
    """The connected components, largest first. SciPy's would add its import to every command's start."""
    camp = np.arange(len(linked))
    while not np.array_equal(camp, merged := np.where(linked, camp, camp[:, None]).min(axis=1)):
        camp = merged
    return sorted((np.flatnonzero(camp == first) for first in np.unique(camp)), key=len, reverse=True)


def _listed(names: Sequence[Any]) -> str:
    shown = ", ".join(map(repr, names[:_MOST_NAMED]))
    return shown if len(names) <= _MOST_NAMED else f"{shown} and {len(names) - _MOST_NAMED} more"


def find_chance_agreement(profiles: np.ndarray, names: Sequence[Any] | None) -> str | None:
    """`chance_level_warning` for checked profiles (n, L, c)."""
    if len(profiles) < _FEWEST_SAMPLES:
        return None
    profiles = profiles[_rows_to_judge(*profiles.shape)]
    present = ~np.isnan(profiles[:, :, 0])
    counts = np.maximum(present.sum(axis=0), 1)
    deviations = np.nan_to_num(profiles - np.nansum(profiles, axis=0, dtype=np.float64) / counts[:, None])
    spread = np.sqrt(np.einsum("sij,sij->i", deviations, deviations) / counts)
    varying = np.flatnonzero(spread > max(_FLAT * spread.max(), 1e-9))
    if len(varying) < 2:
        return None

    deviations, present = deviations[:, varying], present[:, varying].astype(np.float64)
    correlation, together = pairwise_correlation(deviations, present), present.T @ present
    concentration = np.array([_concentration(member) for member in deviations.swapaxes(0, 1)])
    # A bound on the standard deviation of the correlation when the rows are shuffled.
    noise = np.sqrt(np.outer(concentration, concentration) / np.maximum(together, 1))
    at_chance = (correlation < np.maximum(3 * noise, _NEGLIGIBLE)) & (correlation + 2 * noise < _WORKING)
    known = (together >= _FEWEST_SAMPLES) & ~np.isnan(correlation)
    camps = _camps(known & ~at_chance)
    strays = [i for camp in camps[1:] if known[np.ix_(camp, camps[0])].any() for i in camp]
    if not strays:
        return None

    highest = np.where(known, correlation, -1)[np.ix_(strays, camps[0])].max()
    named = [int(i) if names is None else names[i] for i in sorted(varying[strays])]
    if len(camps[0]) == 1:
        who = "the members agree with each other"
    elif len(named) == 1:
        who = f"member {named[0]!r} agrees with the rest"
    else:
        who = f"members {_listed(named)} agree with the rest"
    return (
        f"{who} only at chance level (their supports correlate by {decimal(highest, '.2f')} at most). That "
        "usually means misaligned rows: check that every member lists the same samples, and the same classes, "
        "in the same order"
    )


def find_misalignment(profiles: np.ndarray, names: Sequence[Any] | None, columns: np.ndarray | None) -> str | None:
    """`find_chance_agreement`, and then the same question between the members and the true classes."""
    among_members = find_chance_agreement(profiles, names)
    if among_members or columns is None:
        return among_members
    rows = _rows_to_judge(*profiles.shape)
    mean = np.nanmean(profiles[rows], axis=1, dtype=np.float64)
    truth = columns[rows, None] == np.arange(mean.shape[1])
    if not find_chance_agreement(np.stack([mean, truth], axis=1), None):
        return None
    # On a hard problem even sound members correlate little with y, but y still rises with their supports.
    claimed, seen = mean - mean.mean(axis=0), truth - truth.mean(axis=0)
    doubt = 2 * np.linalg.norm(claimed) * np.linalg.norm(seen) / np.sqrt(len(rows))
    if np.vdot(claimed, seen) + doubt > _WORKING * np.vdot(claimed, claimed):
        return None
    return (
        "the members agree with y only at chance level. Check that y lists the same samples in the same order, "
        "and that column j stands for the j-th sorted label, or pass classes=[...]"
    )


def chance_level_warning(profiles: Any) -> str | None:
    """Say which members agree with the others no more than shuffled rows would, or None if none do.

    Members whose output hardly varies, such as a baseline that predicts the priors, are left out, and too
    few samples to tell give None. The rows should not all come from one class.

    Parameters
    ----------
    profiles : array (n, L, c), or a list or dict with one array or frame per member
        A dict's keys name the members in the message. A row with a NaN is an absent member.

    Examples
    --------
    >>> profiles, _ = ff.datasets.load_digits_ensemble()
    >>> print(chance_level_warning(profiles))
    None
    >>> profiles[:, 2] = np.roll(profiles[:, 2], 1, axis=0)
    >>> chance_level_warning(profiles)[:50]
    'member 2 agrees with the rest only at chance level'
    """
    source = read_profiles(profiles, Form(omit=True, doubt_axes=False))
    rows = _rows_to_judge(source.count, source.members, source.classes)
    return find_chance_agreement(take_rows(source, rows, omit=True), source.member_names)
