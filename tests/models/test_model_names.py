import numpy as np
import pytest

import fastfusion as ff
from fastfusion.models.names import as_combiner, combiner_names, model_class
from fastfusion.rules import RULES

PROFILES, Y = ff.datasets.load_digits_ensemble()


@pytest.mark.parametrize(
    ("given", "parameters", "expected"),
    [
        ("median", {}, "FixedRule('median')"),
        (ff.trimmed_mean, {"trim": 2}, "FixedRule('trimmed_mean', trim=2)"),
        ("log_stacker", {}, "LogStacker()"),
        ("LogPool", {}, "LogPool()"),
        ("auto-fusion", {}, "AutoFusion()"),
        (ff.logistic, {}, "LogisticStacker()"),
        ("choquet", {"measure": "full"}, "FuzzyIntegral(integral='choquet', measure='full')"),
        ("log_pool", {"weights": [1, 2]}, "FixedRule('log_pool', weights=[1, 2])"),
        ("decision_templates", {"metric": "symmetric"}, "DecisionTemplates(metric='symmetric')"),
        ("calibrated", {"combiner": "mean"}, "Calibrated(combiner='mean')"),
    ],
)
def test_a_name_or_a_function_stands_for_a_model(given, parameters, expected):
    assert repr(as_combiner(given, **parameters)) == expected


def test_every_rule_and_every_public_combiner_has_a_name():
    table = combiner_names()
    assert RULES.keys() <= table.keys()
    public = {kind for kind in map(model_class, ff.__all__) if kind and hasattr(kind, "predict_proba")}
    assert {named.kind for named in table.values()} == public
    assert model_class("Combiner") is model_class("FuzzyMeasure") is model_class("mean") is None


def test_what_is_no_model_is_refused_with_the_mend():
    with pytest.raises(ValueError, match="did you mean 'median'"):
        as_combiner("medain")
    with pytest.raises(ValueError, match="needs the parameter combiner"):
        as_combiner("calibrated")
    with pytest.raises(TypeError, match="add the brackets"):
        as_combiner(ff.LogPool)


@pytest.mark.parametrize("name", ["log_pool", "power_pool", "logistic", "weighted_average", "dempster_shafer"])
def test_a_model_counts_the_numbers_that_it_learns(name):
    model = as_combiner(name).fit(PROFILES[:300], Y[:300])
    learned = [
        value for key, value in model._state().items() if key[:-1] in (*model._formula().parameters, "temperature")
    ]
    assert model._parameter_count(7, 10) == sum(map(np.size, learned))
    assert model._depends_on_order()


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (ff.FixedRule("mean"), False),
        (ff.FixedRule("owa", weights=[1, 2]), False),
        (ff.FixedRule("weighted_average", weights={"a": 1, "b": 2}), False),
        (ff.FixedRule("weighted_average", weights=[1, 2]), True),
        (ff.FixedRule("sugeno", measure=ff.FuzzyMeasure.from_densities([0.2, 0.5])), True),
    ],
)
def test_a_rule_knows_whether_the_members_order_matters(model, expected):
    assert model._depends_on_order() == expected
