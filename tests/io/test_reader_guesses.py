"""What the first rows suggest must hold to the last, and nothing is left out in silence."""

import datetime
import gzip
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from file_makers import json_lines, npz, pa, parquet, pq, saved, text, write_all

from fastfusion.errors import ImplausibleInput
from fastfusion.io import Writer

pytestmark = pytest.mark.filterwarnings("error")
N = 700  # more than the rows that inference sees
RISK = [round(0.05 + 0.9 * (k * 37 % 100) / 100, 3) for k in range(N + 7)]


def test_a_class_that_is_0_in_the_first_rows(read):
    rows = [[k, 0.75, 0.25, 0] for k in range(N)] + [[N, 0.25, 0.25, 0.5]]
    named_like_bookkeeping, plain = write_all(text("id,win,draw,loss", rows), text("id,win,draw,defeat", rows))
    with pytest.raises(ValueError, match=r"row 701 .* sums to 1 only with 'loss'.*--scores"):
        read(named_like_bookkeeping)
    for batch in (read(plain)[1], read(named_like_bookkeeping, scores=["win", "draw", "loss"])[1]):
        assert batch.profiles[:, 0].tolist() == [row[1:] for row in rows]


@pytest.mark.parametrize("form", ["text", "parquet", "json"])
@pytest.mark.parametrize(("name", "start"), [("weight", 1), ("fold", 0), ("age", 40), ("note", None), ("top", 0.5)])
def test_leaving_out_fractions_warns_wherever_they_start(name, start, form, read):
    columns = {"cat": [0.75] * (N + 1), "dog": [0.25] * (N + 1), name: [start] * N + [0.625]}
    rows = [["" if cell is None else cell for cell in row] for row in zip(*columns.values(), strict=True)]
    forms = {"text": lambda **_: text(",".join(columns), rows), "parquet": parquet, "json": json_lines}
    files = write_all(forms[form](**columns))
    with pytest.warns(UserWarning, match=f"'{name}' hold fractions.*--scores.*--ignore"):
        assert read(files)[0].classes == ["cat", "dog"]
    assert read(files, ignore=name)[0].classes == read(files, scores=["cat", "dog"])[0].classes == ["cat", "dog"]


@pytest.mark.parametrize(
    ("content", "column"),
    [
        (text("id,p,other", [[k, RISK[k], "failed" if k < N else 0.5] for k in range(N + 1)]), "other"),
        (text("male,female,smoker", [[p, round(1 - p, 3), RISK[k + 7]] for k, p in enumerate(RISK[:60])]), "smoker"),
        ("id,score,threshold\n1,0.9,0.35\n2,0.2,0.35\n", "threshold"),
        (parquet(cat=[0.75], dog=[0.25], embedding=[[1.5, -2.5]]), "embedding"),
        (parquet(p=[0.75], boxes=[[{"x": 0.5}]]), "boxes"),
        (npz(probs=[[0.75, 0.25]], logits=[[1.5, 0.4]]), "logits"),
    ],
    ids=lambda value: value if len(value) < 10 else "",
)
def test_quiet_does_not_hide_what_is_left_out(content, column, command):
    outcome = command("fuse", *write_all(content, content), "--rule", "mean", "--quiet")
    assert outcome.status == 0 and f"'{column}' hold fractions" in outcome.err


def test_a_field_that_only_later_records_have_is_refused(read, small_blocks):
    with pytest.raises(ImplausibleInput, match="'bird' holds fractions"):
        read(write_all('{"cat": 0.5, "dog": 0.5}\n' * N + '{"cat": 0.25, "dog": 0.25, "bird": 0.5}\n'))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,Survived,pred\n1,0,1\n2,1,0\n3,1,1\n", "'Survived' holds only 0 and 1.*--truth"),
        ("id,score,cut\n1,0.9,0.35\n2,0.2,0.35\n", "'cut' holds one value throughout.*--ignore"),
        (text("id,label,score", [[k, "spam" if k < N else "ham", 0.75] for k in range(N + 1)]), "--confidence"),
        (text("label,score", [["abc"[max(k - N, 0) % 3], 0.4] for k in range(N + 9)]), "--confidence"),
        ("id,0,1\nx,0.9,0.1\nid,0,1\ny,0.4,0.6\n", r"row 2 \(line 3\) repeats the header"),
        ('id,text,p\nu1,"so good,0.9\nu2,plain,0.2\nu3,the end",0.4\n', "row 1 .* swallows the rows below"),
        (("id,p\nzoé,0.9\n" + "".join(f"{k},0.5\n" for k in range(N))).encode() + b"l\xe9a,0.2\n", "--encoding"),
    ],
    ids=range(7),
)
def test_a_guess_that_stops_holding_stops_the_run(content, message, read, small_blocks):
    with pytest.raises(ValueError, match=message):
        read(write_all(content))


