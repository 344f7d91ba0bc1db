"""Mistakes that would give a confident wrong answer draw a warning, and right calls stay quiet."""

import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from form_cases import STORAGE, ordinary_values
from scipy.special import expit, logit

import fastfusion as ff

DIGITS, LABELS = ff.datasets.load_digits_ensemble()
MULTI_LABEL = (np.random.default_rng(0).random((64, 7, 10)) ** 2).astype(np.float32)
SCORES, TWO_LABELS = ordinary_values("binary", 64, 5, 2)
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@contextmanager
def warns_once(pattern):
    with pytest.warns(UserWarning, match=pattern) as caught:
        yield
    assert [warning.filename for warning in caught] == [__file__]


def members(array):
    return [member.copy() for member in array.swapaxes(0, 1)]


def as_images(profiles):
    """Each member as (2, c, 4, 8)."""
    return [np.moveaxis(member.reshape(2, 4, 8, -1), -1, 1).copy() for member in members(profiles[:64])]


@pytest.mark.parametrize("storage", STORAGE)
def test_logits_that_are_probabilities(storage):
    profiles, scores, multi_label = (array.astype(storage) for array in (DIGITS[:64], SCORES, MULTI_LABEL))
    for given, input, mend, axes in [
        (profiles, "logits", "probabilities", {}),
        (profiles[0], "logits", "probabilities", {}),
        (members(profiles), "logits", "probabilities", {}),
        (as_images(profiles), "logits", "probabilities", {"class_axis": 1}),
        (multi_label, "multilabel_logits", "probabilities", {}),
        (scores, "binary_logits", "binary", {}),
        (members(scores), "binary_logits", "binary", {}),
    ]:
        for _ in range(2):
            with warns_once(f'pass input="{mend}"'):
                ff.mean(given, input=input, **axes)


def test_frames_absent_members_fits_and_labels_are_doubted_too():
    holed = DIGITS[:64].copy()
    holed[0, 0] = np.nan
    for given in ([pd.DataFrame(member) for member in members(DIGITS[:64])], holed, [None, *members(holed)]):
        with warns_once("input="):
            ff.mean(given, input="logits", nan_policy="omit")
    with warns_once("input="):
        ff.mean(pd.DataFrame(SCORES), input="binary_logits")
    with warns_once("input="):
        model = ff.WeightedAverage(input="logits").fit(DIGITS, LABELS)
    with warns_once("input="):
        model.predict(DIGITS)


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
        for rule in (ff.mean, ff.product):
            with warns_once(f"pass class_axis={axis}"):
                rule(given, **axes)
        ff.mean(given, class_axis=axis, **(axes or ({} if isinstance(given, list) else {"member_axis": 2})))
    ff.mean(images, class_axis=-1)


def test_classes_taken_for_binary_members():
    pairs = np.stack([1 - SCORES, SCORES], axis=-1)
    for given in (pairs, pairs[:, 0]):
        with warns_once("class_axis=-1"):
            ff.mean(given, input="binary")
        ff.mean(given, input="binary", member_axis=-1)
    ff.mean(pairs, input="binary", member_axis=1, class_axis=-1)


@pytest.mark.parametrize("storage", STORAGE)
def test_members_first(storage):
    logits = np.log(DIGITS[:32, :5] + 1e-9)
    for batch, input in [(DIGITS[:32, :5], "probabilities"), (logits, "logits"), (SCORES[:32], "binary")]:
        stacked = np.stack(members(batch)).astype(storage)
        with warns_once("pass member_axis=0"):
            ff.mean(stacked, input=input)
        with warns_once("pass member_axis=0"):
            ff.FixedRule("median", input=input).predict(stacked)
        for axis in (0, 1):
            ff.mean(stacked, input=input, member_axis=axis)
        ff.mean(list(stacked), input=input)


@pytest.mark.parametrize("normalize", [{}, {"normalize": True}, {"normalize": False}], ids=str)
@pytest.mark.parametrize("rule", ["mean", "product"])
def test_multi_label_rows_as_probabilities(rule, normalize):
    for given, input in [(MULTI_LABEL, "probabilities"), (logit(MULTI_LABEL), "multilabel_logits")]:
        model = ff.FixedRule(rule, input=input, **normalize)
        for predict in (model.predict_proba, model.predict_log_proba):
            with warns_once(r"supports\(\)"):
                predict(given)
        model.predict(given)
        if normalize or rule == "mean":
            model.supports(given)


