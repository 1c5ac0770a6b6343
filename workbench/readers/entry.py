"""One case among many, described without reading its tensors."""

from __future__ import annotations

import keyword
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from workbench.case import Case, Scalar, Tensor
from workbench.errors import InputError
from workbench.files import files_named
from workbench.messages import tr
from workbench.readers.guard import reading

T = TypeVar("T")
TENSOR_SUFFIXES = (".npy", ".pt", ".bin")


@dataclass(frozen=True)
class Options:
    """What a user can add to a dump. These are the keywords of `wb.load` and `wb.cases`."""

    formula: str | None = None
    op: str | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)  # inputs to add or replace, by name
    standard: str | Mapping[str, Any] | None = None
    reference: str | Callable[..., Any] | None = None  # a function, or FILE.py:NAME, which is run
    plugin: str | Path | None = None  # a TTK plugin, or a folder of them, which is run
    dumps: Sequence[str | Path] | str | Path = ()  # where a table's dumps are, if not beside it
    sheet: str | None = None
    dtype: str | None = None  # of raw files that record none
    shape: str | Sequence[int] | None = None
    seed: int = 0  # for the inputs of rows that have no dump

    @property
    def files(self) -> list[str]:
        return files_named([self.arguments, self.reference, self.plugin])


@dataclass(frozen=True)
class CaseEntry:
    """What `wb.cases` lists. It pickles, so that another process can load the case."""

    name: str
    format: str
    path: str
    read: Callable[[], Case] | None = field(default=None, repr=False)
    outline: Callable[[], Case] | None = field(default=None, repr=False)  # the case without tensor values
    op: str | None = None
    inputs: str = ""  # such as "int32[64,1021], int64"
    dumped: bool = True  # False for a row that has not run, whose inputs are drawn
    error: str | None = None  # why it cannot be read
    note: str = ""  # such as a dtype that cannot be diagnosed
    status: str = ""  # what the tool that wrote it reported
    enabled: bool = True
    chain: str = ""  # the model run that it is a step of; the steps are listed in the order that they ran
    files: tuple[str, ...] = field(default=(), repr=False)  # what loading reads
    spec: str = field(default="", repr=False)  # whatever else decides the case, for telling when it has changed
    passed: bool | None = None  # what `status` means; None if it says neither
    unseen_failure: str | None = None  # one that is reported, and that right values do not disprove, such as an overrun

    def load(self) -> Case:
        if self.error is not None or self.read is None:
            raise InputError(self.error if str(self.error).startswith(self.path) else f"{self.place}: {self.error}")
        with reading(self.place):
            return self.read()

    @property
    def place(self) -> str:
        """How a message names the case."""
        return self.path if Path(self.path).name == self.name else f"{self.path}: {self.name}"


def described_entry(
    name: str, format: str, path: Path, describe: Callable[[], Mapping[str, Any]], **known: Any
) -> CaseEntry:
    """The entry with the fields that `describe` gives, or with the reason why it could not."""
    try:
        with reading(path):
            return CaseEntry(name, format, str(path), **known | dict(describe()))
    except InputError as error:
        return CaseEntry(name, format, str(path), error=str(error).removeprefix(f"{path}: "), **known)


def or_unreadable(path: Path, format: str, find: Callable[[], list[CaseEntry]]) -> list[CaseEntry]:
    """The cases of one file in a folder, or an entry that says why it has none."""
    try:
        return find()
    except InputError as error:
        return [CaseEntry(path.name, format, str(path), error=str(error))]


def of_case(name: str, format: str, path: Path, read: Callable[[], Case], **known: Any) -> CaseEntry:
    """The entry of a case that is cheap to open."""

    def describe() -> dict[str, Any]:
        case = read()
        inputs = signature([(value.dtype.name, getattr(value, "shape", None)) for value in case.inputs.values()])
        return {"read": read, "op": case.op or case.formula, "inputs": inputs, "dumped": case.has_run}

    return described_entry(name, format, path, describe, **known)


def signature(arguments: Sequence[tuple[str, Sequence[int] | None]], most: int = 4) -> str:
    shown = [dtype if shape is None else f"{dtype}[{','.join(map(str, shape))}]" for dtype, shape in arguments[:most]]
    if len(arguments) <= most:
        return ", ".join(shown)
    return tr("{arguments} and {count} more", arguments=", ".join(shown), count=len(arguments) - most)


def identifier(name: object) -> str:
    """A name that a formula can use."""
    text = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in str(name))
    if keyword.iskeyword(text):
        return f"{text}_"
    return text if text.isidentifier() else f"_{text}"


def argument_name(name: str) -> str:
    """What a file's stem or an archive's member stands for: `x`, or a role such as `y.golden`."""
    return ".".join(map(identifier, name.split("."))) if name.endswith((".golden", ".before")) else identifier(name)


def renamed(originals: Iterable[T], name_of: Callable[[T], str]) -> dict[str, T]:
    """Each original under its new name. Two with the same name are refused, because one would go unjudged."""
    found: dict[str, T] = {}
    for original in originals:
        if (name := name_of(original)) in found:
            message = tr(
                "{first} and {original} would both be called {name}; rename or remove one",
                first=found[name],
                original=original,
                name=name,
            )
            raise InputError(message)
        found[name] = original
    return found


def numbered(letter: Literal["x", "y"], values: Sequence[Any]) -> dict[str, Any]:
    """Positional arguments by name. An omitted one leaves a gap in the numbers, and the only output is plain `y`."""
    alone = letter == "y" and len(values) == 1
    return {"y" if alone else f"{letter}{number}": value for number, value in enumerate(values) if value is not None}


def attribute(value: Any) -> Scalar | Tensor | None:
    """An attribute as an argument. Nested lists of numbers are flattened, and None is an omitted argument."""
    if value is None or isinstance(value, Scalar | Tensor):
        return value
    members = flattened(value)
    if not all(isinstance(member, int | float) for member in members):
        return Scalar.of(str(value))
    return Scalar.of(members if isinstance(value, list | tuple) else value)


def flattened(value: Any) -> list[Any]:
    return [member for part in value for member in flattened(part)] if isinstance(value, list | tuple) else [value]


def attributes(named: Mapping[Any, Any]) -> dict[str, Any]:
    return {identifier(name): attribute(value) for name, value in named.items() if value is not None}
