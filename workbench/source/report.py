"""Run every check on a folder."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from workbench.errors import InputError
from workbench.messages import tr
from workbench.result import Result
from workbench.source.checks import CHECKS
from workbench.source.hit import Hit
from workbench.source.operators import Tree


@dataclass(frozen=True, repr=False)
class SourceReport(Result):
    """Iterating gives the hits, errors first."""

    root: str
    hits: list[Hit]
    operators: list[str]  # every operator whose OpDef or aclnn header was read

    @property
    def errors(self) -> list[Hit]:
        return [hit for hit in self.hits if hit.severity == "error"]

    @property
    def notes(self) -> list[Hit]:
        return [hit for hit in self.hits if hit.severity == "note"]

    def __iter__(self) -> Iterator[Hit]:
        return iter(self.hits)

    def __len__(self) -> int:
        return len(self.hits)

    def __repr__(self) -> str:
        return f"<SourceReport of {self.root!r}: {len(self.errors)} errors, {len(self.notes)} notes>"


def check_source(folder: str | Path) -> SourceReport:
    """Check a source tree, one operator's folder or a folder of installed aclnn headers. Nothing is built or run."""
    tree = Tree(Path(folder).expanduser())
    operators = sorted({*tree.named, *(entry.name for entry in tree.entries)})
    hits = [hit for check in CHECKS for hit in check.run(tree)]
    if not operators and not hits:
        message = tr(
            "{folder}: holds no OpDef class and no aclnn header; "
            "give a source tree, an operator's folder (the one above op_host) or a folder of aclnn headers",
            folder=folder,
        )
        raise InputError(message)
    return SourceReport(str(folder), sorted(hits, key=lambda hit: (hit.severity, not hit.decided)), operators)
