"""A formula as its author wrote it: the name of each assigned value, and the line of a reference that made each step."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.formula.tree import Node, Program


class SourceLine(NamedTuple):
    file: str
    number: int
    text: str  # the whole statement, as it stands in the file


@dataclass(frozen=True, eq=False)
class Listing:
    program: Program
    names: dict[Node, str] = field(default_factory=dict)  # in the order of their assignments; no two are the same
    lines: dict[Node, tuple[SourceLine, ...]] = field(default_factory=dict)  # a helper's line comes before its caller's
    rounded: dict[Node, str] = field(default_factory=dict)  # the 16-bit dtype in which the reference holds a value
