import os
import subprocess
import sys

import numpy as np
import pytest
from adapter_cases import COMBINERS, FROM_ALL_DATA, FROM_SUMS, blank, ensemble, rule_call
from numpy.testing import assert_allclose, assert_array_equal

import fastfusion as ff
from fastfusion.rules import RULES

dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
PROFILES, TRUTH = ensemble()
NAMES = np.array(["ant", "cat", "dog"])
CHUNKS = ((50, 0, 1, 69), 3, 2)  # with an empty chunk, and cuts through members and classes


def lazy(values, chunks=CHUNKS):
    return da.from_array(values, chunks=chunks, asarray=False)


def computed(make):
    """The result of `make`, which must compute nothing itself and must declare its shape and type rightly."""

    def refuse(*_, **__):
        raise AssertionError("something was computed")

    with dask.config.set(scheduler=refuse):
        result = make()
    values = np.asarray(result.compute())
    assert isinstance(result, da.Array)
    assert (result.shape, result.dtype) == (values.shape, values.dtype)
    return values


@pytest.mark.parametrize("name", sorted(RULES))
def test_every_rule_is_lazy_and_gives_the_same_bits(name):
    fuse = rule_call(name)
    assert_array_equal(computed(lambda: fuse(lazy(PROFILES))), fuse(PROFILES))


@pytest.mark.parametrize("dtype", ["float16", "float32", ">f8", "bool"])
def test_number_types(dtype):
    profiles = PROFILES.astype(dtype)
    assert_array_equal(computed(lambda: ff.mean(lazy(profiles))), ff.mean(profiles), strict=True)
    assert_array_equal(computed(lambda: ff.binary(lazy(profiles))), ff.binary(profiles), strict=True)


@pytest.mark.parametrize(("shape", "axis"), [((4, 3), None), ((6, 20, 4, 3), None), ((4, 120, 3), 0), ((0, 4, 3), -2)])
def test_leading_axes(shape, axis):
    profiles = np.resize(PROFILES, shape)
    model, array = ff.FixedRule("median", member_axis=axis), lazy(profiles, (3, *[7] * (len(shape) - 1)))
    assert_array_equal(computed(lambda: ff.median(array, member_axis=axis)), ff.median(profiles, member_axis=axis))
    assert_array_equal(computed(lambda: model.predict(array)), model.predict(profiles))


def test_members_may_differ_in_chunks_type_and_laziness():
    masked = np.ma.masked_greater(PROFILES[:, 2], 0.7)
    members = [PROFILES[:, 0].astype("f4"), PROFILES[:, 1], masked, None, masked]
    given = [lazy(members[0], (50, 2)), lazy(members[1], (7, 3)), masked, None, lazy(masked, (120, 1))]
    expected = ff.median(members, nan_policy="omit")
    assert_array_equal(computed(lambda: ff.median(given, nan_policy="omit")), expected)


def test_unknown_chunk_sizes():
    kept = PROFILES[:, 0, 0] > 0.3
    array = lazy(PROFILES)[lazy(kept, CHUNKS[:1])]
    assert_array_equal(ff.mean(array).compute(), ff.mean(PROFILES[kept]))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        ff.mean([array[:, 0], array[:, 1]])
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        ff.DempsterShafer().fit(array, TRUTH[kept])
    with pytest.raises(ValueError, match=r"in the chunk \(3,\), counting from its start: sample 0"):
        ff.mean((lazy(PROFILES) + (np.arange(120) > 50)[:, None, None])[lazy(kept, CHUNKS[:1])]).compute()


def test_results_with_other_parameters_do_not_share_tasks():
    array, weights = lazy(PROFILES), np.array([[1.0, 0, 0]] * 4).tolist()
    first, expected = ff.weighted_average(array, weights), ff.weighted_average(PROFILES, weights)
    weights[0][1] = 1.0  # after the first result was asked for
    results = dask.compute(first, ff.weighted_average(array, weights), ff.minimum(array), ff.maximum(array))
    assert_array_equal(results, [expected, ff.weighted_average(PROFILES, weights), PROFILES.min(1), PROFILES.max(1)])


def test_a_bad_value_is_named_by_its_place_in_the_whole_array():
    profiles = PROFILES.copy()
    profiles[77, 2, 1] = np.nan
    with pytest.raises(ValueError, match="sample 77, member 2, class 1 is NaN"):
        ff.mean(lazy(profiles)).compute()
    with pytest.raises(ValueError, match="sample 77, member 2, class 1 is NaN"):
        ff.DempsterShafer().fit(lazy(profiles), TRUTH)
    with pytest.raises(ValueError, match=r"sample \(3, 17\), member 2, class 1 is NaN"):
        ff.mean(lazy(profiles.reshape(6, 20, 4, 3), (2, 8, 4, 3))).compute()


