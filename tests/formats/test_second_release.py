"""Defaults changed after commit 48899d3. What that release saved must not follow them."""

import pickle
import pickletools
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import fastfusion as ff

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FIXTURES = Path(__file__).with_name("fixtures")
FOLDER = FIXTURES / "48899d3"
ANSWERS = dict(np.load(FOLDER / "answers.npz"))
MODELS = sorted(file.stem for file in FOLDER.glob("*.ffm"))


@pytest.fixture(scope="module")
def inputs():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(FIXTURES)
        return runpy.run_path(FIXTURES / "make_48899d3.py")["inputs"]


def unpickled(name):
    if name in ("others/classifier", "others/stack"):  # their members run only under the scikit-learn that pickled them
        pytest.importorskip("sklearn", minversion="1.9")
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def modules_named_by(content):
    texts = (argument for _, argument, _ in pickletools.genops(content) if isinstance(argument, str))
    return {text for text in texts if text.startswith("fastfusion")}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_answers_as_it_did_and_still_does_once_saved_again(name, inputs, tmp_path):
    forms, _ = inputs(8, seed=1)
    from_file, from_pickle = ff.load(FOLDER / f"{name}.ffm"), unpickled(name)
    from_pickle.save(tmp_path / "again.ffm")
    questions = [key for key in ANSWERS if key.startswith(f"{name}/")]
    assert questions
    for model in from_file, from_pickle, ff.load(tmp_path / "again.ffm"), pickle.loads(pickle.dumps(from_file)):
        assert repr(model) and str(model)
        for key in questions:
            _, form, method = key.split("/")
            answer = getattr(model, method)(forms[form])
            if method == "predict":
                np.testing.assert_array_equal(answer, ANSWERS[key])
            else:
                np.testing.assert_allclose(answer, ANSWERS[key], rtol=1e-9, atol=1e-12, err_msg=key)


@pytest.mark.parametrize("name", ["classifier", "stack"])
def test_a_classifier_of_scikit_learn_answers_as_it_did(name, inputs):
    features = inputs(8, seed=1)[0]["probabilities"].reshape(8, -1)
    model = unpickled(f"others/{name}")
    for each in model, pickle.loads(pickle.dumps(model)):
        np.testing.assert_allclose(each.predict_proba(features), ANSWERS[f"others/{name}"], rtol=1e-9)


@pytest.mark.parametrize("name", ["comparison", "comparison_by_f1"])
def test_a_comparison_s_rows_gain_the_metric_that_ranked_them(name):
    result = unpickled(f"others/{name}")
    assert [row.score for row in result] == list(result.scores.values()) == ANSWERS[f"others/{name}"].tolist()
    assert result.recommended in str(result) and result.to_dict()["best"] == result.best


def test_a_diagnosis_keeps_its_figures():
    diagnosis = unpickled("others/diagnosis")
    assert diagnosis.to_dict()["accuracy"] == ANSWERS["others/diagnosis"].tolist()
    assert "forest" in str(diagnosis)


@pytest.mark.slow
def test_small_things_open_whole(inputs):
    forms, _ = inputs(90, seed=0)
    np.testing.assert_allclose(unpickled("others/uncertainty").total, ff.uncertainty(forms["probabilities"][:4]).total)
    np.testing.assert_array_equal(unpickled("others/binary"), ff.binary(forms["scores"][:4]))
    assert unpickled("others/measure").table()[1] == pytest.approx(0.2)
    assert (type(error := unpickled("others/bad_value")), error.column) == (ff.BadValue, 1)
    out = np.empty(3)
    assert unpickled("others/kernel")(forms["probabilities"][0], out) == 0 and out.sum() == pytest.approx(1)


def test_unfinished_models_go_on_learning(inputs):
    forms, y = inputs(90, seed=0)
    profiles = forms["probabilities"]
    assert unpickled("others/unfitted").fit(profiles, y).score(profiles, y) > 0.6
    resumed = unpickled("others/waiting").partial_fit(profiles[2:], y[2:])
    np.testing.assert_allclose(resumed.templates_, ff.DecisionTemplates().fit(profiles, y).templates_)


def test_every_function_and_class_is_found():
    pytest.importorskip("matplotlib"), pytest.importorskip("sklearn")
    assert [each.__name__ for each in unpickled("others/functions")] == ANSWERS["others/functions"].tolist()


@pytest.mark.parametrize("name", [*MODELS, "others/classifier", "others/comparison", "others/diagnosis"])
def test_a_new_pickle_names_only_public_modules(name):
    assert modules_named_by(pickle.dumps(unpickled(name))) <= {"fastfusion", "fastfusion.sklearn"}


def test_a_pickle_of_a_later_format_is_refused(monkeypatch):
    monkeypatch.setattr("fastfusion.migrations.VERSION", 4)
    content = pickle.dumps(ff.LogPool())
    monkeypatch.undo()
    with pytest.raises(ValueError, match=r"format version 4.*upgrade fastfusion"):
        pickle.loads(content)


def test_a_module_that_never_existed_is_still_missing():
    with pytest.raises(ModuleNotFoundError):
        __import__("fastfusion.combiner")
    assert "fastfusion.combiner" not in sys.modules
