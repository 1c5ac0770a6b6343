"""workbench investigate: rerun a case on a backend to find when it fails."""

from __future__ import annotations

import argparse
import contextlib
from pathlib import Path
from typing import Any

from workbench.backends import Backend, backend
from workbench.backends.choose import USAGE
from workbench.cli.inputs import add_case_arguments, case_from
from workbench.cli.output import EXIT_STATUS, add_output_arguments, deliver, say_written
from workbench.errors import InputError
from workbench.experiments.investigate import investigate
from workbench.experiments.investigation import Investigation, load_investigation
from workbench.experiments.runner import RUNS
from workbench.experiments.saved import MANIFEST
from workbench.messages import later, tr
from workbench.present.describe.diagnosis import golden_is_wrong
from workbench.python_file import load_function


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_case_arguments(parser)
    add_output_arguments(parser)
    add = add_experiment_arguments(parser, RUNS).add_argument
    add("--backend", metavar="BACKEND", help=tr("what runs the kernel: {kinds}", kinds=USAGE))
    add("--switch", metavar="NAME=VALUE", action="append", default=[], help=tr("a setting of the backend"))
    add("--route", metavar="BACKEND", action="append", default=[], help=tr("another route to compare"))
    add("--sibling", metavar="OP", action="append", default=[], help=tr("a related operator, or formula"))
    add("--fix", metavar="BACKEND", help=tr("rerun the regression set on this backend, which should pass"))


def add_experiment_arguments(parser: argparse.ArgumentParser, runs: int) -> Any:
    """Those that `hunt` takes too. Returns their group."""
    add = parser.add_argument
    add("--save", metavar="DIR", type=Path, help=tr("keep it in a new folder, which `workbench investigate` reopens"))
    add("--source", metavar="DIR", help=tr("look for the cause in this operator source tree"))
    group = parser.add_argument_group(tr("experiments"))
    add = group.add_argument
    add("--runs", metavar="N", type=int, default=runs, help=tr("the most runs (default: %(default)s)"))
    add("--seed", metavar="N", type=int, default=0, help=tr("for the random inputs (default: 0)"))
    add("--timeout", metavar="SECONDS", type=float, help=tr("the limit for one run in a worker process"))
    add("--generate", metavar="FILE.py:FUNCTION", help=tr("takes a case's inputs, and returns valid ones"))
    add("--max-elements", metavar="N", type=int, help=tr("the most elements in a generated tensor"))
    add("--control", metavar="BACKEND", help=tr("a kernel that is known to be right; cases that it fails are dropped"))
    return group


def experiment_options(args: argparse.Namespace, stack: contextlib.ExitStack) -> dict[str, Any]:
    from tqdm import tqdm

    bar = stack.enter_context(tqdm(desc=tr("investigating"), unit=tr(" runs"), leave=False, disable=None, delay=1))
    return {
        "runs": args.runs,
        "seed": args.seed,
        "generate": load_function(args.generate) if args.generate else None,
        "max_elements": args.max_elements,
        "control": stack.enter_context(backend(args.control, timeout=args.timeout)) if args.control else None,
        "progress": lambda _: bar.update(),
    }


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
    def opened(spec: str) -> Backend:
        return stack.enter_context(backend(spec, timeout=args.timeout))

    path = Path(args.inputs[0])
    fix = opened(args.fix) if args.fix else None
    if path.name == MANIFEST or (path / MANIFEST).is_file():
        if args.backend:
            problem = later("{path}: is a saved investigation; leave out --backend, or name its folder `case`")
            raise InputError(tr(problem, path=path))
        saved = load_investigation(path, reference=load_function(args.reference) if args.reference else None)
        return saved.verify_fix(fix) if fix else saved
    case = case_from(args)
    if not args.backend:
        problem = later("{path}: experiments need something to run on; give --backend, one of {kinds}")
        raise InputError(tr(problem, path=path, kinds=USAGE))
    device = opened(args.backend)
    routes = {spec: opened(spec) for spec in args.route}
    options = experiment_options(args, stack)
    options.update(routes=routes, siblings=args.sibling, fix=fix)
    return investigate(case, device, switches=_switches(args.switch, device), **options)


def run(args: argparse.Namespace) -> int:
    check_folders(args)
    with contextlib.ExitStack() as stack:
        found = _investigation(args, stack)
    status = delivered(found, args)
    if args.fix and found.regression and not found.interrupted:  # the question is then whether the fix works
        return {True: 0, False: 1, None: 3}[found.fixed]
    return status


def check_folders(args: argparse.Namespace) -> None:
    if args.save and args.save.exists() and (not args.save.is_dir() or any(args.save.iterdir())):
        raise InputError(tr("{path}: already exists; name a new folder for --save", path=args.save))
    if args.source is not None and not Path(args.source).exists():
        raise InputError(tr("{path}: no such source tree; check the path", path=args.source))


def delivered(found: Investigation, args: argparse.Namespace) -> int:
    if args.save:
        say_written(found.save(args.save))
    status = deliver(found, args)
    if found.outcome == "passes" and found.diagnosis and golden_is_wrong(found.diagnosis):
        status = EXIT_STATUS["bad"]
    return 130 if found.interrupted else status
