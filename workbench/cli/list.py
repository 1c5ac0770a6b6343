"""`workbench list`: the cases in a file or folder."""

from __future__ import annotations

import argparse

from workbench.cli.inputs import add_case_arguments, entries_from, required_path
from workbench.cli.output import add_output_arguments, deliver
from workbench.errors import InputError
from workbench.formula import catalogue
from workbench.formula.program import expected, formula_of
from workbench.messages import later, listed, tr
from workbench.present.document import Document, Grid, Marked
from workbench.present.phrases import case_count
from workbench.readers import CaseEntry
from workbench.solve.verdict import evidence_of

_FIELDS = ("name", "op", "format", "path", "inputs", "dumped", "enabled")
_JUDGED_BY = {
    "formula": later("a formula"),
    "trace": later("a traced plugin or reference"),
    "partial trace": later("a partly traced plugin or reference"),
    "reference function": later("a plugin or reference whose steps are hidden"),
    "golden": later("its golden"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_case_arguments(parser, many=True)
    add_output_arguments(parser)


def run(args: argparse.Namespace) -> int:
    entries = entries_from(args)
    options = set(required_path(args)[1])
    values, rows = [], []
    for number, entry in enumerate(entries, 1):
        found = {key: text for key in ("status", "note", "error") if (text := getattr(entry, key))}
        try:
            found |= {} if entry.error else _judged_by(entry, options)
        except InputError as error:
            found["error"] = str(error).removeprefix(f"{entry.place}: ")
        values.append({key: getattr(entry, key) for key in _FIELDS} | {"evidence": "none"} | found)
        rows.append((number, entry.name, entry.op, entry.inputs, _state(entry), _shown(values[-1])))
    unreadable = sum("error" in value for value in values)
    headline = case_count(len(entries))
    if unreadable:
        headline = tr("{cases}, of which {count:,} cannot be read", cases=headline, count=unreadable)
    table = Grid(("#", tr("name"), tr("operator"), tr("inputs"), tr("state"), tr("judged by")), rows)
    document = Document(args.inputs[0], "", headline, "undecided" if unreadable else "neutral", [table])
    return deliver(entries, args, document=document, values=values)


def _judged_by(entry: CaseEntry, options: set[str]) -> dict[str, str]:
    """A row with no dump gets its inputs drawn only if their values, or what the user added, may change the answer."""
    case = None
    if entry.outline and not entry.dumped and options <= {"sheet", "dumps", "standard"}:
        case = entry.outline()
    if case is None or not formula_of(case) and catalogue.entries(case.op or "", case.provenance.get("framework")):
        case = entry.load()
    if expected(case) is None:
        return {"obstacle": str(catalogue.obstacle(case))}
    return {"evidence": evidence_of(case)}


def _state(entry: CaseEntry) -> str:
    dumped = tr("dumped") if entry.dumped else tr("no dump")
    return listed(filter(None, (dumped, entry.status, "" if entry.enabled else tr("disabled"), entry.note)))


def _shown(value: dict[str, str]) -> str | Marked:
    if "error" in value:
        return Marked(value["error"], "bad")
    if "obstacle" in value:
        return tr("nothing yet: {why}", why=value["obstacle"])
    return tr(_JUDGED_BY[value["evidence"]])
