"""ff.convert: examples, twins, forms and refusals."""

import numpy as np
import pytest
import scipy.special
from awkward_arrays import ARRAY_LAYOUTS, DTYPES
from numpy.testing import assert_allclose, assert_array_equal

import fastfusion as ff
from fastfusion import reference
from fastfusion.convert import distance_weighted, leaf_probabilities, sigmoid, softmax

pytestmark = pytest.mark.filterwarnings("error")
INF = np.inf


def assert_accurate(found, right):
    assert (found.dtype, found.shape) == (right.dtype, right.shape)
    assert_allclose(found, right, rtol=2e-5 if right.dtype == np.float32 else 1e-11, atol=np.finfo(right.dtype).tiny)


def awkward_scores(rng, shape, dtype):
    scores = rng.standard_normal(shape) * rng.choice([1e-3, 1, 30, 300, 1e30], (*shape[:-1], 1))
    special = rng.choice([-INF, -INF, INF, 0, np.finfo(dtype).max, np.finfo(dtype).min, np.nan], shape)
    return np.where(rng.random(shape) < 0.3 / shape[-1], special, scores).astype(dtype)


@pytest.mark.parametrize(
    ("scores", "temperature", "right"),
    [
        ([0, np.log(3), -INF], 1, [0.25, 0.75, 0]),
        ([0, np.log(9)], 2, [0.25, 0.75]),
        ([1e4, 1e4, -1e4], 1, [0.5, 0.5, 0]),
        ([INF, 5, INF], 1, [0.5, 0, 0.5]),
        ([-INF, -INF], 1, [0.5, 0.5]),
        ([1, np.nan], 1, [np.nan, np.nan]),
        ([1, 2, 2], 5e-324, [0, 0.5, 0.5]),
        ([1, 2, -INF], 1e308, [0.5, 0.5, 0]),
        ([7], 1, [1]),
    ],
)
def test_softmax_examples(scores, temperature, right):
    assert_allclose(softmax(scores, temperature), right)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("c", [*range(1, 18), 31, 32, 33, 64, 65, 1000])
def test_softmax_matches_its_twin(c, dtype):
    rng = np.random.default_rng(c)
    scores = awkward_scores(rng, (257, c), dtype)
    for temperature in (1, 0.013, 40):
        whole = softmax(scores, temperature)
        assert_accurate(whole, reference.softmax(scores, temperature))
        for n in (0, 1, 3, 4, 7, 8, 9, 16, 17, 33):
            assert_array_equal(softmax(scores[:n], temperature), whole[:n])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (1,), (3,), (90, 1), (90, 3), (1, 1)])
def test_temperatures_broadcast(shape, dtype):
    rng = np.random.default_rng(0)
    scores, temperature = awkward_scores(rng, (90, 3, 5), dtype), rng.uniform(0.2, 5, shape)
    assert_accurate(softmax(scores, temperature), reference.softmax(scores, temperature))
    assert_accurate(sigmoid(scores[..., 0], temperature), reference.sigmoid(scores[..., 0], temperature))


@pytest.mark.parametrize("dtype", DTYPES)
def test_both_columns_of_the_sigmoid_keep_their_precision(dtype):
    margins = np.append(np.linspace(-750, 750, 6001), [-INF, INF, np.nan]).astype(dtype)
    right = scipy.special.expit(np.stack([-margins, margins], axis=1).astype(float) / 1.5)
    assert_accurate(sigmoid(margins, 1.5), right.astype(dtype))
    assert_array_equal(sigmoid(0), [0.5, 0.5])


@pytest.mark.parametrize(
    ("counts", "method", "keywords", "right"),
    [
        ([6, 3, 1], "ml", {}, [0.6, 0.3, 0.1]),
        ([6, 3, 1], "laplace", {}, [7 / 13, 4 / 13, 2 / 13]),
        ([6, 3, 1], "m", {}, [16 / 40, 13 / 40, 11 / 40]),
        ([6, 4], "m", {"priors": [0.8, 0.2]}, [46 / 60, 14 / 60]),
        ([6, 4], "m", {"priors": [1.2e308, 0.8e308], "m": 5}, [0.6, 0.4]),
        ([6, 4], "m", {"m": 0}, [0.6, 0.4]),
        ([6, 3, 1], "ting_witten", {}, [0.583333, 0.3125, 0.104167]),
        ([0, 8, 0], "ting_witten", {}, [0.05, 0.9, 0.05]),
        ([4, 2, 4], "ting_witten", {}, [29 / 72, 14 / 72, 29 / 72]),
        ([2, 2], "ting_witten", {}, [0.5, 0.5]),
        ([5], "ting_witten", {}, [1]),
    ],
)
def test_leaf_examples(counts, method, keywords, right):
    assert_allclose(leaf_probabilities(counts, method, **keywords), right, atol=5e-7)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("method", ["ml", "laplace", "m", "ting_witten"])
