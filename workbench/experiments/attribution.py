"""From an investigation's probes and rule to the links of its chain."""

from __future__ import annotations

from collections import Counter

from workbench.experiments.chain import Link
from workbench.experiments.features import BY_PLACE
from workbench.experiments.lab import Lab, Probe
from workbench.experiments.rule import SHOWS, Clause
from workbench.solve.diagnosis import Diagnosis

SUSPECTS = ("values", "layout", "scalars", "shape", "memory", "history", "chance")
_EXPERIMENTS = {"history": "history", "chance": "repeat"}
_UNTRIED = {
    "layout": "no other layout was run",
    "route": "no second route was given",
    "memory": "there is no memory outside the arguments' own values",
}


def implicated(lab: Lab, clauses: tuple[Clause, ...] | None, roughly: Clause = ()) -> set[str]:
    """The suspects behind this failure, from the clauses of a confirmed rule that it meets, or else from the passes."""
    unsteady = {suspect for suspect, (status, _) in lab.conclusions.items() if status == "implicated"}
    direct = {suspect for suspect in (*SUSPECTS[:5], "dtype", "switches") if lab.matters(suspect)}
    if all(probe.seen.setting == 1 for probe in lab.changes("shape") if probe.failed is False):
        direct.discard("shape")
    if not clauses:
        # Amid unsteady results a single pass is too little.
        repeated = {s for s in direct if sum(probe.failed is False for probe in lab.changes(s)) > 1}
        return unsteady | repeated if unsteady else direct
    conditions = [condition for clause in clauses for condition in clause]
    named = {c.feature.suspect for c in conditions if not c.incidental and c.feature != SHOWS}
    if any(condition.feature == SHOWS for condition in conditions):
        hidden = {p.seen.suspect for p in lab.probes if p.failed is False and not p.features.get(SHOWS, True)}
        hidden -= {"shape", "layout"} if lab.suspected and lab.suspected.about_values else set()
        named |= {c.feature.suspect for c in roughly} or hidden & direct or {"values"}
    named |= {"shape" for c in conditions if BY_PLACE in c.feature.text}
    if unsteady:
        return unsteady | named & direct
    named |= direct & {"memory", "dtype"}
    if len(named.intersection(SUSPECTS)) < 2:
        named |= {
            "shape" for c in conditions if c.incidental and c.feature.kind != "flag" and c.feature.suspect != "scalars"
        }
    return named or direct


def _listed(probes: list[Probe], most: int = 3) -> str:
    return "; ".join(probe.seen.change for probe in probes[:most]) + "; ..." * (len(probes) > most)


def _link(lab: Lab, suspect: str, guilty: set[str], clauses: tuple[Clause, ...]) -> Link:
    probes = lab.changes(suspect)
    experiments = ", ".join(dict.fromkeys(probe.seen.experiment for probe in probes))
    if suspect in lab.conclusions:
        status, observation = lab.conclusions[suspect]
        return Link(suspect, experiments or _EXPERIMENTS.get(suspect, ""), observation, status)
    failing, passing = ([probe for probe in probes if probe.failed is outcome] for outcome in (True, False))
    silent = Counter(probe.seen.outcome for probe in probes if probe.failed is None)
    aside = "".join(f"; {count} {outcome.replace('passes', 'passed by luck')}" for outcome, count in silent.items())
    if suspect in _EXPERIMENTS or not failing + passing:
        why = aside.removeprefix("; ") or _UNTRIED.get(suspect, "no probe was run")
        return Link(suspect, experiments, why, "implicated" if suspect in guilty else "not tested")
    tally = f"{len(failing)} of {len(failing) + len(passing)} variations still fail"
    if suspect not in guilty:
        excused = "; the rest hide the defect, or move what the rule depends on" * bool(passing)
        return Link(suspect, experiments, tally + excused + aside, "ruled out")
    factors = {probe.seen.factor for probe in probes}
    edges = [
        f"{name} = {b:.12g} fails and {a:.12g} passes" for name, (a, b) in lab.boundaries.items() if name in factors
    ]
    conditions = dict.fromkeys(str(c) for clause in clauses for c in clause if c.feature.suspect == suspect)
    evidence = "; ".join(edges[:2]) or (
        f"passes with {_listed(passing)}" if passing else f"the rule needs {', '.join(conditions) or 'it'}"
    )
    return Link(suspect, experiments, f"{tally}; " * bool(failing and passing) + evidence + aside, "implicated")


def _golden(diagnosis: Diagnosis | None) -> Link:
    golden = diagnosis.golden if diagnosis else None
    if golden is None or golden.verdict == "undecided":
        return Link("golden", "", golden.summary if golden else "the case has no golden to check", "not tested")
    if golden.verdict == "correct":
        return Link("golden", "diagnose the golden", "it agrees with the exact result", "ruled out")
    return Link("golden", "diagnose the golden", f"it is wrong too: {golden.summary}", "implicated")


def _others(lab: Lab, suspect: str, guilty_if: bool) -> Link:
    """Routes are implicated if one of them passes, and siblings if one of them fails."""
    probes = lab.changes(suspect)
    if not any(probe.failed is not None for probe in probes):
        why = "; ".join(f"{p.seen.change}: {p.seen.outcome}" for p in probes) or _UNTRIED[suspect]
        return Link(suspect, probes[0].seen.experiment if probes else "", why, "not tested")
    seen = "; ".join(f"{p.seen.change}: {p.seen.outcome}" + f" ({p.seen.note})" * bool(p.seen.note) for p in probes)
    guilty = any(probe.failed is guilty_if for probe in probes)
    return Link(suspect, probes[0].seen.experiment, seen, "implicated" if guilty else "ruled out")


def links_of(lab: Lab, diagnosis: Diagnosis | None, guilty: set[str], clauses: tuple[Clause, ...]) -> list[Link]:
    suspects = [s for s in SUSPECTS if s != "scalars" or lab.case.scalars] + [
        s for s in ("dtype", "switches") if lab.changes(s)
    ]
    links = [_golden(diagnosis), *(_link(lab, suspect, guilty, clauses) for suspect in suspects)]
    if not lab.case.scalars:
        links.insert(3, Link("scalars", "", "the operator takes none", "ruled out"))
    return [
        *links,
        _others(lab, "route", False),
        *([_others(lab, "siblings", True)] if lab.changes("siblings") else []),
    ]
