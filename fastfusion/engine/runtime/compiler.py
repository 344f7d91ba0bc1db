"""Compiling kernels on first use, with one signature each and one set of flags."""

from __future__ import annotations

import functools
import inspect
import os
import sys
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from types import FunctionType
from typing import Generic, NamedTuple, TypeVar

import llvmlite
import numba
import numpy as np
from numba import njit, types

from fastfusion.engine import numba_internals as internals
from fastfusion.engine.runtime import cache
from fastfusion.engine.runtime.notice import waiting_for_the_compiler
from fastfusion.engine.runtime.versions import digest, files_digest, reach_digest
from fastfusion.engine.simd.lanes import Inline, Lanes
from fastfusion.engine.simd.memory import LanesPointer

JIT_DISABLED = bool(numba.config.DISABLE_JIT)

# fastmath would delete the NaN checks, and Python's error model would branch on every division.
_FLAGS = {"fastmath": False, "error_model": "numpy", "boundscheck": False, "no_cfunc_wrapper": True}
_FLAGS["no_rewrites"] = True  # They serve arrays, which kernels do not use, and would slow the compiler.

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
    return internals.Piece(function, forceinline=True, **_FLAGS, **internals.ONLY_BY_POINTER)


def pasted(function: Callable) -> Inline:
    """For a piece with one caller: Numba pastes it in, which spares generating its code twice."""
    return internals.Piece(function, inline="always", **_FLAGS)


class Compiled(Generic[Handle]):
    """A function that is loaded from the cache, or else compiled, when one of its variants is first asked for."""

    _export: Callable
    _restore: Callable
    _flags: dict[str, bool]
    _arguments: Callable = tuple

    def __init__(self, function: Callable[..., int], name: str | None = None) -> None:
        self._function, self.module = function, function.__module__
        self.name = f"{self.module.rpartition('.')[2]}.{name or function.__name__}"
        self._files = files_digest(Path(inspect.unwrap(function).__globals__["__file__"]))
        self._loaded: dict[str, tuple[Handle, object]] = {}  # each handle, and what keeps it valid
        DECLARED[self.name] = self

    @functools.cached_property
    def _sources(self) -> str:
        return digest(self._files, _FLAGS, reach_digest(self._function, self._arguments))

    def _key(self, variant: str) -> cache.Key:
        return f"{self.name}.{variant}", self._sources, _platform()

    def _argument_types(self, variant: str) -> tuple:
        raise NotImplementedError

    def handle(self, variant: str) -> Handle:
        if variant not in self._loaded:
            with internals.compiler_lock:
                if variant not in self._loaded:
                    self._loaded[variant] = self._load_or_compile(variant)
            cache.report_if_unwritable()
        return self._loaded[variant][0]

    def _load_or_compile(self, variant: str) -> tuple:
        key = self._key(variant)
        saved = cache.load(*key)
        if saved is not None:
            return self._restore(saved)
        with waiting_for_the_compiler():
            collect = ask_helpers.get()
            saved = collect(key) if collect else None
            if saved is not None:
                return self._restore(saved)
            ready, saved = self.compile(variant)
        cache.save(*key, saved)
        return ready

    def compile(self, variant: str) -> tuple[tuple, internals.Saved]:
        """The code, ready for this process and in the form that is saved."""
        original = self._function
        copy = FunctionType(original.__code__, original.__globals__, closure=original.__closure__)
        # Code from several processes meets in one linker, so no two variants may share a symbol.
        copy.__qualname__ = f"{original.__name__}_{digest(*self._key(variant))}"
        signature = types.int64(*self._argument_types(variant))
        (result,) = njit(signature, **_FLAGS, **self._flags)(copy).overloads.values()
        return self._export(result)


class Variant(NamedTuple):
    """One thing to compile."""

    compiled: Compiled
    name: str

    @property
    def key(self) -> cache.Key:
        return self.compiled._key(self.name)

    def is_at_hand(self) -> bool:
        return self.name in self.compiled._loaded or cache.load(*self.key) is not None


DECLARED: weakref.WeakValueDictionary[str, Compiled] = weakref.WeakValueDictionary()
# `helpers.py` sets this while other processes are compiling. It gives their code, or None if there is none to wait for.
ask_helpers: ContextVar[Callable[[cache.Key], internals.Saved | None] | None] = ContextVar("helpers", default=None)
_noted: ContextVar[list[Variant] | None] = ContextVar("noted", default=None)


def kernels_wanted_by(lay_out: Callable[..., object], *arguments: object) -> list[Variant]:
    """The kernels whose addresses `lay_out` asks for. It is given 0 for each, so what it builds must never be run."""
    noted: list[Variant] = []
    token = _noted.set(noted)
    try:
        lay_out(*arguments)
    finally:
        _noted.reset(token)
    return noted


class Kernel(Compiled[int]):
    """A function that compiled code calls through a pointer. It exists once per precision."""

    _export, _restore = staticmethod(internals.export_kernel), staticmethod(internals.restore_kernel)
    _flags = internals.ONLY_BY_POINTER

    def __init__(
        self, function: Callable[..., int], arguments: Callable[[LanesPointer], tuple], name: str | None = None
    ) -> None:
        super().__init__(function, name)
        self._arguments = arguments

    def _argument_types(self, variant: str) -> tuple:
        return self._arguments(lanes_pointer(np.dtype(variant)))

    def variant(self, dtype: np.dtype) -> Variant:
        return Variant(self, "float32" if dtype.itemsize == 4 else "float64")

    def address(self, dtype: np.dtype) -> int:
        noted = _noted.get()
        if noted is None:
            return self.handle("float32" if dtype.itemsize == 4 else "float64")
        noted.append(self.variant(dtype))
        return 0


class Entry(Compiled[Callable[..., int]]):
    """A function of integers that Python calls, without the cost of Numba's dispatch on types."""

    _export = staticmethod(internals.export_entry)

    def __init__(self, function: Callable[..., int], **flags: bool) -> None:
        super().__init__(function)
        self._flags = flags if "parallel" in flags else {**flags, **internals.NO_RUNTIME}
        self.variant = Variant(self, "_".join(sorted(self._flags)).strip("_"))
        self._restore = functools.partial(internals.restore_entry, is_parallel="parallel" in flags)

    def _argument_types(self, variant: str) -> tuple:
        return (types.int64,) * self._function.__code__.co_argcount

    def function(self) -> Callable[..., int]:
        return self.handle(self.variant.name)
