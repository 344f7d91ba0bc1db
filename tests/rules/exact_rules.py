"""Each rule on one profile, word for word, in decimal arithmetic that neither rounds nor underflows.

This is the check on the reference, which needs tricks to stay accurate in float64. A formula here gets
`d`, a dict from each member present to its row, and gives the supports before any normalising.
"""

import math
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal, localcontext
from fractions import Fraction
from itertools import pairwise

import numpy as np

ZERO, ONE = Decimal(0), Decimal(1)
# Stands in for a floor that goes to 0: far smaller than any product of a few floats.
VANISHING = Decimal("1e-10000000")


def exact(values):
    array = np.asarray(values, float)
    return +Decimal(float(array)) if array.ndim == 0 else [exact(entry) for entry in array]


def average(values):
    values = list(values)
    return sum(values, ZERO) / len(values)


def columns(d):
    return [dict(zip(d, column, strict=True)) for column in zip(*d.values(), strict=True)]


def shares(weights, d):
    w = {i: ONE if weights is None else exact(weights[i]) for i in d}
    total = sum(w.values())
    return {i: w[i] / total if total else ONE / len(d) for i in d}


def filled(d, L):
    return [d.get(i, [average(column.values()) for column in columns(d)]) for i in range(L)]


def mean(d, L):
    return [average(column.values()) for column in columns(d)]


def minimum(d, L):
    return [min(column.values()) for column in columns(d)]


def maximum(d, L):
    return [max(column.values()) for column in columns(d)]


def median(d, L):
    return trimmed_mean(d, L, len(d))


