import decimal

import numpy as np
import pytest
from adapter_cases import COMBINERS, blank, ensemble, rule_call
from numpy.testing import assert_allclose, assert_array_equal

import fastfusion as ff
from fastfusion.inputs.forms import read_profiles
from fastfusion.rules import RULES

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
CLASSES = ["dog", "ant", "cat"]


@pytest.fixture(params=["pandas", "polars"])
def library(request):
    return pytest.importorskip(request.param)


def frame(library, values, columns):
    names = [str(name) for name in columns] if library is not pd else columns
    return library.DataFrame(dict(zip(names, np.asarray(values).T, strict=True)))


def scrambled(library, profiles, classes=CLASSES, seed=0):
    """A frame per member. All but the first have their columns, and in pandas their rows, in another order."""
    rng, frames = np.random.default_rng(seed), []
    for i, values in enumerate(profiles.swapaxes(0, 1)):
        order = np.roll(np.arange(len(classes)), i)
        member = frame(library, values[:, order], [classes[j] for j in order])
        if library is pd:
            member.index = [f"row {k}" for k in range(len(member))]
            member = member.iloc[rng.permutation(len(member))] if i else member
        frames.append(member)
    return frames


def test_unseen_class(library):
    members = [frame(library, [[0.7, 0.3]], ["a", "b"]), frame(library, [[0.6, 0.4]], ["b", "c"])]
    with pytest.warns(UserWarning, match="lacks the classes") as caught:
        fused, label = ff.mean(members, sanity_check=False), ff.FixedRule(sanity_check=False).predict(members)
    assert list(fused.columns) == ["a", "b", "c"]
    assert_allclose(fused.to_numpy(), [[0.35, 0.45, 0.2]], rtol=1e-15)
    assert label.tolist() == ["b"]
    assert "member 0 lacks the classes ['c']" in str(caught[0].message)
    assert caught[0].filename == __file__


def test_class_order(library):
    fused = ff.mean([frame(library, [[0.9, 0.1]], ["cat", "dog"]), frame(library, [[0.2, 0.8]], ["dog", "cat"])])
    assert fused["cat"].to_list() == pytest.approx([0.85])


def test_one_column(library):
    pair = frame(library, [[0.4, 0.6]], ["no", "yes"])
    for single in (frame(library, [[0.8]], ["score"]), library.Series([0.8]), np.array([0.8])):
        assert_allclose(ff.mean(ff.binary([single, pair])), [[0.3, 0.7]])
    with pytest.raises(ValueError, match=r"shares no class.*ff\.binary"):
        ff.mean([frame(library, [[0.8]], ["score"]), pair])


@pytest.mark.parametrize("name", sorted(RULES))
def test_every_rule_gives_the_bits_of_arrays(library, name):
    profiles, fuse = ensemble()[0], rule_call(name)
    members = scrambled(library, profiles)
    fused = fuse(members)
    assert type(fused) is library.DataFrame
    assert list(fused.columns) == CLASSES
    assert_array_equal(fused.to_numpy(), fuse(profiles))
    if library is pd:
        assert fused.index.equals(members[0].index)


@pytest.mark.parametrize("model", COMBINERS, ids=repr)
def test_every_combiner_fits_and_predicts_as_on_arrays(library, model):
    profiles, truth = ensemble()
    y, weights = np.array(CLASSES)[truth], np.random.default_rng(0).random(len(truth))
    expected = blank(model).fit(profiles, y, weights, classes=CLASSES)
    members = dict(zip("wxyz", scrambled(library, profiles), strict=True))
    labels, given = library.Series(y), library.Series(weights)
    if library is pd:
        labels, given = (each.set_axis(members["w"].index).sample(frac=1, random_state=0) for each in (labels, given))
    fitted = blank(model).fit(members, labels, given)
    assert fitted.classes_.tolist() == CLASSES
    later = {name: members[name][sorted(CLASSES)] for name in "zxwy"}
    for method in ("predict_proba", "supports"):
        result = getattr(fitted, method)(later)
        assert list(result.columns) == CLASSES
        assert_allclose(result.to_numpy(), getattr(expected, method)(profiles), atol=1e-9)
    assert fitted.predict(later).tolist() == expected.predict(profiles).tolist()
    assert fitted.score(later, labels, given) == pytest.approx(expected.score(profiles, y, weights))


