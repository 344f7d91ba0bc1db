import numpy as np
import pytest

from fastfusion.errors import BadParameter
from fastfusion.fitting.metrics import LABEL_METRICS, METRICS, Outcome, as_metric, standard_error
from fastfusion.fitting.multipliers import fit_multipliers, label_metric

metrics = pytest.importorskip("sklearn.metrics")


def tied(classes, seed, count=80):
    """Probabilities in fifths, so that many tie, both across samples and across classes."""
    rng = np.random.default_rng(seed)
    columns = rng.permutation(np.arange(count) % (classes + 1) % classes)
    probabilities = rng.multinomial(5, (1 + np.eye(classes)[columns]) / (classes + 1)) + 0.5
    return probabilities / probabilities.sum(axis=1, keepdims=True), columns, rng.uniform(0.1, 3, count)


def calibration_error(probabilities, y, weights):
    top, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == y
    bins = [(k / 15 < top) & (top <= (k + 1) / 15) for k in range(15)]
    return sum(abs(weights[inside] @ (right - top)[inside]) for inside in bins) / weights.sum()


def scikit_learn_s(name, probabilities, y, weights):
    classes, said = probabilities.shape[1], probabilities.argmax(axis=1)
    scores, average = (probabilities[:, 1], "binary") if classes == 2 else (probabilities, "macro")
    return {
        "error": lambda: metrics.zero_one_loss(y, said, sample_weight=weights),
        "log_loss": lambda: metrics.log_loss(y, probabilities, sample_weight=weights),
        "brier": lambda: classes * metrics.mean_squared_error(np.eye(classes)[y], probabilities, sample_weight=weights),
        "roc_auc": lambda: metrics.roc_auc_score(y, scores, sample_weight=weights, multi_class="ovr"),
        "average_precision": lambda: metrics.average_precision_score(y, scores, sample_weight=weights),
        "balanced_accuracy": lambda: metrics.balanced_accuracy_score(y, said, sample_weight=weights),
        "f1": lambda: metrics.f1_score(y, said, sample_weight=weights, average=average),
        "matthews_corrcoef": lambda: metrics.matthews_corrcoef(y, said, sample_weight=weights),
        "ece": lambda: calibration_error(probabilities, y, np.ones(len(y)) if weights is None else weights),
    }[name]()


@pytest.mark.parametrize("name", METRICS)
@pytest.mark.parametrize("classes", [2, 4])
def test_each_metric_is_scikit_learn_s(name, classes):
    probabilities, columns, drawn = tied(classes, seed=classes)
    for weights in (None, drawn, drawn * (drawn > 1)):
        expected = scikit_learn_s(name, probabilities, columns, weights)
        assert METRICS[name].value(probabilities, columns, weights) == pytest.approx(expected, rel=1e-12)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("name", LABEL_METRICS)
def test_classes_that_are_never_true_or_never_given(name):
    columns, said = np.array([0, 0, 1, 1, 2, 0]), np.array([0, 3, 1, 0, 0, 0])
    probabilities, metric = np.eye(5)[said], METRICS[name]
    expected = scikit_learn_s(name, probabilities, columns, None)
    assert metric.value(np.full((6, 5), 0.2), columns, said=said) == pytest.approx(expected)
    hits, true, given = Outcome.of(probabilities, columns).counts()
    both = metric.of_counts(np.stack([6 * hits, true]), np.stack([6 * true, true]), np.stack([6 * given, true]))
    np.testing.assert_allclose(both, [expected, name != "error"])


@pytest.mark.parametrize("name", ["roc_auc", "average_precision"])
def test_a_class_without_samples_has_no_curve(name):
    probabilities, columns, _ = tied(3, seed=0)
    widened = np.column_stack([probabilities, np.zeros(80)])
    assert METRICS[name].value(widened, columns) == METRICS[name].value(probabilities, columns)
    with pytest.raises(ValueError, match="at least two classes"):
        METRICS[name].value(probabilities, np.ones(80, int))


@pytest.mark.parametrize("name", METRICS)
@pytest.mark.parametrize("classes", [2, 3])
def test_a_term_is_the_value_plus_its_derivative(name, classes):
    probabilities, columns, weights = tied(classes, seed=1, count=30)
    metric, shares = METRICS[name], weights / weights.sum()
    value = metric.value(probabilities, columns, shares)
    slopes = [(metric.value(probabilities, columns, shares + step) - value) / 1e-8 for step in 1e-8 * np.eye(30)]
    np.testing.assert_allclose(metric.terms(Outcome.of(probabilities, columns, weights)) - value, slopes, atol=1e-5)


