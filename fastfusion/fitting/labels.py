"""True labels, class names and sample weights, as the column numbers and floats that fits use."""

from __future__ import annotations

import math
import re
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fastfusion.errors import SampleError
from fastfusion.inputs.arrays import is_tensor, library_of, real_array
from fastfusion.inputs.checks import finite_array
from fastfusion.inputs.names import NameIndex, given_classes, is_missing, label_array
from fastfusion.inputs.source import Source
from fastfusion.inputs.types import Labels, Name

Values = TypeVar("Values")

_SHOWN = 10
_HEAVIEST = 1e250
_MISSING = "holds missing labels (NaN or None); drop those samples"


def show_names(names: list[Name]) -> str:
    return str(names) if len(names) <= _SHOWN else f"{str(names[:_SHOWN])[:-1]}, ...]"


def in_sample_order(values: Any, source: Source, what: str) -> ArrayLike:
    """A pandas Series beside frames is aligned by index, unless the frames' own index says nothing."""
    index = getattr(source, "index", None)
    if index is None or library_of(values) != "pandas" or not hasattr(values, "index") or values.index.equals(index):
        return values
    has_every_row = values.index.is_unique and index.isin(values.index).all()
    is_default = np.array_equal(index, np.arange(len(index)))
    if has_every_row and (len(values) == len(index) or not is_default):
        return values.loc[index]
    if is_default:  # a longer Series is then refused for its length, not cut to its first labels
        return values
    raise ValueError(f"the index of {what} does not match that of the frames; align them, or pass {what}.to_numpy()")


