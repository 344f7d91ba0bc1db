"""Every rule against its twin on every meaning and storage type, within the promised accuracy."""

import numpy as np
import pytest
from form_cases import (
    FAMILIES,
    HALVES,
    IN_LOGARITHMS,
    INPUTS,
    LOGITS,
    STORAGE,
    assert_matches_twin,
    awkward_values,
    example,
    is_binary,
    with_holes,
)
from rule_accuracy import assert_same_bits
from rule_variants import NAMES, normalize_choices, variants

import fastfusion as ff

# These multiply the rounding of a softmax many times over, whoever computes it.
ILL_CONDITIONED = ("steep, with a bias", "mahalanobis, singular")


def check(name, values, input, parameters, rng, label="", **options):
    holed = with_holes(rng, values, input)
    choices = normalize_choices(name, 2)
    if name == "borda" and input == "multilabel_logits":  # It has a meaning only where the classes compete.
        choices = [True]
    for normalize in choices:
        assert_matches_twin(name, values, input, parameters, normalize, label, **options)
    assert_matches_twin(name, holed, input, parameters, normalize, label, nan_policy="omit", **options)


@pytest.mark.parametrize("input", INPUTS[1:])
@pytest.mark.parametrize("name", NAMES)
def test_every_variant_of_every_rule(name, input):
    rng = np.random.default_rng(0)
    for storage, L, c in [(np.float32, 5, 7), (np.float64, 4, 3), (np.float32, 2, 37), (np.float64, 3, 33)]:
        c = 2 if is_binary(input) else c
        values, cases = awkward_values(rng, input, 27, L, c, storage), list(variants(name, L, c, rng).items())
        for k in rng.permutation(len(cases))[:5]:
            label, parameters = cases[k]
            if label not in ILL_CONDITIONED:
                check(name, values, input, parameters, rng, label)


@pytest.mark.parametrize("input", INPUTS)
@pytest.mark.parametrize("storage", HALVES)
def test_half_precision_is_float32(storage, input):
    rng = np.random.default_rng(1)
    for L, c in [(3, 2 if is_binary(input) else 5), (2, 2 if is_binary(input) else 41)]:
        values = with_holes(rng, awkward_values(rng, input, 35, L, c, storage), input)
        for name in NAMES:
            keywords = example(name, L, c) | {"input": input, "nan_policy": "omit", "normalize": True}
            for side in (ff, ff.reference) if name == "mean" else (ff,):
                rule = getattr(side, name)
                assert_same_bits(rule(values, **keywords), rule(values.astype(np.float32), **keywords), name)


@pytest.mark.parametrize("storage", HALVES)
def test_every_half_is_widened_exactly(storage):
    one = np.array(1, storage).view(np.uint16)
    supports = np.arange(one + 1, dtype=np.uint16).view(storage)
    for member in (supports[:, None], supports[None], supports[1:].reshape(-1, 4), supports[1:].reshape(4, -1).T):
        assert_same_bits(ff.maximum([member]), member.astype(np.float32), member.shape)
    margins = np.arange(2**16, dtype=np.uint16).view(storage)[:, None]
    fused = ff.mean(margins, input="binary_logits", nan_policy="omit")
    with np.errstate(invalid="ignore"):
        assert_same_bits(
            fused, ff.mean(margins.astype(np.float32), input="binary_logits", nan_policy="omit"), "margins"
        )


@pytest.mark.parametrize("input", LOGITS)
@pytest.mark.parametrize("name", [*FAMILIES, "log_pool", "geometric_mean", "grouped_product", "borda"])
def test_temperatures(name, input):
    rng, L = np.random.default_rng(2), 3
    for storage, c in [(np.float32, 4), (np.float64, 35), (np.float32, 40)]:
        c = 2 if is_binary(input) else c
        values = awkward_values(rng, input, 26, L, c, storage)
        for temperature in (1.7, [2.0, 0.5, 4.0], [1.3, 0.9, 1.1], 2.0**-20 if name in FAMILIES[:2] else 0.125, 1e20):
            check(name, values, input, example(name, L, c), rng, f"T={temperature}", temperature=temperature)


