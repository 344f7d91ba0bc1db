"""The files that real projects published, as they are."""

import json

import numpy as np
import pytest

import fastfusion as ff

pytest.importorskip("pyarrow")


@pytest.mark.parametrize("folder", ["mljar_income", "mljar_iris"])
@pytest.mark.slow
def test_mljar_needs_only_its_truth_column(folder, command, shared_data):
    files = sorted((shared_data / folder).glob("*.csv"))
    tables = np.stack([np.loadtxt(file, delimiter=",", skiprows=1) for file in files], axis=1)
    fused = command("fuse", *files, "--truth", "target", "--rule", "mean")
    assert "warning" not in fused.err
    np.testing.assert_allclose(fused.numbers(), tables[:, :, 1:].mean(axis=1), rtol=1e-14)
    assert command("fuse", *files, "--rule", "mean").out == fused.out

    assert json.loads(command("compare", *files, "--truth", "target", "--json").out)["best"]
    assert command("fit", *files, "--truth", "target", "-o", "model.ffm").status == 0
    proba = command("fuse", *files, "--truth", "target", "--model", "model.ffm").numbers()
    predicted = proba.argmax(axis=1) if proba.shape[1] > 1 else proba[:, 0] > 0.5
    assert np.mean(predicted == tables[:, 0, 0]) > 0.85
    assert ff.load("model.ffm").member_names_ == [file.stem for file in files]


def test_multi_label_outputs_are_not_normalised(command, shared_data):
    files = sorted((shared_data / "ecg_multilabel").glob("*.npy"))
    assert command("fuse", *files, "--rule", "mean", "-q", "-o", "out.npy") == (0, "", "")
    np.testing.assert_allclose(np.load("out.npy"), np.mean([np.load(file) for file in files], axis=0), rtol=1e-6)
    assert "--multilabel" in command("fuse", *files, "--rule", "product", "-o", "out.npy").err


def test_misaligned_logits_are_refused(command, shared_data):
    files = [file for file in (shared_data / "cifar10_misaligned").glob("*.npy") if "targets" not in file.name]
    assert "--logits" in command("fuse", *files, "--rule", "mean").err
    outcome = command("fuse", *files, "--logits", "--rule", "mean", "-o", "out.npy")
    assert outcome.status == 2 and "chance" in outcome.err
