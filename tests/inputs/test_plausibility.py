"""Input that its own values refute is refused, on every path, and right input never is."""

import warnings

import numpy as np
import pandas as pd
import pytest
from form_cases import STORAGE, ordinary_values
from scipy.special import logit

import fastfusion as ff
from fastfusion import FusionWarning, ImplausibleInput
from fastfusion.inputs.forms import Form, read_profiles
from fastfusion.inputs.plausibility import implausibility

DIGITS, LABELS = ff.datasets.load_digits_ensemble()
LOGITS = np.log(DIGITS + 1e-9)
EIGHTS = DIGITS[:, :, 8].astype(float)
MULTI_LABEL = (np.random.default_rng(0).random((64, 7, 10)) ** 4).astype(np.float32)
SCORES, _ = ordinary_values("binary", 256, 5, 2)
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def refused(pattern):
    return pytest.raises(ImplausibleInput, match=pattern)


def members(array):
    return [member.copy() for member in array.swapaxes(0, 1)]


def as_images(profiles):
    """Each member as (2, c, 4, 8)."""
    return [np.moveaxis(member.reshape(2, 4, 8, -1), -1, 1).copy() for member in members(profiles[:64])]


def like(given, make):
    return [make(member) for member in given] if isinstance(given, list) else make(given)


@pytest.mark.parametrize("storage", STORAGE)
def test_logits_that_are_probabilities_are_refused_before_and_after_right_calls(storage):
    profiles, scores, multi_label = (array.astype(storage) for array in (DIGITS[:64], SCORES, MULTI_LABEL))
    for given, input, mend, axes in [
        (profiles, "logits", "probabilities", {}),
        (profiles[0], "logits", "probabilities", {}),
        (members(profiles), "logits", "probabilities", {}),
        (as_images(profiles), "logits", "probabilities", {"class_axis": 1}),
        (multi_label, "multilabel_logits", "multilabel", {}),
        (scores, "binary_logits", "binary", {}),
        (members(scores), "binary_logits", "binary", {}),
    ]:
        for _ in range(2):
            with refused(f'pass input="{mend}"'):
                ff.mean(given, input=input, **axes)
            ff.mean(like(given, np.zeros_like), input=input, **axes)
        ff.mean(given, input=input, sanity_check=False, **axes)


def test_one_member_alone_is_named():
    with refused("member 'net' look like probabilities"):
        ff.mean({"tree": LOGITS[:, 1], "net": DIGITS[:, 0]}, input="logits")
    margins = logit(SCORES)
    ff.mean(margins, input="binary_logits")
    margins[:, 4] = SCORES[:, 4]
    with refused("member 4 look like probabilities"):
        ff.mean(margins, input="binary_logits")


def test_frames_absent_members_fits_and_labels_are_judged_too():
    holed = DIGITS[:64].copy()
    holed[0, 0] = np.nan
    for given in ([pd.DataFrame(member) for member in members(DIGITS[:64])], holed, [None, *members(holed)]):
        with refused("input="):
            ff.mean(given, input="logits", nan_policy="omit")
    with refused("input="):
        ff.mean(pd.DataFrame(SCORES), input="binary_logits")
    with refused("input="):
        ff.WeightedAverage(input="logits").fit(DIGITS, LABELS)
    with refused("input="):
        ff.WeightedAverage(input="logits").fit(LOGITS, LABELS).predict(DIGITS)


@pytest.mark.parametrize("storage", STORAGE)
def test_classes_first(storage):
    profiles = DIGITS[:64].astype(storage)
    images = as_images(profiles)
    for given, axis, axes in [
        (images, 1, {}),
        ([member.T.copy() for member in members(profiles)], 0, {}),
        (np.stack(images), 2, {"member_axis": 0}),
        (np.stack(images, 1), 2, {"member_axis": 1}),
        (np.stack(images, -1), 1, {"member_axis": -1}),
        (profiles.swapaxes(1, 2).copy(), 1, {}),
    ]:
        for _ in range(2):
            with refused(f"pass class_axis={axis}"):
                ff.mean(given, **axes)
            ff.mean(like(given, np.zeros_like), **axes)
        ff.mean(given, class_axis=axis, **(axes or ({} if isinstance(given, list) else {"member_axis": 2})))
    ff.mean(images, class_axis=-1)


