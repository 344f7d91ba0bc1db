"""What follows from the one way of wrapping, for every nesting."""

import pickle
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from wrapper_cases import CLASSES, COSTS, NAMES, NESTINGS, by_name, data_for, ensemble, fitted, logits_and_columns

import fastfusion as ff
from fastfusion.fitting.training import Training
from fastfusion.reference._formula import evaluate

every_nesting = pytest.mark.parametrize("kind", NESTINGS)
PROFILES, COLUMNS = ensemble()


@every_nesting
@pytest.mark.parametrize(
    ("input", "nan_policy"), [("probabilities", "raise"), ("probabilities", "omit"), ("logits", "omit")]
)
def test_the_kernels_agree_with_the_twin(kind, input, nan_policy):
    model, omit = fitted(kind, input, nan_policy), nan_policy == "omit"
    values, _ = data_for(kind, input, 0.3 * omit, count=83, seed=1)
    if input == "probabilities":
        values[:20] = values[:20].round(1)  # zeros and ties
    else:
        values[:20] *= 60
    if omit:
        values[-1] = np.nan
    for dtype, tolerance in (np.float64, 1e-9), (np.float32, 2e-4):
        given = values.astype(dtype)
        twin = {
            output: evaluate(model._formula(), given, input=model.input, omit=omit, output=output)
            for output in ("proba", "log_proba", "labels")
        }
        assert_allclose(model.predict_proba(given), twin["proba"], atol=tolerance)
        is_held = twin["log_proba"] > -80 if "templates" not in kind and "mean" in repr(model) else np.s_[:]
        assert_allclose(model.predict_log_proba(given)[is_held], twin["log_proba"][is_held], tolerance, tolerance)
        labels = twin["labels"][20:-1]
        assert_array_equal(model.predict(given[20:-1]), labels if kind == "multi-label" else CLASSES[labels])
    if omit:
        with pytest.raises(ValueError, match="every member is absent for sample 82"):
            model.predict(values)


@every_nesting
def test_scorers_files_and_pickles_give_the_same_bits(kind, tmp_path):
    model, (values, _) = fitted(kind, "logits", "omit"), data_for(kind, "logits", 0.2, count=30, seed=1)
    model.save(tmp_path / "model")
    loaded, expected, labels = ff.load(tmp_path / "model"), model.predict_proba(values), model.predict(values)
    assert (repr(loaded), str(loaded)) == (repr(model), str(model))
    for other in loaded, pickle.loads(pickle.dumps(model)):
        assert_array_equal(other.predict_proba(dict(reversed(by_name(values).items()))), expected)
    scorer = pickle.loads(pickle.dumps(loaded.scorer("float64")))
    assert_array_equal([scorer(profile) for profile in values], expected)
    assert_array_equal([scorer.label(profile) for profile in values], labels)
    best, probabilities = model.predict_top_k(values, 2)
    assert_allclose(probabilities, -np.sort(-expected)[:, :2], atol=1e-12)
    assert_array_equal(best[:, 0], CLASSES[expected.argmax(axis=1)])
    assert [line.split()[0] for line in str(model).splitlines() if line.startswith(tuple(NAMES))] == NAMES


@every_nesting
def test_bad_values_are_named(kind):
    for nan_policy, value in ("raise", np.nan), ("raise", 1.5), ("omit", -2):
        for member in 0, 3:
            values, _ = data_for(kind, count=40)
            values[37, member, 1:] = [value, np.nan if nan_policy == "omit" else 0.5]
            with pytest.raises(ValueError, match=f"sample 37, member '{NAMES[member]}'"):
                fitted(kind, nan_policy=nan_policy).predict_proba(by_name(values))
    values, y = data_for(kind)
    values[200, 2, 0] = 7
    with pytest.raises(ValueError, match="sample 200, member 2"):
        NESTINGS[kind]().fit(values, y, np.arange(240) % 2 == 0)


