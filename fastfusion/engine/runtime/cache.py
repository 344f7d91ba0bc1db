"""Compiled code on disk.

Numba's own cache ignores other files' source, can mix up variants under concurrent saves, and raises on a
read-only folder or a truncated file. Here each kernel is one checksummed file, written atomically, whose name
covers everything that its code depends on. A file that is missing or damaged is simply compiled again.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import pickle
from pathlib import Path
from typing import TypeAlias

from numba import config

from fastfusion.engine.numba_internals import Saved, dumps
from fastfusion.errors import warn

_IN_PACKAGE = Path(__file__).parents[2] / "__pycache__" / "kernels"
_CHECKSUM_BYTES = 32

Key: TypeAlias = tuple[str, str, str]  # a kernel's name, and digests of its sources and of the platform

_failures: list[OSError] = []  # one for each kernel that found no folder to be saved in
_is_reported = False


def folders() -> list[Path]:
    """Where kernels are looked for, in order. They are saved in the first that can be written."""
    if config.CACHE_DIR:
        return [Path(config.CACHE_DIR) / "fastfusion"]
    user = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return [_IN_PACKAGE, user / "fastfusion"] if user.is_absolute() else [_IN_PACKAGE]


def _file_name(name: str, sources: str, platform: str) -> str:
    return f"{name}-{sources}-{platform}.nbc"


def _checksum(file_name: str, body: bytes) -> bytes:
    return hashlib.sha256(file_name.encode() + body).digest()


def load(name: str, sources: str, platform: str) -> Saved | None:
    """What `save` was given, or None."""
    file_name = _file_name(name, sources, platform)
    for folder in folders():
        with contextlib.suppress(OSError):
            content = (folder / file_name).read_bytes()
            if content[:_CHECKSUM_BYTES] == _checksum(file_name, content[_CHECKSUM_BYTES:]):
                return pickle.loads(content[_CHECKSUM_BYTES:])
    return None


def save(name: str, sources: str, platform: str, code: Saved) -> None:
    file_name, body = _file_name(name, sources, platform), dumps(code)
    for folder in folders():
        draft = folder / f".{os.urandom(8).hex()}.tmp"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(_checksum(file_name, body) + body)
            draft.replace(folder / file_name)
        except OSError as error:
            failure = error
            with contextlib.suppress(OSError):
                draft.unlink()
            continue
        if folder == _IN_PACKAGE:  # the other folders may serve other installs too
            _remove_outdated(name, sources)
        return
    _failures.append(failure)


def is_unwritable() -> bool:
    return bool(_failures)


def report_if_unwritable() -> None:
    """Once for each process, and from the caller's own thread."""
    global _is_reported
    if _failures and not _is_reported:
        _is_reported = True
        warn(
            f"compiled kernels cannot be saved in {' or '.join(map(str, folders()))} ({_failures[0].strerror}), so "
            "every process will compile them again; set NUMBA_CACHE_DIR to a folder that can be written"
        )


def _remove_outdated(name: str, sources: str) -> None:
    for file in _IN_PACKAGE.glob(_file_name(name, "*", "*")):
        if sources not in file.name:
            with contextlib.suppress(OSError):
                file.unlink()
