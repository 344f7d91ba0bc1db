import json
import pickle

import numpy as np
import pytest
from made_ensembles import confused, families, independent, near_copies

import fastfusion as ff
from fastfusion.fitting.folds import make_folds
from fastfusion.fitting.metrics import METRICS
from fastfusion.fitting.shares import fit_shares
from fastfusion.selection.samples import stratified_sample

pytestmark = pytest.mark.filterwarnings("error")

FEW = {"mean": "mean", "product": "product", "pool": ff.LogPool()}


def figures(result):
    return {row.name: row[1:-1] for row in result}


@pytest.fixture(scope="module")
def whole():
    return ff.compare(*independent(600, members=5))


@pytest.mark.slow
def test_every_family_is_tried(whole):
    rules = {whole.combiner(row.name).get_params().get("rule") for row in whole}
    assert rules >= {"mean", "product", "minimum", "maximum", "median", "trimmed_mean", "grouped_product", "borda"}
    for prefix, count in [("generalized mean", 4), ("OWA", 3), ("member", 5), ("Choquet", 3), ("Dempster", 1)]:
        assert sum(row.name.startswith(prefix) for row in whole) == count
    assert not whole.skipped


@pytest.mark.slow
def test_the_table_is_ranked_and_prints_whole(whole):
    losses = [row.log_loss for row in whole]
    assert np.diff(losses).min() > -1e-12
    assert whole[whole.best].standard_error == 0
    assert all(row.seconds_per_profile > 0 and row.name in whole.table() for row in whole)
    assert f"* {whole.recommended}" in str(whole)
    assert str(whole).isascii()
    plain = json.loads(json.dumps(whole.to_dict(), allow_nan=False))
    assert (plain["best"], [row["log_loss"] for row in plain["rows"]]) == (whole.best, losses)


@pytest.mark.slow
def test_a_single_member_row_is_that_member(whole):
    profiles, labels = independent(600, members=5)
    assert whole["member 3"].log_loss == pytest.approx(-np.log(profiles[np.arange(600), 3, labels]).mean())


@pytest.mark.parametrize("weighted", [False, True])
def test_figures_equal_scikit_learn_s(weighted):
    metrics, selection = pytest.importorskip("sklearn.metrics"), pytest.importorskip("sklearn.model_selection")
    profiles, labels = independent(300)
    weights = np.random.default_rng(0).uniform(0.2, 3, 300) if weighted else np.ones(300)
    folds = selection.KFold(3)
    result = ff.compare(profiles, labels, FEW, folds, sample_weight=weights if weighted else None)
    for name in FEW:
        found = selection.cross_val_predict(
            result.combiner(name), profiles, labels, cv=folds, method="predict_proba", params={"sample_weight": weights}
        )
        assert result[name].log_loss == pytest.approx(metrics.log_loss(labels, found, sample_weight=weights))
        assert result[name].error == pytest.approx(
            metrics.zero_one_loss(labels, found.argmax(1), sample_weight=weights)
        )
        squares = metrics.mean_squared_error(np.eye(3)[labels], found, sample_weight=weights)
        assert result[name].brier == pytest.approx(3 * squares)


def test_the_standard_error_is_paired():
    from scipy.stats import sem

    profiles, labels = independent()
    result = ff.compare(profiles, labels, ["mean", ff.product])
    gaps = np.log(ff.product(profiles) / ff.mean(profiles))[np.arange(1000), labels]
    assert result.best == "product"
    assert result["mean"].standard_error == pytest.approx(sem(gaps))


def test_fits_never_see_the_samples_that_score_them():
    rng = np.random.default_rng(0)
    profiles, labels = rng.dirichlet([1, 1], (200, 60)), np.arange(200) % 2
    flexible = ff.WeightedAverage(per="profile")
    assert flexible.fit(profiles, labels).score(profiles, labels) > 0.7
    with pytest.warns(UserWarning, match="chance level"):
        result = ff.compare(profiles[:, [0, 0, 0, 1]], labels, ["mean"])
    assert "misaligned" in str(result)
    with pytest.warns(UserWarning, match="chance level"):
        assert ff.compare(profiles, labels, [flexible]).rows[0].error > 0.4


