"""Diagnose a case: solve each output, and put the outcomes into words."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from workbench.case import Case, Output
from workbench.case.dtypes import bit_width, kind_of, widen
from workbench.case.folder import blaming
from workbench.compare.gaps import gaps_of
from workbench.edits.mechanisms import FIXES, mechanisms_named
from workbench.edits.scene import Edit
from workbench.errors import InputError
from workbench.formula import catalogue
from workbench.formula.convert import convert
from workbench.formula.evaluate import Evaluator
from workbench.formula.program import bind, expected, fitted, formula_of, unbind
from workbench.formula.tree import Program, constant, substitute, variable
from workbench.solve.clock import Clock
from workbench.solve.clues import PREFILL, REPEAT, clues
from workbench.solve.diagnosis import Cause, Diagnosis, Evidence, Finding, Verdict
from workbench.solve.output import MOST_ALTERNATIVES, Answer, Outcome, solve_output
from workbench.solve.scalars import solve_unrecorded
from workbench.solve.soundness import is_sound, permitted_programs, reproduces, wrong_elements

__all__ = ["diagnose", "is_sound", "reproduces", "wrong_elements"]

_FITS = ("exact", "close", "region", "partial")
_LOST = {
    "strides": "The dump lost the strides, so it cannot show a view that was ignored or a write outside one.",
    "scalars": "The dump did not record its scalars, so it cannot show that one was narrowed.",
    "before": "The dump lacks the output's earlier contents, so unwritten elements cannot be told from wrong ones.",
    "gaps": "The dump kept only the view's elements, so it cannot show a read from, or a write to, the gaps.",
}
_EVIDENCE = {
    "reference function": "The operator is known only as a function: its inputs, attributes and output were edited, "
    "but not its inner steps.",
    "golden": "The operator is unknown, so the golden is taken to be right. Only regions, index maps, scale and "
    "rounding were searched.",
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
            diagnosis = _diagnosed(case, allowed, clock)
            golden = _golden_case(case) if diagnosis.evidence not in ("golden", "none") else None
            clock.deadline = max(clock.deadline, clock.started + clock.elapsed + budget / 2)
            return dataclasses.replace(
                diagnosis, golden=golden and _diagnosed(golden, allowed, clock), seconds=clock.elapsed
            )
    finally:
        clock.close()


def _golden_case(case: Case) -> Case | None:
    outputs = {}
    for name, output in case.outputs.items():
        if output.golden is None:
            return None
        # A wider golden is judged as the test uses it: rounded to the output's dtype.
        alike = kind_of(output.golden.dtype) == kind_of(output.dtype)
        narrower = alike and bit_width(output.golden.dtype) < bit_width(output.dtype)
        values = output.golden if narrower else convert(output.golden, output.dtype)
        outputs[name] = Output.blank(values.dtype, output.shape).holding(np.ravel(values))
    return case.replace(outputs=outputs, name=f"the golden of {case.name}", lost=(), standard={})


def _diagnosed(case: Case, allowed: set[str], clock: Clock) -> Diagnosis:
    program = expected(case)
    if program is None:
        why = catalogue.obstacle(case) if case.op else "the case has no formula"
        return Diagnosis(case, "undecided", f"{why}; give a formula, a reference function or a golden", evidence="none")
    evidence: Evidence = "formula" if formula_of(case) else "reference function" if case.reference else "golden"
    if not case.has_run:
        for name, tree in program.items() if all(s.value is not None for s in case.scalars.values()) else ():
            fitted(Evaluator(case, name), tree, broadcast=False)
        return Diagnosis(
            case, "undecided", "the case has not run, so there is no output to judge", unbind(case, program), evidence
        )
    results = []
    for candidate in permitted_programs(case):
        results.append(_against(case, candidate, evidence, allowed, clock))
        if results[-1].verdict != "unexplained":
            return results[-1]
    return results[0]


def _attribute_edits(case: Case, output: str) -> Iterator[Edit]:
    for attribute, value, text in catalogue.neighbours(case) if case.formula is None and case.op else ():
        yield Edit(bind(case, text)[output], 5.5, "wrong attribute", f"the operator runs with {attribute}={value}")


def _against(case: Case, program: Program, evidence: Evidence, allowed: set[str], clock: Clock) -> Diagnosis:
    solved_case, scalars = solve_unrecorded(case, program)
    evaluators = {name: Evaluator(solved_case, name) for name in program}
    program = {name: fitted(evaluators[name], tree, broadcast=False) for name, tree in program.items()}
    outcomes = {
        name: solve_output(evaluators[name], tree, clock, list(_attribute_edits(case, name)))
        for name, tree in program.items()
    }
    searches = [outcome.search for outcome in outcomes.values() if outcome.search]
    verdicts = {outcome.verdict for outcome in outcomes.values()}
    verdict: Verdict = next(v for v in ("unexplained", "defect", "correct") if v in verdicts)  # type: ignore[assignment]
    writer = _Writer(case, program, evaluators, scalars, verdict == "defect")
    caveats = [_LOST.get(loss, loss) for loss in case.lost] + [_EVIDENCE[e] for e in [evidence] if e in _EVIDENCE]
    caveats += [f"{name} was not recorded; {value!r} was solved from the output." for name, value in scalars.items()]
    timed_out = any(search.timed_out for search in searches)
    caveats += [f"The search stopped at its budget of {clock.budget:g} s; a larger one may find more."] * timed_out
    shared = {"expected": writer.text(program), "evidence": evidence, "scalars": scalars, "timed_out": timed_out}
    if verdict == "unexplained":
        return _unexplained(case, outcomes, writer, caveats, shared)
    findings = writer.findings(outcomes)
    finding = findings[0] if findings else None
    causes = {cause.mechanism for cause in finding.causes if not cause.sound} if finding else set()
    if verdict == "defect" and finding and causes <= allowed:
        verdict, summary = "correct", f"allowed: {finding.summary}"
    elif verdict == "defect" and finding:
        summary = "; ".join(filter(None, [finding.summary, finding.gaps]))
    elif timed_out and not finding:
        verdict, summary = (
            "undecided",
            "within a sound kernel's error, but time ran out before smaller defects were sought",
        )
    else:
        summary = f"reproduced bit for bit: {finding.summary}" if finding else "within the error of a sound kernel"
    tried = {mechanism: None for search in searches for mechanism in search.tried}
    open_still = {cause.mechanism for other in findings for cause in other.causes}
    return Diagnosis(
        case, verdict, summary, finding=finding, alternatives=findings[1:], caveats=caveats,
        ruled_out=[m for m in tried if m not in open_still and FIXES[m]] if verdict == "defect" else [],
        next_steps=["Run `investigate` with a backend to separate the alternatives."] * (len(findings) > 1),
        **shared,  # type: ignore[arg-type]
    )  # fmt: skip


def _unexplained(
    case: Case, outcomes: dict[str, Outcome], writer: _Writer, caveats: list[str], shared: dict
) -> Diagnosis:
    seen, partial, tried = [], {}, {}
    for name, outcome in outcomes.items():
        prefix, search = f"{name}: " * (len(outcomes) > 1), outcome.search
        if outcome.strays:
            seen.append((f"{prefix}{outcome.strays:,} elements outside the view changed.", PREFILL))
        if outcome.verdict == "unexplained" and search:
            # A partial fit is shown only if it is too good to be chance.
            near = search.nearest
            clear = near.loss.sum() < 0.6 * search.root.loss.sum() and near.far_nearer(search.root)
            near = near if clear else search.root
            seen += [(prefix + clue, step) for clue, step in clues(near)]
            partial[name] = Answer(near.tree, near.edits, "partial", int((~near.bad).sum()), len(near.bad))
            tried |= search.tried
        elif outcome.answers:
            partial[name] = outcome.answers[0]
    best = writer.finding(partial) if any(answer.edits for answer in partial.values()) else None
    verdict: Verdict = "unexplained"
    summary = "no sound kernel gives this, and no short formula reproduces it"
    if shared["timed_out"]:
        summary = "no sound kernel gives this, and time ran out before a formula was found"
    if shared["scalars"]:
        verdict, summary = (
            "undecided",
            f"no value was found for {', '.join(shared['scalars'])}, which the dump did not record",
        )
        shared["scalars"], caveats = {}, [caveat for caveat in caveats if "was solved" not in caveat]
    elif shared["evidence"] != "formula" and all(map(_may_be_noise, outcomes.values())):
        verdict, summary = "undecided", "the differences are small, and without a formula they may be rounding noise"
    return Diagnosis(
        case, verdict, summary, partial=best, clues=[clue for clue, _ in seen], caveats=caveats,
        ruled_out=[mechanism for mechanism in tried if FIXES[mechanism]],
        next_steps=list(dict.fromkeys([*(step for _, step in seen if step), REPEAT])), **shared,
    )  # fmt: skip


def _may_be_noise(outcome: Outcome) -> bool:
    if outcome.verdict != "unexplained" or outcome.search is None or outcome.strays:
        return outcome.verdict == "correct"
    root = outcome.search.root
    got, wanted = (widen(values).astype(np.float64) for values in (root.sample.actual, root.predicted))
    allowance = 2.0**-7 * (abs(wanted) + np.nanmedian(abs(wanted))) if kind_of(root.predicted.dtype) == "float" else 1
    return bool((abs(got - wanted) <= allowance)[root.bad].all())


@dataclasses.dataclass
class _Writer:
    """Joins the outputs' answers into findings for the whole case."""

    case: Case
    program: Program
    evaluators: dict[str, Evaluator]
    scalars: dict[str, int | float]
    defective: bool

    def text(self, program: Program) -> str:
        solved = {variable(name): constant(value) for name, value in self.scalars.items()}
        return unbind(self.case, {name: substitute(tree, solved) for name, tree in program.items()})

    def findings(self, outcomes: dict[str, Outcome]) -> list[Finding]:
        answered = {name: outcome.answers for name, outcome in outcomes.items() if outcome.answers}
        if not self.defective and len(answered) < len(outcomes):
            return []
        ranks = range(min(max(map(len, answered.values())), MOST_ALTERNATIVES + 1) if self.defective else 1)
        return [self.finding({name: a[rank if rank < len(a) else 0] for name, a in answered.items()}) for rank in ranks]

    def finding(self, answers: dict[str, Answer]) -> Finding:
        sizes = {name: output.size for name, output in self.case.outputs.items()}
        answers = {
            n: answers.get(n) or Answer(tree, (), "close", sizes[n], sizes[n]) for n, tree in self.program.items()
        }
        causes: dict[str, Cause] = {}
        for name, answer in answers.items():
            # A rewrite is harmless only while it does no harm.
            blamed = self.defective and all(edit.sound for a in answers.values() for edit in a.edits)
            for edit in answer.edits:
                sound = edit.sound and not (blamed and (edit.mechanism != "evaluation order" or len(answer.edits) == 1))
                summary = self._general(edit.summary, name)
                causes.setdefault(
                    summary, Cause(edit.mechanism, summary, FIXES[edit.mechanism], self._detail(name, edit), sound)
                )
        gaps = [gaps_of(output) for output in self.case.outputs.values()]
        intact = (
            any(g.total for g in gaps) and all(g.changed == 0 for g in gaps if g.total) and "gaps" not in self.case.lost
        )
        return Finding(
            self.text({name: answer.tree for name, answer in answers.items()}),
            max((answer.fit for answer in answers.values()), key=_FITS.index),
            sum(answer.matched for answer in answers.values()),
            sum(answer.total for answer in answers.values()),
            tuple(causes.values()),
            "gaps intact" if intact else "",
        )

    def _general(self, summary: str, output: str) -> str:
        """A cause names the list, so that its members' causes merge; other outputs are told apart."""
        for group, members in self.case.lists.items():
            for member in reversed(members) if any(output in names for names in self.case.lists.values()) else ():
                summary = summary.replace(member, group)
        return f"{output}: {summary}" if len(self.case.grouped(self.case.outputs)) > 1 else summary

    def _detail(self, output: str, edit: Edit) -> str:
        if edit.scalar is None or self.evaluators[output].type(edit.scalar[1]).shape:
            return ""
        before, after = (widen(self.evaluators[output].full(node)).astype(object).item() for node in edit.scalar)
        return f"{edit.scalar[0].get('name')} = {before} acts as {after}"
