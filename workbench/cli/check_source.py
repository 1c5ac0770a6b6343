"""workbench check-source DIR"""

from __future__ import annotations

import argparse

from workbench.cli.output import add_output_arguments, deliver
from workbench.present.describe.source import describe_report
from workbench.source import check_source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a source tree, an operator's folder or installed aclnn headers")
    parser.add_argument("--notes", action="store_true", help="print every note, however many there are")
    add_output_arguments(parser)


def run(args: argparse.Namespace) -> int:
    report = check_source(args.folder)
    return deliver(report, args, document=describe_report(report, all_notes=args.notes))
