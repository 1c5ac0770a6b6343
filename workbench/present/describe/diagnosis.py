"""A diagnosis: the conclusion, then the evidence, then how to get it again."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from workbench.compare.standards import judge
from workbench.messages import clauses, labelled, later, listed, tr, tr_count
from workbench.present.describe import case as shown_case
from workbench.present.describe.comparison import standard
from workbench.present.describe.evidence import actual_against_expected
from workbench.present.describe.provenance import provenance, title_of
from workbench.present.describe.steps import command_section, diagnosis_command, on_its_own
from workbench.present.document import Block, Cell, Code, Document, Facts, Grid, Items, Marked, Section, Text
from workbench.present.phrases import data_row, part_of_elements, status_of, term
from workbench.solve.diagnosis import Diagnosis, Finding

_JUDGED_BY = {
    "trace": later("your reference function, traced step by step"),
    "partial trace": later("your reference function, traced except for some steps"),
    "reference function": later("your reference function; there is no formula"),
    "golden": later("the golden alone; there is no formula, so the golden itself is not checked"),
}
_CLAIMS = {
    "exact": later("reproduces {elements} bit for bit"),
    "close": later("reproduces {elements} within rounding error, not bit for bit"),
    "region": later("reproduces {elements}, and says where the other {rest:,} are, which hold unrelated values"),
    "partial": later("reproduces only {elements}, so it is only a hint"),
}
_LONGEST_FORMULA = 480  # characters in the conclusion; a longer one is under "Actual against expected"
_SHORT_LIST = 3  # alternatives in the terminal


def describe(diagnosis: Diagnosis) -> Document:
    case = diagnosis.case
    settled = diagnosis.verdict in ("correct", "defect")
    blocks: list[Block] = [
        conclusion(diagnosis),
        golden_section(diagnosis),
        Section(tr("Clues"), [Items(diagnosis.clues)]),
        Section(tr("What to run next"), [] if diagnosis.finding else [Items(diagnosis.next_steps, numbered=True)]),
        Section(tr("Caveats"), [Items(diagnosis.caveats)]),
        expected_section(diagnosis, folded=settled),
        Section(tr("Also consistent with this dump"), _alternatives(diagnosis), detail=True, folded=True),
        Section(tr("Ruled out"), _ruled_out(diagnosis), detail=diagnosis.verdict != "unexplained", folded=True),
        Section(tr("The call"), lambda: _call(diagnosis), detail=True, folded=True, part="steps"),
        command_section(lambda: diagnosis_command(case, _allowed(diagnosis))),
        provenance(case),
    ]
    return Document(title_of(case), term(diagnosis.verdict), _headline(diagnosis), status_of(diagnosis.verdict), blocks)


def _headline(diagnosis: Diagnosis) -> str:
    if diagnosis.verdict != "correct" or not golden_is_wrong(diagnosis):
        return diagnosis.summary
    if _allowed(diagnosis):
        return tr("{summary}, but the test's golden is wrong", summary=diagnosis.summary)
    return tr("the kernel is correct, but the test's golden is wrong")


def _allowed(diagnosis: Diagnosis) -> list[str]:
    """The mechanisms that would be defects, had the user not allowed them."""
    if diagnosis.verdict != "correct" or diagnosis.finding is None:
        return []
    return [cause.mechanism for cause in diagnosis.finding.causes if not cause.sound]


def golden_is_wrong(diagnosis: Diagnosis) -> bool:
    return diagnosis.golden is not None and status_of(diagnosis.golden.verdict) == "bad"


def data(diagnosis: Diagnosis) -> dict[str, Any]:
    return {
        **_verdict_data(diagnosis),
        "standard": (judgement := judge(diagnosis.solved_case)) and dataclasses.asdict(judgement),
        "case": shown_case.data(diagnosis.case),
    }


def _verdict_data(diagnosis: Diagnosis) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        match value:
            case Finding():
                return dataclasses.asdict(value) | {"summary": value.summary}
            case Diagnosis():
                return _verdict_data(value)
            case list():
                return [plain(member) for member in value]
        return value

    names = [field.name for field in dataclasses.fields(diagnosis) if field.name != "case"]
    return {name: plain(getattr(diagnosis, name)) for name in names}


def conclusion(diagnosis: Diagnosis) -> Facts:
    golden = diagnosis.golden
    others = [_in_short(other) for other in diagnosis.alternatives]
    left_out = len(others[_SHORT_LIST:])
    # The summary of a plainly correct output already names its practices.
    in_headline = diagnosis.verdict == "correct" and not _allowed(diagnosis) and not golden_is_wrong(diagnosis)
    rows: list[tuple[str, Cell]] = [
        *formulas(diagnosis),
        *_rows(tr("accepted"), [] if in_headline else diagnosis.practices),
        (tr("solved"), _solved_scalars(diagnosis)),
        (tr("judged by"), tr(_JUDGED_BY[diagnosis.evidence]) if diagnosis.evidence in _JUDGED_BY else None),
        *_rows(tr("also fits"), others[:_SHORT_LIST]),
        ("", tr("and {count} more that this dump cannot rule out", count=left_out) if left_out else None),
        *_rows(tr("next"), diagnosis.next_steps if diagnosis.finding else []),
        (tr("golden"), Marked(verdict_line(golden), status_of(golden.verdict)) if golden else None),
        (tr("standard"), standard(diagnosis.solved_case)),
        data_row(diagnosis.case.emulated),
    ]
    return Facts(rows)


def verdict_line(diagnosis: Diagnosis) -> str:
    return labelled(term(diagnosis.verdict), diagnosis.summary)


def _solved_scalars(diagnosis: Diagnosis) -> str | None:
    values = [f"{name} = {value!r}" for name, value in diagnosis.scalars.items()]
    if not values:
        return None
    return tr_count(
        "{values}; the dump did not record it",
        "{values}; the dump did not record them",
        len(values),
        values=listed(values),
    )


def claim(fit: str, matched: int, total: int) -> str:
    """How much of an output a formula reproduces."""
    return tr(_CLAIMS[fit], elements=part_of_elements(matched, total), rest=total - matched)


def _rows(label: str, values: Sequence[Cell]) -> list[tuple[str, Cell]]:
    return [("" if number else label, value) for number, value in enumerate(values)]


def _if_short(formula: str | None, note: str = "") -> Code | None:
    return Code(formula, note) if formula and len(formula) <= _LONGEST_FORMULA else None


def _in_short(finding: Finding) -> Cell:
    return finding.summary if finding.changes else _if_short(finding.formula) or finding.summary


def _as_difference(finding: Finding, label: str) -> Iterator[tuple[str, Cell]]:
    """The statements that differ, under the reference's own line. A formula of one statement is shown whole."""
    details: str = clauses(*dict.fromkeys(cause.detail for cause in finding.causes))
    if not finding.changes:
        yield label, _if_short(finding.formula, details)
    for change in finding.changes:
        if change.source:
            yield tr("line"), Code(change.source.strip(), _place(change.file, change.line))
        yield tr("expected"), None if change.before == change.source.strip() else Code(change.before)
        yield label, Code(change.after, details) if change.after else tr("this step is left out")
        details = ""
    named = {(change.file, change.line) for change in finding.changes}
    others = [_place(file, line) for file, line in finding.lines if (file, line) not in named]
    yield tr("see also"), listed(others) if others else None


