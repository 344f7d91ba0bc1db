"""print(model) shows what was learned, a line for each member."""

import numpy as np
import pytest

import fastfusion as ff
from fastfusion.models.estimator import Estimator

PROFILES, Y = (values[:200] for values in ff.datasets.load_digits_ensemble())
NAMES = ["forest", "net", "bayes"]
MEMBERS = dict(zip(NAMES, PROFILES.swapaxes(0, 1), strict=False))


def member_lines(model):
    return {line.split()[0]: line.split()[1:] for line in str(model).splitlines() if line.startswith(tuple(NAMES))}


def shown(model, column=0):
    return [float(cells[column]) for cells in member_lines(model).values()]


@pytest.mark.parametrize(
    ("model", "values"),
    [
        (ff.WeightedAverage(), lambda model: model.weights_),
        (ff.WeightedAverage("class"), lambda model: model.weights_.mean(axis=1)),
        (ff.LogPool(), lambda model: model.weights_),
        (ff.TemperatureScaling(), lambda model: model.temperatures_),
        (ff.FuzzyIntegral(), lambda model: model.measure_.densities),
        (ff.FuzzyIntegral(measure="full"), lambda model: model.measure_.shapley()),
        (ff.DempsterShafer(), lambda model: np.mean([model.templates_[j, :, j] for j in range(10)], axis=0)),
        (
            ff.LogisticStacker(),
            lambda model: [np.diag(each).mean() - each[~np.eye(10, dtype=bool)].mean() for each in model.weights_],
        ),
    ],
    ids=lambda value: repr(value) if isinstance(value, Estimator) else "",
)
def test_each_member_has_its_line(model, values):
    before = repr(model)
    assert str(model) == before
    model.fit(MEMBERS, Y)
    assert repr(model) == before == str(model).splitlines()[0]
    assert list(member_lines(model)) == NAMES
    np.testing.assert_allclose(shown(model), values(model), rtol=5e-3)


def test_single_numbers_are_shown_and_unnamed_members_are_numbered():
    model = ff.LogPool().fit(PROFILES, Y)
    assert f"floor_ = {model.floor_:.3g}" in str(model)
    assert [line.split()[0] for line in str(model).splitlines()[-7:]] == list("0123456")


def test_a_model_that_waits_for_more_chunks_prints():
    assert list(member_lines(ff.DecisionTemplates().partial_fit(MEMBERS, Y * 0, classes=range(10)))) == NAMES


def test_control_characters_in_names_are_shown_and_not_obeyed():
    names = ["two\nlines", "\x1b[31mred", "naïve\u202e"]
    text = str(ff.FixedRule().fit(dict(zip(names, MEMBERS.values(), strict=True)), classes=[*"abcdefghi", "\r"]))
    assert text.splitlines()[-3:] == ["two\\nlines", "\\x1b[31mred", "naïve\\u202e"]
    assert text.replace("\n", "").isprintable()


def test_a_decision_between_two_classes_shows_its_threshold():
    model = ff.Decision("mean", [[0, 1], [5, 0]], input="binary").fit(PROFILES[:, :, 0], Y == 0)
    assert "threshold_ = 0.167" in str(model)
