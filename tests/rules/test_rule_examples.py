"""Worked examples with known values, on the kernels and on the reference."""

import exact_rules
import numpy as np
import pytest
from awkward_arrays import DTYPES
from numpy.testing import assert_allclose, assert_array_equal
from rule_accuracy import TOLERANCE

import fastfusion as ff

NAN = np.nan
FUZZY_TABLE = [0, 0.3, 0.1, 0.4, 0.4, 0.5, 0.8, 1]
TEMPLATES = np.array([[[0.6, 0.4], [0.8, 0.2], [0.5, 0.5]], [[0.3, 0.7], [0.4, 0.6], [0.1, 0.9]]])
PROFILE = [[0.3, 0.7], [0.6, 0.4], [0.5, 0.5]]


class Side:
    """The kernels or the reference, at one precision. A flat list is one column."""

    def __init__(self, module, dtype):
        self.module, self.dtype = module, np.dtype(dtype)

    def fuse(self, name, profile, *arguments, **keywords):
        d = np.array(profile, self.dtype)
        result = getattr(self.module, name)(d.reshape(len(d), -1), *arguments, member_axis=-2, **keywords)
        assert result.dtype == self.dtype
        return result

    def check(self, right, name, profile, *arguments, decimals=None, **keywords):
        tolerance = {"rtol": TOLERANCE[self.dtype]} if decimals is None else {"atol": 0.51 * 10**-decimals}
        assert_allclose(self.fuse(name, profile, *arguments, **keywords), right, **tolerance)

    def omit(self, right, name, profile, *arguments, **keywords):
        self.check(right, name, profile, *arguments, nan_policy="omit", **keywords)


@pytest.fixture(
    params=[(module, dtype) for module in (ff, ff.reference) for dtype in DTYPES],
    ids=lambda param: f"{param[0].__name__}-{param[1].__name__}",
)
def side(request):
    return Side(*request.param)


def test_jury(side):
    column = [0.6, 0.7, 0.2, 0.6, 0.6]
    side.check(0.6, "owa", column, [0, 1 / 3, 1 / 3, 1 / 3, 0])
    side.check(0.6, "trimmed_mean", column)


def test_column_rules(side):
    column = [0.1, 0.8, 0.4, 0.2]
    side.check(0.375, "mean", column)
    side.check(0.1, "minimum", column)
    side.check(0.8, "maximum", column)
    side.check(0.3, "median", column)
    side.check(0.0064, "product", column, normalize=False)
    side.check(0.0064**0.25, "geometric_mean", column)
    side.check(4 / 18.75, "harmonic_mean", column)
    side.check(0.7, "owa", column, [3, 1, 0, 0])


def test_a_fraction_of_the_members_is_counted_as_written(side):
    squares = np.linspace(0, 1, 100) ** 2
    side.check(squares[29:71].mean(), "trimmed_mean", squares, 0.29)
    side.check(0.2, "trimmed_mean", [0.1, 0.2, 0.9], 1 / 3)


def test_fuzzy_integrals(side):
    measure = ff.FuzzyMeasure.from_table(FUZZY_TABLE)
    side.check(0.5, "sugeno", [0.1, 0.7, 0.5], measure)
    side.check(0.44, "choquet", [0.1, 0.7, 0.5], measure)


def test_templates(side):
    side.check([0.9567, 0.9333], "decision_templates", PROFILE, TEMPLATES, decimals=4)
    side.check([0.5, 0.5333], "decision_templates", PROFILE, TEMPLATES, metric="symmetric", decimals=4)
    side.check([5 / 6, 0.8], "decision_templates", PROFILE, TEMPLATES, metric="minkowski")
    # The squared distances are .26 and .4, and the covariance doubles them.
    right = [1 / (1 + 0.52 / 6), 1 / (1 + 0.8 / 6)]
    side.check(right, "decision_templates", PROFILE, TEMPLATES, metric="mahalanobis", covariance=np.eye(6) / 2)


def test_dempster_shafer(side):
    side.check([0.5558, 0.4442], "dempster_shafer", PROFILE, TEMPLATES, decimals=4)
    # With one member the result is its beliefs, normalised.
    for i, beliefs in enumerate(np.array([[0.2799, 0.3898], [0.3333, 0.3333], [0.4289, 0.2462]])):
        side.check(beliefs / beliefs.sum(), "dempster_shafer", PROFILE[i : i + 1], TEMPLATES[:, [i]], decimals=3)


