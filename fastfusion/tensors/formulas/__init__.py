"""Each rule's array formula, in a module named after the rule's family."""

# ruff: noqa: F401
from fastfusion.tensors.formulas import (
    averages,
    composites,
    fuzzy,
    log_stacker,
    logistic,
    order,
    power_pool,
    powers,
    products,
    templates,
    uncertainty,
    votes,
)
