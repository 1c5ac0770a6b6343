"""workbench investigate: rerun a case on a backend to find when it fails."""

from __future__ import annotations

import argparse
import contextlib
import sys
from pathlib import Path
from typing import Any

from workbench.backends import Backend, backend
from workbench.backends.choose import USAGE
from workbench.cli.inputs import add_case_arguments, case_from
from workbench.cli.output import add_output_arguments, deliver
from workbench.errors import InputError
from workbench.experiments.investigate import investigate
from workbench.experiments.investigation import Investigation, load_investigation
from workbench.experiments.runner import RUNS
from workbench.experiments.saved import MANIFEST
from workbench.present.describe.investigation import data, describe
from workbench.present.document import Block
from workbench.present.render.text import printable
from workbench.python_file import load_function


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_case_arguments(parser)
    add_output_arguments(parser)
    parser.add_argument("--save", metavar="DIR", type=Path, help="keep it in a new folder; give that as PATH to reopen")
    parser.add_argument("--source", metavar="DIR", help="look for the cause in this operator source tree")
    group = parser.add_argument_group("experiments")
    group.add_argument("--backend", metavar="BACKEND", help=f"what runs the kernel: {USAGE}")
    group.add_argument("--switch", metavar="NAME=VALUE", action="append", default=[], help="a setting of the backend")
    group.add_argument("--route", metavar="BACKEND", action="append", default=[], help="another route to compare")
    group.add_argument("--sibling", metavar="OP", action="append", default=[], help="a related operator, or formula")
    group.add_argument("--fix", metavar="BACKEND", help="rerun the regression set on this backend, which should pass")
    group.add_argument("--runs", metavar="N", type=int, default=RUNS, help="the most runs (default: %(default)s)")
    group.add_argument("--seed", metavar="N", type=int, default=0, help="for the probes' values (default: 0)")
    group.add_argument("--timeout", metavar="SECONDS", type=float, help="the limit for one run in a worker process")


def _switches(words: list[str], device: Backend) -> dict[str, Any]:
    """The backend's own values, matched by how they are written."""
    chosen = {}
    for word in words:
        name, _, text = (part.strip() for part in word.partition("="))
        spelled = {"on": "true", "off": "false", "": "true"}.get(text.lower(), text.lower())
        offered = device.switches.get(name, ())
        chosen[name] = next((value for value in offered if str(value).lower() in (spelled, text.lower())), text)
    return device.settings(chosen) and chosen


def _investigation(args: argparse.Namespace, stack: contextlib.ExitStack) -> Investigation:
    from tqdm import tqdm

    def opened(spec: str) -> Backend:
        return stack.enter_context(backend(spec, timeout=args.timeout))

    path, fix = Path(args.inputs[0]), opened(args.fix) if args.fix else None
    if path.name == MANIFEST or (path / MANIFEST).is_file():
        if args.backend:
            raise InputError(f"{path}: is a saved investigation; leave out --backend, or name its folder `case`")
        saved = load_investigation(path, reference=load_function(args.reference) if args.reference else None)
        return saved.verify_fix(fix) if fix else saved
    case = case_from(args)
    if not args.backend:
        raise InputError(f"{path}: experiments need something to run on; give --backend, one of {USAGE}")
    device, routes = opened(args.backend), {spec: opened(spec) for spec in args.route}
    with tqdm(desc="investigating", unit=" probes", leave=False, disable=None, delay=1) as bar:
        options = {"runs": args.runs, "seed": args.seed, "routes": routes, "siblings": args.sibling, "fix": fix}
        return investigate(
            case, device, switches=_switches(args.switch, device), progress=lambda _: bar.update(), **options
        )


def run(args: argparse.Namespace) -> int:
    if args.save and args.save.exists() and (not args.save.is_dir() or any(args.save.iterdir())):
        raise InputError(f"{args.save}: already exists; name a new folder for --save")
    if args.source is not None and not Path(args.source).exists():
        raise InputError(f"{args.source}: no such source tree; check the path")
    with contextlib.ExitStack() as stack:
        found = _investigation(args, stack)
    if args.save:
        print(printable(f"wrote {found.save(args.save)}"), file=sys.stderr)
    values, blocks = data(found) if args.json else {}, list[Block]()
    if args.source is not None and found.diagnosis:
        from workbench.present.describe.source import describe_leads
        from workbench.source import leads

        hits = leads(found.diagnosis, args.source)
        values["source"], blocks = hits.as_json(), describe_leads(hits)
    status = deliver(found, args, document=describe(found, command=args.command_line, leads=blocks), values=values)
    # With a fix to check, the question is whether it works.
    return (
        130
        if found.interrupted
        else {True: 0, False: 1, None: 3}[found.fixed]
        if args.fix and found.regression
        else status
    )
