import pickle

import numpy as np
import pytest
from made_ensembles import confused, independent, near_copies

import fastfusion as ff
from fastfusion.fitting.metrics import METRICS
from fastfusion.models import log_stacker

pytestmark = pytest.mark.filterwarnings("error")

FEW = ["mean", ff.LogPool()]


@pytest.fixture(scope="module")
def digits():
    profiles, labels = ff.datasets.load_digits_ensemble()
    return profiles, labels, ff.AutoFusion().fit(profiles, labels)


@pytest.mark.slow
def test_noise_goes_to_the_plain_mean():
    models = [ff.AutoFusion().fit(*near_copies(400, seed=seed)) for seed in range(6)]
    assert all(model.comparison_.best != "mean" for model in models)
    assert sum(model.choice_ == "mean" for model in models) >= 3
    assert all(model.comparison_[model.choice_].parameters <= 2 for model in models)


@pytest.mark.slow
def test_independent_members_get_a_product():
    model = ff.AutoFusion().fit(*independent(2000))
    fresh, labels = independent(2000, seed=1)
    loss, bayes = (-np.log(p[np.arange(2000), labels]).mean() for p in (model.predict_proba(fresh), ff.product(fresh)))
    assert "product" in model.choice_
    assert loss < 1.01 * bayes


def test_the_choice_is_refitted_on_every_sample_with_its_weight():
    profiles, labels = independent()
    weights = np.random.default_rng(0).uniform(0, 2, 1000)
    model = ff.AutoFusion(candidates=FEW, max_samples=300).fit(profiles, labels, weights)
    assert model.comparison_.n_samples == 300
    np.testing.assert_array_equal(model.combiner_.weights_, ff.LogPool().fit(profiles, labels, weights).weights_)
    assert not hasattr(model, "weights_")


@pytest.mark.slow
def test_a_rule_that_is_set_from_samples_is_set_again_from_all():
    profiles, labels = near_copies(3000)
    profiles = profiles**3 / (profiles**3).sum(axis=2, keepdims=True)
    model = ff.AutoFusion(max_samples=600).fit(profiles, labels)
    assert model.choice_ == "tempered product"
    np.testing.assert_array_equal(model.combiner_.weights, ff.compare(profiles, labels).combiner(model.choice_).weights)


@pytest.mark.slow
def test_members_that_confuse_classes_get_a_stacker():
    model = ff.AutoFusion().fit(*confused(1000))
    assert model.choice_ in ("blend", "logistic stacker", "log stacker")
    assert getattr(model.combiner_, "combiners_", [model.combiner_])[-1].weights_.shape == (4, 3, 3)


def test_weights_decide_the_choice():
    profiles, labels = near_copies(600, members=2)
    first = np.arange(600) < 300
    profiles[first, 1] = (profiles[first, 1] + 1) / 4
    profiles[~first, 0] = (profiles[~first, 0] + 1) / 4
    members = {name: ff.FixedRule("weighted_average", weights=w) for name, w in [("a", [1, 0]), ("b", [0, 1])]}
    assert ff.AutoFusion(candidates=members).fit(profiles, labels, first + 0.01).choice_ == "a"
    assert ff.AutoFusion(candidates=members).fit(profiles, labels, ~first + 0.01).choice_ == "b"


@pytest.mark.slow
def test_it_is_the_chosen_rule_and_nothing_more(digits):
    profiles, _, model = digits
    expected = model.combiner_.predict_proba(profiles)
    np.testing.assert_array_equal(model.predict_proba(profiles), expected)
    scorer = model.scorer()
    assert type(scorer) is type(model.combiner_.scorer())
    np.testing.assert_array_equal(scorer(profiles[5]), expected[5])


def test_a_chosen_rule_keeps_its_normalize():
    profiles, labels = independent(100)
    model = ff.AutoFusion(candidates=[ff.FixedRule("product", normalize=False)]).fit(profiles, labels)
    np.testing.assert_allclose(model.supports(profiles), profiles.prod(axis=1))


