"""What a triage found."""

from __future__ import annotations

import csv
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.campaign.groups import Group
from workbench.campaign.outcome import Outcome
from workbench.case import Case
from workbench.errors import InputError
from workbench.files import atomic, refuse_if_input
from workbench.messages import later, tr
from workbench.readers import CaseEntry
from workbench.readers.files.table import as_text
from workbench.result import Result
from workbench.solve.diagnose import diagnose
from workbench.solve.diagnosis import Diagnosis


@dataclass(frozen=True, repr=False)
class Triage(Result):
    path: str
    outcomes: list[Outcome]  # in the order of `entries`
    entries: list[CaseEntry]
    groups: list[Group]  # the causes, the kernel's proven defects first
    options: Mapping[str, Any]  # with which the cases were read
    allow: Sequence[str]
    budget: float
    resumed: int = 0  # outcomes that were kept from an interrupted run
    backend: str = ""  # that ran the rows which had no dump

    @property
    def counts(self) -> dict[str, int]:
        return dict(Counter(str(outcome.verdict) for outcome in self.outcomes).most_common())

    @property
    def first_faulty(self) -> Outcome | None:
        """In a model dump, the first operator that is wrong on its own recorded inputs."""
        return next((o for o, entry in zip(self.outcomes, self.entries) if entry.chain and o.faulty), None)

    def case(self, name: str) -> Case:
        """One of the cases, to diagnose or investigate."""
        if (entry := next((entry for entry in self.entries if entry.name == name), None)) is None:
            template = later("{path}: has no case {name!r}; the names are in the `name` column of `.table`")
            raise InputError(tr(template, path=self.path, name=name))
        return entry.load()

    def diagnose(self, name: str) -> Diagnosis:
        """The whole diagnosis of one case, with the triage's settings."""
        return diagnose(self.case(name), allow=self.allow, budget=self.budget)

    def records(self) -> list[dict[str, Any]]:
        """One for each case. `cause` is the number of its first group, from 1."""
        causes = {name: number for number, group in reversed(list(enumerate(self.groups, 1))) for name in group.names}
        return [
            {
                "name": outcome.name,
                "operator": outcome.op,
                "inputs": entry.inputs,
                "verdict": outcome.verdict,
                "cause": causes.get(outcome.name),
                "summary": outcome.summary,
                "computed": outcome.kernel.computed if outcome.kernel else "",
                "fit": outcome.kernel.fit if outcome.kernel else "",
                "golden": outcome.golden.summary if outcome.golden else "",
                "passed": outcome.passed,
                "standard": outcome.standard,
                "inherits_from": outcome.inherits,
                "emulated": outcome.emulated,
                "seconds": round(outcome.seconds, 3),
            }
            for outcome, entry in zip(self.outcomes, self.entries)
        ]

    @property
    def table(self) -> Any:
        """The records as a pandas DataFrame."""
        import pandas

        return pandas.DataFrame(self.records()).astype({"cause": "Int64", "passed": "boolean"})

    def to_csv(self, path: str | Path) -> Path:
        """The byte-order mark lets Excel read names that are not ASCII."""
        refuse_if_input(path)
        records = self.records()
        with atomic(path) as scratch, scratch.open("w", newline="", encoding="utf-8-sig", errors="replace") as file:
            rows = ([as_text(value) for value in record.values()] for record in records)
            csv.writer(file).writerows([list(records[0]), *rows])
        return Path(path)

    def __repr__(self) -> str:
        return f"<Triage of {self.path!r}: {', '.join(f'{n:,} {verdict}' for verdict, n in self.counts.items())}>"
