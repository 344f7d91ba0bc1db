"""Where released pickles look for `Scorer`."""

from fastfusion.serving.scorer import Scorer as Scorer
