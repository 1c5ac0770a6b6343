"""`workbench list`: the cases in a file or folder."""

from __future__ import annotations

import argparse

from workbench.cli.inputs import add_case_arguments, entries_from
from workbench.cli.output import add_output_arguments, deliver
from workbench.messages import listed, tr
from workbench.present.document import Document, Grid, Marked
from workbench.present.phrases import case_count
from workbench.readers import CaseEntry

_FIELDS = ("name", "op", "format", "path", "inputs", "dumped", "enabled")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_case_arguments(parser, many=True)
    add_output_arguments(parser)


def run(args: argparse.Namespace) -> int:
    entries = entries_from(args)
    values = [
        {key: getattr(entry, key) for key in _FIELDS}
        | {key: text for key in ("status", "note", "error") if (text := getattr(entry, key))}
        for entry in entries
    ]
    rows = [(number, entry.name, entry.op, entry.inputs, _state(entry)) for number, entry in enumerate(entries, 1)]
    unreadable = sum(entry.error is not None for entry in entries)
    headline = case_count(len(entries))
    if unreadable:
        headline = tr("{cases}, of which {count:,} cannot be read", cases=headline, count=unreadable)
    table = Grid(("#", tr("name"), tr("operator"), tr("inputs"), tr("state")), rows)
    return deliver(entries, args, document=Document(args.inputs[0], "", headline, "neutral", [table]), values=values)


def _state(entry: CaseEntry) -> str | Marked:
    if entry.error is not None:
        return Marked(entry.error, "bad")
    dumped = tr("dumped") if entry.dumped else tr("no dump")
    return listed(filter(None, (dumped, entry.status, "" if entry.enabled else tr("disabled"), entry.note)))
