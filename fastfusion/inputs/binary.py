"""Two-class profiles from positive-class scores."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastfusion.exporting import public
from fastfusion.inputs.arrays import copy_into, working_dtype
from fastfusion.inputs.forms import Form, is_member_list
from fastfusion.inputs.frames import in_one_row_order, plain_array
from fastfusion.inputs.lazy import as_dask_array, is_lazy, read_lazy, require_known_sizes
from fastfusion.inputs.scores import as_pairs, check_positive_class
from fastfusion.inputs.types import Fused


def _from_lazy_scores(scores: Any, dtype: np.dtype) -> Any:
    meta, chunks = np.empty((0,) * (scores.ndim + 1), dtype), (*scores.chunks, (2,))
    return scores.map_blocks(functools.partial(as_pairs, dtype=dtype), new_axis=scores.ndim, chunks=chunks, meta=meta)


@public
def binary(scores: Any) -> Fused:
    """Turn positive-class scores into two-class profiles.

    Parameters
    ----------
    scores : array (n, L), or a list or dict with one entry per member
        An entry is a score for each sample, (n,) or (n, 1), or two columns with the positive class second.
        pandas members are aligned by index, in the first one's order.

    Returns
    -------
    array (n, L, 2)
        A score s becomes [1 - s, s]. Values are checked when the profiles are fused. Dask arrays stay lazy.

    Examples
    --------
    >>> ff.mean(ff.binary([np.array([0.8]), np.array([[0.4, 0.6]])]))
    array([[0.3, 0.7]])
    """
    lazy = is_lazy(scores)
    read: Callable = as_dask_array if lazy else plain_array
    pair_up: Callable = _from_lazy_scores if lazy else as_pairs
    if not is_member_list(scores):
        table = read(scores, "scores")
        if table.ndim == 0:
            raise ValueError("scores need the shape (samples, members), but this is a single number")
        return pair_up(table, working_dtype(table.dtype))

    scores = in_one_row_order(scores)
    named = dict(scores if isinstance(scores, Mapping) else enumerate(scores))
    if not named:
        raise ValueError("scores is an empty dict; it needs at least one member")
    entries, described = list(named.values()), [f"member {name!r}" for name in named]
    members = [read(entry, what) for entry, what in zip(entries, described, strict=True)]
    require_known_sizes(members)
    for member, what in zip(members, described, strict=True):
        if not member.ndim or member.shape[1:] not in ((), (1,), (2,)) or len(member) != len(members[0]):
            raise ValueError(
                f"{what} has the shape {member.shape}; each member needs one or two columns, and as many rows as "
                "the others"
            )
    check_positive_class(entries)
    dtype = working_dtype(*(member.dtype for member in members))
    pairs = (member if member.shape[1:] == (2,) else pair_up(member.reshape(-1), dtype) for member in members)
    if lazy:
        return read_lazy(list(pairs), Form()).array
    profiles = np.empty((len(members[0]), len(members), 2), dtype)
    for i, pair in enumerate(pairs):
        copy_into(profiles[:, i], pair)
    return profiles
