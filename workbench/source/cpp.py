"""Just enough C++ to find declarations: comments removed, brackets matched, lines counted.

Operator sources hide statements inside macro arguments and use a dialect (`__aicore__`, `__gm__`) whose headers are
not in the tree. Matching brackets copes with both, where a grammar gives up on the very functions that matter.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

_LITERAL = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'"""
_COMMENT_OR_LITERAL = re.compile(rf"//[^\n]*|/\*.*?(?:\*/|\Z)|{_LITERAL}", re.S)
_DISABLED = re.compile(r"#\s*if\s+0\b(?:(?!#\s*if).)*?#\s*(?:endif|else)", re.S)
_BRACE = re.compile(rf"[{{}}]|{_LITERAL}")
_PUNCTUATION = re.compile(rf"->|[][(){{}}<>,;]|{_LITERAL}")
_LINK = re.compile(r"\s*\.\s*(\w+)\s*\(")
_CONTAINER = re.compile(r"\b(?:namespace|class|struct|extern)\b[^()]*$")


@dataclass(frozen=True)
class Block:
    """A pair of braces and what introduces it."""

    head: str
    start: int
    end: int


@dataclass(frozen=True)
class ChainedCall:
    name: str
    arguments: list[str]
    position: int


@dataclass(eq=False)
class SourceFile:
    path: Path  # relative to the folder being checked
    raw: str

    @cached_property
    def code(self) -> str:
        """The text without comments or `#if 0` regions. Lines keep their numbers."""
        code = _COMMENT_OR_LITERAL.sub(lambda found: _blank(found) if found[0][0] == "/" else found[0], self.raw)
        return _DISABLED.sub(_blank, code)

    def find(self, word: str, pattern: str) -> Iterator[re.Match[str]]:
        """Matches of `pattern`, all of which contain `word`. Most files lack it, and are spared the parsing."""
        return re.finditer(pattern, self.code) if word in self.raw else iter(())

    def line(self, position: int) -> int:
        return self.code.count("\n", 0, position) + 1

    @cached_property
    def _braces(self) -> dict[int, int]:
        opened = []
        pairs = []
        for found in _BRACE.finditer(self.code):
            if found[0] == "{":
                opened.append(found.start())
            elif found[0] == "}" and opened:
                pairs.append((opened.pop(), found.start()))
        return dict(sorted(pairs + [(start, len(self.code)) for start in opened]))

    def closing(self, brace: int) -> int:
        return self._braces.get(brace, brace)

    def statement_start(self, position: int) -> int:
        return max(self.code.rfind(mark, 0, position) for mark in ";{}") + 1

    def blocks_around(self, position: int) -> list[Block]:
        """Outermost first."""
        around = [(start, end) for start, end in self._braces.items() if start < position <= end]
        return [Block(self.code[self.statement_start(start) : start], start, end) for start, end in around]

    def branches_up_to(self, block: Block) -> Iterator[Block]:
        """The block and, if it is an `else`, the branches before it, nearest first."""
        yield block
        while re.search(r"(?<!#)\belse\b", block.head):
            end = self.statement_start(block.start) - 1
            if end not in self._braces.values():
                return
            block = self.blocks_around(end)[-1]
            yield block

    def function_around(self, position: int) -> Block:
        """The whole file, for a position that is in no function."""
        functions = (block for block in self.blocks_around(position) if not _CONTAINER.search(block.head))
        return next(functions, Block("", 0, len(self.code)))


def _blank(found: re.Match[str]) -> str:
    return " " + "\n" * found[0].count("\n")


def bracketed(code: str, opening: int) -> tuple[list[str], int]:
    """The comma-separated items inside the bracket at `opening`, and the position after its partner.

    Angle brackets nest only inside angle brackets. A bracket that is never closed holds nothing.
    """
    openers, closers = ("([{<", ")]}>") if code[opening] == "<" else ("([{", ")]}")
    items = []
    start = opening + 1
    depth = 0
    for found in _PUNCTUATION.finditer(code, opening):
        mark = found[0]
        if mark == ";" and code[opening] == "<":
            break
        depth += (mark in openers) - (mark in closers)
        if depth == 0 or (depth == 1 and mark == ","):
            items.append(code[start : found.start()].strip())
            start = found.end()
        if depth == 0:
            return [item for item in items if item], start
    return [], opening + 1


def chain(code: str, position: int) -> list[ChainedCall]:
    """The calls `.a(...).b(...)` that follow `position`."""
    calls = []
    while link := _LINK.match(code, position):
        arguments, position = bracketed(code, link.end() - 1)
        calls.append(ChainedCall(link[1], arguments, link.start(1)))
    return calls


def words(name: str) -> list[str]:
    """`kTransX2Idx` and `K_TRANS_X2_IDX` both give k, trans, x2, idx."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+", name)]


def squashed(name: str) -> str:
    """A name without its spelling: `MaxPool3D` and `max_pool3_d` are the same."""
    return re.sub(r"[^a-z0-9]", "", name.lower())
