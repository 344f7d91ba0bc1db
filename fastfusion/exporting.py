"""Giving public names their public path."""

from typing import TypeVar

Exported = TypeVar("Exported")


def public(thing: Exported) -> Exported:
    """Make a class or function say that it lives where users import it from.

    A pickle names each class by its `__module__`. With the public path there, the private modules are free to move.
    """
    is_adapter = thing.__module__.startswith("fastfusion.sklearn")
    thing.__module__ = "fastfusion.sklearn" if is_adapter else "fastfusion"
    return thing
