"""Any result in any medium."""

from __future__ import annotations

import importlib
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from workbench.errors import InputError
from workbench.files import write_text
from workbench.present.document import Document

Medium = Literal["text", "notebook", "html", "markdown"]

# Where a result's type is defined, and the module here that has `describe(result)` and `data(result)` for it.
_DESCRIBERS = {
    "workbench.case": "case",
    "workbench.compare": "comparison",
    "workbench.solve.scalars": "scalar",
    "workbench.solve": "diagnosis",
    "workbench.experiments.slow_routes": "routes",
    "workbench.experiments.summation_order": "summation",
    "workbench.experiments": "investigation",
    "workbench.source": "source",
    "workbench.campaign": "triage",
}
_RENDERERS = {
    "text": ("text", "as_text"),
    "notebook": ("html", "as_cell"),
    "html": ("html", "as_page"),
    "markdown": ("markdown", "as_markdown"),
}
_SUFFIXES: dict[str, Medium] = {".html": "html", ".htm": "html", ".md": "markdown"}


def describe(result: Any) -> Document:
    return result if isinstance(result, Document) else _describer(result).describe(result)


def data(result: Any) -> Any:
    """What `--json` gives for a result."""
    return _describer(result).data(result)


def render(result: Any, medium: Medium = "text") -> str:
    module, function = _RENDERERS[medium]
    return getattr(_module(module), function)(describe(result))


def report(result: Any, path: str | Path) -> Path:
    """Write a result as a self-contained `.html` page, or as `.md` for a bug tracker."""
    return write_text(path, render(result, medium_for(path)))


def medium_for(path: str | Path) -> Medium:
    if (medium := _SUFFIXES.get(Path(path).suffix.lower())) is None:
        raise InputError(f"{path}: a report is HTML or Markdown; end its name with .html or .md")
    return medium


def _describer(result: Any) -> ModuleType:
    for kind in type(result).__mro__:
        for home, name in _DESCRIBERS.items():
            if kind.__module__.startswith(home):
                return _module(name)
    raise InputError(f"a {type(result).__name__} cannot be shown; give a result, such as that of `diagnose`")


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"workbench.present.{name}")