@pytest.mark.slow
def test_files_and_pickles_keep_everything(digits, tmp_path):
    profiles, _, model = digits
    model.save(tmp_path / "auto.ffm")
    for copy in (ff.load(tmp_path / "auto.ffm"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(profiles), model.predict_proba(profiles))
        assert copy.comparison_.to_dict() == model.comparison_.to_dict()
        assert str(copy) == str(model)
        assert repr(copy.comparison_.combiner("grouped product")) == repr(model.comparison_.combiner("grouped product"))


@pytest.mark.parametrize("setting", ["splitter", "iterator", "generator", "scorer"])
def test_what_only_the_fit_needs_is_saved_as_text(setting, tmp_path):
    selection, metrics = pytest.importorskip("sklearn.model_selection"), pytest.importorskip("sklearn.metrics")
    name, value = {
        "splitter": ("cv", selection.TimeSeriesSplit(3)),
        "iterator": ("cv", iter([(range(100), range(100, 200))])),
        "generator": ("random_state", np.random.default_rng(0)),
        "scorer": ("metric", metrics.make_scorer(lambda y, said: np.mean(y == said))),
    }[setting]
    profiles, labels = independent(200)
    model = ff.Calibrated(ff.AutoFusion(candidates=FEW, **{name: value})).fit(profiles, labels)
    model.save(tmp_path / "auto.ffm")
    loaded = ff.load(tmp_path / "auto.ffm")
    np.testing.assert_array_equal(loaded.scorer()(profiles), model.predict_proba(profiles))
    assert str(loaded.combiner_.comparison_) == str(model.combiner_.comparison_)
    with pytest.raises((TypeError, ValueError), match=f"{name} must be|pass the scorer itself"):
        loaded.fit(profiles, labels)


def test_an_inconsistent_model_is_not_saved(tmp_path):
    model = ff.AutoFusion(candidates=["mean"]).fit(*independent(100))
    model.combiner_ = ff.FixedRule().fit(*independent(100, members=2))
    with pytest.raises(ValueError, match="same members and classes"):
        model.save(tmp_path / "auto.ffm")


@pytest.mark.slow
def test_printing_shows_the_table(digits):
    model = digits[2]
    assert repr(model) == str(ff.AutoFusion()) == "AutoFusion()"
    assert str(model).startswith(f"AutoFusion() chose {model.choice_}\n{model.comparison_}\n")
    assert [line.split()[0] for line in str(model).splitlines()[-8:]] == ["member", *"0123456"]


@pytest.mark.slow
def test_named_members_and_classes_are_aligned():
    pd = pytest.importorskip("pandas")
    profiles, labels = independent(300)
    profiles[:, 0] = 1 / 3
    names = np.array(["owl", "cat", "dog"])
    frames = {name: pd.DataFrame(profiles[:, i], columns=names) for i, name in enumerate("abcd")}
    model = ff.AutoFusion().fit(frames, names[labels])
    jumbled = {name: frames[name][["dog", "owl", "cat"]] for name in "cadb"}
    assert "member 'c'" in model.comparison_
    pd.testing.assert_frame_equal(model.predict_proba(jumbled), model.predict_proba(frames))
    np.testing.assert_array_equal(model.predict(jumbled), names[model.predict_proba(profiles).argmax(axis=1)])


def test_the_common_keywords():
    profiles, labels = independent(300)
    profiles[::7, 1] = np.nan
    model = ff.AutoFusion(candidates=FEW, nan_policy="omit", member_axis=0, threads=1)
    found = model.fit(profiles.swapaxes(0, 1), labels).predict_proba(profiles.swapaxes(0, 1))
    np.testing.assert_array_equal(found, ff.LogPool(nan_policy="omit").fit(profiles, labels).predict_proba(profiles))
    with pytest.raises(ValueError, match="is NaN"):
        model.set_params(nan_policy="raise").predict(profiles.swapaxes(0, 1))


@pytest.mark.slow
def test_it_works_in_a_grid_search():
    selection = pytest.importorskip("sklearn.model_selection")
    search = selection.GridSearchCV(ff.AutoFusion(candidates=FEW), {"metric": ["error", "brier"]}, cv=2)
    best = search.fit(*independent(200)).best_estimator_
    assert best.comparison_.metric == search.best_params_["metric"]


def test_unfitted_and_failed_fits():
    profiles, labels = independent(100)
    model = ff.AutoFusion(candidates=FEW)
    assert not hasattr(model, "comparison_")
    with pytest.raises(ValueError, match="not fitted"):
        model.predict(profiles)
    before = model.fit(profiles, labels).predict_proba(profiles)
    with pytest.raises(ValueError, match="one value per sample"):
        model.fit(profiles, labels[1:])
    np.testing.assert_array_equal(model.predict_proba(profiles), before)
    with pytest.raises(ValueError, match="fitted on 4 members"):
        model.predict(profiles[:, :3])


@pytest.mark.parametrize(
    ("given", "saved"),
    [([ff.mean, "product"], ["mean", "product"]), ({"p": ff.product}, {"p": "product"}), (ff.product, "product")],
)
def test_rule_functions_as_candidates_are_saved_by_name(tmp_path, given, saved):
    profiles, labels = independent(200)
    model = ff.AutoFusion(candidates=given).fit(profiles, labels)
    model.save(tmp_path / "auto.ffm")
    loaded = ff.load(tmp_path / "auto.ffm")
    assert loaded.candidates == saved
    assert model.candidates is given
    np.testing.assert_array_equal(loaded.predict_proba(profiles), ff.product(profiles))


@pytest.mark.slow
def test_a_blend_is_kept_where_no_cheaper_rule_is_as_good(digits):
    model = digits[2]
    assert model.choice_ == "blend"
    assert [type(part) for part in model.combiner_.combiners_] == [ff.PowerPool, ff.LogStacker, ff.LogisticStacker]


@pytest.mark.slow
def test_the_blend_from_the_comparison_is_the_one_that_a_new_fit_gives():
    profiles, labels = confused(300)
    expected = ff.Blend().fit(profiles, labels).predict_proba(profiles)
    for most in (None, 100):
        model = ff.AutoFusion(candidates=[ff.Blend()], max_samples=most).fit(profiles, labels)
        np.testing.assert_allclose(model.predict_proba(profiles), expected, rtol=1e-9)


def test_a_rule_that_leads_only_while_its_zeros_are_lucky_does_not_replace_the_blend():
    profiles, labels = near_copies(150, members=2, classes=2)
    doubt = profiles.mean(axis=1)
    profiles[:, 1] = np.where((doubt.min(axis=1) < 0.03)[:, None], np.eye(2)[labels], doubt)
    listed = {"reckless": ff.FixedRule("weighted_average", weights=[0, 1]), "blend": ff.Blend(["mean", ff.PowerPool()])}
    model = ff.AutoFusion(candidates=listed).fit(profiles, labels)
    assert (model.comparison_.best, model.choice_) == ("reckless", "blend")
    assert "a blend is safer" in " ".join(str(model).split())


def test_a_rule_that_is_clearly_better_replaces_the_blend_and_all_that_equal_it():
    model = ff.AutoFusion(candidates=["mean", ff.Blend(["mean", "median"]), ff.LogPool()]).fit(*independent())
    assert model.choice_ == "LogPool()"


@pytest.mark.parametrize("metric", ["f1", "balanced_accuracy"])
@pytest.mark.slow
def test_a_rare_class_gets_a_tuned_threshold(metric, tmp_path):
    def rare(seed):
        profiles, labels = near_copies(2400, members=2, classes=2, seed=seed)
        kept, odds = (labels == 0) | (np.arange(2400) < 150), profiles * [100, 1]
        return (odds / odds.sum(axis=2, keepdims=True))[kept], labels[kept]

    model, (fresh, labels) = ff.AutoFusion(metric, cv=3).fit(*rare(0)), rare(1)
    assert model.choice_ == "mean, tuned labels"
    tuned, plain = (METRICS[metric].value(ff.mean(fresh), labels, said=said) for said in (model.predict(fresh), None))
    assert tuned > plain + 0.1
    model.save(tmp_path / "auto.ffm")
    assert ff.load(tmp_path / "auto.ffm").comparison_.scores == model.comparison_.scores


@pytest.mark.parametrize("most", [None, 100])
@pytest.mark.slow
def test_no_fold_splits_a_group_however_deep(monkeypatch, most):
    profiles, labels = independent(200)
    groups, seen, choose = np.arange(200) // 4, [], log_stacker.choose_prior

    def spy(kind, examples, folds, priors):
        known = dict(zip(examples.rows, examples.values[:, 0, 0], strict=True))
        seen.extend({known[row] for row in train} & {known[row] for row in test} for train, test in folds)
        return choose(kind, examples, folds, priors)

    monkeypatch.setattr(log_stacker, "choose_prior", spy)
    one_split = [(np.arange(120), np.arange(120, 200))]
    for cv in (3, one_split):
        model = ff.AutoFusion(cv=cv, candidates=[ff.Blend([ff.LogStacker(), "mean"])], max_samples=most)
        model.fit(profiles[groups], labels[groups], groups=groups)
    assert len(seen) >= 13
    assert not any(seen)


def test_it_nests_in_a_wrapper_and_skips_ignored_labels():
    profiles, labels = independent(200)
    marked = np.where(np.arange(200) < 20, -1, labels)
    model = ff.Calibrated(ff.AutoFusion(candidates=["mean"])).fit(profiles, marked, ignore_label=-1)
    assert model.temperature_ == ff.Calibrated("mean").fit(profiles[20:], labels[20:]).temperature_
    alone = ff.AutoFusion(candidates=FEW).fit(profiles, marked, ignore_label=-1)
    np.testing.assert_array_equal(alone.combiner_.weights_, ff.LogPool().fit(profiles[20:], labels[20:]).weights_)


def log_loss(probabilities, labels):
    return METRICS["log_loss"].value(probabilities, labels)


@pytest.mark.parametrize("metric", ["roc_auc", "average_precision", "error", "f1", "ece"])
def test_any_metric_gives_probabilities_as_good_as_the_mean_s(metric):
    """The product of near copies orders and labels as well as any rule, but is far too sure of itself."""
    (profiles, labels), (fresh, fresh_labels) = (near_copies(600, classes=2, seed=seed) for seed in (0, 9))
    bold = {"product": "product", "one member": ff.FixedRule("weighted_average", weights=[1, 0, 0, 0])}
    model = ff.AutoFusion(metric, candidates={**bold, "pool": ff.LogPool()}).fit(profiles, labels)
    assert model.choice_ != "product"
    assert log_loss(model.predict_proba(fresh), fresh_labels) < 1.05 * log_loss(ff.mean(fresh), fresh_labels)


@pytest.mark.slow
def test_the_default_candidates_by_auc_give_true_probabilities():
    fresh, labels = near_copies(4000, classes=2, seed=9)
    model = ff.AutoFusion("roc_auc", cv=2).fit(*near_copies(300, classes=2, seed=1))
    assert log_loss(model.predict_proba(fresh), labels) < 1.05 * log_loss(ff.mean(fresh), labels)


def test_a_choice_among_rules_without_true_probabilities_is_calibrated():
    profiles, labels = independent(600, classes=5, strength=2)
    model = ff.AutoFusion("error", candidates=["borda"]).fit(profiles, labels)
    np.testing.assert_array_equal(model.predict(profiles), ff.borda(profiles).argmax(axis=1))
    assert log_loss(model.predict_proba(profiles), labels) < log_loss(ff.mean(profiles), labels)


def test_a_constant_is_best_by_calibration_error_and_is_not_chosen():
    profiles, labels = independent(300)
    profiles[:, 0] = 1 / 3
    listed = {"constant": ff.FixedRule("weighted_average", weights=[1, 0, 0, 0]), "mean": "mean", "product": "product"}
    model = ff.AutoFusion("ece", candidates=listed).fit(profiles, labels)
    assert (model.comparison_.best, model.choice_) == ("constant", "product")
    assert "can be trusted" in " ".join(str(model).split())
