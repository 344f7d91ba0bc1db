"""Compiling kernels on first use, with one signature each and one set of flags."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite.binding import ffi
from numba import njit, types
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from fastfusion.engine.runtime import cache
from fastfusion.engine.simd.lanes import Lanes
from fastfusion.engine.simd.memory import LanesPointer

JIT_DISABLED = bool(numba.config.DISABLE_JIT)

# fastmath would delete the NaN checks, and Python's error model would branch on every division.
_FLAGS = {"fastmath": False, "error_model": "numpy", "boundscheck": False, "no_cfunc_wrapper": True}

# LLVM has a lock of its own, which is also taken when a compile's garbage is collected.
_LLVM_LOCK: Any = getattr(ffi.lib, "_lock", contextlib.nullcontext())


def _before_fork() -> None:
    """A child that is forked while another thread compiles would wait for these locks for ever."""
    global_compiler_lock.acquire()
    _LLVM_LOCK.__enter__()


def _after_fork() -> None:
    _LLVM_LOCK.__exit__(None, None, None)
    global_compiler_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


@functools.cache
def _processor() -> tuple[str, str, str]:
    return cpu_target.target_context.codegen().magic_tuple()


@functools.cache
def _platform() -> str:
    versions = numba.__version__, llvmlite.__version__, sys.implementation.cache_tag
    # A free-threaded Python has the same tag, but another object header.
    return cache.digest(_processor(), versions, object.__basicsize__, str(numba.config.OPT))


@functools.cache
def vector_bytes() -> int:
    """The size of one vector. Processors with 16-byte registers use two, which hides their latency."""
    return 64 if "+avx512f" in _processor()[2] else 32


def lane_count(dtype: np.dtype) -> int:
    return vector_bytes() // dtype.itemsize


def lanes_pointer(dtype: np.dtype) -> LanesPointer:
    return LanesPointer(Lanes(numba.from_dtype(dtype), lane_count(dtype)))


def inlined(function: Callable) -> Any:
    """A piece of a kernel, pasted in where it is called."""
    return njit(inline="always", **_FLAGS)(function)


class _Compiled:
    def __init__(self, function: Any, name: str | None = None) -> None:
        self._function = function
        self._name = f"{function.__module__.rpartition('.')[2]}.{name or function.__name__}"
        self._sources = cache.source_digest(Path(function.__globals__["__file__"]))

    def _key(self, variant: str) -> tuple[str, str, str]:
        return f"{self._name}.{variant}", self._sources, _platform()

    def is_saved(self, variant: str) -> bool:
        return cache.load(*self._key(variant)) is not None

    def _load_or_compile(self, variant: str, arguments: tuple, **flags: Any) -> Any:
        """Call with the compiler lock held."""
        key = self._key(variant)
        saved = cache.load(*key)
        if saved is not None:
            return self._restore(saved)
        original = self._function
        copy = FunctionType(original.__code__, original.__globals__, closure=original.__closure__)
        # Code from several processes meets in one linker, so no two variants may share a symbol.
        copy.__qualname__ = f"{original.__name__}_{cache.digest(*key)}"
        (result,) = njit(types.int64(*arguments), **_FLAGS, **flags)(copy).overloads.values()
        ready, saved = self._export(result)
        cache.save(*key, saved)
        return ready

    def _export(self, result: CompileResult) -> tuple[Any, Any]:
        raise NotImplementedError

    def _restore(self, saved: Any) -> Any:
        raise NotImplementedError


class Kernel(_Compiled):
    """A function that compiled code calls through a pointer. It exists once per precision."""

    def __init__(self, function: Any, arguments: Callable[[LanesPointer], tuple], name: str | None = None):
        super().__init__(function, name)
        self._arguments = arguments
        self._loaded: dict[np.dtype, tuple[int, Any]] = {}

    def address(self, dtype: np.dtype) -> int:
        if dtype not in self._loaded:
            with global_compiler_lock:
                if dtype not in self._loaded:
                    arguments = self._arguments(lanes_pointer(dtype))
                    flags = {"no_cpython_wrapper": True, "_nrt": False}
                    library, symbol = self._load_or_compile(dtype.name, arguments, **flags)
                    self._loaded[dtype] = library.get_pointer_to_function(symbol), library
        return self._loaded[dtype][0]

    def _export(self, result: CompileResult) -> tuple[Any, Any]:
        symbol = result.fndesc.llvm_func_name
        return (result.library, symbol), (result.library.serialize_using_object_code(), symbol)

    def _restore(self, saved: Any) -> Any:
        return cpu_target.target_context.codegen().unserialize_library(saved[0]), saved[1]


class Entry(_Compiled):
    """A function of integers that Python calls, without the cost of Numba's dispatch on types."""

    def __init__(self, function: Any, **flags: Any) -> None:
        super().__init__(function)
        self._flags = flags if flags.get("parallel") else {**flags, "_nrt": False}
        self.variant = "_".join(sorted(self._flags)).strip("_")
        self._loaded: CompileResult | None = None

    def function(self) -> Callable[..., int]:
        if self._loaded is None:
            with global_compiler_lock:
                if self._loaded is None:
                    arguments = (types.int64,) * self._function.__code__.co_argcount
                    self._loaded = self._load_or_compile(self.variant, arguments, **self._flags)
        return self._loaded.entry_point  # type: ignore[union-attr]

    def _export(self, result: CompileResult) -> tuple[Any, Any]:
        return result, result._reduce()

    def _restore(self, saved: Any) -> Any:
        if self._flags.get("parallel"):  # only this code needs Numba's runtime, which is slow to load
            from numba.core.runtime import rtsys

            rtsys.initialize(cpu_target.target_context)
        return CompileResult._rebuild(cpu_target.target_context, *saved)
