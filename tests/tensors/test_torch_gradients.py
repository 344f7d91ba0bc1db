"""Eager PyTorch: the kernels' values, finite and true gradients, and the errors that arrays raise."""

import inspect

import numpy as np
import pytest
from rule_variants import ALWAYS_NORMALISED, NAMES, variants
from tensor_cases import (
    COMBINERS,
    C,
    L,
    assert_close,
    cases_for,
    ensemble,
    example,
    fitted,
    hard_cases,
    masked,
    softmax,
    with_absent,
)

import fastfusion as ff
from fastfusion.rules import RULES
from fastfusion.rules.declaration import PRIVATE_RULES
from fastfusion.tensors.declaration import ARRAY_FORMULAS

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::fastfusion.FusionWarning")

LOGITS, Y = ensemble()
CASES = hard_cases()
ONE_CLASS_RULES = {"borda", "dempster_shafer", "log_pool", "logistic", "power_pool"}


def live(values):
    return torch.tensor(np.asarray(values)).requires_grad_()


def as_tensors(parameters, dtype=torch.float32):
    """Those that are floats become tensors with a gradient."""
    numeric = {
        name: value for name, value in parameters.items() if name != "trim" and np.asarray(value).dtype.kind == "f"
    }
    return {name: torch.tensor(np.asarray(value), dtype=dtype, requires_grad=True) for name, value in numeric.items()}


def assert_finite_gradients(result, tensors, what):
    upstream = torch.randn(result.shape, generator=torch.Generator().manual_seed(0))
    gradients = torch.autograd.grad(result, tensors, upstream * result.isfinite())
    assert all(gradient.isfinite().all() for gradient in gradients), what


def test_every_rule_but_the_cascade_has_a_formula_that_takes_all_its_parameters():
    declared = {**RULES, **PRIVATE_RULES}
    assert declared.keys() - ARRAY_FORMULAS.keys() == {"cascade"}
    for name, (function, arguments, _) in ARRAY_FORMULAS.items():
        taken = inspect.signature(function).parameters.keys() - {"d", "parts"}
        sources = {arguments[each].source or each if each in arguments else each for each in taken}
        assert sources == declared[name].parameters.keys()


@pytest.mark.parametrize("name", NAMES)
class TestRules:
    def test_values_and_gradients_on_hard_input(self, name):
        rule = RULES[name].function
        for case, (values, form) in CASES.items():
            parameters = example(name, values)
            if "logits" in form.get("input", "") and case != "large logits":
                parameters["temperature"] = np.linspace(0.5, 2, L)
            for normalize in {True, name in ALWAYS_NORMALISED}:
                tensor, learned = live(values), as_tensors(parameters)
                fused = rule(tensor, **{**parameters, **learned}, **form, normalize=normalize)
                assert_close(fused, rule(values, **parameters, **form, normalize=normalize), (case, normalize))
                assert_finite_gradients(fused, [tensor, *learned.values()], (case, normalize))

    def test_log_probabilities(self, name):
        for case, (values, form) in CASES.items():
            model, tensor = ff.FixedRule(name, **example(name, values), **form), live(values)
            logs = model.predict_log_proba(tensor)
            assert_finite_gradients(logs, [tensor], case)
            if case != "denormal probabilities":
                assert_close(logs, model.predict_log_proba(values), case, are_logs=True)

    def test_each_variant(self, name):
        for label, parameters in variants(name, L, C, np.random.default_rng(1)).items():
            for case in ("absent probabilities", "large logits"):
                values, form = CASES[case]
                values, model = values.astype(np.float64), ff.FixedRule(name, **parameters, **form)
                tensor = live(values)
                found = model.predict_proba(tensor)
                np.testing.assert_allclose(found.detach(), model.predict_proba(values), 0, 1e-7, err_msg=label + case)
                assert_finite_gradients(found, [tensor], (label, case))

    @pytest.mark.parametrize("members", [1, 20, 40])
    def test_other_numbers_of_members(self, name, members):
        for case in ("logits", "absent logits"):
            values, form = hard_cases(members, 30 if members == 20 else C)[case]
            model = ff.FixedRule(name, **example(name, values), **form)
            assert_close(model.predict_proba(list(live(values).unbind(1))), model.predict_proba(values), case)

    def test_gradcheck(self, name):
        for input, values in ("logits", with_absent(LOGITS[:3])), ("probabilities", softmax(LOGITS[:2] / 2)):
            parameters = {**example(name, values), **({"temperature": 1.5} if input == "logits" else {})}
            learned, is_nan = as_tensors(parameters, torch.float64), torch.tensor(np.isnan(values))

            def fuse(tensor, *numbers, input=input, parameters=parameters, learned=learned, is_nan=is_nan):
                given = {**parameters, **dict(zip(learned, numbers, strict=True))}
                form = {"input": input, "nan_policy": "omit", "normalize": True, "sanity_check": False}
                return RULES[name].function(tensor.masked_fill(is_nan, np.nan), **given, **form)

            tensor = live(np.nan_to_num(values).astype(np.float64))
            assert torch.autograd.gradcheck(fuse, (tensor, *learned.values()), fast_mode=True)

    @pytest.mark.parametrize("input", ["multilabel", "multilabel_logits"])
    def test_multi_label_input(self, name, input):
        values = with_absent(masked(LOGITS) if input == "multilabel_logits" else (1 / (1 + np.exp(-LOGITS))).round(1))
        model, tensor = ff.FixedRule(name, **example(name, values), input=input, nan_policy="omit"), live(values)
        if name in ONE_CLASS_RULES:
            with pytest.raises(ValueError, match="label"):
                model.predict_proba(tensor)
            return
        for method in ("supports", "predict_proba", "predict_log_proba"):
            found = getattr(model, method)(tensor)
            assert_close(found, getattr(model, method)(values), method, are_logs=method == "predict_log_proba")
            assert_finite_gradients(found, [tensor], method)
        is_clear = abs(model.predict_proba(values) - 0.5) > 1e-5
        assert (model.predict(tensor).numpy() == model.predict(values))[is_clear].all()


