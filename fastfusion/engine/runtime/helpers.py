"""Compiling on several cores. Numba compiles under one lock, so that takes several processes.

A helper is a fresh Python that imports only fastfusion. It is never a fork and never runs the caller's script, so
notebooks and scripts without a main guard are safe. It sends its code back through a pipe, so no folder need be
writable. Whatever a helper fails to deliver, the caller compiles itself.
"""

from __future__ import annotations

import base64
import contextlib
import gc
import importlib
import json
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from pathlib import Path

from fastfusion.engine.numba_internals import Saved, compiler_lock, dumps
from fastfusion.engine.runtime import cache
from fastfusion.engine.runtime.compiler import DECLARED, Variant, ask_helpers
from fastfusion.engine.runtime.notice import waiting_for_the_compiler
from fastfusion.engine.runtime.threads import allowed_threads

_KERNELS_FOR_EACH = 4  # starting a helper costs about as much as compiling two kernels
_PATIENCE = 120  # seconds for one kernel
_REPLY = b"fastfusion kernel "  # other lines on a helper's output are ignored
# The path is replaced, since `-c` would look in the current folder first, and might find another fastfusion.
_START = "import sys; sys.path[:] = sys.argv[1:]; from fastfusion.engine.runtime.helpers import serve; serve()"

_at_work: set[Helpers] = set()  # One set of helpers takes all the cores.


def serve() -> None:
    """A helper's main loop. It ends when its input does, so it cannot outlive the caller."""
    gc.set_threshold(100_000)  # the compiler makes many objects and little garbage
    for request in sys.stdin:
        module, name, variant = json.loads(request)
        importlib.import_module(module)
        compiled = DECLARED.get(name)
        reply = None if compiled is None else (Variant(compiled, variant).key, compiled.compile(variant)[1])
        print(f"\n{_REPLY.decode()}{base64.b64encode(dumps(reply)).decode()}", flush=True)


def _compile_in(helper: subprocess.Popen[bytes], variant: Variant) -> Saved | None:
    """Raises OSError if the helper has ended."""
    assert helper.stdin is not None
    assert helper.stdout is not None
    request = [variant.compiled.module, variant.compiled.name, variant.name]
    helper.stdin.write(json.dumps(request).encode() + b"\n")
    helper.stdin.flush()
    for line in helper.stdout:
        if line.startswith(_REPLY) and line.endswith(b"\n"):
            reply = pickle.loads(base64.b64decode(line.removeprefix(_REPLY)))
            # After an upgrade under a running process, the helper has other sources.
            return reply[1] if reply is not None and reply[0] == variant.key else None
    raise BrokenPipeError


class Helpers:
    """Processes that work through a list of kernels from its end, while the caller takes what it needs."""

    def __init__(self) -> None:
        self._waiting: dict[cache.Key, Variant] = {}
        self._taken: dict[cache.Key, Future[Saved | None]] = {}
        self._running: list[tuple[subprocess.Popen[bytes], threading.Thread]] = []
        self._lock, self._owner = threading.Lock(), os.getpid()

    def start(self, wanted: Iterable[Variant], threads: int | None, at_least: int = 0) -> None:
        self._waiting = {variant.key: variant for variant in dict.fromkeys(wanted) if not variant.is_at_hand()}
        worth = len(self._waiting) // _KERNELS_FOR_EACH  # processes, this one included
        count = max(min(allowed_threads(threads), worth) - 1 if worth > 1 else 0, at_least)
        # In a frozen program or a server that embeds Python, the executable is that program.
        if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.lower().startswith("python"):
            return
        command = [sys.executable, "-c", _START, *map(str, sys.path)]
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
        with contextlib.suppress(OSError, RuntimeError):  # no more processes or threads can be had
            for _ in range(count):
                helper = subprocess.Popen(
                    command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
                )
                feeder = threading.Thread(target=self._feed, args=(helper,), name="fastfusion", daemon=True)
                self._running.append((helper, feeder))
                _at_work.add(self)
                feeder.start()

    def _feed(self, helper: subprocess.Popen[bytes]) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    return
                key, variant = self._waiting.popitem()
                result = self._taken[key] = Future()
            saved = None
            try:
                saved = _compile_in(helper, variant)
                if saved is not None:
                    cache.save(*key, saved)
            except OSError:
                return
            finally:
                result.set_result(saved)

    def collect(self, key: cache.Key) -> Saved | None:
        """The code that a helper has compiled or is compiling. With None, the kernel is left to the caller."""
        if os.getpid() != self._owner:
            return None
        with self._lock:
            self._waiting.pop(key, None)
            result = self._taken.get(key)
        if result is None or not wait([result], _PATIENCE).done:
            return None
        return result.result()

    def finish(self) -> None:
        """Wait for all that is left on the list."""
        for _, feeder in self._running:
            if feeder.is_alive():
                feeder.join(_PATIENCE)

    def stop(self) -> None:
        _at_work.discard(self)
        if os.getpid() != self._owner:
            return
        with self._lock:
            self._waiting.clear()
        for helper, _ in self._running:
            helper.kill()
        self.finish()
        for helper, _ in self._running:
            with contextlib.suppress(OSError), helper:  # leaving the block closes its pipes, and reaps it
                pass


@contextlib.contextmanager
def compiling_ahead(wanted: Callable[[], Iterable[Variant]], threads: int | None = None) -> Iterator[None]:
    """Within this block, other cores compile the kernels that `wanted` lists, in roughly the order of need.

    Nothing happens until some kernel is missing from the cache, and the helpers end with the block. Of nested blocks,
    the outermost whose list is worth a helper has them.
    """
    helpers, outer, is_started = Helpers(), ask_helpers.get(), False

    def collect(key: cache.Key) -> Saved | None:
        nonlocal is_started
        saved = outer(key) if outer else None
        if saved is None and not is_started and not _at_work:
            is_started = True
            helpers.start((variant for variant in wanted() if variant.key != key), threads)
        return saved or helpers.collect(key)

    token = ask_helpers.set(collect)
    try:
        yield
    finally:
        ask_helpers.reset(token)
        helpers.stop()


def compile_all(wanted: list[Variant], only_to_save: Variant | None = None) -> None:
    """Load them all, and compile on every core those that are missing. `only_to_save` is left to a helper."""
    is_left = only_to_save is not None and not only_to_save.is_at_hand()
    helpers = Helpers()
    token = ask_helpers.set(helpers.collect)
    try:
        helpers.start([*wanted, only_to_save] if only_to_save else wanted, None, at_least=is_left)
        for variant in wanted:
            variant.compiled.handle(variant.name)
        with compiler_lock, waiting_for_the_compiler():
            helpers.finish()
    finally:
        ask_helpers.reset(token)
        helpers.stop()