def test_leaves_match_their_twin_and_empty_ones_get_the_priors(method, dtype):
    rng = np.random.default_rng(0)
    for c in (1, 2, 3, 10):
        counts = (rng.integers(0, 4, (100, 2, c)) * rng.choice([1, 0.3, 1e9], (100, 2, 1))).astype(dtype)
        counts[0] = 0
        for priors in (None, rng.dirichlet(np.ones(c))):
            found = leaf_probabilities(counts, method, priors=priors)
            assert_accurate(found, reference.leaf_probabilities(counts, method, priors=priors))
            assert_allclose(found.sum(axis=2), 1, rtol=1e-6)
            assert_allclose(found[0, 0], 1 / c if priors is None else priors, rtol=1e-6)


@pytest.mark.parametrize(
    ("distances", "right"),
    [
        ([1, 2, 4], [4 / 7, 3 / 7, 0]),
        ([0, 1e-300, 0], [0.5, 0.5, 0]),
        ([5e-324, 1e-323, 1e-323], [0.5, 0.5, 0]),
        ([INF, 1e308, INF], [0, 1, 0]),
        ([INF, INF, INF], [1 / 3] * 3),
    ],
)
def test_neighbour_examples(distances, right):
    assert_allclose(distance_weighted(distances, [0, 1, 1], 3), right)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("n", "k", "c"), [(0, 3, 2), (4, 0, 3), (1, 1, 1), (50, 5, 2), (33, 17, 40), (60_000, 6, 3)])
def test_neighbours_match_their_twin(n, k, c, dtype):
    rng = np.random.default_rng(0)
    distances = (rng.random((n, k)) * rng.choice([0, 1e-40, 1, 1, 1, 1, 1e30, INF], (n, k))).astype(dtype)
    for labels in (rng.integers(c, size=(n, k)), rng.integers(c, size=k).astype(np.uint8)):
        assert_accurate(distance_weighted(distances, labels, c), reference.distance_weighted(distances, labels, c))


def test_masked_neighbours_are_left_out():
    labels = np.ma.masked_greater([[0, 1, 10**12]], 1)  # what lies under the mask must never be an index
    assert_allclose(distance_weighted([[1, 3, 0]], labels, 2), [[0.75, 0.25]])
    assert_allclose(distance_weighted(np.ma.masked_less([[1, 3, -1]], 0), [0, 1, 1], 2), [[0.75, 0.25]])


CONVERTERS = [softmax, sigmoid, leaf_probabilities, lambda values: distance_weighted(values, np.arange(9) % 2, 2)]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("convert", CONVERTERS)
def test_every_layout_gives_the_same_bits_and_none_is_changed(convert, dtype):
    values = np.random.default_rng(0).uniform(0, 9, (21, 3, 9)).astype(dtype)
    right = convert(values.copy())
    for name, arrange in {"plain": np.copy, **ARRAY_LAYOUTS}.items():
        given = arrange(values)
        assert_array_equal(convert(given), right, err_msg=name, strict=True)
        assert_array_equal(given, values)


@pytest.mark.parametrize("convert", CONVERTERS)
def test_half_precision_gives_float32_and_integers_float64(convert):
    values = np.arange(18).reshape(2, 9)
    assert_array_equal(convert(values.astype(np.float16)), convert(values.astype(np.float32)), strict=True)
    assert_array_equal(convert(values.astype(np.uint8)), convert(values.astype(float)), strict=True)
    assert_array_equal(convert(values.tolist()), convert(values), strict=True)


def test_masked_scores_are_absent():
    assert_array_equal(softmax(np.ma.masked_equal([[1, 1], [1, 9]], 9)), [[0.5, 0.5], [np.nan] * 2])
    assert_array_equal(sigmoid(np.ma.masked_equal([0, 9], 9)), [[0.5, 0.5], [np.nan] * 2])


def test_members_stay_members():
    """Stacked, three members' results would be fused as three samples."""
    scores, heats = np.random.default_rng(0).random((3, 3, 4)), [1, 2, 3]
    members = list(scores.swapaxes(0, 1))
    assert_array_equal(ff.mean(softmax(members, heats)), ff.mean(softmax(scores, heats)))
    assert_array_equal(
        ff.mean(sigmoid([member[:, 0] for member in members], heats)), ff.mean(sigmoid(scores[..., 0], heats))
    )
    assert_array_equal(ff.mean(leaf_probabilities(members)), ff.mean(leaf_probabilities(scores)))
    named = softmax({"late": None, "prompt": members[1]})
    assert named["late"] is None
    assert_array_equal(named["prompt"], softmax(members[1]))


