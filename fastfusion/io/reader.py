"""Read the files of an ensemble as aligned batches of profiles."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import numpy as np

from fastfusion.errors import warn
from fastfusion.io.cells import listed, name_suggests
from fastfusion.io.classes import match_classes
from fastfusion.io.id_columns import find_ids, find_truth_id, warn_if_out_of_step
from fastfusion.io.member import Table, warn_about_odd_scores
from fastfusion.io.opening import open_source, settle_headers
from fastfusion.io.pipeline import in_background, keep_freed_memory, worker_count
from fastfusion.io.rows import Cursor, aligned_rows, concatenate
from fastfusion.io.score_columns import find_scores, note_unused
from fastfusion.io.source import Options, Pace, Piece, Roles, Source
from fastfusion.io.truth import LabelMatcher, roles_of_truth_file, split_truth

Path = str | os.PathLike[str]

# A block of each file should fit a core's cache, and all of them together a small machine.
_LARGEST_BLOCK = 1 << 21
_ALL_BLOCKS = 1 << 24
_SMALLEST_BLOCK = 1 << 16


def _joined_rows(*arguments: Any) -> Iterator[list[Piece]]:
    from fastfusion.io.join import joined_rows  # it needs PyArrow

    return joined_rows(*arguments)


class Batch:
    """Consecutive samples, as a `Reader` yields them.

    Attributes
    ----------
    profiles : ndarray of shape (n, L, c)
        The supports, with the classes in the order of `Reader.classes`. An absent member's row has NaN.
    ids : pyarrow.Array or None
        The ids, if the files have an id column. They are text, unless every file stores integers.
    labels : ndarray of shape (n,) or None
        Each sample's true class, as a position in `Reader.classes`, if `truth` was given.
    """

    def __init__(self, parts: list[np.ndarray], ids: Any, labels: np.ndarray | None) -> None:
        # One (n, L, c) array, or a list of (n, c): the rules take either, so the commands never stack.
        self._unstacked: Any = parts[0] if parts[0].ndim == 3 else parts
        self._length = len(parts[0])
        self.ids, self.labels = ids, labels

    @property
    def profiles(self) -> np.ndarray:
        if isinstance(self._unstacked, list):
            self._unstacked = np.stack(self._unstacked, axis=1)
        return self._unstacked

    def __len__(self) -> int:
        return self._length

    def _rows(self, rows: np.ndarray) -> np.ndarray:
        """`profiles[rows]`, without stacking the others."""
        if isinstance(self._unstacked, list):
            return np.stack([member[rows] for member in self._unstacked], axis=1)
        return self._unstacked[rows]


class Reader:
    """Read one file per member as batches of profiles, aligned by class name and by id.

    Iterating yields `Batch` objects in bounded memory. The format, encoding, separator, header and the
    use of each column are told from the files. Each argument is the command line's flag of that name, and
    error messages spell it as the flag.

    Parameters
    ----------
    files : path or sequence of paths
        CSV, TSV, Parquet or .npy files, one per member, or one .npy file of shape (n, L, c). Text and .npy
        may be compressed. All but .npy need the ``cli`` extra.
    id : str, optional
        The column by which rows are matched. A column is given by name, or by position as ``"#1"``.
    truth : str or path, optional
        The true labels: a column of the files, another file, or ``"FILE:COLUMN"``.
    ignore : sequence of str
        Columns to leave out.
    scores : sequence of str
        The only columns to fuse.
    logits : bool
        Convert each member by softmax, or by the sigmoid if it has one column.
    percent : bool
        The scores run from 0 to 100 without a percent sign.
    nan_policy : {"raise", "omit"}
        With "omit", an empty cell or a missing id gives NaN, for a rule with the same policy to leave out.
    by_position : bool
        Match classes by the order of the columns, whatever their names.
    header : bool, optional
        Whether a first row of numbers names the classes.
    skip_lines : int
        Lines to skip at the top of each member's text file.
    delimiter, encoding : str, optional
        The separator and the encoding of text files.
    batch_size : int, optional
        Samples in a batch. By default, about 2 MB from each file.
    threads : int, optional
        Threads that parse. By default, one for each core, up to 8.

    Attributes
    ----------
    members : list of str
        The members' names, from the files' names.
    classes : list of str
        The classes, in the first file's order.
    score_columns : list of str
        The names to write fused scores under: `classes`, or one name if every file has a single score.
        That score is the second of two classes, and the first is its complement.
    id_column : str or None
        The name of the id column.
    notes : list of str
        What was skipped or assumed. Anything that may need action is a warning instead.

    Raises
    ------
    ValueError
        If a file is damaged or ambiguous, or does not fit the others. The message names the file and row.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import numpy as np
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
        id: str | None = None,
        truth: Path | None = None,
        ignore: Sequence[str] = (),
        scores: Sequence[str] = (),
        logits: bool = False,
        percent: bool = False,
        nan_policy: str = "raise",
        by_position: bool = False,
        header: bool | None = None,
        skip_lines: int = 0,
        delimiter: str | None = None,
        encoding: str | None = None,
        batch_size: int | None = None,
        threads: int | None = None,
    ) -> None:
        paths = [os.fspath(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]
        if not paths:
            raise ValueError("There are no files to read.")
        if nan_policy not in ("raise", "omit"):
            raise ValueError(f'nan_policy must be "raise" or "omit", not {nan_policy!r}.')
        if logits and percent:
            raise ValueError("Scores are either logits or percentages: drop --logits or --percent.")
        if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n.'):
            raise ValueError(f"--delimiter must be one ASCII character such as ';', not {delimiter!r}.")
        if batch_size is not None and batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
        self._workers = worker_count(threads)
        self._options = options = Options(
            id=id,
            ignore=[ignore] if isinstance(ignore, str) else list(ignore),
            scores=[scores] if isinstance(scores, str) else list(scores),
            logits=logits,
            percent=percent,
            omit=nan_policy == "omit",
            skip_lines=skip_lines,
            delimiter=delimiter,
            encoding=encoding,
            block_bytes=max(min(_LARGEST_BLOCK, _ALL_BLOCKS // len(paths)), _SMALLEST_BLOCK),
        )
        self.notes = options.notes
        self._open_files, self._passes = ExitStack(), ExitStack()
        self._closed = self._started = False
        try:
            self._plan(paths, None if truth is None else os.fspath(truth), header, by_position)
        except BaseException:
            self.close()
            raise
        first = self._tables[0].source
        self.members = [str(i) for i in range(first.members)] if first.stacked else _member_names(paths)
        self.classes = self._classes.names
        self.score_columns = self.classes if self._classes.single is None else [self._classes.single]
        self._is_stacked, self._names_classes = first.stacked, self._classes.named and not by_position
        row_bytes = first.score_bytes * len(self.classes) * first.members
        # Arrow reserves room for a power of two, and copies a Parquet batch of any other length again.
        self._batch_size = batch_size or 1 << max(options.block_bytes // row_bytes, 16).bit_length()

    def _open(self, path: str, options: Options) -> Source:
        return self._open_files.enter_context(closing(open_source(path, options)))

    def _plan(self, paths: list[str], truth: str | None, header: bool | None, by_position: bool) -> None:
        """Decide from the files' first rows how all the rest will be read."""
        options = self._options
        sources = [self._open(path, options) for path in paths]
        if len(sources) > 1 and (stacked := next((source for source in sources if source.stacked), None)):
            raise ValueError(f"{stacked.path} has three axes, so it holds every member. Pass it by itself.")
        settle_headers(sources, header)
        truth_path, truth_column = (None, None) if truth is None else split_truth(truth, sources)
        labels = None
        if truth_path is not None:
            if truth_column is None and any(os.path.samefile(truth_path, path) for path in paths):
                raise ValueError(f"{truth_path} is given both as a member and as --truth. Leave it out of the members.")
            labels = self._open(truth_path, replace(options, skip_lines=0, delimiter=None))
            settle_headers([labels], header, known=sources)
        roles = _roles_from_flags(sources, labels, truth_column, options)
        find_scores(sources, roles, options)
        find_ids(sources, roles, options)
        self._classes = classes = match_classes(sources, roles, by_position, options)
        self._tables = [
            Table(source, role, options, places, len(classes.names))
            for source, role, places in zip(sources, roles, classes.places, strict=True)
        ]
        for table in self._tables:
            note_unused(table.source, table.roles, options)
            warn_about_odd_scores(table, self._tables)
        warn_if_out_of_step(sources, roles, options)
        self._plan_ids(labels, truth_column)
        if labelled := next((t for t in self._tables if t.roles.truth is not None or t.places is None), None):
            matcher = LabelMatcher(labelled.source, labelled.roles, classes, options)
            for table in self._tables:
                table.matcher = matcher

    def _plan_ids(self, labels: Source | None, truth_column: str | None) -> None:
        options = self._options
        first = next((table for table in self._tables if table.roles.id is not None), None)
        self.id_column: str | None = None
        if first is not None and first.roles.id is not None and not first.roles.id_is_counter:
            name = first.source.names[first.roles.id] if first.source.names else ""
            self.id_column = name if name and not name.startswith("__index") else "id"
        if labels is not None:
            id_names = [name for name in (options.id, self.id_column) if name]
            roles = roles_of_truth_file(labels, truth_column, id_names, options)
            if first is not None:
                find_truth_id(labels, roles, first.source, first.roles, options)
            elif "id" in map(name_suggests, labels.names or ()):
                options.note(f"{labels.path} has ids but the members have none: the labels are matched by position.")
            self._tables.append(Table(labels, roles, options))
        types = {table.source.id_type(table.roles.id) for table in self._tables if table.roles.id is not None}
        self._id_type = "string" if len(types) != 1 else min(types)
        for table in self._tables:
            table.ids_as_text = len(types) > 1
        without = [table.source.path for table in self._tables if table.roles.id is None and table.places]
        if self.id_column is not None and without:
            warn(f"There is no id column in {listed(without)}: rows are matched by position.")

    def __iter__(self) -> Generator[Batch, None, None]:
        if self._closed:
            raise ValueError("The reader is closed.")
        if self._started and not all(table.source.regular for table in self._tables):
            raise ValueError("A pipe can be read only once.")
        self._started = True
        self._passes.close()
        return self._passes.enter_context(closing(self._batches()))

    def _batches(self) -> Generator[Batch, None, None]:
        keep_freed_memory()
        with ExitStack() as stack:
            pool = stack.enter_context(ThreadPoolExecutor(self._workers)) if self._workers > 1 else None
            pace = Pace(self._batch_size, pool, -(-self._workers // len(self._tables)))
            cursors = []
            for table in self._tables:
                pieces = table.pieces(pace) if pool is None else in_background(table.pieces(pace))
                cursors.append(Cursor(table, stack.enter_context(closing(pieces))))
            for run in stack.enter_context(closing(aligned_rows(cursors, self._batch_size, _joined_rows))):
                ids = next((piece.ids for piece in run if piece.ids is not None), None)
                yield Batch(
                    [piece.scores for piece, table in zip(run, self._tables, strict=True) if table.places],
                    ids if self.id_column is not None else None,
                    next((piece.labels for piece in run if piece.labels is not None), None),
                )

    def _estimate_rows(self, so_far: int) -> int | None:
        """About how many samples there are in all. None for a pipe."""
        estimate = self._tables[0].source.estimate_rows()
        return None if estimate is None else max(estimate, so_far)

    def read(self) -> Batch:
        """Every sample in one batch, for files that fit in memory."""
        parts = [Piece(batch.profiles, batch.ids, batch.labels) for batch in self]
        whole = concatenate(parts) if parts else self._nothing()
        return Batch([whole.scores], whole.ids, whole.labels)

    def _nothing(self) -> Piece:
        piece = Piece(np.empty((0, len(self.members), len(self.classes))))
        if self.id_column is not None:
            import pyarrow as pa

            piece.ids = pa.nulls(0, self._id_type)
        if self._tables[0].matcher is not None:
            piece.labels = np.empty(0, np.intp)
        return piece

    def close(self) -> None:
        """Close the files."""
        self._closed = True
        self._passes.close()
        self._open_files.close()

    def __enter__(self) -> Reader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _roles_from_flags(
    sources: list[Source], labels: Source | None, truth_column: str | None, options: Options
) -> list[Roles]:
    """The id and truth columns that the caller named. A name that no file has is a mistake."""
    flags = {"--id": [options.id] if options.id else [], "--ignore": options.ignore, "--scores": options.scores}
    for flag, names in flags.items():
        files = [*sources, labels] if labels is not None and flag == "--ignore" else sources
        for name in names:
            if all(source.find(name) is None for source in files):
                raise ValueError(f"{flag} {name!r} is not a column: {sources[0].describe_columns()}.")
    others = [name for name in (options.id, None if labels else truth_column, *options.ignore) if name]
    for source in sources:
        for name in options.scores:
            if (column := source.find(name)) is not None and column in map(source.find, others):
                raise ValueError(
                    f"Column {name!r} is given to --scores and also to --id, --truth or --ignore. Choose one."
                )
    return [
        Roles(
            id=source.find(options.id) if options.id else None,
            truth=source.find(truth_column) if truth_column and labels is None else None,
        )
        for source in sources
    ]


def _member_names(paths: list[str]) -> list[str]:
    """The files' names without extensions, with as much of their folders as tells them apart."""
    stems = []
    for path in paths:
        stem, extension = os.path.splitext(os.path.abspath(path))
        packed = extension.lower() in (".gz", ".bz2", ".xz", ".zip")
        stems.append((os.path.splitext(stem)[0] if packed else stem).split(os.sep))
    for depth in range(1, max(map(len, stems))):
        names = ["/".join(parts[-depth:]) for parts in stems]
        if len(set(names)) == len(names):
            return names
    return [f"{parts[-1]}#{position + 1}" for position, parts in enumerate(stems)]
