"""One description of any input, which rules, scorers and fits all read."""

from __future__ import annotations

import copy
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

from fastfusion.engine.program import Program
from fastfusion.engine.recipe import Meaning
from fastfusion.engine.runtime.compiler import JIT_DISABLED
from fastfusion.engine.runtime.tasks import address_of
from fastfusion.engine.stages.plan import SLACK
from fastfusion.errors import BadValue, Sample
from fastfusion.input_kinds import INPUT_KINDS, Input
from fastfusion.inputs.arrays import block_indices, copy_into, in_library, sample_step
from fastfusion.inputs.decoding import decode_rows, decoder, logarithms
from fastfusion.inputs.names import NameIndex
from fastfusion.inputs.routes import Trip, find_trip
from fastfusion.inputs.types import Fused, Name, Results

if TYPE_CHECKING:
    import pandas

BLOCK_VALUES = 2**20
_OF_TWO_COLUMNS: dict[Input, Meaning] = {"binary": "probabilities", "binary_logits": "logits"}
_OMIT = 'pass nan_policy="omit" to treat that member as absent there'


class Part(Protocol):
    """One member's values: an array, or anything that gives one for a slice of samples."""

    def __getitem__(self, index: tuple, /) -> np.ndarray: ...


def _row_table(data: np.ndarray | Sequence[Part], dtype: np.dtype) -> np.ndarray | None:
    """Addresses and steps for the fits' kernels, or None where the data must be converted first."""
    if not isinstance(data, np.ndarray):
        rows = [(address_of(part), sample_step(part, 1, dtype)) for part in data if isinstance(part, np.ndarray)]
        return None if len(rows) < len(data) or any(row[1] is None for row in rows) else np.array(rows, np.int64)
    step = sample_step(data, 2, dtype)
    if step is None:
        return None
    members, classes = data.shape[-2:]
    parts = 1 if data.strides[-2] == classes * dtype.itemsize else members
    return np.array([(address_of(data) + part * data.strides[-2], step) for part in range(parts)], np.int64)


