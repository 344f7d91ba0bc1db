"""Laws that the kernels obey whatever the values, checked without the reference."""

import numpy as np
import pytest
from awkward_arrays import DTYPES, awkward_profiles, with_absent_members
from numpy.testing import assert_allclose, assert_array_equal
from rule_accuracy import TOLERANCE, allowed_error, assert_within
from rule_variants import ALPHAS, ALWAYS_NORMALISED, NAMES, random_table, variants

import fastfusion as ff

AVERAGES = [
    "choquet",
    "generalized_mean",
    "geometric_mean",
    "harmonic_mean",
    "maximum",
    "mean",
    "median",
    "minimum",
    "owa",
    "sugeno",
    "trimmed_mean",
    "weighted_average",
]
SHAPES = [(2, 2), (7, 10), (20, 3), (5, 40)]

pytestmark = pytest.mark.parametrize("dtype", DTYPES)


def cases(name, dtype, seed):
    rng = np.random.default_rng(seed)
    for L, c in SHAPES:
        profiles = awkward_profiles(rng, L, c, dtype, n=35).clip(0, 1)
        for label, parameters in variants(name, L, c, rng).items():
            yield rng, profiles, parameters, f"{name} [{label}] {profiles.shape}"


def averaging_cases(name, dtype, seed):
    for rng, profiles, parameters, context in cases(name, dtype, seed):
        weights = parameters.get("weights")
        if weights is None or (np.ndim(weights) == 1 and np.min(weights) >= 0):
            yield rng, profiles, parameters, context


def fuse(name, profiles, parameters, **options):
    return getattr(ff, name)(profiles, **parameters, **{"normalize": name in ALWAYS_NORMALISED, **options})


def assert_alike(got, right, context="", name="mean", parameters=None):
    """Two results that each have the promised accuracy."""
    allowed = 2 * allowed_error(name, parameters, got.dtype, right.astype(float))
    assert_within(got, right.astype(float), allowed, context)


def assert_at_most(low, high, context):
    slack = 2 * TOLERANCE[low.dtype] * high + np.finfo(low.dtype).tiny
    assert (low <= high + slack).all(), context


@pytest.mark.parametrize("name", AVERAGES)
def test_unanimous_members_are_returned_unchanged(name, dtype):
    for _, profiles, parameters, context in averaging_cases(name, dtype, 0):
        unanimous = np.repeat(profiles[:, :1], profiles.shape[1], axis=1)
        assert_alike(fuse(name, unanimous, parameters), profiles[:, 0], context)


@pytest.mark.parametrize("name", AVERAGES)
def test_an_average_lies_between_the_extremes(name, dtype):
    for _, profiles, parameters, context in averaging_cases(name, dtype, 1):
        fused = fuse(name, profiles, parameters)
        assert_at_most(profiles.min(axis=1), fused, context)
        assert_at_most(fused, profiles.max(axis=1), context)


@pytest.mark.parametrize("name", [*AVERAGES, "borda", "majority_vote"])
def test_supports_can_be_fused_again(name, dtype):
    for _, profiles, parameters, context in averaging_cases(name, dtype, 1):
        fused = fuse(name, profiles, parameters)
        assert fused.min() >= 0 and fused.max() <= 1 + 1e-6, context


@pytest.mark.parametrize("name", [*AVERAGES, "product", "grouped_product"])
def test_more_support_never_lowers_the_result(name, dtype):
    for rng, profiles, parameters, context in averaging_cases(name, dtype, 2):
        raised = np.where(rng.random(profiles.shape) < 0.3, np.sqrt(profiles), profiles)
        assert_at_most(fuse(name, profiles, parameters), fuse(name, raised, parameters), context)


def test_optimism_grows_with_alpha(dtype):
    profiles = awkward_profiles(np.random.default_rng(3), 6, 4, dtype)
    means = np.array([ff.generalized_mean(profiles, alpha) for alpha in sorted(ALPHAS)])
    assert_at_most(means[:-1], means[1:], "alpha")


@pytest.mark.parametrize("name", NAMES)
def test_normalised_supports_are_a_distribution(name, dtype):
    for _, profiles, parameters, context in cases(name, dtype, 4):
        fused = fuse(name, profiles, parameters, normalize=True)
        assert fused.min() >= 0 and fused.max() <= 1, context
        assert_allclose(fused.sum(axis=1, dtype=float), 1, rtol=TOLERANCE[fused.dtype], err_msg=context)


def rearranged(name, parameters, members, classes):
    """The parameters that mean the same once the members and classes are put in these orders."""
    moved = dict(parameters)
    for key, value in parameters.items():
        if value is None or np.isscalar(value) or name == "owa":
            continue
        if key == "measure" and value.densities is not None:
            moved[key] = ff.FuzzyMeasure.from_densities(value.densities[members])
        elif key == "measure":
            bits = np.arange(2 ** len(members))[:, None] >> np.arange(len(members)) & 1
            moved[key] = ff.FuzzyMeasure.from_table(value.table()[bits @ (1 << members)])
        else:
            cells = (members[:, None] * len(classes) + classes).ravel()
            axes = {
                "weights": [members, classes, classes][: np.ndim(value)],
                "groups": [members],
                "priors": [classes],
                "bias": [classes],
                "templates": [classes, members, classes],
                "covariance": [cells, cells],
            }[key]
            moved[key] = np.asarray(value)[np.ix_(*axes)]
    return moved


