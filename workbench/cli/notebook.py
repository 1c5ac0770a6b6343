"""`workbench notebook`"""

from __future__ import annotations

import argparse
import os
import re
import shlex
from pathlib import Path
from typing import Any

import nbformat

from workbench.backends.choose import KINDS, USAGE
from workbench.cli.inputs import add_case_arguments, path_and_options
from workbench.cli.output import add_output_arguments, print_json
from workbench.errors import InputError
from workbench.files import leading_file, write_text
from workbench.messages import tr
from workbench.present.notebook import notebook_for
from workbench.present.render.text import printable
from workbench.readers import cases, load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_case_arguments(parser)
    add = parser.add_argument
    add("--backend", metavar="BACKEND", help=tr("what runs the kernel, for experiments: {kinds}", kinds=USAGE))
    add("-o", "--out", metavar="FILE.ipynb", type=_notebook_path, help=tr("default: the dump's name, in this folder"))
    add("--force", action="store_true", help=tr("replace a notebook that is already there"))
    add_output_arguments(parser, with_report=False)


def _notebook_path(text: str) -> Path:
    if Path(text).suffix != ".ipynb":
        raise argparse.ArgumentTypeError(tr("{path}: is not a notebook's name; end it with .ipynb", path=text))
    return Path(text)


def _anchored(value: Any) -> Any:
    """A notebook runs in its own folder, so each word that starts with a file's name gets that file's full path."""
    if isinstance(value, dict):
        return {key: _anchored(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_anchored(member) for member in value]
    named = os.path.expanduser(value)
    is_path = os.path.exists(named) or os.path.isfile(leading_file(named) or "")
    return os.path.join(os.getcwd(), named) if is_path else value


def _backend(spec: str | None) -> str | None:
    if spec is None:
        return None
    kind, *arguments = spec.strip().split(":")
    if kind.lower() not in KINDS:
        raise InputError(tr("unknown backend {name!r}; use one of {kinds}", name=spec[:60], kinds=USAGE))
    return ":".join([kind, *(_anchored(word) if "." in word or "/" in word else word for word in arguments)])


def run(args: argparse.Namespace) -> int:
    path, options = path_and_options(args)
    # Opened now, so that a dump that cannot be read is refused here rather than in the notebook.
    if path is None or args.case is not None or len(cases(path, **options)) < 2:
        rest = {key: value for key, value in options.items() if path or key != "arguments"}
        title = load(path or options["arguments"], args.case, **rest).name
    else:
        title = Path(path).resolve().name
    target = args.out or Path((re.sub(r"[^\w.-]+", "_", title).strip("._-")[:60] or "dump") + ".ipynb")
    if os.path.lexists(target) and not args.force:
        raise InputError(tr("{path}: already exists; name another with --out, or replace it with --force", path=target))
    options |= {key: _anchored(options[key]) for key in options.keys() & {"arguments", "dumps", "reference", "plugin"}}
    notebook = notebook_for(title, _anchored(path) if path else "", args.case, _backend(args.backend), options)
    write_text(target, nbformat.writes(notebook) + "\n")
    if args.json:
        print_json({"notebook": str(target)})
    else:
        command = shlex.join(["jupyter", "lab", os.path.join(".", target)])
        print(printable(tr("wrote {path}; open it with: {command}", path=target, command=command)))
    return 0
