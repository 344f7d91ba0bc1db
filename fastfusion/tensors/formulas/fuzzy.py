"""Array formulas."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.input_kinds import InputKind
from fastfusion.rules.measure import FuzzyMeasure
from fastfusion.tensors.by_member import Array, ByMember
from fastfusion.tensors.declaration import FIXED, Argument, array_formula
from fastfusion.tensors.operations import Operations
from fastfusion.tensors.profile import Logs, Profile


def _table_of(measure: FuzzyMeasure | ArrayLike, kind: InputKind) -> np.ndarray | None:
    measure = measure if isinstance(measure, FuzzyMeasure) else FuzzyMeasure.from_table(measure)
    return measure.table() if measure.lam is None else None


def _is_a_measure(xp: Operations, table: Array, kind: InputKind) -> Array:
    is_valid = (xp.abs(table[0]) <= 1e-6) & (xp.abs(table[-1] - 1) <= 1e-6)
    for member in range(int(table.shape[0]).bit_length() - 1):
        halves = table.reshape(-1, 2, 2**member)
        is_valid = is_valid & xp.namespace.all(halves[:, 0] <= halves[:, 1] + 1e-6)
    return is_valid


def _of_a_lambda_measure(attribute: str) -> Argument:
    return Argument(
        lambda measure, kind: FIXED.from_host(getattr(measure, attribute, None), kind), None, source="measure"
    )


_MEASURE = {
    "table": Argument(
        _table_of,
        is_valid=_is_a_measure,
        stand_in=lambda shape: np.linspace(0, 1, math.prod(shape)).reshape(shape),
        source="measure",
    ),
    "densities": _of_a_lambda_measure("densities"),
    "lam": _of_a_lambda_measure("lam"),
}


def _cuts(d: Profile, table: Array | None, densities: Array, lam: Array) -> tuple[ByMember, list[Array]]:
    """Each class's heights from the largest down, and the worth of the members so far, over that of all present."""
    xp = d.xp
    loads = d.split(densities if table is None else xp.floats([2.0**member for member in range(d.members)]))
    heights, loads = d.ranked(d.heights, loads if d.present is None else loads * d.present)
    states = [loads[0]]
    for load in loads[1:]:
        states.append(states[-1] + (load * (states[-1] * lam + 1) if table is None else load))
    worths = ByMember(states) if table is None else xp.look_up(table, ByMember(states))
    if d.present is not None:
        whole, equally = worths.rows[-1], ByMember([(rank + 1) / d.count for rank in range(d.members)])
        worths = xp.where(whole > 0, worths / xp.where(whole > 0, whole, 1.0), equally)
    return ByMember(heights), [*xp.at_most(worths, 1.0).rows[:-1], xp.floats(1.0)]


@array_formula("sugeno", **_MEASURE)
def _sugeno_formula(d: Profile, table: Array | None, densities: Array, lam: Array) -> Array | Logs:
    xp, (heights, worths) = d.xp, _cuts(d, table, densities, lam)
    limits = xp.guarded_log(ByMember(worths)) if d.heights_are_logs else ByMember(worths)
    return d.from_heights(xp.max_members(xp.at_most(heights, limits)))


@array_formula("choquet", **_MEASURE)
def _choquet_formula(d: Profile, table: Array | None, densities: Array, lam: Array) -> Array | Logs:
    heights, worths = _cuts(d, table, densities, lam)
    return d.average_heights(heights, ByMember(worths) - ByMember([0.0, *worths[:-1]]))
