"""`workbench diagnose`"""

from __future__ import annotations

import argparse
import math

from workbench.cli.inputs import add_case_arguments, case_from
from workbench.cli.output import add_output_arguments, deliver
from workbench.present.diagnosis import data, describe
from workbench.present.document import Block
from workbench.solve.scalars import acted_as
from workbench.solve.verdict import diagnose


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_case_arguments(parser)
    add_output_arguments(parser)
    search = parser.add_argument_group("the search")
    search.add_argument(
        "--allow", metavar="MECHANISM", action="append", default=[], help="accept this behaviour; may be repeated"
    )
    search.add_argument("--budget", metavar="SECONDS", type=_seconds, default=10.0, help="for the search (default: 10)")
    other = search.add_mutually_exclusive_group()
    other.add_argument("--scalar", metavar="NAME", help="ask only what value this scalar acted as")
    other.add_argument("--source", metavar="DIR", help="look for the cause in this operator source tree")


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def run(args: argparse.Namespace) -> int:
    case = case_from(args)
    if args.scalar is not None:
        return deliver(acted_as(case, args.scalar), args)
    allowed = [name.strip() for names in args.allow for name in names.split(",") if name.strip()]
    diagnosis = diagnose(case, allow=allowed, budget=args.budget)
    values, blocks = data(diagnosis) if args.json else {}, list[Block]()
    if args.source is not None:
        from workbench.present import source
        from workbench.source import leads

        found = leads(diagnosis, args.source)
        values["source"], blocks = source.data(found), source.describe_leads(found)
    return deliver(
        diagnosis, args, document=describe(diagnosis, command=args.command_line, leads=blocks), values=values
    )
