"""The warning for a fit on two classes whose scores are for the first."""

import numpy as np
import pytest
from fit_cases import each, ensemble, fresh

import fastfusion as ff

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
P, Y = ensemble(200, 5, 2)
SCORES, UPSIDE_DOWN = P[:, :, 1], np.array(["spam", "ham"])[Y]
REVERSED = r"members rank these samples worse than chance.* pass classes=\['spam', 'ham'\]"


@each([ff.WeightedAverage(), ff.LogPool(), ff.FixedRule("median")])
def test_it_names_the_mend_which_silences_it(blank):
    model = fresh(blank, input="binary")
    with pytest.warns(UserWarning, match=f"5 of 5 {REVERSED}") as caught:
        model.fit(SCORES, UPSIDE_DOWN)
    assert [each.filename for each in caught] == [__file__]
    assert model.fit(SCORES, UPSIDE_DOWN, classes=["spam", "ham"]).score(SCORES, UPSIDE_DOWN) > 0.8
    model.fit(SCORES, UPSIDE_DOWN, classes=["ham", "spam"]).fit(SCORES, Y)


def test_in_every_form():
    pd, holes = pytest.importorskip("pandas"), np.where(np.eye(5, dtype=bool)[np.arange(200) % 5], np.nan, SCORES)
    for profiles, keywords in [
        (P, {}),
        (P.reshape(10, 20, 5, 2), {}),
        (list(np.log(SCORES / P[:, :, 0]).T), {"input": "binary_logits"}),
        ([P[:, 0], SCORES[:, 1]], {"input": "binary"}),
        (pd.DataFrame(holes).astype("Float64"), {"input": "binary", "nan_policy": "omit"}),
    ]:
        with pytest.warns(UserWarning, match=REVERSED):
            ff.WeightedAverage(**keywords).fit(profiles, UPSIDE_DOWN)


def test_a_rare_class_in_sorted_data():
    y = np.arange(300_000) >= 299_700
    with pytest.warns(UserWarning, match="worse than chance"):
        ff.FixedRule(input="binary").fit((np.random.default_rng(0).random(len(y)) + ~y)[:, None] / 2, y)


def test_what_does_not_draw_it():
    pd, model = pytest.importorskip("pandas"), ff.WeightedAverage(input="binary")
    model.fit(np.c_[SCORES[:, :2], 1 - SCORES[:, 2:4]], Y)  # half are not most
    model.fit(np.full((200, 3), 0.5), Y)
    model.fit(SCORES, np.r_[Y[:20], 1 - Y[20:]], np.arange(200) < 20)
    ff.WeightedAverage().fit([pd.DataFrame(P[:, 0], columns=["ham", "spam"])], UPSIDE_DOWN)
    for seed in range(100):
        model.fit(np.random.default_rng(seed).random((200, 3)), Y)


def test_a_bad_value_is_still_named_by_its_own_place():
    scores = SCORES.copy()
    scores[150] = 2
    with pytest.raises(ValueError, match="sample 150, member 0"):
        ff.WeightedAverage(input="binary").fit(scores, Y)


@pytest.mark.parametrize("size", [4, 10, 30, 100])
def test_small_slices_of_real_data_are_quiet(size):
    profiles, digits = ff.datasets.load_digits_ensemble()
    slices = [(slice(start, start + size), digit) for start in range(0, 1700, 100) for digit in (1, 3, 8)]
    for rows, digit in slices:
        if (digits[rows] == digit).any():
            ff.FixedRule(input="binary").fit(profiles[rows, :, digit], digits[rows] == digit)


def test_real_scores_draw_it_only_when_reversed(shared_data):
    files = sorted((shared_data / "mljar_income").rglob("*.csv"))
    tables = np.stack([np.loadtxt(file, delimiter=",", skiprows=1) for file in files], axis=1)
    y, scores, model = tables[:, 0, 0], tables[:, :, 1], ff.FixedRule(input="binary")
    for size in (5, 10, 20, 100):
        for start in range(0, 6000, 100):
            if np.ptp(y[start : start + size]):
                model.fit(scores[start : start + size], y[start : start + size])
    with pytest.warns(UserWarning, match="5 of 6 members"):  # the sixth is constant
        model.fit(scores[:100], 1 - y[:100])
