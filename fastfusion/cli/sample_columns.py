"""The columns that --groups, --weights and --time name."""

from __future__ import annotations

import itertools
from argparse import Namespace
from collections import defaultdict

import numpy as np

from fastfusion.io.cells import NO_LABEL, key
from fastfusion.io.columns import Column, as_labels, as_text, as_times, numbers_in
from fastfusion.io.spec import SampleColumn

GROUP, WEIGHT, TIME = "group", "weight", "time"


def sample_columns(arguments: Namespace) -> dict[str, SampleColumn]:
    numbers = defaultdict[str, int](itertools.count().__next__)  # Only whether two groups are the same matters.

    def groups(column: Column) -> np.ndarray:
        codes, labels = as_labels(column)
        return np.array([np.nan if name in NO_LABEL else numbers[name] for name in map(key, labels)], float)[codes]

    given = vars(arguments)
    columns = {
        GROUP: SampleColumn("--groups", given.get("groups", ""), groups, "a name or a number for every row"),
        WEIGHT: SampleColumn("--weights", given.get("weights", ""), _weights, "numbers of at least 0"),
        TIME: SampleColumn("--time", given.get("time", ""), _times, "numbers, or dates such as 2024-01-31 12:00"),
    }
    return {kind: column for kind, column in columns.items() if column.name}


def _weights(column: Column) -> np.ndarray:
    values = numbers_in(column)
    return np.where(np.isfinite(values) & (values >= 0), values, np.nan)


def _times(column: Column) -> np.ndarray:
    times = None if isinstance(column, np.ndarray) and column.dtype.kind != "U" else as_times(as_text(column))
    return numbers_in(column if times is None else times.cast("int64"))