def test_logits_with_four_axes_need_a_class_axis():
    images = as_images(LOGITS)
    for given, axes in [(images, {}), (np.stack(images), {"member_axis": 0})]:
        with refused("pass class_axis"):
            ff.mean(given, input="logits", **axes)
        unchecked = ff.mean(given, input="logits", sanity_check=False, **axes)
        np.testing.assert_array_equal(unchecked, ff.mean(given, input="logits", class_axis=-1, **axes))
    assert ff.mean([member[0] for member in images], input="logits").shape == (10, 4, 8)


def test_a_members_classes_taken_for_binary_members():
    pairs = np.stack([1 - SCORES, SCORES], axis=-1)
    one_pair_among_scores = np.c_[SCORES[:, :3], pairs[:, 3]]
    flat = pairs.reshape(len(pairs), -1)
    for given in (pairs, pairs[:, 0], flat, pd.DataFrame(flat), one_pair_among_scores, DIGITS.reshape(-1, 70)):
        with refused("sum to 1, as one member's classes do"):
            ff.mean(given, input="binary")
        ff.mean(given, input="binary", member_axis=-1)
    ff.mean(pairs, input="binary", member_axis=1, class_axis=-1)


def test_a_table_taken_for_one_profile():
    for table, mend in [
        (np.stack([1 - SCORES, SCORES], axis=-1).reshape(-1, 10), r"reshape\(len\(profiles\), -1, 2\)"),
        (DIGITS.reshape(-1, 70), r"reshape\(len\(profiles\), -1, 10\)"),
        (EIGHTS, 'input="binary"'),
    ]:
        with refused(mend):
            ff.mean(table)
        assert ff.mean(table, member_axis=0).shape == table.shape[1:]


@pytest.mark.parametrize("storage", STORAGE)
def test_members_first(storage):
    for batch, input in [
        (DIGITS[:32, :3], "probabilities"),
        (DIGITS[np.argsort(LABELS)], "probabilities"),
        (LOGITS[:16, :5], "logits"),
        (SCORES[:64], "binary"),
        (EIGHTS, "binary"),
    ]:
        stacked = np.stack(members(batch)).astype(storage)
        with refused("pass member_axis=0"):
            ff.mean(stacked, input=input)
        with refused("pass member_axis=0"):
            ff.FixedRule("median", input=input).predict(stacked)
        for axis in (0, 1):
            ff.mean(stacked, input=input, member_axis=axis)
        ff.mean(list(stacked), input=input)


def test_label_maps_are_no_supports():
    with pytest.raises(ValueError, match="one-hot"):
        ff.majority_vote([np.array([[1, 1, 3]]), np.array([[1, 2, 3]])])
    masks = list(np.random.default_rng(0).integers(0, 2, (3, 16, 16)))
    with refused('input="binary"'):
        ff.majority_vote(masks)
    np.testing.assert_allclose(ff.majority_vote(masks, input="binary"), np.mean(masks, axis=0))
    ff.majority_vote(np.eye(10, dtype=int)[DIGITS.argmax(axis=2)])