def test_bad_arguments_are_refused_before_anything_is_computed():
    array = lazy(PROFILES)
    with pytest.raises(ValueError, match="weights"):
        ff.owa(array, [1, 2])
    with pytest.raises(ValueError, match="out cannot hold a lazy result"):
        ff.mean(array, out=np.empty((120, 3)))
    with pytest.raises(TypeError, match="real numbers"):
        ff.mean(array.astype(complex))
    with pytest.raises(ValueError, match="member 'b' is None"):
        ff.mean({"a": array[:, 0], "b": None})
    with pytest.raises(ValueError, match="member 1 has the shape"):
        ff.mean([array[:, 0], array[1:, 1]])
    with pytest.raises(ValueError, match="fitted on 4 members and 3 classes"):
        ff.DempsterShafer().fit(PROFILES, TRUTH).predict(array[:, :3])
    with pytest.raises(ValueError, match="priors"):
        ff.convert.leaf_probabilities(array, "m", priors=[1, 2])


@pytest.mark.slow
def test_frames_are_not_read_by_position():
    pd, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame(PROFILES[:, 0], columns=NAMES)
    with pytest.raises(TypeError, match="to_numpy"):
        ff.mean([lazy(PROFILES)[:, 0], frame])
    for function in (ff.mean, ff.binary, ff.convert.softmax):
        with pytest.raises(TypeError, match="to_dask_array"):
            function([dd.from_pandas(frame, npartitions=2)] * 2)


@pytest.mark.parametrize("model", COMBINERS, ids=repr)
def test_every_combiner_is_lazy_and_gives_the_same_bits(model):
    fitted = blank(model).fit(dict(zip("wxyz", PROFILES.swapaxes(0, 1), strict=True)), NAMES[TRUTH])
    members = {name: lazy(PROFILES)[:, "wxyz".index(name)] for name in "zwyx"}
    for method in (fitted.supports, fitted.predict_proba, fitted.predict):
        assert_array_equal(computed(lambda method=method: method(members)), method(PROFILES))
    assert fitted.score(members, NAMES[TRUTH]) == fitted.score(PROFILES, NAMES[TRUTH])


@pytest.mark.parametrize("model", [ff.FixedRule(), *FROM_SUMS], ids=repr)
def test_a_fit_from_sums_equals_the_fit_in_memory(model):
    order = np.argsort(TRUTH)  # so most chunks lack most classes
    profiles, y, weights = PROFILES[order], NAMES[TRUTH[order]], np.random.default_rng(0).random(120)
    profiles[::7, 1], weights[:6] = np.nan, 0
    expected = blank(model, nan_policy="omit").fit(profiles, y, weights)
    fitted = blank(model, nan_policy="omit").fit(lazy(profiles, ((0, *[6] * 20), 3, 2)), lazy(y, 50), weights)
    assert fitted.classes_.tolist() == NAMES.tolist()
    assert_allclose(fitted.supports(PROFILES), expected.supports(PROFILES), atol=1e-9)


@pytest.mark.parametrize("model", FROM_ALL_DATA, ids=repr)
def test_other_fits_ask_for_a_sample(model):
    with pytest.raises(TypeError, match="pass a sample"):
        blank(model).fit(lazy(PROFILES), TRUTH)


def test_a_lazy_fit_can_be_continued_merged_and_saved(tmp_path):
    members = dict(zip("wxyz", PROFILES.swapaxes(0, 1), strict=True))
    model = ff.DempsterShafer().fit({name: lazy(member[:40], 15) for name, member in members.items()}, TRUTH[:40])
    model.partial_fit({name: lazy(members[name][40:80], 15) for name in "zyxw"}, TRUTH[40:80])
    model.merge(ff.DempsterShafer().fit({name: member[80:] for name, member in members.items()}, TRUTH[80:]))
    model.save(tmp_path / "model")
    assert_allclose(ff.load(tmp_path / "model").templates_, ff.DempsterShafer().fit(PROFILES, TRUTH).templates_)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Dask currently has limited support")  # from its older releases
