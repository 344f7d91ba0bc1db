"""`fastfusion fuse`: stream files through a rule or a model."""

from __future__ import annotations

import os
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice

import numpy as np

from fastfusion.cli.catalogue import parse_parameters, rule_name, rule_parameters
from fastfusion.cli.checking import checked
from fastfusion.cli.console import Console
from fastfusion.cli.learning import reading_options
from fastfusion.cli.reading import (
    Settled,
    Unstacked,
    by_name,
    check_output,
    class_labels,
    expand_files,
    input_kind,
    is_model,
    members_of,
    open_reader,
    replace_only,
)
from fastfusion.cli.saved_model import SavedModel
from fastfusion.cli.volumes import volume_writer
from fastfusion.destination import holds_something, refuse_to_overwrite
from fastfusion.errors import SampleError
from fastfusion.io import Batch, Reader, Writer
from fastfusion.io.columns import Column
from fastfusion.io.spec import worker_count
from fastfusion.io.writer import format_of
from fastfusion.rules import RULES

# From a batch's profiles to supports in the reader's order of classes, and to what is predicted: each sample's
# column or, with several labels, a 0 or 1 for each. That is None if it is not needed or is just the top column.
Fuser = Callable[[Unstacked], tuple[np.ndarray, np.ndarray | None]]
FusedBatch = tuple[Batch, np.ndarray, np.ndarray | None]
Write = Callable[[np.ndarray, "Column | None", "Column | None"], None]

# Fusing is far quicker than parsing, and each batch in flight holds every member's scores.
_MOST_AT_ONCE = 3


def run(arguments: Namespace, console: Console) -> None:
    output = None if arguments.output == "-" else arguments.output
    if output is not None:
        check_output(output, arguments)
        replace_only(output, lambda start: not is_model(start), "is a model")
    else:  # as in fuse a.csv b.csv >> a.csv
        refuse_to_overwrite("/dev/stdout", expand_files(arguments))
    # A file is published whole, so only a reader of the output as it comes can be waiting for a row.
    live: Settled = {"live": output is None or (os.path.exists(output) and not os.path.isfile(output))}
    with ExitStack() as stack:
        open_ensemble = _open_for_a_rule if arguments.rule is not None else _open_for_a_model
        reader, fuser, labels = open_ensemble(arguments, console, live, stack)
        write = _open_output(output, reader, arguments, console, stack)
        # A bar would garble rows that are printed on the same terminal.
        batches = console.follow(reader, "Fusing", show_bar=output is not None or not console.prints_to_terminal)
        is_live = any(spec.table.is_live for spec in reader._plan.specs)
        fused = _fuse_all(fuser, checked(batches, reader), 1 if is_live else arguments.threads)
        stack.enter_context(closing(batches))
        stack.enter_context(closing(fused))
        rows, errors, unanswered = _write_all(fused, write, labels, len(reader.score_columns), arguments.predict)
        if not rows and holds_something(output):
            raise ValueError(f"The files have no rows, so {output} is left as it is.")
    if not rows:
        console.warn("The files have no rows.")
    if unanswered:
        console.warn(f"No member is present for {unanswered:,} of the {rows:,} samples. Their scores are NaN.")
    if arguments.truth is not None and rows:
        console.note(f"Error rate {errors / rows:.4f}: {errors:,} of {rows:,} samples.")
    if output is not None:
        console.note(f"Fused {rows:,} samples from {len(reader.members)} members into {output}.")


def _open_for_a_rule(
    arguments: Namespace, console: Console, settled: Settled, stack: ExitStack
) -> tuple[Reader, Fuser, np.ndarray]:
    """The reader, the fuser, and the label of each column."""
    name = rule_name(arguments.rule)
    keywords = rule_parameters(name, parse_parameters(arguments.param))
    if "temperature" in keywords and not arguments.logits:
        raise ValueError("--param temperature divides logits, so it needs --logits.")
    # Logits go to the rule as they are, since a softmax here could round to 0 what a product still needs.
    settled = settled | {"as_logits": True if "temperature" in keywords else None}
    reader = stack.enter_context(open_reader(arguments, console, settled))
    # The rule is given both columns of a single score, since its label may not be that of a threshold at one half.
    kind = input_kind(reader, as_columns=True)
    keywords |= reading_options(reader) | {"input": kind.name, "threads": 1}

    def fuse(profiles: Unstacked) -> tuple[np.ndarray, np.ndarray | None]:
        supports = RULES[name].function(by_name(members_of(profiles, kind), reader), **keywords)
        return supports, None if kind.is_exclusive else supports > 0.5

    return reader, fuse, class_labels(reader)


