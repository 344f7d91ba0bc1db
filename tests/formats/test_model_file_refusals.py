"""A truncated, foreign, inconsistent or newer file gets a clear error."""

import io
import json
import pickle
import struct
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

import fastfusion as ff

FIXTURES = Path(__file__).with_name("fixtures") / "v1"
DAMAGED = "model.ffm is a damaged or inconsistent model file"
GONE = object()


@pytest.fixture
def load(tmp_path):
    def load_bytes(content):
        (tmp_path / "model.ffm").unlink(missing_ok=True)  # overwriting can wait for the disk
        (tmp_path / "model.ffm").write_bytes(content)
        return ff.load(tmp_path / "model.ffm")

    return load_bytes


def zipped(entries, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def entries_of(fixture):
    (path,) = FIXTURES.parent.glob(f"v[12]/{fixture}.ffm")
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def npy_declaring(shape, descr="<f8", data=b""):
    np.lib.format.write_array_header_1_0(
        buffer := io.BytesIO(), {"shape": shape, "descr": descr, "fortran_order": False}
    )
    return buffer.getvalue() + data


def edited(fixture, place, value):
    """A fixture with one value changed. Bytes replace the array that lies there."""
    entries = entries_of(fixture)
    holder = document = json.loads(entries["model.json"])
    *parents, key = (int(part) if part.isdigit() else part for part in place.split("/"))
    for parent in parents:
        holder = holder[parent]
    if isinstance(value, bytes):
        entries[f"{holder[key]['array']}.npy"] = value
    elif value is GONE:
        del holder[key]
    else:
        holder[key] = value
    return zipped({**entries, "model.json": json.dumps(document)})


def test_an_edit_alone_does_no_harm(load):
    assert load(edited("log_pool", "model/fitted/weights", npy(np.ones(3, ">f8")))).weights_.tolist() == [1, 1, 1]
    assert load(edited("log_pool", "note", "a key that this release ignores")).n_members_ == 3
    assert load(edited("log_pool", "model/parameters/threads", GONE)).threads is None


def test_cut_short_at_every_length(load):
    content = (FIXTURES / "log_pool.ffm").read_bytes()
    for length in range(len(content)):
        with pytest.raises(ValueError, match=DAMAGED + r" \(it is cut short\)"):
            load(content[:length])


@pytest.mark.slow
def test_no_flipped_bit_gives_another_model(load):
    content, rng, refused = (FIXTURES / "log_pool.ffm").read_bytes(), np.random.default_rng(0), 0
    expected = pickle.dumps(load(content))
    for position in range(len(content)):
        damaged = bytearray(content)
        damaged[position] ^= 1 << rng.integers(8)
        try:
            model = load(damaged)
        except ValueError as error:
            assert "model.ffm" in str(error)
            refused += 1
        else:  # the bit was in a field of the archive that carries nothing
            assert pickle.dumps(model) == expected
    assert refused > len(content) * 0.8


@pytest.mark.parametrize(
    "content",
    [
        b"id,cat,dog\n1,0.5,0.5\n",
        pickle.dumps(ff.FixedRule()),
        npy(np.ones(3)),
        zipped({}),
        zipped({"weights.npy": npy(np.ones(3))}),
        zipped({"model.json": '{"format": "another"}'}),
        zipped({"model.json": '{"layers": []}'}, zipfile.ZIP_DEFLATED),
        zipped({"model.json": "[]"}),
    ],
    ids=["csv", "pickle", "npy", "empty zip", "npz", "another format", "another, compressed", "a list"],
)
def test_foreign_files(content, load):
    with pytest.raises(ValueError, match="not a fastfusion model file"):
        load(content)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("version", 4, "format version 4, which is newer"),
        ("model/class", "Stacker", "the model 'Stacker'"),
        ("model/class", "load", "the model 'load'"),
        ("model/parameters/penalty", 1, "the parameter 'penalty'"),
        ("model/fitted/offsets", [1], "the fitted attribute 'offsets'"),
        ("model/fitted/floor", {"fraction": "1/3"}, "the kind 'fraction'"),
    ],
)
def test_files_from_a_later_release(place, value, message, load):
    with pytest.raises(ValueError, match=message + ".*upgrade fastfusion"):
        load(edited("log_pool", place, value))


