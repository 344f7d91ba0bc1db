"""Array formulas."""

from __future__ import annotations

from fastfusion.tensors.by_member import Array
from fastfusion.tensors.declaration import SHARES, array_formula
from fastfusion.tensors.profile import Profile


def _entropy_terms(d: Profile, supports: Array, logs: Array, shares: Array | None) -> tuple[Array, Array]:
    """Each class's terms of the aleatoric and the epistemic part.

    A difference of entropies would lose the digits of a small epistemic part, so it is summed as the members'
    divergence from their mean.
    """
    xp = d.xp
    logs, log_mean = xp.finite(logs), xp.finite(xp.guarded_log(d.average(supports, shares)))
    return d.average(supports * -logs, shares), d.average(supports * (logs - log_mean), shares)


@array_formula("entropies", weights=SHARES)
def _entropies_formula(d: Profile, weights: Array | None) -> tuple[Array, Array, Array]:
    xp, shares = d.xp, d.shares(weights)
    aleatoric, epistemic = _entropy_terms(d, d.supports, d.logs, shares)
    if d.values.is_exclusive:
        aleatoric, epistemic = xp.sum(aleatoric), xp.sum(epistemic)
    else:
        against = d.values.complement()
        of_against = _entropy_terms(d, against.supports(), against.logs(), shares)
        aleatoric, epistemic = aleatoric + of_against[0], epistemic + of_against[1]
    epistemic = xp.at_least(epistemic, 0.0)
    return aleatoric + epistemic, aleatoric, epistemic
