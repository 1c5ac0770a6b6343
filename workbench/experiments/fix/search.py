"""The search for a failure on a backend that should have none.

On a kernel that passes, no probe here depends on an earlier answer. So a board needs only one trip.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from dataclasses import replace

from workbench import experiments
from workbench.experiments.cases.describe import describe_change
from workbench.experiments.cases.spec import CaseSpec
from workbench.experiments.cases.value_classes import plain_fills
from workbench.experiments.probes import Probe
from workbench.experiments.runner import OutOfRuns, Runner
from workbench.experiments.suspects.values import try_ordinary_classes, try_special_classes
from workbench.experiments.trigger.measure import measure
from workbench.experiments.trigger.rule import DEFECT_IS_VISIBLE, TriggerRule
from workbench.messages import later
from workbench.rules.condition import conditions_of, satisfied

_EXPERIMENT_RUNS = 300
_RANDOM_CASES = 100
_REPEATS_UNDER_CHANCE = 100
_DRAWS = 6  # for each random case, to find one that the trigger holds for


def search_for_a_failure(
    runner: Runner, failed: list[CaseSpec], depends_on: Collection[str], rule: TriggerRule | None
) -> None:
    """The results are in the runner's log. The experiments vary the first of the cases that `failed` before the fix."""
    runner = replace(runner, baseline=failed[0])
    with contextlib.suppress(OutOfRuns):
        _run_the_experiments(replace(runner, limit=runner.log.runs + _EXPERIMENT_RUNS), depends_on)
    if runner.builder.has_reference:
        _run_random_cases(replace(runner, experiment=later("random cases")), failed, depends_on, rule)


def is_triggered(runner: Runner, rule: TriggerRule | None, spec: CaseSpec) -> bool:
    """Whether the case would have failed before the fix. True if there is no rule to tell."""
    if rule is None:
        return True
    used = {condition.feature for condition in conditions_of(rule.clauses)} - {DEFECT_IS_VISIBLE}
    features = measure(runner, Probe.planned(spec), {feature.suspect for feature in used})
    return satisfied(rule.clauses, features | {DEFECT_IS_VISIBLE: True})


def _run_the_experiments(runner: Runner, depends_on: Collection[str]) -> None:
    repeats = {"times": _REPEATS_UNDER_CHANCE} if "chance" in depends_on else {}
    list(experiments.repeat_runs.results(runner, **repeats))
    chosen = [experiments.vary_history, experiments.vary_memory, experiments.vary_layout, experiments.combine_switches]
    if runner.builder.has_reference:
        chosen += [experiments.sweep_scalars, experiments.vary_attributes]
        chosen += [experiments.sweep_sizes, experiments.vary_dtype]
    for experiment in chosen:
        list(experiment.results(runner))
    if runner.builder.has_reference:
        runner = replace(runner, experiment="value sweep")
        plain = plain_fills(runner.builder, runner.baseline)
        list(try_ordinary_classes(runner, runner.baseline, plain))
        if "values" in depends_on:
            for name, fill in plain.items():
                try_special_classes(runner, runner.baseline, name, fill)


def _run_random_cases(
    runner: Runner, failed: list[CaseSpec], depends_on: Collection[str], rule: TriggerRule | None
) -> None:
    """New cases near the failures. Three in four are chosen among those that the trigger holds for."""
    cases = runner.random_cases("fix", depends_on)
    suspects = {*depends_on, "shape", "layout", "scalars", "switches"}
    parents = [spec for spec in failed if spec.dtypes == runner.baseline.dtypes]
    for number in range(_RANDOM_CASES):
        anywhere = number % 4 == 0
        neighbours = (cases.neighbour(cases.pick(parents), suspects) for _ in range(_DRAWS))
        if spec := next((each for each in neighbours if each and (anywhere or is_triggered(runner, rule, each))), None):
            runner.probe(spec, describe_change(runner.builder, runner.baseline, spec))
            parents.append(runner.baseline if anywhere else spec)
