"""Known profiles in random layouts, with the row that tells a column's nature anywhere in the file.

Each run gives the right numbers, or a message that names the column and a flag with which it does.
"""

import gzip
import warnings

import numpy as np
import pytest
from file_makers import json_lines, parquet, text, write

ROWS = 640
CLASS_NAMES = [["cat", "dog", "bird"], ["win", "draw", "loss"], ["p_0", "p_1", "p_2"], ["x", "y", "z"], ["no", "yes"]]


def make_profiles(random, classes, telling):
    """Two members. Before the telling row they may lack a class, or give only hard votes."""
    counts = random.multinomial(997, random.dirichlet(np.ones(classes), (ROWS, 2))) + 1
    counts[..., 0] += 1000 - counts.sum(axis=2)
    start = random.choice(["graded", "lacks a class", "hard"])
    if start == "hard":
        counts[:telling] = 1000 * np.eye(classes, dtype=int)[counts[:telling].argmax(axis=2)]
    elif start == "lacks a class" and classes > 2:
        counts[:telling, :, 1] += counts[:telling, :, -1]
        counts[:telling, :, -1] = 0
    return counts / 1000


def make_extras(random, telling):
    def late(before, after):
        return [before] * telling + [after] * (ROWS - telling)

    choices = {
        "label": late(0, 1),
        "outcome2": late(0, 1),
        "species": late("cat", "dog"),
        "fold": [k % 5 for k in range(ROWS)],
        "sample_weight": late(1, 2.5),
        "note": late(None, "checked"),
        "age": random.integers(18, 60, ROWS).tolist(),
    }
    return {name: choices[name] for name in random.choice(list(choices), random.integers(3), replace=False).tolist()}


def as_text(random, columns):
    separator, mark = [(",", "."), (";", ","), ("\t", "."), ("|", ".")][random.integers(4)]
    spell = [repr, "{:.3f}".format, "{:.2E}".format, lambda value: f"{100 * value:.1f}%"][random.integers(4)]
    rows = [
        ["" if cell is None else spell(cell).replace(".", mark) if isinstance(cell, float) else cell for cell in row]
        for row in zip(*columns.values(), strict=True)
    ]
    content = random.choice(["", "Model output\n\n"]) + text(",".join(columns), rows, separator)
    return content.replace("\n", random.choice(["\n", "\r\n"])).encode(random.choice(["utf-8", "utf-8-sig", "utf-16"]))


def as_parts(random, columns):
    cut = random.integers(1, ROWS)
    halves = ({name: own[rows] for name, own in columns.items()} for rows in (slice(cut), slice(cut, None)))
    return {f"part-{k}.parquet": parquet(**half) for k, half in enumerate(halves)}


FORMATS = [
    as_text,
    as_text,
    as_parts,
    lambda random, columns: gzip.compress(as_text(random, columns), 1),
    lambda _, columns: parquet(**columns),
    lambda _, columns: json_lines(**columns),
]


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.slow
def test_the_right_numbers_or_a_message_that_names_the_cause(seed, read, small_blocks):
    random = np.random.default_rng(seed)
    names, telling = CLASS_NAMES[random.integers(len(CLASS_NAMES))], int(random.choice([0, 1, 499, 500, 600, ROWS - 1]))
    profiles, extras = make_profiles(random, len(names), telling), make_extras(random, telling)
    ids = [None, list(range(1, ROWS + 1)), [f"é{k:04}" for k in random.permutation(ROWS)]][random.integers(3)]
    files = []
    for member in range(2):
        order = random.permutation(len(names)) if member else range(len(names))
        scores = {names[j]: profiles[:, member, j].tolist() for j in order}
        columns = ({"id": ids} if ids else {}) | (extras | scores if random.random() < 0.3 else scores | extras)
        rows = random.permutation(ROWS) if member and ids and random.random() < 0.5 else range(ROWS)
        columns = {name: [own[row] for row in rows] for name, own in columns.items()}
        files.append(write(f"member{member}", FORMATS[random.integers(len(FORMATS))](random, columns)))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            reader, batch = read(files, threads=1 + seed % 2)
        except ValueError as error:
            assert "--scores" in str(error) and any(repr(name) in str(error) for name in (*names, *extras))
            caught.clear()
            reader, batch = read(files, scores=names)
    assert reader.classes == names
    assert (batch.ids and list(map(str, batch.ids.to_pylist()))) == (ids and list(map(str, ids)))
    np.testing.assert_allclose(batch.profiles, profiles, rtol=1e-15)
    assert [str(own.message) for own in caught if "'sample_weight'" not in str(own.message)] == []
