"""`to_torch`, and PyTorch's tracers. The compiler's front end is run, and not its slow code generator."""

import copy
import io

import numpy as np
import pytest
from rule_variants import NAMES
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
)

import fastfusion as ff

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::fastfusion.FusionWarning")

LOGITS, Y = ensemble()
METHODS = {"proba": "predict_proba", "log_proba": "predict_log_proba", "supports": "supports"}


def compiled(function, fullgraph=True, backend="eager", **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=fullgraph, backend=backend, **options)


def members_of(values):
    return list(torch.tensor(values).unbind(1))


@pytest.mark.parametrize("name", NAMES)
class TestRules:
    def test_traced_values_and_gradients(self, name):
        """A trace cannot see that its values are ordinary, so it takes the guarded steps for all."""
        for case, (values, form) in hard_cases().items():
            model, tensor = (
                ff.FixedRule(name, **example(name, values), **form),
                torch.tensor(values, requires_grad=True),
            )
            head = model.to_torch(trainable=True)
            found = torch.vmap(head)(tensor)
            assert_close(found, model.predict_proba(values), case)
            gradients = torch.autograd.grad(found[:, 1].sum(), [tensor, *head.parameters()])
            assert all(gradient.isfinite().all() for gradient in gradients), case

    @pytest.mark.slow
    def test_compile_and_export(self, name):
        values, form = hard_cases(members=2)["absent logits" if NAMES.index(name) % 2 else "absent probabilities"]
        model = ff.FixedRule(name, **example(name, values), **form)
        head, expected = model.to_torch(), model.predict_proba(values)
        assert_close(compiled(head)(members_of(values)), expected)
        program = torch.export.export(head, (torch.tensor(values[:3]),), dynamic_shapes=[{0: torch.export.Dim("n")}])
        assert_close(program.module()(torch.tensor(values)), expected)


@pytest.mark.parametrize("name", COMBINERS)
def test_a_fitted_module_gives_the_models_values(name):
    model = fitted(name)
    for output, method in METHODS.items():
        for trainable in False, True:
            found = model.to_torch(trainable=trainable, output=output)(torch.tensor(masked(LOGITS)))
            assert_close(found, getattr(model, method)(masked(LOGITS)), output, output == "log_proba")
    head = torch.vmap(model.to_torch())
    for case, values in cases_for(model).items():
        assert_close(head(torch.tensor(values)), model.predict_proba(values), case)


@pytest.mark.slow
def test_a_nested_model_compiles_and_exports_with_its_gradients():
    logits, y = ensemble(200, members=2)
    inner = ff.Blend([ff.LogPool(), "median"], shares=[1, 2])
    model = ff.Calibrated(inner, where="both", input="logits").fit({"a": logits[:, 0], "b": logits[:, 1]}, y)
    head, given = (
        model.to_torch(trainable=True, output="log_proba"),
        dict(zip("ba", members_of(logits[:, ::-1].copy()), strict=True)),
    )
    expected = torch.autograd.grad(head(given)[:, 0].sum(), list(head.parameters()))
    found = compiled(head, backend="aot_eager")(given)
    assert_close(found, model.predict_log_proba(logits), are_logs=True)
    torch.testing.assert_close(
        torch.autograd.grad(found[:, 0].sum(), list(head.parameters())), expected, rtol=1e-3, atol=1e-3
    )
    assert_close(torch.export.export(head, (given,)).module()(given), model.predict_log_proba(logits), are_logs=True)


@pytest.mark.parametrize("name", ["product", "log_pool"])
@pytest.mark.slow
def test_a_compiled_product_is_right_when_its_logits_are_not_ordinary(name):
    model = ff.FixedRule(name, input="logits", **example(name, LOGITS))
    head = compiled(model.to_torch(), backend="aot_eager")
    for case, values in cases_for(model).items():
        expected = copy.copy(model).set_params(nan_policy="omit").predict_proba(values)
        expected[np.isnan(values).any(axis=(1, 2))] = np.nan
        assert_close(head(members_of(values)), expected, case)


@pytest.mark.slow
def test_images_and_scores_compile_for_any_size():
    logits = ensemble(120, members=2)[0]
    for form, shape in ({"input": "logits", "class_axis": 1}, (C, 6, 5)), ({"input": "binary_logits"}, (C * 30,)):
        model = ff.FixedRule("mean", **form)
        head = compiled(model.to_torch(), dynamic=True)
        for count in 4, 3:
            members = [logits[:, member].reshape(-1, *shape)[:count] for member in range(2)]
            assert_close(head([torch.tensor(member) for member in members]), model.predict_proba(members))


@pytest.mark.slow
def test_a_bad_sample_raises_when_eager_and_is_nan_when_traced():
    supports = softmax(LOGITS[:, :2])
    supports[3, 1, 0], supports[5, 0, 2] = np.nan, 1.5
    head, tensor = ff.FixedRule("maximum").to_torch(), torch.tensor(supports)
    with pytest.raises(ff.BadValue, match="sample 3, member 1, class 0 is NaN"):
        head(tensor)
    for traced in compiled(head), torch.vmap(head), torch.export.export(head, (tensor,)).module():
        assert traced(tensor).isnan().sum(1).tolist() == [C * (sample in (3, 5)) for sample in range(len(Y))]


