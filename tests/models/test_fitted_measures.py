"""The measures of FuzzyIntegral, against their definitions and a general solver."""

import itertools

import numpy as np
import pytest
from fit_cases import ensemble
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

import fastfusion as ff


def subset_steps(profiles):
    """The Choquet integral's coefficient on each subset: for how long that subset is the α-cut."""
    columns = profiles.swapaxes(1, 2).reshape(-1, profiles.shape[1])
    inside = (np.arange(2 ** columns.shape[1])[:, None] >> np.arange(columns.shape[1]) & 1).astype(bool)
    lowest_in = np.where(inside, columns[:, None], 1).min(axis=2)
    return np.maximum(lowest_in - np.where(inside, 0, columns[:, None]).max(axis=2), 0)


def best_table_for_slope(slope, L, two_additive):
    """The measure that minimises a linear function."""
    unit = np.eye(2**L)
    falls = np.array([unit[A] - unit[A | 1 << i] for A in range(2**L) for i in range(L) if not A >> i & 1])
    equations = [unit[-1], unit[0]]
    for A in range(2**L) if two_additive else ():
        if A.bit_count() > 2:  # its Möbius mass is 0
            equations.append(sum((-1) ** (A ^ B).bit_count() * unit[B] for B in range(2**L) if B & A == B))
    return linprog(slope, falls, np.zeros(len(falls)), equations, np.eye(len(equations))[0]).x


def test_the_densities_are_the_accuracies():
    profiles, y = ensemble()
    accuracies = (profiles.argmax(axis=2) == y[:, None]).mean(axis=0)
    measure = ff.FuzzyIntegral().fit(profiles, y).measure_
    assert_allclose(measure.densities, accuracies)
    assert_allclose(np.prod(1 + measure.lam * accuracies), 1 + measure.lam)
    for total in (1e-3, 0.5, 1, 2):
        measure = ff.FuzzyIntegral(density_sum=total).fit(profiles, y).measure_
        assert_allclose(measure.densities, accuracies * total / accuracies.sum())
        assert np.sign(round(measure.lam, 9)) == np.sign(1 - total)


def test_the_only_member_that_is_ever_right_is_worth_everything():
    profiles, y = ensemble(L=2)
    profiles[:, 0] = np.eye(3)[(y + 1) % 3]
    assert_array_equal(ff.FuzzyIntegral().fit(profiles, y).measure_.table(), [0, 0, 1, 1])


@pytest.mark.parametrize(
    ("integral", "measure", "rule"),
    [
        (None, "lambda", ff.sugeno),
        (None, "2-additive", ff.choquet),
        (None, "full", ff.choquet),
        ("choquet", "lambda", ff.choquet),
        ("sugeno", "full", ff.sugeno),
    ],
)
def test_which_integral_is_taken(integral, measure, rule):
    profiles, y = ensemble()
    model = ff.FuzzyIntegral(integral, measure).fit(profiles, y)
    assert_array_equal(model.supports(profiles), rule(profiles, model.measure_))


@pytest.mark.parametrize("measure", ["2-additive", "full"])
@pytest.mark.parametrize(
    ("n", "L", "decimals", "spread"),
    [(200, 2, 16, 1), (200, 4, 16, 1), (200, 5, 1, 1), (6, 5, 16, 1), (60, 7, 16, 1), (200, 5, 16, 1e-4)],
)
def test_no_monotone_measure_has_a_lower_squared_error(measure, n, L, decimals, spread):
    profiles, y = ensemble(n, L)
    profiles = spread * profiles + (1 - spread) * profiles.mean(axis=1, keepdims=True)
    profiles, given = profiles.round(decimals), np.random.default_rng(0).random(n)
    fitted = ff.FuzzyIntegral(measure=measure).fit(profiles, y, given).measure_
    steps, table = subset_steps(profiles), fitted.table()
    slope = 2 * steps.T @ ((steps @ table - np.eye(3)[y].ravel()) * given.repeat(3)) / given.sum()
    # The error is convex, so its tangent plane bounds what any other measure could gain.
    assert abs(slope @ (table - best_table_for_slope(slope, L, measure == "2-additive"))) < 1e-6 * spread
    if measure == "2-additive":
        assert_allclose(fitted.mobius()[[A.bit_count() > 2 for A in range(2**L)]], 0, atol=1e-12)


@pytest.mark.parametrize("measure", ["2-additive", "full"])
@pytest.mark.parametrize(("extreme", "table"), [(0, [0, 0, 0, 1]), (1, [0, 1, 1, 1])])
def test_the_minimum_and_the_maximum_are_learned(measure, extreme, table):
    y = np.arange(40) % 2
    profiles = np.eye(2)[y][:, None].repeat(2, axis=1)
    profiles[np.arange(40), np.arange(40) // 2 % 2] = 1 - extreme  # one member or the other says nothing
    assert_allclose(ff.FuzzyIntegral(measure=measure).fit(profiles, y).measure_.table(), table, atol=1e-6)


@pytest.mark.parametrize("measure", ["2-additive", "full"])
def test_duplicates_are_worth_the_same_and_a_perfect_member_everything(measure):
    profiles, y = ensemble(L=3)
    shares = ff.FuzzyIntegral(measure=measure).fit(profiles[:, [0, 1, 2, 1]], y).measure_.shapley()
    assert shares[1] > 0.01
    assert_allclose(shares[1], shares[3], atol=1e-5)
    profiles[:, 2] = np.eye(3)[y]
    assert_allclose(ff.FuzzyIntegral(measure=measure).fit(profiles, y).supports(profiles), np.eye(3)[y], atol=1e-6)


def test_each_richer_measure_fits_at_least_as_well():
    profiles, y = ensemble(L=5)
    models = [ff.FuzzyIntegral("choquet", density_sum=1), *(ff.FuzzyIntegral(None, m) for m in ("2-additive", "full"))]
    errors = [np.mean((model.fit(profiles, y).supports(profiles) - np.eye(3)[y]) ** 2) for model in models]
    assert all(richer < plainer for plainer, richer in itertools.pairwise(errors))


def test_a_two_additive_measure_on_fifteen_members():
    profiles, y = ensemble(3000, 15)  # several blocks
    fuzzy, linear = ff.FuzzyIntegral(measure="2-additive"), ff.WeightedAverage(nonnegative=True)
    errors = [np.mean((model.fit(profiles, y).supports(profiles) - np.eye(3)[y]) ** 2) for model in (fuzzy, linear)]
    assert errors[0] < errors[1]
