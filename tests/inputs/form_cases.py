"""Awkward values of each meaning, the layouts that they come in, and the check against a twin."""

import numpy as np
import pandas as pd
import polars as pl
from awkward_arrays import ARRAY_LAYOUTS, awkward_profiles
from ml_dtypes import bfloat16, finfo
from rule_accuracy import allowed_error, assert_within
from rule_variants import NORMALISED_BY_DEFAULT
from scipy.special import expit

import fastfusion as ff

INPUTS = ("probabilities", "logits", "multilabel_logits", "binary", "binary_logits")
LOGITS = ("logits", "multilabel_logits", "binary_logits")
HALVES = (np.float16, bfloat16)
STORAGE = (np.float32, np.float64, *HALVES)
# One rule for each way through the driver: plain, sorted, in logarithms, by rank, and on the whole profile.
FAMILIES = ("mean", "median", "product", "majority_vote", "dempster_shafer")
IN_LOGARITHMS = ("product", "grouped_product", "log_pool", "geometric_mean")
VOTES = ("majority_vote", "borda")


def is_binary(input):
    return input.startswith("binary")


def working_type(storage):
    return np.dtype(np.float64 if storage is np.float64 else np.float32)


def _some(rng, shape, value):
    """Ordinary logits, of which a third are `value`; but never a row's last, so that no row is all −∞."""
    logits = 3 * rng.standard_normal(shape)
    logits[:, :-1][rng.random(logits[:, :-1].shape) < 1 / 3] = value
    return logits


LOGIT_KINDS = {
    "ordinary": lambda rng, shape, info: 3 * rng.standard_normal(shape),
    "log probabilities": lambda rng, shape, info: np.log(rng.dirichlet(np.ones(shape[1]), shape[0])),
    "agreeing": lambda rng, shape, info: 8 * rng.standard_normal(shape[1]) + rng.standard_normal(shape),
    "far below zero": lambda rng, shape, info: rng.standard_normal(shape) - rng.uniform(50, 300, (shape[0], 1)),
    "far above zero": lambda rng, shape, info: rng.standard_normal(shape) + rng.uniform(50, 3000, (shape[0], 1)),
    "overconfident": lambda rng, shape, info: 20 * rng.standard_normal(shape),
    "past underflow": lambda rng, shape, info: 500.0 * rng.integers(-2, 3, shape),
    "ties": lambda rng, shape, info: rng.integers(-1, 2, shape),
    "signed zeros": lambda rng, shape, info: rng.choice([0.0, -0.0], shape),
    "hardly apart": lambda rng, shape, info: rng.integers(-3, 4, shape) * float(info.smallest_subnormal),
    "masked by -inf": lambda rng, shape, info: _some(rng, shape, -np.inf),
    "masked by the least": lambda rng, shape, info: np.where(
        np.isinf(_some(rng, (1, shape[1]), np.inf)), float(info.min), rng.standard_normal(shape)
    ),
    "certain": lambda rng, shape, info: _some(rng, shape, np.inf),
}


def awkward_values(rng, input, n, L, c, storage):
    """(n, L, c), or (n, L) for binary input. Neighbouring samples are of unlike kinds."""
    if input in LOGITS:
        kinds = list(LOGIT_KINDS.values())
        values = np.stack([kinds[k % len(kinds)](rng, (L, c), finfo(storage)) for k in range(n)])
    else:
        values = awkward_profiles(rng, L, c, working_type(storage), n)
    if input == "binary_logits":
        values[1::2] *= -1
    return np.ascontiguousarray(values[..., 0] if is_binary(input) else values).astype(storage)


def ordinary_values(input, n, L, c, storage=np.float32, seed=0):
    """The outputs of members that mostly know the label, and the labels."""
    rng, c = np.random.default_rng(seed), 2 if is_binary(input) else c
    y = rng.permutation(n) % c
    logits = rng.standard_normal((n, L, c)) + 2 * (np.arange(c) == y[:, None, None]) * np.linspace(0.5, 1.5, L)[:, None]
    values = logits if input in LOGITS else ff.reference.softmax(logits)
    if is_binary(input):
        values = values[..., 1] - (values[..., 0] if input in LOGITS else 0)
    return np.ascontiguousarray(values).astype(storage), y


