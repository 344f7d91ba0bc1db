"""What every combiner does once it knows its rule."""

from __future__ import annotations

import functools
import os
from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastfusion.execution.call import Call, Output
from fastfusion.execution.formula import Formula, Parameters, fingerprint, is_mutable
from fastfusion.execution.sinks import classes_of, labels_of, require_labels
from fastfusion.fitting import labels
from fastfusion.fitting.folds import Fold
from fastfusion.fitting.training import Training, read_training
from fastfusion.formats.onnx import export
from fastfusion.inputs.arrays import LABEL
from fastfusion.inputs.lazy import is_lazy, read_lazy
from fastfusion.inputs.types import Fused, Labels, Name, Profiles
from fastfusion.models.estimator import Estimator, State, estimator
from fastfusion.serving.scorer import Scorer, profile_shape

if TYPE_CHECKING:
    from onnx import ModelProto
    from sklearn.utils import Tags

Self = TypeVar("Self", bound="Combiner")
# What a model answers with. "probabilities": one distribution over the classes, and the likeliest as the label.
# "decision": one distribution, and a label by costs or thresholds. "multilabel": a probability and a yes or no for each
# label. "early_exit": one distribution, from only as many members as the sample needs.
OutputKind: TypeAlias = Literal["probabilities", "decision", "multilabel", "early_exit"]


class _Held(NamedTuple):
    """A model's prepared calls. Setting an attribute drops them."""

    calls: dict[Output, Call]
    formula: Formula  # keeps alive the arrays that `key` knows by identity
    key: Hashable  # None where nothing that the formula came from can change in place


def _predict(call: Call, profiles: Profiles) -> Fused:
    return labels_of(call(profiles), call.form, lambda: call.read(profiles))


def _top_k(call: Call, profiles: Profiles) -> tuple[np.ndarray, np.ndarray]:
    probabilities, columns = np.split(call(profiles), 2, axis=-1)
    columns, read = columns.astype(LABEL), functools.cache(lambda: call.read(profiles))
    require_labels(columns[..., 0], call.form, read)
    return labels_of(columns, call.form, read), probabilities.copy()


def _top_labels(call: Call, profiles: Profiles) -> np.ndarray:
    return _top_k(call, profiles)[0]


def _goes_by_position(formula: Formula) -> bool:
    """Whether some parameter has an entry for each member, and does not say which member by name."""
    per_member = [formula.parameters[name] for name, kind in formula.rule.kinds.items() if kind.per == "member"]
    if np.ndim(formula.temperatures):
        per_member.append(formula.temperatures)
    if "measure" in formula.parameters:
        return getattr(formula.parameters["measure"], "names", None) is None or bool(per_member)
    is_positional = any(value is not None and not isinstance(value, Mapping) for value in per_member)
    return is_positional or any(map(_goes_by_position, formula.parts))


