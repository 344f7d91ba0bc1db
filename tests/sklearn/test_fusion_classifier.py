# ruff: noqa: E402
import pickle
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastfusion as ff

sklearn = pytest.importorskip("sklearn")
import joblib
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import make_column_selector
from sklearn.datasets import load_iris
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import VotingClassifier
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, cross_val_predict, cross_val_score
from sklearn.multiclass import OutputCodeClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastfusion.sklearn import FusionClassifier

X, CODES = load_iris(return_X_y=True)
X = X + np.random.default_rng(0).normal(0, 0.4, X.shape)
Y, WEIGHTS = np.array(["setosa", "versicolor", "virginica"])[CODES], np.random.default_rng(1).exponential(size=150)


def members():
    tree = DecisionTreeClassifier(max_depth=3, random_state=0)
    return [("linear", LogisticRegression(max_iter=500)), ("bayes", GaussianNB()), ("tree", tree)]


def out_of_fold(pairs, **keywords):
    return np.stack([cross_val_predict(member, X, Y, method="predict_proba", **keywords) for _, member in pairs], 1)


class Constant(ClassifierMixin, BaseEstimator):
    def __init__(self, supports):
        self.supports = supports

    def fit(self, X, y):
        self.classes_ = np.array(list(self.supports))
        return self

    def predict_proba(self, X):
        return np.tile(list(self.supports.values()), (len(X), 1))


def frozen(**supports):
    return FrozenEstimator(Constant(supports).fit(None, None))


CHECKED = [("ridge", RidgeClassifier()), ("tree", DecisionTreeClassifier(max_depth=3, random_state=0))]


@parametrize_with_checks(
    [
        FusionClassifier([("linear", LogisticRegression()), CHECKED[1]]),
        FusionClassifier(CHECKED, ff.DempsterShafer(), cv=2, calibrate=True),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("rows", [slice(None), slice(50, None)], ids=["three classes", "two classes"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_mean_equals_soft_voting(rows, weighted):
    keywords = {"sample_weight": WEIGHTS[rows]} if weighted else {}
    ours = FusionClassifier(members()).fit(X[rows], Y[rows], **keywords)
    theirs = VotingClassifier(members(), voting="soft").fit(X[rows], Y[rows], **keywords)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), rtol=1e-12, atol=0)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_array_equal(ours.transform(X), theirs.transform(X))
    assert not hasattr(ours, "oof_profiles_")


def test_weighted_and_hard_voting():
    ours = FusionClassifier(members(), ff.FixedRule("weighted_average", weights=[3, 1, 2])).fit(X, Y)
    theirs = VotingClassifier(members(), voting="soft", weights=[3, 1, 2]).fit(X, Y)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), rtol=1e-12)
    hard = FusionClassifier(members(), "majority_vote").fit(X, Y)
    assert_array_equal(hard.predict(X), VotingClassifier(members()).fit(X, Y).predict(X))


def test_unseen_class_is_right_where_voting_is_wrong():
    pairs, data = [("first", frozen(a=0.7, b=0.3)), ("second", frozen(b=0.6, c=0.4))], (X[:3], ["a", "b", "c"])
    with pytest.warns(UserWarning, match="lacks the classes") as caught:
        model = FusionClassifier(pairs).fit(*data)
    assert "member 'first' lacks the classes ['c']" in str(caught[0].message)
    assert_allclose(model.predict_proba(X[:1]), [[0.35, 0.45, 0.2]], rtol=1e-15)
    assert model.predict(X[:1]).tolist() == ["b"]
    assert VotingClassifier(pairs, voting="soft").fit(*data).predict(X[:1]).tolist() == ["a"]


def test_classes_in_another_order_or_only_in_a_prefit_member():
    pairs = [("first", frozen(cat=0.9, dog=0.1)), ("second", frozen(dog=0.2, cat=0.8))]
    model = FusionClassifier(pairs).fit(X[:1], ["dog"])
    assert model.classes_.tolist() == ["cat", "dog"]
    assert_allclose(model.predict_proba(X[:1]), [[0.85, 0.15]])