@pytest.mark.parametrize("input", ["logits", "probabilities"])
@pytest.mark.parametrize("name", COMBINERS)
def test_a_fitted_model(name, input):
    model = fitted(name, input)
    for case, values in cases_for(model).items():
        for method in ("predict_proba", "supports", "predict_log_proba"):
            tensor, are_logs = live(values), method == "predict_log_proba"
            found = getattr(model, method)(tensor)
            assert_finite_gradients(found, [tensor], (case, method))
            if not are_logs or case in ("logits", "masked classes", "probabilities"):
                assert_close(found, getattr(model, method)(values), (case, method), are_logs)
    values = cases_for(model)[input]
    assert model.predict(live(values)).tolist() == model.predict(values).tolist()
    assert torch.autograd.gradcheck(
        model.predict_proba, live(values[:2].astype(np.float64) * 0.9 + 0.01), fast_mode=True
    )


@pytest.mark.parametrize("input", ["probabilities", "multilabel_logits"])
def test_a_multi_label_model(input):
    logits, y = ensemble(400)
    values = with_absent(logits if input == "multilabel_logits" else 1 / (1 + np.exp(-logits)))
    model = ff.MultiLabel(ff.Calibrated("geometric_mean", where="both"), input=input, nan_policy="omit")
    model.fit(values, y[:, None] == np.arange(C))
    tensor = live(values)
    assert_close(model.predict_proba(tensor), model.predict_proba(values))
    assert_close(model.predict_log_proba(tensor), model.predict_log_proba(values), are_logs=True)
    assert_finite_gradients(model.predict_proba(tensor), [tensor], input)
    assert np.mean(model.predict(tensor).numpy() == model.predict(values)) > 0.995


def test_uncertainty():
    images = [np.moveaxis(LOGITS[:, member].reshape(2, 4, 5, C), -1, 1) for member in range(L)]
    more = {
        "labels": (masked(LOGITS), {"input": "multilabel_logits"}),
        "label probabilities": ((1 / (1 + np.exp(-LOGITS))).round(1), {"input": "multilabel"}),
        "label maps": (np.stack(images), {"input": "multilabel_logits", "member_axis": 0, "class_axis": 2}),
        "one profile": (LOGITS[0], {"input": "logits"}),
    }
    weights = np.linspace(0, 1, L, dtype=np.float32)
    for case, (values, form) in {**CASES, **more}.items():
        tensors = live(values), live(weights)
        found = ff.uncertainty(*tensors, **form)
        for part, expected in zip(found, ff.uncertainty(values, weights, **form), strict=True):
            assert_close(part, np.asarray(expected), case)
        assert_finite_gradients(torch.stack(found), tensors, case)
    assert torch.autograd.gradcheck(lambda z: tuple(ff.uncertainty(z, input="logits")), live(LOGITS[:2].astype(float)))


def test_a_worked_gradient():
    """d/dz of σ(z) is 1/4 at 0, and each of two members has half of the mean."""
    margins = torch.zeros(2, requires_grad=True)
    ff.mean(margins, input="binary_logits").backward()
    assert margins.grad.tolist() == [0.125, 0.125]
    supports = live(
        [[0.0, 1.0], [1.0, 0.0]]
    )  # A support on a bound keeps its whole gradient, beside an absent one too.
    ff.mean(torch.cat([supports, torch.full((1, 2), np.nan)]), nan_policy="omit").sum().backward()
    assert supports.grad.tolist() == [[0.5, 0.5], [0.5, 0.5]]


