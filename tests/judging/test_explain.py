import itertools
import json
import math
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import fastfusion as ff
from fastfusion import explain
from fastfusion.judging import explanation


def ensemble(count=200, members=4, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(count) % classes
    logits = 1.5 * np.eye(classes)[y][:, None] + rng.normal(size=(count, members, classes))
    return logits, softmax(logits, axis=2), y


def brute_force(model, profile, means):
    """Each member's mean gain over every order of switching the members on."""
    members, gains = len(profile), 0
    for order in itertools.permutations(range(members)):
        steps = np.repeat(means[None], members + 1, axis=0)
        for place, member in enumerate(order):
            steps[place + 1 :, member] = profile[member]
        gains += np.diff(model.predict_proba(steps), axis=0)[np.argsort(order)]
    return gains / math.factorial(members)


MODELS = {
    "median": lambda **options: ff.FixedRule("median", **options),
    "stacker": ff.LogStacker,
    "nested": lambda **options: ff.Decision(ff.Calibrated("product"), metric="f1", **options),
    "cascade": lambda **options: ff.Cascade("mean", **options),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("input", ["probabilities", "logits", "binary"])
def test_contributions_are_the_shapley_values(name, input):
    logits, probabilities, y = ensemble(classes=2 if input == "binary" else 3)
    profiles = {"probabilities": probabilities, "logits": logits, "binary": probabilities[..., 1]}[input]
    model = MODELS[name](input=input).fit(profiles, y)
    why = explain(model, profiles[:3], background=profiles)
    means = profiles.mean(axis=0)
    assert_allclose(why.contributions, [brute_force(model, profile, means) for profile in profiles[:3]], atol=1e-12)
    assert_allclose(why.base, model.predict_proba(means))
    assert_allclose(why.prediction, model.predict_proba(profiles[:3]), atol=1e-12)
    assert why.is_exact


def test_each_label_of_a_multi_label_model_is_explained():
    logits, _, y = ensemble()
    model = ff.MultiLabel("median", input="multilabel_logits").fit(logits, np.eye(3)[y])
    why = explain(model, logits[0], background=logits)
    assert_allclose(why.contributions, brute_force(model, logits[0], logits.mean(axis=0)), atol=1e-12)


def test_members_that_agree_share_the_credit():
    why = explain("mean", np.tile([0.1, 0.9], (4, 1)), background=np.full((5, 4, 2), 0.5))
    assert_allclose(why.contributions, np.tile([-0.1, 0.1], (4, 1)))


def test_an_absent_member_is_credited_with_its_absence():
    _, profiles, _ = ensemble()
    profiles[::3, 1], profiles[1] = np.nan, np.nan
    model = ff.FixedRule("product", nan_policy="omit")
    why = explain(model, profiles[:3], background=profiles)
    assert_allclose(why.contributions[0], brute_force(model, profiles[0], np.nanmean(profiles, axis=0)), atol=1e-12)
    assert np.isnan(why.contributions[1]).all()
    assert "2 samples" in str(why)
    with pytest.raises(ValueError, match=r"\[1\] are absent throughout"):
        explain(model, profiles[2], background=profiles[::3])
    assert_allclose(explain(model, profiles[0], background=profiles[::3]).contributions[1], 0, atol=1e-12)


def test_a_class_that_the_background_sometimes_masks_stays_possible():
    logits, _, _ = ensemble(classes=4)
    logits[np.arange(200), :, np.arange(200) % 3] = -np.inf
    logits[:, :, 3] = -np.inf
    model = ff.FixedRule("mean", input="logits")
    why = explain(model, logits[:4], background=logits)
    assert why.base[:3].min() > 0.1
    assert why.base[3] == 0
    assert_allclose(why.prediction, model.predict_proba(logits[:4]), atol=1e-12)


def test_many_members_are_estimated_and_still_add_up(monkeypatch):
    _, profiles, _ = ensemble(members=13)
    model = ff.FixedRule("product")
    why = explain(model, profiles[:3], background=profiles)
    assert not why.is_exact
    assert "estimates" in str(why)
    assert_allclose(why.prediction, model.predict_proba(profiles[:3]), atol=1e-12)
    assert_allclose(explain(model, profiles[2], background=profiles).contributions, why.contributions[2], atol=1e-12)
    monkeypatch.setattr("fastfusion.judging.coalitions.MOST_EXACT_MEMBERS", 13)
    assert_allclose(why.contributions, explain(model, profiles[:3], background=profiles).contributions, atol=0.02)


@pytest.mark.parametrize("members", [4, 14])
@pytest.mark.parametrize("block_values", [100, 400])
def test_the_size_of_the_blocks_changes_nothing(monkeypatch, members, block_values):
    _, profiles, _ = ensemble(5, members)
    whole = explain("median", profiles).contributions
    monkeypatch.setattr(explanation, "_BLOCK_VALUES", block_values * (1 if members == 4 else 300))
    assert_allclose(explain("median", profiles).contributions, whole, atol=1e-12)


def test_memory_does_not_grow_with_coalitions_times_samples():
    _, profiles, _ = ensemble(300, 12)
    explain("mean", profiles[:2])
    tracemalloc.start()
    explain("mean", profiles)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < profiles.nbytes * 2**12 / 8


def test_names_are_kept_and_align_the_background():
    pd = pytest.importorskip("pandas")
    _, profiles, _ = ensemble()
    frames = {name: pd.DataFrame(profiles[:, i], columns=["ok", "late", "lost"]) for i, name in enumerate("abcd")}
    shuffled = {name: frames[name][["lost", "ok", "late"]] for name in "cadb"}
    why = explain(ff.median, frames, background=shuffled)
    assert (why.members, why.classes) == (list("abcd"), ["ok", "late", "lost"])
    assert_allclose(why.contributions, explain("median", profiles).contributions, atol=1e-12)
    assert "class late" in str(why[7])
    assert json.loads(json.dumps(why[7].to_dict()))["contributions"] == why.contributions[7].tolist()
    assert str(pickle.loads(pickle.dumps(why))) == str(why)


def test_images_keep_their_shape_with_the_classes_last():
    logits, _, _ = ensemble(2 * 5 * 6)
    images = [np.moveaxis(logits[:, i].reshape(2, 5, 6, 3), -1, 1) for i in range(4)]
    why = explain(ff.FixedRule("mean", input="logits", class_axis=1), images)
    flat = explain(ff.FixedRule("mean", input="logits"), logits)
    assert_allclose(why.contributions, flat.contributions.reshape(2, 5, 6, 4, 3), atol=1e-12)
    assert_allclose(why[1, 0, 2].contributions, flat.contributions[32], atol=1e-12)


@pytest.mark.parametrize("input", ["binary", "binary_logits"])
def test_one_score_and_two_columns_may_meet(input):
    logits, probabilities, _ = ensemble(classes=2)
    pairs = probabilities if input == "binary" else logits
    scores = pairs[..., 1] if input == "binary" else pairs[..., 1] - pairs[..., 0]
    model, pairs = ff.FixedRule("product", input=input), list(pairs.swapaxes(0, 1))
    expected = explain(model, scores).contributions
    assert_allclose(explain(model, scores, background=pairs).contributions, expected, atol=1e-12)
    assert_allclose(explain(model, pairs, background=scores).contributions, expected, atol=1e-12)


@pytest.mark.slow
def test_dask_arrays_give_what_arrays_give():
    da = pytest.importorskip("dask.array")
    _, profiles, _ = ensemble()
    lazy = da.from_array(profiles, chunks=(70, 2, 3))
    expected = explain("median", profiles[:5], background=profiles).contributions
    assert_allclose(explain("median", lazy[:5], background=lazy).contributions, expected, atol=1e-12)
    with pytest.raises(ValueError, match="samples to explain"):
        explain("mean", da.zeros((10**9, 12, 3), chunks=(10**8, 12, 3)))


@pytest.mark.slow
def test_tensors_with_a_gradient_give_what_arrays_give():
    torch = pytest.importorskip("torch")
    logits, model = ensemble()[0], ff.FixedRule("mean", input="logits")
    tensors = list(torch.tensor(logits, requires_grad=True).unbind(1))
    assert_allclose(explain(model, tensors).contributions, explain(model, logits).contributions, atol=1e-12)


def test_replaced_values_are_not_judged_but_the_user_s_are():
    logits, probabilities, _ = ensemble()
    model = ff.FixedRule("mean", input="logits")
    # These means look like probabilities, which a call would refuse as logits.
    background = logits - logits.mean(axis=0) + probabilities[0]
    assert_allclose(explain(model, logits, background).prediction, model.predict_proba(logits), atol=1e-12)
    for profiles, background in (probabilities, logits), (logits, probabilities):
        with pytest.raises(ff.ImplausibleInput):
            explain(model, profiles, background)


def test_what_cannot_be_explained_is_refused():
    _, profiles, _ = ensemble()
    with pytest.raises(ValueError, match="background="):
        explain("mean", profiles[0])
    with pytest.raises(ValueError, match="the background has 3 members"):
        explain("mean", profiles, background=profiles[:, :3])
    with pytest.raises(ValueError, match="background has no sample"):
        explain("mean", profiles, background=profiles[:0])
    with pytest.raises(ValueError, match="not fitted"):
        explain(ff.LogPool(), profiles)
    with pytest.raises(ValueError, match="must lie in"):
        explain("mean", profiles[0] * 100, background=profiles)
    with pytest.raises(ValueError, match="samples to explain may be at most 7,456,540"):
        explain("mean", np.broadcast_to(1 / 3, (10**9, 12, 3)))


def test_progress_is_shown_on_request(capsys):
    explain("mean", ensemble()[1], progress=True)
    assert "explaining" in capsys.readouterr().err
