"""Exported graphs, run by ONNX Runtime, against the models that they came from."""

import json
import subprocess
import sys

import numpy as np
import pytest
from rule_variants import NAMES, variants

import fastfusion as ff
from fastfusion.rules import RULES

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
pytest.importorskip("spox")

DIGITS, LABELS = ff.datasets.load_digits_ensemble()
DTYPES = ("float32", "float64")
ONE_CLASS_RULES = {"borda", "dempster_shafer", "log_pool", "logistic", "power_pool"}
INPUTS = ("logits", "multilabel_logits", "binary", "binary_logits")
COSTS = 1 - np.eye(10) + 4 * np.eye(10, k=1)
COMBINERS = {
    "weights": ff.WeightedAverage,
    "weights per class": lambda **form: ff.WeightedAverage(per="class", **form),
    "weights per profile": lambda **form: ff.WeightedAverage(per="profile", **form),
    "lambda": ff.FuzzyIntegral,
    "2-additive": lambda **form: ff.FuzzyIntegral(measure="2-additive", **form),
    "templates": ff.DecisionTemplates,
    "mahalanobis": lambda **form: ff.DecisionTemplates("mahalanobis", **form),
    "dempster_shafer": ff.DempsterShafer,
    "log pool": ff.LogPool,
    "logistic": ff.LogisticStacker,
    "power pool": lambda **form: ff.PowerPool(**form),
    "log stacker": lambda **form: ff.LogStacker(**form),
    "auto": lambda **form: ff.AutoFusion(candidates=["mean", ff.LogPool()], cv=2, **form),
    "calibrated": lambda **form: ff.Calibrated(ff.DempsterShafer(), where="both", **form),
    "costs": lambda **form: ff.Decision("mean", costs=COSTS, **form),
    "adaptive": lambda **form: ff.Adaptive(ff.LogPool(), **form),
    "nested": lambda **form: ff.Decision(
        ff.Calibrated(ff.Blend([ff.Calibrated("product", where="both"), "median"], shares=[1, 2]), where="both"),
        metric="f1",
        **form,
    ),
}


def client(graph):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    return lambda profiles: session.run(["probabilities", "label"], {"profiles": profiles})


def float_types(graph):
    """Of every constant, input, output and value in between."""
    graph = onnx.shape_inference.infer_shapes(graph).graph
    values = [*graph.input, *graph.value_info, *graph.output]
    assert len(values) > len(graph.node)
    codes = {value.type.tensor_type.elem_type for value in values} | {each.data_type for each in graph.initializer}
    return {dtype.name for dtype in map(onnx.helper.tensor_dtype_to_np_dtype, codes) if dtype.kind == "f"}


def awkward(profiles):
    """With zeros and ties, rows of zeros, total conflict, and rounding past [0, 1]."""
    _, members, classes = profiles.shape
    conflict = np.eye(classes)[np.arange(members) % classes]
    edges = [np.zeros_like(conflict), np.full_like(conflict, 1 / classes), conflict, conflict * (1 + 2e-7) - 1e-7]
    return np.concatenate([profiles, profiles.round(2), profiles.round(1), edges])


def with_absent(profiles):
    """One NaN makes a member absent. In the first sample they all are."""
    profiles = profiles.copy()
    is_absent = np.random.default_rng(0).random(profiles.shape[:2]) < 0.4
    is_absent[0] = True
    (profiles[..., -1] if profiles.ndim == 3 else profiles)[is_absent] = np.nan
    return profiles


def with_infinities(logits):
    """A few of each sign, so that some rows have one, some several and some none."""
    draws = np.random.default_rng(4).random(logits.shape)
    return np.select([draws < 0.04, draws > 0.9], [np.inf, -np.inf], logits)


def given_as(meaning, profiles):
    scores = profiles.clip(0, 1)
    scores = scores[..., 8] if meaning.startswith("binary") else scores
    if not meaning.endswith("logits"):
        return scores
    with np.errstate(divide="ignore"):
        return (
            np.log(scores[scores.any(axis=2).all(axis=1)]) + 3 if meaning == "logits" else np.log(scores / (1 - scores))
        )


