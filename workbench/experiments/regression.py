"""A regression set around the trigger's boundary, and its rerun on a backend that should be fixed."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.backends import Backend
from workbench.case import Case
from workbench.experiments.chain import Link
from workbench.experiments.judge import CANNOT_FAIL, NOT_TESTED, PASSES, Suspected, judge
from workbench.experiments.lab import Lab, Observation, Probe
from workbench.experiments.rule import Clause, decisive


@dataclass(frozen=True)
class Check:
    name: str
    case: Case  # not run
    failed: bool  # on the backend that was investigated
    switches: dict[str, Any] = field(default_factory=dict)
    earlier: tuple[Case, ...] = ()  # calls to make first
    tries: int = 1
    outcome: str = ""  # as investigated, in words


def check_of(lab: Lab, name: str, case: Case, failed: bool = True, probe: Probe | None = None) -> Check:
    recipe = probe.recipe if probe and probe.recipe else lab.anchor
    earlier = tuple(map(lab.space.build, lab.prelude(recipe))) if lab.prelude else ()
    unrun = case.with_inputs() if lab.space.has_reference else case
    return Check(
        name, unrun, failed, dict(recipe.switches), earlier, lab.tries, probe.seen.outcome if probe else lab.symptom
    )


def boundary_checks(lab: Lab, clauses: Sequence[Clause]) -> list[Check]:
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
            side = [probe for probe in deciding if probe.failed is failed]
            near = [
                0 if condition.modulus else abs(p.features.get(condition.feature, 0) - condition.value) for p in side
            ]
            if side:
                probe = min(
                    zip(near, side), key=lambda pair: (pair[0], lab.space.elements(pair[1].recipe or lab.anchor))
                )[1]
                chosen.setdefault(probe, str(condition._replace(negated=condition.negated == failed)))
    return [check_of(lab, name, lab.space.build(p.recipe), bool(p.failed), p) for p, name in chosen.items() if p.recipe]


def rerun(checks: Sequence[Check], backend: Backend, suspected: Suspected | None) -> list[Observation]:
    """A switch that the new backend does not offer is left out."""
    results = [Observation("fix", check.name, NOT_TESTED, note="interrupted") for check in checks]
    with contextlib.suppress(KeyboardInterrupt):
        for number, check in enumerate(checks):
            switches = {key: value for key, value in check.switches.items() if value in backend.switches.get(key, ())}
            for _ in range(check.tries):
                for earlier in check.earlier:
                    backend.run(earlier, **switches)
                outcome, differing, note, _ = judge(backend.run(check.case, **switches), suspected)
                if outcome != PASSES:
                    break
            elements = sum(output.size for output in check.case.outputs.values())
            results[number] = Observation("fix", check.name, outcome, differing, elements, note)
    return results


def fix_link(checks: Sequence[Check], results: Sequence[Observation], backend: str) -> Link:
    """A fix that refuses a case has not fixed it."""
    unknown = sum(seen.outcome in (NOT_TESTED, CANNOT_FAIL) for seen in results)
    bad = [
        check
        for check, seen in zip(checks, results)
        if seen.outcome not in (PASSES, NOT_TESTED, CANNOT_FAIL) and (check.failed or seen.outcome != check.outcome)
    ]
    failing, experiment = sum(check.failed for check in checks), f"regression set on {backend}"
    if bad:
        still, broken = sum(check.failed for check in bad), sum(not check.failed for check in bad)
        observation = (
            f"{still} of {failing} failing cases still do not pass"
            + f"; {broken} that passed no longer do" * bool(broken)
        )
        return Link("after the fix", experiment, observation, "implicated")
    if unknown or not failing:
        return Link("after the fix", experiment, f"{unknown} of {len(checks)} cases gave no answer", "not tested")
    return Link(
        "after the fix",
        experiment,
        f"every failing case ({failing} of {len(checks)}) passes now, and no other has changed",
        "ruled out",
    )
