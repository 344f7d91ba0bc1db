"""Which rule suits these members: a cross-validated table of candidates."""

from __future__ import annotations

import contextlib
import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.errors import BadParameter, printable, warn
from fastfusion.exporting import public
from fastfusion.fitting.metrics import MetricLike, as_metric
from fastfusion.fitting.training import Training, read_training
from fastfusion.input_kinds import Input
from fastfusion.inputs.types import Labels, Name, NanPolicy, Profiles
from fastfusion.models.base import Combiner
from fastfusion.models.fixed import FixedRule
from fastfusion.models.names import as_combiner
from fastfusion.selection.agreement import find_misalignment
from fastfusion.selection.ahead import compiling_for_a_comparison
from fastfusion.selection.candidates import (
    Candidate,
    Candidates,
    blaming,
    check_default_members,
    default_candidates,
    given_candidates,
)
from fastfusion.selection.folds import CrossValidation
from fastfusion.selection.ranking import rank
from fastfusion.selection.results import Comparison
from fastfusion.selection.samples import Drawn, MaxSamples, Seed, sample_and_folds
from fastfusion.selection.text import progress_bar
from fastfusion.selection.trials import Contest, Trial


def _run_all(contest: Contest, listed: list[Candidate], progress: bool | None) -> tuple[list[Trial], dict[str, str]]:
    """The trials, and the reason for each candidate that has none."""
    trials, skipped = [], {candidate.name: candidate.obstacle for candidate in listed if candidate.obstacle}
    # A blend goes first, since the others are measured against it.
    runnable = [candidate for candidate in listed if not candidate.obstacle]
    runnable.sort(key=lambda candidate: callable(candidate.origin) or not as_combiner(candidate.origin)._HEDGES)
    with progress_bar(len(runnable), "comparing", "rule", progress) as bar:
        for candidate in runnable:
            try:
                with blaming(candidate.name):
                    trials.append(contest.run(candidate))
            except BadParameter:
                raise
            except ValueError as refusal:
                skipped[candidate.name] = str(refusal)
            bar.update()
    if not trials:
        reasons = " ".join(f"{name}: {why}." for name, why in skipped.items())
        raise ValueError(f"no candidate could run. {printable(reasons)}")
    return trials, skipped


def _row_combiner(candidate: Candidate, samples: Training, reader: Combiner) -> Combiner:
    """It could not read the same profiles without being told what they mean, and how they lie."""
    combiner = as_combiner(candidate.make(samples))._unfitted()
    if reader.input == Combiner._defaults()["input"] and reader.class_axis is None:
        return combiner
    return combiner.set_params(input=reader.input, class_axis=reader.class_axis, member_axis=reader.member_axis)


def _out_of_fold(drawn: Drawn, candidates: dict[str, Candidate], count: int, name: str) -> np.ndarray:
    rows, totals = drawn.rows[drawn.fits.rows], np.zeros((count, drawn.fits.shape[1]))
    np.add.at(totals, rows, candidates[name].hold_out(drawn.fits).held_out.probabilities())
    with np.errstate(invalid="ignore"):
        return totals / np.bincount(rows, minlength=count)[:, None]


class Compared(NamedTuple):
    table: Comparison
    chosen: Candidate
    is_sound: bool  # whether its probabilities are as good as the plain mean's
    drawn: Drawn