def test_rows_that_do_not_sum_to_one_are_normalised_with_a_hint():
    model = ff.FixedRule("mean")
    model.predict_proba(DIGITS[:64].copy())
    for call in (model.predict_proba, model.predict_proba, model.predict_log_proba, ff.product, ff.uncertainty):
        with pytest.warns(FusionWarning, match='input="multilabel"') as caught:
            call(MULTI_LABEL)
        assert [warning.filename for warning in caught] == [__file__]
    model.predict(MULTI_LABEL), model.supports(MULTI_LABEL)
    for settled in ({"normalize": True}, {"normalize": False}, {"input": "multilabel"}, {"sanity_check": False}):
        ff.product(MULTI_LABEL, **settled)
    scorer = model.scorer(shape=(7, 10))
    with pytest.warns(FusionWarning, match='input="multilabel"'):
        scorer(MULTI_LABEL[0])
    scorer(MULTI_LABEL[1]), scorer(MULTI_LABEL)


def test_a_mistake_is_seen_after_right_calls_of_the_same_shape():
    batch = DIGITS[:32]
    for call, right, wrong in [
        (lambda x: ff.mean(x, input="binary"), SCORES[:, :2], np.stack([1 - SCORES[:, 0], SCORES[:, 0]], 1)),
        (ff.mean, np.tile(DIGITS[:7, :4], (1, 8, 1)), batch.swapaxes(0, 1)),
        (lambda x: ff.mean(x, input="binary"), np.tile(SCORES[:5, :4], 16), SCORES[:64].T),
    ]:
        for _ in range(3):
            call(right.copy())
        with refused("."):
            call(wrong.copy())


def test_a_scorer_judges_every_call():
    scorer = ff.FixedRule("mean", input="logits").scorer(shape=(7, 10))
    for form in (lambda x: x[0], lambda x: x[:8], lambda x: x[0].tolist(), lambda x: list(x[0]), members):
        for _ in range(2):
            scorer(form(np.zeros_like(DIGITS))), scorer(form(LOGITS)), scorer.label(form(LOGITS))
            for method in (scorer, scorer.label):
                with refused("input="):
                    method(form(DIGITS))


@pytest.mark.slow
def test_a_scorers_kernel_gives_a_status_for_probabilities_in_place_of_logits():
    kernel, out = ff.FixedRule("mean", input="logits").scorer(shape=(7, 10)).kernel, np.empty(10)
    assert [kernel(profile[0].astype(float), out) for profile in (LOGITS, DIGITS, 0 * DIGITS)] == [0, 1, 0]


def test_a_dict_is_refused_where_its_order_would_decide():
    batch = {f"m{i}": DIGITS[:5, i] for i in range(7)}
    request = {name: rows[0].tolist() for name, rows in batch.items()}
    measure = ff.FuzzyMeasure.from_densities(np.linspace(0.1, 0.4, 7))
    for model in (
        ff.WeightedAverage(),
        ff.FixedRule("choquet", measure=measure),
        ff.Calibrated("mean", where="members"),
    ):
        model.fit(DIGITS[:200], LABELS[:200]).predict_proba(list(batch.values()))
        for call, given in [(model.predict_proba, batch), (model.scorer(), request), (model.scorer(), batch)]:
            with refused("order of the dict's keys"):
                call(given)
    unchecked = ff.WeightedAverage(sanity_check=False).fit(DIGITS, LABELS)
    np.testing.assert_array_equal(unchecked.predict_proba(batch), unchecked.predict_proba(DIGITS[:5]))
    for symmetric in (ff.FixedRule("median"), ff.FixedRule("owa", weights=np.arange(7))):
        symmetric.fit(DIGITS, LABELS)
        np.testing.assert_array_equal(symmetric.predict_proba(batch), symmetric.predict_proba(DIGITS[:5]))


def test_a_class_that_is_spelt_in_two_ways_is_refused():
    frame = pd.DataFrame({"cat": [0.1], "dog": [0.1], "grey fox": [0.8]})
    respelt = frame.rename(columns={"grey fox": "gray fox"})
    with refused(r"\['grey fox', 'gray fox'\]"):
        ff.mean([frame, respelt])
    with pytest.warns(FusionWarning, match="lacks"):
        assert ff.mean([frame, respelt], sanity_check=False).shape == (1, 4)


