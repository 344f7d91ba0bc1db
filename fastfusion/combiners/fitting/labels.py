"""True labels, class names and sample weights, as the column numbers and floats that fits use."""

from __future__ import annotations

import numbers
import re
from typing import Any

import numpy as np

from fastfusion.inputs.arrays import library_of
from fastfusion.inputs.frames import NameIndex
from fastfusion.inputs.source import Batch
from fastfusion.rules.parameters import finite_array

_SHOWN = 10
_HEAVIEST = 1e250
_MISSING = "y holds missing labels (NaN or None); drop those samples"


def label_array(values: Any) -> np.ndarray:
    """Like `np.asarray`, but a tuple stays one label, and a number among strings stays a number."""
    if isinstance(values, list | tuple) and values:
        kinds = set(map(type, values))
        is_plain = all(issubclass(kind, numbers.Real | np.generic | list | np.ndarray) for kind in kinds)
        is_text = any(issubclass(kind, str) for kind in kinds)
        if not (kinds <= {str, np.str_} or kinds == {bytes} or (is_plain and not is_text)):
            return np.fromiter(values, object, len(values))
    return np.asarray(values)


def show_names(names: list[Any]) -> str:
    return str(names) if len(names) <= _SHOWN else f"{str(names[:_SHOWN])[:-1]}, ...]"


def _in_sample_order(values: Any, batch: Batch, what: str) -> Any:
    """A pandas Series beside frames is aligned by index, unless the frames' own index says nothing."""
    index = getattr(batch, "index", None)
    if index is None or library_of(values) != "pandas" or not hasattr(values, "index") or values.index.equals(index):
        return values
    has_every_row = values.index.is_unique and index.isin(values.index).all()
    is_default = np.array_equal(index, np.arange(len(index)))
    if has_every_row and (len(values) == len(index) or not is_default):
        return values.loc[index]
    if is_default:  # a longer Series is then refused for its length, not cut to its first labels
        return values
    raise ValueError(f"the index of {what} does not match that of the frames; align them, or pass {what}.to_numpy()")


def _one_per_sample(array: np.ndarray, batch: Batch, what: str) -> np.ndarray:
    if array.shape not in (batch.leading, (*batch.leading, 1), (batch.count,)):
        hint = ""
        if what == "y" and array.shape == (*batch.leading, batch.classes):
            hint = "; for one-hot labels pass y.argmax(axis=-1), and fit multi-label outputs one label at a time"
        elif not batch.leading:
            hint = "; 2-D profiles are one sample, so use ff.binary for a table of positive-class scores"
        elif array.shape == (*batch.leading[1:], batch.members):
            hint = "; if the members are on the profiles' first axis, set member_axis=0"
        raise ValueError(f"{what} needs one value per sample, the shape {batch.leading}, but has {array.shape}{hint}")
    return array.reshape(-1)


def _is_missing(label: Any) -> bool:
    differs = label != label  # pandas' NA answers with itself
    return label is None or not isinstance(differs, bool | np.bool_) or bool(differs)


def _distinct_objects(labels: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Sorts only the distinct labels, since comparing objects is slow."""
    try:
        distinct = set(labels)
        if any(map(_is_missing, distinct)):
            raise ValueError(_MISSING)
        places = {label: place for place, label in enumerate(sorted(distinct))}
    except TypeError as error:
        raise TypeError(f"labels must be sortable values of one kind, but {error}; convert them all to text") from None
    return np.fromiter(places, object, len(places)), np.fromiter(map(places.get, labels), np.int64, len(labels))


def distinct_labels(y: Any, batch: Batch | None) -> tuple[np.ndarray, np.ndarray]:
    """The labels that occur, sorted, and each sample's position among them."""
    if y is None:
        raise ValueError("this needs the true labels: y should be a 1d array with one per sample, not None")
    if np.ma.is_masked(y):
        raise ValueError("y holds masked labels; drop those samples")
    if batch is None:
        labels = label_array(y).reshape(-1)
    else:
        labels = _one_per_sample(label_array(_in_sample_order(y, batch, "y")), batch, "y")
    if labels.dtype.kind in "iu" and labels.size and labels.min() >= 0 and labels.max() < 2**16:
        codes = labels.astype(np.int64, copy=False)
        seen = np.zeros(codes.max() + 1, bool)  # much faster than sorting
        seen[codes] = True
        return np.flatnonzero(seen).astype(labels.dtype), codes if seen.all() else (seen.cumsum() - 1)[codes]
    if labels.dtype.kind in "OT":  # NumPy's strings of any length may hold missing values too
        return _distinct_objects(labels.tolist())
    if (labels != labels).any():
        raise ValueError(_MISSING)
    found, positions = np.unique(labels, return_inverse=True)
    return found, positions.reshape(-1)


def given_classes(classes: Any) -> np.ndarray:
    names = np.array(label_array(classes))
    if names.ndim != 1 or len(set(names.tolist())) != len(names):
        raise ValueError(f"classes must be a list that names each column once; got {classes!r}")
    if any(map(_is_missing, names.tolist())):
        raise ValueError(f"classes must not hold NaN or None; got {classes!r}")
    return names.astype(object) if names.dtype.kind == "T" else names


def check_same_classes(classes: Any, fitted: np.ndarray) -> None:
    if classes is not None and given_classes(classes).tolist() != fitted.tolist():
        raise ValueError(f"the classes differ from those fitted so far, {show_names(fitted.tolist())}; pass the same")


def _spells_a_whole_number(name: Any) -> bool:
    return isinstance(name, str) and re.fullmatch("0|-?[1-9][0-9]{0,17}", name) is not None


def choose_classes(given: Any, columns: list[Any] | None, found: np.ndarray | None, count: int) -> np.ndarray:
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
            return np.array([int(name) for name in columns])  # a first chunk may lack some labels
        return given_classes(columns)
    if found is None:
        return np.arange(count)
    if len(found) != count:
        raise ValueError(
            f"the profiles have {count} columns, but y has {len(found)} distinct labels, {show_names(found.tolist())}; "
            + ("a class has no training sample here, so " if len(found) < count else "check the labels, or ")
            + "pass classes=[...] with the class of each column"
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


def sample_weights(sample_weight: Any, batch: Batch) -> np.ndarray:
    if sample_weight is None:
        return np.broadcast_to(1.0, batch.count)
    weights = finite_array(_in_sample_order(sample_weight, batch, "sample_weight"), "sample_weight")
    weights = _one_per_sample(np.full(batch.count, weights) if weights.ndim == 0 else weights, batch, "sample_weight")
    if (weights < 0).any():
        raise ValueError(
            f"sample_weight must not be negative, but that of sample {weights.argmin()} is {weights.min()}"
        )
    if weights.max(initial=0) > _HEAVIEST:
        raise ValueError(f"sample_weight holds {weights.max()}, so the sums could overflow; scale it down")
    return weights
