import numpy as np
import pytest
from made_ensembles import independent, near_copies
from scipy.special import expit, softmax

import fastfusion as ff
from fastfusion.errors import ImplausibleInput
from fastfusion.selection.agreement import find_misalignment, refuse_misaligned


def chance_level_warning(profiles, names=None):
    return find_misalignment(profiles, names, None)


def shuffled(profiles, members, seed=1):
    profiles = profiles.copy()
    profiles[:, members] = profiles[np.random.default_rng(seed).permutation(len(profiles))][:, members]
    return profiles


@pytest.mark.parametrize("count", [25, 60, 200, 3000])
@pytest.mark.parametrize("classes", [2, 10])
def test_aligned_members_draw_no_warning(count, classes):
    for seed in range(10):
        assert chance_level_warning(independent(count, 4, classes, strength=2.5, seed=seed)[0]) is None


def test_the_shuffled_member_is_named():
    profiles = shuffled(near_copies()[0], [2])
    assert chance_level_warning(profiles).startswith("member 2 agrees with the rest only at chance level")
    assert chance_level_warning(profiles, "abcd").startswith("member 'c' agrees")


def test_two_camps_that_are_each_aligned_within():
    assert chance_level_warning(shuffled(near_copies(members=5)[0], [1, 4])).startswith("members 1, 4 agree")


def test_swapped_class_columns():
    profiles, _ = near_copies(classes=2)
    profiles[:, 0] = profiles[:, 0, ::-1]
    assert chance_level_warning(profiles).startswith("member 0 agrees")


def test_a_baseline_that_changes_by_fold_is_not_misaligned():
    profiles, _ = near_copies(classes=2)
    profiles[:, 0] = ff.binary(np.resize([0.499, 0.5, 0.501], (1000, 1)))[:, 0]
    assert chance_level_warning(profiles) is None


def test_it_works_where_one_class_always_wins():
    rng = np.random.default_rng(0)
    profiles = ff.binary(expit(-5 + rng.normal(size=(2000, 1)) + 0.3 * rng.normal(size=(2000, 3))))
    assert not profiles.argmax(axis=2).any()
    assert chance_level_warning(profiles) is None
    assert "member 1" in chance_level_warning(shuffled(profiles, [1]))


def test_rows_sorted_by_class_are_sampled_from_all_over():
    profiles, labels = independent(60_000, strength=2)
    assert chance_level_warning(profiles[np.argsort(labels)]) is None


def test_absent_members_are_not_mistaken_for_misaligned_ones():
    profiles, _ = near_copies()
    profiles[:500, 0] = profiles[500:, 1] = profiles[:, 3] = np.nan
    assert chance_level_warning(profiles) is None
    assert "member 2" in chance_level_warning(shuffled(profiles[:, [0, 0, 2]], [2]))


@pytest.mark.parametrize("shape", [(0, 3, 2), (1, 3, 2), (100, 1, 2), (100, 3, 2)])
def test_nothing_to_judge(shape):
    assert chance_level_warning(np.full(shape, 0.5)) is None


def test_shuffled_labels_draw_a_warning_but_a_hard_problem_does_not():
    profiles, labels = near_copies()
    with pytest.warns(UserWarning, match="agree with y only at chance level"):
        ff.diagnose(profiles, np.random.default_rng(5).permutation(labels))

    rng = np.random.default_rng(0)
    logits = -5 + 0.4 * rng.normal(size=(5000, 1))
    rare = rng.random(5000) < expit(logits[:, 0])
    assert ff.diagnose(ff.binary(expit(logits + 0.1 * rng.normal(size=(5000, 3)))), rare).warning is None


def test_real_misaligned_networks(shared_data):
    files = [path for path in sorted((shared_data / "cifar10_misaligned").glob("*.npy")) if "targets" not in path.name]
    with pytest.warns(UserWarning, match="agree with each other only at chance level"):
        report = ff.diagnose([softmax(np.load(path), axis=1) for path in files])
    assert "misaligned" in str(report)


def test_real_multi_label_networks_are_aligned(shared_data):
    members = [np.load(path) for path in (shared_data / "ecg_multilabel").glob("*.npy")]
    assert chance_level_warning(np.stack(members, axis=1)) is None


@pytest.mark.parametrize(("count", "classes", "strength"), [(170, 2, 0.7), (100, 10, 1.0)])
def test_weak_members_on_few_samples_are_not_called_misaligned(count, classes, strength):
    ensembles = [independent(count, 6, classes, strength, seed) for seed in range(20)]
    assert not any(find_misalignment(profiles, None, labels) for profiles, labels in ensembles)
    assert sum(bool(chance_level_warning(profiles)) for profiles, _ in ensembles) <= 1


def test_the_same_weak_members_are_caught_once_the_samples_are_enough():
    assert chance_level_warning(shuffled(independent(1000, 6, 2, 0.7)[0], [4])).startswith("member 4 agrees")


def test_the_labels_vouch_for_two_members_that_hardly_agree():
    profiles, labels = independent(1500, 2, 2, strength=0.2)
    assert "each other" in chance_level_warning(profiles)
    assert find_misalignment(profiles, None, labels) is None


def test_one_shuffled_member_is_found_among_thousands():
    assert chance_level_warning(shuffled(near_copies(100, 3000)[0], [77])).startswith("member 77 agrees")


@pytest.mark.parametrize(("members", "strength"), [(2, 2.5), (4, 0.7)], ids=["two sure members", "one of four weak"])
def test_members_out_of_order_are_refused(members, strength):
    profiles, _ = independent(3000, members, 2, strength)
    refuse_misaligned(profiles, "add ids")
    with pytest.raises(ImplausibleInput, match=r"only at chance level.*; add ids$"):
        refuse_misaligned(dict(zip("abcd", shuffled(profiles, [1]).swapaxes(0, 1), strict=False)), "add ids")


@pytest.mark.parametrize("shape", [(0, 2, 2), (30, 2, 2), (200, 3, 2), (5000, 2, 2), (5000, 5, 3), (500, 7, 10)])
def test_random_test_data_is_not_refused(shape):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        assert refuse_misaligned(rng.dirichlet(np.ones(shape[2]), shape[:2]), "") is None
        assert refuse_misaligned(softmax(rng.normal(size=shape), axis=2), "") is None
