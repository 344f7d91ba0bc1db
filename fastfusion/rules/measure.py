"""Fuzzy measures: the worth of each subset of members."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.execution.formula import Kind, Names, in_order
from fastfusion.exporting import public
from fastfusion.inputs.arrays import library_of, real_array
from fastfusion.inputs.checks import check_limit, finite_array
from fastfusion.inputs.types import Name
from fastfusion.rules import lambda_measure

MOST_TABLE_MEMBERS = 24
_ROUNDING = 1e-9


def _halves(table: np.ndarray, member: int) -> tuple[np.ndarray, np.ndarray]:
    """Views of the subsets without a member, and of the same subsets with it."""
    split = table.reshape(-1, 2, 2**member)
    return split[:, 0], split[:, 1]


def _name_subset(mask: int) -> str:
    return "{" + ", ".join(str(i) for i in range(mask.bit_length()) if mask >> i & 1) + "}"


def _check_monotone(table: np.ndarray, members: int) -> None:
    for member in range(members):
        without, including = _halves(table, member)
        falls = without > including + _ROUNDING
        if falls.any():
            high, low = map(int, np.argwhere(falls)[0])
            subset = high * 2 ** (member + 1) + low
            superset = subset + 2**member
            raise ValueError(
                f"the measure is not monotone: {_name_subset(subset)} is worth {table[subset]}, more than "
                f"{_name_subset(superset)} at {table[superset]}; index the table by bit mask, bit i for member i"
            )


def _check_densities(densities: ArrayLike) -> np.ndarray:
    checked = finite_array(densities, "densities")
    if checked.ndim != 1 or not checked.size:
        raise ValueError(f"densities need one value per member, the shape (L,); got {checked.shape}")
    if checked.min() < 0 or checked.max() > 1:
        raise ValueError(f"densities must lie in [0, 1], but run from {checked.min()} to {checked.max()}; rescale them")
    return checked


def _refuse_gradient(values: object) -> None:
    if getattr(values, "requires_grad", False):
        raise TypeError(
            "a FuzzyMeasure cannot carry a gradient; pass the table itself as measure= to get one, or detach it"
        )


def _names_of(densities: ArrayLike | Mapping[Name, float]) -> list[Name] | None:
    """The keys of a dict, or the labels of a pandas Series unless they only count its rows."""
    if isinstance(densities, Mapping):
        return list(densities)
    labels = list(getattr(densities, "index", ())) if library_of(densities) == "pandas" else []
    return None if labels == list(range(len(labels))) else labels


@public
class FuzzyMeasure:
    """The worth of each subset of L members, from 0 for none to 1 for all, and never less for a superset.

    Make one with `from_densities` or `from_table`. It cannot be changed afterwards.

    Examples
    --------
    >>> measure = ff.FuzzyMeasure.from_densities([0.2, 0.3])
    >>> round(measure.lam, 4)
    8.3333
    >>> measure.table()
    array([0. , 0.2, 0.3, 1. ])
    >>> measure.shapley()
    array([0.45, 0.55])
    """

    _values: np.ndarray  # the densities of a λ-measure, else the table
    _lam: float | None
    _member_names: tuple[Name, ...] | None

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        raise TypeError("make a measure with FuzzyMeasure.from_densities or FuzzyMeasure.from_table")

    @classmethod
    def _of(cls, values: np.ndarray, lam: float | None, member_names: Names = None) -> FuzzyMeasure:
        if member_names is not None and not len(values) == len(member_names) == len(set(member_names)):
            raise ValueError(f"{len(values)} densities need as many different names; got {list(member_names)}")
        measure = object.__new__(cls)
        measure._values, measure._lam = values, lam
        measure._member_names = None if member_names is None else tuple(member_names)
        values.setflags(write=False)
        return measure

    @classmethod
    def from_densities(cls, densities: ArrayLike | Mapping[Any, float]) -> FuzzyMeasure:
        """The λ-measure in which member i alone is worth densities[i], for any number of members.

        g(A ∪ {i}) = g(A) + g_i + λ g(A) g_i, where λ makes all members together worth 1.

        A dict or a labelled Series keeps its names, which are then matched to members that have names.
        """
        _refuse_gradient(densities)
        checked = _check_densities(list(densities.values()) if isinstance(densities, Mapping) else densities)
        return cls._of(checked, lambda_measure.solve(checked), _names_of(densities))

    @classmethod
    def _from_solved(cls, densities: ArrayLike, lam: float, member_names: Names = None) -> FuzzyMeasure:
        """From a saved root, which needs no solver and gives the same bits everywhere."""
        checked = _check_densities(densities)
        if not (lam >= -1 and abs(lambda_measure.excess(lam, checked)) <= _ROUNDING):
            raise ValueError(f"λ = {lam} is not the root of these densities")
        return cls._of(checked, lam, member_names)

    @classmethod
    def from_table(cls, values: ArrayLike) -> FuzzyMeasure:
        """Any measure on up to 24 members, as 2^L values indexed by bit mask, bit i for member i."""
        _refuse_gradient(values)
        members = real_array(values, "a measure's values").size.bit_length() - 1
        check_limit("the number of members in a table", members, MOST_TABLE_MEMBERS, "use a λ-measure")
        table = finite_array(values, "a measure's values")
        if members < 1 or table.shape != (2**members,):
            raise ValueError(
                f"a table needs one value for each of the 2^L subsets, but has the shape {table.shape}; for "
                "one value per member use FuzzyMeasure.from_densities"
            )
        if abs(table[0]) > _ROUNDING or abs(table[-1] - 1) > _ROUNDING:
            raise ValueError(
                f"a table must start with 0, for no members, and end with 1, for all; got {table[0]} and {table[-1]}"
            )
        _check_monotone(table, members)
        table[0], table[-1] = 0, 1
        return cls._of(table.clip(0, 1, out=table), None)

    @property
    def lam(self) -> float | None:
        """λ, or None for a measure that was given as a table."""
        return self._lam

    @property
    def densities(self) -> np.ndarray | None:
        """The densities of a λ-measure, or None for a measure that was given as a table."""
        return None if self._lam is None else self._values.copy()

    @property
    def member_names(self) -> list[Name] | None:
        """The names that the densities came with, or None."""
        return None if self._member_names is None else list(self._member_names)

    def for_members(self, names: Names, omit: bool = False) -> FuzzyMeasure:
        """This measure for members with these names, in their order. Without names on both sides, it is unchanged.

        With `omit`, some members may be left out, and a subset is then worth its share of what the rest are worth.
        """
        if names is None or self._member_names is None:
            return self
        by_name = dict(zip(self._member_names, self._values, strict=True))
        densities = np.array(in_order(by_name, "the measure", Kind("member"), names, omit))
        if len(densities) == len(self._values):
            return self._of(densities, self._lam)
        lam, worth = self._lam or 0.0, 0.0
        for density in densities:
            worth += density + lam * worth * density
        if not worth:
            return self._of(np.full(len(densities), 1 / len(densities)), 0.0)
        return self._of(np.minimum(densities / worth, 1), max(lam * worth, -1.0))

    @property
    def n_members(self) -> int:
        """L."""
        return len(self._values).bit_length() - 1 if self._lam is None else len(self._values)

    @property
    def _is_small_and_frozen(self) -> bool:
        return len(self._values) <= 2**16

    def table(self) -> np.ndarray:
        """The worth of every subset, indexed by bit mask. Up to 24 members."""
        if self._lam is None:
            return self._values.copy()
        mend = "the integrals, shapley() and interaction() of a λ-measure need none"
        check_limit("the number of members in a table", self.n_members, MOST_TABLE_MEMBERS, mend)
        return lambda_measure.table(self._values, self._lam)

    def mobius(self) -> np.ndarray:
        """The Möbius transform m, for which g(A) is the sum of m over the subsets of A. Up to 24 members."""
        masses = self.table()
        for member in range(self.n_members):
            without, including = _halves(masses, member)
            including -= without
        return masses

    def _mobius_shares(self, fewer: int) -> np.ndarray:
        """m(A) / (|A| - fewer), with one axis per member."""
        sizes = np.zeros(1, np.int8)
        for _ in range(self.n_members):
            sizes = np.concatenate([sizes, sizes + 1])
        return (self.mobius() / np.maximum(sizes - fewer, 1)).reshape((2,) * self.n_members).T

    def shapley(self) -> np.ndarray:
        """Each member's mean contribution to the subsets that it could join: (L,), summing to 1."""
        if self._lam is not None:
            return lambda_measure.shapley(self._values, self._lam)
        shares = self._mobius_shares(0)
        return np.array([np.moveaxis(shares, i, 0)[1].sum() for i in range(self.n_members)])

    def interaction(self) -> np.ndarray:
        """The interaction index of each pair: (L, L), with a zero diagonal.

        It is positive where two members reinforce each other, and negative where they are redundant.
        """
        if self._lam is not None:
            return lambda_measure.interaction(self._values, self._lam)
        shares, indices = self._mobius_shares(1), np.zeros((self.n_members, self.n_members))
        for i, k in itertools.combinations(range(self.n_members), 2):
            indices[i, k] = indices[k, i] = np.moveaxis(shares, (i, k), (0, 1))[1, 1].sum()
        return indices

    def __reduce__(self) -> tuple:
        return self._of, (self._values, self._lam, self._member_names)

    def __repr__(self) -> str:
        if self._member_names is not None:
            return f"FuzzyMeasure.from_densities({dict(zip(self._member_names, self._values.tolist(), strict=True))})"
        values = np.array2string(self._values, separator=", ", threshold=32)
        return f"FuzzyMeasure.{'from_table' if self._lam is None else 'from_densities'}({values})"
