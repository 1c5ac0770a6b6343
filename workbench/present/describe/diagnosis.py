"""A diagnosis: the conclusion, then the evidence, then how to get it again."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from workbench.case import Case, Scalar
from workbench.case.folder import MANIFEST
from workbench.compare.standards import judge
from workbench.errors import InputError
from workbench.present.describe import case as shown_case
from workbench.present.describe.comparison import standard
from workbench.present.describe.evidence import actual_against_expected
from workbench.present.describe.provenance import EMULATED, hashes, provenance, title_of
from workbench.present.document import Block, Cell, Code, Document, Facts, Items, Marked, Section, Status, Table, Text
from workbench.readers import load
from workbench.solve.diagnosis import Diagnosis, Finding

STATUS: dict[str, Status] = {"correct": "good", "defect": "bad", "unexplained": "bad", "undecided": "undecided"}
_JUDGED_BY = {
    "reference function": "your reference function; there is no formula",
    "golden": "the golden alone; there is no formula, so the golden itself is not checked",
}
_SHORT_LIST = 3  # alternatives in the terminal


def describe(diagnosis: Diagnosis, *, command: Sequence[str] = (), leads: Sequence[Block] = ()) -> Document:
    """`command` is the command line that gave the diagnosis. `leads` go ahead of the evidence."""
    case, open_ended = diagnosis.case, diagnosis.verdict in ("unexplained", "undecided")
    blocks: list[Block] = [
        conclusion(diagnosis),
        Section("Usual fix", [Text(fix) for fix in _fixes(diagnosis)]),
        Section("The golden, as a second suspect", _golden(diagnosis)),
        Section("Clues", [Items(diagnosis.clues)]),
        Section("What to run next", [] if diagnosis.finding else [Items(diagnosis.next_steps, numbered=True)]),
        Section("Caveats", [Items(diagnosis.caveats)]),
        *leads,
        Section("The call", lambda: _call(diagnosis), detail=True, folded=True, part="expected"),
        Section("Actual against expected", lambda: _evidence(diagnosis), detail=True, folded=not open_ended),
        Section("Also consistent with this dump", _alternatives(diagnosis), detail=True, folded=True),
        Section("Ruled out", _ruled_out(diagnosis), detail=diagnosis.verdict != "unexplained", folded=True),
        Section("To reproduce", lambda: _steps(diagnosis, command), detail=True, folded=True, part="steps"),
        provenance(case, {"time to diagnose": f"{diagnosis.seconds:.2f} s"}),
    ]
    blames_golden = diagnosis.verdict == "correct" and golden_is_wrong(diagnosis)
    kernel = diagnosis.summary if diagnosis.summary.startswith("allowed") else "the kernel is sound"
    headline = f"{kernel}, but the test's golden is wrong" if blames_golden else diagnosis.summary
    return Document(title_of(case), diagnosis.verdict, headline, STATUS[diagnosis.verdict], blocks)


def golden_is_wrong(diagnosis: Diagnosis) -> bool:
    return diagnosis.golden is not None and STATUS[diagnosis.golden.verdict] == "bad"


def data(diagnosis: Diagnosis) -> dict[str, Any]:
    return {
        **_verdict_data(diagnosis),
        "standard": (judgement := judge(_solved(diagnosis))) and dataclasses.asdict(judgement),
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
    finding, golden, others = diagnosis.finding, diagnosis.golden, diagnosis.alternatives
    solved = ", ".join(f"{name} = {value!r}" for name, value in diagnosis.scalars.items())
    rows: list[tuple[str, Cell]] = [
        ("expected", Code(diagnosis.expected) if diagnosis.expected else None),
        *_computed(diagnosis),
        ("solved", solved and f"{solved}; the dump did not record {'them' if len(diagnosis.scalars) > 1 else 'it'}"),
        ("judged by", _JUDGED_BY.get(diagnosis.evidence)),
        *_listed("or else", [Code(other.formula) for other in others[:_SHORT_LIST]]),
        ("", f"and {len(others) - _SHORT_LIST} more that this dump cannot rule out" * (len(others) > _SHORT_LIST)),
        *_listed("next", diagnosis.next_steps if finding else []),
        ("golden", Marked(f"{golden.verdict}: {golden.summary}", STATUS[golden.verdict]) if golden else None),
        ("standard", standard(_solved(diagnosis))),
        ("data", EMULATED * diagnosis.case.emulated),
    ]
    return Facts(rows)


def proof(finding: Finding) -> str:
    count = f"{finding.matched:,} of {finding.total:,} element{'s' * (finding.total != 1)}"
    rest = f"the other {finding.total - finding.matched:,}"
    claims = {
        "exact": f"reproduces {count} bit for bit",
        "close": f"reproduces {count} within the noise of order and library functions, not bit for bit",
        "region": f"reproduces {count}, and gives the rule for where {rest} hold garbage",
        "partial": f"reproduces only {count}, so it is a lead and not a finding",
    }
    return "; ".join(filter(None, (claims[finding.fit], finding.gaps)))


def _listed(label: str, values: Sequence[Cell]) -> list[tuple[str, Cell]]:
    return [("" if number else label, value) for number, value in enumerate(values)]


def _computed(diagnosis: Diagnosis) -> list[tuple[str, Cell]]:
    if (finding := diagnosis.finding or diagnosis.partial) is None:
        return []
    details = "; ".join(dict.fromkeys(cause.detail for cause in finding.causes if cause.detail))
    if diagnosis.finding is None:
        return [("nearest", Code(finding.formula, details)), ("", proof(finding))]
    return [("computed", Code(finding.formula, details)), ("proof", proof(finding))]


def _fixes(diagnosis: Diagnosis) -> list[str]:
    causes = diagnosis.finding.causes if diagnosis.finding and diagnosis.verdict == "defect" else ()
    return list(dict.fromkeys(cause.fix for cause in causes if not cause.sound))


def _golden(diagnosis: Diagnosis) -> list[Block]:
    if (golden := diagnosis.golden) is None or not golden_is_wrong(diagnosis):
        return []
    text = "The test's own expected values do not follow the formula, so the test can fail a sound kernel."
    if golden.finding and diagnosis.finding and golden.finding.formula == diagnosis.finding.formula:
        text = "The golden computes the same as the kernel. Check that the expected formula is the real contract."
    return [Text(text), Facts(_computed(golden)), Items(golden.clues)]


def _solved(diagnosis: Diagnosis) -> Case:
    """The case, with the scalars that the diagnosis solved for."""
    case, solved = diagnosis.case, {name: Scalar.of(value) for name, value in diagnosis.scalars.items()}
    return case.replace(inputs=case.inputs | solved) if solved else case


def _call(diagnosis: Diagnosis) -> Iterator[Block]:
    yield Code(diagnosis.expected or "")
    yield shown_case.arguments(diagnosis.case)


def _evidence(diagnosis: Diagnosis) -> Iterator[Block]:
    return actual_against_expected(diagnosis, _solved(diagnosis))


def _alternatives(diagnosis: Diagnosis) -> list[Block]:
    rows = [(Code(other.formula), other.summary, other.fit) for other in diagnosis.alternatives]
    caption = "Likeliest first. `workbench investigate` runs inputs on which these disagree, to tell them apart."
    return [Table(("formula", "meaning", "fit"), rows, caption)]


def _ruled_out(diagnosis: Diagnosis) -> list[Block]:
    if not diagnosis.ruled_out:
        return []
    return [Text(f"Tried, and not found to reproduce the output: {'; '.join(diagnosis.ruled_out)}.")]


def _steps(diagnosis: Diagnosis, command: Sequence[str]) -> Iterator[Block]:
    if not command:
        if (where := _loading_words(diagnosis.case)) is None:
            yield Text('The case was made or changed in memory. Save it with `wb.save(case, "case")`, then run:')
        causes = diagnosis.finding.causes if diagnosis.finding and diagnosis.verdict == "correct" else ()
        command = ["workbench", "diagnose", *(where or ["case"])]
        command += [f"--allow={cause.mechanism}" for cause in causes if not cause.sound]
        command += ["--reference=FILE.py:FUNCTION"] * (diagnosis.evidence == "reference function")
    yield Code(shlex.join(command))
    if diagnosis.finding:
        yield Text("The formula is the whole finding. To check it against the dump yourself, in Python:", quiet=True)
        yield Code(f"wb.emulate(case, {diagnosis.finding.formula!r})")


def _loading_words(case: Case) -> list[str] | None:
    """The arguments that load this very case, or None: it may have been changed or run again since it was loaded."""
    if case.path is None:
        return None
    path = str(case.path)
    alone = Path(path).name == MANIFEST or Path(path, MANIFEST).is_file()
    try:
        again = load(path, None if alone else case.name)
    except InputError:
        return None
    if shown_case.arguments(again) != shown_case.arguments(case) or [*hashes(again)] != [*hashes(case)]:
        return None
    words = [f"./{path}" if path.startswith("-") else path, *[f"--case={case.name}"] * (not alone)]
    changed = [key for key in ("formula", "op") if getattr(case, key) not in (None, getattr(again, key))]
    return words + [f"--{key}={getattr(case, key)}" for key in changed]