def trimmed_mean(d, L, trim=1):
    m = len(d)
    t = min(trim if isinstance(trim, int) else math.floor(Fraction(str(trim)) * m), (m - 1) // 2)
    return [average(sorted(column.values())[t : m - t]) for column in columns(d)]


def product(d, L, priors=None, floor=0.0):
    mu = [math.prod(max(v, exact(floor), VANISHING) for v in column.values()) for column in columns(d)]
    if priors is None:
        return mu
    return [v * prior ** (1 - len(d)) for v, prior in zip(mu, exact(priors), strict=True)]


def grouped_product(d, L, groups, floor=0.0):
    means = {group: mean({i: d[i] for i in d if groups[i] == group}, L) for group in {groups[i] for i in d}}
    return product(means, L, floor=floor)


def log_pool(d, L, weights, bias=None, floor=1e-6):
    powers = {i: share * sum(map(exact, weights)) for i, share in shares(weights, d).items()}
    return [
        (ONE if bias is None else exact(bias[j]).exp())
        * math.prod(max(v, exact(floor), VANISHING) ** powers[i] for i, v in column.items())
        for j, column in enumerate(columns(d))
    ]


def generalized_mean(d, L, alpha, weights=None):
    w = {i: share for i, share in shares(weights, d).items() if share}
    a = exact(alpha)

    def of(column):
        values = [column[i] for i in w]
        if a.is_infinite():
            return max(values) if a > 0 else min(values)
        if a <= 0 and min(values) == 0:
            return ZERO
        if a == 0:
            return math.prod(column[i] ** w[i] for i in w)
        return sum(w[i] * column[i] ** a for i in w) ** (1 / a)

    return [of(column) for column in columns(d)]


def geometric_mean(d, L, weights=None):
    return generalized_mean(d, L, 0, weights)


def harmonic_mean(d, L, weights=None):
    return generalized_mean(d, L, -1, weights)


def owa(d, L, weights):
    b, m = [Fraction(float(weight)) for weight in weights], len(d)

    def Q(x):
        return sum(b[i] * min(max(x * L - i, 0), 1) for i in range(L)) / sum(b)

    steps = [Q(Fraction(k + 1, m)) - Q(Fraction(k, m)) for k in range(m)]
    w = [Decimal(step.numerator) / step.denominator for step in steps]
    return [sum(w[k] * v for k, v in enumerate(sorted(col.values(), reverse=True))) for col in columns(d)]


def weighted_average(d, L, weights):
    w, whole = exact(weights), filled(d, L)
    classes = range(len(whole[0]))
    if np.ndim(weights) == 3:
        return [sum(w[i][k][j] * whole[i][k] for i in range(L) for k in classes) for j in classes]
    if np.ndim(weights) == 2:
        return [sum(w[i][j] * whole[i][j] for i in range(L)) for j in classes]
    if min(w) < 0:
        return [sum(w[i] * whole[i][j] for i in range(L)) / sum(w) for j in classes]
    return [sum(share * d[i][j] for i, share in shares(weights, d).items()) for j in classes]


def logistic(d, L, weights, bias=None):
    return [
        (score + (0 if bias is None else exact(bias[j]))).exp()
        for j, score in enumerate(weighted_average(d, L, weights))
    ]


def power_pool(d, L, weights, alpha, beta=1, bias=None, epsilon=0):
    if alpha == epsilon == 0:
        return log_pool(d, L, [share * exact(beta) for share in shares(weights, range(L)).values()], bias, 0)
    shifted = {i: [value + exact(epsilon) for value in row] for i, row in d.items()}
    means = generalized_mean(shifted, L, alpha, weights)
    return [value ** exact(beta) * (ONE if bias is None else exact(bias[j]).exp()) for j, value in enumerate(means)]


def _cut_worth(d, measure, column, alpha):
    def g(members):
        if getattr(measure, "densities", None) is None:
            table = measure.table() if hasattr(measure, "table") else measure
            return exact(table[sum(2**i for i in members)])
        worth = ZERO
        for density in exact(np.asarray(measure.densities)[members]):
            worth += density + exact(measure.lam) * worth * density
        return worth

    cut = [i for i in d if column[i] >= alpha]
    return g(cut) / g(list(d)) if g(list(d)) else Decimal(len(cut)) / len(d)


def sugeno(d, L, measure):
    return [max(min(a, _cut_worth(d, measure, col, a)) for a in col.values()) for col in columns(d)]


def choquet(d, L, measure):
    def of(column):
        levels = sorted({ZERO, *column.values()})
        steps = pairwise(levels)
        return sum(((high - low) * _cut_worth(d, measure, column, high) for low, high in steps), ZERO)

    return [of(column) for column in columns(d)]


def decision_templates(d, L, templates, metric="euclidean", p=1.0, covariance=None):
    if metric == "mahalanobis":
        # The inverse is the one step left to float64.
        inverse = np.array(exact(np.linalg.pinv(covariance, 1e-12, hermitian=True)))
        gaps = [(np.array(T) - np.array(filled(d, L))).ravel() for T in exact(templates)]
        return [1 / (1 + gap @ inverse @ gap / gap.size) for gap in gaps]
    distance = {
        "euclidean": lambda t, v: (t - v) ** 2,
        "symmetric": lambda t, v: max(min(t, 1 - v), min(1 - t, v)),
        "minkowski": lambda t, v: abs(t - v) ** exact(p),
    }[metric]
    return [1 - average(distance(T[i][k], v) for i in d for k, v in enumerate(d[i])) for T in exact(templates)]


def proximities(d, templates, i):
    near = [1 / (1 + sum((T[i][k] - v) ** 2 for k, v in enumerate(d[i]))) for T in exact(templates)]
    return [value / sum(near) for value in near]


def beliefs(d, templates, i):
    phi = proximities(d, templates, i)
    R = [math.prod(1 - phi[k] for k in range(len(phi)) if k != j) for j in range(len(phi))]
    return [phi[j] * R[j] / (1 - phi[j] * (1 - R[j])) for j in range(len(phi))]


def dempster_shafer(d, L, templates):
    return product({i: beliefs(d, templates, i) for i in d}, L)


def majority_vote(d, L, weights=None):
    w = shares(weights, d)
    return [sum((w[i] / d[i].count(v) for i, v in col.items() if v == max(d[i])), ZERO) for col in columns(d)]


def borda(d, L):
    def rank(row, value):
        places = [Decimal(place) for place, other in enumerate(sorted(row)) if other == value]
        return average(places) / (len(row) - 1) if len(row) > 1 else ONE

    return [average(rank(d[i], v) for i, v in column.items()) for column in columns(d)]


def fuse_exactly(name, profile, normalize, **parameters):
    with localcontext(Context(prec=45, Emin=MIN_EMIN, Emax=MAX_EMAX)):
        d = {i: exact(np.clip(row, 0, 1) + 0.0) for i, row in enumerate(profile) if not np.isnan(row).any()}
        if not d:
            return np.full(profile.shape[1], np.nan)
        mu = globals()[name](d, len(profile), **parameters)
        if normalize:
            mu = [max(value, ZERO) for value in mu]
            mu = [value / sum(mu) if any(mu) else ONE / len(mu) for value in mu]
        return np.array([float(value) for value in mu])
