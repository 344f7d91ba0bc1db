"""Classes are matched by name, rows by id, and labels to columns."""

import os
import threading
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from fastfusion.errors import ImplausibleInput
from fastfusion.io import Reader

NAN = np.nan


def with_ids(ids, scores):
    return "id,a,b\n" + "".join(f"{name},{a!r},{b!r}\n" for name, (a, b) in zip(ids, scores.tolist(), strict=True))


def test_classes_are_matched_whatever_their_order_case_or_prefix(save, read):
    reader, batch = read(save("cat,Big dog\n0.9,0.1\n", " BIG_DOG , Cat\n0.2,0.8\n", "p_big_dog,p_cat\n0.3,0.7\n"))
    assert reader.classes == ["cat", "Big dog"]
    assert batch.profiles.tolist() == [[[0.9, 0.1], [0.8, 0.2], [0.7, 0.3]]]


def test_class_10_does_not_land_in_the_column_of_class_2(save, read):
    assert read(save("1,2,10\n0.1,0.2,0.7\n", "1,10,2\n0.1,0.7,0.2\n"))[1].profiles.tolist() == [[[0.1, 0.2, 0.7]] * 2]


def test_a_class_that_a_member_lacks_is_0_with_a_warning(save, read):
    with pytest.warns(UserWarning, match="a.csv has no column for 'c'"):
        reader, batch = read(save("a,b\n0.7,0.3\n", "b,c,a\n0.5,0.4,0.1\n"))
    assert (reader.classes, batch.profiles.tolist()) == (["a", "b", "c"], [[[0.7, 0.3, 0], [0.1, 0.5, 0.4]]])


def test_classes_that_no_file_has_all_of_are_probably_misspelt(save, read):
    files = save("cat,grey fox\n0.7,0.3\n", "cat,gray fox\n0.6,0.4\n")
    with pytest.raises(ImplausibleInput, match="'grey fox', 'gray fox' may be spelt in two ways"):
        read(files)
    with pytest.warns(UserWarning, match="has no column for"):
        assert read(files, sanity_check=False)[1].profiles.tolist() == [[[0.7, 0.3, 0], [0.6, 0, 0.4]]]


@pytest.mark.parametrize(("first", "second"), [("a,b,c", "x,y,z"), ("0,1,2", "1,2,3"), ("0,1,2", "V1,V2,V3")])
def test_files_whose_class_names_do_not_match_need_by_position(first, second, save, read):
    files = save(f"{first}\n0.1,0.2,0.7\n", f"{second}\n0.2,0.3,0.5\n")
    with pytest.raises(ValueError, match="--by-position"):
        read(files)
    assert read(files, by_position=True)[1].profiles.tolist() == [[[0.1, 0.2, 0.7], [0.2, 0.3, 0.5]]]


def test_single_scores_match_under_any_name_and_beside_two_columns(save, read):
    reader, batch = read(save("prob\n0.75\n", "xgb\n0.25\n"))
    assert (reader.score_columns, batch.profiles[0, :, 1].tolist()) == (["prob"], [0.75, 0.25])
    assert read(save("p\n0.75\n", "1,0\n0.6,0.4\n"))[1].profiles.tolist() == [[[0.75, 0.25], [0.6, 0.4]]]
    assert read(save("p_cat\n0.75\n", "cat,dog\n0.6,0.4\n"))[1].profiles.tolist() == [[[0.75, 0.25], [0.6, 0.4]]]
    files = save("p\n0.75\n", "cat,dog\n0.6,0.4\n")
    with pytest.raises(ImplausibleInput, match=r"either of 'cat', 'dog'.*--positive"):
        read(files)
    assert read(files, positive="cat")[1].profiles[0, :, 1].tolist() == [0.75, 0.6]


def test_unnamed_columns_need_one_clear_order(save, read):
    with pytest.raises(ValueError, match="order their classes differently"):
        read(save("a,b\n0.7,0.3\n", "b,a\n0.3,0.7\n", "0.7,0.3\n"))
    with pytest.raises(ValueError, match=r"b\.csv has 2 score columns"):
        read(save("0.5,0.25,0.25\n", "0.7,0.3\n"))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("in_step", [0, 900, 1200])
