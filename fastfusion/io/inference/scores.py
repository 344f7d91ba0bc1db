"""Tell a file's scores from its ids, labels and other columns, by the table of `_RULES`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from fastfusion.errors import listed
from fastfusion.io.cells import LABELS, number
from fastfusion.io.spec import FileSpec, Flags, Scale, misses_one


def find_scores(specs: Sequence[FileSpec], flags: Flags) -> list[FileSpec]:
    """Fill in each file's scores and their scale."""
    # What the files with fractions show about a column holds for the files that start without any.
    shown = {spec.table.key(j): True for spec in specs for j in spec.free if spec.table.head.fractional[j]}
    found = list(specs)
    for k in sorted(range(len(specs)), key=lambda k: not specs[k].table.head.fractional[specs[k].free].any()):
        file = _File(specs[k], flags, shown)
        found[k] = file.decide()
        if file.fractional[list(found[k].scores)].any():
            shown |= {file.table.key(j): False for j in found[k].free}
    return found


class _Settled(list[int]):
    """Columns that are certainly the scores, so that no later rule applies."""


class _File:
    def __init__(self, spec: FileSpec, flags: Flags, shown: dict[str, bool]) -> None:
        self.spec, self.flags, self.table, self.head = spec, flags, spec.table, spec.table.head
        self.values, self.fractional = self.head.numbers, self.head.fractional
        known = np.nan_to_num(self.values, posinf=0, neginf=0)
        self.empty, self.zero = np.isnan(self.values).all(axis=0), ~known.any(axis=0)
        self.in_range = np.all((known >= 0) & (known <= (100 if flags.percent else 1)), axis=0)
        self.hints = [self.table.hint(j) for j in range(self.table.width)]
        self.named = {j for j, hint in enumerate(self.hints) if hint not in (None, "score")}
        self.shown = {j: shown.get(self.table.key(j)) for j in spec.free}
        # Whole numbers here, but another file has fractions under the same name.
        whole = [j for j in spec.free if self.shown[j] and not self.fractional[j]]
        graded = self.fractional[spec.free].any()
        self.proven = {j for j in whole if not graded or (self.zero[j] and self.hints[j] not in LABELS)}
        self.unbounded = flags.logits or flags.ranks

    def decide(self) -> FileSpec:
        columns = self.spec.free
        for rule in _RULES:
            if isinstance(columns := rule(self, columns), _Settled):
                break
        if not columns:
            mend = "See --logits, --percent and, for hard labels, --votes; --scores names the columns"
            if empty := [j for j in self.spec.free if self.table.name(j) and not any(self.head.cells(j))]:
                mend = f"Its column {self.table.flag(empty[0])} is empty"
            raise ValueError(f"{self.table.path} has no column of scores. {mend}. {self.table.describe_columns()}.")
        if len(columns) > 1 and self.head.vectors.keys() & set(columns):
            raise ValueError(f"{self.table.path}: a column of lists holds all the scores. Name only one with --scores.")
        spec = replace(self.spec, scores=tuple(columns))
        is_stated = self.flags.scores or self.flags.wide or self.table.members or self.table.volume or len(columns) < 2
        unproven = [] if is_stated else [j for j in self.edges(columns) if self.zero[j] and j not in self.proven]
        return replace(spec, scale=self._scale(spec), unproven=tuple(unproven))

    def _scale(self, spec: FileSpec) -> Scale:
        flags = self.flags
        if flags.ranks or not (flags.logits or flags.percent):
            return "ranks" if flags.ranks else "probabilities"
        has_signs = flags.percent and any("%" in cell for j in spec.scores[:5] for cell in self.head.cells(j))
        if has_signs or (spec.shape[-1] > 1 and spec.sums_to_one and not flags.wide):
            flag = "--logits" if flags.logits else "--percent"
            flags.note(f"{self.table.path} holds probabilities already, so {flag} leaves it as it is.")
            return "probabilities"
        return "logits" if flags.logits else "percent"

    def misses(self, columns: Sequence[int]) -> int:
        """In how many rows these columns are not probabilities that sum to 1. With no complete row, in all."""
        values = self.values[:, list(columns)]
        values = values[~np.isnan(values).any(axis=1)]
        scaled = [values, values / 100] if self.flags.percent else [values]
        return min(int(misses_one(shares).sum()) for shares in scaled) if len(values) else len(self.values)

    def edges(self, columns: Sequence[int]) -> list[int]:
        """The columns of whole numbers at either end of the scores, where labels are put."""
        fractions = [j for j in columns if self.fractional[j]]
        ends = [j for j in sorted({*columns[:2], *columns[-2:]}) if not self.fractional[j] and not self.empty[j]]
        return [j for j in ends if not fractions or not fractions[0] < j < fractions[-1]]

    def in_doubt(self, column: int, what: str) -> ValueError:
        name = self.table.flag(column)
        mend = f"Pass --ignore {name}, --truth {name} or --id {name}, or name each class with --scores."
        return ValueError(f"{self.table.path}: column {name} holds {what}, so it may be no class. {mend}")


