"""The regression set: the case itself, the smallest case, and cases on both sides of the trigger's boundary."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from workbench.case import Case
from workbench.experiments.cases.builder import CaseBuilder
from workbench.experiments.probes import FailedProbe, Probe
from workbench.experiments.runner import Runner
from workbench.experiments.trigger.counterexamples import nearest_first
from workbench.experiments.trigger.shrink import FailedRun
from workbench.messages import tr
from workbench.rules.condition import Clauses, conditions_of

RegressionRole = Literal["original", "smallest", "probe"]


@dataclass(frozen=True)
class RegressionCase:
    name: str
    case: Case  # not run
    failed: bool  # on the backend that was investigated
    switches: dict[str, Any] = field(default_factory=dict)
    earlier: tuple[Case, ...] = ()  # calls to make first
    tries: int = 1
    outcome: str = ""  # on the backend that was investigated
    role: RegressionRole = "probe"


def regression_set(runner: Runner, smallest: FailedRun | None, clauses: Clauses) -> list[RegressionCase]:
    """Empty if nothing failed."""
    if runner.log.first_failure is None:
        return []

    def entry(name: str, case: Case, probe: Probe | None, role: RegressionRole) -> RegressionCase:
        spec = probe.spec if probe and probe.spec else runner.baseline
        earlier = runner.earlier_cases(spec)
        unrun = case.with_inputs() if runner.builder.has_reference else case
        failed = bool(probe.failed) if probe else True
        outcome = probe.seen.outcome if probe else runner.symptom
        return RegressionCase(name, unrun, failed, dict(spec.switches), earlier, runner.tries, outcome, role)

    found = [entry(tr("the case itself"), runner.case, None, "original")]
    if smallest:
        found.append(entry(tr("the smallest case"), smallest.case, smallest.probe, "smallest"))
    for probe, name in _boundary_probes(runner, clauses).items():
        assert probe.spec
        found.append(entry(name, runner.builder.build(probe.spec), probe, "probe"))
    return found


def rebuilt(builder: CaseBuilder, failure: FailedProbe) -> RegressionCase | None:
    """The case that a failed probe ran; None if it cannot be built."""
    if any(builder.outline(spec) is None for spec in (failure.spec, *failure.earlier)):
        return None
    earlier = tuple(map(builder.build, failure.earlier))
    return RegressionCase(failure.name, builder.build(failure.spec), True, dict(failure.spec.switches), earlier)


def _boundary_probes(runner: Runner, clauses: Clauses) -> dict[Probe, str]:
    """Both sides of every bisected boundary, and for each condition the nearest cases that it alone decides."""
    probes = [probe for probe in runner.log.evidence if not probe.weak]
    chosen = {
        probe: probe.seen.change
        for factor, settings in runner.boundaries.items()
        for probe in probes
        if probe.seen.factor == factor and probe.seen.setting in settings
    }
    by_size = sorted(
        (p for p in probes if p.features), key=lambda p: runner.builder.elements(p.spec or runner.baseline)
    )
    for condition in conditions_of(clauses):
        for failed in (True, False):
            if side := nearest_first(clauses, condition, [probe for probe in by_size if probe.failed is failed]):
                as_it_holds = condition if failed else condition._replace(negated=not condition.negated)
                chosen.setdefault(side[0], str(as_it_holds))
    return chosen
