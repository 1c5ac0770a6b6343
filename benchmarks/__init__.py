"""The workbench timed beside its peers: python -m benchmarks"""

import sys
from pathlib import Path

# The tests' kernels and file writers share no code with the workbench, so they serve here too.
sys.path.append(str(Path(__file__).parent.parent / "tests"))
