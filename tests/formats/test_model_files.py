"""Saving and loading: nothing is lost, and a failed save leaves the old file whole."""

import datetime
import decimal
import enum
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from serving_models import COMBINERS, LABELS, NAMES, assert_same_bits, by_name, ensemble, fitted
from serving_tools import PATIENCE, needs_fork, run, scenario

import fastfusion as ff

PROFILES, COLUMNS = ensemble(40, seed=3)
INCREMENTAL = [kind for kind, make in COMBINERS.items() if hasattr(make(), "partial_fit")]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.ffm"


@pytest.fixture
def reloaded(path):
    def save_and_load(model):
        model.save(path)
        return ff.load(path)

    return save_and_load


@pytest.fixture
def old_content(path):
    fitted("fitted Dempster-Shafer").save(path)
    return path.read_bytes()


@pytest.mark.parametrize("kind", COMBINERS)
@pytest.mark.parametrize("nan_policy", ["raise", "omit"])
def test_a_round_trip_changes_no_bit(kind, nan_policy, reloaded, path):
    model, profiles = fitted(kind, nan_policy), ensemble(40, seed=3, absent=0.2 * (nan_policy == "omit"))[0]
    loaded, content = reloaded(model), path.read_bytes()
    assert (type(loaded), repr(loaded), loaded.member_names_) == (type(model), repr(model), NAMES)
    for batch in profiles, profiles.astype(np.float32):
        assert_same_bits(loaded.supports(batch), model.supports(batch))
        assert_same_bits(loaded.scorer()(batch[0]), model.predict_proba(batch)[0])
        assert_same_bits(loaded.predict(dict(reversed(by_name(batch).items()))), model.predict(batch))
    loaded.save(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize("given", ["probabilities", "logits"])
def test_temperatures(given, reloaded):
    values = np.log(PROFILES) if given == "logits" else PROFILES
    scaling = ff.TemperatureScaling(given).fit(values, COLUMNS)
    assert_same_bits(reloaded(scaling).transform(values), scaling.transform(values))


@pytest.mark.parametrize("kind", INCREMENTAL)
def test_partial_fit_and_merge_go_on_after_a_load(kind, reloaded):
    model, other = fitted(kind), COMBINERS[kind]().fit(by_name(PROFILES), LABELS[COLUMNS])
    resumed, merged = reloaded(model), reloaded(model).merge(reloaded(other))
    expected = model.partial_fit(PROFILES, LABELS[COLUMNS]).supports(PROFILES)
    for each in resumed.partial_fit(PROFILES, LABELS[COLUMNS]), merged:
        np.testing.assert_allclose(each.supports(PROFILES), expected, atol=1e-12)


def test_a_model_that_has_not_yet_seen_every_class(reloaded):
    early = COLUMNS < 2
    loaded = reloaded(ff.DecisionTemplates().partial_fit(PROFILES[early], COLUMNS[early], classes=range(4)))
    with pytest.raises(ValueError, match="more calls of partial_fit"):
        loaded.predict(PROFILES)
    loaded.partial_fit(PROFILES[~early], COLUMNS[~early])
    np.testing.assert_allclose(loaded.templates_, ff.DecisionTemplates().fit(PROFILES, COLUMNS).templates_)


NAME_PAIRS = [
    ["7", "8"],
    ["", "naïve \N{CAT} \udcff"],
    [7, -8],
    [2**70, 2**70 + 1],
    [1.0, float("inf")],
    [False, True],
    [7, "7.5"],
    [b"a", b"\xff"],
    [(1, "a"), (2, ("b", 2.5))],
    [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
    [datetime.datetime(2020, 1, 1, 2, 3, 4, 5), datetime.datetime(2021, 1, 1, tzinfo=datetime.timezone.utc)],
    [decimal.Decimal("1.10"), decimal.Decimal("2")],
    np.array([3, 200], np.uint8),
    np.array([0.1, 0.2], np.float32),
    np.array(["a", "b"], object),
    np.array(["", "b"]),
    np.array(["2020-01-01", "2021-01-01"], "datetime64[ns]"),
    np.array([1, 2], "timedelta64[D]"),
]


@pytest.mark.parametrize("names", NAME_PAIRS, ids=ascii)
def test_class_and_member_names_keep_their_types(names, reloaded):
    members = by_name(ensemble(10, 2, 2)[0], list(names))
    model = ff.FixedRule("weighted_average", weights=[1, 9]).fit(members, classes=names)
    loaded = reloaded(model)
    assert loaded.classes_.dtype == model.classes_.dtype
    for attribute in "classes_", "member_names_":
        before, after = ([(type(name), repr(name)) for name in getattr(each, attribute)] for each in (model, loaded))
        assert after == before
    np.testing.assert_array_equal(loaded.predict(dict(reversed(members.items()))), model.predict(members))


def test_pandas_labels_and_parameters(reloaded):
    pd = pytest.importorskip("pandas")
    days = pd.date_range("2020-01-01", periods=4, tz="UTC")
    for y in pd.Series(LABELS[COLUMNS], dtype="category"), pd.Series(LABELS[COLUMNS]), pd.Series(days[COLUMNS]):
        model = ff.FixedRule("owa", weights=pd.Series([1.0, 2, 3, 2, 1])).fit(PROFILES, y)
        assert reloaded(model).predict(PROFILES).tolist() == model.predict(PROFILES).tolist()


@pytest.mark.parametrize(
    "model",
    [
        ff.FixedRule("trimmed_mean", trim=1),
        ff.FixedRule("trimmed_mean", trim=np.float32(0.2)),
        ff.FixedRule("generalized_mean", alpha=-np.inf, weights=(1, 0, 1, 1, 1), normalize=True),
        ff.FixedRule("grouped_product", groups=["a", 1, "a", 1, "1"], normalize=False),
        ff.FixedRule("weighted_average", weights=np.asfortranarray(PROFILES[0]).astype(">f4"), threads=np.int64(1)),
        ff.FixedRule("owa", weights=range(5), member_axis=1),
    ],
    ids=lambda model: model.rule,
)
def test_the_parameters_of_an_unfitted_rule(model, reloaded):
    assert_same_bits(reloaded(model).supports(PROFILES), model.supports(PROFILES))


@pytest.mark.parametrize("as_path", [str, os.fsencode])
def test_any_kind_of_path_is_used_as_given(as_path, tmp_path):
    ff.FixedRule("median").save(as_path(tmp_path / "no suffix"))
    assert os.listdir(tmp_path) == ["no suffix"]
    assert ff.load(as_path(tmp_path / "no suffix")).rule == "median"


def test_missing_files_and_folders(tmp_path):
    with pytest.raises(FileNotFoundError):
        ff.load(tmp_path / "missing")
    with pytest.raises(ValueError, match="there is no folder"):
        ff.FixedRule().save(tmp_path / "missing" / "model")


class Custom(ff.FixedRule):
    pass


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (ff.LogPool, ValueError, "not fitted"),
        (ff.TemperatureScaling, ValueError, "not fitted"),
        (lambda: ff.FixedRule("owa"), ValueError, "needs weights"),
        (lambda: fitted("euclidean templates").set_params(metric="mahalanobis"), ValueError, "covariance|fit it again"),
        (lambda: ff.FixedRule().fit(PROFILES, classes=list(enum.Enum("E", "a b c d"))), TypeError, "cannot hold"),
        (lambda: ff.FixedRule(member_axis=1).fit(np.zeros((0, 2**20 + 1, 2))), ValueError, "number of members"),
        (Custom, TypeError, "cannot hold"),
    ],
)
def test_what_could_not_be_loaded_is_not_saved(make, error, message, path, old_content):
    model = make()
    with pytest.raises(error, match=message):
        model.save(path)
    assert path.read_bytes() == old_content


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
@pytest.mark.parametrize("step", ["numpy.lib.format.write_array", "os.fsync", "os.replace"])
def test_a_failed_save_leaves_only_the_old_file(step, failure, path, old_content, monkeypatch):
    def fail(*_, **__):
        raise failure

    model = fitted("weights per class")
    with monkeypatch.context() as patch, pytest.raises(failure):
        patch.setattr(step, fail)
        model.save(path)
    assert path.read_bytes() == old_content
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.slow
@needs_fork
def test_a_full_disk_leaves_only_the_old_file(path, old_content):
    run("saving", "out_of_space", path)
    assert path.read_bytes() == old_content
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.slow
@needs_fork
@pytest.mark.parametrize("step", ["write_array", "replace"])
def test_a_kill_leaves_the_old_file_whole(step, path, old_content):
    with scenario("saving", "killed", path, step) as process:
        assert process.wait(PATIENCE) == -signal.SIGKILL
    assert path.read_bytes() == old_content


@needs_fork
def test_a_reader_sees_one_whole_model_while_others_save(path):
    models = [fitted("mahalanobis templates"), fitted("weights per profile")]
    models[0].save(path)
    with ThreadPoolExecutor(2) as pool:
        saves = [pool.submit(model.save, path) for model in models * 15]
        while not all(save.done() for save in saves):
            assert repr(ff.load(path)) in map(repr, models)
    assert [save.result() for save in saves] == [None] * 30
    assert list(path.parent.iterdir()) == [path]
