"""The ways into compiled code. Each runs a task, through a pointer, so none depends on the rule or dtype.

A task is `task(scratch, start, stop, a, b, c, d)`: it handles the items from `start` to `stop` and returns 0,
or 1 + the item at which it failed. An exception would vanish inside `prange`, so nothing here raises.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from fastfusion.engine.runtime.compiler import Entry, Kernel, inlined
from fastfusion.engine.simd.memory import CACHE_LINE, WORD, allocate, as_words, call_at, read_record, release
from fastfusion.engine.stages.plan import LABELS, Plan

NO_MEMORY, OVERLAP = -1, -2
NO_FAILURE = 2**62

# NumPy's ABI puts an array's data pointer straight after the object header. Reading it there takes a
# nanosecond; `array.ctypes.data` takes a microsecond, and having Numba unbox the array a tenth of that.
_DATA_OFFSET = object.__basicsize__


def address_of(array: np.ndarray) -> int:
    return ctypes.c_size_t.from_address(id(array) + _DATA_OFFSET).value


class Job(NamedTuple):
    """A range of items that threads share out among themselves, a chunk at a time."""

    next_item: int
    failure: int  # the lowest status that is not 0, else NO_FAILURE
    stop: int
    chunk: int
    task: int
    scratch_bytes: int
    a: int
    b: int
    c: int
    d: int


def task(function: Callable[..., int], name: str | None = None) -> Kernel:
    """Declare a task. One that is made in a factory needs its own `name`."""
    return Kernel(function, lambda pointer: (pointer, *[types.int64] * 6), name)


def _atomic(operation: str) -> Any:
    @intrinsic
    def update(_: Any, address: Any, value: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: tuple) -> ir.Value:
            word = builder.inttoptr(values[0], WORD.as_pointer())
            return builder.atomic_rmw(operation, word, values[1], "monotonic")

        return types.int64(types.int64, types.int64), emit

    return update


_fetch_add, _fetch_min = _atomic("add"), _atomic("min")


@intrinsic
def _on_stack(_: Any, first: Any, second: Any) -> Any:
    """The address of two words that live as long as the calling function."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: tuple) -> ir.Value:
        return builder.ptrtoint(cgutils.alloca_once_value(builder, cgutils.pack_array(builder, values)), WORD)

    return types.int64(types.int64, types.int64), emit


@inlined
def _aligned(address: int) -> int:
    return (address + CACHE_LINE - 1) & -CACHE_LINE


@inlined
def _work(address: int) -> int:
    job = read_record(Job, address)
    scratch = allocate(job.scratch_bytes + CACHE_LINE)
    status = 0 if scratch else NO_MEMORY
    while status == 0:
        start = _fetch_add(address, job.chunk)
        if start >= job.stop:
            break
        stop = start + job.chunk if start + job.chunk < job.stop else job.stop
        status = call_at(job.task, (_aligned(scratch), start, stop, job.a, job.b, job.c, job.d))
    release(scratch)
    if status:
        _fetch_min(address + 8, status)
    return 0


def _work_serially(job: int) -> int:
    return _work(job)


def _work_in_parallel(worker: int, job: int, threads: int) -> int:
    for _ in prange(threads):
        call_at(worker, (job,))
    return 0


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
    status = call_at(plan.driver, (_aligned(scratch), 0, count, plan_address, sources, 1, out))
    release(scratch)
    return status


def _fuse_arrays(plan: int, profiles_id: int, count: int, out_id: int) -> int:
    return fuse_contiguous(plan, as_words(profiles_id + _DATA_OFFSET)[0], count, as_words(out_id + _DATA_OFFSET)[0])


work_serially = Entry(_work_serially, nogil=True)
worker = Kernel(_work_serially, lambda pointer: (types.int64,), "worker")
work_in_parallel = Entry(_work_in_parallel, nogil=True, parallel=True)
# For a few microseconds' work. It keeps the GIL, since winning that back can take milliseconds.
fuse_arrays = Entry(_fuse_arrays)
