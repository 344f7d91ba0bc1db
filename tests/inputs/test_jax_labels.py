"""JAX keeps 32 bits by default, which must not change a label."""

import numpy as np
import pytest

import fastfusion as ff

jax = pytest.importorskip("jax")
PROFILES = np.array([[[0.9, 0.1], [0.8, 0.2]], [[0.3, 0.7], [0.4, 0.6]]], np.float32)


@pytest.mark.parametrize(
    ("classes", "is_jax"), [([5, 10**12], False), ([0.1, 1e300], False), ([5, 7], True), ([0.5, 2.0], True)]
)
def test_labels_keep_their_values(classes, is_jax):
    model, profiles = ff.FixedRule("mean").fit(PROFILES, classes, classes=classes), jax.numpy.asarray(PROFILES)
    labels, (best, probabilities) = model.predict(profiles), model.predict_top_k(profiles, 1)
    assert labels.tolist() == best[:, 0].tolist() == model.scorer().label(profiles).tolist() == classes
    assert isinstance(labels, jax.Array) == isinstance(best, jax.Array) == is_jax
    assert isinstance(probabilities, jax.Array)
