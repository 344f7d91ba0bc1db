"""Watching the members of an ensemble, without labels."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastfusion.errors import ImplausibleInput
from fastfusion.execution.call import Call
from fastfusion.fitting.labels import choose_classes
from fastfusion.inputs.arrays import library_in
from fastfusion.inputs.forms import Form, read_profiles
from fastfusion.inputs.lazy import LazySource, read_dask
from fastfusion.inputs.plausibility import implausibility
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Labels, NanPolicy, Profiles
from fastfusion.models.estimator import Estimator, estimator
from fastfusion.rules import RULES
from fastfusion.selection.text import percent
from fastfusion.streams import ranks
from fastfusion.streams.health import Health

if TYPE_CHECKING:
    from sklearn.utils import Tags

_FEWEST_IN_REFERENCE, _MOST_IN_REFERENCE, _MOST_IN_BATCH = 20, 100_000, 10_000
_MOST_VALUES, _FEWEST_SAMPLED = 2**22, 100  # wide profiles are sampled more sparingly, down to so many
_LEAST_RISE_IN_ABSENCE, _STANDARD_ERRORS = 0.05, 4


class _Sample(NamedTuple):
    source: Source
    drawn_from: int  # how many profiles there were
    refusal: str | None  # why other calls would find them implausible


def _sample_rows(count: int, values_in_each: int, most: int) -> np.ndarray:
    """At random, since every k-th sample could follow a cycle in the data."""
    size = min(count, most, max(_MOST_VALUES // values_in_each, _FEWEST_SAMPLED))
    return np.sort(np.random.default_rng(0).choice(count, size, replace=False))


def _read_sample(profiles: Profiles, form: Form, most: int, threads: int | None) -> _Sample:
    """Every value is checked, even outside the sample, and nothing is refused as implausible."""
    unjudged = form._replace(sanity_check=False)
    held = read_dask(profiles, unjudged) if library_in(profiles) == "dask" else read_profiles(profiles, form)
    labelling = Call(RULES["mean"].formula(), unjudged, "labels", threads)
    if isinstance(held, LazySource):
        import dask

        held.array = held.array if np.isfinite(held.array.shape).all() else held.array.compute_chunk_sizes()
        leading = held.array.shape[:-2]
        rows = _sample_rows(math.prod(leading), held.members * held.width, most)
        values, _ = dask.compute(held.array.vindex[np.unravel_index(rows, leading)], held.map(labelling.run).sum())
        whole = sample = held.reader(values)
        count = math.prod(leading)
    else:
        whole, sample, count = held, held, held.count
        rows = _sample_rows(count, held.members * held.width, most)
        if len(rows) < count:
            labelling.run(held)
            sample = held.take(rows)
    return _Sample(sample, count, implausibility(whole, form))


def _supports(sample: Source, omit: bool) -> np.ndarray:
    """(n, L, c). Multi-label profiles get one more column, which stands for no label."""
    supports = sample.to_array(omit)
    if sample.kind.is_exclusive:
        return supports
    return np.concatenate([supports, 1 - supports.max(axis=2, keepdims=True)], axis=2)


def _absent_shares(supports: np.ndarray) -> np.ndarray:
    return np.isnan(supports[:, :, 0]).sum(axis=0) / max(len(supports), 1)


@estimator
class Monitor(Estimator):
    """Names the member of an ensemble that has broken, without labels.

    It judges each member by what the others say, so a change in the population, which moves all the members, blames
    nobody. It keeps quantiles of the reference, so its file does not grow with the number of samples.

    Parameters
    ----------
    input, class_axis, member_axis, sanity_check, threads
        As for the functions.
    nan_policy : "omit" or "raise"
        By default a member whose row holds a NaN is counted as absent.

    Examples
    --------
    >>> profiles, _ = ff.datasets.load_digits_ensemble()
    >>> monitor = ff.Monitor().fit(profiles[::2])
    >>> recent = profiles[1::2].copy()
    >>> monitor.check(recent).suspects
    []
    >>> recent[:, 4] = recent[:, 4, ::-1]  # one member's classes are reversed
    >>> monitor.check(recent).suspects
    [4]
    """

    nan_policy: NanPolicy = field(default="omit", kw_only=True)

    _quantiles: list[ranks.Quantiles] = field(init=False)
    _label_shares: np.ndarray = field(init=False)
    _absent: np.ndarray = field(init=False)
    _samples: int = field(init=False)

    def fit(self, profiles: Profiles, y: Labels | None = None) -> Monitor:
        """Take profiles from a time when every member was healthy as the reference.

        They should be held out from the members' training. Of more than 100,000, a random sample is used. `y` is
        ignored.
        """
        form = self._fresh_form()
        source, _, refusal = _read_sample(profiles, form, _MOST_IN_REFERENCE, self.threads)
        if refusal:
            raise ImplausibleInput(refusal)
        if source.members < 2 or source.count < _FEWEST_IN_REFERENCE:
            raise ValueError(
                f"a monitor needs at least 2 members and {_FEWEST_IN_REFERENCE} samples, but there are "
                f'{source.members} and {source.count}; for a table of positive-class scores pass input="binary"'
            )
        supports = _supports(source, form.omit)
        absent, shares = _absent_shares(supports), ranks.label_shares(supports)
        if absent.max() == 1:
            raise ValueError(
                f"{source.name_member(int(absent.argmax()))} is absent throughout; add samples of it, or drop it"
            )
        return self._adopt(
            {
                "classes_": choose_classes(None, source.class_names, None, source.classes),
                "n_members_": source.members,
                "member_names_": source.member_names,
                "_quantiles": ranks.summarise(supports, shares),
                "_label_shares": shares,
                "_absent": absent,
                "_samples": len(supports),
            }
        )

    def check(self, profiles: Profiles) -> Health:
        """Compare recent profiles with the reference. A few hundred are enough; of over 10,000, a sample is used.

        Profiles that other calls would refuse as implausible are reported on. A value that no rule can take is refused.
        """
        monitor = self._snapshot()
        monitor._require_fitted()
        form = monitor._form()
        if isinstance(profiles, Mapping) and form.members is None and form.sanity_check:
            raise ImplausibleInput(
                "the reference had no names, so the members of a dict cannot be matched with it; fit the monitor on a "
                "dict, or pass a list in the reference's order"
            )
        source, count, refusal = _read_sample(profiles, form, _MOST_IN_BATCH, monitor.threads)
        supports = _supports(source, form.omit)
        findings, absent = ranks.judge(monitor._quantiles, supports, monitor._label_shares), _absent_shares(supports)
        names = monitor.member_names_ or list(range(monitor.n_members_))
        faults = dict(monitor._faults(findings, absent, len(supports)))
        lines = [f"Member {names[member]!r} {fault}." for member, fault in faults.items()]
        lines = lines or ["No member is a suspect."]
        if findings.shift.max() > ranks.LEAST_SUSPECT_SHIFT and len(names) == 2:
            lines.append("The two members disagree more than they did. A shift alone cannot tell which is at fault.")
        elif findings.shift.max() > ranks.LEAST_SUSPECT_SHIFT and not faults:
            lines.append("Where there is a shift, the other members have moved too, so the data may have changed.")
        if refusal:
            lines.append(f"Other calls would refuse this batch: {refusal}.")
        shares = ranks.label_shares(supports)
        population_shift = float(abs(shares - monitor._label_shares).sum() / 2) if shares.any() else 0.0
        suspects = [names[member] for member in faults]
        return Health(suspects, findings.shift, absent, population_shift, names, lines, count)

    def _faults(self, findings: ranks.Findings, absent: np.ndarray, samples: int) -> Iterator[tuple[int, str]]:
        """Each suspect's position, and the reason in words."""
        usual = self._absent
        pooled = (absent * samples + usual * self._samples) / (samples + self._samples)
        # Adding one sample's worth keeps a single absence in a small batch from counting.
        chance = _STANDARD_ERRORS * np.sqrt(pooled * (1 - pooled) * (1 / max(samples, 1) + 1 / self._samples))
        notable = np.maximum(np.minimum(usual, (1 - usual) / 2), _LEAST_RISE_IN_ABSENCE)
        is_missed = absent - usual > np.maximum(chance + 1 / max(samples, 1), notable)
        for member in range(self.n_members_):
            if is_missed[member]:
                yield (
                    member,
                    f"is absent from {percent(absent[member])} of the samples, up from {percent(usual[member])}",
                )
            elif findings.is_stuck[member]:
                yield member, "is constant: it gives every sample the same answer"
            elif findings.stands_out[member]:
                yield member, f"has moved against the others: its shift is {findings.shift[member]:.2f}"

    def _check_state(self) -> None:
        super()._check_state()
        if self._state():
            columns = len(self.classes_) + (not self._fresh_form().kind.is_exclusive)
            shapes = self._label_shares.shape, self._absent.shape
            if shapes != ((columns,), (self.n_members_,)) or not self._samples > 0:
                raise ValueError("the reference is not for these members and classes")
            ranks.check(self._quantiles, self.n_members_, columns)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags
