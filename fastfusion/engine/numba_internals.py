"""Every part of Numba and llvmlite that we use and that they do not promise to keep."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from typing import NoReturn, TypeAlias

import numba
from llvmlite import ir
from llvmlite.binding import ffi
from numba import types
from numba.extending import lower_builtin


def _unsupported(cause: Exception) -> ImportError:
    return ImportError(
        f"fastfusion does not support Numba {numba.__version__}, which has changed an internal part that it uses "
        f"({cause}); upgrade fastfusion, or install a Numba that it was tested with: pip install 'numba>=0.61,<0.69'"
    )


try:
    from numba.core.base import BaseContext as Target
    from numba.core.cgutils import alloca_once, alloca_once_value, for_range, get_or_insert_function, unpack_tuple
    from numba.core.codegen import CodeLibrary, JITCPUCodegen
    from numba.core.compiler import CompileResult
    from numba.core.compiler_lock import global_compiler_lock as compiler_lock
    from numba.core.datamodel import DataModelManager
    from numba.core.errors import TypingError
    from numba.core.registry import CPUDispatcher, cpu_target
    from numba.core.serialize import dumps
    from numba.core.typing import Context as Typing
    from numba.core.typing.templates import AbstractTemplate, Signature, infer_global
    from numba.np.numpy_support import as_dtype
    from numba.np.ufunc import parallel

    # The self-check: methods that would otherwise fail much later, in the middle of a compilation.
    for _owner, _names in (
        (CompileResult, "_reduce _rebuild"),
        (JITCPUCodegen, "magic_tuple unserialize_library"),
        (CodeLibrary, "get_function"),
        (Target, "get_arg_packer add_dynamic_addr"),
        (cpu_target.options, "_nrt no_cpython_wrapper no_cfunc_wrapper no_rewrites"),
    ):
        for _name in _names.split():
            getattr(_owner, _name)
except (ImportError, AttributeError) as error:
    raise _unsupported(error) from error

__all__ = ["CPUDispatcher", "DataModelManager", "Target", "Typing", "TypingError", "alloca_once", "alloca_once_value"]
__all__ += ["as_dtype", "compiler_lock", "dumps", "for_range", "get_or_insert_function"]

Values: TypeAlias = Sequence[ir.Value]
Emitter: TypeAlias = Callable[[Target, ir.IRBuilder, Signature, Values], "ir.Value | None"]
Lowering: TypeAlias = tuple[Signature, Emitter]  # what an intrinsic returns
Saved: TypeAlias = tuple  # compiled code, in a form that can be pickled

NO_RUNTIME = {"_nrt": False}
ONLY_BY_POINTER = {"no_cpython_wrapper": True, **NO_RUNTIME}

# LLVM has a lock of its own, which is also taken when a compile's garbage is collected.
_llvm_lock = getattr(ffi.lib, "_lock", contextlib.nullcontext())


def _before_fork() -> None:
    """A child that is forked while another thread compiles would wait for these locks for ever."""
    compiler_lock.acquire()
    _llvm_lock.__enter__()


def _after_fork() -> None:
    _llvm_lock.__exit__(None, None, None)
    compiler_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


@functools.cache
def processor() -> tuple[str, str, str]:
    """The triple, the name and the features that code is compiled for."""
    return cpu_target.target_context.codegen().magic_tuple()


def thread_limit() -> int:
    """`numba.get_num_threads`, without the locks that a fork can leave held. The layer must have started."""
    return getattr(parallel, "_get_num_threads", numba.get_num_threads)()


def register(function: Callable, typer: Callable[..., types.Type | None], emit: Emitter, *patterns: tuple) -> None:
    """Teach Numba a function directly: an `@overload` would cost a compilation for each use."""

    class Template(AbstractTemplate):
        key = function

        def generic(self, arguments: tuple, keywords: dict) -> Signature | None:
            result = None if keywords else typer(*arguments)
            return None if result is None else result(*map(types.unliteral, arguments))

    infer_global(function, types.Function(Template))
    for pattern in patterns or [(types.VarArg(types.Any),)]:
        lower_builtin(function, *pattern)(emit)


class Piece:
    """Stands for `njit(**options)(function)` in compiled code. Making them all at once would slow the import."""

    def __init__(self, function: Callable, **options: object) -> None:
        # Numba's inliner reads the first two.
        self.py_func, self.targetoptions, self.__wrapped__ = function, options, function

    @functools.cached_property
    def _dispatcher(self) -> CPUDispatcher:
        return numba.njit(**self.targetoptions)(self.py_func)

    @property
    def _numba_type_(self) -> types.Type:
        return types.Dispatcher(self._dispatcher)

    def __call__(self, *arguments: object) -> NoReturn:
        raise NotImplementedError("only compiled code may call this")


def call_compiled(
    context: Target, builder: ir.IRBuilder, address: ir.Value, kinds: tuple, packed: ir.Value
) -> ir.Value:
    """Numba's convention: pointers for the result and for an exception, then the flattened arguments."""
    result = alloca_once(builder, ir.IntType(64))
    flattened = context.get_arg_packer(kinds).as_arguments(builder, unpack_tuple(builder, packed, len(kinds)))
    passed = [result, ir.Constant(ir.IntType(8).as_pointer(), None), *flattened]
    kind = ir.FunctionType(ir.IntType(32), [value.type for value in passed])
    builder.call(builder.inttoptr(address, kind.as_pointer()), passed)
    return builder.load(result)


def uncacheable_address(context: Target, builder: ir.IRBuilder, address: int) -> ir.Value:
    """Marked as dynamic, so that Numba refuses to cache a caller that would hold it when it is stale."""
    return builder.ptrtoint(context.add_dynamic_addr(builder, address, info="fastfusion plan"), ir.IntType(64))


def export_kernel(result: CompileResult) -> tuple[tuple[int, CodeLibrary], Saved]:
    """Its address, with the library that keeps that valid; and what `restore_kernel` takes."""
    library, symbol = result.library, result.fndesc.llvm_func_name
    return (library.get_pointer_to_function(symbol), library), (library.serialize_using_object_code(), symbol)


def restore_kernel(saved: Saved) -> tuple[int, CodeLibrary]:
    library = cpu_target.target_context.codegen().unserialize_library(saved[0])
    return library.get_pointer_to_function(saved[1]), library


def export_entry(result: CompileResult) -> tuple[tuple[Callable[..., int], CompileResult], Saved]:
    return (result.entry_point, result), result._reduce()


def restore_entry(saved: Saved, is_parallel: bool) -> tuple[Callable[..., int], CompileResult]:
    if is_parallel:  # only this code needs Numba's runtime, which is slow to load
        from numba.core.runtime import rtsys

        rtsys.initialize(cpu_target.target_context)
    result = CompileResult._rebuild(cpu_target.target_context, *saved)
    return result.entry_point, result
