"""Tell a file's score columns from its ids, labels and other columns.

Values decide first: a column of fractions is a score, and a column of words is not. A column of only
0 and 1 could be either, and is settled by whether the rows sum to 1 with it, by the other files, and
by its name. What remains in doubt is refused.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from fastfusion.io.cells import key, listed, name_suggests
from fastfusion.io.source import Options, Roles, Source, unused_columns


def find_scores(sources: Sequence[Source], roles: Sequence[Roles], options: Options) -> None:
    """Fill in each file's score columns, beside the id and truth columns that were asked for."""
    files = [_File(source, role, options) for source, role in zip(sources, roles, strict=True)]
    # What the files with fractions show about a column holds for the files of only 0 and 1.
    is_score = {file.key(j): True for file in files for j in file.free if file.fractional[j]}
    for file in sorted(files, key=lambda file: not file.fractional[file.free].any()):
        scores = file.roles.scores = file.choose(is_score)
        if not scores:
            raise ValueError(
                f"{file.source.path} has no column of scores. Scores are numbers from 0 to 1, or logits with "
                f"--logits, or percentages with --percent; --scores names their columns. "
                f"{file.source.describe_columns()}."
            )
        if file.fractional[scores].any():
            is_score |= {file.key(j): False for j in set(file.free) - set(scores)}


