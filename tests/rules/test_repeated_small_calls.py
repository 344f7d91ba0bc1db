"""A small array of a shape that was seen before takes a shortcut, which must change no result, error or warning."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastfusion as ff
from fastfusion.rules import RULES

PROFILES = np.random.default_rng(0).dirichlet(np.ones(4), (4, 4))


@pytest.mark.parametrize("name", RULES)
def test_the_same_bits_with_every_keyword(name):
    function, parameters = RULES[name].function, RULES[name].example(4, 4, np.random.default_rng(0))
    expected = function(list(PROFILES.swapaxes(0, 1)), **parameters)
    for keywords in [{}, {"threads": 1}, {"member_axis": 1}, {"out": np.empty((4, 4))}, {"out": np.empty((4, 4)).T}]:
        for _ in range(2):
            found = function(PROFILES, **parameters, **keywords)
            assert_array_equal(found, expected)
            assert found is keywords.get("out", found)


def test_another_member_axis_is_still_heeded():
    ff.maximum(PROFILES)
    assert_array_equal(ff.maximum(PROFILES, member_axis=0), PROFILES.max(axis=0))
    assert_array_equal(ff.maximum(PROFILES), PROFILES.max(axis=1))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"out": np.empty((4, 4), np.float32)}, "dtype"),
        ({"out": np.empty(16)}, "shape"),
        ({"out": np.broadcast_to(np.empty((4, 4)), (4, 4))}, "read-only"),
        ({"out": PROFILES[3]}, "overlaps"),
        ({"threads": 0}, "at least 1"),
        ({"threads": True}, "whole number"),
        ({"member_axis": -2.0}, "whole number"),
    ],
)
def test_bad_keywords_are_still_refused(keywords, message):
    ff.mean(PROFILES)
    with pytest.raises((TypeError, ValueError), match=message):
        ff.mean(PROFILES, **keywords)


def test_values_are_still_checked_and_doubted():
    ff.product(PROFILES)
    with pytest.raises(ValueError, match="sample 0, member 0"):
        ff.product(PROFILES + 1)
    with pytest.warns(UserWarning, match="do not sum to 1"):
        ff.product(PROFILES / 2)


def test_a_fitted_shape_is_still_required():
    fitted = ff.FixedRule("median").fit(PROFILES[:, :3])
    ff.FixedRule("median").predict_proba(PROFILES)
    with pytest.raises(ValueError, match="fitted on 3 members"):
        fitted.predict_proba(PROFILES)


def test_a_remembered_call_holds_nothing_of_an_earlier_caller():
    first, second = np.array([1.0, 2, 3, 4]), np.array([1.0, 2, 3, 4])
    first.flags.writeable = False
    ff.weighted_average(PROFILES.astype(np.float32), first)
    first.flags.writeable = True
    first[0] = 100
    np.testing.assert_allclose(ff.weighted_average(PROFILES, second), np.average(PROFILES, 1, second))
