"""`fastfusion fuse`: stream files through a rule or a model."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from fastfusion.cli.catalogue import Parameters, known_name, parse_parameters, rule_parameters
from fastfusion.cli.console import Console
from fastfusion.cli.reading import Unstacked, by_name, check_output, class_labels, expand_files, open_reader
from fastfusion.cli.sampling import watch_agreement
from fastfusion.cli.saved_model import Fuser, apply_model, load_model, prepare_model
from fastfusion.destination import refuse_to_overwrite
from fastfusion.errors import SampleError
from fastfusion.io import Batch, Reader, Writer
from fastfusion.io.columns import Column
from fastfusion.io.pipeline import ordered_map, worker_count
from fastfusion.io.writer import format_of
from fastfusion.rules import RULES

Fused = tuple[Batch, np.ndarray, np.ndarray | None]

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
            if "temperature" in parameters and not arguments.logits:
                raise ValueError("--param temperature divides logits, so it needs --logits.")
            reader = stack.enter_context(open_reader(arguments, console, nan_policy=nan_policy))
            fuser, labels = _by_rule(name, parameters, reader), class_labels(reader)
        elif parameters:
            raise ValueError("--param goes with --rule. A model keeps the parameters that it was fitted with.")
        else:
            model = load_model(arguments.model)
            reader = stack.enter_context(open_reader(arguments, console, **prepare_model(model, arguments)))
            fuser, labels = apply_model(model, reader, arguments.predict or arguments.truth is not None, console)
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


def _by_rule(name: str, parameters: Parameters, reader: Reader) -> Fuser:
    plan, keywords = reader._plan, rule_parameters(name, parameters, len(reader.members))
    # Logits go to the rule as they are, since a softmax here could round to 0 what a product still needs.
    are_logits = all(spec.scale == "logits" for spec in plan.specs if spec.places is not None)
    flags = replace(plan.flags, as_logits=are_logits or "temperature" in parameters)
    reader._plan = replace(plan, flags=flags)
    keywords |= {
        "nan_policy": flags.nan_policy,
        "input": "logits" if flags.as_logits else "probabilities",
        "threads": 1,
    }
    is_named = any(isinstance(value, dict) for value in parameters.values())

    def fuse(profiles: Unstacked) -> tuple[np.ndarray, None]:
        own = by_name(profiles, reader) if is_named else profiles
        return RULES[name].function(own, **keywords, member_axis=1 if isinstance(own, np.ndarray) else 0), None

    return fuse


def _fuse_all(fuser: Fuser, batches: Iterator[Batch], threads: int | None) -> Generator[Fused, None, None]:
    """Fuse whole batches side by side. Threads inside a kernel would spin while the files are parsed."""

    def fuse(batch: Batch) -> Fused:
        return batch, *fuser(batch._unstacked)

    workers = min(worker_count(threads), _MOST_AT_ONCE)
    with ThreadPoolExecutor(workers) as pool:
        # The first may compile its kernel, and only this thread hears Ctrl-C.
        first = map(fuse, islice(batches, 1))
        yield from chain(first, ordered_map(fuse, batches, pool if workers > 1 else None, workers - 1))


def _write_all(
    fused: Iterator[Fused], writer: Writer, labels: np.ndarray, width: int, predict: bool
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
                    errors += int(np.count_nonzero((said != batch.labels).reshape(len(batch), -1).any(axis=1) | nobody))
            # Of two classes made from a single score, only that score is written.
            writer.write(supports[:, -width:], batch.ids, predicted)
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
