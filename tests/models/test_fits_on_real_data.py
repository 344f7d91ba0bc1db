"""Held-out results of every trained combiner on real classifier outputs."""

import numpy as np
import pytest
from fit_cases import TRAINED, each, fresh

import fastfusion as ff

# Five-fold errors on mfeat. The best member alone has .044, and the mean .027.
MFEAT = [
    (ff.WeightedAverage(), 0.0385),
    (ff.WeightedAverage(nonnegative=True), 0.0385),
    (ff.WeightedAverage(method="inverse_variance"), 0.0355),
    (ff.WeightedAverage(method="accuracy"), 0.0300),
    (ff.WeightedAverage(method="greedy"), 0.0390),
    (ff.WeightedAverage(per="class"), 0.0340),
    (ff.WeightedAverage(per="profile"), 0.0310),
    (ff.FuzzyIntegral(), 0.0350),
    (ff.FuzzyIntegral("choquet"), 0.0335),
    (ff.FuzzyIntegral(measure="2-additive"), 0.0390),
    (ff.FuzzyIntegral(measure="full"), 0.0320),
    (ff.DecisionTemplates(), 0.0305),
    (ff.DecisionTemplates("symmetric"), 0.0285),
    (ff.DecisionTemplates("minkowski"), 0.0280),
    (ff.DecisionTemplates("mahalanobis"), 0.0300),
    (ff.DempsterShafer(), 0.0305),
    (ff.LogPool(), 0.0240),
    (ff.PowerPool(), 0.0225),
    (ff.LogStacker(), 0.0225),
]


@pytest.fixture(scope="module")
def mfeat(shared_data):
    with np.load(shared_data / "mfeat" / "profiles.npz") as data:
        return data["profiles"], data["labels"]


def held_out(blank, profiles, y):
    folds = pytest.importorskip("sklearn.model_selection").StratifiedKFold(5, shuffle=True, random_state=0)
    probabilities = np.empty(profiles.shape[::2])
    for train, test in folds.split(y, y):
        probabilities[test] = fresh(blank).fit(profiles[train], y[train]).predict_proba(profiles[test])
    return probabilities


def log_loss(probabilities, y):
    return -np.log(np.maximum(probabilities[np.arange(len(y)), y], 1e-15)).mean()


@pytest.mark.parametrize(("blank", "error"), MFEAT, ids=repr)
@pytest.mark.slow
def test_held_out_error_on_mfeat(mfeat, blank, error):
    assert np.mean(held_out(blank, *mfeat).argmax(axis=1) != mfeat[1]) == pytest.approx(error, abs=0.0011)


@pytest.mark.slow
def test_held_out_log_loss_on_mfeat(mfeat):
    assert log_loss(held_out(ff.WeightedAverage(method="greedy"), *mfeat), mfeat[1]) < 0.14
    assert log_loss(held_out(ff.LogPool(), *mfeat), mfeat[1]) < 0.083


def test_templates_give_real_probabilities(mfeat):
    assert log_loss(held_out(ff.DecisionTemplates(), *mfeat), mfeat[1]) < 0.12


@each(TRAINED)
def test_every_combiner_beats_the_typical_member_on_the_shipped_digits(blank):
    profiles, y = ff.datasets.load_digits_ensemble()
    accuracies = (profiles[1::2].argmax(axis=2) == y[1::2, None]).mean(axis=0)
    assert fresh(blank).fit(profiles[::2], y[::2]).score(profiles[1::2], y[1::2]) > np.median(accuracies)