@pytest.mark.parametrize("content", ["id,note,p\nzoé,ok,0.9\nléa,".encode() + b"\xff,0.2\n", b"id,p\nl\xe9a,0.9\n"])
def test_an_encoding_other_than_unicode_is_named_even_under_quiet(content, command):
    outcome = command("fuse", *write_all(content, content), "--rule", "mean", "--quiet")
    assert outcome.status == 0 and "read as Windows-1252" in outcome.err and "--encoding" in outcome.err


def test_a_score_sorted_from_high_to_low_is_no_confidence(read):
    rows = [[k % 2, round(1 - k / 1500, 4)] for k in range(1500)]
    assert read(write_all(text("label,p", rows)))[1].profiles[:, 0, 1].tolist() == [p for _, p in rows]


def test_wekas_report_names_confidence(command):
    report = (
        "=== Predictions on test data ===\n\n    inst#     actual  predicted error prediction\n"
        "        1      1:yes      1:yes       0.75\n        2       2:no       2:no       0.875\n"
    )
    assert "--confidence" in command("fuse", *write_all(report, report), "--rule", "mean", "-q").err


def test_a_row_written_like_a_numeric_header_is_refused_unless_such_rows_are_usual(read):
    joined, votes = write_all("0,1\n0.9,0.1\n0.2,0.8\n0,1\n0.4,0.6\n", "0,1\n0.9,0.1\n1,0\n0,1\n")
    with pytest.raises(ImplausibleInput, match=r"row 3 \(line 4\) is written like the header"):
        read(joined, header=True)
    assert len(read(votes, header=True)[1]) == 3


@pytest.mark.parametrize("word", ["mean", "Total", "sum", "average"])
def test_a_last_sample_may_be_called_like_a_total(word, read):
    batch = read(write_all(f"id,p\nw1,0.1\nw2,0.2\n{word},0.9\n"))[1]
    assert (batch.ids.to_pylist(), batch.profiles[:, 0, 1].tolist()) == (["w1", "w2", word], [0.1, 0.2, 0.9])


def test_a_last_row_that_does_sum_up_the_others_is_skipped(read, small_blocks):
    rows = [[k, p] for k, p in enumerate(RISK)]
    total, mean = write_all(*(text("id,p", [*rows, last]) for last in (["Total", sum(RISK)], ["mean", np.mean(RISK)])))
    assert len(read(total)[1]) == len(RISK)
    with pytest.warns(UserWarning, match="skipped as a summary"):
        assert len(read(mean)[1]) == len(RISK)


@pytest.mark.parametrize("closing", ['the end"', "the end"])
def test_stray_quotes_in_tab_separated_text_open_nothing(closing, read):
    rows = [["u1", '"so good', 0.9], ["u2", "plain", 0.2], ["u3", closing, 0.4], ["u4", '"two\nlines"', 0.5]]
    assert read(write_all(text("id,text,p", rows, "\t")))[1].profiles[:, 0, 1].tolist() == [0.9, 0.2, 0.4, 0.5]


def test_a_long_cell(read):
    assert read(write_all(f"id,text,p\n1,{'word ' * 30_000},0.9\n2,short,0.2\n"))[1].ids.to_pylist() == ["1", "2"]


@pytest.mark.parametrize("empty", ["", "NA"])
def test_a_wholly_empty_column_is_no_class(empty, read):
    files = write_all(
        f"id,cat,note,dog\n1,0.9,{empty},0.1\n2,0.2,{empty},0.8\n",
        parquet(id=[1, 2], p_dog=[0.1, 0.8], note=[None] * 2),
    )
    for policy in ("raise", "omit"):
        np.testing.assert_allclose(read(files, nan_policy=policy)[1].profiles, [[[0.9, 0.1]] * 2, [[0.2, 0.8]] * 2])