def test_copies_in_one_group_do_not_shrink_the_standard_error():
    values = np.random.default_rng(0).normal(size=20)
    assert standard_error(values) == pytest.approx(values.std(ddof=1) / np.sqrt(20))
    assert standard_error(values.repeat(5), groups=np.arange(100) // 5) == pytest.approx(standard_error(values))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_calibration_bin_holds_its_upper_edge(dtype):
    probabilities = np.array([[0.4, 0.6], [0.45, 0.55], [0.39, 0.61], [0, 1]], dtype)
    expected = (abs(0.4 - 0.55) + 0.61 + 0) / 4
    assert METRICS["ece"].value(probabilities, np.array([1, 0, 0, 1])) == pytest.approx(expected)


def test_matthews_correlation_of_one_label_for_all_is_zero():
    probabilities, columns, weights = tied(3, seed=0)
    assert METRICS["matthews_corrcoef"].value(probabilities, columns, weights, np.ones(80, int)) == 0


SCORERS = {
    "log_loss": metrics.get_scorer("neg_log_loss"),
    "roc_auc": metrics.get_scorer("roc_auc"),
    "error": metrics.make_scorer(metrics.zero_one_loss, greater_is_better=False),
    "matthews_corrcoef": metrics.get_scorer("matthews_corrcoef"),
}


@pytest.mark.parametrize("name", SCORERS)
def test_a_scorer_agrees_with_the_name_even_for_unsorted_classes(name):
    probabilities, columns, weights = tied(2, seed=3, count=400)
    named, scorer = METRICS[name], as_metric(SCORERS[name], np.array(["ok", "fraud"]))
    assert (scorer.sign, scorer.given) == (named.sign, named.given)
    outcome = Outcome.of(probabilities, columns, weights * (weights > 0.5))
    expected, terms = named.value(probabilities, columns, outcome.weights), scorer.terms(outcome)
    assert scorer.value(probabilities, columns, outcome.weights) == pytest.approx(expected)
    assert terms @ outcome.shares == pytest.approx(expected)
    exact = standard_error(named.terms(outcome), outcome.weights)
    assert standard_error(terms, outcome.weights) == pytest.approx(exact, rel=0.4)


def test_a_scorer_s_standard_error_counts_groups():
    probabilities, columns, _ = tied(2, seed=4, count=160)
    groups = np.arange(1600) // 10
    outcome = Outcome.of(probabilities[groups], columns[groups], groups=groups)
    exact = standard_error(METRICS["log_loss"].terms(outcome), groups=groups)
    assert standard_error(as_metric(SCORERS["log_loss"]).terms(outcome), groups=groups) == pytest.approx(exact, rel=0.4)


def test_a_scorer_is_never_asked_without_a_class():
    probabilities, columns = tied(2, seed=0)[0], (np.arange(80) == 7).astype(int)
    terms = as_metric(SCORERS["roc_auc"]).terms(Outcome.of(probabilities, columns))
    assert terms.mean() == pytest.approx(METRICS["roc_auc"].value(probabilities, columns))


def test_a_scorer_gets_the_classes_names_and_the_weights_as_given():
    def money_lost(y, said, sample_weight):
        return sample_weight[(y == "fraud") & (said == "ok")].sum()

    metric = as_metric(metrics.make_scorer(money_lost, greater_is_better=False), np.array(["ok", "fraud"]))
    assert metric.value(np.eye(2)[[0, 0, 1]], np.array([0, 1, 1]), np.array([5.0, 70.0, 9.0])) == 70


def test_a_scorer_s_name_keeps_its_title_and_direction_but_cannot_judge():
    live = as_metric(
        metrics.make_scorer(metrics.brier_score_loss, greater_is_better=False, response_method="predict_proba")
    )
    saved = as_metric(live.name)
    assert (saved.title, saved.sign, saved.given) == ("brier_score_loss", 1, "probabilities")
    with pytest.raises(BadParameter, match="set_params"):
        saved.value(np.eye(2), np.arange(2))


def test_what_cannot_serve_as_a_metric_is_refused():
    with pytest.raises(BadParameter, match="make_scorer"):
        as_metric(metrics.f1_score)
    with pytest.raises(BadParameter, match="matthews_corrcoef"):
        as_metric("mcc")
    with pytest.raises(BadParameter, match="predict_proba"):
        as_metric(metrics.make_scorer(metrics.hinge_loss, response_method="decision_function"))
    with pytest.raises(BadParameter, match="no threshold changes"):
        label_metric(SCORERS["roc_auc"])
    with pytest.raises(ValueError, match="finite"):
        as_metric(metrics.make_scorer(lambda y, said: np.nan)).value(np.eye(2), np.arange(2))
    unweighted = as_metric(metrics.make_scorer(lambda y, said: np.mean(y == said)))
    assert unweighted.value(np.eye(2), np.arange(2), np.full(2, 3.0)) == 1
    with pytest.raises(BadParameter, match="sample_weight"):
        unweighted.value(np.eye(2), np.arange(2), np.array([1.0, 2.0]))


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
def test_thresholds_tuned_for_a_scorer_are_as_good_as_for_the_name(classes):
    rng = np.random.default_rng(classes)
    columns = rng.choice(classes, 1500, p=[0.85, 0.15] if classes == 2 else [0.8, 0.15, 0.05])
    logs, weights = 1.5 * np.eye(classes)[columns] + rng.normal(size=(1500, classes)), np.ones(1500)

    def reached(multipliers):
        return metrics.matthews_corrcoef(columns, (logs + np.log(multipliers)).argmax(axis=1))

    by_name = reached(fit_multipliers(logs, columns, weights, label_metric("matthews_corrcoef")))
    by_scorer = reached(fit_multipliers(logs, columns, weights, label_metric(SCORERS["matthews_corrcoef"])))
    assert by_scorer == pytest.approx(by_name, abs=0.01)
    assert by_scorer > reached(np.ones(classes)) + 0.03