@pytest.mark.slow
@pytest.mark.parametrize("n_jobs", [None, 2])
def test_the_combiner_learns_from_weighted_out_of_fold_outputs(n_jobs):
    combiner = ff.WeightedAverage(member_axis=0)
    model = FusionClassifier(members(), combiner, n_jobs=n_jobs).fit(X, Y, WEIGHTS)
    expected = out_of_fold(members(), params={"sample_weight": WEIGHTS})
    assert_allclose(model.oof_profiles_, expected, atol=1e-9)
    assert_array_equal(model.oof_indices_, np.arange(150))
    assert_allclose(model.combiner_.weights_, ff.WeightedAverage().fit(expected, Y, WEIGHTS).weights_, atol=1e-7)
    whole = np.stack([member.fit(X, Y, WEIGHTS).predict_proba(X) for _, member in members()], 1)
    assert_allclose(model.profiles(X), whole, atol=1e-9)
    assert_array_equal(model.predict_proba(X), model.combiner_.predict_proba(model.profiles(X)))
    assert not hasattr(combiner, "weights_")
    assert not hasattr(model.set_params(combiner=None, n_jobs=None).fit(X, Y), "oof_profiles_")


def test_members_train_in_parallel():
    meeting = threading.Barrier(2, timeout=30)

    class Waiting(GaussianNB):
        def fit(self, X, y):
            meeting.wait()  # passes only if the other member is being fitted too
            return super().fit(X, y)

    with joblib.parallel_backend("threading"):
        model = FusionClassifier([("a", Waiting()), ("b", Waiting())], n_jobs=2).fit(X, Y)
    assert_allclose(model.predict_proba(X), GaussianNB().fit(X, Y).predict_proba(X))


def test_every_member_gets_the_same_random_folds():
    twins = [("a", GaussianNB()), ("b", GaussianNB())]
    profiles = FusionClassifier(twins, ff.DempsterShafer(), cv=KFold(3, shuffle=True)).fit(X, Y).oof_profiles_
    assert_array_equal(profiles[:, 0], profiles[:, 1])


def test_folds_that_skip_and_repeat_rows():
    cv = ShuffleSplit(3, test_size=40, random_state=0)
    model = FusionClassifier(members()[1:2], ff.DempsterShafer(), cv=cv).fit(X, Y)
    outputs = np.concatenate([GaussianNB().fit(X[a], Y[a]).predict_proba(X[b]) for a, b in cv.split(X)])
    rows = np.concatenate([test for _, test in cv.split(X)])
    assert_array_equal(model.oof_indices_, np.sort(rows))
    assert_allclose(model.combiner_.templates_, ff.DempsterShafer().fit(outputs[:, None], Y[rows]).templates_)


@pytest.mark.parametrize("calibrate", [False, True])
def test_a_fold_that_lacks_a_class(calibrate):
    pairs = [("bayes", GaussianNB()), ("ridge", RidgeClassifier())]
    with pytest.warns(UserWarning, match="lacks the classes .* in some folds"):
        model = FusionClassifier(pairs, ff.DempsterShafer(), cv=KFold(3), calibrate=calibrate).fit(X, Y)
    assert not model.oof_profiles_[np.arange(150), :, CODES].any()  # each fold is one whole class
    assert_allclose(model.oof_profiles_[:50, 0, 1:], GaussianNB().fit(X[50:], Y[50:]).predict_proba(X[:50]))
    margins = RidgeClassifier().fit(X[50:], Y[50:]).decision_function(X[:50])
    assert_allclose(model.oof_profiles_[:50, 1, 2], special.expit(margins))


