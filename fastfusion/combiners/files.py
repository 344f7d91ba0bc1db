"""Where released pickles look for `load`."""

from fastfusion.formats.model_files import load as load
