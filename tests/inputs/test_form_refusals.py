"""On every form, bad input is refused with its place, its cause and its mend."""

import numpy as np
import pytest
from form_cases import FAMILIES, INPUTS, LOGITS, STORAGE, example, is_binary, layouts, ordinary_values, usual_layouts

import fastfusion as ff
from fastfusion.errors import BadValue

REFUSED = (ValueError, TypeError)
IMAGE = (2, 3, 7)
on_both_sides = pytest.mark.parametrize("side", [ff, ff.reference], ids=["kernel", "reference"])


def bad_values(input):
    return [np.nan] if input in LOGITS else [np.nan, 1.5, -0.25, np.inf]


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("input", INPUTS)
def test_a_bad_value_is_named_in_every_layout(input, storage):
    for value in bad_values(input)[:2]:
        values = ordinary_values(input, 42, 3, 5, storage)[0]
        values[(37, 2, 3)[: values.ndim]] = value
        for layout, given, axes, _ in layouts(values, [IMAGE]):
            with pytest.raises(BadValue, match=str(value).replace("nan", "(?i)nan")) as caught:
                ff.mean(given, input=input, **axes)
            error, is_image = caught.value, str(IMAGE) in layout
            assert error.sample == ((1, 2, 2) if is_image else 37), layout
            assert error.member in (2, "m-2", "m2"), layout
            assert error.column in ((1, None) if is_binary(input) else (3, "class 3")), layout


@pytest.mark.parametrize("storage", [np.float32, np.float64, np.float16])
@pytest.mark.parametrize("input", INPUTS)
def test_a_bad_value_is_found_in_every_place(input, storage):
    for n, L, c in [(19, 2, 3), (2, 2, 35)]:
        good = ordinary_values(input, n, L, c, storage)[0]
        for k, where in enumerate(np.ndindex(good.shape)):
            values, name = good.copy(), FAMILIES[k % len(FAMILIES)]
            values[where] = bad_values(input)[k % len(bad_values(input))]
            keywords = example(name, L, 2 if is_binary(input) else c) | {"input": input, "normalize": True}
            for given in (values, np.asfortranarray(values)):
                with pytest.raises(BadValue) as caught:
                    getattr(ff, name)(given, **keywords)
                assert (caught.value.sample, caught.value.member) == where[:2]


