"""Multi-label input is never normalised across its labels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit

import fastfusion as ff
from fastfusion.execution.call import Call
from fastfusion.inputs.forms import Form
from fastfusion.reference._formula import evaluate
from fastfusion.rules import RULES

BOTH = pytest.mark.parametrize("module", [ff, ff.reference], ids=["kernel", "twin"])
COMPETING = ["borda", "dempster_shafer", "log_pool", "logistic", "power_pool"]
SUPPORTS = np.random.default_rng(0).uniform(0.05, 0.99, (50, 3, 4))
FORMS = [("multilabel", SUPPORTS), ("multilabel_logits", logit(SUPPORTS))]


def example(name):
    return RULES[name].example(3, 4, np.random.default_rng(0))


@BOTH
@pytest.mark.parametrize("name", sorted(set(RULES) - {*COMPETING, "majority_vote"}))
def test_a_rule_gives_its_plain_supports(module, name):
    expected = getattr(ff.reference, name)(SUPPORTS, **example(name), normalize=False)
    for input, values in FORMS:
        assert_allclose(getattr(module, name)(values, **example(name), input=input), expected, rtol=1e-10)


@BOTH
@pytest.mark.parametrize("name", COMPETING)
def test_a_rule_whose_classes_compete_refuses_unless_told_to_normalise(module, name):
    rule, twin = getattr(module, name), getattr(ff.reference, name)
    for input, values in FORMS:
        with pytest.raises(ValueError, match="no meaning for multi-label input"):
            rule(values, **example(name), input=input)
        expected = twin(SUPPORTS, **example(name), normalize=True)
        assert_allclose(rule(values, **example(name), input=input, normalize=True), expected, rtol=1e-10)


@BOTH
def test_a_vote_is_for_each_label(module):
    margins = np.array([[3.0, 1, -2, 0], [1, 3, -2, -1], [3, -1, -2, -1e-30]])
    assert_allclose(module.majority_vote(margins, input="multilabel_logits"), [1, 2 / 3, 0, 1 / 6])
    supports = np.array([[0.9, 0.6, 0.1], [0.7, 0.4, 0.5], [0.1, 0.9, np.nan]])
    found = module.majority_vote(supports, weights=[3, 1, 5], input="multilabel", nan_policy="omit")
    assert_allclose(found, [1, 0.75, 0.125])


@pytest.mark.parametrize("labels", [1, 4, 40])
@pytest.mark.parametrize("name", ["mean", "product"])
def test_probabilities_logarithms_and_labels_are_each_labels_own(name, labels):
    supports = np.random.default_rng(1).uniform(0.3, 0.99, (20, 2, labels))
    supports[3] = np.nan
    heat = np.array([0.5, 2.0])
    for temperatures, tempered in (None, supports), (heat, expit(logit(supports) / heat[:, None])):
        fused = tempered.mean(axis=1) if name == "mean" else tempered.prod(axis=1)
        formula = RULES[name].formula()._replace(temperatures=temperatures)
        outputs = {"proba": fused, "log_proba": np.log(fused), "labels": np.where(np.isnan(fused), -1, fused > 0.5)}
        for input, values in ("multilabel", supports), ("multilabel_logits", logit(supports)):
            for output, expected in outputs.items():
                assert_allclose(Call(formula, Form(input, omit=True, multi_label=True), output)(values), expected)
                twin = evaluate(formula, values, input=input, omit=True, output=output, multi_label=True)
                assert_allclose(twin, expected)


def test_a_probability_stays_between_0_and_1_under_signed_weights():
    call = Call(RULES["weighted_average"].formula(weights=[2, -1]), Form("multilabel", multi_label=True), "proba")
    assert_array_equal(call(np.array([[1.0, 0.0, 0.5], [0.0, 1.0, 0.5]])), [1, 0, 0.5])


@BOTH
def test_uncertainty_is_each_labels_own(module):
    expected = ff.reference.uncertainty(SUPPORTS, input="binary", member_axis=1)
    for input, values in FORMS:
        assert_allclose(module.uncertainty(values, input=input), expected, atol=1e-12)