def test_prefit_and_frozen_members_are_not_trained_again():
    trained = [(name, member.fit(X[::2], Y[::2])) for name, member in members()]
    outputs = np.stack([member.predict_proba(X[1::2]) for _, member in trained], 1)
    ice = [(name, FrozenEstimator(member)) for name, member in trained]
    for pairs, cv in ((trained, "prefit"), (ice, 1000)):
        model = FusionClassifier(pairs, ff.DempsterShafer(), cv=cv).fit(X[1::2], Y[1::2])
        assert_array_equal(model.oof_profiles_, outputs)
        assert_array_equal(model.profiles(X[1::2]), outputs)
    mixed = FusionClassifier([ice[0], members()[1]], ff.DempsterShafer()).fit(X, Y)
    assert_allclose(mixed.oof_profiles_[:, 0], trained[0][1].predict_proba(X))
    assert_allclose(mixed.oof_profiles_[:, 1:], out_of_fold(members()[1:2]))


def test_a_saved_combiner_can_be_frozen(tmp_path):
    model = FusionClassifier(members(), ff.WeightedAverage()).fit(X, Y)
    model.combiner_.save(tmp_path / "combiner")
    again = FusionClassifier(members()[::-1], FrozenEstimator(ff.load(tmp_path / "combiner")))
    assert_array_equal(clone(again).fit(X, Y).predict_proba(X), model.predict_proba(X))
    with pytest.raises(ValueError, match="frozen combiner has the classes"):
        again.fit(X, CODES)
    with pytest.raises(ValueError, match=r"\['tree'\] are missing"):
        again.set_params(tree="drop").fit(X, Y)


@pytest.mark.slow
def test_a_combiner_gets_probabilities_whatever_it_was_set_to_read():
    expected = FusionClassifier(members()[:2], ff.WeightedAverage()).fit(X, Y)
    logits = dict(zip(["linear", "bayes"], np.log(expected.oof_profiles_).transpose(1, 2, 0), strict=True))
    on_logits = ff.WeightedAverage(input="logits", class_axis=0)
    for combiner in (on_logits, FrozenEstimator(clone(on_logits).fit(logits, Y))):
        model = FusionClassifier(members()[:2], combiner).fit(X, Y)
        assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-9)


def test_members_without_probabilities():
    coded = OutputCodeClassifier(GaussianNB(), code_size=3, random_state=0)
    profiles = FusionClassifier([("svm", SVC()), ("coded", coded)]).fit(X, Y).profiles(X)
    assert_allclose(profiles[:, 0], special.softmax(SVC().fit(X, Y).decision_function(X), axis=1))
    assert_array_equal(profiles[:, 1], coded.fit(X, Y).predict(X)[:, None] == np.unique(Y))
    two = FusionClassifier([("svm", SVC(decision_function_shape="ovo"))]).fit(X[50:], Y[50:])
    assert_allclose(two.predict_proba(X)[:, 1], special.expit(SVC().fit(X[50:], Y[50:]).decision_function(X)))


def test_margins_between_pairs_of_classes_are_refused():
    # With three classes there are also three pairs, so the shape would not tell.
    svm = make_pipeline(StandardScaler(), SVC(decision_function_shape="ovo"))
    with pytest.raises(ValueError, match="'svm' scores pairs of classes"):
        FusionClassifier([("svm", svm)]).fit(X, Y).predict(X)


@pytest.mark.slow
def test_calibration_is_fitted_out_of_fold():
    model = FusionClassifier(members(), ff.DempsterShafer(), calibrate=True).fit(X, Y, WEIGHTS)
    held_out = out_of_fold(members(), params={"sample_weight": WEIGHTS})
    scaling = ff.TemperatureScaling().fit(held_out, Y, WEIGHTS)
    assert_allclose(model.temperatures_, scaling.temperatures_)
    assert_allclose(model.oof_profiles_, scaling.transform(held_out))
    assert_allclose(model.profiles(X), scaling.transform(FusionClassifier(members()).fit(X, Y, WEIGHTS).profiles(X)))


