"""One two-class combiner, and one threshold, for each label."""

from __future__ import annotations

from dataclasses import field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.errors import BadParameter, ImplausibleInput
from fastfusion.execution.formula import Formula, Kind, in_order
from fastfusion.execution.sinks import require_labels
from fastfusion.fitting import labels
from fastfusion.fitting.metrics import MetricLike, standard_error
from fastfusion.fitting.multipliers import fit_threshold, label_metric
from fastfusion.fitting.training import Training
from fastfusion.inputs.forms import Form, read_profiles
from fastfusion.inputs.frames import column_names, is_frame
from fastfusion.inputs.plausibility import refuse_implausible
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Labels, Name, Profiles
from fastfusion.models.base import Combiner, OutputKind
from fastfusion.models.estimator import estimator
from fastfusion.models.names import CombinerLike
from fastfusion.rules.composites import check_multi_label_input
from fastfusion.rules.declaration import PRIVATE_RULES
from fastfusion.wrappers.out_of_fold import CrossFits
from fastfusion.wrappers.wrapper import NO_DECISIONS, Wrapper, weighted_samples

if TYPE_CHECKING:
    from sklearn.utils import Tags

_NO_AND_YES = np.arange(2)
_NO_AND_YES.setflags(write=False)
_MOST_JUDGED = 2000  # samples, and labels, in the search for a better order of y's columns
_CLEAR = 4  # standard errors


def _read_truth(y: Any, source: Source, names: list[Name] | None, ignore_label: Name) -> np.ndarray:
    """(n, c) of 0 and 1, with -1 for what is ignored. A frame's columns are matched with the labels' `names`."""
    y = labels.in_sample_order(y, source, "y")
    if is_frame(y) and names is not None:
        y = np.transpose(in_order({name: np.asarray(y[name]) for name in column_names(y)}, "y", Kind("class"), names))
    axis = len(source.leading) if source.class_axis is None else source.class_axis
    shape = (*source.leading[:axis], source.classes, *source.leading[axis:])
    truth = np.asarray(y.toarray() if hasattr(y, "toarray") else labels.joined(y))
    if isinstance(y, list | tuple) and y and all(np.shape(row) == shape[1:] for row in y):  # samples, not batches
        truth = truth.reshape(-1, *shape[1:])
    if truth.shape != shape or np.ma.is_masked(y):
        raise ValueError(
            f"y needs a 0 or a 1 for each sample and label, the shape {shape}, but has {truth.shape}; scikit-learn's "
            "MultiLabelBinarizer makes that from lists of labels"
        )
    truth = np.moveaxis(truth, axis, -1).reshape(source.count, source.classes)
    is_ignored = np.zeros(truth.shape, bool) if ignore_label is None else truth == ignore_label
    is_bad = ~(is_ignored | (truth == 0) | (truth == 1))
    if is_bad.any():
        sample = int(is_bad.any(axis=1).argmax())
        raise ValueError(
            f"y may hold only 0 and 1, but {source.name_sample(sample)} has {truth[is_bad].tolist()[0]!r}; mark what "
            "is unknown with a number such as -1, and pass that as ignore_label"
        )
    return np.where(is_ignored, -1, truth == 1)


def _known_values(source: Source, truth: np.ndarray, omit: bool) -> np.ndarray:
    """(n, L, c), checked. Where the truth is ignored any value may stand, so 0.5 takes its place."""
    values = np.empty((source.count, source.members, source.classes), source.dtype)
    for start, block in source.blocks():
        np.copyto(block, 0.5, where=truth[start : start + len(block), None] < 0)
        source.check(start, block, omit)
        values[start : start + len(block)] = block
    return values


