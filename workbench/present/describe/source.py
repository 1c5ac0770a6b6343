"""Source checks, and the leads that they give a diagnosis."""

from __future__ import annotations

import dataclasses
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from workbench.errors import InputError
from workbench.messages import labelled, listed, tr, tr_count
from workbench.present.describe.steps import command_section
from workbench.present.document import Block, Code, Document, Facts, Grid, Section, Text
from workbench.present.phrases import term
from workbench.solve.diagnosis import Diagnosis
from workbench.source import Hit, Leads, SourceReport
from workbench.source import leads as find_leads
from workbench.source.checks import CHECKS
from workbench.source.files import read

_FEW_NOTES = 12  # more than this would bury the errors in a terminal
_CONTEXT = 3  # lines on each side of a lead


def describe(result: SourceReport | Leads) -> Document:
    if isinstance(result, SourceReport):
        return describe_report(result)
    headline = tr_count(
        "{count:,} place in this operator, {others:,} in others",
        "{count:,} places in this operator, {others:,} in others",
        len(result.hits),
        others=len(result.siblings),
    )
    title = tr("Possible causes in {root}", root=result.root)
    return Document(title, tr("hints"), headline, "neutral", list(_leads(result)))


def data(result: SourceReport | Leads) -> Any:
    if isinstance(result, SourceReport):
        return [dataclasses.asdict(hit) for hit in result]
    return result.as_json()


def describe_report(report: SourceReport, all_notes: bool = False) -> Document:
    errors, notes = report.errors, report.notes
    checked = tr_count("{count:,} operator checked", "{count:,} operators checked", len(report.operators))
    noted = tr_count("{count:,} note", "{count:,} notes", len(notes))
    if undecided := sum(not hit.decided for hit in notes):
        noted = tr("{notes} ({count:,} where a check cannot tell)", notes=noted, count=undecided)
    blocks: list[Block] = [Section(_title(hits), _in_full(hits)) for hits in _by_check(errors)]
    groups = _by_check(notes)
    if all_notes or len(notes) <= _FEW_NOTES:
        blocks += [Section(_title(hits), _in_full(hits), folded=len(notes) > _FEW_NOTES) for hits in groups]
    else:
        rows = [(_subject(hits[0]), len(hits)) for hits in groups]
        table = Grid((tr("check"), tr("notes")), rows, tr("`--notes`, `--json` and reports list them."))
        blocks.append(Section(tr("Notes"), [table]))
        blocks += [Section(_title(hits), [_table(hits)], detail=True, folded=True) for hits in groups]
    blocks += [command_section(["workbench", "check-source", report.root]), _commit(report.root)]
    verdict = tr_count("{count:,} error", "{count:,} errors", len(errors)) if errors else tr("no errors")
    title = tr("Source checks of {root}", root=report.root)
    return Document(title, verdict, listed([checked, noted]), "bad" if errors else "good", blocks)


def leads_for(result: Any, tree: str | Path) -> Leads:
    if not isinstance(diagnosis := getattr(result, "diagnosis", result), Diagnosis):
        raise InputError(tr("only a diagnosis can be traced to the source; leave out `source`"))
    return find_leads(diagnosis, tree)


def with_leads(document: Document, leads: Leads) -> Document:
    """The leads go ahead of the evidence of a diagnosis or an investigation."""
    blocks = list(document.blocks)
    place = next(number for number, block in enumerate(blocks) if isinstance(block, Section) and block.detail)
    blocks[place:place] = Section(tr("Possible causes in the source"), list(_leads(leads))), _commit(leads.root)
    return dataclasses.replace(document, blocks=blocks)


def _commit(root: str) -> Section:
    def blocks() -> Iterator[Block]:
        if shutil.which("git"):
            words = ["git", "-C", root, "rev-parse", "--verify", "--quiet", "HEAD"]
            commit = subprocess.run(words, capture_output=True, text=True).stdout.strip()
            yield Facts([(tr("commit of the source tree"), commit and Code(commit))])

    return Section(tr("The source tree"), blocks, detail=True, folded=True, part="environment")


def _in_context(root: str, hit: Hit) -> Code:
    lines = enumerate(read(Path(root, hit.file)).split("\n"), 1)
    near = [(number, text[:200].rstrip()) for number, text in lines if abs(number - hit.line) <= _CONTEXT]
    shown = (f"{'>' if number == hit.line else ' '} {number:4}  {text}" for number, text in near)
    return Code("\n".join(shown), language="cpp")


def _leads(leads: Leads) -> Iterator[Block]:
    root, name = leads.root, leads.operator
    if name is None:
        yield Text(tr("The case's `op` names no operator in {root}, so its own source was not checked.", root=root))
    elif not leads.mechanisms:
        yield Text(tr("The diagnosis names no defect to look for in {name}.", name=name))
    elif not leads.hits:
        yield Text(tr("No check finds a cause for this in {name}. Its source may still be at fault.", name=name))
    if leads.hits or leads.others or leads.siblings:
        yield Text(tr("Hints, not proof: {root} may not be what was built, and none of its code was run.", root=root))
    for hit in leads.hits:
        yield Section(hit.operator, [_facts(hit), _in_context(root, hit)])
    yield Section(tr("Other errors in {name}", name=name), _in_full(leads.others))
    rows = [(hit.operator, Code(hit.place)) for hit in leads.siblings]
    title = tr("Other operators with the same pattern") if name else tr("Operators with a pattern that could do this")
    yield Section(title, [Grid((tr("operator"), tr("where")), rows)])


def _by_check(hits: list[Hit]) -> list[list[Hit]]:
    return [
        found
        for decided in (True, False)
        for check in CHECKS
        if (found := [hit for hit in hits if hit.check == check.name and hit.decided == decided])
    ]


def _subject(hit: Hit) -> str:
    fault = next(term(check.title) for check in CHECKS if check.name == hit.check)
    return f"{fault if hit.decided else tr('cannot tell whether {fault}', fault=fault)} [{hit.check}]"


def _title(hits: list[Hit]) -> str:
    first = hits[0]
    if not first.decided:
        return _subject(first)
    return labelled(tr("error") if first.severity == "error" else tr("note"), _subject(first))


def _in_full(hits: list[Hit]) -> list[Block]:
    return [Section(hit.operator, [_facts(hit, Code(hit.code))]) for hit in hits]


def _facts(hit: Hit, code: Code | None = None) -> Facts:
    labels = tr("where"), tr("code"), tr("found"), tr("remedy")
    return Facts(list(zip(labels, (Code(hit.place), code, hit.message, hit.remedy))))


def _table(hits: list[Hit]) -> Grid:
    rows = [(hit.operator, Code(hit.place), hit.message, hit.remedy) for hit in hits]
    return Grid((tr("operator"), tr("where"), tr("found"), tr("remedy")), rows)
