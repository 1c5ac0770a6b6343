"""`workbench doctor`: which backends work on this machine."""

from __future__ import annotations

import argparse
import dataclasses
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from workbench.backends import backend
from workbench.backends.choose import USAGE
from workbench.backends.process.worker import TIMEOUT
from workbench.backends.self_test import self_test
from workbench.cli.output import add_output_arguments, deliver
from workbench.errors import InputError
from workbench.messages import later, listed, tr
from workbench.present.document import Block, Document, Facts, Grid, Section, Text
from workbench.present.phrases import marked, status_of, term

_USUAL = ("emulator", "torch:cpu", "torch:cuda", "torch:mps", "torch:npu", "onnx", "aclnn")
_VERDICTS = {  # the worst first
    "fails": later("self-test failed"),
    "refuses": later("some checks refused"),
    "works": later("usable"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("backends", nargs="*", metavar="BACKEND", help=tr("test only these: {kinds}", kinds=USAGE))
    parser.add_argument("--timeout", type=float, default=TIMEOUT, metavar="SECONDS", help=tr("the limit for one call"))
    add_output_arguments(parser)


def run(args: argparse.Namespace) -> int:
    if not args.timeout > 0:
        raise InputError(tr("--timeout {seconds}: give the time limit in seconds, above 0", seconds=args.timeout))
    if any(spec.lower().startswith("ttk:") for spec in args.backends):
        raise InputError(
            tr("a ttk folder runs nothing here, so it has no self-test; run doctor on the board's machine")
        )
    with ThreadPoolExecutor(4) as pool:  # most of the time goes in waiting for workers to import their libraries
        rows = list(pool.map(lambda spec: _examine(spec, args.timeout, bool(args.backends)), args.backends or _USUAL))
    return deliver(rows, args, document=_describe(rows), values=rows)


def _examine(spec: str, timeout: float, asked_for: bool) -> dict[str, Any]:
    try:
        opened = backend(spec, timeout=timeout)
    except InputError as error:
        if asked_for:
            raise
        return {"backend": spec, "state": "not available", "detail": str(error), "checks": []}
    with opened:
        checks, origin = self_test(opened)
    outcomes = {check.outcome for check in checks}
    state = "fails" if "failed" in outcomes else "refuses" if "refused" in outcomes else "works"
    detail = tr("emulated") if opened.emulated else ", ".join(origin.values())
    return {"backend": spec, "state": state, "detail": detail, "checks": list(map(dataclasses.asdict, checks))}


def _describe(rows: list[dict[str, Any]]) -> Document:
    tested = [row for row in rows if row["checks"]]
    table = []
    sections: list[Block] = []
    for row in tested:
        name, checks = row["backend"], row["checks"]
        passed = sum(check["outcome"] == "passed" for check in checks)
        share = tr("{part:,} of {total:,}", part=passed, total=len(checks))
        table.append((name, marked(row["state"]), share, row["detail"]))
        title = later("What {name} fails") if row["state"] == "fails" else later("What {name} refuses")
        problems = [(term(check["name"]), check["detail"]) for check in checks]
        sections.append(Section(tr(title, name=name), [Facts(problems)]))
    missing = [(row["backend"], row["detail"]) for row in rows if not row["checks"]]
    columns = tr("backend"), tr("self-test"), tr("checks passed"), tr("runs on")
    blocks: list[Block] = [Grid(columns, table), *sections, Section(tr("Not available"), [Facts(missing)])]
    if len(rows) > 1:
        blocks.append(Text(tr("To test your own program, name it: `workbench doctor command:PROGRAM`."), quiet=True))
    state = next(state for state in _VERDICTS if any(row["state"] == state for row in tested))
    named = listed(row["backend"] for row in tested if row["state"] == state)
    return Document(tr("Backends"), tr(_VERDICTS[state]), named, status_of(state), blocks)
