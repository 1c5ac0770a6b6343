"""Common operators as formulas."""

from __future__ import annotations

from workbench.case import Case


def formula_for(case: Case) -> str | None:
    """The formula of `case.op` in the case's own argument names, or None if the catalogue does not have it."""
    return None
