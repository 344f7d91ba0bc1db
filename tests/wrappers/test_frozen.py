"""A model inside FrozenEstimator is wrapped as it is."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from wrapper_cases import CLASSES, COSTS, by_name, ensemble

import fastfusion as ff

FrozenEstimator = pytest.importorskip("sklearn.frozen").FrozenEstimator

PROFILES, COLUMNS = ensemble()
NEW, NEW_COLUMNS = ensemble(300, seed=1)
WRAPPERS = {
    "calibrated": ff.Calibrated,
    "costs": lambda inner: ff.Decision(inner, COSTS),
    "nested": lambda inner: ff.Decision(ff.Calibrated(inner), metric="f1"),
    "blend": lambda inner: ff.Blend([inner, "mean"]),
    "auto": lambda inner: ff.AutoFusion(candidates=[inner]),
}


def streamed():
    model = ff.WeightedAverage()
    for rows in np.array_split(np.arange(240), 3):
        model.partial_fit(PROFILES[rows], COLUMNS[rows])
    return model


def innermost(model):
    return innermost(model._inner_models()[0]) if model._inner_models() else model


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_it_is_not_fitted_again_and_still_saves(wrap, tmp_path):
    inner = streamed()
    weights, model = inner.weights_, wrap(FrozenEstimator(inner)).fit(NEW, NEW_COLUMNS)
    expected = model.predict_proba(NEW)
    model.save(tmp_path / "model")
    for copy in model, ff.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.predict_proba(NEW), expected)
        assert_array_equal(innermost(copy.fit(NEW, NEW_COLUMNS)).weights_, weights)
    inner.partial_fit(NEW, NEW_COLUMNS)
    assert_array_equal(model.scorer()(NEW), expected)


@pytest.mark.slow
def test_its_file_opens_without_scikit_learn(tmp_path):
    ff.Calibrated(FrozenEstimator(streamed())).fit(NEW, NEW_COLUMNS).save(tmp_path / "model")
    code = "import sys; sys.modules['sklearn'] = None; import fastfusion as ff; print(repr(ff.load(sys.argv[1])))"
    shown = subprocess.run([sys.executable, "-c", code, tmp_path / "model"], capture_output=True, text=True)
    assert shown.stdout.strip() == "Calibrated(combiner=FrozenEstimator(WeightedAverage()))"


def test_the_temperature_is_fitted_on_its_own_results():
    inner = streamed()
    alone = ff.Calibrated("mean").fit(inner.predict_proba(NEW)[:, None], NEW_COLUMNS)
    assert ff.Calibrated(FrozenEstimator(inner)).fit(NEW, NEW_COLUMNS).temperature_ == pytest.approx(alone.temperature_)


def test_it_settles_the_classes_and_the_order_of_the_members():
    names = CLASSES[::-1]
    inner = ff.WeightedAverage().fit(by_name(PROFILES), names[COLUMNS], classes=names)
    kept = NEW_COLUMNS < 2
    jumbled = dict(reversed(by_name(NEW[kept]).items()))
    model = ff.Decision(FrozenEstimator(inner), COSTS).fit(jumbled, names[NEW_COLUMNS[kept]])
    assert_array_equal(model.classes_, names)
    assert_allclose(model.predict_proba(jumbled), inner.predict_proba(NEW[kept]))


def test_what_does_not_match_it_is_refused():
    frozen = FrozenEstimator(streamed())
    with pytest.raises(ValueError, match="fitted on 4 members"):
        ff.Calibrated(frozen).fit(NEW[:, :3], NEW_COLUMNS)
    with pytest.raises(ValueError, match="not among the classes"):
        ff.Calibrated(frozen).fit(NEW, CLASSES[NEW_COLUMNS])
    with pytest.raises(ValueError, match="not fitted"):
        ff.Calibrated(FrozenEstimator(ff.LogPool())).fit(NEW, NEW_COLUMNS)
    with pytest.raises(ValueError, match="no parameter 'combiner__per'"):
        ff.Calibrated(frozen).set_params(combiner__per="class")
    assert "has the classes [0, 1, 2]" in ff.compare(NEW, CLASSES[NEW_COLUMNS], {"a": frozen, "b": "mean"}).skipped["a"]


def test_a_comparison_scores_it_as_it_is():
    inner = streamed()
    result = ff.compare(NEW, NEW_COLUMNS, {"live": FrozenEstimator(inner)})
    assert result["live"].parameters == 0
    assert_allclose(result.out_of_fold("live"), inner.predict_proba(NEW))
