"""Members keep their names, and any parameter with an entry per member may be given by them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from form_cases import ordinary_values
from numpy.testing import assert_allclose, assert_array_equal

import fastfusion as ff

NAMES, C = ["xgb", "net", "knn"], 4
LOGITS = ordinary_values("logits", 9, 3, C)[0]
MEMBERS = dict(zip(NAMES, LOGITS.swapaxes(0, 1), strict=True))
SCORES, Y = ordinary_values("binary", 200, 3, 2, np.float64)
RNG = np.random.default_rng(0)
PER_MEMBER = [
    *((name, "weights", [1, 5, 2], {}) for name in ("geometric_mean", "harmonic_mean", "majority_vote", "log_pool")),
    *(("weighted_average", "weights", RNG.random(shape), {}) for shape in [(3,), (3, C), (3, C, C)]),
    ("generalized_mean", "weights", [1, 5, 2], {"alpha": 2}),
    ("logistic", "weights", RNG.random((3, C, C)), {}),
    ("grouped_product", "groups", ["a", "a", "b"], {}),
    ("median", "temperature", [1, 5, 2], {}),
]
on_both_sides = pytest.mark.parametrize("side", [ff, ff.reference], ids=["kernel", "reference"])


def backwards(values):
    return dict(reversed(list(zip(NAMES, values, strict=True))))


@on_both_sides
@pytest.mark.parametrize(("name", "keyword", "values", "others"), PER_MEMBER)
def test_a_parameter_by_name(side, name, keyword, values, others):
    rule = getattr(side, name)
    right = rule(LOGITS, input="logits", **others, **{keyword: values})
    assert_array_equal(rule(MEMBERS, input="logits", **others, **{keyword: backwards(values)}), right)
    # The same call again, with the members in another order.
    turned = rule(backwards(MEMBERS.values()), input="logits", **others, **{keyword: backwards(values)})
    assert_allclose(turned, right, rtol=2e-5)


@on_both_sides
@pytest.mark.parametrize("name", ["decision_templates", "dempster_shafer"])
def test_templates_by_name(side, name):
    rule, templates = getattr(side, name), RNG.random((C, 3, C))
    by_name = rule(MEMBERS, backwards(templates.swapaxes(0, 1)), input="logits")
    assert_array_equal(by_name, rule(LOGITS, templates, input="logits"))


@on_both_sides
def test_names_that_do_not_match_are_refused(side):
    for weights, culprit in [({"xgb": 1, "net": 2}, "knn"), (backwards([1, 2, 3]) | {"svm": 1}, "svm")]:
        with pytest.raises(ValueError, match=culprit):
            side.weighted_average(MEMBERS, weights, input="logits")
    with pytest.raises((ValueError, TypeError), match="weights"):
        side.weighted_average(LOGITS, backwards([1, 2, 3]), input="logits")


@on_both_sides
def test_the_weights_of_ranks_have_no_names(side):
    with pytest.raises((ValueError, TypeError), match="weights"):
        side.owa(MEMBERS, backwards([1, 2, 3]), input="logits")


def test_a_changed_dict_of_weights_is_read_again():
    weights = backwards([1, 0, 0])
    ff.weighted_average(MEMBERS, weights, input="logits")
    weights.update(xgb=0, knn=1)
    assert_allclose(ff.weighted_average(MEMBERS, weights, input="logits"), ff.reference.softmax(LOGITS[:, 2]), 2e-5)


@on_both_sides
@pytest.mark.parametrize("hold", [dict, pd.DataFrame, pl.DataFrame])
def test_binary_members_have_names(side, hold):
    fused = side.weighted_average(hold(backwards(SCORES.T)), {"net": 1, "xgb": 3, "knn": 0}, input="binary")
    assert_allclose(fused, SCORES @ [0.75, 0.25, 0])


def test_pandas_scores_give_a_series_with_their_index():
    frame = pd.DataFrame(SCORES, columns=NAMES, index=np.arange(200)[::-1] * 3)
    shuffled = {name: frame[name].sample(frac=1, random_state=k) if k else frame[name] for k, name in enumerate(NAMES)}
    for given in (frame, shuffled, list(shuffled.values())):
        pd.testing.assert_series_equal(ff.mean(given, input="binary"), frame.mean(axis=1), check_names=False)


def test_frames_of_logits_are_matched_by_class():
    frames = [pd.DataFrame(member, columns=list("abcd")) for member in MEMBERS.values()]
    fused = ff.mean([frames[0], frames[1][list("dcba")], frames[2][::-1]], input="logits")
    assert list(fused.columns) == list("abcd")
    assert_array_equal(fused, ff.mean(LOGITS, input="logits"))


@pytest.mark.parametrize("input", ["logits", "multilabel_logits"])
def test_a_logit_that_a_member_lacks_is_not_taken_for_zero(input):
    frames = [pd.DataFrame({"a": [0.0], "b": [0.0]}), pd.DataFrame({"a": [0.0], "b": [0.0], "c": [0.0]})]
    with pytest.raises(ValueError, match=r"'c'.*-inf"):
        ff.mean(frames, input=input)


def test_two_columns_whose_names_disagree_on_the_positive_class_are_refused():
    frames = [pd.DataFrame({"no": [0.9], "yes": [0.1]}), pd.DataFrame({"yes": [0.1], "no": [0.9]})]
    with pytest.raises(ValueError, match="positive"):
        ff.mean(frames, input="binary")


@pytest.mark.parametrize("hold", [dict, pd.DataFrame, pl.DataFrame])
def test_a_binary_fit_aligns_by_name(hold):
    model = ff.WeightedAverage(input="binary").fit(hold(dict(zip(NAMES, SCORES.T, strict=True))), Y)
    right = model.predict_proba(SCORES)
    assert right.shape == (200, 2)
    for other in (dict, pd.DataFrame, pl.DataFrame):
        assert_array_equal(model.predict_proba(other(backwards(SCORES.T))), right)
        assert_array_equal(model.scorer()(other(backwards(SCORES.T))), right)
    assert_array_equal(model.scorer()(backwards(SCORES[0].tolist())), right[0])
    with pytest.raises(ValueError, match="svm"):
        model.predict_proba(hold(dict(zip(["xgb", "net", "svm"], SCORES.T, strict=True))))


def test_a_fixed_rule_keeps_parameters_by_name(tmp_path):
    model = ff.FixedRule("weighted_average", weights=backwards([1, 5, 2]), input="logits")
    right = ff.weighted_average(LOGITS, [1, 5, 2], input="logits", normalize=True)
    assert_array_equal(model.predict_proba(MEMBERS), right)
    model.fit(MEMBERS, classes=range(C)).save(tmp_path / "model.ffm")
    for fitted in (model, ff.load(tmp_path / "model.ffm")):
        for given in (LOGITS, backwards(MEMBERS.values())):
            assert_array_equal(fitted.predict_proba(given), right)
            assert_array_equal(fitted.scorer()(given), right)