def test_the_steps_of_dempster_shafer():
    d = dict(enumerate(exact_rules.exact(PROFILE)))
    phi = np.array([exact_rules.proximities(d, TEMPLATES, i) for i in d], float).T
    b = np.array([exact_rules.beliefs(d, TEMPLATES, i) for i in d], float).T
    assert_allclose(phi[0], [0.4587, 0.5, 0.5690], atol=5e-5)
    assert_allclose(b, [[0.2799, 0.3333, 0.4289], [0.3898, 0.3333, 0.2462]], atol=5e-5)


def test_dempster_shafer_does_not_underflow(side):
    templates = np.repeat(TEMPLATES[:, 1:2], 3000, axis=1)
    side.check([0.5, 0.5], "dempster_shafer", PROFILE[1:2] * 3000, templates, decimals=3)


def test_identical_members(side):
    templates = np.array([[[0.55, 0.45]] * 3, [[0.2, 0.8]] * 3])
    d = [[0.4, 0.6]] * 3
    for name in ("decision_templates", "dempster_shafer"):
        assert side.fuse(name, d, templates).argmax() == 0
    for name in ("mean", "minimum", "maximum", "median", "trimmed_mean", "product", "majority_vote"):
        assert side.fuse(name, d).argmax() == 1


def test_long_product(side):
    d = [[0.999, 0.001]] * 300 + [[0.001, 0.999]] * 301
    side.check([0.001, 0.999], "product", d)
    side.check([0.001, 0.999], "grouped_product", d, np.arange(601))
    # The promised relative error is for up to 100 members, and a sum of 601 logarithms is just past it.
    side.check([0.001, 0.999], "log_pool", d, np.ones(601), decimals=7 if side.dtype == np.float32 else 13)


def test_veto(side):
    d = [[0.01, 0.99]] * 4 + [[1, 0]]
    assert_array_equal(side.fuse("product", d), [1, 0])
    assert side.fuse("product", d, floor=1e-6).argmax() == 1


def test_total_conflict(side):
    side.check([0.5, 0.5], "product", [[1, 0], [0, 1]])
    side.check([0, 0], "product", [[1, 0], [0, 1]], normalize=False)
    d = [[0, 0.8, 0.2], [0.4, 0.6, 0], [0.9, 0, 0]]
    side.check([3 / 7, 4 / 7, 0], "product", d, normalize=True)
    side.check([3 / 7, 4 / 7, 0], "grouped_product", d, [0, 1, 2], normalize=True)
    side.check([0.25, 0.75], "grouped_product", [[0, 0.6], [0, 0.6], [0.2, 0]], [0, 0, 1], normalize=True)
    side.check([3 / 19, 16 / 19, 0], "product", d, priors=[0.5, 0.25, 0.25], normalize=True)


def test_priors_are_raised_to_one_minus_the_count(side):
    d = [[0.5, 0.5], [0.2, 0.8], [0.4, 0.6]]
    side.check([0.04 * 16, 0.24 * 16 / 9], "product", d, priors=[0.25, 0.75], normalize=False)
    side.omit([0.1 * 4, 0.4 * 4 / 3], "product", [*d[:2], [NAN, 0.6]], priors=[0.25, 0.75], normalize=False)


def test_grouped_product_floors_each_groups_mean(side):
    side.check(0.1 * 0.5, "grouped_product", [0, 0.5, 0.2], [4, 9, 4], floor=0.05, normalize=False)
    side.check(0.3 * 0.5, "grouped_product", [0, 0.5, 0.2], [4, 9, 4], floor=0.3, normalize=False)


def test_log_pool(side):
    side.check([0.25, 0.75], "log_pool", [[0.1, 0.9], [0.5, 0.5]], [0.5, 2])
    side.check([0.5, 0.5], "log_pool", [[0.1, 0.9]], [0.5], bias=[np.log(3), 0])
    side.check([1 / 1001, 1000 / 1001], "log_pool", [[0, 1]], [0.5])


def test_votes(side):
    d = [[0.5, 0.3, 0.2], [0.2, 0.4, 0.4]]
    side.check([0.5, 0.25, 0.25], "majority_vote", d)
    side.check([0.75, 0.125, 0.125], "majority_vote", d, weights=[3, 1])
    side.check([0.5, 0.625, 0.375], "borda", d)
    side.check(1, "borda", [0.3, 0.0])


