"""`uncertainty`, in reads of its input. The targets on the usual shape are 6, and 9 from logits."""

from __future__ import annotations

from functools import partial

import numpy as np

import fastfusion as ff

from .workloads import SHAPES, best_times, dirichlet_profiles, one_read


class Uncertainty:
    params, param_names = (list(SHAPES), ["probabilities", "logits"]), ("shape", "input")
    unit = "reads"

    def track_reads(self, shape: str, input: str) -> float:
        profiles = dirichlet_profiles(SHAPES[shape])
        with np.errstate(divide="ignore"):
            profiles = np.log(profiles) if input == "logits" else profiles
        times = best_times({"ours": partial(ff.uncertainty, profiles, input=input), "read": one_read(profiles)})
        return times["ours"] / times["read"]
