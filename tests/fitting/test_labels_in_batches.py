"""Labels, weights and groups as an evaluation loop collects them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastfusion as ff

RNG = np.random.default_rng(0)
PROFILES, Y, WEIGHTS = RNG.dirichlet(np.ones(3), (24, 2)), RNG.permutation(24) % 3, RNG.integers(1, 4, 24)


class Tensor:
    """As far as labels go, PyTorch's and JAX's are this."""

    def __init__(self, values):
        self._values = np.asarray(values)

    def __array__(self, dtype=None, copy=None):
        return self._values


@pytest.fixture(params=["stand-in", "numpy", "list", "torch", "jax.numpy"])
def tensor(request):
    own = {"stand-in": Tensor, "numpy": np.array, "list": lambda values: values.tolist()}
    return own.get(request.param) or pytest.importorskip(request.param).asarray


COLLECTED = {
    "single": list,
    "batches of one": lambda values: np.split(values, len(values)),
    "even batches": lambda values: np.split(values, 3),
    "a short last batch": lambda values: np.split(values, [10, 20]),
    "one batch": lambda values: [values],
    "columns": lambda values: np.split(values[..., None], [10, 20]),
    "a squeezed last batch": lambda values: [values[:-1], values[-1]],
}


@pytest.mark.parametrize("collect", COLLECTED.values(), ids=COLLECTED)
@pytest.mark.slow
def test_a_list_of_tensors(tensor, collect):
    y, weights = ([tensor(part) for part in collect(values)] for values in (Y, WEIGHTS))
    model, expected = ff.DecisionTemplates().fit(PROFILES, y, weights), ff.DecisionTemplates().fit(PROFILES, Y, WEIGHTS)
    assert_array_equal(model.templates_, expected.templates_)
    assert model.classes_.tolist() == ff.FixedRule().fit(PROFILES, y).classes_.tolist() == [0, 1, 2]
    assert model.score(PROFILES, y, weights) == expected.score(PROFILES, Y, WEIGHTS)


@pytest.mark.parametrize("collect", [list, lambda masks: np.split(masks, 2), lambda masks: np.split(masks, [3])])
def test_masks_of_images(tensor, collect):
    y = [tensor(part) for part in collect(Y.reshape(4, 3, 2))]
    found = ff.DecisionTemplates().fit(PROFILES.reshape(4, 3, 2, 2, 3), y)
    assert_array_equal(found.templates_, ff.DecisionTemplates().fit(PROFILES, Y).templates_)


def test_faults_keep_their_own_messages(tensor):
    with pytest.raises(ValueError, match=r"one value per sample, the shape \(24,\), but has \(23,\)"):
        ff.DecisionTemplates().fit(PROFILES, [tensor(Y[:20]), tensor(Y[21:])])
    with pytest.raises(ValueError, match="one-hot"):
        ff.DecisionTemplates().fit(PROFILES, [tensor(row) for row in np.eye(3)[Y]])
    with pytest.raises(ValueError, match="missing labels"):
        ff.DecisionTemplates().fit(PROFILES, [tensor(Y[:20]), tensor(np.full(4, np.nan))])
