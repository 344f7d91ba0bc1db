import pickle
import threading

import numpy as np
import pytest
from made_streams import broken, ensemble, log_loss, replay
from scipy.special import softmax

import fastfusion as ff
from fastfusion.reference._formula import evaluate
from fastfusion.streams import filters

X, Y = ensemble(3000)


def learned(profiles=X, combiner="mean", **options):
    return ff.Adaptive(combiner, **options).fit(profiles[:300], Y[:300]).partial_fit(profiles[300:900], Y[300:900])


@pytest.mark.parametrize("combiner", ["mean", "log_pool", ff.Blend(["mean", "median"], [1, 2])])
def test_it_starts_as_the_inner_model(combiner):
    model = ff.Adaptive(combiner).fit(X, Y)
    np.testing.assert_allclose(model.predict_proba(X), model.combiner_.predict_proba(X), atol=1e-6)
    assert not model.member_weights_.any()


@pytest.mark.parametrize(("classes", "dtype"), [(2, "f4"), (3, "f8"), (40, "f4")])
def test_it_answers_by_its_formula(classes, dtype):
    x, y = ensemble(600, classes=classes)
    model = ff.Adaptive("majority_vote").partial_fit(x.astype(dtype), y, classes=range(classes))
    power, weights, bias = np.split(filters.coefficients(model._filters), [1, 6])
    votes = ff.reference.majority_vote(x, normalize=True)
    expected = softmax(power * np.log(votes.clip(1e-7)) + weights @ np.log(x + 0.001) + bias, axis=1)
    np.testing.assert_array_equal(model.member_weights_, weights)
    np.testing.assert_allclose(model.predict_proba(x.astype(dtype)), expected, rtol=1e-4)
    twin = evaluate(model._formula(), x, input="probabilities", omit=False, output="proba")
    np.testing.assert_allclose(twin, expected, rtol=1e-9)


def test_it_follows_a_member_that_breaks_and_never_refits_the_inner_model():
    model, stream = ff.Adaptive(ff.LogPool()).fit(X[:1000], Y[:1000]), broken(X[1000:], 1, "classes swapped")
    in_hindsight = ff.LogPool().fit(stream, Y[1000:]).predict_proba(stream)
    frozen = model.combiner_.predict_proba(stream)
    losses = [log_loss(p[1000:], Y[2000:]) for p in (replay(model, stream, Y[1000:]), in_hindsight, frozen)]
    assert losses[0] < 1.1 * losses[1] < losses[2]
    assert model.member_weights_.argmin() == 1
    np.testing.assert_array_equal(model.combiner_.predict_proba(stream), frozen)


@pytest.mark.slow
def test_it_costs_little_where_nothing_drifts():
    x, y = ensemble(12_000, seed=1)
    model = ff.Adaptive(ff.LogPool()).fit(X, Y)
    assert log_loss(replay(model, x, y), y) < 1.01 * log_loss(model.combiner_.predict_proba(x), y)


@pytest.mark.slow
def test_it_stays_sound_through_noise_absence_and_a_vanished_class():
    model = ff.Adaptive(nan_policy="omit").fit(X, Y)
    x, y = ensemble(150_000, seed=2, priors=[0.5, 0.5, 0])
    x = broken(x, 0, "noise")
    x[:, 1] = x[np.random.default_rng(0).random(x.shape[:2]) < 0.2] = np.nan
    model.partial_fit(x, y)
    assert max(abs(values).max(initial=0) for values in model._filters.values() if values.ndim > 1) < 100
    assert log_loss(replay(model, X, Y)[1000:], Y[1000:]) < log_loss(X[1000:].mean(axis=1), Y[1000:])


def test_the_cuts_between_calls_and_a_saved_file_change_no_bit(tmp_path):
    x, weights = X.astype("f4"), np.random.default_rng(0).random(len(Y))
    whole = ff.Adaptive("log_pool").fit(x, Y)
    resumed = pickle.loads(pickle.dumps(whole))
    whole.partial_fit(x, Y, weights)
    for rows in np.split(np.arange(len(Y)), [1, 3, 3, 64, 100, 1777]):
        resumed.partial_fit(x[rows], Y[rows], weights[rows]).save(tmp_path / "model.ffm")
        resumed = ff.load(tmp_path / "model.ffm")
    np.testing.assert_equal(resumed._filters, whole._filters)
    np.testing.assert_array_equal(resumed.predict_proba(x), whole.predict_proba(x))


@pytest.mark.parametrize(
    ("profiles", "y", "message"),
    [
        (np.concatenate([np.tile(X, (3, 1, 1)), X[:1] * np.nan]), np.append(np.tile(Y, 3), 0), "sample 9000.* NaN"),
        (X * 100, Y, r"\[0, 1\]"),
        (X, Y + 1, "not among the classes"),
        (X, Y[1:], "one value per sample"),
        (X[:, :4], Y, "members"),
    ],
)
def test_a_bad_batch_raises_and_changes_nothing(profiles, y, message):
    model = learned()
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(profiles, y)
    assert pickle.dumps(model) == before


