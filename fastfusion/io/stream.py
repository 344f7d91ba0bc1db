"""One file's rows, verified and turned into supports for the common classes."""

from __future__ import annotations

import math
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress

import numpy as np

from fastfusion import convert
from fastfusion.errors import listed
from fastfusion.input_kinds import Input
from fastfusion.io.cells import NO_LABEL, key
from fastfusion.io.checks import checks_of
from fastfusion.io.columns import Column, Labels, as_labels, as_text, pa, pc
from fastfusion.io.inference.classes import positions
from fastfusion.io.inference.labels import NAME_THE_COLUMNS, mark_names
from fastfusion.io.inference.plan import Plan
from fastfusion.io.spec import ID, TRUTH, FileSpec, Rows, misses_one
from fastfusion.rules import RULES

_ROUNDING_SLACK = 1e-6
_WITHOUT_A = {TRUTH: "To fuse without labels, --ignore that column.", "label": "See --nan-policy omit."}


def _one_ahead(blocks: Generator[Rows, None, None], pool: ThreadPoolExecutor) -> Generator[Rows, None, None]:
    """Run a generator on a pool, while the caller works on its last block."""
    coming = pool.submit(next, blocks, None)
    try:
        while (block := coming.result()) is not None:
            coming = pool.submit(next, blocks, None)
            yield block
    finally:
        wait([coming])
        blocks.close()


class Stream:
    """A file's rows, in runs of whatever length is asked for. `pool` reads a block ahead."""

    def __init__(self, spec: FileSpec, plan: Plan, block_rows: int, pool: ThreadPoolExecutor | None) -> None:
        self.spec, self.table, self.flags, self._plan = spec, spec.table, plan.flags, plan
        self._classes, self._clipped, self._ranks = plan.classes, 0, np.empty(0)
        self._votes = positions(list(map(key, plan.classes.names))) | positions(plan.classes.names)
        self.is_member = spec.places is not None
        members = (len(plan.members),) if plan.flags.wide else spec.shape[:-1]
        self.shape = (*members, len(plan.classes.names)) if self.is_member else (0,)
        # Only the main thread can be interrupted while it waits for a pipe.
        blocks = self._verified(block_rows)
        self.blocks = _one_ahead(blocks, pool) if pool and self.table.regular else blocks
        self._rest: Rows | None = None
        self.row = 0

    def waiting(self) -> int:
        """How many rows have been read and not taken. If none are, this reads on, so 0 means the end of the file."""
        if self._rest is None:
            self._rest = next(self.blocks, None)
        return 0 if self._rest is None else len(self._rest)

    def take(self, count: int) -> Rows | None:
        """The next rows: fewer at the end of the file, and then None."""
        parts = []
        while count and self.waiting():
            assert self._rest is not None
            parts.append(self._rest if len(self._rest) <= count else self._rest[:count])
            self._rest = self._rest[count:] if len(self._rest) > count else None
            count, self.row = count - len(parts[-1]), self.row + len(parts[-1])
        return Rows.of(parts) if parts else None

    def require_rows(self) -> None:
        """For a file that has fewer samples than another."""
        if not (self.row or (self.flags.omit and self.is_member)):
            raise ValueError(f"{self.table.path} has no rows, only a header, but other files have samples.")

    def repeated_id(self, value: str, first: int, second: int) -> ValueError:
        ignore = self.table.flags("--ignore", self.spec.ids)
        mend = f"Remove one, pass --id for each column of the key, or match by position with {ignore}."
        return ValueError(f"{self.table.where(second)}: the id {value!r} is repeated from row {first + 1}. {mend}")

    def _verified(self, block_rows: int) -> Generator[Rows, None, None]:
        spec, row = self.spec, 0
        if spec.scale == "ranks":
            blocks = self.table.blocks(spec, block_rows)
            self._ranks = np.concatenate([np.empty((0, *spec.shape)), *(x.scores for x in blocks)])
            self._ranks = convert.ranks(self._ranks.reshape(-1, math.prod(spec.shape))).reshape(self._ranks.shape)
        checks = [check for check in checks_of(spec, self.flags) if next(check) is None]
        with closing(self.table.blocks(spec, block_rows)) as whole:
            for block in filter(len, whole):
                for check in checks:
                    with suppress(StopIteration):
                        check.send((block, row))
                # A label takes a few bytes, and its row of supports may take a great many.
                step = block_rows if spec.votes else len(block)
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
        if spec.ids:
            parts = [self._ids(block, j, kind, row) for j, kind in zip(spec.ids, self._plan.id_types, strict=True)]
            rows.columns[ID] = parts[0] if len(parts) == 1 else pa.StructArray.from_arrays(parts, self._plan.id_names)
        if spec.truth is not None:
            rows.columns[TRUTH] = self._numbered(as_labels(block.columns[spec.truth]), self._classes.truth, row, TRUTH)
        elif not self.is_member:
            rows.columns[TRUTH] = self._marks(block.scores, row)
        for kind, j in spec.sample_columns.items():
            wanted = self.flags.sample_columns[kind]
            rows.columns[kind] = values = wanted.read(block.columns[j])
            if np.isnan(values).any():
                place = self.table.where(row + int(np.isnan(values).argmax()))
                raise ValueError(f"{place} has no {kind}. {wanted.flag} takes {wanted.expected}.")
        return rows

    def _ids(self, block: Rows, j: int, kind: pa.DataType, row: int) -> Column:
        is_text = kind == pa.string()
        ids = as_text(block.columns[j], self.table.is_padded) if is_text else pc.cast(block.columns[j], kind)
        if ids.null_count or (is_text and pc.min(pc.binary_length(ids)).as_py() == 0):
            place, flag = self.table.where(row + pc.index(as_text(ids).fill_null(""), "").as_py()), self.table.flag(j)
            raise ValueError(f"{place} has no id in column {flag}. Fill it in, or pass --ignore {flag}.")
        return ids

    def _numbered(self, column: Labels, numbers: Mapping[str, int], row: int, kind: str) -> np.ndarray:
        """Each row's class. A member's missing label is -1, if members may be absent."""
        codes, labels = column
        found = np.array([numbers.get(label, numbers.get(key(label), -1)) for label in labels], np.intp)[codes]
        if found.min() >= 0 or (kind == "label" and self.flags.omit):
            return found
        label, place = labels[codes[found.argmin()]], self.table.where(row + int(found.argmin()))
        if key(label) in NO_LABEL:
            raise ValueError(f"{place} has no {kind}. {_WITHOUT_A[kind]}")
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
        keeps_logits = self._plan.gives_logits and spec.scale == "logits"
        if spec.scale == "logits" and not keeps_logits:
            scores = from_logits(scores, flags.multilabel)
        if places != list(range(count)) and not spec.votes:
            supports = np.full((*scores.shape[:-1], count), -np.inf if keeps_logits else 0, scores.dtype)
            supports[..., places] = scores
            if len(places) == 1 and count == 2:
                supports[..., 1 - places[0]] = 0 if keeps_logits else 1 - scores[..., 0]
            scores = supports
        if not self._plan.gives_logits or keeps_logits:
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


