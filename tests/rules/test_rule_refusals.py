"""Bad input is refused with its cause and its mend, and misleading defaults warn."""

import tracemalloc
import warnings

import numpy as np
import pytest
from awkward_arrays import DTYPES
from numpy.testing import assert_allclose, assert_array_equal
from rule_variants import ALWAYS_NORMALISED, NAMES, NORMALISED_BY_DEFAULT, random_templates, variants

import fastfusion as ff

L, C = 4, 3
REFUSED = (ValueError, TypeError)
TEMPLATES = random_templates(np.random.default_rng(0), L, C)

on_both_sides = pytest.mark.parametrize("side", [ff, ff.reference], ids=["kernel", "reference"])


def good(n=20, members=L, classes=C, dtype=np.float64):
    return np.random.default_rng(0).dirichlet(np.ones(classes), (n, members)).astype(dtype)


def example(name, members=L, classes=C):
    return ff.rules.RULES[name].example(members, classes, np.random.default_rng(0))


@pytest.fixture(autouse=True)
def warnings_are_errors():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


@on_both_sides
@pytest.mark.parametrize("name", NAMES)
def test_a_bad_value_is_named_by_every_rule(side, name):
    # Members with no weight, and values that are trimmed away, are checked like the rest.
    rng = np.random.default_rng(1)
    values = [(np.nan, "nan_policy"), (1.5, "softmax|percent"), (-0.25, "softmax"), (np.inf, "inf")]
    for dtype in DTYPES:
        for parameters in variants(name, L, C, rng).values():
            for value, mend in values:
                profiles, where = good(dtype=dtype), rng.integers([20, L, C])
                profiles[tuple(where)] = value
                with pytest.raises(ValueError, match=mend) as caught:
                    getattr(side, name)(profiles, **parameters)
                for word, index in zip(("sample", "member", "class"), where, strict=True):
                    assert f"{word} {index}" in str(caught.value)
                assert str(value) in str(caught.value).lower()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 2, 2), (19, 3, 5), (3, 2, 35)])
def test_a_bad_value_is_found_in_every_place(shape, dtype):
    templates = random_templates(np.random.default_rng(0), *shape[1:])
    for where in np.ndindex(shape):
        for value, policy in [(np.nan, "raise"), (1 + 3e-6, "raise"), (-3e-6, "omit"), (-np.inf, "omit")]:
            profiles = good(*shape, dtype)
            profiles[where] = value
            with pytest.raises(ValueError, match=rf"sample {where[0]}\b"):
                ff.minimum(profiles, nan_policy=policy)
            with pytest.raises(ValueError, match=rf"sample {where[0]}\b"):
                ff.decision_templates(profiles, templates, nan_policy=policy)


def test_a_bad_value_deep_in_a_large_batch_is_named():
    profiles = np.full((300_000, L, C), 0.25, np.float32)
    profiles[299_999, 2, 1] = profiles[234_567, 3, 2] = np.nan
    for form in (profiles, profiles.astype(np.float16), list(profiles.swapaxes(0, 1))):
        for threads in (1, 2):
            with pytest.raises(ValueError, match=r"sample 234,?567\b"):
                ff.median(form, threads=threads)


@on_both_sides
def test_a_masked_value_counts_as_nan(side):
    profiles = np.ma.array(good())
    profiles[5, 1, 2] = np.ma.masked
    for form in (profiles, list(profiles.swapaxes(0, 1))):
        with pytest.raises(ValueError, match="nan_policy"):
            side.mean(form)
        assert_allclose(side.mean(form, nan_policy="omit")[5], good()[5, [0, 2, 3]].mean(axis=0))


@on_both_sides
def test_ambiguous_lists_are_refused(side):
    with pytest.raises(REFUSED, match=r"(?s)np\.stack.*binary|binary.*np\.stack"):
        side.mean(list(good()[0]))
    with pytest.raises(REFUSED, match="array"):
        side.mean(good().tolist())


@on_both_sides
def test_what_is_no_profile_is_refused(side):
    wrong_shapes = [0.5, np.full(3, 0.5), np.ones((5, 0, 3)), np.ones((5, 3, 0)), [], {}, [[0.5, 0.5], [1.0]]]
    unequal_members = [[np.ones((5, 3)), np.ones(shape)] for shape in [(4, 3), (5, 2), (1, 3), (5, 1, 3)]]
    wrong_types = [None, "profiles", good().astype(complex), good().astype(str), np.ones((2, 2), "m8[s]")]
    for profiles in wrong_shapes + unequal_members + wrong_types:
        with pytest.raises(REFUSED):
            side.mean(profiles)


