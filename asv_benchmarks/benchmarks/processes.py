"""Programs whose whole run is timed in a new process."""

IMPORT_NUMBA = "import numba"
IMPORT = "import fastfusion"
FIRST_RESULT = "import numpy, fastfusion; fastfusion.median(numpy.full(({samples}, 7, 10), 0.1, 'float32'))"