@pytest.mark.parametrize("labels", [np.arange(12), np.arange(12.0)], ids=["int", "float"])
@pytest.mark.parametrize("spelling", ["{:.0f}", "{:.1f}"])
def test_class_10_never_lands_in_the_column_of_class_2(library, labels, spelling):
    profiles, truth = ensemble(classes=12)
    names = [spelling.format(label) for label in labels]
    as_text = [frame(library, rows, names)[sorted(names)] for rows in profiles.swapaxes(0, 1)]
    on_arrays = ff.DecisionTemplates().fit(profiles, labels[truth])
    assert_array_equal(on_arrays.predict_proba(as_text).to_numpy(), on_arrays.predict_proba(profiles))
    on_frames = ff.DecisionTemplates().fit(as_text, labels[truth])
    assert on_frames.classes_[:4].tolist() == [0, 1, 10, 11]
    assert_array_equal(on_frames.predict(as_text), on_arrays.predict(profiles))
    mixed = ff.mean([pd.DataFrame(profiles[:, 0], columns=labels), *as_text[1:]])
    assert_array_equal(mixed.to_numpy(), ff.mean(profiles))


def test_partial_fit_aligns_later_chunks(library):
    profiles, truth = ensemble()
    y, model = np.array(CLASSES)[truth], ff.DempsterShafer()
    model.partial_fit(scrambled(library, profiles[:50]), y[:50])
    model.partial_fit(scrambled(library, profiles[50:, :, ::-1], CLASSES[::-1]), y[50:])
    assert_allclose(model.templates_, ff.DempsterShafer().fit(profiles, truth).templates_)


@pytest.mark.slow
def test_frames_longer_than_a_block(library):
    profiles = ensemble(100_000)[0]
    assert_array_equal(ff.median(scrambled(library, profiles)).to_numpy(), ff.median(profiles))


def test_no_rows(library):
    fused = ff.mean(scrambled(library, np.empty((0, 2, 3))))
    assert fused.shape == (0, 3) and list(fused.columns) == CLASSES


def test_as_many_rows_as_classes_are_not_transposed(library):
    profiles = ensemble(3)[0]
    assert_array_equal(ff.mean(scrambled(library, profiles)).to_numpy(), ff.mean(profiles))


@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        ("float16", "float32"),
        ("float32", "float32"),
        ("Float32", "float32"),
        ("Float64", "float64"),
        ("Int8", "float64"),
        ("boolean", "float64"),
        ("Sparse[float32]", "float32"),
        ("float32[pyarrow]", "float32"),
    ],
)
def test_pandas_number_types_and_their_missing_values(dtype, result):
    if "pyarrow" in dtype:
        pytest.importorskip("pyarrow")
    members = [pd.DataFrame(rows).astype(dtype) for rows in ([[1.0, 0], [1, np.nan]], [[0.0, 1], [0, 1]])]
    fused = ff.mean(members, nan_policy="omit")
    assert set(fused.dtypes) == {np.dtype(result)}
    assert fused.to_numpy().tolist() == [[0.5, 0.5], [0, 1]]
    assert np.isnan(ff.binary(members[0])[1, 1]).all()


@pytest.mark.parametrize("dtype", ["Float32", "Float64", "UInt8", "Boolean", "Decimal"])
def test_polars_number_types_and_their_missing_values(dtype):
    pl = pytest.importorskip("polars")
    kind = pl.Decimal(5, 2) if dtype == "Decimal" else getattr(pl, dtype)
    members = [pl.DataFrame(data).cast(kind) for data in ({"a": [1, 1], "b": [0, None]}, {"a": [0, 0], "b": [1, 1]})]
    fused = ff.mean(members, nan_policy="omit")
    assert set(fused.dtypes) == {pl.Float32 if dtype == "Float32" else pl.Float64}
    assert fused.rows() == [(0.5, 0.5), (0, 1)]


def test_missing_rows_and_members_are_absent_under_omit():
    first = pd.DataFrame({"a": [0.2, 0.4], "b": [0.8, 0.6]}, index=[7, 3])
    second = pd.DataFrame({"b": [0.0, 0.4], "a": [1.0, 0.6]}, index=[9, 7])
    fused = ff.mean([first, None, second], nan_policy="omit")
    assert fused.index.tolist() == [7, 3, 9]
    assert_allclose(fused["a"], [0.4, 0.4, 1])
    assert ff.mean([first.iloc[:0], second], nan_policy="omit").equals(second[["a", "b"]])
    with pytest.raises(ValueError, match=r"member 0 has no row with the index 9.*omit"):
        ff.mean([first, second])


def test_index_levels_are_matched_by_name():
    index = pd.MultiIndex.from_product([[0, 1], [0, 1]], names=["user", "day"])
    first = pd.DataFrame({"a": [0.1, 0.2, 0.3, 0.4], "b": 0.5}, index=index)
    assert ff.maximum([first, first.swaplevel().sort_index()]).equals(first)