def with_holes(rng, values, input):
    """A copy in which some members are absent, and from sample 1 all of them."""
    holed = values.copy()
    absent = rng.random(values.shape[:2]) < 0.3
    absent[1:2], absent[3::4] = True, False
    for sample, member in np.argwhere(absent):
        if is_binary(input):
            holed[sample, member] = np.nan
        elif input == "logits" and sample % 3 == 0:
            holed[sample, member] = -np.inf
        else:
            holed[sample, member, rng.integers(values.shape[2])] = np.nan
    return holed


def decoded(values, input, temperature=1.0):
    """The probabilities (n, L, c) that a rule sees, in float64."""
    values, T = values.astype(np.float64), np.asarray(temperature, np.float64)
    with np.errstate(all="ignore"):
        if input == "logits":
            return np.where((values == -np.inf).all(2, keepdims=True), np.nan, ff.reference.softmax(values, T))
        if input == "multilabel_logits":
            return expit(values / T[..., None])
        if input == "binary_logits":
            return ff.reference.sigmoid(values, T)
    return np.stack([1 - values.clip(0, 1), values], axis=-1) if input == "binary" else values


def example(name, L, c):
    return ff.rules.RULES[name].example(L, c, np.random.default_rng(0))


def assert_matches_twin(name, values, input, parameters, normalize, context="", **options):
    """Within the promised accuracy. A rule that reads probabilities may lose those that their type cannot hold."""
    twin, dtype = getattr(ff.reference, name), working_type(values.dtype.type)
    options |= {"member_axis": 1, **parameters}
    got = getattr(ff, name)(values, input=input, normalize=normalize, **options)
    right = twin(values.astype(np.float64), input=input, normalize=normalize, **options)
    assert got.dtype == dtype

    d, tiny = decoded(values, input, options.pop("temperature", 1.0)), np.finfo(dtype).tiny
    in_logarithms = input in LOGITS and (name in (*IN_LOGARITHMS, "power_pool") or parameters.get("alpha") == 0)
    is_exempt = in_logarithms or name in NORMALISED_BY_DEFAULT or name in VOTES
    unnormalised = twin(d, normalize=False, **options) if normalize and not is_exempt else None
    both = np.stack([1 - right, right], axis=-1) if is_binary(input) else right
    allowed = allowed_error(name, parameters, dtype, both, unnormalised)
    if input in LOGITS and not is_exempt:
        for stand_in in (0.0, tiny):
            allowed = allowed + abs(twin(np.where(d < tiny, stand_in, d), normalize=normalize, **options) - both)
    described = f"{name} [{context}] on {input} {values.dtype}{values.shape}, {normalize=}"
    assert_within(got, right, allowed[..., 1] if is_binary(input) else allowed, described)


def _planes(array, shape):
    """(n, ..., c) as (N, ..., C, H, W), and so on."""
    split = array.reshape(*shape, *array.shape[1:])
    return np.ascontiguousarray(np.moveaxis(split, range(1, len(shape)), range(1 - len(shape), 0)))


def _views(storage):
    # NumPy can neither swap the bytes of bfloat16, nor mask it.
    skipped = ("byte-swapped", "masked", "record field") if storage is bfloat16 else ()
    return {name: arrange for name, arrange in ARRAY_LAYOUTS.items() if name not in skipped}


def _frames(members, columns):
    if members[0].dtype != bfloat16:
        yield "pandas", [pd.DataFrame(member, columns=columns) for member in members]
        yield "pandas, by column", [pd.DataFrame(dict(zip(columns, m.T.copy(), strict=True))) for m in members]
    if members[0].dtype.itemsize > 2:
        yield "Polars", [pl.DataFrame(dict(zip(columns, m.T.copy(), strict=True))) for m in members]


