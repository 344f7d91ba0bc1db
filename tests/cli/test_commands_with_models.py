"""Wrappers, metrics, groups, models that read logits, and what the commands must survive."""

import io
import json
import socket
import subprocess
import sys

import numpy as np
import pytest
from file_makers import parquet, text, write, write_all

import fastfusion as ff

CLASSES = np.array(["cat", "dog", "bird"])


@pytest.fixture
def logits():
    """Two members' logits (120, 2, 3) and the labels, saved as the files a and b, with a patient for each four rows."""
    random = np.random.default_rng(0)
    labels = np.arange(120) % 3
    values = random.normal(size=(120, 2, 3)) + 1.5 * np.eye(3)[labels][:, None]
    for name, own in zip("ab", values.swapaxes(0, 1), strict=True):
        rows = [[k, f"p{k // 4}", *own[k].tolist(), CLASSES[labels[k]]] for k in range(120)]
        write(name, text("id,patient_id,cat,dog,bird,y", rows if name == "a" else rows[::-1]))
    return values, CLASSES[labels]


@pytest.mark.parametrize(
    ("words", "model"),
    [
        ("calibrated --param combiner=mean", ff.Calibrated(ff.FixedRule("mean"))),
        (
            "calibrated --param combiner=weighted_average --param per=class --param where=members",
            ff.Calibrated(ff.WeightedAverage("class"), "members"),
        ),
        (
            "decision --metric f1 --param combiner=calibrated "
            "--param combiner.combiner=generalized_mean --param alpha=2",
            ff.Decision(ff.Calibrated(ff.FixedRule("generalized_mean", alpha=2)), metric="f1"),
        ),
        (
            "decision --param combiner=mean --param costs=[[0,1,1],[9,0,9],[1,1,0]]",
            ff.Decision(ff.FixedRule("mean"), costs=[[0, 1, 1], [9, 0, 9], [1, 1, 0]]),
        ),
        (
            "blend --param combiners=mean,decision_templates --param combiners.1.metric=symmetric",
            ff.Blend([ff.FixedRule("mean"), ff.DecisionTemplates("symmetric")]),
        ),
    ],
    ids=lambda value: value.split()[0] if isinstance(value, str) else "",
)
def test_a_wrapper_takes_its_inner_model_by_name(words, model, command, logits):
    values, labels = logits
    assert command("fit", "a", "b", "--logits", "--truth", "y", "-o", "m.ffm", "--combiner", *words.split()).status == 0
    assert repr(ff.load("m.ffm")) == repr(model.set_params(input="logits"))
    profiles = values
    model.fit(profiles, labels, classes=CLASSES)
    outcome = command("fuse", "a", "b", "--model", "m.ffm", "--predict", "--truth", "y")
    np.testing.assert_allclose(outcome.numbers(slice(1, 4)), model.predict_proba(profiles), atol=1e-6)
    assert [row[4] for row in outcome.rows[1:]] == model.predict(profiles).tolist()
    assert f": {np.count_nonzero(model.predict(profiles) != labels)} of 120" in outcome.err


def test_several_labels_a_sample(command, logits):
    values, _ = logits
    marks = (values.mean(axis=1) > 0.6).astype(int)
    write("marks", text("id,bird,cat,dog", [[k, *marks[k, [2, 0, 1]]] for k in range(120)]))
    fit = "fit a b --logits --truth marks --combiner multi_label --param combiner=mean -o m.ffm"
    assert command(*fit.split()).status == 0
    model = ff.MultiLabel("mean", input="multilabel_logits").fit(values, marks)
    outcome = command("fuse", "a", "b", "--logits", "--model", "m.ffm", "--predict")
    np.testing.assert_allclose(outcome.numbers(slice(1, 4)), model.predict_proba(values), atol=1e-9)
    assert [row[4] for row in outcome.rows[1:]] == [" ".join(CLASSES[row == 1]) for row in model.predict(values)]


