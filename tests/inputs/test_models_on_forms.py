"""Fits, predictions and model files on every form."""

import pickle
from functools import partial

import numpy as np
import pytest
from form_cases import HALVES, INPUTS, awkward_values, decoded, is_binary, ordinary_values, usual_layouts, with_holes
from numpy.testing import assert_allclose, assert_array_equal
from rule_accuracy import assert_same_bits
from scipy.special import log_softmax

import fastfusion as ff

MODELS = {
    "median": partial(ff.FixedRule, "median"),
    "product": partial(ff.FixedRule, "product"),
    "weights": ff.WeightedAverage,
    "weights by accuracy": partial(ff.WeightedAverage, method="accuracy"),
    "greedy weights": partial(ff.WeightedAverage, method="greedy"),
    "weights per class": partial(ff.WeightedAverage, per="class"),
    "templates": ff.DecisionTemplates,
    "Dempster-Shafer": ff.DempsterShafer,
    "fuzzy": ff.FuzzyIntegral,
    "log pool": ff.LogPool,
    "stacker": ff.LogisticStacker,
    "power pool": ff.PowerPool,
    "log stacker": ff.LogStacker,
}
IMAGE = (2, 6, 10)
# Multi-label rows are normalised here on purpose.
pytestmark = pytest.mark.filterwarnings("ignore:.*rows do not sum to 1")


@pytest.mark.parametrize("input", INPUTS[1:])
@pytest.mark.parametrize("kind", MODELS)
def test_a_fit_is_that_on_the_probabilities(kind, input):
    values, y = ordinary_values(input, 120, 3, 4, np.float64)
    values[::7, 1] = np.nan
    model = MODELS[kind](input=input, nan_policy="omit").fit(values, y)
    d = decoded(values, input)
    plain = MODELS[kind](nan_policy="omit").fit(d, y)
    if kind == "log pool" and input != "binary":  # From logits it needs no floor, so it fits other weights.
        plain = ff.FixedRule(
            "log_pool", weights=model.weights_, bias=model.bias_, floor=model.floor_, nan_policy="omit"
        )
    assert_allclose(model.predict_proba(values), plain.predict_proba(d), atol=1e-5)
    assert_allclose(model.supports(values), plain.supports(d), atol=1e-5)
    assert_allclose(model.predict_log_proba(values), plain.predict_log_proba(d), atol=1e-3)
    assert_array_equal(model.predict(values), plain.predict(d))
    assert model.score(values, y) == plain.score(d, y)


@pytest.mark.parametrize("storage", [np.float32, *HALVES])
@pytest.mark.parametrize("input", ["probabilities", "logits", "binary"])
@pytest.mark.parametrize("kind", ["weights", "Dempster-Shafer", "log pool"])
def test_a_fit_in_any_layout(kind, input, storage):
    values, y = ordinary_values(input, 120, 3, 4, storage)
    wide = values.astype(np.float32)
    right = MODELS[kind](input=input).fit(wide, y).predict_proba(wide)
    for layout, given, axes, _ in usual_layouts(values, IMAGE):
        labels = y.reshape(IMAGE) if layout == "planes" else y
        model = MODELS[kind](input=input, **axes).fit(given, labels)
        proba = model.predict_proba(given)
        assert_same_bits(np.moveaxis(proba, 1, -1).reshape(right.shape), right, layout)
        assert_array_equal(model.predict(given), right.argmax(1).reshape(labels.shape))
        assert_allclose(np.exp(model.predict_log_proba(given)), proba, rtol=2e-5)


