"""Keep some rows of a stream: to learn from in memory, and to see whether the members agree."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable, Iterator

import numpy as np

from fastfusion.cli.console import Console
from fastfusion.cli.reading import by_name
from fastfusion.io import Batch, Reader
from fastfusion.io.cells import listed

_SAMPLE_ROWS = 100_000
_SAMPLE_VALUES = 10_000_000
_WATCHED_ROWS = 4096
_WATCHED_VALUES = 1 << 20


def watch_agreement(
    batches: Iterable[Batch], reader: Reader, console: Console, by_chance: bool = True
) -> Iterator[Batch]:
    """Pass the batches on, and warn at the end if the members are opposed, or agree only `by_chance`.

    The rows looked at are spread over the whole input, whose start may hold a single class.
    """
    most = max(min(_WATCHED_ROWS, _WATCHED_VALUES // (len(reader.members) * len(reader.classes))), 64)
    random = np.random.default_rng(0)
    kept: list[np.ndarray] = []
    share = 1.0
    for batch in batches:
        while sum(map(len, kept)) + share * len(batch) > 2 * most:
            share /= 2
            kept = [rows[random.random(len(rows)) < 0.5] for rows in [np.concatenate(kept)]] if kept else []
        count = random.binomial(len(batch), share)
        kept.append(_rows(batch, np.arange(count) if share == 1 else random.integers(len(batch), size=count)))
        yield batch
    if not kept:
        console.warn("The files have no rows.")
        return
    profiles, flags = np.concatenate(kept), reader._plan.flags
    profiles = _from_logits(profiles, flags.multilabel) if flags.as_logits else profiles
    if opposed := _opposed(profiles):
        console.warn(
            f"The scores of {listed([reader.members[k] for k in opposed])} fall as those of {reader.members[0]!r} "
            "rise, so they may be for opposite classes. Name each after its class, as in p_cat, and pass --positive."
        )
    elif len(reader.members) > 1 and by_chance:
        from fastfusion.selection.agreement import chance_level_warning

        if sentence := chance_level_warning(by_name(profiles, reader)):
            console.warn(sentence)


def _rows(batch: Batch, rows: np.ndarray) -> np.ndarray:
    """`batch.profiles[rows]`, without stacking the others."""
    parts = batch._unstacked
    return np.stack([member[rows] for member in parts], axis=1) if isinstance(parts, list) else parts[rows]


def _from_logits(logits: np.ndarray, multilabel: bool) -> np.ndarray:
    """Unlike the converters, this lets absent members through."""
    with np.errstate(invalid="ignore"):
        if multilabel:
            return np.exp(-np.logaddexp(0, -logits))
        return np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))


def _opposed(profiles: np.ndarray) -> list[int]:
    """Of two classes, the members whose scores run against the first one's, far beyond chance."""
    if profiles.shape[2] != 2:
        return []
    is_present = ~np.isnan(profiles[:, :, 1] + profiles[:, :1, 1])
    counts = is_present.sum(axis=0)
    own, first = (np.where(is_present, scores, 0) for scores in (profiles[:, :, 1], profiles[:, :1, 1]))
    with np.errstate(invalid="ignore", divide="ignore"):
        own, first = (is_present * (scores - scores.sum(axis=0) / counts) for scores in (own, first))
        correlation = (own * first).sum(axis=0) / np.sqrt((own**2).sum(axis=0) * (first**2).sum(axis=0))
        varies = np.minimum(np.abs(own).max(axis=0, initial=0), np.abs(first).max(axis=0, initial=0)) > 1e-6
        return np.flatnonzero(varies & (correlation < np.minimum(-0.3, -4 / np.sqrt(counts)))).tolist()


def sample_size(arguments: Namespace, reader: Reader) -> int:
    values = len(reader.members) * len(reader.classes)
    return arguments.sample or max(min(_SAMPLE_ROWS, _SAMPLE_VALUES // values), 1000)


def draw_sample(
    batches: Iterable[Batch], size: int, console: Console
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The profiles, labels and any groups of `size` rows drawn evenly from all, in the files' order.

    Every row draws a ticket, and the lowest tickets stay. So does each class's first row, however rare the
    class, since a fit needs every one.
    """
    random = np.random.default_rng(0)
    parts: list[tuple[np.ndarray, ...]] = []
    seen: set[int] = set()
    total, limit = 0, 1.0

    def shrink() -> tuple[np.ndarray, ...]:
        nonlocal limit
        whole = tuple(map(np.concatenate, zip(*parts, strict=True)))
        if len(whole[0]) <= size:
            return whole
        rows = np.sort(np.argpartition(whole[0], size - 1)[:size])
        limit = whole[0][rows].max()
        return tuple(array[rows] for array in whole)

    for batch in batches:
        assert batch.labels is not None
        tickets = random.random(len(batch))
        is_multi_label = batch.labels.ndim == 2
        present = np.flatnonzero(batch.labels.any(axis=0) if is_multi_label else np.bincount(batch.labels))
        for label in set(present.tolist()) - seen:
            tickets[np.argmax(batch.labels[:, label] if is_multi_label else batch.labels == label)] = -1
            seen.add(label)
        rows = np.flatnonzero(tickets <= limit)
        groups = [] if batch._groups is None else [batch._groups[rows]]
        parts.append((tickets[rows], _rows(batch, rows), batch.labels[rows], *groups))
        total += len(batch)
        if sum(len(part[0]) for part in parts) > 1.25 * size:
            parts = [shrink()]
    if total == 0:
        raise ValueError("There are no rows to learn from.")
    if total > size:
        console.warn(
            f"This works in memory, so it takes a random sample of {size:,} of the {total:,} rows. See --sample."
        )
    _, profiles, labels, *groups = shrink()
    return profiles, labels, groups[0] if groups else None
