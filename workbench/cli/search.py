"""The arguments that steer a diagnosis."""

from __future__ import annotations

import argparse
import math

from workbench.messages import tr


def add_search_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group(tr("the search"))
    group.add_argument(
        "--allow",
        metavar="MECHANISM",
        type=_names,
        action="extend",
        default=[],
        help=tr("accept this behaviour; may be repeated"),
    )
    group.add_argument(
        "--budget", metavar="SECONDS", type=_seconds, default=10.0, help=tr("for each case (default: 10)")
    )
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
