"""A process's first results. Usage: python starting.py FUNCTION [ARGUMENT...]"""

import ctypes
import faulthandler
import gc
import itertools
import os
import re
import sys
import threading
import time
import warnings
from pathlib import Path

import numba
import numpy as np
from numba.core import event

PROFILES = np.random.default_rng(0).random((80_000, 7, 10), np.float32)
PROFILES /= PROFILES.sum(axis=2, keepdims=True)


def compiled(recorder):
    return [entry.data["dispatcher"].py_func.__qualname__ for _, entry in recorder.buffer if entry.is_start]


def kernels(recorder):
    """Without the pieces that are compiled to be pasted into them."""
    return [name for name in compiled(recorder) if re.search(r"_[0-9a-f]{16}$", name)]


def importing():
    with event.install_recorder("numba:compile") as recorder:
        import fastfusion  # noqa: F401
    from fastfusion.engine.runtime.compiler import Entry, Kernel

    assert not compiled(recorder)
    assert not any(item._loaded for item in gc.get_objects() if type(item) in (Entry, Kernel))
    np.testing.assert_raises(ValueError, numba.threading_layer)


def fuse(*ways):
    """Prints how many functions had to be compiled."""
    import fastfusion as ff

    assert Path(os.environ["PYTHONPATH"]) in Path(ff.__file__).parents
    mean = np.einsum("nij->nj", PROFILES) / 7
    with event.install_recorder("numba:compile") as recorder:
        np.testing.assert_allclose(ff.mean(PROFILES[:50]), mean[:50], rtol=1e-5)
        if "large" in ways:
            np.testing.assert_allclose(ff.mean(PROFILES), mean, rtol=1e-5)
            assert numba.threading_layer()
        if "scorer" in ways:
            scorer = ff.FixedRule("mean", nan_policy="omit").scorer("float32", (7, 10))
            np.testing.assert_allclose(scorer(PROFILES[0]), mean[0] / mean[0].sum(), rtol=1e-5)
    print(len(kernels(recorder)))


def give_up_privileges():
    """Root may write anywhere. It keeps its uid, since Python itself may lie in a folder that only root can read."""
    if os.geteuid() == 0 and sys.platform == "linux":
        version_3_of_this_process, no_capabilities = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        ctypes.CDLL(None).capset(version_3_of_this_process, no_capabilities)
    try:
        Path(os.environ["PYTHONPATH"], "probe").touch()
    except PermissionError:
        return
    print("permissions do not bind this user")
    sys.exit(77)


def read_only(*ways):
    """Prints the warnings too."""
    give_up_privileges()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fuse(*ways)
    for warning in caught:
        print(warning.message)


def read_only_warmup():
    """Prints the warnings."""
    give_up_privileges()
    import fastfusion as ff

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ff.warmup("mean", "float32", input="probabilities")
    fuse("scorer")
    for warning in caught:
        print(warning.message)


def warm_up_the_mean(folder):
    import fastfusion as ff

    os.chdir(folder)
    ff.warmup("mean", "float32", input="probabilities")


def after_warming_up(name):
    """Prints the kernels that a fit, an update and a scorer still had to load or compile."""
    import fastfusion as ff
    from fastfusion.engine.runtime import cache
    from fastfusion.models.names import as_combiner

    ff.warmup(name, "float32", input="probabilities")
    assert threading.active_count() == 1
    np.testing.assert_raises(ValueError, numba.threading_layer)
    wanted, load = [], cache.load
    cache.load = lambda name, *rest: (wanted.append(name), load(name, *rest))[1]
    profiles, y = (part[:300] for part in ff.datasets.load_digits_ensemble())
    model = as_combiner(name, threads=1).fit(profiles, y)
    if hasattr(model, "partial_fit"):
        model.partial_fit(profiles, y)
    model.predict(profiles), model.scorer("float32")(profiles[0])
    print(wanted)


