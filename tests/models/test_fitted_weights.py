"""The weights of WeightedAverage, against plain NumPy and general solvers."""

import itertools

import numpy as np
import pytest
from fit_cases import ensemble, errors_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import lsq_linear

import fastfusion as ff

VARIANCE_FITS = [{}, {"nonnegative": True}, {"method": "inverse_variance"}]


def weights(profiles, y, sample_weight=None, **parameters):
    return ff.WeightedAverage(**parameters).fit(profiles, y, sample_weight).weights_


def covariances(profiles, y, sample_weight=None):
    errors = errors_of(profiles, y)
    return np.array([np.cov(column, aweights=sample_weight, bias=True) for column in errors.T])


def least_variance(covariance):
    solved = np.linalg.solve(covariance, np.ones(len(covariance)))
    return solved / solved.sum()


def least_variance_on_simplex(covariance):
    """By trying every subset of members."""
    candidates = []
    for mask in itertools.product([False, True], repeat=len(covariance)):
        if any(mask):
            candidates.append(np.zeros(len(covariance)))
            candidates[-1][list(mask)] = least_variance(covariance[np.ix_(mask, mask)])
    return min((w for w in candidates if w.min() >= 0), key=lambda w: w @ covariance @ w)


def shrunk(matrix, s):
    return (1 - s) * matrix + s * np.trace(matrix) / len(matrix) * np.eye(len(matrix))


def test_the_regression_example():
    first = [0.71, 0.76, 0.15, 0.09, 0.15, 0.62, 0.98, 0.56, 0.44, 0.79]
    second = [0.41, 0.27, 0.91, 0.15, 0.64, 0.90, 0.68, 0.95, 0.22, 0.14]
    profiles, y = ff.binary(1 - np.column_stack([first, second])), [0] * 3 + [1] * 7
    assert_allclose(covariances(profiles, y)[0] * 10 / 9, [[0.3183, 0.2206], [0.2206, 0.3388]], atol=5e-5)
    assert_allclose(weights(profiles, y), [0.5474, 0.4526], atol=5e-5)
    assert_allclose(weights(profiles, y, per="class").T, [[0.5474, 0.4526]] * 2, atol=5e-5)
    assert_allclose(weights(profiles, y, method="inverse_variance"), [0.5156, 0.4844], atol=5e-5)


@pytest.mark.parametrize("shrinkage", [0, 0.3, 1])
@pytest.mark.parametrize(
    ("parameters", "solve"),
    [
        ({}, least_variance),
        ({"nonnegative": True}, least_variance_on_simplex),
        ({"method": "inverse_variance"}, lambda S: least_variance(np.diag(np.diag(S)))),
    ],
)
def test_variance_weights_follow_their_formulas(parameters, solve, shrinkage):
    for seed in range(4):
        profiles, y = ensemble(60, 6, 3, seed)
        given = np.random.default_rng(seed).uniform(0.1, 3, len(y))
        S = covariances(profiles, y, given)
        assert min(least_variance(own).min() for own in S) < 0, "the constraint would be idle"
        right = solve(shrunk(S.mean(axis=0), shrinkage))
        assert_allclose(weights(profiles, y, given, shrinkage=shrinkage, **parameters), right, atol=1e-10)
        right = np.column_stack([solve(shrunk(own, shrinkage)) for own in S])
        assert_allclose(weights(profiles, y, given, per="class", shrinkage=shrinkage, **parameters), right, atol=1e-10)


def test_auto_shrinkage_is_the_oas_estimate():
    oas = pytest.importorskip("sklearn.covariance").oas
    profiles, y = ensemble(30, 8)
    right = [least_variance(oas(column.T)[0]) for column in errors_of(profiles, y).T]
    assert_allclose(weights(profiles, y, per="class", shrinkage="auto"), np.transpose(right), atol=1e-10)

    rows = profiles.reshape(30, -1)
    right = np.linalg.solve(oas(rows, assume_centered=True)[0], rows.T @ np.eye(3)[y] / 30)
    assert_allclose(weights(profiles, y, per="profile", shrinkage="auto"), right.reshape(8, 3, 3), atol=1e-10)


def test_shrinkage_helps_a_large_ensemble():
    profiles, y = ensemble(2060, 40, 2)
    plain, helped = (ff.WeightedAverage(shrinkage=s).fit(profiles[:60], y[:60]) for s in (0, "auto"))
    assert helped.score(profiles[60:], y[60:]) > plain.score(profiles[60:], y[60:])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("per", ["member", "class"])
