import numpy as np
import pytest
from adapter_cases import COMBINERS
from numpy.testing import assert_allclose, assert_array_equal

import fastfusion as ff

pytest.importorskip("sklearn")
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.ensemble import StackingClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from fastfusion.sklearn import FusionClassifier, StackedProfiles

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
X, CODES = load_iris(return_X_y=True)
X = (X + np.random.default_rng(0).normal(0, 0.4, X.shape))[:, 1:]  # as many features as classes
Y = np.array(["setosa", "versicolor", "virginica"])[CODES]
TREES = [(f"depth {depth}", DecisionTreeClassifier(max_depth=depth, random_state=0)) for depth in (2, 3)]
PROBABLE, MIXED = [("bayes", GaussianNB()), *TREES], [("ridge", RidgeClassifier()), *TREES]
two_and_three_classes = pytest.mark.parametrize("y", [Y, Y == "virginica"], ids=["three classes", "two classes"])


def assert_same(stack, members, combiner, X, y, **keywords):
    expected = FusionClassifier(members, combiner, cv=3).fit(X, y, **keywords)
    assert_allclose(stack.fit(X, y, **keywords).predict_proba(X), expected.predict_proba(X), atol=1e-5)
    assert_array_equal(stack.predict(X), expected.predict(X))


@two_and_three_classes
@pytest.mark.parametrize("combiner", [None, "product", *COMBINERS], ids=repr)
def test_any_combiner_is_a_final_estimator(combiner, y):
    weights = np.random.default_rng(1).exponential(size=150)
    stack = StackingClassifier(PROBABLE, StackedProfiles(combiner), cv=3)
    assert_same(stack, PROBABLE, combiner, X, y, sample_weight=weights)


@two_and_three_classes
@pytest.mark.parametrize("passthrough", [False, True])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_margins_and_raw_features(y, passthrough, container):
    final = StackedProfiles(ff.WeightedAverage(), n_members=3)
    stack = StackingClassifier([*MIXED, ("gone", "drop")], final, cv=3, passthrough=passthrough)
    assert_same(stack, MIXED, ff.WeightedAverage(), container(X), y)
    assert stack.final_estimator_.margins_.tolist() == [True, False, False]


def test_raw_features_may_be_text():
    table = pytest.importorskip("pandas").DataFrame(X, columns=list("abc")).assign(note="text")
    members = [("bayes", make_pipeline(make_column_transformer(("passthrough", ["a", "b"])), GaussianNB()))]
    stack = StackingClassifier(members, StackedProfiles(ff.LogPool(), n_members=1), cv=3, passthrough=True)
    assert_same(stack, members, ff.LogPool(), table, Y)


@two_and_three_classes
@pytest.mark.parametrize(("members", "passthrough"), [(MIXED, False), (PROBABLE, True)], ids=["margins", "features"])
def test_without_a_count_only_probabilities_are_taken(y, members, passthrough):
    with pytest.raises(ValueError, match="n_members=L"):
        StackingClassifier(members, StackedProfiles(), passthrough=passthrough).fit(X, y)


def test_raw_features_between_0_and_1():
    scaled = (X - X.min(axis=0)) / np.ptp(X, axis=0)
    stack = StackingClassifier(PROBABLE, StackedProfiles(), passthrough=True)
    with pytest.raises(ValueError, match="columns 9 to 11 of X hold no probabilities"):
        stack.fit(scaled, Y)
    with pytest.raises(ff.ImplausibleInput, match="column 3 does no better than chance"):
        stack.fit(scaled, Y == "virginica")
    stack.set_params(final_estimator__sanity_check=False).fit(scaled, Y == "virginica")
    StackedProfiles().fit(np.random.default_rng(0).random((150, 20)), Y == "virginica")


@pytest.mark.parametrize("passthrough", [False, True])
def test_predicted_labels_are_not_taken_for_margins(passthrough):
    stack = StackingClassifier(TREES[:1], StackedProfiles(n_members=1), stack_method="predict", passthrough=passthrough)
    with pytest.raises(ValueError, match=r"neither probabilities nor margins|need 3 columns"):
        stack.fit(X, Y)


def test_a_prefit_member_that_lacks_a_class_is_refused():
    members = [("two", GaussianNB().fit(X[50:], Y[50:])), ("all", KNeighborsClassifier(40).fit(X, Y))]
    with pytest.raises(ValueError, match="use FusionClassifier"):
        StackingClassifier(members, StackedProfiles(n_members=2), cv="prefit", passthrough=True).fit(X, Y)


def test_nested_parameters_and_shapes():
    stack = StackingClassifier(PROBABLE, StackedProfiles(ff.WeightedAverage()), cv=2)
    search = GridSearchCV(stack, {"final_estimator__combiner__per": ["class"]}, cv=2, error_score="raise").fit(X, Y)
    final = search.best_estimator_.final_estimator_
    assert final.combiner_.weights_.shape == (3, 3)
    with pytest.raises(ValueError, match="6 features"):
        final.predict(np.full((1, 6), 1 / 3))
    with pytest.raises(ValueError, match="n_members must be"):
        StackedProfiles(n_members=0).fit(X, Y)
