"""Fits with no parameter for each class, where most classes never occur."""

import pickle
import tracemalloc

import numpy as np
import pytest
from fit_cases import TRAINED, assert_same_fit, each, ensemble, errors_of, fresh, has_no_class_parameters
from numpy.testing import assert_allclose, assert_array_equal

import fastfusion as ff

MODELS = list(filter(has_no_class_parameters, TRAINED))
P, Y = ensemble(120)


@each(MODELS)
def test_classes_that_never_occur_change_nothing(blank):
    columns, wide = np.array([3, 17, 40]), np.zeros((*P.shape[:2], 50))
    wide[:, :, columns] = P
    assert_same_fit(fresh(blank).fit(wide, columns[Y], classes=range(50)), fresh(blank).fit(P, Y))
    assert_same_fit(fresh(blank).fit(wide, columns[Y]), fresh(blank).fit(P, Y))
    with pytest.raises(ValueError, match=r"such as range\(50\)"):
        fresh(blank).fit(wide, columns[Y] + 10)
    with pytest.raises(ValueError, match="no training sample"):
        fresh(blank).fit(P, Y, np.zeros(120))


def test_supports_for_a_class_that_never_occurs_count_as_errors():
    profiles, y = P[Y < 2], Y[Y < 2]
    covariance = np.mean([np.cov(errors.T) for errors in errors_of(profiles, y).transpose(2, 0, 1)], axis=0)
    expected = np.linalg.solve(covariance, np.ones(4))
    model = ff.WeightedAverage().partial_fit(profiles, y, classes=range(3))
    assert_allclose(model.weights_, expected / expected.sum())


@each([ff.WeightedAverage(), ff.WeightedAverage(method="greedy"), ff.FuzzyIntegral(), ff.FuzzyIntegral(measure="full")])
@pytest.mark.slow
def test_a_language_models_logits_take_memory_in_proportion(blank, tmp_path):
    rng, count = np.random.default_rng(0), 50_000
    tokens, logits = rng.integers(0, count, 6), rng.standard_normal((2, 6, count), np.float32)
    logits[0, np.arange(6), tokens] += np.arange(9, 15)
    logits[1, 0, tokens[0]] += 9
    model = fresh(blank, input="logits").fit(list(logits[:, :, :9]), tokens % 9, classes=range(9))  # compiles
    tracemalloc.start()
    try:
        model.fit(list(logits), tokens, classes=range(count))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < count**2 / 20
    model.save(tmp_path / "model")
    assert_array_equal(ff.load(tmp_path / "model").predict(list(logits))[1:], tokens[1:])


@each([ff.WeightedAverage(), ff.FuzzyIntegral()])
def test_a_model_that_the_first_release_saved_while_it_waited(blank, tmp_path, monkeypatch):
    data = P[Y < 2], Y[Y < 2], None, range(3)
    with monkeypatch.context() as first_release:
        first_release.setattr(type(blank), "_needs_every_class", lambda _: True)
        waiting = fresh(blank).partial_fit(*data)
        assert not waiting.__sklearn_is_fitted__()
        waiting.save(tmp_path / "model")
    for model in ff.load(tmp_path / "model"), pickle.loads(pickle.dumps(waiting)):
        assert_same_fit(model, fresh(blank).fit(*data))