def test_a_member_that_starts_absent_keeps_its_columns(read):
    rows = [[k, 0.75, 0.25, ""] for k in range(N + 1)]
    late = [[k, "", "", ""] for k in range(N)] + rows[-1:]
    profiles = read(write_all(*(text("id,cat,dog,note", own) for own in (late, rows))), nan_policy="omit")[1].profiles
    assert np.isnan(profiles[:N, 0]).all() and profiles[N].tolist() == [[0.75, 0.25]] * 2


def test_decimal_columns_are_scores_even_where_they_start_whole(read):
    rows = [["1.00", "0.00", "0.00"]] * N + [["0.25", "0.25", "0.50"]]
    columns = {name: [Decimal(row[j]) for row in rows] for j, name in enumerate(["win", "draw", "loss"])}
    assert read(write_all(parquet(**columns)))[1].profiles[:, 0].tolist() == np.array(rows, float).tolist()


@pytest.mark.parametrize("column", ["time", "user"])
@pytest.mark.parametrize("form", [lambda **own: text(",".join(own), zip(*own.values(), strict=True)), parquet, npz])
def test_keys_stay_in_step_to_the_last_row(column, form, read, small_blocks):
    keys = [100 + k // (1 if column == "time" else 3) for k in range(N + 7)]
    first, same, other = write_all(*(form(p=RISK, **{column: own}) for own in (keys, keys, [*keys[:-1], 5])))
    assert len(read([first, same])[1]) == len(read([first, other], ignore=column)[1]) == N + 7
    with pytest.raises(ValueError, match=f"c, row {N + 7}.* differs from a in column '{column}'"):
        read([first, same, other])


def test_a_members_own_label_may_start_like_a_key(read):
    files = write_all(*(text("label,p", [[0, 0.25]] * N + [[int(p > 0.5), p]]) for p in (0.75, 0.125)))
    assert len(read(files)[1]) == N + 1


def test_an_index_that_stops_counting_warns(read):
    with pytest.warns(UserWarning, match="row 701 .* stops counting"):
        read(write_all(text(",p", [[k + (k == N), 0.5] for k in range(N + 1)])))


TIMES = [datetime.datetime(2024, 3, day) for day in (1, 2, 3)]
SPELLINGS = {
    "numbers": [
        ["99999", "100000", "1200000000000000"],
        ["99999.0", "1e+05", "1.2e+15"],
        pa.array([99999, 100000, 12 * 10**14]),
        pa.array([99999, 1e5, 1.2e15]),
        pa.array([Decimal("99999.00"), Decimal(100000), Decimal(12 * 10**14)]),
    ],
    "times": [
        [str(time) for time in TIMES],
        [time.date().isoformat() for time in TIMES],
        [f"2024-03-0{day}T01:00:00+01:00" for day in (1, 2, 3)],
        *(pa.array(TIMES, pa.timestamp(*kind)) for kind in (["s"], ["ms"], ["ns"], ["us", "Asia/Tokyo"])),
        pa.array([time.date() for time in TIMES]),
    ],
}


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
@pytest.mark.parametrize("kind", SPELLINGS)
def test_an_id_is_the_same_in_any_type(kind, order, read):
    scores, contents = np.array([0.1, 0.2, 0.3]), []
    for k, ids in enumerate(SPELLINGS[kind]):
        rows = order if k else [0, 1, 2]
        own = text("id,p", [[ids[row], scores[row]] for row in rows]) if isinstance(ids, list) else None
        contents.append(own or parquet(id=ids.take(rows), p=scores[rows]))
    batch = read(write_all(*contents))[1]
    assert batch.ids.to_pylist() == SPELLINGS[kind][0]
    assert batch.profiles[:, :, 1].T.tolist() == [scores.tolist()] * len(contents)


def test_ids_that_only_look_like_numbers_stay_apart(read):
    ids = ["007", "7", "1e5", "100000", "1.10", "1.1"]
    rows = [[name, k / 8] for k, name in enumerate(ids)]
    batch = read(write_all(text("id,p", rows), text("id,p", rows[::-1])))[1]
    assert batch.ids.to_pylist() == ids and np.array_equal(batch.profiles[:, 0], batch.profiles[:, 1])


def test_ids_that_parquet_holds_as_a_range(read, small_blocks):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"p": RISK}, pd.RangeIndex(1, len(RISK) + 1, name="id"))
    batch = read(write_all(saved(frame.to_parquet), saved(frame[::-1].to_parquet), frame.to_csv()))[1]
    assert batch.ids.to_pylist() == list(map(str, frame.index)) and batch.profiles[:, :, 1].T.tolist() == [RISK] * 3
    os.rename("a", "named")
    assert read(write_all(saved(frame.reset_index(drop=True).to_parquet)))[1].ids is None


