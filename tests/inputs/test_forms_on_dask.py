"""Dask arrays take every form lazily, with the same bits."""

import dask.array as da
import numpy as np
import pytest
from form_cases import HALVES, INPUTS, LOGITS, ordinary_values, usual_layouts
from numpy.testing import assert_allclose, assert_array_equal
from rule_accuracy import assert_same_bits

import fastfusion as ff

IMAGE = (2, 4, 6)
pytestmark = pytest.mark.filterwarnings("ignore:.*rows do not sum to 1")


def lazy(given):
    """Chunks that cut through members and classes too."""
    if isinstance(given, list):
        return list(map(lazy, given))
    return da.from_array(given, chunks=[max(size * 2 // 3, 1) for size in given.shape])


def assert_lazily(found, right, context):
    assert isinstance(found, da.Array) and (found.shape, found.dtype) == (right.shape, right.dtype), context
    assert_same_bits(found.compute(scheduler="sync"), right, context)


@pytest.mark.parametrize("storage", [np.float64, *HALVES])
@pytest.mark.parametrize("input", INPUTS)
def test_functions(input, storage):
    keywords = {"input": input, "temperature": [1, 2, 3]} if input in LOGITS else {"input": input}
    for layout, given, axes, _ in usual_layouts(ordinary_values(input, 48, 3, 4, storage)[0], IMAGE):
        assert_lazily(ff.median(lazy(given), **axes, **keywords), ff.median(given, **axes, **keywords), layout)


@pytest.mark.slow
@pytest.mark.parametrize("input", ["logits", "binary"])
def test_models(input):
    values, y = ordinary_values(input, 48, 3, 4, np.float64)
    for layout, given, axes, _ in usual_layouts(values, IMAGE):
        labels = y.reshape(IMAGE) if layout == "planes" else y
        labels = np.where(np.arange(48).reshape(labels.shape) % 5, labels, 255)
        model = ff.DempsterShafer(input=input, **axes).fit(given, labels, ignore_label=255)
        on_dask = ff.DempsterShafer(input=input, **axes).fit(lazy(given), lazy(labels), ignore_label=255)
        assert_allclose(on_dask.templates_, model.templates_)
        for method in (model.predict_proba, model.predict_log_proba, model.predict):
            assert_lazily(method(lazy(given)), method(given), layout)
        for found, right in zip(model.predict_top_k(lazy(given), 2), model.predict_top_k(given, 2), strict=True):
            assert_array_equal(found.compute(), right)
        score = model.score(given, labels, ignore_label=255)
        assert model.score(lazy(given), labels, ignore_label=255) == pytest.approx(score)


def test_members_by_name_and_of_mixed_columns():
    scores = ordinary_values("binary", 48, 2, 2)[0]
    members = {"a": scores[:, 0], "b": np.stack([1 - scores[:, 1], scores[:, 1]], 1) / 2, "c": None}
    on_dask = {name: None if member is None else lazy(member) for name, member in members.items()}
    keywords = {"weights": {"c": 1, "b": 3, "a": 1}, "input": "binary", "nan_policy": "omit", "normalize": True}
    assert_lazily(ff.weighted_average(on_dask, **keywords), ff.weighted_average(members, **keywords), "dict")


@pytest.mark.parametrize("input", ["logits", "binary"])
def test_a_bad_value_is_named_by_its_place_in_the_whole(input):
    values = ordinary_values(input, 48, 3, 4)[0]
    values[47, 2] = np.nan
    for layout, given, axes, _ in usual_layouts(values, IMAGE):
        with pytest.raises(ValueError) as caught:
            ff.mean(lazy(given), input=input, **axes).compute()
        assert (caught.value.sample, caught.value.member) == ((1, 3, 5) if layout == "planes" else 47, 2)
