import subprocess
import sys

import numpy as np
import pytest
from made_ensembles import independent

import fastfusion as ff

matplotlib = pytest.importorskip("matplotlib")
matplotlib.use("Agg")
plt = pytest.importorskip("matplotlib.pyplot")

PROFILES, LABELS = independent(300, members=3)
NAMED = dict(zip(["a", "$b^$", "c"], PROFILES.swapaxes(0, 1), strict=True))  # the second would be a broken formula


@pytest.fixture(autouse=True)
def drawn_and_closed():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def texts(labels):
    return [label.get_text().replace("\\", "") for label in labels]


@pytest.mark.slow
def test_comparison_puts_each_loss_beside_its_name():
    result = ff.compare(NAMED, LABELS, metric="brier")
    ax = ff.plot.comparison(result)
    names = texts(ax.get_yticklabels())
    points = {names[int(y)]: x for bars in ax.containers for x, y in bars.lines[0].get_xydata()}
    assert points == {row.name: row.brier for row in result}
    assert "Brier" in ax.get_xlabel()


def test_comparison_of_an_auto_fusion_on_given_axes():
    model, (_, given) = ff.AutoFusion(candidates=["mean", "product", "median"]).fit(NAMED, LABELS), plt.subplots()
    assert ff.plot.comparison(model, top=2, ax=given) is given
    assert texts(given.get_yticklabels()) == [row.name for row in model.comparison_.rows[:2]]
    assert len(plt.get_fignums()) == 1


@pytest.mark.slow
def test_alpha_curve_shows_the_errors():
    ax = ff.plot.alpha_curve(PROFILES, LABELS, [5, -3, 1])
    errors = [np.mean(((PROFILES**a).mean(axis=1) ** (1 / a)).argmax(axis=1) != LABELS) for a in (-3, 1, 5)]
    np.testing.assert_allclose(ax.lines[0].get_xydata(), np.transpose([[-3, 1, 5], errors]))
    assert ff.plot.alpha_curve(NAMED, LABELS, metric="log_loss").lines[0].get_xdata()[[0, -1]].tolist() == [-50, 50]


@pytest.mark.slow
def test_templates_show_each_class_under_its_name():
    model = ff.DempsterShafer().fit(NAMED, np.array(["x", "y", "z"])[LABELS])
    first, second, _ = ff.plot.templates(model, only=["z", "x"]).child_axes
    assert (first.get_title(), second.get_title()) == ("true class z", "true class x")
    np.testing.assert_array_equal(first.images[0].get_array(), model.templates_[2])
    assert texts(first.get_yticklabels()) == list(NAMED)
    assert len(ff.plot.templates(model.templates_).child_axes) == 4


def test_shapley_values_of_a_model():
    model = ff.FuzzyIntegral(measure="full").fit(NAMED, LABELS)
    ax = ff.plot.shapley(model)
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], model.measure_.shapley())
    assert texts(ax.get_yticklabels()) == list(NAMED)


@pytest.mark.parametrize(
    ("draw", "kind", "message"),
    [
        (lambda: ff.plot.comparison(ff.AutoFusion()), TypeError, "fitted AutoFusion"),
        (lambda: ff.plot.templates(ff.DecisionTemplates()), ValueError, "pass a fitted"),
        (lambda: ff.plot.templates(np.zeros((2, 3, 4))), ValueError, "shape"),
        (lambda: ff.plot.templates(np.zeros((40, 3, 40))), ValueError, "only="),
        (lambda: ff.plot.templates(np.zeros((2, 3, 2)), only=[5]), ValueError, "some of the classes"),
        (lambda: ff.plot.shapley(ff.FixedRule()), ValueError, "FuzzyIntegral"),
        (lambda: ff.plot.shapley(ff.FuzzyMeasure.from_densities([0.5, 0.6]), members="abc"), ValueError, "3 names"),
        (lambda: ff.plot.alpha_curve(PROFILES, LABELS, []), ValueError, "empty"),
    ],
)
def test_refusals_leave_no_figure(draw, kind, message):
    with pytest.raises(kind, match=message):
        draw()
    assert not plt.get_fignums()


