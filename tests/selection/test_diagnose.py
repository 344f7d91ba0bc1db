import json

import numpy as np
import pytest
from made_ensembles import families, independent, near_copies

import fastfusion as ff

pytestmark = pytest.mark.filterwarnings("error")

SMALL = np.array(
    [
        [[0.9, 0.1], [1.0, 0.0]],
        [[0.7, 0.3], [0.0, 1.0]],
        [[0.2, 0.8], [0.4, 0.6]],
        [[0.6, 0.4], [0.2, 0.8]],
    ]
)


def test_figures_worked_by_hand():
    report = ff.diagnose(SMALL, ["cat", "cat", "dog", "dog"])
    np.testing.assert_allclose(report.accuracy, [0.75, 0.75])
    np.testing.assert_allclose(report.confidence, [0.75, 0.85])
    np.testing.assert_allclose(report.overconfidence, [0, 0.1], atol=1e-12)
    np.testing.assert_allclose(report.disagreement, [[0, 0.5], [0.5, 0]])
    np.testing.assert_allclose(report.vetoed_by, [0, 0.25])
    assert report.vetoed == 0.25
    within_class = np.corrcoef([0.1, -0.1, -0.2, 0.2], [0.5, -0.5, 0.1, -0.1])
    np.testing.assert_allclose(report.error_correlation, within_class)


def test_independent_members_suit_the_product():
    report = ff.diagnose(*independent(3000))
    assert report.suits == "product"
    assert "nearly independent" in report.verdict
    assert abs(report.error_correlation - np.eye(4)).max() < 0.06
    assert abs(report.overconfidence).max() < 0.03


def test_near_copies_suit_the_mean():
    report = ff.diagnose(*near_copies())
    assert report.suits == "mean"
    assert "counts the same evidence" in report.verdict


def test_vetoes_turn_the_verdict():
    profiles, labels = independent(3000)
    profiles[:, 0] = np.eye(3)[profiles[:, 0].argmax(axis=1)]
    report = ff.diagnose(profiles, labels)
    assert report.suits == "mean"
    assert "a zero vetoes the true class" in report.verdict
    assert report.vetoed == pytest.approx(1 - report.accuracy[0])


def test_uneven_classes_call_for_priors():
    profiles, labels = independent(6000, classes=2)
    kept = (labels == 0) | (np.arange(6000) % 8 == 0)
    posteriors = profiles[kept] * [8, 1]
    report = ff.diagnose(posteriors / posteriors.sum(axis=2, keepdims=True), labels[kept])
    assert report.verdict.startswith("The product with priors suits")


def test_the_report_names_the_closest_pair():
    profiles, labels = families([0, 1, 2, 1])
    text = " ".join(str(ff.diagnose(dict(zip("wxyz", profiles.swapaxes(0, 1), strict=True)), labels)).split())
    assert "between members 'x' and 'z'" in text
    assert text.isascii()


def test_without_labels():
    report = ff.diagnose(SMALL)
    assert report.accuracy is report.overconfidence is report.error_correlation is None
    assert (report.suits, report.vetoed) == ("mean", 0)
    assert "pass y" in report.verdict
    assert "accuracy" not in str(report)
    assert ff.diagnose(np.array([[[0.0, 1.0], [0.9, 0.1], [0.9, 0.1]]])).vetoed == 1


def test_a_member_is_judged_where_it_is_present():
    profiles, labels = independent()
    alone = ff.diagnose(profiles[400:], labels[400:])
    profiles[:400, 1] = profiles[:, 3] = profiles[:5] = np.nan
    report = ff.diagnose(profiles, labels, nan_policy="omit")
    assert report.n_samples == 995
    assert report.accuracy[1] == alone.accuracy[1]
    assert report.disagreement[0, 1] == alone.disagreement[0, 1]
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["accuracy"][3] is None
    assert "5 samples with no member present" in str(report)
    with pytest.raises(ValueError, match="nan_policy"):
        ff.diagnose(profiles, labels)


def test_a_constant_member_has_no_correlation():
    profiles, labels = near_copies()
    profiles[:, 0] = 1 / 3
    correlation = ff.diagnose(profiles.astype(np.float32), labels).error_correlation
    assert np.isnan(correlation[0]).all()
    assert correlation[1:, 1:].min() > 0.9


@pytest.mark.parametrize(
    ("count", "members", "phrase"), [(1, 3, "1 sample,"), (50, 1, "nothing to"), (90, 40, "10 more")]
)
def test_odd_sizes(count, members, phrase):
    assert phrase in str(ff.diagnose(*near_copies(count, members), classes=[0, 1, 2]))


