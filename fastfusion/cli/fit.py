"""`fastfusion fit`: learn a combiner from labelled files, and save it."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable

import numpy as np

import fastfusion as ff
from fastfusion.cli.catalogue import build_combiner, parse_parameters
from fastfusion.cli.checking import checked
from fastfusion.cli.console import Console, headline
from fastfusion.cli.learning import NO_ROWS, Lesson, as_members, read_lesson, reading_options
from fastfusion.cli.reading import Unstacked, check_output, class_labels, is_model, open_reader, replace_only
from fastfusion.cli.sample_columns import TIME, WEIGHT
from fastfusion.cli.saved_model import SavedModel
from fastfusion.errors import listed
from fastfusion.inputs.types import Profiles
from fastfusion.io import Reader
from fastfusion.models.base import Combiner
from fastfusion.models.ranked import Ranked
from fastfusion.selection.folds import InTimeOrder


def run(arguments: Namespace, console: Console) -> None:
    check_output(arguments.output, arguments)
    replace_only(arguments.output, is_model, "is not a model")
    if arguments.resume is not None:
        _resume(arguments, console)
        return
    model = build_combiner(arguments.combiner or "auto_fusion", parse_parameters(arguments.param), arguments.metric)
    if model._output_kind() == "early_exit":
        raise ValueError(f"{arguments.combiner} calls its members one by one, which only Python can do.")
    is_multi_label = model._output_kind() == "multilabel"
    with open_reader(arguments, console, {"multilabel": arguments.multilabel or is_multi_label}) as reader:
        truth = reader._plan.specs[-1]
        if arguments.multilabel and truth.places is None and truth.truth is None and not is_multi_label:
            model = ff.MultiLabel(model)
        model.set_params(**reading_options(reader))
        inner = model.get_params().get("combiner")
        if hasattr(model, "partial_fit") and not (inner and inner._needs_fit()) and arguments.max_members is None:
            classes = class_labels(reader)
            counts = _fit_on_the_stream(model, reader, lambda profiles: as_members(profiles, reader), classes, console)
            if not model.__sklearn_is_fitted__() and not counts.all():
                lacking = listed(classes[counts == 0].tolist())
                raise ValueError(f"No sample has the label {lacking}. A fit needs every class.")
            model._require_fitted()
            rows = int(counts.sum())
        else:
            rows = _fit_on_a_sample(model, reader, arguments, console)
    # How this run read its batches, and on how many threads, is no part of the model.
    model.set_params(threads=None, member_axis=None)
    (Ranked.around(model) if arguments.ranks else model).save(arguments.output)
    console.note(f"Fitted {model!r} on {rows:,} samples from {model.n_members_} members; saved {arguments.output}.")


def _resume(arguments: Namespace, console: Console) -> None:
    for flag in ("param", "metric", "max_members"):
        if getattr(arguments, flag):
            raise ValueError(f"--resume keeps the model's parameters and members, so drop --{flag.replace('_', '-')}.")
    saved = SavedModel(arguments.resume, arguments)
    if not hasattr(saved.model, "partial_fit"):
        mend = "Fit it again on all the data, or fit it with --combiner adaptive --param combiner=NAME."
        raise ValueError(f"{arguments.resume} holds {saved.model!r}, which cannot go on learning. {mend}")
    with open_reader(arguments, console, saved.reader_flags) as reader:
        labels = saved.match(reader, console)
        counts = _fit_on_the_stream(saved.model, reader, saved.arranged, labels, console)
    saved.save(arguments.output)
    console.note(f"{saved.model!r} has learned from {counts.sum():,} more samples; saved {arguments.output}.")


def _fit_on_the_stream(
    model: Combiner, reader: Reader, arranged: Callable[[Unstacked], Profiles], labels: np.ndarray, console: Console
) -> np.ndarray:
    """Give every row to `partial_fit`. `labels` has the label of each column, and the result how often it occurs."""
    assert hasattr(model, "partial_fit")
    counts, latest, classes = np.zeros(len(labels), np.int64), -np.inf, getattr(model, "classes_", labels)
    model.set_params(threads=1)  # The other cores are parsing.
    for batch in checked(console.follow(reader, "Fitting"), reader):
        assert batch.labels is not None
        if (times := batch._columns.get(TIME)) is not None:
            if (goes_back := np.diff(times, prepend=latest) < 0).any():
                place = f"row {counts.sum() + goes_back.argmax() + 1:,}"
                raise ValueError(f"The time goes back at {place}, but {model!r} learns row by row. Sort the files.")
            latest = times[-1]
        model.partial_fit(arranged(batch._unstacked), labels[batch.labels], batch._columns.get(WEIGHT), classes)
        counts += np.bincount(batch.labels, minlength=len(labels))
    if not counts.any():
        raise ValueError(NO_ROWS)
    return counts


def _fit_on_a_sample(model: Combiner, reader: Reader, arguments: Namespace, console: Console) -> int:
    console.note(f"{model!r} learns in memory, so it takes a sample of large files.")
    lesson = read_lesson(reader, arguments, console)
    if arguments.max_members is not None and arguments.max_members < len(reader.members):
        lesson = _pruned(lesson, model, reader, arguments, console)
    parameters = model.get_params()
    silenced = {name: False for name in parameters if name.endswith("progress") and arguments.quiet}
    model.set_params(threads=arguments.threads, **silenced)
    if lesson.times is not None:  # An inner model gets only some of the rows, which are still in order.
        folds = {name: count for name, count in parameters.items() if name.rpartition("__")[2] == "cv"}
        model.set_params(**{name: InTimeOrder(lesson.times if name == "cv" else None, folds[name]) for name in folds})
    model.fit(lesson.profiles, lesson.y, **lesson.keywords)
    model.set_params(**{name: parameters[name] for name in silenced})
    if hasattr(model, "comparison_") and hasattr(model, "choice_"):
        console.report(f"{headline(model.comparison_)}\n\nChosen: {model.choice_}.")
    return len(lesson.y)


def _pruned(lesson: Lesson, model: Combiner, reader: Reader, arguments: Namespace, console: Console) -> Lesson:
    if not isinstance(lesson.profiles, dict):
        raise ValueError("--max-members keeps members by name, so it needs a file, or a named column, for each.")
    # The members are chosen for the innermost model. One that blends or compares others is too slow to refit so often.
    while inner := model.get_params().get("combiner"):
        model = inner
    pruning = ff.prune(
        lesson.profiles,
        lesson.y,
        "log_stacker" if {"combiners", "candidates"} & model.get_params().keys() else model,
        max_members=arguments.max_members,
        metric=arguments.metric or "log_loss",
        cv=5 if lesson.times is None else InTimeOrder(lesson.times),
        max_samples=None,
        progress=False if arguments.quiet else None,
        threads=arguments.threads,
        **lesson.keywords,
        **reading_options(reader),
    )
    console.report(f"{pruning}\n\nKept: {listed(pruning.order, len(pruning.order))}.")
    return lesson._replace(profiles={name: x for name, x in lesson.profiles.items() if name in pruning.order})
