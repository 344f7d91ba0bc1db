"""Threads, forks and interrupts. Usage: python concurrency.py FUNCTION [ARGUMENT...]"""

import _thread
import builtins
import faulthandler
import importlib
import io
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from numba.core import event

# Large enough for threads. fastfusion is imported by each scenario, since one of them must do so late.
BIG = np.random.default_rng(0).random((80_000, 7, 10), np.float32)
BIG /= BIG.sum(axis=2, keepdims=True)
EXPECTED = np.einsum("nij->nj", BIG) / 7


def fuse(**keywords):
    import fastfusion as ff

    result = ff.mean(BIG, **keywords)
    assert abs(result - EXPECTED).max() < 1e-6
    return result.tobytes()


def layer():
    try:
        return numba.threading_layer()
    except ValueError:
        return None


def in_a_fork(function):
    if (pid := os.fork()) == 0:
        signal.alarm(60)
        try:
            function()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status == 0, f"the child ended with {status}"


def users_kernel():
    @numba.njit(parallel=True, nogil=True)
    def total(count):
        result = 0
        for i in numba.prange(count):
            result += i * i % 7
        return result

    assert total(7) == 14
    return total


def many_threads():
    """Their first calls also race to load the kernels."""
    importlib.import_module("fastfusion")
    barrier = threading.Barrier(9)

    def calls():
        barrier.wait()
        return {fuse() for _ in range(5)}

    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(calls) for _ in range(8)]
        results = calls().union(*(future.result() for future in futures))
    assert results == {fuse(threads=1), fuse()}
    assert len(results) == 1
    assert layer(), "the batch is too small for threads"


def fork_after_use():
    expected = fuse()
    assert layer() == os.environ["NUMBA_THREADING_LAYER"]

    def child():
        assert fuse() == expected

    in_a_fork(lambda: (child(), in_a_fork(child)))
    assert fuse() == expected


def fork_while_others_fuse():
    fuse()
    done = threading.Event()

    def keep_fusing():
        while not done.is_set():
            fuse()

    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(keep_fusing) for _ in range(2)]
        try:
            for _ in range(5):
                in_a_fork(fuse)
        finally:
            done.set()
        for future in futures:
            future.result()


def fork_while_a_lock_is_held():
    """Another thread may be anywhere in Numba or LLVM at the moment of a fork."""
    from llvmlite.binding import ffi
    from numba.np.ufunc import parallel

    importlib.import_module("fastfusion")
    numba.get_num_threads()
    for lock in (ffi.lib._lock, parallel._backend_init_thread_lock):
        held = threading.Event()

        def hold(lock=lock, held=held):
            with lock:
                held.set()
                time.sleep(0.3)

        holder = threading.Thread(target=hold)
        holder.start()
        held.wait()
        in_a_fork(fuse)
        holder.join()


def import_after_fork():
    users_kernel()
    assert "fastfusion" not in sys.modules
    in_a_fork(fuse)


def fork_during_a_compile():
    import fastfusion as ff

    compiling = threading.Event()

    class Listener(event.Listener):
        def on_start(self, _):
            compiling.set()

        def on_end(self, _):
            pass

    def child():
        np.testing.assert_array_equal(ff.minimum(BIG), BIG.min(axis=1))

    with event.install_listener("numba:compile", Listener()), ThreadPoolExecutor(1) as pool:
        future = pool.submit(ff.maximum, BIG)
        assert compiling.wait(60)
        in_a_fork(child)
        np.testing.assert_array_equal(future.result(), BIG.max(axis=1))


def every_hundredth(model):
    return model.predict_proba(BIG)[::100]


def process_pools():
    import fastfusion as ff

    model = ff.WeightedAverage(method="accuracy").fit(BIG, np.arange(len(BIG)) % 10)
    expected, scorer = model.predict_proba(BIG), model.scorer("float32")
    assert layer()
    for method in sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())):
        with multiprocessing.get_context(method).Pool(2) as pool:
            for result in pool.map_async(every_hundredth, [model, model]).get(120):
                np.testing.assert_array_equal(result, expected[::100])
            np.testing.assert_array_equal(pool.map_async(scorer, BIG[:20]).get(120), expected[:20])


def beside_the_users_kernel():
    total, expected = users_kernel(), fuse()

    def theirs():
        assert total(3_500_000) == 7_000_000

    def ours():
        assert fuse() == expected

    def together(foreground, background, start):
        running, stop, stopped, failures = threading.Event(), threading.Event(), threading.Event(), []

        def repeat():
            try:
                while not stop.is_set():
                    background()
                    running.set()
            except BaseException as error:
                failures.append(error)
            running.set()
            stopped.set()

        start(repeat)
        running.wait()
        for _ in range(8):
            foreground()
        stop.set()
        stopped.wait()
        assert not failures

    together(ours, theirs, lambda function: _thread.start_new_thread(function, ()))  # unknown to `threading`
    together(ours, theirs, lambda function: threading.Thread(target=function).start())
    together(theirs, ours, lambda function: threading.Thread(target=function).start())


