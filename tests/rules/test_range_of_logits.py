"""Logits keep their range: no floor, no underflow before a logarithm, and masks that hold."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from rule_accuracy import assert_same_bits
from rule_variants import NAMES, variants
from scipy.special import log_softmax, logsumexp, softmax

import fastfusion as ff
from fastfusion.execution.call import Call
from fastfusion.inputs.forms import Form
from fastfusion.reference._formula import evaluate
from fastfusion.rules import RULES
from fastfusion.rules.declaration import PRIVATE_RULES

BOTH = pytest.mark.parametrize("module", [ff, ff.reference], ids=["kernel", "twin"])
# The other rules count votes, or measure distances, which never underflow.
IN_LOGS = sorted(set(NAMES) - {"borda", "majority_vote", "decision_templates", "dempster_shafer", "logistic"})


def run(formula, logits, output, input="logits", **options):
    """The kernels' result and the twins'."""
    form = Form(input, member_axis=1, omit=True, sanity_check=False, **options)
    expected = evaluate(formula, logits.astype(float), input=input, omit=True, output=output, **options)
    return Call(formula, form, output)(logits), expected


def far_apart(rng, members, classes, dtype):
    """Logits whose gaps run from 1 to far past what a softmax can hold. Some members are absent."""
    logits = rng.normal(size=(40, members, classes)) * np.geomspace(1, 2000, 40)[:, None, None]
    logits[1::4, 1, 0] = np.nan
    return logits.astype(dtype)


def cases(name, members, classes, rng):
    found = variants(name, members, classes, rng)
    return {
        label: given for label, given in found.items() if name != "weighted_average" or np.min(given["weights"]) >= 0
    }


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", IN_LOGS)
def test_log_probabilities_of_finite_logits_are_finite_and_right(name, dtype):
    rng = np.random.default_rng(0)
    for classes, input in (3, "logits"), (37, "logits"), (3, "multilabel_logits"):
        logits = far_apart(rng, 5, classes, dtype)
        for label, parameters in cases(name, 5, classes, rng).items():
            formula = RULES[name].formula(**parameters)
            found, expected = run(formula, logits, "log_proba", input)
            assert np.isfinite(found).all(), label
            tolerance = 1e-4 if dtype == np.float32 else 1e-9
            assert_allclose(found, expected, rtol=tolerance, atol=20 * tolerance, err_msg=label)
            assert_allclose(*run(formula, logits, "proba", input), atol=20 * tolerance, err_msg=label)
            assert_same_bits(run(formula, logits[-2:], "log_proba", input)[0], found[-2:], label)


def test_the_mean_in_logarithms_is_a_log_sum_exp():
    logits = np.array([[[0, -120], [0, -110]], [[-9000, 0], [-8000, 0]]], np.float32)
    expected = logsumexp(log_softmax(logits.astype(float), axis=2), axis=1) - np.log(2)
    for found in run(RULES["mean"].formula(), logits, "log_proba"):
        assert_allclose(found, expected, rtol=1e-6, atol=1e-12)


@BOTH
def test_a_normalised_minimum_of_members_in_conflict_is_not_uniform(module):
    logits = np.array([[0, -1000], [-1001, 0]], np.float32)
    assert_allclose(module.minimum(logits, input="logits", normalize=True), softmax([-1, 0]), rtol=1e-5)


@pytest.mark.parametrize("name", ["mean", "median", "maximum", "harmonic_mean", "product"])
def test_a_temperature_on_the_result_brings_margins_of_300_back(name):
    margins = np.array([[300, 300, 300], [-300, -300, -300]], np.float32)
    formula = RULES[name].formula()._replace(temperature=300.0 if name == "product" else 100.0)
    for found in run(formula, margins, "proba", "binary_logits"):
        assert_allclose(found, softmax([[0, 3], [3, 0]], axis=1), rtol=1e-5)


@pytest.mark.parametrize("name", [*NAMES, "log_stacker"])
def test_a_class_that_every_member_present_masks_gets_exactly_nothing(name):
    rng, rule = np.random.default_rng(1), {**RULES, **PRIVATE_RULES}[name]
    for classes in 5, 37:
        logits = (3 * rng.normal(size=(20, 3, classes))).astype(np.float32)
        logits[::2, :, 1] = logits[::3, 0, 2] = logits[::6, 1:, [0, 3, 4]] = logits[::6, 1:, 5:] = -np.inf
        logits[2::4, 0, 1] = np.nan
        given = variants(name, 3, classes, rng) if name in RULES else {"example": rule.example(3, classes, rng)}
        for label, parameters in given.items():
            for temperature in 1.0, 2.0:
                found, expected = run(rule.formula(**parameters)._replace(temperature=temperature), logits, "proba")
                assert not found[::2, 1].any() and not expected[::2, 1].any(), label
                assert_allclose(found, expected, atol=2e-3, err_msg=label)


def test_a_model_that_was_stored_with_a_floor_under_its_masks_can_keep_it():
    formula = RULES["log_pool"].formula(weights=[1.0], floor=0.25)
    for found in run(formula, np.array([[[0, -np.inf]]]), "proba", honours_masks=False):
        assert_allclose(found, [[0.8, 0.2]])


@BOTH
def test_the_log_pool_has_a_floor_for_probabilities_only(module):
    logits = np.array([[0, -20.0, -40], [-50, 0, -1]])
    assert_allclose(module.log_pool(logits, [1, 1], input="logits"), softmax(logits.sum(axis=0)))
    assert_allclose(module.log_pool([[1, 0], [0.5, 0.5]], [1, 1]), np.array([1, 1e-6]) / (1 + 1e-6))


@BOTH
def test_in_a_log_pool_those_present_take_over_the_absent_members_weight(module):
    profile = [[0.1, 0.9], [np.nan] * 2, [np.nan] * 2]
    found = module.log_pool(profile, [1 / 3] * 3, bias=[1, 0], nan_policy="omit")
    assert_allclose(found, softmax(np.log([0.1, 0.9]) + np.array([1, 0])))


@BOTH
@pytest.mark.parametrize("classes", [6, 40])
def test_negative_powers_subtract_logits(module, classes):
    base, expert, amateur = logits = np.random.default_rng(0).normal(size=(3, classes))
    logits[:, 0] = -np.inf
    expected = np.append(0, softmax(base[1:] + expert[1:] - amateur[1:]))
    assert_allclose(module.log_pool(logits, [1, 1, -1], input="logits"), expected)
    contrast = np.append(0, softmax(expert[1:] - amateur[1:]))
    assert_allclose(module.log_pool(logits[1:], [1, -1], input="logits"), contrast)

    expert[1] = np.nan  # The other two share its power equally.
    expected = np.append(0, softmax(1.5 * base[1:] - 0.5 * amateur[1:]))
    assert_allclose(module.log_pool(logits, [1, 1, -1], input="logits", nan_policy="omit"), expected)

    amateur[2] = -np.inf  # This divides by 0.
    assert_array_equal(module.log_pool(logits[::2], [1, -1], input="logits"), np.eye(classes)[2])
    with pytest.raises(ValueError, match="logits"):
        module.log_pool([[0.5, 0.5], [0.2, 0.8]], [1, -1])


@BOTH
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_lowest_logit_is_no_veto(module, dtype):
    lowest = np.finfo(dtype).min
    logits = np.array([[0, lowest], [-np.inf, 0]], dtype)
    assert_array_equal(module.product(logits, input="logits"), [0, 1])
    assert_array_equal(module.grouped_product(logits, [0, 1], input="logits"), [0, 1])
    assert_array_equal(module.geometric_mean(logits, input="logits", normalize=True), [0, 1])
    assert_array_equal(module.product(np.array([[0, lowest], [lowest, 0], [lowest, 0]], dtype), input="logits"), [0, 1])


@pytest.mark.parametrize("name", ["mean", "median", "product"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_lowest_logit_has_a_finite_log_probability(name, dtype):
    logits = np.array([[[0, np.finfo(dtype).min, -np.inf]] * 2], dtype)
    for found in run(RULES[name].formula(), logits, "log_proba"):
        assert found[0, 0] == 0 and -np.inf < found[0, 1] < -1e38 and found[0, 2] == -np.inf


@pytest.mark.parametrize("output", ["supports", "log_proba", "labels"])
def test_too_few_members_count_as_none(output):
    logits = np.random.default_rng(0).normal(size=(20, 4, 3))
    logits[::2, 0, 0] = logits[::4, 1, 1] = np.nan
    median = RULES["median"].formula(normalize=False)
    blend = PRIVATE_RULES["blend"].formula(shares=[1, 1])._replace(parts=(median, RULES["mean"].formula()))
    for formula in median, blend:
        expected = run(formula, logits, output)[0]
        expected[::4] = -1 if output == "labels" else np.nan
        for found in run(formula, logits, output, min_members=3):
            assert_allclose(found, expected)
