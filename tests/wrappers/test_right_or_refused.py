"""Wrappers give the right answer, or refuse at once and for a reason that does not depend on luck."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from wrapper_cases import COSTS, NESTINGS, data_for, ensemble, fitted, tagged

import fastfusion as ff
from fastfusion.errors import ImplausibleInput
from fastfusion.wrappers import calibrated

PROFILES, COLUMNS = ensemble()
DIGITS, DIGIT_LABELS = ff.datasets.load_digits_ensemble()
ONE_CLASS_EACH = [kind for kind in NESTINGS if kind != "multi-label"]


@pytest.mark.parametrize("kind", ONE_CLASS_EACH)
def test_a_class_that_every_member_masks_gets_nothing(kind):
    model, (logits, _) = fitted(kind, "logits", "omit"), data_for(kind, "logits", count=20, seed=1)
    logits[:, :, 1] = -np.inf
    assert not model.predict_proba(logits)[:, 1].any()
    assert_allclose(model.predict_proba(logits).sum(axis=1), 1)


@pytest.mark.parametrize("kind", ["calibrated", "auto inside", "cascade by costs", "multi-label"])
def test_any_value_may_stand_where_the_label_is_ignored(kind):
    (values, y), mark = data_for(kind), -1 if kind == "multi-label" else "?"
    padded = np.concatenate([np.resize([np.nan, 7, -np.inf], values[:9].shape), values])
    marked = np.concatenate([np.full_like(y[:9], mark), y])
    model = NESTINGS[kind]().fit(padded, marked, ignore_label=mark)
    assert_allclose(model.predict_proba(values), fitted(kind).predict_proba(values), atol=1e-6)
    assert model.score(padded, marked, ignore_label=mark) == pytest.approx(model.score(values, y))


def test_any_value_may_stand_at_one_ignored_label_of_many():
    values, y = data_for("multi-label")
    y[:50, 1] = -1
    expected = ff.MultiLabel("mean").fit(values, y, ignore_label=-1)
    score, values[:50, :, 1] = expected.score(values, y, ignore_label=-1), np.nan
    model = ff.MultiLabel("mean").fit(values, y, ignore_label=-1)
    assert_array_equal(model.thresholds_, expected.thresholds_)
    assert model.score(values, y, ignore_label=-1) == score


def test_multi_label_input_may_be_declared_or_come_from_forests():
    values, y = data_for("multi-label")
    expected = ff.MultiLabel("product").fit(values, y).predict_proba(values)
    assert_allclose(ff.MultiLabel("product", input="multilabel").fit(values, y).predict_proba(values), expected)
    forests = [[np.c_[1 - scores, scores] for scores in member.T] for member in values.swapaxes(0, 1)]
    assert_allclose(ff.MultiLabel("product").fit(forests, y).predict_proba(forests), expected)


def test_costs_are_refused_on_supports_that_are_no_probabilities():
    costs = 1 - np.eye(10)
    costs[8] *= 5
    with pytest.raises(ImplausibleInput, match=r"not true probabilities; write Decision\(Calibrated"):
        ff.Decision("borda", costs).fit(DIGITS, DIGIT_LABELS)
    assert ff.Decision("borda", costs, sanity_check=False).fit(DIGITS, DIGIT_LABELS).score(DIGITS, DIGIT_LABELS) < 0.7
    for inner in ff.Calibrated("borda"), "decision_templates", "mean", "product":
        assert ff.Decision(inner, costs).fit(DIGITS, DIGIT_LABELS).score(DIGITS, DIGIT_LABELS) > 0.9


@pytest.mark.parametrize("miss", [0.01, 5, 1000])
def test_costs_are_not_refused_on_true_probabilities_or_random_data(miss):
    rng = np.random.default_rng(0)
    for count in (5, 50, 2000) * 5:
        scores = rng.beta(0.05, 0.2, (count, 1))
        for y in rng.random(count) < scores[:, 0], rng.random(count) < 0.1:
            model = ff.Decision("mean", [[0, 1], [miss, 0]], input="binary").fit(scores, y, classes=[False, True])
            assert model.threshold_ == pytest.approx(1 / (1 + miss))


@pytest.mark.parametrize(
    "model",
    [
        ff.Calibrated(ff.Blend(["mean", ff.LogisticStacker()]), "both"),
        ff.Calibrated(ff.AutoFusion(), "both"),
        ff.Cascade(ff.Calibrated(ff.FuzzyIntegral(measure="full"), "both")),
    ],
    ids=repr,
)
def test_an_inner_limit_is_checked_before_any_work(model, monkeypatch):
    monkeypatch.setattr(calibrated, "fit_member_temperatures", lambda _: pytest.fail("it started to fit"))
    with pytest.raises(ValueError, match="at most"):
        model.fit(np.broadcast_to(0.5, (4, 10_001, 2)), [0, 1, 0, 1])


@pytest.mark.parametrize("winner", [0, 1])
def test_whether_a_nesting_is_allowed_does_not_depend_on_the_winner(winner):
    def auto(wrap):
        alone = [ff.FixedRule("weighted_average", weights=np.eye(4)[k]) for k in (3 * winner, 3 - 3 * winner)]
        return ff.AutoFusion(candidates=[alone[0], wrap(alone[1])])

    with pytest.raises(ValueError, match="Decision there would be lost"):
        ff.Blend([auto(lambda rule: ff.Decision(rule, metric="f1")), "mean"]).fit(PROFILES, COLUMNS)
    with pytest.raises(ValueError, match=r"write Decision\(Calibrated"):
        ff.Calibrated(auto(lambda rule: ff.Decision(rule, COSTS))).fit(PROFILES, COLUMNS)
    with pytest.raises(ValueError, match="outermost"):
        auto(ff.Cascade).fit(PROFILES, COLUMNS)


@pytest.mark.slow
def test_a_blend_takes_the_probabilities_of_a_choice_that_tuned_its_labels():
    margins, truth = tagged(600)
    scores, y = margins[:, :1, 2] - 3, truth[:, 2]
    model = ff.Blend([ff.AutoFusion("f1", cv=2)], [1], input="binary_logits").fit(scores, y)
    assert "tuned labels" in model.combiners_[0].choice_
    assert_array_equal(model.predict(scores), model.combiners_[0].predict_proba(scores).argmax(axis=1))


def test_the_labels_are_checked_once_and_the_check_can_be_turned_off():
    profiles, shifted = DIGITS[:300], (DIGIT_LABELS[:300] + 1) % 10
    model = ff.Calibrated(ff.Blend(["mean", ff.AutoFusion(candidates=["decision_templates"])]))
    with pytest.raises(ImplausibleInput):
        model.fit(profiles, shifted)
    with pytest.raises(ImplausibleInput):
        ff.compare(profiles, shifted, ["mean"])
    with pytest.warns(UserWarning, match="chance level"):
        assert model.set_params(sanity_check=False).fit(profiles, shifted).score(profiles, shifted) > 0.8
        assert ff.compare(profiles, shifted, ["mean"], sanity_check=False)["mean"].error > 0.9
    assert not model.combiner_.combiners_[1].combiner_.sanity_check


@pytest.mark.parametrize(
    "make", [ff.Calibrated, lambda inner, **options: ff.AutoFusion(candidates=[inner], **options), ff.Cascade]
)
def test_samples_with_too_few_members_get_no_answer(make):
    values, y = data_for("", absent=0.3)
    model = make("mean", nan_policy="omit", min_members=3).fit(values, y)
    is_short = np.isnan(values[:, :, 1]).sum(axis=1) > 1
    assert_array_equal(np.isnan(model.predict_proba(values)[:, 0]), is_short)
    if make is ff.Cascade:
        members = [lambda rows, i=i: values[rows, i] for i in range(4)]
        assert_allclose(model.run(members, np.arange(240)), model.predict_proba(values))


def test_a_fitted_wrapper_owns_its_inner_models_and_builds_its_formula_once(monkeypatch):
    weights = np.array([1.0, 2, 3, 4])
    model = ff.Calibrated(ff.FixedRule("weighted_average", weights=weights)).fit(PROFILES, COLUMNS)
    expected, weights[0] = model.predict_proba(PROFILES), 100
    assert_array_equal(model.scorer()(PROFILES), expected)
    monkeypatch.setattr(ff.Calibrated, "_compose", lambda *_: pytest.fail("it built its formula again"))
    assert_array_equal(model.predict_proba(PROFILES), expected)


def test_a_change_to_a_fitted_inner_model_is_never_ignored():
    model = ff.Decision(ff.Calibrated(ff.WeightedAverage()), COSTS).fit(PROFILES, COLUMNS)
    inner, before = model.combiner_.combiner_, model.predict_proba(PROFILES)
    inner.partial_fit(*ensemble(seed=1))
    assert_array_equal(model.predict_proba(PROFILES), model.scorer()(PROFILES))
    assert (model.predict_proba(PROFILES) != before).any()


@pytest.mark.parametrize("input", ["probabilities", "multilabel_logits"])
def test_labels_in_another_order_than_the_columns_are_refused(input):
    margins, y = tagged()
    margins += 2 * y[:, None]
    values = margins if input == "multilabel_logits" else expit(margins)
    with pytest.raises(ImplausibleInput, match=r"columns in the order \[2, 0, 1\]"):
        ff.MultiLabel("mean", input=input).fit(values, y[:, [1, 2, 0]])
    for options, keywords in ({"sanity_check": False}, {}), ({}, {"classes": list("abc")}):
        assert len(ff.MultiLabel("mean", input=input, **options).fit(values, y[:, [1, 2, 0]], **keywords).classes_) == 3


def test_an_arrow_table_names_the_labels():
    pa = pytest.importorskip("pyarrow")
    values, y = data_for("multi-label")
    names = [f"label {j}" for j in range(y.shape[1])]
    table = pa.table(dict(zip(names, y.T, strict=True)))
    model = ff.MultiLabel("mean").fit(values, table)
    assert model.classes_.tolist() == names
    assert model.score(values, table.select(names[::-1])) == model.score(values, y)


def test_a_multi_label_score_refuses_probabilities_in_place_of_logits():
    margins, y = tagged()
    model = ff.MultiLabel("mean", input="multilabel_logits").fit(margins, y)
    with pytest.raises(ImplausibleInput, match="look like probabilities"):
        model.score(expit(3 * margins), y)


def test_many_random_labels_are_not_refused():
    rng = np.random.default_rng(0)
    assert (
        len(ff.MultiLabel("mean", None).fit(rng.random((20, 1, 300)), rng.integers(2, size=(20, 300))).classes_) == 300
    )


def test_an_inner_rule_may_repeat_a_multi_label_input():
    (margins, y), options = tagged(), {"input": "multilabel_logits"}
    for wrap, truth in (ff.MultiLabel, y), (ff.Calibrated, margins.mean(axis=1).argmax(axis=1)):
        plain, repeated = (wrap(rule, **options).fit(margins, truth) for rule in ("mean", ff.FixedRule(**options)))
        assert_array_equal(repeated.predict_proba(margins), plain.predict_proba(margins))


def test_a_file_opens_though_an_inner_model_repeats_the_outermost_options(tmp_path):
    (logits, y), inner = data_for("", "logits"), ff.Calibrated(ff.FixedRule("mean", input="logits"))
    model = ff.Decision(inner, COSTS, input="logits").fit(logits, y)
    model.save(tmp_path / "model")
    assert_array_equal(ff.load(tmp_path / "model").predict(logits), model.predict(logits))