def test_rows_are_joined_from_wherever_the_order_first_differs(in_step, threads, save, read, small_blocks):
    random = np.random.default_rng(in_step)
    scores = random.dirichlet(np.ones(2), (1200, 3))
    ids = np.array([f"{k:019}" for k in random.permutation(1200)])
    orders = [np.arange(1200), *(np.r_[:in_step, in_step + random.permutation(1200 - in_step)] for _ in range(2))]
    _, batch = read(save(*(with_ids(ids[rows], scores[rows, k]) for k, rows in enumerate(orders))), threads=threads)
    assert batch.ids.to_pylist() == ids.tolist()
    np.testing.assert_array_equal(batch.profiles, scores)


def test_ids_match_across_the_changes_that_saving_makes(save, read):
    split = unicodedata.normalize("NFD", "é")
    _, batch = read(save("id,p\né,0.25\n7,0.5\n", f"ID,q\n7.0,0.5\n {split} ,0.25\n"))
    assert (batch.ids.to_pylist(), batch.profiles[:, :, 1].tolist()) == (["é", "7"], [[0.25, 0.25], [0.5, 0.5]])


def test_integer_ids_in_parquet_match_the_same_ids_in_text(save, read):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    pq.write_table(pa.table({"id": [2**62 + 1, 2**62], "p": [0.25, 0.5]}), "a.parquet")
    _, batch = read(["a.parquet", *save(f"id,p\n{2**62},0.5\n{2**62 + 1},0.25\n")])
    assert batch.ids.to_pylist() == [str(2**62 + 1), str(2**62)]
    assert batch.profiles[:, :, 1].tolist() == [[0.25, 0.25], [0.5, 0.5]]
    assert read(["a.parquet", "a.parquet"])[1].ids.to_pylist() == [2**62 + 1, 2**62]


def test_an_index_joins_when_shuffled_but_not_across_r_and_pandas(save, read):
    pandas, shuffled, r = save(",p\n0,0.1\n1,0.2\n2,0.3\n", ",p\n2,0.3\n0,0.1\n1,0.2\n", ",p\n1,0.1\n2,0.2\n3,0.3\n")
    for other in (shuffled, r):
        assert read([pandas, other])[1].profiles[:, :, 1].tolist() == [[0.1, 0.1], [0.2, 0.2], [0.3, 0.3]]


THREE = "id,p\nx,0.1\ny,0.2\nz,0.3\n"


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ((THREE, "id,p\nx,0.1\nz,0.3\n"), r"'y' of a\.csv, row 2 \(line 3\) is missing from b\.csv.*--nan-policy omit"),
        ((THREE, THREE + "w,0.4\n"), r"'w' of b\.csv, row 4 \(line 5\) is missing from a\.csv"),
        ((THREE, "id,p\n"), r"b\.csv has no rows"),
        (("p\n", "p\n0.1\n"), r"a\.csv has no rows"),
        ((THREE, THREE + "y,0.4\n"), r"b\.csv, row 4 \(line 5\): the id 'y' is repeated from row 2"),
        ((THREE + "y,0.4\n",) * 2, r"a\.csv, row 4 \(line 5\): the id 'y' is repeated from row 2"),
        ((THREE + "y,0.4\n", THREE), r"a\.csv, row 4 \(line 5\): the id 'y' is repeated"),
        ((THREE, THREE.replace("y", "")), r"b\.csv, row 2 \(line 3\) has no id"),
        (("id,p\n007,0.5\n", "id,p\n7,0.5\n"), "007 is not 7"),
        (("p\n0.1\n0.2\n0.3\n", "p\n0.1\n0.2\n"), r"b\.csv ends after 2 rows, but a\.csv, row 3 \(line 4\) goes on"),
        (
            ("a,b\n0.5,0.5\n,\n0.5,0.5\n0.5,0.5\n", "a,b\n0.5,0.5\n0.5,0.5\n,\n0.5,0.5\n"),
            "empty cells above b.csv, row 3",
        ),
        (("user_id,item_id,p\n1,1,0.5\n1,1,0.5\n2,2,0.5\n",), "'1' is repeated.*--id for each column"),
    ],
)
def test_rows_that_do_not_match_are_named(texts, message, save, read):
    with pytest.raises(ValueError, match=message):
        read(save(*texts))


