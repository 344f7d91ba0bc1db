"""The Sugeno and Choquet integrals."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Unpack

from fastfusion.engine.recipe import Recipe, Setting
from fastfusion.engine.runtime.compiler import Kernel, inlined
from fastfusion.engine.simd import networks
from fastfusion.engine.simd.lanes import Inline, Lanes, any_lane, fma, vmax, vmin, where
from fastfusion.engine.simd.memory import look_up, zeros_at
from fastfusion.engine.simd.networks import merges, sorting_cost
from fastfusion.engine.stages.sort import sort_columns_with_weights
from fastfusion.engine.stages.tile import Tile, count_present, kernel
from fastfusion.execution.formula import Parameters
from fastfusion.input_kinds import InputKind
from fastfusion.inputs.arrays import real_array
from fastfusion.rules.declaration import Options, declare
from fastfusion.rules.measure import FuzzyMeasure
from fastfusion.rules.parameters import check_fits, check_members
from fastfusion.rules.signatures import ArrayT, ProfilesOf
from fastfusion.tensors.by_member import Array, ByMember
from fastfusion.tensors.declaration import FIXED, Argument, array_formula
from fastfusion.tensors.operations import Operations
from fastfusion.tensors.profile import Logs, Profile

# Each member's weight is its density, or for a table its bit. Going down a sorted column, a running state gathers
# those weights, and gives the worth of the members so far.


@inlined
def _by_densities(tile: Tile, state: Lanes, density: Lanes) -> tuple[Lanes, Lanes]:
    worth = fma(state, fma(density, tile.numbers[0], 1), density)
    return worth, worth


@inlined
def _by_table(tile: Tile, subset: Lanes, bit: Lanes) -> tuple[Lanes, Lanes]:
    return subset + bit, look_up(tile.numbers, subset + bit)


@inlined
def _sugeno(result: Lanes, support: Lanes, next_support: Lanes, worth: Lanes) -> Lanes:
    return vmax(result, vmin(support, worth))


@inlined
def _choquet(result: Lanes, support: Lanes, next_support: Lanes, worth: Lanes) -> Lanes:
    return fma(support - next_support, worth, result)


def _fuzzy_kernel(name: str, include: Inline, integrate: Inline) -> Kernel:
    def integral(tile: Tile) -> int:
        zero, last = zeros_at(tile.supports), tile.members - 1
        whole, count = zero + 1, count_present(tile)
        if any_lane(count < tile.members):
            state = zero
            for i in range(tile.members):
                state, whole = include(tile, state, tile.weights[i])
            whole = where(count < tile.members, whole, 1)
        is_worthless = whole == 0  # then those present count equally
        any_worthless, whole = any_lane(is_worthless), where(is_worthless, vmax(count, 1), whole)
        scale, nearly_whole = 1 / whole, whole * tile.doubles[0]
        for j in range(tile.columns):
            state, result, support = zero, zero, tile.supports[j]
            for k in range(last):
                state, worth = include(tile, state, tile.spare[k * tile.stride + j])
                if any_worthless:
                    worth = where(is_worthless, k + 1, worth)
                following = tile.supports[(k + 1) * tile.stride + j]
                result = integrate(result, support, following, where(worth < nearly_whole, worth * scale, 1))
                support = following
            tile.fused[j] = vmin(integrate(result, support, zero, zero + 1), tile.supports[j])
        return 0

    return kernel(integral, name)


_SUGENO = (
    _fuzzy_kernel("sugeno", _by_densities, _sugeno),
    _fuzzy_kernel("sugeno_on_table", _by_table, _sugeno),
)
_CHOQUET = (
    _fuzzy_kernel("choquet", _by_densities, _choquet),
    _fuzzy_kernel("choquet_on_table", _by_table, _choquet),
)


def _prepare(setting: Setting, measure: FuzzyMeasure | ArrayLike, kernels: tuple[Kernel, Kernel]) -> Recipe:
    members = setting.members
    check_members(setting, networks.MOST_MEMBERS)
    if not isinstance(measure, FuzzyMeasure):
        if real_array(measure, "measure").shape != (2**members,):
            raise TypeError(
                "measure must be a FuzzyMeasure; make one with ff.FuzzyMeasure.from_densities, from a value "
                "per member, or ff.FuzzyMeasure.from_table, from a value per subset"
            )
        measure = FuzzyMeasure.from_table(measure)
    if measure.n_members != members:
        raise ValueError(f"the measure is for {measure.n_members} members, but the profiles have {members}")
    pairs = merges(members)
    recipe = Recipe(
        kernels[0],
        cost=4 + 2 * sorting_cost(members, pairs),
        sort=sort_columns_with_weights,
        doubles=np.array([1 - 4 * np.finfo(setting.dtype).eps]),  # a worth this near the whole is the whole
        indices=pairs,
        spare_like_supports=True,
        rescale=False,
        scales_with_input=True,
    )
    if measure.lam is None:
        return recipe._replace(kernel=kernels[1], weights=2.0 ** np.arange(members), numbers=measure._values)
    check_fits(measure.lam, setting, "the densities' λ")
    return recipe._replace(weights=measure.densities, numbers=np.array([measure.lam]))


def _example(members: int, classes: int, rng: np.random.Generator) -> Parameters:
    densities = rng.uniform(0.1, 0.5, members) if members > 1 else [1.0]
    return {"measure": FuzzyMeasure.from_densities(densities)}


_ON_A_TABLE = ({"measure": [0, 0.5, 0.5, 1]},)


@declare(partial(_prepare, kernels=_SUGENO), _example, _ON_A_TABLE)
def sugeno(profiles: ProfilesOf[ArrayT], measure: FuzzyMeasure | ArrayLike, **options: Unpack[Options]) -> ArrayT:
    """The Sugeno fuzzy integral: the best compromise between a support and the worth of those who reach it.

    μ[j] = max over α in d[:, j] of min(α, g({i : d[i, j] ≥ α})). See Kuncheva (2004), chapter 5.

    Parameters
    ----------
    measure : FuzzyMeasure
        The worth g of each subset of members. L ≤ 16,384 for a λ-measure, and 24 for a table.

    Examples
    --------
    >>> measure = ff.FuzzyMeasure.from_table([0, 0.3, 0.1, 0.4, 0.4, 0.5, 0.8, 1])
    >>> ff.sugeno([[0.1], [0.7], [0.5]], measure)
    array([0.5])
    """


@declare(partial(_prepare, kernels=_CHOQUET), _example, _ON_A_TABLE)
def choquet(profiles: ProfilesOf[ArrayT], measure: FuzzyMeasure | ArrayLike, **options: Unpack[Options]) -> ArrayT:
    """The Choquet fuzzy integral: a weighted average in which members may overlap or reinforce each other.

    μ[j] = ∫₀¹ g({i : d[i, j] ≥ α}) dα. See Kuncheva (2004), chapter 5.

    Parameters
    ----------
    measure : FuzzyMeasure
        The worth g of each subset of members. L ≤ 16,384 for a λ-measure, and 24 for a table.

    Examples
    --------
    >>> measure = ff.FuzzyMeasure.from_table([0, 0.3, 0.1, 0.4, 0.4, 0.5, 0.8, 1])
    >>> ff.choquet([[0.1], [0.7], [0.5]], measure)
    array([0.44])
    """


# The same in PyTorch, JAX, CuPy and ONNX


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


_DENSITIES, _LAMBDA = _of_a_lambda_measure("densities"), _of_a_lambda_measure("lam")
_TABLE = Argument(
    _table_of,
    is_valid=_is_a_measure,
    stand_in=lambda shape: np.linspace(0, 1, math.prod(shape)).reshape(shape),
    source="measure",
)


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


@array_formula("sugeno", table=_TABLE, densities=_DENSITIES, lam=_LAMBDA)
def _sugeno_formula(d: Profile, table: Array | None, densities: Array, lam: Array) -> Array | Logs:
    xp, (heights, worths) = d.xp, _cuts(d, table, densities, lam)
    limits = xp.guarded_log(ByMember(worths)) if d.heights_are_logs else ByMember(worths)
    return d.from_heights(xp.max_members(xp.at_most(heights, limits)))


@array_formula("choquet", table=_TABLE, densities=_DENSITIES, lam=_LAMBDA)
def _choquet_formula(d: Profile, table: Array | None, densities: Array, lam: Array) -> Array | Logs:
    heights, worths = _cuts(d, table, densities, lam)
    return d.average_heights(heights, ByMember(worths) - ByMember([0.0, *worths[:-1]]))
