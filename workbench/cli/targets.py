"""The files that a command will write, checked against its inputs before the work starts."""

from __future__ import annotations

import argparse
import os
from contextlib import suppress

from workbench.errors import InputError
from workbench.files import files_named, protect, refuse_if_input
from workbench.messages import tr

_TARGETS = ("report", "csv", "out", "save")
_NOT_FILES = ("command_line", "formula", "rule", "environment")


def check_targets(args: argparse.Namespace) -> None:
    options = vars(args)
    targets = [options[key] for key in _TARGETS if options.get(key)]
    if len(set(map(os.path.realpath, targets))) < len(targets):
        raise InputError(tr("{path}: is named for two results; give each its own name", path=targets[0]))
    protect(*files_named([value for key, value in options.items() if key not in (*_TARGETS, *_NOT_FILES)]))
    existing = [target for target in targets if os.path.isfile(target)]
    if existing:
        _protect_dumps(args)
    for target in existing:
        refuse_if_input(target)


def _protect_dumps(args: argparse.Namespace) -> None:
    """Listing a dump's cases protects their files. If that fails, the command itself will say why."""
    from workbench.cli.inputs import entries_from
    from workbench.readers import cases

    with suppress(InputError):
        if "inputs" in args:
            entries_from(args)
        if "paths" in args:  # `routes`, whose controls are dumps too
            for path in (*args.paths, *args.control):
                cases(path)
