import sys
from pathlib import Path

# The awkward arrays and the guard pages serve the fits as they do the rules.
sys.path.insert(0, str(Path(__file__).parents[1] / "rules"))
