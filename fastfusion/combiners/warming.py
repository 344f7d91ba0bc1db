"""Where released pickles look for `warmup`."""

from fastfusion.serving.warming import warmup as warmup
