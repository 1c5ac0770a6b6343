"""The benchmark runs, and counts a wrong diagnosis as a miss. Nothing here is timed."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


def test_small_inputs_get_their_planted_answers():
    done = python("-m", "benchmarks", "--quick", "--rounds=1", "scaling", "matmul", "convolution", "readers", "wrap")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "met     an index that wraps is diagnosed" in done.stdout


def test_another_mechanism_than_the_planted_one_is_a_miss():
    code = (
        "from benchmarks import __main__, planted; import dataclasses;"
        "planted.KERNELS[:] = [dataclasses.replace(planted.KERNELS[0], mechanism='overrun')];"
        "raise SystemExit(__main__.main())"
    )
    done = python("-c", code, "--quick", "--rounds=1", "scaling")
    assert done.returncode == 1 and "MISSED  float32 of 1,000 is diagnosed as overrun" in done.stdout
