"""What an investigation found. It is a plain record, which saves and reopens without the backend."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from workbench.backends import opened
from workbench.case import Case
from workbench.case.folder import blaming, inside, read_folder, save
from workbench.errors import MAX_HEADER_BYTES, InputError
from workbench.experiments.chain import Link
from workbench.experiments.judge import Suspected
from workbench.experiments.lab import Observation, table
from workbench.experiments.regression import Check, fix_link, rerun
from workbench.experiments.reproducer import reproducer
from workbench.experiments.rule import Rule
from workbench.files import atomic, write_text
from workbench.formula.emulate import emulate
from workbench.formula.program import formula_of
from workbench.result import Result
from workbench.solve.diagnosis import Cause, Diagnosis, Finding

if TYPE_CHECKING:
    import pandas as pd

VERSION = 1
MANIFEST = "investigation.json"
Outcome = Literal["reproduced", "not reproduced", "passes", "pending"]


@dataclass(frozen=True, repr=False)
class Investigation(Result):
    case: Case
    backend: str
    outcome: Outcome
    summary: str  # one line: the trigger, or why there is none
    diagnosis: Diagnosis | None = None  # after the experiments; None if no run gave values
    rule: Rule | None = None
    depends_on: tuple[str, ...] = ()  # of: values layout scalars shape memory history chance
    chain: list[Link] = field(default_factory=list)
    minimal: Case | None = None  # the smallest failing case found, with its output
    observations: list[Observation] = field(default_factory=list)
    boundaries: dict[str, tuple[float, float]] = field(default_factory=dict)  # a passing setting, its failing neighbour
    regression: list[Check] = field(default_factory=list)
    verification: list[Observation] = field(default_factory=list)  # the regression set on a second backend
    symptom: str = "fails"  # wrong values, or "refused", "crashed" or "timed out"
    switches: dict[str, Any] = field(default_factory=dict)
    emulated: bool = False
    seed: int = 0
    runs: int = 0
    pending: int = 0  # probes that wait to be run on a board
    interrupted: bool = False
    caveats: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<Investigation of {self.case!r} on {self.backend}: {self.summary}>"

    def fails(self, case: Case, **switches: Any) -> bool:
        """Whether the trigger holds for another case of this operator. Nothing is run."""
        if self.rule is None:
            raise InputError(f"there is no trigger to apply: {self.summary}")
        return self.rule.fails(case, **switches)

    def probes(self, experiment: str | None = None) -> pd.DataFrame:
        """Every run with its outcome, or those of one experiment."""
        known = dict.fromkeys(seen.experiment for seen in self.observations)
        if experiment is not None and experiment not in known:
            raise InputError(f"no experiment {experiment!r} was run; use one of: {', '.join(known)}")
        return table([seen for seen in self.observations if experiment in (None, seen.experiment)])

    def link(self, suspect: str) -> Link:
        if (found := next((link for link in self.chain if link.suspect == suspect), None)) is None:
            raise InputError(f"{suspect!r} is not in the chain; use one of: {', '.join(k.suspect for k in self.chain)}")
        return found

    def with_links(self, *more: Any) -> Investigation:
        """With further links, or the links of another study. They replace untested links of the same suspect."""
        added = [link for item in more for link in ([item] if isinstance(item, Link) else item.links)]
        answered = {link.suspect for link in added}
        kept = [link for link in self.chain if link.status != "not tested" or link.suspect not in answered]
        return dataclasses.replace(self, chain=kept + added)

    def verify_fix(self, backend: Any) -> Investigation:
        """With the regression set rerun on a second backend; see `fixed` and `verification`."""
        if not self.regression:
            raise InputError(f"there is no failure to verify a fix for: {self.summary}")
        with opened(backend) as device:
            results = rerun(self.regression, device, Suspected.of(self.diagnosis))
        link = fix_link(self.regression, results, device.name + " (emulated)" * device.emulated)
        return dataclasses.replace(
            self, verification=results, chain=[*(k for k in self.chain if k.suspect != link.suspect), link]
        )

    @property
    def fixed(self) -> bool | None:
        """None until a fix has been verified on every case."""
        status = self.link("after the fix").status if self.verification else "not tested"
        return None if status == "not tested" else status == "ruled out"

    def reproducer(self, path: str | Path) -> Path:
        """Write the smallest failing case as one Python file that does not need the workbench."""
        if self.minimal is None:
            raise InputError(f"there is no failure to reproduce: {self.summary}")
        return write_text(path, reproducer(self.minimal, [self.summary], self.switches))

    def save(self, path: str | Path) -> Path:
        """Write a new folder: the record as JSON, every case as a case folder, and the reproducer."""
        with atomic(path) as folder:
            folder.mkdir()
            entries = {"version": VERSION, **_as_json(self, folder, "", {})}
            (folder / MANIFEST).write_text(json.dumps(entries, indent=1) + "\n", encoding="utf-8")
            if self.minimal is not None:
                self.reproducer(folder / "reproduce.py")
        return Path(path)


def _as_json(value: Any, folder: Path, name: str, saved: dict[int, str]) -> Any:
    """Each case is written once, in a folder named after its first place in the record."""
    if isinstance(value, Case):
        if id(value) not in saved:
            saved[id(value)] = place = name.strip("/").removesuffix("/case").replace("/earlier/", "-earlier-")
            save(value if formula_of(value) or not value.reference else _with_golden(value), folder / place)
        return saved[id(value)]
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: _as_json(member, folder, f"{name}/{key}", saved) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(member, folder, f"{name}/{number}", saved) for number, member in enumerate(value)]
    return value.item() if hasattr(value, "item") else value


def _with_golden(case: Case) -> Case:
    """A reference function cannot be saved, so its results are."""
    right = emulate(case)
    outputs = {name: dataclasses.replace(out, golden=out.over(right[name].data)) for name, out in case.outputs.items()}
    return case.replace(outputs=outputs)


def load_investigation(path: str | Path) -> Investigation:
    """Reopen a saved investigation. Nothing in the folder is executed."""
    manifest = Path(path) / MANIFEST if Path(path).is_dir() else Path(path)
    with blaming(manifest):
        if manifest.stat().st_size > MAX_HEADER_BYTES:
            raise InputError(f"is larger than {MAX_HEADER_BYTES >> 20} MiB; it is not a saved investigation")
        try:
            entries = json.loads(manifest.read_bytes())
            if (version := entries.pop("version")) != VERSION:
                raise InputError(f"has version {version} and this workbench reads version {VERSION}; upgrade it")
            return _Reader(manifest.parent).investigation(entries)
        except InputError:
            raise
        except (ValueError, TypeError, KeyError, IndexError, AttributeError, RecursionError) as error:
            raise InputError(f"is not a saved investigation ({error!r}); save it again") from error


class _Reader:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def case(self, name: str) -> Case:
        return read_folder(inside(self.folder, name, "the investigation's folder"))

    def finding(self, entries: Any) -> Finding:
        entries["causes"] = tuple(Cause(**cause) for cause in entries["causes"])
        return Finding(**entries)

    def diagnosis(self, entries: Any) -> Diagnosis:
        entries |= {
            "case": self.case(entries["case"]),
            "alternatives": [self.finding(other) for other in entries["alternatives"]],
            "golden": entries["golden"] and self.diagnosis(entries["golden"]),
            **{key: entries[key] and self.finding(entries[key]) for key in ("finding", "partial")},
        }
        return Diagnosis(**entries)

    def check(self, entries: Any) -> Check:
        entries |= {"case": self.case(entries["case"]), "earlier": tuple(map(self.case, entries["earlier"]))}
        return Check(**entries)

    def investigation(self, entries: Any) -> Investigation:
        entries |= {
            "case": self.case(entries["case"]),
            "minimal": entries["minimal"] and self.case(entries["minimal"]),
            "diagnosis": entries["diagnosis"] and self.diagnosis(entries["diagnosis"]),
            "rule": entries["rule"] and Rule.from_json(entries["rule"]),
            "depends_on": tuple(entries["depends_on"]),
            "chain": [Link(**link) for link in entries["chain"]],
            "boundaries": {name: tuple(ends) for name, ends in entries["boundaries"].items()},
            "regression": [self.check(check) for check in entries["regression"]],
            **{key: [Observation(**seen) for seen in entries[key]] for key in ("observations", "verification")},
        }
        return Investigation(**entries)
