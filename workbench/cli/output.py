"""How every command hands over its result, and never over an input."""

from __future__ import annotations

import argparse
import json
import math
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from workbench.errors import InputError
from workbench.files import files_named, protect, refuse_if_input
from workbench.messages import tr
from workbench.present.describe.steps import with_command
from workbench.present.document import Document, Status
from workbench.present.render.text import printable
from workbench.present.report import data, describe, medium_for, render, report

EXIT_STATUS: dict[Status, int] = {"good": 0, "neutral": 0, "bad": 1, "undecided": 3}
_TARGETS = ("report", "csv", "out", "save")
_NOT_FILES = ("command_line", "formula", "rule", "environment")


def add_output_arguments(parser: argparse.ArgumentParser, *, with_report: bool = True) -> None:
    parser.add_argument("--json", action="store_true", help=tr("print JSON instead of text"))
    if with_report:
        parser.add_argument("--report", metavar="FILE", type=_report_path, help=tr("also write FILE.html or FILE.md"))
        meaning = tr("a fact for the report, such as CANN=9.0.0; may be repeated")
        parser.add_argument("--environment", metavar="NAME=VALUE", type=_fact, action="append", help=meaning)


def _fact(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(tr("{text!r} is not NAME=VALUE", text=text))
    return name, value


def _report_path(text: str) -> Path:
    """Checked before the work rather than after it."""
    try:
        medium_for(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    return Path(text)


def deliver(result: Any, args: argparse.Namespace, *, document: Document | None = None, values: Any = None) -> int:
    """Print a result, write its report if one was asked for, and give the exit status.

    `document` and `values` stand in for the result's own description and JSON.
    """
    document = document or describe(result)
    if args.json and values is None:
        values = data(result)
    if getattr(args, "source", None) is not None and getattr(result, "diagnosis", result):
        from workbench.present.describe.source import leads_for, with_leads

        found = leads_for(result, args.source)
        document = with_leads(document, found)
        values = values and values | {"source": found.as_json()}
    if args.json:
        print_json(values)
    else:
        print(render(document))
    if path := getattr(args, "report", None):
        document = with_command(document, args.command_line)
        say_written(report(document, path, environment=dict(args.environment or ())))
    return EXIT_STATUS[document.status]


def say_written(path: Path) -> None:
    """On standard error, so that it is no part of the result, and after that result."""
    sys.stdout.flush()
    print(printable(tr("wrote {path}", path=path)), file=sys.stderr)


def print_json(values: Any) -> None:
    """Strict JSON: NaN and the infinities become the strings "nan", "inf" and "-inf"."""
    print(json.dumps(_plain(values), indent=1, allow_nan=False))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(member) for key, member in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value)
    if isinstance(value, list | tuple):
        return [_plain(member) for member in value]
    if hasattr(value, "tolist") and type(plain := value.tolist()) is not type(value):
        return _plain(plain)
    exact = value is None or isinstance(value, int | str) or isinstance(value, float) and math.isfinite(value)
    return value if exact else str(value)


def check_targets(args: argparse.Namespace) -> None:
    """The files that a command will write are checked against its inputs before the work starts."""
    options = vars(args)
    targets = [options[key] for key in _TARGETS if options.get(key)]
    if len(set(map(os.path.realpath, targets))) < len(targets):
        raise InputError(tr("{path}: is named for two results; give each its own name", path=targets[0]))
    protect(*files_named([value for key, value in options.items() if key not in (*_TARGETS, *_NOT_FILES)]))
    existing = [target for target in targets if os.path.isfile(target)]
    if existing:
        _protect_dumps(args)
    for target in existing:
        refuse_if_input(target)


def _protect_dumps(args: argparse.Namespace) -> None:
    """Listing a dump's cases protects their files. If that fails, the command itself will say why."""
    from workbench.cli.inputs import entries_from
    from workbench.readers import cases

    with suppress(InputError):
        if "inputs" in args:
            entries_from(args)
        if "paths" in args:  # `routes`, whose controls are dumps too
            for path in (*args.paths, *args.control):
                cases(path)
