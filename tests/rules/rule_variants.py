"""Parameters that take each declared rule down each of its paths."""

import numpy as np

import fastfusion as ff
from fastfusion.rules import RULES

NAMES = sorted(RULES)
NORMALISED_BY_DEFAULT = {"product", "grouped_product", "log_pool", "logistic", "power_pool", "dempster_shafer"}
ALWAYS_NORMALISED = {"log_pool", "logistic", "power_pool", "dempster_shafer"}
ALPHAS = (0, *(sign * size for size in (1e-16, 0.01, 0.24, 0.25, 0.5, 1, 2.5, 100, 1e12, np.inf) for sign in (-1, 1)))
LARGEST_TABLE = 10
LARGEST_COVARIANCE = 72  # Decomposing larger ones on every call would take most of the tests' time.
LARGEST_TEMPLATES = 3_000_000


def random_table(rng, L):
    """A monotone measure with flat stretches, in which some single members are worth nothing."""
    table = rng.random(2**L) * (rng.random(2**L) < 0.7)
    table[0], table[-1] = 0, 1
    cube = table.reshape((2,) * L)
    for axis in range(L):
        cube = np.maximum.accumulate(cube, axis=axis)
    return cube.ravel()


def random_templates(rng, L, c):
    return (rng.dirichlet(np.ones(c), (c, L)) + np.eye(c)[:, None]) / 2


def random_covariances(rng, L, c):
    # Rows that sum to 1 make a real covariance singular.
    training = rng.dirichlet(np.ones(c), (4 * L * c, L)).reshape(-1, L * c)
    singular = np.cov(training, rowvar=False)
    return {"singular": singular, "shrunk": 0.9 * singular + 0.1 * singular.diagonal().mean() * np.eye(L * c)}


def _weights(rng, L):
    """Ordinary weights, weights with zeros, and weights of very different sizes."""
    sparse = rng.random(L) * (rng.random(L) < 0.5)
    sparse[rng.integers(L)] = 1
    return {
        "weights": 3 * rng.random(L),
        "sparse weights": sparse,
        "wild weights": 10 ** rng.uniform(-12, 3, L),
    }


def _weighted(rng, L, c):
    return {label: {"weights": w} for label, w in _weights(rng, L).items()}


def _optionally_weighted(rng, L, c):
    return {"unweighted": {}, **_weighted(rng, L, c)}


def _trimmed_mean(rng, L, c):
    trims = [0, min(1, (L - 1) // 2), (L - 1) // 2, L // 4, *(f for f in (0.1, 0.29, 0.49) if f * L >= 1)]
    return {f"trim={trim}": {"trim": trim} for trim in trims}


def _product(rng, L, c):
    priors = 1 + rng.random(c) / L
    return {
        "plain": {},
        "floor": {"floor": 1e-3},
        "floor below float32": {"floor": 1e-60},
        "priors": {"priors": priors},
        "skewed priors and floor": {"priors": 10 ** rng.uniform(-4, 0, c), "floor": 1e-9},
    }


def _grouped_product(rng, L, c):
    return {
        "one group": {"groups": [7] * L},
        "each alone": {"groups": rng.permutation(L)},
        "scattered": {"groups": rng.integers(-2, L // 3 + 1, L)},
        "named, with a floor": {"groups": rng.choice(["trees", "nets", "linear"], L).tolist(), "floor": 1e-3},
    }


def _log_pool(rng, L, c):
    return {
        **{label: {"weights": w / w.max()} for label, w in _weights(rng, L).items()},
        "bias": {"weights": rng.random(L) / L, "bias": 3 * rng.standard_normal(c), "floor": 1e-3},
        "heavy, low floor": {"weights": 2 * rng.random(L), "floor": 1e-30},
        "no floor": {"weights": rng.integers(1, 8, L) / 4, "floor": 0.0},
    }


def _logistic(rng, L, c):
    steep = 200 / L * np.eye(c) + rng.standard_normal((L, c, c))
    return {"steep, with a bias": {"weights": steep, "bias": 3 * rng.standard_normal(c)}}


def _power_pool(rng, L, c):
    """Each of the three kernels, the quick ones near the edges of their ranges."""
    plain, sparse, wild = _weights(rng, L).values()
    cases = [
        (np.ones(L), 0.5, 125 / (8 + L / 2), 1e-3),
        (sparse, 0.5, 32, 0),
        (wild, -5, 3, 0),
        (plain, 1e-6, 5, 1e-3),
        (wild, -0.02, 2.4, 1e-29),
        (plain, 0, L, 1e-9),
        (sparse, 0, 3, 0),
        (sparse, 1e-16, 1, 0),
        (wild, 0.01, 3, 0),
        (sparse, -100, 40, 0),
    ]
    bias = 3 * rng.standard_normal(c)
    names = "weights", "alpha", "beta", "epsilon"
    return {str(case[1:]): dict(zip(names, case, strict=True), bias=bias) for case in cases}


def _generalized_mean(rng, L, c):
    labels, weights = zip(*_weights(rng, L).items(), strict=True)
    variants = {f"alpha={alpha}": {"alpha": alpha} for alpha in ALPHAS}
    for alpha, k in zip(ALPHAS, rng.integers(len(labels), size=len(ALPHAS)), strict=True):
        variants[f"alpha={alpha}, {labels[k]}"] = {"alpha": alpha, "weights": weights[k]}
    return variants


def _owa(rng, L, c):
    return {**_weighted(rng, L, c), "first": {"weights": np.eye(L)[0]}, "last": {"weights": np.eye(L)[-1]}}


def _weighted_average(rng, L, c):
    signed = rng.standard_normal(L) / L
    variants = {
        **_weighted(rng, L, c),
        "per class": {"weights": rng.random((L, c))},
        "signed per class": {"weights": rng.standard_normal((L, c)) / L},
    }
    if L > 1:
        signed[0] = -0.5
        signed[1:] += (1.5 - signed[1:].sum()) / (L - 1)
        variants["signed"] = {"weights": 2 * signed}
        variants["signed, negative sum"] = {"weights": -signed}
    if L * c * c <= LARGEST_TEMPLATES:
        variants["per profile"] = {"weights": rng.standard_normal((L, c, c)) / (L * c) ** 0.5}
    return variants


def _fuzzy(rng, L, c):
    share = rng.dirichlet(np.ones(L))
    densities = {"a perfect member": np.append(rng.random(L - 1), 1)}
    if L > 1:
        densities |= {
            "accuracies": rng.uniform(0.7, 0.99, L),
            "additive": share,
            "sum 0.3": 0.3 * share,
            "tiny densities": 1e-6 * share,
            "some worthless": rng.permutation(np.append([0.4, 0.3], rng.choice([0, 0.1], L - 2))),
        }
    variants = {label: {"measure": ff.FuzzyMeasure.from_densities(g)} for label, g in densities.items()}
    if L <= LARGEST_TABLE:
        variants["table"] = {"measure": ff.FuzzyMeasure.from_table(random_table(rng, L))}
    return variants


def _dempster_shafer(rng, L, c):
    crisp = np.repeat(np.eye(c)[:, None], L, axis=1)
    return {
        "soft": {"templates": random_templates(rng, L, c)},
        "crisp": {"templates": crisp},
        "multi-label": {"templates": rng.random((c, L, c))},
    }


def _decision_templates(rng, L, c):
    metrics = {
        "euclidean": {},
        "symmetric": {"metric": "symmetric"},
        **{f"minkowski {p}": {"metric": "minkowski", "p": p} for p in (0.5, 1.0, 2.0, 3.5)},
    }
    if L * c <= LARGEST_COVARIANCE and c > 1:
        for label, covariance in random_covariances(rng, L, c).items():
            metrics[f"mahalanobis, {label}"] = {"metric": "mahalanobis", "covariance": covariance}
    templates = random_templates(rng, L, c)
    return {label: {"templates": templates, **options} for label, options in metrics.items()}


_VARIANTS = {
    "choquet": _fuzzy,
    "decision_templates": _decision_templates,
    "dempster_shafer": _dempster_shafer,
    "generalized_mean": _generalized_mean,
    "geometric_mean": _optionally_weighted,
    "grouped_product": _grouped_product,
    "harmonic_mean": _optionally_weighted,
    "log_pool": _log_pool,
    "logistic": _logistic,
    "majority_vote": _optionally_weighted,
    "owa": _owa,
    "power_pool": _power_pool,
    "product": _product,
    "sugeno": _fuzzy,
    "trimmed_mean": _trimmed_mean,
    "weighted_average": _weighted_average,
}


def variants(name, L, c, rng):
    """A dict from a label to keyword arguments. A rule not listed above gets its declared example."""
    if name in ("decision_templates", "dempster_shafer", "logistic") and L * c * c > LARGEST_TEMPLATES:
        return {}
    extra = _VARIANTS[name](rng, L, c) if name in _VARIANTS else {}
    return {"declared example": RULES[name].example(L, c, rng), **extra}


def normalize_choices(name, c):
    """The values of `normalize` that the rule takes for c classes."""
    return [flag for flag in (False, True) if (c > 1 if flag else name not in ALWAYS_NORMALISED)]
