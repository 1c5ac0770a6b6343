"""History: does an earlier call change this one's result?"""

from __future__ import annotations

from dataclasses import replace

from workbench.experiments.cases.earlier_calls import EARLIER_CALLS, OTHER_VALUES, EarlierCalls, resized
from workbench.experiments.runner import ExperimentResult, Runner
from workbench.experiments.suspects.experiment import Results, concluding, experiment
from workbench.experiments.suspects.repeat import Reruns, ResultKey, due_to_chance
from workbench.messages import later, tr

_CONFIRMATIONS = 6
_NEW_SHAPES = 4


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
        yield concluding("history", "implicated", observation, earlier_calls=calls if all(fails) else None)
        if all(fails):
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
    return due_to_chance(failures, len(probes), observation)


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
