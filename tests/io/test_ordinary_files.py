"""Workbooks, JSON, volumes and folders, and refusals that name the true cause."""

import json
import os
import queue
import threading

import numpy as np
import pytest
from file_makers import json_lines, npz, parquet, saved, write, write_all

from fastfusion.errors import ImplausibleInput
from fastfusion.io import Reader

SCORES = [[0.9, 0.1], [0.2, 0.8]]
RECORDS = [{"id": k + 1, "cat": cat, "dog": dog} for k, (cat, dog) in enumerate(SCORES)]
RANKED = [
    [{"label": "cat", "score": 0.9}, {"label": "dog", "score": 0.1}],
    [{"label": "dog", "score": 0.8}, {"label": "cat", "score": 0.2}],
]


def lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


def workbook(**sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return saved(book.save)


def test_a_workbook_is_searched_for_its_table(read):
    table = [["Team 4"], [], ["image", "cat", "dog"], [7, *SCORES[0]], ["é.jpg", *SCORES[1]]]
    one, two = write_all(workbook(notes=[["see the next sheet"]], scores=table), workbook(test=table, train=table))
    reader, batch = read(one)
    assert (reader.classes, batch.ids.to_pylist()) == (["cat", "dog"], ["7", "é.jpg"])
    assert batch.profiles[:, 0].tolist() == SCORES
    with pytest.raises(ValueError, match=r"2 sheets .*'test', 'train'"):
        read(two)


JSON = {
    "an array": json.dumps(RECORDS),
    "an indented array": json.dumps(RECORDS, indent=2).encode("utf-16"),
    "a pipeline's lines": lines(RANKED),
    "the same, from an old Mac": lines(RANKED).replace("\n", "\r"),
    "a pipeline's lines, one call each": lines([sample] for sample in RANKED),
    "a pipeline's whole result": json.dumps(RANKED, indent=1),
    "a pipeline's output in a field": json_lines(id=[1, 2], output=RANKED),
    "zero-shot": json_lines(
        sequence=["u", "v"], labels=[["cat", "dog"], ["dog", "cat"]], scores=[[0.9, 0.1], [0.8, 0.2]]
    ),
}


@pytest.mark.parametrize("form", JSON)
def test_a_form_of_json(form, read):
    reader, batch = read(write_all(JSON[form]))
    assert (reader.classes, batch.profiles[:, 0].tolist()) == (["cat", "dog"], SCORES)


def test_a_pipelines_one_sample_and_its_top_labels(read):
    one, top = write_all(json.dumps(RANKED[0]), json.dumps([sample[0] for sample in RANKED]))
    assert read(one)[1].profiles.tolist() == [[SCORES[0]]]
    np.testing.assert_allclose(read(top, confidence=True)[1].profiles[:, 0], SCORES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lines(RECORDS) + "\nDone.\n", r"row 3 \(line 4\) is no whole JSON object: 'Done.'"),
        (json.dumps(RECORDS, indent=1).replace("0.2", "0,2"), "not valid JSON: .* line 9"),
        (lines(RECORDS).replace("0.9", "Infinity"), "row 1, column 'cat': the score is inf"),
        (lines(RANKED).replace('"cat", "score": 0.2', '"fox", "score": 0.2'), "row 2 has other labels .*top_k=None"),
        ("id,cat,dog,bird\n1,0.5,0.25,\n2,0.25,0.5,\n", "column 'bird' is empty"),
        ("```json\n" + lines(RECORDS) + "```\n", "not valid JSON: .* line 1"),
        ("id,target\n1,\n2,\n", "'target'.* (empty|missing)"),
        ("name,p\nann,0.75\nbob,0.5\ncy,0.25\nTotal,7.5\n", "'Total,7.5' is no sample"),
        (npz(id=np.array(["x", "y"], object), p=[0.1, 0.9]), "'id' holds objects"),
        (npz(p=np.full((3, 4, 5, 6), 1 / 3)), "--class-axis"),
    ],
    ids=range(10),
)
def test_a_refusal_names_the_true_cause(content, message, read):
    with pytest.raises(ValueError, match=message):
        read(write_all(content))


@pytest.mark.parametrize(
    ("content", "scores"),
    [
        ('note\tid\tp\n"first\nsecond"\t1\t0.75\nplain\t2\t0.25\n', [0.75, 0.25]),
        ("customer\tday\tp\nann\tMon\t0.75\nbob\tMon\t0.125\ncy\tMon\t0.5\nTotal\t\t1.375\n", [0.75, 0.125, 0.5]),
    ],
    ids=["a quoted line break", "a total below names"],
)
def test_tab_separated_text(content, scores, read):
    assert read(write_all(content))[1].profiles[:, 0, 1].tolist() == scores


