"""The commands, run in this process."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import fastfusion as ff
from fastfusion.models.names import combiner_names
from fastfusion.rules import RULES

CLASSES = np.array(["cat", "dog", "bird"])
MEMBERS = ["svm", "knn", "net"]


@pytest.fixture
def ensemble():
    """Three members of unequal skill on 600 samples, sorted by class, as svm.csv, knn.csv and net.csv."""
    pytest.importorskip("pyarrow")
    random = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], 200)
    odds = np.exp(random.normal(size=(600, 3, 3)) + np.eye(3)[labels][:, None] * [[1], [2], [3]])
    profiles = odds / odds.sum(axis=2, keepdims=True)
    for member, name in enumerate(MEMBERS):
        rows = (
            f"{k:04},{a!r},{b!r},{c!r},{CLASSES[labels[k]]}\n"
            for k, (a, b, c) in enumerate(profiles[:, member].tolist())
        )
        Path(f"{name}.csv").write_text("id,cat,dog,bird,label\n" + "".join(rows))
    return [f"{name}.csv" for name in MEMBERS], profiles, labels


@pytest.mark.slow
def test_a_blend_of_submissions_is_a_submission(command, save):
    files = save("Id,target\n007,0.25\n1234567890123456789,0.5\n", "id,pred\n1234567890123456789,1.0\n007,0.5\n")
    assert command("fuse", *files, "--rule", "mean") == (0, "Id,target\n007,0.375\n1234567890123456789,0.75\n", "")
    assert command("fuse", *files, "--rule", "minimum", "--predict").rows[1:] == [
        ["007", "0.25", "0"],
        ["1234567890123456789", "0.5", "1"],
    ]
    assert command("fuse", *files, "--rule", "product").numbers(slice(1, 2)).ravel() == pytest.approx([0.25, 1])


def test_the_examples_of_class_alignment(command, save):
    outcome = command("fuse", *save("a,b\n.7,.3\n", "b,c,a\n.6,.4,0\n"), "--rule", "mean", "--predict", "--quiet")
    assert outcome.numbers(slice(3))[0] == pytest.approx([0.35, 0.45, 0.2])
    assert outcome.rows[1][3] == "b" and "warning: a.csv has no column for 'c'" in outcome.err
    assert command("fuse", *save("cat,dog\n.9,.1\n", "dog,cat\n.2,.8\n"), "--rule", "mean").numbers()[
        0, 0
    ] == pytest.approx(0.85)
    assert command("fuse", *save("p\n.8\n", "0,1\n.4,.6\n"), "--rule", "mean").numbers()[0] == pytest.approx([0.3, 0.7])


@pytest.mark.slow
@pytest.mark.parametrize("name", RULES)
def test_every_rule_gives_what_its_function_gives(name, command, ensemble, small_blocks):
    files, profiles, _ = ensemble
    parameters = RULES[name].example(3, 3, np.random.default_rng(1))
    words = []
    for key, value in parameters.items():
        plain = value.densities if isinstance(value, ff.FuzzyMeasure) else value
        words += ["--param", f"{key}={json.dumps(np.asarray(plain).tolist())}"]
    outcome = command("fuse", *files, "--rule", name, *words, "--quiet")
    assert (outcome.status, outcome.err) == (0, "")
    np.testing.assert_array_equal(outcome.numbers(slice(1, 4)), RULES[name].function(profiles, **parameters))


@pytest.mark.parametrize("weights", ["1,2,5", "[1, 2, 5]", "[.5,1,2.5]", "weights.npy"])
def test_ways_to_write_a_list(weights, command, save):
    np.save("weights.npy", [1, 2, 5])
    files = save("p\n0.5\n", "p\n0.25\n", "p\n0.125\n")
    assert command("fuse", *files, "--rule", "weighted-average", "--param", f"weights={weights}").out == "p\n0.203125\n"


def test_absent_members_and_a_sample_with_none(command, save):
    files = save("id,p\nx,0.25\ny,NA\nz,\n", "id,p\nx,0.75\ny,0.875\n")
    outcome = command("fuse", *files, "--rule", "mean", "--nan-policy", "omit", "--predict")
    assert outcome.out == "id,p,predicted\nx,0.5,0\ny,0.875,1\nz,nan,\n"
    assert "No member is present for 1 of the 3" in outcome.err


def test_truth_gives_the_error_rate(command, ensemble):
    files, profiles, labels = ensemble
    wrong = np.count_nonzero(profiles.mean(axis=1).argmax(axis=1) != labels)
    assert f": {wrong} of 600 samples" in command("fuse", *files, "--rule", "mean", "--truth", "label").err


@pytest.mark.slow
def test_chance_agreement_is_refused_only_when_rows_are_out_of_step(command, ensemble, small_blocks):
    _, profiles, _ = ensemble
    np.save("sorted.npy", np.repeat(profiles, 20, axis=0))
    np.save("mixed.npy", np.stack([np.random.default_rng(k).permutation(profiles[:, k]) for k in range(3)], axis=1))
    assert command("fuse", "sorted.npy", "--rule", "mean", "-q", "-o", "out.npy").err == ""
    outcome = command("fuse", "mixed.npy", "--rule", "mean")
    assert outcome.status == 2 and "chance" in outcome.err and "--no-sanity-check" in outcome.err
    assert command("fuse", "mixed.npy", "--rule", "mean", "--no-sanity-check").status == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "model"),
    [
        (
            ["weighted_average", "--param", "per=class", "--param", "nonnegative=true"],
            ff.WeightedAverage("class", nonnegative=True),
        ),
        (["DecisionTemplates"], ff.DecisionTemplates()),
        (["dempster_shafer"], ff.DempsterShafer()),
        (["fuzzy_integral"], ff.FuzzyIntegral()),
        (["log_pool"], ff.LogPool()),
        (["fixed_rule", "--param", "rule=generalized_mean", "--param", "alpha=-1"], ff.FixedRule("harmonic_mean")),
        (["median"], ff.FixedRule("median")),
    ],
)
def test_fit_then_fuse_equals_python(words, model, command, ensemble, small_blocks):
    files, profiles, labels = ensemble
    assert command("fit", *files, "--truth", "label", "-o", "model.ffm", "--combiner", *words).status == 0
    saved = ff.load("model.ffm")
    assert (saved.classes_.tolist(), saved.member_names_) == (CLASSES.tolist(), MEMBERS)
    outcome = command("fuse", *files[::-1], "--model", "model.ffm", "--predict")
    expected = model.fit(profiles, labels).predict_proba(profiles)
    np.testing.assert_allclose(outcome.numbers(slice(1, 4)), expected, atol=1e-7)
    assert [row[4] for row in outcome.rows[1:]] == CLASSES[expected.argmax(axis=1)].tolist()


@pytest.mark.slow
def test_the_default_combiner_chooses_a_rule(command, ensemble):
    files, profiles, labels = ensemble
    outcome = command("fit", *files, "--truth", "label", "-o", "model.ffm")
    assert "takes a sample" in outcome.err and isinstance(ff.load("model.ffm"), ff.AutoFusion)
    assert ff.load("model.ffm").score(profiles, CLASSES[labels]) >= np.mean(profiles[:, 2].argmax(axis=1) == labels)


@pytest.mark.slow
def test_a_sample_spans_the_whole_input_and_keeps_a_rare_class(command, small_blocks, monkeypatch):
    labels = np.r_[np.zeros(5000, int), np.ones(4999, int), 2]
    np.save("y.npy", labels)
    np.save("all.npy", np.repeat(np.eye(3)[labels][:, None] * 0.7 + 0.1, 2, axis=1))
    seen, fit = [], ff.LogPool.fit
    monkeypatch.setattr(ff.LogPool, "fit", lambda self, p, y, **more: seen.append((y, more)) or fit(self, p, y, **more))
    outcome = command("fit", "all.npy", "--truth", "y.npy", "--combiner", "log_pool", "--sample", 400, "-o", "m.ffm")
    y, keywords = seen[0]
    counts = np.bincount(y)
    assert np.bincount(y, keywords["sample_weight"]) == pytest.approx([5000, 4999, 1])
    assert "sample of 400 of the 10,000" in outcome.err
    assert (counts.sum(), counts[2]) == (400, 1) and 160 < counts[0] < 240


def test_a_model_aligns_classes_and_members_by_name(command, save):
    rule = ff.FixedRule("weighted_average", weights=[3, 1])
    rule.fit({"oof_x": np.eye(2), "oof_y": np.eye(2)}, classes=["cat", "dog"]).save("model.ffm")
    for name, text in [
        ("test_x", "DOG,CAT\n0.25,0.75\n"),
        ("test_y", "cat,dog\n0.25,0.75\n"),
        ("oof_y", "p,q\n0.5,0.5\n"),
    ]:
        Path(f"{name}.csv").write_text(text)
    fuse = ["fuse", "--model", "model.ffm", "--predict"]
    for files, header, scores in [
        (["test_y.csv", "test_x.csv"], ["cat", "dog"], [0.625, 0.375]),
        (["test_x.csv", "test_y.csv"], ["DOG", "CAT"], [0.375, 0.625]),
    ]:
        outcome = command(*fuse, *files)
        assert (outcome.err, outcome.rows[0][:2], outcome.rows[1][2]) == ("", header, "cat")
        assert outcome.numbers(slice(2))[0] == pytest.approx(scores)
    unknown = save("cat,dog\n0.25,0.75\n", "cat,dog\n0.75,0.25\n")
    assert "pass --by-order" in command(*fuse, *unknown).err
    assert command(*fuse, *unknown, "--by-order").numbers(slice(2))[0] == pytest.approx([0.375, 0.625])
    assert "fitted on 2 members" in command(*fuse, "oof_y.csv").err
    assert "The model has the classes" in command(*fuse, "oof_y.csv", "--nan-policy", "omit").err
    assert command(*fuse, "oof_y.csv", "--nan-policy", "omit", "--by-position").rows[1] == ["0.5", "0.5", "cat"]
    assert "give them in that order" in command(*fuse, "oof_y.csv", unknown[0], "--by-position").err


@pytest.mark.slow
def test_compare_prints_a_table_or_json_and_draws(command, ensemble):
    pytest.importorskip("matplotlib")
    files, profiles, labels = ensemble
    expected = ff.compare(dict(zip(MEMBERS, profiles.swapaxes(0, 1), strict=True)), CLASSES[labels], classes=CLASSES)
    assert (
        json.loads(command("compare", *files, "--truth", "label", "--json").out)["best"] == expected.to_dict()["best"]
    )
    outcome = command("compare", *files, "--truth", "label", "--cv", 2, "--plot", "rules.png")
    assert command("compare", *files, "--truth", "label", "--cv", 2, "--all").out.count("\n") > outcome.out.count("\n")
    assert "svm" in outcome.out and Path("rules.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fuse a.csv b.csv", "--rule"),
        ("fuse a.csv b.csv --rule meen", "did you mean 'mean'"),
        ("fuse a.csv c.csv --rule mean", "c.csv: No such file"),
        ("fuse a.csv . --rule mean", "is a folder"),
        ("fuse a.csv b.csv --rule owa", "needs --param weights"),
        ("fuse a.csv b.csv --rule owa --param weights", "KEY=VALUE"),
        ("fuse a.csv b.csv --rule owa --param weights=1,2,3", "weights"),
        ("fuse a.csv b.csv --rule owa --param weights=a,b", "weights"),
        ("fuse a.csv b.csv --rule mean --param trim=1", "no parameter 'trim'"),
        ("fuse a.csv b.csv --rule sugeno --param measure=0.5", "a density for each member"),
        ("fuse a.csv b.csv --rule mean --id key", "--id 'key' is not a column"),
        ("fuse a.csv b.csv --rule mean --ignore lable", "is not a column"),
        ("fuse a.csv b.csv --rule mean --threads 0", "at least 1"),
        ("fuse a.csv b.csv --rule mean --encoding klingon", "not an encoding"),
        ("fuse a.csv b.csv --rule mean -o ./b.csv", "also an input"),
        ("fuse a.csv b.csv --rule mean -o link.csv", "also an input"),
        ("fuse a.csv b.csv --rule mean -o out.npy --predict", "only scores"),
        ("fuse a.csv b.csv --model a.csv", "not a fastfusion model"),
        ("fit a.csv b.csv --truth label -o a.csv", "also an input"),
        ("fit a.csv --truth b.csv:label -o b.csv", "also an input"),
        ("fit a.csv b.csv --truth b.csv -o m.ffm", "both as a member and as --truth"),
        ("fit a.csv b.csv --truth label --combiner dempster_shafer -o m.ffm", "No sample has the label 'dog'"),
        ("compare a.csv b.csv --truth label --plot out.gif", "must end in"),
        ("rules nothing", "no rule or combiner"),
        ("warmup meen", "did you mean 'mean'"),
    ],
)
def test_a_mistake_exits_with_2_and_changes_nothing(words, message, command, save):
    text = "id,cat,dog,label\nx,0.25,0.75,cat\n"
    save(text, text)
    os.link("a.csv", "link.csv")
    outcome = command(*words.split())
    assert (outcome.status, outcome.out) == (2, "") and message in outcome.err
    assert {name: Path(name).read_text() for name in os.listdir()} == dict.fromkeys(
        ["a.csv", "b.csv", "link.csv"], text
    )


@pytest.mark.parametrize("output", ["out.csv", "out.parquet", "out.npy"])
def test_a_bad_row_late_in_the_input_leaves_the_earlier_output(output, command, save, small_blocks):
    files = save("a,b\n" + "0.25,0.75\n" * 5001, "a,b\n" + "0.25,0.75\n" * 5000 + "0.25,oops\n")
    Path(output).write_text("earlier")
    outcome = command("fuse", *files, "--rule", "mean", "-o", output)
    assert outcome.status == 2 and "b.csv, row 5001 (line 5002), column 'b'" in outcome.err
    assert (Path(output).read_text(), len(os.listdir())) == ("earlier", 3)


def test_progress_shows_only_on_a_terminal(command, ensemble, monkeypatch):
    words = ["fuse", *ensemble[0], "--rule", "mean", "-o", "out.csv"]
    assert "Fusing" not in command(*words).err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "Fusing" in command(*words).err
    assert command(*words, "--quiet").err == ""


def test_rules_lists_every_name_and_describes_each(command):
    listing = command("rules").out
    assert {"auto_fusion", "fixed_rule", "weighted_average"} <= combiner_names().keys()
    for name in combiner_names():
        assert f"\n  {name} " in listing
        assert command("rules", name).out.startswith(name)
    assert "[trim=1]" in listing and "alpha=VALUE" in listing


@pytest.mark.parametrize(
    ("fitted_on", "given"), [("1,0", "p\n0.9\n"), ("yes,no", "p\n0.9\n"), ("1,0", "False,True\n0.1,0.9\n")]
)
def test_a_model_finds_its_positive_class_in_the_first_column(fitted_on, given, command, save):
    files = save(*[f"{fitted_on},y\n" + "0.9,0.1,1\n0.2,0.8,0\n" * 3] * 2)
    assert command("fit", *files, "--truth", "y", "--combiner", "decision_templates", "-o", "m.ffm").status == 0
    outcome = command("fuse", *save(given, given), "--model", "m.ffm", "--predict")
    assert float(outcome.rows[1][-2]) > 0.5 and outcome.rows[1][-1] == fitted_on.split(",")[0]


def test_the_chance_refusal_names_the_stray_file(command, ensemble):
    _, profiles, _ = ensemble
    profiles[:, 1] = np.random.default_rng(0).permutation(profiles[:, 1])
    for member, name in enumerate(MEMBERS):
        np.save(name, profiles[:, member])
    outcome = command("fuse", *(f"{name}.npy" for name in MEMBERS), "--rule", "mean", "-o", "out.npy")
    assert "member 'knn' agrees" in outcome.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--rule", "logistic_stacker"], "fit --combiner logistic_stacker"),
        (["--rule", "mean", "-o", ""], "name is empty"),
        (["--rule", "mean", "--skip-lines", "9"], "empty after the lines that --skip-lines skips"),
        (["--rule", "mean", "--truth", "y", "--scores", "y"], "'y' is given to --scores and also"),
    ],
)
def test_a_slip_in_the_flags_is_named(words, message, command, save):
    outcome = command("fuse", *save(*["y,p\n1,0.75\n0,0.25\n"] * 2), *words)
    assert outcome.status == 2 and message in outcome.err
