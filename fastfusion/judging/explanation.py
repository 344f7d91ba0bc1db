"""How much each member added to a prediction."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from types import EllipsisType

import numpy as np

from fastfusion.errors import printable
from fastfusion.execution.call import Call
from fastfusion.exporting import public
from fastfusion.inputs.checks import check_limit
from fastfusion.inputs.forms import Form
from fastfusion.inputs.holders import unwrap
from fastfusion.inputs.lazy import LazySource
from fastfusion.inputs.names import given_classes
from fastfusion.inputs.scores import as_pairs
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Name, Profiles
from fastfusion.judging.coalitions import MOST_EXACT_MEMBERS, Coalitions, coalition_count, coalitions
from fastfusion.migrations import Versioned
from fastfusion.models.names import CombinerLike, as_combiner
from fastfusion.models.summary import aligned
from fastfusion.selection.text import counted, decimal, plain, progress_bar

_MOST_MEMBERS = 2_000
_MOST_CONTRIBUTIONS = 2**28  # which take 2 GB
_MOST_FUSED_VALUES = 2**40  # which take minutes under the cheapest rule
_BLOCK_VALUES, _COALITIONS_AT_ONCE = 2**19, 32
_MOST_MEMBERS_SHOWN, _MOST_CLASSES_SHOWN = 15, 3


@dataclass(frozen=True, repr=False, eq=False)
class Explanation(Versioned):
    """What `explain` returns. It prints as a table, and `why[i]` explains sample i alone.

    Attributes
    ----------
    base : array (c,)
        The probabilities if every member gave its mean output.
    contributions : array (..., L, c)
        What each member adds to each class's probability.
    prediction : array (..., c)
        `base` plus the members' contributions, which is the model's `predict_proba`.
    members, classes : list
        Their names, or their numbers.
    is_exact : bool
        False past 12 members, where the contributions are estimates that still add up.
    """

    base: np.ndarray
    contributions: np.ndarray
    members: list[Name]
    classes: list[Name]
    is_exact: bool

    @property
    def prediction(self) -> np.ndarray:
        return self.base + self.contributions.sum(axis=-2)

    def __getitem__(self, samples: int | slice | tuple | np.ndarray | EllipsisType) -> Explanation:
        shape = self.contributions.shape
        numbers = np.arange(math.prod(shape[:-2])).reshape(shape[:-2])[samples]
        return replace(self, contributions=self.contributions.reshape(-1, *shape[-2:])[numbers])

    def to_dict(self) -> dict[str, object]:
        """Plain values, ready for JSON, with None for NaN."""
        return {name: plain(getattr(self, name)) for name in [*(field.name for field in fields(self)), "prediction"]}

    def _answered(self) -> np.ndarray:
        """The contributions (n, L, c) of the samples for which the model had an answer."""
        contributions = self.contributions.reshape(-1, len(self.members), len(self.classes))
        return contributions[~np.isnan(contributions[:, 0, 0])]

    def _is_one_sample(self) -> bool:
        return math.prod(self.contributions.shape[:-2]) == 1

    def _mean_sizes(self, column: int | None = None) -> tuple[list[str], np.ndarray]:
        """How far the leading members move a class's probability on average; by default, each sample's top class's."""
        contributions = self._answered()
        columns = (self.base + contributions.sum(axis=1)).argmax(axis=1) if column is None else [column]
        names, sizes = self._largest_first(abs(contributions[np.arange(len(contributions)), :, columns]).mean(axis=0))
        if len(names) < len(self.members):
            names[-1] = f"mean of {names[-1]}"
            sizes[-1] /= len(self.members) - len(names) + 1
        return names, sizes

    def _main_classes(self) -> list[int]:
        """Of one sample: the positive class of two, or else the most probable few."""
        prediction = self.prediction.reshape(-1)
        if len(prediction) == 2 and math.isclose(prediction.sum(), 1, abs_tol=1e-5):
            return [1]
        return np.argsort(-prediction, kind="stable")[:_MOST_CLASSES_SHOWN].tolist()

    def _largest_first(self, values: np.ndarray) -> tuple[list[str], np.ndarray]:
        """The members' names and rows, by the size of their first values. Those too many to show become one sum."""
        order = np.argsort(-abs(values.reshape(len(values), -1)[:, 0]), kind="stable")
        names = [printable(self.members[i]) for i in order[:_MOST_MEMBERS_SHOWN]]
        if len(order) > _MOST_MEMBERS_SHOWN:
            names[-1] = f"{len(order) - len(names) + 1:,} others"
        return names, np.add.reduceat(values[order], np.arange(len(names)))

    def _table_of_one(self) -> list[list[str]]:
        shown = self._main_classes()
        names, rows = self._largest_first(self._answered()[0][:, shown])
        return [
            ["", *(f"class {printable(self.classes[j])}" for j in shown)],
            ["base", *(decimal(value, ".3f") for value in self.base[shown])],
            *([name, *(decimal(value, "+.3f") for value in row)] for name, row in zip(names, rows, strict=True)),
            ["prediction", *(decimal(value, ".3f") for value in self.prediction.reshape(-1)[shown])],
        ]

    def __repr__(self) -> str:
        count = len(self._answered())
        if count == 0:
            return "There is nothing to explain: no sample has a prediction."
        if self._is_one_sample():
            title, table = "What each member adds to the probability", self._table_of_one()
        else:
            names, sizes = self._mean_sizes()
            title = f"How far each member moves the top class's probability, over {counted(count, 'sample')}"
            table = [["member", "mean size"], *([name, f"{size:.3f}"] for name, size in zip(names, sizes, strict=True))]
        lines = [title, "", *aligned(table)]
        if not self.is_exact:
            lines.append(f"Past {MOST_EXACT_MEMBERS} members these are estimates, which still add up.")
        return "\n".join(lines)