@pytest.mark.parametrize("features", ["age,claims", "age,claims,children"])
def test_features_of_0_and_1_do_not_pass_for_small_percentages(features, read):
    rows = [("21,1,0", "8.5,91.5"), ("42,0,1", "75.0,25.0"), ("42,0,1", "60.5,39.5"), ("35,1,0", "100.0,0.0")]
    body = "".join(f"{','.join(row.split(',')[: features.count(',') + 1])},{scores}\n" for row, scores in rows)
    assert read(write_all(f"{features},low,high\n{body}"), percent=True)[0].classes == ["low", "high"]


def test_a_folder_without_ids_must_be_of_parts_and_of_the_same_partitions(read):
    part = parquet(p=[0.25, 0.75])
    members = write("members", {f"model{k}.parquet": part for k in (1, 2)})
    with pytest.raises(ImplausibleInput, match="may be members"):
        read(members)
    days = [write(name, {f"day={day}": {"part-0.parquet": part} for day in name}) for name in ("01", "12")]
    assert len(read([days[0], days[0]])[1]) == 4
    with pytest.raises(ImplausibleInput, match="Only one of 01 and 12 has day=0"):
        read(days)


def test_an_index_that_only_the_labels_have_is_refused_until_a_flag_settles_it(read):
    member, labels = write_all(",p\n0,0.75\n1,0.25\n2,0.125\n", ",y\n2,0\n0,1\n1,0\n")
    with pytest.raises(ImplausibleInput, match=r"--id '#1'.*--ignore '#1'"):
        read([member, member], truth=labels)
    assert read([member, member], truth=labels, id="#1")[1].labels.tolist() == [1, 0, 0]
    assert read([member, member], truth=labels, ignore="#1")[1].labels.tolist() == [0, 1, 0]


def test_votes_that_share_no_label_are_refused(read):
    with pytest.raises(ImplausibleInput, match="b shares no label with a"):
        read(write_all("id,label\n1,cat\n2,dog\n", "id,label\n1,0\n2,1\n"), votes=True)


@pytest.mark.parametrize(("axis", "extension"), [(0, "npz"), (1, "npy"), (-1, "npy")])
def test_volumes_are_written_back_in_their_shape(axis, extension, command, small_blocks):
    mask = np.random.default_rng(0).integers(3, size=(4, 9, 11))
    noise = np.random.default_rng(1).dirichlet(np.ones(3), (2, *mask.shape))
    volumes = [np.moveaxis(0.6 * np.eye(3)[mask] + 0.4 * member, -1, axis).astype(np.float32) for member in noise]
    np.savez("a.npz", probabilities=volumes[0])
    np.save("b.npy", volumes[1])
    np.save("mask.npy", mask)
    words = ["fuse", "a.npz", "b.npy", "--rule", "mean", "--class-axis", axis, "--truth", "mask.npy"]
    assert ": 0 of 396 samples" in command(*words, "-o", f"out.{extension}").err
    fused = np.load("out.npy") if extension == "npy" else np.load("out.npz")["probabilities"]
    np.testing.assert_allclose(fused, (volumes[0] + volumes[1]) / 2, rtol=1e-6)
    np.save("mask.npy", mask.T)
    assert "shapes differ" in command(*words).err


@pytest.mark.skipif(os.name != "posix", reason="needs pipes that can be polled")
@pytest.mark.parametrize(
    "arrivals",
    [
        ["id,cat,dog\n", "1,0.9,0.1\n2,0.", "2,0.8\n"],
        ["", *lines(RECORDS).splitlines(keepends=True)],
        ["", *lines(RANKED).splitlines(keepends=True)],
    ],
    ids=["csv", "json", "pipeline"],
)
def test_a_reader_passes_on_each_row_of_a_pipe_before_the_next_comes(arrivals):
    source, sink = os.pipe()
    batches = queue.Queue()

    def consume():
        with Reader(f"/dev/fd/{source}") as reader:
            for batch in reader:
                batches.put(batch.profiles.tolist())

    thread = threading.Thread(target=consume)
    with open(source), open(sink, "wb", buffering=0) as pipe:
        thread.start()
        pipe.write(arrivals[0].encode())
        for arrival, scores in zip(arrivals[1:], SCORES, strict=True):
            pipe.write(arrival.encode())
            assert batches.get(timeout=60) == [[scores]]
    thread.join()
    assert batches.empty()
