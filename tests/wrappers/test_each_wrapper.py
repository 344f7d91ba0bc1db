"""Each wrapper against its definition, worked out from public results."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from scipy.sparse import coo_matrix, csr_matrix
from scipy.special import expit, log_softmax, softmax
from wrapper_cases import CLASSES, COSTS, NAMES, by_name, data_for, ensemble, fitted, logits_and_columns, tagged

import fastfusion as ff
from fastfusion.fitting.folds import make_folds
from fastfusion.fitting.shares import fit_shares
from fastfusion.wrappers import cascade

PROFILES, COLUMNS = ensemble()
NEW, NEW_COLUMNS = ensemble(500, seed=1)
DIGITS, DIGIT_LABELS = ff.datasets.load_digits_ensemble()


def out_of_fold(make, profiles=PROFILES, y=COLUMNS):
    results = np.empty((len(y), profiles.shape[2]))
    for train, test in make_folds(y):
        results[test] = make().fit(profiles[train], y[train]).predict_proba(profiles[test])
    return results


def best_temperature(logs, y, weights=1):
    def loss(log_temperature):
        return -np.sum(log_softmax(logs / np.exp(log_temperature), axis=1)[np.arange(len(y)), y] * weights)

    return np.exp(minimize_scalar(loss, bounds=(-8, 8), options={"xatol": 1e-9}).x)


def test_the_fused_temperature_is_the_best_out_of_fold_and_changes_no_label():
    model, inner = (
        each.fit(PROFILES, COLUMNS) for each in (ff.Calibrated(ff.DecisionTemplates()), ff.DecisionTemplates())
    )
    assert model.temperature_ == pytest.approx(
        best_temperature(np.log(out_of_fold(ff.DecisionTemplates)), COLUMNS), 1e-5
    )
    assert_allclose(model.predict_proba(NEW), softmax(np.log(inner.predict_proba(NEW)) / model.temperature_, axis=1))
    assert_array_equal(model.supports(NEW), model.predict_proba(NEW))
    assert_array_equal(model.predict(NEW), inner.predict(NEW))
    assert not hasattr(model, "temperatures_")


def test_the_members_are_scaled_before_the_inner_model_is_fitted():
    weights = np.arange(240) % 3 + 0.5
    scaling = ff.TemperatureScaling().fit(PROFILES, COLUMNS, weights)
    model = ff.Calibrated(ff.WeightedAverage(), "members").fit(PROFILES, COLUMNS, weights)
    inner = ff.WeightedAverage().fit(scaling.transform(PROFILES), COLUMNS, weights)
    assert_array_equal(model.temperatures_, scaling.temperatures_)
    assert_allclose(model.predict_proba(NEW), inner.predict_proba(scaling.transform(NEW)), atol=1e-12)
    assert not hasattr(model, "temperature_")


def test_a_product_of_far_logits_is_calibrated_in_logarithms():
    logits = logits_and_columns()[0].astype(np.float32) * 500
    model = ff.Calibrated("product", input="logits").fit(logits, COLUMNS)
    assert model.temperature_ == pytest.approx(
        best_temperature(logits.sum(axis=1, dtype=float) / 500, COLUMNS) * 500, 1e-4
    )
    assert_allclose(model.predict_proba(logits), softmax(logits.sum(axis=1) / model.temperature_, axis=1), atol=1e-5)


def test_a_result_without_mistakes_is_not_made_certain():
    y = np.arange(100) % 2
    profiles = (0.4 + 0.2 * np.eye(2)[y])[:, None]
    assert ff.Calibrated("mean").fit(profiles, y).predict_proba(profiles[0])[0] == pytest.approx(100 / 101)


def test_multi_label_logits_are_scaled_each_against_the_rest():
    logits, answers = logits_and_columns()[0], np.eye(3, dtype=int)[COLUMNS].ravel()
    model = ff.Calibrated("mean", "members", input="multilabel_logits").fit(logits, COLUMNS)
    pairs = np.stack([0 * logits, logits], axis=-1).swapaxes(0, 1).reshape(4, -1, 2)
    assert_allclose(model.temperatures_, [best_temperature(each, answers) for each in pairs], rtol=1e-5)
    assert_allclose(model.supports(logits), expit(logits / model.temperatures_[:, None]).mean(axis=1))


@pytest.mark.parametrize("name", ["borda", "dempster_shafer"])
def test_supports_get_sound_probabilities(name):
    model = ff.Calibrated(name).fit(DIGITS[:900], DIGIT_LABELS[:900])
    loss, before = (
        -each.predict_log_proba(DIGITS[900:])[np.arange(897), DIGIT_LABELS[900:]].mean()
        for each in (model, model.combiner_)
    )
    assert loss < min(0.25, before)


@pytest.mark.slow
def test_temperatures_of_many_samples_take_bounded_memory():
    logits, y = logits_and_columns(400_000, 5)
    logits[:, 0], logits[7, 0] = 0, np.eye(5)[y[7]]  # a member that tells in one sample only, and is right there
    tracemalloc.start()
    found = ff.TemperatureScaling("logits").fit(logits, y).temperatures_
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert peak < logits.nbytes / 2
    assert found[0] == pytest.approx(0.05)
    expected = np.einsum("nj,nj->n", softmax(logits[:, 1] / found[1], axis=1), logits[:, 1])
    assert abs(np.mean(expected - logits[np.arange(len(y)), 1, y])) < 1e-8


@pytest.mark.parametrize("input", ["binary", "binary_logits", "multilabel_logits"])
def test_temperature_scaling_gives_back_the_form_of_any_input(input):
    logits, y = logits_and_columns(classes=2)
    margins = logits if input == "multilabel_logits" else logits[:, :, 1] - logits[:, :, 0]
    values = expit(margins) if input == "binary" else margins
    model = ff.TemperatureScaling(input).fit(values, y)
    expected = expit((margins.swapaxes(1, -1) / model.temperatures_).swapaxes(1, -1))
    assert_allclose(model.transform(values), expected, atol=1e-9)
    assert_allclose(model.transform(list(values.swapaxes(0, 1))), expected.swapaxes(0, 1), atol=1e-9)
    if input == "multilabel_logits":
        assert_allclose(
            model.set_params(member_axis=2, class_axis=0).transform(values.transpose(2, 0, 1)),
            expected.transpose(2, 0, 1),
        )


def test_a_blend_is_the_weighted_mean_with_shares_from_out_of_fold_results():
    makers = [ff.FixedRule, ff.DempsterShafer, lambda: ff.WeightedAverage("profile")]
    model = ff.Blend([make() for make in makers]).fit(PROFILES, COLUMNS)
    assert_allclose(
        model.shares_, fit_shares(np.stack(list(map(out_of_fold, makers))), COLUMNS, np.ones(240)), atol=1e-6
    )
    parts = [make().fit(PROFILES, COLUMNS).predict_proba(NEW) for make in makers]
    assert_allclose(model.predict_proba(NEW), np.tensordot(model.shares_, parts, 1))


def test_given_shares_are_rescaled_and_may_be_0():
    model = ff.Blend(["mean", "median", "product"], [3, 0, 1]).fit(PROFILES, COLUMNS)
    expected = 0.75 * ff.mean(NEW) + 0.25 * ff.product(NEW)
    assert_allclose(model.predict_proba(NEW), expected)
    assert_allclose(model.predict_log_proba(NEW), np.log(expected), atol=1e-12)


def test_a_blend_of_products_keeps_its_logarithms_finite():
    far = np.array([[[0, -200], [0, -300]]] * 2, np.float32)
    model = ff.Blend(["product", "geometric_mean"], [1, 1], input="logits").fit(far, [0, 1])
    assert_allclose(model.predict_log_proba(far[0]), [0, -250 - np.log(2)], atol=1e-3)


@pytest.mark.slow
def test_the_default_blend():
    assert repr(fitted("blend").combiners_) == "[PowerPool(), LogStacker(), LogisticStacker(variance='auto')]"
    assert "[2] LogisticStacker" in str(fitted("blend"))


def test_the_worked_example_of_costs():
    model = ff.Decision("mean", [[0, 1], [5, 0]]).fit(np.array([[[0.8, 0.2]]] * 2), [0, 1])
    assert model.threshold_ == pytest.approx(1 / 6)
    assert model.predict(np.array([[[0.8, 0.2]], [[0.84, 0.16]]])).tolist() == [1, 0]


def test_costs_change_the_labels_and_no_probability():
    model = ff.Decision("mean", COSTS).fit(PROFILES, COLUMNS)
    expected = (ff.mean(NEW) @ COSTS).argmin(axis=1)
    assert_array_equal(model.predict(NEW), expected)
    assert (expected != ff.mean(NEW).argmax(axis=1)).any()
    assert model.score(NEW, NEW_COLUMNS) == pytest.approx(np.mean(expected == NEW_COLUMNS))
    assert_array_equal(model.predict_proba(NEW), ff.FixedRule().predict_proba(NEW))
    assert not hasattr(model, "threshold_")


def test_costs_by_name():
    named = {CLASSES[t]: {CLASSES[p]: COSTS[t][p] for p in (1, 2, 0)} for t in (2, 1, 0)}
    assert_array_equal(ff.Decision("mean", named).fit(PROFILES, CLASSES[COLUMNS]).costs_, COSTS)
    frame = pytest.importorskip("pandas").DataFrame(named).T
    with pytest.raises(ValueError, match="costs is labelled"):
        ff.Decision("mean", frame).fit(PROFILES, CLASSES[COLUMNS])


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["f1", "balanced_accuracy", "error"])
def test_a_tuned_threshold_is_the_best_by_scikit_learns_metric(metric):
    metrics, (margins, truth) = pytest.importorskip("sklearn.metrics"), tagged(150)
    judge = getattr(metrics, {"error": "accuracy_score"}.get(metric, f"{metric}_score"))
    scores, y = expit(margins[:, :, 1]).round(1), truth[:, 1]
    model = ff.Decision("mean", metric=metric, input="binary").fit(scores, y)
    assert_array_equal(model.predict(scores), scores.mean(axis=1) > model.threshold_)
    assert judge(y, model.predict(scores)) == max(judge(y, scores.mean(axis=1) > t) for t in np.arange(0.01, 1, 0.025))


def test_calibrating_a_tuned_decision_changes_no_label():
    model = ff.Calibrated(ff.Decision("decision_templates", metric="balanced_accuracy")).fit(PROFILES, COLUMNS)
    assert_array_equal(model.predict(NEW), model.combiner_.predict(NEW))
    assert (model.predict(NEW) != model.predict_proba(NEW).argmax(axis=1)).any()


@pytest.mark.slow
def test_multi_label_is_a_decision_for_each_label():
    (margins, truth), (new, new_truth) = tagged(), tagged(seed=1)
    model = ff.MultiLabel("log_pool", input="multilabel_logits").fit(margins, truth)
    for j in range(3):
        alone = ff.Decision("log_pool", metric="f1", input="binary_logits").fit(margins[:, :, j], truth[:, j])
        assert model.thresholds_[j] == alone.threshold_
        assert_allclose(model.predict_proba(new)[:, j], alone.predict_proba(new[:, :, j])[:, 1])
        assert_array_equal(model.predict(new)[:, j], alone.predict(new[:, :, j]))
    assert model.score(new, new_truth) == (model.predict(new) == new_truth).all(axis=1).mean()


@pytest.mark.filterwarnings("error")
def test_multi_label_results_are_not_normalised_and_draw_no_warning():
    profiles, truth = data_for("multi-label")
    for columns in np.s_[:], np.s_[:1]:
        model = ff.MultiLabel("mean", None).fit(profiles[:, :, columns], truth[:, columns])
        for results in model.predict_proba, model.supports, model.scorer("float64"):
            assert_allclose(results(profiles[:, :, columns]), profiles[:, :, columns].mean(axis=1))
        assert_array_equal(model.predict(profiles[:, :, columns]), profiles[:, :, columns].mean(axis=1) > 0.5)


@pytest.mark.slow
def test_multi_label_truth_in_other_forms():
    pd, (profiles, truth) = pytest.importorskip("pandas"), data_for("multi-label")
    expected = ff.MultiLabel("mean").fit(profiles, truth)
    frames, named = (
        [pd.DataFrame(each, columns=CLASSES) for each in profiles.swapaxes(0, 1)],
        pd.DataFrame(truth, columns=CLASSES),
    )
    for given, y in [
        (profiles, truth > 0),
        (profiles, truth.tolist()),
        (profiles, csr_matrix(truth)),
        (profiles, named),
        (frames, named.iloc[::-1, ::-1]),
    ]:
        model = ff.MultiLabel("mean").fit(given, y)
        assert_allclose(model.thresholds_, expected.thresholds_)
        assert model.score(given, y) == expected.score(profiles, truth)
        assert model.classes_.tolist() == (CLASSES.tolist() if isinstance(y, pd.DataFrame) else [0, 1, 2])


def test_multi_label_refusals_and_gaps():
    profiles, truth = data_for("multi-label")
    with pytest.raises(ValueError, match=r"the shape \(240, 3\)"):
        ff.MultiLabel("mean").fit(profiles, truth[:, 0])
    truth[:100, 1], truth[:, 2] = -1, 0
    with pytest.raises(ValueError, match=r"sample 0 has -1.*ignore_label"):
        ff.MultiLabel("mean").fit(profiles, truth)
    model = ff.MultiLabel("mean").fit(profiles, truth, ignore_label=-1)
    assert model.thresholds_[1] == ff.MultiLabel("mean").fit(profiles[100:], truth[100:]).thresholds_[1]
    assert model.thresholds_[2] == 0.5
    with pytest.raises(ValueError, match=r"label 'cat'.*no training sample"):
        ff.MultiLabel("decision_templates").fit(profiles, truth, classes=CLASSES, ignore_label=-1)


def ecg_macro_f1(folder, model):
    """Each half is predicted by a fit on the other."""
    profiles = np.stack([np.load(folder / f"model_{i}.npy") for i in range(1, 11)], axis=1)
    truth, said = np.loadtxt(folder / "gold_standard.csv", delimiter=",", skiprows=1), np.empty((len(profiles), 6))
    for half in 0, 1:
        said[half::2] = model.fit(profiles[1 - half :: 2], truth[1 - half :: 2]).predict(profiles[half::2])
    return np.mean(2 * (said * truth).sum(axis=0) / (said + truth).sum(axis=0))


def test_tuned_thresholds_on_real_multi_label_outputs(shared_data):
    plain, tuned = (ecg_macro_f1(shared_data / "ecg_multilabel", ff.MultiLabel("mean", each)) for each in (None, "f1"))
    assert tuned >= max(0.84, plain + 0.1)


class Members(dict):
    """Callables that look up stored outputs, and count the rows that they are given."""

    def __init__(self, profiles, names, rows_of=np.asarray):
        self.rows = np.zeros(len(profiles), int)
        for i, name in enumerate(names):

            def member(X, i=i):
                rows = np.ravel(rows_of(X)).astype(int)
                assert len(rows)
                self.rows[rows] += 1
                return profiles[rows, i]

            self[name] = member


@pytest.mark.slow
def test_a_cascade_on_the_digits_makes_few_calls_and_keeps_to_its_tolerance():
    model, new = ff.Cascade("mean").fit(DIGITS[:900], DIGIT_LABELS[:900]), DIGITS[900:]
    members = Members(new, range(7))
    assert_array_equal(model.run(list(members.values()), np.arange(len(new))), model.predict_proba(new))
    assert_array_equal(members.rows, model.members_run(new))
    assert members.rows.mean() <= 0.4 * 7
    assert np.mean(model.predict(new) != model.combiner_.predict(new)) <= 0.01
    assert model.cost_ == pytest.approx(model.members_run(DIGITS[:900]).mean())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cascade", "cascade by costs", "cascade by a metric"])
def test_a_cascade_runs_what_it_predicts(kind):
    model, (values, _) = fitted(kind, "logits", "omit"), data_for(kind, "logits", 0.1)
    assert 0 < np.mean(model.predict(values) != model.combiner_.predict(values)) <= 0.1
    members, runs = Members(values, NAMES), model.members_run(by_name(values))
    assert_allclose(model.run(dict(reversed(members.items())), np.arange(240)), model.predict_proba(values), atol=1e-12)
    assert_array_equal(members.rows, runs)
    assert runs.min() == 1 < runs.max()
    values[:, model.order_[0]] = np.nan
    del members[NAMES[model.order_[0]]]
    assert_allclose(model.run(members, np.arange(240)), model.predict_proba(values), atol=1e-12)


@pytest.mark.slow
def test_a_dear_member_runs_last():
    first = NAMES[ff.Cascade("mean", None, 0.1).fit(PROFILES, COLUMNS).order_[0]]
    costs = {name: 1000 if name == first else 1 for name in NAMES[::-1]}
    model = ff.Cascade("mean", costs, 0.1).fit(by_name(PROFILES), COLUMNS)
    assert NAMES[model.order_[-1]] == first
    assert model.cost_ == pytest.approx(np.array([1, 2, 3, 1003])[model.members_run(PROFILES) - 1].mean())


def test_a_cascade_takes_the_rows_of_an_arrow_table():
    table, model = pytest.importorskip("pyarrow").table({"row": np.arange(len(NEW))}), fitted("cascade")
    members = Members(NEW, NAMES, lambda X: X["row"].to_numpy())
    assert_allclose(model.run(members, table), model.predict_proba(NEW), atol=1e-12)


def test_a_cascade_takes_the_rows_of_any_container():
    pd, rows, model = pytest.importorskip("pandas"), np.arange(len(NEW)), fitted("cascade")
    for X, rows_of in [
        (rows.tolist(), np.asarray),
        (pd.DataFrame({"row": rows}, index=rows[::-1]), np.asarray),
        (coo_matrix(rows[:, None]), lambda X: X.toarray()),
        ({"ids": rows, "text": ["a"] * len(rows)}, lambda X: X["ids"]),
    ]:
        assert_allclose(model.run(Members(NEW, NAMES, rows_of), X), model.predict_proba(NEW), atol=1e-12)
    assert model.run(Members(NEW, NAMES), []).shape == (0, 3)
    as_lists = [lambda rows, i=i: NEW[rows, i].tolist() for i in range(4)]
    assert_allclose(model.run(as_lists, rows), model.predict_proba(NEW), atol=1e-12)


def test_a_cascade_names_the_member_and_the_row_at_fault():
    model, rows, spoiled = fitted("cascade"), np.arange(len(NEW)), NEW.copy()
    row, second = np.flatnonzero(model.members_run(NEW) > 1)[-1], model.order_[1]
    spoiled[row, second, 0] = np.nan
    with pytest.raises(ValueError, match=f"sample {row}, member '{NAMES[second]}'.*NaN"):
        model.run(Members(spoiled, NAMES), rows)
    with pytest.raises(ValueError, match=f"member '{NAMES[second]}' was given"):
        model.run({**Members(NEW, NAMES), NAMES[second]: lambda _: NEW[:, second]}, rows)
    with pytest.raises(TypeError, match="must be a callable"):
        model.run(by_name(NEW), rows)
    with pytest.raises(ValueError, match="4 members, but 1"):
        model.run([len], rows)


def test_a_tuned_decision_parts_classes_that_are_both_all_but_sure():
    y = np.arange(40) % 2
    margins = np.full((40, 5), 5.0) + 2 * y[:, None]  # log odds of 25 and 35
    model = ff.Decision("product", metric="f1", input="binary_logits").fit(margins, y)
    for dtype in np.float32, np.float64:
        assert_array_equal(model.predict(margins.astype(dtype)), y)


@pytest.mark.parametrize("input", ["logits", "binary_logits"])
def test_an_inner_models_input_is_named_before_the_values_are_blamed(input):
    logits = np.random.default_rng(0).normal(size=(20, 3, 2) if input == "logits" else (20, 3))
    with pytest.raises(ValueError, match="set it on the outermost model"):
        ff.Decision(ff.Calibrated(ff.LogPool(input=input)), metric="f1").fit(logits, np.arange(20) % 2)


@pytest.mark.parametrize("rate", [0.01, 0.2])
@pytest.mark.parametrize("decimals", [1, 9])
def test_a_false_positive_rate_is_kept_with_the_most_recall(rate, decimals):
    roc_curve, (margins, truth) = pytest.importorskip("sklearn.metrics").roc_curve, tagged(2000)
    scores, y, weights = expit(margins[:, :1, 1] - 1).round(decimals), truth[:, 1], np.arange(2000) % 3
    model = ff.Decision("mean", max_false_positive_rate=rate, input="binary").fit(scores, y, weights)
    rates, recalls, _ = roc_curve(y, scores[:, 0], sample_weight=weights, drop_intermediate=False)
    flagged = [np.average(model.predict(scores)[y == side], weights=weights[y == side]) for side in (0, 1)]
    assert flagged == pytest.approx([rates[rates <= rate].max(), recalls[rates <= rate].max()])
    assert_array_equal(model.predict(scores), scores[:, 0] > model.threshold_)


@pytest.mark.parametrize(
    ("rate", "profiles", "message"),
    [
        (0.001, PROFILES[:, :, :2], "shows only in 1,000 samples"),
        (0.1, np.tile([0.0, 1], (240, 1, 1)), "flags nothing"),
        (0.1, np.tile([0.4, 0.6], (240, 1, 1)), "flags nothing"),
        (0.1, PROFILES, "needs two classes"),
        (0, PROFILES, "strictly between"),
        (5, PROFILES, "max_false_positive_rate must"),
    ],
)
def test_a_false_positive_rate_that_cannot_be_kept_is_refused(rate, profiles, message):
    with pytest.raises(ValueError, match=message):
        ff.Decision("mean", max_false_positive_rate=rate).fit(profiles, COLUMNS % profiles.shape[2])


@pytest.mark.slow
def test_a_scorer_tunes_thresholds_as_its_name_does_and_the_model_saves(tmp_path):
    metrics, (profiles, truth) = pytest.importorskip("sklearn.metrics"), data_for("multi-label", count=60)
    scores, names = profiles[:, :, 0], np.array(["no", "yes"])[truth[:, 0]]
    of_yes = metrics.make_scorer(metrics.f1_score, pos_label="yes")
    for make, scorer, given, y in [
        (lambda metric: ff.Decision("mean", metric=metric, input="binary"), of_yes, scores, names),
        (lambda metric: ff.MultiLabel("mean", metric), metrics.get_scorer("f1"), profiles, truth),
    ]:
        make(scorer).fit(given, y).save(tmp_path / "model")
        assert_array_equal(ff.load(tmp_path / "model").predict(given), make("f1").fit(given, y).predict(given))


@pytest.mark.slow
def test_a_cascade_of_many_members_finds_the_good_one_in_few_fusions(monkeypatch):
    rng, calls, judge = np.random.default_rng(0), [], cascade._judge
    margins = rng.normal(size=(400, 1)) * 2 + rng.normal(size=(400, 300)) * np.where(np.arange(300) == 250, 0.1, 2)
    monkeypatch.setattr(cascade, "_judge", lambda call, outputs: calls.append(len(outputs)) or judge(call, outputs))
    model = ff.Cascade("mean", tolerance=0.05, input="binary_logits").fit(margins, margins.mean(axis=1) > 0)
    assert model.order_[0] == 250
    assert calls.count(300) < 150
    assert model.cost_ == pytest.approx(model.members_run(margins).mean())
    assert np.mean(model.predict(margins) != model.combiner_.predict(margins)) <= 0.05


def test_a_wrapper_that_leaves_the_result_alone_has_the_inner_supports():
    expected = ff.DecisionTemplates().fit(PROFILES, COLUMNS).supports(NEW)
    for model in ff.Decision("decision_templates", metric="f1"), ff.AutoFusion(candidates="decision_templates"):
        assert_array_equal(model.fit(PROFILES, COLUMNS).supports(NEW), expected)
