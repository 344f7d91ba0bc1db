"""LogPool, against a general solver and ensembles whose right answer is known."""

from pathlib import Path

import numpy as np
import pytest
from fit_cases import ensemble
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

import fastfusion as ff


def objective(point, floor, profiles, y):
    """The total log loss, and the documented prior."""
    weights, bias = np.split(point, [profiles.shape[1]])
    scores = log_softmax(weights @ np.log(np.maximum(profiles, floor)) + bias, axis=1)
    return -scores[np.arange(len(y)), y].sum() + (np.sum((weights - 1 / len(weights)) ** 2) + bias @ bias) / 20


def best_for(floor, profiles, y):
    _, L, c = profiles.shape
    bounds = [(0, None)] * L + [(None, None)] * c
    return minimize(objective, np.full(L + c, 0.2), (floor, profiles, y), "SLSQP", bounds=bounds, tol=1e-10)


def independent_posteriors(n, L, priors=(1 / 3,) * 3):
    rng = np.random.default_rng(0)
    y = rng.choice(3, n, p=priors)
    return softmax(np.eye(3)[y][:, None] + rng.standard_normal((n, L, 3)), axis=2), y


@pytest.mark.parametrize("decimals", [1, 2, 16])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_the_fit_is_the_best_at_the_largest_floor_within_a_nat(seed, decimals):
    profiles, y = ensemble(seed=seed)
    profiles = profiles.round(decimals)
    profiles[:, 3] = np.roll(profiles[:, 3], 1, axis=1) if seed else profiles[:, 3]
    model = ff.LogPool().fit(profiles, y)
    point, right = np.append(model.weights_, model.bias_), best_for(model.floor_, profiles, y)
    assert_allclose(point, right.x, atol=1e-3)
    assert model.weights_.min() >= 0
    best = min(best_for(floor, profiles, y).fun for floor in [*10 ** -np.arange(1, 7, 0.5), 1e-37])
    assert objective(point, model.floor_, profiles, y) < best + 1.01
    assert model.floor_ == pytest.approx(0.1) or best_for(1.1 * model.floor_, profiles, y).fun > best + 0.8
    assert_array_equal(
        model.supports(profiles), ff.log_pool(profiles, model.weights_, bias=model.bias_, floor=model.floor_)
    )


def test_independent_members_are_multiplied_and_copies_averaged():
    profiles, y = independent_posteriors(8000, 3)
    assert_allclose(ff.LogPool().fit(profiles, y).weights_, 1, atol=0.08)
    assert_allclose(ff.LogPool().fit(profiles[:, [0, 0, 0, 0]], y).weights_, 0.25, atol=0.02)


def test_the_bias_learns_the_priors():
    profiles, y = independent_posteriors(8000, 2, (0.7, 0.2, 0.1))
    assert_allclose(softmax(ff.LogPool().fit(profiles, y).bias_), [0.7, 0.2, 0.1], atol=0.02)


def test_the_floor_rises_to_lift_false_vetoes():
    profiles, y = independent_posteriors(4000, 3)
    profiles[np.arange(0, 4000, 10), 0, y[::10]] = 0
    model = ff.LogPool().fit(profiles, y)
    assert model.floor_ > 0.01
    assert model.predict_proba(profiles).min() > 0


def test_the_floor_sinks_below_the_supports_of_overconfident_members():
    profiles, y = independent_posteriors(4000, 3)
    model = ff.LogPool().fit(softmax(12 * np.log(profiles), axis=2), y)
    assert model.floor_ < 1e-15
    assert_allclose(12 * model.weights_, ff.LogPool().fit(profiles, y).weights_, atol=0.02)


def test_a_member_that_later_sticks_at_zero_does_not_silence_the_rest():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=3000)
    profiles = softmax(np.eye(2)[y][:, None] + rng.standard_normal((3000, 5, 2)), axis=2)
    model = ff.LogPool().fit(profiles, y)
    assert model.floor_ > 1e-3 and model.score(profiles, y) > 0.93
    profiles[:, 0] = [1, 0]
    assert model.score(profiles, y) > 0.7


def test_one_member_left_alone_decides_even_if_it_has_no_weight():
    profiles, y = ff.datasets.load_digits_ensemble()
    model = ff.LogPool(nan_policy="omit").fit(profiles, y)
    assert model.weights_[0] == 0
    for member in range(7):
        alone = np.where(np.arange(7)[:, None] == member, profiles, np.nan)
        assert model.score(alone, y) > np.mean(profiles[:, member].argmax(axis=1) == y) - 0.02


def test_a_model_file_of_the_first_release_rescales_too():
    model = ff.load(Path(__file__).parents[1] / "formats/fixtures/v1/log_pool.ffm").set_params(nan_policy="omit")
    profile = np.full((model.n_members_, len(model.classes_)), np.nan)
    profile[0] = softmax(np.arange(len(model.classes_)) / 4)
    right = softmax(model.weights_.sum() * np.log(np.maximum(profile[0], model.floor_)) + model.bias_)
    assert_allclose(model.predict_proba(profile), right)


def test_from_logits_the_floor_sinks_below_what_probabilities_can_hold():
    profiles, y = independent_posteriors(4000, 3)
    model = ff.LogPool(input="logits").fit(100 * np.log(profiles, dtype=np.float32), y)
    assert model.floor_ < 1e-100
    assert_allclose(100 * model.weights_, ff.LogPool().fit(profiles, y).weights_, atol=0.03)
