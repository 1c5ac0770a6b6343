"""What an investigation found. It is a plain record, which saves and reopens without the backend."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from workbench.backends import opened
from workbench.case import Case
from workbench.errors import InputError
from workbench.experiments.cases.spec import CaseSpec
from workbench.experiments.cases.validity import ValidCalls
from workbench.experiments.chain import Link
from workbench.experiments.fix.regression import RegressionCase
from workbench.experiments.fix.reproducer import reproducer
from workbench.experiments.fix.verify import FIX, check_fix
from workbench.experiments.judge import KnownDefect
from workbench.experiments.probes import FailedProbe, Observation, table
from workbench.experiments.saved import read_record, write_record
from workbench.experiments.suspects.experiment import refuse_unknown
from workbench.experiments.suspects.kernel_lines import KernelLine
from workbench.experiments.trigger.rule import TriggerRule
from workbench.files import atomic, write_text
from workbench.messages import later, tr
from workbench.result import Result
from workbench.solve.diagnosis import Diagnosis

if TYPE_CHECKING:
    import pandas as pd

InvestigationOutcome = Literal["reproduced", "not reproduced", "passes", "pending"]


@dataclass(frozen=True, repr=False)
class Investigation(Result):
    case: Case
    backend: str
    outcome: InvestigationOutcome
    summary: str  # one line: the trigger, or why there is none
    diagnosis: Diagnosis | None = None  # after the experiments; None if no run gave values
    rule: TriggerRule | None = None
    depends_on: tuple[str, ...] = ()  # of: values layout scalars shape memory history chance
    chain: list[Link] = field(default_factory=list)
    minimal: Case | None = None  # the smallest failing case found, with its output
    observations: list[Observation] = field(default_factory=list)
    boundaries: dict[str, tuple[float, float]] = field(default_factory=dict)  # a passing setting, its failing neighbour
    regression: list[RegressionCase] = field(default_factory=list)
    verification: list[Observation] = field(default_factory=list)  # on a fixed backend; the regression set first
    symptom: str = "fails"  # wrong values, or "refused", "crashed" or "timed out"
    switches: dict[str, Any] = field(default_factory=dict)
    emulated: bool = False
    seed: int = 0
    runs: int = 0
    pending: int = 0  # probes that wait to be run on a board
    interrupted: bool = False
    caveats: list[str] = field(default_factory=list)
    baseline: CaseSpec | None = None  # the failing case that the experiments varied
    failures: list[FailedProbe] = field(default_factory=list)  # every probe that failed, for `verify_fix`
    built_failures: list[RegressionCase] = field(default_factory=list)  # the same, where they were saved whole
    call: str = ""  # the Python that gave this result from `case`; objects that it cannot name are between < and >
    valid_calls: ValidCalls = field(default_factory=ValidCalls)  # what every probe kept
    kernel_lines: list[KernelLine] = field(default_factory=list)  # of a Triton kernel, the likeliest cause first

    def __repr__(self) -> str:
        return f"<Investigation of {self.case!r} on {self.backend}: {self.summary}>"

    def fails(self, case: Case, **switches: Any) -> bool:
        """Whether the trigger holds for another case of this operator. Nothing is run.

        A warning says when the answer is a guess.
        """
        if self.rule is None:
            raise InputError(tr("there is no trigger to apply: {summary}", summary=self.summary))
        if doubt := self.rule.doubt(case):
            warnings.warn(tr("this answer is a guess: {doubt}", doubt=doubt), stacklevel=2)
        return self.rule.fails(case, **switches)

    def probes(self, experiment: str | None = None) -> pd.DataFrame:
        """Every run with its outcome, or those of one experiment."""
        known = dict.fromkeys(seen.experiment for seen in self.observations)
        if experiment is not None:
            refuse_unknown([experiment], known, later("no experiment {name!r} was run; use one of: {known}"))
        return table([seen for seen in self.observations if experiment in (None, seen.experiment)])

    def link(self, suspect: str) -> Link:
        links = [link.suspect for link in self.chain]
        refuse_unknown([suspect], links, later("{name!r} is not in the chain; use one of: {known}"))
        return self.chain[links.index(suspect)]

    def with_links(self, *more: Any) -> Investigation:
        """With further links, or the links of another study. They replace untested links of the same suspect."""
        added = [link for item in more for link in ([item] if isinstance(item, Link) else item.links)]
        answered = {link.suspect for link in added}
        kept = [link for link in self.chain if link.status != "not tested" or link.suspect not in answered]
        return dataclasses.replace(self, chain=kept + added)

    def verify_fix(self, backend: Any) -> Investigation:
        """With the failing cases rerun on a second backend, and a new search there; see `fixed` and `verification`."""
        if not self.regression:
            raise InputError(tr("there is no failure to verify a fix for: {summary}", summary=self.summary))
        with opened(backend) as device:
            runs, link = check_fix(self, device)
        chain = [*(other for other in self.chain if other.suspect != FIX), link]
        call = self.call and f"{self.call}.verify_fix({spelled(backend)})"
        return dataclasses.replace(self, verification=runs, chain=chain, call=call)

    @property
    def fixed(self) -> bool | None:
        """None until a fix has been tried, and if some case gave no answer."""
        status = self.link(FIX).status if self.verification else "not tested"
        return None if status == "not tested" else status == "ruled out"

    def reproducer(self, path: str | Path) -> Path:
        """Write the smallest failing case as one Python file that does not need the workbench."""
        if self.minimal is None:
            raise InputError(tr("there is no failure to reproduce: {summary}", summary=self.summary))
        how = next((each for each in self.regression if each.role == "smallest"), self.regression[0])
        return write_text(path, reproducer(self.minimal, how, self.summary, KnownDefect.of(self.diagnosis)))

    def save(self, path: str | Path) -> Path:
        """Write a new folder: the record as JSON, every case as a case folder, and the reproducer."""
        with atomic(path) as folder:
            folder.mkdir()
            write_record(self, folder)
            if self.minimal is not None:
                self.reproducer(folder / "reproduce.py")
        return Path(path)


def spelled(argument: Any) -> str:
    """As it would be written in a call."""
    return getattr(argument, "__name__", None) or repr(argument)


def load_investigation(path: str | Path, *, reference: Callable[..., Any] | None = None) -> Investigation:
    """Reopen a saved investigation. Nothing in the folder is executed.

    A reference function is not saved. Give it again as `reference`, so that `verify_fix` can try new inputs.
    """
    return read_record(path, Investigation, reference)
