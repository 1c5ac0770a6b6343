"""Triage: diagnose every case of a campaign or model dump, and group the failures by cause."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from workbench.campaign import workers
from workbench.campaign.groups import Group, grouped, with_inheritance
from workbench.campaign.journal import Journal
from workbench.campaign.outcome import Outcome, examine
from workbench.campaign.result import Triage
from workbench.edits.mechanisms import mechanisms_named
from workbench.errors import InputError
from workbench.messages import language, tr
from workbench.readers import Options, cases

__all__ = ["Group", "Outcome", "Triage", "triage"]


def triage(
    path: str | Path,
    *,
    allow: Sequence[str] = (),
    budget: float = 10.0,
    jobs: int | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
    backend: Any = None,
    progress: bool | None = None,
    **options: Any,
) -> Triage:
    """Diagnose each case for at most `budget` seconds. An interrupted call resumes when it is repeated.

    Cases run in `jobs` processes (by default one for each core), on `executor`, or on the Dask cluster at
    `scheduler`. With `backend`, rows that have no dump are run on it, one at a time. The progress bar shows in a
    terminal or notebook unless `progress` says otherwise. Other keywords are those of `wb.cases`.
    """
    from tqdm import tqdm

    if jobs is not None and jobs < 1 or not budget > 0:
        raise InputError(tr("jobs and budget must be positive; for example, --jobs 4 --budget 10"))
    if sum(choice is not None for choice in (executor, scheduler, backend)) > 1:
        raise InputError(tr("choose one of an executor, a scheduler and a backend"))
    entries = cases(Path(path).expanduser().absolute() if scheduler else path, **options)
    if not entries:
        raise InputError(tr("{path}: holds no cases; add a row under the header", path=path))
    if all(entry.error for entry in entries):
        reason = f"{entries[0].name}: {entries[0].error}"
        raise InputError(tr("{path}: no case can be read; {reason}", path=path, reason=reason))
    allow = sorted(mechanisms_named(allow))
    work = partial(examine, allow=allow, budget=budget)
    journal = Journal(path, entries, (allow, budget, options, language()), Options(**options).files)
    outcomes = journal.read()
    resumed = len(outcomes)
    pending = [(number, entry) for number, entry in enumerate(entries) if number not in outcomes]
    shown = sys.stderr.isatty() or "ipykernel" in sys.modules if progress is None else progress
    with ExitStack() as stack:
        finished: Iterable[tuple[int, Outcome]]
        if backend is not None:
            from workbench.backends import opened

            device = stack.enter_context(opened(backend))
            finished = ((number, work(entry, backend=device)) for number, entry in pending)
        else:
            executor = stack.enter_context(workers.cluster(scheduler)) if scheduler else executor
            finished = stack.enter_context(workers.running(work, pending, executor, jobs))
        bar = tqdm(
            finished, tr("triage"), len(entries), leave=False, initial=resumed, unit=tr("case"), disable=not shown
        )
        for number, outcome in stack.enter_context(bar):
            outcomes[number] = outcome
            journal.add(number, outcome)
    journal.remove()
    if backend is None and all(outcome.verdict == "error" for outcome in outcomes.values()):
        reason = f"{outcomes[0].name}: {outcomes[0].summary}"
        raise InputError(tr("{path}: no case can be used; {reason}", path=path, reason=reason))
    marked = with_inheritance([outcomes[number] for number in range(len(entries))], [e.chain for e in entries])
    ran_on = backend if isinstance(backend, str) else "" if backend is None else f"<{device.name}>"
    return Triage(str(path), marked, entries, grouped(marked), options, allow, budget, resumed, ran_on)
