"""Bad data and bad parameters get an error that names the cause and the mend."""

import numpy as np
import pytest
from fit_cases import TRAINED, WITH_PRIORS, each, ensemble, fresh, has_no_class_parameters

import fastfusion as ff

P, Y = ensemble(30)
BAD_DATA = [
    ((P, None), ValueError, "needs the true labels"),
    ((P, Y[1:]), ValueError, r"one value per sample, the shape \(30,\), but has \(29,\)$"),
    ((P, np.eye(3)[Y]), ValueError, "one-hot"),
    ((P.swapaxes(0, 1), Y), ValueError, "member_axis=0"),
    ((P[:, :, 0], Y), ValueError, "ff.binary"),
    ((P[:, :, :1], Y), ValueError, "ff.binary"),
    ((P * 100, Y), ValueError, "sample 0, member 0, class 0 is"),
    ((P, Y % 2 + 5), ValueError, "a class has no training sample"),
    ((P, np.arange(30) / 7), ValueError, "30 distinct labels"),
    ((P, np.where(Y == 2, np.nan, Y)), ValueError, "missing labels"),
    ((P, [None, *Y[1:]]), ValueError, "missing labels"),
    ((P, [np.nan, *"abc" * 9, "a", "b"]), ValueError, "missing labels"),
    ((P, np.ma.masked_equal(Y, 1)), ValueError, "masked labels"),
    ((P, [1, "a", "b"] * 10), TypeError, "sortable"),
    ((P, [{1}, {2}, {3}] * 10), TypeError, "sortable"),
    ((P, Y, Y[1:]), ValueError, "sample_weight needs one value per sample"),
    ((P, Y, Y - 1), ValueError, "must not be negative"),
    ((P, Y, np.where(Y, 1, np.nan)), ValueError, "sample_weight must be finite"),
    ((P, Y, np.full(30, 1e308)), ValueError, "overflow"),
    ((P, Y, ["heavy"] * 30), TypeError, "sample_weight must be real numbers"),
    ((P, Y, None, [0, 1]), ValueError, "2 names, but the profiles have 3 columns"),
    ((P, Y, None, [0, 1, 1]), ValueError, "each column once"),
    ((P, Y, None, {0, 1, 2}), ValueError, "must be a list"),
    ((P, Y % 2, None, [0, 1, np.nan]), ValueError, "NaN or None"),
    ((P, Y, None, [1, 2, 3]), ValueError, r"labels \[0\], which are not among the classes"),
]


@pytest.mark.parametrize(("data", "error", "message"), BAD_DATA, ids=[case[2] for case in BAD_DATA])
def test_bad_data(data, error, message):
    for model in (ff.WeightedAverage(), ff.LogPool(), ff.TemperatureScaling()):
        with pytest.raises(error, match=message):
            model.fit(*data)


@each([model for model in TRAINED if not (isinstance(model, WITH_PRIORS) or has_no_class_parameters(model))])
def test_a_class_needs_a_training_sample(blank):
    for data in [(P, Y % 2, None, [0, 1, 2]), (P, Y, Y != 2)]:
        with pytest.raises(ValueError, match=r"classes \[2\] have no training sample"):
            fresh(blank).fit(*data)


