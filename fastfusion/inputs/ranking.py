"""Scores as ranks, for members whose scales cannot be compared."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.inputs.arrays import library_in, library_of
from fastfusion.inputs.forms import is_member_list
from fastfusion.inputs.frames import is_frame, plain_array
from fastfusion.inputs.types import Fused, Profiles


def _down_the_columns(scores: ArrayLike, what: str) -> np.ndarray:
    from scipy.stats import rankdata

    table = plain_array(scores, what)
    if table.ndim not in (1, 2):
        raise ValueError(f"{what} must have the shape (samples,) or (samples, members), but the shape is {table.shape}")
    values, ranked = np.ma.getdata(table), np.full(table.shape, np.nan)
    present = ~np.ma.getmaskarray(table) & (values == values)
    for column, known, target in zip(*(np.atleast_2d(array.T) for array in (values, present, ranked)), strict=True):
        count = np.count_nonzero(known)
        # Without "omit", SciPy 1.11 takes a column that holds both infinities for one that holds NaN.
        target[known] = (rankdata(column[known], nan_policy="omit") - 1) / (count - 1) if count > 1 else 0.5
    return ranked


def _in_its_form(scores: Fused, what: str) -> Fused:
    """Frames and series keep their labels, by which members are later aligned and named."""
    if scores is None:  # an absent member
        return None
    ranked, library = _down_the_columns(scores, what), library_of(scores)
    if library == "pandas" and hasattr(scores, "iloc"):
        names = {"columns": scores.columns} if is_frame(scores) else {"name": scores.name}
        return type(scores)(ranked, index=scores.index, **names)
    if library == "polars" and is_frame(scores):
        return type(scores)(ranked, scores.columns, orient="row")
    if library == "polars":
        return type(scores)(scores.name, ranked)
    if library == "pyarrow" and is_frame(scores):
        return type(scores).from_arrays(list(ranked.T), scores.column_names)
    return ranked


def ranks(scores: Profiles) -> Fused:
    """Replace each member's scores by (rank - 1) / (n - 1) among its n samples, for blending by ROC AUC.

    Ties share their mean rank, and a lone score gets 0.5. NaN stays NaN, and does not count in n. A rank depends
    on the other samples, so rank all that will be compared in one call.

    Parameters
    ----------
    scores : array or frame (n, L), or a list or dict with the scores (n,) of each member
        Any real numbers. The result has the same form, in float64, and is fused with `input="binary"`.

    Examples
    --------
    >>> ff.convert.ranks([[0.2, -3.0], [0.9, 8.0], [0.2, 0.0]])
    array([[0.25, 0.  ],
           [1.  , 1.  ],
           [0.25, 0.5 ]])
    """
    if library_in(scores) == "dask":
        raise TypeError("a rank depends on every sample, so the scores must be in memory; call compute() on them first")
    if isinstance(scores, Mapping):
        return {name: _in_its_form(member, f"member {name!r}") for name, member in scores.items()}
    if isinstance(scores, list | tuple) and is_member_list(scores):
        return [_in_its_form(member, f"member {number}") for number, member in enumerate(scores)]
    return _in_its_form(scores, "scores")
