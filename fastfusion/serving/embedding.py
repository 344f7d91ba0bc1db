"""`scorer.kernel`: a scorer that the user's own Numba code can call."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from numba import njit, types
from numba.core.errors import TypingError
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from fastfusion.engine.runtime.compiler import JIT_DISABLED
from fastfusion.engine.runtime.tasks import NO_MEMORY, OVERLAP, fuse_contiguous
from fastfusion.engine.simd.memory import WORD
from fastfusion.execution.program import Program
from fastfusion.inputs.source import Batch
from fastfusion.rules.fusion import Fusion

_OK, _BAD_VALUE, _BAD_ARRAYS, _NO_MEMORY = range(4)
_NOT_ARRAYS = "scorer.kernel takes two plain NumPy arrays, the second writable"

# The user's compiled code holds these programs' addresses, and may outlive the scorer.
_KEPT_FOR_EVER: set[Program] = set()


def _objection(dtypes: tuple, dimensions: tuple[int, int], allowed: Collection[np.dtype]) -> str | None:
    if dtypes[0] not in allowed or dtypes[1] != dtypes[0]:
        return f"scorer.kernel takes two arrays of one dtype, {' or '.join(map(str, allowed))}; convert them"
    if dimensions not in ((2, 1), (3, 2)):
        return "scorer.kernel takes the shapes (L, c) and (c,), or (n, L, c) and (n, c)"
    return None


def _check_arrays(profile: Any, out: Any, allowed: Collection[np.dtype]) -> None:
    """For a call from Python, where Numba would ignore a mask and misread the other byte order."""
    if not all(isinstance(a, np.ndarray) and not np.ma.isMaskedArray(a) for a in (profile, out)):
        raise TypeError(_NOT_ARRAYS)
    objection = _objection((profile.dtype, out.dtype), (profile.ndim, out.ndim), allowed)
    if objection or not out.flags.writeable:
        raise TypeError(objection or _NOT_ARRAYS)


class _Dispatcher(CPUDispatcher):
    scorer: Any
    dtypes: Collection[np.dtype]

    def __call__(self, profile: Any, out: Any) -> int:
        _check_arrays(profile, out, self.dtypes)
        return super().__call__(profile, out)

    def __reduce__(self) -> tuple:
        # Numba would pickle the code, with addresses that mean nothing in another process.
        return getattr, (self.scorer, "kernel")


def _plan_finder(programs: dict[np.dtype, Program]) -> Any:
    @intrinsic
    def plan_for(_: Any, profile: Any, out: Any) -> Any:
        if not (isinstance(profile, types.Array) and isinstance(out, types.Array) and out.mutable):
            raise TypingError(_NOT_ARRAYS)
        dtype = as_dtype(profile.dtype)
        if objection := _objection((dtype, as_dtype(out.dtype)), (profile.ndim, out.ndim), programs):
            raise TypingError(objection)
        _KEPT_FOR_EVER.add(programs[dtype])
        address = programs[dtype].plan_address(1 if profile.ndim == 2 else 2**62)

        def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
            # Marked as dynamic, so that Numba refuses to cache a caller that would hold a stale address.
            return builder.ptrtoint(context.add_dynamic_addr(builder, address, info="fastfusion plan"), WORD)

        return types.int64(profile, out), emit

    return plan_for


def make_kernel(scorer: Any, programs: dict[np.dtype, Program], fusion: Fusion) -> Callable[[Any, Any], int]:
    any_program, plan_for = next(iter(programs.values())), _plan_finder(programs)
    members, classes = any_program.setting.members, any_program.setting.classes

    @njit(inline="always")
    def fits(profile: Any, out: Any) -> bool:
        if profile.shape[-2] != members or profile.shape[-1] != classes or out.shape[-1] != classes:
            return False
        return profile.size == out.size * members and profile.flags.c_contiguous and out.flags.c_contiguous

    def uncompiled(profile: np.ndarray, out: np.ndarray) -> int:
        _check_arrays(profile, out, programs)
        if not fits(profile, out) or np.may_share_memory(profile, out):
            return _BAD_ARRAYS
        try:
            fusion.run(Batch(profile, profile.shape, profile.dtype), any_program.output, out)
        except ValueError:
            return _BAD_VALUE
        return _OK

    def kernel(profile: Any, out: Any) -> int:
        plan = plan_for(profile, out)
        if not fits(profile, out):
            return _BAD_ARRAYS
        status = fuse_contiguous(plan, np.int64(profile.ctypes.data), out.size // classes, np.int64(out.ctypes.data))
        if status == NO_MEMORY:
            return _NO_MEMORY
        return _BAD_ARRAYS if status == OVERLAP else _BAD_VALUE if status else _OK

    if JIT_DISABLED:
        return uncompiled
    options = {"nopython": True, "nogil": True, "fastmath": False, "error_model": "numpy"}
    dispatcher = _Dispatcher(kernel, locals={}, targetoptions=options)
    dispatcher.scorer, dispatcher.dtypes = scorer, programs.keys()
    return dispatcher
