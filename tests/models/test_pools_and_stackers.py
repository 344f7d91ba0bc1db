"""The fits by log loss under a prior: against a general solver, in folds, and at their limits."""

import numpy as np
import pytest
from fit_cases import SEARCHING, each, ensemble, fresh
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

import fastfusion as ff
from fastfusion.fitting import examples, priors, solvers
from fastfusion.fitting.folds import make_folds
from fastfusion.fitting.training import read_training
from fastfusion.wrappers.out_of_fold import CrossFits

pytestmark = pytest.mark.filterwarnings("error")

CROSS_FITTED = [ff.PowerPool(), ff.LogisticStacker(), *SEARCHING]
ALL = [ff.LogPool(), *CROSS_FITTED]


def log_loss(probabilities, y):
    return -np.log(probabilities[np.arange(len(y)), y]).mean()


def held_out(model, profiles, y, folds, weights=None):
    fit = CrossFits(read_training(model, profiles, y, weights, None), model, folds).fit(model)
    return fit.model._state(), fit.held_out.probabilities()


def test_the_power_pool_is_the_most_probable_one():
    profiles, y = ensemble(120)
    profiles = profiles.round(2)

    def objective(point):
        w, bias, (alpha, log_beta, log_epsilon) = softmax(point[:4]), point[4:7], point[7:]
        scores = np.log(w @ (profiles + np.exp(log_epsilon)) ** alpha) * np.exp(log_beta) / alpha + bias
        squares = log_beta**2 + ((alpha - 0.5) / 0.5) ** 2 + ((log_epsilon - np.log(0.001)) / 2) ** 2 + 4 * bias @ bias
        return 120 * log_loss(softmax(scores, axis=1), y) - 2 * np.log(w).mean() + squares / 2

    best, model = minimize(objective, [0] * 7 + [0.5, 0, -7]).x, ff.PowerPool().fit(profiles, y)
    found = [*model.weights_, *model.bias_, model.alpha_, np.log(model.beta_), np.log(model.epsilon_)]
    assert_allclose(found, [*softmax(best[:4]), *best[4:]], atol=1e-3)


def test_the_power_pool_tells_a_product_from_a_mean():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=8000)
    profiles = softmax(np.eye(3)[y][:, None] + rng.standard_normal((8000, 3, 3)), axis=2)
    product = ff.PowerPool().fit(profiles, y)
    assert (product.alpha_, product.beta_) == (pytest.approx(0, abs=0.15), pytest.approx(3, abs=0.2))
    profiles = rng.dirichlet([0.3] * 3, (8000, 3))
    mean = ff.PowerPool().fit(profiles, (rng.random((8000, 1)) > profiles.mean(axis=1).cumsum(axis=1)).sum(axis=1))
    assert_allclose([mean.alpha_, mean.beta_], 1, atol=0.15)


@pytest.mark.parametrize("has_matrices", [True, False])
@pytest.mark.slow
def test_the_log_stacker_is_the_mean_of_the_folds_under_the_best_prior(has_matrices, monkeypatch):
    if not has_matrices:
        monkeypatch.setattr("fastfusion.models.log_stacker.MOST_SEARCHED", 0)
    profiles, y = ensemble(150, 2, 3)
    profiles[:, 1] = profiles[:, 1, [1, 0, 2]]
    z = np.log(profiles + 0.001)
    z -= z.mean(axis=2, keepdims=True)

    def coefficients(point, tau):  # from variables of unit variance
        own = (1 + 2 * point[0]) / 2 + 3 * tau * point[1:3]
        return own[:, None, None] * np.eye(3) + has_matrices * tau * point[6:].reshape(2, 3, 3), 3 * point[3:6]

    def loss(rows, weights, bias):
        return -log_softmax(np.einsum("nik,ikj->nj", z[rows], weights) + bias, axis=1)[range(len(rows)), y[rows]].sum()

    def fit(rows, tau):
        return coefficients(minimize(lambda x: x @ x / 2 + loss(rows, *coefficients(x, tau)), np.zeros(24)).x, tau)

    folds = make_folds(y)
    fits = [[fit(train, tau) for train, _ in folds] for tau in (0.03, 0.1, 0.3, 1)]
    best = min(fits, key=lambda each: sum(loss(test, *own) for (_, test), own in zip(folds, each, strict=True)))
    model, (weights, bias) = ff.LogStacker().fit(profiles, y), zip(*best, strict=True)
    assert_allclose(model.weights_, np.mean(weights, axis=0), atol=1e-3)
    assert_allclose(model.bias_, np.mean(bias, axis=0), atol=1e-3)


@each(SEARCHING)
def test_a_search_on_part_of_the_samples_still_fits_them_all(blank, monkeypatch):
    profiles, y = ensemble(1500)
    profiles, blank = np.roll(profiles, 1, axis=2), fresh(blank, sanity_check=False)
    whole = log_loss(fresh(blank).fit(profiles, y).predict_proba(profiles), y)
    monkeypatch.setattr(priors, "_MOST_SAMPLES", 200)
    assert log_loss(fresh(blank).fit(profiles, y).predict_proba(profiles), y) == pytest.approx(whole, rel=0.02)


@pytest.mark.slow
@each(SEARCHING)
def test_copies_of_a_sample_in_one_group_are_not_mistaken_for_evidence(blank):
    (profiles, y), copies = ensemble(1080, 6, 4), np.arange(80).repeat(8)
    plain, grouped = (fresh(blank).fit(profiles[copies], y[copies], groups=groups) for groups in (None, copies))
    losses = [log_loss(model.predict_proba(profiles[80:]), y[80:]) for model in (plain, grouped)]
    assert losses[1] < losses[0] / 2


