"""What the commands that read files have in common."""

from __future__ import annotations

import glob
import os
from argparse import Namespace
from collections.abc import Sequence

import numpy as np

from fastfusion.cli.console import Console
from fastfusion.destination import check_writable, refuse_to_overwrite
from fastfusion.io import Reader
from fastfusion.io.spec import Flags

# One (n, L, c) array, or an (n, c) array for each member.
Unstacked = np.ndarray | list[np.ndarray]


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


def open_reader(arguments: Namespace, console: Console, **settled: str | bool | Sequence[str]) -> Reader:
    """`settled` are those of the `Flags` that follow from the command, its rule or its model."""
    paths = expand_files(arguments)
    reader = Reader._with_flags(paths, Flags.among(vars(arguments) | settled))
    console.relay(reader)
    if len(reader.members) == 1:
        mend = "Pass one file a member, or --wide if each column is one."
        console.warn(f"{paths[0]} is the only member, and its columns are taken as classes. {mend}")
    elif len({os.path.realpath(path) for path in paths}) < len(paths):
        console.warn("A file is given more than once, and counts as a member each time.")
    return reader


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