@pytest.mark.parametrize("pattern", ["{}", "some/long/folder/{}/frame.jpg"])
@pytest.mark.parametrize("hashes_collide", [False, True])
def test_a_repeat_is_found_however_far_apart(pattern, hashes_collide, save, read, small_blocks, monkeypatch):
    from fastfusion.io import join

    monkeypatch.setattr(join, "_HASHES_AT_ONCE", 300)
    monkeypatch.setattr(join, "_KEPT_IN_MEMORY", 100)
    if hashes_collide:
        hashes = join._hashes
        monkeypatch.setattr(join, "_hashes", lambda ids: hashes(ids) << np.uint64(61))
    ids = [pattern.format(k) for k in np.random.default_rng(2).permutation(2000)]
    scores = np.full((2000, 2), 0.5)
    assert len(read(save(with_ids(ids, scores)))[1]) == 2000
    ids[1900] = ids[3]
    with pytest.raises(ValueError, match=r"row 1901 .* repeated from row 4\b"):
        read(save(with_ids(ids, scores)))


@pytest.mark.parametrize("ids", [[1, 2, 3, 4, 4, 5], [-2, -1, 0, 1, -1, 2], [5, 6, 7, 1, 2, 6]])
def test_a_repeat_among_stored_integers_is_found_in_any_order(ids, tmp_path, read, monkeypatch):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    monkeypatch.setattr("fastfusion.io.join._HASHES_AT_ONCE", 3)
    pq.write_table(pa.table({"id": ids, "p": [0.5] * 6}), tmp_path / "member.parquet")
    with pytest.raises(ValueError, match="is repeated"):
        read([tmp_path / "member.parquet"])


def test_rising_ids_that_repeat_just_at_the_edge_of_a_batch(save, read):
    with pytest.raises(ValueError, match="'10' is repeated"):
        read(save("id,p\n9,0.5\n10,0.5\n10,0.5\n11,0.5\n"), batch_size=2)


def test_under_omit_a_missing_id_is_an_absent_member(save, read):
    with pytest.warns(UserWarning, match="lacks 1 of the 4 ids"):
        _, batch = read(save(THREE, "id,p\nw,0.4\nz,0.3\nx,0.1\n"), nan_policy="omit")
    assert batch.ids.to_pylist() == list("xyzw")
    np.testing.assert_array_equal(batch.profiles[:, :, 1], [[0.1, 0.1], [0.2, NAN], [0.3, 0.3], [NAN, 0.4]])
    with pytest.raises(ValueError, match="'w' is repeated"):
        read(save(THREE, THREE + "w,0.4\nw,0.4\n"), nan_policy="omit")
    with pytest.raises(ValueError, match="share no id"):
        read(save(THREE, "id,p\nw,0.4\n"), nan_policy="omit")


@pytest.mark.parametrize("batch_size", [1, 2, 100])
@pytest.mark.parametrize(
    ("header", "row", "empty"), [("a,b\n", "0.5,0.5\n", ",\n"), ("", "0.5,0.5\n", ",\n"), ("p\n", "0.5\n", "\n")]
)
def test_under_omit_a_row_of_empty_cells_keeps_its_place(header, row, empty, batch_size, save, read, either_parser):
    files = save(header + empty + row + empty + row + empty * 2, header + row * 5 + empty)
    _, batch = read(files, nan_policy="omit", batch_size=batch_size)
    np.testing.assert_array_equal(batch.profiles[:, :, 0].T, [[NAN, 0.5, NAN, 0.5, NAN], [0.5] * 5])


