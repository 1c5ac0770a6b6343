"""Diagnose a case: solve each output, and draw the verdict."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from workbench.case import Case, Output
from workbench.case.dtypes import bit_width, kind_of
from workbench.check.cases import is_sound, likeliest, reproduces
from workbench.check.permitted import Permitted
from workbench.edits.context import Edit
from workbench.edits.mechanisms import FIXES, mechanisms_named, same_kind
from workbench.errors import InputError, blaming
from workbench.formula import catalogue
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.noise.model import Practice
from workbench.formula.primitives.convert import convert
from workbench.formula.program import bind, expected, format_program, formula_of, shaped_for_output
from workbench.formula.tree import Program
from workbench.messages import tr
from workbench.solve import doubts
from workbench.solve.budget import BACKSTOP, Budget
from workbench.solve.clues import MORE_DATA, PREFILL, REPEAT, clues
from workbench.solve.diagnosis import Diagnosis, Evidence, Finding
from workbench.solve.findings import FindingBuilder
from workbench.solve.output import Answer, solve_output
from workbench.solve.scalars import solve_unrecorded, with_values, within_limits
from workbench.solve.score import MARGIN, is_supported, saved_bits
from workbench.solve.search import Search, Settings

_CAVEATS = {
    "strides": "The dump lost the strides, so it cannot show a view that was ignored or a write outside one.",
    "scalars": "The dump did not record its scalars, so only a golden can show that one was narrowed.",
    "attributes": "The dump did not record the operator's attributes, so a wrong one cannot be told from the default.",
    "before": "The dump lacks the output's earlier contents, so unwritten elements cannot be told from wrong ones.",
    "gaps": "The dump kept only the view's elements, so it cannot show a read from, or a write to, the gaps.",
    "reference function": "The operator is known only as a function, so its inner steps were not searched.",
    "golden": "The operator is unknown and the golden is taken to be right; only changes to the result were searched.",
}
_PRACTICES = {
    Practice.LONG_CHAINS: "long sums that add one term after another",
    Practice.FAST_EXP: "exp(x) computed as exp2(x * log2(e))",
    Practice.ABSOLUTE_ACTIVATIONS: "an activation whose error near zero is absolute",
    Practice.NARROW_OPERANDS: "the operands of a matrix product rounded to the 16-bit type of the inputs",
    Practice.TRUNCATING_PRODUCTS: "a matrix accumulator that truncates",
    Practice.ROUNDED_GOLDEN: "the rounding of the expected values themselves",
}


def diagnose(
    case: Case, *, allow: str | Iterable[str] = (), budget: float = 10.0, progress: bool | None = None
) -> Diagnosis:
    """Find what the kernel computed, and verify it on every element.

    `allow` names mechanisms that are accepted, such as "tf32". `budget` limits the search to the work that an idle
    core does in about that many seconds.
    """
    if not isinstance(case, Case):
        raise InputError(f"diagnose needs a Case, not {type(case).__name__}; open a dump with `load` first")
    allowed, work = mechanisms_named(allow), Budget(budget, progress)
    try:
        with np.errstate(all="ignore"), blaming(case.path or case.name):
            golden = _golden_case(case)
            diagnosis = _diagnosed(case, golden, allowed, work)
            if golden is not None and not doubts.agrees_with_golden_against_catalogue(diagnosis):
                work.grant(1 / 4)
                diagnosis = replace(diagnosis, golden=_diagnosed(golden, None, allowed, work))
            return replace(diagnosis, seconds=work.elapsed)
    finally:
        work.close()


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


def _diagnosed(case: Case, golden: Case | None, allowed: set[str], budget: Budget) -> Diagnosis:
    program = expected(case)
    if program is None:
        why = catalogue.obstacle(case) if case.op else "the case has no formula"
        return Diagnosis(case, "undecided", f"{why}; give a formula, a reference function or a golden", evidence="none")
    if not case.has_run:
        if all(scalar.value is not None for scalar in case.scalars.values()):
            for name, tree in program.items():
                shaped_for_output(Evaluator(case, name), tree, broadcast=False)
        why = "the case has not run, so there is no output to judge"
        return Diagnosis(case, "undecided", why, format_program(case, program), _evidence(case))
    scalars, source = _unrecorded(case, golden, program)
    complete, results = with_values(case, scalars), []
    for option in likeliest(complete):
        builder = _solved(complete, option.program, scalars, Settings(budget, allowed, ()))
        diagnosis = _judged(_draft(case, builder, option, source, budget), builder, allowed)
        results.append(doubts.weighed(diagnosis, builder, source))
        if diagnosis.verdict != "unexplained":
            return results[-1]
        if budget.is_spent():
            break
    return results[0]


def _unrecorded(case: Case, golden: Case | None, program: Program) -> tuple[dict[str, int | float], str]:
    """Values for the scalars that were not recorded, and their source. The golden's values are the ones meant."""
    acted = within_limits(case, solve_unrecorded(case, program))
    if not acted or golden is None:
        return acted, "output"
    if is_sound(with_values(golden, acted)):
        return acted, "golden"
    meant = within_limits(case, solve_unrecorded(golden, program))
    return (meant, "golden") if is_sound(with_values(golden, meant)) else (acted, "output")


def _solved(case: Case, program: Program, scalars: dict[str, int | float], settings: Settings) -> FindingBuilder:
    neighbours = catalogue.neighbours(case) if case.formula is None and case.op else ()
    others = {
        tr("the operator runs with {key}={value}", key=key, value=value): bind(case, text)
        for key, value, text in neighbours
    }
    solved = {}
    for name in program:
        evaluator = Evaluator(case, name)
        program = program | {name: shaped_for_output(evaluator, program[name], broadcast=False)}
        attributes = [Edit(other[name], 5.5, "wrong attribute", summary) for summary, other in others.items()]
        solved[name] = solve_output(evaluator, program[name], settings._replace(extra=attributes))
    return FindingBuilder(case, program, scalars, solved)