@pytest.mark.parametrize("source", ["members", "truth"])
def test_groups_and_metric_reach_the_comparison(source, command, logits, monkeypatch):
    write("t", text("id,ward,label", [[k, f"w{k // 4}", logits[1][k]] for k in range(120)]))
    calls, compare = [], ff.compare
    monkeypatch.setattr(ff, "compare", lambda *given, **own: calls.append(own) or compare(*given, ["mean"], **own))
    flags = ["--truth", "y", "--groups", "patient_id"] if source == "members" else ["--truth", "t", "--groups", "ward"]
    outcome = command("compare", "a", "b", "--logits", "--metric", "roc_auc", "--json", *flags)
    groups = calls[0]["groups"].reshape(30, 4)
    assert (groups == groups[:, :1]).all() and len(set(groups[:, 0])) == 30
    assert json.loads(outcome.out)["metric"] == "roc_auc"


def test_groups_reach_a_fit(command, logits):
    values, labels = logits
    fit = "fit a b --logits --truth y --groups patient_id --combiner calibrated --param combiner=log_pool -o m.ffm"
    assert command(*fit.split()).status == 0
    model = ff.Calibrated("log_pool", input="logits").fit(values, labels, classes=CLASSES, groups=np.arange(120) // 4)
    assert ff.load("m.ffm").temperature_ == pytest.approx(model.temperature_)


@pytest.mark.parametrize(
    ("kind", "files_hold"),
    [
        *((kind, "logits") for kind in ("probabilities", "logits", "binary", "binary_logits")),
        *((kind, "probabilities") for kind in ("probabilities", "binary")),
    ],
)
def test_a_model_gets_what_its_input_asks_for(kind, files_hold, command):
    margins = np.array([[0.5, 2.0], [-1.0, 0.25]])
    ff.FixedRule("product", input=kind).save("m.ffm")
    held = margins if files_hold == "logits" else 1 / (1 + np.exp(-margins))
    files = write_all(*(text("s", own[:, None].tolist()) for own in held.T))
    outcome = command("fuse", *files, "--model", "m.ffm", *["--logits"] * (files_hold == "logits"))
    np.testing.assert_allclose(outcome.numbers()[:, 0], 1 / (1 + np.exp(-margins.sum(axis=1))), rtol=1e-9)


def test_logits_reach_a_model_of_logits_without_underflow(command):
    ff.FixedRule("product", input="logits").save("m.ffm")
    outcome = command("fuse", *write_all("a,b\n0.5,-900.5\n", "a,b\n-900.5,0.5\n"), "--logits", "--model", "m.ffm")
    assert outcome.numbers().tolist() == [[0.5, 0.5]]


def test_a_rule_takes_temperatures_and_weights_by_name(command, logits):
    words = ["--param", 'weights={"b":1,"a":3}', "--param", "temperature=2,0.5"]
    outcome = command("fuse", "a", "b", "--logits", "--rule", "weighted_average", *words)
    expected = ff.weighted_average(logits[0], [3, 1], input="logits", temperature=[2, 0.5])
    np.testing.assert_allclose(outcome.numbers(slice(1, 4)), expected)


@pytest.mark.parametrize(
    ("contents", "flags", "later", "said"),
    [
        (
            ["y,xgb,knn\n" + "bad,0.75,0.5\ngood,0.25,0.5\n" * 9],
            "--wide --positive bad",
            ["knn,xgb\n0.5,0.75\n"],
            "bad",
        ),
        (["y,pred\n" + "a,a\nb,b\nc,c\n" * 9] * 2, "--votes", ["pred\nb\n"] * 2, "b"),
        (["y,pred,conf\n" + "a,a,0.75\nb,b,0.5\nc,c,1\n" * 9] * 2, "--confidence", ["pred,conf\nc,0.75\n"] * 2, "c"),
        (["y,m\n" + "0,-7.5\n1,40\n" * 9] * 2, "--ranks", ["m\n0.25\n-3\n"] * 2, "1"),
    ],
    ids=["wide", "votes", "confidence", "ranks"],
)
def test_a_model_is_fitted_and_applied_in_any_layout(contents, flags, later, said, command):
    fit = ["fit", *write_all(*contents), "--truth", "y", "--combiner", "decision_templates", "-o", "m.ffm"]
    assert command(*fit, *flags.split()).status == 0
    outcome = command("fuse", *write_all(*later), "--model", "m.ffm", "--predict", "-q", *flags.split())
    assert (outcome.err, outcome.rows[1][-1]) == ("", said)


@pytest.mark.parametrize(
    ("contents", "flags"),
    [
        (["y,xgb,knn\n" + "bad,1.25,0.5\ngood,0.25,0.375\n" * 9], "--wide --clip --positive bad"),
        (["y,pred\n" + "a,a\nb,b\nc,c\n" * 9] * 2, "--votes"),
        (["y,pred,conf\n" + "a,a,75\nb,b,50.5\nc,c,100\n" * 9] * 2, "--confidence --percent"),
        (["y,m\n" + "0,-7.5\n1,40\n" * 9] * 2, "--ranks"),
    ],
    ids=["wide", "votes", "confidence", "ranks"],
)
def test_compare_takes_any_layout(contents, flags, command, monkeypatch):
    right, compare = [], ff.compare

    def only_the_mean(members, y, **options):
        right.append(np.array_equal(options["classes"][ff.FixedRule(input=options["input"]).predict(members)], y))
        return compare(members, y, ["mean"], **options)

    monkeypatch.setattr(ff, "compare", only_the_mean)
    assert command("compare", *write_all(*contents), "--truth", "y", *flags.split()).status == 0 and right == [True]


def test_export_writes_the_graph(command, logits):
    runtime = pytest.importorskip("onnxruntime")
    model = ff.FixedRule("mean", input="logits").fit(*logits, classes=CLASSES)
    model.save("m.ffm")
    assert command("export", "m.ffm", "-o", "m.onnx", "--dtype", "float64").status == 0
    (found,) = runtime.InferenceSession("m.onnx").run(["probabilities"], {"profiles": logits[0]})
    np.testing.assert_allclose(found, model.predict_proba(logits[0]))
    assert "also an input" in command("export", "m.ffm", "-o", "m.ffm").err


def test_opposite_scores_and_a_wide_file_are_pointed_out(command):
    risks = [[k, k * 37 % 100 / 100] for k in range(60)]
    files = write_all(text("id,p", risks), text("id,p", [[k, round(1 - p, 2)] for k, p in risks]), "u,v\n0.5,0.25\n")
    assert "opposite classes" in command("fuse", *files[:2], "--rule", "mean", "-q").err
    assert command("fuse", files[0], write("same", text("id,q", risks)), "--rule", "mean", "-q").err == ""
    assert "--wide" in command("fuse", files[2], "--rule", "mean", "-q").err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fuse --rule owa --param weights=" + "[" * 5000 + "]" * 5000, "nested 8 deep at most"),
        ("fuse --rule generalized_mean --param alpha=" + "9" * 500, "18 digits"),
        ("fuse --rule owa --param weights=[1," + "9" * 5000 + "]", "18 digits"),
        ("fuse --rule mean --threads " + "9" * 500, "whole number"),
        ("fuse --rule mean --param temperature=2", "needs --logits"),
        ("fuse --rule mean --param input=logits", "--logits"),
        ("fit --truth y -o m --combiner calibrated", "needs --param combiner=NAME"),
        (
            "fit --truth y -o m --combiner calibrated --param combiner=mean --param trim=1",
            "mean has no parameter 'trim'",
        ),
        (
            "fit --truth y -o m --combiner calibrated --param combiner=calibrated --param "
            + "combiner." * 2000
            + "x=1",
            "deep",
        ),
        ("fit --truth y -o m --combiner decision_templates --metric f1", "--param metric="),
        ("fit --truth y -o m --combiner cascade --param combiner=mean", "only Python"),
        ("compare --truth y --groups ward", "--groups 'ward' is not a column"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_parameter_exits_with_2(words, message, command):
    outcome = command(*words.split(), *write_all(*["y,p\n0,0.25\n1,0.75\n"] * 2))
    assert outcome.status == 2 and message in outcome.err and len(outcome.err) < 2500


@pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no such names")
@pytest.mark.parametrize(
    "words",
    [
        "fuse {} --rule mean",
        "fuse {} {}.absent --rule mean",
        "fuse {} --rule mean -o {}",
        "fuse {} --rule mean -o {}/out.csv",
        "fuse {} --rule mean --truth {}",
        "fuse {} --model {}",
        "fuse {} --rule mean --{}",
        "fit {} a --truth y --combiner mean -o {}.ffm",
        "compare {} a --truth y --cv 2",
    ],
)
def test_control_characters_are_escaped(words, command):
    name, content = "x\x1b[2J\r\ny", "y,p,\x1b[31m\n" + "0,0.25,u\n1,0.75,u\n" * 5
    write_all(content), write(name, content)
    outcome = command(*(word.format(name) for word in words.split()))
    said = outcome.err + outcome.out
    assert r"x\x1b[2J\r\ny" in said and "\x1b" not in said and "\r" not in said


@pytest.mark.parametrize("content", [b"p\n0.25\n", parquet(p=[0.25])], ids=["text", "parquet"])
def test_a_dash_reads_the_standard_input_itself(content, command, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert command("fuse", "-", write("b", "p\n0.75\n"), "--rule", "mean").out == "p\n0.5\n"
    assert "only once" in command("fuse", "-", "-", "--rule", "mean").err


@pytest.mark.skipif(sys.platform == "win32", reason="needs a socket as a file")
@pytest.mark.slow
def test_the_standard_input_may_be_a_socket_and_is_kept_for_votes():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(b"label\ndog\ncat\n")
        ours.shutdown(socket.SHUT_WR)
        words = ["fuse", "-", write("b", "label\ndog\ndog\n"), "--votes", "--rule", "mean"]
        assert (
            subprocess.check_output([sys.executable, "-m", "fastfusion", *words], stdin=theirs)
            == b"cat,dog\n0,1\n0.5,0.5\n"
        )


def _as_text(columns, rows):
    return "\n".join([",".join(columns), *(",".join(map(repr, row)) for row in rows.tolist())]).replace("nan", "NA")


@pytest.mark.parametrize("classes", [["yes", "no"], [1, 0], ["no", "yes"]])
def test_a_single_score_is_for_a_binary_models_second_class(save, command, classes):
    scores = np.array([[0.9, 0.7], [0.2, 0.1], [0.8, 0.6], [0.3, 0.4]])
    y = np.array(classes)[[1, 0, 1, 0]]
    ff.FixedRule("mean", input="binary").fit(scores, y, classes=classes).save("m.ff")
    files = save(*(_as_text(["score"], own[:, None]) for own in scores.T))
    outcome = command("fuse", *files, "--model", "m.ff", "--predict")
    assert [row[outcome.rows[0].index("predicted")] for row in outcome.rows[1:]] == list(map(str, y))


def test_a_binary_model_takes_one_array_with_both_columns_of_each_member(command):
    scores = np.array([[0.9, 0.7], [0.2, 0.1], [0.8, 0.6]])
    ff.FixedRule("mean", input="binary").fit(scores).save("m.ff")
    np.save("all.npy", ff.binary(scores))
    np.testing.assert_allclose(command("fuse", "all.npy", "--model", "m.ff").numbers()[:, -1], [0.8, 0.15, 0.7])


def test_a_product_of_logits_in_files_stays_in_logarithms(save, command):
    logits = np.array([[[0.5, -900.25]], [[-800.5, 0.25]], [[np.nan, np.nan]]])
    files = save(*(_as_text(["cat", "dog"], own) for own in logits))
    flags = "--rule", "product", "--param", "normalize=true", "--logits", "--nan-policy", "omit"
    np.testing.assert_allclose(command("fuse", *files, *flags).numbers(), [[1, np.exp(-100)]], rtol=1e-9)


def test_a_multi_label_model_tempers_each_logit_in_files(save, command):
    logits = np.random.default_rng(0).normal(size=(60, 2, 3)) * 4
    model = ff.Calibrated("mean", where="members", input="multilabel_logits").fit(logits, np.arange(60) % 3)
    model.save("m.ff")
    files = save(*(_as_text("012", own).replace("0,1,2", "p0,p1,p2", 1) for own in logits.swapaxes(0, 1)))
    outcome = command("fuse", *files, "--model", "m.ff", "--no-sanity-check")  # The members are unrelated.
    np.testing.assert_allclose(outcome.numbers(), model.predict_proba(logits), rtol=1e-7)
