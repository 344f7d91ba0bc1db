"""`scorer.kernel`: a scorer that the user's own Numba code can call."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from fastfusion.engine.numba_internals import (
    CPUDispatcher,
    Lowering,
    Signature,
    Target,
    Typing,
    TypingError,
    Values,
    as_dtype,
    uncacheable_address,
)
from fastfusion.engine.program import Layout, Program
from fastfusion.engine.runtime.compiler import JIT_DISABLED
from fastfusion.engine.runtime.tasks import NO_MEMORY, OVERLAP, address_of
from fastfusion.engine.simd.lanes import Inline
from fastfusion.engine.simd.memory import stack_words
from fastfusion.engine.stages.entries import any_suspicion, fuse_contiguous
from fastfusion.execution.call import Call
from fastfusion.execution.glance import window_records
from fastfusion.inputs.arrays import FLOAT32, FLOAT64
from fastfusion.inputs.forms import Form, read_profiles
from fastfusion.inputs.plausibility import refuse_implausible, suspicions

_OK, _BAD_VALUE, _BAD_ARRAYS, _NO_MEMORY = range(4)
_NOT_ARRAYS = "scorer.kernel takes two plain NumPy arrays, the second writable"

# The user's compiled code holds the addresses of these objects, and may outlive the scorer.
_KEPT_FOR_EVER: dict[int, object] = {}


def _objection(dtypes: tuple, dimensions: tuple[int, int], allowed: Mapping[np.dtype, Program]) -> str | None:
    if dtypes[0] not in allowed or dtypes[1] != dtypes[0]:
        return f"scorer.kernel takes two arrays of one dtype, {' or '.join(map(str, allowed))}; convert them"
    setting = allowed[dtypes[0]].setup.setting
    if setting.width < setting.classes:
        is_right = dimensions in ((1, 1), (2, 2))
        return None if is_right else "scorer.kernel takes the shapes (L,) and (2,), or (n, L) and (n, 2)"
    if dimensions not in ((2, 1), (3, 2)):
        return "scorer.kernel takes the shapes (L, c) and (c,), or (n, L, c) and (n, c)"
    return None


def _check_arrays(profile: np.ndarray, out: np.ndarray, allowed: Mapping[np.dtype, Program]) -> None:
    """For a call from Python, where Numba would ignore a mask and misread the other byte order."""
    if not all(isinstance(a, np.ndarray) and not np.ma.isMaskedArray(a) for a in (profile, out)):
        raise TypeError(_NOT_ARRAYS)
    objection = _objection((profile.dtype, out.dtype), (profile.ndim, out.ndim), allowed)
    if objection or not out.flags.writeable:
        raise TypeError(objection or _NOT_ARRAYS)


class _Dispatcher(CPUDispatcher):
    scorer: Callable
    programs: Mapping[np.dtype, Program]

    def __call__(self, profile: np.ndarray, out: np.ndarray) -> int:
        _check_arrays(profile, out, self.programs)
        return super().__call__(profile, out)

    def __reduce__(self) -> tuple:
        # Numba would pickle the code, with addresses that mean nothing in another process.
        return getattr, (self.scorer, "kernel")


def _plan_finder(programs: dict[np.dtype, Program]) -> Inline:
    @intrinsic
    def plan_for(_: Typing, profile: types.Type, out: types.Type) -> Lowering:
        if not (isinstance(profile, types.Array) and isinstance(out, types.Array) and out.mutable):
            raise TypingError(_NOT_ARRAYS)
        dtype = as_dtype(profile.dtype)
        if objection := _objection((dtype, as_dtype(out.dtype)), (profile.ndim, out.ndim), programs):
            raise TypingError(objection)
        _KEPT_FOR_EVER[id(programs[dtype])] = programs[dtype]
        layout = Layout(across_classes=programs[dtype].prefers_rows(1 if out.ndim == 1 else np.inf))
        address = programs[dtype].lay_out(layout).address

        def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
            return uncacheable_address(context, builder, address)

        return types.int64(profile, out), emit

    return plan_for


def _windows(form: Form, members: int, classes: int) -> list[np.ndarray] | None:
    """What shows whether a profile of logits holds probabilities, in float32 and in float64. The axes are fixed."""
    if not (form.sanity_check and form.kind.link == "softmax"):
        return None
    profiles = [np.empty((members, classes), dtype) for dtype in (FLOAT32, FLOAT64)]
    plain = Form(form.input)
    windows = [window_records(list(suspicions(read_profiles(one, plain), plain)), one, True) for one in profiles]
    _KEPT_FOR_EVER.update({id(window): window for window in windows})
    return windows


def make_kernel(
    scorer: Callable, call: Call, programs: dict[np.dtype, Program]
) -> Callable[[np.ndarray, np.ndarray], int]:
    any_program, plan_for = next(iter(programs.values())), _plan_finder(programs)
    members, classes = any_program.setup.setting[:2]
    width, member_axis = any_program.setup.setting.width, -1 if call.form.is_binary else -2

    windows = _windows(call.form, members, width)
    single_windows, double_windows = (0, 0) if windows is None else map(address_of, windows)
    form = Form(call.form.input, member_axis, sanity_check=windows is not None)

    @njit(inline="always")
    def fits(profile: np.ndarray, out: np.ndarray) -> bool:
        if profile.shape[member_axis] != members or out.shape[-1] != classes:
            return False
        is_whole = profile.size * classes == out.size * members * width and (width == 1 or profile.shape[-1] == width)
        return is_whole and profile.flags.c_contiguous and out.flags.c_contiguous

    def uncompiled(profile: np.ndarray, out: np.ndarray) -> int:
        _check_arrays(profile, out, programs)
        if not fits(profile, out) or np.may_share_memory(profile, out):
            return _BAD_ARRAYS
        try:
            source = read_profiles(profile, form)
            refuse_implausible(source.take(np.arange(min(source.count, 1))), form)
            call.run(source, out)
        except ValueError:
            return _BAD_VALUE
        return _OK

    def kernel(profile: np.ndarray, out: np.ndarray) -> int:
        plan = plan_for(profile, out)
        if not fits(profile, out):
            return _BAD_ARRAYS
        data = stack_words(1)
        data[0] = profile.ctypes.data
        records = single_windows if profile.itemsize == 4 else double_windows
        if records and out.size and any_suspicion(records, data, 1):
            return _BAD_VALUE
        status = fuse_contiguous(plan, data[0], out.size // classes, np.int64(out.ctypes.data))
        if status == NO_MEMORY:
            return _NO_MEMORY
        return _BAD_ARRAYS if status == OVERLAP else _BAD_VALUE if status else _OK

    if JIT_DISABLED:
        return uncompiled
    options = {"nopython": True, "nogil": True, "fastmath": False, "error_model": "numpy"}
    dispatcher = _Dispatcher(kernel, locals={}, targetoptions=options)
    dispatcher.scorer, dispatcher.programs = scorer, programs
    return dispatcher
