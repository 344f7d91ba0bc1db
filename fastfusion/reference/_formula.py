"""The twin of a whole model: a rule with its temperatures and costs, or a composite of such."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ._batch import Batch, Outcome, softened
from ._parameters import shares
from ._reading import Array, Input, checked, stack
from ._twin import RULES
from ._uncertainty import entropies


class Named(Protocol):
    @property
    def name(self) -> str: ...


class Model(Protocol):
    """What is read of the package's `Formula`, which may not be imported here."""

    @property
    def rule(self) -> Named: ...
    @property
    def parameters(self) -> Mapping[str, object]: ...
    @property
    def normalize(self) -> bool | None: ...
    @property
    def temperatures(self) -> ArrayLike | None: ...
    @property
    def temperature(self) -> float: ...
    @property
    def costs(self) -> ArrayLike | None: ...
    @property
    def parts(self) -> Sequence[Model]: ...


def _parameter(model: Model, name: str) -> Array:
    return np.asarray(model.parameters[name])


def _merits(model: Model, mu: Array) -> Array:
    """What the label is the largest of."""
    costs = np.asarray(1.0 if model.costs is None else model.costs)
    return -(mu @ costs) if costs.ndim == 2 else costs * mu


def _blend(model: Model, batch: Batch) -> Outcome:
    w = shares(_parameter(model, "shares"))[:, None, None]
    supports, logs = np.stack([_fuse(part, batch, True) for part in model.parts], axis=1)
    return Outcome((w * supports).sum(axis=0), np.logaddexp.reduce(np.log(w) + logs, axis=0))


def _per_label(model: Model, batch: Batch) -> Outcome:
    # A NaN anywhere in a member's row makes it absent for every label.
    values = np.where(np.isnan(batch.values).any(axis=2, keepdims=True), np.nan, batch.values)
    input: Input = "binary_logits"
    if batch.input == "multilabel_logits":
        pairs = np.stack([np.zeros_like(values), values], axis=-1)
    else:
        d = batch.rows(values, np.arange(batch.n_members)).d
        pairs, input = np.stack([1 - d, d], axis=-1), "binary"
    each = [
        _fuse(part, replace(batch, values=pairs[:, :, j], input=input, multi_label=False), True)
        for j, part in enumerate(model.parts)
    ]
    return Outcome(*np.stack(each, axis=-1)[:, :, 1])


def _has_enough(values: Array, batch: Batch) -> Array:
    return (~np.isnan(values).any(axis=2)).sum(axis=1) >= batch.min_members


def _cascade(model: Model, batch: Batch) -> Outcome:
    order, thresholds = _parameter(model, "order"), _parameter(model, "thresholds")
    seen = np.full_like(batch.values, np.nan)
    result, undecided = np.full((2, len(seen), batch.n_classes), np.nan), np.ones(len(seen), bool)
    for step, member in enumerate(order):
        seen[:, member] = batch.values[:, member]
        result[:, undecided] = _fuse(model.parts[0], replace(batch, values=seen[undecided]), True)
        if step < len(thresholds):
            second, best = np.sort(_merits(model.parts[0], result[0]), axis=1)[:, -2:].T
            undecided &= ~((best - second > thresholds[step]) & _has_enough(seen, batch))
    return Outcome(*result)


def _correction(model: Model, batch: Batch) -> Outcome:
    corrected, factor = (_fuse(part, replace(batch, wants_logs=True), True).logs for part in model.parts)
    floored = np.maximum(corrected, np.log(_parameter(model, "floor")))
    return softened(_parameter(model, "power") * floored + factor)


def _entropies(model: Model, batch: Batch) -> Outcome:
    weights = None if model.parameters["weights"] is None else _parameter(model, "weights")
    values = entropies(batch, weights).reshape(len(batch.values), -1)
    return Outcome(values, np.log(values))


_COMPOSITES = {
    "blend": _blend,
    "per_label": _per_label,
    "cascade": _cascade,
    "correction": _correction,
    "entropies": _entropies,
}


def _fuse(model: Model, batch: Batch, normalize: bool) -> Outcome:
    batch = replace(batch, wants_logs=batch.wants_logs or model.temperature != 1)
    if not model.parts:
        batch = replace(
            batch, temperatures=None if model.temperatures is None else np.asarray(model.temperatures, float)
        )
    if model.rule.name in _COMPOSITES:
        fused = _COMPOSITES[model.rule.name](model, batch)
    else:
        normalize = normalize or model.temperature != 1
        batch = replace(batch, normalize=normalize and not batch.multi_label)
        fused = batch.fuse(RULES[model.rule.name](batch, **model.parameters))
        if normalize and batch.multi_label:
            fused = Outcome(fused.supports.clip(0, 1), np.where(fused.supports < 0, -np.inf, np.minimum(fused.logs, 0)))
    return fused if model.temperature == 1 else softened(fused.logs, model.temperature)


def _labels(model: Model, mu: Array, multi_label: bool) -> Array:
    if model.rule.name == "per_label":
        return np.where(np.isnan(mu), -1, mu > _parameter(model, "thresholds"))
    if multi_label:
        return np.where(np.isnan(mu), -1, mu > 0.5)
    return np.where(np.isnan(mu[:, 0]), -1, _merits(model, mu).argmax(axis=1))


def evaluate(
    formula: Model,
    profiles: ArrayLike,
    *,
    input: Input,
    omit: bool,
    output: Literal["supports", "proba", "log_proba", "labels"],
    multi_label: bool = False,
    min_members: int = 1,
    honours_masks: bool = True,
) -> Array:
    """The formula's result on profiles (n, L, c), or for binary input (n, L) or (n, L, 2).

    Binary input gives two columns. With fewer than `min_members` present the result is NaN, and the label is -1.
    """
    given = stack(profiles, input, 1, 2 if np.ndim(profiles) == 3 else None)
    values = checked(given, input, omit)
    batch = Batch(values, input, multi_label=multi_label, honours_masks=honours_masks, min_members=min_members)
    batch = replace(batch, wants_logs=output == "log_proba")
    with np.errstate(all="ignore"):
        fused = _fuse(formula, batch, output != "supports" or formula.normalize is not False)
        result = (fused.logs if output == "log_proba" else fused.supports).astype(given.values.dtype)
    if output == "log_proba":  # A possible class stays finite, even where it is too low for the type.
        result[(result == -np.inf) & (fused.logs > -np.inf)] = np.finfo(result.dtype).min
    result[~_has_enough(values, batch)] = np.nan
    return _labels(formula, result, multi_label) if output == "labels" else result
