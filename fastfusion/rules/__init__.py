"""One module for each family of rules: its kernels, its declarations and its array formulas. Private."""

# ruff: noqa: F401
# Importing a module declares its rules.
from fastfusion.rules import (
    adaptive,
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
from fastfusion.rules.declaration import RULES

__all__ = ["RULES"]
