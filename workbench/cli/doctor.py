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
from workbench.present.document import Block, Document, Facts, Marked, Section, Status, Table, Text

_USUAL = ("emulator", "torch:cpu", "torch:cuda", "torch:mps", "torch:npu", "onnx", "aclnn")
_STATUS: dict[str, Status] = {"works": "good", "fails": "bad", "refuses": "undecided"}
_VERDICTS = {"fails": "self-test failed", "refuses": "some checks refused", "works": "usable"}  # the worst first


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("backends", nargs="*", metavar="BACKEND", help=f"test only these: {USAGE}")
    parser.add_argument("--timeout", type=float, default=TIMEOUT, metavar="SECONDS", help="the limit for one call")
    add_output_arguments(parser)


def run(args: argparse.Namespace) -> int:
    if not args.timeout > 0:
        raise InputError(f"--timeout {args.timeout}: give the time limit in seconds, above 0")
    if any(spec.lower().startswith("ttk:") for spec in args.backends):
        raise InputError("a ttk folder runs nothing here, so it has no self-test; run doctor on the board's machine")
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
    detail = "emulated" if opened.emulated else ", ".join(origin.values())
    return {"backend": spec, "state": state, "detail": detail, "checks": list(map(dataclasses.asdict, checks))}


def _describe(rows: list[dict[str, Any]]) -> Document:
    tested = [row for row in rows if row["checks"]]
    table = [
        (
            row["backend"],
            Marked(row["state"], _STATUS[row["state"]]),
            f"{sum(check['outcome'] == 'passed' for check in row['checks'])} of {len(row['checks'])}",
            row["detail"],
        )
        for row in tested
    ]
    blocks: list[Block] = [Table(("backend", "self-test", "checks passed", "runs on"), table)]
    for row in tested:
        problems = [(check["name"], check["detail"]) for check in row["checks"]]
        blocks.append(Section(f"What {row['backend']} {row['state']}", [Facts(problems)]))
    blocks.append(Section("Not available", [Facts([(r["backend"], r["detail"]) for r in rows if not r["checks"]])]))
    if len(rows) > 1:
        blocks.append(Text("To test your own program, name it: `workbench doctor command:PROGRAM`.", quiet=True))
    state = next(state for state in _VERDICTS if any(row["state"] == state for row in tested))
    named = ", ".join(row["backend"] for row in tested if row["state"] == state)
    return Document("Backends", _VERDICTS[state], named, _STATUS[state], blocks)
