"""The scripts under docs/reproductions run, and still show what their page says that they show."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("sklearn")

pytestmark = pytest.mark.slow


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "docs" / "reproductions")
    return importlib.import_module


@pytest.fixture
def table(script, monkeypatch, capsys):
    """Run a script, and give its printed rows with each figure's standard error dropped."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        script(name).main()
        header, _, *rows = (line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines())
        cells = [[float(cell.split()[0]) if "±" in cell else cell for cell in row] for row in rows]
        return [dict(zip(header, row, strict=True)) for row in cells]

    return run


def column(rows, title):
    return {next(iter(row.values())): row[title] for row in rows}


def test_digits_table(table, shared_data):
    errors = column(table("tax_duin_digits", shared_data / "mfeat", "--runs", 2), "Ours, 50")
    assert max(errors["product"], errors["mean"]) < 0.04 < errors["Karhunen-Loève"]
    assert errors["product, temperatures from training outputs"] > 2 * errors["product"]


def test_digits_in_the_form_that_they_are_published(script, tmp_path):
    features = np.random.default_rng(0).integers(0, 7, (2000, 3))
    np.savetxt(tmp_path / "mfeat-pix", features, "%3d")
    np.testing.assert_array_equal(script("tax_duin_digits").read_features(tmp_path, "pix"), features)
    with pytest.raises(SystemExit, match="missing"):
        script("tax_duin_digits").read_features(tmp_path, "fou")


def test_three_spaces(table):
    errors = column(table("tax_duin_three_spaces"), "Ours, 160")
    assert errors["product"] < errors["mean"] < errors["different covariances"] < errors["bananas"]


def test_simulation(table):
    _, shared_far_off, independent, far_off = table("tax_duin_simulation", "--runs", 30)
    assert independent["Product"] < independent["Mean"] < 0.05
    assert all(row["Product"] > row["Mean"] + 0.1 for row in (shared_far_off, far_off))


def test_kuncheva_s_curves(table, tmp_path):
    pytest.importorskip("matplotlib").use("Agg")
    (row,) = table("kuncheva_alpha", "--runs", 10, "--plot", tmp_path / "alpha.png")
    assert row["α = 1"] < min(row["α = −50"], row["α = 50"]) < row["Average member"]
    errors = column(table("kuncheva_regression", "--runs", 15, "--plot", tmp_path / "regression.png"), "L = 30")
    assert errors['with shrinkage="auto"'] < errors["simple mean"] < errors["constrained regression"]
    assert len(list(tmp_path.glob("*.png"))) == 2


def test_support_vector_machines(table):
    errors = column(table("raza_svm", "--runs", 1), "Error")
    assert errors["Dempster–Shafer"] < 0.03 < errors["polynomial"]


def test_auto_fusion_keeps_up_with_its_peers_on_digits(table):
    (row,) = table("auto_fusion_against_peers")
    assert float(row["AutoFusion"]) <= 1.02 * min(float(row[peer]) for peer in ("Soft voting", "Greedy", "Stacker"))


@pytest.mark.parametrize(("name", "most"), [("mfeat/profiles.npz", 0.9), ("mljar_income", 1.02)])
def test_auto_fusion_keeps_up_on_real_outputs(script, shared_data, name, most):
    peers = script("auto_fusion_against_peers")
    (*others, ours), _ = peers.contest(*peers.read_profiles(shared_data / name))
    assert ours <= most * min(others)
