"""FixedRule is its function, with names for the classes."""

import numpy as np
import pytest
from fit_cases import ensemble
from numpy.testing import assert_array_equal

import fastfusion as ff
from fastfusion.rules import RULES


@pytest.mark.parametrize("name", RULES)
def test_every_function_is_a_combiner_without_a_fit(name):
    profiles, _ = ensemble()
    parameters, rule = RULES[name].example(4, 3, np.random.default_rng(0)), getattr(ff, name)
    model, probabilities = ff.FixedRule(name, **parameters), rule(profiles, **parameters, normalize=True)
    assert_array_equal(model.supports(profiles), rule(profiles, **parameters))
    assert_array_equal(model.predict_proba(profiles), probabilities)
    assert_array_equal(model.predict(profiles), probabilities.argmax(axis=1))


def test_parameters_take_effect_at_once():
    profiles, _ = ensemble()
    weights = np.ones(4)
    model = ff.FixedRule("owa", weights=weights)
    model.supports(profiles)
    weights[1:] = 0
    assert_array_equal(model.supports(profiles), ff.owa(profiles, [1, 0, 0, 0]))
    assert_array_equal(model.set_params(rule="weighted_average").supports(profiles), profiles[:, 0])
    with pytest.raises(ValueError, match="no rule has a parameter 'wieghts'"):
        model.set_params(wieghts=weights)


def test_classes_can_be_named_without_labels():
    profiles, _ = ensemble()
    model = ff.FixedRule("median").fit(profiles[:0], classes=["x", "y", "z"])
    assert_array_equal(model.predict(profiles), np.array(["x", "y", "z"])[ff.median(profiles).argmax(axis=1)])


def test_multi_label_outputs_keep_their_supports():
    profiles = np.random.default_rng(0).random((20, 3, 6))
    assert_array_equal(
        ff.FixedRule("product", normalize=False).supports(profiles), ff.product(profiles, normalize=False)
    )
    with pytest.warns(UserWarning, match="multi-label"):
        ff.FixedRule("product").supports(profiles)


def test_the_repr_is_the_call():
    assert repr(ff.FixedRule()) == "FixedRule('mean')"
    assert repr(ff.FixedRule("trimmed_mean", trim=2, threads=1)) == "FixedRule('trimmed_mean', threads=1, trim=2)"
