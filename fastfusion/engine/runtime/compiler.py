"""Compiling kernels on first use, with one signature each and one set of flags."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Generic, TypeVar

import llvmlite
import numba
import numpy as np
from numba import njit, types

from fastfusion.engine import numba_internals as internals
from fastfusion.engine.runtime import cache
from fastfusion.engine.runtime.versions import digest, files_digest, reach_digest
from fastfusion.engine.simd.lanes import Inline, Lanes
from fastfusion.engine.simd.memory import LanesPointer

JIT_DISABLED = bool(numba.config.DISABLE_JIT)

# fastmath would delete the NaN checks, and Python's error model would branch on every division.
_FLAGS = {"fastmath": False, "error_model": "numpy", "boundscheck": False, "no_cfunc_wrapper": True}

Handle = TypeVar("Handle")


@functools.cache
def _platform() -> str:
    versions = numba.__version__, llvmlite.__version__, sys.implementation.cache_tag
    # A free-threaded Python has the same tag, but another object header.
    return digest(internals.processor(), vector_bytes(), versions, object.__basicsize__, str(numba.config.OPT))


@functools.cache
def vector_bytes() -> int:
    """The size of one vector. Processors with 16-byte registers use two, which hides their latency.

    LLVM splits a vector that no register holds, so the tests can ask for the wide ones on any processor.
    """
    return 64 if "+avx512f" in internals.processor()[2] or os.environ.get("_FASTFUSION_WIDE_VECTORS") else 32


def lane_count(dtype: np.dtype) -> int:
    return vector_bytes() // dtype.itemsize


def lanes_pointer(dtype: np.dtype) -> LanesPointer:
    return LanesPointer(Lanes(numba.from_dtype(dtype), lane_count(dtype)))


def inlined(function: Callable) -> Inline:
    """A piece of a kernel. It is typed once, and LLVM pastes it in where it is called."""
    return njit(forceinline=True, **_FLAGS, **internals.ONLY_BY_POINTER)(function)


def pasted(function: Callable) -> Inline:
    """For a piece with one caller: Numba pastes it in, which spares generating its code twice."""
    return njit(inline="always", **_FLAGS)(function)


class _Compiled(Generic[Handle]):
    _export: Callable
    _restore: Callable
    _arguments: Callable = tuple

    def __init__(self, function: Callable[..., int], name: str | None = None) -> None:
        self._function = function
        self._name = f"{function.__module__.rpartition('.')[2]}.{name or function.__name__}"
        self._files = files_digest(Path(inspect.unwrap(function).__globals__["__file__"]))
        self._loaded: dict[str, tuple[Handle, object]] = {}  # each handle, and what keeps it valid

    @functools.cached_property
    def _sources(self) -> str:
        return digest(self._files, _FLAGS, reach_digest(self._function, self._arguments))

    def _key(self, variant: str) -> tuple[str, str, str]:
        return f"{self._name}.{variant}", self._sources, _platform()

    def _handle(self, variant: str, arguments: Callable[[], tuple], flags: dict[str, bool]) -> Handle:
        if variant not in self._loaded:
            with internals.compiler_lock:
                if variant not in self._loaded:
                    self._loaded[variant] = self._load_or_compile(self._key(variant), arguments(), flags)
        return self._loaded[variant][0]

    def _load_or_compile(self, key: tuple[str, str, str], arguments: tuple, flags: dict[str, bool]) -> tuple:
        saved = cache.load(*key)
        if saved is not None:
            return self._restore(saved)
        original = self._function
        copy = FunctionType(original.__code__, original.__globals__, closure=original.__closure__)
        # Code from several processes meets in one linker, so no two variants may share a symbol.
        copy.__qualname__ = f"{original.__name__}_{digest(*key)}"
        (result,) = njit(types.int64(*arguments), **_FLAGS, **flags)(copy).overloads.values()
        ready, saved = self._export(result)
        cache.save(*key, saved)
        return ready


class Kernel(_Compiled[int]):
    """A function that compiled code calls through a pointer. It exists once per precision."""

    _export, _restore = staticmethod(internals.export_kernel), staticmethod(internals.restore_kernel)

    def __init__(
        self, function: Callable[..., int], arguments: Callable[[LanesPointer], tuple], name: str | None = None
    ) -> None:
        super().__init__(function, name)
        self._arguments = arguments

    def address(self, dtype: np.dtype) -> int:
        variant = "float32" if dtype.itemsize == 4 else "float64"
        return self._handle(variant, lambda: self._arguments(lanes_pointer(dtype)), internals.ONLY_BY_POINTER)


class Entry(_Compiled[Callable[..., int]]):
    """A function of integers that Python calls, without the cost of Numba's dispatch on types."""

    _export = staticmethod(internals.export_entry)

    def __init__(self, function: Callable[..., int], **flags: bool) -> None:
        super().__init__(function)
        self._flags = flags if "parallel" in flags else {**flags, **internals.NO_RUNTIME}
        self._variant = "_".join(sorted(self._flags)).strip("_")
        self._restore = functools.partial(internals.restore_entry, is_parallel="parallel" in flags)

    def is_saved(self) -> bool:
        return cache.load(*self._key(self._variant)) is not None

    def function(self) -> Callable[..., int]:
        return self._handle(self._variant, lambda: (types.int64,) * self._function.__code__.co_argcount, self._flags)