def settings_are_left_alone(method):
    def settings():
        return {name: value for name, value in vars(numba.config).items() if name.isupper()}, dict(os.environ)

    if method != "open":
        multiprocessing.set_start_method(method)
    before = settings()
    fuse()
    fuse(threads=2)
    assert layer()
    assert (multiprocessing.get_start_method(allow_none=True) or "open") == method
    assert settings() == before
    assert numba.get_num_threads() == 4


def serial_use_starts_no_layer():
    import fastfusion as ff

    ff.warmup("mean", "float32")
    fuse(threads=1)
    ff.mean(BIG[:50])
    ff.FixedRule("mean").scorer("float32", (7, 10))(BIG)
    assert layer() is None
    in_a_fork(users_kernel)


def counting_threads():
    from fastfusion.engine.runtime import threads

    teams, helpers, load, start = [], [], threads.parallel_driver, threading.Thread.start

    def watched(job, count):
        teams.append((count, numba.get_num_threads()))
        return load()(job, count)

    threads.parallel_driver = lambda: (load(), watched)[1]
    threading.Thread.start = lambda self: (helpers.append(self.name), start(self))[1]

    def used(**keywords):
        teams.clear(), helpers.clear()
        fuse(**keywords)
        assert all(count == awake for count, awake in teams)
        return max([count for count, _ in teams] + [1 + helpers.count("fastfusion")])

    return used, teams


def thread_limits():
    used, teams = counting_threads()

    def check():
        assert [used(threads=count) for count in (1, 2, 3, None, 99)] == [1, 2, 3, 4, 4]
        numba.set_num_threads(2)
        assert [used(threads=count) for count in (1, None, 3)] == [1, 2, 2]
        numba.set_num_threads(1)
        assert used() == 1
        numba.set_num_threads(4)

    check()
    assert used() == 4 and teams
    with ThreadPoolExecutor(1) as pool:
        pool.submit(check).result()
    in_a_fork(check)


def within_a_quota():
    """As in a container that may use one core's time, under either version of control groups."""
    import fastfusion as ff

    ff.mean(BIG[:9])
    assert "joblib" not in sys.modules
    used, _ = counting_threads()
    files = {"cpu.max": "100000 100000", "cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}
    files, exists, opened = {f"/sys/fs/cgroup/{name}": text for name, text in files.items()}, os.path.exists, open
    os.path.exists = lambda path: path in files or exists(path)
    builtins.open = lambda path, *a, **k: io.StringIO(files[path]) if path in files else opened(path, *a, **k)
    print(used(), used(threads=2), used(), numba.get_num_threads() == numba.config.NUMBA_NUM_THREADS)


def threads_seen_by_the_system():
    """OpenMP makes its threads only as they are needed."""
    fuse(threads=1)
    before = len(os.listdir("/proc/self/task"))
    for count in (1, 2, 3, 4):
        fuse(threads=count)
        assert len(os.listdir("/proc/self/task")) == before + count - 1


def no_thread_can_be_started():
    def refuse(_):
        raise RuntimeError("can't start new thread")

    def child():
        threading.Thread.start = refuse
        fuse()

    in_a_fork(child)


def bad_value_in_a_large_batch():
    import fastfusion as ff

    def check():
        for sample in (0, 12_345, len(BIG) - 1):
            spoilt = BIG.copy()
            spoilt[[sample, -1], 3, 4] = np.nan
            with np.testing.assert_raises_regex(ValueError, f"sample {sample}, member 3, class 4 is NaN"):
                ff.mean(spoilt)
        fuse()

    check()
    in_a_fork(check)


def long_batch(path, way):
    """Prints how many samples were done when Ctrl-C was heard."""
    import fastfusion as ff

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    if way == "plain":  # which keeps the workqueue layer out of use
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    out = np.memmap(path, np.float32, "r+").reshape(-1, 2)
    profiles = np.broadcast_to(np.full((4000, 2), 0.5, np.float32), (len(out), 4000, 2))
    try:
        ff.generalized_mean(profiles, 0.1, member_axis=-2, out=out, threads=1 if way == "serial" else None)
    except KeyboardInterrupt:
        done = np.count_nonzero(out[:, 0])
        fuse()
        assert np.count_nonzero(out[:, 0]) == done, "a thread went on writing"
        print(done)


def interrupt_while_waiting_for_a_helper():
    from fastfusion.engine.runtime import tasks, threads

    signal.signal(signal.SIGINT, signal.default_int_handler)
    helping, finished = threading.Event(), threading.Event()

    def work(_):
        if threading.current_thread() is threading.main_thread():
            helping.wait()
            return
        helping.set()
        for _ in range(2):
            time.sleep(0.15)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.15)
        finished.set()

    tasks.work_serially.function = lambda: work
    try:
        threads._on_plain_threads(np.zeros(len(tasks.Job._fields), np.int64), 2)
    except KeyboardInterrupt:
        assert finished.is_set(), "the caller may now free arrays that the helper still writes to"
    else:
        raise AssertionError("the interrupt was lost")


if __name__ == "__main__":
    faulthandler.enable()
    if os.environ.get("NUMBA_THREADING_LAYER") == "omp":
        try:
            importlib.import_module("numba.np.ufunc.omppool")
        except ImportError:
            print("this Numba has no OpenMP layer")
            sys.exit(77)
    globals()[sys.argv[1]](*sys.argv[2:])
