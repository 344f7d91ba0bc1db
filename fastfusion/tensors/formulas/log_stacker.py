"""Array formulas."""

from __future__ import annotations

from fastfusion.rules.log_stacker import OFFSET
from fastfusion.tensors.by_member import Array
from fastfusion.tensors.declaration import BIAS, COEFFICIENTS, array_formula
from fastfusion.tensors.pools import biased
from fastfusion.tensors.profile import Logs, Profile


@array_formula("log_stacker", weights=COEFFICIENTS, bias=BIAS)
def _log_stacker_formula(d: Profile, weights: Array, bias: Array | None) -> Logs:
    logs = d.xp.log(d.supports + OFFSET)
    centred = logs - d.xp.sum(logs) / d.classes
    scores = d.average(centred, d.spread(weights)) if weights.ndim == 1 else d.linear(centred, weights)
    return biased(Logs(scores, are_finite=True), bias)
