"""Time and peak memory of the fits, and of a λ-measure's table."""

from __future__ import annotations

import numpy as np

import fastfusion as ff

from .workloads import FITS_BY_SOLVER, FITS_FROM_SUMS, SHAPES, labelled_ensemble


class _Fit:
    param_names = ("combiner",)
    rounds, number, repeat, warmup_time, timeout = 1, 1, (1, 10, 2.0), 0, 300
    models: dict
    samples: int

    def setup(self, name: str) -> None:
        self.model = self.models[name]()
        self.profiles, self.labels = labelled_ensemble((self.samples, 7, 10))
        self.model.fit(self.profiles[:500], self.labels[:500])  # so that no compiling is timed

    def time_fit(self, name: str) -> None:
        self.model.fit(self.profiles, self.labels)

    def peakmem_fit(self, name: str) -> None:
        self.time_fit(name)


class FromSums(_Fit):
    models, samples, params = FITS_FROM_SUMS, SHAPES["usual"][0], (list(FITS_FROM_SUMS),)


class BySolver(_Fit):
    models, samples, params = FITS_BY_SOLVER, 100_000, (list(FITS_BY_SOLVER),)


class LambdaTable:
    params, param_names = ((8, 16, 20, 24),), ("L",)

    def setup(self, members: int) -> None:
        self.densities = np.random.default_rng(0).uniform(0.01, 0.2, members)
        ff.FuzzyMeasure.from_densities(self.densities[:4]).table()

    def time_table(self, members: int) -> None:
        ff.FuzzyMeasure.from_densities(self.densities).table()

    def peakmem_table(self, members: int) -> None:
        self.time_table(members)
