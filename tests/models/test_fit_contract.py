"""What holds for every fit and every combiner."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
from fit_cases import COMBINERS, FITS, SEARCHING, TRAINED, WITH_PRIORS, assert_same_fit, each, ensemble, fresh, learned
from numpy.testing import assert_allclose, assert_array_equal

import fastfusion as ff

pytestmark = pytest.mark.filterwarnings("error")


def depends_on_the_count(model):
    return isinstance(model, WITH_PRIORS) or getattr(model, "shrinkage", 0) == "auto"


@each(FITS)
def test_whole_weights_equal_repeats(blank):
    profiles, y = ensemble()
    repeats = np.random.default_rng(0).integers(0, 4, len(y))
    repeated = fresh(blank).fit(profiles.repeat(repeats, axis=0), y.repeat(repeats))
    assert_same_fit(fresh(blank).fit(profiles, y, repeats), repeated)


@each(FITS + SEARCHING)
@pytest.mark.slow
def test_the_scale_of_the_weights_matters_only_as_a_count(blank):
    profiles, y = ensemble()
    plain = fresh(blank).fit(profiles, y)
    for scale in (1e-200, 1 / len(y)):
        assert_same_fit(fresh(blank).fit(profiles, y, np.full(len(y), scale)), plain)
    heavy = fresh(blank).fit(profiles, y, np.full(len(y), 1e200))
    assert all(np.isfinite(values).all() for values in learned(heavy).values())
    if not depends_on_the_count(blank):
        assert_same_fit(heavy, plain)


@each(FITS)
def test_every_form_gives_the_same_fit_and_none_is_changed(blank):
    profiles, y = ensemble()
    profiles[0, 0] = [1 + 5e-7, -5e-7, -0.0]
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    given, members = (profiles, y, weights, np.arange(3)), np.ascontiguousarray(profiles.swapaxes(0, 1))
    before = pickle.dumps((given, members))
    right = fresh(blank).fit(*given)
    assert_same_fit(fresh(blank).fit(profiles.clip(0, 1), y[:, None], weights.tolist()), right)
    assert_same_fit(fresh(blank).fit(list(members), y.tolist(), weights), right)
    assert_same_fit(fresh(blank, member_axis=0).fit(members, y, weights), right)
    assert_same_fit(fresh(blank).fit(profiles.reshape(6, 40, 4, 3), y.reshape(6, 40), weights.reshape(6, 40)), right)
    assert_same_fit(fresh(blank).fit(profiles[::-1].astype(">f8"), y[::-1].astype(">i4"), weights[::-1]), right)
    assert pickle.dumps((given, members)) == before
    assert all(array.flags.writeable for array in given)


@each(TRAINED)
def test_the_order_of_members_and_classes_is_immaterial(blank):
    profiles, y = ensemble()
    shuffled = profiles[:, [2, 0, 3, 1]][:, :, [1, 2, 0]]
    found = fresh(blank).fit(shuffled, y, classes=[1, 2, 0]).predict_proba(shuffled)
    tolerance = 1e-3 if isinstance(blank, WITH_PRIORS) else 1e-7
    assert_allclose(found, fresh(blank).fit(profiles, y).predict_proba(profiles)[:, [1, 2, 0]], atol=tolerance)


@each(FITS + SEARCHING)
def test_a_failed_fit_changes_nothing(blank):
    profiles, y = ensemble()
    late_fault = profiles.copy()
    late_fault[-1, -1, -1] = 1.5
    for model in (fresh(blank), fresh(blank).fit(profiles[:90, :3], y[:90] + 10)):
        before = pickle.dumps(model)
        for data in [(late_fault, y), (profiles, y[1:]), (profiles, y, np.zeros(len(y))), (profiles[:0], y[:0])]:
            with pytest.raises(ValueError):
                model.fit(*data)
            assert pickle.dumps(model) == before


@each(TRAINED)
def test_a_second_fit_forgets_the_first(blank):
    model, (profiles, y) = fresh(blank), ensemble(90, 3, 2, seed=1)
    model.fit(*ensemble()).predict(ensemble()[0])
    assert_array_equal(model.fit(profiles, y).supports(profiles), fresh(blank).fit(profiles, y).supports(profiles))


@each(COMBINERS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_methods_agree(blank, dtype):
    profiles, y = ensemble()
    model = fresh(blank).fit(profiles, y)
    # Exact ties, ties to within rounding, and rows with no support at all.
    near_ties = 0.5 + np.random.default_rng(0).integers(0, 3, profiles.shape) * np.finfo(dtype).eps
    awkward = np.concatenate([profiles, profiles.round(), np.zeros((1, 4, 3)), near_ties]).astype(dtype)
    probabilities = model.predict_proba(awkward)
    assert probabilities.dtype == dtype
    assert_array_equal(model.predict(awkward), probabilities.argmax(axis=1))
    clipped = model.supports(awkward[:481]).clip(0).astype(float) + 1e-300
    tempered, tolerance = (
        (clipped / clipped.max(axis=1, keepdims=True)) ** (1 / getattr(model, "temperature_", 1)),
        1e-6 / getattr(model, "temperature_", 1),
    )
    assert_allclose(probabilities[:481], tempered / tempered.sum(axis=1, keepdims=True), atol=tolerance)

    is_right, weights = model.predict(profiles) == y, np.arange(len(y))
    assert model.score(profiles, y) == pytest.approx(is_right.mean()) and is_right.mean() > 0.7
    assert model.score(profiles, y, weights) == pytest.approx(np.average(is_right, weights=weights))
    assert model.predict(awkward[7]) == probabilities[7].argmax()
    assert model.predict(awkward[:6].reshape(2, 3, 4, 3)).shape == (2, 3)
    assert model.predict(awkward[:0]).shape == (0,) and model.predict_proba(awkward[:0]).shape == (0, 3)


@pytest.mark.parametrize("blank", [ff.FixedRule("product"), ff.WeightedAverage(), ff.DempsterShafer()], ids=repr)
def test_predict_allocates_no_table_of_supports(blank):
    profiles, y = ensemble(400, 2, 40)
    model, profiles = fresh(blank).fit(profiles, y + 5), np.tile(profiles.astype(np.float32), (50, 1, 1))
    peaks = []
    for method in (model.predict, model.predict_proba):
        method(profiles)
        tracemalloc.start()
        method(profiles)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[0] < 20 * len(profiles) < 160 * len(profiles) <= peaks[1]


def test_fitted_arrays_cannot_be_changed_behind_the_kernels_back():
    with pytest.raises(ValueError, match="read-only"):
        ff.WeightedAverage().fit(*ensemble()).weights_[0] = 1


def degenerate_sets():
    profiles, y = ensemble(60)
    rng, crisp = np.random.default_rng(0), np.eye(3)[y][:, None]
    constant = np.broadcast_to([0.5, 0.3, 0.2], profiles.shape)
    # Each with the accuracy that any fit must reach on it.
    yield "one member", profiles[:, :1], y, 0.6
    yield "one sample per class", (0.6 * crisp + 0.4 * profiles)[np.unique(y, return_index=True)[1]], range(3), 1
    yield "constant members", constant, y, 0
    yield "some constant members", np.concatenate([profiles, constant[:, :2]], axis=1), y, 0.6
    yield "identical members", profiles[:, [0, 0, 0]], y, 0.6
    yield "identical but for rounding", profiles[:, [0, 0, 0]] * rng.uniform(1 - 1e-12, 1, (60, 3, 3)), y, 0.6
    yield "separable", 0.6 * crisp + 0.4 * profiles, y, 1
    yield "perfect", crisp.repeat(3, axis=1), y, 1
    yield "votes", np.eye(3, dtype=bool)[profiles.argmax(axis=2)], y, 0.6
    yield "rows that do not sum to 1", profiles * rng.uniform(0.3, 1, (60, 4, 1)), y, 0.6
    yield "some rows of zeros", profiles * (rng.random((60, 4, 1)) > 0.1), y, 0.6
    yield "tiny", (profiles * 1e-30).astype(np.float32), y, 0
    yield "all zeros", 0 * profiles, y, 0


@each(FITS + SEARCHING)
@pytest.mark.slow
def test_degenerate_data(blank):
    warnings.filterwarnings("ignore", ".*rows do not sum to 1")
    for name, profiles, y, accuracy in degenerate_sets():
        model = fresh(blank).fit(profiles, y)
        assert all(np.isfinite(values).all() for values in learned(model).values()), name
        if isinstance(model, ff.TemperatureScaling):
            probabilities = model.transform(profiles).mean(axis=1)
        else:
            probabilities = model.predict_proba(profiles)
        assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-6, err_msg=name)
        assert np.mean(probabilities.argmax(axis=1) == y) >= accuracy, name
