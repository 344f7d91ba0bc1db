"""Measure the array formulas against one line in the same library, on 7 members and 10 classes in float32.

    python asv_benchmarks/tensors.py [eager] [jitted] [compiled] [wrapping] [--write docs]

The group "compiled" needs a C++ compiler, and takes some minutes until PyTorch has cached its code.
"""

from __future__ import annotations

import timeit
from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch
from benchmarks.workloads import best_times, dirichlet_profiles, one_read, parameters_of
from reporting import Finding, report_findings

import fastfusion as ff
from fastfusion.inputs.arrays import tensor_array

MEMBERS, SAMPLES, CLASSES = 7, 100_000, 10
SUPPORTS = dirichlet_profiles((MEMBERS, SAMPLES, CLASSES))
LOGITS = 3 * np.random.default_rng(0).standard_normal(SUPPORTS.shape, np.float32)
MEASURE = parameters_of("sugeno", SUPPORTS.swapaxes(0, 1))["measure"]
STEPS = np.log1p(MEASURE.lam * MEASURE.densities).astype(np.float32)


def torch_cuts(members: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    ranked, order = torch.stack(members).sort(0, descending=True)
    return ranked, torch.from_numpy(STEPS)[order].cumsum(0).expm1() / MEASURE.lam


def jax_cuts(members: list[jax.Array]) -> tuple[jax.Array, jax.Array]:
    order = jnp.argsort(stack := jnp.stack(members), 0, descending=True)
    return jnp.take_along_axis(stack, order, 0), jnp.expm1(jnp.asarray(STEPS)[order].cumsum(0)) / MEASURE.lam


def area(ranked, worth):
    return ranked[0] * worth[0] + (ranked[1:] * (worth[1:] - worth[:-1])).sum(0)


# For each rule: what it is given, the target, and the lines that one would write in PyTorch and in JAX.
RULES = {
    "mean": (
        "logits",
        1,
        lambda x: torch.stack(x).softmax(-1).mean(0),
        lambda x: jax.nn.softmax(jnp.stack(x)).mean(0),
    ),
    "product": (
        "logits",
        1,
        lambda x: torch.stack(x).sum(0).softmax(-1),
        lambda x: jax.nn.softmax(jnp.stack(x).sum(0)),
    ),
    "median": ("probabilities", 0.1, lambda x: torch.stack(x).median(0).values, lambda x: jnp.median(jnp.stack(x), 0)),
    "trimmed_mean": (
        "probabilities",
        0.1,
        lambda x: torch.stack(x).sort(0).values[1:-1].mean(0),
        lambda x: jnp.sort(jnp.stack(x), 0)[1:-1].mean(0),
    ),
    "sugeno": (
        "probabilities",
        0.1,
        lambda x: torch.minimum(*torch_cuts(x)).amax(0),
        lambda x: jnp.minimum(*jax_cuts(x)).max(0),
    ),
    "choquet": ("probabilities", 0.1, lambda x: area(*torch_cuts(x)), lambda x: area(*jax_cuts(x))),
}


def model_of(rule: str) -> tuple[ff.FixedRule, np.ndarray]:
    input = RULES[rule][0]
    model = ff.FixedRule(rule, input=input, **parameters_of(rule, SUPPORTS.swapaxes(0, 1)))
    return model, LOGITS if input == "logits" else SUPPORTS


def compare(rule: str, ours: Callable, line: Callable, most: float) -> Finding:
    np.testing.assert_allclose(ours(), line(), atol=1e-5)
    times = best_times({"ours": ours, "line": line, "read": one_read(SUPPORTS)}, rounds=5, pause=0.02)
    note = f"{times['ours'] / times['read']:.1f} reads against {times['line'] / times['read']:.1f}"
    return Finding(f"`{rule}` of {RULES[rule][0]}", [times["ours"] / times["line"]], most, note=note)


def eager() -> Iterator[Finding]:
    """Eager PyTorch with the gradient, over one line"""
    members, upstream = [torch.tensor(member, requires_grad=True) for member in LOGITS], torch.tensor(LOGITS[0])

    def gradient(fuse: Callable, members: list[torch.Tensor]) -> torch.Tensor:
        return torch.autograd.grad(fuse(members), members, upstream[: len(members[0])])[0]

    for rule in ("mean", "product"):
        functions = partial(getattr(ff, rule), input="logits"), RULES[rule][2]
        yield compare(rule, *(partial(gradient, fuse, members) for fuse in functions), 1.25)
        few = [member[:64].detach().requires_grad_() for member in members]
        ours, line = (microseconds(partial(gradient, fuse, few), 100) for fuse in functions)
        yield Finding(f"`{rule}` of logits, 64 samples", [ours / line], note=f"{ours:.0f} µs against {line:.0f}")


def jitted() -> Iterator[Finding]:
    """Jitted JAX, over one line"""

    def waited_for(function: Callable, members: list[jax.Array]) -> Callable[[], jax.Array]:
        function = jax.jit(function)
        return lambda: function(members).block_until_ready()

    for rule, (_, most, _, line) in RULES.items():
        model, values = model_of(rule)
        members = list(map(jnp.asarray, values))
        yield compare(rule, waited_for(model.supports, members), waited_for(line, members), most)


def compiled() -> Iterator[Finding]:
    """Compiled PyTorch, over one line"""
    for rule, (_, most, line, _) in RULES.items():
        model, values = model_of(rule)
        members = list(torch.tensor(values))
        torch.compiler.reset()
        functions = [torch.compile(each, fullgraph=True) for each in (model.to_torch(output="supports"), line)]
        with torch.no_grad():
            finding = compare(rule, *(partial(function, members) for function in functions), most)
        yield finding


def microseconds(call: Callable, number: int) -> float:
    return min(timeit.repeat(call, number=number, repeat=9)) / number * 1e6


def wrapping() -> Iterator[Finding]:
    """What it adds to a scorer's call to check a CPU tensor and give one back, in µs"""
    profile = SUPPORTS[:, 0].copy()
    tensor, scorer = torch.from_numpy(profile), ff.FixedRule("mean").scorer(shape=profile.shape)
    of_tensor, of_view = (
        microseconds(lambda: scorer(tensor), 5000),
        microseconds(lambda: scorer(tensor_array(tensor)), 5000),
    )
    yield Finding(
        "One profile", [of_tensor - of_view], 2, note=f"{of_tensor:.1f} µs, and {of_view:.1f} with a NumPy result"
    )


if __name__ == "__main__":
    report_findings(__doc__, "tensors", [eager, jitted, compiled, wrapping], ["torch", "jax"])
