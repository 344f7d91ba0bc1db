"""Noticing members that agree only by chance, which is what misaligned rows look like.

Agreement is the correlation of two members' supports. Unlike agreement on the top class, it still works
where one class wins nearly every sample, and for multi-label outputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastfusion.errors import ImplausibleInput, listed
from fastfusion.inputs.forms import Form, read_profiles
from fastfusion.inputs.types import Name, Profiles
from fastfusion.selection.text import decimal

_MOST_SAMPLES = 10_000
_MOST_VALUES = 2**22
_FEWEST_SAMPLES = 20
_NEGLIGIBLE = 0.05  # a correlation that counts as none, however many samples show it
_WORKING = 0.4  # of the usual correlation, which weak members reach; too few samples to rule it out are too few to warn
_WEAKEST = 0.15  # a correlation that it is always enough to rule out
_FLAT = 0.05  # of the widest member's spread; a baseline varies a little, since each fold has its own priors
_SURE = 0.4  # a sharpness just above that of uniformly random scores, which is 1/3
_MOST_ROUNDS = 10


def scattered_rows(count: int, most: int) -> np.ndarray:
    """From all over, since rows are often sorted by class."""
    return np.arange(count) if count <= most else np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def _rows_to_judge(count: int, members: int, classes: int) -> np.ndarray:
    return scattered_rows(count, min(_MOST_SAMPLES, max(_MOST_VALUES // (members * classes), 10 * _FEWEST_SAMPLES)))


def _concentration(deviations: np.ndarray) -> np.ndarray:
    """1 for a member that varies along one direction, and 1 / √k for one that varies equally along k."""
    narrow = deviations.transpose((1, 0, 2) if len(deviations) >= deviations.shape[2] else (1, 2, 0))
    grams = narrow.swapaxes(1, 2) @ narrow
    return np.linalg.norm(grams, axis=(1, 2)) / np.einsum("ijj->i", grams)


class _Agreement(NamedTuple):
    correlation: np.ndarray  # NaN where too few samples show it
    noise: np.ndarray  # a bound on its standard deviation when the rows are shuffled

    def is_clear(self) -> np.ndarray:
        return self.correlation >= np.maximum(3 * self.noise, _NEGLIGIBLE)

    def is_below(self, level: float) -> np.ndarray:
        return self.correlation + 2 * self.noise < level


class _Outputs(NamedTuple):
    """The members that vary, centred and scaled alike. An absent row is 0."""

    deviations: np.ndarray
    present: np.ndarray
    concentration: np.ndarray
    members: np.ndarray

    @classmethod
    def of(cls, profiles: np.ndarray) -> _Outputs:
        present = ~np.isnan(profiles[:, :, 0])
        counts = np.maximum(present.sum(axis=0), 1)
        deviations = np.nan_to_num(profiles - np.nansum(profiles, axis=0, dtype=np.float64) / counts[:, None], False)
        spread = np.sqrt(np.einsum("sij,sij->i", deviations, deviations) / counts)
        varying = np.flatnonzero(spread > max(_FLAT * spread.max(), 1e-9))
        deviations = deviations[:, varying] / spread[varying, None]
        return cls(deviations, present[:, varying], _concentration(deviations), varying)

    def agreement(self, others: _Outputs, camp: np.ndarray) -> _Agreement:
        """Of each member with the sum of a camp, less itself. One test a member sees more than one for each pair."""
        pool, inside = np.einsum("sij,i->sj", others.deviations, camp), camp * (others is self)
        together = self.present & ((others.present @ camp)[:, None] > inside)
        squares, cross = (np.einsum("sij,sij->si", self.deviations, side) for side in (self.deviations, pool[:, None]))
        rest = np.einsum("sj,sj->s", pool, pool)[:, None] - inside * (2 * cross - squares)
        squares, cross, rest = (
            np.sum(sums, axis=0, where=together) for sums in (squares, cross - inside * squares, rest)
        )
        counts = np.where(together.sum(axis=0) >= _FEWEST_SAMPLES, together.sum(axis=0), np.nan)
        with np.errstate(divide="ignore", invalid="ignore"):
            noise = np.sqrt(self.concentration * _concentration(pool[:, None]) / counts)
            # A camp whose members cancel out, as two with opposite columns do, says nothing.
            return _Agreement(np.where(rest > 1e-9 * counts, cross / np.sqrt(squares * rest), np.nan), noise)

    def main_camp(self) -> np.ndarray:
        """1 for the member that agrees most with the rest, and for all who can be joined to it."""
        everyone = np.ones(len(self.members))
        camp = np.eye(1, len(everyone), np.nan_to_num(self.agreement(self, everyone).correlation, nan=-2).argmax())[0]
        for _ in range(_MOST_ROUNDS):
            camp, before = np.maximum(camp, self.agreement(self, camp).is_clear()), camp
            if camp.all() or (camp == before).all():
                break
        return camp

    def sharpness(self, profiles: np.ndarray) -> np.ndarray:
        """The share of the classes' variance that each member claims to explain.

        If the members are calibrated, they correlate by that much even where their errors are independent.
        """
        values = profiles[:, self.members]
        means = np.nanmean(values, axis=0)
        return np.nanvar(values, axis=0).sum(axis=1) / (means * (1 - means)).sum(axis=1)


def _among_members(
    profiles: np.ndarray, names: Sequence[Name] | None, truth: _Outputs | None, only_sure: bool = False
) -> str | None:
    outputs = _Outputs.of(profiles)
    if len(outputs.members) < 2:
        return None
    camp = outputs.main_camp()
    found, sharpness = outputs.agreement(outputs, camp), outputs.sharpness(profiles)
    # Where the others agree little, a member that agrees a little less is weak, and it takes many samples to say more.
    usual = np.nanmedian(found.correlation[camp > 0]) if camp.sum() > 1 else sharpness.mean()
    strays = (camp == 0) & ~found.is_clear() & found.is_below(max(_WORKING * usual, _WEAKEST))
    if only_sure:
        # Random numbers form no camp. Where there is one, a stray that is as bold as its members is no mere noise.
        strays &= sharpness >= (min(_SURE, np.median(sharpness[camp > 0]) / 2) if camp.sum() > 1 else _SURE)
    if truth is not None:
        is_vouched_for = outputs.agreement(truth, np.ones(1)).is_clear()
        strays &= ~(is_vouched_for & is_vouched_for[camp > 0].any())
    if not strays.any():
        return None

    named = [i if names is None else names[i] for i in outputs.members[strays].tolist()]
    if camp.sum() == 1:
        who = "the members agree with each other"
    elif len(named) == 1:
        who = f"member {named[0]!r} agrees with the rest"
    else:
        who = f"members {listed(named)} agree with the rest"
    highest = decimal(found.correlation[strays].max(), ".2f")
    return (
        f"{who} only at chance level (their supports correlate by {highest} at most). That usually means misaligned "
        "rows: check that every member lists the same samples, and the same classes, in the same order"
    )


def _with_the_truth(mean: np.ndarray, one_hot: np.ndarray, truth: _Outputs) -> str | None:
    fused = _Outputs.of(mean[:, None])
    if not fused.members.size:
        return None
    found = fused.agreement(truth, np.ones(1))
    # On a hard problem even sound members correlate little with y, but y still rises with their supports.
    claimed, seen = mean - mean.mean(axis=0), one_hot - one_hot.mean(axis=0)
    doubt = 2 * np.linalg.norm(claimed) * np.linalg.norm(seen) / np.sqrt(len(mean))
    may_rise = np.vdot(claimed, seen) + doubt > _WORKING * np.vdot(claimed, claimed)
    if may_rise or found.is_clear()[0] or not found.is_below(_WORKING)[0]:
        return None
    return (
        "the members agree with y only at chance level. Check that y lists the same samples in the same order, "
        "and that column j stands for the j-th sorted label, or pass classes=[...]"
    )


def find_misalignment(profiles: np.ndarray, names: Sequence[Name] | None, columns: np.ndarray | None) -> str | None:
    """Say which members of checked profiles (n, L, c) agree only by chance, with the others or with the true classes.

    Members whose output hardly varies, such as a baseline that predicts the priors, are left out. Too few samples
    to tell give None.
    """
    if len(profiles) < _FEWEST_SAMPLES:
        return None
    rows = _rows_to_judge(*profiles.shape)
    profiles = profiles[rows]
    if columns is None or np.ptp(columns[rows]) == 0:
        return _among_members(profiles, names, None)
    one_hot = columns[rows, None] == np.arange(profiles.shape[2])
    truth, mean = _Outputs.of(one_hot[:, None].astype(np.float64)), np.nanmean(profiles, axis=1).astype(np.float64)
    return _among_members(profiles, names, truth) or _with_the_truth(mean, one_hot, truth)


def refuse_misaligned(profiles: Profiles, mend: str) -> None:
    """Raise if members that are sure of themselves agree no more than shuffled rows would.

    The profiles are probabilities, with NaN for an absent member, and should not all come from one class. A dict's
    keys name the members in the message, which ends with `mend`.
    """
    source = read_profiles(profiles, Form(omit=True, sanity_check=False))
    rows = _rows_to_judge(source.count, source.members, source.classes)
    if len(rows) >= _FEWEST_SAMPLES:
        found = _among_members(source.take(rows).to_array(omit=True), source.member_names, None, only_sure=True)
        if found:
            raise ImplausibleInput(f"{found}; {mend}")