@every_nesting
@pytest.mark.slow
def test_images_and_dask_arrays(kind):
    da = pytest.importorskip("dask.array")
    model, (values, _) = fitted(kind), data_for(kind, count=24, seed=1)
    expected, labels = model.predict_proba(values), model.predict(values)
    images = list(values.reshape(2, 12, 4, 3).transpose(2, 0, 3, 1))
    labels = labels.reshape(2, 12, 3).swapaxes(1, 2) if kind == "multi-label" else labels.reshape(2, 12)
    lazy, _ = [da.from_array(image, (1, 3, 5)) for image in images], model.set_params(class_axis=1)
    for given in [images] if "cascade" in kind else [images, lazy]:
        assert_array_equal(model.predict_proba(given), expected.reshape(2, 12, 3).swapaxes(1, 2))
        assert_array_equal(model.predict(given), labels)
        assert_array_equal(np.asarray(model.predict_top_k(given, 1)[0]).ravel(), CLASSES[expected.argmax(axis=1)])
    for method in (model.predict, model.predict_proba, model.members_run) if "cascade" in kind else ():
        with pytest.raises(TypeError, match="takes no Dask array"):
            method(lazy)


@pytest.mark.parametrize("kind", [kind for kind in NESTINGS if kind not in ("blend", "auto inside")])
@pytest.mark.slow
def test_a_fit_is_the_same_from_any_form_and_without_weightless_samples(kind):
    (values, y), (logits, _) = data_for(kind), data_for(kind, "logits")
    expected, is_multi = fitted(kind).predict_proba(values), kind == "multi-label"
    assert_allclose(fitted(kind, "logits").predict_proba(logits), expected, atol=1e-4)
    unknown = np.full_like(y[:16], -1 if is_multi else "?")
    images = np.concatenate([values[:16], values]).reshape(4, 64, 4, 3).transpose(2, 0, 3, 1)
    truth = np.concatenate([unknown, y]).reshape(4, 64, -1).swapaxes(1, 2).squeeze()
    model = NESTINGS[kind](member_axis=0, class_axis=2).fit(images, truth, ignore_label=unknown.flat[0].item())
    assert_allclose(model.set_params(member_axis=None, class_axis=None).predict_proba(values), expected, atol=1e-4)


@pytest.mark.parametrize("input", ["binary", "binary_logits"])
def test_binary_scores(input):
    logits, y = logits_and_columns(classes=2)
    pairs = ff.convert.softmax(logits)
    scores = pairs[:, :, 1] if input == "binary" else logits[:, :, 1] - logits[:, :, 0]
    inner = ff.Decision(ff.Calibrated(ff.Blend(["product", "dempster_shafer"]), "both"), metric="f1")
    model, plain = ff.Cascade(inner, None, 0.1, input=input).fit(scores, y), ff.Cascade(inner, None, 0.1).fit(pairs, y)
    assert_allclose(model.predict_proba(scores), plain.predict_proba(pairs), atol=1e-6)
    assert_array_equal(model.members_run(scores), plain.members_run(pairs))
    members = [lambda rows, i=i: scores[rows, i] for i in range(4)]
    assert_allclose(model.run(members, np.arange(len(y))), model.predict_proba(scores), atol=1e-12)


def test_a_fit_clones_its_inner_models_and_gives_them_its_options():
    inner = ff.LogPool().fit(PROFILES[:50, :2], COLUMNS[:50])
    model = ff.Decision(ff.Calibrated(inner), COSTS, input="logits", nan_policy="omit").fit(np.log(PROFILES), COLUMNS)
    assert (inner.n_members_, inner.input) == (2, "probabilities") and model.combiner.combiner is inner
    expected = ff.LogPool(input="logits").fit(np.log(PROFILES), COLUMNS)
    assert_allclose(
        model.combiner_.combiner_.predict_proba(np.log(PROFILES)), expected.predict_proba(np.log(PROFILES)), atol=1e-3
    )


