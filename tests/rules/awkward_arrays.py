"""The one source of awkward values and memory layouts that every rule is run on."""

import numpy as np

DTYPES = (np.float32, np.float64)


def _rows_that_sum_to_one(rng, shape, info):
    return rng.dirichlet(np.ones(shape[-1]), shape[:-1])


def _overconfident(rng, shape, info):
    scores = 20 * rng.standard_normal(shape)
    powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def _log_uniform(rng, shape, low, high):
    return np.exp(rng.uniform(np.log(float(low)), np.log(float(high)), shape))


def _sprinkled(rng, shape, values):
    """Uniform supports, with about one of the values in each column."""
    return np.where(rng.random(shape) < 1 / (shape[0] + 1), rng.choice(values, shape), rng.random(shape))


PROFILE_KINDS = {
    "probabilities": _rows_that_sum_to_one,
    "overconfident": _overconfident,
    "multi-label": lambda rng, shape, info: rng.random(shape),
    "ties": lambda rng, shape, info: rng.integers(0, 5, shape) / 4,
    "near ties": lambda rng, shape, info: 0.5 + rng.integers(0, 3, shape) * float(info.eps),
    "nearly one": lambda rng, shape, info: 1 - _log_uniform(rng, shape, info.eps / 4, 1e-3),
    "identical members": lambda rng, shape, info: np.broadcast_to(rng.random(shape[-1]), shape),
    "crisp": lambda rng, shape, info: np.eye(shape[-1])[rng.integers(0, shape[-1], shape[0])],
    "some zeros and ones": lambda rng, shape, info: _sprinkled(rng, shape, [0.0, -0.0, 1.0]),
    "rounding slack": lambda rng, shape, info: _sprinkled(rng, shape, [-8e-7, 1 + 8e-7, 1.0]),
    "all zeros": lambda rng, shape, info: np.zeros(shape),
    "all ones": lambda rng, shape, info: np.ones(shape),
    "whole range": lambda rng, shape, info: _log_uniform(rng, shape, info.tiny, 1),
    "tiny": lambda rng, shape, info: _log_uniform(rng, shape, info.tiny, info.tiny * 1e4),
    "some denormals": lambda rng, shape, info: _sprinkled(rng, shape, [info.smallest_subnormal, info.tiny / 3]),
    "denormal": lambda rng, shape, info: _log_uniform(rng, shape, info.smallest_subnormal, info.tiny),
}


def kind_of(sample):
    return list(PROFILE_KINDS)[sample % len(PROFILE_KINDS)]


def awkward_profiles(rng, L, c, dtype, n=None):
    """Profiles (n, L, c) that cycle through the kinds, so that neighbouring lanes hold unlike values."""
    n = len(PROFILE_KINDS) + 1 if n is None else n
    profiles = np.empty((n, L, c), dtype)
    for sample in range(n):
        profiles[sample] = PROFILE_KINDS[kind_of(sample)](rng, (L, c), np.finfo(dtype))
    return profiles


def with_absent_members(rng, profiles):
    """A copy in which samples lack no member, one, about half, all but one, or all."""
    n, L, c = profiles.shape
    counts = [0, 1, L // 2, L - 1, L]
    patterns = [rng.permutation(L)[:count] for count in counts]
    holed = profiles.copy()
    for sample, choice in enumerate(rng.choice(len(counts), n, p=[0.1, 0.35, 0.35, 0.13, 0.07])):
        # One NaN is enough to make a member absent, wherever in the row it is.
        holed[sample, patterns[choice], slice(None) if sample % 3 == 0 else rng.integers(c)] = np.nan
    return holed


def _strided(array, axis):
    """The same values with NaN between them, which a wrong stride would pick up."""
    wide = np.full([2 * size if k == axis else size for k, size in enumerate(array.shape)], np.nan, array.dtype)
    view = wide[(slice(None),) * axis + (slice(1, None, 2),)]
    view[...] = array
    return view


def _unaligned(array):
    view = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


def _record_field(array):
    """Strides that are no multiple of the item size."""
    records = np.zeros(array.shape, [("value", array.dtype), ("flag", np.uint8)])
    records["value"] = array
    return records["value"]


def _read_only(array):
    copy = array.copy()
    copy.flags.writeable = False
    return copy


def _masked(array):
    return np.ma.array(np.where(np.isnan(array), array.dtype.type(0.5), array), mask=np.isnan(array))


class _Tensor:
    """What a CPU tensor of another library looks like from NumPy."""

    def __init__(self, array):
        self._array, self.shape, self.ndim = array, array.shape, array.ndim

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self._array, dtype)


ARRAY_LAYOUTS = {
    "Fortran": np.asfortranarray,
    "read-only": _read_only,
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "unaligned": _unaligned,
    "record field": _record_field,
    "strided samples": lambda array: _strided(array, 0),
    "strided second axis": lambda array: _strided(array, 1),
    "strided classes": lambda array: _strided(array, array.ndim - 1),
    "reversed samples": lambda array: array[::-1].copy()[::-1],
    "reversed throughout": lambda array: np.flip(np.flip(array).copy()),
    "padded rows": lambda array: np.concatenate([array, array * np.nan], axis=-1)[..., : array.shape[-1]],
    "masked": _masked,
    "tensor": _Tensor,
}


def layouts(profiles, folder):
    """Yield (name, the same (n, L, c) profiles in another form, the keywords that the form needs)."""
    for name, arrange in ARRAY_LAYOUTS.items():
        yield name, arrange(profiles), {}

    members_first = np.ascontiguousarray(profiles.swapaxes(0, 1))
    yield "members first", members_first, {"member_axis": 0}
    yield "members first, counted from the end", members_first, {"member_axis": -3}
    yield "members first, Fortran", np.asfortranarray(members_first), {"member_axis": 0}
    yield "members first, as a view", members_first.swapaxes(0, 1), {}
    yield "explicit member axis", profiles, {"member_axis": 1}

    members = [member.copy() for member in members_first]
    yield "list", members, {}
    yield "tuple of views", tuple(profiles.swapaxes(0, 1)), {}
    yield "dict", {f"model {-i}": member for i, member in enumerate(members)}, {}
    for name, arrange in ARRAY_LAYOUTS.items():
        yield f"list, {name}", [arrange(member) for member in members], {}
    arrangers = list(ARRAY_LAYOUTS.values())
    yield "list, each its own way", [arrangers[i % len(arrangers)](m) for i, m in enumerate(members)], {}

    path = folder / f"profiles-{len(list(folder.iterdir()))}.npy"
    np.save(path, profiles)
    yield "memory map", np.load(path, mmap_mode="r"), {}
