"""`workbench diagnose`"""

from __future__ import annotations

import argparse
from typing import Any

from workbench.cli.inputs import add_case_arguments, case_from
from workbench.cli.output import EXIT_STATUS, add_output_arguments, deliver
from workbench.cli.search import add_search_arguments
from workbench.messages import tr
from workbench.present.describe.diagnosis import data, describe, golden_is_wrong
from workbench.present.document import Block
from workbench.solve.diagnose import diagnose
from workbench.solve.diagnosis import Diagnosis
from workbench.solve.scalars import acted_as


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_case_arguments(parser)
    add_output_arguments(parser)
    search = add_search_arguments(parser)
    other = search.add_mutually_exclusive_group()
    other.add_argument("--scalar", metavar="NAME", help=tr("ask only what value this scalar acted as"))
    other.add_argument("--source", metavar="DIR", help=tr("look for the cause in this operator source tree"))


def source_leads(diagnosis: Diagnosis | None, tree: str | None, values: dict[str, Any]) -> list[Block]:
    """What `--source` adds to a report. Its JSON is added to `values`."""
    if diagnosis is None or tree is None:
        return []
    from workbench.present.describe import source
    from workbench.source import leads

    found = leads(diagnosis, tree)
    values["source"] = source.data(found)
    return source.describe_leads(found)


def run(args: argparse.Namespace) -> int:
    case = case_from(args)
    if args.scalar is not None:
        return deliver(acted_as(case, args.scalar), args)
    diagnosis = diagnose(case, allow=args.allow, budget=args.budget)
    values = data(diagnosis) if args.json else {}
    document = describe(diagnosis, leads=source_leads(diagnosis, args.source, values))
    status = deliver(diagnosis, args, document=document, values=values)
    return EXIT_STATUS["bad"] if golden_is_wrong(diagnosis) else status
