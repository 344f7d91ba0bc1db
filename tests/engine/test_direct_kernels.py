"""A kernel that fuses straight from memory gives the bits that the driver's stages give, and hides no bad value."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastfusion as ff
from fastfusion.engine.program import Program
from fastfusion.execution.call import Call
from fastfusion.inputs.forms import Form
from fastfusion.rules import RULES

RNG = np.random.default_rng(0)
FORMS = {
    "stacked rows": lambda values: (values, {"member_axis": 1}),
    "listed rows": lambda values: ([member.copy() for member in values.swapaxes(0, 1)], {}),
    "planes": lambda values: (values.transpose(1, 2, 0).copy(), {"member_axis": 0, "class_axis": 1}),
}


def both_ways(monkeypatch, formula, given, form, output):
    """The result with the direct kernel, which must have been offered, and the result without it."""
    offered, choose = [], Program._direct
    with monkeypatch.context() as patch:
        patch.setattr(Program, "_direct", lambda *arguments: offered.append(choose(*arguments)) or offered[-1])
        direct = Call(formula, form, output)(given)
        assert any(offered)
        patch.setattr(Program, "_direct", lambda *_: None)
        return direct, Call(formula, form, output)(given)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", FORMS)
def test_folds(monkeypatch, layout, dtype):
    weighted = RULES["weighted_average"].formula(weights=[0.3, 0, 2])
    for samples, classes in (45, 32), (1100, 45):
        values = RNG.random((samples, 3, classes)).astype(dtype)
        values[-3, 0, -1], values[-2, 2, 0] = np.nan, 1 + 5e-7
        given, axes = FORMS[layout](values)
        for formula in weighted, RULES["minimum"].formula(), RULES["maximum"].formula():
            for output in "supports", "proba":
                form = Form("multilabel", omit=True, **axes)
                assert_array_equal(*both_ways(monkeypatch, formula, given, form, output))
        with pytest.raises(ff.BadValue, match=f"sample {samples - 3}, member 0"):
            ff.mean(given, **axes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", FORMS)
@pytest.mark.parametrize("classes", [2, 3, 4, 7, 10, 33])
def test_folds_of_short_rows_and_products(monkeypatch, layout, dtype, classes):
    """The first blocks are ordinary. A later one holds a value that the direct way must leave to the stages."""
    weights = [0.3, 0, 2, 1, 1]
    formulas = [RULES[name].formula(weights=weights) for name in ("weighted_average", "harmonic_mean")]
    for odd in 0.5, 1, 0, -0.0, 1 + 5e-7, np.finfo(dtype).smallest_subnormal:
        values = (RNG.random((1100, 5, classes)) ** 8).astype(dtype)
        values[1030, :, -1] = odd
        given, axes = FORMS[layout](values)
        for formula in *formulas, RULES["product"].formula():
            form = Form(sanity_check=False, **axes)
            assert_array_equal(*both_ways(monkeypatch, formula, given, form, "proba"))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", FORMS)
def test_no_place_in_a_tile_hides_a_bad_value(layout, dtype):
    all_bits_set = np.array(-1, f"i{np.dtype(dtype).itemsize}").view(dtype)
    for bad in all_bits_set, np.nan, np.inf, -1e-3, 1.001:
        for sample, member, column in zip(range(16, 37), itertools.cycle(range(3)), itertools.cycle(range(7))):
            values = np.full((128, 3, 7), 1 / 7, dtype)
            values[sample, member, column] = bad
            given, axes = FORMS[layout](values)
            with pytest.raises(ff.BadValue, match=f"sample {sample}, member {member}"):
                ff.minimum(given, **axes)


def test_a_float64_just_over_1_is_clipped():
    values = np.full((128, 3, 4), 0.25)
    values[5, 1, 2] = np.nextafter(1, 2)
    assert ff.maximum(values, member_axis=1)[5, 2] == 1


@pytest.mark.parametrize("layout", ["stacked rows", "listed rows"])
@pytest.mark.parametrize("odd", [0, -1e9, 1e30, -np.inf, np.inf, np.nan])
def test_products_of_logits(monkeypatch, layout, odd):
    for classes in 32, 45:
        logits = (5 * RNG.normal(size=(9, 3, classes))).astype(np.float32)
        logits[6, 1, -1] = logits[7, :, 0] = odd
        given, axes = FORMS[layout](logits)
        formulas = [
            RULES["product"].formula(priors=RNG.uniform(0.1, 1, classes)),
            RULES["geometric_mean"].formula()._replace(temperatures=[0.5, 1, 3]),
            RULES["log_pool"].formula(weights=[1, 0.7, -0.3], bias=RNG.normal(size=classes)),
        ]
        for formula in formulas:
            for output in "proba", "log_proba":
                assert_array_equal(*both_ways(monkeypatch, formula, given, Form("logits", omit=True, **axes), output))
