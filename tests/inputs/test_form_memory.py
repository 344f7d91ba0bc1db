"""No form is copied first: memory beyond the result does not grow with the samples."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from form_cases import HALVES, INPUTS, ordinary_values, usual_layouts

import fastfusion as ff

SMALL = 2**18  # bytes; every input here is at least ten times that


def peak(call):
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def repeated(input, L, c, storage, times):
    values, y = ordinary_values(input, 1000, L, c, storage)
    return np.concatenate([values] * times), np.tile(y, times)


@pytest.mark.parametrize("storage", [np.float32, *HALVES])
@pytest.mark.parametrize("input", INPUTS)
def test_every_usual_layout_is_read_in_place(input, storage):
    for layout, given, axes, _ in usual_layouts(repeated(input, 5, 3, storage, 300)[0], (3, 100, 1000)):
        out = ff.mean(given, input=input, **axes)
        assert peak(lambda: ff.mean(given, input=input, out=out, **axes)) < SMALL, layout  # noqa: B023


def test_frames_are_read_in_place():
    values = repeated("probabilities", 5, 3, np.float32, 300)[0]
    frames = [pd.DataFrame(dict(zip("abc", member.T.copy(), strict=True))) for member in values.swapaxes(0, 1)]
    assert peak(lambda: ff.mean(frames)) < values[:, 0].nbytes + SMALL
    table = pd.DataFrame(dict(zip("abcde", values[..., 0].T.copy(), strict=True)))
    assert peak(lambda: ff.mean(table, input="binary")) < values[:, 0, 0].nbytes + SMALL


def test_labels_and_the_top_k_need_no_array_of_probabilities():
    logits = repeated("logits", 2, 500, np.float16, 4)[0]
    model = ff.FixedRule("mean", input="logits")
    assert peak(lambda: model.predict(logits)) < SMALL
    assert peak(lambda: model.predict_top_k(logits, 3)) < 4000 * 500 * 4 / 8


@pytest.mark.slow
def test_a_fit_from_sums_takes_no_more_for_wider_input():
    """What grows with the samples is the labels alone."""
    peaks = []
    for times in (100, 200):
        logits, y = repeated("logits", 5, 10, np.float16, times)
        peaks.append(peak(lambda: ff.DecisionTemplates(input="logits").fit(logits, y)))  # noqa: B023
    assert peaks[1] - peaks[0] < 100_000 * 32
