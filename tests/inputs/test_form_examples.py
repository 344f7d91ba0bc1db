"""Worked examples of each meaning, on the kernels and on the twins."""

import numpy as np
import pytest
from form_cases import IN_LOGARITHMS, VOTES
from numpy.testing import assert_allclose, assert_array_equal

import fastfusion as ff

INF, NAN = np.inf, np.nan


@pytest.fixture(
    params=[(side, dtype) for side in (ff, ff.reference) for dtype in (np.float32, np.float64)],
    ids=lambda case: f"{case[0].__name__}-{case[1].__name__}",
)
def fuse(request):
    side, dtype = request.param
    return lambda name, rows, *arguments, **keywords: getattr(side, name)(np.array(rows, dtype), *arguments, **keywords)


def assert_close(got, right):
    assert_allclose(got, right, rtol=2e-5, atol=1e-38)


def test_logits(fuse):
    rows = [[0, np.log(3)], [0, 0]]
    assert_close(fuse("mean", rows, input="logits"), [0.375, 0.625])
    assert_close(fuse("mean", rows, input="logits", temperature=[2, 1]), [0.433013, 0.566987])
    assert_close(fuse("mean", rows, input="logits", temperature=2), [0.433013, 0.566987])


def test_far_logits(fuse):
    fused = fuse("product", [[0, -200], [-300, 0]], input="logits")
    assert fused[1] == 1
    assert_allclose(fused[0], 3.720076e-44, rtol=1e-6, atol=0 if fused.dtype == np.float64 else 1e-38)


@pytest.mark.parametrize("name", IN_LOGARITHMS)
@pytest.mark.parametrize("input", ["logits", "multilabel_logits"])
def test_a_large_gap_is_no_veto(fuse, name, input):
    parameters = {"grouped_product": {"groups": [0, 1]}, "log_pool": {"weights": [1, 1], "floor": 0}}.get(name, {})
    fused = fuse(name, [[1e4, -2000], [-2002, 1e4]], input=input, normalize=True, **parameters)
    gap = 1 if name == "geometric_mean" else 2
    assert_close(fused, [1 / (1 + np.exp(gap)), 1 / (1 + np.exp(-gap))])


def test_a_floor_holds_from_logits(fuse):
    rows = [[0, -200], [np.log(0.01), np.log(0.99)]]
    assert_close(fuse("product", rows, input="logits", floor=1e-3), np.array([0.01, 0.00099]) / 0.01099)
    assert_close(fuse("log_pool", rows, [1, 1], input="logits", floor=1e-6), np.array([0.01, 0.99e-6]) / 0.01000099)


def test_infinite_logits(fuse):
    assert_close(fuse("mean", [[INF, 5, INF], [-INF, 0, 0]], input="logits"), [0.25, 0.25, 0.5])
    assert_close(fuse("product", [[0, -INF], [-INF, 0]], input="logits"), [0.5, 0.5])
    assert_close(
        fuse("product", [[0, -INF, 0], [-INF, 0, -INF], [0, 0, np.log(3)]], input="logits"), [1 / 6, 1 / 3, 0.5]
    )
    assert_close(fuse("mean", [[-INF, -INF], [0, np.log(3)]], input="logits", nan_policy="omit"), [0.25, 0.75])
    assert_close(fuse("mean", [[-INF, -INF], [0, INF]], input="multilabel_logits"), [0.25, 0.5])
    assert_close(fuse("mean", [[INF, 0], [-INF, 0], [INF, -INF]], input="binary_logits"), [0.75, 0.25, 0.5])


def test_logits_a_whole_range_apart(fuse):
    most = np.finfo(fuse("mean", [[0.0]]).dtype).max
    assert_close(fuse("mean", [[most, -most], [-most, -most]], input="logits"), [0.75, 0.25])
    assert_close(fuse("product", [[-most, -most], [-most, -most], [0, np.log(3)]], input="logits"), [0.25, 0.75])
    assert_close(fuse("product", [[most, most], [most, most], [0, np.log(3)]], input="logits"), [0.25, 0.75])


