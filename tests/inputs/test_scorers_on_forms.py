"""A scorer gives the bits of `predict_proba` on every form, on its first call and on its quick later ones."""

import numba
import numpy as np
import pytest
from form_cases import INPUTS, STORAGE, is_binary, layouts, ordinary_values
from numpy.testing import assert_array_equal
from rule_accuracy import assert_same_bits

import fastfusion as ff

NAMES = ["a", "b", "c"]
pytestmark = pytest.mark.filterwarnings("ignore:.*rows do not sum to 1")


def fitted(input, **keywords):
    values, y = ordinary_values(input, 100, 3, 4)
    return ff.WeightedAverage(input=input, **keywords).fit(dict(zip(NAMES, values.swapaxes(0, 1), strict=True)), y)


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("input", INPUTS)
def test_batches_in_every_layout(input, storage):
    values = ordinary_values(input, 12, 3, 4, storage)[0]
    shape = (3, 2 if is_binary(input) else 4)
    for layout, given, axes, _ in layouts(values, [(1, 3, 4)]):
        model = ff.FixedRule("product", input=input, **axes)
        scorer, right = model.scorer(shape=shape), np.asarray(model.predict_proba(given))
        for _ in range(2):
            assert_same_bits(scorer(given), right, layout)


@pytest.mark.parametrize("input", INPUTS)
def test_one_scorer_on_changing_forms(input):
    """Whatever it remembers of one call must not be applied to the next."""
    model, rng = fitted(input), np.random.default_rng(0)
    scorer, cases = model.scorer(), []
    for storage in STORAGE:
        for n in (1, 3, 4, 8):
            values = ordinary_values(input, n, 3, 4, storage, seed=n)[0]
            right = model.predict_proba(values)
            members = [member.copy() for member in values.swapaxes(0, 1)]
            strided = [members[0], values[:, 1], np.asfortranarray(members[2])]
            turned = dict(reversed(list(zip(NAMES, members, strict=True))))
            cases += [(form, right) for form in (values, np.asfortranarray(values), members, strided, turned)]
            cases += [(values[0], right[0]), (dict(zip(NAMES[::-1], values[0, ::-1], strict=True)), right[0])]
    for k in rng.permutation(len(cases) * 4) % len(cases):
        assert_same_bits(scorer(cases[k][0]), cases[k][1], k)


@pytest.mark.parametrize("output", ["proba", "supports", "log_proba"])
@pytest.mark.parametrize("input", INPUTS)
def test_requests(input, output):
    model = fitted(input, nan_policy="omit")
    method = {"proba": model.predict_proba, "supports": model.supports, "log_proba": model.predict_log_proba}[output]
    scorer, values = model.scorer(output=output), ordinary_values(input, 4, 3, 4, np.float64, seed=1)[0]
    values[2, 1] = np.nan
    for profile, right, label in zip(values, method(values), model.predict(values), strict=True):
        rows = [None if np.isnan(row).any() else row.tolist() for row in profile]
        named = dict(zip(NAMES[::-1], rows[::-1], strict=True))
        for request in (profile, rows, named, {name: row for name, row in named.items() if row is not None}):
            assert_same_bits(scorer(request), right, request)
            assert scorer.label(request) == label
            out = np.empty_like(right)
            assert scorer(request, out=out) is out
            assert_same_bits(out, right, request)


@pytest.mark.parametrize("input", INPUTS)
def test_a_quick_call_still_checks(input):
    scorer, values = fitted(input).scorer(), ordinary_values(input, 8, 3, 4)[0]
    members = [member.copy() for member in values.swapaxes(0, 1)]
    request = dict(zip(NAMES, values[0].tolist(), strict=True))
    for _ in range(3):
        scorer(members), scorer(request)
    for wrong in (members[:2], [*members, members[0]], [*members[:2], members[2][:7]], [*members[:2], None]):
        with pytest.raises(ValueError):
            scorer(wrong)
    for wrong in ({"c": None}, {"c": [0.5] * 3}, {"c": "0.5"}, {"c": ["0.25"] * 4}, {"d": request["a"]}):
        with pytest.raises((ValueError, TypeError)):
            scorer(request | wrong)
    members[2][5] = np.nan
    with pytest.raises(ValueError, match=r"sample 5\b.*member (2|'c')"):
        scorer(members)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_input_is_cast_to_the_type_of_the_scorer(dtype):
    model = fitted("logits")
    scorer = model.scorer(dtype)
    for storage in STORAGE * 2:
        values = ordinary_values("logits", 5, 3, 4, storage)[0]
        right = model.predict_proba(values.astype(dtype))
        for given in (values, list(values.swapaxes(0, 1))):
            assert_same_bits(scorer(given), right, storage)


@pytest.mark.parametrize("input", INPUTS[1:])
@pytest.mark.slow
def test_the_kernel(input):
    model, values = fitted(input), ordinary_values(input, 20, 3, 4)[0]
    kernel, right = model.scorer("float32").kernel, model.predict_proba(values)
    caller = numba.njit(lambda profile, out: kernel(profile, out))
    for index in (3, slice(None)):
        out = np.zeros_like(right[index])
        assert caller(values[index], out) == 0
        assert_array_equal(out, right[index])
    assert caller(values[:, :2].copy(), out) == caller(values, out[:19]) == caller(values, out[:, :1].copy()) == 2
    values[7, 1] = np.nan
    assert caller(values, out) == 1


@pytest.mark.parametrize("hold", [list, lambda rows: dict(zip(NAMES, rows, strict=True)), np.array])
def test_a_number_of_500_digits_is_a_value_error(hold):
    scorer, rows = fitted("probabilities").scorer(), [[0.25] * 4] * 3
    scorer(hold(rows))
    with pytest.raises(ValueError, match="too large"):
        scorer(hold([[10**500, 0, 0, 0], *rows[1:]]))


def test_a_scorer_shows_only_its_documented_names():
    assert [name for name in dir(ff.FixedRule().scorer(shape=(3, 2))) if name[0] != "_"] == ["kernel", "label"]
