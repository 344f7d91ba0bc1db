"""Squared distances to the classes' templates, for the array formulas."""

from __future__ import annotations

from fastfusion.tensors.by_member import Array
from fastfusion.tensors.operations import Operations
from fastfusion.tensors.profile import Profile


def distances_by_products(xp: Operations, rows: Array, templates: Array) -> Array:
    """Squared distances from rows (..., k) to the columns of templates (k, c), as a matrix product.

    The expansion cancels, so both should have been centred on the mean template.
    """
    squares = xp.sum(rows * rows) + xp.sum(xp.moveaxis(templates * templates, -2, -1))[..., None, :, 0]
    return xp.at_least(squares - xp.matmul(rows, templates) * 2, 0.0)


def distances_by_member(d: Profile, templates: Array) -> Array:
    """From each member's row to its row of each class's template, squared."""
    xp, columns = d.xp, d.xp.moveaxis(templates, 0, -1)
    centres = xp.sum(columns) / d.classes
    return distances_by_products(xp, d.supports - d.split(centres[..., 0]), d.split(columns - centres))
