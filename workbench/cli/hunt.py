"""workbench hunt: from one example, search for a call that the kernel gets wrong."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Mapping
from typing import Any

from workbench.backends import backend
from workbench.backends.choose import KINDS, USAGE
from workbench.case import Case
from workbench.cli.investigate import add_experiment_arguments, check_folders, delivered, experiment_options
from workbench.cli.output import add_output_arguments
from workbench.errors import InputError
from workbench.experiments.hunt import HUNT_RUNS, hunt
from workbench.messages import tr
from workbench.python_file import load_function
from workbench.readers import load
from workbench.readers.entry import Options
from workbench.readers.named_files import read_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("kernel", metavar="KERNEL", help=tr("FILE.py:FUNCTION, or a backend: {kinds}", kinds=USAGE))
    add("expected", metavar="REFERENCE", help=tr('FILE.py:FUNCTION, or a formula such as "x * s"'))
    meaning = tr("FILE.py:FUNCTION that returns the inputs by name, or a dump, or files and numbers: x=a.npy s=3")
    add("example", metavar="EXAMPLE", nargs="+", help=meaning)
    add_output_arguments(parser)
    add_experiment_arguments(parser, HUNT_RUNS)


def _example(words: list[str], reference: Any) -> Mapping[str, Any] | Case:
    if all("=" in word for word in words):
        return {name: read_argument(name, text, Options()) for name, text in (word.split("=", 1) for word in words)}
    if len(words) > 1:
        raise InputError(tr("{path}: only one path can be given; name loose files as x=a.npy y=b.npy", path=words[1]))
    if ".py:" not in words[0]:
        return load(words[0], **{"formula" if isinstance(reference, str) else "reference": reference})
    example = load_function(words[0])
    try:
        return example() if callable(example) else example
    except Exception as error:
        raise InputError(tr("{target}: raised {error!r}; correct it", target=words[0], error=error)) from error


def run(args: argparse.Namespace) -> int:
    check_folders(args)
    reference = load_function(args.expected) if ".py:" in args.expected else args.expected
    example = _example(args.example, reference)
    with contextlib.ExitStack() as stack:
        # A plain function runs in this process, where the lines of a Triton kernel can be watched.
        kernel = args.kernel if args.kernel.partition(":")[0].lower() in KINDS else load_function(args.kernel)
        device = stack.enter_context(backend(kernel, timeout=args.timeout))
        found = hunt(device, reference, example, **experiment_options(args, stack))
    return delivered(found, args)
