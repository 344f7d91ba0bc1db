"""Labels that meet the wrong columns are refused, and right or random ones never are."""

import numpy as np
import pytest
from fit_cases import each, ensemble, fresh

import fastfusion as ff

P, Y = ensemble(200, 5, 2)
SCORES, UPSIDE_DOWN = P[:, :, 1], np.array(["spam", "ham"])[Y]
REVERSED = r"Pass classes=\['spam', 'ham'\]; or fit on y == 'ham'"
DIGITS, TRUTH = ff.datasets.load_digits_ensemble()
NAMES = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])


def refused(match=None):
    return pytest.raises(ff.ImplausibleInput, match=match)


@each([ff.WeightedAverage(), ff.LogPool(), ff.FixedRule("median")])
def test_two_classes_are_refused_with_the_mend(blank):
    model = fresh(blank, input="binary")
    with refused(REVERSED):
        model.fit(SCORES, UPSIDE_DOWN)
    assert model.fit(SCORES, UPSIDE_DOWN, classes=["spam", "ham"]).score(SCORES, UPSIDE_DOWN) > 0.8
    assert model.fit(SCORES, UPSIDE_DOWN, classes=["ham", "spam"]).classes_.tolist() == ["ham", "spam"]
    assert model.set_params(sanity_check=False).fit(SCORES, UPSIDE_DOWN).classes_.tolist() == ["ham", "spam"]


@pytest.mark.parametrize(
    "fit",
    [
        ff.LogStacker().fit,
        ff.DecisionTemplates().partial_fit,
        ff.FixedRule().fit,
        ff.TemperatureScaling().fit,
        ff.Calibrated("mean").fit,
        ff.AutoFusion().fit,
        ff.compare,
        ff.diagnose,
    ],
)
def test_every_fit_gives_the_order_that_fits(fit):
    with refused() as caught:
        fit(DIGITS, NAMES[TRUTH])
    assert f"classes={NAMES.tolist()}" in str(caught.value)


@each([ff.WeightedAverage(), ff.FixedRule()])
@pytest.mark.slow
def test_on_dask_even_if_each_chunk_holds_one_class(blank):
    order = np.argsort(TRUTH, kind="stable")
    lazy = pytest.importorskip("dask.array").from_array(DIGITS[order], chunks=(90, 7, 10))
    with refused("'zero', 'one', 'two'"):
        fresh(blank).fit(lazy, NAMES[TRUTH[order]])
    assert fresh(blank).fit(lazy, TRUTH[order]).score(DIGITS, TRUTH) > 0.9


def test_a_few_samples_of_each_class_show_a_wrong_order():
    with refused("'zero', 'one', 'two'"):
        ff.FixedRule().fit(DIGITS[:40], NAMES[TRUTH[:40]])


def test_a_first_chunk_that_is_too_small_to_judge_settles_nothing():
    model = ff.WeightedAverage().partial_fit(DIGITS[:10], NAMES[TRUTH[:10]])
    with refused():
        model.partial_fit(DIGITS, NAMES[TRUTH])
    stated = ff.WeightedAverage().partial_fit(DIGITS[:10], NAMES[TRUTH[:10]], classes=sorted(NAMES))
    assert stated.partial_fit(DIGITS, NAMES[TRUTH]).classes_[0] == "eight"


def test_ordered_categoricals_and_numbers_as_text():
    profiles, y = ensemble(600, 3, 12)
    with refused("'9', '10', '11'"):
        ff.FixedRule().fit(profiles, y.astype(str))
    profiles, y = ensemble()
    with refused("'low', 'medium', 'high'"):
        ff.FixedRule().fit(
            profiles, pytest.importorskip("pandas").Categorical.from_codes(y, ["low", "medium", "high"], True)
        )


@pytest.mark.parametrize("padding", [-100, -1, 255])
def test_padding_is_not_taken_for_a_class(padding):
    profiles, y = ensemble(600, 3, 4)
    profiles, y = profiles[y < 3], y[y < 3]
    y = np.where(np.arange(len(y)) % 3, padding, y)
    with refused(f"ignore_label={padding}"):
        ff.LogPool().fit(profiles, y)
    assert ff.LogPool().fit(profiles, y, ignore_label=padding).classes_.tolist() == [0, 1, 2, 3]


