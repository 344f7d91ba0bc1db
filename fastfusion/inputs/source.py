"""One description of any input, which rules, scorers and fits all read."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from fastfusion.engine.runtime.tasks import address_of
from fastfusion.engine.stages.plan import SLACK
from fastfusion.errors import BadValue, Sample
from fastfusion.inputs.arrays import block_indices, copy_into, sample_step
from fastfusion.inputs.types import Fused, Input, Name

BLOCK_VALUES = 2**20


class Part(Protocol):
    """One member's values: an array, or anything that gives one for a slice of samples."""

    def __getitem__(self, index: tuple, /) -> np.ndarray: ...


def source_table(data: np.ndarray | Sequence[Part], dtype: np.dtype) -> np.ndarray | None:
    """The driver's table of addresses and steps, or None where the data must be converted first."""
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
    """Profiles of shape (*leading, members, classes): one such array, or one part for each member."""

    input: Input = "probabilities"  # what the values mean
    class_axis: int | None = None  # where the result's classes go
    temperatures: np.ndarray | None = None
    logits_mend = "convert logits or scores with ff.convert.softmax"

    def __init__(self, data: np.ndarray | Sequence[Part], shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.data, self.dtype = data, dtype
        self.leading, (self.members, self.classes) = shape[:-2], shape[-2:]
        self.count = math.prod(self.leading)
        self.member_names: list[Name] | None = None
        self.class_names: list[Name] | None = None
        if not (self.members and self.classes):
            raise ValueError(
                f"profiles need at least one member and one class, but there are {self.members} members and "
                f"{self.classes} classes; the shape should be (samples, members, classes)"
            )

    def wrap(self, supports: np.ndarray) -> Fused:
        """Supports in the kind of container that the profiles came in."""
        return supports

    def arrays(self) -> list[np.ndarray]:
        parts = [self.data] if isinstance(self.data, np.ndarray) else self.data
        return [part for part in parts if isinstance(part, np.ndarray)]

    def select(self, index: tuple) -> Source:
        """The samples at one of `block_indices`."""
        if isinstance(self.data, np.ndarray):
            return Source(self.data[index], self.data[index].shape, self.dtype)
        parts = [part[index] for part in self.data]
        return Source(parts, (*parts[0].shape[:-1], self.members, self.classes), self.dtype)

    def blocks(self, most_values: int = BLOCK_VALUES) -> Iterator[tuple[int, np.ndarray]]:
        """Each block's first sample, and a copy (samples, members, classes) that is the caller's to change."""
        if not self.count:
            return
        start = 0
        for index, shape in block_indices(self.leading, max(most_values // (self.members * self.classes), 1)):
            if isinstance(self.data, np.ndarray):
                block = np.empty((*shape, self.members, self.classes), self.dtype)
                copy_into(block, self.data[index])
                block = block.reshape(-1, self.members, self.classes)
            else:
                block = np.empty((self.members, *shape, self.classes), self.dtype)
                for target, part in zip(block, self.data, strict=True):
                    copy_into(target, part[index])
                block = block.reshape(self.members, -1, self.classes).swapaxes(0, 1)
            yield start, block
            start += len(block)

    def pieces(self) -> Iterator[tuple[int, int, np.ndarray]]:
        """The start, the stop and the source table of runs of samples. Nothing is copied without need."""
        table = source_table(self.data, self.dtype)
        if table is not None:
            yield 0, self.count, table
            return
        for start, block in self.blocks():
            table = source_table(block, self.dtype)
            assert table is not None
            yield start, start + len(block), table

    def checked_blocks(self, omit: bool, most_values: int = BLOCK_VALUES) -> Iterator[tuple[int, np.ndarray]]:
        """`blocks`, refused or clipped as a kernel would, with absent members' rows all NaN."""
        for start, block in self.blocks(most_values):
            if not (block.min() >= 0 and block.max() <= 1):
                self._refuse_bad_values(start, block, omit)
                block[np.isnan(block).any(axis=2)] = np.nan
                np.clip(block, 0, 1, out=block)
            yield start, block

    def to_array(self, omit: bool) -> np.ndarray:
        """A checked, contiguous copy of everything."""
        whole = np.empty((self.count, self.members, self.classes), self.dtype)
        for start, block in self.checked_blocks(omit):
            whole[start : start + len(block)] = block
        return whole

    def explain_bad_value(self, omit: bool) -> ValueError:
        """The error for the first value that a kernel refuses."""
        try:
            for _ in self.checked_blocks(omit):
                pass
        except BadValue as error:
            return error
        return ValueError("the profiles changed while they were being read; do not write to them during a call")

    def position(self, number: int) -> Sample:
        return tuple(map(int, np.unravel_index(number, self.leading))) if len(self.leading) > 1 else number

    def name_sample(self, number: int) -> str:
        return f"sample {self.position(number)}"

    def _refuse_bad_values(self, start: int, block: np.ndarray, omit: bool) -> None:
        bad = (block < self.dtype.type(-SLACK)) | (block > self.dtype.type(1 + SLACK))
        if not omit:
            bad |= np.isnan(block)
        if not bad.any():
            return
        sample, member, column = map(int, np.unravel_index(bad.argmax(), bad.shape))
        value = block[sample, member, column]
        names = (
            self.name_sample(start + sample),
            f"member {repr(self.member_names[member]) if self.member_names else member}",
            f"class {repr(self.class_names[column]) if self.class_names else column}",
        )
        problem = f"is {value!s}, but supports must lie in [0, 1]; {self.logits_mend}, or divide percentages by 100"
        if np.isnan(value):
            problem = 'is NaN; pass nan_policy="omit" to treat that member as absent there'
        raise BadValue(self.position(start + sample), member, column, problem, names)