def _draft(case: Case, builder: FindingBuilder, option: Permitted, source: str, budget: Budget) -> Diagnosis:
    """What holds whatever the verdict is."""
    outputs, evidence = builder.solved_outputs.values(), _evidence(case)
    stopped = any(solved.search.stopped for solved in outputs if solved.search)
    caveats = [_CAVEATS.get(limit, limit) for limit in (*case.lost, evidence) if limit != "formula"]
    if stopped and budget.stopped_by_clock:
        seconds = BACKSTOP * budget.seconds
        caveats.append(f"The clock stopped the search after {seconds:g} s, so a less busy machine may find more.")
    elif stopped:
        caveats.append(f"The search used its budget of {budget.seconds:g} s of work; a larger one may find more.")
    if unknown := sum(solved.unknown for solved in outputs):
        caveats.append(f"The formula leaves {unknown:,} of the elements open, as by a division by zero.")
    practices = [_PRACTICES[practice] for solved in outputs for practice in solved.practices]
    if evidence != "formula":  # what is inside a reference or a golden is not known
        practices = []
    if option.remark:
        practices.insert(0, option.remark)
    return Diagnosis(
        case,
        "undecided",
        "",
        builder.text(builder.program),
        evidence,
        scalars=builder.scalars,
        caveats=caveats + doubts.scalar_caveats(case, builder.scalars, source),
        practices=list(dict.fromkeys(practices)),
        timed_out=stopped,
    )


def _ruled_out(builder: FindingBuilder, findings: list[Finding]) -> list[str]:
    """What was searched to the end for every wrong output, less the kinds of the findings."""
    searches = [solved.search for solved in builder.solved_outputs.values() if solved.verdict != "correct"]
    lists = [search.ruled_out() if search else [] for search in searches]
    named = same_kind({cause.mechanism for finding in findings for cause in finding.causes})
    found = [mechanism for mechanism in lists[0] if all(mechanism in other for other in lists) and FIXES[mechanism]]
    if any(finding.gaps for finding in findings):
        found.append("overrun")
    return [mechanism for mechanism in found if mechanism not in named]


def _judged(draft: Diagnosis, builder: FindingBuilder, allowed: set[str]) -> Diagnosis:
    if any(solved.verdict == "unexplained" for solved in builder.solved_outputs.values()):
        return _unexplained(draft, builder)
    findings = builder.findings()
    if not findings:
        summary = "within rounding error"
        if draft.practices:
            summary += f", allowing for {' and for '.join(draft.practices)}"
        return replace(draft, verdict="correct", summary=summary)
    finding, *alternatives = findings
    if not builder.defective:
        summary = "; ".join([f"reproduced bit for bit: {finding.summary}", *draft.practices])
        return replace(draft, verdict="correct", summary=summary, finding=finding)
    for accepted in findings:
        mechanisms = {cause.mechanism for cause in accepted.causes if not cause.sound}
        # So far an alternative has been checked only on the survey.
        if mechanisms <= allowed and (accepted is finding or reproduces(builder.case, accepted.formula)):
            return replace(draft, verdict="correct", summary=f"allowed: {accepted.summary}", finding=accepted)
    return replace(
        draft,
        verdict="defect",
        summary="; ".join(filter(None, [finding.summary, finding.gaps])),
        finding=finding,
        alternatives=alternatives,
        ruled_out=_ruled_out(builder, findings),
        next_steps=["Run `investigate` with a backend to separate the alternatives."] if alternatives else [],
    )


def _too_little_evidence(search: Search) -> Iterator[str]:
    best = max(search.solutions, key=lambda candidate: saved_bits(candidate, search.root), default=None)
    if best is not None and best.faults and saved_bits(best, search.root) > MARGIN / 2:
        causes = "; ".join(edit.summary for edit in best.faults)
        yield f"This would give the output, but so few values could also match by chance: {causes}."


def _unexplained(draft: Diagnosis, builder: FindingBuilder) -> Diagnosis:
    seen, partial = [], {}
    for name, solved in builder.solved_outputs.items():
        prefix = f"{name}: " if len(builder.solved_outputs) > 1 else ""
        if solved.strays:
            seen.append((f"{prefix}{solved.strays:,} elements outside the view changed.", PREFILL))
        if solved.verdict == "unexplained" and solved.search:
            near, root = solved.search.nearest, solved.search.root
            if near.loss.sum() >= 0.6 * root.loss.sum() or not is_supported(near, root):
                near = root  # a partial fit is shown only if it is too good to be chance
            seen += [(prefix + clue, step) for clue, step in clues(near)]
            seen += [(prefix + clue, MORE_DATA) for clue in _too_little_evidence(solved.search)]
            partial[name] = Answer(near.tree, near.edits, "partial", int((~near.bad).sum()), len(near.bad))
        elif solved.answers:
            partial[name] = solved.answers[0]
    lead = builder.finding(partial) if any(answer.edits for answer in partial.values()) else None
    why = "the search reached its budget first" if draft.timed_out else "no short formula reproduces it"
    return replace(
        draft,
        verdict="unexplained",
        summary=f"the error is too large to be rounding error, and {why}",
        partial=lead,
        practices=[],
        clues=[clue for clue, _ in seen],
        ruled_out=_ruled_out(builder, [lead] if lead else []),
        next_steps=list(dict.fromkeys([*(step for _, step in seen if step), REPEAT])),
    )