@pytest.mark.slow
def test_groups_are_found_from_the_errors():
    result = ff.compare(*families([0, 1, 0, 2, 0, 1, 0]))
    assert result.combiner("grouped product").groups == [0, 1, 0, 2, 0, 1, 0]
    assert result["grouped product"].log_loss < min(result["mean"].log_loss, result["product"].log_loss) - 0.05


@pytest.mark.slow
def test_the_tempered_product_finds_the_power():
    profiles, labels = independent(3000, members=3)
    rule = ff.compare(profiles[:, [0, 0, 1, 1, 2, 2]], labels).combiner("tempered product")
    np.testing.assert_allclose(rule.weights, 0.5, rtol=0.1)


@pytest.mark.parametrize("metric", ["error", "brier"])
def test_other_metrics_rank(metric):
    result = ff.compare(*independent(), ["maximum", "mean", "product", "borda"], metric=metric)
    losses = [getattr(row, metric) for row in result]
    assert losses == sorted(losses)


def test_one_veto_does_not_pass_for_noise():
    profiles, labels = near_copies(200)
    profiles[0, :, labels[0]] = 0
    result = ff.compare(profiles, labels, {"bare": "mean", "floored": ff.FixedRule("log_pool", weights=[0.25] * 4)})
    assert 0.05 < result["bare"].log_loss - result["floored"].log_loss < 1.001 * result["bare"].standard_error
    assert result.recommended == "floored"


@pytest.mark.slow
def test_the_seed_alone_decides():
    data = independent(200)
    assert figures(ff.compare(*data, FEW)) == figures(ff.compare(*data, FEW))
    assert figures(ff.compare(*data, FEW)) != figures(ff.compare(*data, FEW, random_state=1))


@pytest.mark.slow
def test_every_form_gives_the_same_table():
    pd = pytest.importorskip("pandas")
    profiles, labels = independent(200)
    expected, names = figures(ff.compare(profiles, labels, FEW)), np.array(["z", "x", "y"])
    frames = {i: pd.DataFrame(profiles[:, i], columns=names) for i in range(4)}
    frames[2] = frames[2].iloc[::-1, ::-1]
    assert figures(ff.compare(profiles.swapaxes(0, 1), labels, FEW, member_axis=0)) == expected
    assert figures(ff.compare(profiles.reshape(10, 20, 4, 3), labels.reshape(10, 20), FEW)) == expected
    assert figures(ff.compare(profiles, names[labels], FEW, classes=names)) == expected
    assert figures(ff.compare(frames, names[labels], FEW)) == expected


def test_candidates_are_left_untouched():
    pool = ff.LogPool(threads=2)
    ff.compare(*independent(100), [pool])
    assert repr(pool) == "LogPool(threads=2)"
    assert not hasattr(pool, "classes_")


@pytest.mark.slow
def test_rare_classes_do_not_stop_the_fits():
    profiles, labels = independent(400, classes=4, strength=2)
    kept = np.concatenate([np.flatnonzero(labels == label)[:size] for label, size in enumerate([100, 100, 2, 1])])
    result = ff.compare(profiles[kept], labels[kept])
    assert {"log pool", "Dempster-Shafer", "product with priors"} <= {row.name for row in result}
    assert result.n_samples == 202
    assert "1 sample, each alone in its class" in str(result)


@pytest.mark.slow
def test_a_class_without_samples_skips_only_what_needs_it():
    profiles, labels = independent(300, strength=2)
    result = ff.compare(profiles[labels < 2], labels[labels < 2], classes=[0, 1, 2])
    assert "no training sample" in result.skipped["decision templates"]
    assert "tempered product" in result
    with pytest.raises(KeyError, match="was skipped"):
        result["decision templates"]


@pytest.mark.parametrize("shape", [(2, 3, 2), (4, 2, 2), (12, 6, 3), (60, 1, 3), (50, 3, 200)])
@pytest.mark.slow
def test_odd_sizes_give_finite_tables(shape):
    profiles, labels = independent(*shape, strength=4)
    result = ff.compare(profiles, labels, classes=range(shape[2]))
    assert np.isfinite([row[1:] for row in result]).all()
    assert result.skipped
    assert all(name.split()[0] in str(result) and name not in result for name in result.skipped)
    assert "so few samples" in str(result)


