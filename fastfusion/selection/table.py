"""The result of a comparison."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from fastfusion.combiners.base import Combiner
from fastfusion.selection.candidates import unfitted
from fastfusion.selection.losses import METRICS, TITLES
from fastfusion.selection.text import aligned, counted, wrapped


class Row(NamedTuple):
    """One candidate's held-out results."""

    name: str
    error: float
    log_loss: float
    brier: float
    standard_error: float  # of its loss minus the best's, sample by sample, under the comparison's metric
    parameters: int
    seconds_per_profile: float


def _duration(seconds: float) -> str:
    return f"{seconds * 1e9:.0f} ns" if seconds < 1e-6 else f"{seconds * 1e6:,.1f} us"


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """What `compare` returns. It prints as a table, iterates over its rows, and gives a row by name.

    Attributes
    ----------
    best : str
        The name of the candidate with the lowest loss.
    recommended : str
        The name of the simplest candidate whose distance from the best is noise. `AutoFusion` takes it.
    rows : tuple
        Best first, each with `name`, `error`, `log_loss`, `brier`, `standard_error`, `parameters` and
        `seconds_per_profile`.
    skipped : dict
        The reason for each candidate that was left out.
    notes : tuple of str
    metric, n_samples, n_members, n_classes, n_folds
        `n_samples` counts those that were scored.
    """

    metric: str
    n_samples: int
    n_members: int
    n_classes: int
    n_folds: int
    recommended: str
    rows: tuple[Row, ...]
    skipped: dict[str, str]
    notes: tuple[str, ...]
    _combiners: dict[str, Combiner]

    @property
    def best(self) -> str:
        return self.rows[0].name

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: object) -> bool:
        return name in self._combiners

    def __getitem__(self, name: str) -> Row:
        if name in self.skipped:
            raise KeyError(f"{name!r} was skipped: {self.skipped[name]}")
        if name not in self:
            raise KeyError(f"no candidate is called {name!r}; there are {[row.name for row in self]}")
        return next(row for row in self if row.name == name)

    def combiner(self, name: str | None = None) -> Combiner:
        """A new, unfitted combiner for a row; by default the recommended one.

        The grouped, tempered and prior-corrected products come as a `FixedRule`, with their
        parameters already set from the samples that were compared.
        """
        return unfitted(self._combiners[self[self.recommended if name is None else name].name])

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON. `pandas.DataFrame(result.to_dict()["rows"])` is the table."""
        plain = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "_combiners"}
        rows = [row._asdict() for row in self]
        return {"best": self.best, **plain, "rows": rows, "skipped": dict(self.skipped), "notes": list(self.notes)}

    def _to_saved(self) -> dict[str, Any]:
        saved = {name: value for name, value in self.to_dict().items() if name != "best"}
        return {**saved, "combiners": self._combiners}

    @classmethod
    def _from_saved(cls, saved: dict[str, Any]) -> Comparison:
        rebuilt = {**saved, "rows": tuple(Row(**row) for row in saved["rows"]), "notes": tuple(saved["notes"])}
        table = cls(_combiners=rebuilt.pop("combiners"), **rebuilt)
        if (
            table.metric not in METRICS
            or table.recommended not in table
            or {r.name for r in table} != {*table._combiners}
        ):
            raise ValueError("the comparison's rows, metric and choice disagree")
        return table

    def __repr__(self) -> str:
        # Plain ASCII, so that it prints on any console and into any log.
        title, least = TITLES[self.metric], getattr(self.rows[0], self.metric)
        cells = [["  candidate", "error", "log loss", "Brier", "behind", "+/- s.e.", "parameters", "per profile"]]
        for row in self:
            behind = [f"{getattr(row, self.metric) - least:.4f}", f"{row.standard_error:.4f}"]
            cells.append(
                [
                    f"{'*' if row.name == self.recommended else ' '} {row.name}",
                    *(f"{getattr(row, metric):.4f}" for metric in METRICS),
                    *(["best", ""] if row.name == self.best else behind),
                    f"{row.parameters:,}",
                    _duration(row.seconds_per_profile),
                ]
            )
        why = "it is the best" if self.recommended == self.best else f"it is simpler than {self.best}, and within noise"
        reasons: dict[str, list[str]] = {}
        for name, reason in self.skipped.items():
            reasons.setdefault(reason, []).append(name)
        paragraphs = [
            f"* Recommended: {self.recommended}; {why}.",
            *(f"Skipped ({reason}): {'; '.join(names)}." for reason, names in reasons.items()),
            *self.notes,
        ]
        heading = (
            f"{counted(self.n_samples, 'sample')} held out in {counted(self.n_folds, 'fold')}, "
            f"{counted(self.n_members, 'member')}, {counted(self.n_classes, 'class')}; ranked by {title}"
        )
        return "\n".join([heading, "", *aligned(cells), "", *map(wrapped, paragraphs)])
