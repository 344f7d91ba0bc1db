"""A file that appears under its name only once it is complete."""

from __future__ import annotations

import errno
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from fastfusion.errors import printable

_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")
_SYNC_BYTES = 1 << 22


class Destination:
    """Bytes on their way to a path, or to standard output for None.

    On Linux the draft has no name, so that even a killed process leaves nothing behind. Elsewhere it is a
    hidden file beside the path.
    """

    file: IO[bytes]

    def __init__(self, path: str | None) -> None:
        self._path = path
        self._draft: str | None = None
        self._is_named, self._synced = False, 0
        self._syncer, self._syncs = ThreadPoolExecutor(1), list[Future[None]]()
        if path is None:
            sys.stdout.flush()
            # Under a notebook or a test, standard output may take only text.
            self.file = getattr(sys.stdout, "buffer", None) or _TextOutput()  # type: ignore[assignment]
            return
        check_writable(path)
        # Renaming would replace /dev/null, a pipe, or the file that the shell has opened for us.
        if path.startswith(_DESCRIPTORS) or (os.path.exists(path) and not os.path.isfile(path)):
            self.file = open(path, "ab")  # noqa: SIM115
            return
        self._target = os.path.realpath(path)
        folder, name = os.path.split(self._target)
        self._draft = os.path.join(folder, f".{name[:50]}.{os.urandom(6).hex()}.part")
        with self.naming_errors():
            self.file = self._open_draft(folder, self._draft)

    @property
    def is_file(self) -> bool:
        """False for a pipe or a terminal, whose reader sees each write at once."""
        return self._draft is not None

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """The system names no file when a write fails, or else it names the draft."""
        try:
            yield
        except OSError as error:
            if not error.errno:
                raise
            raise OSError(error.errno, error.strerror, self._path or "standard output") from None

    def _open_draft(self, folder: str, draft: str) -> IO[bytes]:
        if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
            with suppress(OSError):  # Not every file system has it.
                return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
        self._is_named = True
        return open(draft, "xb")

    def send(self, data: bytes) -> None:
        """Write. Now and then a thread puts it all on the disk, so that little is left to wait for at the end."""
        rest = memoryview(data)
        while rest:  # Unbuffered standard output may take only a part at a time.
            rest = rest[self.file.write(rest) or len(rest) :]
        self.file.flush()
        if self.is_file and self.file.tell() > self._synced + _SYNC_BYTES and all(sync.done() for sync in self._syncs):
            self._synced = self.file.tell()
            self._syncs.append(self._syncer.submit(os.fsync, self.file.fileno()))

    def publish(self) -> None:
        self.file.flush()
        if self._draft is None:
            self.discard()
            return
        for sync in self._syncs:  # The system reports a failure only once.
            sync.result()
        os.fsync(self.file.fileno())
        if not self._is_named:
            descriptors = os.open("/proc/self/fd", os.O_RDONLY)
            try:
                self._is_named = True
                os.link(str(self.file.fileno()), self._draft, src_dir_fd=descriptors)
            finally:
                os.close(descriptors)
        self.file.close()
        with suppress(OSError):  # A private file stays private.
            os.chmod(self._draft, stat.S_IMODE(os.stat(self._target).st_mode))
        os.replace(self._draft, self._target)

    def discard(self) -> None:
        self._syncer.shutdown()
        if self._path is not None:
            with suppress(OSError):
                self.file.close()
        if self._draft is not None and self._is_named:
            with suppress(OSError):
                os.unlink(self._draft)

    def __enter__(self) -> IO[bytes]:
        return self.file

    def __exit__(self, kind: type[BaseException] | None, failure: BaseException | None, *_: object) -> None:
        try:
            with self.naming_errors():
                if isinstance(failure, OSError) and failure.filename is None:
                    raise failure
                if failure is None:
                    self.publish()
        finally:
            self.discard()


class _TextOutput:
    def write(self, data: bytes) -> None:
        sys.stdout.write(bytes(data).decode())

    def flush(self) -> None:
        sys.stdout.flush()


def check_writable(path: str) -> None:
    """Fail before the work is done, and not after."""
    if not path:
        raise ValueError("The output's name is empty. Name a file.")
    folder = os.path.dirname(os.path.realpath(path))
    if os.path.isdir(path) or path.endswith(os.sep):
        raise ValueError(f"{printable(path)} is a folder. Name a file in it.")
    if not os.path.exists(path) and not os.path.isdir(folder):
        raise ValueError(printable(f"{path} cannot be written: there is no folder {os.path.dirname(path) or folder}."))
    if not os.access(path if os.path.exists(path) else folder, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)


def refuse_to_overwrite(output: str, inputs: Iterable[str]) -> None:
    """Stop if `output` is one of the inputs or a part of one, under any name or link."""
    if not os.path.isfile(output):
        return
    for name in inputs:
        path = Path("/dev/stdin" if name == "-" else name)
        for file in path.rglob("*") if os.path.isdir(name) else [path]:
            if os.path.exists(file) and file.samefile(output):
                raise ValueError(f"The output {printable(output)} is also an input. Choose another name for it.")


def holds_something(path: str | None) -> bool:
    return path is not None and not path.startswith(_DESCRIPTORS) and os.path.isfile(path) and os.path.getsize(path) > 0
