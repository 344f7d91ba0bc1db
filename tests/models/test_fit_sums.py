"""The compiled sums behind the fits, against their NumPy twins."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from awkward_arrays import DTYPES, awkward_profiles, layouts, with_absent_members
from numpy.testing import assert_allclose, assert_array_equal

from fastfusion.engine.runtime.compiler import lane_count
from fastfusion.fitting import sums
from fastfusion.fitting.training import Training
from fastfusion.inputs.forms import Form, read_profiles
from fastfusion.reference import _sums as twins


def computed(profiles, y, weights, omit=False, member_axis=None):
    batch = read_profiles(profiles, Form(member_axis=member_axis, omit=omit))
    training = Training(batch, y, weights, np.arange(batch.classes), omit)
    return {name: kind.compute(training) for name, kind in sums.SUMS.items()}


def expected(profiles, y, weights):
    present, d = ~np.isnan(profiles).any(axis=2), np.nan_to_num(profiles.astype(float)).clip(0, 1)
    d[~present] = 0
    means = d.sum(axis=1, keepdims=True) / np.maximum(present.sum(axis=1), 1)[:, None, None]
    filled = np.where(present[:, :, None], d, means.astype(profiles.dtype))
    own, shared = present * weights[:, None], np.ones(present.shape) * (present.any(axis=1) * weights)[:, None]
    rows, is_class = filled.reshape(len(d), -1), np.arange(d.shape[2])[:, None] == y
    return {
        "tally": np.array([is_class @ weights, (is_class & (weights > 0)).sum(axis=1)]),
        "class_sums": twins.class_sums(d, y, own),
        "filled_class_sums": twins.class_sums(filled, y, shared),
        "hits": twins.hits(d, y, own),
        "error_moments": twins.error_moments(filled, y, shared),
        "gram": rows.T * shared[:, 0] @ rows,
    }


def check(profiles, y, weights, omit=False):
    found = computed(profiles, y, weights, omit)
    for name, right in expected(profiles, y, weights).items():
        assert found[name].shape == sums.SUMS[name].shape(*profiles.shape[1:]) and found[name].dtype == np.float64
        assert_allclose(found[name], right, rtol=1e-12, atol=1e-13, err_msg=f"{name} {profiles.shape}")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("c", [*range(2, 18), 31, 32, 33, 100])
def test_sums_match_their_twins(c, dtype):
    rng = np.random.default_rng(c)
    for n, L in [(1, 1), (15, 2), (16, 3), (17, 7), (33, 33 if c < 18 else 4), (49, 200 if c == 2 else 5)]:
        awkward, y = awkward_profiles(rng, L, c, dtype, n), rng.integers(c, size=n)
        weights = rng.random(n) * (rng.random(n) > 0.2)
        clean = awkward.clip(0, 1) + 0  # read in place, where the others are repaired first
        check(clean, y, np.broadcast_to(1.0, n))
        check(clean, y, weights)
        check(awkward, y, weights)
        check(with_absent_members(rng, awkward), y, weights, omit=True)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("omit", [False, True])
def test_every_layout_gives_the_same_sums(omit, dtype, tmp_path):
    rng = np.random.default_rng(0)
    for L, c in [(1, 2), (3, 8), (4, 11)]:
        profiles, y, weights = rng.random((37, L, c)).astype(dtype), rng.integers(c, size=37), rng.random(37)
        profiles = with_absent_members(rng, profiles) if omit else profiles
        right = computed(profiles, y, weights, omit)
        for form, given, keywords in layouts(profiles, tmp_path):
            for name, found in computed(given, y, weights, omit, **keywords).items():
                assert_allclose(found, right[name], rtol=1e-13, err_msg=f"{name}, {form}")


@pytest.mark.slow
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_late_value_that_needs_repair_counts_nothing_twice(order):
    rng = np.random.default_rng(0)
    profiles, y = rng.random((70_000, 2, 8), np.float32).copy(order), rng.integers(8, size=70_000)  # two blocks
    for last in (0.5, 1 + 5e-7, np.nan):
        profiles[-1, -1, -1] = last
        check(profiles, y, np.arange(len(y)) % 3 / 2, omit=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["class_sums", "hits", "error_moments", "gram"])
def test_a_bad_value_is_found_wherever_it_lies(name, dtype):
    for position in np.ndindex(17, 2, 9):
        profiles = np.full((17, 2, 9), 0.5, dtype)
        profiles[position] = [np.nan, 1.01, -0.01, np.inf][sum(position) % 4]
        training = Training(read_profiles(profiles), np.arange(17) % 9, np.ones(17), np.arange(9), False)
        with pytest.raises(ValueError, match="sample {}, member {}, class {} is".format(*position)):
            sums.SUMS[name].compute(training)


@pytest.mark.parametrize("dtype", DTYPES)
def test_no_kernel_writes_beside_its_sums(dtype, monkeypatch):
    rng, margin, run_task = np.random.default_rng(0), 512, sums.run_task
    for which in (sums._CLASS_SUMS, sums._HITS, sums._MOMENTS):
        for L, c in [(1, 2), (3, 7), (2, 8), (5, 9), (2, 16), (3, 17)]:
            # Adding 0 to -0 shows, so even a stray write of an empty lane is caught.
            memory = np.full(np.prod(which.packed_shape(L, c, lane_count(np.dtype(dtype)))) + 2 * margin, -0.0)

            def redirected(kernel, arguments, *rest, memory=memory):
                return run_task(kernel, (arguments[0], memory[margin:].ctypes.data, 0, 0), *rest)

            monkeypatch.setattr(sums, "run_task", redirected)
            batch = read_profiles(rng.random((40, L, c)).astype(dtype))
            sums._accumulate(which, Training(batch, np.arange(40) % c, np.ones(40), np.arange(c), False), False)
            assert memory[margin:-margin].any()
            assert_array_equal(np.signbit([memory[:margin], memory[-margin:]]), True)
            assert not memory[:margin].any() and not memory[-margin:].any()


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.slow
def test_no_kernel_of_a_fit_or_converter_touches_a_guard_page():
    here = Path(__file__).parent
    path = os.pathsep.join(filter(None, [str(here.with_name("rules")), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, str(here / "guarded_fits.py")]
    result = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True, timeout=600)
    assert result.stdout.splitlines()[-1:] == ["finished"], result.stderr
