"""Source checks, and the leads that they give a diagnosis."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from workbench.present.document import Block, Code, Document, Facts, Section, Table, Text, counted
from workbench.source import Hit, Leads, SourceReport
from workbench.source.checks import CHECKS

_FEW_NOTES = 12  # more than this would bury the errors in a terminal


def describe(result: SourceReport | Leads) -> Document:
    if isinstance(result, SourceReport):
        return describe_report(result)
    headline = f"{counted(len(result.hits), 'hit')} in this operator, {len(result.siblings):,} in others"
    return Document(f"Source leads in {result.root}", "leads", headline, "neutral", list(_leads(result)))


def data(result: SourceReport | Leads) -> Any:
    if isinstance(result, SourceReport):
        return [dataclasses.asdict(hit) for hit in result]
    return result.as_json()


def describe_report(report: SourceReport, all_notes: bool = False) -> Document:
    errors, notes = report.errors, report.notes
    undecided = sum(not hit.decided for hit in notes)
    headline = f"{counted(len(report.operators), 'operator')} checked, {counted(len(notes), 'note')}"
    headline += f" ({undecided:,} where a check cannot tell)" * bool(undecided)
    blocks: list[Block] = [Section(title, _in_full(hits)) for title, hits in _by_check(errors, "error")]
    groups = _by_check(notes, "note")
    if all_notes or len(notes) <= _FEW_NOTES:
        blocks += [Section(title, _in_full(hits), folded=len(notes) > _FEW_NOTES) for title, hits in groups]
    else:
        rows = [(title.removeprefix("note: "), len(hits)) for title, hits in groups]
        blocks.append(Section("Notes", [Table(("check", "notes"), rows, "`--notes`, `--json` and reports list them.")]))
        blocks += [Section(title, [_table(hits)], detail=True, folded=True) for title, hits in groups]
    verdict = counted(len(errors), "error") if errors else "no errors"
    return Document(f"Source checks of {report.root}", verdict, headline, "bad" if errors else "good", blocks)


def describe_leads(leads: Leads) -> list[Block]:
    """To follow the blocks of a diagnosis or an investigation."""
    return [Section("Leads in the source", list(_leads(leads)))]


def _leads(leads: Leads) -> Iterator[Block]:
    if leads.operator is None:
        yield Text(f"The case's `op` names no operator in {leads.root}, so no hit can be tied to it.")
    elif not leads.mechanisms:
        yield Text(f"The diagnosis names no defect to look for in {leads.operator}.")
    elif not leads.hits:
        yield Text(f"No check finds a cause for this in {leads.operator}. That does not clear its source.")
    if leads.hits or leads.others or leads.siblings:
        yield Text(f"Leads, not proof: {leads.root} may not be what was built, and none of its code was run.")
    yield from _in_full(leads.hits)
    yield Section(f"Other errors in {leads.operator}", _in_full(leads.others))
    rows = [(hit.operator, Code(hit.place)) for hit in leads.siblings]
    title = "Siblings with the same pattern" if leads.operator else "Operators with a pattern that could do this"
    yield Section(title, [Table(("operator", "where"), rows)] if rows else [])


def _by_check(hits: list[Hit], severity: str) -> list[tuple[str, list[Hit]]]:
    return [
        (f"{severity + ':' if decided else 'cannot tell whether'} {check.title} [{check.name}]", found)
        for decided in (True, False)
        for check in CHECKS
        if (found := [hit for hit in hits if hit.check == check.name and hit.decided == decided])
    ]


def _in_full(hits: list[Hit]) -> list[Block]:
    return [Section(hit.operator, [_facts(hit)]) for hit in hits]


def _facts(hit: Hit) -> Facts:
    return Facts([("where", Code(hit.place)), ("code", Code(hit.code)), ("found", hit.message), ("remedy", hit.remedy)])


def _table(hits: list[Hit]) -> Table:
    rows = [(hit.operator, Code(hit.place), hit.message, hit.remedy) for hit in hits]
    return Table(("operator", "where", "found", "remedy"), rows)
