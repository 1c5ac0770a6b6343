"""Documents as Markdown, in the form that bug trackers ask for. It is for posting, so it names no local folder."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from html import escape

from workbench.messages import labelled, later, tr
from workbench.present.document import Block, Cell, Code, Document, Facts, Grid, Items, Section, Text
from workbench.present.render.text import cell_text, filled, printable, spans

# Brackets act only as part of a link, and underscores only at the edge of a word.
_SPECIAL = re.compile(r"[\\`*<>|&#~$@]|(?<=\])[(\[:]|(?<![^\W_])_|_(?![^\W_])")
_FOLDERS = re.compile(r"(?<![\w/.)\]~])~?/[A-Za-z][\w.-]*/(?:[^\s/]+/)*(?=[^\s/])", re.ASCII)  # of an absolute path
_FORM = {  # the fields of the CANN trackers' bug form, after the first
    later("Environment"): ("environment",),
    later("Steps to reproduce the issue"): ("steps", "command"),
    later("Describe the expected behavior"): ("expected",),
    later("Related log / screenshot"): ("evidence",),
}


def as_markdown(document: Document) -> str:
    blocks = document.blocks
    sections = [block for block in blocks if isinstance(block, Section)]
    verdict = labelled(document.verdict, document.headline)
    conclusion = [f"**{_prose(verdict)}**", *_paragraphs((b for b in blocks if not isinstance(b, Section)), 3)]
    paragraphs = [f"# {_prose(document.title)}"]
    if all(section.part == "evidence" for section in sections):
        paragraphs += [*conclusion, *_paragraphs(sections, 2)]
    else:
        paragraphs += [f"## {tr('Describe the current behavior')}", *conclusion]
        for title, parts in _FORM.items():
            chosen: list[Block] = [section for part in parts for section in sections if section.part == part]
            if parts == ("environment",):
                chosen = [block for section in sections if section.part in parts for block in section.contents()]
            paragraphs += _paragraphs([Section(tr(title), chosen)], 2)
    return printable("\n\n".join(paragraphs)) + "\n"


def _paragraphs(blocks: Iterable[Block], level: int) -> Iterator[str]:
    for block in filled(blocks):
        match block:
            case Text(text):
                yield _prose(text)
            case Code(text, language=language):
                fence = _fence(text, 3)
                yield f"{fence}{language or 'text'}\n{text if language else _without_folders(text)}\n{fence}"
            case Facts():
                yield "\n".join(
                    f"- **{tr('{label}:', label=_prose(label))}** {_cell(value)}" if label else f"  - {_cell(value)}"
                    for label, value in block.shown()
                )
            case Items(items, numbered):
                yield "\n".join(f"{f'{n}.' if numbered else '-'} {_prose(item)}" for n, item in enumerate(items, 1))
            case Grid(columns, rows, caption):
                head, *body = ([re.sub(r"\\?\|", r"\\|", _cell(cell)) for cell in row] for row in (columns, *rows))
                rule = ["--:" if numeric else "---" for numeric in block.numeric()]
                yield "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body))
                yield from _paragraphs([Text(caption)], level)
            case Section(attached=True) if inner := list(_paragraphs(block.contents(), level)):
                yield from (f"<details><summary>{escape(block.title)}</summary>", *inner, "</details>")
            case Section() if inner := list(_paragraphs(block.contents(), level + 1)):
                yield from (f"{'#' * level} {_prose(block.title)}", *inner)


def _without_folders(text: str) -> str:
    """A path under the working folder becomes relative, and any other keeps only its last name."""
    here = os.path.join(os.getcwd(), "")
    return _FOLDERS.sub(lambda found: found[0].removeprefix(here) if found[0].startswith(here) else "", text)


def _cell(cell: Cell) -> str:
    if isinstance(cell, Code):
        return tr("{text} ({note})", text=_code(cell.text), note=_prose(cell.note)) if cell.note else _code(cell.text)
    return _prose(cell_text(cell))


def _prose(text: str) -> str:
    text = " ".join(_without_folders(text).split())
    pieces = (_code(piece) if code else _SPECIAL.sub(r"\\\g<0>", piece) for piece, code in spans(text))
    return re.sub(r"^(\d*)([-+.)])(?= )", r"\1\\\2", "".join(pieces))


def _code(text: str) -> str:
    fence = _fence(text, 1)
    space = " " if "`" in text else ""
    return f"{fence}{space}{'; '.join(_without_folders(text).splitlines())}{space}{fence}" if text else ""


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
