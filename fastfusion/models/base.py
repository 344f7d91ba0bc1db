"""What every combiner does once it knows its rule."""

from __future__ import annotations

import os
import weakref
from collections.abc import Sequence
from dataclasses import KW_ONLY, field
from typing import TYPE_CHECKING, ClassVar, Literal, TypeAlias, TypeVar, get_args, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastfusion.execution.call import Call, Output
from fastfusion.execution.formula import Formula, Parameters
from fastfusion.execution.labelling import predict_labels, predict_top_k
from fastfusion.execution.tensor_calls import torch_module
from fastfusion.fitting.folds import Fold
from fastfusion.fitting.gathering import accuracy
from fastfusion.fitting.training import Given, Training, read_training
from fastfusion.formats.onnx import export
from fastfusion.inputs.checks import choice
from fastfusion.inputs.forms import Form
from fastfusion.inputs.types import Fused, Labels, Name, Profiles
from fastfusion.models.estimator import Estimator, State, estimator
from fastfusion.rules.signatures import ArrayT, ProfilesOf
from fastfusion.serving.scorer import Scorer, profile_shape
from fastfusion.tensors.libraries import not_compiled

if TYPE_CHECKING:
    import torch
    from onnx import ModelProto
    from sklearn.utils import Tags

Self = TypeVar("Self", bound="Combiner")
Result: TypeAlias = Literal["proba", "supports", "log_proba"]
# What a model answers with. "probabilities": one distribution over the classes, and the likeliest as the label.
# "decision" and "costs": one distribution, and a label by tuned thresholds or by the least expected cost.
# "multilabel": a probability and a yes or no for each label.
# "early_exit": one distribution, from only as many members as the sample needs.
OutputKind: TypeAlias = Literal["probabilities", "decision", "costs", "multilabel", "early_exit"]


class _Calls(dict[Output, Call]):
    """A model's prepared calls. Unlike a plain dict, it can be referred to without being kept alive."""


