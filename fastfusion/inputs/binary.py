"""Two-class profiles from positive-class scores."""

from __future__ import annotations

import functools

import numpy as np

from fastfusion.exporting import public
from fastfusion.inputs.arrays import refuse_gradients
from fastfusion.inputs.forms import Form, is_member_list
from fastfusion.inputs.holders import unwrap
from fastfusion.inputs.scores import as_pairs
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Fused, Profiles


def _pairs(source: Source, is_list: bool) -> np.ndarray:
    if is_list and len(source.leading) > 1:
        raise ValueError(f"each member needs one or two columns, but they have the shape {source.leading}")
    values = source.values()
    return np.ascontiguousarray(values) if source.width == 2 else as_pairs(values[..., 0], source.dtype)


@public
def binary(scores: Profiles) -> Fused:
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
    refuse_gradients(scores, 'pass the scores to a rule as they are, with input="binary"')
    held = unwrap(scores, Form("binary", sanity_check=False))
    return held.map(functools.partial(_pairs, is_list=is_member_list(scores)))
