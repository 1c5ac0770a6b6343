"""Chance: do identical runs give the same result?"""

from __future__ import annotations

import math

from workbench.experiments.chain import Conclusion
from workbench.experiments.judge import FAILS, NOT_TESTED
from workbench.experiments.probes import TIMED_OUT
from workbench.experiments.runner import ExperimentResult, Runner
from workbench.experiments.suspects.experiment import Results, experiment
from workbench.experiments.suspects.reruns import KEPT, Reruns, ResultKey

_RUNS_IF_VARYING = 32  # enough to tell a cycle from luck
_MISSED = 0.002  # how often a probe that can fail may pass all its tries


@experiment("repeat", "chance")
def repeat_runs(runner: Runner, times: int = 12) -> Results:
    """Run the case unchanged, and for longer if the results vary."""
    reruns = Reruns(runner, "chance", by_place=runner.garbage)
    keys = [reruns.run("run 1")]
    while keys[0].outcome != TIMED_OUT and (len(keys) < times or len(set(keys)) > 1 and len(keys) < _RUNS_IF_VARYING):
        keys.append(reruns.run(f"run {len(keys) + 1}"))
    if len(keys) > 1 and ResultKey(NOT_TESTED) not in keys:
        yield _interpret(runner, reruns, keys)


def _interpret(runner: Runner, reruns: Reruns, keys: list[ResultKey]) -> ExperimentResult:
    runs = len(keys)
    if len(set(keys)) == 1:
        same = Conclusion("ruled out", f"{runs} identical runs give the same result")
        return ExperimentResult(conclusions={"chance": same})
    tally = f"{reruns.failures} of {runs} identical runs fail"
    settled = keys[2:]
    period = next((n for n in range(1, len(settled) // 3 + 1) if settled[n:] == settled[:-n]), None)
    if period or reruns.drifting:
        patterns = {None: "each call adds the same amount", 1: "the first call differs from the rest"}
        pattern = patterns.get(period, f"results recur every {period} calls")
        conclusions = {
            "history": Conclusion("implicated", f"{tally}; {pattern}"),
            "chance": Conclusion("ruled out", f"{runs} identical runs vary, but in a fixed pattern"),
        }
        return ExperimentResult(conclusions=conclusions, tries=period or 1)
    if reruns.failures == runs and runner.symptom == FAILS and _always_in_one_place(runner):
        in_place = Conclusion("ruled out", f"{tally}, at the same elements; only the garbage there varies")
        return ExperimentResult(conclusions={"chance": in_place}, garbage=True)
    return due_to_chance(reruns.failures, runs, f"{tally}, with {len(set(keys))} different results")


def _always_in_one_place(runner: Runner) -> bool:
    """The errors of a race move. Those of a region that is never initialised do not, whatever it holds."""
    reruns = Reruns(runner, "chance", by_place=True)
    keys = {reruns.run(f"where it is wrong, run {n + 1}") for n in range(KEPT)}
    return len(keys) == len(reruns.wrong) == 1 and 0 < reruns.wrong[0].mean() < 1


def due_to_chance(failures: int, runs: int, observation: str) -> ExperimentResult:
    rate = max(failures / (runs + 2), 0.01)
    tries = 1 if failures == runs else math.ceil(math.log(_MISSED) / math.log(1 - rate))
    return ExperimentResult(conclusions={"chance": Conclusion("implicated", observation)}, tries=tries)