def layouts(values, images=()):
    """Yield (name, the same values in another form, its keywords, a function that gives its result back as (n, c)).

    `images` are shapes (N, H, W) or (N, D, H, W) of n samples.
    """
    members, views = [member.copy() for member in values.swapaxes(0, 1)], _views(values.dtype.type)
    for name, arrange in views.items():
        if values.ndim == 3 or name not in ("strided classes", "strided second axis"):
            yield f"list, {name}", [arrange(member) for member in members], {}, np.asarray
        yield name, arrange(values), {"member_axis": 1}, np.asarray
    yield "members first", np.stack(members), {"member_axis": 0}, np.asarray
    yield "list", members, {}, np.asarray
    yield "tuple of views", tuple(values.swapaxes(0, 1)), {}, np.asarray
    yield "dict", {f"m{-i}": member for i, member in enumerate(members)}, {}, np.asarray
    mixed = [np.asfortranarray(member) if i % 2 else member for i, member in enumerate(members)]
    yield "list, each its own way", mixed, {}, np.asarray
    yield from (_binary_layouts if values.ndim == 2 else _class_layouts)(values, members, images)


def _binary_layouts(values, members, images):
    yield "columns", [member[:, None] for member in members], {}, np.asarray
    for name, (frame,) in _frames([values], [f"m{i}" for i in range(len(members))]):
        yield name, frame, {}, np.asarray
        yield f"{name} series", [frame[column] for column in frame.columns], {}, np.asarray
    for shape in images:
        if shape[-1] > 2:
            yield f"masks {shape}", [member.reshape(shape) for member in members], {}, np.ravel
        yield f"one channel {shape}", [_planes(m[:, None], shape) for m in members], {"class_axis": 1}, np.ravel
        yield f"members as channels {shape}", _planes(values, shape), {"member_axis": 1}, np.ravel


def _class_layouts(values, members, images):
    n, _, c = values.shape
    yield "classes last, said", members, {"class_axis": -1}, np.asarray
    yield "classes first", [member.T.copy() for member in members], {"class_axis": 0}, np.transpose
    yield "classes first, as views", [member.T for member in members], {"class_axis": 0}, np.transpose
    yield "members last", values.swapaxes(1, 2).copy(), {"member_axis": 2, "class_axis": 1}, np.asarray
    yield "all reversed", values.T.copy(), {"member_axis": -2, "class_axis": -3}, np.transpose
    if c <= 100:
        for name, frames in _frames(members, [f"class {j}" for j in range(c)]):
            yield name, frames, {}, np.asarray

    def back(result):
        return np.moveaxis(result, 1, -1).reshape(n, c)

    for shape in images:
        planes = [_planes(member, shape) for member in members]
        yield f"planes {shape}", planes, {"class_axis": 1}, back
        yield f"stacked planes {shape}", np.stack(planes), {"member_axis": 0, "class_axis": 2}, back
        yield f"planes by image {shape}", np.stack(planes, 1), {"member_axis": 1, "class_axis": 2}, back
        last = [np.moveaxis(member.reshape(*shape, c), -1, 1) for member in members]
        yield f"channels last in memory {shape}", last, {"class_axis": 1}, back
        cropped = [ARRAY_LAYOUTS["padded rows"](plane) for plane in planes]
        yield f"cropped planes {shape}", cropped, {"class_axis": 1 - planes[0].ndim}, back
        yield f"flipped planes {shape}", [p[..., ::-1].copy()[..., ::-1] for p in planes], {"class_axis": 1}, back


def usual_layouts(values, image):
    """As `layouts`, but only one for each way of loading."""
    members = [member.copy() for member in values.swapaxes(0, 1)]
    yield "array", values, {"member_axis": 1}, np.asarray
    yield "list", members, {}, np.asarray
    yield "Fortran", np.asfortranarray(values), {"member_axis": 1}, np.asarray
    planes = [_planes(member.reshape(len(member), -1), image) for member in members]
    if values.ndim == 2:
        yield "planes", planes, {"class_axis": 1}, np.ravel
    else:
        yield "planes", planes, {"class_axis": 1}, lambda result: np.moveaxis(result, 1, -1).reshape(len(values), -1)
