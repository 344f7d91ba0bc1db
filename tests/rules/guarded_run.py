"""Run every rule on arrays that touch unreadable pages, where one stray byte ends the process.

A script, for test_rule_guards.py. The last line printed names the case that was running.
"""

import ctypes
import mmap
import resource
import sys

import numpy as np

PAGE = mmap.PAGESIZE
NO_ACCESS = 0
LIBC = ctypes.CDLL(None, use_errno=True)


def protect(address, size, access):
    if LIBC.mprotect(ctypes.c_void_p(address), ctypes.c_size_t(size), access):
        raise OSError(ctypes.get_errno(), "mprotect failed")


def guarded(values, edge, writable=False):
    """A copy whose first or last byte, by `edge`, lies against a page that cannot be read."""
    size = -(-values.nbytes // PAGE) * PAGE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * PAGE), np.uint8)
    start = PAGE if edge == "first" else PAGE + size - values.nbytes
    copy = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    protect(memory.ctypes.data, len(memory), NO_ACCESS)
    protect(memory.ctypes.data + PAGE, size, mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0))
    return copy


def forms(profiles, edge):
    members_first = profiles.swapaxes(0, 1)
    yield "array", guarded(profiles, edge), -2
    yield "members first", guarded(members_first, edge), 0
    yield "list", [guarded(member, edge) for member in members_first], None
    yield "reversed", guarded(profiles[::-1], edge)[::-1], -2


def run_all():
    from awkward_arrays import DTYPES, awkward_profiles, with_absent_members
    from rule_accuracy import assert_same_bits
    from rule_variants import NAMES, normalize_choices, variants

    from fastfusion.rules import RULES

    rng = np.random.default_rng(0)
    shapes = [(1, 1, 1), (1, 7, 10), (3, 2, 2), (5, 1, 3), (7, 3, 1), (9, 4, 5), (15, 2, 17), (16, 3, 7)]
    shapes += [(17, 5, 9), (33, 33, 2), (1, 3, 67), (2, 2, 33), (129, 2, 3), (31, 3, 65), (40_001, 3, 3)]
    calls = 0
    for dtype in DTYPES:
        for n, L, c in shapes:
            whole = np.resize(awkward_profiles(rng, L, c, dtype), (n, L, c))
            holed = np.resize(with_absent_members(rng, whole[:50]), (n, L, c))
            for name in NAMES:
                rule, choices = RULES[name].function, normalize_choices(name, c)
                cases = list(variants(name, L, c, rng).items()) if choices else []
                for k in rng.permutation(len(cases))[: 3 if n < 1000 else 1]:
                    label, parameters = cases[k]
                    profiles, policy = (whole, "raise") if rng.random() < 0.6 else (holed, "omit")
                    keywords = parameters | {"nan_policy": policy, "normalize": bool(rng.choice(choices))}
                    print(name, label, profiles.dtype, profiles.shape, policy, flush=True)
                    right = rule(profiles, **keywords, member_axis=-2)
                    for edge in ("first", "last"):
                        arrays = {key: v for key, v in parameters.items() if isinstance(v, np.ndarray)}
                        keywords |= {key: guarded(v, edge) for key, v in arrays.items()}
                        for form, given, axis in forms(profiles, edge):
                            out = guarded(np.full_like(right, -1), edge, writable=True)
                            rule(given, **keywords, member_axis=axis, out=out)
                            assert_same_bits(out, right, f"{form}, against its {edge} byte")
                            calls += 1
    print("finished", calls)


def read_past_the_end():
    array = guarded(np.zeros(3), "last")
    print(np.lib.stride_tricks.as_strided(array, (4,))[3])


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    {"rules": run_all, "overrun": read_past_the_end}[sys.argv[1]]()