@pytest.mark.slow
def test_a_module_checks_the_shape():
    with pytest.raises(ValueError, match="fitted on 5 members"):
        fitted("log pool").to_torch()(torch.tensor(LOGITS[:, :3]))
    head = ff.FixedRule("weighted_average", weights=[1.0], input="logits").to_torch()
    for run in compiled(head), head:
        with pytest.raises(Exception, match="weights need the shape"):
            run(torch.tensor(LOGITS))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tracer", ["jit.trace", "compile", "export", "make_fx", "vmap"])
@pytest.mark.slow
def test_a_plain_function_does_not_freeze_its_example(tracer):
    from torch.fx.experimental.proxy_tensor import make_fx

    model, weights = fitted("log pool"), np.arange(1.0, L + 1)

    class Fusion(torch.nn.Module):
        def forward(self, z):
            return ff.weighted_average(list(z.unbind(-2)), weights, input="logits") + model.predict_proba(z + 1)

    first, other = torch.tensor(LOGITS), torch.tensor(LOGITS[::-1].copy())
    expected = Fusion()(other).numpy()  # This also leaves shortcuts, which a tracer must not take.
    traced = {
        "jit.trace": lambda: torch.jit.trace(Fusion(), first),
        "compile": lambda: compiled(Fusion(), fullgraph=False),
        "export": lambda: torch.export.export(Fusion(), (first,)).module(),
        "make_fx": lambda: make_fx(Fusion())(first),
        "vmap": lambda: lambda z: torch.vmap(Fusion())(z[None])[0],
    }[tracer]()
    traced(first)
    assert_close(traced(other), expected)


@pytest.mark.parametrize("name", ["weights", "log pool", "power pool", "log stacker", "templates", "nested"])
def test_the_loss_falls_under_adam(name):
    logits, y = ensemble(200, seed=9)
    logits[:, 0] = 4 * logits[::-1, 0]  # A member has gone wrong since the fit.
    head = fitted(name).to_torch(trainable=True, output="log_proba")
    optimiser, losses = torch.optim.Adam(head.parameters(), lr=0.03), []
    for _ in range(15):
        loss = torch.nn.functional.nll_loss(head(torch.tensor(logits)), torch.tensor(y))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < 0.95 * losses[0]


@pytest.mark.parametrize("name", COMBINERS)
def test_any_values_of_the_parameters_give_probabilities(name):
    head, generator = fitted(name).to_torch(trainable=True), torch.Generator().manual_seed(0)
    tensor = torch.tensor(hard_cases()["absent logits"][0], requires_grad=True)
    for scale in 0, 1, 1e6:
        for parameter in head.parameters():
            parameter.data = scale * torch.randn(parameter.shape, generator=generator)
        found = head(tensor)
        assert (found >= 0).all()
        torch.testing.assert_close(found.sum(1), torch.ones(len(found)))
        gradients = torch.autograd.grad(found[:, 1].sum(), [tensor, *head.parameters()])
        assert all(gradient.isfinite().all() for gradient in gradients), scale


def test_weights_stay_non_negative_and_a_weight_of_zero_can_learn():
    head = ff.FixedRule("weighted_average", weights=[0, 1]).to_torch(trainable=True)
    profile = torch.tensor([[0.2, 0.8], [0.6, 0.4]])
    head(profile)[0].backward()
    assert head.signed_weights.grad[0].item() == pytest.approx(-0.4)
    head.signed_weights.data[0] = -3
    assert head(profile).tolist() == pytest.approx([0.3, 0.7])


@pytest.mark.parametrize("trainable", [False, True])
def test_the_state_dict_holds_what_was_fitted(trainable):
    def fit(seed):
        return ff.Calibrated(ff.LogisticStacker(), where="both", input="logits").fit(*ensemble(200, seed=seed))

    first, second, file = fit(1), fit(2), io.BytesIO()
    head = first.to_torch(trainable=trainable)
    assert bool(list(head.parameters())) == trainable
    torch.save(second.to_torch(trainable=trainable).state_dict(), file)
    before = copy.deepcopy(head)
    head.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert_close(head(torch.tensor(LOGITS)), second.predict_proba(LOGITS))
    assert_close(before(torch.tensor(LOGITS)), first.predict_proba(LOGITS))
    assert "Calibrated" in repr(head)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ff.LogPool().to_torch(), "fit"),
        (lambda: ff.FixedRule().to_torch(output="labels"), "output must be one of"),
        (lambda: ff.FixedRule().to_torch(trainable="yes"), "True or False"),
        (lambda: ff.FixedRule().to_torch()(LOGITS), "takes a tensor"),
        (lambda: ff.FixedRule("owa", weights=[-1, 1]).to_torch(trainable=True)(torch.ones(2, 2)), "negative"),
    ],
)
def test_a_refusal_names_its_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