def test_a_file_without_ids_follows_the_others_only_if_they_agree(save, read):
    ordered, shuffled, bare = save(THREE, "id,p\nz,0.3\ny,0.2\nx,0.1\n", "0.1\n0.2\n0.3\n")
    reader, batch = read([bare, ordered])
    assert batch.ids.to_pylist() == list("xyz") and "no id column in 'c.csv'" in reader.notes[-1]
    with pytest.raises(ValueError, match="not in one order"):
        read([ordered, shuffled, bare])


PETS = "id,p_cat,p_dog,p_bird\nx,0.5,0.25,0.25\ny,0.25,0.5,0.25\nz,0.25,0.25,0.5\nw,0.5,0.25,0.25\n"


@pytest.mark.parametrize(
    "truth",
    [
        "id,label\nx,cat\ny,dog\nz,bird\nw,cat\n",
        "id,species\nz,Bird\nunused,dog\nw,cat\nx,cat\ny,dog\n",
        "photo;age;target\nw;3;0\nz;4;2\ny;5;1\nx;3;0\n",
        "id,bird,cat,dog\nx,0,1,0\ny,0,0,1\nz,1,0,0\nw,0,1,0\n",
        "species\np_cat\np_dog\np_bird\np_cat\n",
        "cat\ndog\nbird\ncat\n",
        "0\n1\n2\n0\n",
        "0\n0\n1\n2\n0\n",
        "0.0\n1.0\n2.0\n0.0\n",
        ",0\n0,0\n1,1\n2,2\n3,0\n",
    ],
)
def test_a_file_of_labels_in_its_usual_forms(truth, save, read):
    member, labels = save(PETS, truth)
    assert read(member, truth=labels)[1].labels.tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize(
    "labels", [[0, 1, 2, 0], [0.0, 1.0, 2.0, 0.0], [1, 2, 3, 1], [2, 5, 10, 2], list("abca"), np.eye(3)[[0, 1, 2, 0]]]
)
def test_unnamed_columns_are_the_sorted_labels(labels, read):
    np.save("all.npy", np.full((4, 2, 3), 1 / 3))
    np.save("y.npy", labels)
    assert read("all.npy", truth=Path("y.npy"))[1].labels.tolist() == [0, 1, 2, 0]


def test_labels_sorted_by_class_are_all_found(save, read, small_blocks):
    reader, batch = read(save("y,p\n" + "yes,0.75\n" * 900 + "no,0.25\n" * 900), truth="y")
    assert (reader.classes, batch.labels.tolist()) == (["no", "yes"], [1] * 900 + [0] * 900)
    reader, batch = read(save("y,p_cat\ncat,0.75\ndog,0.25\n"), truth="y")
    assert (reader.classes, batch.labels.tolist()) == (["dog", "cat"], [1, 0])


@pytest.mark.parametrize(
    ("members", "truth", "message"),
    [
        (
            ["y,a,b\n0,0.5,0.5\n1,0.5,0.5\n", "y,a,b\n1,0.5,0.5\n0,0.5,0.5\n"],
            "y",
            r"b\.csv, row 1 .* another true label",
        ),
        (["id,y,p\nu,0,0.5\nv,1,0.5\n", "id,y,p\nv,0,0.5\nu,0,0.5\n"], "y", r"b\.csv, row 1 .* another true label"),
        (["y,a,b\na,0.5,0.5\nc,0.5,0.5\n"], "y", "row 2 .*'c' is none of the classes"),
        (["y,1,10,2\n0,0.5,0.25,0.25\n1,0.5,0.25,0.25\n"], "y", "'0' is none of the classes"),
        (["y,a,b\na,0.5,0.5\n,0.5,0.5\n"], "y", "row 2 .*no true label"),
        (["y,a,b\n0,0.5,0.5\n", "y,b,a\n0,0.5,0.5\n"], "y", "order their columns differently"),
        ([PETS], "lable", "neither a file nor a column"),
        ([PETS, "id,label\nx,cat\n"], "b.csv", r"'y' .* missing from b\.csv"),
        ([PETS, "label\ncat\n"], "b.csv", r"b\.csv ends after 1 rows"),
        ([PETS, "a,b,c\n0,1,1\n0,0,0\n1,0,0\n1,0,0\n"], "b.csv", "several classes, or none"),
        ([PETS, "id,u,v\nx,cat,dog\ny,cat,dog\n"], "b.csv", r"--truth b\.csv:COLUMN"),
    ],
)
def test_labels_that_do_not_fit_are_refused(members, truth, message, save, read):
    with pytest.raises(ValueError, match=message):
        read([name for name in save(*members) if name != truth], truth=truth)


