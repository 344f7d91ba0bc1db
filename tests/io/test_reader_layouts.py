"""Members that are not a table with a probability for each class."""

import gzip
import pickle

import numpy as np
import pytest
from file_makers import dense, json_lines, npz, parquet, saved, sparse, text, write, write_all

pytestmark = pytest.mark.filterwarnings("error")
NAN = np.nan
SCORES = [[0.9, 0.1], [0.0, 1.0]]
CLEAN = "id,0,1\n1,0.9,0.1\n2,0.0,1.0\n"
FORMS = {
    "a list column beside hard predictions": parquet(id=[1, 2], probability=SCORES, prediction=[0.0, 1.0]),
    "Spark's vectors": parquet(id=[1, 2], probability=[dense(0.9, 0.1), sparse(2, {1: 1.0})], prediction=[0.0, 1.0]),
    "a list in a cell of text": 'id,probs,pred\n1,"[0.9, 0.1]",0\n2,[0. 1.],1\n',
    "JSON lines": json_lines(id=[2, 1], probs=SCORES[::-1], text=['a "b', None]),
    "JSON lines with a field a class": json_lines(id=["1", "2"], **{"1": [0.1, 1], "0": [0.9, 0]}),
    "JSON lines with a record of classes": json_lines(id=[1, 2], p=[{"0": 0.9, "1": 0.1}, {"1": 1, "0": 0}]),
    "JSON lines from Windows": ("\r\n" + json_lines(id=[1, 2], probs=SCORES).replace("\n", "\r\n\r\n")).encode(
        "utf-16"
    ),
    "an archive of arrays": npz(oof=SCORES, y=[0, 1], ids=[1, 2], seed=3),
    "an archive that lists its classes": npz(id=["1", "2"], oof=np.fliplr(SCORES), classes=[1, 0]),
    "a compressed archive in Fortran order": saved(
        lambda f: np.savez_compressed(f, id=[1, 2], p=np.asfortranarray(SCORES))
    ),
    "gzipped Parquet": gzip.compress(parquet(id=[1, 2], probability=SCORES)),
    "parts": {"part-9.csv": CLEAN[:17], "part-10.csv": CLEAN[:7] + CLEAN[17:], "part-2.csv": CLEAN[:7], "_SUCCESS": ""},
    "parts in partitions": {
        f"day={k}": {f"part-{k}.parquet": parquet(id=[k + 1], probability=[SCORES[k]]), ".part.crc": "x"}
        for k in (0, 1)
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_reads_as_the_clean_file(form, read):
    batch = read(write_all(CLEAN, FORMS[form]))[1]
    assert (batch.ids.to_pylist(), batch.profiles.tolist()) == (["1", "2"], [[row, row] for row in SCORES])


def test_of_sparks_vectors_the_probabilities_are_fused(read):
    raw = [dense(1.5, -1.5), dense(-0.5, 0.5)]
    files = write_all(
        parquet(features=[sparse(9, {4: 2.5})] * 2, rawPrediction=raw, probability=[dense(*x) for x in SCORES])
    )
    with pytest.warns(UserWarning, match="'features', 'rawPrediction' hold fractions"):
        assert read(files)[1].profiles[:, 0].tolist() == SCORES
    assert read(files, scores="rawPrediction", logits=True)[1].profiles[1, 0, 1] == pytest.approx(1 / (1 + np.exp(-1)))


def test_an_archive_may_hold_every_member_and_the_truth(read):
    profiles = np.random.default_rng(0).dirichlet(np.ones(3), (5, 2)).astype(np.float32)
    files = write_all(npz(oof=profiles, test=profiles[:2], y=[0, 1, 2, 1, 0]))
    for truth in ("y", "a:y"):
        batch = read(files, scores="oof", truth=truth)[1]
        assert batch.labels.tolist() == [0, 1, 2, 1, 0] and batch.profiles.tobytes() == profiles.tobytes()
    assert len(read(files, ignore="test")[1]) == 5


def test_an_archive_is_never_unpickled(read, monkeypatch):
    files = write_all(npz(p=SCORES, names=np.array(["x", None])))
    monkeypatch.delattr(pickle, "load")
    monkeypatch.delattr(pickle, "loads")
    with pytest.raises(ValueError, match=r"'names' holds objects.*--ignore 'names'"):
        read(files)
    assert read(files, ignore="names")[1].profiles[:, 0].tolist() == SCORES


def test_a_null_list_is_an_absent_member(read):
    profiles = read(write_all(parquet(probs=[None, [0.25, 0.75]])), nan_policy="omit")[1].profiles
    np.testing.assert_array_equal(profiles[:, 0], [[NAN, NAN], [0.25, 0.75]])


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        ([parquet(probs=[[0.5, 0.5]] * 2 + [[1.0]])], {}, "row 3, column 'probs': it has 1 scores where others have 2"),
        ([parquet(xgb=SCORES, knn=SCORES)], {}, "each of 'xgb', 'knn' could hold the scores.*--scores"),
        ([npz(oof=SCORES, test=SCORES[:1])], {}, "Which array .*--scores"),
        ([npz(oof=SCORES, y=[0, 1])[:-30]], {}, "cannot be unpacked"),
        ([json_lines(id=[1, 2], probs=SCORES)[:-4]], {}, "row 2 .* no whole JSON object"),
        ([json_lines(id=[1, "x"], probs=SCORES)], {}, "one type"),
        ([json_lines(id=[2**63, 2**63 + 1], probs=SCORES)], {}, "too long for JSON"),
        ([{"part-0.csv": CLEAN, "part-1.csv": "id,1,0\n3,0.5,0.5\n"}], {}, "same columns"),
        ([{"part-0.csv": CLEAN, "part-1.csv": "id,0,1\n3,0.5,7.5\n"}], {}, r"part-1\.csv, row 1 \(line 2\)"),
        ([{"svm.csv": CLEAN, "knn.csv": CLEAN}], {}, "not of one table's parts"),
        ([CLEAN, CLEAN], {"wide": True}, "by itself"),
        (["id,y2,xgb,knn\n1,1,0.5,0.75\n2,0,0.25,0.5\n"], {"wide": True}, "'y2' holds only 0 and 1"),
        ([CLEAN], {"votes": True, "logits": True}, "drop --logits or --votes"),
        (["id,u,v\n1,cat,dog\n2,cat,cat\n"], {"votes": True}, "Which column .*--scores"),
        (["id,label\n1,cat\n2,\n3,dog\n"], {"votes": True}, "row 2 .* has no label.*--nan-policy omit"),
        (["label\ncat\ncat\n"], {"votes": True}, "only the label.*--positive"),
        (["label,score\ncat,0.9\ndog,1.5\n"], {"confidence": True}, "1.5 is not between"),
        ([CLEAN], {"positive": "cat"}, "neither of the classes"),
        (["a,b,c\n0.5,0.25,0.25\n"], {"positive": "a"}, "for two classes"),
        ([CLEAN], {"ranks": True}, "single scores.*--positive"),
        (["p\n0.5\ninf\n"], {"clip": True}, "row 2 .* is inf"),
        (["a,b\n" + "0.5,0.5\n" * 600 + "1.5,-2\n"], {"logits": True}, "row 601 .* holds no probabilities"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_does_not_fit_is_named(contents, options, message, read):
    with pytest.raises(ValueError, match=message):
        read(write_all(*contents), **options)


def test_a_wide_file_has_a_member_in_each_column(read):
    wide, summing, votes = write_all(
        "id,target,xgb,lgbm,dummy,fold\n1,1,0.9,0.6,0.5,0\n2,0,0.1,,0.5,1\n",
        "xgb,knn\n0.25,0.75\n",
        "id,u,v\n1,no,yes\n",
    )
    reader, batch = read(wide, wide=True, truth="target", nan_policy="omit")
    assert (reader.members, reader.score_columns, batch.labels.tolist()) == (
        ["xgb", "lgbm", "dummy"],
        ["score"],
        [1, 0],
    )
    np.testing.assert_array_equal(batch.profiles[:, :, 1], [[0.9, 0.6, 0.5], [0.1, NAN, 0.5]])
    assert read(summing, wide=True)[1].profiles.tolist() == [[[0.75, 0.25], [0.25, 0.75]]]
    assert read(summing, wide=True, logits=True)[1].profiles[0, 0, 1] == pytest.approx(1 / (1 + np.exp(-0.25)))
    assert read(votes, wide=True, votes=True)[1].profiles.tolist() == [[[1, 0], [0, 1]]]


@pytest.mark.parametrize(
    ("contents", "classes", "votes"),
    [
        (
            ["id,label\n1,dog\n2,cat\n", "id,truth,pred\n2,cat,Dog\n1,cat,bird\n"],
            ["bird", "cat", "dog"],
            [[2, 0], [1, 2]],
        ),
        (["ImageId,Label\n1,10\n2,9\n", parquet(id=[1, 2], digit=[2.0, 10.0])], ["2", "9", "10"], [[2, 0], [1, 2]]),
        (["dog\ncat\n", "species\ndog\ndog\n"], ["cat", "dog"], [[1, 1], [0, 1]]),
        ([saved(lambda file: np.save(file, [5, 3]))] * 2, ["3", "5"], [[1, 1], [0, 0]]),
        (["photo,letter\nx.png,a\ny.png,A\n"], ["A", "a"], [[1], [0]]),
        (["label\n" + "dog\n" * 900 + "cat\n"], ["cat", "dog"], [[1]] * 900 + [[0]]),
    ],
    ids=range(6),
)
def test_votes_are_one_hot_over_all_the_labels(contents, classes, votes, read, small_blocks):
    reader, batch = read(write_all(*contents), votes=True)
    assert (reader.classes, batch.profiles.tolist()) == (classes, np.eye(len(classes))[votes].tolist())


def test_votes_with_the_truth_and_a_gap(read):
    files = write_all("id,label,pred\n1,bird,cat\n2,dog,\n3,cat,dog\n")
    reader, batch = read(files, votes=True, truth="label", nan_policy="omit")
    assert (reader.classes, batch.labels.tolist()) == (["bird", "cat", "dog"], [0, 2, 1])
    np.testing.assert_array_equal(batch.profiles[:, 0], [[0, 1, 0], [NAN] * 3, [0, 0, 1]])


def test_the_other_classes_share_what_a_confidence_leaves(read):
    three, two, one = write_all(
        json_lines(label=["c", "a", "b"], score=[0.5, 1, 0.75]),
        "id,prediction_label,prediction_score\n1,yes,0.75\n2,no,0.875\n",
        "class,confidence\nno,0.75\n",
    )
    assert read(three, confidence=True)[1].profiles[:, 0].tolist() == [
        [0.25, 0.25, 0.5],
        [1, 0, 0],
        [0.125, 0.75, 0.125],
    ]
    reader, batch = read(two, confidence=True, positive="no")
    assert (reader.score_columns, batch.profiles[:, 0, 1].tolist()) == (["no"], [0.25, 0.875])
    assert read(one, confidence=True, positive="yes")[1].profiles.tolist() == [[[0.75, 0.25]]]


@pytest.mark.parametrize(
    ("headers", "positive", "turned"),
    [
        (["prob.bad", "prob.good"], "bad", [0, 1]),
        (["prob.good", "p_bad", "xgb"], "Bad", [1, 0, 0]),
        (["prob_0", "prob_1", "model_0"], 1, [1, 0, 0]),
        (["p_no", "target"], "yes", [1, 0]),
        (["prob_xgb", "prob_knn", "pred_proba"], "bad", [0, 0, 0]),
        (["p_oof", "p_oof"], "bad", [0, 0]),
    ],
)
def test_a_single_score_named_for_the_other_class_is_turned_round(headers, positive, turned, read):
    batch = read(write_all(*(f"{name}\n0.75\n" for name in headers)), positive=positive)[1]
    assert batch.profiles[0, :, 1].tolist() == [0.25 if own else 0.75 for own in turned]


def test_the_positive_class_comes_last_whatever_the_layout(read):
    both, lone, other = write_all(
        "y,bad,good\nbad,0.75,0.25\ngood,0.5,0.5\n", "p\n0.75\n0.5\n", "y,prob_good\nbad,0.25\ngood,0.5\n"
    )
    for files in ([both, lone, other], [lone, other]):
        reader, batch = read(files, positive="bad", truth="y")
        assert (reader.classes, len(reader.score_columns), batch.labels.tolist()) == (["good", "bad"], 1, [1, 0])
        assert batch.profiles[0].tolist() == [[0.25, 0.75]] * len(files)
    with pytest.raises(ValueError, match="named after a model, or after the other class"):  # Nothing shows which.
        read(other, positive="bad")
    assert read(other, positive="bad", scores="prob_good")[1].profiles[0, 0, 1] == 0.25


def test_ranks_are_over_the_whole_file(read, small_blocks):
    worked, margins, wide = write_all(
        "p\n.2\n.9\n.2\n.5\n", text("id,m", enumerate(range(999, -1, -1))), "u,v\n-3.5,.5\n8,\n2,.25\n"
    )
    assert read(worked, ranks=True)[1].profiles[:, 0, 1] == pytest.approx([1 / 6, 1, 1 / 6, 2 / 3])
    assert read(margins, ranks=True)[1].profiles[:, 0, 1] == pytest.approx(np.linspace(1, 0, 1000))
    profiles = read(wide, ranks=True, wide=True, nan_policy="omit")[1].profiles
    np.testing.assert_array_equal(profiles[:, :, 1], [[0, 1], [1, NAN], [0.5, 0]])


def test_clipping_is_counted(read):
    reader, batch = read(write("a", "id,p\n1,1.03\n2,-0.02\n3,0.5\n"), clip=True)
    assert batch.profiles[:, 0, 1].tolist() == [1, 0, 0.5] and "clipped 2 score(s)" in reader.notes[-1]


def test_logits_leave_a_file_of_probabilities_as_it_is(read):
    reader, batch = read(
        write_all("cat,dog\n0.9,0.1\n0.2,0.8\n", "cat,dog\n0.8472978604,0\n-0.4054651081,0\n"), logits=True
    )
    np.testing.assert_allclose(batch.profiles[:, :, 0], [[0.9, 0.7], [0.2, 0.4]])
    assert "a holds probabilities already" in reader.notes[0]


def test_a_label_of_1_does_not_pass_for_one_percent(read):
    assert read(write("a", "a,b,sick\n70.5,29.5,1\n10,90,0\n"), percent=True)[0].classes == ["a", "b"]
