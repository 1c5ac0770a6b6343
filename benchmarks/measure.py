"""Timing, tables and targets, shared by the sections."""

import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import workbench as wb

WORKBENCH = [sys.executable, "-m", "workbench"]
_ENOUGH_SECONDS = 1.5  # after this long, further rounds change little


@dataclass(frozen=True)
class Timing:
    wall: float
    cpu: float  # of all threads
    result: object


@dataclass
class Run:
    folder: Path
    seed: int
    rounds: int
    large: bool
    quick: bool
    targets: list[tuple[bool, str]]

    def time(self, action, rounds=None):
        timings = []
        while len(timings) < (rounds or self.rounds) and sum(t.wall for t in timings) < _ENOUGH_SECONDS:
            wall, cpu = time.perf_counter(), time.process_time()
            result = action()
            timings.append(Timing(time.perf_counter() - wall, time.process_time() - cpu, result))
        return min(timings, key=lambda timing: timing.wall)

    def diagnose(self, folder, mechanism, rounds=None):
        """Time load, diagnosis and proof. A fast wrong answer is a missed target, not a figure."""

        def checked():
            diagnosis = wb.diagnose(wb.load(folder), progress=False)
            finding = diagnosis.finding
            found = {cause.mechanism for cause in finding.causes if not cause.sound} if finding else set()
            proved = diagnosis.verdict == "defect" and finding.matched == finding.total
            if not (proved and found == {mechanism} if mechanism else diagnosis.verdict == "correct"):
                said = f"{diagnosis.verdict}: {diagnosis.summary} {sorted(found)}"
                self.require(f"{folder.name} is diagnosed as {mechanism or 'correct'}", said, False)
            return diagnosis

        return self.time(checked, rounds)

    def require(self, claim, measured, met):
        """A target that holds at any size."""
        entry = bool(met), f"{'met' if met else 'MISSED':8}{claim}: {measured}"
        if entry not in self.targets:
            self.targets.append(entry)
            print(entry[1], flush=True)

    def target(self, claim, measured, met):
        if not self.quick:
            self.require(claim, measured, met)


def row(label, *cells):
    print(f"  {label:38}" + "".join(f"{cell:>17}" for cell in cells), flush=True)


def seconds(value):
    return f"{value:.2f} s" if value >= 1 else f"{1000 * value:.1f} ms"


def times(timing):
    return seconds(timing.wall), seconds(timing.cpu)


def diagnosed_by_command(folder):
    """The JSON that `workbench diagnose` prints, and the most megabytes held apart from mapped files. Linux only."""
    peak = 0
    with tempfile.TemporaryFile("w+") as printed:
        with subprocess.Popen([*WORKBENCH, "diagnose", str(folder), "--json"], stdout=printed) as process:
            while process.poll() is None:
                held = re.search(r"RssAnon:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
                peak = max(peak, int(held[1]) if held else 0)
                time.sleep(0.005)
        printed.seek(0)
        return printed.read(), peak * 1024 / 1e6
