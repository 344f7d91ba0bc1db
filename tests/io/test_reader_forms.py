"""The same scores, saved in the ways that people and their tools save them."""

import bz2
import gzip
import lzma
import zipfile
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("either_parser")
SCORES = [[0.701, 0.199, 0.1], [0.000035, 0.5, 0.499965], [0.25, 0.25, 0.5], [0.1, 0.8, 0.1], [0.6, 0.0, 0.4]]
ROWS = ["0.701,0.199,0.1", "0.000035,0.5,0.499965", "0.25,0.25,0.5", "0.1,0.8,0.1", "0.6,0.0,0.4"]
IDS = ["007", "1234567890123456789", "8", "x-1", "café"]
HEADER = "cat,dog,bird"


def table(header=HEADER, before=None, after=None, rows=ROWS):
    lines = [",".join(filter(None, [before and before[k], row, after and after[k]])) for k, row in enumerate(rows)]
    return "\n".join([header, *lines] if header else lines) + "\n"


def quoted(text):
    return "".join(",".join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in text.splitlines())


CLEAN = table("id," + HEADER, IDS)
LINES = CLEAN.splitlines(keepends=True)
SAME_AS_CLEAN = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr cr lf": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN[:-1],
    "bom": CLEAN.encode("utf-8-sig"),
    "bom and quotes": quoted(CLEAN).encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "utf-16 big-endian": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzipped utf-16": gzip.compress(CLEAN.encode("utf-16")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "aligned with spaces": "".join("".join(f"{cell:>21}" for cell in x.strip().split(",")) + "\n" for x in LINES),
    "semicolons": CLEAN.replace(",", ";"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "spaces and decimal commas": CLEAN.replace(",", " ").replace(".", ","),
    "quoted decimal commas": quoted(CLEAN).replace(".", ","),
    "all quoted": quoted(CLEAN),
    "space after commas": CLEAN.replace(",", ", "),
    "space before quotes": quoted(CLEAN).replace(",", ", "),
    "spaces around cells": CLEAN.replace(",", " , "),
    "exponent": CLEAN.replace("0.000035", "3.5E-5"),
    "exponent and decimal comma": CLEAN.replace("0.000035", "3.5E-05").replace(",", ";").replace(".", ","),
    "percent signs": table(
        "id," + HEADER,
        IDS,
        rows=["70.1%,19.9%,10%", "0.0035%,50%,49.9965%", "25%,25%,50%", "10%,80%,10%", "60%,0%,40%"],
    ),
    "one spaced percent sign": CLEAN.replace("0.701", "70.1\N{NO-BREAK SPACE}%"),
    "full-width digits": CLEAN.replace("0.701", "０.７０１"),
    "title and blank row": "Predictions of model 3\n\n" + CLEAN,
    "padded title": "Predictions,,,\n,,,\n" + CLEAN,
    "export details": "Exported,2024-03-01\nRows,5\nThreshold,0.5\n\n" + CLEAN,
    "comments": "# made by a script\n" + "".join(LINES[:3]) + "# second half\n" + "".join(LINES[3:]),
    "header as a comment": "# " + CLEAN,
    "group names above": ",model,model,model\n" + CLEAN,
    "separator declared": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": "\n" + "".join(LINES[:2]) + "\n   \n,,,\n" + "".join(LINES[2:]) + "\n,,,\n,,,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": LINES[0] + "".join(LINES[1:]).replace("\n", ",\n"),
    "total row": CLEAN + "Total,1.651035,1.749,1.599965\n",
    "code fence": "```csv\n" + CLEAN + "```\n",
    "pandas index": table(",id," + HEADER, [f"{k},{x}" for k, x in enumerate(IDS)]),
    "pandas index saved twice": table(",Unnamed: 0,id," + HEADER, [f"{k},{k},{x}" for k, x in enumerate(IDS)]),
    "ids as the unnamed index": table("," + HEADER, IDS),
    "r row names": table(HEADER, IDS).replace(",", " "),
    "id last": table(HEADER + ",id", after=IDS),
    "label last": table("id," + HEADER + ",species", IDS, ["cat", "dog", "bird", "dog", "cat"]),
    "numeric label last": table("id," + HEADER + ",species", IDS, list("01210")),
    "label of 0 and 1 last": table("id," + HEADER + ",species", IDS, list("01110")),
    "label of only 0": table("id," + HEADER + ",label", IDS, list("00000")),
    "label as floats": table("id," + HEADER + ",species", IDS, ["0.0", "1.0", "1.0", "1.0", "0.0"]),
    "two labels": table(
        "id,a," + HEADER + ",b", [f"{x},{y}" for x, y in zip(IDS, "01100", strict=True)], list("01110")
    ),
    "confidence": table("id," + HEADER + ",top", IDS, ["0.701", "0.5", "0.5", "0.8", "0.6"]),
    "weights and folds": table(
        "id," + HEADER + ",sample_weight,fold", IDS, ["1.5,0", "0.5,1", "1.0,0", "2.5,1", "1,0"]
    ),
    "remarks": table("id," + HEADER + ",remark", IDS, ['"two\nlines"', '"a, b"', " ", '5" disk', "ok"]),
}


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_a_form_reads_as_the_clean_file_alone_and_beside_it(form, save, read):
    odd, clean = save(SAME_AS_CLEAN[form], CLEAN)
    for files in ([odd], [odd, clean], [clean, odd]):
        reader, batch = read(files)
        assert reader.classes == ["cat", "dog", "bird"]
        assert batch.ids.to_pylist() == IDS
        assert batch.profiles.tolist() == [[row] * len(files) for row in SCORES]