def test_a_mistake_is_seen_after_right_calls_of_the_same_shape():
    batch, model = DIGITS[:32], ff.FixedRule("mean")
    for call, right, wrong in [
        (lambda x: ff.mean(x, input="logits"), np.log(batch + 1e-9), batch),
        (lambda x: ff.mean(x, input="binary_logits"), logit(SCORES), SCORES),
        (lambda x: ff.mean(x, input="binary"), SCORES[:, :2], np.stack([1 - SCORES[:, 0], SCORES[:, 0]], 1)),
        (lambda x: ff.mean(members(x)), batch[:10], batch[[0] * 5 + [1] * 5].swapaxes(0, 2)),
        (ff.mean, np.tile(DIGITS[:7, :4], (1, 8, 1)), batch.swapaxes(0, 1)),
        (model.predict_proba, batch, MULTI_LABEL[:32]),
    ]:
        for _ in range(3):
            call(right.copy())
        with warns_once("."):
            call(wrong.copy())


def test_a_scorer_checks_its_first_batch_only():
    for input, given, mend in [("logits", DIGITS, "input="), ("probabilities", MULTI_LABEL, r"supports\(\)")]:
        for first in (given[0], given[:8], given[0].tolist()):
            scorer = ff.FixedRule("mean", input=input).scorer(shape=(7, 10))
            with warns_once(mend):
                scorer(first)
            scorer(given[1]), scorer(given[:20])


def test_what_is_merely_even_or_small_stays_quiet():
    ff.mean(np.full((8, 4, 3), 0.25))
    ff.mean(np.full((20, 4, 2), 0.5), input="logits")
    ff.mean(np.zeros((20, 4)), input="binary_logits")
    ff.mean(np.full((20, 2), 0.5), input="binary")
    ff.mean(np.array([[0.2, 0.7], [0.9, 0.4]]), input="binary_logits")
    ff.mean(np.tile(np.eye(10), (5, 1, 1)))
    ff.FixedRule("mean").predict_proba(DIGITS.round(2))
    ff.FixedRule("mean").predict_proba(np.ma.masked_array(DIGITS))


def warnings_on_slices(values, input, count=60):
    """From small batches all over the data, as one array and as a list."""
    model = ff.FixedRule("mean", input=input)
    is_multi_label = input == "multilabel_logits" or (input == "probabilities" and values.sum(2).mean() < 0.9)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for size in (1, 2, 3, 5, 8, 16, 32, 64):
            for start in np.unique(np.linspace(0, max(len(values) - size, 0), count, dtype=int)):
                # A new model, since a shape that has been met gets only a glance.
                fresh = ff.FixedRule(**model.get_params())
                batch = values[start : start + size]
                (fresh.supports if is_multi_label else fresh.predict_proba)(members(batch) if start % 3 == 0 else batch)
    return [str(warning.message) for warning in caught]


def test_slices_of_the_digits_stay_quiet():
    by_class, twice = DIGITS[np.argsort(LABELS, kind="stable")], np.tile(DIGITS, (1, 2, 1))
    for values in (DIGITS, by_class, twice, twice[np.argsort(LABELS, kind="stable")]):
        assert not warnings_on_slices(values, "probabilities", 20)
    assert not warnings_on_slices(np.log(by_class + 1e-9), "logits", 20)
    assert not warnings_on_slices(logit(DIGITS[..., 8].clip(1e-6, 1 - 1e-6)), "binary_logits", 20)


def test_slices_of_real_ensembles_stay_quiet(shared_data):
    def stacked(pattern, read=np.load):
        return np.stack([read(path) for path in sorted(shared_data.glob(pattern))], axis=1)

    def table(path):
        return pd.read_csv(path).to_numpy()[:, 1:]

    income, ecg = stacked("mljar_income/*.csv", table)[..., 0], stacked("ecg_multilabel/model_*.npy")
    margins = logit(income.clip(1e-7, 1 - 1e-7))
    for values, input in [
        (np.load(shared_data / "mfeat" / "profiles.npz")["profiles"], "probabilities"),
        (stacked("mljar_iris/*.csv", table), "probabilities"),
        (stacked("cifar10_misaligned/*[0-9n].npy"), "logits"),
        (income, "binary"),
        (income[:, 3:5], "binary"),
        (margins, "binary_logits"),
        (margins[np.argsort(expit(margins).mean(1))], "binary_logits"),
        (ecg, "probabilities"),
        (logit(ecg.clip(1e-7, 1 - 1e-7)), "multilabel_logits"),
    ]:
        assert not warnings_on_slices(values, input, 30), input
    with warns_once(r"supports\(\)"):
        ff.FixedRule("mean").predict_proba(ecg)
