"""What a check is, and what it reports."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from workbench.messages import Message, tr
from workbench.source.cpp import SourceFile

if TYPE_CHECKING:
    from workbench.source.operators import Tree

Severity = Literal["error", "note"]
_MAX_SHOWN = 200  # characters of a line


@dataclass(frozen=True)
class Hit:
    operator: str
    check: str
    severity: Severity  # "error" only for what can change a result
    file: str  # relative to the folder that was checked
    line: int
    code: str  # that line
    message: str
    remedy: str
    decided: bool = True  # false where the check cannot tell

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Place:
    file: SourceFile
    position: int

    @property
    def line(self) -> int:
        return self.file.line(self.position)

    @property
    def code(self) -> str:
        return self.file.code.split("\n")[self.line - 1].strip()[:_MAX_SHOWN]

    def __str__(self) -> str:
        return f"{self.file.path.name}:{self.line}"


@dataclass(frozen=True)
class Remark:
    """What a check's search yields. `SourceCheck.run` makes it a hit."""

    severity: Literal["error", "note", "cannot tell"]
    operator: str
    place: Place
    message: Message
    remedy: str


@dataclass(frozen=True)
class SourceCheck:
    name: str
    title_template: str
    search: Callable[[Tree], Iterable[Remark]]
    mechanisms: tuple[str, ...] = ()  # how the fault can show in a diagnosis (`Cause.mechanism`), likeliest first

    @property
    def title(self) -> str:
        return tr(self.title_template)

    def run(self, tree: Tree) -> list[Hit]:
        return list(dict.fromkeys(self._hit(remark) for remark in self.search(tree)))

    def _hit(self, remark: Remark) -> Hit:
        return Hit(
            operator=remark.operator,
            check=self.name,
            severity="error" if remark.severity == "error" else "note",
            file=remark.place.file.path.as_posix(),
            line=remark.place.line,
            code=remark.place.code,
            message=remark.message,
            remedy=remark.remedy,
            decided=remark.severity != "cannot tell",
        )
