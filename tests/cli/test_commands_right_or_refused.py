"""The commands run the library's checks, lose nothing, and save models that remember their files."""

import os
from pathlib import Path

import numpy as np
import pytest
from file_makers import text, write

import fastfusion as ff

PROFILES, DIGITS = ff.datasets.load_digits_ensemble()
SCORES, IS_8 = PROFILES[:, :3, 8].astype(float), (DIGITS == 8).astype(int)
LOGITS = np.log(PROFILES[:, :3].astype(float) + 1e-9)
MEAN = ("--rule", "mean")


def table(path, /, **columns):
    return write(path, text(",".join(columns), zip(*(np.asarray(x).tolist() for x in columns.values()), strict=True)))


def members(name="p", scores=SCORES):
    return [table(f"m{k}.csv", id=np.arange(len(scores)) + 1000, **{name: x}) for k, x in enumerate(scores.T)]


def truth(labels=IS_8, **more):
    return "--truth", table("y.csv", id=np.arange(len(labels)) + 1000, y=labels, **more)


def arrays(values):
    for k, member in enumerate(values.swapaxes(0, 1)):
        np.save(f"m{k}.npy", member)
    return [f"m{k}.npy" for k in range(values.shape[1])]


def fit(command, *words, combiner="weighted_average"):
    outcome = command("fit", *words, "--combiner", combiner, "-o", "m.ffm")
    assert outcome.status == 0, outcome.err
    return ff.load("m.ffm")


def refusal(command, *words):
    outcome = command(*words)
    assert (outcome.status, outcome.out) == (2, "")
    return outcome.err


@pytest.mark.parametrize("words", ["fit --combiner weighted_average -o m", "fit -o m", "compare", "fuse --rule mean"])
def test_a_score_for_the_first_label_is_refused_until_positive_says_so(words, command):
    labels = np.where(IS_8, "fraud", "legit")
    files = [*members("score"), *truth(labels)]
    assert "pass --positive 'fraud'" in refusal(command, *words.split(), *files) and not os.path.exists("m")
    assert np.mean(fit(command, *files, "--positive", "fraud").predict(SCORES) == labels) > 0.95


def test_labels_that_meet_the_wrong_columns_are_refused_with_the_order_that_fits(command):
    names = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])
    np.save("y.npy", names[DIGITS])
    assert str(names.tolist()) in refusal(command, "fit", *arrays(PROFILES[:, :2]), "--truth", "y.npy", "-o", "m")
    files = [table(f"{k}.csv", fraud=SCORES[:, k], legit=1 - SCORES[:, k], y=IS_8) for k in range(2)]
    assert "['legit', 'fraud'] fits" in refusal(command, "compare", *files, "--truth", "y")


def test_axes_and_scales_that_the_values_refute(command):
    np.save("stack.npy", PROFILES[:40].swapaxes(0, 1))
    assert "array.swapaxes(0, 1)" in refusal(command, "fuse", "stack.npy", *MEAN)
    assert "drop --logits" in refusal(command, "fuse", *members(), *MEAN, "--logits")
    assert command("fuse", *members(), *MEAN, "--logits", "--no-sanity-check").status == 0
    assert "--wide" in refusal(command, "fuse", table("w.csv", xgb=SCORES[:, 0], net=SCORES[:, 1]), *MEAN)


def test_rows_in_another_order_are_refused_unless_ids_match_them(command):
    first = members()[0]
    assert "chance" in refusal(command, "fuse", first, table("b.csv", p=SCORES[::-1, 1]), *MEAN)
    outcome = command("fuse", first, table("b.csv", id=np.arange(len(SCORES)) + 1000, p=SCORES[::-1, 1]), *MEAN)
    assert outcome.status == 0 and "chance" in outcome.err


def test_a_few_scores_under_two_names_are_refused_only_if_they_are_opposed(command):
    cat, dog = table("a.csv", p_cat=SCORES[:8, 0]), table("b.csv", p_dog=1 - SCORES[:8, 1])
    assert "opposite classes" in refusal(command, "fuse", cat, dog, *MEAN)
    expected = SCORES[:8, :2].mean(axis=1, keepdims=True)
    np.testing.assert_allclose(command("fuse", cat, dog, *MEAN, "--positive", "cat").numbers(), expected, atol=1e-15)
    files = table("a.csv", p_xgb=SCORES[:8, 0]), table("b.csv", p_knn=SCORES[:8, 1])
    np.testing.assert_allclose(command("fuse", *files, *MEAN).numbers(), expected)


def test_multi_label_scores_get_a_vote_for_each_label(command, save):
    files = save(*["id,rain,wind,bird\n1,0.9,0.8,0.1\n2,0.2,0.1,0.3\n"] * 2)
    outcome = command("fuse", *files, "--rule", "majority_vote", "--multilabel", "--predict")
    assert outcome.rows[1:] == [["1", "1", "1", "0", "rain wind"], ["2", "0", "0", "0", ""]]


