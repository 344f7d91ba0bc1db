"""The promised accuracy, as a check."""

import numpy as np
from awkward_arrays import kind_of
from rule_variants import NORMALISED_BY_DEFAULT

import fastfusion as ff
from fastfusion.rules import RULES

TOLERANCE = {np.dtype(np.float32): 2e-5, np.dtype(np.float64): 1e-11}


def cancels(name, parameters):
    """Whether the formula subtracts, so that its error is absolute instead of relative."""
    if name == "decision_templates":
        return parameters.get("metric") != "mahalanobis"
    return name == "weighted_average" and np.min(parameters["weights"]) < 0


def allowed_error(name, parameters, dtype, right, unnormalised=None):
    """The most that each support may be off. Give `unnormalised` when `right` is a quotient of those."""
    tolerance, tiny = TOLERANCE[np.dtype(dtype)], float(np.finfo(dtype).tiny)
    absolute = cancels(name, parameters)
    if unnormalised is None:
        return tolerance * np.maximum(abs(right), absolute) + tiny * (abs(right) < tiny)
    # Division passes on the two errors that are not relative: cancelling, and the coarse steps of denormals.
    passed_on = tolerance * absolute + tiny * ((unnormalised > 0) & (unnormalised < tiny))
    total = np.maximum(unnormalised, 0).sum(axis=-1, keepdims=True)
    may_vanish = total < np.finfo(dtype).smallest_subnormal  # The row may then rightly come out uniform.
    with np.errstate(all="ignore"):
        quotient = (passed_on + passed_on.sum(axis=-1, keepdims=True) * np.maximum(right, may_vanish)) / total
    return allowed_error(name, parameters, dtype, right) + np.nan_to_num(quotient)


def assert_within(got, right, allowed, context):
    assert got.shape == right.shape, context
    # A product divided by small priors can rightly be too large for the type.
    overflows = (got == np.inf) & (right * (1 + 1e-4) > np.finfo(got.dtype).max)
    with np.errstate(invalid="ignore"):
        good = (abs(got - right) <= allowed) | (np.isnan(got) & np.isnan(right)) | overflows
    if not good.all():
        where = tuple(int(k) for k in np.argwhere(~good)[0])
        raise AssertionError(
            f"{context}: {got[where]!r} should be {right[where]!r} at {where}, a sample of kind "
            f"{kind_of(where[0])!r} if awkward; {np.sum(~good)} of {good.size} are wrong"
        )


def assert_matches_reference(name, profiles, parameters, normalize_choices, context="", **options):
    twin, wide = getattr(ff.reference, name), profiles.astype(np.float64)
    unnormalised = None
    for normalize in sorted(normalize_choices):
        right = twin(wide, **parameters, normalize=normalize, **options)
        got = RULES[name].function(profiles, **parameters, normalize=normalize, **options)
        assert got.dtype == profiles.dtype
        allowed = allowed_error(name, parameters, got.dtype, right, unnormalised)
        described = f"{name} [{context}] on {profiles.dtype}{profiles.shape}, {normalize=}, {options}"
        assert_within(got, right, allowed, described)
        # The products have no excuse: they promise never to pass through a denormal.
        unnormalised = None if name in NORMALISED_BY_DEFAULT else right


def assert_same_bits(got, right, context):
    got, right = np.asarray(got), np.asarray(right)
    assert (got.dtype, got.shape) == (right.dtype, right.shape), context
    same = ((got == right) & (np.signbit(got) == np.signbit(right))) | (np.isnan(got) & np.isnan(right))
    assert same.all(), f"{context}: {got[~same][:3]} against {right[~same][:3]}"
