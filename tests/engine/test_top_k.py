"""The k most probable classes are the start of a stable sort of the probabilities, in either layout."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastfusion.execution.call import Call
from fastfusion.inputs.forms import Form
from fastfusion.rules import RULES


def awkward_logits(classes, dtype):
    logits = 3 * np.random.default_rng(classes).normal(size=(9, 2, classes))
    logits[1] = np.sort(logits[1])
    logits[2] = 0
    logits[3] = logits[3, 0].round()
    logits[4, :, 3:] = -np.inf
    logits[5] *= 100
    logits[6] *= 1e-4
    logits[7, 0, 0] = logits[8, :, 1] = np.nan
    return logits.astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("classes", [5, 37, 3001])
def test_top_k_is_the_start_of_a_stable_sort(classes, dtype):
    logits, formula = awkward_logits(classes, dtype), RULES["mean"].formula()
    form = Form("logits", member_axis=-2, omit=True, sanity_check=False)
    probabilities = Call(formula, form, "proba")(logits)
    for k in sorted({1, 4, classes // 10 + 1, classes}):
        best = np.argsort(-probabilities, axis=1, kind="stable")[:, :k]
        expected = np.hstack([np.take_along_axis(probabilities, best, 1), best])
        expected[8, k:] = -1
        call = Call(formula, form, k)
        assert_array_equal(call(logits), expected)
        assert_array_equal([call(profile) for profile in logits], expected)
