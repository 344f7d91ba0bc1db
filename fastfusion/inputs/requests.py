"""One request, as a service holds it: a row for each member. A scorer knows its shape, so none is ambiguous."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastfusion.inputs.arrays import FLOAT32, FLOAT64, entries_of, library_of, stored_array
from fastfusion.inputs.forms import Form, read_profiles
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Member, Profiles

_PLAIN_ROWS = {list, tuple, np.ndarray, float, type(None)}


def stack_rows(request: Profiles, form: Form, row_shape: tuple[int, ...], cast: np.dtype | None) -> np.ndarray | None:
    """A list or dict with a row, or None, for each member, as one array.

    None for anything else, and for arrays that can be read as they lie.
    """
    if type(request) is dict and form.members is not None and not request.keys() - form.members:
        rows = list(map(request.get, form.members))
    elif type(request) is list or type(request) is tuple:
        rows = list(request)
    else:
        return None
    kinds = set(map(type, rows))
    if kinds == {np.ndarray} and (cast is None or np.result_type(rows[0]) == cast):
        return None
    if type(None) in kinds:
        if not form.omit or any(type(row) is np.ndarray and row.dtype.kind != "f" for row in rows):
            return None
        # float32 leaves the precision to the members that are present.
        absent = np.full(row_shape, np.nan, FLOAT32 if len(kinds) > 1 and row_shape else FLOAT64)
        rows = [absent if row is None else row for row in rows]
    try:
        return np.array(rows) if kinds <= _PLAIN_ROWS else None
    except ValueError:
        return None


def _is_row(entry: object) -> bool:
    if isinstance(entry, list | tuple):
        return not (entry and np.ndim(entry[0]))
    return entry is None or len(getattr(entry, "shape", ())) == 1


def _as_one_sample(row: Any) -> Member:
    if library_of(row) == "pandas":
        return row.to_frame().T.reset_index(drop=True)
    return None if row is None else stored_array(row, "a member's supports")[None]


def read_request(request: Profiles | Source, form: Form) -> Source:
    is_listed = isinstance(request, list | tuple) and form.member_axis in (None, 0, -2)
    rows = entries_of(request) if is_listed or isinstance(request, Mapping) else ()
    if form.is_binary or not (rows and all(map(_is_row, rows))):
        return read_profiles(request, form)
    samples = list(map(_as_one_sample, rows))
    named = dict(zip(request, samples, strict=True)) if isinstance(request, Mapping) else samples
    several = read_profiles(named, form._replace(member_axis=None, class_axis=None))
    return several.select((slice(1),)).select((0,))
