"""Masked classes, padding, absent members, tiny weights and many classes."""

import numpy as np
import pytest
from fit_cases import FITS, SEARCHING, assert_same_fit, each, ensemble, fresh
from numpy.testing import assert_allclose, assert_array_equal

import fastfusion as ff

P, Y = ensemble()
BY_LOG_LOSS = [ff.LogPool(), ff.PowerPool(), ff.LogStacker(), ff.LogisticStacker()]


def log_loss(probabilities, y):
    return -np.log(probabilities[np.arange(len(y)), y]).mean()


def noisy_logits(count, classes, members=2):
    rng = np.random.default_rng(0)
    truth = 3 * rng.standard_normal((count, classes), np.float32)
    y = (truth + rng.gumbel(size=truth.shape)).argmax(axis=1)
    return truth[:, None] + rng.standard_normal((count, members, classes), np.float32), y


@each(BY_LOG_LOSS)
def test_classes_that_every_member_masks_take_no_part(blank):
    logits = np.pad(np.log(P), ((0, 0), (0, 0), (0, 5)), constant_values=-np.inf)
    found = fresh(blank, input="logits").fit(logits, Y).predict_proba(logits)
    assert not found[:, 3:].any()
    assert log_loss(found, Y) == pytest.approx(log_loss(fresh(blank).fit(P, Y).predict_proba(P), Y), abs=0.01)


@each([ff.LogPool(), ff.PowerPool()])
def test_a_sample_whose_other_classes_are_masked_teaches_nothing(blank):
    forced = np.broadcast_to([0, -np.inf, -np.inf], (200, 4, 3))
    logits, y = np.concatenate([np.log(P), forced]), np.append(Y, np.arange(200) % 2)
    assert_same_fit(fresh(blank, input="logits").fit(logits, y), fresh(blank, input="logits").fit(np.log(P), Y))


def test_a_log_pool_of_logits_has_a_floor_only_where_one_is_needed():
    logits, y = noisy_logits(600, 10)
    model = ff.LogPool(input="logits").fit(logits, y)
    assert model.floor_ == 0
    tail = np.linspace(0, -450, 10)[None, None].repeat(2, axis=1)
    assert (np.diff(model.predict_log_proba(tail)) < 0).all()
    logits[np.arange(20), 0, y[:20]] = -np.inf
    assert np.isfinite(log_loss(model.fit(logits, y).predict_proba(logits), y)) and model.floor_ > 0


@each([ff.LogPool(), ff.PowerPool()])
@pytest.mark.parametrize(("count", "classes"), [(60, 2000), (400, 200)])
@pytest.mark.slow
def test_a_pool_of_many_classes_does_not_lose_to_the_mean(blank, count, classes):
    logits, y = noisy_logits(count + 500, classes)
    model, new = fresh(blank, input="logits").fit(logits[:count], y[:count]), logits[count:]
    assert log_loss(model.predict_proba(new), y[count:]) < 1.02 * log_loss(ff.mean(new, input="logits"), y[count:])


@each([*FITS, *SEARCHING])
def test_a_member_that_is_always_absent_is_refused_by_name(blank):
    members = {"a": P[:, 0], "broken": np.full((240, 3), np.nan), "c": P[:, 2]}
    with pytest.raises(ValueError, match="member 'broken' is absent from every training sample"):
        fresh(blank, nan_policy="omit").fit(members, Y)


def test_a_stream_waits_for_an_absent_member():
    model = ff.WeightedAverage(nan_policy="omit").partial_fit({"a": P[:, 0], "b": None}, Y)
    with pytest.raises(ValueError, match="needs more calls of partial_fit: member 'b'"):
        model.predict(P[:, :2])
    assert model.partial_fit(P[:, :2], Y).score(P[:, :2], Y) > 0.6


def test_samples_with_too_few_members_take_no_part():
    thin = np.where(np.arange(4)[:, None] < 3, np.nan, P[:100])
    blank = ff.WeightedAverage(nan_policy="omit", min_members=2)
    assert_same_fit(fresh(blank).fit(np.concatenate([P, thin]), np.append(Y, Y[:100])), fresh(blank).fit(P, Y))


@each([ff.WeightedAverage(), ff.LogPool(), ff.DecisionTemplates()])
@pytest.mark.parametrize(("input", "junk"), [("probabilities", 7.0), ("logits", -np.inf), ("logits", np.nan)])
def test_any_value_may_stand_at_an_ignored_position(blank, input, junk):
    profiles, y, model = np.log(P) if input == "logits" else P.copy(), Y.copy(), fresh(blank, input=input)
    profiles[:40], y[:40] = junk, -100
    assert_same_fit(model.fit(profiles, y, ignore_label=-100), fresh(model).fit(profiles[40:], y[40:]))
    assert model.score(profiles, y, ignore_label=-100) == pytest.approx(model.score(profiles[40:], y[40:]))
    profiles[100, 1] = junk
    with pytest.raises(ff.BadValue, match="sample 100, member 1"):
        model.fit(profiles, y, ignore_label=-100)


