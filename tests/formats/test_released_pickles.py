"""Pickles hold module paths, so these fail if a move leaves no way to the old name."""

import json
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest

import fastfusion as ff

pytest.importorskip("sklearn")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

FOLDER = Path(__file__).with_name("fixtures") / "pickles" / "e6ef75f"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def opened(name):
    if name.startswith("classifier"):  # its members do not run under an older scikit-learn than pickled them
        pytest.importorskip("sklearn", minversion="1.9")
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - {"functions"}))
def test_a_pickle_of_the_first_release_gives_what_it_gave(name, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).with_name("fixtures"))
    answers = runpy.run_path(Path(__file__).with_name("fixtures") / "make_pickles.py")["answers"]
    thing = opened(name)
    for each in (thing, pickle.loads(pickle.dumps(thing))):
        np.testing.assert_allclose(answers(each), EXPECTED[name], rtol=1e-10, atol=1e-12)
        assert repr(each) and str(each)


def test_a_pickled_classifier_has_its_fusion():
    model, X = opened("classifier_calibrated"), np.random.default_rng(0).random((9, 9))
    outputs = [member.predict_proba(X) for member in model.estimators_]
    np.testing.assert_allclose(model.fusion_.predict_proba(outputs), model.predict_proba(X), atol=1e-12)


def test_pickled_functions_and_classes_are_todays():
    found = opened("functions")
    assert [each.__name__ for each in found] == EXPECTED["functions"]
    assert {ff.load, ff.warmup, ff.median, ff.binary, ff.LogPool} <= set(found)


def test_a_pickled_model_fits_again():
    model = opened("weighted_average")
    profiles = np.random.default_rng(0).dirichlet(np.ones(3), (30, 3))
    assert model.fit(profiles, np.arange(30) % 3).predict(profiles).shape == (30,)
