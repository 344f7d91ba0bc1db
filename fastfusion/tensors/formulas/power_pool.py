"""Array formulas."""

from __future__ import annotations

import math

from fastfusion.tensors.by_member import Array
from fastfusion.tensors.declaration import BIAS, LOGARITHM, SHARES, TEMPERATURE, array_formula
from fastfusion.tensors.formulas.powers import _ALPHA
from fastfusion.tensors.pools import biased, log_power_mean
from fastfusion.tensors.profile import Logs, Profile


@array_formula(
    "power_pool",
    weights=SHARES,
    alpha=_ALPHA,
    beta=TEMPERATURE,
    bias=BIAS,
    log_epsilon=LOGARITHM._replace(
        source="epsilon", is_valid=lambda xp, value, kind: (value >= 0) & (value < math.inf)
    ),
)
def _power_pool_formula(
    d: Profile, weights: Array, alpha: Array, beta: Array, bias: Array | None, log_epsilon: Array | None
) -> Logs:
    xp, logs = d.xp, d.logs
    if log_epsilon is not None:
        larger, smaller = xp.at_least(logs, log_epsilon), xp.where(logs < log_epsilon, logs, log_epsilon)
        logs = larger + xp.log1p(xp.exp(smaller - xp.finite(larger)))
    means = log_power_mean(d, logs, weights, alpha, settles_conflict=True)
    return biased(Logs(xp.scaled(means - xp.finite(xp.top(means)), beta)), bias)
