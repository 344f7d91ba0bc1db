"""JAX's transformations, on functions and on models."""

import numpy as np
import pytest
from rule_variants import NAMES
from tensor_cases import C, L, assert_close, cases_for, ensemble, example, fitted, hard_cases, softmax

import fastfusion as ff
from fastfusion.rules import RULES

jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::fastfusion.FusionWarning")]

LOGITS, Y = ensemble()


def jit(function):
    """Optimising the code would take most of these tests' time."""
    return jax.jit(
        function, compiler_options={"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
    )


def with_gradients(function):
    """One compilation gives the result, and the gradients of a class's support to every argument."""

    def loss(*arguments):
        result = function(*arguments)
        return result[:, 1].sum(), result

    return jit(lambda *arguments: jax.grad(loss, range(len(arguments)), has_aux=True)(*arguments))


def are_finite(gradients):
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))


@pytest.mark.parametrize("name", NAMES)
def test_a_rule_under_jit_grad_and_vmap(name):
    input = "logits" if NAMES.index(name) % 3 else "probabilities"
    # On a CPU, JAX reads a denormal number as 0.
    cases = [
        values
        for case, (values, form) in hard_cases(2, 3).items()
        if form.get("input", "probabilities") == input and "denormal" not in case
    ]
    values, rule = np.concatenate(cases), RULES[name].function
    parameters = {**example(name, values), **({"temperature": 1.5} if input == "logits" else {})}
    learned = {key: jnp.asarray(value) for key, value in parameters.items() if np.asarray(value).dtype.kind == "f"}
    form = {"input": input, "nan_policy": "omit", "normalize": True}
    fuse = jax.vmap(lambda profile, learned: rule(profile, **{**parameters, **learned}, **form), (0, None))
    gradients, found = with_gradients(fuse)(values, learned)
    assert_close(found, rule(values, **parameters, **form))
    assert are_finite(gradients)


@pytest.mark.parametrize("name", ["calibrated", "mahalanobis", "adaptive"])
def test_a_model_under_jit_and_grad(name):
    model = fitted(name)
    values = np.concatenate(list(cases_for(model).values()))
    gradients, found = with_gradients(model.predict_proba)(list(values.swapaxes(0, 1)))
    assert_close(found, model.predict_proba(values))
    assert are_finite(gradients)


def test_the_gradient_is_that_of_one_line():
    found = jax.jit(jax.grad(lambda z: ff.mean(z, input="logits")[0, 0]))(LOGITS)
    np.testing.assert_allclose(found, jax.jit(jax.grad(lambda z: jax.nn.softmax(z).mean(1)[0, 0]))(LOGITS), atol=1e-7)


def test_float64_gradients_match_differences():
    model, logits = fitted("log stacker"), LOGITS[:2].astype(np.float64)
    with jax.enable_x64():
        tangent = jit(lambda z: jax.jvp(model.predict_proba, (z,), (z[::-1],))[1])(logits)
    above, below = (model.predict_proba(logits + step * logits[::-1]) for step in (1e-6, -1e-6))
    np.testing.assert_allclose(tangent, (above - below) / 2e-6, atol=1e-7)


def test_labels_and_uncertainty_under_jit():
    model = fitted("costs")
    labels, (top, chances), doubt = jit(
        lambda z: (model.predict(z), model.predict_top_k(z, 2), ff.uncertainty(z, input="logits"))
    )(LOGITS)
    assert labels.tolist() == model.predict(LOGITS).tolist()
    assert top.tolist() == model.predict_top_k(LOGITS, 2)[0].tolist()
    assert_close(chances, model.predict_top_k(LOGITS, 2)[1])
    assert_close(doubt.epistemic, ff.uncertainty(LOGITS, input="logits").epistemic)


def test_a_bad_sample_is_nan_and_spoils_no_other():
    logits = LOGITS.copy()
    logits[3, 1, 0], logits[5, 4] = np.nan, -np.inf
    for rule in ff.mean, ff.product, ff.majority_vote:
        gradients, found = with_gradients(lambda z, rule=rule: rule(z, input="logits"))(logits)
        assert np.isnan(found).sum(1).tolist() == [C * (sample in (3, 5)) for sample in range(len(Y))]
        assert are_finite(gradients)


def test_a_bad_traced_parameter_gives_nan():
    fuse = jit(lambda weights, t: ff.geometric_mean(LOGITS, weights=weights, temperature=t, input="logits"))
    ones = np.ones(L, np.float32)
    assert_close(fuse(ones, 2.0), ff.geometric_mean(LOGITS, temperature=2, input="logits"))
    for weights, temperature in (ones, -1.0), (0 * ones, 1.0), (ones - 2 * np.eye(L, dtype="f4")[0], 1.0):
        assert np.isnan(fuse(weights, temperature)).all()
    integral = jax.jit(lambda table: ff.choquet(softmax(LOGITS[:, :2]), table))
    assert not np.isnan(integral(jnp.array([0, 0.3, 0.4, 1]))).any()
    assert np.isnan(integral(jnp.array([0, 1.3, 0.4, 1]))).all()


def test_labels_that_jax_cannot_hold_are_not_wrapped_around():
    model = ff.FixedRule("mean", input="logits").fit(LOGITS, classes=10**12 + np.arange(C))
    assert model.predict(jnp.asarray(LOGITS)).tolist() == model.predict(LOGITS).tolist()
    with pytest.raises(TypeError, match="cannot hold"):
        jax.jit(model.predict)(LOGITS)


def test_two_libraries_cannot_meet():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="jax and torch"):
        jax.jit(lambda z: ff.weighted_average(z, torch.ones(L, requires_grad=True), input="logits"))(LOGITS)
