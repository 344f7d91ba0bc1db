"""TemperatureScaling, against a general solver."""

import numpy as np
import pytest
from fit_cases import ensemble
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

import fastfusion as ff


def temperatures(values, y, input="logits", **parameters):
    return ff.TemperatureScaling(input, **parameters).fit(values, y).temperatures_


def test_each_temperature_minimises_its_members_log_loss():
    profiles, y = ensemble()
    given = np.random.default_rng(0).random(len(y))

    def loss(T, logits):
        return -log_softmax(logits / T, axis=1)[np.arange(len(y)), y] @ given

    members = np.log(profiles).swapaxes(0, 1)
    right = np.array([minimize_scalar(loss, bounds=(0.1, 20), args=(own,)).x for own in members])
    model = ff.TemperatureScaling().fit(profiles, y, given)
    assert_allclose(model.temperatures_, right, atol=1e-4)
    assert_allclose(model.transform(profiles), softmax(np.log(profiles) / model.temperatures_[:, None], axis=2))


def test_logits_and_probabilities_agree():
    profiles, y = ensemble()
    logits = np.log(profiles) + np.random.default_rng(0).normal(0, 50, (len(y), 4, 1))
    assert_allclose(
        ff.TemperatureScaling("logits").fit_transform(logits, y), ff.TemperatureScaling().fit_transform(profiles, y)
    )


@pytest.mark.parametrize("scale", [1e-9, 0.01, 300, 1e12])
def test_logits_may_be_on_any_scale(scale):
    profiles, y = ensemble()
    assert_allclose(temperatures(np.log(profiles) * scale, y), temperatures(np.log(profiles), y) * scale, rtol=1e-8)


@pytest.mark.parametrize("lowest", [-np.inf, np.finfo(np.float32).min, np.finfo(float).min])
def test_classes_that_are_ruled_out_change_nothing(lowest):
    profiles, y = ensemble()
    logits = np.concatenate([np.log(profiles), np.full((len(y), 4, 5), lowest)], axis=2)
    y[0] = 7  # no temperature helps this sample
    model = ff.TemperatureScaling("logits").fit(logits, y, classes=range(8))
    assert_allclose(model.temperatures_, temperatures(profiles[1:], y[1:], "probabilities"), rtol=1e-8)
    assert not model.transform(logits)[:, :, 3:].any()


def test_members_that_are_always_right_always_wrong_crisp_or_blank():
    y = np.arange(30) % 3
    right, wrong = np.eye(3)[y], np.eye(3)[(y + 1) % 3]
    profiles = np.stack([0.7 * right + 0.1, 0.7 * wrong + 0.1, wrong, 0 * right + 1 / 3, 0 * right], axis=1)
    model = ff.TemperatureScaling().fit(profiles, y)
    assert_array_equal(model.temperatures_[2:], 1)
    uniform = np.full_like(right, 1 / 3)
    assert_allclose(model.transform(profiles), np.stack([right, uniform, wrong, uniform, uniform], axis=1), atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_result_has_the_form_of_the_input(dtype):
    profiles, y = ensemble()
    profiles = profiles.astype(dtype)
    right, members = ff.TemperatureScaling().fit_transform(profiles, y), profiles.swapaxes(0, 1)
    assert right.dtype == dtype
    assert_array_equal(right.argmax(axis=2), profiles.argmax(axis=2))
    assert_array_equal(ff.TemperatureScaling(member_axis=0).fit_transform(members, y), right.swapaxes(0, 1))
    listed = ff.TemperatureScaling().fit_transform(list(members), y)
    assert isinstance(listed, list)
    assert_array_equal(listed, right.swapaxes(0, 1))

    model = ff.TemperatureScaling().fit(dict(zip("abcd", members, strict=True)), y)
    assert_array_equal(model.transform(dict(zip("dcba", members[::-1], strict=True)))["b"], right[:, 1])
    assert_array_equal(model.transform(profiles[5]), right[5])
    assert_array_equal(model.transform(profiles.reshape(6, 40, 4, 3)), right.reshape(6, 40, 4, 3))
    assert model.transform(profiles[:0]).shape == (0, 4, 3)


@pytest.mark.parametrize("input", ["probabilities", "logits"])
def test_an_absent_member_stays_absent(input):
    profiles, y = ensemble()
    profiles = np.log(profiles) if input == "logits" else profiles
    profiles[3, 1, 2] = np.nan
    result = ff.TemperatureScaling(input, nan_policy="omit").fit_transform(profiles, y)
    assert np.isnan(result[3, 1]).all() and np.isnan(result).sum() == 3
    with pytest.raises(ValueError, match=r"sample 3, member 1.*nan_policy"):
        ff.TemperatureScaling(input).fit(profiles, y)


def test_frames_keep_their_names_and_need_every_logit():
    pd = pytest.importorskip("pandas")
    profiles, y = ensemble(L=2)
    frames = [pd.DataFrame(np.log(own)) for own in profiles.swapaxes(0, 1)]
    model = ff.TemperatureScaling("logits").fit([frames[0], frames[1][[2, 0, 1]]], y)
    assert_allclose(model.transform(frames)[1][[0, 1, 2]], ff.TemperatureScaling().fit_transform(profiles, y)[:, 1])
    for call in (model.transform, lambda given: model.fit(given, y)):
        with pytest.raises(ValueError, match="-inf"):
            call([frames[0], frames[1][[0, 1]]])


def test_refusals():
    profiles, y = ensemble()
    with pytest.raises(ValueError, match='input="logits"'):
        ff.TemperatureScaling().fit(np.log(profiles), y)
    with pytest.raises(ValueError, match="input must be one of"):
        ff.TemperatureScaling("scores").fit(profiles, y)
    with pytest.raises(ValueError, match="not fitted"):
        ff.TemperatureScaling().transform(profiles)
    with pytest.raises(ValueError, match="fitted on 4 members"):
        ff.TemperatureScaling().fit(profiles, y).transform(profiles[:, :3])
