"""Write the fused pixels of images and volumes back in their shape."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from fastfusion.destination import Destination


@contextmanager
def volume_writer(path: str, shape: tuple[int, ...], class_axis: int) -> Iterator[Callable[..., None]]:
    """A function that takes the pixels' scores in order. `shape` has the classes last, and the file on `class_axis`."""
    stored = np.moveaxis(np.broadcast_to(0, shape), -1, class_axis).shape
    volume, done = np.empty(stored[:0]), 0

    def write(scores: np.ndarray, *_: object) -> None:
        nonlocal volume, done
        if not done:  # A volume may be larger than the memory.
            volume = np.memmap(scratch, scores.dtype, "w+", shape=stored)
        np.moveaxis(volume, class_axis, -1)[np.unravel_index(np.arange(done, done + len(scores)), shape[:-1])] = scores
        done += len(scores)

    with tempfile.TemporaryFile() as scratch, Destination(path) as file:
        yield write
        if path.lower().endswith(".npz"):
            np.savez(file, probabilities=volume)
        else:
            np.save(file, volume)
