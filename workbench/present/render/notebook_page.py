"""A notebook as one page in the report's style. Whatever it holds, the page loads nothing and runs nothing."""

from __future__ import annotations

import base64
import itertools
import re
from collections.abc import Iterator, Mapping
from html import escape, unescape
from importlib.resources import files
from typing import Any

import mistune
import nh3
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from workbench.messages import tr
from workbench.present.describe.provenance import provenance
from workbench.present.document import Cell
from workbench.present.render.html import as_fragment, page
from workbench.present.widgets import PICTURE, widget_style

_WIDGET = "application/vnd.jupyter.widget-view+json"
_IMAGES = ("image/svg+xml", "image/png", "image/jpeg", "image/gif")
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_MARKDOWN = mistune.create_markdown(
    renderer=mistune.HTMLRenderer(escape=False, allow_harmful_protocols=["attachment:"]),
    plugins=["table", "strikethrough"],
)


def _kept(tag: str, attribute: str, value: str) -> str | None:
    """An image must be inside the page. A link leads to a web page or a place in this one, and only when clicked."""
    starts = {"src": ("data:image/",), "href": ("https://", "http://", "#")}.get(attribute)
    return value if starts is None or value.startswith(starts) else None


_CLEANER = nh3.Cleaner(
    tags=nh3.ALLOWED_TAGS - {"area", "map"} | {"section", "tfoot"},
    attributes={
        "*": {"class", "style", "title"},
        "a": {"href"},
        "details": {"open"},
        "img": {"src", "alt"},
        "ol": {"start"},
        **{tag: {"colspan", "rowspan", "data-label"} for tag in ("td", "th")},
    },
    attribute_filter=_kept,
    url_schemes={"data", "http", "https"},
    # None of these can take a URL.
    filter_style_properties={"background-color", "color", "font-style", "font-weight", "text-align", "width"},
)


def as_page(notebook: Any, name: str, facts: Mapping[str, Cell]) -> str:
    """The title, then the outputs of cells tagged "conclusion", then every cell. `facts` join the provenance."""
    cells = list(notebook.cells)
    parts = ["".join(_cell(cell)) for cell in cells]
    place = next((n for n, part in enumerate(parts) if cells[n].cell_type == "markdown" and "</h1>" in part), None)
    heading = f"<h1>{escape(name)}</h1>"
    if place is not None and parts[place].startswith("<h1>"):
        start, end, rest = parts.pop(place).partition("</h1>")
        heading = start + end
        parts.insert(0, rest)
    tagged = [cell for cell in cells if "conclusion" in cell.metadata.get("tags", ())]
    first = "".join(shown for cell in tagged for shown in _outputs(cell))
    body = _CLEANER.clean(heading + first) + "\n".join(map(_CLEANER.clean, parts))
    closing = as_fragment([provenance(None, facts)]).replace("<details>", "<details open>")
    sheets = files(__package__).joinpath("notebook.css").read_text("utf-8") + widget_style()
    return page(unescape(nh3.clean(heading, tags=set())), body + closing, sheets)


def _cell(cell: Any) -> Iterator[str]:
    if cell.cell_type == "markdown":
        text = str(_MARKDOWN(cell.source))
        for name, bundle in cell.get("attachments", {}).items():
            text = text.replace(f'"attachment:{name}"', f'"{escape(_image(bundle))}"')
        yield text
    elif cell.cell_type == "code" and cell.source.strip():
        yield f'<pre class="wb-source">{highlight(cell.source, PythonLexer(), HtmlFormatter(nowrap=True))}</pre>'
        yield from _outputs(cell)
    elif cell.source.strip():
        yield _plain(cell.source)


def _outputs(cell: Any) -> Iterator[str]:
    """A view is followed by its latest picture, which replaces the one from when it was first shown."""
    outputs: list[Any] = [*cell.get("outputs", ()), {}]
    for output, following in itertools.pairwise(outputs):
        if _WIDGET not in output.get("data", ()) or PICTURE not in following.get("data", ()):
            yield _output(output)


def _output(output: Any) -> str:
    if output.output_type == "error":
        return _plain(f"{output.ename}: {output.evalue}", "wb-error")
    if output.output_type == "stream":
        # A progress bar writes over its own line.
        return _plain("\n".join(line.rpartition("\r")[2] for line in re.split(r"\r?\n", output.text)))
    data = output.data
    if markup := data.get(PICTURE) or data.get("text/html"):
        # Cleaned alone, so that an element left open cannot swallow the outputs after it.
        return _CLEANER.clean(markup)
    if source := _image(data):
        return f'<img class="wb-plain" src="{escape(source)}" alt="{escape(data.get("text/plain", ""))}">'
    if "text/markdown" in data:
        return _CLEANER.clean(str(_MARKDOWN(data["text/markdown"])))
    text = data.get("text/latex") or data.get("text/plain", "")
    if _WIDGET not in data:
        return _plain(text)
    # The workbench's own views came with a picture, as HTML. A progress bar has nothing to show afterwards.
    note = escape(tr("A widget, as it was first shown. Run the notebook to use it."))
    return "" if "%|" in text else f'<div class="wb-still"><p class="wb-quiet">{note}</p>{_plain(text)}</div>'


def _image(bundle: Mapping[str, str]) -> str:
    """Even an SVG is inert as the source of an `img`."""
    if (kind := next((kind for kind in _IMAGES if kind in bundle), None)) is None:
        return ""
    encoded = base64.b64encode(bundle[kind].encode()).decode() if "svg" in kind else "".join(bundle[kind].split())
    return f"data:{kind};base64,{encoded}"


def _plain(text: str, kind: str = "wb-stream") -> str:
    return f'<pre class="{kind}">{escape(_TERMINAL_CODES.sub("", text).rstrip())}</pre>' if text.strip() else ""
