"""Draw a case's verdict from what became of each of its outputs."""

from __future__ import annotations

from dataclasses import replace

from workbench.case import Case
from workbench.check.cases import reproduces
from workbench.check.permitted import Permitted
from workbench.edits.mechanisms import same_kind
from workbench.formula.evaluation.leaves import attempt_for, trace_of
from workbench.formula.noise.model import Practice
from workbench.formula.program import formula_of
from workbench.formula.tree import UNJUDGED
from workbench.messages import later, listed, tr
from workbench.solve.budget import BACKSTOP, Budget
from workbench.solve.candidate import Candidate
from workbench.solve.clues import PREFILL, REPEAT, Clue, clues, too_little_evidence
from workbench.solve.diagnosis import Diagnosis, Evidence, Finding
from workbench.solve.findings import FindingBuilder
from workbench.solve.locate import located
from workbench.solve.output import Answer
from workbench.solve.score import is_supported
from workbench.solve.search import Search

_CAVEATS = {
    "strides": later("The dump lost the strides, so it cannot show a view that was ignored or a write outside one."),
    "scalars": later("The dump did not record its scalars, so only a golden can show that one was narrowed."),
    "attributes": later(
        "The dump did not record the operator's attributes, so a wrong one cannot be told from the default."
    ),
    "before": later(
        "The dump lacks the output's earlier contents, so unwritten elements cannot be told from wrong ones."
    ),
    "gaps": later("The dump kept only the view's elements, so it cannot show a read from, or a write to, the gaps."),
    "golden": later(
        "The operator is unknown and the golden is taken to be right; only changes to the result were searched."
    ),
}
_PRACTICES = {
    Practice.LONG_CHAINS: later("long sums that add one term after another"),
    Practice.FAST_EXP: later("exp(x) computed as exp2(x * log2(e))"),
    Practice.ABSOLUTE_ACTIVATIONS: later("a function with a fixed absolute error near zero"),
    Practice.FOLDED_NORMALISATION: later("a normalisation folded into x * scale + shift"),
    Practice.NARROW_OPERANDS: later("the operands of a matrix product rounded to the 16-bit type of the inputs"),
    Practice.TRUNCATING_PRODUCTS: later("a matrix accumulator that truncates"),
    Practice.REFERENCE_STEPS: later("steps that are rounded to 16 bits, as they are in the reference"),
    Practice.SUMMED_LOGARITHMS: later("decays multiplied as the exp of a sum of their logarithms"),
    Practice.ROUNDED_GOLDEN: later("the rounding of the expected values themselves"),
}


def evidence_of(case: Case) -> Evidence:
    if formula_of(case):
        return "formula"
    if (trace := trace_of(case)) is not None:
        return "partial trace" if trace.steps else "trace"
    return "golden" if case.reference is None else "reference function"


def _limits_of(case: Case, evidence: Evidence) -> list[str]:
    """What the level of evidence leaves unsearched."""
    if evidence == "reference function":
        template = later("The reference could not be traced, so its inner steps were not searched: {reason}.")
        return [tr(template, reason=attempt_for(case).reason)]
    if evidence == "partial trace" and (trace := trace_of(case)):
        template = later("These steps of the reference have no formula, so their insides were not searched: {names}.")
        return [tr(template, names=listed(sorted(trace.steps)))]
    return [tr(_CAVEATS[evidence])] if evidence in _CAVEATS else []


def draft_of(case: Case, builder: FindingBuilder, option: Permitted, budget: Budget) -> Diagnosis:
    """What holds whatever the verdict is."""
    outputs, evidence = builder.solved_outputs.values(), evidence_of(case)
    stopped = any(solved.search.stopped for solved in outputs if solved.search)
    caveats: list[str] = [tr(_CAVEATS[limit]) if limit in _CAVEATS else limit for limit in case.lost]
    caveats += _limits_of(case, evidence)
    if stopped and budget.stopped_by_clock:
        template = later("The search timed out after {seconds:g} s. A less busy machine may find more.")
        caveats.append(tr(template, seconds=BACKSTOP * budget.seconds))
    elif stopped:
        template = later("The search used its budget of {seconds:g} s of work; a larger one may find more.")
        caveats.append(tr(template, seconds=budget.seconds))
    if left := [name for name, tree in builder.program.items() if tree is UNJUDGED]:
        caveats.append(tr("These outputs were not judged: {names}.", names=listed(left)))
    if unknown := sum(solved.unknown for name, solved in builder.solved_outputs.items() if name not in left):
        caveats.append(
            tr(
                "{count:,} elements were not judged, because the formula has no definite value there "
                "(for example, it divides by zero).",
                count=unknown,
            )
        )
    practices: list[str] = [option.remark] if option.remark else []
    if evidence not in ("reference function", "golden"):  # what is inside a reference or a golden is not known
        needed = dict.fromkeys(practice for solved in outputs for practice in solved.practices)
        practices += [tr(_PRACTICES[practice]) for practice in needed]
    return Diagnosis(
        case,
        "undecided",
        "",
        builder.text(builder.program),
        evidence,
        scalars=builder.scalars,
        caveats=caveats,
        practices=practices,
        timed_out=stopped,
    )


