# ruff: noqa: E402
"""Members that depart from scikit-learn's conventions: in their labels, outputs, margins and weights."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastfusion as ff

sklearn = pytest.importorskip("sklearn")
lightgbm, xgboost = pytest.importorskip("lightgbm"), pytest.importorskip("xgboost")
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.datasets import load_digits, load_iris
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.multiclass import OneVsRestClassifier, OutputCodeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import SelfTrainingClassifier
from sklearn.svm import SVC

from fastfusion.sklearn import FusionClassifier, StackedProfiles

_QUIET = pytest.mark.filterwarnings(
    "error::UserWarning",
    "ignore:X does not have valid feature names, but LGBM",
    "ignore:y contains no unlabeled samples",
    "ignore:The scoring .* does not support sample_weight",
)
pytestmark = [_QUIET, pytest.mark.slow]
X, CODES = load_iris(return_X_y=True)
X = X + np.random.default_rng(0).normal(0, 0.3, X.shape)
TEXT = np.array(["setosa", "versicolor", "virginica"])[CODES]
IS_LAST = (CODES == 2).astype(int)
LABELS = {
    "text": TEXT,
    "objects": TEXT.astype(object),
    "from 1": CODES + 1,
    "with gaps": 2 * CODES,
    "floats": CODES + 1.0,
    "signs": 2 * IS_LAST - 1,
    "1 and 2": IS_LAST + 1,
    "booleans": CODES == 2,
}
any_labels = pytest.mark.parametrize("y", LABELS.values(), ids=LABELS)


def codes_of(y):
    return np.unique(y, return_inverse=True)[1]


def boosted(**keywords):
    return xgboost.XGBClassifier(**{"n_estimators": 5, "max_depth": 2, "n_jobs": 1, **keywords})


def light(**keywords):
    return lightgbm.LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1, **keywords)


def alone(member, **keywords):
    return FusionClassifier([("only", member)], **keywords)


class Network:
    """As a Keras model: no classes, no tags, no `get_params`, and probabilities from `predict`."""

    def __init__(self, y, method="predict_proba"):
        self.layers = getattr(LogisticRegression(max_iter=500).fit(X, y), method)

    def fit(self, x, y):
        raise AssertionError("a prefit member must not be trained")

    def predict(self, x):
        outputs = self.layers(x).astype(np.float32)
        return outputs[:, 1:] if outputs.shape[1] == 2 else outputs


@any_labels
def test_boosted_trees_take_any_labels(y):
    members = [("xgb", boosted()), ("lgb", light())]
    model = FusionClassifier(members, ff.DempsterShafer(), cv=2).fit(X, y)
    expected = FusionClassifier(members, ff.DempsterShafer(), cv=2).fit(X, codes_of(y))
    assert_array_equal(model.oof_profiles_, expected.oof_profiles_)
    assert_array_equal(model.profiles(X)[:, 0], boosted().fit(X, codes_of(y)).predict_proba(X))
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), np.unique(y)[expected.predict(X)])
    assert isinstance(model.named_estimators_.xgb, xgboost.XGBClassifier)
    assert_array_equal(model.named_estimators_.lgb.classes_, np.unique(y))


@pytest.mark.parametrize(
    "wrap", [lambda each: make_pipeline(StandardScaler(), each), lambda each: GridSearchCV(each, {}, cv=2)]
)
def test_xgboost_inside_a_wrapper(wrap):
    expected = wrap(boosted()).fit(X, CODES).predict_proba(X)
    assert_allclose(alone(wrap(boosted())).fit(X, TEXT).predict_proba(X), expected, rtol=1e-6)


def test_xgboost_in_a_fold_that_lacks_a_class():
    with pytest.warns(UserWarning, match="in some folds"):
        model = alone(boosted(), combiner=ff.DempsterShafer(), cv=KFold(3)).fit(X, CODES)
    expected = boosted().fit(X[CODES != 1], IS_LAST[CODES != 1]).predict_proba(X[50:100])
    assert_array_equal(model.oof_profiles_[50:100, 0], np.insert(expected, 1, 0, axis=1))


def test_the_labels_for_early_stopping_are_encoded_too():
    member, y = boosted(n_estimators=40, early_stopping_rounds=2), IS_LAST + 1
    with sklearn.config_context(enable_metadata_routing=True):
        model = alone(member.set_fit_request(eval_set=True, verbose=True))
        model.fit(X[::2], y[::2], eval_set=[(X[1::2], y[1::2])], verbose=False)
    member.fit(X[::2], IS_LAST[::2], eval_set=[(X[1::2], IS_LAST[1::2])], verbose=False)
    assert model.estimators_[0].evals_result() == member.evals_result()


def test_members_that_read_the_labels_keep_them():
    readers = [light(class_weight={1: 1, 2: 30, 3: 1}), DummyClassifier(strategy="constant", constant=2)]
    model = FusionClassifier([("xgb", boosted()), *zip("ab", readers, strict=True)]).fit(X, CODES + 1)
    for i, reader in enumerate(readers, 1):
        assert_array_equal(model.profiles(X)[:, i], reader.fit(X, CODES + 1).predict_proba(X))
    with pytest.raises(ValueError, match="class_weight"):  # as codes, these keys would pass, and mean other classes
        alone(make_pipeline(LogisticRegression(class_weight={0: 1, 1: 30}))).fit(X, CODES + 1)


def test_another_fault_is_not_blamed_on_the_labels():
    with pytest.raises(ValueError, match="max_depth"):
        alone(boosted(max_depth=-3)).fit(X, TEXT)


@any_labels
@pytest.mark.parametrize("combiner", [None, ff.DempsterShafer()], ids=repr)
def test_a_member_that_was_trained_on_codes_is_mapped(y, combiner):
    member = boosted().fit(X[::2], codes_of(y)[::2])
    model = alone(FrozenEstimator(member), combiner=combiner).fit(X[1::2], y[1::2])
    assert_array_equal(model.classes_, np.unique(y))
    assert_array_equal(model.profiles(X)[:, 0], member.predict_proba(X))
    assert model.score(X, y) > 0.85


@pytest.mark.parametrize("member", [RidgeClassifier(), OutputCodeClassifier(GaussianNB(), code_size=3, random_state=0)])
def test_margins_and_votes_on_codes_are_mapped(member):
    model = alone(member.fit(X, CODES), cv="prefit").fit(X, TEXT)
    assert_array_equal(model.predict(X), np.unique(TEXT)[member.predict(X)])


def test_right_mappings_pass_with_many_classes_and_few_rows():
    images, digits = load_digits(return_X_y=True)
    weak, letters = FrozenEstimator(GaussianNB().fit(images[:300, :20], digits[:300])), np.array(list("abcdefghij"))
    for count in (1, 2, 5, 50):
        rows = np.concatenate([np.flatnonzero(digits == digit)[-count:] for digit in range(10)])
        model = alone(weak).fit(images[rows, :20], letters[digits[rows]])
        assert_array_equal(model.predict(images[:99, :20]), letters[weak.predict(images[:99, :20])])


def test_labels_that_look_like_codes_stay_labels():
    images, digits = load_digits(n_class=4, return_X_y=True)
    member = FrozenEstimator(LogisticRegression(max_iter=500).fit(images[digits < 3], digits[digits < 3]))
    with pytest.warns(UserWarning, match=r"lacks the classes \[3\]"):
        for rows in (digits > 0, digits >= 0):
            model = alone(member).fit(images[rows], digits[rows])
            assert_array_equal(model.predict(images), member.predict(images))
    assert alone(member).fit(images[digits == 1], digits[digits == 1]).classes_.tolist() == [0, 1, 2]


def test_another_member_can_name_the_class_that_y_lacks():
    members = [("xgb", boosted().fit(X, CODES)), ("net", Network(CODES)), ("bayes", GaussianNB().fit(X, TEXT))]
    assert FusionClassifier(members, cv="prefit").fit(X[50:], TEXT[50:]).score(X, TEXT) > 0.9


UNSORTED = np.array(["virginica", "setosa", "versicolor"])


@pytest.mark.parametrize(
    ("names", "rows"),
    [
        (UNSORTED, slice(None)),
        (np.array([2, 1, 3]), slice(None)),
        (np.unique(TEXT), slice(50, None)),
        (np.array([1, 2, 3]), slice(100)),
        (np.array([1, 2, 3]), slice(None, None, 50)),
    ],
    ids=["encoded out of order", "numbers out of order", "a class too few", "too few, within the codes", "three rows"],
)
def test_an_uncertain_mapping_is_refused_and_the_mend_works(names, rows):
    member, y = FrozenEstimator(boosted().fit(X, CODES)), names[CODES]
    with pytest.raises(ValueError, match=r"'only' has the classes \[0, 1, 2\].* member.classes_ = encoder.classes_"):
        alone(member).fit(X[rows], y[rows])
    member.classes_ = names
    assert_array_equal(clone(alone(member)).fit(X[rows], y[rows]).predict(X), names[member.predict(X)])


@pytest.mark.parametrize("y", [TEXT[::-1], CODES + 1, CODES == 2], ids=["text", "from 1", "one sigmoid"])
@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_network_has_its_columns_in_sorted_order(y, is_frozen):
    network = Network(y)
    members = [("net", FrozenEstimator(network) if is_frozen else network), ("bayes", GaussianNB().fit(X, y))]
    model = FusionClassifier(members, ff.WeightedAverage(), cv=3 if is_frozen else "prefit").fit(X, y)
    assert_allclose(model.profiles(X)[:, 0], network.layers(X), atol=1e-6)
    assert_allclose(model.oof_profiles_[:, 0], network.layers(X), atol=1e-6)


@pytest.mark.parametrize("y", [TEXT, CODES == 2], ids=["three classes", "two classes"])
def test_a_native_booster_is_read_as_a_network_is(y):
    member = light().fit(X, y).booster_
    found, expected = alone(member, cv="prefit").fit(X, y).predict_proba(X), member.predict(X)
    assert_allclose(found if expected.ndim == 2 else found[:, 1], expected)


def test_networks_that_cannot_be_read():
    with pytest.raises(ValueError, match="no probabilities; end the network with a softmax"):
        alone(Network(CODES, "decision_function"), cv="prefit").fit(X, TEXT)
    with pytest.raises(ValueError, match=r"2 classes, but its output has the shape \(100, 3\).* FrozenEstimator"):
        alone(Network(CODES), cv="prefit").fit(X[50:], TEXT[50:])
    member = FrozenEstimator(Network(CODES))
    with pytest.raises(ValueError, match=r"has no classes_.* member.classes_ = "):
        alone(member).fit(X, UNSORTED[CODES])
    member.classes_ = UNSORTED
    assert alone(member).fit(X, UNSORTED[CODES]).score(X, UNSORTED[CODES]) > 0.9


class Opaque(ClassifierMixin, BaseEstimator):
    """A wrapper that keeps its model under a name of its own."""

    def __init__(self, model):
        self.model = model

    def fit(self, X, y):
        self._model = clone(self.model).fit(X, y)
        self.classes_, self.predict = self._model.classes_, self._model.predict
        return self

    def decision_function(self, X):
        return self._model.decision_function(X)


WRAPPERS = {
    "none": lambda svm: svm,
    "RFE": RFE,
    "self-training": SelfTrainingClassifier,
    "stacker": lambda svm: StackingClassifier([("bayes", GaussianNB())], svm, cv=2),
    "nested": lambda svm: GridSearchCV(make_pipeline(StandardScaler(), RFE(svm)), {}, cv=2),
    "unknown": Opaque,
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_margins_between_pairs_are_refused_inside_any_wrapper(wrap):
    pairwise = wrap(SVC(kernel="linear", decision_function_shape="ovo"))
    for y in (CODES, CODES + (np.arange(150) >= 125)):
        for member in (pairwise, FrozenEstimator(clone(pairwise).fit(X, y))):
            with pytest.raises(ValueError, match=r'pairs of classes.* decision_function_shape of its SVC to "ovr"'):
                alone(member).fit(X, y)
    assert alone(wrap(SVC(kernel="linear"))).fit(X, CODES).score(X, CODES) > 0.85


@pytest.mark.parametrize(
    "wrap",
    [
        OneVsRestClassifier,
        lambda svm: make_pipeline(SelectFromModel(svm), RidgeClassifier()),
        lambda svm: StackingClassifier([("svm", svm)], RidgeClassifier(), cv=2),
    ],
)
def test_pairs_that_stay_inside_a_member_do_no_harm(wrap):
    member = wrap(SVC(kernel="linear", decision_function_shape="ovo"))
    expected = special.softmax(clone(member).fit(X, TEXT).decision_function(X), axis=1)
    assert_allclose(alone(member).fit(X, TEXT).predict_proba(X), expected)


def test_stacked_profiles_refuse_pairs():
    stack = StackingClassifier([("bayes", GaussianNB()), ("svm", SVC())], StackedProfiles(n_members=2), cv=2)
    assert stack.fit(X, TEXT).score(X, TEXT) > 0.85
    with pytest.raises(ValueError, match="columns 3 to 5 of X hold margins between pairs"):
        stack.set_params(svm__decision_function_shape="ovo").fit(X, TEXT)


COUNTS = np.random.default_rng(2).poisson(1, 150)
UNWEIGHTED = {
    "neighbours": KNeighborsClassifier(),
    "pipeline": make_pipeline(StandardScaler(), GaussianNB()),
    "search": GridSearchCV(KNeighborsClassifier(), {}, cv=2),
    "vote": VotingClassifier([("knn", KNeighborsClassifier())], voting="soft"),
    "codes too": make_pipeline(StandardScaler(), boosted()),
}


@pytest.mark.parametrize("member", UNWEIGHTED.values(), ids=UNWEIGHTED)
def test_whole_weights_become_repeated_rows_within_each_fold(member):
    def trained_on(rows):
        rows = np.repeat(rows, COUNTS[rows])
        return clone(member).fit(X[rows], CODES[rows])

    members = [("repeats", member), ("weighs", GaussianNB())]
    model = FusionClassifier(members, ff.DempsterShafer(), cv=2).fit(X, TEXT, COUNTS.astype(float))
    for train, test in StratifiedKFold(2).split(X, CODES):
        assert_allclose(model.oof_profiles_[test, 0], trained_on(train).predict_proba(X[test]))
    assert_allclose(model.profiles(X)[:, 0], trained_on(np.arange(150)).predict_proba(X))
    assert_allclose(model.profiles(X)[:, 1], GaussianNB().fit(X, TEXT, COUNTS).predict_proba(X))


@pytest.mark.parametrize(
    ("metric", "weights", "cause"),
    [
        ("cosine", COUNTS / 2, "not counts"),
        ("cosine", COUNTS - 1, "not counts"),
        ("cosine", COUNTS * 10**9, "the limit is 1,000,000"),
        ("precomputed", COUNTS, "precomputed"),
    ],
)
def test_other_weights_are_refused(metric, weights, cause):
    with pytest.raises(TypeError, match=f"'only' does not take sample_weight.*{cause}"):
        alone(KNeighborsClassifier(metric=metric)).fit(X @ X.T, TEXT, weights)


def test_bagging_a_member_that_takes_no_weights():
    ours = BaggingClassifier(alone(KNeighborsClassifier()), 4, random_state=0).fit(X, TEXT)
    expected = [KNeighborsClassifier().fit(X[rows], TEXT[rows]).predict_proba(X) for rows in ours.estimators_samples_]
    assert_allclose(ours.predict_proba(X), np.mean(expected, axis=0))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_set_output_leaves_the_results_alone(library):
    pytest.importorskip(library)
    stack = StackingClassifier([("bayes", GaussianNB())], StackedProfiles(), cv=2)
    expected = stack.fit(X, TEXT).predict_proba(X)
    assert_array_equal(stack.set_output(transform=library).fit(X, TEXT).predict_proba(X), expected)
