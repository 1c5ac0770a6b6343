"""An operator's parameters, read from its installed header."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_DECLARATION = re.compile(r"\baclnnStatus\s+(aclnn\w+)GetWorkspaceSize\s*\(([^()]*)\)")


@dataclass(frozen=True)
class CParameter:
    name: str
    type: str  # "aclTensor*", "int64_t"
    const: bool = False  # says nothing about direction: generated outputs are const too

    @property
    def optional(self) -> bool:
        return "optional" in self.name.lower()


@dataclass(frozen=True)
class Signature:
    name: str  # "aclnnMuls"
    parameters: tuple[CParameter, ...]  # without the closing workspace size and executor


def signatures(header: str) -> Iterator[Signature]:
    for name, parameters in _DECLARATION.findall(_COMMENT.sub(" ", header)):
        yield Signature(name, tuple(_parameter(text) for text in parameters.split(",")[:-2]))


def _parameter(text: str) -> CParameter:
    spelled = re.findall(r"\w+|\*", re.split("[=[]", text)[0])
    words = [word for word in spelled if word != "const"]
    named = len(words) > 1 and words[-1] != "*"
    return CParameter(words.pop() if named else "", "".join(words) + "*" * text.count("["), "const" in spelled)


def plain(name: str) -> str:
    """One spelling for aclnnForeachMul, ForeachMul and foreach_mul."""
    return name.replace("_", "").lower().removeprefix("aclnn")