def judged(draft: Diagnosis, builder: FindingBuilder, allowed: set[str]) -> Diagnosis:
    if any(solved.verdict == "unexplained" for solved in builder.solved_outputs.values()):
        return _unexplained(draft, builder)
    findings = builder.findings()
    if not builder.defective:
        return _correct(draft, findings[0] if findings else None)
    finding, *alternatives = findings
    for accepted in findings:
        mechanisms = {cause.mechanism for cause in accepted.causes if not cause.sound}
        # So far an alternative has been checked only on the survey.
        if mechanisms <= allowed and (accepted is finding or reproduces(builder.case, accepted.formula)):
            summary = tr("allowed: {causes}", causes=accepted.summary)
            return replace(draft, verdict="correct", summary=summary, finding=accepted)
    return replace(
        draft,
        verdict="defect",
        summary=listed(filter(None, [finding.summary, finding.gaps]), later("; ")),
        finding=finding,
        alternatives=alternatives,
        ruled_out=_ruled_out(builder, findings),
        next_steps=[tr("Run `investigate` with a backend to find which of these formulas is the real one.")]
        if alternatives
        else [],
    )


def _correct(draft: Diagnosis, finding: Finding | None) -> Diagnosis:
    summary = tr("reproduced bit for bit: {how}", how=finding.summary) if finding else tr("within rounding error")
    if draft.practices:
        practices = listed(draft.practices, later("; "))
        summary = tr("{summary}, with this normal behaviour: {practices}", summary=summary, practices=practices)
    return replace(draft, verdict="correct", summary=summary, finding=finding)


def _ruled_out(builder: FindingBuilder, findings: list[Finding]) -> list[str]:
    """What was searched to the end for every wrong output, less the kinds of the findings."""
    searches = [solved.search for solved in builder.solved_outputs.values() if solved.verdict != "correct"]
    lists = [search.ruled_out() if search else [] for search in searches]
    named = same_kind({cause.mechanism for finding in findings for cause in finding.causes}) | {"evaluation order"}
    found = [mechanism for mechanism in lists[0] if all(mechanism in other for other in lists)]
    if any(finding.gaps for finding in findings):
        found.append("overrun")
    return [mechanism for mechanism in found if mechanism not in named]


def _nearest(search: Search) -> Candidate:
    """A partial fit is shown only if it is too good to be chance."""
    near, root = search.nearest, search.root
    if near.bad.sum() > root.bad.sum() / 10 and located(root):  # a step that accounts for all of it says more
        return root
    return near if near.loss.sum() < 0.6 * root.loss.sum() and is_supported(near, root) else root


def _unexplained(draft: Diagnosis, builder: FindingBuilder) -> Diagnosis:
    seen: list[Clue] = []
    partial = {}
    is_reproduced = False
    for name, solved in builder.solved_outputs.items():
        own = []
        if solved.strays:
            own.append(Clue(tr("{count:,} elements outside the view changed.", count=solved.strays), PREFILL))
        if solved.verdict == "unexplained" and solved.search:
            near = _nearest(solved.search)
            unproven = list(too_little_evidence(solved.search))
            is_reproduced |= bool(unproven)
            own += [*clues(near), *unproven]
            partial[name] = Answer(near.tree, near.edits, "partial", int((~near.bad).sum()), len(near.bad))
        elif solved.answers:
            partial[name] = solved.answers[0]
        if len(builder.solved_outputs) > 1:
            own = [Clue(tr("{output}: {text}", output=name, text=text), experiment) for text, experiment in own]
        seen += own
    lead = builder.finding(partial) if any(answer.edits for answer in partial.values()) else None
    summary = tr("the error is too large to be rounding error, and no short formula reproduces it")
    if is_reproduced:
        summary = tr("the error is too large to be rounding error, but too few values are wrong to prove a cause")
    elif draft.timed_out:
        summary = tr("the error is too large to be rounding error, and the search reached its budget first")
    experiments = dict.fromkeys([clue.experiment for clue in seen if clue.experiment] or [REPEAT])
    return replace(
        draft,
        verdict="unexplained",
        summary=summary,
        partial=lead,
        practices=[],
        clues=[clue.observation for clue in seen],
        ruled_out=_ruled_out(builder, [lead] if lead else []),
        next_steps=[tr(experiment) for experiment in experiments],
    )
