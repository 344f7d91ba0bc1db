"""compare, diagnose, AutoFusion and the plots give on every form what they give on plain probabilities."""

import numpy as np
import pytest
from made_ensembles import independent
from scipy.special import logit

import fastfusion as ff

pytestmark = pytest.mark.filterwarnings("error")

PROFILES, LABELS = independent(120, members=3, classes=2, strength=1.5)
IMAGES = [member.reshape(2, 6, 10, 2).transpose(0, 3, 1, 2) for member in PROFILES.swapaxes(0, 1)]
FORMS = {
    "logits": (np.log(PROFILES) + 7, LABELS, {"input": "logits"}),
    "multi-label logits": (logit(PROFILES), LABELS, {"input": "multilabel_logits"}),
    "scores": (PROFILES[:, :, 1], LABELS, {"input": "binary"}),
    "margins": (list(logit(PROFILES[:, :, 1]).T), LABELS, {"input": "binary_logits"}),
    "images": (IMAGES, LABELS.reshape(2, 6, 10), {"class_axis": 1}),
    "stacked images": (np.stack(IMAGES), LABELS.reshape(2, 6, 10), {"class_axis": 2, "member_axis": 0}),
}
LISTED = {"product": "product", "templates": ff.DecisionTemplates(), "blend": ff.Blend([ff.PowerPool(), "mean"])}
every_form = pytest.mark.parametrize(("given", "y", "options"), FORMS.values(), ids=FORMS)


@every_form
def test_compare(given, y, options):
    result = ff.compare(given, y, LISTED, **options)
    assert result.scores == pytest.approx(ff.compare(PROFILES, LABELS, LISTED).scores, rel=1e-4)
    np.testing.assert_array_equal(
        result.combiner("product").fit(given, y).predict(given).ravel(), ff.product(PROFILES).argmax(axis=1)
    )


@every_form
def test_auto_fusion(given, y, options, tmp_path):
    listed = {"blend": LISTED["blend"]}
    ff.AutoFusion(candidates=listed, **options).fit(given, y).save(tmp_path / "auto.ffm")
    model, expected = ff.load(tmp_path / "auto.ffm"), ff.AutoFusion(candidates=listed).fit(PROFILES, LABELS)
    for each in (model, model.combiner_):
        found = np.moveaxis(each.predict_proba(given), 1, -1).reshape(120, 2)
        np.testing.assert_allclose(found, expected.predict_proba(PROFILES), atol=1e-4)


@every_form
def test_diagnose(given, y, options):
    assert str(ff.diagnose(given, y, **options)) == str(ff.diagnose(PROFILES, LABELS))
    assert str(ff.diagnose(given, **options)) == str(ff.diagnose(PROFILES))


@every_form
def test_alpha_curve(given, y, options):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    for profiles, labels, keywords in [(given, y, options), (PROFILES, LABELS, {})]:
        ff.plot.alpha_curve(profiles, labels, [0, 2], metric="roc_auc", ax=figure.add_subplot(), **keywords)
    np.testing.assert_allclose(*(ax.lines[0].get_ydata() for ax in figure.axes))


@pytest.mark.slow
def test_every_default_candidate_reads_logits():
    expected = ff.compare(PROFILES, LABELS, cv=2).scores
    found = ff.compare(np.log(PROFILES), LABELS, cv=2, input="logits").scores
    assert found.pop("log pool") == pytest.approx(expected.pop("log pool"), rel=0.05)  # from logits it has no floor
    assert found == pytest.approx(expected, rel=1e-3)


def test_a_logit_that_is_far_behind_is_no_veto():
    logits = np.array([[[0, -200], [-300, 0]], [[0, -300], [-200, 0]]] * 5, np.float32)
    labels = np.array([1, 0] * 5)
    assert ff.compare(logits, labels, ["product"], input="logits")["product"].log_loss == pytest.approx(0)
    assert ff.diagnose(logits, labels, input="logits").vetoed == 0
    logits[0, 0, 1] = -np.inf
    assert ff.diagnose(logits, labels, input="logits").vetoed == 0.1


@pytest.mark.slow
def test_a_vocabulary_of_which_most_classes_never_occur():
    rng = np.random.default_rng(0)
    labels, logits = rng.integers(0, 2000, 60), rng.normal(size=(60, 2, 2000)).astype(np.float16)
    logits[np.arange(60), :, labels] += 6
    result = ff.compare(logits, labels, cv=2, classes=range(2000), input="logits", max_samples=30)
    assert result.n_samples == 30
    assert result["product"].log_loss < result["mean"].log_loss
