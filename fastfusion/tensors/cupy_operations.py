"""CuPy's operations, which are those of the array API standard."""

from __future__ import annotations

from collections.abc import Sequence

from array_api_compat import array_namespace, device

from fastfusion.tensors.by_member import Array
from fastfusion.tensors.operations import Operations


def needs_formula(array: Array) -> bool:
    return True


def operations_for(arrays: Sequence[Array], is_single: bool) -> Operations:
    return Operations(array_namespace(arrays[0]), is_single, device(arrays[0]))
