"""Documents as terminal text."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator

from workbench.messages import labelled, tr
from workbench.present.document import Block, Cell, Code, Document, Facts, Grid, Items, Marked, Section, Text

_WIDTH = 116
# A line may end at a space or beside a Chinese character, but must not start with closing punctuation.
_WORD = re.compile(r"\s*(?:[\u4e00-\u9fff][，。；：、）”]*|[^\s\u4e00-\u9fff]+)")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def as_text(document: Document) -> str:
    first = labelled(document.verdict, document.headline)
    return printable("\n".join([first, *(f"  {line}".rstrip() for line in _lines(document.blocks))]))


def printable(text: str) -> str:
    """Names come from dumps, and must not steer the terminal or fail to encode."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def filled(blocks: Iterable[Block]) -> Iterator[Block]:
    """The blocks that have something to show."""
    for block in blocks:
        match block:
            case Text("") | Code("") | Items([]) | Grid(_, []):
                pass
            case Facts() if not block.shown():
                pass
            case _:
                yield block


def cell_text(cell: Cell) -> str:
    match cell:
        case Code(text) | Marked(text):
            return text
        case bool():
            return tr("yes") if cell else tr("no")
        case int():
            return f"{cell:,}"
        case float():
            return f"{cell:.4g}"
    return "" if cell is None else str(cell)


def spans(text: str) -> list[tuple[str, bool]]:
    """The pieces of a text, each with whether it is code. An unpaired backtick is an ordinary character."""
    pieces = text.split("`")
    if len(pieces) % 2 == 0:
        return [(text, False)]
    return [(piece, number % 2 == 1) for number, piece in enumerate(pieces) if piece]


def _lines(blocks: Iterable[Block]) -> Iterator[str]:
    for block in filled(blocks):
        match block:
            case Text(text):
                yield from _wrapped("", text)
            case Code(text):
                yield from text.splitlines()
            case Facts():
                width = max(_width(label) for label, _ in block.shown())
                for label, value in block.shown():
                    start = _padded(label, max(width, 8) + 2)
                    yield from _code(start, value) if isinstance(value, Code) else _wrapped(start, cell_text(value))
            case Items(items, numbered):
                for number, item in enumerate(items, 1):
                    yield from _wrapped(f"{number}. " if numbered else "- ", item)
            case Grid():
                yield from _table(block)
            case Section(detail=False) if inner := list(_lines(block.contents())):
                yield from ("", block.title, *(f"  {line}" for line in inner))


def _code(start: str, code: Code) -> Iterator[str]:
    beside = f"{code.text}       {code.note}"
    if _width(start + beside) <= _WIDTH:
        yield from _wrapped(start, beside, fold=False)
    else:
        yield from _wrapped(start, code.text, fold=False)
        yield from _wrapped(" " * _width(start), code.note)


def _wrapped(start: str, text: str, fold: bool = True) -> Iterator[str]:
    lines = text.splitlines()
    if fold:
        lines = [piece for line in lines for piece in folded(line, max(_WIDTH - _width(start), 40))]
    for number, line in enumerate(lines):
        yield (" " * _width(start) if number else start) + line


def folded(text: str, width: int) -> list[str]:
    """Lines that fit a terminal's columns, unless one word is longer."""
    lines: list[str] = []
    for word in _WORD.findall(text):
        if lines and _width(lines[-1] + word) <= width:
            lines[-1] += word
        else:
            lines.append(word.lstrip())
    return lines


def _table(table: Grid) -> Iterator[str]:
    rows = [[" ".join(cell_text(cell).splitlines()) for cell in row] for row in (table.columns, *table.rows)]
    widths = [max(map(_width, column)) for column in zip(*rows)]
    numeric = table.numeric()
    for row in rows:
        yield "  ".join(_padded(*cell) for cell in zip(row, widths, numeric))
    yield from _wrapped("", table.caption)


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def _padded(text: str, width: int, right: bool = False) -> str:
    space = " " * (width - _width(text))
    return space + text if right else text + space