def test_calibration_undoes_margins_whose_softmax_underflows():
    class Loud(RidgeClassifier):
        def decision_function(self, X):
            return 1e6 * super().decision_function(X)

    model = FusionClassifier([("quiet", RidgeClassifier()), ("loud", Loud())], calibrate=True).fit(X, Y)
    assert_allclose(model.profiles(X)[:, 1], model.profiles(X)[:, 0], rtol=1e-6)


def test_class_weight_keeps_its_meaning():
    member = LogisticRegression(class_weight={1: 1, 2: 30, 3: 1}, max_iter=500)
    model = FusionClassifier([("only", member)]).fit(X, CODES + 1)
    assert_allclose(model.predict_proba(X), member.fit(X, CODES + 1).predict_proba(X))


@pytest.mark.parametrize("container", [np.asarray, np.ndarray.tolist, sparse.coo_matrix])
@pytest.mark.parametrize(
    "columns",
    [{"a": [0, 1], "b": slice(2, None)}, [range(2), np.arange(4) > 1, None], {"b": lambda X: [-2, -1], "a": (0, 1)}],
)
def test_each_member_has_its_own_columns(container, columns):
    knn = KNeighborsClassifier(algorithm="brute")
    model = FusionClassifier([(name, knn) for name in "abc"], ff.DempsterShafer(), columns=columns).fit(container(X), Y)
    for i, own in enumerate((X[:, :2], X[:, 2:], X)):
        assert_array_equal(model.oof_profiles_[:, i], cross_val_predict(knn, own, Y, method="predict_proba"))
        assert_array_equal(model.profiles(container(X))[:, i], clone(knn).fit(own, Y).predict_proba(own))
    with pytest.raises(ValueError, match="5 features"):
        model.predict(container(np.c_[X[:, 0], X]))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_columns_of_a_frame_by_name(library):
    words = np.array(["small flower", "middling flower", "large flower"])[np.digitize(X[:, 2], [2.5, 5])].tolist()
    table = pytest.importorskip(library).DataFrame({"note": words, "length": X[:, 0], "width": X[:, 1]})
    text = make_pipeline(CountVectorizer(), MultinomialNB())
    sizes = make_column_selector(dtype_include="number") if library == "pandas" else ["length", "width"]
    model = FusionClassifier([("text", text), ("size", GaussianNB())], ff.LogPool(), columns=["note", sizes])
    profiles = model.fit(table, Y).profiles(table)
    assert_allclose(profiles[:, 0], text.fit(words, Y).predict_proba(words))
    assert_allclose(profiles[:, 1], GaussianNB().fit(X[:, :2], Y).predict_proba(X[:, :2]))
    assert model.columns_ == {"text": "note", "size": ["length", "width"]}
    assert model.set_output(transform=library).transform(table).columns[3] == "fusionclassifier_size_setosa"
    with pytest.raises(ValueError, match="same order"):
        model.predict(table[["note", "width", "length"]])
    alone = FusionClassifier([("text", text)], ff.DempsterShafer()).fit(words, Y)
    assert_allclose(alone.profiles(words)[:, 0], profiles[:, 0])


def test_precomputed_kernels():
    kernel, model = X @ X.T, FusionClassifier([("svm", SVC(kernel="precomputed"))], ff.DempsterShafer())
    plain = FusionClassifier([("svm", SVC(kernel="linear"))], ff.DempsterShafer())
    assert_allclose(model.fit(kernel, Y).oof_profiles_, plain.fit(X, Y).oof_profiles_, atol=1e-3)
    assert_array_equal(cross_val_score(model, kernel, Y, cv=2), cross_val_score(plain, X, Y, cv=2))