def objections(values, input, starts=12, sizes=(1, 2, 3, 5, 8, 16, 32, 64, 300, 10**6)):
    """To batches from all over the data, as one array and as a list."""
    form, found = Form(input), []
    for size in sizes:
        for start in np.unique(np.linspace(0, max(len(values) - size, 0), starts, dtype=int)):
            batch = values[start : start + size]
            source = read_profiles(list(batch.swapaxes(0, 1)) if start % 3 == 2 else batch, form)
            if message := implausibility(source, form):
                found.append((input, size, int(start), message))
    return found


def scales(profiles):
    """The same ensemble on every scale that users hold."""
    logs = np.log(profiles.clip(1e-9))
    margins = logit(profiles.astype(float).clip(1e-7, 1 - 1e-7))
    yield from [(profiles, "probabilities"), (profiles[..., -1], "binary"), (margins[..., -1], "binary_logits")]
    yield from [(logs, "logits"), (logs - logs.mean(2, keepdims=True), "logits"), (logs - logs[..., :1], "logits")]
    yield from [(profiles, "multilabel"), (margins, "multilabel_logits")]


def objections_to_ensemble(profiles, labels, starts=12):
    orders = slice(None), np.argsort(labels, kind="stable"), np.argsort(profiles[..., -1].mean(axis=1))
    return [found for order in orders for scale in scales(profiles[order]) for found in objections(*scale, starts)]


@pytest.mark.slow
def test_no_slice_of_the_digits_is_refused():
    assert not objections_to_ensemble(DIGITS, LABELS, 4)
    assert not objections_to_ensemble(np.tile(DIGITS, (1, 3, 1)), LABELS, 4)


@pytest.mark.slow
def test_no_slice_of_a_real_ensemble_is_refused(shared_data):
    def stacked(pattern, read=np.load):
        return np.stack([read(path) for path in sorted(shared_data.glob(pattern))], axis=1)

    income, iris = (
        stacked(f"mljar_{name}/*.csv", lambda path: pd.read_csv(path).to_numpy()) for name in ("income", "iris")
    )
    ecg, cifar = stacked("ecg_multilabel/model_*.npy"), stacked("cifar10_misaligned/*[0-9n].npy")
    saved = map(np.load, [shared_data / "mfeat" / "profiles.npz", *shared_data.glob("streams/*.npz")])
    for profiles, labels in [
        *((file["profiles"], file["labels"]) for file in saved),
        (np.stack([1 - income[..., 1], income[..., 1]], axis=2), income[:, 0, 0]),
        (iris[..., 1:], iris[:, 0, 0]),
        (ecg, ecg.mean(axis=1).argmax(axis=1)),
    ]:
        assert not objections_to_ensemble(profiles, labels, 4)
    assert not objections(cifar, "logits")


def made_up(rng, shape):
    """Test data, with the values of `input` under which a user would pass each."""
    anything = ("probabilities", "multilabel", "binary", "logits", "multilabel_logits", "binary_logits")
    yield from [(rng.random(shape), anything), (np.zeros(shape), anything), (np.full(shape, 1 / shape[-1]), anything)]
    yield np.eye(shape[-1])[rng.integers(shape[-1], size=shape[:-1])], anything
    yield np.broadcast_to(rng.dirichlet(np.ones(shape[-1])), shape), anything[:3]
    yield from [(rng.dirichlet(np.full(shape[-1], spread), shape[:-1]), anything[:3]) for spread in (0.1, 1, 100)]
    yield from [(rng.normal(size=shape) * scale, anything[3:]) for scale in (0.01, 1, 30)]


@pytest.mark.slow
def test_random_test_data_is_never_refused():
    rng = np.random.default_rng(0)
    for shape in [(n, L, c) for n in (2, 7, 64, 500) for L in (1, 2, 8, 300) for c in (2, 3, 10)]:
        for values, inputs in made_up(rng, shape):
            for input in inputs:
                given = values[..., 0] if input.startswith("binary") else values
                assert not objections(given, input, 1, [10**6]), (shape, values[0, 0])
                assert not implausibility(read_profiles(given[0], Form(input)), Form(input))


