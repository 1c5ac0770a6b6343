"""A probe's features. They are measured on demand, since most investigations never need a pass over the data."""

from __future__ import annotations

from collections.abc import Iterable

from workbench.experiments.judge import shows
from workbench.experiments.probes import Probe
from workbench.experiments.runner import Runner
from workbench.experiments.trigger.rule import DEFECT_IS_VISIBLE
from workbench.rules.condition import Features
from workbench.rules.features import measure_data

FINDING = "finding"  # asked for like a suspect: whether the diagnosed defect would be visible
DATA_SUSPECTS = frozenset({"values", "memory", FINDING})


def measure(runner: Runner, probe: Probe, suspects: Iterable[str]) -> Features:
    """The features of the outline, and those of the data for these suspects. The probe keeps them."""
    assert probe.spec
    if not probe.features:
        probe.features = runner.builder.features(probe.spec)
    if needed := set(DATA_SUSPECTS.intersection(suspects) - probe.measured):
        case = runner.builder.build(probe.spec)
        probe.features |= measure_data(case, needed, runner.watched)
        if runner.known_defect and FINDING in needed:
            # Assume that a failing run shows the defect, to save an emulation.
            # A rule that uses this feature is still tested fairly, since planned probes are measured before they run.
            probe.features[DEFECT_IS_VISIBLE] = bool(probe.failed) or shows(case, runner.known_defect)
        probe.measured |= needed
    return probe.features
