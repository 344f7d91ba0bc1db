"""The converters against their twins, and the twins against SciPy and scikit-learn."""

import numpy as np
import pytest
from awkward_arrays import ARRAY_LAYOUTS, DTYPES
from numpy.testing import assert_allclose
from rule_accuracy import allowed_error, assert_same_bits, assert_within

import fastfusion as ff

CLASS_COUNTS = [*range(1, 18), 31, 32, 33, 63, 64, 65, 100, 1000]

on_both_sides = pytest.mark.parametrize("side", ["convert", "reference"])
in_both_precisions = pytest.mark.parametrize("dtype", DTYPES)


def check(name, given, *arguments, **keywords):
    got = getattr(ff.convert, name)(given, *arguments, **keywords)
    right = getattr(ff.reference, name)(given.astype(np.float64), *arguments, **keywords)
    assert got.dtype == given.dtype == getattr(ff.reference, name)(given, *arguments, **keywords).dtype
    context = f"{name} on {given.dtype}{given.shape}, {arguments[:1]} {keywords}"
    assert_within(got, right, allowed_error(name, {}, got.dtype, right), context)


def awkward_scores(rng, c, dtype):
    """(n, 3, c) logits: mild, sharp, far from 0, tied, huge, and with impossible classes and absent rows."""
    largest = float(np.finfo(dtype).max)
    noise = rng.standard_normal((9, 2, 3, c))
    impossible = np.where((noise[7] < 0) & (np.arange(c) > 0), -np.inf, noise[7])
    kinds = [noise[0], 30 * noise[1], 300 * noise[2], noise[3] + 1e5, noise[4].round(), 1e-30 * noise[5]]
    scores = np.concatenate([*kinds, largest * np.tanh(noise[6]), impossible, noise[8, :1]])
    scores[-1, 1, -1] = np.nan
    return scores.astype(dtype)


@pytest.mark.slow
@in_both_precisions
def test_softmax(dtype):
    rng = np.random.default_rng(0)
    for c in CLASS_COUNTS:
        scores = awkward_scores(rng, c, dtype)
        for temperature in (1.0, 0.37, 25, 1e-30, 1e30, [0.5, 1, 3], rng.uniform(0.1, 5, scores.shape[:2])):
            check("softmax", scores, temperature)


@in_both_precisions
def test_sigmoid(dtype):
    rng = np.random.default_rng(1)
    margins = np.append(awkward_scores(rng, 5, dtype), np.array([0, -0.0, np.inf], dtype))
    for temperature in (1.0, 0.37, 25):
        check("sigmoid", margins, temperature)
    check("sigmoid", awkward_scores(rng, 3, dtype), [0.5, 1, 3])


@in_both_precisions
def test_softmax_has_the_same_bits_in_any_batch_or_layout(dtype):
    rng = np.random.default_rng(2)
    for c in (2, 10, 35):
        scores = awkward_scores(rng, c, dtype)
        right = ff.convert.softmax(scores, 0.7)
        assert_same_bits([ff.convert.softmax(sample, 0.7) for sample in scores], right, "alone")
        for n in (*range(18), 20_001):
            picks = rng.integers(len(scores), size=n)
            assert_same_bits(ff.convert.softmax(scores[picks], 0.7), right[picks], f"{n=}")
        for layout, arrange in ARRAY_LAYOUTS.items():
            if layout != "masked":
                assert_same_bits(ff.convert.softmax(arrange(scores), 0.7), right, layout)


@in_both_precisions
@pytest.mark.parametrize("method", ["ml", "laplace", "m", "ting_witten"])
def test_leaf_probabilities(method, dtype):
    rng = np.random.default_rng(3)
    for c in (1, 2, 3, 10):
        # Small counts give ties, pure leaves and empty ones. Sample weights make counts fractional.
        counts = np.concatenate([rng.poisson(0.6, (60, c)), rng.integers(10**6, size=(9, c)), rng.random((9, c))])
        check("leaf_probabilities", counts.astype(dtype), method)
        check("leaf_probabilities", counts.astype(dtype), method, priors=0.1 + rng.random(c))
        for m in (0, 2.5) if method == "m" else ():
            check("leaf_probabilities", counts.astype(dtype), method, m=m)
        assert_allclose(ff.convert.leaf_probabilities(counts, method).sum(axis=1), 1)


@in_both_precisions
def test_distance_weighted(dtype):
    rng, info = np.random.default_rng(4), np.finfo(dtype)
    special = [0, 1, 2, np.inf, info.smallest_subnormal, info.tiny, info.max]
    for k, c in [(1, 1), (1, 3), (2, 2), (5, 3), (17, 10), (100, 33)]:
        kinds = [rng.random((20, k)), 10 ** rng.uniform(-37, 37, (20, k)), rng.choice(special, (60, k))]
        distances = np.concatenate([*kinds, np.full((1, k), np.inf)]).astype(dtype)
        check("distance_weighted", distances, rng.integers(c, size=distances.shape), c)
        check("distance_weighted", distances, rng.integers(c, size=k), c)


@on_both_sides
def test_peers_agree(side):
    special, neighbors = pytest.importorskip("scipy.special"), pytest.importorskip("sklearn.neighbors")
    module, rng = getattr(ff, side), np.random.default_rng(5)
    scores = 40 * rng.standard_normal((50, 6))
    assert_allclose(module.softmax(scores, 2.0), special.softmax(scores / 2, axis=1), rtol=1e-11)
    assert_allclose(module.sigmoid(scores), special.expit(np.stack([-scores, scores], axis=-1)), rtol=1e-11)
    points, labels = rng.random((60, 2)), rng.integers(3, size=60)
    model = neighbors.KNeighborsClassifier(weights="distance").fit(points[:40], labels[:40])
    distances, rows = model.kneighbors(points)
    assert_allclose(module.distance_weighted(distances, labels[rows], 3), model.predict_proba(points), rtol=1e-11)


@on_both_sides
@pytest.mark.parametrize(
    ("name", "arguments", "keywords", "cause"),
    [
        ("softmax", ([1.0, 2.0], 0), {}, "temperature"),
        ("softmax", ([1.0, 2.0], np.nan), {}, "temperature"),
        ("sigmoid", ([1.0], -1), {}, "temperature"),
        ("leaf_probabilities", ([1, -1],), {}, "counts"),
        ("leaf_probabilities", ([1, np.nan],), {}, "counts"),
        ("leaf_probabilities", ([1, 2], "bayes"), {}, "method"),
        ("leaf_probabilities", ([1, 2], "m"), {"priors": [1, 0]}, "priors"),
        ("leaf_probabilities", ([1, 2], "m"), {"m": -1}, r"\bm\b"),
        ("distance_weighted", ([1, -1], [0, 1], 2), {}, "distances"),
        ("distance_weighted", ([1, np.nan], [0, 1], 2), {}, "distances"),
        ("distance_weighted", ([1, 2], [0, 2], 2), {}, "labels"),
        ("distance_weighted", ([1, 2], [0, -1], 2), {}, "labels"),
    ],
)
def test_refusals(side, name, arguments, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        getattr(getattr(ff, side), name)(*arguments, **keywords)
