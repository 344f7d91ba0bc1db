import numpy as np
import pytest
from fit_cases import ensemble
from scipy.optimize import minimize
from scipy.special import log_softmax

import fastfusion as ff
from fastfusion.fitting.folds import make_folds


@pytest.mark.slow
@pytest.mark.parametrize("variance", [1.0, 0.01, 30])
def test_it_finds_the_most_probable_coefficients(variance):
    """The prior is written out here as a plain ridge, with a wide weight for each member beside the matrix."""
    (profiles, y), repeats = ensemble(150), np.resize([1, 2, 3], 150)
    centred = profiles - np.average(profiles, 0, repeats)

    def weights(point):
        return np.sqrt(variance) * point[7:].reshape(4, 3, 3) + np.sqrt(10) * point[:4, None, None] * np.eye(3)

    def logs(point):
        return log_softmax(np.einsum("sik,ikj->sj", centred, weights(point)) + np.sqrt(10) * point[4:7], axis=1)

    best = minimize(lambda point: point @ point / 2 - logs(point)[np.arange(150), y] @ repeats, np.zeros(43))
    model = ff.LogisticStacker(variance).fit(profiles, y, repeats)
    np.testing.assert_allclose(model.predict_proba(profiles), np.exp(logs(best.x)), atol=1e-4)
    np.testing.assert_allclose(model.weights_, weights(best.x), atol=2e-3)


@pytest.mark.slow
def test_with_few_samples_of_many_classes_auto_takes_the_best_variance_around_the_centres():
    profiles, y = ensemble(100, 3, 20)

    def loss(variance, train, test):
        found = ff.LogisticStacker(variance).fit(profiles[train], y[train]).predict_proba(profiles[test])
        return -np.log(found[np.arange(len(test)), y[test]]).sum()

    best = min((0.01, 0.1, 1, 10), key=lambda variance: sum(loss(variance, *fold) for fold in make_folds(y)))
    right = ff.LogisticStacker(best).fit(profiles, y)
    np.testing.assert_allclose(ff.LogisticStacker("auto").fit(profiles, y).weights_, right.weights_, atol=1e-3)


@pytest.mark.slow
def test_where_the_centres_are_of_no_use_auto_is_scikit_learn_s_search():
    peer, (profiles, y) = pytest.importorskip("sklearn.linear_model").LogisticRegression, ensemble(300)
    flat = np.roll(profiles, 1, axis=2).reshape(300, 12)

    def loss(C, train, test):
        return (
            -peer(C=C, tol=1e-8)
            .fit(flat[train], y[train])
            .predict_log_proba(flat[test])[range(len(test)), y[test]]
            .sum()
        )

    best = min((0.1, 0.3, 1, 3, 10), key=lambda C: sum(loss(C, *fold) for fold in make_folds(y)))
    found = ff.LogisticStacker("auto").fit(flat.reshape(300, 4, 3), y, classes=range(3)).weights_
    np.testing.assert_allclose(found.reshape(12, 3), peer(C=best, tol=1e-8).fit(flat, y).coef_.T, atol=0.01)


def test_it_undoes_columns_that_every_member_has_rotated():
    profiles, y = ensemble(900)
    rotated = np.roll(profiles, 1, axis=2)
    assert ff.FixedRule().score(rotated, y) < 0.2
    assert ff.LogisticStacker(sanity_check=False).fit(rotated[:600], y[:600]).score(rotated[600:], y[600:]) > 0.8


def test_separable_samples_do_not_make_it_certain():
    y = np.arange(20) % 2
    assert 0.9 < ff.LogisticStacker().fit(np.eye(2)[y, None], y).predict_proba([[1, 0]])[0] < 0.999


def test_the_rule_serves_scikit_learn_s_coefficients():
    profiles, y = ensemble()
    peer = pytest.importorskip("sklearn.linear_model").LogisticRegression().fit(profiles.reshape(240, 12), y)
    found = ff.logistic(profiles, peer.coef_.T.reshape(4, 3, 3), bias=peer.intercept_)
    np.testing.assert_allclose(found, peer.predict_proba(profiles.reshape(240, 12)), rtol=1e-11)


def test_too_large_a_profile_is_refused():
    with pytest.raises(ValueError, match="use LogPool"):
        ff.LogisticStacker().fit(np.full((2, 3000, 2), 0.5), [0, 1])


@pytest.mark.slow
def test_fits_on_many_threads_leave_blas_as_it_was():
    from concurrent.futures import ThreadPoolExecutor

    import scipy.optimize  # noqa: F401  (it loads a BLAS of its own)
    from threadpoolctl import threadpool_info, threadpool_limits

    profiles, labels = ff.datasets.load_digits_ensemble()
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = [library["num_threads"] for library in threadpool_info()]
        list(pool.map(lambda model: model().fit(profiles[:200], labels[:200]), [ff.LogisticStacker, ff.LogPool] * 4))
        assert [library["num_threads"] for library in threadpool_info()] == before