@pytest.mark.parametrize("input", LOGITS)
@pytest.mark.parametrize("name", ["mean", *IN_LOGARITHMS])
def test_rounding_that_adds_up_over_a_hundred_members(name, input):
    rng, c = np.random.default_rng(3), 2 if is_binary(input) else 3
    for storage in STORAGE[:2]:
        values = awkward_values(rng, input, 26, 100, c, storage)
        assert_matches_twin(name, values, input, example(name, 100, c), True)


@pytest.mark.parametrize("c", [1000, 4097, 50_257, 128_256])
@pytest.mark.parametrize("name", ["mean", "median", "product", "log_pool", "majority_vote"])
def test_rows_as_long_as_a_vocabulary(name, c):
    rng = np.random.default_rng(4)
    storage = np.float64 if c == 4097 else np.float32
    values = awkward_values(rng, "logits", 13 if c < 10_000 else 3, 3, c, storage)
    values[0, 0, -1], values[0, 1, 0] = 25, 24  # The largest is met last, and first.
    holed = with_holes(rng, values, "logits")
    assert_matches_twin(name, values, "logits", example(name, 3, c), True)
    assert_matches_twin(name, holed, "logits", example(name, 3, c), True, nan_policy="omit")


@pytest.mark.parametrize("storage", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["mean", "median", "product", "log_pool", "harmonic_mean", "choquet"])
def test_rows_of_probabilities_that_are_loaded_in_several_pieces(name, storage):
    L, c = 5, 30_011
    values = awkward_values(np.random.default_rng(5), "probabilities", 3, L, c, storage)
    assert_matches_twin(name, values, "probabilities", example(name, L, c), True)
    values[2, 3, c - 2] = -1
    with pytest.raises(ValueError, match=f"sample 2.*member 3.*class {c - 2}"):
        getattr(ff, name)(values, **example(name, L, c))


@pytest.mark.slow
def test_a_long_flat_row_sums_without_drift():
    logits = np.zeros((1, 2, 2**20), np.float32)
    logits[:, :, 0] = 0.1
    for name in ("mean", "product"):
        assert_matches_twin(name, logits, "logits", {}, True)


@pytest.mark.parametrize("input", INPUTS[1:])
def test_the_rescaled_pool(input):
    rng = np.random.default_rng(5)
    for storage, c in [(np.float32, 3), (np.float64, 40)]:
        values = awkward_values(rng, input, 40, 4, c, storage)
        for weights in ([0.5, 1, 0.1, 2], [0, 0, 1, 0]):
            check("log_pool", values, input, {"weights": weights, "rescale": True}, rng, weights)
            probabilities = awkward_values(rng, "probabilities", 40, 4, c, storage)
            check("log_pool", probabilities, "probabilities", {"weights": weights, "rescale": True}, rng, weights)


@pytest.mark.parametrize("name", FAMILIES[:3])
def test_members_of_unlike_types_are_fused_in_the_widest(name):
    rng, rule = np.random.default_rng(6), getattr(ff, name)
    members = [awkward_values(rng, "logits", 30, 1, 5, storage)[:, 0] for storage in (*HALVES, np.float32, np.float64)]
    for count, widest in [(2, np.float32), (3, np.float32), (4, np.float64)]:
        right = rule([member.astype(widest) for member in members[:count]], input="logits")
        assert_same_bits(rule(members[:count], input="logits"), right, count)


def test_whole_numbers_as_logits():
    quantised = np.random.default_rng(7).integers(-128, 128, (20, 3, 5), np.int8)
    right = ff.mean(quantised.astype(np.float64), input="logits", temperature=16)
    assert_same_bits(ff.mean(quantised, input="logits", temperature=16), right, "int8")
