"""Switches: the backend's settings, in combination."""

from __future__ import annotations

import itertools

from workbench.experiments.runner import ExperimentResult, Runner
from workbench.experiments.suspects.experiment import Results, experiment

_MOST_COMBINATIONS = 32


@experiment("switches", "switches")
def combine_switches(runner: Runner) -> Results:
    """Run every combination of the backend's switches, or those nearest to the present one if there are many."""
    own = runner.baseline.switches
    others = [(name, value) for name, values in runner.switches.items() for value in values if value != own[name]]
    if not others:
        return
    by_distance = itertools.chain.from_iterable(itertools.combinations(others, n) for n in range(len(own) + 1))
    combinations = (dict(chosen) for chosen in by_distance if len(dict(chosen)) == len(chosen))
    for changed in itertools.islice(combinations, _MOST_COMBINATIONS):
        spec = runner.baseline.but(switches=changed)
        runner.probe(spec, ", ".join(f"{name}={value}" for name, value in spec.switches.items()), suspect="switches")
    if len(others) >= _MOST_COMBINATIONS:
        yield ExperimentResult(partly_tried=frozenset({"switches"}))
