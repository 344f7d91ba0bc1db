"""Telling which library an array belongs to, and whether the kernels could read it without losing anything."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import TypeVar, cast

import numpy as np

from fastfusion.tensors.by_member import Array
from fastfusion.tensors.operations import Operations

_Function = TypeVar("_Function", bound=Callable[..., object])

_ARRAY_TYPES = {"torch": "Tensor", "jax": "Array", "cupy": "ndarray"}
_tests_by_type: dict[type, Callable[[Array], bool]] = {}


def tensor_library(value: object) -> str | None:
    """The name of the library, for an array of PyTorch, JAX or CuPy. A library that is not loaded is not imported."""
    for name, array_type in _ARRAY_TYPES.items():
        if isinstance(value, getattr(sys.modules.get(name), array_type, ())):
            return name
    return None


def _support_for(library: str) -> ModuleType:
    """Each such module has `needs_formula(array)` and `operations_for(arrays, is_single)`."""
    return importlib.import_module(f"fastfusion.tensors.{library}_operations")


def needs_formula(value: object) -> bool:
    """Whether this is an array that carries a gradient, is being traced, or lies on another device than the CPU."""
    test = _tests_by_type.get(type(value))
    if test is None:
        library = tensor_library(value)
        test = _tests_by_type[type(value)] = _support_for(library).needs_formula if library else lambda _: False
    return test(value)


def is_compiling() -> bool:
    """Whether `torch.compile` is reading the caller's code. Then go on with `outside_compiler`."""
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def outside_compiler(function: _Function) -> _Function:
    """The function, run as it is between two compiled graphs. The compiler would misread our use of NumPy."""
    torch = sys.modules["torch"]
    torch._dynamo.graph_break(msg="of fastfusion, only the module from model.to_torch() compiles into one graph")
    return torch.compiler.disable(function)


def not_compiled(function: _Function) -> _Function:
    """A decorator that does the two steps above, for an entry point that can spare a tenth of a microsecond."""

    @functools.wraps(function)
    def entry(*arguments: object, **keywords: object) -> object:
        return (outside_compiler(function) if is_compiling() else function)(*arguments, **keywords)

    return cast(_Function, entry)


def tensors_in(value: object) -> list[Array]:
    """The value if it is a tensor, or the tensors in a list or a dict."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [entry for entry in value if type(entry) is not float and tensor_library(entry)]
    return [value] if tensor_library(value) else []


def operations_for(tensors: Sequence[Array], is_single: bool) -> Operations:
    """Those of the library that the tensors share, on the first one's device."""
    libraries = sorted({str(tensor_library(tensor)) for tensor in tensors})
    if len(libraries) > 1:
        raise TypeError(f"arrays of {' and '.join(libraries)} cannot meet in one call; convert them to one library")
    return _support_for(libraries[0]).operations_for(tensors, is_single)


def is_narrow(array: Array) -> bool:
    """Whether the array holds floats of 32 bits or fewer, which are fused in float32."""
    name = str(array.dtype)
    if "complex" in name:
        raise TypeError(f"profiles must be real numbers, but the dtype is {array.dtype}; convert it to float")
    return "float" in name and array.dtype.itemsize <= 4


def to_host(tensor: Array) -> np.ndarray | None:
    """A tensor's values, or None if it is being traced and has none."""
    xp = operations_for([tensor], is_single=False)
    return xp.to_host(tensor) if xp.can_read(tensor) else None