@pytest.mark.parametrize("name", NAMES)
def test_the_order_of_members_and_classes_does_not_matter(name, dtype):
    for rng, profiles, parameters, context in cases(name, dtype, 5):
        members, classes = rng.permutation(profiles.shape[1]), rng.permutation(profiles.shape[2])
        moved = fuse(name, profiles[:, members][:, :, classes], rearranged(name, parameters, members, classes))
        assert_alike(moved, fuse(name, profiles, parameters)[:, classes], context, name, parameters)


@pytest.mark.parametrize("name", NAMES)
def test_omit_changes_nothing_when_everybody_is_present(name, dtype):
    for _, profiles, parameters, context in cases(name, dtype, 6):
        omitting = fuse(name, profiles, parameters, nan_policy="omit")
        assert_alike(omitting, fuse(name, profiles, parameters), context, name, parameters)


@pytest.mark.parametrize("name", NAMES)
def test_the_rest_of_an_absent_row_is_ignored(name, dtype):
    for rng, profiles, parameters, context in cases(name, dtype, 7):
        holed = with_absent_members(rng, profiles)
        blank = np.where(np.isnan(holed).any(axis=2, keepdims=True), dtype(np.nan), holed)
        partly, wholly = (fuse(name, d, parameters, nan_policy="omit") for d in (holed, blank))
        assert_array_equal(partly, wholly, context)
        assert_array_equal(np.isnan(partly).all(axis=1), np.isnan(blank).all(axis=(1, 2)), context)


@pytest.mark.parametrize("L", [3, 4, 9, 32])
def test_special_cases_of_owa_and_the_generalized_mean(L, dtype):
    d = awkward_profiles(np.random.default_rng(8), L, 3, dtype)
    rank = np.eye(L)
    assert_alike(ff.owa(d, rank[0]), ff.maximum(d))
    assert_alike(ff.owa(d, rank[-1]), ff.minimum(d))
    assert_alike(ff.owa(d, np.ones(L)), ff.mean(d))
    assert_alike(ff.owa(d, rank[L // 2] + rank[(L - 1) // 2]), ff.median(d))
    assert_alike(ff.owa(d, 1 - rank[0] - rank[-1]), ff.trimmed_mean(d))
    rules = {-np.inf: ff.minimum, -1: ff.harmonic_mean, 0: ff.geometric_mean, 1: ff.mean, np.inf: ff.maximum}
    for alpha, rule in rules.items():
        assert_alike(ff.generalized_mean(d, alpha), rule(d), f"{alpha=}")


@pytest.mark.parametrize("L", [3, 5, 9])
def test_special_cases_of_the_fuzzy_integrals(L, dtype):
    rng = np.random.default_rng(9)
    d = awkward_profiles(rng, L, 3, dtype)
    w = rng.dirichlet(np.ones(L))
    sizes = np.array([subset.bit_count() for subset in range(2**L)])
    table = ff.FuzzyMeasure.from_table
    assert_alike(ff.choquet(d, ff.FuzzyMeasure.from_densities(w)), ff.weighted_average(d, w))
    assert_alike(ff.choquet(d, table(np.append(0, np.cumsum(w) / np.cumsum(w)[-1])[sizes])), ff.owa(d, w))
    by_lambda = ff.FuzzyMeasure.from_densities(rng.uniform(0.2, 0.9, L))
    for integral in (ff.sugeno, ff.choquet):
        assert_alike(integral(d, table(1.0 * (sizes > 0))), ff.maximum(d))
        assert_alike(integral(d, table(1.0 * (sizes == L))), ff.minimum(d))
        assert_alike(integral(d, table(1.0 * (sizes > L // 2))), ff.median(d))
        assert_alike(integral(d, table(by_lambda.table())), integral(d, by_lambda))


@pytest.mark.parametrize("integral", [ff.sugeno, ff.choquet])
def test_the_integral_of_a_subsets_indicator_is_its_worth(integral, dtype):
    table = random_table(np.random.default_rng(10), 8)
    indicators = (np.arange(256)[:, None, None] >> np.arange(8)[:, None] & 1).astype(dtype)
    assert_alike(integral(indicators, ff.FuzzyMeasure.from_table(table)), table[:, None])


def test_special_cases_of_the_products(dtype):
    d = awkward_profiles(np.random.default_rng(11), 6, 4, dtype)
    assert_alike(ff.grouped_product(d, range(6), normalize=True), ff.product(d, normalize=True))
    assert_alike(ff.grouped_product(d, [0] * 6, normalize=False), ff.mean(d))
    assert_alike(ff.log_pool(d, np.ones(6)), ff.product(d, floor=1e-6, normalize=True))
