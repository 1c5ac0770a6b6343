"""How to see a failure again: the command that gives a report, and a case that runs without the workbench."""

from __future__ import annotations

import csv
import dataclasses
import io
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.case import Case
from workbench.case.folder import MANIFEST
from workbench.errors import InputError
from workbench.messages import later, tr
from workbench.present.describe.case import arguments
from workbench.present.describe.provenance import hashes
from workbench.present.document import Block, Code, Document, Section, Text
from workbench.readers import load

if TYPE_CHECKING:
    from workbench.experiments.fix.regression import RegressionCase
    from workbench.solve.diagnosis import Diagnosis

_LARGEST_EMBEDDED = 30_000  # bytes of data, and characters of a script, that a tracker's text box still takes
_IN_MEMORY = later('This case is not on disk. Save it with `wb.save(case, "case")`, then run:')
_TTK = later("For TTK, save this as `case.csv` and run `{command}`. TTK generates its own random tensor values.")
_SCRIPT = later(
    "This script holds the exact data, and does not need the workbench. `python reproduce.py` shows the failure, "
    "and `python reproduce.py FILE.py:FUNCTION` tests a function that calls the operator."
)


def command_section(command: Sequence[str] | Callable[[], Iterable[Block]]) -> Section:
    blocks = command if callable(command) else [Code(shlex.join(command))]
    return Section(tr("To get this report again"), blocks, detail=True, folded=True, part="command")


def with_command(document: Document, command: Sequence[str]) -> Document:
    """The command line that really ran replaces the one that a description works out."""
    others = [block for block in document.blocks if not isinstance(block, Section) or block.part != "command"]
    return dataclasses.replace(document, blocks=[*others, command_section(command)])


def command_words(command: str, path: str, options: Mapping[str, Any], *more: str) -> list[str]:
    """`options` are keywords of `wb.load` or `wb.diagnose`."""
    flags = {f"--{key}": value for key, value in sorted(options.items()) if key not in ("arguments", "seed")}
    words = ["workbench", command, f"./{path}" if path.startswith("-") else path, *more]
    for flag, value in (flags | dict(options.get("arguments", {}))).items():
        words += [
            f"{flag}={_typed(part)}" for part in (value if isinstance(value, list) else [value]) if part is not None
        ]
    return words


def _typed(value: Any) -> str:
    """An option's value as it is given on the command line."""
    if isinstance(value, Mapping):  # a standard
        settings = (f"{key}={number}" for key, number in value.items() if isinstance(number, int | float))
        return ",".join([str(value.get("name", "allclose")), *settings])
    if callable(value):
        file = getattr(getattr(value, "__code__", None), "co_filename", "")
        is_in_a_file = Path(file).is_file() and value.__qualname__.isidentifier()
        return f"{file}:{value.__name__}" if is_in_a_file else "FILE.py:FUNCTION"
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _origin(case: Case) -> tuple[str, dict[str, Any]] | None:
    """The path and the keywords that load this very case. None if it was changed or run again since it was loaded."""
    if case.path is None:
        return None
    path = str(case.path)
    options = {} if Path(path).name == MANIFEST or Path(path, MANIFEST).is_file() else {"case": case.name}
    try:
        again = load(path, options.get("case"))
    except InputError:
        return None
    if arguments(again) != arguments(case) or [*hashes(again)] != [*hashes(case)]:
        return None
    given = {key: getattr(case, key) for key in ("formula", "op", "standard", "reference")}
    return path, options | {key: value for key, value in given.items() if value and value != getattr(again, key)}


def _loading(case: Case) -> tuple[Text, str, dict[str, Any]]:
    """What the reader must do first, if anything. Then the path and the keywords that load the case."""
    origin = _origin(case)
    return (Text(""), *origin) if origin else (Text(tr(_IN_MEMORY)), "case", {"reference": case.reference})


def diagnosis_command(case: Case, allowed: list[str]) -> Iterator[Block]:
    first, path, options = _loading(case)
    yield first
    yield Code(shlex.join(command_words("diagnose", path, options | {"allow": allowed})))


def python_call(case: Case, call: str) -> Iterator[Block]:
    """With a line that loads the case, if the call takes one."""
    if "(case," in call:
        first, path, options = _loading(case)
        yield first
        keywords = "".join(f", {key}={_typed(value)!r}" for key, value in options.items() if value)
        call = f"case = wb.load({path!r}{keywords})\n{call}"
    yield Code(call)
    if "<" in call:
        yield Text(tr("Replace each name in angle brackets with the Python object that it stands for."), quiet=True)


def on_its_own(
    case: Case, diagnosis: Diagnosis | None, summary: str, how: RegressionCase | None = None
) -> Iterator[Block]:
    """The case as a row for TTK, and as a script, wherever it can be one."""
    from workbench.experiments.fix.regression import RegressionCase
    from workbench.experiments.fix.reproducer import reproducer
    from workbench.experiments.judge import KnownDefect

    how = how or RegressionCase("", case, True)
    with suppress(InputError):
        if not how.earlier:
            yield from _for_ttk(case)
    tensors = [tensor for each in (case, *how.earlier) for tensor in each.tensors.values()]
    size = sum(tensor.storage.nbytes for tensor in tensors)
    size += sum(output.storage_size * output.dtype.itemsize for output in case.outputs.values())
    with suppress(InputError):
        script = reproducer(case, how, summary, KnownDefect.of(diagnosis)) if size <= _LARGEST_EMBEDDED else ""
        if 0 < len(script) <= _LARGEST_EMBEDDED:
            yield Text(tr(_SCRIPT))
            yield Section("reproduce.py", [Code(script.strip(), language="python")], attached=True)


def _for_ttk(case: Case) -> Iterator[Block]:
    from workbench.readers.formats.ttk.write import mode_of, row_of

    op = case.op or ""
    # Any other name would only be a guess at the kernel's.
    if op.startswith(("aclnn", "torch.")) or str(case.provenance.get("format")).startswith("TTK"):
        row = row_of("failing_case", case)
        csv.writer(table := io.StringIO(), lineterminator="\n").writerows([row, row.values()])
        command = f"python3 -m ttk {mode_of(op)} -i case.csv"
        yield Text(tr(_TTK, command=command))
        yield Code(table.getvalue().strip(), language="csv")
