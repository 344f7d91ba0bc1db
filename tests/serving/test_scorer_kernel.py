"""`scorer.kernel`, called from the user's own compiled code."""

import gc
import pickle

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError
from serving_models import CLASSES, assert_same_bits, ensemble, fitted
from serving_tools import run

PROFILES = ensemble(20, seed=5)[0]


def caller_of(kernel):
    return numba.njit(lambda profile, out: kernel(profile, out), fastmath=True)


@pytest.fixture(scope="module")
def kernel():
    return fitted("median").scorer().kernel


@pytest.fixture(scope="module")
def caller(kernel):
    return caller_of(kernel)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_bits_of_predict_proba(kernel, caller, dtype):
    profiles = PROFILES.astype(dtype)
    expected = fitted("median").predict_proba(profiles)
    for call in kernel, caller:
        for index in 3, slice(None), slice(1), slice(0):
            out = np.zeros_like(expected[index])
            assert call(profiles[index], out) == 0
            assert_same_bits(out, expected[index])


@pytest.mark.slow
def test_supports_with_absent_members_after_the_scorer_is_gone():
    model, profiles = fitted("mahalanobis templates", "omit"), ensemble(20, absent=0.3)[0]
    profiles[4] = np.nan
    profiles.setflags(write=False)
    expected, out = model.supports(profiles), np.empty((20, CLASSES))
    call = caller_of(model.scorer(output="supports").kernel)
    del model
    gc.collect()
    assert call(profiles, out) == 0
    assert_same_bits(out, expected)


@pytest.mark.parametrize("value", [np.nan, np.inf, -0.1, 1.1])
def test_a_bad_value_is_status_1_even_under_fastmath(caller, value):
    profiles = PROFILES.copy()
    profiles[-1, -1, -1] = value
    assert caller(profiles[-1], np.empty(CLASSES)) == caller(profiles, np.empty((20, CLASSES))) == 1


@pytest.mark.slow
def test_wrong_arrays_are_status_2_and_are_left_alone(caller):
    profile, out = PROFILES[0].copy(), np.zeros(2 * CLASSES)
    for arrays in [
        (profile[1:], out[:CLASSES]),
        (profile.T.copy(), out[:CLASSES]),
        (profile, out[: CLASSES - 1]),
        (profile, out),
        (profile, out[::2]),
        (np.asfortranarray(profile), out[:CLASSES]),
        (profile, profile[2]),
        (PROFILES[:3], out.reshape(2, CLASSES)),
        (PROFILES[:1], out.reshape(2, CLASSES)),
    ]:
        assert caller(*arrays) == 2
    assert not out.any()
    assert_same_bits(profile, PROFILES[0])


@pytest.mark.parametrize(
    ("profile", "out", "message"),
    [
        (PROFILES[0], np.empty(CLASSES, np.float32), "one dtype"),
        (PROFILES[0].astype(int), np.empty(CLASSES, int), "one dtype"),
        (PROFILES[0], np.empty((1, CLASSES)), "takes the shapes"),
        (PROFILES[0], np.frombuffer(bytes(8 * CLASSES)), "writable"),
        (0.5, np.empty(CLASSES), "NumPy arrays"),
    ],
)
@pytest.mark.slow
def test_wrong_types_are_refused(kernel, caller, profile, out, message):
    with pytest.raises(TypeError, match=message):
        kernel(profile, out)
    with pytest.raises(TypingError, match=message):
        caller(profile, out)


@pytest.mark.slow
def test_what_numba_would_misread_is_refused(kernel):
    profile, out = PROFILES[0], np.empty(CLASSES)
    assert kernel(profile, out) == 0
    for misleading in profile.astype(profile.dtype.newbyteorder()), np.ma.array(profile, mask=profile > 0.5):
        with pytest.raises(TypeError, match="takes two"):
            kernel(misleading, out)


@pytest.mark.parametrize("layer", ["default", "workqueue"])
@pytest.mark.slow
def test_in_prange(layer):
    run("scoring", "in_prange", NUMBA_THREADING_LAYER=layer)


@pytest.mark.slow
def test_a_caller_with_cache_true_is_never_stale(tmp_path):
    for rule in "mean", "maximum":
        run("scoring", "cached_callers", rule, NUMBA_CACHE_DIR=tmp_path)
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.slow
def test_a_pickled_caller_works_in_another_process(tmp_path):
    model, profiles = fitted("product", "omit"), ensemble(20, seed=5, absent=0.2)[0]
    call = caller_of(model.scorer().kernel)
    assert call(profiles, np.empty((20, CLASSES))) == 0
    (tmp_path / "caller").write_bytes(pickle.dumps((call, model.predict_proba(profiles))))
    run("scoring", "pickled_caller", tmp_path / "caller")
