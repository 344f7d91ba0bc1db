"""Array formulas."""

from __future__ import annotations

from fastfusion.tensors.by_member import Array, ByMember
from fastfusion.tensors.declaration import FIXED, SHARES, array_formula
from fastfusion.tensors.evaluation import Part
from fastfusion.tensors.profile import Logs, Profile, log_average


@array_formula("blend", shares=SHARES)
def _blend_formula(d: Profile, shares: Array, parts: list[Part]) -> Array | Logs:
    xp = d.xp
    shares = xp.where(xp.max(shares) > 0, shares, 1.0)
    by_part = ByMember(xp.unstack(shares / xp.sum(shares)))
    if d.wants_logs:
        return Logs(log_average(xp, ByMember([part.log_probabilities(d.values) for part in parts]), by_part))
    return d.average(ByMember([part.probabilities(d.values) for part in parts]), by_part)


@array_formula("per_label", thresholds=FIXED)
def _per_label_formula(d: Profile, thresholds: Array, parts: list[Part]) -> Array | Logs:
    """The thresholds come into play only when labels are asked for."""
    fuse = Part.log_probabilities if d.wants_logs else Part.probabilities
    fused = d.xp.concat([fuse(part, d.values.of_label(label))[..., 1:] for label, part in enumerate(parts)])
    return Logs(fused) if d.wants_logs else fused
