"""What the commands that read files have in common."""

from __future__ import annotations

import glob
import os
from argparse import Namespace
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fastfusion.cli.console import Console
from fastfusion.destination import check_writable, refuse_to_overwrite
from fastfusion.io import Batch, Reader

_SAMPLE_ROWS = 100_000
_SAMPLE_VALUES = 10_000_000
_WATCHED_ROWS = 4096
_WATCHED_VALUES = 1 << 20


def expand_files(arguments: Namespace) -> list[str]:
    """The members' paths. Windows' shells leave patterns such as *.csv to the program."""
    paths: list[str] = []
    for name in arguments.files:
        found = [name] if os.path.exists(name) else sorted(glob.glob(name))
        paths += ["/dev/stdin"] if name == "-" else found or [name]
    return paths


def check_output(path: str, arguments: Namespace) -> None:
    """Stop before any work if the output cannot be written, or would replace something that is read."""
    others = [arguments.truth, (arguments.truth or "").rpartition(":")[0], getattr(arguments, "model", None)]
    others += [pair.partition("=")[2] for pair in getattr(arguments, "param", ())]
    refuse_to_overwrite(path, [*expand_files(arguments), *filter(None, others)])
    check_writable(path)


def open_reader(arguments: Namespace, console: Console, nan_policy: str) -> Reader:
    paths = expand_files(arguments)
    reader = Reader(
        paths,
        id=arguments.id,
        truth=arguments.truth,
        ignore=arguments.ignore,
        scores=arguments.scores,
        logits=arguments.logits,
        percent=arguments.percent,
        nan_policy=nan_policy,
        by_position=arguments.by_position,
        header=arguments.header,
        skip_lines=arguments.skip_lines,
        delimiter=arguments.delimiter,
        encoding=arguments.encoding,
        threads=arguments.threads,
    )
    console.relay(reader)
    if len(reader.members) == 1:
        console.warn(f"{paths[0]} is the only member, and its columns are taken as classes. Pass one file a member.")
    elif len({os.path.realpath(path) for path in paths}) < len(paths):
        console.warn("A file is given more than once, and counts as a member each time.")
    return reader


def by_name(profiles: Any, reader: Reader) -> Any:
    """Profiles under their members' names, if the files give them any."""
    if reader._is_stacked:
        return profiles
    return dict(zip(reader.members, profiles if isinstance(profiles, list) else profiles.swapaxes(0, 1), strict=True))


def watch_agreement(batches: Iterable[Batch], reader: Reader, console: Console) -> Iterator[Batch]:
    """Pass the batches on, and warn at the end if the members agree only by chance.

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
        kept.append(batch._rows(np.arange(count) if share == 1 else random.integers(len(batch), size=count)))
        yield batch
    if not kept:
        console.warn("The files have no rows.")
    elif len(reader.members) > 1:
        from fastfusion.selection.agreement import chance_level_warning

        if sentence := chance_level_warning(by_name(np.concatenate(kept), reader)):
            console.warn(sentence)


def sample_size(arguments: Namespace, reader: Reader) -> int:
    values = len(reader.members) * len(reader.classes)
    return arguments.sample or max(min(_SAMPLE_ROWS, _SAMPLE_VALUES // values), 1000)


def draw_sample(batches: Iterable[Batch], size: int, console: Console) -> tuple[np.ndarray, np.ndarray]:
    """The profiles and labels of `size` rows drawn evenly from all, in the files' order.

    Every row draws a ticket, and the lowest tickets stay. So does each class's first row, however rare the
    class, since a fit needs every one.
    """
    random = np.random.default_rng(0)
    parts: list[tuple[np.ndarray, ...]] = []
    seen: set[int] = set()
    total, limit = 0, 1.0

    def shrink() -> tuple[np.ndarray, ...]:
        nonlocal limit
        tickets, profiles, labels = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        if len(tickets) <= size:
            return tickets, profiles, labels
        rows = np.sort(np.argpartition(tickets, size - 1)[:size])
        limit = tickets[rows].max()
        return tickets[rows], profiles[rows], labels[rows]

    for batch in batches:
        assert batch.labels is not None
        tickets = random.random(len(batch))
        present = np.flatnonzero(np.bincount(batch.labels))
        for label in set(present.tolist()) - seen:
            tickets[np.argmax(batch.labels == label)] = -1
            seen.add(label)
        rows = np.flatnonzero(tickets <= limit)
        parts.append((tickets[rows], batch._rows(rows), batch.labels[rows]))
        total += len(batch)
        if sum(len(part[0]) for part in parts) > 1.25 * size:
            parts = [shrink()]
    if total == 0:
        raise ValueError("There are no rows to learn from.")
    if total > size:
        console.warn(
            f"This works in memory, so it takes a random sample of {size:,} of the {total:,} rows. See --sample."
        )
    _, profiles, labels = shrink()
    return profiles, labels


def class_labels(reader: Reader) -> np.ndarray:
    """The classes as a model keeps them: integers where every name is one."""
    if all(name.lstrip("-").isdecimal() and str(int(name)) == name and len(name) < 19 for name in reader.classes):
        return np.array([int(name) for name in reader.classes])
    return np.array(reader.classes)
