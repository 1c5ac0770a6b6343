"""The command line. Each command is a module with `add_arguments(parser)` and `run(args)`, imported when it runs."""

from __future__ import annotations

import argparse
import errno
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from workbench.cli.targets import check_targets
from workbench.errors import InputError
from workbench.present.render.text import printable

_COMMANDS = {
    "diagnose": "find what a kernel computed, from a dump",
    "investigate": "run experiments on a backend to find when a kernel fails",
    "list": "list the cases in a file or folder",
    "triage": "group a campaign's failures by cause",
    "check-source": "check operator source trees",
    "routes": "time two routes through an operator and find where each wins",
    "order": "find the order in which a kernel sums",
    "notebook": "write a notebook for a dump",
    "export": "turn a notebook into a page that needs no network",
    "doctor": "show which backends work on this machine",
    "demo": "diagnose two published defects and write their reports",
}
_STATUSES = "exit status: 0 nothing wrong, 1 something wrong was found, 2 unusable input, 3 undecided"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
        return status
    except InputError as error:
        print(f"workbench: {printable(' '.join(str(error).splitlines()))}", file=sys.stderr)
        return 2
    except MemoryError:
        print("workbench: out of memory; use a smaller case or a larger machine", file=sys.stderr)
        return 3
    except KeyboardInterrupt:
        print("workbench: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:
        _discard_output()
        return 141
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            _discard_output()
            print(f"workbench: cannot write the result ({error.strerror}); free some space", file=sys.stderr)
            return 2
        # Python's own status for a crash is 1, which a script would take for a defect in the kernel.
        sys.excepthook(*sys.exc_info())
        print("workbench: undecided, because of the fault above in the workbench itself", file=sys.stderr)
        return 3


def _discard_output() -> None:
    """Python flushes again as it exits, and would complain then."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _run(arguments: Sequence[str]) -> int:
    name = arguments[0] if arguments else None
    if name not in _COMMANDS:
        return _overview(arguments)
    command = importlib.import_module(f"workbench.cli.{name.replace('-', '_')}")
    parser = _Parser(prog=f"workbench {name}", description=_COMMANDS[name], epilog=_STATUSES)
    parser.set_defaults(command_line=["workbench", *arguments])  # for reports, which say how to get them again
    command.add_arguments(parser)
    args = parser.parse_intermixed_args(_with_formula_joined(arguments[1:]))
    check_targets(args)
    return command.run(args)


def _with_formula_joined(words: Sequence[str]) -> list[str]:
    """argparse would take the formula in `--formula -x` for an option."""
    joined: list[str] = []
    for word in words:
        if joined[-1:] == ["--formula"] and not word.startswith("--"):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _overview(arguments: Sequence[str]) -> int:
    from workbench.present.describe.provenance import version

    parser = _Parser(prog="workbench", description="Find what a kernel really computed.", epilog=_STATUSES)
    parser.add_argument("--version", action="version", version=f"workbench {version()}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    parser.parse_args(arguments)
    parser.print_help()
    return 2
