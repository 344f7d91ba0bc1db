"""On real worker processes, which talk over loopback only."""

import os
import signal
import time

import numpy as np
import pytest
from adapter_cases import ensemble
from numpy.testing import assert_allclose, assert_array_equal

import fastfusion as ff

distributed, da = pytest.importorskip("distributed"), pytest.importorskip("dask.array")
PROFILES, TRUTH = ensemble(2400)
PATIENCE = 120  # seconds, enough for workers that must compile their kernels

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path_factory.mktemp("workers")),
        env={"NUMBA_NUM_THREADS": "2"},  # so that a kernel could take a second thread on any machine
    )
    with cluster, distributed.Client(cluster) as client:
        yield client


def worker_processes(client):
    client.wait_for_workers(2, timeout=PATIENCE)
    return set(client.run(os.getpid).values())


def killing_the_last_reader(array, folder):
    """The same array, but the worker that reads its last chunk dies without notice, the first time only."""
    last = array.numblocks[0]

    def read(chunk, block_id=None):
        (folder / f"read {block_id[0]} {os.getpid()}").touch()
        if block_id[0] == last - 1 and not (folder / "killed").exists():
            (folder / "killed").write_text(str(os.getpid()))
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        time.sleep(0.01)  # or one worker might take every chunk
        return chunk

    return array.map_blocks(read, meta=np.empty((0, 0, 0)))


def test_kernels_run_serially_in_workers(client):
    def watch():
        from fastfusion.engine.runtime import threads

        def on_threads(*job, run=threads._on_threads):
            threads.launches += 1
            run(*job)

        threads.launches, threads._on_threads = 0, on_threads

    def launches():
        from fastfusion.engine.runtime import threads

        return threads.launches

    profiles, truth = np.tile(PROFILES, (100, 1, 1)), np.tile(TRUTH, 100)
    array = da.tile(da.from_array(PROFILES), (100, 1, 1)).rechunk((60_000, 4, 3))
    worker_processes(client)
    client.run(watch)
    model = ff.DempsterShafer(threads=2).fit(array, truth)
    scaling = ff.TemperatureScaling().fit(PROFILES, TRUTH)
    results = [
        ff.median(array, threads=2),
        model.predict_proba(array),
        model.predict(array),
        scaling.transform(array),
        ff.convert.softmax(array),
        ff.convert.sigmoid(array),
        ff.convert.distance_weighted(array, [0, 1, 1], 2),
    ]
    da.compute(*(result.sum() for result in results))
    assert model.score(array, truth) == model.score(profiles, truth)
    assert list(client.run(launches).values()) == [0, 0]
    # The same chunks, fused as plain arrays, do ask for threads: the count above could have risen.
    array.map_blocks(lambda chunk: model.predict_proba(chunk), drop_axis=1, meta=np.empty((0, 0))).sum().compute()
    assert sum(client.run(launches).values()) > 0


@pytest.mark.parametrize("job", ["fit", "predict"])
def test_a_worker_killed_mid_job_changes_nothing(client, tmp_path, job):
    workers, array = worker_processes(client), da.from_array(PROFILES, (100, 4, 3))
    assert len(workers) == 2 and os.getpid() not in workers
    in_memory = ff.DempsterShafer().fit(PROFILES, TRUTH)
    if job == "fit":
        fitted = ff.DempsterShafer().fit(killing_the_last_reader(array, tmp_path), TRUTH)
        with pytest.importorskip("dask").config.set(scheduler="synchronous"):
            assert_array_equal(fitted.templates_, ff.DempsterShafer().fit(array, TRUTH).templates_)
        assert_allclose(fitted.templates_, in_memory.templates_, rtol=1e-13)
    else:
        fused = in_memory.predict_proba(killing_the_last_reader(array, tmp_path)).compute()
        assert_array_equal(fused, in_memory.predict_proba(PROFILES))
    assert int((tmp_path / "killed").read_text()) in workers
    assert len(list(tmp_path.glob("read *"))) > array.numblocks[0]  # lost work was done again


def test_parquet_in_and_out(client, tmp_path):
    pd, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    pytest.importorskip("pyarrow")
    classes, members = ["ant", "cat", "dog"], []
    for i in range(4):
        frame = pd.DataFrame(PROFILES[:, i], columns=classes)[np.roll(classes, i)]
        dd.from_pandas(frame, npartitions=i + 2).to_parquet(tmp_path / f"member{i}")
        members.append(dd.read_parquet(tmp_path / f"member{i}")[classes].to_dask_array(lengths=True))
    dd.from_dask_array(ff.median(members), columns=classes).to_parquet(tmp_path / "fused", write_index=False)
    assert_array_equal(dd.read_parquet(tmp_path / "fused").compute(), ff.median(PROFILES))