@pytest.mark.slow
def test_a_model_of_logits_takes_logits_in_python_in_onnx_and_from_files(command):
    np.save("y.npy", DIGITS)
    model = fit(command, *arrays(LOGITS), "--logits", "--truth", "y.npy")
    expected = ff.WeightedAverage(input="logits").fit(LOGITS, DIGITS).predict_proba(LOGITS)
    np.testing.assert_allclose(model.predict_proba(LOGITS), expected, atol=1e-9)
    np.testing.assert_allclose(command("fuse", *arrays(LOGITS), "--model", "m.ffm").numbers(), expected, atol=1e-9)
    runtime = pytest.importorskip("onnxruntime")
    assert command("export", "m.ffm", "-o", "m.onnx").status == command("export", "m.ffm", "-o", "m.onnx").status == 0
    found = runtime.InferenceSession("m.onnx").run(None, {"profiles": LOGITS.astype("float32")})[0]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_model_of_several_labels_remembers_that(command):
    marks = np.column_stack([DIGITS == 8, DIGITS % 2 == 0]).astype(int)
    values = np.stack([PROFILES[:, :2, 8], PROFILES[:, :2, ::2].sum(axis=2).clip(0, 1)], axis=2).astype(float)
    np.save("y.npy", marks)
    model = fit(command, *arrays(values), "--multilabel", "--truth", "y.npy", combiner="mean")
    assert model.input == "multilabel" and np.mean(model.predict(values) == marks) > 0.95
    outcome = command("fuse", *arrays(values), "--model", "m.ffm")
    np.testing.assert_allclose(outcome.numbers(), model.predict_proba(values))


def test_a_model_of_a_wide_file_takes_its_columns(command):
    columns = dict(zip(["xgb", "knn", "net"], SCORES.T, strict=True))
    model = fit(command, table("train.csv", **columns, target=IS_8), "--wide", "--truth", "target")
    assert (model.input, model.member_names_) == ("binary", list(columns))
    outcome = command("fuse", table("test.csv", **dict(reversed(columns.items()))), "--model", "m.ffm")
    np.testing.assert_allclose(outcome.numbers()[:, 0], model.predict_proba(SCORES)[:, 1])


@pytest.mark.slow
def test_a_model_on_ranks_takes_the_scores_themselves(command, small_blocks):
    margins = 50 * LOGITS[:, :, 8]
    model = fit(command, *members(scores=margins), "--ranks", *truth(), combiner="log_pool")
    ranks = ff.convert.ranks(margins)
    expected = ff.LogPool(input="binary").fit(ranks, IS_8).predict_proba(ranks)
    np.testing.assert_allclose(model.predict_proba(margins), expected, atol=1e-6)
    assert model.score(margins, IS_8) == np.mean(expected.argmax(axis=1) == IS_8)
    outcome = command("fuse", *members(scores=margins), "--model", "m.ffm")
    np.testing.assert_allclose(outcome.numbers()[:, 1], expected[:, 1], atol=1e-6)
    with pytest.raises(ValueError, match="one sample alone"):
        model.predict_proba(margins[0])
    with pytest.raises(ValueError, match="no scorer or ONNX graph"):
        model.scorer()


def test_the_sample_keeps_every_row_of_a_rare_class_and_its_share(command, monkeypatch, small_blocks):
    seen = {}
    monkeypatch.setattr(ff, "compare", lambda profiles, y, **options: seen.update(options, y=y) or "")
    labels = np.random.default_rng(0).permutation(np.arange(6000) < 40).astype(int)
    np.save("y.npy", labels)
    files = arrays(np.tile(0.25 + labels[:, None] / 2, 2))
    assert command("compare", *files, "--truth", "y.npy", "--sample", 400).status == 0
    assert np.bincount(seen["y"]).tolist() == [360, 40]
    assert np.bincount(seen["y"], seen["sample_weight"]) == pytest.approx([5960, 40])


@pytest.mark.parametrize(
    ("words", "victim", "message"),
    [
        ("fuse a b --rule mean -o a/part-0.csv", "a/part-0.csv", "also an input"),
        ("fit --truth y.csv --combiner mean -o m0.csv m1.csv m2.csv", "m0.csv", "is not a model"),
        ("export model -o m0.csv", "m0.csv", "is not an ONNX graph"),
        ("fuse a b --rule mean -o model", "model", "is a model"),
        ("fuse empty empty --rule mean -o m0.csv", "m0.csv", "no rows"),
    ],
)
def test_no_output_replaces_what_it_should_not(words, victim, message, command):
    for name in "ab":
        write(name, {f"part-{k}.csv": f"id,p\n{k},0.25\n" for k in range(2)})
    members(scores=SCORES[:9]), truth(IS_8[:9]), write("empty", "id,p\n"), ff.FixedRule().save("model")
    before = Path(victim).read_bytes()
    assert message in refusal(command, *words.split()) and Path(victim).read_bytes() == before


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_failed_write_of_a_model_names_its_path(command):
    assert "/dev/full: No space" in refusal(
        command, "fit", *members(), *truth(), "--combiner", "mean", "-o", "/dev/full"
    )
