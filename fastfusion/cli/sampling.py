"""Keep a bounded sample of a stream: to learn from in memory, and to check the files by."""

from __future__ import annotations

import numpy as np

from fastfusion.cli.sample_columns import TIME, WEIGHT
from fastfusion.io import Batch
from fastfusion.io.spec import ID, TRUTH

PROFILES = "profiles"
_TICKET, _STRATUM = "ticket", "stratum"

Columns = dict[str, np.ndarray]  # the profiles, and whatever else the files say of each sample


class Sample:
    """At most `size` rows, drawn evenly from the whole stream, except that a rare class keeps more than its share.

    Every row draws a ticket, and the lowest tickets stay. A quarter of the room is shared equally by the classes.
    """

    def __init__(self, size: int, classes: int) -> None:
        self._size, self._least = size, max(size // (4 * classes), 1)
        self._random = np.random.default_rng(0)
        self._parts: list[Columns] = []
        # One more stratum than there are classes holds the rows without a label.
        self._counts, self._highest_tickets = np.zeros(classes + 1, np.int64), np.ones(classes + 1)
        self._rarest_first: np.ndarray | None = None

    @property
    def rows_seen(self) -> int:
        return int(self._counts.sum())

    def add(self, batch: Batch) -> None:
        strata, tickets = self._strata(batch), self._random.random(len(batch))
        self._counts += np.bincount(strata, minlength=len(self._counts))
        # No class has room for more than `size` rows, so tickets far above that many need not be looked at.
        np.minimum(self._highest_tickets, (1.2 * self._size + 50) / (self._counts + 1), out=self._highest_tickets)
        rows, parts = np.flatnonzero(tickets <= self._highest_tickets[strata]), batch._unstacked
        columns = {name: values for name, values in batch._columns.items() if name != ID}
        columns |= {_TICKET: tickets, _STRATUM: strata} | ({} if batch.labels is None else {TRUTH: batch.labels})
        kept = {name: values[rows] for name, values in columns.items()}
        kept[PROFILES] = np.stack([x[rows] for x in parts], axis=1) if isinstance(parts, list) else parts[rows]
        self._parts.append(kept)
        if sum(len(part[_TICKET]) for part in self._parts) > 1.25 * self._size:
            self._parts = [self._shrunk()]

    def _strata(self, batch: Batch) -> np.ndarray:
        """Each row's class. Of several labels, the one that was rarest in the first batch counts."""
        if batch.labels is None or batch.labels.ndim == 1:
            return np.full(len(batch), len(self._counts) - 1) if batch.labels is None else batch.labels
        if self._rarest_first is None:
            self._rarest_first = np.argsort(batch.labels.sum(axis=0))
        return np.column_stack([batch.labels[:, self._rarest_first], np.ones(len(batch))]).argmax(axis=1)

    def _shrunk(self) -> Columns:
        whole = {name: np.concatenate([part[name] for part in self._parts]) for name in self._parts[0]}
        tickets, strata = whole[_TICKET], whole[_STRATUM]
        if len(tickets) <= self._size:
            return whole
        order = np.lexsort((tickets, strata))
        places = np.empty(len(order), np.intp)
        places[order] = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
        is_kept = np.zeros(len(tickets), bool)
        is_kept[np.argsort(tickets - (places < self._least))[: self._size]] = True
        np.minimum.at(self._highest_tickets, strata[~is_kept], tickets[~is_kept])
        return {name: values[is_kept] for name, values in whole.items()}

    def draw(self) -> Columns:
        """The rows, in the order of their times or else of the files. Their weights make up for those left out."""
        rows = self._shrunk()
        if len(strata := rows[_STRATUM]) < self.rows_seen:
            rows[WEIGHT] = rows.get(WEIGHT, 1) * self._counts[strata] / np.bincount(strata)[strata]
        order = np.argsort(rows[TIME], kind="stable") if TIME in rows else slice(None)
        return {name: values[order] for name, values in rows.items()}
