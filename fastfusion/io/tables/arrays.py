"""NumPy's .npy and .npz files, which need no extra and are never unpickled."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from fastfusion.errors import warn
from fastfusion.io.cells import key, listed
from fastfusion.io.columns import cells_of, numbers_in
from fastfusion.io.spec import Dialect, FileSpec, Flags, Head, Pace, Rows, Table, head_rows
from fastfusion.io.tables.streams import ByteStream, Origin

_LARGEST_ROW = 1 << 27
_CLASS_LISTS = ("classes", "classes_", "class_names")


class _Array:
    """One stored array, read some rows at a time."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream, self._used = stream, False
        self.shape, self._fortran, self.dtype = self._read_header()
        self.is_plain = self.dtype.kind in "fiubUS"
        self.is_table = 1 <= len(self.shape) <= 3 and min(self.shape[1:], default=1) >= 1 and self.shape[0] >= 0
        self.score_bytes = 4 if self.dtype.kind == "f" and self.dtype.itemsize <= 4 else 8
        self.shape = self.shape[:1] if self.shape[1:] == (1,) else self.shape
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize

    def _read_header(self) -> tuple[tuple[int, ...], bool, np.dtype]:
        try:
            major, _ = npy.read_magic(self._stream)
            return (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(self._stream)
        except (ValueError, SyntaxError, TokenError) as error:
            raise ValueError(f"{self._stream.path} is a damaged .npy file: {error}") from None

    def _read(self, rows: int) -> bytes:
        size, stream = rows * self._row_bytes, self._stream
        if self._row_bytes > _LARGEST_ROW:
            raise ValueError(f"{stream.path} has shape {self.shape}. The limit for one sample is 128 MB.")
        is_too_small = stream.plain and self.shape[0] * self._row_bytes > (stream.size or 0)
        if is_too_small or len(data := stream.read(size)) < size:
            raise ValueError(f"{stream.path} is cut short: it does not hold the {self.shape} array that it declares.")
        return data

    def head(self, rows: int) -> np.ndarray:
        rows = min(rows, self.shape[0])
        if self._fortran and self._stream.plain and self._read(rows):
            self._whole = np.load(self._stream.origin.location, mmap_mode="r").reshape(self.shape)
        elif self._fortran:  # Its rows are not stored one after another.
            self._whole = np.frombuffer(self._read(self.shape[0]), self.dtype).reshape(self.shape, order="F")
        else:
            self._stream.put_back(data := self._read(rows))
            return np.frombuffer(data, self.dtype).reshape(rows, *self.shape[1:])
        return self._whole[:rows]

    def chunks(self, step: int) -> Iterator[np.ndarray]:
        if self._used and not self._fortran:
            self._stream.rewind()
            self._read_header()
        self._used = True
        for start in range(0, self.shape[0], step):
            rows = min(step, self.shape[0] - start)
            if self._fortran:
                yield self._whole[start : start + rows]
            else:
                yield np.frombuffer(self._read(rows), self.dtype).reshape(rows, *self.shape[1:])


class NpyTable(Table):
    dialect = Dialect(".npy", header=False)

    def __init__(self, stream: ByteStream) -> None:
        self.path, self.regular = stream.path, stream.regular
        self._array = array = _Array(stream)
        if not array.is_plain:
            raise ValueError(f"{self.path} holds {array.dtype}, not plain numbers or text. See .astype(float).")
        if not array.is_table:
            raise ValueError(f"{self.path} has shape {array.shape}. Expected (n,), (n, c) or (n, L, c).")
        self.score_bytes, self.members, self.length = array.score_bytes, array.shape[1:-1], array.shape[0]
        head = array.head(head_rows(math.prod(array.shape[1:])))
        table = head[:, None] if head.ndim == 1 else head[:, 0] if self.members else head
        is_text = np.full(table.shape[1], array.dtype.kind in "US")
        values = np.full(table.shape, np.nan) if is_text.any() else table.astype(float)
        self.head = Head(values, is_text, lambda column: cells_of(table[:, column]))

    def blocks(self, spec: FileSpec, pace: Pace) -> Generator[Rows, None, None]:
        for chunk in self._array.chunks(pace.rows):
            table = chunk[:, None] if chunk.ndim == 1 else chunk
            scores = table if len(spec.scores) == self.width else table[..., list(spec.scores)]
            yield Rows(np.ascontiguousarray(scores, f"f{self.score_bytes}"), {j: table[:, j] for j in spec.others})


class NpzTable(Table):
    """Each array with a row for each sample is a column. One called `classes` names the scores."""

    dialect = Dialect(".npz")

    def __init__(self, origin: Origin, entries: Sequence[str], flags: Flags, files: ExitStack) -> None:
        self.path, arrays = origin.path, {}
        for entry in entries:
            name, array = entry[:-4], _Array(files.enter_context(ByteStream(replace(origin, entry=entry))))
            if array.is_plain and array.is_table:
                arrays[name] = array
            elif array.shape and not flags.scores:
                warn(f"{self.path}: {name!r} is left out, since it is not an array of plain numbers or text.")
        if classes := next((name for name in arrays if key(name) in _CLASS_LISTS and len(arrays[name].shape) == 1), ""):
            self.vector_names = cells_of(arrays[classes].head(arrays.pop(classes).shape[0]))
        wanted = [name for name in arrays if key(name) in map(key, flags.scores)]
        kept = [name for name in arrays if key(name) not in map(key, flags.ignore)]
        candidates = wanted or [name for name in kept if arrays[name].dtype.kind == "f"] or kept
        if len({arrays[name].shape[0] for name in candidates}) != 1:
            raise ValueError(f"Which array of {self.path} holds the scores? Pass --scores. It has {listed([*arrays])}.")
        self.length = length = arrays[candidates[0]].shape[0]
        self.names = [name for name in arrays if arrays[name].shape[0] == length or name not in kept]
        self._arrays = [arrays[name] for name in self.names]
        self.score_bytes = arrays[candidates[0]].score_bytes
        rows = min(length, head_rows(max(math.prod(array.shape[1:]) for array in self._arrays)))
        heads = [own.head(rows) if own.shape[0] == length else np.full(rows, "") for own in self._arrays]
        firsts = [head.reshape(rows, math.prod(head.shape[1:]))[:, 0] for head in heads]
        is_text = np.array([head.dtype.kind in "US" for head in heads])
        vectors = {j: head.astype(float) for j, head in enumerate(heads) if head.ndim > 1 and not is_text[j]}
        self.head = Head(np.column_stack([*map(numbers_in, firsts)]), is_text, lambda j: cells_of(firsts[j]), vectors)

    def blocks(self, spec: FileSpec, pace: Pace) -> Generator[Rows, None, None]:
        used, size = [*spec.scores, *spec.others], max((self._arrays[j].score_bytes for j in spec.scores), default=8)
        for chunks in zip(*(self._arrays[j].chunks(pace.rows) for j in used), strict=True):
            found = dict(zip(used, chunks, strict=True))
            scores = np.column_stack([found[j] for j in spec.scores]) if spec.scores else np.empty((len(chunks[0]), 0))
            yield Rows(np.ascontiguousarray(scores, f"f{size}"), {j: found[j] for j in spec.others})
