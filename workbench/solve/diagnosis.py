"""What a diagnosis says. These are plain records: `present` shows them, and they survive pickling."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from workbench.case import Case, Scalar
from workbench.messages import later, listed, tr
from workbench.result import Result

Verdict = Literal["correct", "defect", "unexplained", "undecided"]
Fit = Literal["exact", "close", "region", "partial"]
Evidence = Literal["formula", "trace", "partial trace", "reference function", "golden", "none"]


@dataclass(frozen=True)
class Cause:
    """One edit, as it reads to a kernel's author."""

    mechanism: str  # its class, such as "narrowed scalar"; what `allow` accepts and triage groups by
    summary: str  # "the scalar s passes through float32"
    detail: str = ""  # true of this dump only: "s = 1605116159 acts as 1605116160"
    sound: bool = False  # a sound kernel may do this


@dataclass(frozen=True)
class Change:
    """One assignment of the formula or the reference, as it is and as the kernel computes it."""

    before: str
    after: str  # empty if the kernel leaves it out
    file: str = ""  # with the next two, the reference's own statement
    line: int = 0
    source: str = ""


@dataclass(frozen=True)
class Finding:
    """A computation that reproduces the output. `formula` is the whole of it: `emulate` runs that text."""

    formula: str
    fit: Fit  # "partial" only in `Diagnosis.partial`
    matched: int  # output elements reproduced: bit for bit if "exact", else within noise; garbage is not counted
    total: int
    causes: tuple[Cause, ...] = ()
    gaps: str = ""  # what became of the storage outside the view: "gaps intact"; empty if there is none, or unknown
    lines: list[tuple[str, int]] = field(default_factory=list)  # files and lines of the reference, the likeliest first
    changes: tuple[Change, ...] = ()  # empty if the formula is one expression, or all of it changes

    @property
    def summary(self) -> str:
        """The causes in one line; sound ones only if there are no others."""
        causes = [cause for cause in self.causes if not cause.sound] or self.causes
        return listed([cause.summary for cause in causes] or [tr("the formula as it is written")], later("; "))


@dataclass(frozen=True, repr=False)
class Diagnosis(Result):
    case: Case  # for the diagnosis of a golden, a case whose outputs are that golden
    verdict: Verdict
    summary: str  # one line: the causes, or why there is no verdict
    expected: str | None = None  # the formula that the case should have computed, as `emulate` runs it
    evidence: Evidence = "formula"
    finding: Finding | None = None
    alternatives: list[Finding] = field(default_factory=list)  # that this dump cannot rule out, likeliest first
    golden: Diagnosis | None = None
    scalars: dict[str, int | float] = field(default_factory=dict)  # solved values of scalars that were not recorded
    partial: Finding | None = None  # when unexplained, the candidate that came nearest
    clues: list[str] = field(default_factory=list)  # when unexplained, what the errors follow
    ruled_out: list[str] = field(
        default_factory=list
    )  # mechanisms that were searched to the end and do not reproduce the output
    next_steps: list[str] = field(default_factory=list)  # experiments that would tell more
    caveats: list[str] = field(default_factory=list)  # what this dump, or the time allowed, could not show
    practices: list[str] = field(default_factory=list)  # standard ways to round that the errors need; not defects
    timed_out: bool = False  # the search stopped at its budget
    seconds: float = 0.0

    @property
    def has_formula(self) -> bool:
        """Whether the steps of the expected computation are known."""
        return self.evidence in ("formula", "trace", "partial trace")

    @property
    def solved_case(self) -> Case:
        """The case, with the solved values of the scalars that were not recorded."""
        solved = {name: Scalar.of(value) for name, value in self.scalars.items()}
        return self.case.replace(inputs=self.case.inputs | solved) if solved else self.case

    def __repr__(self) -> str:
        return f"<Diagnosis of {self.case!r}: {self.verdict}: {self.summary}>"
