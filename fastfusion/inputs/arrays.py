"""Plain facts about arrays: their number type, and how to walk them."""

from __future__ import annotations

import functools
import itertools
import math
import sys
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

FLOAT32, FLOAT64, LABEL = np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.int64)
FLOAT16 = np.dtype(np.float16)
BFLOAT16 = np.dtype([("bfloat16", np.uint16)], align=True)  # NumPy has none, so this marks its bits
TENSOR_LIBRARIES = ("torch", "jax", "cupy")


@functools.lru_cache(maxsize=256)
def library_of_type(kind: type) -> str:
    found = {base.__module__.partition(".")[0] for base in kind.__mro__}
    if "jaxlib" in found:
        return "jax"
    return next((name for name in ("pandas", "polars", "pyarrow", "dask", *TENSOR_LIBRARIES) if name in found), "")


def library_of(value: object) -> str:
    """Which known package defines the value's class or one of its bases, if any does. Imports none."""
    return library_of_type(type(value))  # type: ignore[arg-type]


def entries_of(profiles: Any) -> Collection[Any]:
    """The members of a list or a dict. Anything else is one entry."""
    if isinstance(profiles, list | tuple):
        return profiles
    return profiles.values() if isinstance(profiles, Mapping) else [profiles]


def library_in(profiles: object) -> str:
    """The library of the array that a result should be: Dask if any member is lazy, or else a tensor's, or none."""
    if type(profiles) is np.ndarray:
        return ""
    found = set(map(library_of, entries_of(profiles)))
    return next((name for name in ("dask", *TENSOR_LIBRARIES) if name in found), "")


def is_tensor(value: object) -> bool:
    return library_of(value) in TENSOR_LIBRARIES


def is_bfloat16(dtype: np.dtype) -> bool:
    return dtype.kind == "V" and (dtype == BFLOAT16 or dtype.name == "bfloat16")


def tensor_array(tensor: Any) -> np.ndarray:
    """The values of a PyTorch, JAX or CuPy array: a view if it lies on the CPU, and otherwise a copy."""
    library = library_of_type(type(tensor))  # type: ignore[arg-type]
    if library != "torch":
        return tensor.get() if library == "cupy" else np.asarray(tensor)
    torch = sys.modules["torch"]
    if tensor.dtype is torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy(force=True).view(BFLOAT16)
    return tensor.numpy(force=True)


def refuse_gradients(value: object, mend: str) -> None:
    """For work that is done in NumPy, and would drop a gradient without a word."""
    for entry in entries_of(value):
        if library_of(entry) == "torch" and entry.requires_grad and sys.modules["torch"].is_grad_enabled():
            raise TypeError(f"this would drop the tensor's gradient; {mend}, or call detach() on the tensor")


def empty_for_jax(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """JAX takes over memory that starts on a 64-byte boundary, and copies any other."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)


def in_library(result: Any, library: str, are_labels: bool = False) -> Any:
    """A result, or a tuple of them, as tensors on the CPU. Labels that no tensor holds exactly stay as they are."""
    if library not in ("torch", "jax"):
        return result
    if type(result) is tuple:
        return tuple(in_library(part, library) for part in result)
    array = result if type(result) is np.ndarray else np.asarray(result)
    if array.dtype.kind not in "fiub":
        return result
    if library == "torch":
        return sys.modules["torch"].from_numpy(array)
    jax = sys.modules["jax"]
    if are_labels:  # By default JAX keeps only 32 bits.
        with np.errstate(all="ignore"):
            if not np.array_equal(array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False), array):
                return result
    return jax.device_put(array, jax.devices("cpu")[0])


def real_array(value: Any, what: str) -> np.ndarray:
    """`stored_array`, in a type that NumPy can compute with."""
    array = stored_array(value, what)
    return _widened(array) if array.dtype == BFLOAT16 else array


def _widened(bfloat16: np.ndarray) -> np.ndarray:
    return np.asarray(np.left_shift(bfloat16.view(np.uint16), 16, dtype=np.uint32)).view(FLOAT32)


def stored_array(value: Any, what: str) -> np.ndarray:
    """`value` as an array of real numbers, without a copy where it is one. A mask is kept."""
    if is_tensor(value):
        value = tensor_array(value)
    try:
        array = value if isinstance(value, np.ma.MaskedArray) else np.asarray(value)
        if array.dtype.kind == "O":
            array = array.astype(FLOAT64)
    except OverflowError:
        raise ValueError(f"{what} must be numbers that a float can hold, but one is too large") from None
    except ValueError as error:
        raise ValueError(f"{what} must be numbers in rows of equal length: {error}") from None
    except TypeError as error:
        raise TypeError(f"{what} must be an array of real numbers, not {type(value).__name__}: {error}") from None
    if is_bfloat16(array.dtype):
        is_plain = array.dtype.isnative and not isinstance(array, np.ma.MaskedArray)
        return array.view(BFLOAT16) if is_plain else array.astype(FLOAT32)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{what} must be real numbers, but the dtype is {array.dtype}; convert it to float")
    return array


def working_dtype(*dtypes: np.dtype) -> np.dtype:
    is_single = all((dtype.kind == "f" and dtype.itemsize <= 4) or is_bfloat16(dtype) for dtype in set(dtypes))
    return FLOAT32 if is_single else FLOAT64


def sample_step(array: np.ndarray, trailing: int, dtype: np.dtype) -> int | None:
    """Floats from one sample to the next, or None where a kernel cannot read the array as it lies.

    The last `trailing` axes belong to one sample.
    """
    if array.dtype != dtype or not array.flags.aligned or isinstance(array, np.ma.MaskedArray):
        return None
    if array.shape[-1] > 1 and array.strides[-1] != dtype.itemsize:
        return None
    axes = [axis for axis in zip(array.shape[:-trailing], array.strides, strict=False) if axis[0] != 1]
    if any(outer[1] != inner[0] * inner[1] for outer, inner in itertools.pairwise(axes)):
        return None
    return axes[-1][1] // dtype.itemsize if axes else 0


def block_indices(shape: tuple[int, ...], most: int) -> Iterator[tuple]:
    """Indices that cover `shape` in order, at most `most` entries at a time."""
    if not shape:
        yield ()
        return
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most)
    step = most // math.prod(shape[axis + 1 :])
    for outer in np.ndindex(*shape[:axis]):
        for start in range(0, shape[axis], step):
            yield *outer, slice(start, start + step)


def copy_into(target: np.ndarray, source: np.ndarray) -> None:
    """Masked values become NaN."""
    with np.errstate(over="ignore", under="ignore"):
        np.copyto(target, _widened(source) if source.dtype == BFLOAT16 else source, casting="unsafe")
    if isinstance(source, np.ma.MaskedArray):
        np.copyto(target, np.nan, where=np.ma.getmask(source))