@pytest.mark.parametrize("parameters", VARIANCE_FITS, ids=str)
class TestSingularCovariances:
    def test_duplicates_share_equally(self, parameters, per, dtype):
        for seed in range(10):
            profiles, y = ensemble(90, 5, 3, seed)
            profiles, copies = profiles.astype(dtype), np.array([0, 1, 0, 2, 3, 4, 0, 3])
            alone = weights(profiles, y, per=per, **parameters)
            right = alone[copies] if "method" in parameters else (alone.T / np.bincount(copies)).T[copies]
            found = weights(profiles[:, copies], y, per=per, **parameters)
            assert_allclose(found, right / right.sum(axis=0), atol=1e-9)

    def test_a_perfect_member_takes_all(self, parameters, per, dtype):
        profiles, y = ensemble(L=5)
        profiles[:, 2], profiles[:, 0] = np.eye(3)[y], profiles[:, 1]
        found = weights(profiles.astype(dtype), y, per=per, **parameters)
        assert (found.T == [0, 0, 1, 0, 0]).all()
        profiles[:, 4] = profiles[:, 2]
        found = weights(profiles.astype(dtype), y, per=per, **parameters)
        assert_allclose(found.T - [0, 0, 0.5, 0, 0.5], 0, atol=1e-12)
        assert found.min() == 0, "a weight of -1e-17 would change how absent members are treated"

    def test_perfect_members_alone_are_equal(self, parameters, per, dtype):
        y = np.arange(12) % 3
        assert_allclose(weights(np.eye(3, dtype=dtype)[y][:, None].repeat(4, axis=1), y, per=per, **parameters), 0.25)


def test_more_members_than_samples_give_the_limit_of_a_ridge():
    profiles, y = ensemble(6, 12, 2)
    right = least_variance(covariances(profiles, y).mean(axis=0) + 1e-10 * np.eye(12))
    assert_allclose(weights(profiles, y), right, atol=1e-5)


def test_inverse_variance_tells_nearly_perfect_members_apart():
    profiles, y = ensemble(L=3)
    profiles[:, :2] = np.eye(3)[y][:, None] - errors_of(profiles, y)[:, :1] * [[1e-8], [2e-8]]
    assert_allclose(weights(profiles, y, method="inverse_variance"), [0.8, 0.2, 0], atol=1e-6)


def test_weights_far_apart_still_serve_float32():
    profiles, y = ensemble(L=3)
    profiles[:, 0] = np.maximum(np.eye(3)[y], 1e-25 * profiles[:, 0])
    model = ff.WeightedAverage(method="inverse_variance", nan_policy="omit").fit(profiles, y)
    assert_array_equal(model.predict(profiles.astype(np.float32)), y)


def test_accuracy_weights():
    profiles, y = ensemble()
    profiles, given = profiles.round(1), np.random.default_rng(0).random(len(y))  # with ties
    is_right = profiles.argmax(axis=2) == y[:, None]
    right = np.average(is_right, axis=0, weights=given)
    assert_allclose(weights(profiles, y, given, method="accuracy"), right / right.sum())
    right = np.column_stack([np.average(is_right[y == j], axis=0, weights=given[y == j]) for j in range(3)])
    assert_allclose(weights(profiles, y, given, method="accuracy", per="class"), right / right.sum(axis=0))


@pytest.mark.parametrize("n", [9, 200])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_profile_fit_is_the_minimum_norm_solution(n, dtype):
    profiles, y = ensemble(n)
    right, _, rank, _ = np.linalg.lstsq(profiles.reshape(n, 12), np.eye(3)[y], rcond=1e-9)
    assert rank == 9
    found = weights(profiles.astype(dtype), y, per="profile")
    assert_allclose(found, right.reshape(4, 3, 3), atol=(1e-4 if dtype is np.float32 else 1e-9) * abs(right).max())


def test_the_profile_fit_with_shrinkage_or_without_signs():
    profiles, y = ensemble()
    rows = profiles.reshape(-1, 12)
    right = np.linalg.solve(shrunk(rows.T @ rows, 0.2), rows.T @ np.eye(3)[y])
    assert_allclose(weights(profiles, y, per="profile", shrinkage=0.2), right.reshape(4, 3, 3), atol=1e-10)

    model = ff.WeightedAverage(per="profile", nonnegative=True).fit(profiles, y)
    right = [rows @ lsq_linear(rows, target, (0, np.inf), "bvls").x for target in np.eye(3)[y].T]
    assert model.weights_.min() >= 0
    assert_allclose(model.supports(profiles), np.transpose(right), atol=1e-7)


@pytest.mark.parametrize("n", [50, 2500])
@pytest.mark.parametrize("rows_sum_to_one", [True, False])
def test_greedy_weights_are_the_best_round_of_forward_selection(n, rows_sum_to_one):
    profiles, y = ensemble(n)
    given = np.random.default_rng(0).random(n)
    if not rows_sum_to_one:
        profiles = profiles * np.random.default_rng(1).uniform(0.2, 1, (n, 4, 1))

    def loss(counts):
        fused = counts @ profiles
        return -np.log(fused[np.arange(n), y] / fused.sum(axis=1)) @ given

    rounds = [np.zeros(4)]
    for _ in range(100):
        rounds.append(min(rounds[-1] + np.eye(4), key=loss))
    best = min(rounds[1:], key=loss)
    assert np.count_nonzero(best) > 1
    assert_allclose(weights(profiles, y, given, method="greedy"), best / best.sum(), atol=1e-12)


def test_greedy_weights_leave_out_a_member_that_misleads():
    profiles, y = ensemble()
    profiles[:, 1] = np.eye(3)[(y + 1) % 3]
    assert weights(profiles, y, method="greedy")[1] == 0


def test_a_covariance_that_is_mostly_rounding_still_gives_non_negative_weights():
    for seed in range(20):
        profiles, y = ensemble(2, 5, 2, seed)
        found = weights(profiles, y, [1e-11, 1], nonnegative=True)
        assert found.min() >= 0 and found.sum() == pytest.approx(1)
