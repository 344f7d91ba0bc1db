"""The Sugeno and Choquet integrals."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastfusion.engine import networks
from fastfusion.engine.compiler import Kernel, inlined
from fastfusion.engine.lanes import any_lane, fma, vmax, vmin, where
from fastfusion.engine.memory import look_up, zeros_at
from fastfusion.engine.networks import network, sort_columns_with_spare
from fastfusion.engine.program import Recipe, Setting
from fastfusion.engine.tile import Tile, count_present, kernel
from fastfusion.rules.declaration import NanPolicy, declare
from fastfusion.rules.fusion import fusion_of
from fastfusion.rules.measure import FuzzyMeasure
from fastfusion.rules.parameters import check_fits, check_members, finite_array

# Each member's weight is its density, or for a table its bit. It travels with the member through the sort, and
# is then replaced by the measure of that member and all those above it.


@inlined
def _measure_by_densities(tile: Tile, column: int) -> Any:
    worth = zeros_at(tile.supports)
    for k in range(tile.members):
        density = tile.spare[k * tile.stride + column]
        worth = fma(worth, fma(density, tile.numbers[0], 1), density)
        tile.spare[k * tile.stride + column] = worth
    return worth


@inlined
def _measure_by_table(tile: Tile, column: int) -> Any:
    subset = worth = zeros_at(tile.supports)
    for k in range(tile.members):
        subset += tile.spare[k * tile.stride + column]
        worth = look_up(tile.numbers, subset)
        tile.spare[k * tile.stride + column] = worth
    return worth


@inlined
def _sugeno(tile: Tile, column: int, whole: Any) -> Any:
    best, scale = zeros_at(tile.supports), 1 / whole
    for k in range(tile.members):
        at = k * tile.stride + column
        best = vmax(best, vmin(tile.supports[at], where(tile.spare[at] < whole, tile.spare[at] * scale, 1)))
    return best


@inlined
def _choquet(tile: Tile, column: int, whole: Any) -> Any:
    total = below = zeros_at(tile.supports)
    scale = 1 / whole
    for k in range(tile.members):
        at = (tile.members - 1 - k) * tile.stride + column
        total = fma(tile.supports[at] - below, where(tile.spare[at] < whole, tile.spare[at] * scale, 1), total)
        below = tile.supports[at]
    return vmin(total, below)


def _fuzzy_kernel(name: str, measure: Any, integrate: Any) -> Kernel:
    def integral(tile: Tile) -> int:
        for i in range(tile.members):
            for j in range(tile.columns):
                tile.spare[i * tile.stride + j] = tile.weights[i]
        sort_columns_with_spare(tile)
        for j in range(tile.columns):
            whole = measure(tile, j)
            if any_lane(whole == 0):  # those present hold no measure, so they count equally
                for k in range(tile.members):
                    at = k * tile.stride + j
                    tile.spare[at] = where(whole > 0, tile.spare[at], k + 1)
                whole = where(whole > 0, whole, vmax(count_present(tile), 1))
            tile.fused[j] = integrate(tile, j, whole)
        return 0

    return kernel(integral, name)


_SUGENO = (
    _fuzzy_kernel("sugeno", _measure_by_densities, _sugeno),
    _fuzzy_kernel("sugeno_on_table", _measure_by_table, _sugeno),
)
_CHOQUET = (
    _fuzzy_kernel("choquet", _measure_by_densities, _choquet),
    _fuzzy_kernel("choquet_on_table", _measure_by_table, _choquet),
)


def _prepare(setting: Setting, measure: Any, kernels: tuple[Kernel, Kernel]) -> Recipe:
    members = setting.members
    check_members(setting, networks.MOST_MEMBERS)
    if not isinstance(measure, FuzzyMeasure):
        if finite_array(measure, "measure").shape != (2**members,):
            raise TypeError(
                "measure must be a FuzzyMeasure; make one with ff.FuzzyMeasure.from_densities, from a value "
                "per member, or ff.FuzzyMeasure.from_table, from a value per subset"
            )
        measure = FuzzyMeasure.from_table(measure)
    if measure.n_members != members:
        raise ValueError(f"the measure is for {measure.n_members} members, but the profiles have {members}")
    pairs = network(members)
    recipe = Recipe(kernels[0], 5 + 4 * pairs[0] / members, indices=pairs, spare_like_supports=True, rescale=False)
    if measure.lam is None:
        return recipe._replace(kernel=kernels[1], weights=2.0 ** np.arange(members), numbers=measure._values)
    check_fits(measure.lam, setting, "the densities' λ")
    return recipe._replace(weights=measure.densities, numbers=np.array([measure.lam]))


def _example(members: int, classes: int, rng: np.random.Generator) -> dict[str, Any]:
    densities = rng.uniform(0.1, 0.5, members) if members > 1 else [1.0]
    return {"measure": FuzzyMeasure.from_densities(densities)}


_ON_A_TABLE = ({"measure": [0, 0.5, 0.5, 1]},)


@declare(lambda setting, measure: _prepare(setting, measure, _SUGENO), _example, _ON_A_TABLE)
def sugeno(
    profiles: Any,
    measure: FuzzyMeasure,
    *,
    normalize: bool = False,
    nan_policy: NanPolicy = "raise",
    member_axis: int | None = None,
    out: np.ndarray | None = None,
    threads: int | None = None,
) -> Any:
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
    return fusion_of("sugeno", (measure,), normalize, nan_policy).apply(profiles, member_axis, out, threads)


@declare(lambda setting, measure: _prepare(setting, measure, _CHOQUET), _example, _ON_A_TABLE)
def choquet(
    profiles: Any,
    measure: FuzzyMeasure,
    *,
    normalize: bool = False,
    nan_policy: NanPolicy = "raise",
    member_axis: int | None = None,
    out: np.ndarray | None = None,
    threads: int | None = None,
) -> Any:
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
    return fusion_of("choquet", (measure,), normalize, nan_policy).apply(profiles, member_axis, out, threads)
