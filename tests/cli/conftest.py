import csv
import io
from typing import NamedTuple

import numpy as np
import pytest
from file_fixtures import _in_an_empty_folder, read, save, small_blocks  # noqa: F401

from fastfusion.cli import main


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
