import decimal
import os
import subprocess
import sys

import numpy as np
import pytest

import fastfusion as ff

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

DTYPES = ("float32", "float64")
INPUTS = ("probabilities", "logits", "multilabel_logits", "binary", "binary_logits")
BOUND = {"float32": 2e-5, "float64": 1e-11}


def made(meaning, shape, dtype="float64"):
    """Members of many confidences, with exact zeros and ones."""
    rng = np.random.default_rng(0)
    shape = shape[:-1] if meaning.startswith("binary") else shape
    logits = rng.normal(size=shape) * rng.choice([0.1, 2, 20], (shape[0], *[1] * (len(shape) - 1)))
    logits[::3, 0] += np.where(np.arange(shape[-1]) == 0, -np.inf, 0) if len(shape) > 2 else -np.inf
    if meaning == "probabilities":
        return ff.reference.softmax(logits).astype(dtype)
    return (1 / (1 + np.exp(-logits)) if meaning == "binary" else logits).astype(dtype)


def check(profiles, **keywords):
    found, expected = ff.uncertainty(profiles, **keywords), ff.reference.uncertainty(profiles, **keywords)
    for own, twin in zip(found, expected, strict=True):
        assert (own.shape, own.dtype) == (twin.shape, twin.dtype)
        np.testing.assert_allclose(own, twin, rtol=BOUND[own.dtype.name], atol=np.finfo(own.dtype).eps * 20)
    assert not (found.epistemic < 0).any() and not (found.aleatoric < 0).any()
    return found


def exactly(rows, are_logits=False):
    with decimal.localcontext(decimal.Context(prec=60)):
        d = np.vectorize(decimal.Decimal)(np.asarray(rows, np.float64))
        d = np.exp(d) / np.exp(d).sum(axis=1, keepdims=True) if are_logits else d
        total, *own = (-sum(p * p.ln() for p in row) for row in (d.sum(axis=0) / len(d), *d))
        return np.array([total, sum(own) / len(d), total - sum(own) / len(d)], np.float64)


