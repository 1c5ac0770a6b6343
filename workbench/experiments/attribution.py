"""From an investigation's probes and rule to the links of its chain."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from workbench.experiments.chain import Link, LinkStatus
from workbench.experiments.judge import FAILS, PASSES
from workbench.experiments.probes import Probe
from workbench.experiments.runner import Runner
from workbench.experiments.trigger.rule import DEFECT_IS_VISIBLE, needs_the_finding, only_reveals
from workbench.messages import first_few, later, listed, tr
from workbench.rules.condition import Clause, Clauses, conditions_of
from workbench.solve.diagnosis import Diagnosis

SUSPECTS = (
    later("values"),
    later("layout"),
    later("scalars"),
    later("shape"),
    later("memory"),
    later("history"),
    later("chance"),
)
_UNSTEADY = {"history": "history", "chance": "repeat"}  # suspects that identical runs test, and their experiments
_VARIED = ("values", "layout", "scalars", "shape", "memory", "dtype", "switches")
_VALUES_BY_PLACE = ("not_finite_in_tail", "not_finite_in_block")  # features that depend on the shape too
_UNTRIED = {
    "layout": later("no other layout was run"),
    "route": later("no second route was given"),
    "memory": later("there is no memory outside the arguments' own values"),
}


def _informative_passes(runner: Runner, suspect: str) -> list[Probe]:
    """Probes that passed when only this suspect changed. A length of 1 hides most defects, so it does not count."""
    passes = [probe for probe in runner.log.changing(suspect) if probe.failed is False and not probe.weak]
    return [probe for probe in passes if suspect != "shape" or probe.seen.setting != 1]


def implicated(runner: Runner, clauses: Clauses, roughly: Clause = ()) -> set[str]:
    """The suspects behind this failure. `clauses` are those of a confirmed rule that it meets, if there are any."""
    unsteady = runner.unsteady
    by_passes = {suspect for suspect in _VARIED if _informative_passes(runner, suspect)}
    if not clauses:
        if not unsteady:
            return by_passes
        # Among unsteady results, a single pass is too little.
        return unsteady | {suspect for suspect in by_passes if len(_informative_passes(runner, suspect)) > 1}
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
    links = [Link(suspect, "", tr("nothing failed"), "not tested") for suspect in (*SUSPECTS, "route")]
    return [_golden_link(diagnosis), *links]


def _link(runner: Runner, suspect: str, guilty: set[str], clauses: Clauses) -> Link:
    if suspect == "scalars" and not runner.case.scalars:
        return Link(suspect, "", tr("the operator has no scalars"), "ruled out")
    probes = runner.log.changing(suspect)
    experiments = listed(map(tr, dict.fromkeys(probe.seen.experiment for probe in probes)))
    if conclusion := runner.conclusions.get(suspect):
        return replace(conclusion, experiment=experiments or tr(_UNSTEADY[suspect]))
    status, parts = _status(runner, suspect, suspect in guilty, clauses)
    for outcome, count in Counter(probe.seen.outcome for probe in probes if probe.failed is None).items():
        template = (
            later("{count} passed, but could not have shown the defect")
            if outcome == PASSES
            else later("{count} {outcome}")
        )
        parts.append(tr(template, count=count, outcome=tr(outcome)))
    untried = tr(_UNTRIED.get(suspect, later("it was not varied")))
    return Link(suspect, experiments, listed(parts or [untried], later("; ")), status)


def _status(runner: Runner, suspect: str, guilty: bool, clauses: Clauses) -> tuple[LinkStatus, list[str]]:
    """With the observations that support it."""
    probes = runner.log.changing(suspect)
    failing = sum(probe.failed is True for probe in probes)
    passing = [probe for probe in probes if probe.failed is False]
    if suspect in _UNSTEADY or not (failing or passing):
        return "implicated" if guilty else "not tested", []
    tally = tr("{failing} of {total} variations still fail", failing=failing, total=failing + len(passing))
    if guilty:
        evidence = _evidence(runner, suspect, passing, clauses)
        return "implicated", [tally, evidence] if failing and passing else [evidence]
    if doubt := _doubt(runner, suspect, failing, clauses):
        return "not tested", [tally, doubt]
    return "ruled out", [tally, tr("the other runs pass for an unrelated reason")] if passing else [tally]


def _doubt(runner: Runner, suspect: str, failing: int, clauses: Clauses) -> str:
    """Why a suspect that is not implicated cannot be ruled out either; empty if it can."""
    if not failing:
        return tr("the runs that pass may hide the defect")
    if clauses:
        return ""
    if suspect in runner.partly_tried:
        return tr("the experiment did not finish")
    return tr("no confirmed rule explains the runs that pass") if _informative_passes(runner, suspect) else ""


def _evidence(runner: Runner, suspect: str, passing: list[Probe], clauses: Clauses) -> str:
    factors = {probe.seen.factor for probe in runner.log.changing(suspect)}
    boundaries = [
        tr("{name} = {fails:.12g} fails and {passes:.12g} passes", name=name, fails=fails, passes=passes)
        for name, (passes, fails) in runner.boundaries.items()
        if name in factors
    ]
    if boundaries:
        return listed(boundaries[:2], later("; "))
    if passing:
        # A call that is no longer refused may still give wrong values.
        template = later("passes with {changes}") if runner.symptom == FAILS else later("finishes with {changes}")
        return tr(template, changes=first_few([each.seen.change for each in passing], 3, later("; ")))
    conditions = [str(condition) for condition in conditions_of(clauses) if condition.feature.suspect == suspect]
    return (
        tr("it fails only when {conditions}", conditions=listed(conditions))
        if conditions
        else tr("it is part of the failure condition")
    )


def _golden_link(diagnosis: Diagnosis | None) -> Link:
    golden = diagnosis.golden if diagnosis else None
    if golden is None or golden.verdict == "undecided":
        return Link("golden", "", golden.summary if golden else tr("the case has no golden to check"), "not tested")
    if golden.verdict == "correct":
        return Link("golden", tr("diagnose the golden"), tr("it agrees with the exact result"), "ruled out")
    return Link(
        "golden", tr("diagnose the golden"), tr("it is wrong too: {summary}", summary=golden.summary), "implicated"
    )


def _comparison_link(runner: Runner, suspect: str, *, implicated_if_failed: bool) -> Link:
    """Routes are implicated if one of them passes, and siblings if one of them fails."""
    probes = runner.log.changing(suspect)
    if not probes:
        unfinished = suspect in runner.partly_tried
        return Link(
            suspect, "", tr("the experiment did not finish") if unfinished else tr(_UNTRIED[suspect]), "not tested"
        )
    experiment = tr(probes[0].seen.experiment)
    observation = listed((probe.seen.in_words() for probe in probes), later("; "))
    if any(probe.failed is implicated_if_failed for probe in probes):
        return Link(suspect, experiment, observation, "implicated")
    all_answered = suspect not in runner.partly_tried and all(probe.failed is not None for probe in probes)
    return Link(suspect, experiment, observation, "ruled out" if all_answered else "not tested")