@estimator
class Combiner(Estimator):
    """The base class of every model that fuses profiles, for annotations and `isinstance`.

    Each has `fit`, `predict`, `predict_proba`, `supports`, `score`, `scorer` and `save`.
    """

    _: KW_ONLY
    min_members: int = 1

    # Names beside its class's that stand for it, each with the arguments that it settles.
    _OTHER_NAMES: ClassVar[dict[str, Parameters]] = {}

    # A subclass learns in `_learn`, says in `_formula` what it then computes, and counts in `_parameter_count` what it
    # learns. The methods from here to `fit` describe it, so that no other code needs to ask for its class.

    def _learn(self, training: Training) -> State:
        """The fitted attributes, beyond the names of classes and members."""
        raise NotImplementedError

    def _formula(self) -> Formula:
        raise NotImplementedError

    def _parameter_count(self, members: int, classes: int) -> int:
        """How many numbers a fit learns, those of inner models included."""
        raise NotImplementedError

    def _output_kind(self) -> OutputKind:
        """It follows from the parameters alone, never from the data."""
        return "probabilities"

    def _needs_fit(self) -> bool:
        """Whether it learns anything beyond the names of the classes and members."""
        return True

    def _depends_on_order(self) -> bool:
        """Whether, once fitted, it would answer differently with the members in another order."""
        return _goes_by_position(self._formula())

    def _check_parameters(self) -> None:
        """Refuse bad parameters. A fit calls this before it reads any profile."""
        self._check_inner()

    def _check_inner(self) -> None:
        pass

    def _learn_out_of_fold(self, training: Training, folds: list[Fold]) -> Any:
        """For a model that fits its folds along with itself. With None, each fold is fitted on its own."""
        return None

    def fit(
        self: Self,
        profiles: Profiles,
        y: Labels,
        sample_weight: ArrayLike | None = None,
        classes: Labels | None = None,
        *,
        groups: Labels | None = None,
        ignore_label: Name = None,
    ) -> Self:
        """Learn from profiles whose true classes are known. They should be held out from the members' training.

        Parameters
        ----------
        profiles : any form that the functions take
        y : array (n,)
            Any sortable values.
        sample_weight : array (n,), optional
        classes : array (c,), optional
            The class of each column. By default the frames' columns, or else the sorted labels.
        groups : array (n,), optional
            For fits that make folds: no fold splits a group.
        ignore_label : optional
            Samples with this label are left out.
        """
        self._check_parameters()
        training = read_training(self, profiles, y, sample_weight, classes, groups=groups, ignore_label=ignore_label)
        return self._adopt({**training.names(), **self._learn(training)})

    def _call(self, output: Output) -> Call:
        """All that a prediction needs, from one state of the model."""
        held = vars(self).get("_held")
        if held is not None and held.key is None and output in held.calls:
            return held.calls[output]
        model = self._snapshot()
        model._require_fitted()
        formula, held = model._formula(), vars(model).get("_held")
        try:
            key = fingerprint(formula, is_fitted=True) if model._may_change_in_place(formula) else None
        except TypeError:
            return Call(formula, model._form(), output, model.threads)
        if held is None or held.key != key:
            held = vars(model)["_held"] = _Held({}, formula, key)
        if output not in held.calls:
            held.calls[output] = Call(formula.frozen(), model._form(), output, model.threads)
        return held.calls[output]

    def _may_change_in_place(self, formula: Formula) -> bool:
        return any(map(is_mutable, formula.values()))

    def _check_state(self) -> None:
        super()._check_state()
        if self.__sklearn_is_fitted__() and self._state():
            self._call("supports").recipe(self.n_members_, len(self.classes_))

    def __sklearn_tags__(self) -> Tags:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags

    def supports(self, profiles: Profiles) -> Fused:
        """The rule's own result, (..., c), which need not sum to 1."""
        return self._call("supports")(profiles)

    def predict_proba(self, profiles: Profiles) -> Fused:
        """The supports, clipped at 0 and normalised: (..., c), with column j for `classes_[j]`."""
        return self._call("proba")(profiles)

    def predict_log_proba(self, profiles: Profiles) -> Fused:
        """The natural logarithm of `predict_proba`. Products, pools and stackers keep it finite where that is 0."""
        return self._call("log_proba")(profiles)

    def predict_top_k(self, profiles: Profiles, k: int) -> tuple[Fused, Fused]:
        """The k most probable classes and their probabilities, each (..., k), best first."""
        if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
            raise ValueError(f"k must be a positive whole number; got {k!r}")
        call = self._call(int(k))
        if not is_lazy(profiles):
            return _top_k(call, profiles)
        lazy, classes = read_lazy(profiles, call.form), call.form.classes
        on_chunks = call.for_chunks(lazy.member_names)
        labels = lazy.map(functools.partial(_top_labels, on_chunks), LABEL if classes is None else classes.dtype, (k,))
        return labels, call(profiles)[..., :k]

    def predict(self, profiles: Profiles) -> Fused:
        """The class with the largest `predict_proba`; the first in a tie."""
        call = self._call("labels")
        if not is_lazy(profiles):
            return _predict(call, profiles)
        lazy, classes = read_lazy(profiles, call.form), call.form.classes
        on_chunks = call.for_chunks(lazy.member_names)
        on_chunks.recipe(*lazy.shape)
        predict = functools.partial(_predict, on_chunks)
        if not call.form.multi_label:
            return lazy.map(predict, LABEL if classes is None else classes.dtype)
        each: Fused = lazy.map(predict, LABEL, lazy.shape[1:])
        return each if lazy.class_axis is None else np.moveaxis(each, -1, lazy.class_axis)

    def score(
        self, profiles: Profiles, y: Labels, sample_weight: ArrayLike | None = None, *, ignore_label: Name = None
    ) -> float:
        """The share of samples that `predict` gets right."""
        call = self._call("labels")
        if is_lazy(profiles):
            from fastfusion.fitting.distributed import score_lazily

            return score_lazily(call, profiles, y, sample_weight, ignore_label)
        source = call.read(profiles)
        found, positions, weights = labels.weighted_labels(y, sample_weight, source, ignore_label)
        # Where the columns have no names, labels such as 1 to c would be scored against the wrong ones.
        unnamed = call.form.classes is None and source.class_names is None
        if not weights.any():
            raise ValueError("there is no sample (with any weight) to score")
        truth = labels.column_numbers(found, positions, classes_of(call.form, source), strict=unnamed)
        columns = require_labels(call.run(source), call.form, lambda: source)
        return float(np.average(columns.reshape(-1) == truth, weights=weights))

    def scorer(
        self,
        dtype: DTypeLike | None = None,
        shape: tuple[int, int] | None = None,
        output: Literal["proba", "supports", "log_proba"] = "proba",
    ) -> Scorer:
        """A callable for one profile at a time, with everything checked and compiled beforehand.

        Parameters
        ----------
        dtype : float32 or float64, optional
            The precision to cast to. By default both are readied, and each input keeps its own.
        shape : (L, c), optional
            Needed only by a `FixedRule` that has not been fitted. For binary input c is 2.
        output : "proba", "supports" or "log_proba"
            Which method's result to return, bit for bit.

        Examples
        --------
        >>> scorer = ff.FixedRule("median").scorer(shape=(3, 2))
        >>> scorer([[0.2, 0.8], [0.6, 0.4], [0.7, 0.3]])
        array([0.6, 0.4])
        """
        return Scorer(self, dtype, shape, output)

    def to_onnx(
        self,
        path: str | os.PathLike | None = None,
        dtype: DTypeLike = "float32",
        *,
        shape: tuple[int, int] | None = None,
    ) -> ModelProto:
        """The model as an ONNX graph, from `profiles` to `probabilities` and `label`. Needs the "onnx" extra.

        Parameters
        ----------
        path : optional
            Where to write it too.
        dtype : float32 or float64
            That of the graph's profiles and probabilities.
        shape : (L, c), optional
            Needed only by a `FixedRule` that has not been fitted. For binary input c is 2.
        """
        call = self._call("labels")
        return export(call, profile_shape(call.form, shape, "an ONNX graph"), dtype, path)
