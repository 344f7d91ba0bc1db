"""Which rule suits these members: a cross-validated table of candidates."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.combiners.fitting.training import Training
from fastfusion.combiners.templates import DecisionTemplates
from fastfusion.errors import warn
from fastfusion.inputs.checks import choice
from fastfusion.inputs.types import Labels, NanPolicy
from fastfusion.selection import folds as splitting
from fastfusion.selection.agreement import find_misalignment
from fastfusion.selection.candidates import Candidate, default_candidates, given_candidates
from fastfusion.selection.losses import METRICS
from fastfusion.selection.samples import Samples, load, read_labelled, usable_rows
from fastfusion.selection.table import Comparison
from fastfusion.selection.text import counted
from fastfusion.selection.trials import Trial, rank, run_trial, times_held_out

__all__ = ["compare"]

_FEW_SAMPLES = 100
_QUIET_SECONDS = 2


def _generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31))
    is_seed = splitting.is_whole_number(random_state) and random_state >= 0
    if not (is_seed or random_state is None or isinstance(random_state, np.random.Generator)):
        raise ValueError(f"random_state must be a whole number from 0, a generator or None; got {random_state!r}")
    return np.random.default_rng(random_state)


def _with_progress(candidates: list[Candidate], progress: bool | None) -> Iterable[Candidate]:
    if progress is None:
        progress = "ipykernel" in sys.modules or bool(getattr(sys.stderr, "isatty", bool)())
        delay = _QUIET_SECONDS
    else:
        delay = 0
    if not progress:
        return candidates
    from tqdm import tqdm

    return tqdm(candidates, "comparing", unit="rule", delay=delay, leave=False, miniters=1)


def _choose_samples(
    training: Training, max_samples: Any, threads: int | None, rng: np.random.Generator, notes: list[str]
) -> tuple[np.ndarray, Samples]:
    source = training.source
    most, rows = splitting.sample_limit(max_samples, source.members, source.classes), usable_rows(training)
    if len(rows) < source.count:
        notes.append(f"Left out: {counted(source.count - len(rows), 'sample')} with no weight or no member present.")
    if len(rows) <= most:
        return rows, load(training, rows, threads)
    drawn, stands_for = splitting.stratified_sample(training.columns[rows], int(most), rng)
    notes.append(
        f"To save time, this used a stratified sample of {len(drawn):,} of the {len(rows):,} samples, weighted "
        "back to their class shares. max_samples=None uses them all."
    )
    samples = load(training, rows[drawn], threads)
    return rows[drawn], samples._replace(weights=samples.weights * stands_for)


def _caveats(trials: list[Trial], scored: np.ndarray, cv: Any, folds: int) -> Iterable[str]:
    if splitting.is_whole_number(cv) and folds < cv:
        yield f"There were samples for only {folds} of the {cv} folds."
    if splitting.is_whole_number(cv) and not scored.all():
        yield f"Not scored, but kept for training: {counted(int((~scored).sum()), 'sample')}, each alone in its class."
    if scored.sum() < _FEW_SAMPLES:
        yield "With so few samples, the order is mostly chance, and the standard errors are rough."
    if any(isinstance(trial.combiner, DecisionTemplates) for trial in trials):
        yield (
            "Decision templates give similarities, which are nearly uniform once normalised: judge them by error, "
            "not by log loss or Brier score."
        )


def compare(
    profiles: Any,
    y: Any,
    candidates: Any = None,
    cv: Any = 5,
    *,
    metric: str = "log_loss",
    sample_weight: ArrayLike | None = None,
    classes: Labels | None = None,
    max_samples: int | str | None = "auto",
    random_state: Any = 0,
    progress: bool | None = None,
    nan_policy: NanPolicy = "raise",
    member_axis: int | None = None,
    threads: int | None = None,
) -> Comparison:
    """Cross-validate rules on labelled profiles, and rank them.

    Parameters
    ----------
    profiles : any form that the functions take
        The members' outputs on samples that they were not trained on.
    y : array (n,)
        The true classes.
    candidates : list or dict of rule names and combiners, optional
        A dict's keys name the rows. By default, every rule that suits the data's size, and each member alone.
    cv : int, a scikit-learn splitter, or a list of (train, test) indices
        A number means shuffled, stratified folds. For groups, pass `list(GroupKFold().split(y, y, groups))`.
    metric : "log_loss", "error" or "brier"
        What to rank by. All three are reported.
    sample_weight : array (n,), optional
        Weighs both the fits and the losses.
    classes : array (c,), optional
        The class of each column. By default the frames' columns, or else the sorted labels.
    max_samples : "auto", int or None
        Larger data are compared on a stratified sample. "auto" is 20,000, or fewer for large profiles.
    random_state : int, Generator or None
        Seeds the folds and that sample.
    progress : bool, optional
        By default a bar appears on a terminal or in a notebook once a run has taken two seconds.
    nan_policy, member_axis, threads
        As for the functions. They replace the candidates' own.

    Returns
    -------
    Comparison
        Prints as a table. It has `best`, `recommended`, `rows`, `skipped`, `combiner(name)` and `to_dict()`.

    Warns
    -----
    UserWarning
        If members agree only at chance level, with each other or with y, which means misaligned rows.

    Examples
    --------
    >>> profiles, y = ff.datasets.load_digits_ensemble()
    >>> result = ff.compare(profiles, y, {"mean": "mean", "vote": "majority_vote", "pool": ff.LogPool()})
    >>> result.best
    'pool'
    >>> round(result["mean"].log_loss, 3)
    0.201
    """
    choice(metric, "metric", METRICS)
    splitting.check_cv(cv)
    rng, notes = _generator(random_state), list[str]()
    training = read_labelled(profiles, y, sample_weight, classes, nan_policy, member_axis, threads)
    shape, names = (training.source.members, training.source.classes), training.source.member_names
    listed = None if candidates is None else given_candidates(candidates, training)
    rows, samples = _choose_samples(training, max_samples, threads, rng, notes)
    if misaligned := find_misalignment(samples.profiles, names, samples.columns):
        warn(misaligned)
        notes.insert(0, f"Warning: {misaligned}.")
    if splitting.is_whole_number(cv):
        folds = splitting.stratified_folds(samples.columns, int(cv), rng)
    else:
        folds = splitting.given_folds(cv, training.columns, rows)
    listed = listed or default_candidates(samples, names, min(len(train) for train, _ in folds), metric)

    trials, skipped = [], {candidate.name: candidate.obstacle for candidate in listed if candidate.obstacle}
    for candidate in _with_progress([candidate for candidate in listed if not candidate.obstacle], progress):
        try:
            trials.append(run_trial(candidate, samples, training.classes, folds))
        except ValueError as refusal:
            skipped[candidate.name] = str(refusal)
    if not trials:
        raise ValueError("no candidate could run. " + " ".join(f"{name}: {why}." for name, why in skipped.items()))

    scored = times_held_out(folds, len(rows)) > 0
    ranked, recommended = rank(trials, samples.weights[scored], metric)
    notes += _caveats(trials, scored, cv, len(folds))
    combiners = {trial.candidate.name: trial.combiner for trial in trials}
    return Comparison(
        metric, int(scored.sum()), *shape, len(folds), recommended, ranked, skipped, tuple(notes), combiners
    )