@pytest.mark.slow
def test_a_missing_matplotlib_names_the_extra():
    code = (
        "import sys; sys.modules['matplotlib'] = None; import fastfusion as ff; "
        "ff.plot.shapley(ff.FuzzyMeasure.from_table([0, 1]))"
    )
    assert 'extra "plot"' in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


def test_a_fusion_classifier_is_drawn_with_its_members_names():
    bayes = pytest.importorskip("sklearn.naive_bayes").GaussianNB()
    from fastfusion.sklearn import FusionClassifier

    combiner = ff.AutoFusion(candidates={"fuzzy": ff.FuzzyIntegral()})
    model = FusionClassifier([("one", bayes), ("two", bayes)], combiner, cv=2).fit(PROFILES[:, 0], LABELS)
    assert texts(ff.plot.shapley(model).get_yticklabels()) == ["one", "two"]
    assert texts(ff.plot.comparison(model).get_yticklabels()) == ["fuzzy"]


@pytest.mark.slow
def test_the_lowest_template_of_each_column_names_the_classes():
    panels = ff.plot.templates(np.zeros((7, 2, 7))).child_axes[:7]
    assert [len(panel.get_xticks()) for panel in panels] == [0, 0, 7, 7, 7, 7, 7]


@pytest.mark.parametrize("classes", [["a", "b", "ab"], [5, 6, 7]])
def test_only_may_be_one_class(classes):
    model = ff.DecisionTemplates().fit(PROFILES, np.array(classes)[LABELS], classes=classes)
    panel, _ = ff.plot.templates(model, only=classes[2]).child_axes
    np.testing.assert_array_equal(panel.images[0].get_array(), model.templates_[2])


def test_reliability_of_two_classes_worked_by_hand():
    scores, y = np.array([0.1, 0.1, 0.1, 0.1, 0.9, 0.9, np.nan]), ["no", "no", "no", "yes", "yes", "yes", "no"]
    ax = ff.plot.reliability({"one": scores, "two": np.column_stack([1 - scores, scores])}, y)
    for line in ax.lines[:2]:
        np.testing.assert_allclose(line.get_xydata(), [[0.1, 0.25], [0.9, 1]])
    assert texts(ax.get_legend().get_texts()) == ["one: calibration error 0.067", "two: calibration error 0.067"]
    assert ax.get_xlabel() == "probability of class yes"
    weighted = ff.plot.reliability(scores, y, sample_weight=[1, 1, 1, 3, 1, 1, 1])
    np.testing.assert_allclose(weighted.lines[0].get_ydata(), [0.5, 1])


def test_reliability_of_more_classes_follows_the_most_probable():
    ax = ff.plot.reliability([[0.7, 0.2, 0.1], [0.1, 0.7, 0.2], [0.0, 0.0, 1.0]], [0, 2, 1])
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[0.7, 0.5], [1, 0]])
    with pytest.raises(ValueError, match="sum to 1"):
        ff.plot.reliability(np.full((3, 3), 0.9), [0, 1, 2])


def test_pruning_shows_each_size_and_marks_the_recommended():
    result = ff.prune(NAMED, LABELS, "product", member_costs=np.arange(1, len(NAMED) + 1))
    ax = ff.plot.pruning(result)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), np.column_stack([result.costs, result.scores]))
    assert ax.lines[1].get_ydata() == [result.scores[len(result.recommended) - 1]]
    assert len(ax.child_axes[0].get_xticklabels()) == len(NAMED)


@pytest.mark.slow
def test_an_explanation_s_bars_lead_from_the_base_to_the_prediction():
    profiles = independent(50, members=20)[0]
    why = ff.explain("mean", profiles[:4], background=profiles)
    bars = ff.plot.explanation(why[1], of_class=2).patches
    assert len(bars) == 15
    assert bars[0].get_x() == pytest.approx(why.base[2])
    assert bars[-1].get_x() + bars[-1].get_width() == pytest.approx(why.prediction[1, 2])
    widest = ff.plot.explanation(why, of_class=0).patches[0].get_width()
    assert widest == pytest.approx(abs(why.contributions[:, :, 0]).mean(axis=0).max())
    with pytest.raises(ValueError, match="of_class"):
        ff.plot.explanation(why, of_class="x")