def test_we_write_page_checksums_and_verify_them(read):
    with Writer("out.parquet", ["p"]) as writer:
        writer.write(RISK)
    data = bytearray(Path("out.parquet").read_bytes())
    data[data.index(np.float64(RISK[5]).tobytes())] ^= 1
    Path("out.parquet").write_bytes(data)
    assert pq.read_table("out.parquet")["p"].to_pylist() != RISK
    with pytest.raises(ValueError, match=r"damaged.*checksum"):
        read("out.parquet")


def test_blank_lines_at_the_end_cost_nothing_and_millions_within_are_refused(read):
    table, blank = b"a,b\n0.25,0.75\n", b"\n" * 5_000_000
    ending, within, single = write_all(
        *(gzip.compress(own, 1) for own in (table + blank, table + blank + table[4:], b"p\n0.5\n" + blank))
    )
    assert len(read(ending)[1]) == len(read(single)[1]) == 1
    with pytest.raises(ValueError, match="over 2,000,000 empty lines"):
        read(within)


@pytest.mark.slow
def test_300_million_blank_lines_are_passed_over_or_refused(read):
    table, blank = gzip.compress(b"a,b\n0.25,0.75\n"), gzip.compress(b"\n" * 10_000_000) * 30
    ending, only = write_all(table + blank, blank)
    assert read(ending)[1].profiles.tolist() == [[[0.25, 0.75]]]
    with pytest.raises(ValueError, match="over 560 blank lines"):
        read(only)


@pytest.mark.slow
def test_20_rows_of_50_000_columns(read):
    scores = np.eye(20, 50_000) / 2 + 1e-5
    rows = [[k, *row] for k, row in enumerate(scores.round(5).tolist())]
    reader, batch = read(write_all(text("id," + ",".join(f"c{j}" for j in range(50_000)), rows)))
    assert reader.classes[-1] == "c49999" and np.array_equal(batch.profiles[:, 0], scores.round(5))


def test_very_wide_text_is_read_up_to_its_limit(read):
    scores = np.random.default_rng(0).dirichlet(np.ones(2000), 3)
    wide, too_wide = write_all(text(",".join(f"c{j}" for j in range(2000)), scores.tolist()), "0," * 100_000 + "1\n")
    np.testing.assert_array_equal(read(wide)[1].profiles[:, 0], scores)
    with pytest.raises(ValueError, match="over 100,000 columns"):
        read(too_wide)


@pytest.mark.parametrize("name", ["Room {}", "2024-03-01 {}", "v 1.5 {}"])
def test_numbers_in_ids_do_not_turn_tabs_into_spaces(name, read):
    rows = [[name.format(10 + k), p, round(1 - p, 3)] for k, p in enumerate(RISK[:14])]
    reader, batch = read(write_all(text("name,cat,dog", rows, "\t")))
    assert reader.classes == ["cat", "dog"] and batch.ids.to_pylist() == [row[0] for row in rows]
    assert batch.profiles[:, 0].tolist() == [row[1:] for row in rows]


def test_a_mixture_of_tabs_and_spaces_separates(read):
    assert read(write_all("0.5 0.25\t0.25\n0.1 0.2\t0.7\n"))[1].profiles[1, 0].tolist() == [0.1, 0.2, 0.7]


