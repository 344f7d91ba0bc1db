"""Match the score columns of several files by name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from fastfusion.errors import listed, warn
from fastfusion.inputs.names import NameIndex
from fastfusion.io.cells import bare_keys, key, name_suggests
from fastfusion.io.spec import FileSpec, Flags, Table

_BY_POSITION = "Rename the columns, or pass --by-position if they are in the same order in every file."
_ANSWERS = (("1", "0"), ("true", "false"), ("yes", "no"), ("pos", "neg"), ("positive", "negative"))
_OF_A_CLASS = re.compile(r"\W?(?:p|pr|pred|probs?|proba|probability|class|.*_class)(?:[\W_]+|(?=\d))(\w+)\W?")
_NO_CLASS = re.compile(r"oof|test|train|val(id)?|mean|avg|raw|cal(ibrated)?|final|value")


@dataclass(frozen=True)
class Classes:
    names: list[str]
    named: bool  # False where no file names its columns, or each has a single score
    places: list[list[int]]  # for each file, the class of each of its scores
    single: str | None = None  # the name of the result, where that is only the second class's score
    truth: Mapping[str, int] = field(default_factory=dict)  # the class of each true label, or else of its key


def positions(names: Sequence[str]) -> dict[str, int]:
    return {name: j for j, name in enumerate(names)}


def match_classes(specs: Sequence[FileSpec], labels: list[str], flags: Flags) -> Classes:
    """The classes of all the files, in the order of the first. `labels` are the true ones, where they matter."""
    tables, counts = [spec.table for spec in specs], [1 if flags.wide else spec.shape[-1] for spec in specs]
    columns = [None if flags.wide else _column_names(spec) for spec in specs]
    singles = [header[0] if header else "" for header in columns]
    if max(counts) == 1 and flags.positive is not None:
        return _single_scores(tables, singles, labels, flags.positive, flags)
    if max(counts) == 1:
        for table, name in zip(tables, singles, strict=True):
            _refuse_if_of_class_0(table, name, flags)
        return Classes(["0", "1"], False, [[1]] * len(specs), next(filter(None, singles), "score"))
    named = [(table, header) for table, header in zip(tables, columns, strict=True) if header and len(header) > 1]
    named = named[:1] if flags.by_position else named
    names, matched = _union(named, flags) if named else (list(map(str, range(max(counts)))), {})
    places = []
    for table, count, single in zip(tables, counts, singles, strict=True):
        if table in matched or count == 1:
            places.append(matched.get(table) or [_class_of_single(table, single, names, bool(named), flags)])
        elif count != len(names):
            other = named[0][0] if named else tables[counts.index(len(names))]
            fault = f"{table.path} has {count} score columns but there are {len(names)} classes in {other.path}"
            raise ValueError(f"{fault}, and no names to match them by. Add a header, or drop a column with --ignore.")
        elif any(order != sorted(order) for order in matched.values()):
            raise ValueError(f"{table.path} needs a header, since the other files order their classes differently.")
        else:
            places.append(list(range(count)))
            if named and not flags.by_position:
                flags.note(f"{table.path} has no column names: its columns are taken as {listed(names)}.")
        lacking = [names[j] for j in sorted(set(range(len(names))) - set(places[-1]))]
        if lacking and not (count == 1 and len(names) == 2):
            mend = "That is a veto under rules such as product. If it is not a class, drop it with --ignore."
            warn(f"{table.path} has no column for {listed(lacking)}, so it counts as 0 there. {mend}")
    return Classes(names, bool(named), places)


def _column_names(spec: FileSpec) -> list[str] | None:
    table = spec.table
    if spec.vector is not None:
        return table.vector_names if len(table.vector_names or ()) == spec.shape[-1] else None
    names = [table.name(j) for j in spec.scores]
    if any(names) and not all(names):
        flag = table.flag(spec.scores[names.index("")])
        raise ValueError(f"{table.path}: column {flag} has no name. Name its class, or pass --ignore {flag}.")
    if any(names) and len(last := positions(names)) < len(names):
        twice = next(name for j, name in enumerate(names) if last[name] != j)
        raise ValueError(f"{table.path} has two columns named {twice!r}. Rename one, or --ignore it.")
    return names if any(names) else None


def _union(named: list[tuple[Table, list[str]]], flags: Flags) -> tuple[list[str], dict[Table, list[int]]]:
    """All the classes that the files name, and for each file the class of each of its columns."""
    # Classes that differ only by case, as the letters a and A do, are matched exactly.
    exact = any(len(set(keys(names))) < len(names) for _, names in named)
    (first, first_names), classes, matched = named[0], list(named[0][1]), {}
    for table, names in named:
        both = f"{table.path} has the classes {listed(names)}, and {first.path} has {listed(first_names)}"
        ways = [list(map(NameIndex(spell(classes)).find, spell(names))) for spell in ([list] if exact else _SPELLINGS)]
        found = min(ways, key=lambda way: way.count(None))
        # V1 and 1 need not be one class: V1 is R's name for a first column.
        from_0_and_from_1 = [[str(j + start) for j in range(len(names))] for start in (0, 1)]
        if len(names) > 2 and sorted([bare_keys(names), bare_keys(classes)]) == from_0_and_from_1:
            raise ValueError(f"{both}: they are numbered one apart. {_BY_POSITION}")
        if None in found and set(ways[0]) == {None}:
            raise ValueError(f"{both}: they share none. {_BY_POSITION}")
        classes += [name for name, place in zip(names, found, strict=True) if place is None]
        matched[table] = [classes.index(name) if j is None else j for name, j in zip(names, found, strict=True)]
    if max(map(len, matched.values())) < len(classes):
        odd = [name for j, name in enumerate(classes) if any(j not in places for places in matched.values())]
        flags.refuse(f"No file has all the classes: {listed(odd)} may be spelt in two ways. Name them alike.")
    return classes, matched


def keys(names: Sequence[str]) -> list[str]:
    return list(map(key, names))


def _dotted(names: Sequence[str]) -> list[str]:
    """As R spells them, with a dot for each space or sign between two words."""
    dotted = [re.sub(r"(?<=[^\W\d_])[\W_](?=\w)", ".", name) for name in keys(names)]
    return dotted if len(set(dotted)) == len(names) else keys(names)


_SPELLINGS = (keys, _dotted, bare_keys)


def class_called(name: str, classes: Sequence[str]) -> int | None:
    """The class that a lone column such as `cat` or `prob_cat` is named after."""
    wanted = key(name)
    for keys in ([key(other) for other in classes], bare_keys(classes)):
        found = [j for j, other in enumerate(keys) if wanted == other]
        if found := found or [j for j, x in enumerate(keys) if wanted.endswith(f"_{x}") and not x.isdigit()]:
            return max(found, key=lambda j: len(keys[j]))
    return None


def is_positive(classes: Sequence[str], position: int) -> bool:
    """Whether one of two classes is the positive one by its name."""
    return len(classes) == 2 and any(bare_keys(classes)[position] == yes for yes, _ in _ANSWERS)


def digit_keys(classes: Sequence[str]) -> list[str]:
    """`bare_keys`, with a pair such as yes and no as 1 and 0."""
    bare = bare_keys(classes)
    yes = next((yes for yes, no in _ANSWERS if {yes, no} == set(bare)), None)
    return bare if yes is None else ["1" if name == yes else "0" for name in bare]


def sorted_labels(labels: Sequence[str]) -> list[str]:
    """Labels in the order of scikit-learn's columns: by value if they are numbers."""
    try:
        return sorted(labels, key=float)
    except ValueError:
        return sorted(labels)