def test_binary(fuse):
    for scores, input in [([0.8, 0.6], "binary"), (np.log([4, 1.5]), "binary_logits")]:
        assert_close(fuse("product", [scores], input=input), [0.857143])
        assert_close(fuse("mean", [scores], input=input), [0.7])
        assert fuse("mean", scores, input=input).shape == ()


def test_a_margin_keeps_its_small_side(fuse):
    assert_close(fuse("mean", [[-60, -60]], input="binary_logits"), [np.exp(-60)])
    assert_close(fuse("product", [[60, -61]], input="binary_logits"), [1 / (1 + np.e)])


@pytest.mark.parametrize("name", VOTES)
def test_votes_rank_by_the_logits_themselves(fuse, name):
    right = [0, 0.5, 1] if name == "borda" else [0, 0, 1]
    assert_array_equal(fuse(name, [[-3000, -2000, 0]], input="logits"), right)
    assert_array_equal(fuse(name, [[0, 1e-30, 2e-30]], input="logits"), right)
    assert_array_equal(fuse(name, [[0, 1, INF]], input="logits"), [0.25, 0.25, 1] if name == "borda" else right)
    assert_close(fuse(name, [[50, 60, 70]], input="multilabel_logits", normalize=True), np.divide(right, sum(right)))
    assert_array_equal(fuse(name, [[1e-30], [0], [-1e-30]], input="binary_logits"), [1, 0.5, 0])


def test_the_rescaled_pool(fuse):
    rows = [[0.8, 0.2], [NAN, NAN]]
    assert_close(fuse("log_pool", rows, [0.5, 1], nan_policy="omit"), [0.888889, 0.111111])
    assert_close(fuse("log_pool", rows, [0.5, 1], nan_policy="omit", rescale=False), [0.666667, 0.333333])
    assert_close(fuse("log_pool", rows, [0, 2], nan_policy="omit", rescale=True), [16 / 17, 1 / 17])


@pytest.mark.parametrize("side", [ff, ff.reference], ids=["kernel", "reference"])
def test_binary_members_of_one_and_two_columns(side):
    scores = [np.array([0.8]), np.array([[0.4, 0.6]]), np.array([[0.1]])]
    assert_close(side.mean(scores, input="binary"), [0.5])
    margins = [np.log([4]), np.log([[2, 3]])]
    assert_close(side.mean(margins, input="binary_logits"), [0.7])
    # Two columns are used as given, though they do not sum to 1.
    assert_close(side.mean([np.array([[0.1, 0.3]]), np.array([0.5])], input="binary", normalize=True), [4 / 7])
    # A member with one axis is samples, even if there are two.
    for axis in (None, -1):
        members = [np.array([0.2, 0.8]), np.array([0.4, 0.6])]
        assert side.mean(members, input="binary", class_axis=axis).tolist() == pytest.approx([0.3, 0.7])


@pytest.mark.parametrize("side", [ff, ff.reference], ids=["kernel", "reference"])
@pytest.mark.parametrize(("input", "right"), [("probabilities", [[0, 1]]), ("logits", [[0.268941, 0.731059]])])
def test_a_member_that_is_none(side, input, right):
    member = np.array([[0, 1]], np.float32)
    for profiles in ([None, member], {"a": member, "b": None}):
        fused = side.mean(profiles, input=input, nan_policy="omit")
        assert fused.dtype == np.float32
        assert_close(fused, right)
        with pytest.raises(ValueError, match="nan_policy"):
            side.mean(profiles, input=input)
    assert_close(side.mean([None, member[0]], input="binary", nan_policy="omit"), [0, 1])


def test_a_multi_output_forest_gives_a_pair_of_columns_for_each_label():
    scores = np.random.default_rng(0).random((3, 6, 4))
    forests = [[np.c_[1 - label, label] for label in member.T] for member in scores]
    np.testing.assert_allclose(ff.mean(forests, input="multilabel"), scores.mean(axis=0))
    forests[1][2] = np.ones((6, 1))
    with pytest.raises(ValueError, match="member 1 gives one column for label 2"):
        ff.mean(forests, input="multilabel")