def _given_by_flag(file: _File, columns: list[int]) -> list[int]:
    named = sorted({j for j in map(file.table.find, file.flags.scores) if j in columns})
    is_volume = file.table.volume and file.table.names is None
    return _Settled(named or columns) if named or file.table.members or is_volume else columns


def _numbers_or_lists_of_them(file: _File, columns: list[int]) -> list[int]:
    vectors = [j for j in columns if j in file.head.vectors]
    scalars = [j for j in columns if j not in vectors and not file.head.is_text[j]]
    fractions = [j for j in scalars if file.fractional[j] and j not in file.named]
    if not vectors or (len(fractions) > 1 and file.misses(fractions) == 0):
        return scalars
    graded = [j for j in vectors if file.fractional[j]]
    summing = [j for j in graded or vectors if replace(file.spec, scores=(j,)).sums_to_one]
    called = [j for j in vectors if file.hints[j] in ("score", "predicted")]
    has_others = any(file.fractional[j] and file.hints[j] != "bookkeeping" for j in scalars)
    found = summing or called or ([] if has_others else graded)
    if len(found) > 1:
        names = listed([file.table.name(j) for j in found])
        raise ValueError(f"{file.table.path}: each of {names} could hold the scores. Name one with --scores.")
    return _Settled(found) if found else scalars


def _not_an_index(file: _File, columns: list[int]) -> list[int]:
    ids = {j for j in columns if file.hints[j] == "id" and len(np.unique(file.values[:, j])) == len(file.values)}
    return [j for j in columns if file.fractional[j] or file.empty.all() or not (j in ids or file.hints[j] == "index")]


def _not_empty(file: _File, columns: list[int]) -> list[int]:
    empty = {j for j in columns if file.empty[j] and None not in map(number, file.head.cells(j))} - file.proven
    if any(file.fractional[j] or (file.in_range[j] and j not in file.named) for j in set(columns) - empty):
        return [j for j in columns if j not in empty]
    # A member that starts absent, or a file without rows: only the names are left to go by.
    plain = [j for j in columns if j in file.proven or (j in empty and j not in file.named and file.shown[j] is None)]
    plain = [j for j in plain if file.table.name(j) or file.table.names is None]
    known = [j for j in plain if j in file.proven]
    return _Settled(known or plain or columns[-1:]) if plain or not len(file.values) else columns


def _not_shown_to_be_labels(file: _File, columns: list[int]) -> list[int]:
    return columns if file.fractional[columns].any() else [j for j in columns if file.shown[j] is not False] or columns


def _summing_to_one(file: _File, columns: list[int]) -> list[int]:
    """The largest set of columns whose rows sum to 1, in all but a few rows."""
    full = [j for j in columns if file.fractional[j] or file.in_range[j]]
    if file.flags.wide or file.flags.multilabel or file.flags.confidence or len(full) < 2:
        return columns
    labels = [(j,) for j in file.edges(full) if not file.zero[j] and j not in file.proven]
    others = [(j,) for j in full if file.fractional[j] and len(file.values) > 2]  # Fewer rows could sum by chance.
    others = others if len(others) <= 40 else others[:2] + others[-2:]
    named = file.named - file.proven
    most, pairs = len(file.values) // 50, [one + other for one, other in combinations(labels, 2)]
    allowed = min(most, max(file.misses(full) - 1, 0))
    tiers: list[Sequence[tuple[int, ...]]] = [labels, pairs, others, [x + y for x in labels for y in others]]
    # Leaving nothing out is tried first, except among percentages, where a label of 1 would pass for rounding.
    tiers.insert(int(file.flags.percent and file.fractional[full].any()), [()])
    for tier in tiers:
        for base in (set(), {j for j in named if not file.fractional[j]}, named):
            ways = {way: [j for j in full if j not in base and j not in way] for way in tier}
            found = [way for way, rest in ways.items() if len(rest) > 1 and file.misses(rest) <= allowed]
            # Rounding can make a column of tiny scores look needless too; an outer one is the likelier extra.
            found = [way for way in found if set(way) <= {full[0], full[-1]}] or found
            if len(found) > 1:
                raise file.in_doubt(found[0][0], f"values like those of column {file.table.flag(found[1][0])}")
            rest = ways[found[0]] if found else []
            # The few rows that miss may show one more label. Among percentages, one may hide in the rounding.
            if found and (file.misses(rest) or (file.flags.percent and found[0])):
                return _Settled(_summing_to_one(file, rest))
            if found:
                return _Settled(j for j in rest if not (j in named and file.zero[j] and j in file.edges(rest)))
    return _Settled(full) if file.misses(full) <= most and not named.intersection(full) else columns