def test_a_column_of_another_file_can_be_named(save, read):
    member, _ = save(PETS, "id,u,v\nx,cat,dog\ny,cat,dog\nz,cat,bird\nw,cat,dog\n")
    assert read(member, truth="b.csv:v")[1].labels.tolist() == [1, 1, 2, 1]


def test_logits_become_probabilities_and_keep_their_gaps(save, read):
    text = f"label,a,b\n1,0.5,{0.5 + np.log(3)}\n0,-inf,2.5\n1,,0.5\n"
    _, batch = read(save(text), logits=True, nan_policy="omit")
    np.testing.assert_allclose(batch.profiles[:, 0], [[0.25, 0.75], [0, 1], [NAN, NAN]], rtol=1e-12)
    np.testing.assert_allclose(read(save(f"m\n{np.log(3)}\n"), logits=True)[1].profiles, [[[0.25, 0.75]]], rtol=1e-12)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_read_once(save, small_blocks):
    scores = np.random.default_rng(3).dirichlet(np.ones(2), 900)
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_text, args=(with_ids(range(900), scores),), daemon=True).start()
    with Reader(["pipe", *save(with_ids(range(899, -1, -1), scores[::-1]))]) as reader:
        np.testing.assert_array_equal(reader.read().profiles, np.stack([scores, scores], axis=1))
        with pytest.raises(ValueError, match="only once"):
            reader.read()


def test_a_reader_starts_again_and_leaves_no_thread_behind(save, small_blocks):
    files = save(*["0.5,0.5\n" * 5000] * 2)
    before = threading.active_count()
    with Reader(files, batch_size=100, threads=2) as reader:
        assert len(next(iter(reader))) == 100
        assert [len(batch) for batch in reader] == [100] * 50
        next(iter(reader))
    assert threading.active_count() == before


def test_members_are_named_by_as_much_of_their_path_as_differs(read):
    for folder in ("svm", "knn"):
        os.mkdir(folder)
        np.save(f"{folder}/test.npy", [[0.5, 0.5]])
    assert read(["svm/test.npy", "knn/test.npy"])[0].members == ["svm/test", "knn/test"]


@pytest.mark.parametrize(
    "truth",
    [
        "id,label,\nx,cat,\ny,dog,\nz,cat,\n",
        "id,label\nx,cat,\ny,dog,\nz,cat,\n",
        "id,species,,\nx,cat,,\ny,dog,,\nz,cat,,\n",
        "x,cat,\ny,dog,\nz,cat,\n",
        "label,\ncat,\ndog,\ncat,\n",
        "My notes\n\nlabel\ncat\ndog\ncat\n",
        "My notes\n\nspecies\ncat\ndog\ncat\n",
        "My notes\n\ncat\ndog\ncat\n",
        "# Exported on Monday\nspecies\ncat\ndog\ncat\n",
        "```csv\nspecies\ncat\ndog\ncat\n```\n",
        "species\ncat\n\ndog\ncat\n",
    ],
)
def test_labels_in_words_may_have_a_title_or_trailing_separators(truth, save, read):
    member, labels = save("id,cat,dog\nx,0.75,0.25\ny,0.25,0.75\nz,0.5,0.5\n", truth)
    assert read(member, truth=labels)[1].labels.tolist() == [0, 1, 0]


