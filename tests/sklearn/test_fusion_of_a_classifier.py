"""Every kind of combiner inside `FusionClassifier`, and `fusion_` as a model of its own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastfusion as ff

pytest.importorskip("sklearn")
from scipy.special import softmax
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from fastfusion.sklearn import FusionClassifier, StackedProfiles

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
X, CODES = load_iris(return_X_y=True)
X, Y = X + np.random.default_rng(0).normal(0, 0.5, X.shape), np.array(["setosa", "versicolor", "virginica"])[CODES]
MEMBERS = [("bayes", GaussianNB()), ("knn", KNeighborsClassifier()), ("ridge", RidgeClassifier())]
COMBINERS = [
    None,
    "dempster_shafer",
    ff.FixedRule("weighted_average", weights={"ridge": 1, "knn": 2, "bayes": 3}, nan_policy="omit"),
    ff.LogPool(),
    ff.PowerPool(),
    ff.LogStacker(),
    ff.LogisticStacker(variance="auto"),
    ff.Blend(["median", ff.PowerPool()]),
    ff.Calibrated("product", "both"),
    ff.Decision("mean", costs=[[0, 1, 1], [1, 0, 1], [3, 3, 0]]),
    ff.Decision(ff.WeightedAverage(), metric="f1"),
    ff.Cascade("mean", member_costs={"ridge": 1, "knn": 9, "bayes": 2}, tolerance=0.05),
    ff.AutoFusion(candidates=["mean", ff.LogPool()], cv=2),
]


def outputs_of(model):
    bayes, knn, ridge = model.estimators_
    return {
        "ridge": softmax(ridge.decision_function(X), 1),
        "knn": knn.predict_proba(X),
        "bayes": bayes.predict_proba(X),
    }


@pytest.mark.parametrize("calibrate", [False, True])
@pytest.mark.parametrize("combiner", COMBINERS, ids=repr)
def test_saved_and_loaded_it_gives_what_the_classifier_gives(combiner, calibrate, tmp_path):
    model = FusionClassifier(MEMBERS, combiner, cv=2, calibrate=calibrate).fit(X, Y, groups=np.arange(150) % 30)
    model.fusion_.save(tmp_path / "model")
    fusion, outputs, expected = ff.load(tmp_path / "model"), outputs_of(model), model.predict_proba(X)
    assert_allclose(fusion.predict_proba(outputs), expected, atol=1e-10)
    assert_array_equal(fusion.predict(outputs), model.predict(X))
    assert_allclose(fusion.scorer()({name: own[70] for name, own in outputs.items()}), expected[70], atol=1e-10)
    assert (abs(model.combiner_.predict_proba(outputs) - expected).max() > 0.01) == calibrate
    assert model.score(X, Y) > 0.75
    again = FusionClassifier(MEMBERS, FrozenEstimator(fusion)).fit(X, Y)
    assert_allclose(again.predict_proba(X), expected, atol=1e-10)


def test_a_cascade_stays_outermost_and_can_run_the_members():
    model = FusionClassifier(MEMBERS[:2], ff.Cascade("mean"), cv=2, calibrate=True).fit(X, Y)
    runners = {name: member.predict_proba for name, member in model.named_estimators_.items()}
    assert_allclose(model.fusion_.run(runners, X), model.predict_proba(X), atol=1e-10)
    assert not isinstance(model.combiner_.combiner_, ff.Calibrated)


def test_a_search_reaches_inside_a_wrapper():
    model = FusionClassifier(MEMBERS[:2], ff.Calibrated(ff.FixedRule("generalized_mean")), cv=2)
    search = GridSearchCV(model, {"combiner__combiner__alpha": [2]}, cv=2, error_score="raise").fit(X, Y)
    assert search.best_estimator_.fusion_.combiner_.alpha == 2


def test_refusals():
    with pytest.raises(NotFittedError):
        _ = FusionClassifier(MEMBERS).fusion_
    for y in (Y, np.eye(3)[CODES]):
        with pytest.raises(TypeError, match=r"cannot be a MultiLabel.* MultiOutputClassifier"):
            FusionClassifier(MEMBERS, ff.MultiLabel("mean")).fit(X, y)
    with pytest.raises(TypeError, match="cannot be a MultiLabel"):
        StackedProfiles(ff.MultiLabel("mean")).fit(np.eye(3)[CODES], Y)
