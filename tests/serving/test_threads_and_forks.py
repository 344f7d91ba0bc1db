"""No abort, hang or killed child, under either of Numba's usual threading layers."""

import os
import shutil
import signal
import time

import numpy as np
import pytest
from serving_tools import PATIENCE, finish, needs_fork, needs_linux, run, scenario

layers = pytest.mark.parametrize("layer", ["omp", "workqueue"])

pytestmark = pytest.mark.slow


@layers
@pytest.mark.parametrize("name", ["many_threads", "process_pools", "beside_the_users_kernel"])
def test_sharing_the_machine(name, layer):
    run("concurrency", name, NUMBA_THREADING_LAYER=layer)


@needs_fork
@layers
@pytest.mark.parametrize(
    "name", ["fork_after_use", "fork_while_others_fuse", "thread_limits", "bad_value_in_a_large_batch"]
)
def test_before_and_after_a_fork(name, layer):
    run("concurrency", name, NUMBA_THREADING_LAYER=layer)


@needs_linux
@layers
def test_import_after_a_fork(layer):
    run("concurrency", "import_after_fork", NUMBA_THREADING_LAYER=layer)


@needs_fork
@pytest.mark.parametrize("name", ["fork_while_a_lock_is_held", "no_thread_can_be_started"])
def test_a_child_depends_on_no_other_thread(name):
    run("concurrency", name)


@needs_fork
def test_fork_during_a_compile(baked, tmp_path):
    shutil.copytree(baked.kernels, tmp_path / "fastfusion")
    run("concurrency", "fork_during_a_compile", PYTHONPATH=baked.root, NUMBA_CACHE_DIR=tmp_path)


@needs_fork
def test_warmup_scorers_and_one_thread_leave_the_users_forks_safe():
    run("concurrency", "serial_use_starts_no_layer", NUMBA_THREADING_LAYER="omp")


@pytest.mark.parametrize("method", ["open", "spawn"])
def test_the_start_method_and_numbas_settings_are_left_alone(method):
    run("concurrency", "settings_are_left_alone", method)


@needs_linux
@pytest.mark.parametrize(("chosen", "expected"), [(None, "1 2 1 True"), (2, "2 2 2 True")])
def test_only_the_default_count_keeps_within_a_cpu_quota(chosen, expected):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    assert run("concurrency", "within_a_quota", NUMBA_NUM_THREADS=chosen) == expected


@needs_linux
def test_no_more_threads_exist_than_were_asked_for():
    run("concurrency", "threads_seen_by_the_system", NUMBA_THREADING_LAYER="omp")


@needs_fork
@pytest.mark.parametrize(
    ("way", "layer"), [("serial", "workqueue"), ("plain", "workqueue"), ("prange", "workqueue"), ("prange", "omp")]
)
def test_ctrl_c_leaves_most_of_a_long_batch_undone(way, layer, tmp_path):
    count = 4_000_000  # some tens of seconds
    out = np.memmap(tmp_path / "out", np.float32, "w+", shape=(count, 2))
    with scenario("concurrency", "long_batch", tmp_path / "out", way, NUMBA_THREADING_LAYER=layer) as process:
        deadline = time.monotonic() + PATIENCE
        while not out[0, 0] and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        at_the_signal = np.count_nonzero(out[:, 0])
        done = int(finish(process))
    assert done > 0
    assert done - at_the_signal < count / 100


@needs_fork
def test_ctrl_c_waits_for_helper_threads():
    run("concurrency", "interrupt_while_waiting_for_a_helper")