@pytest.mark.parametrize("option", [{"input": "logits"}, {"nan_policy": "omit"}, {"member_axis": 1}, {"class_axis": 2}])
def test_the_outermost_models_options_hold(option):
    values, (name,) = np.log(PROFILES) if "input" in option else PROFILES, option
    inner = ff.Blend(["mean", ff.FixedRule("median", **option)])
    with pytest.raises(ValueError, match=f"sets {name}=.*outermost"):
        ff.Calibrated(inner).fit(PROFILES, COLUMNS)
    assert getattr(ff.Calibrated(inner, **option).fit(values, COLUMNS).combiner_.combiners_[0], name) == option[name]


def test_rules_by_name_or_function(tmp_path):
    ff.Blend([ff.median, "decision_templates"]).fit(PROFILES, COLUMNS).save(tmp_path / "model")
    model = ff.load(tmp_path / "model")
    assert list(map(repr, model.combiners_)) == ["FixedRule('median')", "DecisionTemplates()"]
    assert model.combiners == ["median", "decision_templates"]


def test_inner_parameters_by_name():
    inner = ff.FixedRule("weighted_average", weights=dict(zip(NAMES[::-1], [0, 0, 0, 1], strict=True)))
    model = ff.Blend([ff.Calibrated(inner)]).fit(by_name(PROFILES), COLUMNS)
    assert_array_equal(model.predict(PROFILES), PROFILES[:, 0].argmax(axis=1))


def test_scikit_learns_clone_and_search():
    search, clone = pytest.importorskip("sklearn.model_selection"), pytest.importorskip("sklearn.base").clone
    model = ff.Calibrated(ff.Blend(["trimmed_mean", ff.WeightedAverage()]))
    assert model.get_params()["combiner__combiners__1__per"] == "member"
    other = clone(model).set_params(combiner__combiners__0__trim=1, combiner__combiners__1__per="class", where="both")
    assert repr(model) == "Calibrated(combiner=Blend(combiners=['trimmed_mean', WeightedAverage()]))"
    assert repr(other.combiner.combiners) == "[FixedRule('trimmed_mean', trim=1), WeightedAverage(per='class')]"
    assert not hasattr(clone(fitted("cascade")), "combiner_")
    with pytest.raises(ValueError, match="no parameter 'inner__trim'"):
        model.set_params(inner__trim=1)
    grid = {"combiner__alpha": [-20.0, 1.0]}
    found = search.GridSearchCV(ff.Calibrated("generalized_mean"), grid, cv=2, scoring="neg_log_loss")
    assert found.fit(PROFILES, COLUMNS).best_estimator_.combiner_.alpha == found.best_params_["combiner__alpha"]
    assert len(set(found.cv_results_["mean_test_score"])) == 2


@pytest.mark.parametrize("is_multi_label", [False, True])
def test_no_inner_fold_splits_a_group_and_no_folds_nest(is_multi_label, monkeypatch):
    (values, y), groups, seen = data_for("multi-label" if is_multi_label else ""), np.arange(240) // 8, []
    learn = ff.DecisionTemplates._learn

    def watched(model, training: Training):
        seen.append(np.bincount(training.groups))
        return learn(model, training)

    monkeypatch.setattr(ff.DecisionTemplates, "_learn", watched)
    inner = ff.Calibrated(ff.Blend(["mean", ff.Calibrated("decision_templates", "both")]))
    (ff.MultiLabel(inner) if is_multi_label else ff.Decision(inner, metric="f1")).fit(values, y, groups=groups)
    assert len(seen) == 6 * (3 if is_multi_label else 1)
    assert set(np.concatenate(seen)) == {0, 8}


