"""FuzzyMeasure against its definitions, by brute force."""

import math
import pickle
from decimal import Decimal, localcontext
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from rule_variants import random_table

import fastfusion as ff
from fastfusion import FuzzyMeasure


def exact_lambda(densities):
    """Bisection on (Π(1 + λ g) − 1 − λ) / λ, which rises through its only root."""
    with localcontext() as context:
        context.prec = 80
        g = [Decimal(float(density)) for density in densities]

        def excess(lam):
            return (math.prod(1 + lam * density for density in g) - 1 - lam) / lam

        if sum(g) == 1:
            return 0.0
        low, high = (Decimal(-1), Decimal(0)) if sum(g) > 1 else (Decimal(0), Decimal(1))
        while high and excess(high) < 0:
            low, high = high, 2 * high
        for _ in range(150):
            middle = (low + high) / 2
            low, high = (middle, high) if excess(middle) < 0 else (low, middle)
        return float(low)


def awkward_densities(rng, L):
    share = rng.dirichlet(np.ones(L))
    yield rng.uniform(0.7, 0.99, L)
    yield rng.random(L)
    yield np.append([0.3, 0.4], np.zeros(L - 2))
    yield np.append(rng.random(L - 1), 1)
    for total in (1e-12, 1e-3, 0.5, 1 - 1e-9, 1, 1 + 1e-9):
        yield total * share


def subsets(members):
    return [set(chosen) for size in range(len(members) + 1) for chosen in combinations(members, size)]


def measures(rng):
    """Yield the member count, a measure, and that measure as a function of a set."""
    for L in (2, 3, 6):
        for measure in [
            FuzzyMeasure.from_table(random_table(rng, L)),
            *map(FuzzyMeasure.from_densities, awkward_densities(rng, L)),
        ]:
            yield L, measure, lambda members, table=measure.table(): table[sum(2**i for i in members)]  # noqa: B008


@pytest.mark.parametrize(
    ("densities", "lam", "decimals"),
    [
        ([0.2, 0.3], 8.333333, 6),
        ([0.6, 0.7], -0.714286, 6),
        ([0.5, 0.5], 0, 15),
        ([0.1, 0.2, 0.3], 3.109100, 6),
        ([0.81, 0.95, 0.95, 0.82], -0.99991416, 8),
        ([1, 0.5], -1, 15),
    ],
)
def test_known_roots(densities, lam, decimals):
    assert FuzzyMeasure.from_densities(densities).lam == pytest.approx(lam, abs=0.51 * 10**-decimals)


@pytest.mark.slow
def test_root_is_accurate():
    rng = np.random.default_rng(0)
    for L in (2, 3, 7, 30, 200):
        for densities in awkward_densities(rng, L):
            lam = FuzzyMeasure.from_densities(densities).lam
            assert lam >= -1
            # Near 0 the root is as uncertain as the densities' sum, which matters only as λ·g·g.
            slack = 1e-15 / (densities @ (densities.sum() - densities))
            near_zero = abs(densities.sum() - 1) < 1e-6
            assert lam == pytest.approx(exact_lambda(densities), rel=1e-12, abs=slack * near_zero), densities


def test_table_matches_the_closed_form():
    rng = np.random.default_rng(1)
    for L in (2, 3, 9):
        bits = np.arange(2**L)[:, None] >> np.arange(L) & 1
        for g in awkward_densities(rng, L):
            lam, table = exact_lambda(g), FuzzyMeasure.from_densities(g).table()
            with np.errstate(divide="ignore"):
                right = np.expm1(np.log1p(lam * g * bits).sum(axis=1)) / lam if lam else bits @ g
            assert_allclose(table, right, rtol=1e-11)
            assert (table[0], table[-1]) == (0, 1)
            assert_allclose(FuzzyMeasure.from_table(table).table(), table, rtol=1e-14)


def test_a_large_table():
    rng = np.random.default_rng(2)
    g = rng.uniform(0.01, 0.2, 20)
    measure, picks = FuzzyMeasure.from_densities(g), rng.integers(2**20, size=5000)
    right = (np.prod(1 + measure.lam * g * (picks[:, None] >> np.arange(20) & 1), axis=1) - 1) / measure.lam
    assert_allclose(measure.table()[picks], right, rtol=1e-11)
    with pytest.raises(ValueError, match="24"):
        FuzzyMeasure.from_densities(np.full(25, 0.9)).table()


def test_mobius_transform():
    for L, measure, g in measures(np.random.default_rng(3)):
        right = np.zeros(2**L)
        for A in subsets(range(L)):
            right[sum(2**i for i in A)] = sum((-1) ** len(A - B) * g(B) for B in subsets(A))
        assert_allclose(measure.mobius(), right, atol=1e-11)


