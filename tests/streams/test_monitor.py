import json
import pickle

import numpy as np
import pytest
from made_streams import FAULTS, broken, ensemble

import fastfusion as ff

REFERENCE, RECENT = ensemble(2000)[0], ensemble(500, seed=1)[0]


def words(health):
    return " ".join(str(health).split())


@pytest.mark.parametrize("members", [3, 4, 7])
@pytest.mark.parametrize("fault", FAULTS)
def test_it_names_the_broken_digit_classifier_and_no_other(fault, members):
    digits = np.random.default_rng(0).permutation(ff.datasets.load_digits_ensemble()[0])[:, :members]
    monitor = ff.Monitor().fit(digits[500:])
    assert [monitor.check(broken(digits[:500], i, fault)).suspects for i in range(3)] == [[0], [1], [2]]


@pytest.mark.slow
def test_healthy_batches_raise_no_alarm():
    monitor = ff.Monitor().fit(REFERENCE)
    reports = [monitor.check(ensemble(500, seed=seed)[0]) for seed in range(1, 51)]
    assert np.mean([bool(health.suspects or health.shift.any()) for health in reports]) <= 0.02
    assert max(health.population_shift for health in reports) < 0.1


def test_a_new_mix_of_classes_is_blamed_on_no_member():
    monitor = ff.Monitor().fit(REFERENCE)
    reports = [monitor.check(ensemble(500, seed=seed, priors=np.array([5, 1, 1]) / 7)[0]) for seed in range(1, 41)]
    assert np.mean([bool(health.suspects) for health in reports]) <= 0.05
    assert all(0.25 < health.population_shift < 0.45 for health in reports)


def test_a_fault_that_shows_only_in_a_rare_class_is_found():
    reference, recent = (ensemble(n, classes=2, seed=n, priors=[0.97, 0.03])[0][..., 1] ** 4 for n in (5000, 1000))
    monitor = ff.Monitor(input="binary").fit(reference)
    assert monitor.check(recent).suspects == []
    recent[:, 3] = recent[:, 3].clip(max=0.3)
    assert monitor.check(recent).suspects == [3]


def test_the_report_says_why():
    recent = broken(broken(ensemble(500, 8, seed=1)[0], 0, "stuck"), 1, "classes swapped")
    recent[::2, 2] = np.nan
    monitor = ff.Monitor().fit(dict(zip("abcdefgh", ensemble(2000, 8)[0].swapaxes(0, 1), strict=True)))
    health = monitor.check({name: recent[:, i] for i, name in reversed(list(enumerate("abcdefg")))})
    assert health.suspects == ["a", "b", "c", "h"]
    assert health.absent.tolist() == [0, 0, 0.5, 0, 0, 0, 0, 1]
    for reason in ("'a' is constant", "'b' has moved against the others", "'c' is absent from 50.0%"):
        assert reason in words(health)
    assert json.loads(json.dumps(health.to_dict()))["shift"] == health.shift.tolist()
    assert pickle.loads(pickle.dumps(health)).to_dict() == health.to_dict()


def test_what_a_member_always_did_is_no_fault():
    reference, recent = broken(REFERENCE, 0, "uniform"), broken(RECENT, 0, "uniform")
    for rows in (reference, recent):  # like a tree with three leaves
        rows[:, 1] = np.eye(3)[rows[:, 2:].sum(axis=1).argmax(axis=1)] * 0.7 + 0.1
    reference[::3, 2] = recent[::3, 2] = np.nan
    monitor = ff.Monitor().fit(reference)
    assert monitor.check(recent.astype("f4")).suspects == []
    assert (
        monitor.check(recent[(recent[:, [1, 3, 4], 0] > 0.5).all(axis=1)]).suspects == []
    )  # the tree is constant here


@pytest.mark.parametrize("samples", [0, 1, 2, 10])
def test_a_few_samples_are_no_evidence(samples):
    recent = RECENT[:samples].copy()
    recent[:1, 0] = np.nan
    health = ff.Monitor().fit(REFERENCE).check(recent)
    assert health.suspects == []
    assert np.isfinite([*health.shift, *health.absent, health.population_shift]).all()


def test_of_two_members_it_cannot_tell_which_is_at_fault():
    monitor = ff.Monitor().fit(REFERENCE[:, :2])
    health = monitor.check(broken(RECENT[:, :2], 0, "rows shuffled"))
    assert health.suspects == []
    assert "disagree" in words(health)
    assert "cannot tell which is at fault" in words(health)
    assert "disagree" not in words(monitor.check(RECENT[:, :2]))


