"""asv imports every module in this folder, so none may import JAX: it would take a GPU's memory.

The scenarios and the code that measures them come from the working tree, so that all commits do
the same work by the same method. Only the measuring processes import the commit under test.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))