@pytest.mark.parametrize("name", ["mean", "product", "majority_vote"])
def test_a_nan_hides_behind_no_infinity_and_in_no_long_row(name):
    for c in (3, 40, 70_001):
        for place in (0, c // 2, c - 1):
            for others in (0, np.inf, -np.inf):
                logits = np.zeros((2, 2, c), np.float32)
                logits[1, 1], logits[1, 1, place] = others, np.nan
                with pytest.raises(BadValue) as caught:
                    getattr(ff, name)(logits, input="logits")
                assert (caught.value.sample, caught.value.member, caught.value.column) == (1, 1, place)


@on_both_sides
@pytest.mark.parametrize("name", FAMILIES)
def test_a_row_of_minus_infinity_has_no_softmax(side, name):
    for c in (3, 50):
        logits = ordinary_values("logits", 20, 3, c)[0]
        logits[17, 1] = -np.inf
        with pytest.raises(ValueError, match=r"(?s)sample 17\b.*member 1\b.*inf.*nan_policy"):
            getattr(side, name)(logits, input="logits", **example(name, 3, c))


@pytest.mark.parametrize("input", INPUTS)
def test_the_first_bad_value_of_a_large_batch_is_named(input):
    values = np.concatenate([ordinary_values(input, 1000, 2, 3)[0]] * 300)
    values[299_999, 0] = values[234_567, 1] = np.nan
    for layout, given, axes, _ in usual_layouts(values, (3, 100, 1000)):
        with pytest.raises(BadValue) as caught:
            ff.median(given, input=input, **axes)
        assert caught.value.sample == ((2, 34, 567) if layout == "planes" else 234_567)


def test_scores_out_of_range_point_to_their_input():
    with pytest.raises(ValueError, match=r"input=.logits"):
        ff.mean(np.array([[2.5, -1.0]]))
    with pytest.raises(ValueError, match=r"(?s)2\.5.*binary_logits"):
        ff.mean(np.array([[0.5, 2.5]]), input="binary")


@on_both_sides
@pytest.mark.parametrize("temperature", [0, -1, np.nan, np.inf, [1, 1], [1, 0, 1], [[1, 1, 1]], "warm"], ids=str)
def test_a_bad_temperature(side, temperature):
    with pytest.raises(REFUSED, match="temperature"):
        side.mean(ordinary_values("logits", 5, 3, 4)[0], input="logits", temperature=temperature)


@pytest.mark.parametrize("temperature", [1e-300, 1e-45, 1e39, 1e300])
def test_a_temperature_past_float32_is_right_or_refused(temperature):
    logits = np.array([[[0, 1, 1, -np.inf], [0, 0, 2, 1]]], np.float32)
    for rule, twin in [(ff.mean, ff.reference.mean), (ff.product, ff.reference.product)]:
        try:
            fused = rule(logits, input="logits", temperature=temperature)
        except ValueError as error:
            assert "temperature" in str(error)
        else:
            np.testing.assert_allclose(fused, twin(logits, input="logits", temperature=temperature), atol=1e-6)


@on_both_sides
@pytest.mark.parametrize("input", ["probabilities", "binary"])
def test_a_temperature_is_for_logits_only(side, input):
    with pytest.raises(REFUSED, match="temperature"):
        side.mean(ordinary_values(input, 5, 3, 4)[0], input=input, temperature=2)


@on_both_sides
def test_an_unknown_input_lists_the_known(side):
    with pytest.raises(REFUSED, match=r"(?s)input.*multilabel_logits"):
        side.mean(np.eye(2), input="logit")


@on_both_sides
def test_bad_axes(side):
    array = np.full((2, 3, 4, 5), 0.25)
    with pytest.raises(REFUSED, match="member_axis"):
        side.mean(array, class_axis=2)
    for given, axes in [
        (array, {"member_axis": 1, "class_axis": -3}),
        (array, {"member_axis": 0, "class_axis": 4}),
        (array, {"member_axis": 0, "class_axis": 1.5}),
        (list(array), {"class_axis": 3}),
        (list(array), {"class_axis": -4}),
    ]:
        with pytest.raises(REFUSED, match="class_axis" if side is ff else None):
            side.mean(given, **axes)


@on_both_sides
def test_binary_members_that_do_not_fit_together(side):
    for shapes in [[(4,), (5,)], [(4,), (1,)], [(4, 2), (4, 3)], [(4,), (4, 3)], [(2,), (1, 2)]]:
        with pytest.raises(REFUSED):
            side.mean([np.full(shape, 0.5) for shape in shapes], input="binary")
    with pytest.raises(REFUSED):
        side.mean([np.full((2, 3, 4), 0.5)] * 2, input="binary", class_axis=1)


@on_both_sides
def test_the_softmax_of_one_column_is_refused(side):
    # It would be 1 whatever the margin.
    with pytest.raises(ValueError, match="binary_logits"):
        side.mean([np.array([[-3.0], [2.0]])] * 2, input="logits")


def test_an_out_of_the_wrong_form_is_refused():
    planes = list(np.zeros((3, 2, 4, 5, 5), np.float32))
    for out in (
        np.empty((2, 5, 5, 4), np.float32),
        np.empty((2, 4, 5, 5)),
        np.empty((2, 4, 5, 5), np.float16),
        planes[1],
    ):
        with pytest.raises(REFUSED, match="out"):
            ff.mean(planes, input="logits", class_axis=1, out=out)
    table = np.full((6, 3), 0.5)
    for out in (np.empty((6, 2)), np.empty((6, 1)), table[:, 0], table.ravel()[-6:]):
        with pytest.raises(REFUSED, match="out"):
            ff.mean(table, input="binary", out=out)


@pytest.mark.parametrize("make", [ff.FixedRule, ff.LogPool])
def test_binary_columns_that_name_the_classes_the_other_way_round(make):
    pd = pytest.importorskip("pandas")
    spam = np.array([0.9, 0.2, 0.7, 0.4])
    frame, y = pd.DataFrame({"ham": 1 - spam, "spam": spam}), ["spam", "ham"] * 2
    model = make(input="binary").fit([frame, frame], y)
    for turned in frame[["spam", "ham"]], frame["ham"]:
        with pytest.raises(ValueError, match="give 'ham' as the positive class"):
            model.predict([turned, turned])
        with pytest.raises(ValueError, match=r"classes=\['spam', 'ham'\]"):
            make(input="binary").fit([turned, turned], y)
        assert list(make(input="binary").fit([turned] * 2, y, classes=["spam", "ham"]).predict([turned] * 2)) == y
    # A member's name, or a column's number, says nothing of the class.
    assert list(model.fit(table := pd.DataFrame({"ham": spam, "eggs": spam}), y).predict(table)) == y
    numbered = [pd.DataFrame(frame.to_numpy()), pd.Series(spam, name=1)]
    assert model.fit(numbered, [2, 1] * 2).predict(numbered).tolist() == [2, 1] * 2
