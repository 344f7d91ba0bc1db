"""A scorer gives the very bits of `predict_proba`, however the profile comes."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from serving_models import CLASSES, COMBINERS, LABELS, MEMBERS, NAMES, assert_same_bits, by_name, ensemble, fitted
from serving_tools import needs_linux, run

import fastfusion as ff

every_combiner = pytest.mark.parametrize("kind", COMBINERS)
every_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])
every_policy = pytest.mark.parametrize("nan_policy", ["raise", "omit"])
SHAPE = MEMBERS, CLASSES


def requests(nan_policy="raise", dtype=np.float64, count=40):
    profiles = ensemble(count, seed=5, absent=0.25 * (nan_policy == "omit"))[0]
    profiles[1, 0], profiles[2, 0] = [1, 0, 0, 0], [1 + 5e-7, -5e-7, 0, 0]  # a veto, and rounding
    profiles[3] = 0.25  # a tie
    return profiles.astype(dtype)


def unaligned(array):
    copied = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copied[...] = array
    return copied


def or_none(row):
    return None if np.isnan(row).any() else row


ARRAY_FORMS = {
    "plain": lambda d: d,
    "read-only": lambda d: np.broadcast_to(d, d.shape),
    "Fortran": np.asfortranarray,
    "strided": lambda d: np.repeat(d, 2, axis=-1)[..., ::2],
    "reversed": lambda d: d[..., ::-1, :].copy()[..., ::-1, :],
    "byte-swapped": lambda d: d.astype(d.dtype.newbyteorder()),
    "unaligned": unaligned,
    "masked": lambda d: np.ma.array(np.nan_to_num(d, nan=0.5), mask=np.isnan(d)),
    "unpickled": lambda d: pickle.loads(pickle.dumps(d)),
}
ROW_FORMS = {
    "list of rows": list,
    "tuple of rows": tuple,
    "list with None": lambda d: list(map(or_none, d)),
    "list of masked rows": lambda d: list(ARRAY_FORMS["masked"](d)),
    "dict in another order": lambda d: dict(reversed(by_name(d).items())),
    "dict with None": lambda d: {name: or_none(row) for name, row in by_name(d).items()},
    "dict without the absent": lambda d: {name: row for name, row in by_name(d).items() if or_none(row) is not None},
}
JSON_FORMS = {
    "nested lists": np.ndarray.tolist,
    "lists with null": lambda d: [None if or_none(row) is None else row.tolist() for row in d],
    "rows of null": lambda d: np.where(np.isnan(d), None, d).tolist(),
    "object": lambda d: {name: row.tolist() for name, row in by_name(d).items() if or_none(row) is not None},
}


@every_combiner
@every_dtype
@every_policy
def test_one_profile_in_every_form(kind, dtype, nan_policy):
    model, profiles = fitted(kind, nan_policy), requests(nan_policy, dtype, 8)
    scorer, expected, labels = model.scorer(), model.predict_proba(profiles), model.predict(profiles)
    for form in {**ARRAY_FORMS, **ROW_FORMS, **(JSON_FORMS if dtype is np.float64 else {})}.values():
        for profile, probabilities, label in zip(profiles, expected, labels, strict=True):
            assert_same_bits(scorer(form(profile)), probabilities)
            assert scorer.label(form(profile)) == label


@every_combiner
@every_dtype
@every_policy
def test_small_batches_and_supports(kind, dtype, nan_policy):
    model, profiles = fitted(kind, nan_policy), requests(nan_policy, dtype)
    for output, method in ("proba", model.predict_proba), ("supports", model.supports):
        scorer, expected = model.scorer(output=output), method(profiles)
        for index in [7, *map(slice, (0, 1, 2, 3, 17, 40))] * 2:  # a shape's second call takes a shortcut
            assert_same_bits(scorer(profiles[index]), expected[index])
        assert_same_bits(scorer(profiles.reshape(4, 10, *SHAPE)), expected.reshape(4, 10, CLASSES))
        for form in (*ARRAY_FORMS.values(), by_name, lambda d: list(d.swapaxes(0, 1))):
            assert_same_bits(scorer(form(profiles)), expected)
        np.testing.assert_array_equal(scorer.label(profiles), model.predict(profiles))


@pytest.mark.parametrize("shape", [(1, 2), (3, 1000), (300, 2), (40, 37)])
@pytest.mark.parametrize("rule", ["median", "product", "borda"])
@every_policy
def test_other_shapes_of_an_unfitted_rule(rule, shape, nan_policy):
    model = ff.FixedRule(rule, nan_policy=nan_policy, member_axis=-2)
    profiles = ensemble(5, *shape, absent=0.2 * (nan_policy == "omit"))[0].astype(np.float32)
    scorer = model.scorer(shape=shape)
    assert_same_bits(np.array([scorer(profile) for profile in profiles]), model.predict_proba(profiles))
    assert [scorer.label(profile) for profile in profiles] == model.predict(profiles).tolist()


@every_dtype
@every_policy
@pytest.mark.parametrize("given", [np.float16, np.float32, np.float64, np.longdouble])
def test_a_given_dtype_casts(dtype, given, nan_policy):
    model, profiles = fitted("fitted log pool", nan_policy), requests(nan_policy, given, 8)
    profiles[4, 0, 0] = np.finfo(given).tiny
    scorer, expected = model.scorer(dtype), model.predict_proba(profiles.astype(dtype))
    with np.errstate(all="raise"):
        assert_same_bits(scorer(profiles), expected)
        for form in (*ARRAY_FORMS.values(), *ROW_FORMS.values()):
            assert_same_bits(np.array([scorer(form(profile)) for profile in profiles]), expected)


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.int64, bool])
def test_other_types_get_the_precision_that_a_batch_gets(dtype):
    model, votes = fitted("mean", "omit"), np.eye(CLASSES, dtype=dtype)[[0, 1, 1, 2, 1]]
    assert_same_bits(model.scorer()(votes), model.predict_proba(votes))
    assert_same_bits(model.scorer()([None, *votes[1:]]), model.predict_proba([None, *votes[1:, None]])[0])


@pytest.mark.parametrize("axis", [0, 1, -1, -2])
def test_the_models_member_axis_is_kept(axis):
    model = ff.FixedRule("weighted_average", weights=[1, 2, 4], member_axis=axis)
    scorer, cube = model.scorer(shape=(3, 3)), np.random.default_rng(0).random((3, 3, 3))
    for profile in [cube, cube[0], cube[0].tolist(), cube[0].T] * 2:
        assert_same_bits(scorer(profile), model.predict_proba(profile))
        np.testing.assert_array_equal(scorer.label(profile), model.predict(profile))


def test_series_and_frames_are_aligned_by_class():
    pd = pytest.importorskip("pandas")
    model, profiles = fitted("weights per class"), requests()
    scorer, expected = model.scorer(), model.predict_proba(profiles)
    frames = {name: pd.DataFrame(part, columns=LABELS).iloc[:, ::-1] for name, part in by_name(profiles).items()}
    pd.testing.assert_frame_equal(scorer(frames), pd.DataFrame(expected, columns=LABELS), check_exact=True)
    rows = {name: frame.iloc[5] for name, frame in frames.items()}
    assert_same_bits(scorer(rows), expected[5])
    assert ff.FixedRule().scorer(shape=SHAPE).label(rows) == ff.FixedRule().predict(frames)[5]


@every_dtype
def test_out(dtype):
    model, profiles = fitted("median"), requests(dtype=dtype)
    scorer, expected = model.scorer(), model.predict_proba(profiles)
    for profile, wanted in [(profiles[0], expected[0]), (list(profiles[0]), expected[0]), (profiles, expected)] * 2:
        for form in "plain", "strided", "unaligned", "unpickled":
            out = ARRAY_FORMS[form](np.zeros_like(wanted))
            assert scorer(profile, out=out) is out
            assert_same_bits(out, wanted)


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.zeros(CLASSES - 1), ValueError, "out has the shape"),
        (np.zeros((1, CLASSES)), ValueError, "out has the shape"),
        (np.zeros(CLASSES, np.float32), TypeError, "out has the dtype"),
        (np.zeros(CLASSES, np.dtype(float).newbyteorder()), TypeError, "out has the dtype"),
        (np.frombuffer(bytes(8 * CLASSES)), ValueError, "read-only"),
        (np.ma.zeros(CLASSES), TypeError, "plain NumPy array"),
        ([0.0] * CLASSES, TypeError, "plain NumPy array"),
    ],
)
def test_a_wrong_out_is_refused_untouched(out, error, message):
    with pytest.raises(error, match=message):
        fitted("mean").scorer()(requests()[0], out=out)
    assert not np.any(out)


def test_out_may_not_overlap_the_profile():
    profile = requests()[0]
    with pytest.raises(ValueError, match="overlaps"):
        fitted("mean").scorer()(profile, out=profile[-1])
    assert_same_bits(profile, requests()[0])


def test_each_result_is_a_new_array():
    scorer, profiles = fitted("mean").scorer(), requests()
    assert not np.shares_memory(scorer(profiles[0]), scorer(profiles[1]))


@pytest.mark.parametrize(
    "classes",
    [
        ["a", "b"],
        [7, -1],
        [False, True],
        [0.5, 1.5],
        [(1, "a"), (2, "b")],
        np.array(["2020-01-01", "2021-01-01"], "datetime64[ns]"),
    ],
    ids=str,
)
def test_a_label_is_the_class_itself(classes):
    profiles = np.array([[[0.1, 0.9], [0.3, 0.7]]])
    scorer = ff.FixedRule().fit(profiles, classes=classes).scorer()
    for profile in profiles[0], profiles[0].tolist(), np.ma.array(profiles[0]):
        assert scorer.label(profile) == classes[1]
        assert type(scorer.label(profile)) is type(classes[1])


@every_combiner
def test_with_nobody_present(kind):
    scorer = fitted(kind, "omit").scorer()
    for nobody in np.full(SHAPE, np.nan), [None] * MEMBERS, dict.fromkeys(NAMES), {}:
        assert_same_bits(scorer(nobody), np.full(CLASSES, np.nan))
        with pytest.raises(ValueError, match="every member is absent"):
            scorer.label(nobody)


@every_combiner
@pytest.mark.parametrize("value", [np.nan, np.inf, -0.01, 1.01])
def test_every_value_is_checked(kind, value):
    scorer, clean = fitted(kind).scorer(), requests(dtype=np.float32)[0]
    expected = scorer(clean)
    for member, column in np.ndindex(SHAPE):
        profile = clean.copy()
        profile[member, column] = value
        for call in scorer, scorer.label:
            with pytest.raises(ValueError, match=f"member {member}, class {column} is"):
                call(profile)
    assert_same_bits(scorer(clean), expected)


ROWS = by_name(requests()[0])
REFUSED = {
    "too few members": (requests()[0, 1:], ValueError, "4 members"),
    "transposed": (requests()[0].T.copy(), ValueError, "4 members and 5 classes"),
    "flat": (requests()[0].ravel(), ValueError, "need the shape"),
    "ragged": ([[0.5, 0.5], *requests()[0, 1:].tolist()], ValueError, "shape"),
    "too few rows": ([None, *requests()[0, 2:]], ValueError, "4 members|is None"),
    "text": (requests()[0].astype(str).tolist(), TypeError, "real numbers"),
    "complex": (requests()[0].astype(complex), TypeError, "real numbers"),
    "nothing": (None, ValueError, "need the shape"),
    "an empty list": ([], ValueError, "need the shape"),
    "three deep": (requests().tolist(), ValueError, "ambiguous"),
    "a misspelt member": ({name.replace("knn", "kNN"): row for name, row in ROWS.items()}, ValueError, "kNN"),
    "an extra member": ({**ROWS, "svm": ROWS["net"]}, ValueError, "svm"),
    "an unknown absent member": ({"svm": None}, ValueError, "svm"),
    "percentages": ({**ROWS, "net": [10.0, 20.0, 30.0, 40.0]}, ValueError, "member 'net', class 0 is 10.0"),
}


@every_policy
@pytest.mark.parametrize("case", REFUSED)
def test_bad_profiles(case, nan_policy):
    scorer, (profile, error, message) = fitted("median", nan_policy).scorer(), REFUSED[case]
    for call in scorer, scorer.label:
        with pytest.raises(error, match=message):
            call(profile)


@pytest.mark.parametrize("profile", [{**ROWS, "net": None}, {"net": ROWS["net"]}, [None, *requests()[0, 1:].tolist()]])
def test_an_absent_member_needs_omit(profile):
    with pytest.raises(ValueError, match='nan_policy="omit"'):
        fitted("mean").scorer()(profile)


def test_a_cast_hides_no_bad_value():
    with pytest.raises(ValueError, match="must lie in"):
        fitted("mean", "omit").scorer("float32")(np.full(SHAPE, 1e300))


def test_an_unfitted_rule_keeps_to_its_shape():
    with pytest.raises(ValueError, match="this scorer is for 3 members and 2 classes"):
        ff.FixedRule().scorer(shape=(3, 2))(np.full((2, 3), 0.5))


def test_a_dask_array_is_refused():
    array = pytest.importorskip("dask.array")
    with pytest.raises(TypeError, match="predict_proba"):
        fitted("mean").scorer()(array.from_array(requests()))


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (ff.LogPool(), {"shape": SHAPE}, "not fitted"),
        (ff.FixedRule(), {}, "needs shape"),
        (ff.FixedRule(), {"shape": (3,)}, "shape must be"),
        (ff.FixedRule(), {"shape": (3, 0)}, "shape must be"),
        (ff.FixedRule(), {"shape": (3, 2.0)}, "shape must be"),
        (ff.FixedRule(), {"shape": (3, 1)}, "single column"),
        (ff.FixedRule(), {"shape": SHAPE, "dtype": "float16"}, "dtype must be"),
        (ff.FixedRule(), {"shape": SHAPE, "output": "labels"}, "output must be"),
        (ff.FixedRule("owa", weights=[1, 2]), {"shape": SHAPE}, "one value per rank"),
        (ff.FixedRule().fit(requests()), {"shape": (2, 2)}, "was fitted on 5 members"),
    ],
)
def test_mistakes_show_when_the_scorer_is_made(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.scorer(**arguments)


def test_supports_of_a_single_column():
    assert ff.FixedRule("maximum").scorer(shape=(2, 1), output="supports")([[0.2], [0.7]]) == [0.7]


def test_parameters_that_need_float64_refuse_only_float32():
    model, profile = ff.FixedRule("harmonic_mean", weights=[1, 1e-60]), np.array([[0.2, 0.8], [0.6, 0.4]])
    scorer = model.scorer(shape=(2, 2))
    assert_same_bits(scorer(profile), model.predict_proba(profile))
    with pytest.raises(ValueError, match="too far apart for float32"):
        scorer(profile.astype(np.float32))
    with pytest.raises(ValueError, match="too far apart for float32"):
        model.scorer("float32", (2, 2))


def test_later_changes_to_the_model_do_not_reach_it():
    weights, profile = np.arange(1.0, 6), requests()[0]
    models = fitted("weights per member"), ff.FixedRule("owa", weights=weights).fit(profile)
    scorers, expected = [model.scorer() for model in models], [model.predict_proba(profile) for model in models]
    models[0].fit(*ensemble(seed=9))
    weights[0] = 100
    for scorer, probabilities in zip(scorers, expected, strict=True):
        for form in ARRAY_FORMS.values():
            assert_same_bits(scorer(form(profile)), probabilities)


def test_more_batch_shapes_than_it_remembers():
    model, profiles = fitted("mean"), requests(count=300)
    scorer, expected = model.scorer(), model.predict_proba(profiles)
    for count in [*range(300)] * 2:
        assert_same_bits(scorer(profiles[:count]), expected[:count])


@pytest.mark.parametrize("kind", ["median", "lambda measure", "fitted Dempster-Shafer"])
def test_threads_share_a_scorer(kind):
    model, profiles = fitted(kind, "omit"), requests("omit", count=3000)
    scorer, expected = model.scorer(), model.predict_proba(profiles)

    def serve(seed):
        rng = np.random.default_rng(seed)
        for start in rng.integers(1000, size=100):
            assert_same_bits(scorer(profiles[start]), expected[start])
            batch = slice(start, start + rng.choice([1, 2, 9, 2000]))  # the largest lets go of the GIL
            assert_same_bits(scorer(profiles[batch]), expected[batch])

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(serve, range(8)))
    finally:
        sys.setswitchinterval(interval)


@every_combiner
def test_pickles_hold_parameters_and_no_kernels(kind):
    model, profiles = fitted(kind, "omit"), requests("omit")
    scorer = model.scorer("float32", output="supports")
    expected, pickled = scorer(profiles), pickle.dumps((model, scorer))
    assert b"numba" not in pickled and b"engine" not in pickled
    twin_model, twin = pickle.loads(pickled)
    for each in twin, copy.deepcopy(scorer):
        assert_same_bits(each(profiles), expected)
    assert_same_bits(twin_model.predict_proba(profiles), model.predict_proba(profiles))


@pytest.mark.slow
def test_in_joblibs_processes():
    pytest.importorskip("joblib")
    run("scoring", "in_joblib")


@needs_linux
@pytest.mark.slow
def test_memory_stays_flat_over_a_million_calls():
    assert int(run("scoring", "memory_growth")) < 2**20  # about a byte a call


@pytest.mark.slow
def test_with_compiling_switched_off(tmp_path):
    cache = tmp_path / "cache"
    run("scoring", "save_answers", tmp_path)
    run("scoring", "without_the_compiler", tmp_path, NUMBA_DISABLE_JIT=1, NUMBA_CACHE_DIR=cache)
    assert not cache.exists()


def test_a_later_scorer_of_a_kind_has_its_own_parameters_and_compiles_nothing(monkeypatch):
    profile = np.array([[0.25, 0.75], [1.0, 0.0], [0.5, 0.5]])
    ff.FixedRule("weighted_average", weights=[1, 1, 2]).scorer(shape=(3, 2))
    monkeypatch.setattr("fastfusion.engine.runtime.compiler.Compiled._load_or_compile", None)
    weights = np.array([1.0, 2, 1])
    scorer = ff.FixedRule("weighted_average", weights=weights).scorer(shape=(3, 2))
    weights[0] = 100
    for dtype in (np.float32, np.float64):
        assert scorer(profile.astype(dtype)).tolist() == [0.6875, 0.3125]
        assert scorer.label(profile.astype(dtype)) == 0
