"""The parsing engine, which is an extra and is imported only when a file needs it."""

from __future__ import annotations

from typing import Any

import numpy as np


def require_arrow(task: str) -> None:
    """Stop, naming the extra, unless PyArrow is installed."""
    try:
        import pyarrow  # noqa: F401
    except ImportError as error:
        raise ImportError(
            f'{task} needs PyArrow, which the "cli" extra installs: run pip install ".[cli]" in '
            "fastfusion's folder, or pip install pyarrow. Only .npy files work without it."
        ) from error


# PyArrow's own conversions from and to NumPy import pandas wherever it is installed, which takes
# longer than fusing a small file. Arrays of plain numbers can share their buffers instead.


def to_arrow(values: np.ndarray) -> Any:
    """A 1-D array of numbers as an Arrow array."""
    import pyarrow as pa

    values = np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def to_numpy(array: Any, fill: float = np.nan) -> np.ndarray:
    """An Arrow array of numbers as a NumPy array, with `fill` for its nulls."""
    import pyarrow as pa

    array = contiguous(array)
    kind = "f" if pa.types.is_floating(array.type) else "i" if pa.types.is_signed_integer(array.type) else "u"
    dtype = np.dtype(f"{kind}{array.type.bit_width // 8}")
    if len(array) == 0:
        return np.empty(0, dtype)
    values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    return np.where(to_mask(array.is_null()), dtype.type(fill), values) if array.null_count else values


def to_mask(array: Any) -> np.ndarray:
    """An Arrow array of booleans as a NumPy array, with False for its nulls."""
    return to_numpy(array.cast("uint8"), 0).view(bool)


def contiguous(array: Any) -> Any:
    """An Arrow array in one piece."""
    if not hasattr(array, "chunks"):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def text_to_arrow(texts: list[str]) -> Any:
    """Python strings as an Arrow array."""
    import pyarrow as pa

    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)
