"""Array formulas."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

import numpy as np

from fastfusion.input_kinds import InputKind
from fastfusion.tensors.by_member import Array, ByMember
from fastfusion.tensors.declaration import BIAS, LOGARITHM, POSITIVE, Argument, array_formula
from fastfusion.tensors.operations import Operations
from fastfusion.tensors.pools import biased, pooled
from fastfusion.tensors.profile import Logs, Profile, log_average

_LOG_FLOOR = LOGARITHM._replace(source="floor")
_LOG_PRIORS = LOGARITHM._replace(source="priors", is_valid=POSITIVE.is_valid)


@array_formula("product", log_priors=_LOG_PRIORS, log_floor=_LOG_FLOOR)
def _product_formula(d: Profile, log_priors: Array | None, log_floor: Array | None) -> Logs:
    logs, are_finite = pooled(d, d.present, log_floor)
    return Logs(logs if log_priors is None else logs + log_priors * (1 - d.count), are_finite)


def _members_of_each_group(groups: Sequence[Hashable], kind: InputKind) -> list[list[int]]:
    members: dict[Hashable, list[int]] = {}
    for member, name in enumerate(np.asarray(groups, object)):
        members.setdefault(name, []).append(member)
    return list(members.values())


@array_formula("grouped_product", groups=Argument(_members_of_each_group, from_tensor=None), log_floor=_LOG_FLOOR)
def _grouped_product_formula(d: Profile, groups: list[list[int]], log_floor: Array | None) -> Logs:
    xp, logs = d.xp, d.xp.rows(d.logs)
    of_groups = [ByMember([logs[member] for member in group]) for group in groups]
    if d.present is None:
        return pooled(d, None, log_floor, ByMember([log_average(xp, group, None) for group in of_groups]))
    present, means, powers = xp.rows(d.present), [], []
    for group, group_logs in zip(groups, of_groups, strict=True):
        is_present = ByMember([present[member] for member in group])
        count = xp.sum_members(is_present)
        means.append(log_average(xp, group_logs, is_present / xp.at_least(count, 1.0)))
        powers.append(xp.at_most(count, 1.0))
    return pooled(d, ByMember(powers), log_floor, ByMember(means))


def _log_of_pool_floor(floor: float | None, kind: InputKind) -> object:
    return LOGARITHM.from_host(1e-6 if floor is None and not kind.is_logits else floor, kind)


def _are_valid_powers(xp: Operations, weights: Array, kind: InputKind) -> Array:
    return (xp.abs(weights) < math.inf) & (weights >= (-math.inf if kind.is_logits else 0))


@array_formula(
    "log_pool",
    weights=Argument(is_valid=_are_valid_powers, training="weights"),
    bias=BIAS,
    log_floor=_LOG_FLOOR._replace(from_host=_log_of_pool_floor),
    rescale=Argument(lambda rescale, kind: bool(rescale), from_tensor=None),
)
def _log_pool_formula(d: Profile, weights: Array, bias: Array | None, log_floor: Array | None, rescale: bool) -> Logs:
    xp, powers = d.xp, d.split(weights)
    if d.present is not None and rescale:
        in_proportion = d.shares(xp.at_least(weights, 0.0)) * xp.sum(weights)
        powers = xp.where(xp.min(weights) < 0, d.spread(weights), in_proportion)
    elif d.present is not None:
        powers = powers * d.present
    return biased(pooled(d, powers, log_floor), bias)
