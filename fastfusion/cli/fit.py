"""`fastfusion fit`: learn a combiner from labelled files, and save it."""

from __future__ import annotations

from argparse import Namespace
from functools import partial

import numpy as np

import fastfusion as ff
from fastfusion.cli.catalogue import build_combiner, combiners, known_name, parse_parameters
from fastfusion.cli.console import Console, headline
from fastfusion.cli.reading import by_name, check_output, class_labels, open_reader
from fastfusion.cli.sampling import draw_sample, sample_size, watch_agreement
from fastfusion.io import Reader
from fastfusion.io.cells import listed
from fastfusion.models.base import Combiner
from fastfusion.models.incremental import IncrementalCombiner
from fastfusion.rules import RULES


def run(arguments: Namespace, console: Console) -> None:
    check_output(arguments.output, arguments)
    parameters = parse_parameters(arguments.param)
    name = known_name(arguments.combiner, {*combiners(), *RULES}, "combiner")
    nan_policy = arguments.nan_policy or "raise"
    with open_reader(arguments, console, nan_policy=nan_policy, multilabel=name == "multi_label") as reader:
        model = build_combiner(name, parameters, len(reader.members), arguments.metric)
        model.set_params(nan_policy=nan_policy)
        if isinstance(model, IncrementalCombiner | ff.FixedRule) and hasattr(model, "partial_fit"):
            rows = _fit_from_sums(model, reader, console)
        else:
            rows = _fit_on_a_sample(model, reader, arguments, console)
    # How many threads this machine used is no part of the model.
    model.set_params(threads=None).save(arguments.output)
    console.note(f"Fitted {model!r} on {rows:,} samples from {len(reader.members)} members; saved {arguments.output}.")


def _fit_from_sums(model: IncrementalCombiner | ff.FixedRule, reader: Reader, console: Console) -> int:
    classes = class_labels(reader)
    counts = np.zeros(len(classes), np.int64)
    model.set_params(threads=1)  # The other cores are parsing.
    for batch in watch_agreement(console.follow(reader, "Fitting"), reader, console):
        assert batch.labels is not None
        model.partial_fit(by_name(batch._unstacked, reader), classes[batch.labels], classes=classes)
        counts += np.bincount(batch.labels, minlength=len(classes))
    if not counts.any():
        raise ValueError("There are no rows to learn from.")
    if not counts.all() and not isinstance(model, ff.FixedRule):
        raise ValueError(f"No sample has the label {listed(classes[counts == 0].tolist())}. A fit needs every class.")
    return int(counts.sum())


def _fit_on_a_sample(model: Combiner, reader: Reader, arguments: Namespace, console: Console) -> int:
    size = sample_size(arguments, reader)
    console.note(f"{model!r} learns in memory, so it takes a sample if there are over {size:,} rows.")
    # AutoFusion gives the warning about chance agreement itself.
    is_auto = isinstance(model, ff.AutoFusion)
    batches = watch_agreement(console.follow(reader, "Reading"), reader, console, by_chance=not is_auto)
    profiles, labels, groups = draw_sample(batches, size, console)
    classes = class_labels(reader)
    if is_auto and arguments.quiet:
        model.set_params(progress=False)
    y = classes[labels] if labels.ndim == 1 else labels
    fit = model.set_params(threads=arguments.threads).fit
    (partial(fit, groups=groups) if groups is not None else fit)(by_name(profiles, reader), y, classes=classes)
    if isinstance(model, ff.AutoFusion):
        console.report(f"{headline(model.set_params(progress=None).comparison_)}\n\nChosen: {model.choice_}.")
    return len(labels)
