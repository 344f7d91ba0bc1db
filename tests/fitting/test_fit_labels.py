"""Labels, classes and the names of members."""

import datetime
import decimal
import enum

import numpy as np
import pytest
from fit_cases import ensemble
from numpy.testing import assert_array_equal

import fastfusion as ff


class Size(str, enum.Enum):
    LARGE, MEDIUM, SMALL = "l", "m", "s"


def objects(*values):
    return np.fromiter(values, object, len(values))


SORTED_LABELS = {
    "from 1": np.array([1, 2, 3]),
    "negative": np.array([-1, 0, 1], np.int8),
    "gaps": np.array([0, 7, 255], np.uint8),
    "large": np.array([3, 2**40, 2**63 + 1], np.uint64),
    "past 64 bits": objects(1, 2**70, 2**70 + 1),
    "floats": np.array([-0.5, 0.25, np.inf]),
    "booleans": np.array([False, True]),
    "text": np.array(["", "10", "9"]),
    "text objects": objects("ant", "bee", "émeu"),
    "NumPy numbers as objects": objects(np.int64(4), np.int64(5), np.int64(6)),
    "bytes": np.array([b"a", b"b", b"c"]),
    "tuples": objects((0, "a"), (0, "b"), (1, "a")),
    "dates": objects(*(datetime.date(2020, month, 1) for month in (1, 2, 3))),
    "datetime64": np.array(["2020-01", "2020-02", "2021-01"], "datetime64[ns]"),
    "decimals": objects(*map(decimal.Decimal, ("0.1", "0.2", "3"))),
    "enumeration": objects(*Size),
}
if hasattr(np.dtypes, "StringDType"):
    SORTED_LABELS["text of any length"] = np.array(["a", "bb", "c"], np.dtypes.StringDType())


@pytest.mark.parametrize("container", [np.asarray, list])
@pytest.mark.parametrize("names", SORTED_LABELS.values(), ids=SORTED_LABELS)
@pytest.mark.parametrize("kind", [ff.FixedRule, ff.DecisionTemplates])
def test_labels_may_be_any_sortable_values(kind, names, container):
    profiles, y = ensemble(c=len(names))
    plain, labels = kind().fit(profiles, y), container(names[y])
    for model in (kind().fit(profiles, labels), kind().fit(profiles, labels, classes=container(names))):
        assert model.classes_.tolist() == names.tolist()
        assert model.predict(profiles).tolist() == names[plain.predict(profiles)].tolist()
        assert model.predict(profiles[0]) == names[plain.predict(profiles[0])]
        assert model.score(profiles, labels) == plain.score(profiles, y)


@pytest.mark.parametrize("dtype", ["category", "string", "object"])
def test_pandas_labels(dtype):
    pd = pytest.importorskip("pandas")
    profiles, y = ensemble()
    labels = pd.Series(np.array(["a", "b", "c"])[y], dtype=dtype)
    assert ff.FixedRule().fit(profiles, labels).score(profiles, labels) == ff.FixedRule().score(profiles, y)
    labels[5] = None
    with pytest.raises(ValueError, match="missing labels"):
        ff.FixedRule().fit(profiles, labels)


def test_given_classes_name_the_columns_in_their_order():
    profiles, y = ensemble()
    names = np.array(["zebra", "ant", "moth"])
    model, plain = ff.LogPool().fit(profiles, names[y], classes=names), ff.LogPool().fit(profiles, y)
    assert_array_equal(model.classes_, names)
    assert_array_equal(model.predict(profiles), names[plain.predict(profiles)])


def test_frames_name_the_classes_and_align_the_labels():
    pd = pytest.importorskip("pandas")
    profiles, y = ensemble()
    names, index = np.array(["zebra", "ant", "moth"]), np.arange(len(y)) * 3
    frames = [pd.DataFrame(own, index, names) for own in profiles.swapaxes(0, 1)]
    labels, weights = pd.Series(names[y], index), pd.Series(np.arange(len(y)), index)
    model = ff.DempsterShafer().fit(frames, labels[::-1], weights[::-1])
    assert_array_equal(model.classes_, names)
    assert_array_equal(model.templates_, ff.DempsterShafer().fit(profiles, y, weights.to_numpy()).templates_)
    with pytest.raises(ValueError, match="index of y does not match"):
        model.fit(frames, labels.reset_index(drop=True))


def test_columns_that_spell_numbers_take_the_type_of_the_labels():
    pd = pytest.importorskip("pandas")
    profiles, y = ensemble()
    frames = [pd.DataFrame(own, columns=["0", "1", "2"]) for own in profiles.swapaxes(0, 1)]
    assert ff.DempsterShafer().fit(frames, y).classes_.tolist() == [0, 1, 2]
    assert ff.DempsterShafer().partial_fit([frame[:1] for frame in frames], y[:1]).classes_.tolist() == [0, 1, 2]


def test_members_are_aligned_by_name():
    profiles, y = ensemble()
    members = dict(zip("abcd", profiles.swapaxes(0, 1), strict=True))
    model = ff.WeightedAverage().fit(members, y)
    assert_array_equal(model.supports(dict(reversed(members.items()))), model.supports(profiles))
    del members["b"]
    with pytest.raises(ValueError, match=r"\['b'\] are missing"):
        model.predict(members)


def test_a_label_that_is_no_class_scores_as_wrong():
    profiles, y = ensemble()
    model = ff.FixedRule().fit(profiles, y)
    assert model.score(profiles, np.where(y == 2, 9, y)) == np.mean((model.predict(profiles) == y) & (y != 2))
    with pytest.raises(ValueError, match="not among the classes"):
        model.score(profiles, y + 10)


def test_an_unfitted_rule_does_not_score_labels_from_1_against_columns_from_0():
    profiles, y = ensemble()
    with pytest.raises(ValueError, match=r"labels \[3\].*fit with"):
        ff.FixedRule().score(profiles, y + 1)
