"""One case's share of a triage. This is what runs in a worker, and all that comes back is a small record."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from workbench.backends.base import Run
from workbench.campaign.signature import edit_signature
from workbench.case import Case
from workbench.case.dtypes import bytes_of
from workbench.compare.standards import judge
from workbench.errors import InputError
from workbench.messages import clauses, tr
from workbench.readers import CaseEntry
from workbench.rules.condition import Features
from workbench.rules.features.summary import summary_features
from workbench.solve.diagnose import diagnose
from workbench.solve.diagnosis import Diagnosis

TriageVerdict = Literal["correct", "defect", "unexplained", "undecided", "not run", "disabled", "error"]


@dataclass(frozen=True)
class Explanation:
    """What a diagnosis found wrong with an output or with a golden."""

    summary: str
    mechanisms: list[str] = field(default_factory=list)  # empty if nothing explains it
    detail: str = ""
    expected: str = ""
    computed: str = ""
    fit: str = ""
    matched: int = 0
    total: int = 0
    signature: str = ""  # what the finding changes in the formula; cases are grouped by it


@dataclass(frozen=True)
class Outcome:
    name: str
    op: str
    verdict: TriageVerdict
    summary: str = ""
    kernel: Explanation | None = None
    golden: Explanation | None = None
    passed: bool | None = None  # by the user's standard, or by the report of the tool that ran it
    standard: str = ""
    caveats: list[str] = field(default_factory=list)
    traits: Features = field(default_factory=dict)
    reads: list[str] = field(default_factory=list)  # in a model dump, digests of the tensors
    writes: list[str] = field(default_factory=list)
    inherits: str = ""  # the faulty operator whose error reaches its inputs
    solved: bool = False  # a scalar was not recorded, so a wrong one may have been taken for the right one
    emulated: bool = False
    seconds: float = 0.0

    @property
    def faulty(self) -> bool:
        return self.verdict in ("defect", "unexplained")


def failure(entry: CaseEntry, reason: str) -> Outcome:
    reason = " ".join(reason.removeprefix(f"{entry.place}: ").split())
    return Outcome(entry.name, entry.op or "", "error", reason)


def examine(entry: CaseEntry, *, allow: Sequence[str], budget: float, backend: Any = None) -> Outcome:
    """Never raises: whatever goes wrong is this case's outcome."""
    start = time.perf_counter()
    try:
        return replace(_examine(entry, allow, budget, backend), seconds=time.perf_counter() - start)
    except InputError as error:
        return failure(entry, str(error))
    except MemoryError:
        return failure(entry, tr("out of memory; run it alone, or use fewer jobs"))
    except Exception as error:
        return failure(entry, tr("a fault in the workbench itself: {error}", error=repr(error)))


def _examine(entry: CaseEntry, allow: Sequence[str], budget: float, backend: Any) -> Outcome:
    known = Outcome(entry.name, entry.op or "", "not run", passed=entry.passed)
    if entry.status:
        known = replace(known, standard=tr("reported {status}", status=entry.status))
    if not entry.enabled and not entry.dumped:
        return replace(known, verdict="disabled", summary=tr("is_enabled is false"))
    if entry.error is None and not entry.dumped and backend is None:
        summary = tr("has no dumped output; name its folder with --dumps, or run it with --backend")
        return replace(known, summary=summary, traits=_outline(entry) if entry.status else {})
    case = entry.load()
    if case.has_run:
        return _diagnosed(case, entry, known, allow, budget)
    run = backend.run(case)
    if run.status != "ok":
        verdict: TriageVerdict = "not run" if run.status == "refused" else "error"
        return replace(known, verdict=verdict, summary=tr("{label}: {text}", label=tr(run.status), text=run.message))
    outcome = _with_damage(_diagnosed(run.case, entry, replace(known, passed=None, standard=""), allow, budget), run)
    if known.passed is False and not outcome.faulty:
        summary = tr("the table reports FAIL, and this run did not show the fault; dump the run that failed")
        return replace(outcome, verdict="undecided", summary=summary, passed=False, standard=known.standard)
    if run.hazards and outcome.verdict == "correct":
        return replace(outcome, verdict="undecided", summary=_each_once(run.hazards))
    return outcome


def _with_damage(outcome: Outcome, run: Run) -> Outcome:
    """Writes outside the outputs' storages are seen only by the backend, and fail a case whatever its values are."""
    damage = [*run.overruns, *(tr("changed its input {name}", name=name) for name in run.changed_inputs)]
    if not damage:
        return outcome
    found = [outcome.kernel] if outcome.kernel else []
    if run.overruns:
        found.append(Explanation(tr("the kernel writes outside its tensors"), ["overrun"]))
    if run.changed_inputs:
        summary = tr("the kernel changes an input that it should only read")
        found.append(Explanation(summary, ["changed input"]))
    kernel = replace(
        found[0],
        summary=_each_once(one.summary for one in found),
        mechanisms=sorted({mechanism for one in found for mechanism in one.mechanisms}),
        detail=_each_once([found[0].detail, *damage]),
    )
    summary = tr("{text} ({note})", text=kernel.summary, note=_each_once(damage))
    return replace(outcome, verdict="defect", summary=summary, kernel=kernel)


def _each_once(texts: Iterable[str]) -> str:
    return clauses(*dict.fromkeys(texts))


def _diagnosed(case: Case, entry: CaseEntry, known: Outcome, allow: Sequence[str], budget: float) -> Outcome:
    diagnosis = diagnose(case, allow=allow, budget=budget, progress=False)
    if (judgement := judge(case)) is not None and known.passed is None:
        known = replace(known, passed=judgement.passed, standard=f"{judgement.name}: {judgement.detail}")
    return replace(
        known,
        op=case.op or case.formula or "",
        verdict=diagnosis.verdict,
        summary=diagnosis.summary,
        kernel=_explanation(diagnosis),
        golden=_explanation(diagnosis.golden) if diagnosis.golden else None,
        caveats=list(diagnosis.caveats),
        traits=summary_features(diagnosis.solved_case),
        reads=_digests(tensor.array for tensor in case.tensors.values()) if entry.chain else [],
        writes=_digests(output.array for output in case.outputs.values()) if entry.chain else [],
        solved=bool(diagnosis.scalars),
        emulated=case.emulated,
    )


def _outline(entry: CaseEntry) -> Features:
    """A case that passed is often not dumped, but its row still says what passing cases are like."""
    try:
        return summary_features(entry.outline(), values=False) if entry.outline else {}
    except InputError:
        return {}


def _explanation(diagnosis: Diagnosis) -> Explanation | None:
    if diagnosis.verdict == "unexplained":
        return Explanation(diagnosis.summary, detail=_each_once(diagnosis.clues), expected=diagnosis.expected or "")
    if diagnosis.verdict != "defect" or (finding := diagnosis.finding) is None:
        return None
    causes = [cause for cause in finding.causes if not cause.sound] or finding.causes
    return Explanation(
        _each_once(cause.summary for cause in causes),
        sorted({cause.mechanism for cause in causes}),
        _each_once(cause.detail for cause in causes),
        diagnosis.expected or "",
        finding.formula,
        finding.fit,
        int(finding.matched),
        int(finding.total),
        edit_signature(diagnosis.case, finding.formula),
    )


def _digests(arrays: Iterable[np.ndarray]) -> list[str]:
    """Single values are left out, as they are often equal by chance."""
    return [hashlib.sha256(bytes_of(array).data).hexdigest()[:24] for array in arrays if array.size > 1]
