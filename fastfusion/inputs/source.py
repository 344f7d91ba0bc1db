"""Profiles in the one form that the rest of the package reads."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastfusion.engine.runtime.tasks import address_of
from fastfusion.engine.stages.plan import SLACK
from fastfusion.inputs.arrays import block_indices, copy_into, sample_step

BLOCK_VALUES = 2**20


def source_table(data: np.ndarray | Sequence[Any], dtype: np.dtype) -> np.ndarray | None:
    """The driver's table of addresses and steps, or None where the data must be converted first."""
    if not isinstance(data, np.ndarray):
        steps = [sample_step(part, 1, dtype) if isinstance(part, np.ndarray) else None for part in data]
        return None if None in steps else np.array([*zip(map(address_of, data), steps, strict=True)], np.int64)
    step = sample_step(data, 2, dtype)
    if step is None:
        return None
    members, classes = data.shape[-2:]
    parts = 1 if data.strides[-2] == classes * dtype.itemsize else members
    return np.array([(address_of(data) + part * data.strides[-2], step) for part in range(parts)], np.int64)


class Batch:
    """Profiles of shape (*leading, members, classes): one such array, or one part for each member.

    A part is an array (*leading, classes), or anything that gives one for a slice of samples.
    """

    def __init__(self, data: np.ndarray | list[Any], shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.data, self.dtype = data, dtype
        self.leading, (self.members, self.classes) = shape[:-2], shape[-2:]
        self.count = math.prod(self.leading)
        self.member_names: list[Any] | None = None
        self.class_names: list[Any] | None = None
        if not (self.members and self.classes):
            raise ValueError(
                f"profiles need at least one member and one class, but there are {self.members} members and "
                f"{self.classes} classes; the shape should be (samples, members, classes)"
            )

    def wrap(self, supports: np.ndarray) -> Any:
        """Supports in the kind of container that the profiles came in."""
        return supports

    def arrays(self) -> list[np.ndarray]:
        parts = [self.data] if isinstance(self.data, np.ndarray) else self.data
        return [part for part in parts if isinstance(part, np.ndarray)]

    def select(self, index: tuple) -> Batch:
        """The samples at one of `block_indices`."""
        if isinstance(self.data, np.ndarray):
            return Batch(self.data[index], self.data[index].shape, self.dtype)
        parts = [part[index] for part in self.data]
        return Batch(parts, (*parts[0].shape[:-1], self.members, self.classes), self.dtype)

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
        except ValueError as error:
            return error
        return ValueError("the profiles changed while they were being read; do not write to them during a call")

    def name_sample(self, number: int) -> str:
        position = tuple(map(int, np.unravel_index(number, self.leading))) if len(self.leading) > 1 else number
        return f"sample {position}"

    def _refuse_bad_values(self, start: int, block: np.ndarray, omit: bool) -> None:
        bad = (block < self.dtype.type(-SLACK)) | (block > self.dtype.type(1 + SLACK))
        if not omit:
            bad |= np.isnan(block)
        if not bad.any():
            return
        sample, member, column = map(int, np.unravel_index(bad.argmax(), bad.shape))
        value = block[sample, member, column]
        place = (
            f"{self.name_sample(start + sample)}, "
            f"member {repr(self.member_names[member]) if self.member_names else member}, "
            f"class {repr(self.class_names[column]) if self.class_names else column}"
        )
        if np.isnan(value):
            raise ValueError(f'{place} is NaN; pass nan_policy="omit" to treat that member as absent there')
        raise ValueError(
            f"{place} is {value!s}, but supports must lie in [0, 1]; convert logits or scores with "
            "ff.convert.softmax, or divide percentages by 100"
        )
