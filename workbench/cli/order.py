"""`workbench order`: the order and accumulator of a kernel's sum."""

from __future__ import annotations

import argparse

from workbench.backends.choose import USAGE
from workbench.cli.inputs import add_case_arguments, case_from
from workbench.cli.output import add_output_arguments, deliver
from workbench.experiments.summation_order import MAX_RUNS, summation_order
from workbench.messages import tr


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_case_arguments(parser)
    meaning = tr("what runs the kernel: {kinds}", kinds=USAGE)
    parser.add_argument("--backend", required=True, metavar="SPEC", help=meaning)
    parser.add_argument("--max-runs", type=int, default=MAX_RUNS, metavar="N", help=tr("default: %(default)s"))
    parser.add_argument("--seed", type=int, default=0, metavar="N", help=tr("for the random inputs"))
    add_output_arguments(parser)


def run(args: argparse.Namespace) -> int:
    return deliver(summation_order(case_from(args), args.backend, max_runs=args.max_runs, seed=args.seed), args)