def fitting_shapes(leading: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    """Those that hold one value for each sample. A mask may keep a class axis of length 1, wherever that lies."""
    with_class_axis = ((*leading[:axis], 1, *leading[axis:]) for axis in range(min(len(leading), 1), len(leading) + 1))
    return leading, *with_class_axis, (math.prod(leading),)


def joined(values: Values, leading: tuple[int, ...] | None = None) -> Values | np.ndarray:
    """Tensors from any device as an array, and a list of samples' or batches' values as one. Others pass unchanged."""
    if is_tensor(values):
        return real_array(values, "a tensor of labels or weights")
    if not isinstance(values, list | tuple) or not values or np.isscalar(values[0]):
        return values
    if not (isinstance(values[0], list) or is_tensor(values[0]) or hasattr(values[0], "__array__")):
        return values
    parts = [np.atleast_1d(joined(part) if is_tensor(part) else part) for part in values]
    if len({part.shape[1:] for part in parts}) > 1:
        return np.concatenate([part.reshape(-1) for part in parts])
    batches = np.concatenate(parts)
    if leading is None or batches.shape in fitting_shapes(leading) or len({len(part) for part in parts}) > 1:
        return batches
    return batches if parts[0].shape == (1,) else np.stack(parts)


def _one_per_sample(array: np.ndarray, source: Source, what: str) -> np.ndarray:
    if array.shape not in fitting_shapes(source.leading):
        hint = ""
        if what == "y" and array.shape == (*source.leading, source.classes):
            hint = "; for one-hot labels pass y.argmax(axis=-1), and for multi-label ones use ff.MultiLabel"
        elif not source.leading:
            hint = "; 2-D profiles are one sample, so use input='binary' or ff.binary for positive-class scores"
        elif array.shape == (*source.leading[1:], source.members):
            hint = "; if the members are on the profiles' first axis, set member_axis=0"
        raise ValueError(f"{what} needs one value per sample, the shape {source.leading}, but has {array.shape}{hint}")
    return array.reshape(-1)


def _distinct_objects(labels: list[Any], what: str) -> tuple[np.ndarray, np.ndarray]:
    """Sorts only the distinct labels, since comparing objects is slow."""
    try:
        distinct = set(labels)
        if any(map(is_missing, distinct)):
            raise ValueError(f"{what} {_MISSING}")
        places = {label: place for place, label in enumerate(sorted(distinct))}
    except TypeError as error:
        raise TypeError(f"labels must be sortable values of one kind, but {error}; convert them all to text") from None
    return np.fromiter(places, object, len(places)), np.fromiter(map(places.get, labels), np.int64, len(labels))


def distinct_labels(y: Labels | None, source: Source | None, what: str = "y") -> tuple[np.ndarray, np.ndarray]:
    """The labels that occur, sorted, and each sample's position among them."""
    if y is None:
        raise ValueError("this needs the true labels: y should be a 1d array with one per sample, not None")
    if np.ma.is_masked(y):
        raise ValueError(f"{what} holds masked labels; drop those samples")
    if source is None:
        labels = label_array(joined(y)).reshape(-1)
    else:
        labels = _one_per_sample(label_array(joined(in_sample_order(y, source, what), source.leading)), source, what)
    if labels.dtype.kind in "iu" and labels.size and labels.min() >= 0 and labels.max() < 2**16:
        codes = labels.astype(np.int64, copy=False)
        seen = np.zeros(codes.max() + 1, bool)  # much faster than sorting
        seen[codes] = True
        return np.flatnonzero(seen).astype(labels.dtype), codes if seen.all() else (seen.cumsum() - 1)[codes]
    if labels.dtype.kind in "OT":  # NumPy's strings of any length may hold missing values too
        return _distinct_objects(labels.tolist(), what)
    if (labels != labels).any():
        raise ValueError(f"{what} {_MISSING}")
    found, positions = np.unique(labels, return_inverse=True)
    return found, positions.reshape(-1)


def labels_in(y: Labels) -> np.ndarray:
    return distinct_labels(y, None)[0]


def merge_labels(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    return labels_in(np.concatenate([some, others]))


def check_same_classes(classes: Labels | None, fitted: np.ndarray) -> None:
    if classes is not None and given_classes(classes).tolist() != fitted.tolist():
        raise ValueError(f"the classes differ from those fitted so far, {show_names(fitted.tolist())}; pass the same")


def _spells_a_whole_number(name: Name) -> bool:
    return isinstance(name, str) and re.fullmatch("0|-?[1-9][0-9]{0,17}", name) is not None


def choose_classes(
    given: Labels | None, columns: list[Name] | None, found: np.ndarray | None, count: int
) -> np.ndarray:
    """The class of each of `count` columns: as given, else the frames' columns, else the labels found."""
    if given is not None:
        names = given_classes(given)
        if len(names) != count:
            raise ValueError(f"classes has {len(names)} names, but the profiles have {count} columns")
        return names
    if columns is not None:
        # A column "7" that stands for the label 7 takes the label's type, so that predictions equal labels.
        labels = NameIndex([] if found is None else found.tolist())
        positions = [labels.find(name) for name in columns]
        if found is not None and None not in positions:
            return found[np.array(positions)]
        if found is not None and found.dtype.kind in "iu" and all(map(_spells_a_whole_number, columns)):
            return np.array([int(str(name)) for name in columns])  # a first chunk may lack some labels
        return given_classes(columns)
    if found is None:
        return np.arange(count)
    if (
        len(found) < count
        and found.dtype.kind in ("biuf" if count == 2 else "iuf")
        and np.isin(found, np.arange(count)).all()
    ):
        # Column numbers need not all occur.
        numbers = np.arange(count)
        typed = numbers.astype(found.dtype)
        return typed if (typed == numbers).all() else numbers
    if len(found) != count:
        cause = "a class has no training sample here, so" if len(found) < count else "check y, set ignore_label, or"
        raise ValueError(
            f"the profiles have {count} columns, but y has {len(found)} distinct labels, {show_names(found.tolist())}; "
            f"{cause} pass classes=[...] with the class of each column, such as range({count}) for column numbers"
        )
    return found


def column_numbers(found: np.ndarray, positions: np.ndarray, classes: np.ndarray, strict: bool = True) -> np.ndarray:
    """Each sample's column. Unless `strict`, a label that is no class gets -1, so long as some label is one."""
    index = NameIndex(classes.tolist())
    columns = [index.find(label) for label in found.tolist()]
    unknown = [label for label, column in zip(found.tolist(), columns, strict=True) if column is None]
    if unknown and (strict or len(unknown) == len(found)):
        raise ValueError(
            f"y holds the labels {show_names(unknown)}, which are not among the classes "
            f"{show_names(classes.tolist())}; fit with classes=[...] to name the class of each column"
        )
    if columns == list(range(len(found))):
        return np.ascontiguousarray(positions, np.int64)
    return np.array([-1 if column is None else column for column in columns], np.int64)[positions]


def sample_weights(sample_weight: ArrayLike | None, source: Source) -> np.ndarray:
    if sample_weight is None:
        return np.broadcast_to(1.0, source.count)
    weights = finite_array(
        joined(in_sample_order(sample_weight, source, "sample_weight"), source.leading), "sample_weight"
    )
    weights = _one_per_sample(np.full(source.count, weights) if weights.ndim == 0 else weights, source, "sample_weight")
    if (weights < 0).any():
        first, before = int(weights.argmin()), "sample_weight must not be negative, but that of "
        raise SampleError(source.position(first), source.name_sample(first), before, f" is {weights.min()}")
    if weights.max(initial=0) > _HEAVIEST:
        raise ValueError(f"sample_weight holds {weights.max()}, so the sums could overflow; scale it down")
    return weights


def place_of(label: Name, found: np.ndarray) -> int | None:
    return None if label is None else NameIndex(found.tolist()).find(label)


def read_labels(
    y: Labels, sample_weight: ArrayLike | None, source: Source, ignore_label: Name
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
    """`distinct_labels`, `sample_weights`, and which samples are ignored if any are.

    An ignored sample gets the weight 0, and some other label.
    """
    (found, positions), weights = distinct_labels(y, source), sample_weights(sample_weight, source)
    ignored = place_of(ignore_label, found)
    if ignored is None:
        return found, positions, weights, None
    is_ignored, positions = positions == ignored, np.maximum(positions - (positions >= ignored), 0)
    return np.delete(found, ignored), positions, weights * ~is_ignored, is_ignored
