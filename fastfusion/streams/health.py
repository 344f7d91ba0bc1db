"""What a monitor reports."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastfusion.errors import printable
from fastfusion.inputs.types import Name
from fastfusion.migrations import Versioned
from fastfusion.models.summary import aligned
from fastfusion.selection.text import counted, percent, wrapped


@dataclass(frozen=True, eq=False, repr=False)
class Health(Versioned):
    """How a batch differs from a monitor's reference. Print it for a report in words.

    Attributes
    ----------
    suspects : list
        The members that seem broken: their names, or else their positions.
    shift : array (L,)
        From 0 to 1: how far each member has moved, given what the others say. It is 0 where chance could explain it.
    absent : array (L,)
        The share of the samples for which each member gave no answer.
    population_shift : float
        From 0 to 1: the total variation between the shares of the fused labels then and now.
    """

    suspects: list[Name]
    shift: np.ndarray
    absent: np.ndarray
    population_shift: float
    _members: list[Name]
    _findings: list[str]
    _samples: int

    def to_dict(self) -> dict[str, object]:
        """The report as plain lists, numbers and text, for a log or a dashboard."""
        return {
            "samples": self._samples,
            "members": list(self._members),
            "suspects": list(self.suspects),
            "shift": self.shift.tolist(),
            "absent": self.absent.tolist(),
            "population_shift": self.population_shift,
            "findings": list(self._findings),
        }

    def __repr__(self) -> str:
        rows = [
            [printable(name), f"{shift:.2f}", percent(absent)]
            for name, shift, absent in zip(self._members, self.shift, self.absent, strict=True)
        ]
        title = f"{counted(len(rows), 'member')} on {counted(self._samples, 'sample')}"
        population = f"The shares of the fused labels have moved by {percent(self.population_shift)}."
        table = aligned([["member", "shift", "absent"], *rows])
        return "\n".join([title, *map(wrapped, [*self._findings, population]), "", *table])
