"""nan_policy="omit" in every fit."""

import numpy as np
import pytest
from fit_cases import COMBINERS, FITS, assert_same_fit, each, ensemble, fresh
from numpy.testing import assert_allclose

import fastfusion as ff


def with_holes():
    profiles, y = ensemble()
    present = np.random.default_rng(0).random((len(y), 4)) > 0.25
    present[~present.any(axis=1), 0] = True
    profiles[~present, 1] = np.nan  # one NaN makes the whole row absent
    return profiles, y, present


def filled(profiles, present):
    return np.where(present[..., None], profiles, profiles.mean(axis=1, where=present[..., None], keepdims=True))


def goes_by_member(model):
    by_parameter = getattr(model, "method", None) == "accuracy" or getattr(model, "measure", None) == "lambda"
    return by_parameter or isinstance(model, ff.DecisionTemplates | ff.DempsterShafer | ff.TemperatureScaling)


@each([model for model in FITS if not goes_by_member(model)])
def test_an_absent_row_is_the_mean_of_those_present(blank):
    profiles, y, present = with_holes()
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    right = fresh(blank).fit(filled(profiles, present), y, weights)
    assert_same_fit(fresh(blank, nan_policy="omit").fit(profiles, y, weights), right)


def test_templates_accuracies_and_temperatures_use_each_members_own_samples():
    profiles, y, present = with_holes()
    alone = [(profiles[present[:, i], i : i + 1], y[present[:, i]]) for i in range(4)]

    templates = np.concatenate([ff.DempsterShafer().fit(*own).templates_ for own in alone], axis=1)
    assert_allclose(ff.DempsterShafer(nan_policy="omit").fit(profiles, y).templates_, templates)
    assert_allclose(ff.DecisionTemplates(nan_policy="omit").fit(profiles, y).templates_, templates)
    model = ff.DecisionTemplates("mahalanobis", nan_policy="omit").fit(profiles, y)
    assert_allclose(model.templates_, templates)
    assert_allclose(model.covariance_, fresh(model).fit(filled(profiles, present), y).covariance_, atol=1e-14)

    accuracies = np.array([np.mean(rows[:, 0].argmax(axis=1) == truth) for rows, truth in alone])
    assert_allclose(ff.FuzzyIntegral(nan_policy="omit").fit(profiles, y).measure_.densities, accuracies)
    weights = ff.WeightedAverage(method="accuracy", nan_policy="omit").fit(profiles, y).weights_
    assert_allclose(weights, accuracies / accuracies.sum())

    temperatures = [ff.TemperatureScaling().fit(*own).temperatures_[0] for own in alone]
    assert_allclose(ff.TemperatureScaling(nan_policy="omit").fit(profiles, y).temperatures_, temperatures)


@each(FITS)
def test_samples_with_nobody_present_count_for_nothing(blank):
    profiles, y, _ = with_holes()
    blank, before = fresh(blank, nan_policy="omit"), profiles.copy()
    right = fresh(blank).fit(profiles[60:], y[60:])
    np.testing.assert_array_equal(profiles, before)
    profiles[:60] = np.nan
    assert_same_fit(fresh(blank).fit(profiles, y), right)
    assert_same_fit(fresh(blank).fit(np.ma.array(np.nan_to_num(profiles), mask=np.isnan(profiles)), y), right)
    with pytest.raises(ValueError, match=r"absent from every|no training sample"):
        fresh(blank).fit(profiles[:60], y[:60])


@each([model for model in FITS if goes_by_member(model)])
def test_a_member_that_is_never_present_is_named(blank):
    profiles, y = ensemble()
    profiles[:, 2] = np.nan
    with pytest.raises(ValueError, match="member 2 is absent from every training sample"):
        fresh(blank, nan_policy="omit").fit(profiles, y)


@each(FITS)
def test_nan_is_refused_by_default(blank):
    profiles, y = ensemble()
    profiles[200, 3, 1] = np.nan
    with pytest.raises(ValueError, match="sample 200, member 3, class 1 is NaN; pass nan_policy"):
        fresh(blank).fit(profiles, y)


@each(COMBINERS)
def test_a_sample_with_nobody_present_has_no_class(blank):
    profiles, y, _ = with_holes()
    model = fresh(blank, nan_policy="omit").fit(profiles, y)
    assert model.score(profiles, y) > 0.7
    profiles[17] = np.nan
    assert np.flatnonzero(np.isnan(model.predict_proba(profiles)).any(axis=1)).tolist() == [17]
    with pytest.raises(ValueError, match="absent for sample 17"):
        model.predict(profiles)
