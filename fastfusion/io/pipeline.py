"""Overlap reading, parsing, fusing and writing, with only a few pieces in flight."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from fastfusion.engine.runtime.threads import usable_cores

T = TypeVar("T")
R = TypeVar("R")
Pool = ThreadPoolExecutor | None

# Each worker holds a block or a batch, so this bounds the memory on a machine of many cores.
_MOST_WORKERS = 8


def worker_count(threads: int | None) -> int:
    """How many workers to start for a caller's `threads`."""
    if threads is not None and threads < 1:
        raise ValueError(f"threads must be at least 1, not {threads}.")
    return threads or min(usable_cores(), _MOST_WORKERS)


def ordered_map(function: Callable[[T], R], items: Iterable[T], pool: Pool, depth: int) -> Generator[R, None, None]:
    """`map` on a pool, at most `depth` items ahead of the caller."""
    if pool is None:
        yield from map(function, items)
        return
    running: deque[Future[R]] = deque()
    for item in items:
        running.append(pool.submit(function, item))
        if len(running) > depth:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def one_ahead(items: Generator[T, None, None], pool: ThreadPoolExecutor) -> Generator[T, None, None]:
    """Run a generator on a pool, while the caller works on its last item."""
    coming = pool.submit(next, items, None)
    try:
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
    finally:
        wait([coming])
        items.close()