@pytest.mark.slow
def test_many_members_list_only_the_best_singles():
    profiles, labels = near_copies(150, members=70)
    result = ff.compare(profiles, labels)
    losses = -np.log(profiles[np.arange(150), :, labels]).mean(axis=0)
    listed = [int(row.name.split()[1]) for row in result if row.name.startswith("member")]
    assert listed == np.argsort(losses)[:30].tolist()
    assert {"the other 40 single members", "Choquet, full measure"} <= set(result.skipped)


@pytest.mark.slow
def test_absent_members_and_weightless_samples():
    profiles, labels = independent(300)
    profiles[np.random.default_rng(0).random((300, 4)) < 0.1] = np.nan
    expected = ff.compare(profiles[20:], labels[20:], nan_policy="omit")
    profiles[:10] = np.nan
    result = ff.compare(profiles, labels, nan_policy="omit", sample_weight=np.arange(300) // 10 != 1)
    assert figures(result) == figures(expected)
    assert list(result.skipped) == ["trimmed mean"]
    assert "Left out: 20 samples" in str(result)


def test_large_data_are_sampled_without_bias():
    profiles, labels = near_copies(30_000, classes=2)
    kept = (labels == 0) | (np.arange(30_000) < 300)
    profiles, labels = profiles[kept], labels[kept]
    profiles[labels == 0] = (profiles[labels == 0] + [9, 0]) / 10
    sampled, full = (ff.compare(profiles, labels, ["mean"], max_samples=most) for most in (2000, None))
    assert sampled.n_samples < 2200 < full.n_samples
    assert "stratified sample" in str(sampled)
    assert sampled["mean"].log_loss == pytest.approx(full["mean"].log_loss, abs=0.004)


def test_bad_values_outside_the_sample_are_still_refused():
    profiles, labels = independent()
    profiles[777, 1, 2] = 3
    with pytest.raises(ValueError, match="sample 777, member 1, class 2"):
        ff.compare(profiles, labels, ["mean"], max_samples=10)


def test_a_sample_keeps_rare_classes_and_their_shares():
    columns = np.repeat([0, 1, 3], [50_000, 40, 1])
    rows, stands_for = stratified_sample(columns, 1000, np.random.default_rng(0))
    assert np.bincount(columns[rows]).tolist() == [999, 40, 0, 1]
    np.testing.assert_allclose(np.bincount(columns[rows], stands_for), np.bincount(columns))


def test_given_folds_may_repeat_or_leave_out_samples():
    profiles, labels = independent(200)
    fold = np.arange(120), np.arange(150, 200)
    once, twice = ff.compare(profiles, labels, FEW, [fold]), ff.compare(profiles, labels, FEW, [fold, fold])
    assert figures(once) == figures(twice)
    assert once.n_samples == 50
    assert once["mean"].error == pytest.approx(1 - ff.FixedRule().score(profiles[150:], labels[150:]))


def test_given_folds_follow_the_sample():
    profiles, labels = independent(2000, strength=3)
    profiles[1000:] = 1 / 3
    result = ff.compare(profiles, labels, ["mean"], [(np.arange(1000), np.arange(1000, 2000))], max_samples=300)
    assert result["mean"].log_loss == pytest.approx(np.log(3))


def test_progress_goes_to_standard_error_only_when_wanted(capsys):
    ff.compare(*independent(100), FEW)
    assert capsys.readouterr() == ("", "")
    ff.compare(*independent(100), FEW, progress=True)
    shown = capsys.readouterr()
    assert "comparing" in shown.err
    assert not shown.out


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"metric": "auc"}, ValueError, "metric must be one of"),
        ({"cv": 1}, ValueError, "at least 2"),
        ({"cv": 0.2}, TypeError, "number of folds"),
        ({"cv": []}, ValueError, "no fold"),
        ({"cv": [([0, 1, 2], [2, 3])]}, ValueError, "trains on"),
        ({"cv": [([0, 1], [100])]}, ValueError, "from 0 to 99"),
        ({"cv": [1, 2]}, TypeError, "pair of index arrays"),
        ({"candidates": []}, ValueError, "empty"),
        ({"candidates": ["meen"]}, ValueError, "rule must be one of"),
        ({"candidates": ["owa"]}, ValueError, "needs weights"),
        ({"candidates": ["mean", "mean"]}, ValueError, "both called"),
        ({"candidates": [ff.LogPool]}, TypeError, "name or one of"),
        ({"candidates": [ff.FixedRule("owa", weights=[1, 2])]}, ValueError, "no candidate could run"),
        ({"max_samples": 0.5}, ValueError, "max_samples"),
        ({"random_state": "x"}, ValueError, "random_state"),
        ({"sample_weight": np.zeros(100)}, ValueError, "at least 2 samples"),
    ],
)
def test_refusals(arguments, kind, message):
    with pytest.raises(kind, match=message):
        ff.compare(*independent(100), **arguments)