class _File:
    def __init__(self, source: Source, roles: Roles, options: Options) -> None:
        self.source, self.roles, self.options = source, roles, options
        self.values = values = source.sample.numbers
        present = np.isfinite(values)
        known = np.where(present, values, 0)
        self.empty = np.count_nonzero(present, axis=0) == 0
        self.zero = np.count_nonzero(known, axis=0) == 0
        self.fractional = np.count_nonzero(known % 1, axis=0) > 0
        self.names = source.names or [""] * source.width
        self.hints = [name_suggests(name) for name in source.names] if source.names else [None] * source.width
        self.free = [j for j in unused_columns(source, roles, options) if not source.sample.is_text[j]]
        self.total = 1.0
        if options.percent and not self._has_own_scale():
            self.total, roles.percent = 100.0, True
        self.in_range = np.count_nonzero((known < 0) | (known > self.total), axis=0) == 0

    def _has_own_scale(self) -> bool:
        """Whether --percent is not for this file, since it has percent signs or its rows sum to 1."""
        fractions = [j for j in self.free if self.fractional[j]]
        signs = any("%" in cell for j in self.free[:5] for cell in self.source.sample.cells(j))
        return signs or (len(fractions) > 1 and self._misses(fractions) == 0)

    def key(self, column: int) -> str:
        return key(self.names[column]) if self.source.names else f"#{column}/{self.source.width}"

    def choose(self, is_score: dict[str, bool]) -> list[int]:
        source = self.source
        named = sorted({j for j in map(source.find, self.options.scores) if j is not None})
        if named or source.stacked:
            return named or self.free
        columns = [j for j in self.free if not self._is_padding(j)]
        if len(self.values) == 0:
            return [j for j in columns if self.hints[j] in (None, "score")] or columns[-1:]
        if not self.fractional[columns].any():
            columns = [j for j in columns if is_score.get(self.key(j), True)] or columns
        proven = {j for j in columns if is_score.get(self.key(j))}
        if self.fractional[columns].any():
            proven = {j for j in proven if self.zero[j] and self.hints[j] not in ("truth", "predicted")}
        columns = self._without_other_integers(self._without_named(columns, proven), proven)
        if not self.options.logits:
            columns = self._without_extras(columns, proven)
        if len(columns) > 1:
            self.roles.unproven = [j for j in self._edges(columns) if self.zero[j] and j not in proven]
        return columns

    def _is_padding(self, column: int) -> bool:
        """Whether a column is what a trailing separator or an index leaves."""
        if self.empty[column] and not self.names[column]:
            last = column == self.source.width - 1
            blank = (last or self.source.names is not None) and not any(self.source.sample.cells(column))
            return blank and not self.empty.all()
        return self.hints[column] == "index" and not self.fractional[column]

    def _misses(self, columns: Sequence[int]) -> int:
        """In how many rows these columns do not sum to 1. With no complete row, in all."""
        sums = self.values[:, list(columns)].sum(axis=1) / self.total
        sums = sums[np.isfinite(sums)]
        slack = min(0.011 + 0.005 * len(columns), 0.1)  # for scores rounded to two decimals
        return int(np.count_nonzero(np.abs(sums - 1) > slack)) if len(sums) else len(self.values)

    def _without_named(self, columns: list[int], proven: set[int]) -> list[int]:
        """Drop the columns whose names say what they are, unless they are classes with such a name."""
        plain = [j for j in columns if self.hints[j] in (None, "score") or j in proven]
        if not plain:
            # The scores are named like a label, as in a Kaggle submission's id,target.
            labels = [j for j in columns if self.hints[j] in ("truth", "predicted", "bookkeeping")]
            scores = [j for j in labels if self.fractional[j] and self.hints[j] != "bookkeeping"]
            scores = scores or [j for j in labels if self.fractional[j] and "conf" in self.key(j)]
            hard = [j for j in labels if self.in_range[j] and self.hints[j] != "bookkeeping"]
            return scores or [j for j in hard if self.hints[j] == "predicted"] or hard[-1:]
        bounded = [j for j in columns if self.in_range[j]]
        numbers = [j for j in plain if self.fractional[j] or self.in_range[j]]
        complete = not self.options.logits and len(bounded) > 1 and self._misses(bounded) == 0
        fractions = [j for j in columns if self.fractional[j]]

        def is_class(j: int) -> bool:
            if complete and self.in_range[j] and not self.zero[j]:
                return True
            if numbers and numbers[0] < j < numbers[-1] and (self.fractional[j] or self.zero[j]):
                return True
            if self.hints[j] in ("id", "bookkeeping"):
                return bool(self.fractional[j]) and self._is_oddly_named_class(j, fractions, numbers)
            return bool(self.fractional[j])

        named = set(columns) - set(plain)
        return [j for j in columns if j not in named or is_class(j)]

    def _is_oddly_named_class(self, column: int, fractions: list[int], others: list[int]) -> bool:
        """Whether a column of fractions is a class, as `loss` is beside `win` and `draw`."""
        logits = self.options.logits
        if not (logits or self.in_range[column]) or self.key(column) == "sample_weight":
            return False
        if not others or (not logits and len(fractions) > 1 and self._misses(fractions) == 0):
            return True
        if logits or (len(others) > 1 and self._misses(others) and not self._ways_to_sum(others, set())):
            raise self._in_doubt(column, "fractions under a name that scores seldom have")
        return False

    def _without_other_integers(self, columns: list[int], proven: set[int]) -> list[int]:
        """Drop the columns of whole numbers that no score could be."""
        whole = {j for j in columns if not self.fractional[j] and not self.empty[j] and j not in proven}
        if self.options.logits:
            if not self.fractional[columns].any() and whole and len(columns) > 1:
                raise self._in_doubt(min(whole), "whole numbers, like every other column")
            inner = set(columns) - set(self._edges(columns))
            # A reference class has the logit 0 in every row.
            return [j for j in columns if j not in whole or self.zero[j] or j in inner or len(columns) == 1]
        others = sorted(j for j in whole if not self.in_range[j])
        kept = [j for j in columns if j not in whole or self.in_range[j]]
        if others and kept and not self.fractional[kept].any() and not proven:
            first = self.values[:, others[0]]
            only_an_id = others == columns[:1] and len(np.unique(first)) == len(first) and len(kept) == 1
            if not only_an_id and (len(kept) < 2 or (self._misses(kept) and not self._ways_to_sum(kept, set()))):
                raise self._in_doubt(others[0], "whole numbers above 1 (pass --percent for percentages)")
        return kept

    def _edges(self, columns: list[int]) -> list[int]:
        """The columns of whole numbers at either end of the scores, where labels are put."""
        fractions = [j for j in columns if self.fractional[j]]
        ends = sorted({*columns[:2], *columns[-2:]})
        ends = [j for j in ends if not self.fractional[j] and not self.empty[j]]
        return [j for j in ends if not fractions or not fractions[0] < j < fractions[-1]]

    def _ways_to_sum(self, columns: list[int], proven: set[int]) -> list[tuple[int, ...]]:
        """The smallest sets of columns without which the rows sum to 1."""
        labels = [j for j in self._edges(columns) if not self.zero[j] and j not in proven]
        others = [j for j in columns if j not in labels and j not in proven and not self.zero[j]]
        if len(self.values) < 3:  # Too few rows to rule out chance.
            others = []
        elif len(others) > 40:
            others = others[:2] + others[-2:]
        most = min(self._misses(columns) - 1, len(self.values) // 50)
        singles = [(j,) for j in labels]
        both = [(i, j) for i in labels for j in others]
        for ways in (singles, list(combinations(labels, 2)), [(j,) for j in others], both):
            found: list[tuple[int, ...]] = [
                way
                for way in ways
                if len(columns) - len(way) > 1 and self._misses([j for j in columns if j not in way]) <= most
            ]
            if found:
                return found
        return []

    def _without_extras(self, columns: list[int], proven: set[int]) -> list[int]:
        """Drop labels of 0 and 1, and whatever else stands beside scores that already sum to 1."""
        if len(columns) < 2 or self._misses(columns) == 0:
            return columns
        ways = self._ways_to_sum(columns, proven)
        # Rounding can make a column of tiny scores look needless too; a label is the likelier extra.
        outer = [way for way in ways if set(way) <= {columns[0], columns[-1]}]
        ways = outer or ways
        if len(ways) > 1:
            raise self._in_doubt(ways[0][0], f"values like those of column {self.source.flag_name(ways[1][0])}")
        if ways:
            return [j for j in columns if j not in ways[0]]
        fractions = [j for j in columns if self.fractional[j]]
        labels = [j for j in self._edges(columns) if j not in proven and (len(columns) == 2 or not self.zero[j])]
        if not labels or (not fractions and len(columns) > 2) or self._misses(columns) <= len(self.values) // 50:
            return columns
        if all(self._is_written_like(j, (fractions or columns)[0]) for j in labels):
            return columns
        if len(fractions) == 1 and len(columns) == len(labels) + 1:
            return fractions
        raise self._in_doubt(labels[0], "only 0 and 1")

    def _is_written_like(self, column: int, score: int) -> bool:
        """Whether a column is named as one of a series, as p_3 is beside p_0."""
        stems = {self.key(j).rstrip("0123456789") for j in (column, score)}
        return self.source.names is not None and len(stems) == 1 and stems != {""}

    def _in_doubt(self, column: int, what: str) -> ValueError:
        name = self.source.flag_name(column)
        return ValueError(
            f"{self.source.path}: column {name} holds {what}, so it could be a class, a label or an id. Pass "
            f"--ignore {name}, --truth {name} or --id {name}, or name each class with --scores."
        )


def note_unused(source: Source, roles: Roles, options: Options) -> None:
    """Say which columns are left out that the caller did not mention."""
    names = [source.names[j] if source.names else f"#{j + 1}" for j in unused_columns(source, roles, options)]
    if any(names) and not options.scores:
        options.note(f"Not fused, since they hold no scores: column(s) {listed([x for x in names if x])}.")
