"""Running only as many members as a sample needs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.errors import BadParameter, BadValue
from fastfusion.execution.call import Call
from fastfusion.execution.formula import Formula, Kind, in_order
from fastfusion.fitting.early_exit import fit_schedule
from fastfusion.inputs.arrays import library_of
from fastfusion.inputs.checks import number, one_each
from fastfusion.inputs.forms import Form, list_members, read_profiles
from fastfusion.inputs.plausibility import refuse_implausible
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Member, Name, Profiles
from fastfusion.models.base import Combiner, OutputKind
from fastfusion.models.estimator import estimator
from fastfusion.models.names import CombinerLike
from fastfusion.rules import RULES
from fastfusion.rules.declaration import PRIVATE_RULES
from fastfusion.wrappers.out_of_fold import CrossFits, Learned
from fastfusion.wrappers.wrapper import Wrapper

Features: TypeAlias = Any  # whatever the members take: an array, a tensor, a frame, a list, or a dict of those
Runner: TypeAlias = Callable[[Features], Member]
_Outputs: TypeAlias = list[np.ndarray | None]  # each member's values (rows, width), or None if it has not run
_OutputOf: TypeAlias = Callable[[int, np.ndarray], np.ndarray]  # from a member's position, and the rows


def _classes(form: Form) -> int:
    return 0 if form.classes is None else len(form.classes)


def _count(X: Features) -> int:
    if isinstance(X, Mapping):
        return _count(next(iter(X.values())))
    return X.shape[0] if hasattr(X, "shape") else len(X)


def _take(X: Features, rows: np.ndarray) -> Features:
    if isinstance(X, Mapping):
        return {key: _take(values, rows) for key, values in X.items()}
    if isinstance(X, Sequence):
        return [X[row] for row in rows.tolist()]
    if library_of(X) == "pyarrow":
        return X.take(rows)
    if hasattr(X, "tocsr"):
        return X.tocsr()[rows]
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]


def _all_values(source: Source, omit: bool) -> np.ndarray:
    """(n, L, width): checked, and not decoded."""
    values = source.values().reshape(source.count, source.members, source.width)
    if source.count:
        source.check(0, values, omit)
    return values


def _judge(call: Call, outputs: _Outputs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The probabilities from the members so far, how far the best class leads the next, and that class."""
    probabilities, costs = call.run(call.read(outputs)), call.formula.costs
    merits = probabilities.astype(np.float64)
    if costs is not None:
        merits = merits * costs if costs.ndim == 1 else -merits @ costs
    second, best = np.partition(merits, -2, axis=1)[:, -2:].T
    return probabilities, best - second, merits.argmax(axis=1)


def _stepping(formula: Formula, form: Form, threads: int | None) -> Call:
    """The inner model's call, for `_Outputs`."""
    return Call(formula, form._replace(member_axis=None, class_axis=None, omit=True), "proba", threads)


@functools.lru_cache(maxsize=16)
def _stepping_within(whole: Call) -> Call:
    return _stepping(whole.formula.parts[0], whole.form, whole.threads)


