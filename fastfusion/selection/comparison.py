"""Which rule suits these members: a cross-validated table of candidates."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.errors import BadParameter, printable, warn
from fastfusion.execution.formula import Parameters
from fastfusion.fitting.folds import Fold, make_folds
from fastfusion.fitting.metrics import METRICS
from fastfusion.fitting.training import Training
from fastfusion.inputs.checks import choice
from fastfusion.inputs.types import Input, Labels, Name, NanPolicy, Profiles
from fastfusion.models.base import Combiner
from fastfusion.models.estimator import Estimator
from fastfusion.models.fixed import FixedRule
from fastfusion.models.templates import DecisionTemplates
from fastfusion.selection.agreement import find_misalignment
from fastfusion.selection.candidates import Candidate, Candidates, default_candidates, given_candidates
from fastfusion.selection.folds import CrossValidation, among, is_whole_number, read_cv
from fastfusion.selection.ranking import rank
from fastfusion.selection.samples import (
    MaxSamples,
    at_least_two,
    read_labelled,
    sample_limit,
    stratified_sample,
    usable_rows,
)
from fastfusion.selection.table import Comparison
from fastfusion.selection.text import counted
from fastfusion.selection.trials import ALWAYS_SHOWN, Contest, Trial
from fastfusion.wrappers.blend import Blend

__all__ = ["compare"]

Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None

_FEW_SAMPLES = 100
_QUIET_SECONDS = 2


def _generator(random_state: Seed) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31))
    is_seed = is_whole_number(random_state) and random_state >= 0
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


def _draw(training: Training, rows: np.ndarray, most: float, rng: np.random.Generator) -> tuple[np.ndarray, Training]:
    if len(rows) <= most:
        return rows, training.take(rows)
    drawn, stands_for = stratified_sample(training.columns[rows], int(most), rng)
    samples = training.take(rows[drawn])
    return rows[drawn], samples._replace(weights=samples.weights * stands_for)


def _folds(cv: int | list[Fold], training: Training, rows: np.ndarray, rng: np.random.Generator) -> list[Fold]:
    if not isinstance(cv, int):
        return among(rows, cv, len(training.columns))
    folds = make_folds(training.columns[rows], cv, None if training.groups is None else training.groups[rows], rng)
    if not folds:
        raise ValueError("the samples are all in one group, so none can be held out; add groups, or leave groups out")
    return folds


def _on_the_samples(given: int, usable: int, compared: int) -> Iterator[str]:
    if usable < given:
        yield f"Left out: {counted(given - usable, 'sample')} with no weight, an ignored label or no member present."
    if compared < usable:
        yield (
            f"To save time, this used a stratified sample of {compared:,} of the {usable:,} samples, weighted "
            "back to their class shares. max_samples=None uses them all."
        )


def _caveats(trials: list[Trial], contest: Contest, cv: int | list[Fold]) -> Iterator[str]:
    is_grouped, unscored = contest.samples.groups is not None, len(contest.samples.columns) - len(contest.scored)
    if isinstance(cv, int) and len(contest.folds) < cv:
        yield f"There were {'groups' if is_grouped else 'samples'} for only {len(contest.folds)} of the {cv} folds."
    if isinstance(cv, int) and unscored:
        why = "each in a group that holds a whole class" if is_grouped else "each alone in its class"
        yield f"Not scored, but kept for training: {counted(unscored, 'sample')}, {why}."
    if len(contest.scored) < _FEW_SAMPLES:
        yield "With so few samples, the order is mostly chance, and the standard errors are rough."
    if any(isinstance(trial.combiner, DecisionTemplates) for trial in trials):
        yield (
            "Decision templates give similarities, which are nearly uniform once normalised: judge them by error, "
            "not by log loss or Brier score."
        )


def _run_all(contest: Contest, listed: list[Candidate], progress: bool | None) -> tuple[list[Trial], dict[str, str]]:
    """The trials, and the reason for each candidate that has none."""
    trials, skipped = [], {candidate.name: candidate.obstacle for candidate in listed if candidate.obstacle}
    # A blend goes first, since the others are measured against it.
    runnable = sorted((own for own in listed if not own.obstacle), key=lambda own: not isinstance(own.origin, Blend))
    for candidate in _with_progress(runnable, progress):
        try:
            trials.append(contest.run(candidate))
        except BadParameter as mistake:
            raise BadParameter(f"in the candidate {printable(candidate.name)}, {mistake}") from None
        except ValueError as refusal:
            skipped[candidate.name] = str(refusal)
    if not trials:
        reasons = " ".join(f"{name}: {why}." for name, why in skipped.items())
        raise ValueError(f"no candidate could run. {printable(reasons)}")
    return trials, skipped


def options_of(reader: Combiner) -> Parameters:
    return {name: getattr(reader, name) for name in Estimator._defaults()}


def _needed_again(reader: Combiner) -> Parameters:
    """A row's combiner could not read the same profiles without being told what they mean, and how they lie."""
    is_plain = reader.input == "probabilities" and reader.class_axis is None
    return {} if is_plain else {name: getattr(reader, name) for name in ("input", "class_axis", "member_axis")}


