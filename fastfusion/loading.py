"""Opening a model file."""

from __future__ import annotations

import os
from typing import Any

from fastfusion.exporting import public
from fastfusion.formats.model_files import read
from fastfusion.models.names import model_class


@public
def load(path: str | os.PathLike) -> Any:
    """Open a file that a model's `save` wrote. No code in the file is ever run.

    Returns
    -------
    model
        Of the class that was saved, with the answers that it gave then, whichever release saved it.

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
    return read(path, model_class)
