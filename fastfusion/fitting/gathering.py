"""One pass over labelled profiles, in memory or in Dask chunks, that adds up what each part gives."""

from __future__ import annotations

import functools
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.execution.call import Call
from fastfusion.execution.sinks import classes_of, require_labels
from fastfusion.fitting import labels
from fastfusion.fitting.excerpts import merge_excerpts
from fastfusion.fitting.label_check import check_index, check_order, label_evidence, rows_to_check
from fastfusion.fitting.sums import SUMS, Sums, merge_sums
from fastfusion.fitting.training import Given, Learner, State, read_chunk, without_ignored
from fastfusion.inputs.arrays import library_in
from fastfusion.inputs.forms import Form
from fastfusion.inputs.lazy import read_dask
from fastfusion.inputs.names import NameIndex
from fastfusion.inputs.plausibility import refuse_implausible
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Labels, Name, Profiles

_Gathered = tuple[Sums, np.ndarray]  # with the evidence for the check of the labels
_Scores = tuple[np.ndarray, np.ndarray]  # the labels that occur; the weight of the right predictions, and of all


def _sum_chunk(
    form: Form,
    names: tuple[str, ...],
    rows: int,
    ignore_label: Name,
    source: Source,
    y: np.ndarray,
    sample_weight: np.ndarray | None = None,
) -> _Gathered:
    training = read_chunk(source, form, y, sample_weight, ignore_label, threads=1)
    return {name: SUMS[name].compute(training) for name in names}, label_evidence(*training[:3], rows)


def _merge_chunks(rows: int, some: _Gathered, others: _Gathered) -> _Gathered:
    return merge_sums(some[0], others[0]), merge_excerpts(some[1], others[1], rows)


def gather_sums(
    model: Learner, form: Form, given: Given, names: tuple[str, ...], is_order_guessed: bool
) -> tuple[State, Sums]:
    """The names of the classes and members, and the sums with these names."""
    if library_in(given.profiles) != "dask":
        training = given.read(model, form, is_order_guessed)
        return training.names(), {name: SUMS[name].compute(training) for name in names}
    from fastfusion.fitting import distributed

    lazy = read_dask(cast(Profiles, given.profiles), form)
    model._check_limits(lazy.members, lazy.classes)
    found = distributed.distinct_labels(given.y, given.ignore_label) if form.classes is None else None
    classes = labels.choose_classes(form.classes, None, found, lazy.classes)
    rows = rows_to_check(lazy.members, lazy.classes) if is_order_guessed and form.sanity_check else 0
    sum_chunk = functools.partial(_sum_chunk, form._replace(classes=classes), names, rows, given.ignore_label)
    merge = functools.partial(_merge_chunks, rows)
    sums, evidence = distributed.reduce_samples(sum_chunk, merge, lazy, given.y, given.sample_weight)
    if rows:
        check_order(evidence, classes)
    return {"classes_": classes, "n_members_": lazy.members, "member_names_": form.members or lazy.member_names}, sums


def _score_chunk(
    call: Call, ignore_label: Name, source: Source, y: Labels, sample_weight: ArrayLike | None = None
) -> _Scores:
    found, positions, weights, is_ignored = labels.read_labels(y, sample_weight, source, ignore_label)
    if not len(found):
        return found, np.zeros(2)
    classes = classes_of(call.form, source)
    places = map(NameIndex(classes.tolist()).find, found.tolist())
    truth = np.array([-1 if place is None else place for place in places], np.int64)[positions]
    source = without_ignored(source, is_ignored)
    refuse_implausible(source, call.form)
    if call.form.sanity_check:
        check_index(source, y, truth, weights, classes)
    is_right = require_labels(call.run(source), call.form, lambda: source).reshape(-1) == truth
    return found, np.array([weights.sum(where=is_right), weights.sum()])


def _merge_scores(some: _Scores, others: _Scores) -> _Scores:
    return labels.merge_labels(some[0], others[0]), some[1] + others[1]


def accuracy(call: Call, given: Given) -> float:
    """The share of the samples whose label the call gives."""
    score_chunk, form = functools.partial(_score_chunk, call, given.ignore_label), call.form
    if library_in(given.profiles) == "dask":
        from fastfusion.fitting.distributed import reduce_samples

        lazy = read_dask(cast(Profiles, given.profiles), form)
        found, (right, total) = reduce_samples(score_chunk, _merge_scores, lazy, given.y, given.sample_weight)
        classes, are_named = np.arange(lazy.classes) if form.classes is None else form.classes, form.classes is not None
    else:
        source = call.read(given.profiles)
        found, (right, total) = score_chunk(source, given.y, given.sample_weight)
        classes, are_named = classes_of(form, source), form.classes is not None or source.class_names is not None
    if not total:
        raise ValueError("there is no sample (with any weight) to score")
    # Where the columns have no names, labels such as 1 to c would be scored against the wrong ones.
    labels.column_numbers(found, np.arange(len(found)), classes, strict=not are_named)
    return float(right / total)
