"""Going on learning, sample weights, folds in time order, and fewer members."""

import json
from pathlib import Path

import numpy as np
import pytest
from file_makers import text, write

import fastfusion as ff

RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(2, size=400)
SCORES = 1 / (
    1 + np.exp(-(2 * Y[:, None] - 1) * [2, 0.3, 1.5, 0.2] - RANDOM.normal(size=(400, 4)) - RANDOM.normal(size=(400, 1)))
)
WEIGHTS, NAMES = RANDOM.integers(1, 9, 400) / 2, ["svm", "knn", "net", "cart"]
DAYS = (np.datetime64("2024-01-01") + np.arange(400)).astype(str)


def files(rows=slice(None), order=range(4)):
    """A file for each member, and the flag for the labels, which have weights and dates beside them."""
    ids = np.arange(400)[rows]
    write("y.csv", text("id,y,w,day", zip(ids, Y[rows], WEIGHTS[rows], DAYS[rows], strict=True)))
    members = [write(f"{NAMES[k]}.csv", text("id,p", zip(ids, SCORES[rows, k], strict=True))) for k in order]
    return [*members, "--truth", "y.csv"]


@pytest.mark.parametrize(
    ("combiner", "model"),
    [("adaptive", ff.Adaptive(input="binary")), ("weighted_average", ff.WeightedAverage(input="binary"))],
    ids=["adaptive", "weighted_average"],
)
def test_a_resumed_fit_equals_one_on_all_the_rows(combiner, model, command):
    assert command("fit", *files(slice(150)), "--weights", "w", "--combiner", combiner, "-o", "m").status == 0
    later = files(slice(150, None), order=[3, 2, 1, 0])
    assert "250 more samples" in command("fit", *later, "--weights", "w", "--resume", "m", "-o", "m").err
    resumed = ff.load("m")
    assert repr(resumed.get_params()["threads"]) == repr(resumed.member_axis) == "None"
    expected = model.partial_fit(SCORES, Y, WEIGHTS).predict_proba(SCORES)
    np.testing.assert_allclose(resumed.predict_proba(SCORES), expected, atol=1e-9)


def test_an_adaptive_model_around_a_fitted_one(command):
    fit = ["fit", *files(slice(200)), "--combiner", "adaptive", "--param", "combiner=log_pool", "-o", "m"]
    assert command(*fit).status == command("fit", *files(slice(200, None)), "--resume", "m", "-o", "n").status == 0
    expected = ff.Adaptive("log_pool", input="binary").fit(SCORES[:200], Y[:200]).partial_fit(SCORES[200:], Y[200:])
    np.testing.assert_allclose(ff.load("n").predict_proba(SCORES), expected.predict_proba(SCORES), atol=1e-6)


def test_a_refused_resume_leaves_the_model(command):
    assert command("fit", *files(), "--combiner", "adaptive", "-o", "m").status == 0
    assert command("fit", *files(), "--combiner", "log_pool", "-o", "pool").status == 0
    before, backwards = Path("m").read_bytes(), files(slice(None, None, -1))
    assert "time goes back at row 2" in command("fit", *backwards, "--time", "day", "--resume", "m", "-o", "m").err
    assert "drop --param" in command("fit", *backwards, "--param", "a=1", "--resume", "m", "-o", "m").err
    assert "cannot go on learning" in command("fit", *backwards, "--resume", "pool", "-o", "m").err
    assert Path("m").read_bytes() == before


def test_weights_and_times_reach_the_comparison(command, monkeypatch):
    calls, compare = [], ff.compare
    monkeypatch.setattr(ff, "compare", lambda *given, **more: calls.append(more) or compare(*given, ["mean"], **more))
    flags = ["--weights", "w", "--time", "day", "--metric", "ece", "--cv", 3, "--json"]
    assert json.loads(command("compare", *files(RANDOM.permutation(400)), *flags).out)["metric"] == "ece"
    assert calls[0]["sample_weight"].tolist() == WEIGHTS.tolist()
    folds = [(train.max(), test.min(), test.max()) for train, test in calls[0]["cv"].split(SCORES, Y)]
    assert folds == [(99, 100, 199), (199, 200, 299), (299, 300, 399)]


@pytest.mark.parametrize("combiner", ["auto_fusion", "calibrated --param combiner=log_pool", "log_stacker"])
@pytest.mark.slow
def test_a_model_fitted_in_time_order_is_saved(combiner, command):
    outcome = command("fit", *files(), "--time", "day", "--weights", "w", "-o", "m", "--combiner", *combiner.split())
    assert outcome.status == 0 and ff.load("m").score(SCORES, Y) > 0.85


@pytest.mark.parametrize(("flag", "cell"), [("--weights", "-1"), ("--weights", ""), ("--time", "01/02/2024")])
def test_a_bad_weight_or_time_is_named(flag, cell, command, save):
    outcome = command("compare", *save(*[f"y,x,p\n0,1,0.25\n1,{cell},0.75\n"] * 2), "--truth", "y", flag, "x")
    assert outcome.status == 2 and "a.csv, row 2" in outcome.err and f"{flag} takes numbers" in outcome.err


def test_a_pruned_model_needs_only_its_members_files(command):
    assert command("fit", *files(), "--max-members", 2, "--combiner", "mean", "-o", "m").status == 0
    model = ff.load("m")
    assert model.member_names_ == ["svm", "net"]
    few, every = command("fuse", "net.csv", "svm.csv", "--model", "m"), command("fuse", *files()[:4], "--model", "m")
    np.testing.assert_allclose(few.numbers()[:, 1], model.predict_proba(SCORES[:, [0, 2]])[:, 1])
    assert every.out == few.out and "does not use 'knn', 'cart'" in every.err