@each(TRAINED)
def test_a_model_needs_a_fit_and_then_the_same_shape(blank):
    model = fresh(blank).fit(P, Y)
    for name in ("supports", "predict_proba", "predict"):
        with pytest.raises(ValueError, match="not fitted yet"):
            getattr(fresh(blank), name)(P)
        for other in (P[:, :3], P[:, :, :2]):
            with pytest.raises(ValueError, match="fitted on 4 members and 3 classes"):
                getattr(model, name)(other)
    with pytest.raises(ValueError, match="no sample"):
        model.score(P[:0], Y[:0])


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (ff.WeightedAverage(per="sample"), ValueError, "per must be one of"),
        (ff.WeightedAverage(method="best"), ValueError, "method must be one of"),
        (ff.WeightedAverage(nonnegative="yes"), TypeError, "True or False"),
        (ff.WeightedAverage(shrinkage=1.5), ValueError, "shrinkage must lie in"),
        (ff.WeightedAverage(shrinkage=np.nan), ValueError, "shrinkage must lie in"),
        (ff.WeightedAverage(shrinkage="oas"), ValueError, '"auto" or a number'),
        (ff.WeightedAverage(shrinkage=None), TypeError, "must be a number"),
        (ff.WeightedAverage(per="profile", method="accuracy"), ValueError, "least-squares"),
        (ff.WeightedAverage(per="class", method="greedy"), ValueError, "one weight per member"),
        (ff.FuzzyIntegral("lebesgue"), ValueError, "integral must be one of"),
        (ff.FuzzyIntegral(measure="3-additive"), ValueError, "measure must be one of"),
        (ff.FuzzyIntegral(density_sum=0), ValueError, "positive"),
        (ff.FuzzyIntegral(density_sum=4), ValueError, "use at most"),
        (ff.FuzzyIntegral(measure="full", density_sum=1), ValueError, "applies only"),
        (ff.DecisionTemplates("cosine"), ValueError, "metric must be one of"),
        (ff.DecisionTemplates("minkowski", p=0), ValueError, "p must be positive"),
        (ff.DecisionTemplates("mahalanobis", shrinkage=-1), ValueError, "shrinkage must lie in"),
        (ff.DempsterShafer(nan_policy="ignore"), ValueError, "nan_policy must be one of"),
        (ff.LogisticStacker("best"), ValueError, '"auto" or a positive number'),
        (ff.LogisticStacker(0), ValueError, "variance must lie in"),
        (ff.LogisticStacker(None), TypeError, "variance must be a number"),
        (ff.LogPool(threads=0), ValueError, "threads"),
        (ff.LogPool(member_axis=3), ValueError, "not an axis"),
        (ff.FixedRule("average"), ValueError, "rule must be one of"),
        (ff.FixedRule("mean", trim=1), ValueError, "mean has no parameter 'trim'"),
        (ff.FixedRule("owa"), ValueError, "owa needs weights"),
        (ff.FixedRule("owa", weights=[1, 2]), ValueError, "shape"),
        (ff.FixedRule("trimmed_mean", trim=2), ValueError, "trim"),
    ],
    ids=repr,
)
def test_bad_parameters(model, error, message):
    with pytest.raises(error, match=message):
        model.fit(P, Y)


@pytest.mark.parametrize(
    ("model", "L", "c"),
    [
        (ff.FuzzyIntegral(measure="full"), 11, 2),
        (ff.FuzzyIntegral(measure="2-additive"), 25, 2),
        (ff.DecisionTemplates("mahalanobis"), 41, 100),
        (ff.WeightedAverage(per="profile"), 41, 100),
        (ff.WeightedAverage(), 10_000, 2),
        (ff.DecisionTemplates(), 2, 10_000),
        (ff.DempsterShafer(), 2, 10_000),
    ],
    ids=repr,
)
def test_sizes_past_the_limits_are_refused_before_any_value_is_read(model, L, c):
    with pytest.raises(ValueError, match="may be at most"):
        model.fit(np.broadcast_to(np.nan, (c, L, c)), np.arange(c))


def test_densities_need_a_member_that_is_ever_right():
    with pytest.raises(ValueError, match="no member gets any sample right"):
        ff.FuzzyIntegral(sanity_check=False).fit(np.eye(3)[(Y + 1) % 3][:, None].repeat(2, axis=1), Y)


def test_a_long_list_of_classes_is_cut_short():
    with pytest.raises(ValueError, match=r"classes \[3, 4, .* 12, \.\.\.\] have no training sample"):
        ff.WeightedAverage("class").fit(np.full((3, 2, 1000), 1e-3), [0, 1, 2], classes=range(1000))