def test_a_repeated_index_is_fine_only_where_all_agree():
    first = pd.DataFrame({"a": [0.1, 0.2, 0.3], "b": 0.5}, index=[1, 1, 2])
    assert ff.maximum([first, first.copy()]).equals(first)
    with pytest.raises(ValueError, match="repeats 1"):
        ff.mean([first, first.iloc[::-1]])


def test_a_bad_value_is_named_by_its_labels():
    members = dict(zip("wxyz", scrambled(pd, ensemble()[0]), strict=True))
    members["y"].loc["row 17", "cat"] = 1.5
    with pytest.raises(ValueError, match=r"sample 17 \(index 'row 17'\), member 'y', class 'cat' is 1.5"):
        ff.mean(members)


def test_refusals(library):
    good = frame(library, [[0.5, 0.5]], ["a", "b"])
    with pytest.raises(TypeError, match="column 'id' of member 1 holds"):
        ff.mean([good, library.DataFrame({"a": [0.5], "id": ["x"]})])
    with pytest.raises(TypeError, match="cannot be mixed"):
        ff.mean([good, np.array([[0.5, 0.5]])])
    with pytest.raises(TypeError, match="single frame is ambiguous"):
        ff.mean(good)
    with pytest.raises(ValueError, match="no columns"):
        ff.mean([good, library.DataFrame()])
    with pytest.raises(ValueError, match=r"has no row|one row per sample"):
        ff.mean([good, frame(library, [[0.5, 0.5]] * 2, ["a", "b"])])
    with pytest.raises(ValueError, match=r"columns \['b'\], which are not among the classes"):
        ff.FixedRule().fit(np.full((1, 1, 2), 0.5), classes=["a", "c"]).predict([good])


def test_pandas_refusals():
    good = pd.DataFrame({"a": [0.5], "b": [0.5]})
    with pytest.raises(ValueError, match="repeats a class"):
        ff.mean([good, good[["a", "a"]]])
    with pytest.raises(ValueError, match="shares no label"):
        ff.mean([good, good.set_axis(["0"])], nan_policy="omit")
    with pytest.raises(TypeError, match="holds object"):
        ff.mean([good.assign(a=decimal.Decimal(1))])


def test_other_frames_are_never_read_by_position():
    pl = pytest.importorskip("polars")
    columns = {"cat": [0.9], "dog": [0.1]}
    with pytest.raises(TypeError, match="to_pandas"):
        ff.mean([type("Spark", (), {"columns": list(columns)})()] * 2)
    with pytest.raises(TypeError, match="collect"):
        ff.mean([pl.LazyFrame(columns)] * 2)


def test_arrow_tables_are_aligned_by_name():
    pa = pytest.importorskip("pyarrow")
    first = pa.table({"cat": [0.9, 0.2, 0.5], "dog": [0.1, 0.8, 0.5]})
    second = pa.concat_tables([pa.table({"dog": [0.3], "cat": [0.7]}), pa.table({"dog": [0.6, None], "cat": [0.4, 1]})])
    fused = ff.mean([first, second], nan_policy="omit")
    assert isinstance(fused, pa.Table) and fused.column_names == ["cat", "dog"]
    assert_allclose(fused["cat"], [0.8, 0.3, 0.5])
    assert_allclose(ff.mean([first, first.select([1, 0])])["dog"], first["dog"])
    assert ff.WeightedAverage().fit([first, first], ["cat", "dog", "cat"]).predict([first, first])[1] == "dog"
    assert read_profiles([first]).take(np.array([2, 0])).values()[:, 0, 0].tolist() == [0.5, 0.9]
    scores = ff.weighted_average(second, {"cat": 3, "dog": 1}, input="binary", nan_policy="omit")
    assert_allclose(scores, [0.6, 0.45, 1])
    with pytest.raises(TypeError, match="column 'id' of member 0 holds string"):
        ff.mean([first.append_column("id", [["a", "b", "c"]])])


def test_out_is_filled_but_may_not_be_a_members_memory(library):
    values, out = np.asfortranarray(ensemble()[0][:, 0]), np.empty((120, 3))
    member = pd.DataFrame(values, copy=False) if library is pd else frame(library, values, range(3))
    assert_array_equal(ff.maximum([member, member], out=out).to_numpy(), values)
    assert_array_equal(out, values)
    if library is pd:
        with pytest.raises(ValueError, match="overlaps"):
            ff.mean([member, member], out=values)


