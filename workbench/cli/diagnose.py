"""`workbench diagnose`"""

from __future__ import annotations

import argparse

from workbench.cli.inputs import add_case_arguments, case_from
from workbench.cli.output import EXIT_STATUS, add_output_arguments, deliver
from workbench.cli.search import add_search_arguments
from workbench.present.describe.diagnosis import data, describe, golden_is_wrong
from workbench.present.document import Block
from workbench.solve.diagnose import diagnose
from workbench.solve.scalars import acted_as


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_case_arguments(parser)
    add_output_arguments(parser)
    search = add_search_arguments(parser)
    other = search.add_mutually_exclusive_group()
    other.add_argument("--scalar", metavar="NAME", help="ask only what value this scalar acted as")
    other.add_argument("--source", metavar="DIR", help="look for the cause in this operator source tree")


def run(args: argparse.Namespace) -> int:
    case = case_from(args)
    if args.scalar is not None:
        return deliver(acted_as(case, args.scalar), args)
    diagnosis = diagnose(case, allow=args.allow, budget=args.budget)
    values, blocks = data(diagnosis) if args.json else {}, list[Block]()
    if args.source is not None:
        from workbench.present.describe import source
        from workbench.source import leads

        found = leads(diagnosis, args.source)
        values["source"], blocks = source.data(found), source.describe_leads(found)
    document = describe(diagnosis, command=args.command_line, leads=blocks)
    status = deliver(diagnosis, args, document=document, values=values)
    return EXIT_STATUS["bad"] if golden_is_wrong(diagnosis) else status
