"""The result of a comparison."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from fastfusion.errors import printable
from fastfusion.exporting import public
from fastfusion.fitting.metrics import as_metric
from fastfusion.fitting.training import State
from fastfusion.migrations import from_pickle, to_pickle
from fastfusion.models.base import Combiner
from fastfusion.models.summary import aligned
from fastfusion.selection.text import counted, wrapped

ALWAYS_SHOWN = ("error", "log_loss", "brier")

_LEADERS, _MEMBERS = 4, 3
_ALL_SHOWN = 10  # rows, up to which hiding some would save nothing


class Row(NamedTuple):
    """One candidate's held-out results."""

    name: str
    error: float
    log_loss: float
    brier: float
    score: float  # its value of the comparison's metric
    standard_error: float  # of its score minus the best's, sample by sample
    parameters: int
    seconds_per_profile: float


def _duration(seconds: float) -> str:
    return f"{seconds * 1e9:.0f} ns" if seconds < 1e-6 else f"{seconds * 1e6:,.1f} us"


@public
@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """What `compare` returns. It prints its main rows, iterates over its rows, and gives a row by name.

    Attributes
    ----------
    recommended : str
        The name of the candidate that `AutoFusion` takes.
    rows : tuple of Row
        Best first, each with `name`, `error`, `log_loss`, `brier`, `score` (its value of the metric),
        `standard_error` (of its gap to the best), `parameters` and `seconds_per_profile`.
    skipped : dict
        The reason for each candidate that was left out.
    notes : tuple of str
        What to know about the samples and the folds.
    metric : str
        The name of the metric, or the text of a scorer.
    n_samples, n_members, n_classes, n_folds : int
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
    _out_of_fold: Callable[[str], np.ndarray] | None = None

    @property
    def scores(self) -> dict[str, float]:
        """Each candidate's value of the metric, best first."""
        return {row.name: row.score for row in self}

    @property
    def best(self) -> str:
        """The name of the candidate that does best on the metric."""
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
        return self._combiners[self[self.recommended if name is None else name].name]._unfitted()

    def out_of_fold(self, name: str | None = None) -> np.ndarray:
        """A row's held-out probabilities, (n, c); by default the recommended one's.

        A sample that was not scored has NaN, and one that several folds tested has the mean of their results. Most
        rows' folds are fitted again for this, since keeping every row's results would take too much memory.
        """
        name = self[self.recommended if name is None else name].name
        if self._out_of_fold is None:
            raise ValueError(
                "a comparison keeps no samples once it is pickled or inside an AutoFusion; call out_of_fold on the "
                "result of ff.compare(profiles, y)"
            )
        return self._out_of_fold(name)

    def to_dict(self) -> State:
        """Plain values, ready for JSON. `pandas.DataFrame(result.to_dict()["rows"])` is the table."""
        return {"best": self.best, **self._plain(), "scores": self.scores}

    def _plain(self) -> State:
        plain = {field.name: getattr(self, field.name) for field in fields(self) if not field.name.startswith("_")}
        rows = [row._asdict() for row in self]
        return {**plain, "rows": rows, "skipped": dict(self.skipped), "notes": list(self.notes)}

    def _to_saved(self) -> State:
        """What model files and pickles hold."""
        return {**self._plain(), "combiners": self._combiners}

    @classmethod
    def _from_saved(cls, saved: State) -> Comparison:
        rebuilt = {**saved, "rows": tuple(Row(**row) for row in saved["rows"]), "notes": tuple(saved["notes"])}
        table = cls(_combiners=rebuilt.pop("combiners"), **rebuilt)
        as_metric(table.metric)
        if table.recommended not in table or {*table.scores} != {*table._combiners}:
            raise ValueError("the comparison's rows and its choice disagree")
        return table

    def __getstate__(self) -> State:
        return to_pickle(self._to_saved())

    def __setstate__(self, pickled: State) -> None:
        vars(self).update(vars(self._from_saved(from_pickle(self, pickled))))

    def _main_rows(self) -> list[Row]:
        """The leaders and the choice, beside what a user would otherwise do: the mean, a fixed rule or a member."""
        if len(self) <= _ALL_SHOWN:
            return list(self)
        members = [row.name for row in self if row.name.startswith("member ")]
        fixed = [row.name for row in self if not row.parameters and row.name not in members]
        wanted = {self.recommended, "mean", *members[:_MEMBERS], *fixed[:1]}
        return [row for place, row in enumerate(self) if place < _LEADERS or row.name in wanted]

    def _headline(self) -> str:
        beside = f", against {self['mean'].score:.4f} for the mean" if "mean" in self and self.best != "mean" else ""
        return f"Best: {self.best}, with {as_metric(self.metric).title} {self.rows[0].score:.4f}{beside}."

    def _cells(self, rows: list[Row]) -> list[list[str]]:
        extra = [] if self.metric in ALWAYS_SHOWN else [as_metric(self.metric).title]
        titles = ["error", "log loss", "Brier", "behind", "+/- s.e.", "parameters", "per profile"]
        cells = [["  candidate", *extra, *titles]]
        for row in rows:
            values = [row.error, row.log_loss, row.brier]
            behind = [f"{abs(row.score - self.rows[0].score):.4f}", f"{row.standard_error:.4f}"]
            cells.append(
                [
                    f"{'*' if row.name == self.recommended else ' '} {printable(row.name)}",
                    *(f"{value:.4f}" for value in ([row.score, *values] if extra else values)),
                    *(["best", ""] if row.name == self.best else behind),
                    f"{row.parameters:,}",
                    _duration(row.seconds_per_profile),
                ]
            )
        return cells

    def _why_recommended(self) -> str:
        chosen, best = self[self.recommended], self.rows[0]
        if chosen is best:
            return "it is the best"
        if chosen.parameters <= best.parameters and abs(chosen.score - best.score) <= chosen.standard_error + 1e-12:
            return f"it is simpler than {best.name}, and within noise"
        if self.metric == "log_loss":
            return f"the lead of {best.name} may be luck, and a blend is safer"
        return "it is the simplest of the best among the rules whose probabilities can be trusted"

    def _text(self, rows: list[Row]) -> str:
        # Plain ASCII, so that it prints on any console and into any log.
        reasons: dict[str, list[str]] = {}
        for name, reason in self.skipped.items():
            reasons.setdefault(reason, []).append(name)
        paragraphs = [
            f"* Recommended: {self.recommended}; {self._why_recommended()}.",
            *(f"Skipped ({reason}): {'; '.join(names)}." for reason, names in reasons.items()),
            *self.notes,
        ]
        heading = (
            f"{counted(self.n_samples, 'sample')} held out in {counted(self.n_folds, 'fold')}, "
            f"{counted(self.n_members, 'member')}, {counted(self.n_classes, 'class')}; "
            f"ranked by {as_metric(self.metric).title}"
        )
        hidden = [f"  ... and {len(self) - len(rows)} more, in table()"] * (len(rows) < len(self))
        table = [*aligned(self._cells(rows)), *hidden]
        return "\n".join([wrapped(self._headline()), heading, "", *table, "", *map(wrapped, paragraphs)])

    def table(self) -> str:
        """The text with every row."""
        return self._text(list(self))

    def __repr__(self) -> str:
        return self._text(self._main_rows())
