"""Running a plan on the calling thread, with no Python between the call and the driver."""

from __future__ import annotations

from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastfusion.engine.numba_internals import Lowering, Signature, Target, Typing, Values, alloca_once_value
from fastfusion.engine.runtime.compiler import Entry, inlined, pasted
from fastfusion.engine.runtime.tasks import DATA_OFFSET, NO_MEMORY, OVERLAP, aligned
from fastfusion.engine.simd.memory import (
    CACHE_LINE,
    STREAM_BYTES,
    WORD,
    advance,
    allocate,
    as_words,
    c_function,
    call_at,
    keep_loops_rolled,
    read_record,
    release,
)
from fastfusion.engine.stages.plan import PART_WORDS, ROUTE_WORDS, Plan, Route

# A brief call keeps the GIL, which can take milliseconds to win back. For a threaded one, the addresses are only
# added to the shortcut's route, which the caller then runs.
BRIEF, LONG, THREADED = range(3)

_UNLIKE, _SUSPECT = -3, -4
_OUT, _STREAMS = map(Route._fields.index, ("out", "streams"))
# NumPy's ABI, in words from an array's data pointer. The type ends the object's header.
_TYPE, _AXES, _SHAPE, _STRIDES, _DTYPE = -1, 1, 2, 3, 5


class Shortcut(NamedTuple):
    """A call that can be repeated on other arrays of the same kind. Its route follows, with no addresses added."""

    plan: int
    samples: int
    arrays: int  # in a tuple; 0 for one array on its own
    parts_each: int
    lowest: int  # the bytes that an array spans, from its data pointer
    highest: int
    out_bytes: int
    pace: int
    windows: int  # for `any_suspicion`


SHORTCUT_WORDS = len(Shortcut._fields)
_tuple_item = c_function("PyTuple_GetItem", 2)
_let_go, _win_back = c_function("PyEval_SaveThread", 0), c_function("PyEval_RestoreThread", 1, returns=False)


@intrinsic
def _on_stack(_: Typing, words: types.Type) -> Lowering:
    """The address of a tuple of integers, which lives as long as the calling function."""

    def emit(context: Target, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        return builder.ptrtoint(alloca_once_value(builder, values[0]), WORD)

    return types.int64(types.UniTuple(types.int64, len(words))), emit


@inlined
def fuse_contiguous(plan_address: int, source: int, count: int, out: int) -> int:
    """Run a plan on `count` profiles that lie one after another, into results that do so too."""
    plan = read_record(Plan, plan_address)
    size = plan.members * plan.width
    if source < out + count * plan.results * plan.itemsize and out < source + count * size * plan.itemsize:
        return OVERLAP
    scratch = allocate(plan.scratch_bytes + CACHE_LINE)
    if not scratch:
        return NO_MEMORY
    route = _on_stack((count + 1, 1, size, out, plan.results, 0, 1, 0, source, size, 0))
    status = call_at(plan.driver, (aligned(scratch), 0, count, plan_address, route, 0, 0))
    release(scratch)
    return status


@pasted
def any_suspicion(windows: int, arrays: int, count: int) -> bool:
    """Whether the values of `count` arrays call for a closer look. `arrays` points at their data pointers.

    Each window starts with the address of the function that looks at it, and its own length in words. 0 ends them.
    """
    while as_words(windows)[0] and not call_at(as_words(windows)[0], (0, windows, arrays, count)):
        windows += 8 * as_words(windows)[1]
    return as_words(windows)[0] != 0


@pasted
def _is_like(array: int, first: int) -> bool:
    """Whether any object is an array with the type, dtype, shape and strides of the first."""
    given, known = as_words(array + DATA_OFFSET), as_words(first + DATA_OFFSET)
    if given[_TYPE] != known[_TYPE] or given[_DTYPE] != known[_DTYPE] or (given[_AXES] ^ known[_AXES]) & 0xFFFFFFFF:
        return False
    differences = 0
    for axis in range(known[_AXES] & 0xFFFFFFFF):
        differences |= as_words(given[_SHAPE])[axis] ^ as_words(known[_SHAPE])[axis]
        differences |= as_words(given[_STRIDES])[axis] ^ as_words(known[_STRIDES])[axis]
    return differences == 0


def _take_shortcut(address: int, given: int, result: int) -> int:
    """`given` and `result` are the ids of objects. The caller has checked `result`, and the first array given."""
    keep_loops_rolled()
    shortcut, known = read_record(Shortcut, address), advance(as_words(address), SHORTCUT_WORDS)
    plan, arrays = read_record(Plan, shortcut.plan), shortcut.arrays if shortcut.arrays else 1
    words = ROUTE_WORDS + PART_WORDS * arrays * shortcut.parts_each
    memory = allocate(8 * (words + arrays) + plan.scratch_bytes + CACHE_LINE)
    if not memory:
        return NO_MEMORY
    route, out, status = known if shortcut.pace == THREADED else as_words(memory), as_words(result + DATA_OFFSET)[0], 0
    for k in range(words):
        route[k] = known[k]
    route[_OUT] += out
    route[_STREAMS] &= out % STREAM_BYTES == 0
    first = _tuple_item(given, 0) if shortcut.arrays else given
    for k in range(arrays):
        array = _tuple_item(given, k) if k else first
        if k and not _is_like(array, first):
            status = _UNLIKE
            break
        data = as_words(array + DATA_OFFSET)[0]
        as_words(memory)[words + k] = data
        if data + shortcut.lowest < out + shortcut.out_bytes and out < data + shortcut.highest:
            status = OVERLAP
        for part in range(k * shortcut.parts_each, (k + 1) * shortcut.parts_each):
            route[ROUTE_WORDS + PART_WORDS * part] += data
    scratch = aligned(memory + 8 * (words + arrays))
    if status == 0 and any_suspicion(shortcut.windows, memory + 8 * words, arrays):
        status = _SUSPECT
    if status == 0 and shortcut.pace != THREADED:
        thread = _let_go() if shortcut.pace == LONG else 0
        status = call_at(plan.driver, (scratch, 0, shortcut.samples, shortcut.plan, memory, 0, 0))
        if thread:
            _win_back(thread)
    release(memory)
    return status


take_shortcut = Entry(_take_shortcut)