def _class_of_single(table: Table, single: str, names: list[str], named: bool, flags: Flags) -> int:
    called = class_called(single, names) if single and named else None
    if called is not None:
        return called
    if len(names) > 2:
        fault = f"{table.path} has a single score column, but the other files have the classes {listed(names)}"
        raise ValueError(f"{fault}. If it holds the true labels, pass it with --truth.")
    bare = bare_keys(names)
    positive = bare.index(sorted_labels(bare)[1])
    if flags.positive is not None and named:
        return _place_of_positive(names, flags.positive)
    if is_positive(names, positive):
        _refuse_if_of_class_0(table, single, flags)
    else:
        mend = "Name the column after its class, or pass --positive CLASS."
        flags.refuse(f"{table.path} has a single score, which could be that of either of {listed(names)}. {mend}")
    return positive


def class_in(name: str) -> str:
    """The `cat` of `prob_cat`, or nothing."""
    word = match[1] if (match := _OF_A_CLASS.fullmatch(key(name))) else ""
    return "" if name_suggests(word) or _NO_CLASS.fullmatch(word) else word


def _refuse_if_of_class_0(table: Table, name: str, flags: Flags) -> None:
    """The 0 in a lone `prob_0` may number the class or the model, and only the caller knows which."""
    if not flags.scores and class_in(name) == "0":
        mend = f"If it is, pass --positive 1. If it is that of class 1, pass --scores {name!r}."
        flags.refuse(f"{table.path}: the single score {name!r} may be that of class 0. {mend}")


def _single_scores(tables: list[Table], names: list[str], labels: list[str], positive: str, flags: Flags) -> Classes:
    """Each score is the positive class's, unless it is named for the other."""
    wanted, words = key(positive), [class_in(name) or key(name) for name in names]
    others = [label for label in labels if key(label) != wanted] if wanted in map(key, labels) else []
    others += [no if wanted == yes else yes for yes, no in _ANSWERS if wanted in (yes, no)]
    unknown = set(map(class_in, names)) - {"", wanted} or (set(words) - {wanted} if wanted in words else set())
    if not others and len(unknown) == 1 and not name_suggests(word := unknown.pop()):
        name = names[words.index(word)]
        if class_in(name) and wanted in map(class_in, names):  # as prob.good is beside prob.bad
            others = [word]
        elif name not in flags.scores:
            mend = f"If it is the score of {positive!r}, pass --scores {name!r}. If not, pass --positive {word!r}."
            flags.refuse(f"The column {name!r} may be named after a model, or after the other class. {mend}")
    other = others[0] if others else f"not {positive}"
    places = [int(words[k] != key(other) and class_called(x, [other, positive]) != 0) for k, x in enumerate(names)]
    for table, name, place in zip(tables, names, places, strict=True):
        if place == 0:
            flags.note(f"{table.path}: {name!r} is taken as the score of the class {other!r}, and so is turned round.")
    return Classes([other, positive], True, [[place] for place in places], (places[0] and names[0]) or positive)


def _place_of_positive(names: Sequence[str], positive: str) -> int:
    if len(names) != 2:
        raise ValueError(f"--positive is for two classes, but there are {len(names)}: {listed(names)}.")
    for spelt in (list(map(key, names)), bare_keys(names), digit_keys(names)):
        if key(positive) in spelt:
            return names.index(positive) if positive in names else spelt.index(key(positive))
    raise ValueError(f"--positive {positive!r} is neither of the classes {listed(names)}.")


def with_positive_last(classes: Classes, positive: str) -> Classes:
    if _place_of_positive(classes.names, positive) == 1:
        return replace(classes, single=classes.single or classes.names[1])
    places, truth = [[1 - j for j in row] for row in classes.places], {x: 1 - j for x, j in classes.truth.items()}
    return Classes(classes.names[::-1], classes.named, places, classes.names[0], truth)
