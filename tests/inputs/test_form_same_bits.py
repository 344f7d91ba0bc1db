"""A sample's result has the same bits in any layout, batch, or number of threads."""

import numpy as np
import pytest
from form_cases import (
    FAMILIES,
    INPUTS,
    STORAGE,
    awkward_values,
    example,
    is_binary,
    layouts,
    ordinary_values,
    usual_layouts,
    with_holes,
)
from rule_accuracy import assert_same_bits
from rule_variants import NAMES, normalize_choices

import fastfusion as ff

IMAGES = [(2, 3, 19), (1, 2, 3, 19), (38, 3, 1)]
SAMPLES = 114


def check_layouts(name, values, input, images=IMAGES, **keywords):
    L, c = values.shape[1], 2 if is_binary(input) else values.shape[2]
    rule = getattr(ff, name)
    keywords = {"input": input, "normalize": normalize_choices(name, c)[0], **example(name, L, c), **keywords}
    right = rule(values, member_axis=1, **keywords)
    for layout, given, axes, back in layouts(values, images):
        assert_same_bits(back(rule(given, **axes, **keywords)), right, f"{name}, {layout}, {values.shape}")


@pytest.mark.slow
@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("input", INPUTS)
def test_every_layout(input, storage):
    rng = np.random.default_rng(0)
    for L, c in [(3, 5), (7, 2), (2, 45)]:
        values = awkward_values(rng, input, SAMPLES, L, c, storage)
        for name in ("mean", "product"):
            check_layouts(name, values, input)
        check_layouts("median", with_holes(rng, values, input), input, nan_policy="omit", normalize=True)


@pytest.mark.parametrize("name", NAMES)
def test_every_rule_in_every_layout(name):
    rng = np.random.default_rng(1)
    for input, c in [("logits", 35), ("binary", 2)]:
        values = with_holes(rng, awkward_values(rng, input, SAMPLES, 3, c, np.float32), input)
        check_layouts(name, values, input, IMAGES[:1], nan_policy="omit", normalize=True)


@pytest.mark.parametrize("name", ["mean", "product"])
def test_long_rows_in_every_layout(name):
    values = awkward_values(np.random.default_rng(2), "logits", 18, 2, 5003, np.float32)
    check_layouts(name, values, "logits", [(1, 2, 9)], temperature=[0.7, 1.3])


@pytest.mark.parametrize("input", INPUTS)
@pytest.mark.parametrize("name", FAMILIES)
def test_alone_and_in_a_batch(name, input):
    rng, rule = np.random.default_rng(3), getattr(ff, name)
    for storage, L, c in [(np.float32, 4, 10), (np.float64, 3, 3), (np.float16, 2, 70)]:
        keywords = example(name, L, 2 if is_binary(input) else c) | {"input": input, "nan_policy": "omit"}
        keywords["normalize"] = True
        values = with_holes(rng, awkward_values(rng, input, 150, L, c, storage), input)
        right = rule(values, **keywords)
        for k in range(16):
            assert_same_bits(rule(values[k], **keywords), right[k], f"sample {k}")
        planar = np.asfortranarray(values)
        for n in (0, 1, 2, 7, 8, 9, 15, 16, 17, 31, 33, 63, 65, 129):
            for form in (values[5 : 5 + n], planar[5 : 5 + n], list(values[5 : 5 + n].swapaxes(0, 1))):
                assert_same_bits(rule(form, **keywords), right[5 : 5 + n], f"{n} samples")


@pytest.mark.parametrize("input", INPUTS)
def test_any_number_of_threads(input):
    few = ordinary_values(input, 1001, 3, 4, np.float16)[0]
    values, image = np.concatenate([few] * 300), (3, 100, 1001)
    for name in ("median", "product"):
        rule, keywords = getattr(ff, name), {"input": input, "normalize": True}
        right = np.concatenate([rule(few, **keywords)] * 300)
        for layout, given, axes, back in usual_layouts(values, image):
            for threads in (1, 2):
                assert_same_bits(back(rule(given, threads=threads, **axes, **keywords)), right, layout)


@pytest.mark.parametrize("input", INPUTS)
def test_out_in_any_layout(input):
    values = ordinary_values(input, SAMPLES, 3, 4)[0]
    for layout, given, axes, _ in layouts(values, IMAGES):
        right = np.asarray(ff.mean(given, input=input, **axes))
        wide = np.full((*right.shape, 2), -1, right.dtype)
        for out in (np.empty_like(right, order="C"), np.empty_like(right, order="F"), wide[..., 0], wide[::-1, ..., 0]):
            out[...] = -1
            ff.mean(given, input=input, out=out, **axes)
            assert_same_bits(out, right, layout)
        assert (wide[..., 1] == -1).all()


def test_planes_come_back_as_planes():
    planes = list(np.random.default_rng(4).standard_normal((3, 2, 4, 5, 6), np.float32))
    fused = ff.mean(planes, input="logits", class_axis=1)
    assert fused.shape == (2, 4, 5, 6) and fused.flags.c_contiguous


@pytest.mark.parametrize("side", [ff, ff.reference], ids=["kernel", "reference"])
def test_every_pair_of_axes(side):
    logits = np.random.default_rng(5).standard_normal((2, 3, 4, 5))
    for member_axis, class_axis in np.argwhere(~np.eye(4, dtype=bool)).tolist():
        powers = np.exp(logits)
        right = (powers / powers.sum(class_axis, keepdims=True)).mean(member_axis)
        for shift in (0, -4):
            fused = side.mean(logits, input="logits", member_axis=member_axis + shift, class_axis=class_axis + shift)
            np.testing.assert_allclose(fused, right, rtol=1e-12)


def test_calls_that_differ_in_one_keyword_are_not_mixed_up():
    values = np.random.default_rng(6).uniform(0.1, 0.9, (3, 3, 3)).astype(np.float32)
    cases = [{"input": input} for input in INPUTS] + [{"member_axis": 1, "class_axis": axis} for axis in (0, 2)]
    cases += [{"input": "logits", "temperature": T} for T in (2, 3, [1, 2, 3], [3, 2, 1])]
    for keywords in cases * 3:
        for given in (values, values.astype(np.float16), values.T):
            np.testing.assert_allclose(ff.mean(given, **keywords), ff.reference.mean(given, **keywords), rtol=2e-5)