class Result(NamedTuple):
    table: Comparison
    chosen: Candidate
    rows: np.ndarray  # the usable ones, whether or not they were all compared
    model: Combiner | None  # the choice, if it has been fitted on all of those already


def run_comparison(
    reader: Combiner,
    training: Training,
    candidates: Candidates | None,
    cv: CrossValidation,
    metric: str,
    max_samples: MaxSamples,
    random_state: Seed,
    progress: bool | None,
) -> Result:
    """`training` is what `reader` read, and its options replace the candidates' own."""
    choice(metric, "metric", METRICS)
    rng, most, plan = _generator(random_state), sample_limit(max_samples, training.source), read_cv(cv, training)
    listed = None if candidates is None else given_candidates(candidates, training)
    usable = at_least_two(usable_rows(training))
    rows, samples = _draw(training, usable, most, rng)
    source, notes = samples.source, list(_on_the_samples(len(training.columns), len(usable), len(rows)))
    if misaligned := find_misalignment(source.to_array(samples.omit), source.member_names, samples.columns):
        warn(misaligned)
        notes.insert(0, f"Warning: {misaligned}.")

    contest = Contest(samples, _folds(plan, training, rows, rng), metric, options_of(reader))
    contest.check_metric()
    listed = listed or default_candidates(samples, min(len(train) for train, _ in contest.folds), metric)
    trials, skipped = _run_all(contest, listed, progress)
    ranked, chosen = rank(trials, contest)
    table = Comparison(
        metric=metric,
        n_samples=len(contest.scored),
        n_members=source.members,
        n_classes=source.classes,
        n_folds=len(contest.folds),
        recommended=chosen.candidate.name,
        rows=ranked,
        skipped=skipped,
        notes=(*notes, *_caveats(trials, contest, plan)),
        _combiners={trial.candidate.name: trial.combiner.set_params(**_needed_again(reader)) for trial in trials},
        _scores=None if metric in ALWAYS_SHOWN else {trial.candidate.name: trial.values[metric] for trial in trials},
    )
    return Result(table, chosen.candidate, usable, chosen.model if len(rows) == len(usable) else None)


def compare(
    profiles: Profiles,
    y: Labels,
    candidates: Candidates | None = None,
    cv: CrossValidation = 5,
    *,
    metric: str = "log_loss",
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
        A number means shuffled, stratified folds.
    metric : "log_loss", "error", "brier", "roc_auc", "average_precision", "balanced_accuracy" or "f1"
        What to rank by. The first three are always reported.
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
    nan_policy, member_axis, threads, input, class_axis
        As for the functions. They replace the candidates' own.

    Returns
    -------
    Comparison
        Prints its main rows, and `table()` gives them all. It has `best`, `recommended`, `rows`, `scores`, `skipped`,
        `combiner(name)` and `to_dict()`.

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
    reader = FixedRule(
        nan_policy=nan_policy, member_axis=member_axis, threads=threads, input=input, class_axis=class_axis
    )
    training = read_labelled(reader, profiles, y, classes, ignore_label, sample_weight, groups)
    return run_comparison(reader, training, candidates, cv, metric, max_samples, random_state, progress).table
