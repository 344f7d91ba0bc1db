"""All that the first release can read. A model that needs no more is still written as format version 1.

This describes a release that has shipped, so it never changes.
"""

from __future__ import annotations

from collections.abc import Mapping

from fastfusion.execution.formula import Parameters

_COMMON_PARAMETERS, _COMMON_STATE = "nan_policy member_axis threads", "classes_ n_members_ member_names_"
# Each class's other parameters, and its other fitted attributes.
_MODELS = {
    "AutoFusion": ("metric cv random_state candidates max_samples progress", "combiner_ _comparison"),
    "DecisionTemplates": ("metric p shrinkage", "_sums templates_ covariance_"),
    "DempsterShafer": ("", "_sums templates_"),
    "FixedRule": ("rule normalize", ""),
    "FuzzyIntegral": ("integral measure density_sum", "_sums measure_"),
    "LogPool": ("", "weights_ bias_ floor_"),
    "LogisticStacker": ("", "weights_ bias_"),
    "TemperatureScaling": ("input", "temperatures_"),
    "WeightedAverage": ("per method nonnegative shrinkage", "_sums weights_"),
}
_RULES = {
    **dict.fromkeys(("borda", "maximum", "mean", "median", "minimum"), ""),
    **dict.fromkeys(("geometric_mean", "harmonic_mean", "majority_vote", "owa", "weighted_average"), "weights"),
    **dict.fromkeys(("choquet", "sugeno"), "measure"),
    "decision_templates": "templates metric p covariance",
    "dempster_shafer": "templates",
    "generalized_mean": "alpha weights",
    "grouped_product": "groups floor",
    "log_pool": "weights bias floor",
    "logistic": "weights bias",
    "product": "priors floor",
    "trimmed_mean": "trim",
}
_METRICS = ("log_loss", "error", "brier")
_COMPARISON = "metric n_samples n_members n_classes n_folds recommended rows skipped notes combiners"


def known_parameters(model: str, parameters: Parameters) -> list[str] | None:
    """Their names, or None for a class or a rule that came later."""
    rule = _RULES.get(parameters["rule"]) if model == "FixedRule" else ""
    if model not in _MODELS or rule is None:
        return None
    return f"{_COMMON_PARAMETERS} {_MODELS[model][0]} {rule}".split()


def can_read(model: str, parameters: Parameters, state: Parameters) -> bool:
    """Whether it reads this model, leaving aside those within it."""
    known = known_parameters(model, parameters)
    if known is None or parameters.keys() - known or state.keys() - f"{_COMMON_STATE} {_MODELS[model][1]}".split():
        return False
    if model == "AutoFusion" and state:
        table = state["_comparison"]
        return table.keys() == set(_COMPARISON.split()) and table["metric"] in _METRICS
    if model == "TemperatureScaling":
        return parameters["input"] in ("probabilities", "logits")
    return model != "FixedRule" or not any(isinstance(value, Mapping) for value in parameters.values())
