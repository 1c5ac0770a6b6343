"""`workbench diagnose`"""

from __future__ import annotations

import argparse
import math

from workbench.cli.inputs import add_case_arguments, case_from
from workbench.cli.output import EXIT_STATUS, add_output_arguments, deliver
from workbench.messages import tr
from workbench.present.describe.diagnosis import golden_is_wrong
from workbench.solve.diagnose import diagnose
from workbench.solve.scalars import acted_as


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_case_arguments(parser)
    add_output_arguments(parser)
    search = add_search_arguments(parser)
    other = search.add_mutually_exclusive_group()
    other.add_argument("--scalar", metavar="NAME", help=tr("ask only what value this scalar acted as"))
    other.add_argument("--source", metavar="DIR", help=tr("look for the cause in this operator source tree"))


def run(args: argparse.Namespace) -> int:
    case = case_from(args)
    if args.scalar is not None:
        return deliver(acted_as(case, args.scalar), args)
    diagnosis = diagnose(case, allow=args.allow, budget=args.budget)
    status = deliver(diagnosis, args)
    return EXIT_STATUS["bad"] if golden_is_wrong(diagnosis) else status


def add_search_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Those that `triage` takes too."""
    group = parser.add_argument_group(tr("the search"))
    add = group.add_argument
    meaning = tr("accept this behaviour; may be repeated")
    add("--allow", metavar="MECHANISM", type=_names, action="extend", default=[], help=meaning)
    add("--budget", metavar="SECONDS", type=_seconds, default=10.0, help=tr("for each case (default: 10)"))
    return group


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(tr("{text!r} is not a positive number of seconds", text=text))
