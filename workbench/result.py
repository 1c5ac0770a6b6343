"""What every result can do: print, display in a notebook and become a report."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import workbench


class Result:
    """A base with no state. It reaches `present` through the top-level package, and only when it is shown."""

    def __str__(self) -> str:
        return workbench.render(self, "text")

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        # Unlike `_repr_pretty_`, this wins over a subclass's one-line `__repr__`, and leaves lists of results short.
        return {"text/plain": str(self)}

    def _repr_html_(self) -> str:
        return workbench.render(self, "notebook")

    def report(self, path: str | Path, **options: Any) -> Path:
        """Write a self-contained `.html` page, or a `.md` file for a bug tracker. See `wb.report` for the options."""
        return workbench.report(self, path, **options)
