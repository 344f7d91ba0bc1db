"""`fastfusion fuse`: stream files through a rule or a model."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import chain, islice
from typing import Any

import numpy as np

from fastfusion.cli.catalogue import known_name, parse_parameters, rule_parameters
from fastfusion.cli.console import Console
from fastfusion.cli.reading import check_output, class_labels, expand_files, open_reader, watch_agreement
from fastfusion.destination import refuse_to_overwrite
from fastfusion.io import Batch, Reader, Writer
from fastfusion.io.extras import text_to_arrow, to_arrow
from fastfusion.io.pipeline import ordered_map, worker_count
from fastfusion.io.writer import format_of
from fastfusion.rules import RULES

# Takes a batch's profiles, and returns supports with the classes in the reader's order.
Fuser = Callable[[Any], np.ndarray]

# Fusing is far quicker than parsing, and each batch in flight holds every member's scores.
_MOST_AT_ONCE = 3


def run(arguments: Namespace, console: Console) -> None:
    output = None if arguments.output == "-" else arguments.output
    if output is not None:
        check_output(output, arguments)
    else:  # as in fuse a.csv b.csv >> a.csv
        refuse_to_overwrite("/dev/stdout", expand_files(arguments))
    is_npy = format_of(output)[0] == "npy"
    parameters = parse_parameters(arguments.param)
    with ExitStack() as stack:
        if arguments.rule is not None:
            name, nan_policy = known_name(arguments.rule, RULES, "rule"), arguments.nan_policy or "raise"
            reader = stack.enter_context(open_reader(arguments, console, nan_policy))
            fuser, labels = _by_rule(name, parameters, nan_policy, reader), class_labels(reader)
        else:
            from fastfusion.cli.saved_model import apply_model, load_model

            model = load_model(arguments)
            reader = stack.enter_context(open_reader(arguments, console, model.nan_policy))
            fuser, labels = apply_model(model, reader, console)
        if is_npy and reader.id_column is not None:
            console.warn(f"{output} holds only the scores, in the first file's order. CSV and Parquet keep the ids.")
        columns = reader.score_columns
        if arguments.predict and "predicted" in columns:
            columns = ["score" if name == "predicted" else name for name in columns]
        writer = Writer(
            output, columns, id_column=reader.id_column, predicted=arguments.predict, threads=arguments.threads
        )
        stack.enter_context(writer)
        # A bar would garble rows that are printed on the same terminal.
        batches = console.follow(reader, "Fusing", show_bar=output is not None or not console.prints_to_terminal)
        fused = _fuse_all(fuser, watch_agreement(batches, reader, console), arguments.threads)
        stack.enter_context(closing(batches))
        rows, errors, unanswered = _write_all(
            stack.enter_context(closing(fused)), writer, labels, len(columns), arguments.predict
        )
    if unanswered:
        console.warn(f"No member is present for {unanswered:,} of the {rows:,} samples. Their scores are NaN.")
    if arguments.truth is not None and rows:
        console.note(f"Error rate {errors / rows:.4f}: {errors:,} of {rows:,} samples.")
    if output is not None:
        console.note(f"Fused {rows:,} samples from {len(reader.members)} members into {output}.")


def _by_rule(name: str, parameters: dict[str, Any], nan_policy: str, reader: Reader) -> Fuser:
    keywords = rule_parameters(name, parameters, len(reader.members))

    def fuse(profiles: Any) -> np.ndarray:
        member_axis = 0 if isinstance(profiles, list) else 1
        return RULES[name].function(profiles, **keywords, nan_policy=nan_policy, member_axis=member_axis, threads=1)

    return fuse


def _fuse_all(
    fuser: Fuser, batches: Iterator[Batch], threads: int | None
) -> Generator[tuple[Batch, np.ndarray], None, None]:
    """Fuse whole batches side by side. Threads inside a kernel would spin while the files are parsed."""

    def fuse(batch: Batch) -> tuple[Batch, np.ndarray]:
        return batch, fuser(batch._unstacked)

    workers = min(worker_count(threads), _MOST_AT_ONCE)
    with ThreadPoolExecutor(workers) as pool:
        # The first may compile its kernel, and only this thread hears Ctrl-C.
        first = map(fuse, islice(batches, 1))
        yield from chain(first, ordered_map(fuse, batches, pool if workers > 1 else None, workers - 1))


def _write_all(
    fused: Iterator[tuple[Batch, np.ndarray]], writer: Writer, labels: np.ndarray, width: int, predict: bool
) -> tuple[int, int, int]:
    """Write every batch. Returns the counts of samples, of errors, and of samples without any member."""
    rows = errors = unanswered = 0
    for batch, supports in fused:
        nobody = np.isnan(supports[:, 0])
        top = supports.argmax(axis=1) if predict or batch.labels is not None else None
        if top is not None and batch.labels is not None:
            errors += int(np.count_nonzero((top != batch.labels) | nobody))
        predicted = _label_column(labels, top, nobody) if predict and top is not None else None
        # Of two classes made from a single score, only that score is written.
        writer.write(supports[:, -width:], batch.ids, predicted)
        rows, unanswered = rows + len(batch), unanswered + int(np.count_nonzero(nobody))
    return rows, errors, unanswered


def _label_column(labels: np.ndarray, top: np.ndarray, nobody: np.ndarray) -> Any:
    import pyarrow as pa

    choices = to_arrow(labels) if labels.dtype.kind in "iu" else text_to_arrow([str(label) for label in labels])
    choices = pa.concat_arrays([choices, pa.nulls(1, choices.type)])
    return choices.take(to_arrow(np.where(nobody, len(labels), top)))