def test_a_name_in_which_r_has_put_dots_is_the_same_class(save, read):
    reader, batch = read(save("red fox,sea-lion,cat\n0.5,0.3,0.2\n", "cat,sea.lion,red.fox\n0.1,0.2,0.7\n"))
    assert reader.classes == ["red fox", "sea-lion", "cat"]
    assert batch.profiles.tolist() == [[[0.5, 0.3, 0.2], [0.7, 0.2, 0.1]]]
    for ours, theirs in (("A+", "A-"), ("-a", ".a")):
        with pytest.raises(ImplausibleInput, match="No file has all the classes"):
            read(save(f"x,{ours}\n0.5,0.5\n", f"x,{theirs}\n0.5,0.5\n"))


@pytest.mark.parametrize("header", ["True,False", "yes,no", ".pred_Yes,.pred_No", "pos,neg"])
def test_the_label_1_means_yes_wherever_that_column_stands(header, save, read):
    files = save(f"{header},y\n0.75,0.25,1\n0.25,0.75,0\n0.5,0.5,0\n")
    assert read(files, truth="y")[1].labels.tolist() == [0, 1, 1]


@pytest.mark.filterwarnings("error")
def test_a_single_score_named_after_class_0_is_refused(save, read):
    lone, both, exact, model = save("prob_0\n0.75\n", "p0,p1\n0.75,0.25\n", "p0\n0.75\n", "model_0\n0.75\n")
    for files in ([lone], [both, lone]):
        with pytest.raises(ImplausibleInput, match=r"'prob_0' may be that of class 0.*--positive 1"):
            read(files)
    assert read([both, exact])[1].profiles.tolist() == [[[0.75, 0.25]] * 2]
    assert read(model)[1].profiles.tolist() == read(lone, scores="prob_0")[1].profiles.tolist() == [[[0.25, 0.75]]]


def by_row(header, rows, order):
    return header + "\n" + "".join(rows[k] + "\n" for k in order)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("timestamp,p", ["10:00,0.9", "10:05,0.2", "10:10,0.7", "10:15,0.4"]),
        ("user,p", ["7,0.9", "8,0.2", "7,0.7", "8,0.8"]),
        ("label,p", ["1,0.9", "0,0.2", "0,0.7", "1,0.4"]),
        ("a,b,c,species", ["0.8,0.1,0.1,a", "0.1,0.8,0.1,b", "0.1,0.8,0.1,c", "0.1,0.1,0.8,c"]),
    ],
)
def test_a_column_that_is_not_fused_shows_rows_out_of_step(header, rows, save, read):
    first, same, other = save(*(by_row(header, rows, order) for order in ([0, 1, 2, 3], [0, 1, 2, 3], [1, 0, 3, 2])))
    read([first, same])
    with pytest.raises(ImplausibleInput, match=r"c\.csv, row 1 .*differs from a\.csv.*--id"):
        read([first, same, other])
    assert len(read([first, other], sanity_check=False)[1]) == 4


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "texts",
    [
        ("label,p\n1,0.9\n0,0.2\n1,0.3\n0,0.1\n", "label,p\n0,0.4\n1,0.6\n1,0.7\n0,0.1\n"),
        (
            "a,b,c,class\n0.8,0.1,0.1,a\n0.1,0.8,0.1,b\n0.4,0.4,0.2,b\n",
            "a,b,c,class\n0.1,0.8,0.1,b\n0.8,0.1,0.1,a\n0.8,0.1,0.1,a\n",
        ),
        ("fold,p\n2,0.9\n3,0.2\n2,0.1\n", "fold,p\n3,0.9\n2,0.2\n3,0.1\n"),
        ("model,p\nsvm,0.9\nsvm,0.2\n", "model,p\nknn,0.8\nknn,0.3\n"),
    ],
)
def test_columns_about_the_model_may_differ_between_files(texts, save, read):
    read(save(*texts))


def test_labels_whose_ids_cannot_be_used_are_noted(save, read):
    member, labels = save("cat,dog\n0.75,0.25\n0.25,0.75\n", "id,label\nx,cat\ny,dog\n")
    assert "matched by position" in read(member, truth=labels)[0].notes[0]
