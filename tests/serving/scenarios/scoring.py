"""Scorers in a process of their own. Usage: python scoring.py FUNCTION [ARGUMENT...]"""

import faulthandler
import gc
import os
import pickle
import sys
import warnings
from pathlib import Path

import numba
import numpy as np

import fastfusion as ff

sys.path.insert(0, str(Path(__file__).parents[1]))
from serving_models import COMBINERS, assert_same_bits, by_name, ensemble, fitted

PROFILES = ensemble(20, seed=5, absent=0.2)[0]


def in_joblib():
    import joblib

    model = fitted("weights by accuracy", "omit")
    scorer = model.scorer()
    results = joblib.Parallel(2, timeout=120)(joblib.delayed(call)(PROFILES) for call in (scorer, model.predict_proba))
    for result in results:
        assert_same_bits(result, model.predict_proba(PROFILES))


def memory_growth():
    """Prints the growth of the resident set in bytes, which also counts what the kernels allocate."""
    scorer, profile, out = fitted("median", "omit").scorer(), PROFILES[0], np.empty(4)
    named, bad = by_name(profile), profile + 2

    def resident_after(rounds):
        for _ in range(rounds):
            for _ in range(333):
                scorer(profile), scorer(profile, out), scorer.label(profile)
            for _ in range(5):
                scorer(named), scorer(PROFILES)
            try:
                scorer(bad)
            except ValueError:
                continue
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    before = resident_after(20)
    print(resident_after(1000) - before)


def save_answers(folder):
    answers = {kind: fitted(kind, "omit").predict_proba(PROFILES) for kind in COMBINERS}
    Path(folder, "answers").write_bytes(pickle.dumps(answers))


def without_the_compiler(folder):
    assert numba.config.DISABLE_JIT
    ff.warmup()
    for kind, compiled in pickle.loads(Path(folder, "answers").read_bytes()).items():
        fitted(kind, "omit").save(Path(folder, "model"))
        model, out = ff.load(Path(folder, "model")), np.empty(4)
        scorer, expected = pickle.loads(pickle.dumps(model.scorer())), model.predict_proba(PROFILES)
        np.testing.assert_allclose(expected, compiled, atol=1e-6, err_msg=kind)
        for profile in PROFILES[0], PROFILES[0].tolist(), by_name(PROFILES[0]):
            np.testing.assert_allclose(scorer(profile), expected[0], atol=1e-12, err_msg=kind)
            assert scorer.label(profile) == model.predict(PROFILES)[0]
        assert scorer.kernel(PROFILES[1], out) == 0
        np.testing.assert_allclose(out, expected[1], atol=1e-12)
        assert [scorer.kernel(PROFILES[1] + 2, out), scorer.kernel(PROFILES[1], out[1:])] == [1, 2]
        np.testing.assert_raises_regex(ValueError, "must lie in", scorer, PROFILES[0] + 2)
    calibrated = ff.TemperatureScaling().fit_transform(*ensemble())
    np.testing.assert_allclose(calibrated.sum(axis=2), 1)


def cached_callers(rule):
    """Each run has other addresses, and another rule, so a caller that came from Numba's cache would be wrong."""
    global KERNEL
    model = fitted(rule, "omit")
    KERNEL = enclosed = model.scorer("float64").kernel
    gc.collect()

    def through_a_closure(profiles, out):
        return enclosed(profiles, out)

    warnings.simplefilter("ignore", numba.NumbaWarning)  # that it cannot cache them
    for caller, parallel in (in_a_loop, False), (in_a_loop, True), (through_a_closure, False):
        out = np.empty((len(PROFILES), 4))
        assert numba.njit(cache=True, parallel=parallel)(caller)(PROFILES, out) == 0
        assert_same_bits(out, model.predict_proba(PROFILES))


def in_a_loop(profiles, out):
    failures = 0
    for i in numba.prange(len(profiles)):
        failures += KERNEL(profiles[i], out[i])
    return failures


def pickled_caller(path):
    caller, expected = pickle.loads(Path(path).read_bytes())
    out = np.empty_like(expected)
    assert caller(PROFILES, out) == 0
    assert_same_bits(out, expected)


def in_prange():
    global KERNEL
    model, profiles = fitted("fitted Dempster-Shafer", "omit"), ensemble(5000, absent=0.2)[0].astype(np.float32)
    KERNEL, out = model.scorer().kernel, np.empty((5000, 4), np.float32)
    caller = numba.njit(parallel=True, fastmath=True)(in_a_loop)  # the caller's flags must not reach the checks
    assert caller(profiles, out) == 0
    assert_same_bits(out, model.predict_proba(profiles))
    profiles[::100, 0, 0] = 7
    assert caller(profiles, out) == 50


if __name__ == "__main__":
    faulthandler.enable()
    globals()[sys.argv[1]](*sys.argv[2:])
