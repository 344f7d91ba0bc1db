"""Running a plan on the calling thread, with no Python between the call and the driver."""

from __future__ import annotations

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastfusion.engine.numba_internals import Lowering, Signature, Target, Typing, Values, alloca_once_value
from fastfusion.engine.runtime.compiler import Entry, inlined
from fastfusion.engine.runtime.tasks import DATA_OFFSET, NO_MEMORY, OVERLAP, aligned
from fastfusion.engine.simd.memory import CACHE_LINE, WORD, allocate, as_words, call_at, read_record, release
from fastfusion.engine.stages.plan import LABELS, Plan


@intrinsic
def _on_stack(_: Typing, first: types.Type, second: types.Type) -> Lowering:
    """The address of two words that live as long as the calling function."""

    def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        return builder.ptrtoint(
            alloca_once_value(builder, context.make_tuple(builder, types.UniTuple(types.int64, 2), values)), WORD
        )

    return types.int64(types.int64, types.int64), emit


@inlined
def fuse_contiguous(plan_address: int, source: int, count: int, out: int) -> int:
    """Run a plan on `count` profiles that lie one after another, on the calling thread."""
    plan = read_record(Plan, plan_address)
    out_bytes = count * (8 if plan.output == LABELS else plan.classes * plan.itemsize)
    if source < out + out_bytes and out < source + count * plan.members * plan.classes * plan.itemsize:
        return OVERLAP
    scratch = allocate(plan.scratch_bytes + CACHE_LINE)
    if not scratch:
        return NO_MEMORY
    sources = _on_stack(source, plan.members * plan.classes)
    status = call_at(plan.driver, (aligned(scratch), 0, count, plan_address, sources, 1, out))
    release(scratch)
    return status


def _fuse_arrays(plan: int, profiles_id: int, count: int, out_id: int) -> int:
    return fuse_contiguous(plan, as_words(profiles_id + DATA_OFFSET)[0], count, as_words(out_id + DATA_OFFSET)[0])


# For a few microseconds' work. It keeps the GIL, since winning that back can take milliseconds.
fuse_arrays = Entry(_fuse_arrays)
