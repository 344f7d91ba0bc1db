import numpy as np
import pytest

from fastfusion.fitting.metrics import LABEL_METRICS, METRICS, Outcome, standard_error

metrics = pytest.importorskip("sklearn.metrics")


def tied(classes, seed, count=80):
    """Probabilities in fifths, so that many tie, both across samples and across classes."""
    rng = np.random.default_rng(seed)
    columns = rng.permutation(np.arange(count) % (classes + 1) % classes)
    probabilities = rng.multinomial(5, (1 + np.eye(classes)[columns]) / (classes + 1)) + 0.5
    return probabilities / probabilities.sum(axis=1, keepdims=True), columns, rng.uniform(0.1, 3, count)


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
