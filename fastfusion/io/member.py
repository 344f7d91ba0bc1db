"""One file's rows, checked and put into the common order of classes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from fastfusion.errors import warn
from fastfusion.io.cells import name_suggests
from fastfusion.io.extras import to_mask
from fastfusion.io.source import Options, Pace, Piece, Roles, Source
from fastfusion.io.truth import LabelMatcher, labels_from_one_hot

_ROUNDING_SLACK = 1e-6


@dataclass
class Table:
    """A member's file, or the file of true labels, which has no `places`."""

    source: Source
    roles: Roles
    options: Options
    places: list[int] | None = None
    n_classes: int = 0
    matcher: LabelMatcher | None = None
    ids_as_text: bool = False

    def pieces(self, pace: Pace) -> Generator[Piece, None, None]:
        rows = 0
        unproven = [self.roles.scores.index(column) for column in self.roles.unproven]
        with closing(self.source.pieces(self.roles, pace)) as pieces:
            for piece in pieces:
                if self.places is not None:
                    unproven = [j for j in unproven if self._is_still_unproven(piece.scores, j, rows)]
                    piece.scores = self._supports(piece.scores, rows)
                elif self.roles.scores:
                    piece = labels_from_one_hot(piece, self.source, self.roles, rows)
                if piece.labels is not None and self.matcher is not None:
                    piece.labels = self._match_labels(self.matcher, piece, rows)
                if piece.ids is not None:
                    self._check_ids(piece, rows)
                rows += len(piece)
                yield piece
        for column in (self.roles.scores[j] for j in unproven if rows > 1):
            flag = self.source.flag_name(column)
            self.options.note(f"Column {flag} is 0 throughout. If it is a label and not a class, pass --ignore {flag}.")

    def _match_labels(self, matcher: LabelMatcher, piece: Piece, first_row: int) -> np.ndarray:
        return matcher.positions(piece, lambda row: self.source.where(first_row + row))

    def _check_ids(self, piece: Piece, first_row: int) -> None:
        import pyarrow as pa
        import pyarrow.compute as pc

        if self.ids_as_text:
            piece.ids = piece.ids.cast(pa.string())
        ids = piece.ids
        if ids.null_count or (ids.type == pa.string() and pc.min(pc.binary_length(ids)).as_py() == 0):
            missing = to_mask(ids.is_null()) | ~to_mask(pc.binary_length(ids.cast(pa.string())).cast("bool"))
            assert self.roles.id is not None
            flag = self.source.flag_name(self.roles.id)
            raise ValueError(
                f"{self.source.where(first_row + int(missing.argmax()))} has no id in column {flag}. "
                f"Fill it in, or pass --ignore {flag} to match the rows by position."
            )

    def _is_still_unproven(self, scores: np.ndarray, column: int, first_row: int) -> bool:
        """Watch a column that began with only zeros. In a file sorted by class, the labels do that."""
        values = np.nan_to_num(scores[:, column])
        if not values.any():
            return True
        if np.any(values % 1):
            return False
        rows = np.flatnonzero(values)
        rest = np.abs(np.nansum(scores[rows], axis=1) - values[rows])
        if rest.min() < (5 if self.roles.percent else 0.05):
            return False
        flag = self.source.flag_name(self.roles.scores[column])
        raise ValueError(
            f"{self.source.where(first_row + rows[0])}: column {flag} was 0 until here and now holds "
            f"{values[rows[0]]:g}, like a label. Pass --ignore {flag} or --truth {flag}, or name each class "
            "with --scores."
        )

    def _supports(self, scores: np.ndarray, first_row: int) -> np.ndarray:
        if self.roles.percent:
            scores = scores / 100
        self._check_values(scores, first_row)
        if self.options.logits:
            scores = self._from_logits(scores, first_row)
        assert self.places is not None
        if self.places == list(range(self.n_classes)):
            return scores
        supports = np.zeros((*scores.shape[:-1], self.n_classes), scores.dtype)
        supports[..., self.places] = scores
        if len(self.places) == 1 and self.n_classes == 2:
            supports[..., 1 - self.places[0]] = 1 - scores[..., 0]
        return supports

    def _check_values(self, scores: np.ndarray, first_row: int) -> None:
        """The rules check too, but only here can a message name the file and the row."""
        largest = np.finfo(scores.dtype).max
        low, high = (-np.inf, largest) if self.options.logits else (-_ROUNDING_SLACK, 1 + _ROUNDING_SLACK)
        if scores.min() >= low and scores.max() <= high:
            return
        bad = (scores < low) | (scores > high)
        if not self.options.omit:
            bad |= np.isnan(scores)
        if not bad.any():
            return
        index = np.unravel_index(bad.argmax(), bad.shape)
        value, flag = scores[index], self.source.flag_name(self.roles.scores[index[-1]])
        member = f", member {index[1] + 1}" if scores.ndim == 3 else ""
        place = f"{self.source.where(first_row + int(index[0]))}{member}, column {flag}"
        if np.isnan(value):
            raise ValueError(
                f"{place}: the score is missing (empty, NA or NaN). Pass --nan-policy omit to fuse such "
                "samples from the other members."
            )
        if np.isinf(value):
            raise ValueError(f"{place}: the score is {value}. Correct it, or leave the cell empty.")
        raise ValueError(
            f"{place}: {value * (100 if self.roles.percent else 1):.8g} is not between 0 and "
            f"{100 if self.roles.percent else 1}. Pass --logits for logits, --percent for percentages, or "
            f"--ignore {flag} if that column holds no scores."
        )

    def _from_logits(self, logits: np.ndarray, first_row: int) -> np.ndarray:
        from fastfusion import convert

        rows = logits.reshape(-1, logits.shape[-1])
        absent = np.isnan(rows).any(axis=1) if self.options.omit else None
        if absent is not None:
            rows = np.where(absent[:, None], 0, rows)
        try:
            supports = convert.softmax(rows) if rows.shape[1] > 1 else convert.sigmoid(rows[:, 0])[:, 1:]
        except ValueError as error:
            raise ValueError(f"{self.source.where(first_row)}, counted as sample 0: {error}") from None
        if absent is not None:
            supports[absent] = np.nan
        return supports.reshape(logits.shape)


