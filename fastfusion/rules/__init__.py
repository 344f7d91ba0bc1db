"""One module for each family of rules: its kernels, with their public functions and declarations. Private."""

from fastfusion.rules import (
    averages,
    fuzzy,
    log_stacker,
    logistic,
    order,
    power_pool,
    powers,
    products,
    templates,
    votes,
)
from fastfusion.rules.declaration import RULES

__all__ = [
    "RULES",
    "averages",
    "fuzzy",
    "log_stacker",
    "logistic",
    "order",
    "power_pool",
    "powers",
    "products",
    "templates",
    "votes",
]