@pytest.mark.parametrize("function", [ff.uncertainty, ff.reference.uncertainty])
def test_the_worked_example(function):
    found = function([[0.9, 0.1], [0.1, 0.9]])
    assert found._fields == ("total", "aleatoric", "epistemic")
    assert found == pytest.approx((0.693147, 0.325083, 0.368064), abs=1e-6)
    assert function([[1, 0], [0, 1]], [3, 1]) == pytest.approx((0.562335, 0, 0.562335), abs=1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("meaning", INPUTS)
@pytest.mark.parametrize("shape", [(101, 7, 10), (40, 1, 2), (37, 4, 3), (19, 3, 70)])
def test_it_agrees_with_its_twin_and_has_the_same_bits_alone(shape, meaning, dtype):
    profiles, members = made(meaning, shape, dtype), np.arange(shape[1])
    found = check(profiles, input=meaning)
    np.testing.assert_array_equal(ff.uncertainty(profiles[7], input=meaning), [part[7] for part in found])

    is_absent = np.random.default_rng(1).random(shape[:2]) < 0.5
    (profiles[..., -1] if profiles.ndim == 3 else profiles)[is_absent] = np.nan
    tempered = {"temperature": 0.5 + members} if meaning.endswith("logits") else {}
    found = check(profiles, weights=(members + 1) % 3, input=meaning, nan_policy="omit", **tempered)
    np.testing.assert_array_equal(np.isnan(found.total).reshape(shape[0], -1)[:, 0], is_absent.all(axis=1))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("spread", [0.3, 1e-2, 1e-5])
def test_a_small_disagreement_keeps_its_digits(spread, dtype):
    rng = np.random.default_rng(2)
    rows = ff.reference.softmax(3 * rng.normal(size=10) + spread * rng.normal(size=(7, 10))).astype(dtype)
    np.testing.assert_allclose(ff.uncertainty(rows), exactly(rows), rtol=BOUND[dtype])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("gap", [8, 17, 40])
def test_confident_logits_keep_their_digits(gap, dtype):
    logits = np.array([[0, gap], [0, gap + 1], [0, gap + 3]], dtype)
    expected = exactly(logits, are_logits=True)
    np.testing.assert_allclose(ff.uncertainty(logits, input="logits"), expected, rtol=BOUND[dtype])
    both_ways = ff.uncertainty(logits[:, 1:] * np.array([1, -1], dtype), input="multilabel_logits")
    np.testing.assert_allclose(np.transpose(both_ways), [expected] * 2, rtol=BOUND[dtype])


@pytest.mark.parametrize("meaning", INPUTS)
def test_equal_members_have_no_epistemic_part(meaning):
    found = ff.uncertainty(made(meaning, (500, 1, 10), "float32").repeat(7, axis=1), np.arange(7) / 3, input=meaning)
    assert found.epistemic.max() < np.finfo("float32").smallest_normal


@pytest.mark.slow
@pytest.mark.parametrize("meaning", ["logits", "multilabel_logits"])
@pytest.mark.parametrize("classes", [3, 5])
def test_images_in_memory_and_in_dask(meaning, classes):
    da = pytest.importorskip("dask.array")
    images = list(np.random.default_rng(3).normal(size=(4, 2, classes, 6, 7)).astype("float16"))
    found = check(images, input=meaning, class_axis=1)
    assert found.total.shape == ((2, 6, 7) if meaning == "logits" else (2, classes, 6, 7))
    np.testing.assert_array_equal(ff.uncertainty(np.stack(images), input=meaning, member_axis=0, class_axis=2), found)
    lazy = ff.uncertainty([da.from_array(image, 2) for image in images], input=meaning, class_axis=1)
    assert isinstance(lazy.total, da.Array)
    np.testing.assert_array_equal([part.compute() for part in lazy], found)


def test_frames_are_aligned_and_give_series():
    pd = pytest.importorskip("pandas")
    profiles = made("probabilities", (5, 2, 3))
    first, second = (pd.DataFrame(profiles[:, i], list("vwxyz"), list("abc")) for i in range(2))
    found = ff.uncertainty({"one": first, "two": second.iloc[::-1, ::-1]}, {"two": 1, "one": 3})
    assert list(found.epistemic.index) == list("vwxyz")
    np.testing.assert_array_equal(found, ff.uncertainty(profiles, [3, 1]))
    assert list(ff.uncertainty(first, input="binary").total.index) == list("vwxyz")
    assert list(ff.uncertainty([first, -second], input="multilabel_logits").total.columns) == list("abc")


def test_multi_label_probabilities_draw_a_warning_whose_advice_works():
    margins = made("multilabel_logits", (30, 4, 6))
    scores = 1 / (1 + np.exp(-margins))
    with pytest.warns(UserWarning, match='input="multilabel"'):
        ff.uncertainty(scores)
    per_label = ff.uncertainty(scores, input="multilabel")
    np.testing.assert_allclose(per_label, ff.uncertainty(margins, input="multilabel_logits"), atol=1e-12)


@pytest.mark.parametrize(
    ("profiles", "keywords", "message"),
    [
        ([[0.5, np.nan]], {}, "omit"),
        ([[2.0, -1.0]], {}, "logits"),
        ([[0.5], [0.2]], {}, "binary"),
        ([[0.5, 0.5]], {"weights": [-1]}, "negative"),
        ([[0.5, 0.5]], {"temperature": 2}, "logits"),
    ],
)
def test_a_refusal_names_the_mend(profiles, keywords, message):
    with pytest.raises(ValueError, match=message):
        ff.uncertainty(profiles, **keywords)


@pytest.mark.slow
def test_it_runs_without_the_compiler():
    code = "import fastfusion as ff; print(*ff.uncertainty([[2, 0], [0, 2]], input='logits', temperature=2))"
    environment = {**os.environ, "NUMBA_DISABLE_JIT": "1"}
    printed = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    np.testing.assert_allclose(np.array(printed.stdout.split(), float), exactly([[1, 0], [0, 1]], are_logits=True))