def test_shapley_values():
    for L, measure, g in measures(np.random.default_rng(4)):
        right = [
            sum((g(A | {i}) - g(A)) / (L * math.comb(L - 1, len(A))) for A in subsets(set(range(L)) - {i}))
            for i in range(L)
        ]
        assert_allclose(measure.shapley(), right, atol=1e-11)


def test_interaction_indices():
    for L, measure, g in measures(np.random.default_rng(5)):
        interaction = measure.interaction()
        assert_allclose(interaction, interaction.T, atol=1e-14)
        for i, j in combinations(range(L), 2):
            right = sum(
                (g(A | {i, j}) - g(A | {i}) - g(A | {j}) + g(A)) / ((L - 1) * math.comb(L - 2, len(A)))
                for A in subsets(set(range(L)) - {i, j})
            )
            assert interaction[i, j] == pytest.approx(right, abs=1e-11)


def test_a_single_member():
    for measure in (FuzzyMeasure.from_densities([1]), FuzzyMeasure.from_table([0, 1])):
        assert_array_equal(measure.table(), [0, 1])
        assert_allclose(measure.shapley(), [1])


def test_a_measure_keeps_its_own_copy_and_pickles():
    profile = np.array([[0.1], [0.7]])
    for build, values in [
        (FuzzyMeasure.from_densities, [0.2, 0.3]),
        (FuzzyMeasure.from_table, [0, 0.2, 0.3, 1]),
    ]:
        given = np.array(values)
        measure = build(given)
        given[1] = 0.1
        assert_allclose(ff.choquet(profile, measure), [0.28])
        assert_allclose(ff.choquet(profile, pickle.loads(pickle.dumps(measure))), [0.28])


@pytest.mark.parametrize(
    "densities", [[], [0.5], [0, 0], [0.5, 0], [0.5, 1.5], [0.5, 0.6, -0.1], [0.5, np.nan], [[0.2, 0.3]]]
)
def test_densities_that_admit_no_measure_are_refused(densities):
    with pytest.raises(ValueError, match=r"(?i)densit"):
        FuzzyMeasure.from_densities(densities)


@pytest.mark.parametrize(
    "table",
    [[], [1], [0, 0.5, 1], [0.1, 0.2, 0.3, 1], [0, 0.2, 0.3, 0.9], [0, np.nan, 0.3, 1], [0, -0.1, 0.3, 1]],
)
def test_tables_that_are_no_measure_are_refused(table):
    with pytest.raises(ValueError):
        FuzzyMeasure.from_table(table)


def test_every_breach_of_monotonicity_is_found():
    sound = np.array([subset.bit_count() / 4 for subset in range(16)])
    for subset in range(1, 15):
        for member in range(4):
            if not subset >> member & 1:
                table = sound.copy()
                table[subset] = table[subset | 1 << member] + 0.01
                with pytest.raises(ValueError, match=r"monoton|\[0, 1\]"):
                    FuzzyMeasure.from_table(table)


@pytest.mark.parametrize("module", [ff, ff.reference], ids=["kernel", "twin"])
@pytest.mark.parametrize("hold", [dict, pd.Series])
def test_named_densities_meet_the_members_of_those_names(module, hold):
    measure = pickle.loads(pickle.dumps(ff.FuzzyMeasure.from_densities(hold({"good": 0.9, "bad": 0.1}))))
    members = {"bad": np.array([[0.2, 0.8]]), "good": np.array([[0.9, 0.1]])}
    assert measure.member_names == ["good", "bad"]
    assert_allclose(module.choquet(members, measure), [[0.83, 0.17]])
    assert_allclose(module.choquet([members["good"], members["bad"]], measure), [[0.83, 0.17]])
    with pytest.raises(ValueError, match="worse"):
        module.choquet({"worse": members["bad"], "good": members["good"]}, measure)


@pytest.mark.parametrize("rule", [ff.sugeno, ff.choquet])
@pytest.mark.parametrize("densities", [[0.3, 0.6, 0.5], [0.1, 0.2, 0.1], [0, 1, 0], [1, 0.5, 0.5]])
def test_a_member_left_out_of_a_dict_is_absent_under_a_named_measure(rule, densities):
    a, c = np.random.default_rng(0).dirichlet(np.ones(3), (2, 9))
    measure = ff.FuzzyMeasure.from_densities(dict(zip("abc", densities, strict=True)))
    assert_allclose(rule({"c": c, "a": a}, measure, nan_policy="omit"), rule([a, None, c], measure, nan_policy="omit"))


def test_a_series_that_only_counts_its_rows_has_no_names():
    assert ff.FuzzyMeasure.from_densities(pd.Series([0.9, 0.1])).member_names is None