INCONSISTENT = [
    ("log_pool", "version", 0),
    ("log_pool", "version", True),
    ("log_pool", "version", "1"),
    ("log_pool", "arrays", 2),
    ("log_pool", "model", GONE),
    ("log_pool", "model/fitted", []),
    ("log_pool", "model/fitted/floor", GONE),
    ("log_pool", "model/fitted/floor", 2.0),
    ("log_pool", "model/fitted/floor", {"float": "nan"}),
    ("log_pool", "model/fitted/floor", {}),
    ("log_pool", "model/fitted/bias", None),
    ("log_pool", "model/fitted/bias", {"array": 1}),
    ("log_pool", "model/fitted/bias", {"array": -1}),
    ("log_pool", "model/fitted/weights", npy(np.ones(4))),
    ("log_pool", "model/fitted/weights", npy(-np.ones(3))),
    ("log_pool", "model/fitted/weights", npy([1, np.nan, 1])),
    ("log_pool", "model/fitted/weights", npy(["a", "b", "c"])),
    ("log_pool", "model/fitted/weights", npy(np.ones(3, complex))),
    ("log_pool", "model/fitted/weights", npy(np.ones(3))[:-8]),
    ("log_pool", "model/fitted/weights", b"not an array"),
    ("log_pool", "model/fitted/classes", npy(["a", "b"])),
    ("log_pool", "model/fitted/classes", npy(["a", "b", "a"])),
    ("log_pool", "model/fitted/classes", npy(np.array(["a", "b", "c"], object))),  # a pickle
    ("log_pool", "model/fitted/n_members", 4),
    ("log_pool", "model/fitted/n_members", 3.0),
    ("log_pool", "model/fitted/member_names", "abc"),
    ("log_pool", "model/fitted/member_names", ["a", "b", "a"]),
    ("log_pool", "model/fitted/member_names", ["a", "b", "c", "a"]),
    ("log_pool", "model/parameters/nan_policy", "ignore"),
    ("log_pool", "model/parameters/threads", 0),
    ("log_pool", "model/parameters/member_axis", "first"),
    ("fixed_rule", "model/parameters/rule", "median"),
    ("fixed_rule", "model/parameters/weights", [1, 2]),
    ("weighted_average", "model/parameters/method", "accuracy"),
    ("weighted_average", "model/fitted/sums/dict/1/1", npy(np.ones((3, 3, 3)))),
    ("weighted_average", "model/fitted/sums/dict/0/1", npy(np.full((2, 3), np.inf))),
    ("decision_templates", "model/parameters/metric", "mahalanobis"),
    ("decision_templates", "model/fitted/templates", npy(np.full((3, 3, 3), 2.0))),
    ("decision_templates_mahalanobis", "model/fitted/covariance", npy(-np.eye(9))),
    ("dempster_shafer", "model/fitted/templates", npy(np.zeros((3, 2, 3)))),
    ("fuzzy_integral", "model/fitted/measure/measure/lambda", 0.5),
    ("fuzzy_integral_full", "model/fitted/measure/measure/values", npy([0, 0.9, 0.1, 0.2, 0.1, 1, 1, 1])),
    ("temperature_scaling", "model/fitted/temperatures", npy([1.0, 0, 1])),
    ("temperature_scaling", "model/parameters/input", "scores"),
    ("auto_fusion", "model/fitted/classes", npy(["a", "b", "c"])),
    ("log_pool_of_logits", "model/parameters/class_axis", "last"),
    ("blend", "model/fitted/shares", npy([0.5, 0.5])),
    ("blend", "model/fitted/shares", npy([0.25] * 4)),
    ("blend", "model/fitted/combiners/0/model/fitted/classes", npy(["dog", "cat", "emu"])),
    ("blend", "model/fitted/combiners/0/model/fitted/member_names", ["knn", "net", "forest"]),
    ("calibrated", "model/parameters/combiner", GONE),
    ("calibrated", "model/fitted/temperature", 0),
    ("calibrated", "model/fitted/temperatures", npy([1.0, 1.0])),
    ("calibrated", "model/fitted/temperatures", npy([1.0, -1.0, 1.0])),
    ("decision_by_costs", "model/fitted/costs", npy(np.ones(3))),
    ("decision_by_metric", "model/fitted/combiner/model/fitted/multipliers", npy([1.0, 0, 1])),
    ("multi_label", "model/fitted/thresholds", npy([0.5, 0.5])),
    ("multi_label", "model/parameters/input", "logits"),
    ("cascade", "model/fitted/order", npy([0, 1, 1])),
    ("cascade", "model/fitted/order", npy([0, 1, 3])),
    ("cascade", "model/fitted/thresholds", npy([0.5])),
    ("cascade", "model/fitted/thresholds", npy([0.5, np.nan])),
    ("cascade", "model/fitted/cost", GONE),
]


