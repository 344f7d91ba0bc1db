"""Whether the product or the mean suits an ensemble, and why, in a sentence."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from fastfusion.fitting.metrics import METRICS, Outcome, standard_error
from fastfusion.fitting.training import Training
from fastfusion.inputs.types import Name
from fastfusion.models.base import Combiner
from fastfusion.models.fixed import FixedRule
from fastfusion.selection.candidates import has_uneven_classes, product_with_priors
from fastfusion.selection.text import decimal, percent
from fastfusion.wrappers.out_of_fold import results_of

SuitedRule: TypeAlias = Literal["product", "mean"]

_CLEAR = 2  # standard errors
_CORRELATED = 0.3
_MISCALIBRATED = 0.02
_ALIKE = 0.05  # disagreement below which members are likely to share their mistakes


class Traits(NamedTuple):
    """What explains a verdict. The errors' correlation is a mean over pairs, and NaN if there is none."""

    members: list[Name]
    overconfidence: np.ndarray
    correlation: float
    vetoed: float


def _for_product(traits: Traits) -> str:
    if traits.correlation < _CORRELATED:
        found = decimal(traits.correlation, ".2f")
        return f"the members' errors are nearly independent (correlation {found}), so each adds evidence of its own"
    if np.nanmean(traits.overconfidence) < -_MISCALIBRATED:
        return "the members are underconfident, and multiplying sharpens them"
    return "it lets a sure member outweigh unsure ones, and here the sure one is usually right"


def _for_mean(traits: Traits) -> str:
    reasons, boldest = [], int(np.nanargmax(traits.overconfidence))
    if traits.vetoed:
        reasons.append(f"a zero vetoes the true class in {percent(traits.vetoed)} of samples")
    if traits.correlation >= _CORRELATED:
        reasons.append(
            f"the members' errors are correlated ({traits.correlation:.2f}), so the product counts the same "
            "evidence several times"
        )
    if traits.overconfidence[boldest] > _MISCALIBRATED:
        reasons.append(
            f"member {traits.members[boldest]!r} is overconfident by {traits.overconfidence[boldest]:.2f}, which "
            "the product magnifies"
        )
    return (
        ", and ".join(reasons[:2])
        or "the product magnifies the members' estimation errors, where the mean evens them out"
    )


def judge(samples: Training, traits: Traits) -> tuple[SuitedRule, str]:
    """The rule and the sentence. A clear difference in error decides; failing that, one in log loss."""

    shares = samples.weights / samples.weights.sum()

    def losses(rule: Combiner) -> np.ndarray:
        outcome = Outcome.of(results_of(rule, samples), samples.columns)
        return np.stack([METRICS[name].terms(outcome) for name in ("error", "log_loss")])

    mean, products = losses(FixedRule("mean")), {"product": losses(FixedRule("product"))}
    if has_uneven_classes(samples):
        products["product with priors"] = losses(product_with_priors(samples))
    name = min(products, key=lambda name: products[name][1] @ shares)
    error, log_loss = products[name] @ shares
    mean_error, mean_log_loss = mean @ shares
    figures = (
        f"({name} against mean: error {percent(error)} and {percent(mean_error)}, log loss {log_loss:.3f} and "
        f"{mean_log_loss:.3f})"
    )
    clear = [
        gaps @ shares
        for gaps in products[name] - mean
        if abs(gaps @ shares) > _CLEAR * standard_error(gaps, samples.weights) + 1e-9
    ]
    if not clear:
        return "mean", (
            "The mean suits this ensemble, because the product is not clearly better here, and one member's "
            f"mistake does the mean less harm {figures}."
        )
    caveat = ", though its probabilities are worse" if clear[0] * clear[-1] < 0 else ""
    if clear[0] < 0:
        return "product", f"The {name} suits this ensemble{caveat}, because {_for_product(traits)} {figures}."
    is_mendable = traits.correlation < _CORRELATED and np.nanmax(traits.overconfidence) > _MISCALIBRATED
    hope = "; the errors are nearly independent, so a fitted product, ff.LogPool, may beat both" if is_mendable else ""
    return "mean", f"The mean suits this ensemble{caveat}, because {_for_mean(traits)} {figures}{hope}."


def guess(vetoed: float, disagreement: float) -> tuple[SuitedRule, str]:
    """Without labels nothing can show that the errors are independent, which the product needs."""
    if vetoed:
        why = f"a zero vetoes the ensemble's favourite class in {percent(vetoed)} of samples"
    elif disagreement < _ALIKE:
        why = f"the members disagree on only {percent(disagreement)} of samples, so they may well share their mistakes"
    else:
        why = "the product needs independent errors, which only labels can show"
    return "mean", f"The mean is the safer choice, because {why}; pass y to measure both."
