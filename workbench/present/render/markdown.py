"""Documents as Markdown, in the form that bug trackers ask for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from workbench.messages import later, tr
from workbench.present.document import (
    Block,
    Cell,
    Code,
    Document,
    Facts,
    Grid,
    Items,
    Section,
    Text,
    cell_text,
    filled,
    spans,
)
from workbench.present.phrases import labelled
from workbench.present.render.text import printable

# Brackets act only as part of a link, and underscores only at the edge of a word.
_SPECIAL = re.compile(r"[\\`*<>|&#~$@]|(?<=\])[(\[:]|(?<![^\W_])_|_(?![^\W_])")
_FORM = {
    "environment": later("Environment"),
    "steps": later("Steps to reproduce"),
    "expected": later("Expected behaviour"),
    "evidence": later("Evidence"),
}


def as_markdown(document: Document) -> str:
    blocks = filled(document.blocks)
    sections = [block for block in blocks if isinstance(block, Section)]
    verdict = labelled(document.verdict, document.headline)
    conclusion = [f"**{_prose(verdict)}**", *_paragraphs((b for b in blocks if not isinstance(b, Section)), 3)]
    paragraphs = [f"# {_prose(document.title)}"]
    if all(section.part == "evidence" for section in sections):
        paragraphs += [*conclusion, *_paragraphs(sections, 2)]
    else:
        paragraphs += [f"## {tr('Current behaviour')}", *conclusion]
        for part, title in _FORM.items():
            chosen = [section for section in sections if section.part == part]
            alone = len(chosen) == 1 and part != "evidence"
            paragraphs += _paragraphs([Section(tr(title), chosen[0].blocks if alone else chosen)], 2)
    return printable("\n\n".join(paragraphs)) + "\n"


def _paragraphs(blocks: Iterable[Block], level: int) -> Iterator[str]:
    for block in blocks:
        match block:
            case Text(text):
                yield _prose(text)
            case Code(text):
                fence = _fence(text, 3)
                yield f"{fence}text\n{text}\n{fence}"
            case Facts():
                yield "\n".join(
                    f"- **{_prose(label)}:** {_cell(value)}" if label else f"  - {_cell(value)}"
                    for label, value in block.shown()
                )
            case Items(items, numbered):
                yield "\n".join(f"{f'{n}.' if numbered else '-'} {_prose(item)}" for n, item in enumerate(items, 1))
            case Grid(columns, rows, caption):
                head, *body = ([re.sub(r"\\?\|", r"\\|", _cell(cell)) for cell in row] for row in (columns, *rows))
                rule = ["--:" if numeric else "---" for numeric in block.numeric()]
                yield "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body))
                yield from _paragraphs(filled([Text(caption)]), level)
            case Section() if inner := list(_paragraphs(block.contents(), level + 1)):
                yield from (f"{'#' * level} {_prose(block.title)}", *inner)


def _cell(cell: Cell) -> str:
    if isinstance(cell, Code):
        return f"{_code(cell.text)} ({_prose(cell.note)})" if cell.note else _code(cell.text)
    return _prose(cell_text(cell))


def _prose(text: str) -> str:
    pieces = (
        _code(piece) if code else _SPECIAL.sub(r"\\\g<0>", piece) for piece, code in spans(" ".join(text.split()))
    )
    return re.sub(r"^(\d*)([-+.)])(?= )", r"\1\\\2", "".join(pieces))


def _code(text: str) -> str:
    fence = _fence(text, 1)
    space = " " if "`" in text else ""
    return f"{fence}{space}{'; '.join(text.splitlines())}{space}{fence}" if text else ""


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