def _open_for_a_model(
    arguments: Namespace, console: Console, settled: Settled, stack: ExitStack
) -> tuple[Reader, Fuser, np.ndarray]:
    if arguments.param:
        raise ValueError("--param goes with --rule. A model keeps the parameters that it was fitted with.")
    saved = SavedModel(arguments.model, arguments)
    reader = stack.enter_context(open_reader(arguments, console, settled | saved.reader_flags))
    predicts = arguments.predict or arguments.truth is not None
    return reader, partial(saved.fuse, predicts=predicts), saved.match(reader, console)


def _open_output(output: str | None, reader: Reader, arguments: Namespace, console: Console, stack: ExitStack) -> Write:
    columns, volume = reader.score_columns, reader._plan.specs[0].table.volume
    if volume and output is not None and output.lower().endswith((".npy", ".npz")) and not arguments.predict:
        return stack.enter_context(volume_writer(output, (*volume[:-1], len(columns)), arguments.class_axis))
    if format_of(output)[0] == "npy" and reader.id_column is not None:
        console.warn(f"{output} holds only the scores, in the first file's order. CSV and Parquet keep the ids.")
    if arguments.predict:
        columns = ["score" if name == "predicted" else name for name in columns]
    options = {name: getattr(arguments, name) for name in ("threads", "verbatim", "format")}
    writer = Writer(output, columns, id_column=reader.id_column, predicted=arguments.predict, **options)
    return stack.enter_context(writer).write


def _fuse_all(fuser: Fuser, batches: Iterator[Batch], threads: int | None) -> Generator[FusedBatch, None, None]:
    """Fuse whole batches side by side. Threads inside a kernel would spin while the files are parsed."""

    def fuse(batch: Batch) -> FusedBatch:
        return batch, *fuser(batch._unstacked)

    workers = min(worker_count(threads), _MOST_AT_ONCE)
    # The first may compile its kernel, and only this thread hears Ctrl-C.
    yield from map(fuse, islice(batches, 1 if workers > 1 else None))
    with ThreadPoolExecutor(workers) as pool:
        running: deque[Future[FusedBatch]] = deque()
        for batch in batches:
            running.append(pool.submit(fuse, batch))
            if len(running) == workers:
                yield running.popleft().result()
        yield from (future.result() for future in running)


def _write_all(
    fused: Iterator[FusedBatch], write: Write, labels: np.ndarray, width: int, predict: bool
) -> tuple[int, int, int]:
    """Write every batch. Returns the counts of samples, of errors, and of samples without any member."""
    rows = errors = unanswered = 0
    try:
        for batch, supports, said in fused:
            nobody, predicted = np.isnan(supports[:, 0]), None
            if predict or batch.labels is not None:
                said = supports.argmax(axis=1) if said is None else said
                predicted = _label_column(labels, said, nobody) if predict else None
                if batch.labels is not None:
                    guesses = supports.argmax(axis=1) if said.ndim > batch.labels.ndim else said
                    errors += int(np.sum((guesses != batch.labels).reshape(len(batch), -1).any(axis=1) | nobody))
            # Of two classes made from a single score, only that score is written.
            write(supports[:, -width:], batch.ids, predicted)
            rows, unanswered = rows + len(batch), unanswered + int(np.count_nonzero(nobody))
    except SampleError as error:  # A rule counts from the start of its batch.
        sample = rows + int(np.ravel(error.sample)[0])
        raise error.at(sample, f"row {sample + 1}") if error.place.startswith("sample") else error from None
    return rows, errors, unanswered


def _label_column(labels: np.ndarray, said: np.ndarray, nobody: np.ndarray) -> Column:
    """Each sample's label, or its several labels with spaces between them."""
    import pyarrow as pa

    if said.ndim == 2:
        patterns, said = np.unique(said > 0, axis=0, return_inverse=True)
        labels = np.array([" ".join(map(str, labels[pattern])) for pattern in patterns])
    choices = pa.array(labels if labels.dtype.kind in "iu" else list(map(str, labels)))
    return choices.take(pa.array(said.ravel(), mask=nobody))
