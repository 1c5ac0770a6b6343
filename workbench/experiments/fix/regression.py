"""The regression set: cases on both sides of the trigger's boundary."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.case import Case
from workbench.experiments.lab import FailedProbe, Lab, Probe
from workbench.experiments.recipe import Space
from workbench.experiments.rule import Clause, Condition, decisive

SMALLEST = "the smallest case"


@dataclass(frozen=True)
class RegressionCase:
    name: str
    case: Case  # not run
    failed: bool  # on the backend that was investigated
    switches: dict[str, Any] = field(default_factory=dict)
    earlier: tuple[Case, ...] = ()  # calls to make first
    tries: int = 1
    outcome: str = ""  # on the backend that was investigated


def regression_case(lab: Lab, name: str, case: Case, probe: Probe | None = None) -> RegressionCase:
    """Without a probe, the case is the one under investigation."""
    recipe = probe.recipe if probe and probe.recipe else lab.anchor
    earlier = tuple(map(lab.space.build, lab.prelude(recipe))) if lab.prelude else ()
    unrun = case.with_inputs() if lab.space.has_reference else case
    failed = bool(probe.failed) if probe else True
    outcome = probe.seen.outcome if probe else lab.symptom
    return RegressionCase(name, unrun, failed, dict(recipe.switches), earlier, lab.tries, outcome)


def rebuilt(space: Space, failure: FailedProbe) -> RegressionCase | None:
    """The case that a failed probe ran. None if it cannot be built, as when the reference function is missing."""
    if any(space.outline(recipe) is None for recipe in (failure.recipe, *failure.earlier)):
        return None
    earlier = tuple(map(space.build, failure.earlier))
    return RegressionCase(failure.name, space.build(failure.recipe), True, dict(failure.recipe.switches), earlier)


def boundary_cases(lab: Lab, clauses: Sequence[Clause]) -> list[RegressionCase]:
    """Both sides of every bisected boundary, and for each condition the nearest cases that it alone decides."""
    probes = [p for p in lab.probes if p.recipe and p.failed is not None and not p.weak]
    chosen = {
        probe: probe.seen.change
        for factor, settings in lab.boundaries.items()
        for probe in probes
        if probe.seen.factor == factor and probe.seen.setting in settings
    }
    for condition in dict.fromkeys(condition for clause in clauses for condition in clause):
        deciding = [p for p in probes if p.features and decisive(tuple(clauses), condition, p.features)]
        for failed in (True, False):
            if side := [probe for probe in deciding if probe.failed is failed]:
                name = str(condition._replace(negated=condition.negated == failed))
                chosen.setdefault(_nearest(lab, condition, side), name)
    return [regression_case(lab, name, lab.space.build(p.recipe), p) for p, name in chosen.items() if p.recipe]


def _nearest(lab: Lab, condition: Condition, probes: list[Probe]) -> Probe:
    """The probe nearest to the condition's threshold. Among equals, the smallest."""

    def distance_then_size(probe: Probe) -> tuple[float, float]:
        distance = 0 if condition.modulus else abs(probe.features.get(condition.feature, 0) - condition.value)
        return distance, lab.space.elements(probe.recipe or lab.anchor)

    return min(probes, key=distance_then_size)
