"""From a diagnosis to the source lines that may be its cause, and to other operators with the same pattern."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from workbench.backends.aclnn.header import plain
from workbench.result import Result
from workbench.solve.diagnosis import Diagnosis
from workbench.source.checks import CHECKS
from workbench.source.hit import Hit
from workbench.source.report import check_source


@dataclass(frozen=True, repr=False)
class Leads(Result):
    """Leads, not proof: the tree need not be what was built, and no sibling has been run."""

    root: str
    operator: str | None  # the case's, as the tree spells it; None if it is unnamed or not there
    mechanisms: list[str]  # of the finding
    hits: list[Hit]  # in that operator, and able to cause one of the mechanisms
    others: list[Hit]  # its remaining errors
    siblings: list[Hit]  # the same pattern in other operators

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"proof": False}

    def __repr__(self) -> str:  # not a message
        return f"<Leads in {self.root!r}: {len(self.hits)} in the operator, {len(self.siblings)} in others>"


def leads(diagnosis: Diagnosis, folder: str | Path) -> Leads:
    """The hits in `folder` that could give this finding. The operator is the case's `op`, or else its name."""
    report = check_source(folder)
    case = diagnosis.case
    finding = diagnosis.finding
    operator = _operator(case.op or case.name, report.operators)
    mechanisms = list(dict.fromkeys(cause.mechanism for cause in finding.causes if not cause.sound)) if finding else []
    able = {check.name for check in CHECKS if set(check.mechanisms) & set(mechanisms)}
    own = [hit for hit in report if hit.operator == operator]
    matching = [hit for hit in own if hit.check in able]
    hits = [hit for hit in matching if hit.severity == "error"] or matching
    # Without the operator's own source to confirm a pattern, only a check's likeliest mechanism points to it.
    likeliest = {check.name for check in CHECKS if set(check.mechanisms[:1]) & set(mechanisms)}
    patterns = {hit.check for hit in hits if hit.severity == "error"} if operator else likeliest
    return Leads(
        root=report.root,
        operator=operator,
        mechanisms=mechanisms,
        hits=hits,
        others=[hit for hit in own if hit.severity == "error" and hit not in hits],
        siblings=[hit for hit in report.errors if hit.check in patterns and hit.operator != operator],
    )


def _operator(op: str, operators: list[str]) -> str | None:
    """`aclnnInplaceXxx` runs the kernel of Xxx, unless there is an operator of its own name."""
    name = plain(op).removesuffix("getworkspacesize")
    known = {plain(operator): operator for operator in operators}
    return known.get(name) or known.get(name.removeprefix("inplace"))
