"""What the package raises and warns of."""

from __future__ import annotations

import copy
import os
import sys
import warnings
from collections.abc import Hashable, Sequence

from fastfusion.exporting import public

_PACKAGE = os.path.dirname(__file__) + os.sep

Sample = int | tuple[int, ...]


@public
class FusionWarning(UserWarning):
    """Something worth knowing about a result that is right. What may be wrong is refused, never warned of."""


@public
class ImplausibleInput(ValueError):
    """The values are valid, but they refute the way in which they were to be read.

    The message says what was seen, what it probably means, and what to pass. `sanity_check=False` turns these
    refusals off.
    """


def warn(message: str) -> None:
    """Warn at the line of the caller's own code."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FusionWarning, stacklevel=level)


def printable(name: Hashable) -> str:
    """A name with its control characters escaped, so that it cannot rewrite a terminal or a log."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(name))


def listed(names: Sequence[object], most: int = 8) -> str:
    """A few names, for a message."""
    shown = ", ".join(repr(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


class SampleError(ValueError):
    """A fault in one sample. Whoever knows better where that came from restates it with `at`.

    `sample` is a number, or a position where there are several axes of samples. The message is `before`, `place`
    and `after`.
    """

    def __init__(self, sample: Sample, place: str, before: str, after: str) -> None:
        self.sample, self.place, self.before, self.after = sample, place, before, after
        self.args = (before + place + after,)

    def at(self, sample: Sample, place: str = "") -> SampleError:
        moved = copy.copy(self)
        SampleError.__init__(moved, sample, place or f"sample {sample}", self.before, self.after)
        return moved

    def __reduce__(self) -> tuple:
        return type(self).__new__, (type(self), *self.args), vars(self)


@public
class BadValue(SampleError):
    """A value that no rule can take, such as NaN or a support over 1. It is a `ValueError`.

    Attributes
    ----------
    sample : int, or a tuple where there are several axes of samples
    member, column : int
        The positions of the member and the class.
    problem : str
        What is wrong with the value, and how to mend it.
    """

    def __init__(self, sample: Sample, member: int, column: int, problem: str, names: tuple[str, ...]) -> None:
        super().__init__(sample, names[0], "", "".join(f", {name}" for name in names[1:]) + f" {problem}")
        self.member, self.column, self.problem = member, column, problem


class BadParameter(ValueError):
    """A parameter that is wrong whatever the data."""