def test_partial_fit_may_come_first_only_if_the_inner_model_needs_no_fit():
    frozen = pytest.importorskip("sklearn.frozen").FrozenEstimator(ff.LogPool().fit(X, Y))
    model = ff.Adaptive("median")
    with pytest.raises(ValueError, match=r"\[0, 1\]"):
        model.partial_fit(X * 2, Y)
    assert not hasattr(model, "classes_")
    assert model.partial_fit(X[:1], ["b"], classes=["a", "b", "c"]).classes_.tolist() == ["a", "b", "c"]
    with pytest.raises(ValueError, match="must be fitted first"):
        ff.Adaptive("log_pool").partial_fit(X, Y)
    inner = ff.Adaptive(frozen).partial_fit(X[:2], Y[:2]).combiner_
    np.testing.assert_array_equal(inner.weights_, frozen.estimator.weights_)


def test_samples_that_cannot_teach_are_skipped():
    x, y, weights = X[:400].copy(), Y[:400].copy(), np.full(400, 1000.0)
    x[:50, 1:], y[50:100], weights[100:150] = np.nan, -1, 0
    models = [ff.Adaptive(nan_policy="omit", min_members=2).fit(X, Y) for _ in range(2)]
    models[0].partial_fit(x, y, weights, ignore_label=-1)
    models[1].partial_fit(x[150:], y[150:])
    np.testing.assert_allclose(models[0].member_weights_, models[1].member_weights_, rtol=1e-9)
    assert np.isnan(models[0].predict_proba(x[:50])).all()


def test_the_policy_for_absent_members_may_change_after_the_fit():
    x = X.copy()
    x[::3, 2] = np.nan
    changed = ff.Adaptive().fit(X, Y).set_params(nan_policy="omit").partial_fit(x, Y)
    np.testing.assert_equal(changed._filters, ff.Adaptive(nan_policy="omit").partial_fit(x, Y)._filters)


def test_every_form_of_input_learns_the_same():
    expected = learned().member_weights_
    np.testing.assert_allclose(learned(np.log(X), input="logits").member_weights_, expected, atol=1e-9)
    named = {name: X[:, i] for i, name in enumerate("abcde")}
    model = ff.Adaptive().fit(named, Y).partial_fit({name: named[name][300:900] for name in "edcba"}, Y[300:900])
    np.testing.assert_array_equal(model.member_weights_, expected)
    images = [member.reshape(6, 100, 3).swapaxes(1, 2) for member in X[300:900].swapaxes(0, 1)]
    model = ff.Adaptive(class_axis=1).partial_fit(images, Y[300:900].reshape(6, 100))
    np.testing.assert_array_equal(model.member_weights_, expected)
    pairs, y = ensemble(500, classes=2)
    scores = ff.Adaptive(input="binary").partial_fit(pairs[..., 1], y)
    np.testing.assert_allclose(scores.member_weights_, ff.Adaptive().partial_fit(pairs, y).member_weights_, atol=1e-9)


def test_a_class_that_every_member_masks_gets_nothing():
    logits = np.log(X[:5])
    logits[:, :, 1] = -np.inf
    probabilities = learned(np.log(X), input="logits").predict_proba(logits)
    assert not probabilities[:, 1].any()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_a_scorer_is_a_snapshot():
    model = learned()
    scorer, expected = model.scorer("f8"), model.predict_proba(X[:20])
    model.partial_fit(X[900:], Y[900:])
    np.testing.assert_array_equal([scorer(profile) for profile in X[:20]], expected)
    np.testing.assert_array_equal(model.scorer("f8")(X[0]), model.predict_proba(X[:20])[0])
    assert (model.predict_proba(X[:20]) != expected).all()


@pytest.mark.slow
def test_its_state_has_a_graph():
    runtime, model = pytest.importorskip("onnxruntime"), learned(combiner="log_pool")
    session = runtime.InferenceSession(model.to_onnx().SerializeToString())
    np.testing.assert_allclose(session.run(None, {"profiles": X.astype("f4")})[0], model.predict_proba(X), atol=1e-5)


@pytest.mark.slow
def test_its_state_has_a_module():
    torch, model = pytest.importorskip("torch"), learned(combiner="log_pool")
    np.testing.assert_allclose(model.to_torch()(torch.tensor(X)), model.predict_proba(X), atol=1e-5)


@pytest.mark.slow
def test_other_threads_see_whole_states_and_lose_no_batch():
    model, twin = (ff.Adaptive().fit(X, Y) for _ in range(2))
    states = {twin.predict_proba(X[0]).tobytes()}
    states |= {twin.partial_fit(X[:500], Y[:500]).predict_proba(X[0]).tobytes() for _ in range(40)}
    learners = [
        threading.Thread(target=lambda: [model.partial_fit(X[:500], Y[:500]) for _ in range(20)]) for _ in range(2)
    ]
    for learner in learners:
        learner.start()
    while any(learner.is_alive() for learner in learners):
        assert model.predict_proba(X[0]).tobytes() in states
    np.testing.assert_equal(model._filters, twin._filters)


def test_what_it_cannot_take_is_refused_before_any_work():
    with pytest.raises(ValueError, match="256"):
        ff.Adaptive().fit(*ensemble(20, members=257))
    with pytest.raises(ValueError, match="cannot wrap"):
        ff.Adaptive(ff.Decision("mean", metric="f1_macro")).fit(X, Y)


@pytest.mark.parametrize("damage", [lambda values: values[1:], lambda values: values * np.nan])
def test_damaged_filters_are_refused(damage, tmp_path):
    model = learned()
    model._filters["covariances"] = damage(model._filters["covariances"])
    with pytest.raises(ValueError, match="filters"):
        model.save(tmp_path / "model.ffm")  # a file is checked in the same way when it is loaded


def test_it_prints_what_it_has_learned():
    assert "updates = 600" in str(learned())
    assert "extra weight" in str(learned())
