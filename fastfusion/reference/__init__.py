"""A plain NumPy twin of every rule and converter, written to be read as its formula.

The twins take the same arguments as the fast functions, compute in float64, and share no code with
them, so either side can check the other. They take arrays, and lists, tuples or dicts of arrays, and
give arrays. They ignore ``threads`` and give no warnings.
Under ``NUMBA_DISABLE_JIT=1`` they stand in for the kernels.
"""

from ._converters import distance_weighted, leaf_probabilities, sigmoid, softmax
from ._fuzzy import choquet, sugeno
from ._means import generalized_mean, geometric_mean, harmonic_mean, logistic, mean, weighted_average
from ._order import maximum, median, minimum, owa, trimmed_mean
from ._pools import log_stacker, power_pool  # noqa: F401
from ._products import grouped_product, log_pool, product
from ._templates import decision_templates, dempster_shafer
from ._uncertainty import uncertainty
from ._votes import borda, majority_vote

__all__ = [
    "borda",
    "choquet",
    "decision_templates",
    "dempster_shafer",
    "distance_weighted",
    "generalized_mean",
    "geometric_mean",
    "grouped_product",
    "harmonic_mean",
    "leaf_probabilities",
    "log_pool",
    "logistic",
    "majority_vote",
    "maximum",
    "mean",
    "median",
    "minimum",
    "owa",
    "power_pool",
    "product",
    "sigmoid",
    "softmax",
    "sugeno",
    "trimmed_mean",
    "uncertainty",
    "weighted_average",
]