def race(meeting, number):
    """Each process asks for the variants in another order. Prints how many functions it compiled."""
    import fastfusion as ff

    Path(meeting, number).touch()
    while len(os.listdir(meeting)) < 4:
        time.sleep(0.005)
    rules = [(ff.minimum, np.min), (ff.maximum, np.max)][:: 1 if int(number) % 2 else -1]
    with event.install_recorder("numba:compile") as recorder:
        for dtype in ("f4", "f8")[:: 1 if int(number) < 2 else -1]:
            for rule, twin in rules:
                profiles = PROFILES[:50].astype(dtype)
                np.testing.assert_array_equal(rule(profiles), twin(profiles, axis=1))
    print(len(kernels(recorder)))


def print_a_mean():
    import fastfusion as ff

    print(ff.mean(np.full((3, 2, 2), 0.5, np.float32))[0, 0])


def upgraded_while_running(file):
    """Prints the name under which a kernel that is imported late would be saved."""
    import fastfusion  # noqa: F401

    if file:
        with open(file, "a") as source:
            source.write("# a later release\n")
    from fastfusion.fitting import sums

    print(*sums.KERNELS[0]._key("float32"))


def print_a_name():
    from fastfusion.engine.stages import driver

    print(*driver.drive._key("float32"))


def everything_after_warmup():
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from serving_models import COMBINERS, ensemble

    import fastfusion as ff
    from fastfusion.engine.runtime import cache, tasks
    from fastfusion.engine.runtime.compiler import Entry, Kernel

    ff.warmup()
    # The cache on disk may have been filled by others, so look at what this process holds.
    for kernel in (item for item in gc.get_objects() if type(item) is Kernel):
        assert kernel._loaded, f"warmup leaves out {kernel.name}"
    assert [item for item in gc.get_objects() if type(item) is Entry and not item._loaded] == [tasks.work_in_parallel]
    wanted, load = [], cache.load
    cache.load = lambda name, *rest: (wanted.append(name), load(name, *rest))[1]

    with event.install_recorder("numba:compile") as recorder:
        for dtype in ("f4", "f8"):
            for nan_policy in ("raise", "omit"):
                profiles, y = ensemble(absent=0.1 * (nan_policy == "omit"))
                profiles = profiles.astype(dtype)
                frozen = profiles[::2, :, ::-1].astype(profiles.dtype.newbyteorder())
                frozen.setflags(write=False)
                for make in COMBINERS.values():
                    model = make(nan_policy=nan_policy, threads=1).fit(profiles, y)
                    model.predict(frozen), model.supports(list(profiles.swapaxes(0, 1))), model.scorer()(profiles[0])
                ff.TemperatureScaling(nan_policy=nan_policy).fit(profiles, y).transform(profiles)
            wide, y = ensemble(80, members=40, classes=40)
            wide = wide.astype(dtype)
            ff.DempsterShafer(threads=1).fit(wide, y).predict(wide), ff.median(wide, threads=1)
            for alpha in (-np.inf, -1, 0, 1e-3, 1, 2.5, np.inf):
                ff.generalized_mean(wide, alpha, threads=1)
            ff.convert.softmax(wide[:2]), ff.convert.distance_weighted(wide[0], np.zeros((40, 40), int), 2)
        for dtype, input in itertools.product(("f2", "f4", "f8"), ("logits", "multilabel_logits", "binary_logits")):
            logits = np.log(wide[:, :3] + 1e-3).astype(dtype)
            logits = logits[..., 0] if input == "binary_logits" else logits
            vote = "majority_vote" if input == "multilabel_logits" else "borda"
            for rule, given in itertools.product(("mean", "product", vote), (logits, np.asfortranarray(logits))):
                getattr(ff, rule)(given, input=input, temperature=2, normalize=True, threads=1)
                model = ff.FixedRule(rule, input=input, threads=1)
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", ".*rows do not sum to 1")
                    model.predict_log_proba(given), model.predict_top_k(given, 2)
        ff.FuzzyMeasure.from_densities(np.full(12, 0.1)).table()
        assert not wanted, f"warmup leaves out {wanted}"
        ff.median(PROFILES)
    assert numba.threading_layer()
    assert not compiled(recorder)


if __name__ == "__main__":
    faulthandler.enable()
    globals()[sys.argv[1]](*sys.argv[2:])
