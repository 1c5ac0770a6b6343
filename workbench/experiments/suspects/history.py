"""Chance and history: do identical runs give the same result, and does an earlier call change it?"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from workbench.case.dtypes import float_format, kind_of
from workbench.experiments.cases.earlier_calls import EARLIER_CALLS, OTHER_VALUES, EarlierCalls, resized
from workbench.experiments.judge import FAILS, NOT_TESTED, flat, flat_wrong
from workbench.experiments.probes import TIMED_OUT, Probe
from workbench.experiments.runner import ExperimentResult, Runner
from workbench.experiments.suspects.experiment import Results, concluding, experiment
from workbench.messages import clauses, later, tr

KEPT = 6  # different wrong results that are remembered
_RUNS_IF_VARYING = 32  # enough to tell a cycle from luck
_MISSED = 0.002  # how often a probe that can fail may pass all its tries
_CONFIRMATIONS = 6
_NEW_SHAPES = 4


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
        values = flat_wrong(case) if self._by_place else flat(case)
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
        yield concluding("history", "implicated", clauses(tally, pattern), tries=period or 1)
        yield concluding("chance", "ruled out", tr("{runs} identical runs vary, but in a fixed pattern", runs=runs))
    elif reruns.failures == runs and runner.symptom == FAILS and _always_in_one_place(runner):
        in_place = tr("{tally}, at the same elements; only the garbage there varies", tally=tally)
        yield concluding("chance", "ruled out", in_place, garbage=True)
    else:
        varying = tr("{tally}, with {count} different results", tally=tally, count=len(set(keys)))
        yield _due_to_chance(reruns.failures, runs, varying)


def _always_in_one_place(runner: Runner) -> bool:
    """The errors of a race move. Those of a region that is never initialised do not, whatever it holds."""
    reruns = Reruns(runner, "chance", by_place=True)
    keys = {reruns.run(tr("where it is wrong, run {number}", number=n + 1)) for n in range(KEPT)}
    return len(keys) == len(reruns.wrong) == 1 and 0 < reruns.wrong[0].mean() < 1


def _due_to_chance(failures: int, runs: int, observation: str) -> ExperimentResult:
    rate = max(failures / (runs + 2), 0.01)
    tries = 1 if failures == runs else math.ceil(math.log(_MISSED) / math.log(1 - rate))
    return concluding("chance", "implicated", observation, tries=tries)


@experiment(later("history"), "history")
def vary_history(runner: Runner) -> Results:
    """Run the case after other calls: longer and shorter ones, zeros, NaN, other scalars and other layouts."""
    implicated = runner.has_concluded("history", "implicated")
    if runner.in_batches:
        if not implicated:
            yield concluding("history", "not tested", tr("this backend runs each case by itself"))
        return
    reruns = Reruns(runner, "history", by_place=runner.garbage)
    usual = reruns.run(tr("after itself"))
    usually_fails = reruns.probes[-1].failed

    def after(calls: EarlierCalls) -> ResultKey:
        for call in calls.before(runner.builder, runner.baseline):
            runner.run(runner.builder.build(call), call.switches)
        return reruns.run(tr("after {calls}", calls=tr(calls.words)))

    for calls in EARLIER_CALLS:
        if (key := after(calls)) == usual:
            continue
        again = {after(calls) for _ in range(_CONFIRMATIONS)}
        if again != {key} and not implicated and not reruns.drifting:
            yield _varying_results(runner)
            return
        fails = [bool(probe.failed) for probe in reruns.probes[-_CONFIRMATIONS - 1 :]]
        if not any(fails):
            template = later("after {calls} the same case passes, {count} times in a row")
        elif usually_fails:
            template = later("after {calls} the same case gives other wrong values, {count} times in a row")
        else:
            template = later("after {calls} the same case fails, {count} times in a row")
        observation = tr(template, calls=tr(calls.words), count=len(fails))
        yield concluding("history", "implicated", observation)
        if all(fails):
            yield {"earlier_calls": calls}
            return
        implicated = True
        usual = key
        usually_fails = False
    if implicated:
        return
    if usually_fails and _first_call_is_kept(runner):
        observation = tr("at a new shape the first call passes and a different second one fails")
        yield concluding("history", "implicated", observation, earlier_calls=replace(OTHER_VALUES, must_be_first=True))
    else:
        observation = tr("the result is the same after {count} kinds of call", count=len(EARLIER_CALLS))
        yield concluding("history", "ruled out", observation)


def _varying_results(runner: Runner) -> ExperimentResult:
    probes = runner.log.changing("chance") + runner.log.changing("history")
    failures = sum(bool(probe.failed) for probe in probes)
    observation = tr(
        "the same calls give different results; {failures} of {count} runs fail", failures=failures, count=len(probes)
    )
    return _due_to_chance(failures, len(probes), observation)


def _first_call_is_kept(runner: Runner) -> bool:
    """A cache that is filled once for each shape is not changed by later calls, so only new shapes show it."""
    if not runner.builder.has_reference:
        return False
    for turn in range(_NEW_SHAPES):
        own = resized(lambda n, turn=turn: (n | 3) + 3 + 4 * turn)(runner.builder, runner.baseline)  # type: ignore[misc]
        pair = [own, *OTHER_VALUES.before(runner.builder, own)]
        if turn % 2:  # each goes first in turn, to show that the values themselves do not fail
            pair.reverse()
        changes = tr("the first call at a new shape"), tr("the second call at a new shape")
        for spec, change, should_fail in zip(pair, changes, (False, True)):
            if (probe := runner.probe(spec, change)) is None:
                return False
            probe.is_evidence = False
            if probe.failed is not should_fail:
                return False
    return True
