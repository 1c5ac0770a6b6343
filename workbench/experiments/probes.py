"""The record of every run."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from workbench.backends import Run
from workbench.case import Case
from workbench.experiments.cases.spec import CaseSpec
from workbench.experiments.judge import NOT_TESTED
from workbench.messages import clauses, later, tr
from workbench.rules.condition import Features

if TYPE_CHECKING:
    import pandas as pd

REFUSED, CRASHED, TIMED_OUT = later("refused"), later("crashed"), later("timed out")  # further outcomes


@dataclass
class Observation:
    """A probe as the user sees it."""

    experiment: str
    change: str  # from the case that the experiment started with
    outcome: str  # "fails", "passes", "cannot fail", "not tested", "refused", "crashed" or "timed out"
    differing: int = 0  # output elements that are not the correctly rounded result
    elements: int = 0
    note: str = ""
    suspect: str = ""  # set where nothing else changed
    factor: str = ""  # the size, stride or scalar that a sweep moved
    setting: float | None = None

    def in_words(self) -> str:
        outcome = tr(self.outcome)
        if self.note:
            outcome = tr("{text} ({note})", text=outcome, note=self.note)
        return tr("{label}: {text}", label=self.change, text=outcome)

    def add_note(self, note: str) -> None:
        self.note = clauses(note, self.note)


@dataclass(eq=False)
class Probe:
    seen: Observation
    failed: bool | None  # in the way that is being investigated; None if the run says nothing either way
    spec: CaseSpec | None = None  # None for a case that was not built from one
    is_evidence: bool = True  # whether a rule should fit it
    weak: bool = False  # a pass that could hide the defect
    retested: bool = False
    pending: bool = False  # it waits to be run on a board
    wrote_in_gaps: bool = False  # of an output's storage
    wrote_elsewhere: bool = False  # in an input or a guard band
    features: Features = field(default_factory=dict)
    measured: set[str] = field(default_factory=set)  # the suspects whose data features are in `features`

    @staticmethod
    def planned(spec: CaseSpec) -> Probe:
        return Probe(Observation("", "", NOT_TESTED), None, spec)

    @property
    def wrote_outside(self) -> bool:
        return self.wrote_in_gaps or self.wrote_elsewhere


@dataclass(frozen=True)
class FailedProbe:
    """Enough to run a probe again, after the investigation has been saved."""

    name: str
    spec: CaseSpec
    earlier: tuple[CaseSpec, ...] = ()  # calls to make first


@dataclass
class ProbeLog:
    """Only `Runner` adds to it."""

    on_probe: Callable[[Probe], object] | None = None
    probes: list[Probe] = field(default_factory=list)
    failures: dict[str, FailedProbe] = field(default_factory=dict)  # each spec once
    runs: int = 0  # calls of a backend, which include earlier calls and repeated tries
    hangs: int = 0
    interpreted: bool = False  # some run used Triton's interpreter
    caveats: dict[str, None] = field(default_factory=dict)  # these two are the runs', each once
    hazards: dict[str, None] = field(default_factory=dict)
    shapes: set[tuple] = field(default_factory=set)  # of the inputs of each call
    last_run: Run | None = None
    first_failure: Case | None = None  # as the backend ran it

    @property
    def last_case(self) -> Case:
        assert self.last_run
        return self.last_run.case

    @property
    def pending(self) -> int:
        return sum(probe.pending for probe in self.probes)

    @property
    def evidence(self) -> list[Probe]:
        """The probes that a rule can be learned from."""
        return [probe for probe in self.probes if probe.spec and probe.is_evidence and probe.failed is not None]

    def changing(self, suspect: str) -> list[Probe]:
        """The probes that changed this suspect and nothing else."""
        return [probe for probe in self.probes if probe.seen.suspect == suspect]

    def matters(self, suspect: str) -> bool:
        """Whether changing only this suspect has made the failure go away."""
        return any(probe.failed is False and not probe.weak for probe in self.changing(suspect))


def table(observations: Sequence[Observation]) -> pd.DataFrame:
    import pandas as pd

    columns = [column.name for column in dataclasses.fields(Observation)]
    return pd.DataFrame([vars(seen) for seen in observations], columns=columns)
