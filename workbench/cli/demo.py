"""`workbench demo`"""

from __future__ import annotations

import argparse
from pathlib import Path

from workbench import demo
from workbench.cli.output import EXIT_STATUS, add_output_arguments, print_json
from workbench.messages import listed, tr
from workbench.present.describe.diagnosis import data, describe
from workbench.present.describe.steps import with_command
from workbench.present.render.text import printable
from workbench.present.report import render, report
from workbench.solve.diagnose import diagnose


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", type=Path, default=Path("reports"), help=tr("default: reports"))
    add_output_arguments(parser)


def run(args: argparse.Namespace) -> int:
    """The defects are planted, so finding them is success."""
    diagnoses = [diagnose(case) for case in demo.cases()]
    entries = []
    for diagnosis in diagnoses:
        document = with_command(describe(diagnosis), args.command_line)
        paths = [str(report(document, args.out / f"{diagnosis.case.name}{suffix}")) for suffix in (".html", ".md")]
        entries.append(data(diagnosis) | {"reports": paths})
        if not args.json:
            wrote = tr("wrote {path}", path=listed(paths))
            print(document.title, render(document), printable(f"\n  {wrote}\n"), sep="\n")
    if args.json:
        print_json(entries)
    if args.report:
        report(diagnoses, args.report, environment=dict(args.environment or ()))
    return EXIT_STATUS["good" if all(diagnosis.verdict == "defect" for diagnosis in diagnoses) else "undecided"]