def test_weighted_averages(side):
    d = [[0.6, 0.4], [0.2, 0.8]]
    side.check([0.5, 0.5], "weighted_average", d, [3, 1])
    side.check([0.8, 0.2], "weighted_average", d, [3, -1])
    side.check([2.0, 0.4], "weighted_average", d, [[3, 1], [1, 0]])
    side.check([0.8, 1.2], "weighted_average", d, [[[0, 2], [0, 0]], [[0, 0], [1, 0]]])


def test_tiny_alpha(side):
    for alpha in (1e-16, -1e-16, 1e-60, 1e-300):
        side.check(0.4, "generalized_mean", [0.2, 0.8], alpha)


def test_large_alpha(side):
    side.check(1e-5 * 2**0.01, "generalized_mean", [1e-5, 0.5], -100)
    assert pytest.approx(1.00695555e-5) == 1e-5 * 2**0.01
    side.check(0.5, "generalized_mean", [1e-5, 0.5], 1e300)
    side.check(1e-5, "generalized_mean", [1e-5, 0.5], -1e300)


def test_a_zero_vetoes_unless_its_weight_is_zero(side):
    side.check(0.6, "geometric_mean", [0.6, 0], weights=[1, 0])
    for alpha in (0, -1e-9, -0.25, -0.5, -0.9, -1, -100, -np.inf):
        side.check(0.6, "generalized_mean", [0.6, 0], alpha, weights=[1, 0])
        side.check(0, "generalized_mean", [0.6, 0], alpha)


def test_a_power_mean_with_every_class_vetoed_is_normalised_to_uniform(side):
    for alpha in (0, -1e-9, -0.1, -1, -100):
        side.check([0.5, 0.5], "generalized_mean", [[0, 0.9], [0, 0.9], [0.9, 0]], alpha, normalize=True)


def test_a_group_of_denormals_is_no_veto(side):
    step = float(np.finfo(side.dtype).smallest_subnormal)
    side.check([0.25, 0.75], "grouped_product", [[step, 3 * step], [0, 0]], [0, 0], normalize=True)


def test_normalising(side):
    side.check([0.25, 0.75], "minimum", [[0.1, 0.9], [0.7, 0.3]], normalize=True)
    side.check([0.5, 0.5], "minimum", [[1, 0], [0, 1]], normalize=True)
    side.check([0, 1], "weighted_average", [[0.1, 0.9], [0.7, 0.3]], [2, -1], normalize=True)
    step = float(np.finfo(side.dtype).smallest_subnormal)
    side.check([0.25, 0.75], "maximum", [[step, 3 * step]], normalize=True)


def test_a_power_mean_does_not_underflow_on_its_way_to_being_normalised(side):
    # A zero scales its class by 2^(-1/alpha), which no float holds; but both classes have one.
    for alpha in (2e-3, 1e-4):
        side.check([0.25, 0.75], "generalized_mean", [[0.2, 0], [0, 0.6]], alpha, normalize=True)
    for alpha in (1e-3, 1e-9, 1e-16):
        side.check([0, 1], "generalized_mean", [[0, 0.1], [0, 0.1], [0.9, 0]], alpha, normalize=True, decimals=30)


def test_rounding_slack_is_clipped(side):
    assert_array_equal(side.fuse("mean", [[1 + 5e-7, -5e-7]]), [1, 0])
    side.check([0.5, 0.5], "majority_vote", [[1 + 5e-7, 1]])


def test_absent_member_of_a_trimmed_mean(side):
    rng = np.random.default_rng(0)
    for _ in range(20):
        side.omit(0.25, "trimmed_mean", rng.permutation([0.1, 0.2, 0.3, 0.4, NAN]), 1)
    side.omit(0.3, "trimmed_mean", [0.1, NAN, NAN, 0.5, NAN], 2)
    side.omit(0.3, "trimmed_mean", [0.0, 0.1, 0.2, 0.9, NAN], 0.2)