@pytest.mark.parametrize("convert", [softmax, leaf_probabilities])
def test_frames_keep_their_names(convert):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"dog": [1.0, 0], "cat": [3.0, 2]}, index=[7, 5])
    right = pd.DataFrame(convert(frame.to_numpy()), frame.index, frame.columns)
    pd.testing.assert_frame_equal(convert(frame), right)
    pd.testing.assert_frame_equal(ff.mean(convert([frame, frame.iloc[::-1, ::-1]])), right)


def test_arrow_columns_stay_apart_as_members():
    pa = pytest.importorskip("pyarrow")
    margins = [np.array([0.0, 1, -2]), np.array([3.0, 0, 1])]
    columns = [pa.array(margins[0]), pa.chunked_array([margins[1]])]
    assert_array_equal(ff.mean(sigmoid(columns)), ff.mean(sigmoid(margins)), strict=True)


def test_dask_arrays_stay_lazy():
    da = pytest.importorskip("dask.array")
    scores = np.random.default_rng(0).standard_normal((20, 3, 4)).astype(np.float32)
    lazy = da.from_array(scores, chunks=(7, 2, 3))
    assert_array_equal(softmax(lazy, [1, 2, 3]).compute(), softmax(scores, [1, 2, 3]), strict=True)
    assert_array_equal(sigmoid(lazy, 2).compute(), sigmoid(scores, 2), strict=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: softmax(1.0), ValueError, "last axis"),
        (lambda: softmax(np.zeros((3, 0))), ValueError, "last axis"),
        (lambda: softmax(["a", "b"]), TypeError, "real numbers"),
        (lambda: softmax([1j, 0]), TypeError, "real numbers"),
        (lambda: softmax([[1, 2], [3]]), ValueError, "equal length"),
        (lambda: softmax([1, 2], 0), ValueError, "must be positive"),
        (lambda: softmax([1, 2], INF), ValueError, "must be finite"),
        (lambda: softmax(np.zeros((4, 2)), [1, 2]), ValueError, r"broadcasts to \(4,\)"),
        (lambda: softmax([np.zeros((4, 2))] * 3, [1, 2]), ValueError, "one per member"),
        (lambda: sigmoid([1, 2], -1), ValueError, "must be positive"),
        (lambda: leaf_probabilities([1, -1]), ValueError, "must not be negative"),
        (lambda: leaf_probabilities([1, np.nan]), ValueError, "must be finite"),
        (lambda: leaf_probabilities([1e308, 1e308]), ValueError, "scale them down"),
        (lambda: leaf_probabilities([1, 2], "bayes"), ValueError, "method must be one of"),
        (lambda: leaf_probabilities([1, 2], "m", priors=[1, 0]), ValueError, "class 1 is 0"),
        (lambda: leaf_probabilities([1, 2], "m", priors=[1]), ValueError, "one value per class"),
        (lambda: leaf_probabilities([1, 2], "m", m=-1), ValueError, "m must lie in"),
        (lambda: leaf_probabilities([1, 2], m=2), ValueError, "applies only"),
        (lambda: distance_weighted(1.0, 0, 2), ValueError, "last axis"),
        (lambda: distance_weighted([1, -1], [0, 1], 2), ValueError, "from 0 up"),
        (lambda: distance_weighted([1, np.nan], [0, 1], 2), ValueError, "from 0 up"),
        (lambda: distance_weighted([1, 1], [0, 2], 2), ValueError, "from 0 to 1"),
        (lambda: distance_weighted([1, 1], [0, -1], 2), ValueError, "from 0 to 1"),
        (lambda: distance_weighted([1, 1], [0, 0.5], 2), ValueError, "from 0 to 1"),
        (lambda: distance_weighted([1, 1], [0, INF], 2), ValueError, "from 0 to 1"),
        (lambda: distance_weighted([1, 1], ["a", "b"], 2), TypeError, "class numbers"),
        (lambda: distance_weighted([1, 1], [0, 1, 1], 2), ValueError, "shape of the distances"),
        (lambda: distance_weighted([1, 1], [0, 0], 0), ValueError, "n_classes"),
        (lambda: distance_weighted([1, 1], [0, 0], 2.0), ValueError, "n_classes"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