def test_the_positive_class_is_the_second():
    scores, y = ordinary_values("binary", 100, 3, 2)
    names = np.array(["spam", "ham"])
    model = ff.WeightedAverage(input="binary").fit(scores, names[y], classes=names)
    assert list(model.predict(np.array([[0.9] * 3, [0.1] * 3]))) == ["ham", "spam"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_log_probabilities_are_finite_where_probabilities_underflow(dtype):
    logits = np.array([[0, -2000, -1], [0, -3000, -1]], dtype)
    right = log_softmax([0, -5000, -2])
    for rule, keywords, expected in [
        ("product", {}, right),
        ("log_pool", {"weights": [1, 1], "floor": 0}, right),
        ("grouped_product", {"groups": [0, 1]}, right),
        ("geometric_mean", {}, log_softmax([0, -2500, -1])),
    ]:
        model = ff.FixedRule(rule, input="logits", **keywords)
        assert_allclose(model.predict_log_proba(logits), expected, rtol=2e-5)
        assert_allclose(model.scorer(shape=(2, 3), output="log_proba")(logits), expected, rtol=2e-5)
    tiny = np.array([[1, 1e-30]] * 40, dtype)
    assert_allclose(ff.FixedRule("product").predict_log_proba(tiny), [0, 40 * np.log(1e-30)], rtol=2e-5)
    steep = ff.FixedRule("logistic", weights=[1000 * np.eye(2)])
    assert_allclose(steep.predict_log_proba(np.array([[1, 0]], dtype)), [0, -1000], rtol=2e-5)
    assert_array_equal(ff.FixedRule("mean").predict_log_proba(np.array([[1, 0]], dtype)), [0, -np.inf])


@pytest.mark.parametrize("input", INPUTS)
@pytest.mark.parametrize("rule", ["mean", "product", "majority_vote"])
def test_labels_logarithms_and_the_top_k_agree_with_the_probabilities(rule, input):
    rng = np.random.default_rng(0)
    for storage, c in [(np.float32, 5), (np.float64, 3), (np.float16, 300)]:
        values, c = awkward_values(rng, input, 42, 3, c, storage), 2 if is_binary(input) else c
        one_class = {"normalize": True} if input == "multilabel_logits" else {}
        proba = ff.FixedRule(rule, input=input, **one_class).predict_proba(values)
        order = np.argsort(-proba, axis=1, kind="stable")
        for layout, given, axes, _ in usual_layouts(values, (2, 3, 7)):
            model = ff.FixedRule(rule, input=input, **one_class, **axes)
            assert_array_equal(model.predict(given).ravel(), order[:, 0], layout)
            logs = np.moveaxis(model.predict_log_proba(given), 1, -1).reshape(proba.shape)
            assert_allclose(np.exp(logs.astype(np.float64)), proba, rtol=2e-5, atol=1e-37, err_msg=layout)
            for k in {1, 2, min(c, 20)}:
                labels, best = model.predict_top_k(given, k)
                assert labels.shape == best.shape == (*((2, 3, 7) if layout == "planes" else (42,)), k)
                assert_same_bits(best.reshape(-1, k), np.take_along_axis(proba, order[:, :k], 1), layout)
                # Probabilities that have underflowed alike may still be ranked by their logarithms.
                is_positive = best.reshape(-1, k) > 0
                assert_array_equal(labels.reshape(-1, k)[is_positive], order[:, :k][is_positive], layout)
                assert all(len(set(row)) == k for row in labels.reshape(-1, k).tolist())


def test_the_top_k_are_class_names():
    model = ff.FixedRule("mean").fit(np.full((1, 2, 3), 1 / 3), classes=["cat", "dog", "eel"])
    labels, best = model.predict_top_k(np.array([[0.2, 0.1, 0.7], [0.4, 0.1, 0.5]]), 2)
    assert list(labels) == ["eel", "cat"]
    assert_allclose(best, [0.6, 0.3])
    for k in (0, -1, 4, 1.5, None):
        with pytest.raises((ValueError, TypeError), match=r"\bk\b"):
            model.predict_top_k(np.full((2, 3), 1 / 3), k)


def test_with_nobody_present_there_is_no_label():
    logits = with_holes(np.random.default_rng(0), ordinary_values("logits", 2, 3, 4)[0], "logits")
    model = ff.FixedRule("product", input="logits", nan_policy="omit")
    assert np.isnan(model.predict_log_proba(logits)[1]).all()
    for predict in (model.predict, partial(model.predict_top_k, k=2)):
        with pytest.raises(ValueError, match=r"sample 1\b"):
            predict(logits)


@pytest.mark.parametrize("kind", list(MODELS)[2:])
def test_ignored_samples_count_for_nothing(kind):
    logits, y = ordinary_values("logits", 120, 3, 4, np.float64)
    kept = np.arange(120) % 5 > 0
    right = MODELS[kind](input="logits").fit(logits[kept], y[kept])
    *_, (_, planes, axes, _) = usual_layouts(logits, IMAGE)
    masks = np.where(kept, y, 255).astype(np.uint8).reshape(IMAGE)
    model = MODELS[kind](input="logits", **axes).fit(planes, masks, ignore_label=255)
    assert list(model.classes_) == [0, 1, 2, 3]
    assert_allclose(
        np.moveaxis(model.predict_proba(planes), 1, -1).reshape(120, 4), right.predict_proba(logits), atol=1e-5
    )
    assert model.score(planes, masks, ignore_label=255) == pytest.approx(right.score(logits[kept], y[kept]))


def test_a_fit_in_parts_ignores_them_too():
    logits, y = ordinary_values("logits", 120, 3, 4, np.float64)
    y[:40], y[::3] = -100, -100
    model = ff.DecisionTemplates(input="logits")
    for part in np.split(np.arange(120), 3):
        model.partial_fit(logits[part], y[part], classes=range(4), ignore_label=-100)
    assert_allclose(model.templates_, ff.DecisionTemplates(input="logits").fit(logits[y >= 0], y[y >= 0]).templates_)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["product", "weights", "weights by accuracy", "greedy weights", "fuzzy", "log pool"])
