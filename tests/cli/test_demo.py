"""The commands that a newcomer runs first: demo and warmup."""

import re

import numpy as np
import pytest

import fastfusion as ff
from fastfusion.cli import demo
from fastfusion.rules import RULES


def test_warmup_passes_its_choices_on(command, monkeypatch):
    calls = []
    monkeypatch.setattr(ff, "warmup", lambda **choices: calls.append(choices))
    assert command("warmup").status == command("warmup", "median", "Blend", "--dtype", "float32").status == 0
    every = ("float32", "float64", "float16", "bfloat16")
    assert calls == [{"rules": None, "dtypes": every}, {"rules": ["median", "blend"], "dtypes": ("float32",)}]
    assert command("warmup", "mean", "--dtype", "bfloat16", "--input", "logits").status == 0
    assert calls[2] == {"rules": ["mean"], "dtypes": ("bfloat16",), "input": ["logits"]}


@pytest.mark.slow
def test_the_demo_reports_real_losses_and_error_rates_for_every_rule(command, monkeypatch):
    monkeypatch.setattr(demo, "_TIMED_PROFILES", 2000)
    outcome = command("demo")
    table = re.findall(r"^  (\w+).*? ([\d.]+) +([\d.]+)% +[\d,]+$", outcome.out, re.MULTILINE)
    assert (outcome.status, outcome.err) == (0, "")
    combiners = {"fuzzy_integral", "logistic_stacker", "blend"}
    assert {name for name, _, _ in table} == RULES.keys() - {"sugeno", "choquet", "logistic"} | combiners
    profiles, labels = ff.datasets.load_digits_ensemble()
    mean = profiles.mean(axis=1)
    assert table[0][0] == "mean"
    assert float(table[0][1]) == pytest.approx(-np.log(mean[np.arange(len(labels)), labels]).mean(), abs=6e-4)
    assert table[0][2] == f"{100 * np.mean(mean.argmax(axis=1) != labels):.2f}"
    best = min(table, key=lambda row: float(row[1]))
    assert f"The lowest log loss is {best[1]}, by {best[0]}, with an error of {best[2]}%." in outcome.out


def test_the_demo_says_when_nothing_beats_the_mean():
    scores = {"median": demo._Score(0.2, 0.02), "mean": demo._Score(0.2, 0.02)}
    assert "no rule is ahead of it" in demo._verdict(scores)
