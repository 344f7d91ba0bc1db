"""Fixtures for the tests of files and of the commands."""

import csv
import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from fastfusion.cli import main
from fastfusion.io import Reader, reader


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def save():
    """Write texts as a.csv, b.csv, ... and return their names."""
    pytest.importorskip("pyarrow")

    def write(*texts):
        names = [f"{letter}.csv" for letter in "abcdefgh"[: len(texts)]]
        for name, text in zip(names, texts, strict=True):
            Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return names

    return write


@pytest.fixture
def read():
    """The reader of some files, and all their samples."""

    def read_all(files, **options):
        with Reader(files, **options) as opened:
            return opened, opened.read()

    return read_all


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a file of a thousand rows span many blocks and batches."""
    monkeypatch.setattr(reader, "_LARGEST_BLOCK", 1024)
    monkeypatch.setattr(reader, "_SMALLEST_BLOCK", 1024)


@pytest.fixture(params=["python", "polars"])
def either_parser(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr("fastfusion.io.tables.parsing._MOST_COLUMNS_FOR_POLARS", 0)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.reader(io.StringIO(self.out, newline="")))

    def numbers(self, columns=slice(None)):
        return np.array([row[columns] for row in self.rows[1:]], float)


@pytest.fixture
def command(capsys):
    """Run a command line in this process."""

    def run(*words):
        status = main([str(word) for word in words])
        return Outcome(status, *capsys.readouterr())

    return run