def test_labels_longer_than_frames_with_a_default_index_are_refused():
    profiles, truth = ensemble()
    members = [pd.DataFrame(rows) for rows in profiles[60:].swapaxes(0, 1)]
    with pytest.raises(ValueError, match="one value per sample"):
        ff.DecisionTemplates().fit(members, pd.Series(truth))
    expected = ff.DecisionTemplates().fit(profiles[60:], truth[60:]).templates_
    assert_allclose(ff.DecisionTemplates().fit(members, pd.Series(truth).iloc[60:]).templates_, expected)
    indexed = [member.set_axis(range(60, 120)) for member in members]
    assert_allclose(ff.DecisionTemplates().fit(indexed, pd.Series(truth)).templates_, expected)


def test_labelled_parameters_in_another_order_are_refused():
    profiles, truth = ensemble()
    members = dict(zip("wxyz", scrambled(pd, profiles), strict=True))
    priors, weights = pd.Series([0.5, 0.3, 0.2], CLASSES), pd.Series([1.0, 2, 3, 4], list("wxyz"))
    assert_array_equal(ff.product(members, priors=priors), ff.product(profiles, priors=[0.5, 0.3, 0.2]))
    assert_array_equal(ff.weighted_average(members, weights), ff.weighted_average(profiles, [1, 2, 3, 4]))
    with pytest.raises(ValueError, match="priors is labelled"):
        ff.product(members, priors=priors.sort_index())
    with pytest.raises(ValueError, match="weights is labelled"):
        ff.weighted_average(members, weights.iloc[::-1])
    with pytest.raises(ValueError, match="priors is labelled"):
        ff.FixedRule("product", priors=priors, sanity_check=False).fit(profiles, np.array(CLASSES)[truth])


def test_temperature_scaling_keeps_frames_and_names(library):
    profiles, truth = ensemble()
    expected = ff.TemperatureScaling().fit(profiles, truth)
    members = dict(zip("wxyz", scrambled(library, profiles), strict=True))
    scaling = ff.TemperatureScaling().fit(members, np.array(CLASSES)[truth])
    assert_allclose(scaling.temperatures_, expected.temperatures_)
    scaled = scaling.transform(dict(reversed(members.items())))
    for i, name in enumerate("wxyz"):
        assert_allclose(scaled[name][CLASSES].to_numpy(), expected.transform(profiles)[:, i])


def test_converters_keep_frames(library):
    scores = np.random.default_rng(0).integers(0, 9, (20, 2, 3)).astype("f4")
    members = scrambled(library, scores)
    for convert in (ff.convert.softmax, ff.convert.leaf_probabilities):
        fused = ff.mean(convert(members))
        assert list(fused.columns) == CLASSES and fused.to_numpy().dtype == np.float32
        assert_allclose(fused.to_numpy(), ff.mean(convert(scores)), rtol=1e-6)
    assert_array_equal(ff.convert.sigmoid(members[0]), ff.convert.sigmoid(scores[:, 0]))
    near = ff.convert.distance_weighted(members[0], [0, 0, 1], 2)
    assert_array_equal(near, ff.convert.distance_weighted(scores[:, 0], [0, 0, 1], 2))


def test_single_scores_are_aligned_by_index():
    first, second = pd.Series([0.2, 0.9], ["x", "y"]), pd.Series([0.7, 0.4], ["y", "x"], dtype="Float64")
    assert_allclose(ff.binary({"a": first, "b": second})[..., 1], [[0.2, 0.4], [0.9, 0.7]])
    assert_array_equal(ff.convert.sigmoid([first, second])[1], ff.convert.sigmoid([0.4, 0.7]))
    with pytest.raises(ValueError, match="member 1 has no row with the index 'x'"):
        ff.binary([first, second.iloc[:1]])


@pytest.mark.parametrize("other", [["yes", "no"], ["no"]])
def test_binary_refuses_names_that_disagree_on_the_positive_class(library, other):
    with pytest.raises(ValueError, match="disagree on the positive class"):
        ff.binary([frame(library, [[0.4, 0.6]], ["no", "yes"]), frame(library, [[0.5] * len(other)], other)])


def test_binary_knows_the_negative_class_in_any_spelling_and_in_a_series(library):
    first = pd.DataFrame([[0.4, 0.6]], columns=[0.0, 1.0])
    with pytest.raises(ValueError, match="disagree on the positive class"):
        ff.binary([first, frame(library, [[0.6, 0.4]], ["1", "0"])])
    assert_array_equal(ff.binary([first, frame(library, [[0.4, 0.6]], ["0", "1"])]), [[[0.4, 0.6]] * 2])
    named = frame(library, [[0.4, 0.6]], ["no", "yes"])
    with pytest.raises(ValueError, match="disagree on the positive class"):
        ff.binary([named, named["no"]])
    assert_array_equal(ff.binary([named, named["yes"]]), [[[0.4, 0.6]] * 2])