@pytest.mark.parametrize("alpha", [0.0, 1e-7, -1e-3, 1.0])
def test_the_gradient_to_alpha_in_float32(alpha):
    supports, given = softmax(LOGITS), live(np.float32(alpha))
    ff.generalized_mean(torch.tensor(supports), given).sum().backward()
    above, below = (ff.generalized_mean(supports.astype(float), alpha + step).sum() for step in (1e-5, -1e-5))
    assert given.grad.item() == pytest.approx((above - below) / 2e-5, rel=5e-3)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("product", {"priors": [0.1, 0.2, 0.3, 0.4], "floor": 0.05}),
        ("log_pool", {"weights": [1.5, -0.5, 1, 1, 0.2], "bias": [0.0, 1, 2, 3], "floor": 0.05}),
        ("weighted_average", {"weights": np.arange(1.0, 21).reshape(L, C)}),
        ("geometric_mean", {"weights": [1.0, 2, 3, 4, 5]}),
        ("harmonic_mean", {"weights": [1.0, 2, 3, 4, 5]}),
        ("majority_vote", {"weights": [1.0, 2, 3, 4, 5]}),
        ("decision_templates", {"metric": "minkowski", "p": 1.5}),
    ],
)
def test_optional_parameters_get_their_gradients(name, parameters):
    parameters, logits = {**example(name, LOGITS), **parameters}, torch.tensor(with_absent(LOGITS[:3])).double()
    learned = as_tensors(parameters, torch.float64)

    def fuse(*numbers):
        given = {**parameters, **dict(zip(learned, numbers, strict=True))}
        return RULES[name].function(logits, **given, input="logits", nan_policy="omit")

    expected = RULES[name].function(logits.numpy(), **parameters, input="logits", nan_policy="omit")
    assert_close(fuse(*learned.values()), expected)
    assert torch.autograd.gradcheck(fuse, tuple(learned.values()), fast_mode=True)


def test_a_table_and_a_covariance_get_their_gradients():
    supports, templates = torch.tensor(softmax(LOGITS[:3, :2])).double(), example("dempster_shafer", LOGITS[:, :2])
    ends = torch.tensor([0.0, 1.0], dtype=torch.float64)
    for rule in ff.choquet, ff.sugeno:
        assert torch.autograd.gradcheck(
            lambda worths, rule=rule: rule(supports, torch.cat([ends[:1], worths, ends[1:]])), live([0.31, 0.62])
        )

    def similarity(root):
        return ff.decision_templates(supports, **templates, metric="mahalanobis", covariance=root @ root.T)

    root = live(np.eye(2 * C) + 0.1)
    assert_close(similarity(root), similarity(root.detach()).numpy())
    assert torch.autograd.gradcheck(similarity, root, fast_mode=True)


def test_a_parameter_is_read_afresh_after_a_step_of_an_optimiser():
    weights, logits = live(np.ones(L, np.float32)), torch.tensor(LOGITS)
    model = ff.FixedRule("weighted_average", weights=weights, input="logits")
    for step in range(3):
        expected = ff.weighted_average(LOGITS, weights.tolist(), input="logits")
        for fuse in model.supports, lambda given: ff.weighted_average(given, weights, input="logits"):
            assert fuse(logits).requires_grad
            assert_close(fuse(logits), expected, step)
            with torch.no_grad():
                assert_close(fuse(logits), expected, step)
        with torch.no_grad():
            weights[step] += 3


def test_parameters_by_name_and_numpy_profiles_keep_the_gradient():
    first, second = live(1.0), live(3.0)
    fused = ff.weighted_average(
        {"a": [[0.2, 0.8]] * np.ones((1, 1)), "b": np.array([[0.6, 0.4]])}, {"b": second, "a": first}
    )
    np.testing.assert_allclose(fused.detach(), [[0.5, 0.5]])
    fused[0, 0].backward()
    assert [first.grad.item(), second.grad.item()] == pytest.approx([-0.075, 0.025])


def test_forward_mode_and_second_derivatives():
    from torch.autograd import forward_ad

    logits, direction = torch.tensor(masked(LOGITS)), torch.tensor(LOGITS[::-1].copy())
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(ff.mean(forward_ad.make_dual(logits, direction), input="logits")).tangent
    torch.testing.assert_close(tangent, torch.func.jvp(lambda z: z.softmax(-1).mean(1), (logits,), (direction,))[1])
    assert torch.autograd.gradgradcheck(fitted("nested").predict_proba, live(LOGITS[:1].astype(float)), fast_mode=True)


def test_a_call_in_inference_mode_does_not_spoil_later_gradients():
    model = ff.FixedRule("log_pool", weights=np.arange(1.0, L + 1), input="logits")
    with torch.inference_mode():
        model.predict_proba(torch.empty(2, L, C, device="meta"))
        with torch.autograd.forward_ad.dual_level():
            model.predict_proba(torch.tensor(LOGITS))
    tensor = live(LOGITS)
    assert_finite_gradients(model.predict_proba(tensor), [tensor], "after inference mode")
