"""`fastfusion fit`: learn a combiner from labelled files, and save it."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

import numpy as np

import fastfusion as ff
from fastfusion.cli.catalogue import check_parameters, combiners, known_name, parse_parameters, rule_parameters
from fastfusion.cli.console import Console
from fastfusion.cli.reading import (
    by_name,
    check_output,
    class_labels,
    draw_sample,
    open_reader,
    sample_size,
    watch_agreement,
)
from fastfusion.io import Reader
from fastfusion.io.cells import listed
from fastfusion.rules import RULES


def run(arguments: Namespace, console: Console) -> None:
    check_output(arguments.output, arguments)
    parameters = parse_parameters(arguments.param)
    known = combiners()
    name = known_name(arguments.combiner, {*known, *RULES}, "combiner")
    nan_policy = arguments.nan_policy or "raise"
    with open_reader(arguments, console, nan_policy) as reader:
        if name == "fixed_rule" or name not in known:
            rule = known_name(str(parameters.pop("rule", "mean")), RULES, "rule") if name in known else name
            model = ff.FixedRule(rule, **rule_parameters(rule, parameters, len(reader.members)))
        else:
            check_parameters(name, known[name], parameters)
            model = known[name](**parameters)
        model.set_params(nan_policy=nan_policy)
        fit = _fit_from_sums if hasattr(model, "partial_fit") else _fit_on_a_sample
        rows = fit(model, reader, arguments, console)
    # How many threads this machine used is no part of the model.
    model.set_params(threads=None).save(arguments.output)
    console.note(f"Fitted {model!r} on {rows:,} samples from {len(reader.members)} members; saved {arguments.output}.")


def _fit_from_sums(model: Any, reader: Reader, arguments: Namespace, console: Console) -> int:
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


def _fit_on_a_sample(model: Any, reader: Reader, arguments: Namespace, console: Console) -> int:
    size = sample_size(arguments, reader)
    console.note(f"{model!r} learns in memory, so it takes a sample if there are over {size:,} rows.")
    batches = console.follow(reader, "Reading")
    # AutoFusion gives the warning about chance agreement itself.
    is_auto = isinstance(model, ff.AutoFusion)
    profiles, labels = draw_sample(batches if is_auto else watch_agreement(batches, reader, console), size, console)
    classes = class_labels(reader)
    if is_auto and arguments.quiet:
        model.set_params(progress=False)
    model.set_params(threads=arguments.threads).fit(by_name(profiles, reader), classes[labels], classes=classes)
    if is_auto:
        console.note(f"{model.set_params(progress=None).comparison_}\n\nChosen: {model.choice_}.")
    return len(labels)
