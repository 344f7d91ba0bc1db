"""`out` never spoils other data, and no remembered call answers from values that have changed."""

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal

import fastfusion as ff
from fastfusion.execution.formula import immutable

PROFILES = np.random.default_rng(0).dirichlet(np.ones(4), (50, 3))


def test_out_may_not_be_a_member_that_is_converted_on_the_way():
    scores, pairs = np.full(5, 0.2), np.tile([0.4, 0.6], (5, 1))
    reordered = pd.Series(scores, index=range(4, -1, -1), copy=False)
    for given in ([scores, pairs], [pd.Series(scores / 2), reordered]):
        with pytest.raises(ValueError, match="overlaps the profiles"):
            ff.mean(given, input="binary", out=scores)
    assert_array_equal(scores, 0.2)


def test_out_may_not_be_a_row_of_a_request_that_is_copied():
    scorer, row = ff.FixedRule("mean", nan_policy="omit").scorer(shape=(3, 4)), PROFILES[0, 0].copy()
    with pytest.raises(ValueError, match="overlaps the profiles"):
        scorer([row, None, PROFILES[0, 1].tolist()], out=row)
    assert_array_equal(row, PROFILES[0, 0])


@pytest.mark.parametrize("strides", [(0, 8), (8, 8), (32, 0), (24, 8)])
def test_out_may_not_overlap_itself(strides):
    with pytest.raises(ValueError, match="overlaps itself"):
        ff.mean(PROFILES, out=as_strided(np.zeros(200), (50, 4), strides))


def test_out_may_be_strided_or_reversed():
    for out in (np.empty((4, 50)).T, np.empty((100, 8))[::-2, ::2]):
        assert_array_equal(ff.mean(PROFILES, out=out), ff.mean(PROFILES))


@pytest.mark.slow
def test_autograd_learns_of_a_write_to_out():
    torch = pytest.importorskip("torch")
    weights, out = torch.ones(50, 4, requires_grad=True), torch.full((50, 4), 2.0, dtype=torch.float64)
    loss = (weights * out).sum()
    ff.mean(PROFILES, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(ValueError, match="gradient"):
        ff.mean(PROFILES, out=out.requires_grad_())


@pytest.mark.slow
def test_a_scorer_takes_the_values_of_weights_that_carry_a_gradient():
    torch = pytest.importorskip("torch")
    weights = torch.tensor([1.0, 2, 3], requires_grad=True) * 1
    scorer = ff.FixedRule("weighted_average", weights=weights).scorer(shape=(3, 4))
    weights.detach().zero_()
    assert_allclose(scorer(PROFILES), np.average(PROFILES, 1, [1, 2, 3]))


def test_a_read_only_flag_is_not_trusted():
    weights = np.array([1.0, 2, 3.5])
    view = weights[:]
    weights.flags.writeable = False
    model = ff.FixedRule("weighted_average", weights=weights)
    model.supports(PROFILES), ff.weighted_average(PROFILES.astype("f4"), weights)
    view[0] = 100
    assert_allclose(model.supports(PROFILES), np.average(PROFILES, 1, [100, 2, 3.5]))
    assert_allclose(ff.weighted_average(PROFILES, np.array([1.0, 2, 3.5])), np.average(PROFILES, 1, [1, 2, 3.5]))


def test_an_immutable_array_cannot_be_made_writable():
    frozen = immutable(PROFILES.T)
    assert_array_equal(frozen, PROFILES.T)
    assert immutable(frozen) is frozen
    with pytest.raises(ValueError, match="WRITEABLE"):
        frozen.flags.writeable = True


def test_bfloat16_in_the_other_byte_order():
    plain = np.array([[0.5, 0.25], [1, 0]], ml_dtypes.bfloat16)
    assert_array_equal(ff.mean(plain.astype(plain.dtype.newbyteorder())), [0.75, 0.125])
