"""The labelled sample that `fit` and `compare` hold in memory."""

from __future__ import annotations

from argparse import Namespace
from typing import NamedTuple

import numpy as np

from fastfusion.cli.checking import checked
from fastfusion.cli.console import Console
from fastfusion.cli.reading import Unstacked, by_name, class_labels, input_kind, members_of
from fastfusion.cli.sample_columns import GROUP, TIME, WEIGHT
from fastfusion.cli.sampling import PROFILES, Sample
from fastfusion.execution.formula import Parameters
from fastfusion.io import Reader
from fastfusion.io.spec import TRUTH

_SAMPLE_ROWS, _SAMPLE_VALUES = 100_000, 10_000_000
NO_ROWS = "There are no rows to learn from."


class Lesson(NamedTuple):
    profiles: list[np.ndarray] | dict[str, np.ndarray]
    y: np.ndarray
    keywords: Parameters  # the classes, weights and groups, as every fit takes them
    times: np.ndarray | None


def as_members(profiles: Unstacked, reader: Reader) -> list[np.ndarray] | dict[str, np.ndarray]:
    named = by_name(members := members_of(profiles, input_kind(reader)), reader)
    return named if isinstance(named, dict) else members


def reading_options(reader: Reader) -> Parameters:
    """How the library is to read what `as_members` gives."""
    flags = reader._plan.flags
    return {
        "input": input_kind(reader).name,
        "member_axis": 0,
        "nan_policy": flags.nan_policy,
        "sanity_check": flags.sanity_check,
    }


def read_lesson(reader: Reader, arguments: Namespace, console: Console) -> Lesson:
    classes = class_labels(reader)
    size = arguments.sample or max(min(_SAMPLE_ROWS, _SAMPLE_VALUES // (len(reader.members) * len(classes))), 1000)
    sample = Sample(size, len(classes))
    for batch in checked(console.follow(reader, "Reading"), reader):
        sample.add(batch)
    if not sample.rows_seen:
        raise ValueError(NO_ROWS)
    if sample.rows_seen > size:
        console.warn(
            f"This works in memory, so it takes a sample of {size:,} of the {sample.rows_seen:,} rows, in which rare "
            "classes are kept and weighted back. See --sample."
        )
    rows = sample.draw()
    y = classes[rows[TRUTH]] if rows[TRUTH].ndim == 1 else rows[TRUTH]
    keywords = {"classes": classes, "sample_weight": rows.get(WEIGHT), "groups": rows.get(GROUP)}
    return Lesson(as_members(rows[PROFILES], reader), y, keywords, rows.get(TIME))