@on_both_sides
@pytest.mark.parametrize("name", NAMES)
def test_zero_samples_give_an_empty_result(side, name):
    for profiles in (good(0, dtype=np.float32), list(good(0, dtype=np.float32).swapaxes(0, 1))):
        result = getattr(side, name)(profiles, **example(name))
        assert (result.shape, result.dtype) == ((0, C), np.float32)


@on_both_sides
@pytest.mark.parametrize("name", NAMES)
def test_normalize(side, name):
    rule = getattr(side, name)
    default = rule(good(), **example(name))
    assert_array_equal(default, rule(good(), **example(name), normalize=name in NORMALISED_BY_DEFAULT))
    with pytest.raises(ValueError, match=r"(?i)normali[sz]"):
        rule(good(classes=1) / 2, **example(name, classes=1), normalize=True)
    if name in ALWAYS_NORMALISED:
        with pytest.raises(ValueError, match=r"(?i)normali[sz]"):
            rule(good(), **example(name), normalize=False)


@on_both_sides
def test_out(side):
    out = np.empty((20, C))
    assert side.mean(good(), out=out) is out
    assert_array_equal(out, side.mean(good()))
    for wrong in (np.empty((19, C)), np.empty((C, 20)), np.empty((20, C), np.float32), out.tolist()):
        with pytest.raises(REFUSED, match="out"):
            side.mean(good(), out=wrong)


def test_an_out_that_cannot_safely_be_written_is_refused():
    profiles, members, frozen = good(), [member.copy() for member in good().swapaxes(0, 1)], np.zeros((20, C))
    frozen.flags.writeable = False
    overlapping = profiles.reshape(-1, C)[-20:]
    for given, out in [
        (profiles, overlapping),
        (profiles, profiles[:, 0]),
        (members, members[2]),
        (profiles, frozen),
    ]:
        with pytest.raises(REFUSED, match="out"):
            ff.mean(given, out=out)
    assert_array_equal(profiles, good())
    assert not frozen.any()


@pytest.mark.parametrize(
    "keywords",
    [
        {"nan_policy": "propagate"},
        {"member_axis": 3},
        {"member_axis": -4},
        {"threads": 0},
        {"threads": "all"},
    ],
    ids=str,
)
def test_bad_common_keywords(keywords):
    with pytest.raises(REFUSED, match=next(iter(keywords))):
        ff.mean(good(), **keywords)


BAD_WEIGHTS = [[1] * 3, [1] * 5, [1, 1, 1, np.nan], [1, 1, 1, np.inf], 1.0]
BAD_SHARES = [*BAD_WEIGHTS, [1, 1, 1, -1], [0] * 4, np.ones((L, C))]
BAD_FLOORS = [-0.1, 1.5, np.nan]
BAD_TEMPLATES = [TEMPLATES[:2], TEMPLATES[:, :3], TEMPLATES[0], TEMPLATES * np.nan, TEMPLATES * 100]
BAD_MEASURES = [ff.FuzzyMeasure.from_densities([0.5] * 3), ff.FuzzyMeasure.from_table([0, 0.5, 0.5, 1])]
BAD_PARAMETERS = [
    ("trimmed_mean", {}, "trim", [2, -1, 0.5, -0.1, 1.0, np.nan, np.inf]),
    ("product", {}, "floor", BAD_FLOORS),
    ("product", {}, "priors", [[0.5, 0.5], [0.5, 0.5, 0], [1, 1, -1], [1, 1, np.nan]]),
    ("grouped_product", {}, "groups", [[0, 1, 1], [[0, 1], [0, 1]]]),
    ("grouped_product", {"groups": [0, 0, 1, 1]}, "floor", BAD_FLOORS),
    ("logistic", {}, "weights", [[1] * L, np.ones((L, 3, 2)), np.full((L, 3, 3), np.inf)]),
    ("logistic", {"weights": np.ones((L, 3, 3))}, "bias", [[0, 0], [0, 0, np.nan]]),
    ("power_pool", {"alpha": 1}, "weights", [*BAD_WEIGHTS, [1, 1, 1, -1], [0] * L]),
    ("power_pool", {"weights": [1] * L}, "alpha", [np.nan]),
    ("power_pool", {"weights": [1] * L, "alpha": 1}, "beta", [0, -1, np.inf, np.nan]),
    ("power_pool", {"weights": [1] * L, "alpha": 1}, "epsilon", [-1e-9, np.inf, np.nan]),
    ("power_pool", {"weights": [1] * L, "alpha": 1}, "bias", [[0, 0], [0, 0, np.nan]]),
    ("log_pool", {}, "weights", [*BAD_WEIGHTS, [1, 1, 1, -1]]),
    ("log_pool", {"weights": [1] * L}, "bias", [[0, 0], [0, 0, np.nan]]),
    ("log_pool", {"weights": [1] * L}, "floor", BAD_FLOORS),
    ("generalized_mean", {}, "alpha", [np.nan]),
    ("generalized_mean", {"alpha": 2}, "weights", BAD_SHARES),
    ("geometric_mean", {}, "weights", BAD_SHARES),
    ("harmonic_mean", {}, "weights", BAD_SHARES),
    ("majority_vote", {}, "weights", BAD_SHARES),
    ("owa", {}, "weights", BAD_SHARES),
    ("weighted_average", {}, "weights", [*BAD_WEIGHTS, [1, -1, 2, -2], np.ones((C, L)), np.ones((L, C, 2))]),
    ("sugeno", {}, "measure", BAD_MEASURES),
    ("choquet", {}, "measure", BAD_MEASURES),
    ("decision_templates", {}, "templates", BAD_TEMPLATES),
    ("decision_templates", {"templates": TEMPLATES}, "metric", ["cosine"]),
    ("decision_templates", {"templates": TEMPLATES, "metric": "minkowski"}, "p", [0, -1, np.nan, np.inf]),
    (
        "decision_templates",
        {"templates": TEMPLATES, "metric": "mahalanobis"},
        "covariance",
        [None, np.eye(L), np.eye(L * C) * np.nan],
    ),
    ("dempster_shafer", {}, "templates", BAD_TEMPLATES),
]


