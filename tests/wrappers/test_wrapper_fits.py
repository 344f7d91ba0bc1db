"""The fits behind the wrappers, against exhaustive searches and general solvers."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from fastfusion.fitting.early_exit import fit_schedule
from fastfusion.fitting.metrics import LABEL_METRICS
from fastfusion.fitting.multipliers import fit_multipliers
from fastfusion.fitting.shares import fit_shares


def lopsided(count, classes, seed, decimals=None):
    """Logarithms of probabilities, for classes of very different sizes."""
    rng = np.random.default_rng(seed)
    y = rng.choice(classes, count, p=softmax(-np.arange(classes) * 1.2))
    logs = log_softmax(1.5 * np.eye(classes)[y] + rng.standard_normal((count, classes)) - np.arange(classes), axis=1)
    with np.errstate(divide="ignore"):
        return (logs if decimals is None else np.log(np.exp(logs).round(decimals))), y, rng.uniform(0.2, 2, count)


def loss(metric, logs, multipliers, y, weights):
    probabilities = np.exp(logs)
    return metric.sign * metric.value(probabilities, y, weights, (probabilities * multipliers).argmax(axis=1))


@pytest.mark.parametrize("seed", range(3))
def test_shares_minimise_the_penalised_log_loss(seed):
    rng = np.random.default_rng(seed)
    y, weights = rng.integers(4, size=200), rng.integers(1, 4, 200).astype(float)
    parts = softmax(rng.standard_normal((3, 200, 4)) + np.eye(4)[y] * rng.uniform(0, 3, (3, 1, 1)), axis=2)

    def penalised(point):
        return -np.log(softmax(point) @ parts[:, np.arange(200), y]) @ weights - 2 * log_softmax(point).mean()

    assert_allclose(fit_shares(parts, y, weights), softmax(minimize(penalised, np.zeros(3)).x), atol=1e-5)


def test_shares_leave_out_what_cannot_tell_the_parts_apart():
    parts, y = np.random.default_rng(0).dirichlet([1, 1], (2, 50)), np.zeros(50, int)
    right = fit_shares(parts[:, 3:], y[3:], np.ones(47))
    parts[0, 0], parts[:, 1] = np.nan, [0, 1]
    assert_allclose(fit_shares(parts, y, np.arange(50) != 2), right)
    assert fit_shares(parts[:, :2], y[:2], np.ones(2)).tolist() == [0.5, 0.5]


@pytest.mark.parametrize("name", LABEL_METRICS)
@pytest.mark.parametrize("decimals", [None, 1])
def test_two_classes_get_the_best_threshold_there_is(name, decimals):
    for seed in range(8):
        logs, y, weights = lopsided(60, 2, seed, decimals)
        scores = np.unique(np.append(softmax(logs, axis=1)[:, 1].round(9), [0, 1]))
        thresholds = (scores[1:] + scores[:-1]) / 2
        best = min(loss(LABEL_METRICS[name], logs, [t, 1 - t], y, weights) for t in thresholds)
        found = fit_multipliers(logs, y, weights, LABEL_METRICS[name])
        assert loss(LABEL_METRICS[name], logs, found, y, weights) == pytest.approx(best)


@pytest.mark.parametrize("name", ["error", "balanced_accuracy"])
def test_no_single_multiplier_can_be_bettered(name):
    (logs, y, weights), metric = lopsided(300, 4, 0), LABEL_METRICS[name]
    found = fit_multipliers(logs, y, weights, metric)
    least = loss(metric, logs, found, y, weights)
    for j, factor in itertools.product(range(4), np.exp(np.linspace(-4, 4, 81))):
        assert loss(metric, logs, found * np.where(np.arange(4) == j, factor, 1), y, weights) >= least - 1e-12


def test_multipliers_raise_the_macro_f1_of_new_samples():
    metric, (new_logs, new_y, _) = LABEL_METRICS["f1"], lopsided(5000, 4, 1)
    found = fit_multipliers(*lopsided(2000, 4, 0), metric)
    assert loss(metric, new_logs, found, new_y, None) < loss(metric, new_logs, 1, new_y, None) - 0.03


@pytest.mark.parametrize("name", LABEL_METRICS)
def test_multipliers_stay_1_where_nothing_is_gained(name):
    y = np.arange(30) % 3
    assert fit_multipliers(np.log(np.eye(3)[y] * 0.7 + 0.1), y, np.ones(30), LABEL_METRICS[name]).tolist() == [1] * 3


def judge_by_mean(profiles):
    def judge(members, rows):
        fused = profiles[rows][:, list(members)].mean(axis=1)
        return np.ptp(np.sort(fused)[:, -2:], axis=1), fused.argmax(axis=1)

    return judge


def follow(judge, order, thresholds, costs, count):
    """The cost and the label of each sample, step by step."""
    rows = np.arange(count)
    spent, labels = np.full(count, costs.sum()), judge(order, rows)[1]
    for k in range(len(order) - 1, 0, -1):
        gaps, early = judge(order[:k], rows)
        stops = gaps > thresholds[k - 1]
        spent[stops], labels[stops] = costs[list(order[:k])].sum(), early[stops]
    return spent, labels != judge(order, rows)[1]


@pytest.mark.parametrize("tolerance", [0, 0.02, 0.1])
@pytest.mark.parametrize("seed", range(2))
def test_a_schedule_keeps_to_its_tolerance_and_is_about_the_cheapest(tolerance, seed):
    rng, count = np.random.default_rng(seed), 1500
    signal = rng.standard_normal((count, 1, 3)) * rng.uniform(1, 3, (3, 1))
    judge, costs = judge_by_mean(softmax(signal + rng.standard_normal((count, 3, 3)), axis=2)), rng.uniform(1, 5, 3)
    weights = rng.integers(0, 3, count).astype(float)
    schedule = fit_schedule(judge, weights, costs, tolerance, lambda member, rows: judge([member], rows))
    spent, changed = follow(judge, schedule.order, schedule.thresholds, costs, count)
    assert np.average(changed, weights=weights) <= tolerance
    assert np.average(spent, weights=weights) == pytest.approx(schedule.cost)

    grid, shares, rows = np.append(np.linspace(0, 1, 26), np.inf), weights / weights.sum(), np.arange(count)
    whole = judge(range(3), rows)[1]
    for order in itertools.permutations(range(3)):
        (gaps, first), (later_gaps, second) = judge(order[:1], rows), judge(order[:2], rows)
        stops, later_stops, total = gaps > grid[:, None, None], later_gaps > grid[:, None], costs[list(order)].cumsum()
        tried = np.where(stops, total[0], np.where(later_stops, total[1], total[2])) @ shares
        changes = np.where(stops, first != whole, later_stops & (second != whole)) @ shares
        assert schedule.cost <= 1.02 * tried[changes <= max(tolerance - 0.005, 0)].min()