def test_absent_member_of_a_weighted_rule(side):
    side.omit(0.25, "weighted_average", [0.1, NAN, 0.7], [3, 9, 1])
    side.omit(0.4, "weighted_average", [0.1, NAN, 0.7], [0, 9, 0])
    side.omit(0.4, "geometric_mean", [0.2, NAN, 0.8], weights=[0, 9, 0])
    side.omit(-0.1 + 0.4 + 0.7, "weighted_average", [0.1, NAN, 0.7], [-1, 1, 1])
    side.omit(0.1 + 2 * 0.4, "weighted_average", [0.1, NAN, 0.7], [[1], [2], [0]])
    # Q passes through 0, .6, 1 and 1, so Q(1/2) is .8.
    side.omit(0.8 * 0.7 + 0.2 * 0.1, "owa", [0.1, NAN, 0.7], [0.6, 0.4, 0])
    side.omit([0.25, 0.75], "log_pool", [[0.1, 0.9], [0.9, NAN]], [0.5, 2], rescale=False)
    side.omit([0.25, 0.75], "log_pool", [[0.1, 0.9], [0.9, NAN]], [0.1, 0.4])
    side.omit(0.2 * 0.6, "grouped_product", [0.2, NAN, NAN, 0.6], [0, 0, 1, 2], normalize=False)


def test_absent_member_of_a_fuzzy_integral(side):
    measure = ff.FuzzyMeasure.from_table(FUZZY_TABLE)
    side.omit(0.1 + 0.8 * 0.4 / 0.5, "choquet", [0.1, NAN, 0.9], measure)
    side.omit(0.4 / 0.5, "sugeno", [0.1, NAN, 0.9], measure)
    worthless_pair = ff.FuzzyMeasure.from_densities([0, 0.5, 0.5, 0])
    side.omit(0.55, "choquet", [0.2, NAN, NAN, 0.9], worthless_pair)
    side.omit(0.5, "sugeno", [0.2, NAN, NAN, 0.9], worthless_pair)


def test_absent_member_of_a_template_rule(side):
    d = [PROFILE[0], [NAN, 0.4], PROFILE[2]]
    side.omit([1 - 0.18 / 4, 1 - 0.32 / 4], "decision_templates", d, TEMPLATES)
    side.omit([0.5558, 0.4442], "dempster_shafer", d, TEMPLATES, decimals=4)
    # The absent row becomes [.4, .6].
    right = [1 / (1 + 0.5 / 6), 1 / (1 + 0.32 / 6)]
    side.omit(right, "decision_templates", d, TEMPLATES, metric="mahalanobis", covariance=np.eye(6))


def test_nobody_present(side):
    side.omit([NAN, NAN], "product", [[NAN, 0.5], [0.5, NAN]], normalize=True)


@pytest.mark.parametrize("module", [ff, ff.reference])
def test_one_column(module):
    assert_allclose(module.mean(ff.binary([np.array([0.8]), np.array([[0.4, 0.6]])])), [[0.3, 0.7]])


@pytest.mark.parametrize("module", ["convert", "reference"])
def test_converters(module):
    module = getattr(ff, module)

    def check(got, right):
        assert_allclose(got, [right], atol=5e-7)

    counts = np.array([[6, 3, 1]])
    check(module.leaf_probabilities(counts, "ting_witten"), [0.583333, 0.3125, 0.104167])
    check(module.leaf_probabilities(np.array([[4, 4, 0]]), "ting_witten"), [0.5, 0.5, 0])
    check(module.leaf_probabilities(np.array([[8, 0, 0]]), "ting_witten"), [0.9, 0.05, 0.05])
    check(module.leaf_probabilities(counts, "ml"), [0.6, 0.3, 0.1])
    check(module.leaf_probabilities(counts), [7 / 13, 4 / 13, 2 / 13])
    check(module.leaf_probabilities(counts, "m", priors=[0.5, 0.25, 0.25]), [0.52, 0.26, 0.22])
    check(module.leaf_probabilities(0 * counts, "m", priors=[0.5, 0.25, 0.25]), [0.5, 0.25, 0.25])
    check(module.leaf_probabilities(0 * counts, "ml"), [1 / 3] * 3)
    check(module.softmax(np.array([[2000, 2000 + np.log(9), -np.inf]]), 2.0), [0.25, 0.75, 0])
    check(module.sigmoid(np.array([np.log(9)]), 2.0), [0.25, 0.75])
    labels = np.array([[0, 0, 1]])
    check(module.distance_weighted(np.array([[1.0, 2, 2]]), labels, 3), [0.75, 0.25, 0])
    check(module.distance_weighted(np.array([[0.0, 2, 0]]), labels, 3), [0.5, 0.5, 0])
