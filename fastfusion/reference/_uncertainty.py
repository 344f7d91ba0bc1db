"""The entropy of the members' mean, and its two parts."""

from typing import Literal, NamedTuple

import numpy as np

from ._batch import Batch
from ._parameters import PerMember, batch_of, member_weights, shares
from ._reading import Array, Input, Profiles, stack


class Uncertainty(NamedTuple):
    total: Array
    aleatoric: Array
    epistemic: Array


def _entropy(p: Array) -> Array:
    return 0.0 - (p * np.log(np.where(p > 0, p, 1.0))).sum(axis=-1)


def entropies(batch: Batch, weights: PerMember | None) -> Array:
    """(n, 3), or for multi-label input (n, 3, c). With nobody present they are NaN."""
    given, is_per_label = member_weights(weights, batch), batch.input.startswith("multilabel")
    is_present = ~np.isnan(batch.values).any(axis=2)
    result = np.full((len(is_present), 3, batch.n_classes) if is_per_label else (len(is_present), 3), np.nan)
    for pattern in np.unique(is_present[is_present.any(axis=1)], axis=0):
        samples, present = (is_present == pattern).all(axis=1), np.flatnonzero(pattern)
        values, w = batch.values[samples][:, present], shares(given[present])
        with np.errstate(all="ignore"):
            d = batch.rows(values, present).d
            if is_per_label:
                d = np.stack([1 - d if batch.input == "multilabel" else batch.rows(-values, present).d, d], axis=-1)
        total, aleatoric = _entropy(np.tensordot(w, d, (0, 1))), np.tensordot(w, _entropy(d), (0, 1))
        result[samples] = np.stack([total, aleatoric, np.maximum(total - aleatoric, 0.0)], axis=1)
    return result


def uncertainty(
    profiles: Profiles,
    weights: PerMember | None = None,
    *,
    nan_policy: Literal["raise", "omit"] = "raise",
    input: Input = "probabilities",
    temperature: PerMember | None = None,
    member_axis: int | None = None,
    class_axis: int | None = None,
    threads: int | None = None,
    sanity_check: bool = True,
) -> Uncertainty:
    """H(Σ_i w[i] d[i]), Σ_i w[i] H(d[i]), and their difference. The twin of `fastfusion.uncertainty`."""
    given = stack(profiles, input, member_axis, class_axis)
    result = entropies(batch_of(given, input, nan_policy, temperature), weights)
    shape = (*given.values.shape[:-2], *result.shape[2:])
    parts = [result[:, k].reshape(shape).astype(given.values.dtype) for k in range(3)]
    return Uncertainty(*(np.moveaxis(part, -1, given.class_place) if result.ndim == 3 else part[()] for part in parts))