@estimator
class Combiner(Estimator):
    """The base class of every model that fuses profiles, for annotations and `isinstance`.

    Every combiner takes these keywords. In a wrapper, the outermost model's hold for all.

    Parameters
    ----------
    input : "probabilities", "logits", "multilabel", "multilabel_logits", "binary" or "binary_logits"
        What the members give: supports in [0, 1] or logits, for one class a sample or for independent labels; or one
        score or margin each, for two classes.
    member_axis, class_axis : int, optional
        The axes that the members and the classes lie on; by default the last two.
    nan_policy : "raise" or "omit"
        With "omit", a member whose row holds a NaN is absent for that sample.
    min_members : int
        A sample with fewer members present is treated as if it had none.
    sanity_check : bool
        Whether to refuse input that its own values refute, such as labels that fit another order of the columns.
    threads : int, optional
        The most threads to use; by default as many as Numba allows.

    Attributes
    ----------
    classes_ : array (c,)
        The class of each column.
    n_members_ : int
    member_names_ : list or None
        The members' names, if they came with any.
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
        raise NotImplementedError(f"{type(self).__name__} is only a base class; use a combiner such as ff.LogPool()")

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

    def _examples(self, members: int, classes: int) -> list[Formula]:
        """Formulas with the kernels that it will run once fitted, as far as it knows them beforehand."""
        return []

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
        profiles : array (n, L, c), or a list or dict with an entry for each member
            Any form that the functions take.
        y : array (n,)
            The true classes, as any sortable values.
        sample_weight : array (n,), optional
            A whole number counts as that many copies of the sample.
        classes : array (c,), optional
            The class of each column. By default the frames' columns, or else the sorted labels; whole numbers
            below c are column numbers. A stated order is believed, and one that was worked out is checked.
        groups : array (n,), optional
            For fits that make folds: no fold splits a group.
        ignore_label : optional
            Samples with this label are left out.
        """
        self._check_parameters()
        return self._adopt(self._fitted_state(Given(profiles, y, sample_weight, classes, groups, ignore_label)))

    def _fitted_state(self, given: Given) -> State:
        frozen = self._frozen_inside()
        training = read_training(frozen or self, *given[:4], frozen is not None, given.groups, given.ignore_label)
        return {**training.names(), **self._learn(training)}

    def _formula_for(self, output: Output) -> Formula:
        """For a model whose supports are not what its probabilities are made from."""
        return self._formula()

    def _call(self, output: Output) -> Call:
        """All that a prediction needs, from one state of the model. Setting any attribute drops these calls."""
        calls = vars(self).get("_held")
        if calls is not None and (call := calls.get(output)) is not None:
            return call
        model = self._snapshot()
        model._require_fitted()
        call = Call(model._formula_for(output), model._form(), output, model.threads)
        calls, inner = vars(model).setdefault("_held", _Calls()), model._inner_models()
        while inner:  # a change to an inner model must drop them too
            part = inner.pop()
            vars(part).setdefault("_outer_calls", weakref.WeakValueDictionary())[id(calls)] = calls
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

    @not_compiled
    def supports(self, profiles: ProfilesOf[ArrayT]) -> ArrayT:
        """The rule's own result, (..., c), which need not sum to 1."""
        return self._call("supports")(profiles)  # type: ignore[arg-type]

    @not_compiled
    def predict_proba(self, profiles: ProfilesOf[ArrayT]) -> ArrayT:
        """The probabilities (..., c), with column j for `classes_[j]`: the supports, clipped at 0 and normalised."""
        return self._call("proba")(profiles)  # type: ignore[arg-type]

    @not_compiled
    def predict_log_proba(self, profiles: ProfilesOf[ArrayT]) -> ArrayT:
        """The natural logarithm of `predict_proba`. It stays finite where that only underflows to 0."""
        return self._call("log_proba")(profiles)  # type: ignore[arg-type]

    @not_compiled
    def predict_top_k(self, profiles: ProfilesOf[ArrayT], k: int) -> tuple[Fused, ArrayT]:
        """The k most probable classes and their probabilities, each (..., k), best first."""
        if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
            raise ValueError(f"k must be a positive whole number; got {k!r}")
        return predict_top_k(self._call(int(k)), profiles)  # type: ignore[arg-type]

    @overload
    def predict(self, profiles: np.ndarray | Sequence[np.ndarray | None]) -> np.ndarray: ...
    @overload
    def predict(self, profiles: Profiles) -> Fused: ...
    @not_compiled
    def predict(self, profiles: Profiles) -> Fused:
        """The class with the largest `predict_proba`, the first in a tie; or a `Decision`'s choice."""
        return predict_labels(self._call("labels"), profiles)

    def score(
        self, profiles: Profiles, y: Labels, sample_weight: ArrayLike | None = None, *, ignore_label: Name = None
    ) -> float:
        """The share of samples that `predict` gets right."""
        call = self._call("labels")
        if call.form.multi_label:  # y gives each sample one class, so the rule must choose one too
            call = Call(call.formula, call.form._replace(multi_label=False), "labels", self.threads)
        return accuracy(call, Given(profiles, y, sample_weight, ignore_label=ignore_label))

    def scorer(
        self,
        dtype: DTypeLike | None = None,
        shape: tuple[int, int] | None = None,
        output: Result = "proba",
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

    def to_torch(self, trainable: bool = False, output: Result = "proba") -> torch.nn.Module:
        """The model as a PyTorch module, for use inside a network. It compiles, exports and passes gradients.

        Parameters
        ----------
        trainable : bool
            Whether the weights, biases and temperatures are parameters to learn. They stay valid under any step.
        output : "proba", "supports" or "log_proba"
            Which method's result to return.
        """
        choice(output, "output", get_args(Result))
        return torch_module(self._call(output), trainable, repr(self))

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
            That of the graph's profiles and probabilities, and of all its arithmetic.
        shape : (L, c), optional
            Needed only by a `FixedRule` that has not been fitted. For binary input c is 2.
        """
        call = self._call("labels")
        return export(call, profile_shape(call.form, shape, "an ONNX graph"), dtype, path)
