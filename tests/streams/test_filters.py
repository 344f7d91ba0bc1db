"""The kernel that updates Adaptive, against its twin and a worked example."""

import numpy as np
import pytest

from fastfusion.streams import filters


@pytest.mark.slow
@pytest.mark.parametrize(("members", "classes"), [(1, 2), (7, 2), (4, 5), (2, 32), (2, 33)])
def test_the_kernel_matches_its_twin(members, classes, monkeypatch):
    rng = np.random.default_rng(classes)
    logs = np.log(rng.dirichlet(np.full(classes, 0.3), (230, 1 + members)) + 1e-3)
    lesson = logs, rng.integers(classes, size=230), rng.random(230) * (rng.random(230) > 0.1)
    start = filters.new_filters(members, classes)
    compiled = filters.learn(start, *lesson)
    monkeypatch.setattr(filters, "JIT_DISABLED", True)
    expected = filters.learn(start, *lesson)
    assert np.ptp(expected["losses"]) > 0
    for name, values in filters.new_filters(members, classes).items():
        np.testing.assert_allclose(compiled[name], expected[name], rtol=1e-8, atol=1e-11, err_msg=name)
        np.testing.assert_array_equal(start[name], values)


def test_one_sample_by_hand():
    """With no opinion from anyone only the biases move. Their gap has the variance 0.2, and gains the information ¼."""
    learned = filters.learn(filters.new_filters(1, 2), np.zeros((1, 2, 2)), np.array([1]), np.ones(1))
    variance = 1 / (1 / 0.2 + 1 / 4)
    gap = variance / 2 / (1 + variance / 4)
    np.testing.assert_allclose(learned["means"][:, 0], [1, 0, -gap / 2, gap / 2], atol=1e-14)