def _refuse_other_order(values: np.ndarray, truth: np.ndarray, are_logits: bool) -> None:
    """Raise if another order of y's columns halves the members' squared error.

    The order is sought on half of the samples and judged on the rest, since among many labels some match by chance.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.special import expit

    rows = np.random.default_rng(0).permutation(len(truth))[:_MOST_JUDGED]
    if len(rows) < 20 or truth.shape[1] > _MOST_JUDGED:
        return
    supports, truth = np.nan_to_num(expit(values[rows]) if are_logits else values[rows], nan=0.5), truth[rows]
    scores, half = supports.mean(axis=1), len(rows) // 2
    order = linear_sum_assignment(scores[:half].T @ (truth[:half] == 1).astype(scores.dtype), maximize=True)[1]
    is_known = (truth >= 0) & (truth[:, order] >= 0)
    as_given, reordered = ((is_known * (scores - y) ** 2)[half:].sum(axis=1) for y in (truth, truth[:, order]))
    gains = as_given - reordered
    if gains.sum() >= as_given.sum() / 2 and gains.mean() > _CLEAR * standard_error(gains):
        raise ImplausibleInput(
            f"the members fit y far better with its columns in the order {labels.show_names(order.tolist())}, so y "
            "probably lists the labels in another order than they do; reorder y, or pass sanity_check=False"
        )


@estimator
class MultiLabel(Wrapper):
    """For samples that may have any number of labels. Each label gets its own two-class combiner and threshold.

    `y` and `predict` are (n, c) of 0 and 1, and the rows of `predict_proba` need not sum to 1.

    Parameters
    ----------
    combiner : Combiner, str or rule function
        A copy of it is fitted for each label.
    metric : str, scorer or None, default "f1"
        What each threshold is tuned for, on held-out results, as for `Decision`. With None they are all 0.5.
    input : {"probabilities", "multilabel", "multilabel_logits"}
        The first two mean the same here.
    class_axis, member_axis, nan_policy, min_members, sanity_check, threads
        As for every combiner. They hold for the inner models too.

    Attributes
    ----------
    combiners_ : list of Combiner
        One for each label, with the classes 0 and 1.
    thresholds_ : array (c,)
        A sample has the labels whose probabilities are over these.

    Notes
    -----
    A label with no positive sample keeps the threshold 0.5, and is refused by an inner model that needs both classes.
    A tuned threshold is at most 1 - 3e-7, which float32 can tell from 1, so wrap `Calibrated` around a rule that is
    as sure of itself as the product.

    Examples
    --------
    >>> profiles = np.array([[[0.3, 0.9]], [[0.1, 0.8]], [[0.4, 0.2]], [[0.2, 0.1]]])
    >>> ff.MultiLabel("mean").fit(profiles, [[1, 1], [0, 1], [1, 0], [0, 0]]).predict(profiles[:2])
    array([[1, 1],
           [0, 1]])
    """

    combiner: CombinerLike
    metric: MetricLike | None = "f1"

    combiners_: list[Combiner] = field(init=False)
    thresholds_: np.ndarray = field(init=False)

    _FIT_ONLY = ("metric",)

    def _output_kind(self) -> OutputKind:
        return "multilabel"

    def _refused_kinds(self) -> dict[OutputKind, str]:
        return NO_DECISIONS

    def _parameter_count(self, members: int, classes: int) -> int:
        return classes * (super()._parameter_count(members, 2) + (self.metric is not None))

    def _check_parameters(self) -> None:
        check_multi_label_input(self.input)
        if self.metric is not None:
            label_metric(self.metric)
        super()._check_parameters()

    def _fit_label(self, training: Training) -> tuple[Combiner, float]:
        fits = CrossFits(weighted_samples(training), self)
        if self.metric is None:
            return fits.fit(self.combiner).model, 0.5
        fits = fits.with_folds()
        model, held_out = fits.fit(self.combiner)
        return model, fit_threshold(*fits.scored(held_out), label_metric(self.metric))

    def fit(
        self,
        profiles: Profiles,
        y: Labels,
        sample_weight: ArrayLike | None = None,
        classes: Labels | None = None,
        *,
        groups: Labels | None = None,
        ignore_label: Name = None,
    ) -> MultiLabel:
        """As for any combiner, but `y` is (n, c) of 0 and 1, and `ignore_label` leaves out single entries of it.

        The labels are named by `classes`, or else by the columns of the members' frames, or of `y`.
        """
        self._check_parameters()
        form = self._fresh_form(classes)._replace(multi_label=True)
        source = read_profiles(profiles, form)
        refuse_implausible(source, form)
        self._check_limits(source.members, 2)
        names = source.class_names if form.classes is None else form.classes.tolist()
        truth = _read_truth(y, source, names, ignore_label)
        names_in_y = column_names(y) if is_frame(y) else None
        known = labels.choose_classes(classes, names or names_in_y, None, source.classes)
        weights, values = labels.sample_weights(sample_weight, source), _known_values(source, truth, form.omit)
        numbers = None if groups is None else labels.distinct_labels(groups, source, "groups")[1]
        if self.sanity_check and names is None:
            _refuse_other_order(values, np.where(weights[:, None] > 0, truth, -1), form.kind.is_logits)
        fits = []
        for j, name in enumerate(known.tolist()):
            scores = np.ascontiguousarray(values[:, :, j : j + 1])
            one_label = Source(scores, scores.shape, source.dtype, "binary_logits" if form.kind.is_logits else "binary")
            one_label.member_names = source.member_names
            answers, known_weights = truth[:, j].clip(0), weights * (truth[:, j] >= 0)
            training = Training(one_label, answers, known_weights, _NO_AND_YES, form.omit, self.threads, numbers)
            try:
                fits.append(self._fit_label(training))
            except BadParameter:
                raise
            except ValueError as error:
                raise ValueError(f"for the label {name!r}, with the classes 0 and 1: {error}") from None
        models, thresholds = zip(*fits, strict=True)
        state = {"classes_": known, "n_members_": source.members, "member_names_": source.member_names}
        return self._adopt(self._owned({**state, "combiners_": list(models), "thresholds_": np.array(thresholds)}))

    def _inner_classes(self) -> np.ndarray:
        return _NO_AND_YES

    def _compose(self, *inner: Formula) -> Formula:
        if len(inner) != len(self.classes_):
            raise ValueError("there must be a combiner for each label")
        parts = (part._replace(costs=None).by_position(self.member_names_, _NO_AND_YES) for part in inner)
        return PRIVATE_RULES["per_label"].formula(thresholds=self.thresholds_)._replace(parts=tuple(parts))

    def _form(self) -> Form:
        return super()._form()._replace(multi_label=True)

    def score(
        self, profiles: Profiles, y: Labels, sample_weight: ArrayLike | None = None, *, ignore_label: Name = None
    ) -> float:
        """The share of samples that `predict` gives exactly the right labels, as scikit-learn's accuracy is."""
        call = self._call("labels")
        source = call.read(profiles)
        refuse_implausible(source, call.form)
        classes = np.asarray(call.form.classes).tolist()
        is_named = source.class_names is not None or classes != list(range(len(classes)))
        truth = _read_truth(y, source, classes if is_named else None, ignore_label)
        weights = labels.sample_weights(sample_weight, source) * (truth >= 0).any(axis=1)
        if not weights.any():
            raise ValueError("there is no sample (with any weight) to score")
        # A sample that does not count gets harmless values throughout, and so always has a label.
        truth[weights == 0] = -1
        known = source.holding(_known_values(source, truth, call.form.omit))
        is_right = (truth < 0) | (truth == require_labels(call.run(known), call.form, lambda: known))
        return float(np.average(is_right.all(axis=1), weights=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.two_d_labels = True
        return tags
