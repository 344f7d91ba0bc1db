"""Run the kernels of the fits and converters on arrays that touch unreadable pages. A script, for test_fit_sums.py."""

import resource

import numpy as np
from guarded_run import forms, guarded

import fastfusion as ff
from fastfusion.fitting.sums import SUMS
from fastfusion.fitting.training import Training
from fastfusion.inputs.forms import Form, read_profiles

SHAPES = [(1, 1, 2), (3, 2, 3), (15, 3, 4), (16, 1, 7), (17, 2, 8), (5, 3, 9), (33, 2, 16), (2, 5, 17), (40, 2, 67)]


def run(n, L, c, dtype, edge, rng):
    profiles = rng.random((n, L, c)).astype(dtype)
    y, weights = guarded(rng.integers(c, size=n), edge), guarded(rng.random(n), edge)
    for _, given, axis in forms(profiles, edge):
        for name in ("class_sums", "hits", "error_moments"):
            SUMS[name].compute(Training(read_profiles(given, Form(member_axis=axis)), y, weights, np.arange(c), False))
    scores = guarded(profiles, edge)
    for temperature in (1.0, np.arange(1, L + 1)):
        ff.convert.softmax(scores, temperature)
    ff.convert.distance_weighted(scores, guarded(rng.integers(3, size=scores.shape), edge), 3)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for shape in SHAPES:
        for dtype in (np.float32, np.float64):
            for edge in ("first", "last"):
                print(shape, dtype, edge, flush=True)
                run(*shape, dtype, edge, np.random.default_rng(0))
    print("finished")