def _settle(whole: Call, count: int, output_of: _OutputOf) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities, and how many members each sample needed."""
    call, rows, plan = _stepping_within(whole), np.arange(count), whole.formula.parameters
    outputs: _Outputs = [None] * len(plan["order"])
    results, runs = np.zeros((count, _classes(whole.form)), np.float32), np.empty(count, np.int64)
    for step, (member, threshold) in enumerate(zip(plan["order"].tolist(), [*plan["thresholds"], -1], strict=True)):
        if not len(rows):
            break
        outputs[member] = output_of(member, rows)
        if threshold < np.inf:
            probabilities, leads, _ = _judge(call, outputs)
            results = results.astype(np.result_type(results, probabilities), copy=False)
            results[rows], runs[rows], goes_on = probabilities, step + 1, ~(leads > threshold)
            rows, outputs = rows[goes_on], [None if output is None else output[goes_on] for output in outputs]
    return results, runs


def _read_output(output: Member, name: Name, rows: np.ndarray, form: Form) -> np.ndarray:
    """What a member returned for these rows, as checked values (rows, width)."""
    classes = _classes(form)
    if output is None and form.omit:
        return np.full((len(rows), 1 if form.is_binary else classes), np.nan, np.float32)
    source = read_profiles({name: output}, form._replace(members=None, shape=None, min_members=1))
    if (source.leading, source.classes) != ((len(rows),), classes):
        raise ValueError(
            f"member {name!r} was given {len(rows)} rows, and should return {classes} classes for each, but it "
            f"returned the shape {(*source.leading, source.width)}"
        )
    refuse_implausible(source, form)
    return _all_values(source, form.omit)[:, 0]


def _from_block(block: np.ndarray, member: int, rows: np.ndarray) -> np.ndarray:
    return block[rows, member]


@estimator
class Cascade(Wrapper):
    """Runs the members one by one, and stops for a sample once its answer is settled.

    After each member it fuses those run so far, and stops if the best class leads the next by more than that
    step's threshold. The order and the thresholds are fitted to cost least.

    Parameters
    ----------
    combiner : Combiner, str, rule function or FrozenEstimator
        It fuses the members run so far, with the rest absent. Around a `Decision`, a class's lead is in expected
        cost, or in multiplied probability.
    member_costs : array (L,), or a dict by name, optional
        What it costs to run each member on a sample; by default 1.
    tolerance : float, default 0.01
        The share of samples whose label may differ from the whole ensemble's. The fit spends two samples less than
        that for each threshold, so that it holds on average for new samples. It is no bound.
    input, class_axis, member_axis, nan_policy, min_members, sanity_check, threads
        As for every combiner. They hold for the inner model too.

    Attributes
    ----------
    combiner_ : Combiner
        The fitted inner model.
    order_ : array (L,)
        The members' positions, in the order in which they run.
    thresholds_ : array (L - 1,)
        inf at a step where it never stops. Past 32 members, it looks again only after a quarter more have run.
    cost_ : float
        The mean cost of a training sample.

    Examples
    --------
    >>> profiles, y = ff.datasets.load_digits_ensemble()
    >>> cascade = ff.Cascade("mean").fit(profiles[:1000], y[:1000])
    >>> bool(cascade.members_run(profiles[1000:]).mean() < 2)
    True
    """

    combiner: CombinerLike
    member_costs: ArrayLike | Mapping[Name, float] | None = None
    tolerance: float = 0.01

    combiner_: Combiner = field(init=False)
    order_: np.ndarray = field(init=False)
    thresholds_: np.ndarray = field(init=False)
    cost_: float = field(init=False)

    def _output_kind(self) -> OutputKind:
        return "early_exit"

    def _parameter_count(self, members: int, classes: int) -> int:
        return super()._parameter_count(members, classes) + 2 * members

    def _member_costs(self, source: Source) -> np.ndarray:
        given = np.ones(source.members) if self.member_costs is None else self.member_costs
        placed = in_order(given, "member_costs", Kind("member"), source.member_names)
        costs = one_each(placed, "member_costs", source.members, "member")
        if costs.min() < 0 or not costs.any():
            raise BadParameter(f"member_costs must not be negative, nor all 0; got {self.member_costs!r}")
        return costs

    def _fit_around(self, fits: CrossFits) -> Learned | None:
        if fits.is_judging:  # its thresholds are fitted on the very samples that the inner model has seen
            return None
        samples = fits.samples
        tolerance, costs = number(self.tolerance, "tolerance", 0, 1), self._member_costs(samples.source)
        model, held_out = fits.fit(self.combiner)
        values, formula, form = _all_values(samples.source, samples.omit), model._formula(), model._form()
        together = _stepping(formula, form, self.threads)
        one_member = form._replace(members=None, shape=None, min_members=1)
        alone = _stepping(RULES["mean"].formula()._replace(costs=formula.costs), one_member, self.threads)

        def judge(members: Collection[int], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return _judge(together, [values[rows, i] if i in members else None for i in range(len(costs))])[1:]

        def screen(member: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return _judge(alone, [values[rows, member]])[1:]

        cost, order, thresholds = fit_schedule(judge, samples.weights, costs, tolerance, screen)
        state = {"combiner_": model, "order_": np.array(order), "thresholds_": thresholds, "cost_": float(cost)}
        return state, held_out

    def _compose(self, *inner: Formula) -> Formula:
        costs = inner[0].costs
        formula = PRIVATE_RULES["cascade"].formula(
            order=self.order_, thresholds=self.thresholds_, by_costs=costs is not None
        )
        return formula._replace(parts=inner, costs=costs)

    def _check_state(self) -> None:
        if self._state():
            number(self.cost_, "cost", 0)
        super()._check_state()

    def _form(self) -> Form:
        return super()._form()._replace(in_memory=True)

    def members_run(self, profiles: Profiles) -> np.ndarray:
        """How many members each sample needs, (n,)."""
        call = self._call("proba")
        source = call.read(profiles)
        refuse_implausible(source, call.form)
        runs = np.empty(source.count, np.int64)
        for start, block in source.checked_values(call.form.omit):
            runs[start : start + len(block)] = _settle(call, len(block), functools.partial(_from_block, block))[1]
        return runs.reshape(source.leading)

    def run(self, members: Sequence[Runner | None] | Mapping[Name, Runner | None], X: Features) -> np.ndarray:
        """What `predict_proba` would give, (n, c), from as few calls of the members as the samples need.

        Parameters
        ----------
        members : list or dict of callables
            Each takes the undecided rows of X, and returns its outputs for them. One that no row needs is not called.
            Under nan_policy="omit", a member may be missing, or return None.
        X : array, tensor, frame, sparse matrix or list, or a dict of those
            The members' input, with a row for each sample.
        """
        call, count = self._call("proba"), _count(X)
        form, needed = call.form._replace(member_axis=None), len(call.formula.parameters["order"])
        runners = list_members(members, form)[0]
        if len(runners) != needed:
            raise ValueError(f"this Cascade was fitted on {needed} members, but {len(runners)} were given")
        names = form.members or list(range(needed))
        for name, runner in zip(names, runners, strict=True):
            if not callable(runner) and not (runner is None and form.omit):
                raise TypeError(f"member {name!r} must be a callable, such as model.predict_proba; got {runner!r}")

        def output_of(member: int, rows: np.ndarray) -> np.ndarray:
            runner = runners[member]
            output = runner(X if len(rows) == count else _take(X, rows)) if callable(runner) else None
            try:
                return _read_output(output, names[member], rows, form)
            except BadValue as error:
                error.member = member
                raise error.at(int(rows[error.sample])) from None

        return _settle(call, count, output_of)[0]
