"""Keys, ids and text come out as they went in."""

import csv
import datetime
import json
from decimal import Decimal
from pathlib import Path

import pytest
from file_makers import pa, parquet, pq, text, write_all

from fastfusion.io import Writer

MEAN = ("--rule", "mean")
PAIRS = "user,item,p\nu1,x,0.75\nu1,y,0.25\nu2,x,0.5\n", "item,user,p\nx,u2,1\ny,u1,0.5\nx,u1,0.25\n"


@pytest.mark.parametrize("flags", [(), ("--id", "user", "--id", "item")])
def test_a_key_of_several_columns_matches_the_rows_and_is_kept(flags, command):
    outcome = command("fuse", *write_all(*PAIRS), *MEAN, *flags)
    assert outcome.out == "user,item,p\nu1,x,0.5\nu1,y,0.375\nu2,x,0.75\n"


def test_a_key_of_several_columns_finds_its_labels_and_its_repeats(read):
    member, labels, repeated = write_all(PAIRS[0], "item,user,y\nx,u2,1\nx,u1,1\ny,u1,0\n", PAIRS[0] + "u1,y,0.5\n")
    reader, batch = read(member, truth=labels)
    assert (reader.id_column, batch.labels.tolist()) == (["user", "item"], [1, 0, 1])
    with pytest.raises(ValueError, match=r"row 4 .*'u1 \| y' is repeated from row 2"):
        read(repeated, id=["user", "item"])


def test_files_need_the_same_parts_of_a_key(read):
    with pytest.raises(ValueError, match="a by 'user', 'item' and b by 'user'"):
        read(write_all(PAIRS[0], "user,p\nu1,0.5\nu2,0.5\n"), id=["user", "item"])


def test_of_two_columns_that_could_be_the_id_neither_is_dropped(command):
    table = "p,date,customer\n0.75,2024-03-01,ann\n0.125,2024-03-14,bob\n0.5,2024-04-02,cy\n"
    assert command("fuse", *write_all(table, table), *MEAN).rows[:2] == [
        ["date", "customer", "p"],
        ["2024-03-01", "ann", "0.75"],
    ]
    remarks = [f"name,why,p\nann,{one},0.5\nbob,{other},0.25\n" for one, other in ("st", "uv")]
    assert command("fuse", *write_all(*remarks), *MEAN).rows[0] == ["name", "p"]


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([" x ", "y"]),
        pa.array([datetime.datetime(2024, 1, 1), datetime.datetime(2024, 1, 2)], pa.timestamp("ms", "Asia/Tokyo")),
        pa.array([datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)]),
        pa.array([7, 9], pa.uint8()),
        pa.array([7.0, 9.0]),
        pa.array([Decimal(7), Decimal(9)]),
        pa.array([b"\xff\x00", b"\xfe"]),
    ],
    ids=lambda ids: str(ids.type),
)
@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_ids_keep_their_bytes_and_their_type_in_parquet(ids, order, command):
    scores = pa.array([0.25, 0.75])
    files = write_all(parquet(id=ids, p=scores), parquet(id=ids.take(order), p=scores.take(order)))
    assert command("fuse", *files, *MEAN, "-o", "out.parquet").status == 0
    assert pq.read_table("out.parquet").equals(pa.table({"id": ids, "p": scores}))


def test_spaces_belong_to_an_id_unless_the_whole_file_is_padded(read, either_parser):
    for content, ids in (('id,p\n" x ",0.25\ny ,0.5\n', [" x ", "y "]), ("id , p\nx , 0.25\ny , 0.5\n", ["x", "y"])):
        assert read(write_all(content))[1].ids.to_pylist() == ids


@pytest.mark.parametrize("name", ["out.csv", "out.tsv"])
def test_text_stays_text_in_a_spreadsheet_and_is_read_back(name, read, either_parser):
    ids = ["=1+1", "+A1", "-A1", "@SUM(1)", "\t=1", "\r=1", "'=x", "-7", "+1.5e3", "'-7", "it's", "'tis"]
    writer = Writer(name, ["=a", "@b"], id_column="id", predicted=True)
    writer.write([[0.75, 0.25]] * len(ids), ids, ["=a"] * len(ids))
    with pytest.warns(UserWarning, match=r"21 cell.*--verbatim"):
        writer.close()
    with open(name, newline="") as file:
        cells = [cell for row in csv.reader(file, delimiter="," if "csv" in name else "\t") for cell in row]
    assert [cell for cell in cells if cell[0] in "=+-@\t\r"] == ["-7", "+1.5e3"]
    reader, batch = read(name, truth="predicted")
    assert (reader.classes, batch.ids.to_pylist(), set(batch.labels)) == (["=a", "@b"], ids, {0})


def test_the_formats_of_the_standard_output(command):
    files = write_all(*[text("id,cat,dog", [["=x", 0.25, 0.75]])] * 2)
    assert command("fuse", *files, *MEAN, "--format", "tsv", "--verbatim").out == "id\tcat\tdog\n=x\t0.25\t0.75\n"
    lines = command("fuse", *files, *MEAN, "--format", "jsonl", "--predict").out
    assert json.loads(lines) == {"id": "=x", "cat": 0.25, "dog": 0.75, "predicted": "dog"}
    assert command("fuse", *files, *MEAN, "--predict", "-o", "out.jsonl").status == 0
    assert Path("out.jsonl").read_text() == lines
    assert "--format" in command("fuse", *files, *MEAN, "--format", "tsv", "-o", "out.csv").err
