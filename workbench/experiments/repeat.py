"""Chance: do identical runs give the same result?"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from workbench.case import Case
from workbench.case.dtypes import float_format, kind_of, widen
from workbench.experiments.judge import FAILS, NOT_TESTED
from workbench.experiments.lab import Lab, experiment
from workbench.solve.soundness import wrong_elements

_LONGER = 32  # runs that it takes to tell a cycle from luck
_KEPT = 6
_MISSED = 0.002  # how often a probe that can fail may pass all its tries


class Results:
    """Tells the case's results apart. Sound ones are all alike, and so are wrong ones that differ only by rounding."""

    def __init__(self, lab: Lab) -> None:
        self.lab, self.wrong, self.count = lab, list[np.ndarray](), 0
        floats = [output.dtype for output in lab.case.outputs.values() if kind_of(output.dtype) == "float"]
        self.tolerance = max((min(2.0 ** (5 - float_format(dtype).mantissa), 0.02) for dtype in floats), default=0)

    def next(self, change: str, suspect: str) -> str:
        """Run the case again and name its result."""
        seen = self.lab.rerun(change, suspect=suspect).seen
        if seen.outcome != FAILS:
            return seen.outcome
        assert self.lab.last
        values = np.concatenate([widen(out.array).ravel() for out in self.lab.last.case.outputs.values()])
        if self.lab.garbage:
            values = self.places(self.lab.last.case)
        number = next((n for n, known in enumerate(self.wrong) if self.alike(values, known, values)), None)
        if number is None:
            number, self.count = self.count, self.count + 1
            self.wrong += [values] * (number < _KEPT)
        name = f"wrong result {number + 1}"
        seen.note = "; ".join(filter(None, (name, seen.note)))
        return name

    @staticmethod
    def places(case: Case) -> np.ndarray:
        return np.concatenate([mask.ravel() for mask in wrong_elements(case).values()])

    def alike(self, a: np.ndarray, b: np.ndarray, scale: np.ndarray) -> bool:
        if self.lab.garbage:
            return (a & b).sum() >= 0.8 * (a | b).sum()  # now and then, garbage is right
        if not self.tolerance:
            return np.array_equal(a, b)
        finite = np.abs(scale[np.isfinite(scale)])
        with np.errstate(all="ignore"):
            return np.allclose(a, b, self.tolerance, self.tolerance * np.median(finite) if finite.size else 0, True)

    @property
    def drifting(self) -> bool:
        """Whether each call adds the same amount, as a total that is never cleared does."""
        with np.errstate(all="ignore"):
            steps: Any = np.diff(self.wrong[1:], axis=0) if len(self.wrong) == _KEPT and not self.lab.garbage else []
        return len(steps) > 0 and all(self.alike(step, steps[0], 4 * self.wrong[-1]) for step in steps)


@experiment("repeat")
def repeat_runs(lab: Lab, times: int = 12) -> None:
    """Run the case unchanged, and for longer if the results vary."""
    results = Results(lab)
    names = [results.next("run 1", "chance")]
    while len(names) < (times if len(set(names)) == 1 else max(times, _LONGER)) and names[0] != "timed out":
        names.append(results.next(f"run {len(names) + 1}", "chance"))
    if NOT_TESTED in names or len(names) < 2:
        return
    failures = sum(bool(probe.failed) for probe in lab.probes[-len(names) :])
    tally = f"{failures} of {len(names)} identical runs fail"
    settled = names[2:]
    period = next((n for n in range(1, len(settled) // 3 + 1) if settled[n:] == settled[:-n]), None)
    if len(set(names)) == 1:
        lab.conclusions["chance"] = "ruled out", f"{len(names)} identical runs give the same result"
    elif period or results.drifting:
        pattern = "each call adds the same amount"
        if period:
            pattern = "the first call differs from the rest" if period == 1 else f"results recur every {period} calls"
        lab.conclusions["history"] = "implicated", f"{tally}; {pattern}"
        lab.conclusions["chance"] = "ruled out", f"{len(names)} identical runs vary, but in a fixed pattern"
        lab.tries = period or 1
    elif failures == len(names) and lab.symptom == FAILS and _always_in_one_place(lab):
        lab.conclusions["chance"] = "ruled out", f"{tally}, at the same elements; only the garbage there varies"
    else:
        blame_chance(lab, failures, len(names), f"{tally}, with {len(set(names))} different results")


def _always_in_one_place(lab: Lab) -> bool:
    """A race moves its errors about. A region that is never initialised stays put, whatever it holds."""
    lab.garbage, results = True, Results(lab)
    names = {results.next(f"where it is wrong, run {n + 1}", "chance") for n in range(_KEPT)}
    lab.garbage = len(names) == len(results.wrong) == 1 and 0 < results.wrong[0].mean() < 1
    return lab.garbage


def blame_chance(lab: Lab, failures: int, runs: int, observation: str) -> None:
    lab.conclusions["chance"] = "implicated", observation
    rate = max(failures / (runs + 2), 0.01)
    lab.tries = 1 if failures == runs else math.ceil(math.log(_MISSED) / math.log(1 - rate))