def test_a_vocabulary_of_which_most_classes_never_occur(kind):
    rng, c = np.random.default_rng(0), 20_000
    y, logits = rng.integers(50, size=30), rng.standard_normal((30, 2, c), np.float32)
    logits[np.arange(30), 0, y] += 12
    logits[np.arange(15), 1, y[:15]] += 12
    model = MODELS[kind](input="logits").fit(logits, y, classes=range(c))
    assert model.score(logits, y) > 0.9


@pytest.mark.parametrize("input", INPUTS)
@pytest.mark.parametrize("kind", ["median", "weights", "log pool"])
def test_a_model_keeps_its_form(kind, input, tmp_path):
    values, y = ordinary_values(input, 120, 3, 4)
    for layout, given, axes, _ in usual_layouts(values, IMAGE):
        if layout in ("list", "planes"):
            model = MODELS[kind](input=input, **axes).fit(given, y.reshape(IMAGE) if axes else y)
            model.save(tmp_path / "model.ffm")
            right = model.predict_proba(given)
            for copy in (ff.load(tmp_path / "model.ffm"), pickle.loads(pickle.dumps(model))):
                assert (copy.input, copy.class_axis) == (input, axes.get("class_axis"))
                assert_same_bits(copy.predict_proba(given), right, layout)
                assert_same_bits(pickle.loads(pickle.dumps(copy.scorer()))(given), right, layout)


@pytest.mark.parametrize("rule", ["mean", "median", "product"])
def test_declared_multi_label_input_is_never_normalised_in_any_layout(rule):
    values = np.random.default_rng(0).uniform(0.5, 1, (120, 3, 4))
    right = {"mean": np.mean, "median": np.median, "product": np.prod}[rule](values, axis=1)
    for layout, given, axes, back in usual_layouts(values, IMAGE):
        model = ff.FixedRule(rule, input="multilabel", **axes)
        for result in (getattr(ff, rule)(given, input="multilabel", **axes), model.predict_proba(given)):
            assert_allclose(back(result), right, err_msg=layout)
        assert_array_equal(back(model.predict(given)), right > 0.5, layout)
    scorer = ff.FixedRule(rule, input="multilabel").scorer(shape=(3, 4))
    assert_allclose(scorer(values[0].tolist()), right[0])
    assert_array_equal(scorer.label(values[0]), right[0] > 0.5)


def test_with_fewer_than_min_members_it_is_as_if_nobody_were_present():
    model = ff.FixedRule("mean", nan_policy="omit", min_members=2)
    scorer, row = model.scorer(shape=(3, 2)), [0.25, 0.75]
    assert_array_equal(scorer([row, None, row]), row)
    assert np.isnan(scorer([row, None, None])).all()
    with pytest.raises(ValueError, match="fewer than min_members=2 members are present for sample 0"):
        scorer.label([row, None, None])
    with pytest.raises(ValueError, match="only 1 members"):
        model.predict_proba(np.array([[row]]))