def test_nested_parameters():
    given = members()
    model = FusionClassifier(given, ff.FixedRule("generalized_mean", alpha=1))
    assert {"linear__C": 1.0, "combiner__alpha": 1, "bayes": given[1][1]}.items() <= model.get_params().items()
    grid = {"combiner__alpha": [-1], "tree": ["drop"], "bayes": [KNeighborsClassifier()], "bayes__n_neighbors": [9]}
    best = GridSearchCV(model, grid, cv=2, error_score="raise").fit(X, Y).best_estimator_
    expected = FusionClassifier([given[0], ("knn", KNeighborsClassifier(9))], "harmonic_mean").fit(X, Y)
    assert_allclose(pickle.loads(pickle.dumps(best)).predict_proba(X), expected.predict_proba(X))
    assert best.named_estimators_.tree == "drop" and best.named_estimators_.bayes is best.estimators_[1]
    assert model.set_params(tree="drop").named_estimators.tree == "drop" and given[2][1] != "drop"


def test_groups_reach_the_folds():
    groups = np.arange(150) % 7
    model = FusionClassifier(members(), ff.DempsterShafer(), cv=GroupKFold(3)).fit(X, Y, groups=groups)
    assert_allclose(model.oof_profiles_, out_of_fold(members(), cv=GroupKFold(3), groups=groups))


def test_a_number_of_folds_splits_no_group():
    # Each row has a twin in its group, which the nearest neighbour would find across folds.
    twice, noise = np.tile(X, (2, 1)), np.tile(np.random.default_rng(0).integers(0, 2, 150), 2)
    model = FusionClassifier([("knn", KNeighborsClassifier(1))], ff.DempsterShafer())
    assert model.fit(twice, noise).oof_profiles_[np.arange(300), 0, noise].mean() > 0.9
    groups = [f"patient {i % 150}" for i in range(300)]
    assert model.fit(twice, noise, groups=groups).oof_profiles_[np.arange(300), 0, noise].mean() < 0.65
    with pytest.raises(ValueError, match="at least two groups"):
        model.fit(X, Y, groups=np.zeros(150))


@pytest.mark.parametrize("is_routed", [False, True])
def test_groups_reach_the_combiner_with_their_rows(is_routed):
    class Watching(ff.DempsterShafer):
        def fit(self, profiles, y, sample_weight=None, classes=None, *, groups=None):
            self.seen = groups
            return super().fit(profiles, y, sample_weight, classes)

    groups, cv = np.arange(150) % 7, list(ShuffleSplit(2, test_size=40, random_state=0).split(X))
    with sklearn.config_context(enable_metadata_routing=is_routed):
        combiner = Watching().set_fit_request(groups=True) if is_routed else Watching()
        model = FusionClassifier(members()[1:2], combiner, cv=cv).fit(X, Y, groups=groups.tolist())
    assert_array_equal(model.combiner_.seen, groups[model.oof_indices_])


@pytest.mark.slow
def test_metadata_routing():
    groups, cv = np.arange(150) % 7, GroupKFold(3)
    metadata = {"trust": WEIGHTS, "sample_weight": WEIGHTS[::-1], "groups": groups}
    with sklearn.config_context(enable_metadata_routing=True):
        pairs = [
            ("asks", GaussianNB().set_fit_request(sample_weight="trust")),
            ("declines", GaussianNB().set_fit_request(sample_weight=False)),
            ("cannot", KNeighborsClassifier()),
        ]
        model = FusionClassifier(pairs, ff.DempsterShafer(), cv=cv)
        with pytest.raises(UnsetMetadataPassedError, match="DempsterShafer"):
            model.fit(X, Y, **metadata)
        model.combiner.set_fit_request(sample_weight=True)
        search = GridSearchCV(model.set_score_request(sample_weight=False), {"cv": [cv]}, cv=2, error_score="raise")
        model = search.fit(X, Y, **metadata).best_estimator_
        calibrated = FusionClassifier(pairs[1:], calibrate=True).fit(X, Y, sample_weight=WEIGHTS)
        with pytest.raises(TypeError, match="unexpected argument"):
            FusionClassifier(pairs).fit(X, Y, colour=WEIGHTS)
    weighted = out_of_fold(members()[1:2], cv=cv, groups=groups, params={"sample_weight": WEIGHTS})
    expected = np.concatenate([weighted, out_of_fold(pairs[1:], cv=cv, groups=groups)], axis=1)
    assert_allclose(model.oof_profiles_, expected)
    assert_allclose(model.combiner_.templates_, ff.DempsterShafer().fit(expected, Y, WEIGHTS[::-1]).templates_)
    scaling = ff.TemperatureScaling().fit(out_of_fold(pairs[1:]), Y, WEIGHTS)
    assert_allclose(calibrated.temperatures_, scaling.temperatures_)