def warn_about_odd_scores(table: Table, others: list[Table]) -> None:
    """Point out scores that are valid but are probably not what the caller thinks."""
    source, roles = table.source, table.roles
    values = source.sample.numbers[:, roles.scores]
    values = values[np.isfinite(values).all(axis=1)]
    if len(values) < 2 or table.options.scores:
        return
    if table.options.logits:
        if values.shape[1] > 1 and values.min() >= 0 and np.allclose(values.sum(axis=1), 1, atol=0.01):
            warn(f"{source.path} holds probabilities, yet --logits takes them as logits.")
        return
    if values.shape[1] > 1:
        return
    flag = source.flag_name(roles.scores[0])
    name = source.names[roles.scores[0]] if source.names else ""
    if np.isin(values, (0, 1)).all() and name_suggests(name) in ("truth", "index"):
        graded = any(np.any(other.source.sample.numbers[:, other.roles.scores] % 1 > 0) for other in others)
        if graded and not any("." in cell for cell in source.sample.cells(roles.scores[0])):
            raise ValueError(
                f"{source.path}: column {flag} holds only 0 and 1, like true labels. If it does, pass the file "
                f"with --truth. If they are a member's votes, pass --scores {flag}."
            )
        warn(f"{source.path}: column {flag} holds only 0 and 1, which are fused as votes.")
    elif len(values) >= 5 and source.names:
        labels = [
            j
            for j, x in enumerate(source.names)
            if j != roles.scores[0] and j != roles.truth and name_suggests(x) in ("truth", "predicted")
        ]
        kinds = max((_count_recurring(source.sample.cells(j)) for j in labels), default=0)
        if kinds > 2 or (kinds == 2 and values.min() >= 0.5):
            raise ValueError(
                f"{source.path}: column {flag} looks like the confidence in each row's own label, and fusing "
                f"needs a score for each class. If it is the score of the positive class, pass --scores {flag}."
            )


def _count_recurring(cells: list[str]) -> int:
    return sum(count > 1 for cell, count in Counter(cells).items() if cell)
