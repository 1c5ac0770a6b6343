"""From an investigation's probes and rule to the links of its chain."""

from __future__ import annotations

from collections import Counter

from workbench.experiments.chain import Link
from workbench.experiments.judge import PASSES
from workbench.experiments.probes import Probe
from workbench.experiments.runner import Runner
from workbench.experiments.trigger.rule import DEFECT_IS_VISIBLE, needs_the_finding, only_reveals
from workbench.rules.condition import Clause, Clauses, conditions_of
from workbench.solve.diagnosis import Diagnosis

SUSPECTS = ("values", "layout", "scalars", "shape", "memory", "history", "chance")
_UNSTEADY = {"history": "history", "chance": "repeat"}  # suspects that identical runs test, and their experiments
_VARIED = ("values", "layout", "scalars", "shape", "memory", "dtype", "switches")
_VALUES_BY_PLACE = ("not finite in tail", "not finite in block")  # features that depend on the shape too
_UNTRIED = {
    "layout": "no other layout was run",
    "route": "no second route was given",
    "memory": "there is no memory outside the arguments' own values",
}


def _telling_passes(runner: Runner, suspect: str) -> list[Probe]:
    """Probes that passed when only this suspect changed. A length of 1 hides most defects, so it does not count."""
    passes = [probe for probe in runner.log.changing(suspect) if probe.failed is False and not probe.weak]
    return [probe for probe in passes if suspect != "shape" or probe.seen.setting != 1]


def implicated(runner: Runner, clauses: Clauses, roughly: Clause = ()) -> set[str]:
    """The suspects behind this failure. `clauses` are those of a confirmed rule that it meets, if there are any."""
    unsteady = {suspect for suspect in runner.conclusions if runner.has_concluded(suspect, "implicated")}
    by_passes = {suspect for suspect in _VARIED if _telling_passes(runner, suspect)}
    if not clauses:
        if not unsteady:
            return by_passes
        # Among unsteady results, a single pass is too little.
        return unsteady | {suspect for suspect in by_passes if len(_telling_passes(runner, suspect)) > 1}
    conditions = conditions_of(clauses)
    named = {c.feature.suspect for c in conditions if not only_reveals(c) and c.feature != DEFECT_IS_VISIBLE}
    if needs_the_finding(clauses):
        named |= {c.feature.suspect for c in roughly} or _hiding_the_defect(runner) & by_passes or {"values"}
    if any(condition.feature.key in _VALUES_BY_PLACE for condition in conditions):
        named.add("shape")
    if unsteady:
        return unsteady | named & by_passes
    named |= by_passes & {"memory", "dtype"}
    if runner.known_defect and runner.known_defect.about_values:
        named |= by_passes & {"values"}  # the rule need not say that exact values hide a rounding defect
    return named or by_passes or {condition.feature.suspect for condition in conditions}


def _hiding_the_defect(runner: Runner) -> set[str]:
    """The suspects whose change made the diagnosed defect invisible."""
    passes = (probe for probe in runner.log.probes if probe.failed is False)
    suspects = {probe.seen.suspect for probe in passes if not probe.features.get(DEFECT_IS_VISIBLE, True)}
    about_values = runner.known_defect and runner.known_defect.about_values
    return suspects - {"shape", "layout"} if about_values else suspects


def links_of(runner: Runner, diagnosis: Diagnosis | None, guilty: set[str], clauses: Clauses) -> list[Link]:
    suspects = [*SUSPECTS, *filter(runner.log.changing, ("dtype", "switches"))]
    links = [_golden_link(diagnosis), *(_link(runner, suspect, guilty, clauses) for suspect in suspects)]
    links.append(_comparison_link(runner, "route", implicated_if_failed=False))
    if runner.log.changing("siblings"):
        links.append(_comparison_link(runner, "siblings", implicated_if_failed=True))
    return links


def links_without_a_failure(runner: Runner, diagnosis: Diagnosis | None) -> list[Link]:
    links = [Link(suspect, "", "there is no failure to attribute", "not tested") for suspect in (*SUSPECTS, "route")]
    return [_golden_link(diagnosis), *links]