COUNT_FROM_0, COUNT_FROM_1 = list("01234"), list("12345")
WITHOUT_IDS = {
    "no header": (table(None), "012"),
    "no header, spaces": (table(None).replace(",", " "), "012"),
    "no header, decimal commas": (table(None).replace(",", ";").replace(".", ","), "012"),
    "no header, a title": ("Model three\n\n" + table(None), "012"),
    "no header, spaces, a title": ("Model number three\n\n" + table(None).replace(",", " "), "012"),
    "no header, spaces, word first": (table(None, list("aaaba")).replace(",", " "), "012"),
    "no header, label first": (table(None, list("01210")), "012"),
    "no header, label of 0 and 1 first": (table(None, list("10110")), "012"),
    "no header, label of 0 and 1 last": (table(None, after=list("10110")), "012"),
    "no header, word last": (table(None, after=["cat", "dog", "bird", "dog", "cat"]), "012"),
    "no header, word first": (table(None, ["cat", "dog", "bird", "dog", "cat"]), "012"),
    "numeric header": (table("0,1,2"), "012"),
    "numeric header, quoted": (table('"0","1","2"'), "012"),
    "numeric header, sorted as text": (table("1,10,2"), ["1", "10", "2"]),
    "numeric header and label": (table("0,1,2,label", after=list("01110")), "012"),
    "numeric header and numbered label": (table("0,1,2,3", after=list("01210")), "012"),
    "pandas index": (table("," + HEADER, COUNT_FROM_0), HEADER.split(",")),
    "pandas index and numeric header": (table(",0,1,2", COUNT_FROM_0), "012"),
    "pandas index of joined folds": (table("," + HEADER, list("01201")), HEADER.split(",")),
    "r index": (table('"","cat","dog","bird"', [f'"{k}"' for k in COUNT_FROM_1]), HEADER.split(",")),
    "predicted label first": (table("pred," + HEADER, list("01210")), HEADER.split(",")),
    "a class called target": (table("target,other,y"), ["target", "other", "y"]),
    "a class called id": (table("id,en,fr"), ["id", "en", "fr"]),
    "a class called NA": (table("EU,NA,AS"), ["EU", "NA", "AS"]),
    "classes that differ by case": (table("a,A,b"), "aAb"),
}


