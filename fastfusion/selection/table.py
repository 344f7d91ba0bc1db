"""The former home of `Comparison`."""

from fastfusion.selection.results import Comparison

__all__ = ["Comparison"]