def check(model, profiles, dtype, shape=None):
    profiles = profiles.astype(dtype)
    graph = model.to_onnx(dtype=dtype, shape=shape)
    assert float_types(graph) <= {"float32", dtype}
    run = client(graph)
    (probabilities, labels), expected = run(profiles), model.predict_proba(profiles)
    assert (probabilities.dtype, labels.dtype) == (dtype, np.int64)
    np.testing.assert_allclose(probabilities, expected, rtol=0, atol=1e-4 if dtype == "float32" else 1e-8)
    np.testing.assert_allclose(
        run(profiles[1:2])[0], probabilities[1:2], rtol=0, atol=2e-6 if dtype == "float32" else 1e-7
    )

    is_answered = ~np.isnan(expected[:, 0])
    assert (labels[~is_answered] == -1).all()
    found, wanted, expected = labels[is_answered], model.predict(profiles[is_answered]), expected[is_answered]
    costs = model._formula().costs
    if np.ndim(costs) == 2:  # The labels may differ only where their expected costs tie.
        np.testing.assert_allclose(*np.take_along_axis(expected @ costs, np.c_[found, wanted], axis=1).T, rtol=1e-4)
    elif costs is not None or found.ndim == 2:
        assert np.mean(found == wanted) > 0.99  # the rest are ties, which rounding settles
    else:
        np.testing.assert_allclose(*np.take_along_axis(expected, np.c_[found, wanted], axis=1).T, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", NAMES)
class TestRules:
    @pytest.mark.slow
    def test_each_variant_with_members_absent(self, name):
        profiles = with_absent(awkward(DIGITS[:60]))
        for parameters in variants(name, 7, 10, np.random.default_rng(1)).values():
            check(ff.FixedRule(name, nan_policy="omit", **parameters), profiles, "float64", (7, 10))

    def test_in_float32(self, name):
        parameters = RULES[name].example(7, 10, np.random.default_rng(2))
        check(ff.FixedRule(name, **parameters), awkward(DIGITS), "float32", (7, 10))

    def test_on_mfeat(self, name, shared_data):
        parameters = RULES[name].example(4, 10, np.random.default_rng(2))
        profiles = np.load(shared_data / "mfeat" / "profiles.npz")["profiles"]
        check(ff.FixedRule(name, **parameters), awkward(profiles), "float32", (4, 10))

    @pytest.mark.parametrize("meaning", INPUTS)
    def test_from_each_input(self, name, meaning):
        shape = 7, 2 if meaning.startswith("binary") else 10
        model = ff.FixedRule(
            name, input=meaning, nan_policy="omit", **RULES[name].example(*shape, np.random.default_rng(3))
        )
        if meaning == "multilabel_logits" and name in ONE_CLASS_RULES:
            with pytest.raises(ValueError, match="label"):
                model.to_onnx(shape=shape)
            return
        check(model, with_absent(given_as(meaning, awkward(DIGITS[:100]))), DTYPES[NAMES.index(name) % 2], shape)

    @pytest.mark.parametrize("meaning", ["logits", "multilabel_logits", "binary_logits"])
    def test_on_infinite_logits(self, name, meaning):
        meaning = "logits" if meaning == "multilabel_logits" and name in ONE_CLASS_RULES else meaning
        shape = 7, 2 if meaning.startswith("binary") else 10
        model = ff.FixedRule(name, input=meaning, **RULES[name].example(*shape, np.random.default_rng(3)))
        logits = np.random.default_rng(5).normal(size=(100, 7) if meaning.startswith("binary") else (100, *shape))
        check(model, with_infinities(logits), "float64", shape)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", COMBINERS)
class TestCombiners:
    @pytest.mark.slow
    def test_on_the_digits_with_members_absent(self, name):
        model = COMBINERS[name](nan_policy="omit").fit(DIGITS[:300], LABELS[:300])
        check(model, with_absent(awkward(DIGITS[300:])), "float32")
        check(model, awkward(DIGITS[300:]), "float64")

    def test_on_mfeat_as_logits(self, name, shared_data):
        data = np.load(shared_data / "mfeat" / "profiles.npz")
        model = COMBINERS[name](input="logits").fit(given_as("logits", data["profiles"][::10]), data["labels"][::10])
        check(model, given_as("logits", awkward(data["profiles"])), "float32")
        check(model, with_infinities(given_as("logits", data["profiles"])), "float32")


@pytest.mark.parametrize("meaning", ["probabilities", "multilabel_logits"])
def test_a_multi_label_model(meaning):
    profiles, truth = given_as(meaning, DIGITS[..., 7:]), LABELS[:, None] == [7, 8, 9]
    inner = ff.Calibrated("geometric_mean", where="both")
    model = ff.MultiLabel(inner, input=meaning, nan_policy="omit").fit(profiles[:300], truth[:300])
    check(model, with_absent(profiles), "float32")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["median", "choquet", "borda", "product"])
