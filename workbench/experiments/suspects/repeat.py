"""Chance: do identical runs give the same result?"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from workbench.case.dtypes import float_format, kind_of, widen
from workbench.check.cases import wrong_elements
from workbench.experiments.judge import FAILS, NOT_TESTED
from workbench.experiments.probes import TIMED_OUT, Probe
from workbench.experiments.runner import ExperimentResult, Runner
from workbench.experiments.suspects.experiment import Results, concluding, experiment
from workbench.messages import later, listed, tr

KEPT = 6  # different wrong results that are remembered
_RUNS_IF_VARYING = 32  # enough to tell a cycle from luck
_MISSED = 0.002  # how often a probe that can fail may pass all its tries


class ResultKey(NamedTuple):
    outcome: str
    number: int = 0  # tells wrong results apart


class Reruns:
    """All correct results count as one, and so do wrong results that differ only by rounding.

    With `by_place`, two wrong results count as one if they are wrong at the same elements.
    """

    def __init__(self, runner: Runner, suspect: str, *, by_place: bool) -> None:
        self.probes: list[Probe] = []
        self.wrong: list[np.ndarray] = []
        self._runner = runner
        self._suspect = suspect
        self._by_place = by_place
        self._count = 0
        floats = [output.dtype for output in runner.case.outputs.values() if kind_of(output.dtype) == "float"]
        self._tolerance = max((min(2.0 ** (5 - float_format(dtype).mantissa), 0.02) for dtype in floats), default=0)

    @property
    def failures(self) -> int:
        return sum(bool(probe.failed) for probe in self.probes)

    def run(self, change: str) -> ResultKey:
        self.probes.append(probe := self._runner.rerun(change, suspect=self._suspect))
        if probe.seen.outcome != FAILS:
            return ResultKey(probe.seen.outcome)
        case = self._runner.log.last_case
        arrays = wrong_elements(case).values() if self._by_place else [widen(o.array) for o in case.outputs.values()]
        values = np.concatenate([array.ravel() for array in arrays])
        number = next((n for n, known in enumerate(self.wrong) if self._alike(values, known, values)), self._count)
        if number == self._count:
            self._count += 1
            if number < KEPT:
                self.wrong.append(values)
        probe.seen.add_note(tr("wrong result {number}", number=number + 1))
        return ResultKey(FAILS, number)

    def _alike(self, a: np.ndarray, b: np.ndarray, scale: np.ndarray) -> bool:
        if self._by_place:
            return (a & b).sum() >= 0.8 * (a | b).sum()  # garbage is sometimes right by luck
        if not self._tolerance:
            return np.array_equal(a, b)
        finite = np.abs(scale[np.isfinite(scale)])
        absolute = self._tolerance * np.median(finite) if finite.size else 0
        with np.errstate(all="ignore"):
            return np.allclose(a, b, self._tolerance, absolute, equal_nan=True)

    @property
    def drifting(self) -> bool:
        """Whether each call adds the same amount, as it does to a total that is never cleared."""
        if len(self.wrong) < KEPT or self._by_place:
            return False
        with np.errstate(all="ignore"):
            steps = np.diff(self.wrong[1:], axis=0)
            return all(self._alike(step, steps[0], 4 * self.wrong[-1]) for step in steps)


@experiment(later("repeat"), "chance")
def repeat_runs(runner: Runner, times: int = 12) -> Results:
    """Run the case unchanged, and for longer if the results vary."""
    reruns = Reruns(runner, "chance", by_place=runner.garbage)
    keys = [reruns.run(tr("run {number}", number=1))]
    while keys[0].outcome != TIMED_OUT and (len(keys) < times or len(set(keys)) > 1 and len(keys) < _RUNS_IF_VARYING):
        keys.append(reruns.run(tr("run {number}", number=len(keys) + 1)))
    if len(keys) > 1 and ResultKey(NOT_TESTED) not in keys:
        yield from _interpret(runner, reruns, keys)


def _interpret(runner: Runner, reruns: Reruns, keys: list[ResultKey]) -> Results:
    runs = len(keys)
    tally = tr("{failures} of {runs} identical runs fail", failures=reruns.failures, runs=runs)
    settled = keys[2:]
    period = next((n for n in range(1, len(settled) // 3 + 1) if settled[n:] == settled[:-n]), None)
    if len(set(keys)) == 1:
        yield concluding("chance", "ruled out", tr("{runs} identical runs give the same result", runs=runs))
    elif period or reruns.drifting:
        patterns = {None: tr("each call adds the same amount"), 1: tr("the first call differs from the rest")}
        pattern = patterns.get(period, tr("results recur every {period} calls", period=period))
        yield concluding("history", "implicated", listed([tally, pattern], later("; ")), tries=period or 1)
        yield concluding("chance", "ruled out", tr("{runs} identical runs vary, but in a fixed pattern", runs=runs))
    elif reruns.failures == runs and runner.symptom == FAILS and _always_in_one_place(runner):
        in_place = tr("{tally}, at the same elements; only the garbage there varies", tally=tally)
        yield concluding("chance", "ruled out", in_place, garbage=True)
    else:
        varying = tr("{tally}, with {count} different results", tally=tally, count=len(set(keys)))
        yield due_to_chance(reruns.failures, runs, varying)


def _always_in_one_place(runner: Runner) -> bool:
    """The errors of a race move. Those of a region that is never initialised do not, whatever it holds."""
    reruns = Reruns(runner, "chance", by_place=True)
    keys = {reruns.run(tr("where it is wrong, run {number}", number=n + 1)) for n in range(KEPT)}
    return len(keys) == len(reruns.wrong) == 1 and 0 < reruns.wrong[0].mean() < 1


def due_to_chance(failures: int, runs: int, observation: str) -> ExperimentResult:
    rate = max(failures / (runs + 2), 0.01)
    tries = 1 if failures == runs else math.ceil(math.log(_MISSED) / math.log(1 - rate))
    return concluding("chance", "implicated", observation, tries=tries)
