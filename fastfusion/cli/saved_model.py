"""Match files to the members and classes that a saved model was fitted on."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence

import numpy as np

import fastfusion as ff
from fastfusion.cli.console import Console
from fastfusion.cli.reading import Settled, Unstacked, class_labels, expand_files, members_of
from fastfusion.errors import listed
from fastfusion.input_kinds import INPUT_KINDS
from fastfusion.inputs.names import NameIndex
from fastfusion.io import Reader
from fastfusion.io.cells import bare_keys
from fastfusion.io.inference.classes import class_called, digit_keys, is_positive, keys
from fastfusion.models.base import Combiner
from fastfusion.models.ranked import Ranked


def load_model(path: str) -> Combiner:
    model = ff.load(path)
    if not isinstance(model, Combiner) or model._output_kind() == "early_exit":
        raise ValueError(f"{path} holds a {type(model).__name__}, which only Python can run.")
    return model


class SavedModel:
    """A model from a file, which says how the files are to be read, and is then matched to their reader."""

    def __init__(self, path: str, arguments: Namespace) -> None:
        model = load_model(path)
        self._takes_ranks = isinstance(model, Ranked)
        # The reader ranks whole files, where the model would rank each batch.
        self.model = model = model.combiner_ if isinstance(model, Ranked) else model
        self._kind, self._by_order = INPUT_KINDS[model.input], arguments.by_order
        is_one_file = len(expand_files(arguments)) == 1 and getattr(model, "n_members_", 1) > 1
        is_stated = arguments.percent or arguments.votes or arguments.confidence or arguments.clip or arguments.ranks
        self.reader_flags: Settled = {
            "nan_policy": arguments.nan_policy or model.nan_policy,
            "as_logits": self._kind.is_logits,
            "logits": arguments.logits or (self._kind.is_logits and not is_stated),
            "multilabel": arguments.multilabel or not self._kind.is_exclusive or model._output_kind() == "multilabel",
            "ranks": arguments.ranks or self._takes_ranks,
            "wide": arguments.wide or (is_one_file and (self._kind.is_binary or arguments.votes)),
            "known_classes": list(map(str, getattr(model, "classes_", ()))),
        }
        # The commands fuse several batches at once, each on one thread.
        for_this_run = {
            "member_axis": 0,
            "class_axis": None,
            "threads": 1,
            "nan_policy": self.reader_flags["nan_policy"],
        }
        for_this_run["sanity_check"] = model.sanity_check and arguments.sanity_check
        self._as_saved = {name: getattr(model, name) for name in for_this_run}
        model.set_params(**for_this_run)

    def match(self, reader: Reader, console: Console) -> np.ndarray:
        """Find the model's members and classes among the reader's. Returns the label of each of its columns."""
        self._members: Sequence[int | None] = range(len(reader.members))
        self._columns = np.arange(len(reader.classes))
        if self._kind.is_binary and len(reader.classes) != 2:
            raise ValueError(f"The model takes single scores, but the files have the classes {listed(reader.classes)}.")
        if not hasattr(self.model, "classes_"):
            return class_labels(reader)
        self._members = _match_members(self.model, reader, self._by_order, console)
        self._columns = _match_classes(self.model, reader, console)
        return self.model.classes_[np.argsort(self._columns)]

    def arranged(self, profiles: Unstacked) -> list[np.ndarray | None]:
        """A batch as the model takes it."""
        members = profiles if isinstance(profiles, list) else list(profiles.swapaxes(0, 1))
        if (np.diff(self._columns) < 0).any():
            members = [scores[:, self._columns] for scores in members]
        members = members_of(members, self._kind)
        return [None if k is None else members[k] for k in self._members]

    def fuse(self, profiles: Unstacked, predicts: bool) -> tuple[np.ndarray, np.ndarray | None]:
        """The probabilities and, since costs may choose another class than the likeliest, what is predicted."""
        members, back = self.arranged(profiles), np.argsort(self._columns)
        said = self.model._call("labels")(members) if predicts else None
        if said is not None:
            said = self._columns[said] if said.ndim == 1 else said[:, back]
        return self.model.predict_proba(members)[:, back], said

    def save(self, path: str) -> None:
        self.model.set_params(**self._as_saved)
        (Ranked.around(self.model) if self._takes_ranks else self.model).save(path)


def _match_members(model: Combiner, reader: Reader, by_order: bool, console: Console) -> list[int | None]:
    """For each of the model's members, its file."""
    given, known = reader.members, [str(name) for name in model.member_names_ or ()]
    are_named = bool(known) and reader._plan.names_members and not by_order
    # oof_svm and oof_knn are the same members as test_svm and test_knn.
    for theirs, ours in ((known, given), (bare_keys(known), bare_keys(given))) if are_named else ():
        if set(ours) >= set(theirs) or (model.nan_policy == "omit" and set(ours) < set(theirs)):
            if absent := [name for name, bare in zip(known, theirs, strict=True) if bare not in ours]:
                console.warn(f"There is no file for {listed(absent)}: absent from every sample.")
            if unused := [name for name, bare in zip(given, ours, strict=True) if bare not in theirs]:
                console.warn(f"The model does not use {listed(unused)}.")
            return [ours.index(name) if name in ours else None for name in theirs]
    if len(given) != model.n_members_:
        names = f" ({listed(known)})" if known else ""
        raise ValueError(
            f"The model was fitted on {model.n_members_} members{names}, but there are {len(given)} here. Give "
            "a file for each; with --nan-policy omit, files named after some of them will do."
        )
    if are_named and model._depends_on_order():
        raise ValueError(
            f"The files are named {listed(given)}, and the model's members {listed(known)}. Name the files after the "
            "members, or give them in that order and pass --by-order."
        )
    return list(range(len(given)))


def _match_classes(model: Combiner, reader: Reader, console: Console) -> np.ndarray:
    """For each of the model's classes, its column in the files."""
    classes = model.classes_.tolist()
    known, given = list(map(str, classes)), reader.classes
    if len(known) != len(given):
        raise ValueError(
            f"The model has {len(known)} classes ({listed(known)}), but the files have {len(given)} ({listed(given)})."
        )
    plan = reader._plan
    if plan.flags.positive is not None and (called := class_called(given[1], known)) is not None:
        return np.array([called ^ 1, called])
    if len(reader.score_columns) == 1 and not (plan.classes.named and plan.flags.positive):
        called = class_called(reader.score_columns[0], known)
        # A binary model was fitted on single scores, so it knows which class they are for.
        seems_first = called is None and not INPUT_KINDS[model.input].is_binary and is_positive(known, 0)
        return np.array([1, 0] if called == 0 or seems_first else [0, 1])
    if plan.classes.named and not plan.flags.by_position:
        spellings = [(classes, given), *((spell(known), spell(given)) for spell in (keys, digit_keys))]
        for theirs, ours in spellings:
            if len(set(found := list(map(NameIndex(ours).find, theirs))) - {None}) == len(given):
                return np.array(found)
        positions = [str(j) for j in range(len(known))]
        if positions not in (known, given):
            raise ValueError(
                f"The model has the classes {listed(known)}, but the files have {listed(given)}. Rename the "
                "columns, or pass --by-position if they are in the model's order."
            )
        console.note(f"The columns {listed(given)} are taken in order as the model's classes {listed(known)}.")
    return np.arange(len(known))