def run_comparison(
    reader: Combiner,
    training: Training,
    candidates: Candidates | None,
    cv: CrossValidation,
    metric: MetricLike,
    max_samples: MaxSamples,
    random_state: Seed,
    progress: bool | None,
) -> Compared:
    """`training` is what `reader` read, and its options replace the candidates' own."""
    judge, source = as_metric(metric, training.classes), training.source
    if candidates is None:
        check_default_members(source.members)
    listed = [] if candidates is None else given_candidates(candidates, reader, training)
    drawn = sample_and_folds(training, reader, cv, judge, max_samples, random_state)
    samples, notes = drawn.fits.samples, drawn.notes
    if misaligned := find_misalignment(samples.source.to_array(samples.omit), source.member_names, samples.columns):
        warn(misaligned)
        notes = [f"Warning: {misaligned}.", *notes]

    contest = Contest(drawn.fits, judge)
    with contextlib.nullcontext() if listed else compiling_for_a_comparison(training):
        trials, skipped = _run_all(contest, listed or default_candidates(drawn.fits, metric), progress)
    rows, chosen, is_sound = rank(trials, contest)
    tried = {trial.candidate.name: trial.candidate for trial in trials}
    if not is_sound:
        notes = [*notes, "Every candidate's log loss is worse than the plain mean's; calibrate the one that you take."]
    table = Comparison(
        metric=judge.name,
        n_samples=len(contest.scored),
        n_members=source.members,
        n_classes=source.classes,
        n_folds=len(drawn.fits.folds),
        recommended=chosen.candidate.name,
        rows=rows,
        skipped=skipped,
        notes=tuple(notes),
        _combiners={name: _row_combiner(candidate, samples, reader) for name, candidate in tried.items()},
        _out_of_fold=functools.partial(_out_of_fold, drawn, tried, len(training.columns)),
    )
    return Compared(table, chosen.candidate, is_sound, drawn)


@public
def compare(
    profiles: Profiles,
    y: Labels,
    candidates: Candidates | None = None,
    cv: CrossValidation = 5,
    *,
    metric: MetricLike = "log_loss",
    sample_weight: ArrayLike | None = None,
    classes: Labels | None = None,
    groups: Labels | None = None,
    ignore_label: Name = None,
    max_samples: MaxSamples = "auto",
    random_state: Seed = 0,
    progress: bool | None = None,
    nan_policy: NanPolicy = "raise",
    member_axis: int | None = None,
    threads: int | None = None,
    input: Input = "probabilities",
    class_axis: int | None = None,
    sanity_check: bool = True,
) -> Comparison:
    """Cross-validate rules on labelled profiles, and rank them.

    Parameters
    ----------
    profiles : any form that the functions take
        The members' outputs on samples that they were not trained on.
    y : array (n,)
        The true classes.
    candidates : list or dict of Combiner, str, rule function or FrozenEstimator, optional
        A dict's keys name the rows. By default, every rule that suits the data's size, and each member alone.
    cv : int, a scikit-learn splitter, or a list of (train, test) indices
        A number means shuffled, stratified folds.
    metric : str or scorer, default "log_loss"
        What to rank by: "log_loss", "error" or "brier", which are always reported; "ece", "roc_auc",
        "average_precision", "balanced_accuracy", "f1" or "matthews_corrcoef"; or a scikit-learn scorer.
    sample_weight : array (n,), optional
        Weighs both the fits and the losses.
    classes : array (c,), optional
        The class of each column. By default the frames' columns, or else the sorted labels.
    groups : array (n,), optional
        Each sample's patient or user, say. No fold splits a group, and the standard errors count groups.
    ignore_label : optional
        Samples with this label are left out.
    max_samples : "auto", int or None
        Larger data are compared on a stratified sample. "auto" is 20,000, or fewer for large profiles.
    random_state : int, Generator or None
        Seeds the folds and that sample.
    progress : bool, optional
        By default a bar appears on a terminal or in a notebook once a run has taken two seconds.
    nan_policy, member_axis, threads, input, class_axis, sanity_check
        As for the functions. They replace the candidates' own.

    Returns
    -------
    Comparison
        Prints its main rows, and `table()` gives them all.

    Warns
    -----
    FusionWarning
        If members agree only at chance level, with each other or with y, which usually means misaligned rows.
        The table is right for the rows as they were given.

    Examples
    --------
    >>> profiles, y = ff.datasets.load_digits_ensemble()
    >>> result = ff.compare(profiles, y, {"mean": "mean", "vote": "majority_vote", "pool": ff.LogPool()})
    >>> result.best
    'pool'
    >>> round(result["mean"].log_loss, 3)
    0.201
    """
    reader = FixedRule(
        nan_policy=nan_policy,
        member_axis=member_axis,
        threads=threads,
        input=input,
        class_axis=class_axis,
        sanity_check=sanity_check,
    )
    training = read_training(reader, profiles, y, sample_weight, classes, groups=groups, ignore_label=ignore_label)
    return run_comparison(reader, training, candidates, cv, metric, max_samples, random_state, progress).table
