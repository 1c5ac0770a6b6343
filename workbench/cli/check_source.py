"""workbench check-source DIR"""

from __future__ import annotations

import argparse

from workbench.cli.output import add_output_arguments, deliver
from workbench.messages import tr
from workbench.present.describe.source import describe_report
from workbench.source import check_source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="DIR", help=tr("a source tree, an operator's folder or installed aclnn headers")
    )
    parser.add_argument("--notes", action="store_true", help=tr("print every note, however many there are"))
    add_output_arguments(parser)


def run(args: argparse.Namespace) -> int:
    report = check_source(args.folder)
    return deliver(report, args, document=describe_report(report, all_notes=args.notes))
