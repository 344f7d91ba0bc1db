import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import fastfusion as ff
from fastfusion.fitting.metrics import METRICS
from fastfusion.judging.screening import Screen


def copies_of(kinds, count=900, classes=2, strengths=1.0, seed=0):
    """Members of one kind are near-copies, and the kinds are independent given the class."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(count) % classes)
    strengths = np.broadcast_to(strengths, max(kinds) + 1)[:, None]
    views = strengths * (strengths * np.eye(classes)[y][:, None] + rng.normal(size=(count, len(strengths), classes)))
    return softmax(views[:, kinds] + 0.05 * rng.normal(size=(count, len(kinds), classes)), axis=2), y


def named(profiles):
    return dict(zip("abcdefgh", profiles.swapaxes(0, 1), strict=False))


@pytest.mark.slow
@pytest.mark.parametrize(("classes", "metric"), [(2, "log_loss"), (3, "log_loss"), (2, "roc_auc")])
def test_among_near_copies_it_takes_one_of_each_kind_first(classes, metric):
    kinds = np.arange(15) // 5
    profiles, y = copies_of(kinds, classes=classes, strengths=[0.8, 1.3, 1.0])
    result = ff.prune(profiles, y, max_members=4, metric=metric)
    assert kinds[result.order[:3]].tolist() == [1, 2, 0]
    assert result.recommended == result.order[:3]


@pytest.mark.parametrize("metric", ["log_loss", "roc_auc", "matthews_corrcoef"])
def test_a_rule_without_a_fit_gets_plain_forward_selection(metric):
    profiles, y = copies_of(np.arange(8), strengths=np.linspace(0.3, 1, 8))
    weights, judge = np.random.default_rng(0).uniform(0.5, 2, len(y)), METRICS[metric]
    result = ff.prune(profiles, y, ff.mean, metric=metric, sample_weight=weights)
    for size, score in enumerate(result.scores):
        start = result.order[:size]
        values = [judge.value(ff.mean(profiles[:, [*start, i]]), y, weights) for i in range(8) if i not in start]
        assert score == pytest.approx(min(values) if judge.sign > 0 else max(values))
    is_close = judge.sign * result.scores - min(judge.sign * result.scores) <= result.standard_errors
    assert result.recommended == result.order[: 1 + is_close.argmax()]


@pytest.mark.slow
def test_the_scores_are_those_that_compare_finds_on_the_same_folds():
    profiles, y = copies_of(np.arange(3), 300)
    options = {"cv": 3, "groups": np.arange(300) // 4, "sample_weight": 1 + np.arange(300) % 3}
    result = ff.prune(profiles, y, "log_pool", **options)
    for size in (1, 3):
        table = ff.compare(profiles[:, result.order[:size]], y, {"pool": ff.LogPool()}, **options)
        assert result.scores[size - 1] == pytest.approx(table["pool"].log_loss)


def test_costs_favour_the_cheaper_copy_and_are_read_by_name():
    profiles, y = copies_of([0, 0, 1, 1])
    result = ff.prune(named(profiles), y, "product", member_costs={"d": 1, "c": 9, "b": 9, "a": 2})
    assert result.order[:2] == ["d", "a"]
    assert result.costs.tolist() == [1, 3, 12, 21]
    assert result.recommended == ["d", "a"]


@pytest.mark.slow
def test_a_scorer_chooses_as_its_name_does():
    scorer = pytest.importorskip("sklearn.metrics").get_scorer("neg_log_loss")
    profiles, y = copies_of(np.arange(4), 200, strengths=[0.5, 1, 0.2, 0.8])
    by_scorer, by_name = ff.prune(profiles, y, "mean", metric=scorer), ff.prune(profiles, y, "mean")
    assert by_scorer.order == by_name.order
    assert_allclose(by_scorer.scores, by_name.scores)
    assert str(pickle.loads(pickle.dumps(by_scorer))) == str(by_scorer)


def test_a_constant_member_does_not_win_by_calibration_error():
    profiles, y = copies_of(np.arange(3))
    profiles[:, 0] = 0.5
    result = ff.prune(profiles, y, "product", metric="ece")
    assert sorted(result.recommended) == [1, 2]


def test_a_decision_is_judged_by_its_own_labels():
    profiles, y = copies_of(np.arange(2), 300)
    always_yes = ff.Decision("mean", costs=[[0, 1], [1e12, 0]])
    assert_allclose(ff.prune(profiles, y, always_yes, metric="error").scores, 0.5)


@pytest.mark.parametrize("combiner", ["mean", "log_stacker"])
def test_a_member_that_is_often_absent_counts_for_less(combiner):
    profiles, y = copies_of(np.arange(3), 400, strengths=[2, 1.2, 1])
    profiles[40:, 0] = profiles[:, 2] = np.nan
    result = ff.prune(profiles, y, combiner, nan_policy="omit")
    assert ("member 2 is absent" in str(result.notes)) == (combiner == "log_stacker")
    assert result.order[0] == 1
    assert 2 not in result.recommended
    assert np.isfinite(result.scores).all()


@pytest.mark.slow
def test_binary_margins_give_what_their_probabilities_give():
    profiles, y = copies_of(np.arange(3), 300, strengths=[0.5, 1, 0.8])
    margins = np.log(profiles[..., 1] / profiles[..., 0])
    found, expected = ff.prune(margins, y, input="binary_logits"), ff.prune(profiles, y)
    assert found.order == expected.order
    assert_allclose(found.scores, expected.scores, rtol=1e-4)


def test_the_score_test_foresees_the_gain_of_a_refit():
    regression = pytest.importorskip("sklearn.linear_model").LogisticRegression(C=1e9, tol=1e-10)
    profiles, y = copies_of([0, 0, 1], 4000, strengths=[1, 0.25])
    margins = np.diff(np.log(profiles + 0.001))[..., 0]
    fits = [regression.fit(margins[:, kept], y).predict_proba(margins[:, kept]) for kept in ([0], [0, 1], [0, 2])]
    losses = np.array([METRICS["log_loss"].value(fit, y) for fit in fits])
    promise = Screen(profiles, np.full(2, 0.5), y, np.full(4000, 1 / 4000)).score_tests([0], fits[0])
    assert_allclose(promise, losses[0] - losses, rtol=0.02, atol=1e-9)


@pytest.mark.slow
def test_it_prints_a_short_table_and_gives_plain_values(capsys):
    profiles, y = copies_of(np.arange(20) % 2, 300)
    result = ff.prune(profiles, y, "product", progress=True)
    assert "pruning" in capsys.readouterr().err
    lines = str(result).splitlines()
    assert lines[0].startswith("Keep 2 of 20 members")
    assert [line.split()[1] for line in lines if line.startswith("*")] == list(map(str, result.recommended))
    assert len(lines) < 20
    assert json.loads(json.dumps(result.to_dict()))["scores"] == result.scores.tolist()


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"max_members": 0}, "max_members must be"),
        ({"member_costs": [1, 0, 1]}, "must be positive"),
        ({"member_costs": [1, 1]}, "member_costs"),
        ({"metric": "auc"}, "metric must be one of"),
        ({"combiner": ff.FixedRule("weighted_average", weights=[1, 2, 3])}, "any number of members"),
    ],
)
def test_bad_requests_are_refused(options, phrase):
    with pytest.raises(ValueError, match=phrase):
        ff.prune(*copies_of(np.arange(3), 60), **options)


@pytest.mark.slow
def test_too_many_members_to_order_are_refused_with_the_limit():
    profiles, y = copies_of(np.arange(150) % 3, 200)
    with pytest.raises(ValueError, match="at most 100, but is 150; pass max_members"):
        ff.prune(profiles, y)
    assert sorted(np.array(ff.prune(profiles, y, "product", max_members=3).order) % 3) == [0, 1, 2]