def _link(runner: Runner, suspect: str, guilty: set[str], clauses: Clauses) -> Link:
    if suspect == "scalars" and not runner.case.scalars:
        return Link(suspect, "", "the operator takes none", "ruled out")
    probes = runner.log.changing(suspect)
    experiments = ", ".join(dict.fromkeys(probe.seen.experiment for probe in probes))
    if conclusion := runner.conclusions.get(suspect):
        return Link(suspect, experiments or _UNSTEADY[suspect], conclusion.observation, conclusion.status)
    failing = sum(probe.failed is True for probe in probes)
    passing = [probe for probe in probes if probe.failed is False]
    unanswered = Counter(probe.seen.outcome for probe in probes if probe.failed is None)
    others = [f"{count} {'passed by luck' if outcome == PASSES else outcome}" for outcome, count in unanswered.items()]
    if suspect in _UNSTEADY or not (failing or passing):
        why = "; ".join(others) or _UNTRIED.get(suspect, "no probe was run")
        return Link(suspect, experiments, why, "implicated" if suspect in guilty else "not tested")
    tally = f"{failing} of {failing + len(passing)} variations still fail"
    if suspect in guilty:
        evidence = _evidence(runner, suspect, passing, clauses)
        parts = [tally, evidence] if failing and passing else [evidence]
        return Link(suspect, experiments, "; ".join(parts + others), "implicated")
    if doubt := _doubt(runner, suspect, failing, clauses):
        return Link(suspect, experiments, "; ".join([tally, doubt, *others]), "not tested")
    parts = [tally, "the other runs pass for an unrelated reason"] if passing else [tally]
    return Link(suspect, experiments, "; ".join(parts + others), "ruled out")


def _doubt(runner: Runner, suspect: str, failing: int, clauses: Clauses) -> str:
    """Why a suspect that is not implicated cannot be ruled out either; empty if it can."""
    if not failing:
        return "the runs that pass may hide the defect"
    if clauses:
        return ""
    if suspect in runner.partly_tried:
        return "the experiment did not finish"
    return "no confirmed rule explains the runs that pass" if _telling_passes(runner, suspect) else ""


def _evidence(runner: Runner, suspect: str, passing: list[Probe], clauses: Clauses) -> str:
    factors = {probe.seen.factor for probe in runner.log.changing(suspect)}
    boundaries = [(name, *ends) for name, ends in runner.boundaries.items() if name in factors]
    if boundaries:
        return "; ".join(
            f"{name} = {fails:.12g} fails and {passes:.12g} passes" for name, passes, fails in boundaries[:2]
        )
    if passing:
        more = "; ..." if len(passing) > 3 else ""
        return f"passes with {'; '.join(probe.seen.change for probe in passing[:3])}{more}"
    conditions = [str(condition) for condition in conditions_of(clauses) if condition.feature.suspect == suspect]
    return f"the rule needs {', '.join(conditions) or 'it'}"


def _golden_link(diagnosis: Diagnosis | None) -> Link:
    golden = diagnosis.golden if diagnosis else None
    if golden is None or golden.verdict == "undecided":
        return Link("golden", "", golden.summary if golden else "the case has no golden to check", "not tested")
    if golden.verdict == "correct":
        return Link("golden", "diagnose the golden", "it agrees with the exact result", "ruled out")
    return Link("golden", "diagnose the golden", f"it is wrong too: {golden.summary}", "implicated")


def _comparison_link(runner: Runner, suspect: str, *, implicated_if_failed: bool) -> Link:
    """Routes are implicated if one of them passes, and siblings if one of them fails."""
    probes = runner.log.changing(suspect)
    if not probes:
        unfinished = suspect in runner.partly_tried
        return Link(suspect, "", "the experiment did not finish" if unfinished else _UNTRIED[suspect], "not tested")
    experiment = probes[0].seen.experiment
    results = []
    for seen in (probe.seen for probe in probes):
        results.append(
            f"{seen.change}: {seen.outcome} ({seen.note})" if seen.note else f"{seen.change}: {seen.outcome}"
        )
    observation = "; ".join(results)
    if any(probe.failed is implicated_if_failed for probe in probes):
        return Link(suspect, experiment, observation, "implicated")
    all_answered = suspect not in runner.partly_tried and all(probe.failed is not None for probe in probes)
    return Link(suspect, experiment, observation, "ruled out" if all_answered else "not tested")