@pytest.mark.parametrize("edit", INCONSISTENT, ids=lambda edit: f"{edit[0]}-{edit[1]}")
def test_inconsistent_files(edit, load):
    with pytest.raises(ValueError, match=DAMAGED):
        load(edited(*edit))


@pytest.mark.slow
def test_nesting_is_bounded_alike_in_writing_and_reading(load, tmp_path):
    def nested(depth):
        model = ff.FixedRule()
        for _ in range(depth):
            model = ff.Blend([model], [1])
        return model.fit(np.full((2, 1, 2), 0.5), [0, 1])

    nested(10).save(tmp_path / "deep")
    assert ff.load(tmp_path / "deep").predict_proba([[0.25, 0.75]]).tolist() == [0.25, 0.75]
    with pytest.raises(ValueError, match="depth to which a model file nests"):
        nested(40).save(tmp_path / "deep")
    with pytest.raises(ValueError, match="depth to which a model file nests"):
        load(edited("log_pool", "model/parameters/threads", json.loads("[" * 64 + "]" * 64)))


def test_broken_archives(load):
    entries = entries_of("log_pool")
    unfitted = {**json.loads(entries["model.json"]), "arrays": 0}
    unfitted["model"]["fitted"] = {}
    for content in [
        zipped({name: entry for name, entry in entries.items() if name != "1.npy"}),
        zipped({name.replace("1", "7"): entry for name, entry in entries.items()}),
        zipped({**entries, "model.json": entries["model.json"][:-5]}),
        zipped({"model.json": "[" * 100_000}),
        zipped({"model.json": json.dumps(unfitted)}),
    ]:
        with pytest.raises(ValueError, match=DAMAGED):
            load(content)


def with_a_false_size():
    header = npy_declaring((2**27,))
    content = bytearray(edited("log_pool", "model/fitted/bias", header))
    sizes = content.rindex(b"PK\x01\x02") + 20  # of the last entry, in the archive's directory
    content[sizes : sizes + 8] = struct.pack("<II", *[len(header) + 2**30] * 2)
    return content


def with_members(count):
    entries = entries_of("fixed_rule")
    document = json.loads(entries["model.json"])
    document["model"]["parameters"] = {"rule": "geometric_mean"}
    document["model"]["fitted"].update(n_members=count, member_names=None)
    return zipped({**entries, "model.json": json.dumps(document)})


HUGE = {
    "a shape": (lambda: edited("log_pool", "model/fitted/bias", npy_declaring((2**27,), data=bytes(24))), "declares"),
    "a vast shape": (lambda: edited("log_pool", "model/fitted/bias", npy_declaring((2**40, 2**40))), "declares"),
    "wide text": (lambda: edited("log_pool", "model/fitted/classes", npy_declaring((3,), "<U99999999")), "declares"),
    "empty text": (lambda: edited("log_pool", "model/fitted/classes", npy_declaring((2**27,), "<U0")), "dtype"),
    "empty rows": (lambda: edited("log_pool", "model/fitted/classes", npy_declaring((2**27, 0))), "distinct names"),
    "an entry's size": (with_a_false_size, "declares more data"),
    "many arrays": (lambda: edited("log_pool", "arrays", 10**12), "declares"),
    "many members": (lambda: with_members(2**24), "number of members"),
    "compression": (
        lambda: zipped({**entries_of("log_pool"), "0.npy": npy(np.zeros(2**20))}, zipfile.ZIP_DEFLATED),
        "compressed",
    ),
    "a compressed document": (lambda: zipped({"model.json": " " * 2**23}, zipfile.ZIP_DEFLATED), "compressed"),
}


@pytest.mark.parametrize("case", HUGE)
def test_huge_declared_sizes_are_refused_before_any_allocation(case, load):
    content, message = HUGE[case][0](), HUGE[case][1]
    assert load(with_members(3)).n_members_ == 3  # which also imports all that a load needs
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            load(content)
        assert tracemalloc.get_traced_memory()[1] < 2**21
    finally:
        tracemalloc.stop()