class Source:
    """Profiles of shape (*leading, members, width): one such array, or one part for each member.

    The arrays are views of the caller's, with their steps and storage type. `dtype` is the working precision, and
    `width` is the number of classes, except for binary scores.
    """

    class_axis: int | None = None  # where the result's classes go, if not last
    temperatures: np.ndarray | None = None  # (L,), as `Formula` has them
    member_names: list[Name] | None = None
    class_names: list[Name] | None = None
    index: pandas.Index | None = None
    score_names: Sequence[list[Name]] = ()  # what binary members called their columns
    library = ""  # that of the caller's frames or tensors
    threads: int | None = None  # overrides a call's, for a chunk of a Dask array
    is_table = False  # whether the members are the columns of one frame
    is_judged = False  # whether it has been found plausible
    logits_mend = 'for logits pass input="logits" or use ff.convert.softmax'

    def __init__(
        self, data: np.ndarray | Sequence[Part], shape: tuple[int, ...], dtype: np.dtype, input: Input = "probabilities"
    ) -> None:
        self.data, self.dtype, self.input = data, dtype, input
        self.leading, (self.members, self.width) = shape[:-2], shape[-2:]
        self.kind = INPUT_KINDS[input]
        self.count, self.is_binary = math.prod(self.leading), self.kind.is_binary
        self.classes = 2 if self.is_binary else self.width
        self.meaning: Meaning = _OF_TWO_COLUMNS[input] if self.is_binary and self.width == 2 else input
        if not (self.members and self.width):
            raise ValueError(
                f"profiles need at least one member and one class, but there are {self.members} members and "
                f"{self.classes} classes; the shape should be (samples, members, classes)"
            )

    def wrap(self, supports: np.ndarray) -> Fused:
        """A result with the index and the columns of the caller's frames, if there were any."""
        if self.index is not None and supports.ndim == 1:
            return sys.modules["pandas"].Series(supports, index=self.index, copy=False)
        return supports

    def map(self, function: Callable[[Source], Results], per_class: bool = False) -> Fused:
        """The function's results, as tensors if the caller's were. See `LazySource.map`."""
        return in_library(function(self), self.library)

    def check_classes(self, classes: np.ndarray) -> None:
        """The positive class is the second, so no binary member's columns may say that it is the first."""
        if not self.score_names or len(classes) != 2:
            return
        index, (first, second) = NameIndex(classes.tolist()), classes.tolist()
        for names in self.score_names:
            # A lone column may be named after its member, or just numbered.
            is_unsure = len(names) == 1 and (str(names[0]).isdigit() or names[0] in (self.member_names or ()))
            if list(map(index.find, names)) in ([0], [1, 0]) and not is_unsure:
                raise ValueError(
                    f"a member's columns, {names}, give {first!r} as the positive class, but that is {second!r}, the "
                    f"second of the classes; put {second!r} last in each member, or fit with classes={[second, first]}"
                )

    def values(self) -> np.ndarray:
        """A copy (*leading, members, width) of all the values, unchecked."""
        return self.select((slice(None),) if self.leading else ())._copy()

    @property
    def is_stacked(self) -> bool:
        """Whether one array holds all the members."""
        return isinstance(self.data, np.ndarray)

    def _parts(self) -> Sequence[Part]:
        return [self.data] if isinstance(self.data, np.ndarray) else self.data

    def arrays(self) -> list[np.ndarray]:
        """The parts that are arrays."""
        return [part for part in self._parts() if isinstance(part, np.ndarray)]

    def views(self) -> list[np.ndarray]:
        """All of the caller's memory that it reads."""
        return [view for part in self._parts() for view in getattr(part, "views", [part]) if view is not None]

    def in_memory(self) -> list[np.ndarray] | None:
        """All its values, as `find_trip` takes them, unless some must be converted."""
        arrays = self.arrays()
        return arrays if len(arrays) == len(self._parts()) else None

    def holding(self, data: np.ndarray | Sequence[np.ndarray]) -> Source:
        """A source with the same meaning and names, for other samples."""
        shape = data.shape if isinstance(data, np.ndarray) else (*data[0].shape[:-1], self.members, self.width)
        other = Source(data, shape, self.dtype, self.input)
        other.member_names, other.class_names = self.member_names, self.class_names
        other.temperatures, other.is_judged = self.temperatures, self.is_judged
        return other

    def select(self, index: tuple) -> Source:
        """The samples at one of `block_indices`."""
        return self.holding(self.data[index] if isinstance(self.data, np.ndarray) else [p[index] for p in self.data])

    def take(self, rows: np.ndarray) -> Source:
        """A copy of the samples with these numbers, with their values as they were given."""
        samples = self if self.leading else self.select((None,))
        return self.holding(np.ascontiguousarray(samples.select(np.unravel_index(rows, samples.leading))._copy()))

    def tempered(self, temperatures: np.ndarray) -> Source:
        other = copy.copy(self)
        other.temperatures = temperatures * (1 if self.temperatures is None else self.temperatures)
        return other

    def _copy(self, is_planar: bool = False) -> np.ndarray:
        """(*leading, members, width), in the working precision. The parts must be arrays."""
        if is_planar:
            block = np.moveaxis(np.empty((self.members, self.width, *self.leading), self.dtype), (0, 1), (-2, -1))
        elif isinstance(self.data, np.ndarray):
            block = np.empty((*self.leading, self.members, self.width), self.dtype)
        else:
            block = np.moveaxis(np.empty((self.members, *self.leading, self.width), self.dtype), 0, -2)
        targets = [block] if isinstance(self.data, np.ndarray) else np.moveaxis(block, -2, 0)
        for target, array in zip(targets, self.arrays(), strict=True):
            copy_into(target, array)
        return block

    def _indices(self, most_values: int) -> Iterator[tuple]:
        most = max(most_values // (self.members * self.classes), 1)
        return block_indices(self.leading, most) if self.count else iter(())

    def trip(self, program: Program, out: np.ndarray) -> Trip | None:
        """How to fuse all of it in place into (*leading, results), if that can be done."""
        arrays = self.in_memory()
        return None if arrays is None else find_trip(program, arrays, out)

    def fuse_in_blocks(self, program: Program, out: np.ndarray, threads: int | None) -> bool:
        """For where there is no `trip`. Returns whether every value was good."""
        # Planar means that neighbouring samples lie closer together than a sample's classes do.
        is_planar = self.class_axis is not None or not isinstance(self._parts()[0], np.ndarray)
        for index in self._indices(BLOCK_VALUES):
            some, results = self.select(index), out[index]
            trip = some.trip(program, results)
            if trip is None:
                copied = [some._copy(is_planar)]
                trip = find_trip(program, copied, results)
            if trip is None:
                results = np.empty(results.shape, results.dtype)
                trip = find_trip(program, copied, results)
            if trip is None or not trip.run(threads):
                return False
            if results.base is None:
                out[index] = results
        return True

    def blocks(self, most_values: int = BLOCK_VALUES) -> Iterator[tuple[int, np.ndarray]]:
        """Each block's first sample, and a copy (samples, members, width) that is the caller's to change."""
        start = 0
        for index in self._indices(most_values):
            block = self.select(index)._copy().reshape(-1, self.members, self.width)
            yield start, block
            start += len(block)

    def _are_supports(self) -> bool:
        """Whether the values need no decoding."""
        return not self.kind.is_logits and self.width == self.classes and self.temperatures is None

    def pieces(self) -> Iterator[tuple[int, int, np.ndarray]]:
        """For the fits: the start, stop and table of runs of samples' supports. Nothing is copied without need."""
        are_supports = self._are_supports()
        table = _row_table(self.data, self.dtype) if are_supports else None
        if table is not None:
            yield 0, self.count, table
            return
        for start, block in self.blocks() if are_supports else self.checked_blocks(omit=True):
            table = _row_table(block, self.dtype)
            assert table is not None
            yield start, start + len(block), table

    def checked_values(self, omit: bool, most_values: int = BLOCK_VALUES) -> Iterator[tuple[int, np.ndarray]]:
        """`blocks` after `check`, and not decoded."""
        for start, block in self.blocks(most_values):
            self.check(start, block, omit)
            yield start, block

    def checked_blocks(
        self, omit: bool, most_values: int = BLOCK_VALUES, logs: bool = False
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Blocks (samples, members, classes) of the supports that a rule sees, with absent members' rows all NaN.

        With `logs`, their natural logarithms in float64, which from logits never underflow.
        """
        for start, block in self.checked_values(omit, most_values):
            yield start, logarithms(block, self.meaning, self.temperatures) if logs else self._decoded(block)

    def _decoded(self, block: np.ndarray) -> np.ndarray:
        if self._are_supports():
            return block
        if JIT_DISABLED:
            return np.exp(logarithms(block, self.meaning, self.temperatures)).astype(self.dtype)
        supports = np.empty((len(block), self.members, self.classes), self.dtype)
        if self.temperatures is None:
            decode_rows(decoder(self.meaning, self.classes, self.dtype), block, supports, 1)
        for i, heat in enumerate(() if self.temperatures is None else self.temperatures.tolist()):
            decode_rows(decoder(self.meaning, self.classes, self.dtype, heat), block[:, i], supports[:, i], 1)
        return supports

    def to_array(self, omit: bool, logs: bool = False) -> np.ndarray:
        """All of `checked_blocks`, contiguous."""
        whole = np.empty((self.count, self.members, self.classes), float if logs else self.dtype)
        for start, block in self.checked_blocks(omit, logs=logs):
            whole[start : start + len(block)] = block
        return whole

    def explain_bad_value(self, omit: bool) -> ValueError:
        """The error for the first value that a kernel refuses."""
        try:
            for start, block in self.blocks():
                self.check(start, block, omit)
        except BadValue as error:
            return error
        return ValueError("the profiles changed while they were being read; do not write to them during a call")

    def position(self, number: int) -> Sample:
        return tuple(map(int, np.unravel_index(number, self.leading))) if len(self.leading) > 1 else number

    def name_sample(self, number: int) -> str:
        label = "" if self.index is None else f" (index {self.index[number : number + 1].tolist()[0]!r})"
        return f"sample {self.position(number)}{label}"

    def name_member(self, number: int) -> str:
        return f"member {self.member_names[number]!r}" if self.member_names else f"member {number}"

    def check(self, start: int, block: np.ndarray, omit: bool) -> None:
        """Refuse or clip one of `blocks` as a kernel would, and make absent members' rows all NaN."""
        are_supports = not self.kind.is_logits
        if (block.min() >= 0 and block.max() <= 1) if are_supports else block.min() > -np.inf:
            return
        absent = np.isnan(block)
        if self.meaning == "logits":
            absent |= (block == -np.inf).all(axis=2, keepdims=True)
        bad = absent & (not omit)
        if are_supports:
            bad |= (block < self.dtype.type(-SLACK)) | (block > self.dtype.type(1 + SLACK))
        if bad.any():
            sample, member, column = map(int, np.unravel_index(bad.argmax(), bad.shape))
            raise self._bad_value(
                start + sample, member, column + self.classes - self.width, block[sample, member, column]
            )
        block[absent.any(axis=2)] = np.nan
        if are_supports:
            np.clip(block, 0, 1, out=block)

    def _bad_value(self, sample: int, member: int, column: int, value: np.floating) -> BadValue:
        mend = 'for margins pass input="binary_logits"' if self.is_binary else self.logits_mend
        problem = f"is {value!s}, but supports must lie in [0, 1]; {mend}, or divide percentages by 100"
        if value > 1 and all(view.dtype.kind in "iu" for view in self.views()):
            problem += ". If these whole numbers are class labels, make them one-hot: np.eye(classes)[labels]"
        if np.isnan(value):
            problem = f"is NaN; {_OMIT}"
        elif self.meaning == "logits":
            problem = f"is -inf, as is the rest of its row, so no class is possible; {_OMIT}"
        names = (
            self.name_sample(sample),
            self.name_member(member),
            f"class {repr(self.class_names[column]) if self.class_names else column}",
        )
        return BadValue(self.position(sample), member, column, problem, names)
