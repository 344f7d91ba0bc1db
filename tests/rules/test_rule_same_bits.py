"""A sample's result has the same bits alone and in any batch, layout or thread count."""

import numpy as np
import pytest
from awkward_arrays import DTYPES, awkward_profiles, layouts, with_absent_members
from rule_accuracy import assert_matches_reference, assert_same_bits
from rule_variants import NAMES, normalize_choices, variants

from fastfusion.rules import RULES

AROUND_POWERS_OF_TWO = sorted({2**power + step for power in range(1, 12) for step in (-1, 0, 1)})

pytestmark = pytest.mark.parametrize("name", NAMES)


def cases(name, dtype, shapes, n, most_variants=None):
    """Yield profiles, keywords and a description, with and without absent members and normalising."""
    rng = np.random.default_rng(0)
    for L, c in shapes:
        whole = awkward_profiles(rng, L, c, dtype, n)
        holed = with_absent_members(rng, whole)
        choices = normalize_choices(name, c)
        chosen = list(variants(name, L, c, rng).items())
        for k in rng.permutation(len(chosen))[:most_variants]:
            label, parameters = chosen[k]
            for profiles, nan_policy in ((whole, "raise"), (holed, "omit")):
                options = {"nan_policy": nan_policy, "normalize": choices[rng.integers(len(choices))]}
                yield profiles, parameters | options, f"{name} [{label}] {profiles.shape} {options}"


@pytest.mark.parametrize("dtype", DTYPES)
def test_alone_and_in_a_batch(name, dtype):
    rule = RULES[name].function
    for profiles, keywords, context in cases(name, dtype, [(3, 2), (7, 10), (4, 67)], 19):
        alone = [rule(profile, **keywords) for profile in profiles]
        assert_same_bits(alone, rule(profiles, **keywords), context)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_batch_size(name, dtype):
    rule, rng = RULES[name].function, np.random.default_rng(1)
    for profiles, keywords, context in cases(name, dtype, [(2, 2), (7, 10), (3, 33)], 37, most_variants=1):
        right = rule(profiles, **keywords)
        for n in [*range(35), 47, 48, 49, *AROUND_POWERS_OF_TWO]:
            picks = rng.integers(len(profiles), size=n)
            assert_same_bits(rule(profiles[picks], **keywords), right[picks], f"{context}, {n=}")


@pytest.mark.parametrize("dtype", DTYPES)
def test_large_batches_on_any_number_of_threads(name, dtype):
    rule, rng = RULES[name].function, np.random.default_rng(2)
    for profiles, keywords, context in cases(name, dtype, [(5, 6)], 37, most_variants=1):
        right = rule(profiles, **keywords)
        picks = rng.integers(len(profiles), size=2**16 + 1)
        large = profiles[picks]
        for threads in (1, 2, 3, None):
            assert_same_bits(rule(large, **keywords, threads=threads), right[picks], f"{context}, {threads=}")
        # These forms are converted or gathered a chunk at a time.
        for form in (large.astype(large.dtype.newbyteorder()), list(large.swapaxes(0, 1))):
            assert_same_bits(rule(form, **keywords), right[picks], f"{context}, in chunks")


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_layout(name, dtype, tmp_path):
    rule = RULES[name].function
    for profiles, keywords, context in cases(name, dtype, [(5, 3), (3, 35)], 37, most_variants=1):
        before, right = profiles.copy(), rule(profiles, **keywords)
        for layout, arranged, needs in layouts(profiles, tmp_path):
            assert_same_bits(rule(arranged, **keywords, **needs), right, f"{context}, {layout}")
        assert before.tobytes() == profiles.tobytes(), f"{context}: the input was changed"


def test_leading_axes(name):
    rule = RULES[name].function
    for profiles, keywords, context in cases(name, np.float32, [(5, 3)], 24, most_variants=1):
        images, right = profiles.reshape(2, 3, 4, 5, 3), rule(profiles, **keywords).reshape(2, 3, 4, 3)
        assert_same_bits(rule(images, **keywords), right, context)
        assert_same_bits(rule(np.asfortranarray(images), **keywords), right, context)
        assert_same_bits(rule(images[:, ::2, 1:], **keywords), right[:, ::2, 1:], context)
        assert_same_bits(rule(images[:, :0], **keywords), right[:, :0], context)
        assert_same_bits(rule(list(np.moveaxis(images, 3, 0)), **keywords), right, context)
        for axis in range(4):
            moved = np.moveaxis(images, 3, axis).copy()
            assert_same_bits(rule(moved, **keywords, member_axis=axis), right, f"{context}, {axis=}")
        repeated = np.broadcast_to(profiles[1], (20, 5, 3))
        assert_same_bits(rule(repeated, **keywords), np.tile(right[0, 0, 1], (20, 1)), context)


def test_other_real_types(name):
    rule = RULES[name].function
    for profiles, keywords, context in cases(name, np.float64, [(5, 3)], 19, most_variants=1):
        halves = profiles.clip(0, 1).astype(np.float16)
        assert_same_bits(rule(halves, **keywords), rule(halves.astype(np.float32), **keywords), context)
        assert_same_bits(rule(profiles.astype(np.longdouble), **keywords), rule(profiles, **keywords), context)
        assert_same_bits(rule(profiles[0].tolist(), **keywords), rule(profiles[0], **keywords), context)
        mixed = [halves[:, 0], *profiles.swapaxes(0, 1)[1:]]
        assert_same_bits(rule(mixed, **keywords), rule(np.stack(mixed, axis=1), **keywords), context)
        crisp = profiles > 0.5
        for kind in (bool, np.uint8, np.int16, np.int64):
            assert_same_bits(rule(crisp.astype(kind), **keywords), rule(1.0 * crisp, **keywords), context)


def test_parameters_may_be_lists_or_awkward_arrays(name):
    rng = np.random.default_rng(3)
    profiles = awkward_profiles(rng, 4, 3, np.float64)
    forms = [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda array: np.flip(np.flip(array).copy()),
        lambda array: array.astype(array.dtype.newbyteorder()),
    ]
    for label, parameters in variants(name, 4, 3, rng).items():
        for form in forms:
            awkward = {key: form(v) if isinstance(v, np.ndarray) else v for key, v in parameters.items()}
            assert_matches_reference(name, profiles, awkward, normalize_choices(name, 3), label)