@on_both_sides
@pytest.mark.parametrize(
    ("name", "others", "keyword", "values"),
    BAD_PARAMETERS,
    ids=[f"{row[0]}-{row[2]}" for row in BAD_PARAMETERS],
)
def test_bad_parameters_are_named(side, name, others, keyword, values):
    for value in values:
        with pytest.raises(REFUSED, match=rf"\b{keyword}\b"):
            getattr(side, name)(good(), **others, **{keyword: value})
            pytest.fail(f"{keyword}={value} was accepted")


def test_a_profile_too_large_for_mahalanobis_is_refused_at_once():
    # Broadcast arrays take no memory, so only a check of the size can answer quickly.
    members, size = 2049, 4098
    templates, covariance = np.broadcast_to(0.5, (2, members, 2)), np.broadcast_to(1.0, (size, size))
    with pytest.raises(ValueError, match=r"4,?096"):
        ff.decision_templates(
            good(1, members, 2), templates, member_axis=1, metric="mahalanobis", covariance=covariance
        )


def test_a_fraction_that_trims_nothing_warns():
    with pytest.warns(UserWarning, match="trim"):
        assert_allclose(ff.trimmed_mean(good(), 0.1), good().mean(axis=1))
    for trim in (0, 0.0, 0.25):
        ff.trimmed_mean(good(), trim)


@pytest.mark.parametrize(("name", "parameters"), [("product", {}), ("grouped_product", {"groups": [0, 0, 1, 1]})])
def test_normalising_multi_label_outputs_by_default_warns(name, parameters):
    rule, multi_label = getattr(ff, name), good() / 5
    for form in (multi_label, list(multi_label.swapaxes(0, 1))):
        with pytest.warns(UserWarning, match="normalize") as caught:
            assert_allclose(rule(form, **parameters).sum(axis=1), 1)
        assert [warning.filename for warning in caught] == [__file__]
    rule(multi_label, **parameters, normalize=True)
    rule(multi_label, **parameters, normalize=False)
    rule(good().round(2), **parameters)
    rule(np.concatenate([multi_label[:1], good()]), **parameters)


def test_samples_on_the_member_axis_are_refused_where_the_values_show_it():
    swapped = ff.datasets.load_digits_ensemble()[0][:200].swapaxes(0, 1)
    with pytest.raises(ff.ImplausibleInput, match="member_axis"):
        ff.mean(swapped)
    assert ff.mean(swapped, member_axis=-2).shape == ff.mean(swapped, sanity_check=False).shape == (7, 10)
    ff.mean(good(3, 65))
    ff.mean(good(3, 64))
    ff.mean(good(65, 65))
    ff.mean(list(good(3, 65).swapaxes(0, 1)))


@pytest.mark.parametrize(
    "call",
    [
        lambda wide, huge: ff.weighted_average(wide, huge),
        lambda wide, huge: ff.logistic(wide, huge),
        lambda wide, huge: ff.decision_templates(wide, huge.swapaxes(0, 1)),
        lambda wide, huge: ff.sugeno(wide, huge),
        lambda wide, huge: ff.FuzzyMeasure.from_table(np.broadcast_to(np.float32(1), 2**25)),
    ],
)
def test_a_parameter_past_a_limit_is_refused_before_it_is_copied(call):
    wide, huge = np.full((1, 2, 5800), 0.5, np.float32), np.broadcast_to(np.float32(1), (2, 5800, 5800))
    tracemalloc.start()
    try:
        with pytest.raises((ValueError, TypeError), match=r"at most|must be a FuzzyMeasure"):
            call(wide, huge)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()
