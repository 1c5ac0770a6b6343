"""What a user waits for: the report, and the command line as a whole process."""

import functools
import subprocess
import sys

import workbench as wb
from benchmarks.measure import WORKBENCH, row, seconds, times
from benchmarks.planted import KERNELS, write_case


def report(run):
    """write the report of a finished diagnosis, with its comparison and plots"""
    row("", "workbench", "its CPU time", "size")
    kernel = KERNELS[0]
    for shape in [(64, 1021)] + [(8192, 4096)] * (not run.quick):
        folder = write_case(run.folder / f"{shape[0] * shape[1]:,} elements", kernel, shape, run.seed)
        diagnosis = run.diagnose(folder, kernel.mechanism, rounds=1).result
        for path in (folder / "report.html", folder / "report.md"):
            written = run.time(functools.partial(wb.report, diagnosis, path))
            row(f"{folder.name}, {path.suffix}", *times(written), f"{path.stat().st_size / 1e3:.0f} kB")


def start(run):
    """whole processes, on cases of 65,344 elements"""

    def timed(label, command, status, said=""):
        timing = run.time(lambda: subprocess.run(command, capture_output=True, text=True, cwd=run.folder))
        if timing.result.returncode != status or said not in timing.result.stdout:
            run.require(f"{label} gives its answer", (timing.result.stderr or timing.result.stdout)[-200:], False)
        row(label, seconds(timing.wall))
        return timing.wall

    timed("python -c 'import numpy'", [sys.executable, "-c", "import numpy"], 0)
    timed("workbench --help", [*WORKBENCH, "--help"], 0)
    walls = []
    for kernel in KERNELS:
        folder = write_case(run.folder / kernel.dtype, kernel, (64, 1021), run.seed)
        summary = run.diagnose(folder, kernel.mechanism, rounds=1).result.summary
        walls.append(timed(f"workbench diagnose, {kernel.dtype}", [*WORKBENCH, "diagnose", folder], 1, summary))
    timed("the same with --report", [*WORKBENCH, "diagnose", folder, "--report", "report.html"], 1, summary)
    timed("workbench demo", [*WORKBENCH, "demo"], 0)
    run.target("`workbench diagnose` on a small case in under 1 s", seconds(max(walls)), max(walls) < 1)
