import numpy as np
import pytest

import fastfusion as ff

SCORES, RANKS = np.array([0.2, 0.9, 0.2, 0.5]), np.array([1 / 6, 1, 1 / 6, 2 / 3])


def test_ties_share_their_mean_rank():
    np.testing.assert_allclose(ff.convert.ranks(SCORES), RANKS)
    np.testing.assert_allclose(ff.convert.ranks(np.column_stack([SCORES, -9 * SCORES])), np.c_[RANKS, 1 - RANKS])


def test_a_rank_is_the_share_of_the_others_that_are_lower():
    table = np.random.default_rng(0).integers(-5, 5, (40, 3)).astype(np.float16)
    table[3, 0], table[4, 0] = np.inf, -np.inf
    lower, equal = (table[:, None] > table).sum(axis=1), (table[:, None] == table).sum(axis=1) - 1
    np.testing.assert_allclose(ff.convert.ranks(table), (lower + equal / 2) / 39)


def test_missing_scores_stay_missing_and_do_not_count():
    expected = [[0, np.nan, np.nan], [np.nan, 0.5, np.nan], [1, np.nan, np.nan]]
    table = np.array(expected) * 7 - 2
    np.testing.assert_array_equal(ff.convert.ranks(table), expected)
    np.testing.assert_array_equal(ff.convert.ranks(np.ma.array(np.nan_to_num(table), mask=np.isnan(table))), expected)
    assert ff.convert.ranks(np.empty((0, 3))).shape == (0, 3)


def test_large_whole_numbers_stay_distinct():
    np.testing.assert_array_equal(ff.convert.ranks(2**60 + np.array([1, 0, 2])), [0.5, 0, 1])


def test_members_stay_apart():
    first, absent, column = ff.convert.ranks([SCORES, None, -SCORES[:, None]])
    np.testing.assert_allclose([first, 1 - column[:, 0]], [RANKS, RANKS])
    assert absent is None
    np.testing.assert_allclose(ff.convert.ranks({"a": list(SCORES)})["a"], RANKS)


def test_frames_and_series_keep_their_labels():
    pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")
    frame = pd.DataFrame({"a": SCORES, "b": pd.array([3, None, 1, 1], "Int64")}, index=list("wxyz"))
    expected = (frame.rank() - 1) / (frame.count() - 1)
    pd.testing.assert_frame_equal(ff.convert.ranks(frame), expected.astype(float))
    pd.testing.assert_series_equal(ff.convert.ranks([frame["a"][::-1]])[0], expected["a"][::-1].astype(float))
    ranked = ff.convert.ranks(pl.DataFrame({"a": SCORES, "b": -SCORES}))
    np.testing.assert_allclose([ranked["a"], 1 - ff.convert.ranks(ranked["b"])], [RANKS, RANKS])


def test_refusals():
    with pytest.raises(ValueError, match=r"\(samples, members\)"):
        ff.convert.ranks(np.zeros((4, 3, 2)))
    with pytest.raises(TypeError, match="member 'a' must be real numbers"):
        ff.convert.ranks({"a": np.array(["high", "low"])})
    with pytest.raises(TypeError, match="compute"):
        ff.convert.ranks(pytest.importorskip("dask.array").ones((4, 2)))