@pytest.mark.parametrize(
    "content",
    [
        "__label__a 0.9 __label__b 0.1\n__label__b 0.8 __label__a 0.2\n__label__a 0.7 __label__b 0.3\n",
        "filename,index_0,index_1,prob_0,prob_1\nx.jpg,3,7,0.9,0.1\ny.jpg,7,5,0.8,0.2\nz.jpg,3,7,0.7,0.3\n",
        "index_0,index_1,prob_0,prob_1\n3,7,0.9,0.1\n7,5,0.8,0.2\n3,5,0.7,0.3\n",
        json_lines(id=[1, 2], result=[{"classes": ["b", "a"], "scores": [0.1, 0.9]}] * 2),
        npz(values=[[0.9, 0.1], [0.8, 0.2]], indices=[[0, 1], [1, 0]]),
    ],
    ids=["fastText", "top two", "top two without ids", "listed classes", "topk"],
)
def test_scores_whose_classes_stand_beside_them_are_refused(content, read):
    with pytest.raises(ImplausibleInput, match="name the class of each score"):
        read(write_all(content))


def test_labels_beside_scores_that_only_start_in_order_do_not_warn(read, small_blocks):
    rows = [["ab"[k % 2], "uvw"[k % 3], 0.75, 0.25] for k in range(N)] + [["a", "u", 0.25, 0.75]]
    assert len(read(write_all(text("site,batch,cat,dog", rows)))[1]) == N + 1


@pytest.mark.parametrize("extras", ["std", "lower,upper"])
def test_a_scores_spread_is_no_class(extras, read):
    rows = [[k, p, *[round(p / 2, 4), round(p / 2 + 0.5, 4)][: extras.count(",") + 1]] for k, p in enumerate(RISK[:9])]
    with pytest.warns(UserWarning, match="hold fractions, but are not fused"):
        assert read(write_all(text(f"id,p,{extras}", rows)))[1].profiles[:, 0, 1].tolist() == RISK[:9]


def test_votes_that_differ_only_in_spelling(read):
    assert read(write_all("label\ncafé\ncafe\u0301\ntea\n"), votes=True)[0].classes == ["café", "tea"]
    assert read(write_all("label\na\nA\n"), votes=True)[0].classes == ["A", "a"]
    with pytest.raises(ImplausibleInput, match=r"'(cat', 'CAT|CAT', 'cat)' would count as different classes"):
        read(write_all("label\ncat\nCAT\ndog\n"), votes=True)


def test_pythons_nan_in_json_is_a_missing_score(read):
    batch = read(write_all(json_lines(id=['a ": NaN,', "NaN"], p=[np.nan, 0.25])), nan_policy="omit")[1]
    assert batch.ids.to_pylist() == ['a ": NaN,', "NaN"]
    np.testing.assert_array_equal(batch.profiles[:, 0, 1], [np.nan, 0.25])


def test_one_json_object_of_columns_is_not_one_sample(read):
    with pytest.raises(ValueError, match="one sample or many"):
        read(write_all('{"id": [1, 2, 3], "p": [0.1, 0.2, 0.7]}'))


def test_fractions_in_a_text_do_not_turn_tabs_into_spaces(read):
    rows = [[k, f"paid 1{k}.50 euros", RISK[k]] for k in range(6)]
    assert read(write_all(text("row id,text,p", rows, "\t")))[1].ids.to_pylist() == list("012345")


def test_a_wide_files_member_of_whole_numbers_is_not_dropped(read):
    files = write_all("id,points,margin\n1,10,0.5\n2,80,1.5\n3,65,-0.5\n")
    with pytest.raises(ValueError, match=r"'points' holds only whole numbers.*--scores"):
        read(files, wide=True, ranks=True)
    batch = read(files, wide=True, ranks=True, scores=["points", "margin"])[1]
    assert batch.profiles[:, :, 1].tolist() == [[0, 0.5], [1, 1], [0.5, 0]]


def test_the_true_label_is_not_taken_for_the_one_with_the_confidence(read):
    files = write_all("label,guess,score\n0,0,0.75\n0,1,0.75\n1,1,0.5\n")
    with pytest.raises(ValueError, match="Which column holds the member's labels"):
        read(files, confidence=True)
    assert read(files, confidence=True, truth="label")[1].profiles[:, 0, 1].tolist() == [0.25, 0.75, 0.5]
