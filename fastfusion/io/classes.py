"""Match the score columns of several files by name."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fastfusion.errors import warn
from fastfusion.io.cells import bare_keys, key, listed
from fastfusion.io.source import Options, Roles, Source

_BY_POSITION = "Rename the columns, or pass --by-position if they are in the same order in every file."
_ANSWERS = ({"false": "0", "true": "1"}, {"no": "0", "yes": "1"})
_POSITIVE = ("1", "true", "yes", "pos", "positive")
_OF_CLASS_0 = re.compile(r"(p|pr|probs?|proba|probability|class|.*_class)[\W_]*0\W?")


@dataclass
class Classes:
    names: list[str]
    # False where no file names its columns, or each has a single score.
    named: bool
    # For each file, the class of each of its score columns.
    places: list[list[int]]
    # The name of the one score column, where every file has only that of the positive class.
    single: str | None = None


def match_classes(sources: Sequence[Source], roles: Sequence[Roles], by_position: bool, options: Options) -> Classes:
    """The classes of all the files, in the order of the first, and where each file's columns go."""
    columns = [_column_names(source, role) for source, role in zip(sources, roles, strict=True)]
    counts = [len(role.scores) for role in roles]
    if max(counts) == 1:
        for source, own in zip(sources, columns, strict=True):
            _warn_if_of_class_0(source, own, options)
        single = next((names[0] for names in columns if names), "score")
        return Classes(["0", "1"], False, [[1]] * len(sources), single)
    named = [(s, names) for s, names in zip(sources, columns, strict=True) if names and len(names) > 1]
    if by_position:
        named = named[:1]
    names, matched = _union(named) if named else ([str(j) for j in range(max(counts))], {})
    places = []
    for source, count, own in zip(sources, counts, columns, strict=True):
        if source in matched:
            places.append(matched[source])
        elif count == 1:
            places.append([_class_of_single(source, own, names, bool(named), options)])
        elif count != len(names):
            other = named[0][0] if named else sources[counts.index(len(names))]
            raise ValueError(
                f"{source.path} has {count} score columns but there are {len(names)} classes in {other.path}, "
                "and they cannot be matched by name. Add a header, or drop a column with --ignore."
            )
        else:
            places.append(list(range(count)))
            if named and not by_position:
                if any(order != sorted(order) for order in matched.values()):
                    raise ValueError(
                        f"{source.path} has no column names, and the other files order their classes "
                        "differently from each other. Add a header to it."
                    )
                options.note(f"{source.path} has no column names: its columns are taken as {listed(names)}.")
    for source, place in zip(sources, places, strict=True):
        lacking = [names[j] for j in sorted(set(range(len(names))) - set(place))]
        if lacking and not (len(place) == 1 and len(names) == 2):
            warn(
                f"{source.path} has no column for {listed(lacking)}, so it counts as 0 there. That is a veto "
                "under rules such as product and minimum. If it is not a class, drop it with --ignore."
            )
    return Classes(names, bool(named), places)


def _column_names(source: Source, roles: Roles) -> list[str] | None:
    if source.names is None:
        return None
    names = [source.names[j] for j in roles.scores]
    if not all(names):
        if not any(names):
            return None
        flag = source.flag_name(roles.scores[names.index("")])
        raise ValueError(f"{source.path}: column {flag} has no name. Name its class, or pass --ignore {flag}.")
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"{source.path} has two columns named {twice!r}. Rename one, or --ignore it.")
    return names


def _union(named: list[tuple[Source, list[str]]]) -> tuple[list[str], dict[Source, list[int]]]:
    # Classes that differ only by case, as the letters a and A do, are matched exactly.
    exact = any(len(set(map(key, names))) < len(names) for _, names in named)
    first, first_names = named[0]
    classes = list(first_names)
    index = {name if exact else key(name): j for j, name in enumerate(classes)}
    bare_index = {name: j for j, name in enumerate(bare_keys(classes))}
    matched = {}
    for source, names in named:
        keys = _respelt(names if exact else [key(name) for name in names], index)
        if not index.keys() & set(keys):
            # prob_cat and p_cat are one class. V1 and 1 need not be: V1 is R's name for a first column.
            bare = bare_keys(names)
            if exact or set(bare) != bare_index.keys():
                raise ValueError(
                    f"{source.path} has the classes {listed(names)}, and {first.path} has "
                    f"{listed(first_names)}: they share none. {_BY_POSITION}"
                )
            matched[source] = [bare_index[name] for name in bare]
            continue
        new = [(name, name_key) for name, name_key in zip(names, keys, strict=True) if name_key not in index]
        if _are_shifted(keys, list(index)):
            raise ValueError(
                f"{source.path} and {first.path} number their classes one apart: {listed(names)} and "
                f"{listed(first_names)}. {_BY_POSITION}"
            )
        for name, name_key in new:
            index[name_key] = len(classes)
            classes.append(name)
        matched[source] = [index[name_key] for name_key in keys]
    return classes, matched


