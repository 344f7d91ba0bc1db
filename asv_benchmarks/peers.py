"""How each rule is best written with other libraries. Where the best form depends on the shape, all are tried.

A form takes the array module (NumPy or JAX's), the profiles (n, L, c) and the rule's parameters.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

PEERS = ("numpy", "scipy", "bottleneck", "numbagg", "jax")


def _fold(operation: Callable, x: Any) -> Any:
    return functools.reduce(operation, (x[:, i] for i in range(x.shape[1])))


def _weigh(xp: Any, x: Any, weights: np.ndarray) -> Any:
    return (weights / weights.sum()).astype(x.dtype) @ x


def _average(xp: Any, x: Any) -> Any:
    return xp.einsum("nlc->nc", x) / x.shape[1]


def _normalise(xp: Any, x: Any) -> Any:
    return x / xp.einsum("nc->n", x)[:, None]


def _from_logs(xp: Any, logs: Any) -> Any:
    return _normalise(xp, xp.exp(logs - logs.max(axis=1, keepdims=True)))


def _columns(xp: Any, x: Any) -> Any:
    return xp.sort(x.swapaxes(1, 2), axis=2)


def _median(xp: Any, x: Any) -> Any:
    ordered, members = _columns(xp, x), x.shape[1]
    return (ordered[..., members // 2] + ordered[..., (members - 1) // 2]) / 2


def _trimmed(xp: Any, x: Any, trim: int) -> Any:
    return xp.einsum("ncl->nc", _columns(xp, x)[..., trim : x.shape[1] - trim]) / (x.shape[1] - 2 * trim)


def _owa(xp: Any, x: Any, weights: np.ndarray) -> Any:
    return xp.einsum("ncl,l->nc", _columns(xp, x), (weights[::-1] / weights.sum()).astype(x.dtype))


def _cuts_by_sorting(xp: Any, x: Any, measure: Any) -> Iterator[tuple[Any, Any]]:
    order = xp.argsort(-x, axis=1)
    values, densities = xp.take_along_axis(x, order, 1), xp.asarray(measure.densities, x.dtype)[order]
    worth = 0
    for k in range(x.shape[1]):
        worth = worth * (1 + measure.lam * densities[:, k]) + densities[:, k]
        yield values[:, k], worth


def _cuts_by_comparing(xp: Any, x: Any, measure: Any) -> Iterator[tuple[Any, Any]]:
    for i in range(x.shape[1]):
        logs = np.log1p(measure.lam * measure.densities).astype(x.dtype) @ (x >= x[:, i : i + 1]).astype(x.dtype)
        yield x[:, i], xp.expm1(logs) / measure.lam


def _sugeno(cuts: Callable) -> Callable:
    return lambda xp, x, measure: functools.reduce(xp.maximum, (xp.minimum(*cut) for cut in cuts(xp, x, measure)))


def _choquet(xp: Any, x: Any, measure: Any) -> Any:
    total = before = 0
    for value, worth in _cuts_by_sorting(xp, x, measure):
        total, before = total + value * (worth - before), worth
    return total


def _templates(xp: Any, x: Any, templates: np.ndarray) -> Any:
    flat, centres = x.reshape(len(x), -1), templates.reshape(len(templates), -1).astype(x.dtype)
    squares = xp.einsum("nk,nk->n", flat, flat)[:, None] - 2 * (flat @ centres.T) + (centres**2).sum(axis=1)
    return 1 - squares / flat.shape[1]


def _dempster_shafer(xp: Any, x: Any, templates: np.ndarray) -> Any:
    fused = 1
    for i in range(x.shape[1]):
        row, centres = x[:, i], templates[:, i].astype(x.dtype)
        squares = xp.einsum("nk,nk->n", row, row)[:, None] - 2 * (row @ centres.T) + (centres**2).sum(axis=1)
        near = _normalise(xp, 1 / (1 + squares))
        none = _fold(xp.multiply, 1 - near)[:, None]
        fused = _normalise(xp, fused * near / ((1 - near) ** 2 + near * none))
    return fused


def _grouped(xp: Any, x: Any, groups: np.ndarray) -> Any:
    belongs = np.unique(groups)[:, None] == groups
    return _normalise(xp, _fold(xp.multiply, (belongs / belongs.sum(axis=1, keepdims=True)).astype(x.dtype) @ x))


def _vote(xp: Any, x: Any) -> Any:
    return _average(xp, (x.argmax(axis=2)[..., None] == xp.arange(x.shape[2])).astype(x.dtype))


def _borda(xp: Any, x: Any) -> Any:
    return _average(xp, xp.argsort(xp.argsort(x, axis=2), axis=2).astype(x.dtype)) / (x.shape[2] - 1)


ARRAY_FORMS: dict[str, list[Callable]] = {
    "mean": [_average, lambda xp, x: _weigh(xp, x, np.ones(x.shape[1])), lambda xp, x: _fold(xp.add, x) / x.shape[1]],
    "minimum": [lambda xp, x: x.min(axis=1), lambda xp, x: _fold(xp.minimum, x)],
    "maximum": [lambda xp, x: x.max(axis=1), lambda xp, x: _fold(xp.maximum, x)],
    "weighted_average": [
        _weigh,
        lambda xp, x, weights: xp.einsum("nlc,l->nc", x, (weights / weights.sum()).astype(x.dtype)),
        lambda xp, x, weights: sum(x[:, i] * float(w) for i, w in enumerate(weights / weights.sum())),
    ],
    "product": [
        lambda xp, x: _normalise(xp, x.prod(axis=1)),
        lambda xp, x: _normalise(xp, _fold(xp.multiply, x)),
        lambda xp, x: _from_logs(xp, xp.einsum("nlc->nc", xp.log(x))),
    ],
    "median": [_median],
    "trimmed_mean": [_trimmed],
    "owa": [_owa],
    "generalized_mean": [lambda xp, x, alpha: _average(xp, x**alpha) ** (1 / alpha)],
    "geometric_mean": [lambda xp, x: xp.exp(_average(xp, xp.log(x)))],
    "harmonic_mean": [lambda xp, x: 1 / _average(xp, 1 / x), lambda xp, x: x.shape[1] / _fold(xp.add, 1 / x)],
    "sugeno": [_sugeno(_cuts_by_sorting), _sugeno(_cuts_by_comparing)],
    "choquet": [_choquet],
    "decision_templates": [_templates],
    "dempster_shafer": [_dempster_shafer],
    "grouped_product": [_grouped],
    "log_pool": [lambda xp, x, weights: _from_logs(xp, weights.astype(x.dtype) @ xp.log(xp.maximum(x, 1e-6)))],
    "power_pool": [
        lambda xp, x, weights, alpha, beta, epsilon: _normalise(
            xp, _weigh(xp, (x + epsilon) ** alpha, weights) ** (beta / alpha)
        )
    ],
    "logistic": [
        lambda xp, x, weights: _from_logs(xp, x.reshape(len(x), -1) @ weights.reshape(-1, x.shape[2]).astype(x.dtype))
    ],
    "majority_vote": [_vote],
    "borda": [_borda],
}

# Ready-made functions: the module, then the rule.
LIBRARY_FORMS: dict[str, dict[str, Callable]] = {
    "scipy.stats": {
        "trimmed_mean": lambda stats, x, trim: stats.trim_mean(x, (trim + 0.5) / x.shape[1], axis=1),
        "generalized_mean": lambda stats, x, alpha: stats.pmean(x, alpha, axis=1),
        "geometric_mean": lambda stats, x: stats.gmean(x, axis=1),
        "harmonic_mean": lambda stats, x: stats.hmean(x, axis=1),
    },
    "bottleneck": {
        "mean": lambda bn, x: bn.nanmean(x, axis=1),
        "minimum": lambda bn, x: bn.nanmin(x, axis=1),
        "maximum": lambda bn, x: bn.nanmax(x, axis=1),
        "median": lambda bn, x: bn.median(x, axis=1),
    },
    "numbagg": {
        "mean": lambda numbagg, x: numbagg.nanmean(x, axis=1),
        "minimum": lambda numbagg, x: numbagg.nanmin(x, axis=1),
        "maximum": lambda numbagg, x: numbagg.nanmax(x, axis=1),
        "median": lambda numbagg, x: numbagg.nanquantile(x, 0.5, axis=1),
    },
}


def installed() -> list[str]:
    return [peer for peer in PEERS if importlib.util.find_spec(peer)]


def calls(peer: str, rule: str, profiles: np.ndarray, parameters: dict[str, Any]) -> list[Callable[[], Any]]:
    """Every form that a peer has for a rule, compiled. JAX's input is on its device beforehand."""
    if peer == "numpy":
        return [functools.partial(form, np, profiles, **parameters) for form in ARRAY_FORMS.get(rule, [])]
    if peer == "jax":
        import jax

        jax.config.update("jax_enable_x64", profiles.dtype == np.float64)
        placed = jax.device_put(profiles)
        jitted = [jax.jit(functools.partial(form, jax.numpy, **parameters)) for form in ARRAY_FORMS.get(rule, [])]
        compiled = [form.lower(placed).compile() for form in jitted]
        return [lambda form=form: form(placed).block_until_ready() for form in compiled]
    module = next(name for name in LIBRARY_FORMS if name.startswith(peer))
    form = LIBRARY_FORMS[module].get(rule)
    if form is None:
        return []
    form = functools.partial(form, importlib.import_module(module), **parameters)
    form(profiles[:10])  # numbagg compiles
    return [functools.partial(form, profiles)]
