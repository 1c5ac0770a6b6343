"""The command line. Each command is a module with `add_arguments(parser)` and `run(args)`, imported when it runs."""

from __future__ import annotations

import argparse
import errno
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from workbench.cli.output import check_targets
from workbench.errors import InputError
from workbench.messages import LANGUAGES, later, set_language, tr
from workbench.present.render.text import printable

_COMMANDS = {
    "diagnose": later("find what a kernel computed, from a dump"),
    "investigate": later("run experiments on a backend to find when a kernel fails"),
    "hunt": later("search from one example for a call that a kernel gets wrong"),
    "list": later("list the cases in a file or folder"),
    "triage": later("group a campaign's failures by cause"),
    "check-source": later("check operator source trees"),
    "routes": later("time two routes through an operator and find where each wins"),
    "order": later("find the order in which a kernel sums"),
    "notebook": later("write a notebook for a dump"),
    "export": later("turn a notebook into a page that needs no network"),
    "doctor": later("show which backends work on this machine"),
    "demo": later("diagnose two published defects and write their reports"),
}
_STATUSES = later("exit status: 0 nothing wrong, 1 something wrong was found, 2 unusable input, 3 undecided")
_FROM_ARGPARSE = (
    later("usage: "),
    later("options"),
    later("positional arguments"),
    later("show this help message and exit"),
    later("the following arguments are required: %s"),
    later("unrecognized arguments: %s"),
    later("expected one argument"),
    later("not allowed with argument %s"),
    later("argument %(argument_name)s: %(message)s"),
    later("invalid %(type)s value: %(value)r"),
    later("invalid choice: %(value)r (choose from %(choices)s)"),
)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_argument("--lang", choices=LANGUAGES, help=tr("English or Chinese (default: the locale's)"))

    def error(self, message: str) -> NoReturn:
        raise InputError(tr("{problem}; see `{command} --help`", problem=message, command=self.prog))


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
        return status
    except InputError as error:
        return _stop(2, " ".join(str(error).splitlines()))
    except MemoryError:
        return _stop(3, tr("out of memory; use a smaller case or a larger machine"))
    except KeyboardInterrupt:
        return _stop(130, tr("interrupted"))
    except BrokenPipeError:
        _discard_output()
        return 141
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            _discard_output()
            return _stop(2, tr("cannot write the result ({cause}); free some space", cause=error.strerror))
        # Python's own status for a crash is 1, which a script would take for a defect in the kernel.
        sys.excepthook(*sys.exc_info())
        return _stop(3, tr("undecided, because of the fault above in the workbench itself"))


def _stop(status: int, reason: str) -> int:
    print(f"workbench: {printable(reason)}", file=sys.stderr)
    return status


def _discard_output() -> None:
    """Python flushes again as it exits, and would complain then."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _run(arguments: Sequence[str]) -> int:
    # The language comes first, since the parser's own texts depend on it.
    chosen, words = _Parser(prog="workbench", add_help=False, allow_abbrev=False).parse_known_args(arguments)
    if chosen.lang:
        set_language(chosen.lang)
    vars(argparse)["_"] = lambda text: tr(text) if text in _FROM_ARGPARSE else text  # its name for gettext
    name = words[0] if words else None
    if name not in _COMMANDS:
        return _overview(words)
    command = importlib.import_module(f"workbench.cli.{name.replace('-', '_')}")
    parser = _Parser(prog=f"workbench {name}", description=tr(_COMMANDS[name]), epilog=tr(_STATUSES))
    parser.set_defaults(command_line=["workbench", *arguments])  # for reports, which say how to get them again
    command.add_arguments(parser)
    parser.usage = parser.format_usage().removeprefix(tr("usage: "))  # argparse would cut off seven characters
    args = parser.parse_intermixed_args(_with_formula_joined(words[1:]))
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

    parser = _Parser(prog="workbench", description=tr("Find what a kernel really computed."), epilog=tr(_STATUSES))
    shows_it = tr("show program's version number and exit")
    parser.add_argument("--version", action="version", version=f"workbench {version()}", help=shows_it)
    commands = parser.add_subparsers(title=tr("commands"), metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=tr(summary))
    parser.parse_args(arguments)
    parser.print_help()
    return 2
