"""The one way in for whatever a user holds: arrays, lists, dicts, frames, tensors and Dask arrays."""

from __future__ import annotations

from fastfusion.inputs.arrays import library_in
from fastfusion.inputs.forms import Form, read_profiles
from fastfusion.inputs.lazy import LazySource, read_dask
from fastfusion.inputs.plausibility import refuse_implausible
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Profiles


def unwrap(profiles: Profiles | Source, form: Form) -> Source | LazySource:
    """Either has the shape and the names, and a `map` that gives its results in the caller's kind of array.

    Implausible values are refused: at once, or for Dask when they are computed.
    """
    if library_in(profiles) == "dask":
        return read_dask(profiles, form)
    source = read_profiles(profiles, form)
    refuse_implausible(source, form)
    return source