def test_negative_classes_are_no_padding():
    profiles, y = ensemble()
    assert ff.FixedRule().fit(profiles, y - 1).classes_.tolist() == [-1, 0, 1]
    assert ff.FixedRule().fit(P, 255 * Y).classes_.tolist() == [0, 255]


def test_whole_numbers_that_are_not_the_columns():
    with refused("1 fits column 0|classes=\\[1, 2, 3"):
        ff.FixedRule().fit(DIGITS[TRUTH < 9], TRUTH[TRUTH < 9] + 1)
    with refused("1 fits column 8"):
        ff.FixedRule().fit(DIGITS, (TRUTH == 8).astype(int))


def test_a_thousand_classes_in_another_order():
    rng = np.random.default_rng(0)
    y = np.arange(5000) % 1000
    logits = rng.standard_normal((5000, 1, 1000), np.float32)
    logits[np.arange(5000), 0, y] += 5
    model = ff.FixedRule(input="logits").fit(logits, y)
    with refused("fits column"):
        model.fit(logits, rng.permutation(1000)[y])


def test_labels_that_fit_by_position_and_not_by_index():
    pd, order = pytest.importorskip("pandas"), np.random.default_rng(0).permutation(200)
    model, y = ff.WeightedAverage(input="binary"), pd.Series(Y[order], index=order)
    assert model.fit(pd.DataFrame(SCORES), y).score(pd.DataFrame(SCORES), y) > 0.8
    for method in model.fit, model.score:
        with refused("by position"):
            method(pd.DataFrame(SCORES[order]), y)


def test_random_data_is_never_refused():
    rng = np.random.default_rng(0)
    for count in (20, 50, 200) * 10:
        for classes in 2, 3, 10, 40:
            profiles = rng.dirichlet(np.full(classes, rng.choice([0.1, 1])), (count, rng.choice([1, 3])))
            assert len(ff.FixedRule().fit(profiles, rng.integers(classes, size=count)).classes_) == classes


@pytest.mark.parametrize("name", ["streams/electricity", "streams/flights_late", "streams/keystroke", "mfeat/profiles"])
def test_no_slice_of_real_data_is_refused(shared_data, name):
    with np.load(shared_data / f"{name}.npz") as data:
        profiles, y = data["profiles"], data["labels"]
    for order in np.arange(len(y)), np.argsort(y, kind="stable"):
        for size in 20, 100, 1000:
            for start in range(0, len(y), len(y) // 25):
                rows = order[start : start + size]
                assert ff.FixedRule().fit(profiles[rows], y[rows]).n_members_ == profiles.shape[1]


def test_in_every_form():
    pd, holes = pytest.importorskip("pandas"), np.where(np.eye(5, dtype=bool)[np.arange(200) % 5], np.nan, SCORES)
    for profiles, keywords in [
        (P, {}),
        (P.reshape(10, 20, 5, 2), {}),
        (list(np.log(SCORES / P[:, :, 0]).T), {"input": "binary_logits"}),
        ([P[:, 0], SCORES[:, 1]], {"input": "binary"}),
        (pd.DataFrame(holes).astype("Float64"), {"input": "binary", "nan_policy": "omit"}),
    ]:
        with refused(REVERSED):
            ff.WeightedAverage(**keywords).fit(profiles, UPSIDE_DOWN)


def test_a_rare_class_in_sorted_data():
    y = np.arange(300_000) >= 299_700
    with refused("y == False"):
        ff.FixedRule(input="binary").fit((np.random.default_rng(0).random(len(y)) + ~y)[:, None] / 2, y)


def test_what_is_not_refused():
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


def test_real_scores_are_refused_only_when_reversed(shared_data):
    files = sorted((shared_data / "mljar_income").rglob("*.csv"))
    tables = np.stack([np.loadtxt(file, delimiter=",", skiprows=1) for file in files], axis=1)
    y, scores, model = tables[:, 0, 0], tables[:, :, 1], ff.FixedRule(input="binary")
    for size in (5, 10, 20, 100):
        for start in range(0, 6000, 100):
            if np.ptp(y[start : start + size]):
                model.fit(scores[start : start + size], y[start : start + size])
    with refused():
        model.fit(scores[:100], 1 - y[:100])
