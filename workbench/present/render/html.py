"""Documents as HTML that has no script and loads nothing: a whole page, or a notebook cell."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

from workbench.messages import language
from workbench.present.document import Block, Cell, Code, Document, Facts, Figure, Grid, Items, Marked, Section, Text
from workbench.present.render.text import cell_text, filled, printable, spans

_LONG_WORD = re.compile(r"[!-~]{25}")  # must be broken, or it pushes the other columns off the page
_SHORT = 12  # characters that stay on one line
# not a message
_PAGE = """<!doctype html>
<html lang="{language}">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<main class="wb wb-page">{body}</main>
</body>
</html>
"""


def as_page(document: Document) -> str:
    return page(document.title, _body(document, cell=False))


def as_cell(document: Document) -> str:
    return _styled(_body(document, cell=True))


def as_fragment(blocks: Iterable[Block]) -> str:
    """A notebook cell without a verdict."""
    return _styled(_blocks(blocks, True, 2))


def page(title: str, body: str, more_style: str = "") -> str:
    """A whole page around `body`, which is HTML."""
    tag = "zh-CN" if language() == "zh" else "en"
    return printable(_PAGE.format(language=tag, title=escape(title), style=_style() + more_style, body=body))


def _styled(body: str) -> str:
    return printable(f'<div class="wb tex2jax_ignore"><style>{_style()}</style>{body}</div>')


def _style() -> str:
    return files(__package__).joinpath("report.css").read_text(encoding="utf-8")


def _body(document: Document, cell: bool) -> str:
    blocks = document.blocks
    first = len(document.opening())
    verdict = f'<span class="wb-verdict">{escape(document.verdict)}</span> ' if document.verdict else ""
    tag = "div" if cell else "h1"  # a heading in a cell would join the notebook's table of contents
    return (
        f'<header class="wb-{document.status}"><p class="wb-title">{escape(document.title)}</p>'
        f'<{tag} class="wb-headline">{verdict}{_prose(document.headline)}</{tag}>'
        f"{_blocks(blocks[:first], cell, 2)}</header>\n{_blocks(blocks[first:], cell, 2)}"
    )


def _blocks(blocks: Iterable[Block], cell: bool, level: int) -> str:
    return "\n".join(filter(None, (_block(block, cell, level) for block in filled(blocks))))


def _block(block: Block, cell: bool, level: int) -> str:
    match block:
        case Text(text, quiet):
            return f'<p class="wb-quiet">{_prose(text)}</p>' if quiet else f"<p>{_prose(text)}</p>"
        case Code(text):
            return f"<pre>{escape(text)}</pre>"
        case Facts():
            rows = "".join(f"<dt>{_prose(label)}</dt><dd>{_cell(value)}</dd>" for label, value in block.shown())
            return f"<dl>{rows}</dl>"
        case Items(items, numbered):
            tag = "ol" if numbered else "ul"
            return f"<{tag}>{''.join(f'<li>{_prose(item)}</li>' for item in items)}</{tag}>"
        case Grid():
            return _table(block)
        case Figure():
            from workbench.present.plots.style import as_svg

            source = f"data:image/svg+xml;base64,{base64.b64encode(as_svg(block)).decode()}"
            image = f'<img src="{source}" alt="{escape(block.caption)}">'
            return f"<figure><div>{image}</div><figcaption>{_prose(block.caption)}</figcaption></figure>"
        case Section() if inner := _blocks(block.contents(), cell, level + 1):
            title = _prose(block.title)
            if cell or block.attached:
                state = "" if block.folded or block.attached else " open"
                return f"<details{state}><summary>{title}</summary>{inner}</details>"
            return f"<section><h{level}>{title}</h{level}>{inner}</section>"
    return ""


def _table(table: Grid) -> str:
    """Each cell carries its column's name, for screens on which a row has to wrap."""
    numeric = table.numeric()

    def entry(tag: str, value: Cell, column: int) -> str:
        text = cell_text(value)
        kind = "wb-long" if _LONG_WORD.search(text) else "wb-short" if len(text) <= _SHORT else "wb-text"
        kind = "wb-number" if numeric[column] else kind
        return f'<{tag} class="{kind}" data-label="{escape(table.columns[column])}">{_cell(value)}</{tag}>'

    def line(tag: str, row: Sequence[Cell]) -> str:
        return f"<tr>{''.join(entry(tag, value, column) for column, value in enumerate(row))}</tr>"

    head = line("th", table.columns)
    body = "".join(line("td", row) for row in table.rows)
    caption = f'<p class="wb-quiet">{_prose(table.caption)}</p>' if table.caption else ""
    return f'<div class="wb-table wb-rows"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>{caption}'


def _cell(cell: Cell) -> str:
    match cell:
        case Code(text, unlike=unlike) if unlike:
            marked = (escape(own) if own == other else f"<b>{escape(own)}</b>" for own, other in zip(text, unlike))
            return f'<code class="wb-bits">{"".join(marked)}</code>'
        case Code(text, note):
            remark = f'<div class="wb-quiet">{_prose(note)}</div>' if note else ""
            return f"<code>{escape(text)}</code>{remark}"
        case Marked(text, status):
            return f'<span class="wb-marked wb-{status}">{_prose(text)}</span>'
    return _prose(cell_text(cell))


def _prose(text: str) -> str:
    return "".join(f"<code>{escape(piece)}</code>" if code else escape(piece) for piece, code in spans(text))