def test_labels_and_weights_in_every_form():
    pd, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    y, array = NAMES[TRUTH], lazy(PROFILES)
    expected = ff.WeightedAverage(shrinkage="auto").fit(PROFILES, y, np.full(120, 3))
    series = [dd.from_pandas(pd.Series(y, dtype=dtype), npartitions=3) for dtype in (None, "category")]
    forms = [y.tolist(), y[:, None], pd.Series(y), lazy(y.astype(object), 7), *series]
    for labels, weights in zip(forms, [3, da.full(120, 3.0, chunks=9), [3] * 120] * 2, strict=True):
        fitted = ff.WeightedAverage(shrinkage="auto").fit(array, labels, weights)
        assert_allclose(fitted.weights_, expected.weights_)
        assert fitted.score(array, labels, weights) == expected.score(PROFILES, y)
        assert ff.FixedRule().fit(array, labels).classes_.tolist() == NAMES.tolist()
    images = ff.WeightedAverage(shrinkage="auto").fit(lazy(PROFILES.reshape(6, 20, 4, 3), (2, 3, 4, 3)), y, 3)
    assert_allclose(images.weights_, expected.weights_)


@pytest.mark.slow
def test_labels_and_weights_under_query_planning():
    """Dask reads the setting once, on import."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    command += ["-k", "in_every_form or ignored_labels or stacked"]
    planning = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    if subprocess.run([sys.executable, "-c", "import dask.array"], env=planning, capture_output=True).returncode:
        pytest.skip("this Dask cannot import its own arrays with query planning on")
    done = subprocess.run(command, env=planning, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:]


@pytest.mark.parametrize("blank_model", [ff.FixedRule("median"), ff.DempsterShafer()], ids=repr)
def test_ignored_labels(blank_model):
    y, array = np.where((np.arange(120) % 5 == 0) | (np.arange(120) > 50), 255, TRUTH), lazy(PROFILES)
    kept, members = y != 255, dict(enumerate(PROFILES.swapaxes(0, 1)))
    expected = blank(blank_model).fit(PROFILES[kept], y[kept])
    in_chunks = blank(blank_model)
    for rows in (slice(40), slice(40, 60), slice(60, None)):  # the last is all ignored
        in_chunks.partial_fit({i: member[rows] for i, member in members.items()}, y[rows], ignore_label=255)
    for model in (
        blank(blank_model).fit(array, y, ignore_label=255),
        blank(blank_model).partial_fit(array, lazy(y, 50), ignore_label=255),
        in_chunks,
    ):
        assert model.classes_.tolist() == [0, 1, 2]
        assert_allclose(model.supports(PROFILES), expected.supports(PROFILES))
        assert model.score(array, y, ignore_label=255) == expected.score(PROFILES[kept], y[kept])
    with pytest.raises(ValueError, match="no sample"):
        expected.score(array, np.full(120, 255), ignore_label=255)


LOGITS, IS_FIRST = np.log(PROFILES), TRUTH == 0
IMAGES, MASKS = LOGITS.reshape(6, 5, 4, 4, 3).transpose(3, 0, 4, 1, 2), TRUTH.reshape(6, 5, 4)
FORMS = {
    "logits": ({"input": "logits"}, LOGITS.astype("f2"), TRUTH),
    "multi-label logits": ({"input": "multilabel_logits"}, LOGITS, TRUTH),
    "scores": ({"input": "binary"}, PROFILES[:, :, 0], IS_FIRST),
    "scores, members first": ({"input": "binary", "member_axis": 0}, PROFILES[:, :, 0].T, IS_FIRST),
    "named margins": ({"input": "binary_logits"}, dict(zip("wxyz", LOGITS[:, :, 0].T + 1, strict=True)), IS_FIRST),
    "one and two columns": ({"input": "binary"}, [PROFILES[:, 0, 0], PROFILES[:, 1, 1::-1]], IS_FIRST),
    "images": ({"input": "logits", "class_axis": 1}, dict(enumerate(IMAGES)), MASKS),
    "stacked images": ({"input": "logits", "class_axis": 2, "member_axis": 0}, IMAGES, MASKS),
    "binary images": ({"input": "binary_logits", "class_axis": 1}, list(IMAGES[:, :, :1] + 1), MASKS == 0),
}


@pytest.mark.parametrize(("keywords", "profiles", "y"), FORMS.values(), ids=FORMS)
def test_fits_and_scores_on_any_input(keywords, profiles, y):
    def cut(values):
        return lazy(values, tuple(size // 2 + 1 for size in values.shape))

    if isinstance(profiles, np.ndarray):
        array = cut(profiles)
    else:
        array = {k: cut(v) for k, v in profiles.items()} if isinstance(profiles, dict) else list(map(cut, profiles))
    for model in (ff.WeightedAverage(), ff.DecisionTemplates(), ff.FixedRule("geometric_mean")):
        fitted, expected = blank(model, **keywords).fit(array, cut(y)), blank(model, **keywords).fit(profiles, y)
        assert_allclose(fitted.supports(profiles), expected.supports(profiles), atol=1e-6)
        assert fitted.score(array, y) == fitted.score(profiles, y) > 0.6
    unfitted = ff.FixedRule(**keywords)
    assert unfitted.score(array, y) == unfitted.score(profiles, y)


def test_a_score_with_weights_by_name():
    members, model = dict(zip("wxyz", PROFILES.swapaxes(0, 1), strict=True)), ff.FixedRule("weighted_average")
    model.set_params(weights={"z": 1, "y": 0, "x": 0, "w": 0})
    expected = np.mean(PROFILES[:, 3].argmax(axis=1) == TRUTH)
    assert model.score({name: lazy(member, 50) for name, member in members.items()}, TRUTH) == expected


def test_reversed_classes_are_noticed_across_chunks():
    scores, model = lazy(PROFILES[:, :, 0], 12), ff.WeightedAverage(input="binary")
    with pytest.raises(ff.ImplausibleInput, match="y == False"):
        model.fit(scores, ~IS_FIRST)
    model.fit(scores, ~IS_FIRST, classes=[False, True]).partial_fit(scores, ~IS_FIRST)


@pytest.mark.parametrize("method", ["fit", "score"])
def test_bad_labels_and_weights(method):
    call, array = getattr(ff.DempsterShafer().fit(PROFILES, TRUTH), method), lazy(PROFILES)
    for y, weights, message in [
        (None, None, "true labels"),
        (TRUTH[1:], None, "one value per sample"),
        (np.ma.masked_equal(TRUTH, 1), None, "masked"),
        (np.where(TRUTH, TRUTH, np.nan), None, "missing labels"),
        (TRUTH, np.where(np.arange(120) == 77, -1, 1), "negative, but that of sample 77"),
        (TRUTH, np.zeros(120), "with any weight"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(array, y, weights)


def test_score_matches_labels_as_it_does_in_memory():
    model, array = ff.FixedRule().fit(PROFILES, classes=["0", "1", "2"]), lazy(PROFILES)
    stray = np.where(np.arange(120) == 50, 9, TRUTH)  # the whole of one chunk
    assert model.score(array, stray) == model.score(PROFILES, stray) > 0.5
    with pytest.raises(ValueError, match="not among the classes"):
        model.score(array, NAMES[TRUTH])
    with pytest.raises(ValueError, match="not among the classes"):
        ff.FixedRule().score(array, TRUTH + 1)


def test_more_members_than_samples_are_no_evidence():
    profiles, truth = ensemble(30, 70)
    model = ff.DempsterShafer().fit(lazy(profiles, 20), truth)
    assert_array_equal(model.predict(lazy(profiles, 20)), model.predict(profiles))
    assert_array_equal(ff.mean(lazy(profiles, 20)), ff.mean(profiles))


def test_temperature_scaling():
    scaling, array = ff.TemperatureScaling().fit(PROFILES, TRUTH), lazy(PROFILES)
    expected = scaling.transform(PROFILES)
    assert_array_equal(computed(lambda: scaling.transform(array)), expected)
    assert_array_equal(computed(lambda: scaling.transform([array[:, i] for i in range(4)])[2]), expected[:, 2])
    with pytest.raises(TypeError, match="pass a sample"):
        scaling.fit(array, TRUTH)
    scaling.set_params(member_axis=0)
    assert_array_equal(computed(lambda: scaling.transform(array.swapaxes(0, 1))), expected.swapaxes(0, 1))


@pytest.mark.parametrize(
    "convert",
    [
        ff.convert.softmax,
        ff.convert.sigmoid,
        lambda scores: ff.convert.softmax(scores, [1, 2, 3, 4]),
        lambda scores: ff.convert.sigmoid(scores[..., 0], [1, 2, 3, 4]),
        lambda scores: ff.convert.softmax([scores[:, 0], scores[:, 1]], [1, 2])[1],
        lambda scores: ff.convert.distance_weighted(scores, [0, 4, 4], 5),
        lambda scores: ff.binary([scores[:, 0, 0], scores[:, 1, :1], scores[:, 2, :2], PROFILES[:, 0, 0]]),
    ],
)
@pytest.mark.parametrize("scores", [PROFILES.astype("f4"), np.ma.masked_greater(PROFILES, 0.8)], ids=["f4", "masked"])
def test_converters(convert, scores):
    assert_array_equal(computed(lambda: convert(lazy(scores))), convert(scores), strict=True)


def test_leaf_probabilities():
    counts = (PROFILES * 10).astype(int)
    expected = ff.convert.leaf_probabilities(counts, "m", priors=[1, 2, 3])
    assert_array_equal(computed(lambda: ff.convert.leaf_probabilities(lazy(counts), "m", priors=[1, 2, 3])), expected)