@each(SEARCHING)
def test_samples_that_count_for_nothing_change_no_fold(blank):
    profiles, y = ensemble()
    right = fresh(blank).fit(profiles[40:], y[40:], groups=np.arange(40, 240) // 3)
    profiles[:20], weights = np.nan, (np.arange(240) // 20 != 1)
    found = fresh(blank, nan_policy="omit").fit(profiles, y, weights, groups=np.arange(240) // 3)
    assert_array_equal(found.weights_, right.weights_)


@each(SEARCHING)
def test_a_search_copes_with_too_little_to_split(blank):
    profiles, y = ensemble()
    assert fresh(blank).fit(profiles, y, groups=np.zeros(240)).score(profiles, y) > 0.8
    for count in (1, 2, 3):
        assert fresh(blank).fit(profiles[:count], y[:count], classes=range(3)).predict_proba(profiles).min() > 0


@each(CROSS_FITTED[:2])
def test_out_of_fold_results_are_those_of_separate_fits(blank):
    (profiles, y), rows = ensemble(), np.arange(240)
    profiles[::7, 1], profiles[200], weights = np.nan, np.nan, rows % 4
    blank, folds = fresh(blank, nan_policy="omit"), [(rows[:100], rows[100:150]), (rows[:150], rows[180:])]
    state, found = held_out(blank, profiles, y, folds, weights)
    right = np.full((240, 3), np.nan)
    for train, test in folds:
        right[test] = fresh(blank).fit(profiles[train], y[train], weights[train]).predict_proba(profiles[test])
    assert_allclose(found, right, atol=5e-3)  # the stacker centres its prior on the bias by all the profiles
    assert_allclose(state["weights_"], fresh(blank).fit(profiles, y, weights).weights_, atol=1e-3)


@each(SEARCHING)
def test_given_folds_serve_the_search_and_see_no_label_that_they_test(blank, monkeypatch):
    profiles, y = ensemble()
    right, folds = fresh(blank).fit(profiles, y), make_folds(y)
    monkeypatch.delattr(examples, "make_folds")
    assert_allclose(held_out(blank, profiles, y, folds)[0]["weights_"], right.weights_, atol=1e-3)
    swapped = np.where(np.arange(240) < 80, (y + 1) % 3, y)
    found = held_out(blank, profiles, swapped, [(np.arange(80, 240), np.arange(80))])[1]
    assert np.mean(found[:80].argmax(axis=1) == y[:80]) > 0.8


@each(ALL)
def test_a_class_needs_no_sample(blank):
    profiles, y = ensemble()
    model = fresh(blank).fit(profiles[y < 2], y[y < 2], classes=range(3))
    assert model.score(profiles[y < 2], y[y < 2]) > 0.85
    assert model.predict_proba(profiles)[:, 2].min() > 0


@each([ff.LogPool(), ff.PowerPool(), ff.LogStacker()])
def test_a_large_vocabulary(blank, tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(3000, size=40)
    scores = rng.standard_normal((40, 2, 3000))
    scores[range(40), 0, y] += 7
    profiles = softmax(scores, axis=2)
    fresh(blank).fit(profiles[:20], y[:20], classes=range(3000)).save(tmp_path / "model")
    model = ff.load(tmp_path / "model")
    assert model.weights_.shape == (2,) and model.weights_[0] > model.weights_[1]
    assert model.score(profiles[20:], y[20:]) > 0.9


@each(ALL)
def test_a_fit_that_stops_early_says_so_once(blank, monkeypatch):
    monkeypatch.setattr(solvers, "MOST_STEPS", 1)
    with pytest.warns(UserWarning, match=f"{type(blank).__name__} stopped before it converged") as caught:
        fresh(blank).fit(*ensemble())
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.slow
def test_heavy_weights_on_the_digits_converge():
    profiles, y = ff.datasets.load_digits_ensemble()
    model = ff.LogisticStacker().fit(profiles, y, np.full(len(y), 100))
    # At the optimum, the pull of the prior on each weight off the diagonal balances that of the samples.
    pull = 100 * np.einsum(
        "nik,nj->ikj", profiles - profiles.mean(axis=0), np.eye(10)[y] - model.predict_proba(profiles)
    )
    off_diagonal = ~np.eye(10, dtype=bool)
    assert_allclose(pull[:, off_diagonal], model.weights_[:, off_diagonal], atol=0.05)


def test_a_solver_that_is_misled_by_a_wrong_gradient_has_not_converged():
    assert not solvers.minimise(lambda x: (x @ x, -2 * x), np.ones(2)).converged


@each(CROSS_FITTED)
def test_out_of_fold_results_from_logits_are_those_from_their_softmax(blank):
    profiles, y = ensemble()
    found = held_out(fresh(blank, input="logits"), np.log(profiles) + 3, y, make_folds(y))[1]
    assert_allclose(found, held_out(blank, profiles, y, make_folds(y))[1], atol=1e-4)


@pytest.mark.parametrize("blank", [ff.PowerPool(), ff.LogStacker()], ids=repr)
def test_log_probabilities_stay_finite(blank):
    model = fresh(blank).fit(*ensemble())
    if isinstance(model, ff.PowerPool):
        model.beta_ = 1000.0
    else:
        model.weights_ = 1000 * model.weights_
    profile = np.array([[1, 0, 0]] * 4, np.float32)
    assert_array_equal(model.predict_proba(profile), [1, 0, 0])
    logs = model.predict_log_proba(profile)
    assert np.isfinite(logs).all() and logs[1:].max() < -1000
