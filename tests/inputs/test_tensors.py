"""Plain CPU tensors go through the kernels, in place, and come back as tensors."""

import subprocess
import sys

import numpy as np
import pytest
from form_cases import STORAGE, ordinary_values
from ml_dtypes import bfloat16
from rule_accuracy import assert_same_bits

import fastfusion as ff


@pytest.fixture(params=["torch", "jax"])
def tensor(request):
    """Makes a library's array from NumPy's."""
    library = pytest.importorskip(request.param)
    if request.param == "jax":
        return library.numpy.asarray

    def from_numpy(array):
        is_bfloat = array.dtype == bfloat16
        return (
            library.from_numpy(array.view(np.int16)).view(library.bfloat16) if is_bfloat else library.from_numpy(array)
        )

    return from_numpy


@pytest.mark.parametrize("storage", [storage for storage in STORAGE if storage is not np.float64])
@pytest.mark.parametrize("input", ["probabilities", "logits", "binary"])
def test_tensors_give_the_bits_of_arrays(tensor, input, storage):
    values, y = ordinary_values(input, 20, 3, 4, storage)
    right, members = ff.median(values, input=input), [tensor(values[:, i]) for i in range(3)]
    forms = [tensor(values), members, dict(zip("abc", members, strict=True)), [values[:, 0], *members[1:]]]
    model = ff.WeightedAverage(input=input).fit(forms[2], tensor(y))
    scorer, proba = model.scorer(), ff.WeightedAverage(input=input).fit(values, y).predict_proba(values)
    for given in forms * 2:
        fused = ff.median(given, input=input)
        assert type(fused) is type(scorer(given)) is type(model.predict(given)) is type(members[0])
        assert_same_bits(np.asarray(fused), right, type(given))
        assert_same_bits(np.asarray(scorer(given)), proba, type(given))
    rows = tensor(values[0]) if input == "binary" else [tensor(row) for row in values[0]]
    for request in [tensor(values[0]), rows] * 2:
        assert_same_bits(np.asarray(scorer(request)), proba[0], "one request")


def test_a_gradient_that_is_switched_off_leaves_the_work_to_the_kernels():
    torch = pytest.importorskip("torch")
    logits, y = ordinary_values("logits", 20, 3, 4, np.float32)
    learned = torch.nn.Parameter(torch.from_numpy(logits))
    with torch.no_grad():
        assert_same_bits(ff.mean(learned, input="logits").numpy(), ff.mean(logits, input="logits"), "no_grad")
    assert ff.mean(learned, input="logits").requires_grad
    fits = [ff.WeightedAverage(input="logits").fit(given, y) for given in (learned, logits)]
    assert_same_bits(fits[0].weights_, fits[1].weights_, "a fit")


def test_parameters_may_be_tensors(tensor):
    logits, numbers = ordinary_values("logits", 20, 3, 4)[0], np.array([0.5, 1, 2], np.float32)
    right = ff.weighted_average(logits, numbers, input="logits", temperature=numbers)
    for given in (tensor(numbers), tensor(numbers.astype(bfloat16))):
        assert_same_bits(ff.weighted_average(logits, given, input="logits", temperature=given), right, given.dtype)


def test_out_may_be_a_tensor(tensor):
    planes, memory = (
        list(np.random.default_rng(0).standard_normal((3, 2, 4, 5, 6), np.float32)),
        np.zeros((2, 4, 5, 6), "f4"),
    )
    out, keywords = tensor(memory), {"input": "logits", "class_axis": 1}
    if not np.asarray(out).flags.writeable:
        with pytest.raises((ValueError, TypeError), match="out"):
            ff.mean(planes, out=out, **keywords)
        return
    for side in (ff, ff, ff.reference):
        memory[...] = 0
        assert np.shares_memory(side.mean(planes, out=out, **keywords), memory)
        assert_same_bits(memory, side.mean(planes, **keywords), "out")
    for wrong in (tensor(memory.astype(bfloat16)), tensor(planes[0])):
        with pytest.raises((ValueError, TypeError), match="out"):
            ff.mean(planes, out=wrong, **keywords)


def test_the_converters_take_half_precision(tensor):
    logits = ordinary_values("logits", 20, 3, 4, bfloat16)[0]
    for convert in ff.convert.softmax, ff.convert.sigmoid:
        assert_same_bits(np.asarray(convert(tensor(logits))), convert(logits.astype(np.float32)), convert)


@pytest.mark.slow
def test_no_tensor_library_is_imported():
    code = (
        "import sys, numpy, fastfusion; fastfusion.mean([numpy.ones((2, 3), 'float16')], input='logits');"
        "fastfusion.Calibrated, fastfusion.uncertainty;"
        "sys.exit(bool({'torch', 'jax', 'cupy', 'spox', 'ml_dtypes'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
