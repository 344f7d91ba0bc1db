"""Read the files of an ensemble as aligned batches of profiles."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace

import numpy as np

from fastfusion.inputs.types import NanPolicy
from fastfusion.io.columns import Column, concatenate, pa
from fastfusion.io.inference.plan import make_plan
from fastfusion.io.rows import aligned_rows
from fastfusion.io.spec import ID, TRUTH, Flags, worker_count
from fastfusion.io.stream import Stream

Path = str | os.PathLike[str]

# A block of each file should fit a core's cache, and all of them together a small machine.
_LARGEST_BLOCK, _ALL_BLOCKS, _SMALLEST_BLOCK = 1 << 21, 1 << 24, 1 << 16


class Batch:
    """Consecutive samples, as a `Reader` yields them.

    Attributes
    ----------
    profiles : ndarray of shape (n, L, c)
        The supports, with the classes in the order of `Reader.classes`. An absent member's row has NaN.
    ids : pyarrow.Array or None
        The ids, if the files have any: text, or the type that every file stores. A key of several columns is a struct.
    labels : ndarray of shape (n,) or None
        Each sample's true class, as a position in `Reader.classes`, if `truth` was given.
    """

    def __init__(self, parts: list[np.ndarray], columns: dict[str, Column]) -> None:
        # One (n, L, c) array, or a list of (n, c): the rules take either, so the commands never stack.
        self._unstacked = parts[0] if parts[0].ndim == 3 else parts
        self._columns, self._length, self.ids = columns, len(parts[0]), columns.get(ID)
        self.labels = np.asarray(columns[TRUTH], np.intp) if TRUTH in columns else None

    @property
    def profiles(self) -> np.ndarray:
        parts = self._unstacked
        self._unstacked = np.ascontiguousarray(np.stack(parts, axis=1) if isinstance(parts, list) else parts)
        return self._unstacked

    def __len__(self) -> int:
        return self._length


class Reader(AbstractContextManager["Reader"]):
    """Read one file per member as batches of profiles, aligned by class name and by id.

    Iterating yields `Batch` objects in bounded memory. Each keyword is the command line's flag of that name, and
    messages spell it as the flag. A file that is damaged or ambiguous, or does not fit the others, is a ValueError.

    Parameters
    ----------
    files : path or sequence of paths
        A file or folder of parts per member, or one (n, L, c) array. All but .npy and .npz need the ``cli`` extra.
    id, ignore, scores : str or sequence of str
        The columns that match the rows, those to leave out, and the only ones to fuse: by name, or as ``"#1"``.
    truth : str or path, optional
        The true labels: a column of the files, another file, or ``"FILE:COLUMN"``.
    logits, percent, clip, ranks : bool
        The scores are logits; run from 0 to 100; are to be clipped to [0, 1]; or are to be replaced by their ranks.
    wide, votes, confidence : bool
        There is one file with a column for each member; each file holds hard labels; or a label and its probability.
    multilabel, sanity_check : bool
        There is a score for each of several labels; and whether to refuse files that only look as if misread.
    class_axis : int, optional
        The arrays are images or volumes with the classes on this axis. Each pixel is a sample.
    positive : str, optional
        The one of two classes whose score is the result. It comes last in `classes`.
    nan_policy : {"raise", "omit"}
        With "omit", an empty cell or a missing id gives NaN, for a rule with the same policy to leave out.
    by_position : bool
        Match classes by the order of the columns, whatever their names.
    header, skip_lines, delimiter, encoding : optional
        For text: whether a first row of numbers names the classes, the lines above it, the separator, the encoding.
    batch_size, threads : int, optional
        By default about 2 MB from each file, or what a pipe has brought so far; and a thread for each core, up to 8.

    Attributes
    ----------
    members, classes : list of str
        The members' names, from those of the files, and the classes in the first file's order.
    score_columns : list of str
        The names to write fused scores under: `classes`, or one name if the result is the second class's score.
    id_column : str, list of str or None
    notes : list of str
        What was skipped or assumed. Anything that may need action is a warning instead.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from fastfusion.io import Reader
    >>> folder = pathlib.Path(tempfile.mkdtemp())
    >>> np.save(folder / "svm.npy", [[0.9, 0.1], [0.4, 0.6]])
    >>> np.save(folder / "knn.npy", [[0.7, 0.3], [0.2, 0.8]])
    >>> with Reader([folder / "svm.npy", folder / "knn.npy"]) as reader:
    ...     reader.members, reader.read().profiles.shape
    (['svm', 'knn'], (2, 2, 2))
    """

    def __init__(
        self,
        files: Path | Iterable[Path],
        *,
        id: str | Sequence[str] | None = None,
        truth: Path | None = None,
        ignore: Sequence[str] = (),
        scores: Sequence[str] = (),
        logits: bool = False,
        percent: bool = False,
        nan_policy: NanPolicy = "raise",
        by_position: bool = False,
        header: bool | None = None,
        skip_lines: int = 0,
        delimiter: str | None = None,
        encoding: str | None = None,
        batch_size: int | None = None,
        threads: int | None = None,
        wide: bool = False,
        votes: bool = False,
        confidence: bool = False,
        positive: str | int | None = None,
        ranks: bool = False,
        clip: bool = False,
        multilabel: bool = False,
        class_axis: int | None = None,
        sanity_check: bool = True,
    ) -> None:
        truth, positive = None if truth is None else os.fspath(truth), None if positive is None else str(positive)
        id, ignore, scores = ([x] if isinstance(x, str) else list(x or ()) for x in (id, ignore, scores))
        self._open(files, Flags.among(locals() | {"live": batch_size is None}))

    @classmethod
    def _with_flags(cls, files: Iterable[Path], flags: Flags) -> Reader:
        (reader := cls.__new__(cls))._open(files, flags)
        return reader

    def _open(self, files: Path | Iterable[Path], flags: Flags) -> None:
        paths = [os.fspath(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]
        if not paths:
            raise ValueError("There are no files to read.")
        flags = replace(flags, block_bytes=max(min(_LARGEST_BLOCK, _ALL_BLOCKS // len(paths)), _SMALLEST_BLOCK))
        self._workers, self._passes = worker_count(flags.threads), ExitStack()
        self._closed = self._started = False
        with ExitStack() as stack:
            self._plan = plan = make_plan(paths, flags, stack)
            self._open_files = stack.pop_all()
        self.members, self.classes, self.notes = plan.members, plan.classes.names, flags.notes
        self.id_column = plan.id_names if len(plan.id_names) > 1 else next(iter(plan.id_names), None)
        self.score_columns = self.classes if plan.classes.single is None else [plan.classes.single]
        row_bytes = plan.specs[0].table.score_bytes * len(self.classes) * len(self.members) // len(paths)
        # Arrow reserves room for a power of two, and copies a Parquet batch of any other length again.
        self._batch_size = flags.batch_size or 1 << max(flags.block_bytes // row_bytes, 1).bit_length()

    def __iter__(self) -> Generator[Batch, None, None]:
        if self._closed:
            raise ValueError("The reader is closed.")
        if self._started and not all(spec.table.regular for spec in self._plan.specs):
            raise ValueError("A pipe can be read only once.")
        self._started = True
        self._passes.close()
        return self._passes.enter_context(closing(self._batches()))

    def _batches(self) -> Generator[Batch, None, None]:
        # glibc hands each batch's memory back, only to fault it in again, until it has seen a larger block freed.
        np.empty(1 << 24, np.uint8)
        plan = self._plan
        kept = [TRUTH, *plan.flags.sample_columns, *([ID] if self.id_column else [])]
        with ExitStack() as stack:
            pool = stack.enter_context(ThreadPoolExecutor(self._workers)) if self._workers > 1 else None
            streams = [Stream(spec, plan, self._batch_size, pool) for spec in plan.specs]
            for stream in streams:
                stack.callback(stream.blocks.close)
            for run in stack.enter_context(closing(aligned_rows(streams, self._batch_size))):
                found = {name: column for rows in run[::-1] for name, column in rows.columns.items()}
                parts = [rows.scores for rows, stream in zip(run, streams, strict=True) if stream.is_member]
                yield Batch(parts, {name: found[name] for name in kept if name in found})

    def read(self) -> Batch:
        """Every sample in one batch, for files that fit in memory."""
        if batches := list(self):
            columns = {name: concatenate([batch._columns[name] for batch in batches]) for name in batches[0]._columns}
            return Batch([np.concatenate([batch.profiles for batch in batches])], columns)
        columns = {ID: pa.array([], self._plan.id_types[0])} if self.id_column else {}
        columns |= {} if self._plan.flags.truth is None else {TRUTH: np.empty(0)}
        return Batch([np.empty((0, len(self.members), len(self.classes)))], columns)

    def close(self) -> None:
        """Close the files."""
        self._closed = True
        self._passes.close()
        self._open_files.close()

    def __exit__(self, *exception: object) -> None:
        self.close()
