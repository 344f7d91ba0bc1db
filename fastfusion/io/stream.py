"""One file's rows, verified and turned into supports for the common classes."""

import itertools
import math
from collections.abc import Generator, Mapping
from contextlib import closing, suppress

import numpy as np

from fastfusion import convert
from fastfusion.io.cells import NO_LABEL, key, listed
from fastfusion.io.checks import checks_of
from fastfusion.io.columns import Column, Labels, as_labels, as_text, pc
from fastfusion.io.inference.classes import positions
from fastfusion.io.inference.labels import NAME_THE_COLUMNS, mark_names
from fastfusion.io.inference.plan import Plan
from fastfusion.io.pipeline import one_ahead
from fastfusion.io.spec import GROUP, ID, TRUTH, FileSpec, Pace, Rows, misses_one

_ROUNDING_SLACK = 1e-6
_NUMBERS = itertools.count()  # Only whether two groups are the same matters.
_WITHOUT_A = {TRUTH: "To fuse without labels, --ignore that column.", "label": "See --nan-policy omit."}


class Stream:
    """A file's rows, in runs of whatever length is asked for. `groups` numbers the groups of all the files."""

    def __init__(self, spec: FileSpec, plan: Plan, pace: Pace, groups: dict[str, int]) -> None:
        self.spec, self.table, self.flags, self._plan, self._groups = spec, spec.table, plan.flags, plan, groups
        self._classes, self._id_type, self._clipped, self._ranks = plan.classes, plan.id_type, 0, np.empty(0)
        self._votes = positions(list(map(key, plan.classes.names))) | positions(plan.classes.names)
        self.is_member = spec.places is not None
        members = (len(plan.members),) if plan.flags.wide else spec.shape[:-1]
        self.shape = (*members, len(plan.classes.names)) if self.is_member else (0,)
        # Only the main thread can be interrupted while it waits for a pipe.
        blocks = self._verified(pace)
        self.blocks = one_ahead(blocks, pace.readers) if pace.readers and self.table.regular else blocks
        self._rest: Rows | None = None
        self.row = 0

    @property
    def finished(self) -> bool:
        if self._rest is None:
            self._rest = next(self.blocks, None)
        return self._rest is None

    def take(self, count: int) -> Rows | None:
        """The next rows: fewer at the end of the file, and then None."""
        parts = []
        while count and not self.finished:
            assert self._rest is not None
            parts.append(self._rest if len(self._rest) <= count else self._rest[:count])
            self._rest = self._rest[count:] if len(self._rest) > count else None
            count, self.row = count - len(parts[-1]), self.row + len(parts[-1])
        return Rows.of(parts) if parts else None

    def repeated_id(self, value: str, first: int, second: int) -> ValueError:
        mend = f"Remove one, name another column with --id, or pass --ignore {self.table.flag(self.spec.id or 0)}."
        return ValueError(f"{self.table.where(second)}: the id {value!r} is repeated from row {first + 1}. {mend}")

    def _verified(self, pace: Pace) -> Generator[Rows, None, None]:
        spec, row = self.spec, 0
        if spec.scale == "ranks":
            blocks = self.table.blocks(spec, pace)
            self._ranks = np.concatenate([np.empty((0, *spec.shape)), *(x.scores for x in blocks)])
            self._ranks = convert.ranks(self._ranks.reshape(-1, math.prod(spec.shape))).reshape(self._ranks.shape)
        checks = [check for check in checks_of(spec, self.flags) if next(check) is None]
        with closing(self.table.blocks(spec, pace)) as whole:
            for block in filter(len, whole):
                for check in checks:
                    with suppress(StopIteration):
                        check.send((block, row))
                # A label takes a few bytes, and its row of supports may take a great many.
                step = pace.rows if spec.votes else len(block)
                for start in range(0, len(block), step):
                    yield self._converted(block[start : start + step] if spec.votes else block, row + start)
                row += len(block)
        for check in checks:
            next(check, None)
        if self._clipped:
            self.flags.note(f"{self.table.path}: clipped {self._clipped:,} score(s) to the range from 0 to 1.")

    def _converted(self, block: Rows, row: int) -> Rows:
        spec, scores = self.spec, self._supports(block, row) if self.is_member else block.scores[:, :0]
        rows = Rows(scores, {j: block.columns[j] for j in spec.keys})
        if spec.id is not None:
            rows.columns[ID] = self._ids(block.columns[spec.id], self.table.flag(spec.id), row)
        if spec.truth is not None:
            rows.columns[TRUTH] = self._numbered(as_labels(block.columns[spec.truth]), self._classes.truth, row, TRUTH)
        elif not self.is_member:
            rows.columns[TRUTH] = self._marks(block.scores, row)
        if spec.groups is not None:
            groups = as_labels(block.columns[spec.groups])
            known = {x: self._groups.setdefault(key(x), next(_NUMBERS)) for x in groups[1] if key(x) not in NO_LABEL}
            rows.columns[GROUP] = self._numbered(groups, known, row, GROUP)
        return rows

    def _ids(self, column: Column, flag: str, row: int) -> Column:
        ids = as_text(column) if self._id_type == "string" else pc.cast(column, self._id_type)
        if ids.null_count or (self._id_type == "string" and pc.min(pc.binary_length(ids)).as_py() == 0):
            place = self.table.where(row + pc.index(as_text(ids).fill_null(""), "").as_py())
            raise ValueError(f"{place} has no id in column {flag}. Fill it in, or pass --ignore {flag}.")
        return ids

    def _numbered(self, column: Labels, numbers: Mapping[str, int], row: int, kind: str) -> np.ndarray:
        """Each row's class or group. A member's missing label is -1, if members may be absent."""
        codes, labels = column
        found = np.array([numbers.get(label, numbers.get(key(label), -1)) for label in labels], np.intp)[codes]
        if found.min() >= 0 or (kind == "label" and self.flags.omit):
            return found
        label, place = labels[codes[found.argmin()]], self.table.where(row + int(found.argmin()))
        if key(label) in NO_LABEL:
            raise ValueError(f"{place} has no {kind}. {_WITHOUT_A.get(kind, 'Fill it in.')}")
        raise ValueError(f"{place}: {label!r} is none of the classes {listed(self._classes.names)}. {NAME_THE_COLUMNS}")

    def _marks(self, marks: np.ndarray, row: int) -> np.ndarray:
        """The true labels, from a column of 0 and 1 for each class."""
        names, truth, several = mark_names(self.spec), self._classes.truth, self.flags.multilabel
        wrong = np.any((marks != 0) & (marks != 1), axis=1) | ((marks.sum(axis=1) != 1) & (not several))
        if wrong.any():
            place = self.table.where(row + int(wrong.argmax()))
            raise ValueError(f"{place} does not mark {'its classes' if several else 'exactly one class'} with a 1.")
        if not several:
            return self._numbered((marks.argmax(axis=1), names), truth, row, TRUTH)
        return marks[:, np.argsort(self._numbered((np.arange(len(names)), names), truth, row, TRUTH))].astype(np.int8)

    def _supports(self, block: Rows, row: int) -> np.ndarray:
        spec, flags, count = self.spec, self.flags, self.shape[-1]
        scores = self._in_range(block.scores, row) if spec.scores else np.ones((len(block), 1))
        if spec.votes:
            voted = [self._numbered(as_labels(block.columns[j]), self._votes, row, "label") for j in spec.votes]
            votes, scores = np.stack(voted, axis=1)[..., None], scores[..., None]
            supports = np.where(votes == np.arange(count), scores, (1 - scores) / (count - 1))
            scores = np.where(votes < 0, np.nan, supports).reshape(-1, *self.shape)
        scores = self._ranks[row : row + len(block)] if spec.scale == "ranks" else scores
        scores, places = scores[..., None] if flags.wide and not spec.votes else scores, list(spec.places or ())
        keeps_logits = flags.as_logits and spec.scale == "logits"
        if spec.scale == "logits" and not keeps_logits:
            scores = self._from_logits(scores)
        if places != list(range(count)) and not spec.votes:
            supports = np.full((*scores.shape[:-1], count), -np.inf if keeps_logits else 0, scores.dtype)
            supports[..., places] = scores
            if len(places) == 1 and count == 2:
                supports[..., 1 - places[0]] = 0 if keeps_logits else 1 - scores[..., 0]
            scores = supports
        if not flags.as_logits or keeps_logits:
            return scores
        with np.errstate(divide="ignore"):
            return np.log(scores.clip(0)) - (np.log1p(-scores.clip(0, 1)) if flags.multilabel else 0)

    def _in_range(self, scores: np.ndarray, row: int) -> np.ndarray:
        """The rules check too, but only here can a message name the file and the row."""
        spec, flags, largest = self.spec, self.flags, np.finfo(scores.dtype).max
        scores, top = (scores / 100, 100) if spec.scale == "percent" else (scores, 1)
        if flags.clip:
            outside = np.isfinite(scores) & ((scores < 0) | (scores > 1))
            scores, self._clipped = np.where(outside, scores.clip(0, 1), scores), self._clipped + int(outside.sum())
        if spec.scale == "probabilities" and (flags.logits or flags.percent) and spec.shape[-1] > 1:
            odd = misses_one(scores) & ~np.isnan(scores).any(axis=-1) if flags.logits else scores > 1.01
            if odd.any():
                place = self.table.where(row + int(np.nonzero(odd)[0][0]))
                raise ValueError(f"{place} holds no probabilities, unlike the first rows. Save the file on one scale.")
        low, high = (-np.inf, largest) if spec.scale in ("logits", "ranks") else (-_ROUNDING_SLACK, 1 + _ROUNDING_SLACK)
        if scores.min() >= low and scores.max() <= high:
            return scores
        bad = (scores < low) | (scores > high) | (np.isnan(scores) & (not flags.omit))
        if not bad.any():
            return scores
        index = np.unravel_index(bad.argmax(), bad.shape)
        value, flag = scores[index], self.table.flag(spec.scores[index[-1] if spec.vector is None else 0])
        place = self.table.where(row + int(index[0])) + (f", member {index[1] + 1}" if scores.ndim == 3 else "")
        if np.isnan(value):
            mend = "Pass --nan-policy omit to fuse such samples from the other members."
            raise ValueError(f"{place}, column {flag}: the score is missing (empty, NA or NaN). {mend}")
        if np.isinf(value):
            raise ValueError(f"{place}, column {flag}: the score is {value}. Correct it, or leave the cell empty.")
        mend = f"See --logits, --percent, --clip and --ranks, or pass --ignore {flag} if that column holds no scores."
        raise ValueError(f"{place}, column {flag}: {value * top:.8g} is not between 0 and {top}. {mend}")

    def _from_logits(self, logits: np.ndarray) -> np.ndarray:
        flat = logits.reshape(-1, 1 if self.flags.multilabel else logits.shape[-1])
        absent = np.isnan(flat).any(axis=1) if self.flags.omit else np.zeros(len(flat), bool)
        flat = np.where(absent[:, None], 0, flat) if absent.any() else flat
        supports = convert.softmax(flat) if flat.shape[1] > 1 else convert.sigmoid(flat[:, 0])[:, 1:]
        supports[absent] = np.nan
        return supports.reshape(logits.shape)
