"""Telling a person who is waiting for the compiler why."""

from __future__ import annotations

import contextlib
import math
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

_PATIENCE = 2.0  # seconds of waiting, after which the notice is shown
_PAUSE = 10.0  # seconds without compiling, after which a new wait begins
_NOTICE = "fastfusion: compiling kernels for this processor. They are cached, so this happens only once.\n"


@dataclass
class _Wait:
    """Most kernels take under a second, so those that are compiled one after another count as one wait."""

    seconds: float = 0
    last_ended: float = -math.inf
    is_announced: bool = False


_wait = _Wait()


def _is_watched() -> bool:
    """Whether the standard error is a terminal or a notebook. A service's log gets nothing."""
    with contextlib.suppress(AttributeError, ValueError):  # it may be None, or closed
        return sys.stderr.isatty() or "ipykernel" in sys.modules
    return False


def _announce() -> None:
    _wait.is_announced = True
    with contextlib.suppress(OSError, ValueError):
        print(_NOTICE, end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def waiting_for_the_compiler() -> Iterator[None]:
    """The caller holds the compiler's lock, for which a fork waits, so no child inherits the timer."""
    start = time.monotonic()
    if start - _wait.last_ended > _PAUSE:
        _wait.seconds, _wait.is_announced = 0, False
    timer = threading.Timer(_PATIENCE - _wait.seconds, _announce)
    if _is_watched() and not _wait.is_announced:
        with contextlib.suppress(RuntimeError):  # no more threads can be had
            timer.start()
    try:
        yield
    finally:
        timer.cancel()
        if timer.is_alive():
            timer.join()
        _wait.last_ended = time.monotonic()
        _wait.seconds += _wait.last_ended - start
