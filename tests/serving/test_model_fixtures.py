"""Files in format version 1 must open for ever, and docs/model-files.md must be enough to read them."""

import ast
import json
import runpy
import struct
import zipfile

import numpy as np
import pytest
from serving_tools import DOCS, HERE

import fastfusion as ff
from fastfusion.combiners.estimator import Estimator
from fastfusion.combiners.fitting.sums import SUMS

FOLDER = HERE / "fixtures" / "v1"
INPUTS, EXPECTED = (json.loads((FOLDER / name).read_text()) for name in ("inputs.json", "expected.json"))
PROFILES = np.array(INPUTS["profiles"])
MODELS = [
    kind
    for kind in (getattr(ff, name) for name in ff.__all__ if name[0].isupper())
    if isinstance(kind, type) and issubclass(kind, Estimator)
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


def test_names_in_a_version_1_file_keep_their_types():
    model = ff.load(FOLDER / "fixed_rule_odd_names.ffm")
    made_from = runpy.run_path(HERE / "fixtures" / "make_fixtures.py")
    assert repr(model.classes_.tolist()) == repr(made_from["ODD_CLASSES"])
    assert repr(model.member_names_) == repr(made_from["ODD_MEMBERS"])


def test_every_model_has_a_fixture():
    assert {kind.__name__ for kind in MODELS} == {expected["type"] for expected in EXPECTED.values()}
    assert {file.stem for file in FOLDER.glob("*.ffm")} == set(EXPECTED)


def test_the_docs_name_everything_that_a_file_can_hold():
    page = (DOCS / "model-files.md").read_text(encoding="utf-8")
    names = {*SUMS, *ff.load(FOLDER / "auto_fusion.ffm")._comparison}
    for kind in MODELS:
        names |= {kind.__name__, *kind._defaults(), *(name.strip("_") for name in kind._FITTED)}
    assert not {name for name in names if f"`{name}`" not in page}


def read_as_documented(name):
    """Without fastfusion, and without NumPy's own reader."""
    with zipfile.ZipFile(FOLDER / f"{name}.ffm") as archive:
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
