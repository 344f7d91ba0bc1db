"""partial_fit and merge."""

import pickle

import numpy as np
import pytest
from fit_cases import AT_ONCE, FROM_SUMS, assert_same_fit, each, ensemble, fresh, has_no_class_parameters
from numpy.testing import assert_allclose, assert_array_equal

import fastfusion as ff

CHUNKS = [slice(0, 1), slice(1, 1), slice(1, 50), slice(50, 170), slice(170, None)]


def sorted_by_class(nan_policy):
    """So that the early chunks lack classes."""
    profiles, y = ensemble()
    rng, order = np.random.default_rng(0), np.argsort(y)
    if nan_policy == "omit":
        profiles[rng.random((len(y), 4)) < 0.3] = np.nan
    return profiles[order].astype(np.float32), np.array(["a", "b", "c"])[y[order]], rng.uniform(0, 3, len(y))


@each(FROM_SUMS)
@pytest.mark.parametrize("nan_policy", ["raise", "omit"])
def test_chunked_and_merged_fits_equal_the_whole(blank, nan_policy):
    data, blank = sorted_by_class(nan_policy), fresh(blank, nan_policy=nan_policy)
    whole, chunked, merged = fresh(blank).fit(*data), fresh(blank), fresh(blank)
    parts = [fresh(blank).partial_fit(*(array[chunk] for array in data), classes=list("abc")) for chunk in CHUNKS]
    before = pickle.dumps(parts)
    for chunk, part in zip(CHUNKS, reversed(parts), strict=True):
        classes = None if chunk.start else list("abc")
        assert chunked.partial_fit(*(array[chunk] for array in data), classes=classes) is chunked
        assert merged.merge(part) is merged
    assert pickle.dumps(parts) == before
    for model in (chunked, merged):
        assert_same_fit(model, whole)
        assert model.classes_.tolist() == list("abc")


@each(FROM_SUMS)
def test_partial_fit_carries_on_from_fit_and_fit_starts_again(blank):
    profiles, y = ensemble()
    model, whole = fresh(blank).fit(profiles[:100], y[:100]), fresh(blank).fit(profiles, y)
    model.predict(profiles)
    assert_allclose(model.partial_fit(profiles[100:], y[100:]).supports(profiles), whole.supports(profiles), atol=1e-8)
    assert_same_fit(model.fit(profiles, y), whole)


@each([model for model in FROM_SUMS if not has_no_class_parameters(model)])
def test_a_model_waits_for_every_class(blank):
    profiles, y = ensemble()
    model = fresh(blank).partial_fit(profiles[y < 2], y[y < 2], classes=[0, 1, 2])
    with pytest.raises(ValueError, match=r"more calls of partial_fit.*\[2\] have no training sample"):
        model.predict(profiles)


@each(FROM_SUMS)
def test_a_refused_chunk_changes_nothing(blank):
    profiles, y = ensemble()
    model = fresh(blank).partial_fit(profiles, y)
    before, late_fault = pickle.dumps(model), profiles.copy()
    late_fault[-1, 2, 1] = np.nan
    for data, message in [
        ((late_fault, y), "sample 239, member 2, class 1 is NaN"),
        ((profiles, y + 1), r"labels \[3\]"),
        ((profiles[:, :3], y), "fitted on 4 members"),
        ((profiles, y, None, [2, 1, 0]), "classes differ"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*data)
        assert pickle.dumps(model) == before


@each(AT_ONCE)
def test_fits_that_need_all_the_data_have_neither_method(blank):
    assert not hasattr(blank, "partial_fit") and not hasattr(blank, "merge")


def test_later_chunks_are_aligned_by_member_name():
    profiles, y = ensemble()
    model = ff.WeightedAverage().partial_fit({name: profiles[:99, i] for i, name in enumerate("abcd")}, y[:99])
    model.partial_fit({name: profiles[99:, "abcd".index(name)] for name in "cadb"}, y[99:])
    assert_same_fit(model, ff.WeightedAverage().fit(profiles, y))
    assert model.member_names_ == list("abcd")


def test_only_like_models_merge():
    profiles, y = ensemble()
    model = ff.WeightedAverage().fit(profiles, y)
    before = pickle.dumps(model)
    for other, error, message in [
        (ff.DempsterShafer().fit(profiles, y), TypeError, "only with another"),
        (ff.WeightedAverage(), ValueError, "not fitted"),
        (ff.WeightedAverage(per="class").fit(profiles, y), ValueError, "per must be the same"),
        (ff.WeightedAverage().fit(profiles[:, :3], y), ValueError, "n_members_ must be the same"),
        (ff.WeightedAverage().fit(profiles, y, classes=[2, 1, 0]), ValueError, "classes_ must be the same"),
        (ff.WeightedAverage().fit(dict(enumerate(profiles.swapaxes(0, 1))), y), ValueError, "member_names_ must"),
    ]:
        with pytest.raises(error, match=message):
            model.merge(other)
        assert pickle.dumps(model) == before


def test_sums_of_another_kind_are_not_added():
    profiles, y = ensemble()
    with pytest.raises(ValueError, match="have changed since it was fitted"):
        ff.WeightedAverage().fit(profiles, y).set_params(method="accuracy").partial_fit(profiles, y)
    with pytest.raises(ValueError, match="have changed since it was fitted"):
        ff.WeightedAverage(method="greedy").fit(profiles, y).set_params(method="accuracy").partial_fit(profiles, y)


def test_a_fixed_rule_only_checks_later_chunks():
    profiles, y = ensemble()
    members = dict(zip("abcd", profiles.swapaxes(0, 1), strict=True))
    model = ff.FixedRule().partial_fit(members, y + 1).partial_fit(dict(reversed(members.items())), y + 1)
    assert_array_equal(ff.FixedRule().merge(model).predict(members), profiles.mean(axis=1).argmax(axis=1) + 1)
    with pytest.raises(ValueError, match=r"labels \[0\]"):
        model.partial_fit(members, y)
    with pytest.raises(ValueError, match="members must be the same"):
        model.merge(ff.FixedRule().fit(dict(zip("wxyz", members.values(), strict=True)), y + 1))
    with pytest.raises(ValueError, match="same rule"):
        model.merge(ff.FixedRule("median"))
    with pytest.raises(TypeError, match="only with another"):
        model.merge(ff.LogPool())
