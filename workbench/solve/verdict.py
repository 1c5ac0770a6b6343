"""Diagnose a case: solve each output, and draw the verdict."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from workbench.case import Case, Output
from workbench.case.dtypes import bit_width, kind_of, widen
from workbench.edits.mechanisms import FIXES, mechanisms_named
from workbench.edits.scene import Edit
from workbench.errors import InputError, blaming
from workbench.formula import catalogue
from workbench.formula.convert import convert
from workbench.formula.evaluate import Evaluator
from workbench.formula.program import bind, expected, fitted, formula_of, unbind
from workbench.formula.tree import Program
from workbench.solve.clock import Clock
from workbench.solve.clues import PREFILL, REPEAT, clues
from workbench.solve.diagnosis import Diagnosis, Evidence
from workbench.solve.findings import Writer
from workbench.solve.output import Answer, Outcome, solve_output
from workbench.solve.scalars import solve_unrecorded, with_values
from workbench.solve.soundness import is_sound, permitted_programs

_CAVEATS = {
    "strides": "The dump lost the strides, so it cannot show a view that was ignored or a write outside one.",
    "scalars": "The dump did not record its scalars, so only a golden can show that one was narrowed.",
    "attributes": "The dump did not record the operator's attributes, so a wrong one cannot be told from the default.",
    "before": "The dump lacks the output's earlier contents, so unwritten elements cannot be told from wrong ones.",
    "gaps": "The dump kept only the view's elements, so it cannot show a read from, or a write to, the gaps.",
    "reference function": "The operator is known only as a function, so its inner steps were not searched.",
    "golden": "The operator is unknown and the golden is taken to be right; only changes to the result were searched.",
}


def diagnose(
    case: Case, *, allow: str | Iterable[str] = (), budget: float = 10.0, progress: bool | None = None
) -> Diagnosis:
    """Find what the kernel computed, and verify it on every element.

    `allow` names mechanisms that are accepted, such as "tf32". `budget` limits the search, in seconds.
    """
    if not isinstance(case, Case):
        raise InputError(f"diagnose needs a Case, not {type(case).__name__}; open a dump with `load` first")
    allowed, clock = mechanisms_named(allow), Clock(budget, progress)
    try:
        with np.errstate(all="ignore"), blaming(case.path or case.name):
            golden = _golden_case(case)
            diagnosis = _diagnosed(case, golden, allowed, clock)
            if golden is not None:
                clock.deadline = max(clock.deadline, clock.started + clock.elapsed + budget / 4)
                diagnosis = replace(diagnosis, golden=_diagnosed(golden, None, allowed, clock))
            return replace(diagnosis, seconds=clock.elapsed)
    finally:
        clock.close()


def _evidence(case: Case) -> Evidence:
    return "formula" if formula_of(case) else "reference function" if case.reference else "golden"


def _golden_case(case: Case) -> Case | None:
    """The golden as a second suspect, where there is something else to judge it by."""
    outputs = {}
    for name, output in case.outputs.items():
        if output.golden is None or _evidence(case) == "golden":
            return None
        # A wider golden is judged as the test uses it: rounded to the output's dtype.
        alike = kind_of(output.golden.dtype) == kind_of(output.dtype)
        narrower = alike and bit_width(output.golden.dtype) < bit_width(output.dtype)
        values = output.golden if narrower else convert(output.golden, output.dtype)
        outputs[name] = Output.blank(values.dtype, output.shape).holding(np.ravel(values))
    return case.replace(outputs=outputs, name=f"the golden of {case.name}", lost=(), standard={})


def _diagnosed(case: Case, golden: Case | None, allowed: set[str], clock: Clock) -> Diagnosis:
    program = expected(case)
    if program is None:
        why = catalogue.obstacle(case) if case.op else "the case has no formula"
        return Diagnosis(case, "undecided", f"{why}; give a formula, a reference function or a golden", evidence="none")
    if not case.has_run:
        for name, tree in program.items() if all(s.value is not None for s in case.scalars.values()) else ():
            fitted(Evaluator(case, name), tree, broadcast=False)
        why = "the case has not run, so there is no output to judge"
        return Diagnosis(case, "undecided", why, unbind(case, program), _evidence(case))
    scalars, source = _unrecorded(case, golden, program)
    solved, results = with_values(case, scalars), []
    for permitted in permitted_programs(solved):
        writer = _solved(solved, permitted, scalars, clock)
        results.append(_judged(_draft(case, writer, source, clock), writer, allowed))
        if results[-1].verdict != "unexplained":
            return results[-1]
    return results[0]


def _unrecorded(case: Case, golden: Case | None, program: Program) -> tuple[dict[str, int | float], str]:
    """Values for the scalars that were not recorded. Where the golden used another value, that one was meant."""
    acted = solve_unrecorded(case, program)
    if acted and golden is not None and not is_sound(with_values(golden, acted)):
        meant = solve_unrecorded(golden, program)
        if is_sound(with_values(golden, meant)):
            return meant, "golden"
    return acted, "output"


def _solved(case: Case, program: Program, scalars: dict[str, int | float], clock: Clock) -> Writer:
    neighbours = catalogue.neighbours(case) if case.formula is None and case.op else ()
    others = {f"the operator runs with {key}={value}": bind(case, text) for key, value, text in neighbours}
    outcomes = {}
    for name in program:
        evaluator = Evaluator(case, name)
        program = program | {name: fitted(evaluator, program[name], broadcast=False)}
        attributes = [Edit(other[name], 5.5, "wrong attribute", summary) for summary, other in others.items()]
        outcomes[name] = solve_output(evaluator, program[name], clock, attributes)
    return Writer(case, program, scalars, outcomes)


def _draft(case: Case, writer: Writer, source: str, clock: Clock) -> Diagnosis:
    """What holds whatever the verdict is."""
    searches, evidence = [outcome.search for outcome in writer.outcomes.values() if outcome.search], _evidence(case)
    timed_out = any(search.timed_out for search in searches)
    caveats = [_CAVEATS.get(limit, limit) for limit in (*case.lost, evidence) if limit != "formula"]
    caveats += [f"{name} was not recorded; the {source} gives {value!r}." for name, value in writer.scalars.items()]
    caveats += [f"The search stopped at its budget of {clock.budget:g} s; a larger one may find more."] * timed_out
    tried = dict.fromkeys(mechanism for search in searches for mechanism in search.tried if FIXES[mechanism])
    return Diagnosis(
        case, "undecided", "", writer.text(writer.program), evidence,
        scalars=writer.scalars, caveats=caveats, ruled_out=list(tried), timed_out=timed_out,
    )  # fmt: skip


def _judged(draft: Diagnosis, writer: Writer, allowed: set[str]) -> Diagnosis:
    if any(outcome.verdict == "unexplained" for outcome in writer.outcomes.values()):
        return _unexplained(draft, writer)
    if not (findings := writer.findings()):
        if draft.timed_out:
            return replace(draft, summary="within a sound kernel's error, but time ran out before a closer look")
        return replace(draft, verdict="correct", summary="within the error of a sound kernel", ruled_out=[])
    finding, *alternatives = findings
    if not writer.defective:
        summary = f"reproduced bit for bit: {finding.summary}"
        return replace(draft, verdict="correct", summary=summary, finding=finding, ruled_out=[])
    for accepted in findings:
        if {cause.mechanism for cause in accepted.causes if not cause.sound} <= allowed:
            summary = f"allowed: {accepted.summary}"
            return replace(draft, verdict="correct", summary=summary, finding=accepted, ruled_out=[])
    tried = [*draft.ruled_out, *["overrun"] * bool(finding.gaps)]
    still_open = {cause.mechanism for other in findings for cause in other.causes}
    if any("saturate=" in other.formula for other in findings):
        still_open.add("saturation")
    return replace(
        draft,
        verdict="defect",
        summary="; ".join(filter(None, [finding.summary, finding.gaps])),
        finding=finding,
        alternatives=alternatives,
        ruled_out=[mechanism for mechanism in tried if mechanism not in still_open],
        next_steps=["Run `investigate` with a backend to separate the alternatives."] * bool(alternatives),
    )


def _unexplained(draft: Diagnosis, writer: Writer) -> Diagnosis:
    seen, partial = [], {}
    for name, outcome in writer.outcomes.items():
        prefix, search = f"{name}: " * (len(writer.outcomes) > 1), outcome.search
        if outcome.strays:
            seen.append((f"{prefix}{outcome.strays:,} elements outside the view changed.", PREFILL))
        if outcome.verdict == "unexplained" and search:
            near, root = search.nearest, search.root
            # A partial fit is shown only if it is too good to be chance.
            near = near if near.loss.sum() < 0.6 * root.loss.sum() and near.far_nearer(root) else root
            seen += [(prefix + clue, step) for clue, step in clues(near)]
            partial[name] = Answer(near.tree, near.edits, "partial", int((~near.bad).sum()), len(near.bad))
        elif outcome.answers:
            partial[name] = outcome.answers[0]
    draft = replace(
        draft,
        partial=writer.finding(partial) if any(answer.edits for answer in partial.values()) else None,
        clues=[clue for clue, _ in seen],
        next_steps=list(dict.fromkeys([*(step for _, step in seen if step), REPEAT])),
    )
    if draft.scalars:
        summary = f"no value of {', '.join(draft.scalars)}, which the dump did not record, accounts for the output"
        return replace(
            draft, summary=summary, scalars={}, caveats=[c for c in draft.caveats if "not recorded;" not in c]
        )
    if draft.evidence != "formula" and all(map(_may_be_noise, writer.outcomes.values())):
        return replace(draft, summary="the differences are small, and without a formula they may be rounding noise")
    why = "time ran out before a formula was found" if draft.timed_out else "no short formula reproduces it"
    return replace(draft, verdict="unexplained", summary=f"no sound kernel gives this, and {why}")


def _may_be_noise(outcome: Outcome) -> bool:
    if outcome.verdict != "unexplained" or outcome.search is None or outcome.strays:
        return outcome.verdict == "correct"
    root = outcome.search.root
    got, wanted = (widen(values).astype(np.float64) for values in (root.sample.actual, root.predicted))
    scale = np.median(np.nan_to_num(abs(wanted)))
    allowance = 2.0**-7 * (abs(wanted) + scale) if kind_of(root.predicted.dtype) == "float" else 1
    return bool((abs(got - wanted) <= allowance)[root.bad].all())
