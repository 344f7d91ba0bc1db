"""Overlap reading, parsing, fusing and writing, with only a few pieces in flight."""

from __future__ import annotations

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import numpy as np

from fastfusion.engine.runtime.threads import usable_cores

T = TypeVar("T")
R = TypeVar("R")

# Each worker holds a block or a batch, so this bounds the memory on a machine of many cores.
_MOST_WORKERS = 8


def worker_count(threads: int | None) -> int:
    """How many workers to start for a caller's `threads`."""
    if threads is None:
        return min(usable_cores(), _MOST_WORKERS)
    if threads < 1:
        raise ValueError(f"threads must be at least 1, not {threads}.")
    return threads


def keep_freed_memory() -> None:
    """Stop glibc from handing each batch's memory back to the system, only to fault it in again.

    It raises its thresholds for that to the size of the largest block yet freed. This one is never touched.
    """
    np.empty(1 << 24, np.uint8)


def ordered_map(
    function: Callable[[T], R], items: Iterable[T], pool: ThreadPoolExecutor | None, depth: int
) -> Generator[R, None, None]:
    """`map` on a pool, at most `depth` items ahead of the caller."""
    if pool is None:
        yield from map(function, items)
        return
    running: deque[Future[R]] = deque()
    try:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > depth:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()


def in_background(items: Generator[T, None, None]) -> Generator[T, None, None]:
    """Run a generator on its own thread, one item ahead of the caller."""
    ready: queue.Queue[tuple[T] | BaseException | None] = queue.Queue(1)
    stopped = threading.Event()

    def produce() -> None:
        failure = None
        try:
            for item in items:
                ready.put((item,))
                if stopped.is_set():
                    break
        except BaseException as error:
            failure = error
        items.close()
        if not stopped.is_set():
            ready.put(failure)

    # A daemon, since it may be blocked on a pipe whose writer never ends.
    thread = threading.Thread(target=produce, daemon=True, name="fastfusion-read")
    thread.start()
    try:
        while isinstance(found := ready.get(), tuple):
            yield found[0]
        if found is not None:
            raise found
    finally:
        stopped.set()
        with suppress(queue.Empty):
            ready.get_nowait()
        thread.join(timeout=1)
