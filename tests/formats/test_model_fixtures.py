"""Files of every format version must open for ever, and docs/model-files.md must be enough to read them."""

import ast
import json
import pickle
import runpy
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax
from serving_tools import DOCS

import fastfusion as ff
from fastfusion.fitting.sums import SUMS
from fastfusion.models.estimator import Estimator

FOLDER = Path(__file__).with_name("fixtures") / "v1"
INPUTS, EXPECTED = (json.loads((FOLDER / name).read_text()) for name in ("inputs.json", "expected.json"))
LATER = Path(__file__).with_name("fixtures") / "v2"
EXPECTED_LATER = json.loads((LATER / "expected.json").read_text())
PROFILES = np.array(INPUTS["profiles"])
MODELS = [
    kind
    for kind in (getattr(ff, name) for name in ff.__all__ if name[0].isupper())
    if isinstance(kind, type) and issubclass(kind, Estimator) and kind is not ff.Combiner
]


@pytest.mark.parametrize("name", EXPECTED)
def test_a_version_1_file_gives_what_it_gave(name):
    model, expected = ff.load(FOLDER / f"{name}.ffm"), EXPECTED[name]
    assert type(model).__name__ == expected["type"]
    assert list(map(str, getattr(model, "classes_", []))) == expected["classes"]
    assert list(map(str, getattr(model, "member_names_", []))) == expected["members"]
    for method, values in expected["outputs"].items():
        np.testing.assert_allclose(getattr(model, method)(PROFILES), values, rtol=1e-10, atol=1e-12)
    if "after_partial_fit" in expected:
        model.partial_fit(np.array(INPUTS["more_profiles"]), INPUTS["more_y"])
        np.testing.assert_allclose(model.supports(PROFILES), expected["after_partial_fit"], atol=1e-9)


@pytest.mark.parametrize("name", EXPECTED_LATER)
def test_a_version_2_file_and_its_pickle_give_what_they_gave(name):
    expected = EXPECTED_LATER[name]
    pickled, scorer = pickle.loads(
        (Path(__file__).with_name("fixtures") / "pickles" / "v2" / f"{name}.pickle").read_bytes()
    )
    assert document_of(LATER / f"{name}.ffm")["version"] == 2
    np.testing.assert_allclose(scorer(PROFILES), expected["outputs"]["predict_proba"], rtol=1e-10, atol=1e-12)
    for model in ff.load(LATER / f"{name}.ffm"), pickled:
        assert (type(model).__name__, model.member_names_) == (expected["type"], expected["members"])
        assert model.predict(PROFILES).tolist() == expected["labels"]
        for method, values in expected["outputs"].items():
            np.testing.assert_allclose(getattr(model, method)(PROFILES), values, rtol=1e-10, atol=1e-12)


def document_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("model.json"))


@pytest.mark.parametrize("name", EXPECTED)
def test_an_old_model_is_saved_in_the_newest_format_with_every_parameter(name, tmp_path):
    model = ff.load(FOLDER / f"{name}.ffm")
    model.save(tmp_path / "model")
    again = document_of(tmp_path / "model")
    assert again["version"] == 3
    assert again["model"]["parameters"].keys() >= model.get_params(deep=False).keys()


def test_names_in_a_version_1_file_keep_their_types():
    model = ff.load(FOLDER / "fixed_rule_odd_names.ffm")
    made_from = runpy.run_path(Path(__file__).with_name("fixtures") / "make_fixtures.py")
    assert repr(model.classes_.tolist()) == repr(made_from["ODD_CLASSES"])
    assert repr(model.member_names_) == repr(made_from["ODD_MEMBERS"])


def test_every_model_has_a_fixture():
    held = {expected["type"] for expected in (*EXPECTED.values(), *EXPECTED_LATER.values())}
    newest = {document_of(file)["model"]["class"] for file in FOLDER.with_name("v3").glob("*.ffm")}
    assert held <= newest == {"Ranked", *(kind.__name__ for kind in MODELS)}
    assert {file.stem for file in LATER.glob("*.ffm")} == set(EXPECTED_LATER)
    assert {file.stem for file in FOLDER.glob("*.ffm")} == set(EXPECTED)


def test_the_docs_name_everything_that_a_file_can_hold():
    page = (DOCS / "model-files.md").read_text(encoding="utf-8")
    names = {*SUMS, *ff.load(LATER / "auto_fusion_by_auc.ffm")._comparison}
    for kind in MODELS:
        names |= {kind.__name__, *kind._defaults(), *(name.strip("_") for name in kind._FITTED)}
    assert not {name for name in names if f"`{name}`" not in page}