def test_a_few_rows_are_no_evidence():
    ff.mean([[0.2, 0.8], [0.6, 0.4], [0.7, 0.3]], input="logits")
    ff.mean(np.array([[0.2, 0.7], [0.9, 0.4]]), input="binary_logits")
    ff.mean(np.array([[0.2, 0.8], [0.9, 0.1], [0.5, 0.5], [0.3, 0.7]]), input="binary")
    ff.FixedRule("mean").predict_proba(DIGITS.round(2))
    ff.FixedRule("mean").predict_proba(np.ma.masked_array(DIGITS))


def test_weak_members_whose_scores_hover_around_a_half_are_not_refused():
    ff.mean(0.5 + 0.003 * np.random.default_rng(0).normal(size=(500, 2)), input="binary")


@pytest.mark.slow
def test_members_with_unlike_thresholds_are_not_taken_for_samples():
    rng = np.random.default_rng(0)
    for count, bias in [(12, 2.5), (60, 1), (300, 1)]:
        margins = np.sort(rng.normal(-2, 2, (3000, 1)), axis=0) + rng.normal(
            rng.normal(0, bias, count), 0.5, (3000, count)
        )
        assert not objections(margins, "binary_logits", 30, (2, 4, 8, 32))


def test_scores_that_were_sorted_by_their_mean_may_pass_through_a_sum_of_one():
    scores = np.random.default_rng(0).random((20_000, 4))
    scores = scores[np.argsort(abs(scores.sum(axis=1) - 1))[:32]]
    ff.mean(scores[np.argsort(scores.mean(axis=1))], input="binary")


def test_the_compiled_glance_lets_through_nothing_that_the_verdict_refuses():
    rng, verdicts = np.random.default_rng(0), set()
    for trial in range(300):
        input, n = ("logits", "binary_logits", "multilabel_logits")[trial % 3], rng.choice([1, 3, 6, 16, 40])
        values = rng.dirichlet(np.full(6, rng.choice([0.1, 1, 5])), (n, 7)) * rng.choice([1, 1, 1.002, 0.98])
        values[rng.random((n, 7)) < rng.choice([0, 0.3])] = rng.choice([np.nan, np.nan, -1, 0])
        values = values[..., 0].copy() if input == "binary_logits" else values
        form = Form(input, omit=True)
        is_refused = implausibility(read_profiles(values, form), form) is not None
        verdicts.add((input, is_refused))
        ff.mean(np.full_like(values, -1), input=input, nan_policy="omit")  # which makes the shortcut
        with refused("look like probabilities") if is_refused else warnings.catch_warnings():
            ff.mean(values, input=input, nan_policy="omit")
    assert len(verdicts) == 6


def test_dask_arrays_are_judged_when_they_are_computed():
    da = pytest.importorskip("dask.array")
    lazy = da.from_array(DIGITS[:120], chunks=(40, -1, -1))
    for given, keywords, mend in [
        (da.stack([lazy[:, i] for i in range(7)]), {}, "member_axis=0"),
        (lazy, {"input": "logits"}, "input="),
        ([LOGITS[:120, 0], lazy[:, 1]], {"input": "logits"}, "member 1"),
        (lazy.swapaxes(1, 2), {}, "class_axis=1"),
        (lazy.reshape(120, 70), {"input": "binary"}, "sum to 1"),
    ]:
        result = ff.mean(given, **keywords)
        with refused(mend):
            result.compute()
        ff.mean(given, sanity_check=False, **keywords).compute()
    many = np.tile(DIGITS[:6], (1, 2, 1))
    np.testing.assert_array_equal(ff.mean(da.from_array(many, chunks=(1, -1, -1))), ff.mean(many))
