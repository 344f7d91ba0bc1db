"""Run the library's checks on rows from all over the files, since their start may hold a single class."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterable

import numpy as np

from fastfusion.cli.reading import Unstacked, by_name, class_labels, input_kind, members_of
from fastfusion.cli.sampling import PROFILES, Sample
from fastfusion.errors import ImplausibleInput, listed, warn
from fastfusion.fitting.label_check import check_order, label_evidence
from fastfusion.inputs.forms import Form, read_profiles
from fastfusion.inputs.plausibility import refuse_implausible
from fastfusion.io import Batch, Reader
from fastfusion.io.cells import bare_keys
from fastfusion.io.inference.classes import class_in
from fastfusion.io.spec import TRUTH
from fastfusion.io.stream import from_logits
from fastfusion.selection.agreement import refuse_misaligned

_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES = 4096, 64, 1 << 20


def checked(batches: Iterable[Batch], reader: Reader) -> Generator[Batch, None, None]:
    """Pass the batches on. The last is held back until all have passed, unless someone is waiting on a pipe for it."""
    plan, classes = reader._plan, len(reader.classes)
    held: list[Batch] = []
    if not plan.flags.sanity_check:
        yield from batches
        return
    sample = Sample(max(min(_MOST_ROWS, _MOST_VALUES // (len(reader.members) * classes)), _FEWEST_ROWS), classes)
    for batch in batches:
        if not sample.rows_seen:
            _check_axes_and_scale(batch._unstacked, reader)
        sample.add(batch)
        yield from held
        held = [batch]
        if any(spec.table.is_live for spec in plan.specs):
            yield held.pop()
    if sample.rows_seen:
        rows = sample.draw()
        _check_axes_and_scale(rows[PROFILES], reader)
        profiles = from_logits(rows[PROFILES], plan.flags.multilabel) if plan.gives_logits else rows[PROFILES]
        _check_members(profiles, reader)
        if TRUTH in rows and rows[TRUTH].ndim == 1:
            _check_labels(profiles, rows[TRUTH], reader)
    yield from held


def _check_axes_and_scale(profiles: Unstacked, reader: Reader) -> None:
    """The library sees the files as they are: one array with its axes in doubt, or each member's single scores."""
    kind, is_stacked = input_kind(reader), len(reader._plan.specs[0].shape) > 1
    given = profiles if is_stacked and not kind.is_binary else by_name(members_of(profiles, kind), reader)
    form = Form(kind.name, member_axis=None if isinstance(given, np.ndarray) else 0, omit=True)
    refuse_implausible(read_profiles(given, form), form)


def _check_members(profiles: np.ndarray, reader: Reader) -> None:
    members = [spec for spec in reader._plan.specs if spec.places is not None]
    is_stated = reader._plan.classes.named and all(spec.shape[-1] > 1 and spec.table.names for spec in members)
    if len(reader.classes) == 2 and not (is_stated or members[0].votes or reader._plan.flags.multilabel):
        words = {class_in(spec.table.name(j)) for spec in members for j in spec.scores}
        if opposed := _opposed(profiles[:, :, 1], named_in_two_ways=len(words) == 2 and "" not in words):
            raise ImplausibleInput(
                f"The scores of {listed([reader.members[k] for k in opposed])} run against those of "
                f"{reader.members[0]!r}, so they may be for opposite classes. Name each after its class, as in p_cat, "
                "and pass --positive."
            )
    try:
        refuse_misaligned(by_name(profiles, reader), "save the files with ids, or with their rows in one order")
    except ImplausibleInput as refusal:
        if not all(spec.has_ids for spec in members):
            raise
        warn(f"The rows are matched by id, and yet {str(refusal).rpartition(';')[0]}.")


def _opposed(scores: np.ndarray, named_in_two_ways: bool) -> list[int]:
    """The members whose scores fall as the first one's rise, far beyond chance.

    Under two names, such as p_cat and p_dog, it is enough that they lie closer to the first one's when turned round.
    """
    found = []
    for member in range(1, scores.shape[1]):
        first, other = pair = scores[~np.isnan(scores[:, 0] + scores[:, member])][:, [0, member]].T
        varies = len(first) > 1 and pair.std(axis=1).min() > 1e-6
        falls = varies and np.corrcoef(pair)[0, 1] < min(-0.3, -4 / np.sqrt(len(first)))
        if falls or (named_in_two_ways and 2 * np.abs(first + other - 1).sum() < np.abs(first - other).sum()):
            found.append(member)
    return found


def _check_labels(profiles: np.ndarray, columns: np.ndarray, reader: Reader) -> None:
    """Names in a header, and --positive, are believed. Sorted labels and column positions are only a guess."""
    classes, is_single = reader._plan.classes, input_kind(reader).is_binary
    is_guess = not classes.named or "0" in classes.truth or all(map(str.isdigit, bare_keys(classes.names)))
    if not is_guess or (is_single and reader._plan.flags.positive is not None):
        return
    source = read_profiles(profiles, Form(member_axis=1, omit=True, sanity_check=False))
    try:
        check_order(label_evidence(source, columns, np.ones(len(columns))), class_labels(reader))
    except ImplausibleInput as refusal:
        order = re.search(r"classes=(\[.*?\])", str(refusal))
        mend = f"The order {order and order[1]} fits. Name the score columns so, and give the labels as those names."
        if is_single:
            mend = f"The score seems to be for {reader.classes[0]!r}. If so, pass --positive {reader.classes[0]!r}."
        raise ImplausibleInput(f"{str(refusal).partition('. ')[0]}. {mend}") from None