def test_a_labelled_parameter_in_another_order_is_refused():
    pd = pytest.importorskip("pandas")
    profiles, labels = independent(60, members=2)
    named, weights = {"a": profiles[:, 0], "b": profiles[:, 1]}, pd.Series({"b": 1.0, "a": 0.0})
    with pytest.raises(ValueError, match="weights is labelled"):
        ff.compare(named, labels, [ff.FixedRule("weighted_average", weights=weights)])
    with pytest.raises(ValueError, match="priors is labelled"):
        ff.compare(named, labels, [ff.FixedRule("product", priors=pd.Series({2: 0.8, 0: 0.1, 1: 0.1}))])
    result = ff.compare(named, labels, {"b": ff.FixedRule("weighted_average", weights=weights.sort_index())})
    assert result["b"].error == pytest.approx(np.mean(named["b"].argmax(axis=1) != labels))


def test_a_splitter_that_needs_groups_is_told_how_to_get_them():
    splitter = pytest.importorskip("sklearn.model_selection").GroupKFold(3)
    profiles, labels = independent(60)
    with pytest.raises(ValueError, match=r"cv=list\(splitter.split\(y, y, groups"):
        ff.compare(profiles, labels, ["mean"], cv=splitter)
    assert ff.compare(profiles, labels, ["mean"], list(splitter.split(labels, labels, np.arange(60) // 5))).n_folds == 3


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("metric", ["roc_auc", "average_precision", "balanced_accuracy", "f1"])
def test_a_metric_is_computed_once_on_the_pooled_results(metric, classes):
    selection = pytest.importorskip("sklearn.model_selection")
    profiles, labels = independent(150, classes=classes)
    folds, weights = selection.KFold(3), np.random.default_rng(0).uniform(0.2, 3, 150)
    listed = {"vote": "majority_vote", "product": "product", "templates": ff.DecisionTemplates()}
    result = ff.compare(profiles, labels, listed, folds, metric=metric, sample_weight=weights)
    for name in listed:
        found = selection.cross_val_predict(
            result.combiner(name), profiles, labels, cv=folds, method="predict_proba", params={"sample_weight": weights}
        )
        assert result.scores[name] == pytest.approx(METRICS[metric].value(found, labels, weights))
    assert list(result.scores.values()) == sorted(result.scores.values(), reverse=True)
    assert f"{METRICS[metric].title} {result.scores[result.best]:.4f}" in str(result)
    assert [row.score for row in result] == list(result.scores.values())


def test_a_metric_that_cannot_judge_the_samples_says_so_once():
    profiles, labels = independent(40, classes=2)
    with pytest.raises(ValueError, match=r"^ranking needs samples of at least two classes"):
        ff.compare(profiles[labels == 0], labels[labels == 0], metric="roc_auc", classes=[0, 1])


@pytest.mark.slow
def test_printing_leads_with_the_winner_and_the_few_that_matter(whole):
    lines = str(whole).splitlines()
    assert lines[0].startswith(f"Best: {whole.best}, with log loss {whole.rows[0].log_loss:.4f}, against")
    shown = [row.name for row in whole if any(line[2:].startswith(f"{row.name}  ") for line in lines)]
    best_member = next(name for name in whole.scores if name.startswith("member"))
    assert {whole.best, whole.recommended, "mean", best_member} <= set(shown)
    assert len(shown) <= 10
    assert f"{len(whole) - len(shown)} more, in table()" in str(whole)
    assert whole.scores == {row.name: row.log_loss for row in whole}


def test_control_characters_in_names_are_shown_and_not_obeyed():
    profiles, labels = independent(60)
    listed = {"a\x1b[2J": "mean", "b\nBest": "product", "c\r\a": ff.FixedRule("owa", weights=[1, 2])}
    result = ff.compare(profiles, labels, listed)
    assert "b\nBest" in result
    assert all(map(str.isprintable, str(result).split("\n")))
    with pytest.raises(ValueError, match=r"c\\r\\x07: "):
        ff.compare(profiles, labels, {"c\r\a": listed["c\r\a"]})


def test_groups_keep_copies_of_a_sample_from_flattering_a_fit():
    profiles, labels = (array.repeat(5, axis=0) for array in near_copies(60, members=40, classes=2))
    listed, patients = {"mean": "mean", "flexible": ff.WeightedAverage(per="profile")}, np.arange(300) // 5
    leaky = ff.compare(profiles, labels, listed, metric="brier")
    sound = ff.compare(profiles, labels, listed, metric="brier", groups=[f"patient {k}" for k in patients])
    assert (leaky.best, sound.best) == ("flexible", "mean")
    copies, once = (ff.compare(profiles[::k], labels[::k], ["mean", "product"], groups=patients[::k]) for k in (1, 5))
    assert copies["product"].standard_error == pytest.approx(once["product"].standard_error)


def test_groups_reach_a_splitter_and_no_fold_may_split_one():
    selection = pytest.importorskip("sklearn.model_selection")
    data, groups = (*independent(60), ["mean"]), np.arange(60) % 4
    assert ff.compare(*data, selection.LeaveOneGroupOut(), groups=groups).n_folds == 4
    assert "groups for only 4 of the 5 folds" in str(ff.compare(*data, groups=groups))
    with pytest.raises(ValueError, match="one group on both"):
        ff.compare(*data, list(selection.KFold(3).split(groups)), groups=groups)
    with pytest.raises(ValueError, match="all in one group"):
        ff.compare(*data, groups=np.zeros(60))


def test_an_ignored_label_is_as_if_those_samples_were_not_there():
    profiles, labels = independent(200)
    marked = np.where(np.arange(200) < 30, 255, labels)
    expected = figures(ff.compare(profiles[30:], labels[30:], FEW))
    assert figures(ff.compare(profiles, marked, FEW, ignore_label=255)) == expected
    report = ff.diagnose(profiles, marked, ignore_label=255)
    np.testing.assert_array_equal(report.accuracy, ff.diagnose(profiles[30:], labels[30:]).accuracy)


def test_the_blend_s_row_fits_no_part_again_and_its_shares_are_held_out_too(monkeypatch):
    profiles, labels = confused(300)
    parts, fits, fit = [ff.PowerPool(), ff.LogisticStacker()], [], ff.PowerPool._fit
    monkeypatch.setattr(ff.PowerPool, "_fit", lambda *arguments: fits.append(1) or fit(*arguments))
    result = ff.compare(profiles, labels, {"pool": parts[0], "stacker": parts[1], "blend": ff.Blend(parts)})
    assert len(fits) == 1

    folds, found = make_folds(labels), np.empty((2, 300, 3))
    for train, test in folds:
        found[:, test] = [part.fit(profiles[train], labels[train]).predict_proba(profiles[test]) for part in parts]
    right, losses = found[:, np.arange(300), labels], np.empty(300)
    for train, test in folds:
        losses[test] = -np.log(fit_shares(found[:, train], labels[train], np.ones(240)) @ right[:, test])
    expected = [*-np.log(right).mean(axis=1), losses.mean()]
    np.testing.assert_allclose([result.scores[name] for name in ("pool", "stacker", "blend")], expected, rtol=2e-4)


@pytest.mark.parametrize("cv", [3, [(np.arange(100), np.arange(100, 200))]], ids=["partition", "one split"])
def test_a_decision_is_judged_by_its_own_labels(cv):
    profiles, labels = independent(200, classes=2)
    always = [[1, 0], [1, 0]]
    listed = {"fixed": ff.Decision("mean", always), "fitted": ff.Decision(ff.Blend(["mean", "product"]), always)}
    truth = labels if cv == 3 else labels[100:]
    assert ff.compare(profiles, labels, listed, cv, metric="error").scores == pytest.approx(
        dict.fromkeys(listed, 1 - truth.mean())
    )


@pytest.mark.parametrize(
    "mistyped",
    [
        ff.WeightedAverage(method="gredy"),
        ff.WeightedAverage(shrinkage="atuo"),
        ff.FuzzyIntegral("sugno"),
        ff.DecisionTemplates(metric="euclid"),
        ff.LogisticStacker(variance="atuo"),
        ff.FixedRule("product", floor=-1),
        ff.Calibrated("mean", where="all"),
        ff.Blend(["mean", "meen"]),
        ff.Decision("mean", metric="f2"),
    ],
    ids=repr,
)
def test_a_mistyped_parameter_raises_and_is_not_skipped(mistyped):
    with pytest.raises(ValueError, match=r"^in the candidate odd, "):
        ff.compare(*independent(60), {"mean": "mean", "odd": mistyped})


@pytest.mark.slow
def test_what_is_too_costly_for_many_members_is_skipped():
    result = ff.compare(*near_copies(40, members=1500, classes=2), cv=2)
    assert {"signed weights", "grouped product", "Choquet, full measure"} <= set(result.skipped)
    assert {"mean", "median", "blend"} <= set(result.scores)
    for refusing in (ff.compare, ff.diagnose):
        with pytest.raises(ValueError, match="at most 10,000, but is 10,001"):
            refusing(np.full((4, 10_001, 2), 0.5), [0, 1, 0, 1])


def test_held_out_probabilities_are_those_that_were_scored():
    profiles, labels = independent(300)
    listed = {"templates": ff.DecisionTemplates(), "blend": ff.Blend(["mean", "product"])}
    result = ff.compare(profiles, labels, listed, sample_weight=np.arange(300) >= 50, max_samples=150)
    for name in listed:
        right = result.out_of_fold(name)[np.arange(300), labels]
        assert np.isnan(right[:50]).all()
        assert np.isfinite(right).sum() == result.n_samples
        assert -np.nanmean(np.log(right)) == pytest.approx(result[name].log_loss, rel=0.01)
    with pytest.raises(KeyError, match="no candidate is called"):
        result.out_of_fold("pool")
    pickled = pickle.loads(pickle.dumps(result))
    assert pickled.to_dict() == result.to_dict()
    with pytest.raises(ValueError, match="keeps no samples"):
        pickled.out_of_fold()


def test_held_out_probabilities_of_repeated_folds_are_their_mean():
    profiles, labels = independent(90)
    folds = [(np.arange(30), np.arange(60, 90)), (np.arange(30, 60), np.arange(60, 90))]
    found = ff.compare(profiles, labels, ["weighted_average"], folds).out_of_fold()
    each = [ff.WeightedAverage().fit(profiles[rows], labels[rows]).predict_proba(profiles[60:]) for rows, _ in folds]
    np.testing.assert_allclose(found, np.r_[np.full((60, 3), np.nan), np.mean(each, axis=0)])


@pytest.mark.slow
@pytest.mark.parametrize(("scorer", "name"), [("neg_log_loss", "log_loss"), ("f1_macro", "f1")])
def test_a_scorer_ranks_as_its_name_does(scorer, name):
    scorer, (profiles, labels) = pytest.importorskip("sklearn.metrics").get_scorer(scorer), independent(150)
    result = ff.compare(profiles, np.array(["x", "y", "z"])[labels], FEW, metric=scorer)
    assert result.scores == pytest.approx(ff.compare(profiles, labels, FEW, metric=name).scores)
    assert json.loads(json.dumps(result.to_dict()))["rows"][0]["score"] == result.scores[result.best]


def test_a_scorer_that_takes_no_weights_gets_a_plain_sample():
    accuracy = pytest.importorskip("sklearn.metrics").make_scorer(lambda y, said: np.mean(y == said))
    profiles, labels = near_copies(1000, classes=2)
    kept = (labels == 0) | (np.arange(1000) < 50)
    result = ff.compare(profiles[kept], labels[kept], ["mean"], metric=accuracy, max_samples=100)
    assert result["mean"].score == pytest.approx(1 - result["mean"].error)


def test_a_model_counts_its_own_parameters():
    listed = {"auto": ff.AutoFusion(candidates=["mean"]), "nested": ff.Decision(ff.Calibrated("mean"), metric="f1")}
    assert {row.name: row.parameters for row in ff.compare(*independent(60), listed, cv=2)} == {"auto": 0, "nested": 3}