@pytest.mark.parametrize("form", WITHOUT_IDS)
def test_a_form_without_ids_gives_only_its_scores(form, save, read):
    text, classes = WITHOUT_IDS[form]
    reader, batch = read(save(text, text))
    assert reader.classes == list(classes)
    assert batch.ids is None
    assert batch.profiles[:, 1].tolist() == SCORES


ONE_SCORE = ["0.25", "0.875", "0.0", "0.6", "1.0"]
SINGLE = {
    "named": table("p", rows=ONE_SCORE),
    "no header": table(None, rows=ONE_SCORE),
    "named 0": table("0", rows=ONE_SCORE),
    "named target": table("id,target", IDS, rows=ONE_SCORE),
    "beside the truth": table("target,prediction", list("01011"), rows=ONE_SCORE),
    "beside the truth, no header": table(None, list("01011"), rows=ONE_SCORE),
    "beside a predicted label": table("prediction,probability", list("01011"), rows=ONE_SCORE),
    "beside an unknown label": table("chance,churned", after=list("01011"), rows=ONE_SCORE),
    "beside ids, no header": table(None, COUNT_FROM_1, rows=ONE_SCORE),
    "decimal commas": table("p", rows=ONE_SCORE).replace(".", ","),
    "decimal commas, no header": table(None, rows=ONE_SCORE).replace(".", ","),
    "beside a label that is still 0": table("chance,churned", after=list("00000"), rows=ONE_SCORE),
    "named 0, under a title": "My model\n\n" + table("0", rows=ONE_SCORE),
    "ids with spaces": table("name,p", [f"cam 2024010{k} left" for k in range(5)], rows=ONE_SCORE),
}


@pytest.mark.parametrize("form", SINGLE)
def test_a_single_score_is_the_positive_class(form, save, read):
    _, batch = read(save(SINGLE[form]))
    assert batch.profiles[:, 0].tolist() == [[1 - float(p), float(p)] for p in ONE_SCORE]


@pytest.mark.parametrize("header", ["0,1", '"0","1"', "1,0", "-1,1", "1,2", "False,True"])
def test_a_header_of_two_numbers_is_not_a_sample(header, save, read):
    reader, batch = read(save(f"{header}\n0.25,0.75\n0.0,1.0\n"))
    assert reader.classes == header.replace('"', "").split(",")
    assert batch.profiles[:, 0].tolist() == [[0.25, 0.75], [0, 1]]


def test_a_first_row_of_0_and_1_is_settled_by_the_other_files_or_by_a_flag(save, read):
    doubtful, two_rows, three_rows = save("0,1\n0.25,0.75\n1,0\n", "0.5,0.5\n" * 2, "0.5,0.5\n" * 3)
    with pytest.raises(ValueError, match=r"a\.csv starts with '0,1'.*--header or --no-header"):
        read([doubtful, doubtful])
    assert len(read([doubtful], header=True)[1]) == len(read([doubtful, two_rows])[1]) == 2
    assert len(read([doubtful], header=False)[1]) == len(read([doubtful, three_rows])[1]) == 3


def test_hard_votes_keep_their_classes_and_lose_their_label(save, read):
    votes = "cat,dog,bird,species\n1,0,0,0\n0,1,0,1\n0,0,1,1\n0,1,0,0\n"
    assert read(save(votes))[1].profiles[:, 0].tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 0]]
    assert read(save("PassengerId,Survived\n892,0\n893,1\n894,1\n"))[1].profiles[:, 0, 1].tolist() == [0, 1, 1]


def test_a_class_that_is_only_ever_0_or_1_stays_a_class(save, read):
    reader, _ = read(save("a,b,c\n1,0,0\n0,0.25,0.75\n0,0.5,0.5\n"))
    assert reader.classes == ["a", "b", "c"]


