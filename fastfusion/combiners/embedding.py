"""`scorer.kernel`: a scorer that the user's own Numba code can call."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import njit, types
from numba.core.errors import TypingError
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from fastfusion.engine.compiler import JIT_DISABLED
from fastfusion.engine.memory import WORD
from fastfusion.engine.program import Program
from fastfusion.engine.tasks import NO_MEMORY, OVERLAP, fuse_contiguous
from fastfusion.inputs.batch import Batch
from fastfusion.rules.fusion import Fusion

_OK, _BAD_VALUE, _BAD_ARRAYS, _NO_MEMORY = range(4)

# The user's compiled code holds these programs' addresses, and may outlive the scorer.
_KEPT_FOR_EVER: list[Any] = []


def make_kernel(programs: dict[np.dtype, Program], shape: tuple[int, int], fusion: Fusion, output: int) -> Any:
    members, classes = shape

    @njit(inline="always")
    def fits(profile: Any, out: Any) -> bool:
        if profile.shape[-2] != members or profile.shape[-1] != classes or out.shape[-1] != classes:
            return False
        return profile.size == out.size * members and profile.flags.c_contiguous and out.flags.c_contiguous

    def uncompiled(profile: np.ndarray, out: np.ndarray) -> int:
        if not fits(profile, out) or np.may_share_memory(profile, out):
            return _BAD_ARRAYS
        try:
            fusion.run(Batch(profile, profile.shape, profile.dtype), output, out)
        except ValueError:
            return _BAD_VALUE
        return _OK

    if JIT_DISABLED:
        return uncompiled
    _KEPT_FOR_EVER.append(programs)

    @intrinsic
    def plan_for(_: Any, profile: Any, out: Any) -> Any:
        if not (isinstance(profile, types.Array) and isinstance(out, types.Array) and out.mutable):
            raise TypingError("scorer.kernel takes two NumPy arrays, the second writable")
        if as_dtype(profile.dtype) not in programs or out.dtype != profile.dtype:
            raise TypingError(f"scorer.kernel takes two arrays of one dtype, {' or '.join(map(str, programs))}")
        if (profile.ndim, out.ndim) not in ((2, 1), (3, 2)):
            raise TypingError("scorer.kernel takes the shapes (L, c) and (c,), or (n, L, c) and (n, c)")
        address = programs[as_dtype(profile.dtype)].plan_address(1 if profile.ndim == 2 else 2**62)

        def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
            # Marked as dynamic, so that Numba refuses to cache a caller that would hold a stale address.
            return builder.ptrtoint(context.add_dynamic_addr(builder, address, info="fastfusion plan"), WORD)

        return types.int64(profile, out), emit

    @njit(nogil=True, fastmath=False, error_model="numpy")
    def kernel(profile: Any, out: Any) -> int:
        plan = plan_for(profile, out)
        if not fits(profile, out):
            return _BAD_ARRAYS
        status = fuse_contiguous(plan, np.int64(profile.ctypes.data), out.size // classes, np.int64(out.ctypes.data))
        if status == NO_MEMORY:
            return _NO_MEMORY
        return _BAD_ARRAYS if status == OVERLAP else _BAD_VALUE if status else _OK

    return kernel
