# ruff: noqa: E402
import pickle
import subprocess
import sys

import numpy as np
import pytest
from adapter_cases import COMBINERS, blank, ensemble
from numpy.testing import assert_allclose, assert_array_equal

import fastfusion as ff

sklearn = pytest.importorskip("sklearn")
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError, UnsetMetadataPassedError
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_html_repr
from sklearn.utils.validation import check_is_fitted

PROFILES, TRUTH = ensemble()
Y, WEIGHTS = np.array(["ant", "cat", "dog"])[TRUTH], np.random.default_rng(0).exponential(size=120)
FOLDS = list(StratifiedKFold(3).split(PROFILES, Y))
every_combiner = pytest.mark.parametrize("model", [*COMBINERS, ff.AutoFusion(cv=2)], ids=repr)


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300)


@pytest.mark.slow
def test_importing_and_fitting_load_no_extra():
    done = run_python(
        "import sys, fastfusion as ff\n"
        "profiles, y = ff.datasets.load_digits_ensemble()\n"
        "for model in ff.FixedRule(), ff.WeightedAverage(), ff.DempsterShafer(), ff.LogPool():\n"
        "    assert model.set_params(threads=1).fit(profiles[:200], y[:200]).score(profiles, y) > 0.9\n"
        "print(sorted({'sklearn', 'pandas', 'polars', 'dask', 'scipy'} & set(sys.modules)))"
    )
    assert done.stdout.strip() == "['scipy']", done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("missing", ["sklearn", "sklearn.frozen"], ids=["absent", "too old"])
def test_a_missing_extra_is_named(missing):
    done = run_python(f"import sys; sys.modules[{missing!r}] = None; import fastfusion.sklearn")
    assert 'ImportError: fastfusion.sklearn needs scikit-learn 1.6 or later, which the "sklearn" extra' in done.stderr


@every_combiner
def test_clone_and_fitted_state(model):
    fitted = blank(model).fit(PROFILES, Y)
    copy = clone(fitted)
    assert repr(copy) == repr(model) and is_classifier(copy) and not hasattr(copy, "classes_")
    check_is_fitted(fitted)
    if not isinstance(model, ff.FixedRule):
        for use in (lambda: check_is_fitted(copy), lambda: copy.predict(PROFILES)):
            with pytest.raises(NotFittedError):
                use()
    for wrong in (PROFILES[:, :3], PROFILES[:, :, :2]):
        with pytest.raises(ValueError, match="fitted on 4 members and 3 classes"):
            fitted.predict(wrong)


@pytest.mark.slow
@every_combiner
def test_cross_val_predict_with_weights(model):
    found = cross_val_predict(model, PROFILES, Y, cv=3, method="predict_proba", params={"sample_weight": WEIGHTS})
    for train, test in FOLDS:
        fitted = blank(model).fit(PROFILES[train], Y[train], WEIGHTS[train])
        assert_array_equal(found[test], fitted.predict_proba(PROFILES[test]))


@every_combiner
def test_pipeline_with_weights(model):
    pipeline = make_pipeline(ff.TemperatureScaling(), blank(model))
    pipeline.fit(PROFILES, Y, **{f"{name}__sample_weight": WEIGHTS for name in pipeline.named_steps})
    scaled = ff.TemperatureScaling().fit(PROFILES, Y, WEIGHTS).transform(PROFILES)
    expected = blank(model).fit(scaled, Y, WEIGHTS)
    assert_array_equal(pipeline.predict_proba(PROFILES), expected.predict_proba(scaled))
    assert pipeline.score(PROFILES, Y, WEIGHTS) == expected.score(scaled, Y, WEIGHTS)
    assert type(model).__name__ in estimator_html_repr(pipeline)


@pytest.mark.parametrize("library", ["default", "pandas", "polars", None])
def test_set_output_leaves_profiles_as_they_are(library):
    pipeline = make_pipeline(ff.TemperatureScaling(), ff.WeightedAverage())
    expected = pipeline.fit(PROFILES, Y).predict_proba(PROFILES)
    assert_array_equal(clone(pipeline.set_output(transform=library)).fit(PROFILES, Y).predict_proba(PROFILES), expected)
    with pytest.raises(ValueError, match="transform"):
        pipeline.set_output(transform="panda")


def test_grid_search_over_combiners_and_their_parameters():
    grid = [
        {"fixedrule__rule": ["generalized_mean"], "fixedrule__alpha": [-1, 2]},
        {"fixedrule": [ff.WeightedAverage()], "fixedrule__per": ["member", "class"]},
    ]
    search = GridSearchCV(make_pipeline(ff.FixedRule()), grid, cv=3, scoring="neg_log_loss", error_score="raise")
    models = [ff.FixedRule("generalized_mean", alpha=alpha) for alpha in (-1, 2)]
    models += [ff.WeightedAverage(per) for per in ("member", "class")]
    losses = [
        np.mean([log_loss(Y[b], model.fit(PROFILES[a], Y[a]).predict_proba(PROFILES[b])) for a, b in FOLDS])
        for model in models
    ]
    assert_allclose(-search.fit(PROFILES, Y).cv_results_["mean_test_score"], losses)
    assert_array_equal(search.predict(PROFILES), models[np.argmin(losses)].fit(PROFILES, Y).predict(PROFILES))


def test_grid_search_with_weights():
    search = GridSearchCV(ff.WeightedAverage(), {"per": ["class"]}, cv=3).fit(PROFILES, Y, sample_weight=WEIGHTS)
    assert_array_equal(search.best_estimator_.weights_, ff.WeightedAverage("class").fit(PROFILES, Y, WEIGHTS).weights_)


def test_metadata_routing():
    with pytest.raises(RuntimeError, match="enable_metadata_routing"):
        ff.LogPool().set_fit_request(sample_weight=True)
    with sklearn.config_context(enable_metadata_routing=True):
        with pytest.raises(UnsetMetadataPassedError, match="WeightedAverage"):
            cross_val_score(ff.WeightedAverage(), PROFILES, Y, params={"sample_weight": WEIGHTS})
        with pytest.raises(TypeError, match="takes no metadata 'patients'"):
            ff.LogPool().set_fit_request(patients=True)
        model = ff.WeightedAverage().set_fit_request(sample_weight="trust").set_score_request(sample_weight=True)
        pipeline = make_pipeline(ff.TemperatureScaling().set_fit_request(sample_weight=False), model)
        if sklearn.__version__.startswith(("1.6", "1.7")):  # there a pipeline does not pass on its last step's request
            pipeline.set_score_request(sample_weight=True)
        metadata = {"trust": WEIGHTS, "sample_weight": WEIGHTS[::-1]}
        scores = cross_val_score(pickle.loads(pickle.dumps(pipeline)), PROFILES, Y, cv=3, params=metadata)
    for score, (train, test) in zip(scores, FOLDS, strict=True):
        scaled = ff.TemperatureScaling().fit(PROFILES[train], Y[train]).transform(PROFILES)
        fitted = ff.WeightedAverage().fit(scaled[train], Y[train], WEIGHTS[train])
        assert score == fitted.score(scaled[test], Y[test], WEIGHTS[::-1][test])
