import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("sklearn")
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier
from sklearn.tree import DecisionTreeClassifier, export_text
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastfusion.sklearn import ProbabilityTree

METHODS = ["laplace", "m", "ting_witten", "distance_weighted", "ml"]
X, Y = load_iris(return_X_y=True)
# One leaf with the counts [6, 3, 1] at 0, and one with [0, 0, 10] at 1.
TWO_LEAVES = np.repeat([[0.0], [1.0]], 10, axis=0), np.repeat(["a", "b", "c"], [6, 3, 11])


@parametrize_with_checks([ProbabilityTree(), ProbabilityTree("m"), ProbabilityTree("distance_weighted", max_depth=2)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"method": "ml"}, [[0.6, 0.3, 0.1], [0, 0, 1]]),
        ({}, np.array([[7, 4, 2], [1, 1, 11]]) / 13),
        ({"method": "ting_witten"}, [[7 / 12, 0.3125, 5 / 48], [1 / 24, 1 / 24, 11 / 12]]),
        ({"method": "m", "m": 4, "priors": [2, 1, 1]}, np.array([[8, 4, 2], [2, 1, 11]]) / 14),
        # The priors are [.3, .15, .55], so m is 200 / 3.
        ({"method": "m"}, np.array([[78, 39, 113], [60, 30, 140]]) / 230),
        ({"class_weight": {"a": 1, "b": 4, "c": 1}}, [np.array([7, 13, 2]) / 22, np.array([1, 1, 11]) / 13]),
    ],
)
def test_leaf_estimates(parameters, expected):
    tree = ProbabilityTree(**parameters).fit(*TWO_LEAVES)
    assert_allclose(tree.predict_proba([[0], [1]]), expected)
    assert_array_equal(tree.predict([[0], [1]]), tree.classes_[np.argmax(expected, axis=1)])


def test_it_grows_the_plain_tree():
    parameters = {
        "max_depth": 3,
        "max_features": 2,
        "criterion": "entropy",
        "random_state": 3,
        "class_weight": "balanced",
    }
    weights, y = np.random.default_rng(0).exponential(size=150), np.maximum(Y, np.arange(150) % 2)
    holes = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    ours, plain = ProbabilityTree("ml", **parameters), DecisionTreeClassifier(**parameters)
    ours.fit(holes, y, weights)
    plain.fit(holes, y, weights)
    assert export_text(ours) == export_text(plain)
    assert_allclose(ours.predict_proba(holes), plain.predict_proba(holes))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_distance_weighting_uses_the_samples_of_the_leaf(container):
    queries = X + np.random.default_rng(0).normal(0, 0.3, X.shape)
    tree = ProbabilityTree("distance_weighted", max_depth=2, random_state=0).fit(container(X), Y)
    closeness = (tree.apply(queries)[:, None] == tree.apply(X)) / np.linalg.norm(queries[:, None] - X, axis=2)
    expected = closeness @ np.eye(3)[Y] / closeness.sum(axis=1, keepdims=True)
    assert_allclose(tree.predict_proba(container(queries)), expected)


def test_samples_at_distance_zero_share_everything_by_weight():
    tree = ProbabilityTree("distance_weighted", min_samples_split=9).fit([[0.1], [0.1], [0.2]], [0, 1, 2], [1, 3, 50])
    assert_allclose(tree.predict_proba([[0.1], [0.2]]), [[0.25, 0.75, 0], [0, 0, 1]])


def test_a_leaf_too_large_for_one_block_of_distances():
    rng = np.random.default_rng(0)
    points, y, queries = rng.random((1500, 2)), rng.integers(2, size=1500), rng.random((800, 2))
    closeness = 1 / np.linalg.norm(queries[:, None] - points, axis=2)
    tree = ProbabilityTree("distance_weighted", min_samples_split=2000).fit(points, y)
    assert_allclose(tree.predict_proba(queries)[:, 1], closeness @ y / closeness.sum(axis=1))


@pytest.mark.parametrize("method", METHODS)
def test_weights_are_repeats_and_small_ones_are_scaled_up(method):
    repeats, (points, y) = np.arange(20) % 4, TWO_LEAVES

    def estimate(*data):
        return ProbabilityTree(method).fit(*data).predict_proba([[0.2], [0.9]])

    assert_allclose(estimate(points, y, repeats), estimate(points.repeat(repeats, axis=0), y.repeat(repeats)))
    assert_allclose(estimate(points, y, np.full(20, 1 / 20)), estimate(points, y))


@pytest.mark.parametrize("method", METHODS)
def test_in_bagging_and_boosting(method):
    y = np.append(Y[:-1], 3)  # most bootstraps leave this class without weight
    for ensemble in (BaggingClassifier, AdaBoostClassifier):
        model = ensemble(ProbabilityTree(method, max_depth=3), n_estimators=5, random_state=0).fit(X, y)
        assert model.score(X, y) > 0.9


def test_refusals():
    with pytest.raises(ValueError, match="method"):
        ProbabilityTree("witten").fit(X, Y)
    with pytest.raises(ValueError, match="one value per class"):
        ProbabilityTree("m", priors=[1, 2]).fit(X, Y)
    with pytest.raises(ValueError, match="one label per sample"):
        ProbabilityTree().fit(X, np.c_[Y, Y])
    with pytest.raises(ValueError, match="NaN"):
        ProbabilityTree("distance_weighted").fit(np.where(X > 7, np.nan, X), Y)
    with pytest.raises(ValueError, match=r"[Nn]egative"):
        ProbabilityTree().fit(X, Y, np.append(np.ones(149), -1))
