"""Repeating a call on arrays like those that it has met, with no check left but that of the values.

A shortcut is the plan and route of an earlier call, kept for arrays of the same shape, strides and type. Large calls
gain too: their data pushes the interpreter out of the cache, and preparing them again then takes 0.5 ms.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastfusion.engine.runtime.tasks import address_of
from fastfusion.engine.runtime.threads import WORTH_THREADS
from fastfusion.engine.stages import entries
from fastfusion.engine.stages.plan import PART_WORDS, ROUTE_WORDS, Route
from fastfusion.execution.glance import window_records
from fastfusion.inputs.plausibility import Suspicion
from fastfusion.inputs.routes import Trip

Held = np.ndarray | tuple[np.ndarray, ...]  # an array of whole profiles, or an array for each member

_BRIEF = 20_000  # nanoseconds for which the GIL may be kept
_MOST_WORDS = 2**12


class Shortcut(NamedTuple):
    take: Callable[[int, int, int], int]  # of `address`, and the ids of what is held and of the result; 0 is success
    address: int
    shape: tuple[int, ...]  # the result's
    dtype: np.dtype
    kept: tuple  # whatever `address` points at


def make_shortcut(
    held: Held, trip: Trip, result: np.ndarray, suspicions: list[Suspicion], threads: int | None
) -> Shortcut | None:
    """None unless the trip read just these arrays, in place."""
    arrays = held if isinstance(held, tuple) else (held,)
    plan, plan_address, _ = trip.program.lay_out(trip.layout)
    cost = trip.program.cost * (trip.samples if plan.across_classes else max(trip.samples, 16))
    if len(trip.route) > _MOST_WORDS or not result.flags.c_contiguous:
        return None
    if any(type(a) is not np.ndarray or (a.shape, a.strides) != (arrays[0].shape, arrays[0].strides) for a in arrays):
        return None
    bases = list(map(address_of, arrays))
    if bases != list(map(address_of, trip.arrays)):
        return None
    route, parts_each = trip.route.copy(), (len(trip.route) - ROUTE_WORDS) // PART_WORDS // len(arrays)
    route[ROUTE_WORDS::PART_WORDS] -= np.repeat(bases, parts_each)
    route[Route._fields.index("out")] -= address_of(result)
    spans = [(size - 1) * stride for size, stride in zip(arrays[0].shape, arrays[0].strides, strict=True)]
    windows = window_records(suspicions, arrays[0], trip.program.setup.setting.kind.is_logits)
    if cost >= WORTH_THREADS:
        pace = entries.THREADED
    elif cost > _BRIEF:
        pace = entries.LONG
    else:
        pace = entries.BRIEF
    head = entries.Shortcut(
        plan=plan_address,
        samples=trip.samples,
        arrays=len(held) if isinstance(held, tuple) else 0,
        parts_each=parts_each,
        lowest=sum(min(span, 0) for span in spans),
        highest=sum(max(span, 0) for span in spans) + arrays[0].itemsize,
        out_bytes=result.nbytes,
        pace=pace,
        windows=address_of(windows),
    )
    record = np.concatenate([np.array(head, np.int64), route])
    program, layout, samples = trip.program, trip.layout, trip.samples  # Keeping the trip would keep the arrays alive.

    def take_on_threads(_: int, given: int, out: int) -> int:
        private = record.copy()
        refusal = entries.take_shortcut.function()(address_of(private), given, out)
        return refusal or not program.run(layout, private[entries.SHORTCUT_WORDS :], samples, threads)

    take = take_on_threads if head.pace == entries.THREADED else entries.take_shortcut.function()
    return Shortcut(take, address_of(record), result.shape, result.dtype, (record, windows, program))