def test_a_fold_that_lacks_a_class_is_passed_over():
    groups = np.where(COLUMNS == 2, 0, np.arange(240) % 5)
    assert ff.Calibrated("dempster_shafer").fit(PROFILES, COLUMNS, groups=groups).temperature_ < 1
    with pytest.raises(ValueError, match="cannot be fitted with any fold held out"):
        ff.Calibrated("decision_templates").fit(PROFILES, COLUMNS, groups=COLUMNS)
    with pytest.raises(ValueError, match="different groups"):
        ff.Calibrated("decision_templates").fit(PROFILES, COLUMNS, groups=0 * COLUMNS)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ff.Calibrated(ff.Cascade("mean")), "make the Cascade the outermost"),
        (ff.Cascade(ff.Cascade("mean")), "make the Cascade the outermost"),
        (ff.Calibrated(ff.MultiLabel("mean")), "write MultiLabel around"),
        (ff.Cascade(ff.Blend([ff.MultiLabel("mean")])), "write MultiLabel around"),
        (ff.Blend(["mean", ff.Decision("mean", COSTS)]), "Decision there would be lost"),
        (ff.Decision(ff.Calibrated(ff.Decision("mean", metric="f1")), COSTS), "Decision there would be lost"),
        (ff.MultiLabel(ff.Decision("mean", metric="f1")), "Decision there would be lost"),
        (ff.Calibrated(ff.Decision("mean", COSTS)), r"write Decision\(Calibrated"),
        (ff.Calibrated("medain"), "rule must be one of"),
        (ff.Calibrated("owa"), "owa needs weights"),
        (ff.Calibrated(ff.LogPool), "add the brackets"),
        (ff.Calibrated(ff.TemperatureScaling()), "one of fastfusion's combiners"),
        (ff.Calibrated("mean", "all"), "where must be one of"),
        (ff.Blend([]), "at least one"),
        (ff.Blend("mean"), "must be a list"),
        (ff.Blend(["mean", "median"], [1, 2, 3]), "each of the 2 combiners"),
        (ff.Blend(["mean", "median"], [1, -1]), "none negative"),
        (ff.Decision("mean"), "either costs or a metric"),
        (ff.Decision("mean", COSTS, "f1"), "either costs or a metric"),
        (ff.Decision("mean", [[0, 1], [1, 0]]), r"the shape \(3, 3\)"),
        (ff.Decision("mean", np.full((3, 3), np.inf)), "must be finite"),
        (ff.Decision("mean", metric="roc_auc"), "no threshold changes"),
        (ff.MultiLabel("mean", "log_loss"), "no threshold changes"),
        (ff.MultiLabel("mean", input="logits"), "multilabel_logits"),
        (ff.Cascade("mean", [1, 1]), "one value per member"),
        (ff.Cascade("mean", [1, 1, 1, -1]), "must not be negative"),
        (ff.Cascade("mean", {"forest": 1}), "have no names"),
        (ff.Cascade("mean", tolerance=2), "tolerance must lie"),
    ],
    ids=lambda value: "" if isinstance(value, str) else type(value).__name__,
)
def test_refusals_give_the_reason_and_change_nothing(model, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(PROFILES, np.eye(3)[COLUMNS] if isinstance(model, ff.MultiLabel) else COLUMNS)
    with pytest.raises(ValueError, match="not fitted"):
        model.predict(PROFILES)


@pytest.mark.parametrize(
    "make", [ff.DecisionTemplates, lambda: ff.Decision(ff.Calibrated("decision_templates", "members"), 1 - np.eye(3))]
)
@pytest.mark.slow
def test_a_refit_gives_other_threads_the_old_model_or_the_new(make):
    """The two fits have their classes in other orders, so a mixture gives labels that neither would."""
    fits = [(PROFILES, CLASSES[COLUMNS], None, CLASSES), (PROFILES, CLASSES[2 - COLUMNS], None, CLASSES[[1, 2, 0]])]
    batch, model, stop, results = PROFILES[:30], make().fit(*fits[0]), threading.Event(), []

    def answers(each):
        return each.predict(batch).tobytes(), each.predict_proba(batch).tobytes(), str(each)

    def ask():
        try:
            while not stop.is_set():
                results.extend(answers(model))
        except Exception as error:
            results.append(repr(error))

    allowed, interval = {each for fit in fits for each in answers(make().fit(*fit))}, sys.getswitchinterval()
    threads = [threading.Thread(target=ask) for _ in range(2)]
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for turn in range(60):
            model.fit(*fits[turn % 2])
    finally:
        stop.set()
        sys.setswitchinterval(interval)
        for thread in threads:
            thread.join()
    assert set(results) == allowed