def _check_size(count: int, members: int, classes: int) -> None:
    check_limit("the number of members to explain", members, _MOST_MEMBERS, "check the axes, or ff.prune them first")
    values = members * classes
    most = max(min(_MOST_CONTRIBUTIONS // values, _MOST_FUSED_VALUES // (values * coalition_count(members))), 1)
    what = f"with {counted(members, 'member')} and {counted(classes, 'class')}, the number of samples to explain"
    check_limit(what, count, most, "explain those that matter, or a few at a time")


def _in_width(values: np.ndarray, source: Source) -> np.ndarray:
    """A binary background may have one score for a member where the profiles have two columns, or the reverse."""
    if values.shape[-1] == source.width:
        return values
    if source.width == 2:
        return as_pairs(values[..., 0], values.dtype, source.kind.is_logits)
    return np.diff(values) if source.kind.is_logits else values[..., 1:]


def _mean_values(background: Iterable[Source], source: Source, omit: bool) -> np.ndarray:
    """(L, width): each member's mean over the background, and NaN for one that is never present there.

    Infinite logits are left out, since a class that is masked in one sample is not masked in the typical one. If
    there is no finite value, the mean is infinite too, or 0 if the signs cancel.
    """
    totals, counts, signs = np.zeros((3, source.members, source.width))
    is_present = np.zeros(source.members, bool)
    for part in background:
        for _, block in part.checked_values(omit):
            block = _in_width(block, source)
            sums = block.sum(axis=0, dtype=np.float64)
            if np.isfinite(sums).all():
                totals, counts, is_present = totals + sums, counts + len(block), np.ones_like(is_present)
                continue
            is_finite = np.isfinite(block)
            totals += block.sum(axis=0, dtype=np.float64, where=is_finite)
            counts += is_finite.sum(axis=0)
            signs += np.isposinf(block).sum(axis=0) - np.isneginf(block).sum(axis=0)
            is_present |= ~np.isnan(block[:, :, 0]).all(axis=0)
    if not is_present.any():
        raise ValueError("the background has no sample with a member present; pass some typical profiles")
    means = np.divide(totals, counts, out=np.where(signs == 0, 0, np.copysign(np.inf, signs)), where=counts > 0)
    means[~is_present] = np.nan
    return means.astype(source.dtype)


def _require_means(means: np.ndarray, values: np.ndarray, names: list[Name]) -> None:
    lacking = [names[i] for i in np.flatnonzero(np.isnan(means[:, 0])) if not np.isnan(values[i]).all()]
    if lacking:
        raise ValueError(
            f"the members {lacking} are absent throughout the background, so there is nothing to compare their "
            "outputs with; pass a background in which they are present"
        )


def _fused_batches(
    call: Call, source: Source, values: np.ndarray, means: np.ndarray, batches: int
) -> Iterator[tuple[Coalitions, np.ndarray]]:
    """Each batch of coalitions, with its worths (K, n · c) for the members' values (L, n, width).

    Writing profiles costs more than fusing them. So all batches share one block, and rewrite only what differs.
    """
    members, _, width = values.shape
    off_and_on = np.stack([np.broadcast_to(means[:, None], values.shape), values], axis=1).reshape(2 * members, -1)
    rows_when_off, block, held = 2 * np.arange(members)[:, None], None, None
    for batch in coalitions(members, batches):
        size = batch.holds.shape[1]
        if block is None or held is None:
            block = off_and_on.take(rows_when_off + batch.holds, axis=0)
        else:
            changed, places = np.nonzero(batch.holds != held[:, :size])
            block[changed, places] = off_and_on.take(2 * changed + batch.holds[changed, places], axis=0)
        held = batch.holds
        profiles = block[:, :size].reshape(members, -1, width).swapaxes(0, 1)
        yield batch, call.run(source.holding(profiles)).reshape(size, -1)


def _shapley_values(
    call: Call, source: Source, values: np.ndarray, means: np.ndarray, progress: bool | None
) -> np.ndarray:
    """(n, L, c), from the members' values (L, n, width). One block of coalitions and samples is fused at a time."""
    members, count, _ = values.shape
    total, most_profiles = coalition_count(members), max(_BLOCK_VALUES // (members * source.classes), 1)
    step = max(most_profiles // min(total, _COALITIONS_AT_ONCE), 1)
    result = np.empty((count, members, source.classes))
    with progress_bar(count * total, "explaining", " coalitions", progress) as bar:
        for start in range(0, count, step):
            size = min(step, count - start)
            batches, sums = math.ceil(total / (most_profiles // size)), np.zeros((members, size * source.classes))
            for batch, worths in _fused_batches(call, source, values[:, start : start + size], means, batches):
                sums += batch.factors.astype(worths.dtype, copy=False) @ worths
                bar.update(size * len(worths))
            result[start : start + size] = sums.reshape(members, size, -1).swapaxes(0, 1)
    return result


def _read_samples(profiles: Profiles, form: Form) -> Source:
    """A Dask array is computed, since its explanation is no smaller than it is."""
    held = unwrap(profiles, form)
    if isinstance(held, LazySource):
        _check_size(math.prod(held.array.shape[:-2]), held.members, held.classes)
        held = held.reader(held.array.compute())
    _check_size(held.count, held.members, held.classes)
    return held


def _read_background(background: Profiles, form: Form, source: Source) -> Iterable[Source]:
    """Its members and classes are put in the order of those in `source`. A Dask array comes a chunk at a time."""
    if form.members is None:
        form = form._replace(members=source.member_names)
    if form.classes is None and source.class_names is not None:
        form = form._replace(classes=given_classes(source.class_names))
    held = unwrap(background, form)
    if (held.members, held.classes) != (source.members, source.classes):
        raise ValueError(
            f"the background has {counted(held.members, 'member')} and {counted(held.classes, 'class')}, but the "
            f"profiles have {source.members} and {source.classes}; give both in the same form"
        )
    if isinstance(held, LazySource):
        return (held.reader(chunk.compute()) for chunk in held.array.to_delayed().flat)
    return [held]


@public
def explain(
    model: CombinerLike, profiles: Profiles, background: Profiles | None = None, *, progress: bool | None = None
) -> Explanation:
    """Split each prediction into what every member added to it: its Shapley value.

    A member is switched off by replacing its values with their mean over `background`. Its contribution is the change
    in `predict_proba` when it is switched on, averaged over all the orders in which the members could be.

    Parameters
    ----------
    model : a fitted combiner, or a rule's name or function
    profiles : any form that the model takes
        One profile, or a batch.
    background : any form that the model takes, optional
        Typical profiles, such as those that the model was fitted on. By default, the batch itself. Logits are
        averaged as logits, leaving out infinite ones.
    progress : bool, optional
        By default a bar appears on a terminal or in a notebook once a run has taken two seconds.

    Returns
    -------
    Explanation
        Prints a table. `base` (c,) plus the sum of `contributions` (..., L, c) over the members is the prediction.
        They are NumPy arrays for every form of input, with the classes last.

    Notes
    -----
    Up to 12 members it is exact, at the cost of 2^L predictions for each sample. Past that it averages over a fixed
    set of random orders and their reverses: about 4,096 predictions, or 16 orders if that is more. It takes at most
    2,000 members, and as many samples as keep the result under 2 GB and the work under 2^40 values.

    A member that is absent from a sample is credited with the effect of its absence. For a model from
    `fastfusion fit --ranks`, explain its `combiner_` on `ff.convert.ranks(scores)`.

    Examples
    --------
    >>> model = ff.FixedRule("mean", input="binary")
    >>> usual = {"forest": np.array([0.1, 0.3]), "network": np.array([0.3, 0.1])}
    >>> ff.explain(model, {"forest": np.array([0.9]), "network": np.array([0.1])}, background=usual)
    What each member adds to the probability
    <BLANKLINE>
                class 1
    base          0.200
    forest       +0.350
    network      -0.050
    prediction    0.500
    """
    call = as_combiner(model)._call("proba")
    form = call.form
    source = _read_samples(profiles, form)
    members = form.members or source.member_names or list(range(source.members))
    class_names = source.class_names if form.classes is None else form.classes.tolist()
    if background is None and source.count < 2:
        raise ValueError("one profile cannot be compared with itself; pass background=, some typical profiles")
    typical = [source] if background is None else _read_background(background, form, source)
    means = _mean_values(typical, source, form.omit)
    values = np.empty((source.members, source.count, source.width), source.dtype)
    for start, block in source.checked_values(form.omit):
        values[:, start : start + len(block)] = block.swapaxes(0, 1)
    _require_means(means, values, members)

    # `run` makes no check of plausibility, which the profiles with replaced values need not pass.
    base = call.run(source.holding(means[None]))[0].astype(np.float64)
    contributions = _shapley_values(call, source, values, means, progress)
    return Explanation(
        base=base,
        contributions=contributions.reshape(*source.leading, source.members, source.classes),
        members=list(members),
        classes=list(class_names or range(source.classes)),
        is_exact=source.members <= MOST_EXACT_MEMBERS,
    )
