"""DecisionTemplates and DempsterShafer, against plain NumPy."""

import numpy as np
import pytest
from fit_cases import ensemble
from numpy.testing import assert_allclose, assert_array_equal

import fastfusion as ff

TEMPLATES = np.array([[[0.6, 0.4], [0.8, 0.2], [0.5, 0.5]], [[0.3, 0.7], [0.4, 0.6], [0.1, 0.9]]])


def deviations(profiles, y):
    means = np.array([profiles[y == j].mean(axis=0) for j in range(profiles.shape[2])])
    return (profiles - means[y]).reshape(len(y), -1)


@pytest.mark.parametrize("kind", [ff.DecisionTemplates, ff.DempsterShafer])
def test_a_template_is_the_weighted_mean_profile_of_its_class(kind):
    profiles, y = ensemble()
    profiles, given = profiles.astype(np.float32), np.random.default_rng(0).random(len(y))
    templates = kind().fit(profiles, y, given).templates_
    assert templates.dtype == np.float64
    assert_allclose(templates, [np.average(profiles[y == j], 0, given[y == j]) for j in range(3)], rtol=1e-13)


@pytest.mark.parametrize(
    ("model", "right"),
    [
        (ff.DecisionTemplates(), [0.9567, 0.9333]),
        (ff.DecisionTemplates("symmetric"), [0.5, 0.5333]),
        (ff.DecisionTemplates("minkowski"), [5 / 6, 0.8]),
        (ff.DecisionTemplates("minkowski", p=2), [0.9567, 0.9333]),
        (ff.DempsterShafer(), [0.5558, 0.4442]),
    ],
    ids=repr,
)
def test_the_template_examples(model, right):
    model.fit(np.concatenate([TEMPLATES + 0.05, TEMPLATES - 0.05]), [0, 1, 0, 1])
    assert_allclose(model.supports([[0.3, 0.7], [0.6, 0.4], [0.5, 0.5]]), right, atol=5e-5)


def test_the_identical_members_example():
    model = ff.DecisionTemplates().fit(np.array([[[0.55, 0.45]] * 3, [[0.2, 0.8]] * 3]), [0, 1])
    assert model.predict([[0.4, 0.6]] * 3) == 0
    assert ff.FixedRule("mean").predict([[0.4, 0.6]] * 3) == 1


@pytest.mark.slow
def test_the_long_fit_example():
    """A float32 sum would stop growing at 2^24."""
    y = np.zeros(2**25 + 1, np.uint8)
    y[-1] = 1
    profiles = np.broadcast_to(np.ones(2, np.float32), (len(y), 1, 2))
    assert_array_equal(ff.DecisionTemplates().fit(profiles, y).templates_, np.ones((2, 1, 2)))


@pytest.mark.parametrize("s", [0, 0.2, 1])
def test_mahalanobis_uses_the_pooled_covariance(s):
    profiles, y = ensemble()
    within = deviations(profiles, y)
    S = within.T @ within / len(y)
    S = (1 - s) * S + s * np.trace(S) / 12 * np.eye(12)
    model = ff.DecisionTemplates("mahalanobis", shrinkage=s).fit(profiles, y)
    assert_allclose(model.covariance_, S, atol=1e-14)
    gaps = (profiles[:, None] - model.templates_).reshape(-1, 3, 12)
    squares = np.einsum("nja,ab,njb->nj", gaps, np.linalg.pinv(S, 1e-10), gaps)
    assert_allclose(model.supports(profiles), 1 / (1 + squares / 12), atol=1e-10)


def test_mahalanobis_shrinks_by_oas_by_default():
    oas = pytest.importorskip("sklearn.covariance").oas
    profiles, y = ensemble(45)
    model = ff.DecisionTemplates("mahalanobis").fit(profiles, y)
    assert_allclose(model.covariance_, oas(deviations(profiles, y))[0], atol=1e-14)


def test_a_refit_under_another_metric_drops_the_covariance():
    profiles, y = ensemble()
    model = ff.DecisionTemplates("mahalanobis").fit(profiles, y).set_params(metric="euclidean")
    assert not hasattr(model.fit(profiles, y), "covariance_")
