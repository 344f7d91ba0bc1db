"""What every combiner does once it knows its rule."""

from __future__ import annotations

import functools
import os
from dataclasses import KW_ONLY, field
from typing import TYPE_CHECKING, ClassVar, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastfusion.execution.call import Call, Output
from fastfusion.execution.formula import Formula, Parameters
from fastfusion.execution.sinks import classes_of, labels_of, require_labels
from fastfusion.fitting import labels
from fastfusion.fitting.folds import Fold
from fastfusion.fitting.training import Training, check_index, read_training, without_ignored
from fastfusion.formats.onnx import export
from fastfusion.inputs.arrays import LABEL
from fastfusion.inputs.forms import Form
from fastfusion.inputs.lazy import is_lazy, read_lazy
from fastfusion.inputs.types import Fused, Labels, Name, Profiles
from fastfusion.models.estimator import Estimator, State, estimator
from fastfusion.serving.scorer import Scorer, profile_shape

if TYPE_CHECKING:
    from onnx import ModelProto
    from sklearn.utils import Tags

Self = TypeVar("Self", bound="Combiner")
# What a model answers with. "probabilities": one distribution over the classes, and the likeliest as the label.
# "decision" and "costs": one distribution, and a label by tuned thresholds or by the least expected cost.
# "multilabel": a probability and a yes or no for each label.
# "early_exit": one distribution, from only as many members as the sample needs.
OutputKind: TypeAlias = Literal["probabilities", "decision", "costs", "multilabel", "early_exit"]


def _predict(call: Call, profiles: Profiles) -> Fused:
    return labels_of(call(profiles), call.form, lambda: call.read(profiles))


def _top_k(call: Call, profiles: Profiles) -> tuple[np.ndarray, np.ndarray]:
    probabilities, columns = np.split(call(profiles), 2, axis=-1)
    columns, read = columns.astype(LABEL), functools.cache(lambda: call.read(profiles))
    require_labels(columns[..., 0], call.form, read)
    return labels_of(columns, call.form, read), probabilities.copy()


def _top_labels(call: Call, profiles: Profiles) -> np.ndarray:
    return _top_k(call, profiles)[0]


@estimator
class Combiner(Estimator):
    """The base class of every model that fuses profiles, for annotations and `isinstance`.

    Each has `fit`, `predict`, `predict_proba`, `supports`, `score`, `scorer` and `save`.
    """

    _: KW_ONLY
    min_members: int = 1

    _fills_masks: bool = field(init=False)  # if set, a class that every member masks is not forced to 0

    # Names beside its class's that stand for it, each with the arguments that it settles.
    _OTHER_NAMES: ClassVar[dict[str, Parameters]] = {}
    # Whether it averages several other models, which a comparison holds to be the safe choice.
    _HEDGES: ClassVar[bool] = False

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
        return self._formula().depends_on_order()

    def _check_parameters(self) -> None:
        """Refuse bad parameters. A fit calls this before it reads any profile."""

    def _frozen_inside(self) -> Combiner | None:
        """A fitted model that it takes as it is, whose members and classes the training data must then match."""
        return None

    def _learn_out_of_fold(self, training: Training, folds: list[Fold]) -> list[State] | None:
        """The state for all the samples and then for each fold, if it fits them together more cheaply than apart."""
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
        frozen = self._frozen_inside()
        training = read_training(
            frozen or self, profiles, y, sample_weight, classes, frozen is not None, groups, ignore_label
        )
        return self._adopt({**training.names(), **self._learn(training)})

    def _formula_for(self, output: Output) -> Formula:
        return self._formula()

    def _call(self, output: Output) -> Call:
        """All that a prediction needs, from one state of the model. Setting any attribute drops these calls."""
        calls = vars(self).get("_held")
        if calls is not None and (call := calls.get(output)) is not None:
            return call
        model = self._snapshot()
        model._require_fitted()
        call = Call(model._formula_for(output), model._form(), output, model.threads)
        calls, inner = vars(model).setdefault("_held", {}), model._inner_models()
        while inner:
            part = inner.pop()
            vars(part).setdefault("_outer_calls", {})[id(calls)] = calls
            inner += part._inner_models()
        return calls.setdefault(output, call)

    def _form(self) -> Form:
        return super()._form()._replace(honours_masks="_fills_masks" not in vars(self))

    def _check_state(self) -> None:
        super()._check_state()
        if self.__sklearn_is_fitted__() and hasattr(self, "classes_"):
            self._call("proba").recipe(self.n_members_, len(self.classes_))

    def __sklearn_tags__(self) -> Tags:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier"
        tags.classifier_tags = ClassifierTags(multi_class=not self._input_kind().is_binary)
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
        found, positions, weights, is_ignored = labels.read_labels(y, sample_weight, source, ignore_label)
        # Where the columns have no names, labels such as 1 to c would be scored against the wrong ones.
        unnamed = call.form.classes is None and source.class_names is None
        if not weights.any():
            raise ValueError("there is no sample (with any weight) to score")
        truth = labels.column_numbers(found, positions, classes_of(call.form, source), strict=unnamed)
        if call.form.sanity_check:
            check_index(source, y, truth, weights, classes_of(call.form, source))
        source = without_ignored(source, is_ignored)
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
