"""Match files to the members and classes that a saved model was fitted on."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Sequence

import numpy as np

import fastfusion as ff
from fastfusion.cli.console import Console
from fastfusion.cli.reading import Unstacked, class_labels
from fastfusion.inputs.names import NameIndex
from fastfusion.io import Reader
from fastfusion.io.cells import bare_keys, key, listed
from fastfusion.io.inference.classes import class_called, digit_keys, is_positive
from fastfusion.models.base import Combiner

# From a batch's profiles to supports in the reader's order of classes, and to what is predicted: each sample's
# column or, with several labels, a 0 or 1 for each. That is None if it is not needed or is just the top column.
Fuser = Callable[[Unstacked], tuple[np.ndarray, np.ndarray | None]]


def load_model(path: str) -> Combiner:
    model = ff.load(path)
    if not isinstance(model, Combiner) or type(model).__name__ == "Cascade":
        raise ValueError(f"{path} holds a {type(model).__name__}, which only Python can run.")
    return model


def prepare_model(model: Combiner, arguments: Namespace) -> dict[str, str | bool | Sequence[str]]:
    """Ready a model for the reader's batches, and return the reader's flags that follow from it.

    The reader gives each class a column, which is a logit if the model asks for those: the files' own, or else
    one that gives their probability back.
    """
    as_logits, nan_policy = model.input.endswith("logits"), arguments.nan_policy or model.nan_policy
    multilabel = model.input == "multilabel_logits" or type(model).__name__ == "MultiLabel"
    known = list(map(str, getattr(model, "classes_", ())))
    # The command fuses several batches at once, each on one thread.
    model.set_params(member_axis=0, class_axis=None, threads=1, nan_policy=nan_policy)
    return {"nan_policy": nan_policy, "as_logits": as_logits, "multilabel": multilabel, "known_classes": known}


def apply_model(model: Combiner, reader: Reader, predicts: bool, console: Console) -> tuple[Fuser, np.ndarray]:
    """The model for these files, and each column's label."""
    fitted = hasattr(model, "classes_")
    members = _match_members(model, reader, console) if fitted else list(range(len(reader.members)))
    columns = _match_classes(model, reader, console) if fitted else np.arange(len(reader.classes))
    in_order = np.array_equal(columns, np.arange(len(columns)))
    forth, back = (slice(None), slice(None)) if in_order else (columns, np.argsort(columns))

    def fuse(profiles: Unstacked) -> tuple[np.ndarray, np.ndarray | None]:
        parts = profiles if isinstance(profiles, list) else profiles.swapaxes(0, 1)
        own = [None if i is None else parts[i][:, forth] for i in members]
        # Costs and thresholds may choose another class than the likeliest.
        said = model._call("labels")(own) if predicts else None
        if said is not None:
            said = columns[said] if said.ndim == 1 else said[:, back]
        return model.predict_proba(own)[:, back], said

    return fuse, model.classes_[back] if fitted else class_labels(reader)


def _match_members(model: Combiner, reader: Reader, console: Console) -> list[int | None]:
    """For each of the model's members, its file."""
    given = reader.members
    known = [str(name) for name in model.member_names_ or ()]
    if known and reader._plan.names_members:
        # oof_svm and oof_knn are the same members as test_svm and test_knn.
        for theirs, ours in ((known, given), (bare_keys(known), bare_keys(given))):
            if set(ours) == set(theirs) or (model.nan_policy == "omit" and set(ours) < set(theirs)):
                if absent := [name for name, bare in zip(known, theirs, strict=True) if bare not in ours]:
                    console.warn(f"There is no file for {listed(absent)}: absent from every sample.")
                return [ours.index(name) if name in ours else None for name in theirs]
    if len(given) != model.n_members_:
        names = f" ({listed(known)})" if known else ""
        raise ValueError(
            f"The model was fitted on {model.n_members_} members{names}, but there are {len(given)} here. Give "
            "a file for each; with --nan-policy omit, files named after some of them will do."
        )
    if known and reader._plan.names_members:
        for theirs, ours in ((known, given), (bare_keys(known), bare_keys(given))):
            if any(name in theirs and name != other for name, other in zip(ours, theirs, strict=True)):
                raise ValueError(
                    f"The files are named {listed(given)}, and the model's members {listed(known)}. Name the "
                    "files after the members, or give them in that order."
                )
        console.warn(f"The files' names are new to the model, so they are taken in order as {listed(known)}.")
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
        seems_first = called is None and not model.input.startswith("binary") and is_positive(known, 0)
        return np.array([1, 0] if called == 0 or seems_first else [0, 1])
    if plan.classes.named and not plan.flags.by_position:
        spellings = [(classes, given), *((own(known), own(given)) for own in (_keys, digit_keys))]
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


def _keys(names: Sequence[str]) -> list[str]:
    return list(map(key, names))