def read_as_documented(name, folder=FOLDER):
    """Without fastfusion, and without NumPy's own reader."""
    with zipfile.ZipFile(folder / f"{name}.ffm") as archive:
        entries = {entry: archive.read(entry) for entry in archive.namelist()}

    def resolve(value):
        if "array" not in value:
            return value.get("measure", value) if len(value) == 1 else value
        content = entries[f"{value['array']}.npy"]
        assert content[:8] == b"\x93NUMPY\x01\x00"
        end = 10 + struct.unpack("<H", content[8:10])[0]
        header = ast.literal_eval(content[10:end].decode("ascii"))
        assert header["descr"][0] in "<|" and not header["fortran_order"]
        return np.frombuffer(content[end:], header["descr"]).reshape(header["shape"])

    return json.loads(entries["model.json"], object_hook=resolve)["model"]


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("weighted_average", lambda m, d: np.einsum("i,nij->nj", m["weights"] / m["weights"].sum(), d)),
        ("weighted_average_accuracy", lambda m, d: np.einsum("ij,nij->nj", m["weights"], d)),
        ("weighted_average_profile", lambda m, d: np.einsum("ikj,nik->nj", m["weights"], d)),
        ("decision_templates", lambda m, d: 1 - ((m["templates"] - d[:, None]) ** 2).mean(axis=(2, 3))),
        ("dempster_shafer", lambda m, d: ff.reference.dempster_shafer(d, m["templates"])),
        ("log_pool", lambda m, d: ff.reference.log_pool(d, m["weights"], bias=m["bias"], floor=m["floor"])),
        ("logistic_stacker", lambda m, d: ff.reference.logistic(d, m["weights"], bias=m["bias"])),
        ("fuzzy_integral", lambda m, d: ff.sugeno(d, ff.FuzzyMeasure.from_densities(m["measure"]["values"]))),
        ("fuzzy_integral_full", lambda m, d: ff.choquet(d, ff.FuzzyMeasure.from_table(m["measure"]["values"]))),
    ],
)
def test_a_reader_that_follows_the_docs(name, formula):
    fitted = read_as_documented(name)["fitted"]
    assert fitted["classes"].tolist() == ["cat", "dog", "emu"]
    np.testing.assert_allclose(formula(fitted, PROFILES), EXPECTED[name]["outputs"]["supports"], atol=1e-12)


def fused_as_documented(model, d):
    """Probabilities, and the merits of which the label is the largest."""
    kind, fitted = model["class"], model["fitted"]
    inner = [own["model"] for own in fitted.get("combiners") or filter(None, [fitted.get("combiner")])]
    if kind == "Calibrated":
        if "temperatures" in fitted:
            d = softmax(np.log(d) / fitted["temperatures"][:, None], axis=2)
        mu, merits = fused_as_documented(*inner, d)
        return softmax(np.log(mu) / fitted.get("temperature", 1), axis=1), merits
    if kind == "Decision":
        mu, _ = fused_as_documented(*inner, d)
        return mu, -mu @ fitted["costs"] if "costs" in fitted else mu * fitted["multipliers"]
    if kind == "Cascade":
        steps = [fused_as_documented(*inner, d[:, fitted["order"][: k + 1]]) for k in range(d.shape[1])]
        leads = [np.ptp(np.sort(merits)[:, -2:], axis=1) for _, merits in steps]
        stops = (np.transpose(leads) > [*fitted["thresholds"], -1]).argmax(axis=1)
        return np.array(steps)[stops, :, np.arange(len(d))].swapaxes(0, 1)
    if kind == "MultiLabel":
        pairs = np.stack([1 - d, d], axis=-1)
        mu = np.transpose([fused_as_documented(own, pairs[:, :, j])[0][:, 1] for j, own in enumerate(inner)])
        return mu, mu > fitted["thresholds"]
    if kind == "Blend":
        mu = np.tensordot(fitted["shares"], [fused_as_documented(own, d)[0] for own in inner], 1)
    elif kind == "LogStacker":
        z = np.log(d + 0.001) - np.log(d + 0.001).mean(axis=2, keepdims=True)
        mu = softmax(fitted["bias"] + np.einsum("ikj,nik->nj", fitted["weights"], z), axis=1)
    else:
        rules = {"PowerPool": "power_pool", "LogisticStacker": "logistic", "DempsterShafer": "dempster_shafer"}
        own = {name: fitted[name] for name in fitted.keys() - {"classes", "n_members", "member_names", "sums"}}
        mu = getattr(ff.reference, rules.get(kind) or model["parameters"]["rule"])(d, **own)
    return (mu / mu.sum(axis=1, keepdims=True),) * 2


@pytest.mark.parametrize(
    "name", ["blend", "calibrated", "decision_by_costs", "decision_by_metric", "cascade", "multi_label"]
)
def test_a_reader_of_wrappers_that_follows_the_docs(name):
    model, profiles = read_as_documented(name, LATER), np.random.default_rng(0).dirichlet(np.ones(3), (200, 3))
    (mu, merits), loaded = fused_as_documented(model, profiles), ff.load(LATER / f"{name}.ffm")
    np.testing.assert_allclose(mu, loaded.predict_proba(profiles), atol=1e-10)
    labels = merits if name == "multi_label" else model["fitted"]["classes"][merits.argmax(axis=1)]
    np.testing.assert_array_equal(labels, loaded.predict(profiles))
