"""Where released pickles look for `load`."""

from fastfusion.loading import load as load