@pytest.mark.slow
def test_every_argument_of_a_fit_may_be_a_tensor():
    torch = pytest.importorskip("torch")
    profiles, y = torch.tensor(P, requires_grad=True), torch.tensor(Y.astype(float), requires_grad=True)
    weights, groups = torch.full((240,), 2, dtype=torch.bfloat16, requires_grad=True), torch.arange(240) // 4
    model = ff.LogStacker().fit(list(profiles.unbind(1)), y, weights, torch.arange(3), groups=groups)
    assert_same_fit(model, ff.LogStacker().fit(P, Y, np.full(240, 2), groups=groups.numpy()))
    assert model.score(profiles, list(y.split(100))) == model.score(P, Y)


@pytest.mark.slow
def test_temperature_scaling_keeps_tensors_and_drops_no_gradient_silently():
    torch, scaling = pytest.importorskip("torch"), ff.TemperatureScaling(member_axis=0).fit(P.swapaxes(0, 1), Y)
    stacked = torch.tensor(P.swapaxes(0, 1))
    for found in scaling.transform(stacked), torch.stack(scaling.transform(list(stacked))):
        assert isinstance(found, torch.Tensor)
        assert_allclose(found, scaling.transform(stacked.numpy()))
    with pytest.raises(ValueError, match="passes no gradient"):
        scaling.transform(stacked.requires_grad_())


def test_masks_may_keep_their_class_axis():
    maps, mask = [P[:, i].reshape(2, 10, 12, 3).transpose(0, 3, 1, 2) for i in range(4)], Y.reshape(2, 1, 10, 12)
    model = ff.WeightedAverage(class_axis=1).fit(maps, mask, np.ones_like(mask))
    assert_same_fit(model, ff.WeightedAverage().fit(P, Y))
    assert model.score(maps, mask) == model.score(maps, mask[:, 0])


@each([ff.WeightedAverage(method="greedy"), ff.FuzzyIntegral(measure="full"), ff.LogPool(), ff.TemperatureScaling()])
def test_subnormal_weights_are_scaled(blank):
    assert_same_fit(fresh(blank).fit(P, Y, np.full(240, 5e-324)), fresh(blank).fit(P, Y))


def test_subnormal_weights_are_refused_in_sums_until_others_outweigh_them():
    model, tiny = ff.WeightedAverage(per="profile"), np.full(240, 5e-324)
    with pytest.raises(ValueError, match="scale sample_weight up"):
        model.fit(P, Y, tiny)
    assert_same_fit(model.partial_fit(P[::-1], Y, tiny).partial_fit(P, Y), fresh(model).fit(P, Y))


@each([ff.LogPool(), ff.DempsterShafer()])
def test_a_fit_refuses_what_it_could_not_predict(blank):
    with pytest.raises(ValueError, match=r"100,?000"):
        fresh(blank).fit(np.broadcast_to(np.float32(0.5), (4, 100_001, 2)), [0, 1, 0, 1])


def test_no_change_in_place_escapes_a_model():
    weights = np.ones(4)
    view, weights.flags.writeable = weights[:], False
    rule = ff.FixedRule("weighted_average", weights=weights)
    rule.supports(P)
    view[0] = 100
    assert_allclose(rule.supports(P), np.average(P, 1, weights))
    with pytest.raises(ValueError, match="WRITEABLE"):
        ff.WeightedAverage().fit(P, Y).weights_.setflags(write=True)


def test_a_rule_on_multi_label_input_normalises_only_if_told_of_one_class():
    rule, scores = ff.FixedRule("mean", input="multilabel"), np.array([[[0.9, 0.8, 0.1]]])
    assert_allclose(rule.predict_proba(scores), scores[0])
    assert_array_equal(rule.predict(scores), [[1, 1, 0]])
    assert_allclose(rule.fit(scores, [0]).predict_proba(scores), scores[0] / 1.8)
    assert_allclose(rule.fit(scores).predict_proba(scores), scores[0])


def test_dempster_shafer_is_tempered_only_where_its_probabilities_are_none():
    rng = np.random.default_rng(0)
    y = np.arange(2000) % 40
    logits = 10 * np.eye(40)[y][:, None] + 3 * rng.standard_normal((2000, 2, 40))
    model, new = ff.DempsterShafer(input="logits").fit(logits[:1000], y[:1000]), logits[1000:]
    assert log_loss(model.predict_proba(new), y[1000:]) < 0.3 < 2 < log_loss(model.supports(new), y[1000:])
    assert ff.DempsterShafer().fit(*ff.datasets.load_digits_ensemble()).temperature_ == 1


def test_templates_are_tempered_and_keep_their_supports():
    profiles, y = ff.datasets.load_digits_ensemble()
    model = ff.DecisionTemplates().fit(profiles, y)
    assert_array_equal(model.supports(profiles), ff.decision_templates(profiles, model.templates_))
    assert log_loss(model.predict_proba(profiles), y) < 0.2
    streamed, order = ff.DecisionTemplates(), np.tile(np.argsort(y, kind="stable"), (8, 1)).T.ravel()
    for rows in np.array_split(order, 12):
        streamed.partial_fit(profiles[rows], y[rows], classes=range(10))
    assert streamed.temperature_ == pytest.approx(model.temperature_, rel=0.1)
    assert len(streamed._sums["excerpt"]) <= 2048
