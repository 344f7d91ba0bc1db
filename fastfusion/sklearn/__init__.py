"""scikit-learn estimators. They need the "sklearn" extra; the core combiners do not."""

try:
    import sklearn.frozen  # noqa: F401  (it came with 1.6, as did the tags that these estimators use)
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] != "sklearn":
        raise
    raise ImportError(
        'fastfusion.sklearn needs scikit-learn 1.6 or later, which the "sklearn" extra installs: run '
        """pip install ".[sklearn]" in fastfusion's folder, or pip install -U scikit-learn"""
    ) from error

from fastfusion.sklearn.classifier import FusionClassifier
from fastfusion.sklearn.stacking import StackedProfiles
from fastfusion.sklearn.tree import ProbabilityTree

__all__ = ["FusionClassifier", "ProbabilityTree", "StackedProfiles"]
