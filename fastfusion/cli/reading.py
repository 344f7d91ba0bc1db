"""What the commands that read files have in common."""

from __future__ import annotations

import glob
import os
from argparse import Namespace
from collections.abc import Callable, Sequence

import numpy as np

from fastfusion.cli.console import Console
from fastfusion.cli.sample_columns import sample_columns
from fastfusion.destination import check_writable, holds_something, refuse_to_overwrite
from fastfusion.errors import printable
from fastfusion.input_kinds import INPUT_KINDS, InputKind
from fastfusion.io import Reader
from fastfusion.io.spec import Flags

# One (n, L, c) array, or an (n, c) array for each member.
Unstacked = np.ndarray | list[np.ndarray]
# The values of the reader's `Flags` that follow from a command, its rule or its model.
Settled = dict[str, str | bool | Sequence[str] | None]


def expand_files(arguments: Namespace) -> list[str]:
    """The members' paths. Windows' shells leave patterns such as *.csv to the program."""
    paths: list[str] = []
    for name in arguments.files:
        found = [name] if os.path.exists(name) else sorted(glob.glob(name))
        paths += found or [name]
    return paths


def check_output(path: str, arguments: Namespace) -> None:
    """Stop before any work if the output cannot be written, or would replace something that is read."""
    others = [arguments.truth, (arguments.truth or "").rpartition(":")[0], getattr(arguments, "model", None)]
    others += [pair.partition("=")[2] for pair in getattr(arguments, "param", ())]
    refuse_to_overwrite(path, [*expand_files(arguments), *filter(None, others)])
    check_writable(path)


def is_model(start: bytes) -> bool:
    """A model file is a zip archive, whose first entry has its name 30 bytes in."""
    return start.startswith(b"PK") and start[30:].startswith(b"model.json")


def replace_only(path: str, is_fit: Callable[[bytes], bool], problem: str) -> None:
    """Refuse to replace a file unless its first bytes pass. It is probably an input whose name came after -o."""
    if holds_something(path):
        with open(path, "rb") as file:
            if not is_fit(file.read(64)):
                raise ValueError(f"{printable(path)} exists, and {problem}. Choose another name, or delete it first.")


def open_reader(arguments: Namespace, console: Console, settled: Settled) -> Reader:
    paths = expand_files(arguments)
    defaults: Settled = {"nan_policy": arguments.nan_policy or "raise", "as_logits": None}
    flags = Flags.among(vars(arguments) | defaults | settled | {"sample_columns": sample_columns(arguments)})
    reader = Reader._with_flags(paths, flags)
    console.relay(reader)
    spec = reader._plan.specs[0]
    is_clear = spec.shape[-1] == 1 or spec.sums_to_one or flags.multilabel or flags.class_axis is not None
    if len(reader.members) == 1 and flags.sanity_check and not (is_clear or spec.votes or flags.wide):
        reader.close()
        mend = "If each is a member's score, pass --wide; if they are one member's labels, --multilabel."
        flags.refuse(f"{paths[0]} is the only file, and its columns do not sum to 1 as classes do. {mend}")
    if len(reader.members) == 1 and not flags.wide:
        console.warn(f"{paths[0]} is the only member. Pass one file a member, or --wide if each column is one.")
    elif len({os.path.realpath(path) for path in paths}) < len(paths):
        console.warn("A file is given more than once, and counts as a member each time.")
    return reader


def input_kind(reader: Reader, as_columns: bool = False) -> InputKind:
    """What the files hold, as the library calls it; or, `as_columns`, what the reader makes of that."""
    plan = reader._plan
    are_single = all(spec.shape[-1] == 1 or plan.flags.wide for spec in plan.specs if spec.places is not None)
    is_binary = plan.flags.ranks or (are_single and not plan.specs[0].votes)
    wanted = (plan.gives_logits, is_binary and not as_columns, is_binary or not plan.flags.multilabel)
    return next(kind for kind in INPUT_KINDS.values() if (kind.is_logits, kind.is_binary, kind.is_exclusive) == wanted)


def members_of(profiles: Unstacked, kind: InputKind) -> list[np.ndarray]:
    """Each member's array, as that kind of input has it. The reader gives even a single score two columns."""
    members = profiles if isinstance(profiles, list) else list(profiles.swapaxes(0, 1))
    if not kind.is_binary:
        return members
    return [both[:, 1] - both[:, 0] if kind.is_logits else both[:, 1] for both in members]


def by_name(profiles: Unstacked, reader: Reader) -> Unstacked | dict[str, np.ndarray]:
    """Profiles under their members' names, if the files give them any."""
    if not reader._plan.names_members:
        return profiles
    return dict(zip(reader.members, profiles if isinstance(profiles, list) else profiles.swapaxes(0, 1), strict=True))


def class_labels(reader: Reader) -> np.ndarray:
    """The classes as a model keeps them: integers where every name is one."""
    if all(name.lstrip("-").isdecimal() and str(int(name)) == name and len(name) < 19 for name in reader.classes):
        return np.array([int(name) for name in reader.classes])
    return np.array(reader.classes)
