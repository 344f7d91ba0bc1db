"""Output keeps every bit, and appears whole or not at all."""

import csv
import gzip
import os
import stat
from pathlib import Path

import numpy as np
import pytest

from fastfusion.io import Writer

pytest.importorskip("pyarrow")
EXTENSIONS = ["csv", "tsv", "csv.gz", "TSV.GZ", "parquet", "npy"]


@pytest.fixture(params=["nameless draft", "hidden draft"])
def either_draft(request, monkeypatch):
    if request.param == "hidden draft":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("extension", EXTENSIONS)
def test_every_bit_comes_back(extension, dtype, threads, read):
    scores = np.random.default_rng(0).random((900, 3)).astype(dtype) ** 9
    scores[5] = [np.finfo(dtype).smallest_subnormal, 1 - np.finfo(dtype).epsneg, 0]
    buffer = np.empty((100, 3), dtype)
    with Writer(f"out.{extension}", "abc", threads=threads) as writer:
        for part in np.split(scores, 9):
            buffer[:] = part
            writer.write(buffer)
    np.testing.assert_array_equal(read(f"out.{extension}")[1].profiles[:, 0].astype(dtype), scores)


@pytest.mark.parametrize(("name", "delimiter"), [("out.csv", ","), ("out.tsv", "\t"), ("out.csv.gz", ",")])
def test_text_is_quoted_properly_and_verbatim_never_changed(name, delimiter):
    ids = ["007", "a,b", 'say "hi"', "two\nlines", "tab\there", "=1+1", "猫"]
    with Writer(name, ["a,b", 'c"d'], id_column="my\tid", predicted=True, verbatim=True) as writer:
        for one in ids:
            writer.write([[0.5, 0.25]], [one], ["a,b"])
    with (gzip.open if name.endswith("gz") else open)(name, "rt", encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file, delimiter=delimiter))
    assert rows == [["my\tid", "a,b", 'c"d', "predicted"], *([one, "0.5", "0.25", "a,b"] for one in ids)]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_no_rows_still_make_a_valid_file(extension, read):
    Writer(f"out.{extension}", ["cat", "dog"], id_column="id").close()
    assert read(f"out.{extension}")[1].profiles.shape == (0, 1, 2)


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_a_failure_leaves_the_earlier_file_and_nothing_else(extension, either_draft):
    earlier = Path(f"out.{extension}")
    earlier.write_text("earlier")
    with pytest.raises(KeyboardInterrupt), Writer(earlier, "ab") as writer:
        writer.write(np.zeros((600_000 if extension == "parquet" else 10, 2)))
        assert earlier.read_text() == "earlier"
        raise KeyboardInterrupt
    assert (os.listdir(), earlier.read_text()) == ([earlier.name], "earlier")


def test_a_bad_batch_that_is_caught_does_not_publish_the_rest():
    with Writer("out.csv", "ab") as writer:
        writer.write(np.zeros((2, 2), np.float32))
        with pytest.raises(TypeError, match="would round"):
            writer.write(np.zeros((2, 2)))
    assert os.listdir() == []


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_replacing_a_file_keeps_its_permissions_and_its_links(either_draft):
    Path("real.csv").write_text("earlier")
    os.chmod("real.csv", 0o600)
    os.symlink("real.csv", "link.csv")
    with Writer("link.csv", ["p"]) as writer:
        writer.write([0.5])
    assert (Path("real.csv").read_text(), sorted(os.listdir())) == ("p\n0.5\n", ["link.csv", "real.csv"])
    assert os.path.islink("link.csv") and stat.S_IMODE(os.stat("real.csv").st_mode) == 0o600


@pytest.mark.parametrize(
    ("path", "options", "arguments", "message"),
    [
        ("out.xlsx", {}, (), "must end in"),
        ("out.npy.gz", {}, (), "must end in"),
        ("nowhere/out.csv", {}, (), "no folder nowhere"),
        ("out.npy", {"predicted": True}, (), "only scores"),
        ("out.csv", {"id_column": "a"}, (), "distinct names"),
        ("out.csv", {}, ([[1, 2, 3]],), r"shape \(n, 2\)"),
        ("out.csv", {"id_column": "id"}, ([[1, 2]],), "Pass ids"),
        ("out.csv", {"id_column": "id"}, ([[1, 2]], ["x", "y"]), "2 values in ids for 1 rows"),
    ],
)
def test_misuse_is_named(path, options, arguments, message):
    with pytest.raises(ValueError, match=message):
        Writer(path, "ab", **options).write(*arguments)
    assert os.listdir() == []