def test_it_reports_on_a_batch_that_other_calls_refuse():
    logits = np.log(RECENT)
    logits[:, 2] = RECENT[:, 2]
    with pytest.raises(ff.ImplausibleInput):
        ff.mean(logits, input="logits")
    health = ff.Monitor(input="logits").fit(np.log(REFERENCE)).check(logits)
    assert health.suspects == [2]
    assert "look like probabilities" in words(health)


def as_frames(profiles):
    pandas = pytest.importorskip("pandas")
    return [pandas.DataFrame(rows, columns=list("xyz")) for rows in profiles.swapaxes(0, 1)]


FORMS = {
    "members first": (lambda x: x.swapaxes(0, 1), {"member_axis": 0}),
    "images": (lambda x: [rows.reshape(5, -1, 3).swapaxes(1, 2) for rows in x.swapaxes(0, 1)], {"class_axis": 1}),
    "logits": (np.log, {"input": "logits"}),
    "frames": (as_frames, {}),
    "tensor": (lambda x: pytest.importorskip("torch").tensor(x, requires_grad=True), {}),
    "dask": (lambda x: pytest.importorskip("dask.array").from_array(x, (200, -1, -1)), {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("samples", [500, 12_000])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_report(form, samples):
    (convert, options), recent = FORMS[form], broken(ensemble(samples, seed=1)[0], 3, "noise")
    health = ff.Monitor(**options).fit(convert(REFERENCE)).check(convert(recent))
    assert health.suspects == [3]
    assert health.to_dict() == ff.Monitor().fit(REFERENCE).check(recent).to_dict()


def test_a_table_of_scores_names_its_columns():
    pandas = pytest.importorskip("pandas")
    reference, recent = (
        pandas.DataFrame(ensemble(n, classes=2, seed=n)[0][..., 1], columns=list("abcde")) for n in (2000, 11_000)
    )
    assert ff.Monitor(input="binary").fit(reference).check(recent.assign(d=0.0).iloc[:, ::-1]).suspects == ["d"]


def test_multi_label_scores_are_watched_too():
    rng = np.random.default_rng(0)
    margins = 4 * (rng.random((2500, 1, 6)) < 0.1) - 3 + rng.normal(size=(2500, 5, 6))
    monitor = ff.Monitor(input="multilabel_logits").fit(margins[500:])
    assert monitor.check(margins[:500]).suspects == []
    assert monitor.check(broken(margins[:500], 1, "rows shuffled")).suspects == [1]


@pytest.mark.slow
def test_with_many_classes_the_rare_ones_share_a_group():
    reference, recent = (ensemble(n, classes=200, seed=n)[0] for n in (1500, 500))
    monitor = ff.Monitor().fit(reference)
    assert monitor.check(recent).suspects == []
    assert monitor.check(broken(recent, 4, "classes swapped")).suspects == [4]


@pytest.mark.slow
def test_its_file_gives_the_same_report_and_does_not_grow(tmp_path):
    sizes, recent = [], broken(RECENT, 1, "second softmax")
    for samples in (200, 120_000):
        monitor = ff.Monitor().fit(ensemble(samples)[0])
        monitor.save(tmp_path / "monitor.ffm")
        sizes.append((tmp_path / "monitor.ffm").stat().st_size)
        assert ff.load(tmp_path / "monitor.ffm").check(recent).to_dict() == monitor.check(recent).to_dict()
    assert sizes[1] - sizes[0] < 100


def test_a_bad_value_is_refused_wherever_it_lies():
    recent = ensemble(50_000)[0]
    recent[49_998, 1, 0] = 7
    with pytest.raises(ff.BadValue, match="sample 49998, member 1"):
        ff.Monitor().fit(REFERENCE).check(recent)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ff.Monitor().check(RECENT), "not fitted"),
        (lambda: ff.Monitor().fit(REFERENCE[:, :1]), "at least 2 members"),
        (lambda: ff.Monitor().fit(REFERENCE[:5]), "20 samples"),
        (lambda: ff.Monitor().fit([REFERENCE[:, 0], REFERENCE[:, 1], None]), "member 2 is absent throughout"),
        (lambda: ff.Monitor().fit(REFERENCE).check(RECENT[:, :4]), "5 members"),
        (lambda: ff.Monitor().fit(REFERENCE).check(dict(enumerate(RECENT.swapaxes(0, 1)))), "had no names"),
        (lambda: ff.Monitor(input="logits").fit(REFERENCE), "look like probabilities"),
    ],
)
def test_mistakes_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
