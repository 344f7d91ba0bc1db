"""The contents of small files in each format."""

import io
import json
from pathlib import Path

import numpy as np
import pytest

pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")


def text(header, rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in [header.split(","), *rows])


def saved(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def parquet(**columns):
    return saved(lambda file: pq.write_table(pa.table(columns), file))


def npz(**arrays):
    return saved(lambda file: np.savez(file, **arrays))


def json_lines(**columns):
    return "".join(
        json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in zip(*columns.values(), strict=True)
    )


def dense(*values):
    """One of Spark's vectors."""
    return {"type": 1, "size": None, "indices": None, "values": list(values)}


def sparse(size, values):
    return {"type": 0, "size": size, "indices": list(values), "values": list(values.values())}


def write(path, content):
    """A dict is a folder."""
    if isinstance(content, dict):
        Path(path).mkdir()
        for name, part in content.items():
            write(Path(path, name), part)
    else:
        Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def write_all(*contents):
    return [write(name, content) for name, content in zip("abcdefgh", contents, strict=False)]
