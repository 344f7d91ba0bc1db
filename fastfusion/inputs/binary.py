"""Two-class profiles from positive-class scores."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastfusion.inputs.arrays import copy_into, library_of, real_array, working_dtype
from fastfusion.inputs.forms import is_member_list
from fastfusion.inputs.frames import is_frame
from fastfusion.inputs.lazy import is_lazy


def _refuse_unaligned(entries: list[Any]) -> None:
    """The result is an array, so rows and columns go by position. Labels must not say otherwise."""
    indexes = [entry.index for entry in entries if library_of(entry) == "pandas"]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise ValueError("the members' indexes differ; align them first, with pd.concat(members, axis=1)")
    pairs = [list(map(str, entry.columns)) for entry in entries if is_frame(entry) and entry.shape[1] == 2]
    if any(pair != pairs[0] and set(pair) & set(pairs[0]) for pair in pairs):
        raise ValueError(f"the members' columns differ, {pairs}; put the positive class second in each")


def _from_scores(scores: np.ndarray, dtype: np.dtype) -> np.ndarray:
    pairs = np.empty((*scores.shape, 2), dtype)
    copy_into(pairs[..., 1], scores)
    np.subtract(1, pairs[..., 1], out=pairs[..., 0])
    return pairs


def binary(scores: Any) -> Any:
    """Turn positive-class scores into two-class profiles.

    Parameters
    ----------
    scores : array (n, L), or a list or dict with one entry per member
        An entry is a score for each sample, (n,) or (n, 1), or two columns with the positive class second.

    Returns
    -------
    array (n, L, 2)
        A score s becomes [1 - s, s]. Values are checked when the profiles are fused.

    Examples
    --------
    >>> ff.mean(ff.binary([np.array([0.8]), np.array([[0.4, 0.6]])]))
    array([[0.3, 0.7]])
    """
    lazy = is_lazy(scores)
    if not is_member_list(scores):
        table = scores if lazy else real_array(scores, "scores")
        if table.ndim == 0:
            raise ValueError("scores need the shape (samples, members), but this is a single number")
        if lazy:
            return np.stack([1 - table, table], axis=-1)
        return _from_scores(table, working_dtype(table.dtype))

    entries = list(scores.values() if isinstance(scores, Mapping) else scores)
    if not entries:
        raise ValueError("scores is an empty dict; it needs at least one member")
    _refuse_unaligned(entries)
    members = entries if lazy else [real_array(entry, f"member {i}") for i, entry in enumerate(entries)]
    for i, member in enumerate(members):
        if not member.ndim or member.shape[1:] not in ((), (1,), (2,)) or len(member) != len(members[0]):
            raise ValueError(
                f"member {i} has the shape {member.shape}; each member needs one or two columns, and as many "
                "rows as the others"
            )
    if lazy:
        return np.stack([m if m.shape[1:] == (2,) else binary(m.reshape(-1)) for m in members], axis=1)
    profiles = np.empty((len(members[0]), len(members), 2), working_dtype(*(m.dtype for m in members)))
    for i, member in enumerate(members):
        has_both = member.shape[1:] == (2,)
        copy_into(profiles[:, i], member if has_both else _from_scores(member.reshape(-1), profiles.dtype))
    return profiles
