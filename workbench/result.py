"""What every result can do: print, display in a notebook and become a report."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import workbench


class Result:
    """A base with no state. It reaches `present` through the top-level package, and only when it is shown."""

    def __str__(self) -> str:
        return workbench.render(self, "text")

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        # Inside a list or a dictionary, the one-line form reads better.
        printer.text(repr(self) if len(printer.stack) > 1 else str(self))

    def _repr_html_(self) -> str:
        return workbench.render(self, "notebook")

    def report(self, path: str | Path) -> Path:
        """Write a self-contained `.html` page, or a `.md` file for a bug tracker."""
        return workbench.report(self, path)
