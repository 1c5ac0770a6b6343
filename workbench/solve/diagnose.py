"""Diagnose a case: solve each of its outputs, and then its golden."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from workbench.case import Case, Output
from workbench.case.dtypes import bit_width, kind_of
from workbench.check.cases import is_sound, likeliest, wrong_elements
from workbench.check.permitted import Permitted, permitted
from workbench.edits.context import Edit, EditContext
from workbench.edits.mechanisms import mechanisms_named
from workbench.edits.repeats import repeated
from workbench.errors import InputError, blaming
from workbench.formula import catalogue
from workbench.formula.evaluation.evaluator import Evaluator
from workbench.formula.primitives.convert import convert
from workbench.formula.program import bind, expected, format_program, shaped_for_output
from workbench.formula.tree import Node, Program, walk
from workbench.messages import tr
from workbench.solve import doubts
from workbench.solve.budget import Budget
from workbench.solve.diagnosis import Diagnosis
from workbench.solve.findings import FindingBuilder
from workbench.solve.output import Solved, solve_output
from workbench.solve.scalars import solve_unrecorded, with_values, within_limits
from workbench.solve.search import Settings
from workbench.solve.verdict import draft_of, evidence_of, judged


def diagnose(
    case: Case, *, allow: str | Iterable[str] = (), budget: float = 10.0, progress: bool | None = None
) -> Diagnosis:
    """Find what the kernel computed, and verify it on every element.

    `allow` names mechanisms that are accepted, such as "tf32". `budget` limits the search to the work that an idle
    core does in about that many seconds.
    """
    if not isinstance(case, Case):
        raise InputError(
            tr("diagnose needs a Case, not {kind}; open a dump with `load` first", kind=type(case).__name__)
        )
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


def _golden_case(case: Case) -> Case | None:
    """The golden as a second suspect, where there is something else to judge it by."""
    outputs = {}
    for name, output in case.outputs.items():
        if output.golden is None or evidence_of(case) == "golden":
            return None
        # A wider golden is judged as the test uses it: rounded to the output's dtype.
        alike = kind_of(output.golden.dtype) == kind_of(output.dtype)
        narrower = alike and bit_width(output.golden.dtype) < bit_width(output.dtype)
        values = output.golden if narrower else convert(output.golden, output.dtype)
        outputs[name] = Output.blank(values.dtype, output.shape).holding(np.ravel(values))
    return case.replace(outputs=outputs, name=tr("the golden of {case}", case=case.name), lost=(), standard={})


def _diagnosed(case: Case, golden: Case | None, allowed: set[str], budget: Budget) -> Diagnosis:
    program = expected(case)
    if program is None:
        why = catalogue.obstacle(case) if case.op else tr("the case has no formula")
        return Diagnosis(
            case, "undecided", tr("{why}; give a formula, a reference function or a golden", why=why), evidence="none"
        )
    if not case.has_run:
        if all(scalar.value is not None for scalar in case.scalars.values()):
            for name, tree in program.items():
                shaped_for_output(Evaluator(case, name), tree, broadcast=False)
        why = tr("the case has not run, so there is no output to judge")
        return Diagnosis(case, "undecided", why, format_program(case, program), evidence_of(case))
    scalars, source = _unrecorded(case, golden, program)
    complete, results = with_values(case, scalars), []
    for option, builder in _attempts(complete, scalars, Settings(budget, allowed)):
        diagnosis = judged(draft_of(case, builder, option, budget), builder, allowed)
        results.append(doubts.weighed(diagnosis, builder, source))
        if diagnosis.verdict != "unexplained":
            return results[-1]
        if budget.is_spent():
            break
    return results[0]


def _attempts(
    case: Case, scalars: dict[str, int | float], settings: Settings
) -> Iterator[tuple[Permitted, FindingBuilder]]:
    """The case solved against each permitted computation, the likeliest first."""
    options = list(permitted(case))
    if len(options) > 1:
        with contextlib.suppress(InputError):  # a reference may refuse one dtype and take another
            builder = _solved(case, options[0].program, scalars, settings._replace(only_if_correct=True))
            if not builder.defective:
                yield options[0], builder
                return
        options = likeliest(case, best=True)
    if evidence_of(case) in ("trace", "partial trace"):  # a trace offers every edit that the function does
        options = [one for one in options if all(tree.op != "reference" for tree in one.program.values())] or options
    for option in options:
        yield option, _solved(case, option.program, scalars, settings)


def _unrecorded(case: Case, golden: Case | None, program: Program) -> tuple[dict[str, int | float], str]:
    """Values for the scalars that were not recorded, and their source. The golden's values are the ones meant."""
    acted = within_limits(case, solve_unrecorded(case, program))
    if not acted or golden is None:
        return acted, "output"
    if is_sound(with_values(golden, acted)):
        return acted, "golden"
    meant = within_limits(case, solve_unrecorded(golden, program))
    # A golden with faults of its own still shows what was meant, if that gives most of it.
    wrong = wrong_elements(with_values(golden, meant))
    is_mostly_right = all(2 * marks.sum() <= marks.size for marks in wrong.values())
    return (meant, "golden") if is_mostly_right else (acted, "output")


def _solved(case: Case, program: Program, scalars: dict[str, int | float], settings: Settings) -> FindingBuilder:
    neighbours = catalogue.neighbours(case) if case.formula is None and case.op else []
    others = [
        (tr("the operator runs with {key}={value}", key=key, value=value), bind(case, text))
        for key, value, text in neighbours
    ]
    evaluators = {name: Evaluator(case, name) for name in program}
    program = {name: shaped_for_output(evaluators[name], tree, broadcast=False) for name, tree in program.items()}
    solved: dict[str, Solved] = {}
    tried: dict[str, int] = {}
    # A fault shows most plainly in the shortest formula, and is then the first suspect for the others.
    order = sorted(program, key=lambda name: len(walk(program[name])))
    for name in [*order, *order]:
        shared = _shared_faults(
            [one for other, one in solved.items() if other != name], evaluators[name], program[name]
        )
        if name not in solved or _may_be_simpler(solved[name]) and len(shared) > tried[name]:
            if shared:
                settings.budget.grant(1 / 8)
            attributes = [Edit(other[name], 5.5, "wrong attribute", summary) for summary, other in others]
            own = settings._replace(extra=attributes, suspects=shared)
            again, tried[name] = solve_output(evaluators[name], program[name], own), len(shared)
            if name not in solved or again.verdict != "unexplained":
                solved[name] = again
    return FindingBuilder(case, program, scalars, {name: solved[name] for name in program})


def _may_be_simpler(solved: Solved) -> bool:
    several = any(sum(not edit.sound for edit in answer.edits) > 1 for answer in solved.answers[:1])
    return several or solved.verdict == "unexplained"


def _shared_faults(solved: list[Solved], evaluator: Evaluator, tree: Node) -> list[Edit]:
    """The faults of other outputs, in values or in code that this tree uses too. They have been paid for."""
    context = EditContext(evaluator, tree, evaluator.output.array, np.empty(0, int))
    answers = [answer for one in solved if one.verdict == "defect" for answer in one.answers]
    shared: dict[Node, Edit] = {}
    for fault in (edit for answer in answers for edit in answer.edits if not edit.sound):
        for edit in [replace(fault, formula=tree), *repeated(context, fault)]:
            shared.setdefault(edit.tree, replace(edit, cost=edit.cost / 4))
    return [edit for edit in shared.values() if edit.tree is not tree]
