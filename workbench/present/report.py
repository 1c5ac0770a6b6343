"""Any result in any medium."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from workbench.errors import InputError
from workbench.files import write_text
from workbench.messages import labelled, tr
from workbench.present.document import Document, Facts, Marked, Section
from workbench.present.phrases import term
from workbench.present.render.html import as_cell, as_page
from workbench.present.render.markdown import as_markdown
from workbench.present.render.text import as_text
from workbench.result import Result

Medium = Literal["text", "notebook", "html", "markdown"]

# The module of `describe/` for each class of result. Names stand for both, so that only the one needed is imported.
DESCRIBERS = {
    "ActedAs": "scalar",
    "Case": "case",
    "Comparison": "comparison",
    "Diagnosis": "diagnosis",
    "Investigation": "investigation",
    "Leads": "source",
    "RouteStudy": "routes",
    "SourceReport": "source",
    "SummationOrder": "summation",
    "Triage": "triage",
}
_RENDERERS = {"text": as_text, "notebook": as_cell, "html": as_page, "markdown": as_markdown}
_SUFFIXES: dict[str, Medium] = {".html": "html", ".htm": "html", ".md": "markdown"}


def describe(result: Any) -> Document:
    """Of several results, the first leads and the others follow as sections. None stands for no result."""
    if not isinstance(result, list | tuple) or not (given := [each for each in result if each is not None]):
        return result if isinstance(result, Document) else _describer(result).describe(result)
    first, *others = map(describe, given)
    lines = [(other.title, Marked(labelled(other.verdict, other.headline), other.status)) for other in others]
    sections = [Section(labelled(other.title, other.headline), other.blocks) for other in others]
    opening = first.opening()
    return replace(first, blocks=[*opening, Facts(lines), *first.blocks[len(opening) :], *sections])


def data(result: Any) -> Any:
    """What `--json` gives for a result."""
    return _describer(result).data(result)


def render(result: Any, medium: Medium = "text") -> str:
    return _RENDERERS[medium](describe(result))


def report(
    result: Any, path: str | Path, *, source: str | Path | None = None, environment: Mapping[str, str] | None = None
) -> Path:
    """Write a result, or a list of them, as a self-contained `.html` page, or as `.md` for a bug tracker.

    `source` is an operator source tree in which to look for the cause. `environment` adds what no dump records.
    """
    document = describe(result)
    if source is not None:
        from workbench.present.describe.source import leads_for, with_leads

        document = with_leads(document, leads_for(result[0] if isinstance(result, list | tuple) else result, source))
    if environment:
        facts = Facts([(term(name), str(value)) for name, value in environment.items()])
        document = replace(document, blocks=[*document.blocks, Section(tr("Environment"), [facts], part="environment")])
    return write_text(path, render(document, medium_for(path)))


def medium_for(path: str | Path) -> Medium:
    if (medium := _SUFFIXES.get(Path(path).suffix.lower())) is None:
        raise InputError(tr("{path}: a report is HTML or Markdown; end its name with .html or .md", path=path))
    return medium


def _describer(result: Any) -> ModuleType:
    for kind in type(result).__mro__:
        if issubclass(kind, Result) and kind.__name__ in DESCRIBERS:
            return importlib.import_module(f"workbench.present.describe.{DESCRIBERS[kind.__name__]}")
    name = type(result).__name__
    raise InputError(tr("a {type} cannot be shown; give a result, such as that of `diagnose`", type=name))