def test_refusals():
    with pytest.raises(ValueError, match=r"ff\.binary"):
        ff.diagnose(np.full((10, 3, 1), 0.5))
    with pytest.raises(ValueError, match="no sample"):
        ff.diagnose(np.empty((0, 3, 2)))
    with pytest.raises(ValueError, match="one value per sample"):
        ff.diagnose(SMALL, [0, 1])


@pytest.mark.slow
def test_thousands_of_members_give_the_figures_that_a_few_of_them_give():
    profiles, labels = independent(30, 2100, strength=2)
    profiles[:, 2050], few = profiles[:, 300], [0, 255, 256, 300, 2050, 2099]
    many, expected = ff.diagnose(profiles, labels), ff.diagnose(profiles[:, few], labels)
    for table in ("error_correlation", "disagreement"):
        np.testing.assert_allclose(getattr(many, table)[np.ix_(few, few)], getattr(expected, table), atol=1e-5)
        assert many.to_dict()[table] is None
    assert "between members 300 and 2050" in " ".join(str(many).split())


def test_control_characters_in_names_are_shown_and_not_obeyed():
    report = ff.diagnose({"a\x1b[2J": SMALL[:, 0], "b\nWarning": SMALL[:, 1]}, [0, 0, 1, 1])
    assert all(map(str.isprintable, str(report).split("\n")))
    assert "\nb\\nWarning " in str(report)


@pytest.mark.parametrize("has_labels", [True, False])
def test_whole_weights_count_as_repeats(has_labels):
    profiles, labels = independent(300)
    profiles[::7, 1], profiles[::5, 2] = np.nan, [1, 0, 0]
    weights = np.random.default_rng(0).integers(0, 4, 300)
    rows = np.repeat(np.arange(300), weights)
    weighted = ff.diagnose(profiles, labels if has_labels else None, sample_weight=weights, nan_policy="omit")
    repeated = ff.diagnose(profiles[rows], labels[rows] if has_labels else None, nan_policy="omit")
    with_labels = ["accuracy", "auc", "error_correlation"] if has_labels else []
    for name in ["confidence", "disagreement", "vetoed", "vetoed_by", *with_labels]:
        np.testing.assert_allclose(getattr(weighted, name), getattr(repeated, name), atol=1e-5, err_msg=name)
    assert weighted.verdict.partition("(")[2] == repeated.verdict.partition("(")[2]


@pytest.mark.parametrize("classes", [2, 3])
def test_each_member_s_auc_is_scikit_learn_s(classes):
    metrics = pytest.importorskip("sklearn.metrics")
    profiles, labels = independent(classes=classes)
    scores = (profiles[..., 1] if classes == 2 else profiles).swapaxes(0, 1)
    expected = [metrics.roc_auc_score(labels, member, multi_class="ovr") for member in scores]
    np.testing.assert_allclose(ff.diagnose(profiles, labels).auc, expected)


def test_large_margins_do_not_tie_in_the_auc():
    margins = np.array([[100, 400], [200, 300], [300, 200], [400, 100]], np.float32)
    assert ff.diagnose(margins, [0, 0, 1, 1], input="binary_logits").auc.tolist() == [1, 0]


def test_a_constant_member_is_named_and_one_on_a_small_scale_is_not():
    profiles, labels = independent(classes=2)
    scores = profiles[:, 0, 1]
    by_fold = 0.24 + 1e-4 * (np.arange(1000) % 5)
    members = {"good": scores, "stuck": 0 * scores, "tiny": 1e-5 * scores, "baseline": by_fold}
    for y in (labels, None):
        report = ff.diagnose(members, y, input="binary")
        assert report.constant == ["stuck", "baseline"]
        assert "constant, and so of no use: ['stuck', 'baseline']" in str(report)
    assert ff.diagnose(profiles[:1]).constant == []


def test_a_second_softmax_is_reported_where_other_calls_refuse_it():
    profiles, labels = independent()
    logits = np.log(profiles)
    logits[:, 2] = profiles[:, 2]
    with pytest.raises(ff.ImplausibleInput):
        ff.mean(logits, input="logits")
    with pytest.warns(ff.FusionWarning, match="member 2"):
        report = ff.diagnose(logits, labels, input="logits")
    assert report.overconfidence[2] < -0.1
    assert report.verdict.startswith("Check the scale")


def test_wrong_axes_and_labels_are_refused_unless_the_check_is_off():
    profiles, labels = independent(strength=2)
    with pytest.raises(ff.ImplausibleInput, match="member_axis"):
        ff.diagnose(profiles[:300].swapaxes(0, 1))
    with pytest.raises(ff.ImplausibleInput, match="classes"):
        ff.diagnose(profiles, (labels + 1) % 3)
    with pytest.warns(ff.FusionWarning):
        assert ff.diagnose(profiles, (labels + 1) % 3, sanity_check=False).accuracy.max() < 0.2
