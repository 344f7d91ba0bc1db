"""NumPy's .npy files, which need no extra."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from fastfusion.errors import warn
from fastfusion.inputs.forms import MANY_MEMBERS
from fastfusion.io.extras import require_arrow, text_to_arrow
from fastfusion.io.source import Pace, Piece, Roles, Sample, Source, sample_rows
from fastfusion.io.streams import ByteStream


class NpySource(Source):
    def __init__(self, stream: ByteStream) -> None:
        self.path, self.regular = stream.path, stream.regular
        self._stream, self._used = stream, False
        self._shape, self._fortran, self._dtype = self._read_header()
        if self._dtype.kind not in "fiubUS":
            raise ValueError(
                f"{self.path} holds values of type {self._dtype}, not plain numbers or text. "
                "Convert the array with .astype(float) or .astype(str), and save it again."
            )
        if not 1 <= len(self._shape) <= 3 or min(self._shape[1:], default=1) < 1 or self._shape[0] < 0:
            raise ValueError(f"{self.path} has shape {self._shape}. Expected (n,), (n, c) or (n, L, c).")
        if self._fortran and (stream.packed or not stream.regular):
            raise ValueError(f"{self.path} is in Fortran order, which needs a plain file. Unpack it first.")
        self._row_shape = self._shape[1:] or (1,)
        self._row_bytes = math.prod(self._row_shape) * self._dtype.itemsize
        if stream.size is not None and not stream.packed and stream.size < self._shape[0] * self._row_bytes:
            raise self._cut_short()
        self.score_bytes = 4 if self._dtype.kind == "f" and self._dtype.itemsize <= 4 else 8
        self.members = self._shape[1] if len(self._shape) == 3 else 1
        self.stacked = len(self._shape) == 3
        if self.members > MANY_MEMBERS and self.members > self._shape[0]:
            warn(
                f"{self.path} reads as {self._shape[0]} samples from {self.members} members. If the members are "
                "on its first axis, save array.swapaxes(0, 1) in its place."
            )
        head = next(self._arrays(sample_rows(self._row_shape[-1])), np.empty((0, *self._row_shape), self._dtype))
        stream.put_back(head.tobytes())
        table = head[:, 0] if self.stacked else head
        is_text = self._dtype.kind in "US"
        values = np.full(table.shape, np.nan) if is_text else table.astype(float)
        self.sample = Sample(values, np.full(table.shape[1], is_text), lambda column: _texts(table[:, column]))

    def _read_header(self) -> tuple[tuple[int, ...], bool, np.dtype]:
        try:
            major, _ = npy.read_magic(self._stream)
            read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
            return read(self._stream)
        except (ValueError, SyntaxError, TokenError) as error:
            raise ValueError(f"{self.path} is a damaged .npy file: {error}") from None

    def _cut_short(self) -> ValueError:
        return ValueError(f"{self.path} is cut short: it does not hold the {self._shape} array that it declares.")

    def _arrays(self, step: int) -> Iterator[np.ndarray]:
        total = self._shape[0]
        try:
            mapped = np.load(self.path, mmap_mode="r") if self._fortran and total else None
        except ValueError:
            raise self._cut_short() from None
        for start in range(0, total, step):
            rows = min(step, total - start)
            if mapped is not None:
                yield np.array(mapped[start : start + rows], order="C").reshape(rows, *self._row_shape)
                continue
            data = self._stream.read(rows * self._row_bytes)
            if len(data) < rows * self._row_bytes:
                raise self._cut_short()
            yield np.frombuffer(data, self._dtype).reshape(rows, *self._row_shape)

    def count_rows(self) -> int:
        return self._shape[0]

    def close(self) -> None:
        self._stream.close()

    def pieces(self, roles: Roles, pace: Pace) -> Generator[Piece, None, None]:
        if self._used:
            self._stream.close()
            self._stream = ByteStream(self.path)
            self._read_header()
        self._used = True
        for array in self._arrays(pace.rows):
            scores = array if roles.scores == list(range(self.width)) else array[..., roles.scores]
            piece = Piece(np.ascontiguousarray(scores, f"f{self.score_bytes}"))
            if roles.id is not None:
                require_arrow(f"Matching the ids in {self.path}")
                piece.ids = text_to_arrow(_texts(array[:, roles.id]))
            if roles.truth is not None:
                values, piece.labels = np.unique(array[:, roles.truth], return_inverse=True)
                piece.label_texts = _texts(values)
            if len(piece):
                yield piece


def _texts(values: np.ndarray) -> list[str]:
    if values.dtype.kind == "f":
        return [str(int(value) if value.is_integer() else value) for value in values.astype(float).tolist()]
    return [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values.tolist()]
