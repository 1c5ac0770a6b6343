"""The blocks from which a result is described, once, for every medium.

Every string is plain text and is escaped by the renderer. A span between backticks is set as code.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Literal

Status = Literal["good", "bad", "undecided", "neutral"]
Part = Literal["environment", "steps", "command", "expected", "evidence"]  # "command" gives the report again


@dataclass(frozen=True)
class Text:
    text: str
    quiet: bool = False  # an aside, set smaller


@dataclass(frozen=True)
class Code:
    """A formula, a command or source lines, shown as they are. Also usable as a cell or as a fact's value."""

    text: str
    note: str = ""  # a remark beside a fact's value
    language: str = ""  # of a file's contents, which are never altered
    unlike: str = ""  # in a cell, a text of the same length; the characters that differ from it are coloured


class Numeral(str):
    """A number that is already text, such as an element's value. It is aligned as a number."""


@dataclass(frozen=True)
class Marked:
    """A cell or a fact's value that is coloured by its status. Its words must carry the meaning alone."""

    text: str
    status: Status


Cell = str | int | float | Code | Marked | None


@dataclass(frozen=True)
class Facts:
    """Labels with their values. A row whose value is None or empty is left out."""

    rows: Sequence[tuple[str, Cell]]

    def shown(self) -> list[tuple[str, Cell]]:
        return [(label, value) for label, value in self.rows if value not in (None, "")]


@dataclass(frozen=True)
class Items:
    items: Sequence[str]
    numbered: bool = False


@dataclass(frozen=True)
class Grid:
    """A table. Columns of numbers are aligned to the right; whole numbers get thousands separators."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""

    def numeric(self) -> list[bool]:
        columns = ([row[n] for row in self.rows if row[n] not in (None, "")] for n in range(len(self.columns)))
        return [bool(cells) and all(type(cell) in (int, float, Numeral) for cell in cells) for cells in columns]


@dataclass(frozen=True)
class Figure:
    """`draw` gets an empty matplotlib figure in the shared style. Text and Markdown never call it."""

    draw: Callable[[Any], object]
    caption: str
    height: float = 2.6  # inches; the width is the page's


@dataclass(frozen=True)
class Section:
    """A titled group, left out if it is empty. Give a function for blocks that are costly to work out."""

    title: str
    blocks: Sequence[Block] | Callable[[], Iterable[Block]]
    detail: bool = False  # left out of terminal text
    folded: bool = False  # closed at first in a notebook
    attached: bool = False  # a file to copy out, closed at first in every medium
    part: Part = "evidence"  # its place in the bug tracker's form

    def contents(self) -> list[Block]:
        return list(self.blocks() if callable(self.blocks) else self.blocks)


Block = Text | Code | Facts | Items | Grid | Figure | Section


@dataclass(frozen=True)
class Document:
    """The terminal's first line is "verdict: headline". Blocks ahead of the first section are the conclusion."""

    title: str  # what was examined, with "(emulated)" where that is so
    verdict: str  # a word or two, or empty
    headline: str
    status: Status  # colours the verdict, and gives the command line's exit status
    blocks: Sequence[Block]

    def opening(self) -> list[Block]:
        return list(takewhile(lambda block: not isinstance(block, Section), self.blocks))
