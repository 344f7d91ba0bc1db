"""Running a task over many items, on as many threads as is allowed, useful and safe."""

from __future__ import annotations

import _thread
import functools
import operator
import os
import threading
from collections.abc import Callable
from pathlib import Path

import numba
import numpy as np

from fastfusion.engine.numba_internals import compiler_lock, thread_limit
from fastfusion.engine.runtime import tasks

# Costs are rough nanoseconds on one core.
WORTH_THREADS = 400_000  # waking idle threads takes up to 200 µs
_CHUNK = 50_000
_CHUNKS_PER_THREAD = 24
_SLICE = 30_000_000  # Ctrl-C is heard only between calls, and a cost can be nearly ten times too low
_ITEMS_ALIKE = 32  # a multiple of every lane count
_FORKED_WITHOUT_EXEC = 0x40
_ANY_DTYPE = np.dtype(np.float64)

_IMPORTED_IN = os.getpid()
_in_use = threading.Lock()


def _renew_lock() -> None:
    global _in_use
    _in_use = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def check_threads(threads: int | None) -> None:
    if threads is None:
        return
    if isinstance(threads, bool) or not hasattr(threads, "__index__"):
        raise TypeError(f"threads must be a whole number, or None for all cores; got {threads!r}")
    if operator.index(threads) < 1:
        raise ValueError(f"threads must be at least 1, or None for all cores; got {threads}")


def _layer() -> str | None:
    try:
        return numba.threading_layer()
    except ValueError:
        return None


@functools.cache
def usable_cores() -> int:
    """The cores that this process may run on, or a container's CPU quota if that is less."""
    with compiler_lock:  # a fork waits for this lock, so no child inherits half an import
        import joblib  # slow to import, so not before a batch is worth threads

    return joblib.cpu_count()


def _numbas_count() -> int:
    return thread_limit() if _layer() else numba.config.NUMBA_NUM_THREADS  # asking would start the layer


def allowed_threads(threads: int | None) -> int:
    limit = _numbas_count()
    if threads is not None:
        return min(threads, limit)
    is_chosen = "NUMBA_NUM_THREADS" in os.environ or limit != numba.config.NUMBA_DEFAULT_NUM_THREADS
    return limit if is_chosen else min(limit, usable_cores())  # Numba's default knows of no quota


@functools.cache
def _is_forked(pid: int) -> bool:
    if pid != _IMPORTED_IN:
        return True
    try:  # the fork may have come before the import
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except (OSError, IndexError):
        return False
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


@functools.cache
def parallel_driver() -> Callable[[int, int], int]:
    """Load the `prange` driver. This starts Numba's threading layer, so it waits until a batch needs it."""
    import multiprocessing

    was_open = multiprocessing.get_start_method(allow_none=True) is None
    try:
        run = tasks.work_in_parallel.function()
    finally:
        if was_open:  # starting the layer fixes the start method
            multiprocessing.set_start_method(None, force=True)
    return functools.partial(run, tasks.worker.address(_ANY_DTYPE))


def _in_prange(job: np.ndarray, threads: int) -> None:
    run, users_count = parallel_driver(), _numbas_count()
    if threads == users_count:
        run(tasks.address_of(job), threads)
        return
    try:
        numba.set_num_threads(threads)  # for this thread only; else every core would wake and spin
        run(tasks.address_of(job), threads)
    finally:
        numba.set_num_threads(users_count)


def _on_plain_threads(job: np.ndarray, threads: int) -> None:
    work, gates, helpers = tasks.work_serially.function(), [threading.RLock() for _ in range(threads - 1)], []

    def assist(gate: threading.RLock) -> None:
        with gate:
            work(tasks.address_of(job))

    try:
        for gate in gates:
            helper = threading.Thread(target=assist, args=(gate,), name="fastfusion")
            try:
                helper.start()
            except RuntimeError:  # no more threads can be had; those running do all the work
                break
            helpers.append(helper)
        work(tasks.address_of(job))
    finally:
        _end(job, gates)
    for helper in helpers:
        helper.join()


def _end(job: np.ndarray, gates: list[threading.RLock]) -> None:
    """Wait even through Ctrl-C: the helpers write to arrays that the caller is about to free.

    `Thread.join` cannot do this, since an interrupted join marks the thread as finished.
    """
    interrupt = None
    while True:
        try:
            job[0] = tasks.Job(*job).stop  # a helper that starts late finds no item left
            for gate in gates:
                with gate:
                    pass
            break
        except BaseException as error:
            interrupt = error
    if interrupt is not None:
        raise interrupt


def _on_threads(job: np.ndarray, threads: int) -> None:
    # OpenMP kills a forked child that enters `prange`, and keeps a team for every thread that has. The
    # workqueue layer aborts if two threads are inside `prange`, and another may be running the user's.
    if not _is_forked(os.getpid()) and threading.current_thread() is threading.main_thread():
        parallel_driver()
        if _layer() != "workqueue" or (threading.active_count() == 1 and not _thread._count()):
            _in_prange(job, threads)
            return
    _on_plain_threads(job, threads)


def _round_up(items: float, alike: int = _ITEMS_ALIKE) -> int:
    return (max(int(items), 0) // alike + 1) * alike


def fixed_chunk(count: int, cost: float, slots: int) -> int:
    """A chunk for `run_task` that depends on no thread count, so that sums are always added in one order."""
    return _round_up(min(max(count / slots, WORTH_THREADS / cost), _SLICE / cost / slots))


def run_task(
    task: int,
    arguments: tuple[int, ...],
    count: int,
    cost: float,
    scratch_bytes: int,
    threads: int | None,
    slots: int = 0,
    block: int = _ITEMS_ALIKE,
) -> int | None:
    """Run a task on `count` items of `cost` each. Returns None, or an item at or shortly before a failure.

    With `slots`, chunks have the size `fixed_chunk`, and two whose numbers are equal modulo `slots` never run at
    once, so each may add to its slot's sums. Otherwise they hold whole blocks, if there is one for each thread.
    """
    threads = 1 if threads == 1 or count * cost < WORTH_THREADS else allowed_threads(threads)
    if slots:
        chunk = fixed_chunk(count, cost, slots)
        per_slice = chunk * slots
    else:  # long chunks keep the prefetchers ahead, and many of them even out the threads
        block = _round_up(min(block, count / threads) - 1, min(block, _ITEMS_ALIKE))
        wanted = max(_CHUNK / cost, min(count, _SLICE / cost) / (_CHUNKS_PER_THREAD * threads))
        chunk = -(-int(wanted + 1) // block) * block
        per_slice = int(_SLICE / cost / (chunk * threads) + 1) * chunk * threads
    for start in range(0, count, per_slice):
        stop = min(start + per_slice, count)
        job = np.array(tasks.Job(start, tasks.NO_FAILURE, stop, chunk, task, scratch_bytes, *arguments), np.int64)
        lock = _in_use  # while one batch has the cores, more threads for another would only crowd them
        if threads > 1 and stop - start > chunk and lock.acquire(blocking=False):
            try:
                _on_threads(job, threads)
            finally:
                lock.release()
        else:
            tasks.work_serially.function()(tasks.address_of(job))
        failure = tasks.Job(*job.tolist()).failure
        if failure == tasks.NO_MEMORY:
            raise MemoryError(f"could not allocate {scratch_bytes:,} bytes of working memory")
        if failure != tasks.NO_FAILURE:
            return failure - 1
    return None