@pytest.mark.parametrize(
    ("changes", "keywords", "error", "message"),
    [
        ({"estimators": []}, {}, ValueError, "list of .name, classifier"),
        ({"estimators": [GaussianNB()]}, {}, ValueError, "list of .name, classifier"),
        ({"estimators": [("a", "drop")]}, {}, ValueError, "not all dropped"),
        ({"estimators": [("a", GaussianNB())] * 2}, {}, ValueError, "rename member 'a'"),
        ({"estimators": [("cv", GaussianNB())]}, {}, ValueError, "rename member 'cv'"),
        ({"estimators": [("a", LinearRegression())]}, {}, TypeError, "instance of a classifier"),
        ({"estimators": [("a", GaussianNB)]}, {}, TypeError, "instance of a classifier"),
        ({"estimators": [("a", FrozenEstimator(DummyClassifier().fit(X, -CODES)))]}, {}, ValueError, "none of them"),
        ({"estimators": [("a", KNeighborsClassifier())]}, {"sample_weight": WEIGHTS}, TypeError, "'a' does not take"),
        ({"combiner": LogisticRegression()}, {}, TypeError, "use StackingClassifier"),
        ({"combiner": "meen"}, {}, ValueError, "rule"),
        ({"combiner": ff.FixedRule("owa", weights=[1, 2])}, {}, ValueError, "weights"),
        ({"columns": {"forest": [0]}}, {}, ValueError, "entry for 'forest'"),
        ({"columns": [[0], [1]]}, {}, ValueError, "an entry for each"),
        ({"columns": [0, 1, 2]}, {}, ValueError, "2D array"),
        ({"columns": {"tree": [9]}}, {}, ValueError, "columns .9. of member 'tree'"),
        ({"columns": {"tree": ["width"]}}, {}, ValueError, "of member 'tree'"),
        ({"cv": "prefit"}, {}, ValueError, "'linear' has no classes_"),
        ({"cv": "frozen"}, {}, ValueError, "cv must be"),
        ({"cv": [], "calibrate": True}, {}, ValueError, "no split"),
        ({"calibrate": "isotonic"}, {}, TypeError, "CalibratedClassifierCV"),
        ({}, {"colour": WEIGHTS}, ValueError, "enable_metadata_routing"),
        ({}, {"sample_weight": WEIGHTS[1:]}, ValueError, "one value per sample"),
        ({}, {"y": np.eye(3)[CODES]}, ValueError, "one label per sample"),
    ],
)
def test_refusals_leave_it_unfitted(changes, keywords, error, message):
    model = FusionClassifier(**{"estimators": members(), **changes})
    with pytest.raises(error, match=message):
        model.fit(X, **{"y": Y, **keywords})
    assert not [name for name in vars(model) if name.endswith("_")]


@pytest.mark.parametrize("combiner", [None, "generalized_mean"])
def test_nested_parameters_of_a_named_rule_point_to_fixed_rule(combiner):
    model = FusionClassifier(members(), combiner)
    with pytest.raises(ValueError, match=f"FixedRule\\('{combiner or 'mean'}'\\)"):
        model.set_params(combiner__alpha=2)
    assert model.set_params(combiner=ff.FixedRule("generalized_mean"), combiner__alpha=2).combiner.alpha == 2
