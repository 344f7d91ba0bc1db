"""Tensors are read in place and written to, through a stand-in and through the libraries that are installed."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from form_cases import STORAGE, ordinary_values
from ml_dtypes import bfloat16
from rule_accuracy import assert_same_bits

import fastfusion as ff


class Tensor:
    """As much of a PyTorch tensor as is used. NumPy may see none that is bfloat16 or has a gradient."""

    __module__ = "torch"

    def __init__(self, array, requires_grad=False):
        self._array, self.requires_grad, self.shape, self.ndim = array, requires_grad, array.shape, array.ndim
        self.dtype = f"torch.{array.dtype.name}"

    def numpy(self):
        if self.requires_grad:
            raise RuntimeError("it requires grad")
        if self._array.dtype == bfloat16:
            raise TypeError("unsupported BFloat16")
        return self._array.view()

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.numpy(), dtype)

    def detach(self):
        return Tensor(self._array)

    def view(self, dtype):
        return Tensor(self._array.view(dtype))

    def requires_grad_(self):
        return Tensor(self._array, True)


@pytest.fixture(params=["stand-in", "torch", "jax"])
def tensor(request, monkeypatch):
    """Makes a library's array from NumPy's."""
    if request.param == "stand-in":
        monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(int16=np.int16))
        return Tensor
    library = pytest.importorskip(request.param)
    if request.param == "jax":
        return library.numpy.asarray

    def from_numpy(array):
        is_bfloat = array.dtype == bfloat16
        return (
            library.from_numpy(array.view(np.int16)).view(library.bfloat16) if is_bfloat else library.from_numpy(array)
        )

    return from_numpy


@pytest.mark.parametrize("storage", [own for own in STORAGE if own is not np.float64])
@pytest.mark.parametrize("input", ["probabilities", "logits", "binary"])
def test_tensors_give_the_bits_of_arrays(tensor, input, storage):
    values, y = ordinary_values(input, 20, 3, 4, storage)
    right, members = ff.median(values, input=input), [tensor(values[:, i]) for i in range(3)]
    forms = [tensor(values), members, dict(zip("abc", members, strict=True)), [values[:, 0], *members[1:]]]
    if hasattr(members[0], "requires_grad_"):
        forms.append([tensor(values[:, i].copy()).requires_grad_() for i in range(3)])
    model = ff.WeightedAverage(input=input).fit(members, tensor(y))
    scorer, proba = model.scorer(), ff.WeightedAverage(input=input).fit(values, y).predict_proba(values)
    for given in forms * 2:
        fused = ff.median(given, input=input)
        assert type(fused) is np.ndarray
        assert_same_bits(fused, right, type(given))
        assert_same_bits(scorer(given), proba, type(given))
    rows = tensor(values[0]) if input == "binary" else [tensor(row) for row in values[0]]
    for request in [tensor(values[0]), rows] * 2:
        assert_same_bits(scorer(request), proba[0], "one request")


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
    assert_same_bits(ff.convert.softmax(tensor(logits)), ff.convert.softmax(logits.astype(np.float32)), "softmax")
    assert_same_bits(ff.convert.sigmoid(tensor(logits)), ff.convert.sigmoid(logits.astype(np.float32)), "sigmoid")


def test_no_tensor_library_is_imported():
    code = (
        "import sys, numpy, fastfusion; fastfusion.mean([numpy.ones((2, 3), 'float16')], input='logits');"
        "sys.exit(bool({'torch', 'jax', 'ml_dtypes'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
