"""NumPy's .npy and .npz files, which need no extra and are never unpickled."""

import math
from collections.abc import Generator, Mapping
from tokenize import TokenError

import numpy as np

from fastfusion.errors import listed
from fastfusion.io.cells import key, name_suggests
from fastfusion.io.columns import cells_of, numbers_in
from fastfusion.io.spec import FileSpec, Flags, Head, Rows, Table, head_rows

_LARGEST_ROW = 1 << 27
_CLASS_LISTS = ("classes", "classes_", "class_names")


class _Array:
    """One stored array. It is mapped anew for each run of rows, so that those before take no memory."""

    def __init__(self, location: str, name: str, class_axis: int | None) -> None:
        self._location, self._class_axis = location, class_axis
        try:
            whole = self._mapped()
        except (ValueError, SyntaxError, TokenError, EOFError) as error:
            if "Python objects" in str(error):
                raise ValueError(f"{name} holds objects, not plain numbers or text. See .astype(str).") from None
            kind = "has no such --class-axis" if isinstance(error, IndexError) else "is a damaged .npy, or cut short"
            raise ValueError(f"{name} {kind}: {error}") from None
        self.volume = whole.shape if class_axis is not None and whole.ndim > 1 else None
        shape = (math.prod(whole.shape[:-1]), whole.shape[-1]) if self.volume else whole.shape
        self.shape, self.dtype = shape[:1] if shape[1:] == (1,) else shape, whole.dtype
        self.score_bytes = 4 if self.dtype.kind == "f" and self.dtype.itemsize <= 4 else 8
        if self.dtype.kind not in "fiubUS":
            raise ValueError(f"{name} holds {self.dtype}, not plain numbers or text. See .astype(float).")
        if len(shape) > 3 or 0 in shape[1:]:
            mend = "For an image or a volume, say where its classes are with --class-axis."
            raise ValueError(f"{name} has the shape {shape}, and not (n,), (n, c) or (n, L, c). {mend}")
        if math.prod(shape[1:]) * self.dtype.itemsize > _LARGEST_ROW:
            raise ValueError(f"{name} has the shape {shape}. The limit for one sample is 128 MB.")

    def _mapped(self) -> np.ndarray:
        """With any class axis last. A volume of integers is a mask of labels, and has none."""
        whole = np.asarray(np.load(self._location, mmap_mode="r"))
        if self._class_axis is None or whole.ndim < 2:
            return whole
        return np.moveaxis(whole, self._class_axis, -1) if whole.dtype.kind == "f" else whole[..., None]

    def rows(self, start: int, count: int) -> np.ndarray:
        stop = min(start + count, self.shape[0])
        rows = np.unravel_index(np.arange(start, stop), self.volume[:-1]) if self.volume else slice(start, stop)
        return self._mapped()[rows].reshape(stop - start, *self.shape[1:])


class NpyTable(Table):
    def __init__(self, path: str, location: str, flags: Flags) -> None:
        array = self._array = _Array(location, path, flags.class_axis)
        if not array.shape:
            raise ValueError(f"{path} holds one value, and not one for each sample.")
        self.path, self.score_bytes, self.members = path, array.score_bytes, array.shape[1:-1]
        self.length, self.volume = array.shape[0], array.volume
        head = array.rows(0, head_rows(math.prod(array.shape[1:])))
        table = head[:, None] if head.ndim == 1 else head[:, 0] if self.members else head
        is_text = np.full(table.shape[1], array.dtype.kind in "US")
        values = np.full(table.shape, np.nan) if is_text.any() else table.astype(float)
        self.head = Head(values, is_text, lambda column: cells_of(table[:, column]))

    def blocks(self, spec: FileSpec, block_rows: int = 1 << 14) -> Generator[Rows, None, None]:
        for start in range(0, self._array.shape[0], block_rows):
            chunk = self._array.rows(start, block_rows)
            table = chunk[:, None] if chunk.ndim == 1 else chunk
            scores = table if len(spec.scores) == self.width else table[..., list(spec.scores)]
            yield Rows(np.array(scores, f"f{self.score_bytes}", order="C"), {j: table[:, j] for j in spec.others})


class NpzTable(Table):
    """Each array with a row for each sample is a column. One called `classes` names the scores."""

    def __init__(self, path: str, locations: Mapping[str, str], flags: Flags) -> None:
        self.path, arrays = path, {}
        ignored = [name for name in locations if key(name) in map(key, flags.ignore)]
        for name in (name for name in locations if name not in ignored):
            try:
                if (array := _Array(locations[name], f"{path}: {name!r}", flags.class_axis)).shape:
                    arrays[name] = array
            except ValueError as error:
                if not flags.scores or name_suggests(name) or key(name) in (*_CLASS_LISTS, *map(key, flags.scores)):
                    flags.refuse(f"{error} To do without it, pass --ignore {name!r}.")
        if classes := next((name for name in arrays if key(name) in _CLASS_LISTS and len(arrays[name].shape) == 1), ""):
            self.vector_names = cells_of(arrays[classes].rows(0, arrays.pop(classes).shape[0]))
        wanted = [array for name, array in arrays.items() if key(name) in map(key, flags.scores)]
        likely = wanted or [array for array in arrays.values() if array.dtype.kind == "f"] or list(arrays.values())
        if len({array.shape[0] for array in likely}) != 1:
            raise ValueError(f"Which array of {path} holds the scores? Pass --scores. It has {listed([*locations])}.")
        self.length, self.score_bytes, self.volume = likely[0].shape[0], likely[0].score_bytes, likely[0].volume
        self.names = [name for name in arrays if arrays[name].shape[0] == self.length]
        self._arrays, self.names = [arrays[name] for name in self.names], self.names + ignored
        rows = min(self.length, head_rows(max(math.prod(array.shape[1:]) for array in self._arrays)))
        heads = [array.rows(0, rows) for array in self._arrays] + [np.full(rows, "")] * len(ignored)
        firsts = [head.reshape(rows, math.prod(head.shape[1:]))[:, 0] for head in heads]
        is_text = np.array([head.dtype.kind in "US" for head in heads])
        vectors = {j: head.astype(float) for j, head in enumerate(heads) if head.ndim > 1 and not is_text[j]}
        self.head = Head(np.column_stack([*map(numbers_in, firsts)]), is_text, lambda j: cells_of(firsts[j]), vectors)

    def blocks(self, spec: FileSpec, block_rows: int = 1 << 14) -> Generator[Rows, None, None]:
        size = max((self._arrays[j].score_bytes for j in spec.scores), default=8)
        for start in range(0, self._arrays[0].shape[0], block_rows):
            scores = [self._arrays[j].rows(start, block_rows) for j in spec.scores]
            others = {j: self._arrays[j].rows(start, block_rows) for j in spec.others}
            stacked = np.column_stack(scores) if scores else np.empty((len(others[spec.others[0]]), 0))
            yield Rows(np.ascontiguousarray(stacked, f"f{size}"), dict(others.items()))
