"""Opening a model file. It stands above the rest, since a file may hold any of the public models."""

from __future__ import annotations

import os
from typing import Any

import fastfusion
from fastfusion.formats.model_files import read
from fastfusion.models.estimator import Estimator


def _public_model(name: str) -> type[Estimator] | None:
    kind = getattr(fastfusion, name) if name in fastfusion.__all__ and name[0].isupper() else None
    return kind if isinstance(kind, type) and issubclass(kind, Estimator) else None


def load(path: str | os.PathLike) -> Any:
    """Open a file that a model's `save` wrote. No code in the file is ever run.

    Raises
    ------
    ValueError
        If the file is damaged, inconsistent, of another kind, or from a newer release.

    Examples
    --------
    >>> ff.FixedRule("trimmed_mean", trim=2).save("model.ffm")
    >>> ff.load("model.ffm")
    FixedRule('trimmed_mean', trim=2)
    """
    return read(path, _public_model)
