"""Every declared rule against its twin, within the promised accuracy."""

import numpy as np
import pytest
from awkward_arrays import DTYPES, awkward_profiles, with_absent_members
from rule_accuracy import assert_matches_reference
from rule_variants import NAMES, normalize_choices, variants

import fastfusion as ff

MEMBER_COUNTS = [*range(1, 34), 63, 64, 65, 100, 200]
CLASS_COUNTS = [*range(1, 18), 31, 32, 33, 63, 64, 65, 100, 1000]

pytestmark = [
    pytest.mark.parametrize("dtype", DTYPES),
    pytest.mark.parametrize("name", NAMES),
]


def check_shapes(name, dtype, shapes, seed, most_variants=None):
    """With `most_variants`, successive shapes take turns through the variants."""
    rng = np.random.default_rng(seed)
    for turn, (L, c) in enumerate(shapes):
        profiles = awkward_profiles(rng, L, c, dtype)
        holed = with_absent_members(rng, profiles)
        cases = list(variants(name, L, c, rng).items())
        if most_variants is not None and len(cases) > most_variants:
            cases = [cases[(turn * most_variants + k) % len(cases)] for k in range(most_variants)]
        choices = normalize_choices(name, c)
        for label, parameters in cases:
            assert_matches_reference(name, profiles, parameters, choices, label, member_axis=-2)
            assert_matches_reference(name, holed, parameters, choices, label, member_axis=-2, nan_policy="omit")


def test_every_variant_on_usual_shapes(name, dtype):
    check_shapes(name, dtype, [(1, 2), (2, 1), (7, 10), (4, 37), (100, 3)], seed=0)


@pytest.mark.slow
def test_every_member_count(name, dtype):
    check_shapes(name, dtype, [(L, 2 + L % 4) for L in MEMBER_COUNTS], seed=1, most_variants=8)


@pytest.mark.slow
def test_every_class_count(name, dtype):
    shapes = [(3 if c > 100 else 2 + c % 5, c) for c in CLASS_COUNTS]
    check_shapes(name, dtype, shapes[:-1], seed=2, most_variants=8)
    check_shapes(name, dtype, shapes[-1:], seed=2, most_variants=2)


@pytest.mark.slow
def test_many_members_and_many_classes(name, dtype):
    check_shapes(name, dtype, [(16, 17), (33, 33), (200, 40), (17, 100)], seed=3, most_variants=2)


def test_rounding_that_adds_up_over_a_hundred_members(name, dtype):
    rng = np.random.default_rng(5)
    # Identical members repeat one rounding error. Tiny ones leave a small difference of huge logarithms.
    identical = np.repeat(rng.random((100, 1, 3)), 100, axis=1)
    tiny = float(np.finfo(dtype).tiny) ** rng.uniform(0.8, 0.99, (100, 100, 1)) * rng.uniform(0.5, 1, (100, 100, 3))
    profiles = np.concatenate([identical, tiny]).astype(dtype)
    for label, parameters in variants(name, 100, 3, rng).items():
        assert_matches_reference(name, profiles, parameters, normalize_choices(name, 3), label)


def test_real_outputs(name, dtype):
    profiles = ff.datasets.load_digits_ensemble()[0][::6].astype(dtype)
    for label, parameters in variants(name, 7, 10, np.random.default_rng(4)).items():
        assert_matches_reference(name, profiles, parameters, normalize_choices(name, 10), label)
