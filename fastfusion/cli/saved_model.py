"""Match files to the members and classes that a saved model was fitted on."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np

import fastfusion as ff
from fastfusion.cli.console import Console
from fastfusion.cli.reading import class_labels
from fastfusion.io import Reader
from fastfusion.io.cells import bare_keys, key, listed
from fastfusion.io.classes import class_called, digit_keys, is_positive


def load_model(arguments: Namespace) -> Any:
    if arguments.param:
        raise ValueError("--param goes with --rule. A model keeps the parameters that it was fitted with.")
    model = ff.load(arguments.model)
    if not hasattr(model, "predict_proba"):
        raise ValueError(f"{arguments.model} holds a {type(model).__name__}, which does not fuse.")
    # The command fuses several batches at once, each on one thread.
    return model.set_params(nan_policy=arguments.nan_policy or model.nan_policy, member_axis=0, threads=1)


def apply_model(model: Any, reader: Reader, console: Console) -> tuple[Callable[[Any], np.ndarray], np.ndarray]:
    """A function from a batch's profiles to probabilities in the files' order, and each column's label."""
    fitted = hasattr(model, "classes_")
    members = _match_members(model, reader, console) if fitted else list(range(len(reader.members)))
    columns = _match_classes(model.classes_, reader, console) if fitted else np.arange(len(reader.classes))
    in_order = np.array_equal(columns, np.arange(len(columns)))
    back = np.argsort(columns)

    def fuse(profiles: Any) -> np.ndarray:
        parts = profiles if isinstance(profiles, list) else profiles.swapaxes(0, 1)
        if in_order:
            return model.predict_proba([None if i is None else parts[i] for i in members])
        return model.predict_proba([None if i is None else parts[i][:, columns] for i in members])[:, back]

    return fuse, model.classes_[back] if fitted else class_labels(reader)


def _match_members(model: Any, reader: Reader, console: Console) -> list[int | None]:
    """For each of the model's members, its file."""
    given = reader.members
    known = [str(name) for name in model.member_names_ or ()]
    if known and not reader._is_stacked:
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
    if known and not reader._is_stacked:
        for theirs, ours in ((known, given), (bare_keys(known), bare_keys(given))):
            if any(name in theirs and name != other for name, other in zip(ours, theirs, strict=True)):
                raise ValueError(
                    f"The files are named {listed(given)}, and the model's members {listed(known)}. Name the "
                    "files after the members, or give them in that order."
                )
        console.warn(f"The files' names are new to the model, so they are taken in order as {listed(known)}.")
    return list(range(len(given)))


def _match_classes(classes: np.ndarray, reader: Reader, console: Console) -> np.ndarray:
    """For each of the model's classes, its column in the files."""
    known, given = [str(label) for label in classes.tolist()], reader.classes
    if len(known) != len(given):
        raise ValueError(
            f"The model has {len(known)} classes ({listed(known)}), but the files have {len(given)} ({listed(given)})."
        )
    if len(reader.score_columns) == 1:
        called = class_called(reader.score_columns[0], known)
        return np.array([1, 0] if called == 0 or (called is None and is_positive(known, 0)) else [0, 1])
    if reader._names_classes:
        for spell in (list, lambda names: [key(name) for name in names], digit_keys):
            theirs, ours = spell(known), spell(given)
            if sorted(theirs) == sorted(ours) and len(set(ours)) == len(ours):
                return np.array([ours.index(name) for name in theirs])
        positions = [str(j) for j in range(len(known))]
        if positions not in (known, given):
            raise ValueError(
                f"The model has the classes {listed(known)}, but the files have {listed(given)}. Rename the "
                "columns, or pass --by-position if they are in the model's order."
            )
        console.note(f"The columns {listed(given)} are taken in order as the model's classes {listed(known)}.")
    return np.arange(len(known))
