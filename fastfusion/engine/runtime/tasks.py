"""The ways into compiled code. Each runs a task, through a pointer, so none depends on the rule or dtype.

A task is `task(scratch, start, stop, a, b, c, d)`: it handles the items from `start` to `stop` and returns 0,
or 1 + the item at which it failed. An exception would vanish inside `prange`, so nothing here raises.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import prange, types
from numba.extending import intrinsic

from fastfusion.engine.numba_internals import Lowering, Signature, Target, Typing, Values
from fastfusion.engine.runtime.compiler import Entry, Kernel, inlined
from fastfusion.engine.simd.lanes import Inline
from fastfusion.engine.simd.memory import CACHE_LINE, WORD, allocate, call_at, read_record, release

NO_MEMORY, OVERLAP = -1, -2
NO_FAILURE = 2**62

# NumPy's ABI puts an array's data pointer straight after the object header. Reading it there takes a
# nanosecond; `array.ctypes.data` takes a microsecond, and having Numba unbox the array a tenth of that.
DATA_OFFSET = object.__basicsize__


def address_of(array: np.ndarray) -> int:
    return ctypes.c_size_t.from_address(id(array) + DATA_OFFSET).value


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


def _atomic(operation: str) -> Inline:
    @intrinsic
    def update(_: Typing, address: types.Type, value: types.Type) -> Lowering:
        def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
            word = builder.inttoptr(values[0], WORD.as_pointer())
            return builder.atomic_rmw(operation, word, values[1], "monotonic")

        return types.int64(types.int64, types.int64), emit

    return update


_fetch_add, _fetch_min = _atomic("add"), _atomic("min")


@inlined
def aligned(address: int) -> int:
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
        status = call_at(job.task, (aligned(scratch), start, stop, job.a, job.b, job.c, job.d))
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


work_serially = Entry(_work_serially, nogil=True)
worker = Kernel(_work_serially, lambda pointer: (types.int64,), "worker")
work_in_parallel = Entry(_work_in_parallel, nogil=True, parallel=True)