def _respelt(keys: list[str], known: Collection[str]) -> list[str]:
    """The keys, spelt as the known ones where R has put dots for spaces and signs in either, as in `red.fox`."""
    alike: dict[str, tuple[list[str], list[str]]] = {}
    for side, names in enumerate((set(keys).difference(known), set(known).difference(keys))):
        for name in names:
            alike.setdefault(re.sub(r"[\W_]", ".", name), ([], []))[side].append(name)
    spelling = {
        ours[0]: theirs[0]
        for dotted, (ours, theirs) in alike.items()
        if len(ours) == len(theirs) == 1 and dotted[0].isalpha() and ours[0].count(".") != theirs[0].count(".")
    }
    return [spelling.get(name, name) for name in keys]


def _are_shifted(these: list[str], those: list[str]) -> bool:
    """Whether one file counts the same classes from 0 and the other from 1."""
    from_0, from_1 = ([str(j + start) for j in range(len(these))] for start in (0, 1))
    return len(these) > 2 and sorted([bare_keys(these), bare_keys(those)]) == [from_0, from_1]


def class_called(name: str, classes: Sequence[str]) -> int | None:
    """The class that a lone column such as `cat` or `prob_cat` is named after."""
    wanted = key(name)
    for keys in ([key(other) for other in classes], bare_keys(classes)):
        for found in (
            [j for j, other in enumerate(keys) if wanted == other],
            [j for j, other in enumerate(keys) if wanted.endswith(f"_{other}") and not other.isdigit()],
        ):
            if found:
                return max(found, key=lambda j: len(keys[j]))
    return None


def is_positive(classes: Sequence[str], position: int) -> bool:
    """Whether one of two classes is the positive one by its name."""
    return len(classes) == 2 and bare_keys(classes)[position] in _POSITIVE


def digit_keys(classes: Sequence[str]) -> list[str]:
    """`bare_keys`, with True and False, or yes and no, as 1 and 0."""
    bare = bare_keys(classes)
    digits = next((digits for digits in _ANSWERS if digits.keys() == set(bare)), {})
    return [digits.get(name, name) for name in bare]


def sorted_labels(labels: Sequence[str]) -> list[str]:
    """Labels in the order of scikit-learn's columns: by value if they are numbers."""
    try:
        return sorted(labels, key=float)
    except ValueError:
        return sorted(labels)


def _class_of_single(source: Source, own: list[str] | None, names: list[str], named: bool, options: Options) -> int:
    called = class_called(own[0], names) if own and named else None
    if called is not None:
        return called
    if len(names) > 2:
        raise ValueError(
            f"{source.path} has a single score column, but the other files have {len(names)} classes "
            f"({listed(names)}). If it holds the true labels, pass it with --truth."
        )
    bare = bare_keys(names)
    positive = bare.index(sorted_labels(bare)[1])
    if is_positive(names, positive):
        _warn_if_of_class_0(source, own, options)
    else:
        warn(
            f"{source.path} has a single score column, which is taken as that of {names[positive]!r}. "
            f"If it is that of {names[1 - positive]!r}, give it that name."
        )
    return positive


def _warn_if_of_class_0(source: Source, own: list[str] | None, options: Options) -> None:
    """The 0 in a lone `prob_0` may number the class or the model, and only the caller knows which."""
    if own and not options.scores and _OF_CLASS_0.fullmatch(key(own[0])):
        warn(
            f"{source.path}: the single score {own[0]!r} is taken as that of class 1. If it is that of class 0, "
            f"save both classes' columns. If not, --scores {own[0]!r} ends this warning."
        )
