"""Pictures of comparisons, of predictions, and of what a combiner has learnt. Needs the extra "plot".

Each function draws on `ax`, or on a new figure, and returns the Axes.
"""

from fastfusion.plot.choices import alpha_curve, comparison, pruning
from fastfusion.plot.parameters import shapley, templates
from fastfusion.plot.predictions import explanation, reliability

__all__ = ["alpha_curve", "comparison", "explanation", "pruning", "reliability", "shapley", "templates"]