def _place(file: str, line: int) -> str:
    """A notebook's cell is a temporary file, whose name says nothing."""
    return tr("line {line} of its cell", line=line) if "ipykernel_" in file else f"{Path(file).name}:{line}"


def formulas(diagnosis: Diagnosis) -> list[tuple[str, Cell]]:
    """What was expected, what was computed, and how well that fits."""
    shown = diagnosis.finding or diagnosis.partial
    return [(tr("expected"), None if shown and shown.changes else _if_short(diagnosis.expected)), *_computed(diagnosis)]


def _computed(diagnosis: Diagnosis) -> list[tuple[str, Cell]]:
    if (finding := diagnosis.finding or diagnosis.partial) is None:
        return []
    reproduced = clauses(claim(finding.fit, finding.matched, finding.total), finding.gaps)
    if diagnosis.finding is not None:
        return [*_as_difference(finding, tr("computed")), (tr("proof"), reproduced)]
    if finding.fit == "partial":
        return [*_as_difference(finding, tr("nearest")), ("", reproduced)]
    doubt = tr("it is only a hint, because this dump cannot prove that it is a defect")
    return [*_as_difference(finding, tr("hint")), ("", finding.summary), ("", clauses(reproduced, doubt))]


def golden_section(diagnosis: Diagnosis) -> Section:
    return Section(tr("The test's golden is wrong"), _golden(diagnosis))


def _golden(diagnosis: Diagnosis) -> list[Block]:
    if (golden := diagnosis.golden) is None or not golden_is_wrong(diagnosis):
        return []
    text = tr("The test's own expected values do not follow the formula, so the test can fail a correct kernel.")
    if golden.finding and diagnosis.finding and golden.finding.formula == diagnosis.finding.formula:
        text = tr("The golden computes the same as the kernel. Check that the expected formula is right.")
    return [Text(text), Facts(_computed(golden)), Items(golden.clues)]


def _call(diagnosis: Diagnosis) -> Iterator[Block]:
    yield from shown_case.call(diagnosis.case)
    if status_of(diagnosis.verdict) == "bad":
        yield from on_its_own(diagnosis.solved_case, diagnosis, diagnosis.summary)


def expected_section(diagnosis: Diagnosis, *, folded: bool = True) -> Section:
    def blocks() -> Iterator[Block]:
        yield Code((diagnosis.expected or "").replace("; ", "\n"))
        yield from actual_against_expected(diagnosis, diagnosis.solved_case)

    return Section(tr("Actual against expected"), blocks, detail=True, folded=folded, part="expected")


def _alternatives(diagnosis: Diagnosis) -> list[Block]:
    rows = [
        (Code(listed([c.after for c in other.changes], later("; ")) or other.formula), other.summary, term(other.fit))
        for other in diagnosis.alternatives
    ]
    caption = tr("Likeliest first. `workbench investigate` runs inputs on which these disagree, to tell them apart.")
    return [Grid((tr("formula"), tr("meaning"), tr("fit")), rows, caption)]


def _ruled_out(diagnosis: Diagnosis) -> list[Block]:
    if not diagnosis.ruled_out:
        return []
    names = clauses(*map(term, diagnosis.ruled_out))
    return [Text(tr("These were searched fully, and none gives this output: {mechanisms}.", mechanisms=names))]