def _not_named_as_something_else(file: _File, columns: list[int]) -> list[int]:
    plain = [j for j in columns if j not in file.named or j in file.proven]
    fractions = [j for j in columns if file.fractional[j] and j not in plain]
    labelled = [j for j in fractions if file.hints[j] not in ("id", "bookkeeping")]  # as in Kaggle's id,target
    hard = [j for j in columns if file.in_range[j] and file.hints[j] in LABELS]
    predicted = [j for j in hard if file.hints[j] == "predicted"]
    numbers = [j for j in plain if file.fractional[j] or file.in_range[j] or file.unbounded]
    if not numbers:
        confidences = [j for j in fractions if "conf" in file.table.key(j) or "prob" in file.table.key(j)]
        return sorted(plain + (labelled or confidences or predicted or hard[-1:]))
    if predicted and not file.fractional[columns].any() and len(numbers) == 1 and numbers[0] not in file.proven:
        raise file.in_doubt(numbers[0], f"only 0 and 1, as {file.table.flag(predicted[0])} does")
    inner = [j for j in columns if numbers[0] < j < numbers[-1] and (file.fractional[j] or file.zero[j])]
    for j in sorted({*fractions} - {*labelled, *inner}):
        could_be_class = file.flags.logits or (file.in_range[j] and len(numbers) > 1)
        if could_be_class and not file.flags.wide and file.table.key(j) != "sample_weight":
            raise file.in_doubt(j, "fractions under a name that scores seldom have")
    return sorted({*plain, *labelled, *inner})


def _not_other_whole_numbers(file: _File, columns: list[int]) -> list[int]:
    whole = [j for j in columns if not file.fractional[j] and not file.empty[j] and j not in file.proven]
    if file.unbounded and len(columns) > 1:
        if whole and (file.flags.wide or not file.fractional[columns].any()):
            raise file.in_doubt(whole[0], "only whole numbers")
        # A reference class has the logit 0 in every row.
        outer = {j for j in file.edges(columns) if not file.zero[j]}.intersection(whole)
        return _Settled(j for j in columns if j not in outer)
    others = [j for j in whole if not file.in_range[j] and not file.unbounded]
    kept = [j for j in columns if j not in others]
    if others and kept and not file.fractional[kept].any() and not file.proven:
        first = file.values[:, others[0]]
        if not (others == columns[:1] and len(np.unique(first)) == len(first) and (len(kept) == 1 or file.flags.wide)):
            raise file.in_doubt(others[0], "whole numbers above 1 (pass --percent for percentages)")
    return kept


def _not_labels_of_0_and_1(file: _File, columns: list[int]) -> list[int]:
    fractions = [j for j in columns if file.fractional[j]]
    labels = [j for j in file.edges(columns) if j not in file.proven and (len(columns) == 2 or not file.zero[j])]
    if len(columns) < 2 or not labels or (not fractions and (len(columns) > 2 or file.flags.wide)):
        return columns
    stems = {file.table.key(j).rstrip("0123456789") for j in (*labels, (fractions or columns)[0])}
    if file.table.names and len(stems) == 1 and stems != {""}:  # one of a series, as p_3 is beside p_0
        return columns
    if len(fractions) == 1 and len(columns) == len(labels) + 1 and not file.flags.wide:
        return fractions
    raise file.in_doubt(labels[0], "only 0 and 1")


def _not_a_constant(file: _File, columns: list[int]) -> list[int]:
    """Beside a single score, a constant may be its threshold."""
    is_constant = np.all(file.values == file.values[:1], axis=0)
    if len(columns) > 1 and np.count_nonzero(~is_constant[columns]) == 1 and not file.flags.wide:
        varying = next(j for j in columns if not is_constant[j])
        if file.in_range[varying] and len(set(file.values[np.isfinite(file.values[:, varying]), varying])) > 1:
            raise file.in_doubt(next(j for j in columns if j != varying), "one value throughout")
    return columns


# The scores are the columns that are... Each rule narrows them down, settles them, or asks for a flag.
_RULES: tuple[Callable[[_File, list[int]], list[int]], ...] = (
    _given_by_flag,
    _numbers_or_lists_of_them,
    _not_an_index,
    _not_empty,
    _not_shown_to_be_labels,
    _summing_to_one,
    _not_named_as_something_else,
    _not_other_whole_numbers,
    _not_labels_of_0_and_1,
    _not_a_constant,
)