def test_many_members_and_classes(name):
    logits = with_absent(3 * np.random.default_rng(6).normal(size=(30, 40, 30)))
    parameters = RULES[name].example(40, 30, np.random.default_rng(3))
    check(
        ff.FixedRule(name, input="logits", nan_policy="omit", min_members=22, **parameters), logits, "float32", (40, 30)
    )


def test_a_binary_threshold():
    margins = given_as("binary_logits", DIGITS)
    model = ff.Decision(ff.Calibrated("mean", where="members"), metric="f1", input="binary_logits")
    check(model.fit(margins[:300], LABELS[:300] == 8), margins, "float32")


INF, NAN = np.inf, np.nan
LOGITS = {"input": "logits"}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("rule", "options", "profile", "probabilities", "label"),
    [
        ("product", {}, [[1, 0], [0, 1]], [0.5, 0.5], 0),
        ("product", {}, [[0.999, 0.001]] * 300 + [[0.001, 0.999]] * 301, [0.001, 0.999], 1),
        ("product", LOGITS, [[0, -2000], [-3000, 0]], [0, 1], 1),
        ("mean", LOGITS, [[0, np.log(3)], [0, 0]], [0.375, 0.625], 1),
        ("mean", LOGITS, [[-INF, INF, 5, INF]], [0, 0.5, 0, 0.5], 1),
        ("borda", LOGITS, [[1, INF, 2, 3]], [0, 1, 0, 0], 1),
        ("mean", {**LOGITS, "nan_policy": "omit"}, [[-INF, -INF], [0, np.log(3)]], [0.25, 0.75], 1),
        ("mean", {}, [[NAN, 0.5], [0.2, 0.8]], [NAN, NAN], -1),
        ("mean", {}, [[-0.3, 0.5], [0.2, 0.8]], [NAN, NAN], -1),
        ("median", {}, [[0.3, INF], [0.2, 0.8]], [NAN, NAN], -1),
        ("mean", {"nan_policy": "omit"}, [[NAN, 70], [0.2, 0.8]], [NAN, NAN], -1),
        ("product", {"input": "binary"}, [0.8, 1.001], [NAN, NAN], -1),
        ("mean", LOGITS, [[-INF, -INF], [0, 1]], [NAN, NAN], -1),
        ("geometric_mean", {}, [[0.1] + [0.3] * 6] * 3, [1 / 19] + [3 / 19] * 6, 1),
        ("majority_vote", LOGITS, [[-1.0] + [0.7] * 6], [0] + [1 / 6] * 6, 1),
        ("product", LOGITS, [[-INF, 0, 0], [0, -INF, -INF]], [0.5, 0.25, 0.25], 0),
        ("product", {"input": "binary"}, [0.8, 0.6], [1 / 7, 6 / 7], 1),
        (
            "log_pool",
            {"weights": [0.5, 1], "rescale": True, "nan_policy": "omit"},
            [[0.8, 0.2], [NAN] * 2],
            [8 / 9, 1 / 9],
            0,
        ),
    ],
)
def test_a_worked_example(rule, options, profile, probabilities, label, dtype):
    graph = ff.FixedRule(rule, **options).to_onnx(dtype=dtype, shape=(len(profile), len(probabilities)))
    found, labels = client(graph)(np.array([profile], dtype))
    np.testing.assert_allclose(found, [probabilities], rtol=1e-4)
    assert labels.tolist() == [label]


