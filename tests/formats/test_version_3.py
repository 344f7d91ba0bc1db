"""Files and pickles of format version 3 must open for ever, with the answers that they gave."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest

import fastfusion as ff

FOLDER = Path(__file__).with_name("fixtures") / "v3"
EXPECTED = dict(np.load(FOLDER / "answers.npz"))


@pytest.mark.parametrize("name", sorted(file.stem for file in FOLDER.glob("*.ffm")))
def test_a_file_and_its_pickle_give_what_they_gave(name, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER.parent)
    maker = runpy.run_path(FOLDER.parent / "make_version_3.py")
    (form,) = {key.split("/")[1] for key in EXPECTED if key.startswith(f"{name}/")}
    profiles = maker["inputs"](60, seed=1)[0][form]
    for model in ff.load(FOLDER / f"{name}.ffm"), pickle.loads((FOLDER / f"{name}.pickle").read_bytes()):
        for method, answer in maker["answers"](model, profiles).items():
            np.testing.assert_allclose(answer, EXPECTED[f"{name}/{form}/{method}"], rtol=1e-9, atol=1e-12)
