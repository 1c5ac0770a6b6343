"""The arguments by which every command is given its cases."""

from __future__ import annotations

import argparse
import os
import re
from pathlib import Path
from typing import Any

from workbench.case import Case
from workbench.errors import InputError
from workbench.messages import later, tr
from workbench.readers import CaseEntry, cases, load
from workbench.readers.entry import TENSOR_SUFFIXES, argument_name

_OPTIONS = ("formula", "op", "standard", "reference", "plugin", "dumps", "sheet", "dtype", "shape")


def add_case_arguments(parser: argparse.ArgumentParser, *, many: bool = False) -> None:
    """With `many`, the command takes all the cases of a path."""
    loose = "x=a.npy s=3 y=out.bin:float16:64x1021 golden=g.npy"
    meaning = tr("a dump in any format, or loose files: {example}; NAME=VALUE adds what a dump lacks", example=loose)
    if many:
        meaning = tr("a table, a model dump or a folder; NAME=VALUE adds what a dump lacks")
    parser.add_argument("inputs", nargs="+", metavar="PATH", help=meaning)
    add = parser.add_argument_group(tr("reading the dump")).add_argument
    if not many:
        add("--case", metavar="NAME", help=tr("one case of many: its name, part of it, or its number"))
    add("--formula", metavar="TEXT", help=tr('what the operator should compute, such as "x * s"'))
    add("--op", metavar="NAME", help=tr("the operator, such as aclnnMuls or torch.add"))
    add("--standard", metavar="NAME", help=tr("your pass criterion, such as mixed or isclose,rtol=1e-3"))
    add("--reference", metavar="FILE.py:FUNCTION", help=tr("a reference function; the file is run"))
    add("--plugin", metavar="PATH", help=tr("a TTK golden plugin, or a folder of them; the operator's files are run"))
    add("--dumps", metavar="DIR", action="append", help=tr("a table's dumps (default: beside the table)"))
    add("--sheet", metavar="NAME", help=tr("the sheet of a workbook"))
    add("--dtype", help=tr("the dtype of raw .bin files"))
    add("--shape", help=tr("the shape of raw .bin files, such as 64x1021"))


def path_and_options(args: argparse.Namespace) -> tuple[str | None, dict[str, Any]]:
    """The path, if one was named, and the keywords for `load` or `cases`. A repeated NAME=VALUE makes a list."""
    paths = []
    gathered: dict[str, list[str]] = {}
    for word in args.inputs:
        if (match := re.fullmatch(r"([A-Za-z_][\w.]*)=(.+)", word)) and not os.path.exists(word):
            gathered.setdefault(match[1], []).append(match[2])
        else:
            paths.append(word)
    if len(paths) > 1 and all(Path(path).suffix.lower() in TENSOR_SUFFIXES for path in paths):
        for path in paths:
            if (name := argument_name(Path(path).stem)) in gathered:
                problem = later("{path}: {name} is given twice; name the files, as x=a.npy y=b.npy")
                raise InputError(tr(problem, path=path, name=name))
            gathered[name] = [path]
        paths = []
    if len(paths) > 1:
        raise InputError(tr("{path}: only one path can be given; name loose files as x=a.npy y=b.npy", path=paths[1]))
    options = {key: getattr(args, key) for key in _OPTIONS if getattr(args, key) is not None}
    if gathered:
        options["arguments"] = {name: values if len(values) > 1 else values[0] for name, values in gathered.items()}
    return paths[0] if paths else None, options


def case_from(args: argparse.Namespace) -> Case:
    path, options = path_and_options(args)
    return load(options.pop("arguments") if path is None else path, args.case, **options)


def entries_from(args: argparse.Namespace) -> list[CaseEntry]:
    path, options = required_path(args)
    return cases(path, **options)


def required_path(args: argparse.Namespace) -> tuple[str, dict[str, Any]]:
    path, options = path_and_options(args)
    if path is None:
        raise InputError(tr("name a table, a model dump or a folder; `workbench diagnose` takes loose files"))
    return path, options