def test_costs_change_the_label_and_no_probability():
    profiles = np.array([[[0.8, 0.2]], [[0.9, 0.1]]])
    model = ff.Decision("mean", costs=[[0, 1], [5, 0]]).fit(profiles, [1, 0])
    probabilities, labels = client(model.to_onnx(dtype="float64"))(profiles)
    np.testing.assert_allclose(probabilities, profiles[:, 0])
    assert labels.tolist() == [1, 0]


def test_the_file_is_a_valid_graph_that_names_its_classes_and_members(tmp_path):
    members = {"forêt": DIGITS[:, 0, :2], 'a "net"': DIGITS[:, 1, :2]}
    model = ff.FixedRule("median").fit(members, classes=np.array(["2024-01-01", "2025-01-01"], "datetime64[D]"))
    graph = model.to_onnx(tmp_path / "model.onnx")
    assert onnx.load(tmp_path / "model.onnx") == graph
    onnx.checker.check_model(graph, full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    ports = [(port.name, port.shape) for port in session.get_inputs() + session.get_outputs()]
    assert ports == [("profiles", ["n", 2, 2]), ("probabilities", ["n", 2]), ("label", ["n"])]
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["members"]) == list(members)
    assert json.loads(metadata["classes"]) == ["2024-01-01", "2025-01-01"]


@pytest.mark.parametrize("rule", ["mean", "median"])
def test_an_empty_batch(rule):
    graph = ff.FixedRule(rule).fit(DIGITS[:, :2, :2]).to_onnx()
    assert [output.shape for output in client(graph)(np.zeros((0, 2, 2), "float32"))] == [(0, 2), (0,)]


def test_parameters_by_name_and_other_axes_give_a_graph_in_the_fitted_order():
    members = {"a": DIGITS[:, 0].T, "b": DIGITS[:, 1].T}
    model = ff.FixedRule("weighted_average", weights={"b": 1, "a": 3}, class_axis=0).fit(members)
    expected = ff.weighted_average(DIGITS[:, :2], [3, 1], normalize=True)
    np.testing.assert_allclose(client(model.to_onnx())(DIGITS[:, :2].astype("float32"))[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("export", "message"),
    [
        (lambda path: ff.FixedRule().to_onnx(path), "shape="),
        (lambda path: ff.LogPool().to_onnx(path), "fit"),
        (lambda path: ff.FixedRule().to_onnx(path, "float16", shape=(3, 2)), "float32 or float64"),
        (lambda path: ff.FixedRule().to_onnx(path, shape=(3, 1)), "single column"),
        (lambda path: ff.FixedRule(input="binary").to_onnx(path, shape=(3, 4)), "members, 2"),
        (lambda path: ff.FixedRule("owa", weights=[1, 2]).to_onnx(path, shape=(3, 2)), "one value per rank"),
        (lambda path: ff.FixedRule().to_onnx(path / "model.onnx", shape=(3, 2)), "no folder"),
        (lambda path: ff.Cascade("mean").fit(DIGITS[:200], LABELS[:200]).to_onnx(path), "combiner_"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(export, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        export(tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['spox'] = None; import fastfusion as ff; ff.FixedRule().to_onnx(shape=(3, 2))"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'ImportError: exporting to ONNX needs spox, which the "onnx" extra installs' in result.stderr
