"""Array formulas."""

from __future__ import annotations

from fastfusion.tensors.by_member import Array
from fastfusion.tensors.declaration import BIAS, COEFFICIENTS, array_formula
from fastfusion.tensors.pools import biased
from fastfusion.tensors.profile import Logs, Profile


@array_formula("logistic", weights=COEFFICIENTS, bias=BIAS)
def _logistic_formula(d: Profile, weights: Array, bias: Array | None) -> Logs:
    return biased(Logs(d.linear(d.supports, weights), are_finite=True), bias)