def merge_labels(streams: Sequence[Stream], run: Sequence[Rows], numbers: Sequence[range | np.ndarray]) -> None:
    """Give the first rows the true labels, and the like, on which all files agree. `numbers` are each file's rows."""
    for kind in (TRUTH, *streams[0].flags.sample_columns):
        merged = None
        for k in (k for k, rows in enumerate(run) if kind in rows.columns):
            values = run[k].columns[kind]
            if merged is not None and len(clashes := np.nonzero(np.abs(merged - values) > 0)[0]):
                place = streams[k].table.where(numbers[k][clashes[0]])
                raise ValueError(f"{place} has another {kind} than an earlier file. Match the rows with --id.")
            run[0].columns[kind] = merged = values if merged is None else np.fmax(merged, values)
        if merged is not None and np.isnan(merged).any():
            raise ValueError(f"Some ids are only in files that give no {kind}. Give every member that column.")


def from_logits(logits: np.ndarray, multilabel: bool) -> np.ndarray:
    """The mean of one member is its softmax or sigmoid. Unlike the converters, it lets absent members through."""
    flat = logits.reshape(-1, 1, logits.shape[-1])
    kind: Input = "multilabel_logits" if multilabel or logits.shape[-1] == 1 else "logits"
    supports = RULES["mean"].function(flat, input=kind, nan_policy="omit", sanity_check=False, threads=1)
    return supports.reshape(logits.shape)
