"""`workbench routes`: time two routes through an operator, or read their times, and fit or score routing rules."""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import Any

from workbench.backends.choose import USAGE
from workbench.case import Case
from workbench.cli.output import add_output_arguments, deliver
from workbench.errors import InputError
from workbench.experiments.slow_routes import EVIDENCE, ROUNDS, SWEEP, study_routes
from workbench.messages import listed, tr
from workbench.readers import cases
from workbench.readers.files.table import SUFFIXES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help=tr("dumps to time, or with no backend a table of timings"))
    meaning = tr("time the strided Mul's cases; on its cost model, if no backend is named")
    add("--example", action="store_true", help=meaning)
    add("--backend", metavar="SPEC", help=tr("time it with its switch `contiguous` off and on: {kinds}", kinds=USAGE))
    meaning = tr("a route's name and backend; give it twice, the current route first")
    add("--route", action="append", metavar="NAME[=SPEC]", help=meaning)
    add("--control", action="append", default=[], metavar="PATH", help=tr("a dump that must not be rerouted"))
    meaning = tr('score a rule: "factor >= 8 and run < 32"')
    add("--rule", action="append", default=[], metavar="[NAME:]TEXT", help=meaning)
    meaning = tr("the start of log words that show what ran ({usual})", usual=listed(EVIDENCE))
    add("--evidence", action="append", metavar="TEXT", help=meaning)
    add("--sweep", type=int, default=SWEEP, metavar="N", help=tr("more layouts to time (default: %(default)s)"))
    add("--rounds", type=int, default=ROUNDS, metavar="N", help=tr("at least this many (default: %(default)s)"))
    add("--seed", type=int, default=0, metavar="N", help=tr("for the layouts, and the order within each round"))
    add_output_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    if bool(args.paths) == args.example:
        raise InputError(tr("name a table of timings, or dumps to time, or give --example"))
    named = [route.partition("=") for route in args.route or ()]
    if named and (len({name for name, _, _ in named}) != 2 or len(named) != 2):
        raise InputError(tr("give --route twice, with different names"))
    runs = args.backend or any(spec for _, _, spec in named)
    if runs and named and (args.backend or not all(spec for _, _, spec in named)):
        raise InputError(tr("give either --backend, or --route NAME=SPEC twice"))
    routes: Any = {name: spec for name, _, spec in named} if runs else [name for name, _, _ in named]
    given: Any = _loaded(args.paths) if runs else None
    backend = args.backend
    controls = _loaded(args.control)
    rules = _rules(args.rule)
    if args.example:
        from workbench.examples import strided_mul

        given = strided_mul.slow_cases()
        controls = strided_mul.controls() + controls
        rules = strided_mul.RULES | rules
        backend = backend if runs else strided_mul.ModelledMul(seed=abs(args.seed))
    elif not runs:
        given = Path(args.paths[0]).expanduser()
        if len(args.paths) > 1 or given.suffix.lower() not in SUFFIXES:
            raise InputError(tr("give one table of timings (.csv, .tsv, .xlsx), or --backend to time dumps"))
    with tqdm(unit=tr("layout"), leave=False, disable=None, delay=1) as bar:

        def progress(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        options = {key: getattr(args, key) for key in ("sweep", "rounds", "seed")}
        options |= {"controls": controls, "rules": rules, "evidence": args.evidence or EVIDENCE}
        study = study_routes(given, routes or None, backend=backend, progress=progress, **options)
    return deliver(study, args)


def _loaded(paths: list[str]) -> list[Case]:
    return [entry.load() for path in paths for entry in cases(path)]


def _rules(texts: list[str]) -> dict[str, str]:
    rules = {}
    for number, text in enumerate(texts, 1):
        named = re.fullmatch(r"([^:]+):(.*)", text, re.DOTALL)
        name, rule = (named[1].strip(), named[2].strip()) if named else (f"rule {number}", text)
        if name in rules:
            raise InputError(tr("two rules are named {name!r}; rename one", name=name))
        rules[name] = rule
    return rules
