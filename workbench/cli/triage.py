"""`workbench triage`: every case of a campaign or model dump, grouped by cause."""

from __future__ import annotations

import argparse
import os

from workbench.campaign import triage
from workbench.cli.diagnose import add_search_arguments
from workbench.cli.inputs import add_case_arguments, required_path
from workbench.cli.output import add_output_arguments, deliver, say_written
from workbench.errors import InputError
from workbench.messages import later, tr


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_case_arguments(parser, many=True)
    add_output_arguments(parser)
    parser.add_argument("--csv", metavar="FILE", help=tr("also write one row for each case"))
    add_search_arguments(parser)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--jobs", metavar="N", type=int, help=tr("worker processes (default: one for each core)"))
    where.add_argument("--scheduler", metavar="ADDRESS", help=tr("run on this Dask cluster"))
    where.add_argument("--backend", help=tr("run the rows that have no dump on this backend, such as torch or aclnn"))


def run(args: argparse.Namespace) -> int:
    path, options = required_path(args)
    if args.csv and _is_table_of_cases(args.csv):
        problem = later("{path}: is a table of cases, which is never overwritten; choose another name")
        raise InputError(tr(problem, path=args.csv))
    settings = {key: getattr(args, key) for key in ("allow", "budget", "jobs", "scheduler", "backend")}
    result = triage(path, **settings, **options)
    status = deliver(result, args)
    if args.csv:
        say_written(result.to_csv(args.csv))
    return status


def _is_table_of_cases(path: str) -> bool:
    from workbench.readers.files.table import read_tables

    try:
        return os.path.isfile(path) and bool(read_tables(path, ("op_name", "api_name")))
    except InputError:
        return False
