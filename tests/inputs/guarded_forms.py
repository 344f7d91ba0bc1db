"""Run every loader and sink on arrays that touch unreadable pages, where one stray byte ends the process.

A script, for test_form_guards.py. The last line printed names the case that was running.
"""

import itertools
import resource

import numpy as np
from form_cases import INPUTS, STORAGE, ordinary_values, usual_layouts
from guarded_run import guarded
from rule_accuracy import assert_same_bits

import fastfusion as ff

SHAPES = [((1, 1, 1), 1, 2), ((1, 1, 3), 7, 10), ((2, 1, 9), 2, 3), ((1, 3, 11), 3, 17), ((1, 1, 2), 2, 67)]
SHAPES += [((3, 1, 16), 9, 4), ((1, 1, 17), 2, 33), ((1, 1, 1), 2, 9001)]


def guard(given, edge):
    if isinstance(given, list):
        return [guarded(member, edge) for member in given]
    return guarded(given, edge) if given.flags.c_contiguous else guarded(given.T, edge).T


def run_all():
    calls = 0
    for input, storage, (image, L, c) in itertools.product(INPUTS, STORAGE, SHAPES):
        values = ordinary_values(input, int(np.prod(image)), L, c, storage)[0]
        if L > 2:
            values[-1, -1] = np.nan
        for layout, given, axes, _ in usual_layouts(values, image):
            print(input, values.dtype, values.shape, layout, flush=True)
            keywords = {"input": input, "nan_policy": "omit", **axes}
            for edge, name in itertools.product(("first", "last"), ("mean", "product")):
                rule, held = getattr(ff, name), guard(given, edge)
                right = rule(given, normalize=name == "product", **keywords)
                out = guarded(np.full(right.shape, -1, right.dtype), edge, writable=True)
                rule(held, normalize=name == "product", out=out, **keywords)
                assert_same_bits(out, right, f"{name}, against its {edge} byte")
                calls += 1
            model = ff.FixedRule("median", **keywords)
            right, scorer = (
                model.predict_log_proba(given),
                model.scorer(shape=(L, 2 if values.ndim == 2 else c), output="log_proba"),
            )
            out = guarded(np.full(right.shape, -1, right.dtype), "last", writable=True)
            for _ in range(2):
                assert_same_bits(scorer(held, out=out), right, "a scorer's logarithms")
            assert_same_bits(model.predict_top_k(held, 2)[1], model.predict_top_k(given, 2)[1], "the top two")
    print("finished", calls)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    run_all()
