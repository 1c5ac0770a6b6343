"""From a diagnosis to the source lines that may be its cause, and to other operators with the same pattern."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from workbench.result import Result
from workbench.solve.diagnosis import Diagnosis
from workbench.source.checks import CHECKS
from workbench.source.cpp import squashed
from workbench.source.hit import Hit
from workbench.source.report import check_source


@dataclass(frozen=True, repr=False)
class Leads(Result):
    """Leads, not proof: the tree need not be what was built, and no sibling has been run."""

    root: str
    operator: str | None  # the case's operator, as the tree spells it; None if it is unnamed or not there
    mechanisms: list[str]  # those of the finding that a check can see in source
    hits: list[Hit]  # in that operator, and able to cause one of the mechanisms
    others: list[Hit]  # its remaining errors
    siblings: list[Hit]  # the same pattern in other operators

    def __repr__(self) -> str:
        return f"<Leads in {self.root!r}: {len(self.hits)} in the operator, {len(self.siblings)} in others>"


def leads(diagnosis: Diagnosis, folder: str | Path) -> Leads:
    report = check_source(folder)
    operator = _operator(diagnosis.case.op or "", report.operators)
    finding = diagnosis.finding if diagnosis.verdict == "defect" else None
    causes = [cause.mechanism for cause in finding.causes if not cause.sound] if finding else []
    checks = [check for check in CHECKS if set(check.mechanisms) & set(causes)]
    matching = [hit for hit in report if hit.check in {check.name for check in checks}]
    hits = [hit for hit in matching if hit.operator == operator]
    return Leads(
        root=report.root,
        operator=operator,
        mechanisms=[cause for cause in dict.fromkeys(causes) if any(cause in check.mechanisms for check in checks)],
        hits=hits,
        others=[hit for hit in report.errors if hit.operator == operator and hit not in hits],
        siblings=[hit for hit in matching if hit.operator != operator and hit.severity == "error"],
    )


def _operator(op: str, operators: list[str]) -> str | None:
    """`aclnnForeachLogInplace`, `ForeachLogInplace` and `foreach_log_inplace` are one operator."""
    name = re.sub(r"^aclnn|getworkspacesize$", "", squashed(op))
    known = {squashed(operator): operator for operator in operators}
    return known.get(name) or known.get(name.removeprefix("inplace"))
