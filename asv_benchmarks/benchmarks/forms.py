"""The forms that users hold: logits, half precision, images, binary scores, frames and single requests."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import torch

import fastfusion as ff

MEMBERS, CLASSES = 7, 10
IMAGES = (5, 2, 19, 512, 512)


class Case(NamedTuple):
    """A call, with what a peer needs to do the same work."""

    call: partial
    rule: str
    values: int

    @property
    def given(self) -> object:
        return self.call.args[0]


def _normal(members: int, *shape: int) -> list[torch.Tensor]:
    random = np.random.default_rng(0)
    return [torch.from_numpy(3 * random.standard_normal(shape, "float32")) for _ in range(members)]


def _probabilities(members: int, *shape: int) -> list[np.ndarray]:
    return [member.softmax(1).numpy() for member in _normal(members, *shape)]


def _case(rule: str, given: object, members: int, *shape: int, **keywords: object) -> Case:
    out = np.empty(shape, "float32")
    return Case(partial(getattr(ff, rule), given, out=out, **keywords), rule, members * out.size)


def logits(rule: str, *shape: int, dtype: torch.dtype = torch.float32) -> Case:
    return _case(rule, [member.to(dtype) for member in _normal(*shape)], *shape, input="logits")


def halves(dtype: torch.dtype, *shape: int) -> Case:
    return _case("mean", [member.softmax(1).to(dtype) for member in _normal(*shape)], *shape)


def images(rule: str, input: str) -> Case:
    members = [member.numpy() for member in _normal(*IMAGES)] if input == "logits" else _probabilities(*IMAGES)
    return _case(rule, members, *IMAGES, input=input, class_axis=1)


def binary(rule: str, hold: Callable[[dict[str, np.ndarray]], object]) -> Case:
    scores = np.random.default_rng(0).random((MEMBERS, 4_000_000), "float32")
    return _case(rule, hold({f"m{i}": column.copy() for i, column in enumerate(scores)}), *scores.shape, input="binary")


def _table(columns: dict[str, np.ndarray]) -> np.ndarray:
    return np.column_stack(_list(columns))


def _list(columns: dict[str, np.ndarray]) -> list[np.ndarray]:
    return list(columns.values())


def frames(library: ModuleType) -> Case:
    members = _probabilities(MEMBERS, 400_000, CLASSES)
    held = [library.DataFrame({str(j): column for j, column in enumerate(member.T.copy())}) for member in members]
    return Case(partial(ff.mean, held), "mean", MEMBERS * members[0].size)


def batches(samples: int) -> Case:
    scorer = ff.FixedRule("mean").scorer(shape=(MEMBERS, CLASSES))
    return Case(partial(scorer, _probabilities(MEMBERS, samples, CLASSES)), "mean", MEMBERS * samples * CLASSES)


def request(form: str) -> Case:
    raw = torch.stack(_normal(MEMBERS, CLASSES))
    if form == "logits":
        scorer = ff.FixedRule("mean", input="logits").scorer(shape=(MEMBERS, CLASSES))
        return Case(partial(scorer, raw.numpy()), "mean", raw.numel())
    names, profile = [f"m{i}" for i in range(MEMBERS)], raw.softmax(1)
    training = dict(zip(names, _probabilities(MEMBERS, 50, CLASSES), strict=True))
    scorer = ff.FixedRule("mean").fit(training, classes=range(CLASSES)).scorer()
    rows = profile.tolist() if form == "json" else profile.numpy()
    given = profile if form == "tensor" else dict(zip(names, rows, strict=True))
    return Case(partial(scorer, given), "mean", raw.numel())


# Each case, with its target: in reads for the large ones, and as a share of the peer's time for the small.
LARGE = {
    "logits mean 7x10": (5, partial(logits, "mean", 7, 400_000, 10)),
    "logits median 7x10": (6, partial(logits, "median", 7, 400_000, 10)),
    "logits product 7x10": (2.5, partial(logits, "product", 7, 400_000, 10)),
    "logits mean 5x1000": (3.5, partial(logits, "mean", 5, 8_000, 1000)),
    "logits product 5x1000": (2.5, partial(logits, "product", 5, 8_000, 1000)),
    "logits mean 3x128256": (5, partial(logits, "mean", 3, 64, 128_256)),
    "bfloat16 logits mean 5x1000": (3.5, partial(logits, "mean", 5, 8_000, 1000, dtype=torch.bfloat16)),
    "float16 mean 7x10": (1.8, partial(halves, torch.float16, 7, 400_000, 10)),
    "bfloat16 mean 5x1000": (1.5, partial(halves, torch.bfloat16, 5, 8_000, 1000)),
    "planes mean 5x19": (1.8, partial(images, "mean", "probabilities")),
    "planes median 5x19": (2.5, partial(images, "median", "probabilities")),
    "planes logits mean 5x19": (5, partial(images, "mean", "logits")),
    "binary table mean": (1.8, partial(binary, "mean", _table)),
    "binary table median": (2.5, partial(binary, "median", _table)),
    "binary list mean": (1.5, partial(binary, "mean", _list)),
    "binary list median": (2, partial(binary, "median", _list)),
    "binary pandas mean": (2, partial(binary, "mean", pd.DataFrame)),
    "binary polars mean": (2, partial(binary, "mean", pl.DataFrame)),
    "pandas frames mean 7x10": (3.5, partial(frames, pd)),
    "polars frames mean 7x10": (3.5, partial(frames, pl)),
}
SMALL = {
    **{f"list of batches of {samples}": (1, partial(batches, samples)) for samples in (1, 8, 64, 512, 4096)},
    **{f"request {form}": (1, partial(request, form)) for form in ("dict", "json", "tensor")},
    "request logits": (0.5, partial(request, "logits")),
}
CASES = LARGE | SMALL


class Forms:
    params, param_names = (list(CASES),), ("form",)
    rounds, repeat, warmup_time = 1, (5, 20, 1.0), 0.05

    def setup(self, form: str) -> None:
        self.call = CASES[form][1]().call
        self.call()

    def time_fuse(self, form: str) -> None:
        self.call()