def test_labels_sorted_by_class_are_not_fused_for_starting_with_zeros(save, read):
    files = save("0.75,0.25,0\n" * 1000 + "0.25,0.75,1\n")
    with pytest.raises(ValueError, match=r"row 1001: column '#3'.*--ignore '#3'"):
        read(files)
    assert read(files, ignore="#3")[1].profiles.shape == (1001, 1, 2)
    assert read(save("0.75,0.25,0\n" * 1000 + "0,0,1\n"))[1].profiles[-1].tolist() == [[0, 0, 1]]


@pytest.mark.parametrize(
    ("text", "message", "options", "first_row"),
    [
        (
            "a,b,c\n0.9,0.8,1\n0.1,0.2,0\n0.7,0.9,1\n",
            "column 'c' holds only 0 and 1.*--ignore",
            {"ignore": "c"},
            [0.9, 0.8],
        ),
        ("a,b,c\n0.9,0.8,1\n0.1,0.2,0\n0.7,0.9,1\n", "--scores", {"scores": ["a", "b", "c"]}, [0.9, 0.8, 1]),
        ("a,b\n70.5,29.5\n10,90\n", "70.5 is not between 0 and 1.*--percent", {"percent": True}, [0.705, 0.295]),
        ("a,b,c\n70,30,0\n10,90,0\n", "--percent", {"percent": True}, [0.7, 0.3, 0]),
        ("a,b\n-1.5,-1.5\n0.25,2.5\n", "-1.5 is not between 0 and 1.*--logits", {"logits": True}, [0.5, 0.5]),
        ("u,v\na,b\n0.5,0.5\n", "--skip-lines 1", {"skip_lines": 1}, [0.5, 0.5]),
        ("low,0.5\n0.25,0.75\n0.5,0.5\n", "real header, pass --header", {"header": True}, [0.25, 0.75]),
        ("a:b\n0.5:0.5\n", "no column of scores", {"delimiter": ":"}, [0.5, 0.5]),
        ("猫,、犬\n0.5,0.5\n".encode("shift_jis"), "--encoding", {"encoding": "shift_jis"}, [0.5, 0.5]),
        (
            "label,confidence\n" + "cat,0.75\ndog,0.9\n" * 3,
            "each row's own label",
            {"scores": "confidence"},
            [0.25, 0.75],
        ),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(text, message, options, first_row, save, read):
    files = save(text)
    with pytest.raises(ValueError, match=message):
        read(files)
    assert read(files, **options)[1].profiles[0, 0].tolist() == pytest.approx(first_row, abs=1e-15)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (table("cat,dog"), "line 1: the names 'cat', 'dog' do not fit the 3 cells"),
        ("a,b\n0,7,0,3\n0,25,0,75\n", "do not fit the 4 cells"),
        (CLEAN.replace("0.199", "about 0.2"), r"row 1 \(line 2\), column 'dog': 'about 0.2' is not a number"),
        (CLEAN.replace("0.8", "#DIV/0!"), r"row 4 \(line 5\), column 'dog'"),
        ("Title\n\n" + CLEAN.replace("\nx-1", "\n\nx-1").replace("0.8", "1.8"), r"row 4 \(line 8\), column 'dog': 1.8"),
        (CLEAN.replace("0.8", "NA"), r"row 4 .*missing.*--nan-policy omit"),
        (CLEAN.replace("0.8", "inf"), r"row 4 .*is inf"),
        (CLEAN.replace("0.8", "-"), r"row 4 .*'-' is not a number"),
        (CLEAN.replace("0.8", "0.8,0.8"), "row 4 .* 5 cells where the table has 4"),
        (CLEAN[:-9], "row 5 .* cut short"),
        (CLEAN.replace("x-1", '"x-1'), "row 4 .*never closed"),
        (CLEAN + CLEAN, r"row 6 .*'cat' is not a number"),
        (LINES[0] + ",%,%,%\n" + "".join(LINES[1:]), "row 1 .*units"),
        ("id,p\n1,failed\n2,0.5\n3,0.25\n", "row 1 .*'failed' is not a number"),
        ("0.5,oops\n0.5,0.5\n0.25,0.75\n", "row 1 .*'oops' is not a number"),
        ("0.5\n0.5,0.5\n0.25,0.75\n0.5,0.5\n", "row 1 .*1 cells"),
        ("a,b\n0.5,tensor(0.5)\n0.25,tensor(0.75)\n", "column 'b': 'tensor.*not a number"),
        ('p\n0.5\n""\n0.25\n', "row 2 .*missing"),
        ("a,a\n0.5,0.5\n", "two columns named 'a'"),
        ("id,label\n1,cat\n2,dog\n", "no column of scores"),
        ('{"a": 0.5, "b": 0.5}\n', "not a table"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut short"),
        (b"PAR1\x15" + bytes(40), "unfinished Parquet"),
        (b"\x93NUMPY\x01\x00\x10\x00nonsense", "damaged .npy"),
        (b"\x80\x04\x95 a pickle", "is a pickle"),
    ],
)
def test_a_broken_file_is_refused_with_its_place(text, message, save, read):
    with pytest.raises(ValueError, match=rf"a\.csv.*{message}"):
        read(save(text))


@pytest.mark.parametrize("mark", ["", "NA", "NaN", "nan", "n/a", "#N/A", "null", "None", " NA "])
def test_a_missing_cell_is_nan_under_omit(mark, save, read):
    _, batch = read(save(f"a,b\n{mark},0.5\n0.25,0.75\n0.5,{mark}\n0.5,0.5\n"), nan_policy="omit")
    np.testing.assert_array_equal(batch.profiles[:, 0], [[np.nan, 0.5], [0.25, 0.75], [0.5, np.nan], [0.5, 0.5]])


def test_a_zip_of_one_table_is_read_and_a_damaged_workbook_is_named(save, read):
    (clean,) = save(CLEAN)
    with zipfile.ZipFile("one.zip", "w") as archive:
        archive.write(clean)
    assert read("one.zip")[1].profiles[:, 0].tolist() == SCORES
    with zipfile.ZipFile("book.xlsx", "w") as archive:
        archive.writestr("[Content_Types].xml", "")
    with pytest.raises(ValueError, match="workbook"):
        read("book.xlsx")


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_oddities_far_into_a_file_survive_the_cuts_between_blocks(line_end, threads, save, read, small_blocks):
    scores = np.random.default_rng(0).dirichlet(np.ones(2), 1500)
    ids = [f"é{k}" if k > 1200 else f"two\nlines {k}" if k % 7 == 0 and k > 600 else f"n{k}" for k in range(1500)]
    lines = [
        f'"{name}",{a!r},{b!r}' + line_end * (k % 311 == 310)
        for k, (name, (a, b)) in enumerate(zip(ids, scores.tolist(), strict=True))
    ]
    text = line_end.join(["id,a,b", *lines, ""])
    _, batch = read(save(text.encode("cp1252")), threads=threads)
    assert batch.ids.to_pylist() == ids
    np.testing.assert_array_equal(batch.profiles[:, 0], scores)
    line = len(text.splitlines()) + 1
    with pytest.raises(ValueError, match=rf"row 1501 \(line {line}\)"):
        read(save(text + "last,0.5,7.5" + line_end), threads=threads)


@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f4", "<f8", ">f8"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_npy_in_any_layout(dtype, order, read, small_blocks):
    profiles = np.random.default_rng(1).dirichlet(np.ones(3), (700, 2)).astype(dtype)
    np.save("all.npy", np.asarray(profiles, order=order))
    for k in range(2):
        np.save(f"{k}.npy", np.array(profiles[:, k], order=order))
    for files in ("all.npy", ["0.npy", "1.npy"]):
        batch = read(files)[1]
        assert batch.profiles.dtype == (np.float64 if dtype[2] == "8" else np.float32)
        np.testing.assert_array_equal(batch.profiles, profiles)


def test_npy_with_a_label_column_compressed_or_cut_short(read):
    np.save("a.npy", np.column_stack([SCORES, [0, 1, 1, 1, 0]]))
    Path("a.npy.gz").write_bytes(gzip.compress(Path("a.npy").read_bytes()))
    assert read(["a.npy", "a.npy.gz"])[1].profiles.tolist() == [[row, row] for row in SCORES]
    Path("cut.npy").write_bytes(Path("a.npy").read_bytes()[:-8])
    with pytest.raises(ValueError, match="cut short"):
        read("cut.npy")
    np.save("objects.npy", np.array([{}]))
    with pytest.raises(ValueError, match="not plain numbers"):
        read("objects.npy")


def test_parquet_as_pandas_saves_it(save, read):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(SCORES, columns=HEADER.split(","), index=IDS).assign(label=pd.Categorical(list("abbab")))
    frame.iloc[::-1].to_parquet("a.parquet")
    frame.astype({"dog": str}).rename_axis("id").to_parquet("b.parquet")
    reader, batch = read([*save(CLEAN), "a.parquet", "b.parquet"])
    assert (reader.classes, batch.ids.to_pylist()) == (HEADER.split(","), IDS)
    assert batch.profiles.tolist() == [[row] * 3 for row in SCORES]


def test_a_file_of_votes_learns_from_the_others_which_column_is_the_label(save, read):
    votes, graded = save("churned,tree\n1,1\n0,0\n0,1\n", "churned,linear\n1,0.75\n0,0.25\n0,0.5\n")
    assert read([votes, graded])[1].profiles[:, :, 1].tolist() == [[1, 0.75], [0, 0.25], [1, 0.5]]
    with pytest.raises(ValueError, match="'churned' holds only 0 and 1"):
        read(votes)


def test_a_class_named_like_bookkeeping_is_never_dropped_unasked(save, read):
    assert read(save(table("win,draw,loss,result", after=list("01110"))))[0].classes == ["win", "draw", "loss"]
    logits = save("win,draw,loss\n1.5,0.5,-2.5\n0.5,2.5,0.25\n")
    with pytest.raises(ValueError, match="column 'loss' holds fractions"):
        read(logits, logits=True)
    assert read(logits, logits=True, scores=["win", "draw", "loss"])[0].classes == ["win", "draw", "loss"]


def test_first_and_last_rows_that_only_look_like_a_header_or_a_total(save, read):
    assert read(save("id_0,0,1\nid_1,0.25,0.75\nid_2,1,0\n"), header=False)[1].ids[0].as_py() == "id_0"
    assert read(save("id,0.25,0.75\nx,0.5,0.5\n"))[0].classes == ["0.25", "0.75"]
    assert len(read(save("label,a,b\n" + "very good,0.5,0.5\n" * 4 + "average,0.5,0.5\n"))[1]) == 5


def test_a_short_column_of_ids_or_labels_is_refused_only_where_it_matters(save, read):
    ordered, swapped = save("x,a,b\n0,0.75,0.25\n1,0.25,0.75\n", "x,a,b\n1,0.25,0.75\n0,0.75,0.25\n")
    assert read([swapped, swapped])[1].profiles[:, 1, 0].tolist() == [0.25, 0.75]
    with pytest.raises(ValueError, match="could be ids or labels"):
        read([ordered, swapped])
    assert read([ordered, swapped], id="x")[1].profiles[:, 1, 0].tolist() == [0.75, 0.25]


def test_votes_with_a_decimal_comma_are_one_column(save, read):
    assert read(save("pred\n1,0\n1,0\n0,0\n"))[1].profiles[:, 0, 1].tolist() == [1, 1, 0]
