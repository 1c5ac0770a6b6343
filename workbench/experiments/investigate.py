"""`investigate`: run the planner, and make a record of what it found."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from workbench.backends import opened
from workbench.case import Case
from workbench.errors import InputError
from workbench.experiments.attribution import SUSPECTS, implicated, links_of, links_without_a_failure
from workbench.experiments.cases.validity import ValidCalls
from workbench.experiments.fix.regression import regression_set
from workbench.experiments.investigation import Investigation, InvestigationOutcome, spelled
from workbench.experiments.judge import FAILS, NOT_TESTED
from workbench.experiments.planner import Planner
from workbench.experiments.probes import CRASHED, REFUSED, TIMED_OUT, Observation
from workbench.experiments.runner import RUNS, Runner
from workbench.experiments.suspects.comparisons import Siblings
from workbench.experiments.suspects.kernel_lines import link_of
from workbench.experiments.suspects.preconditions import kept_in_words
from workbench.experiments.trigger.rule import TriggerRule
from workbench.messages import later, listed, tr, tr_count

_VERBS = {FAILS: later("fails"), REFUSED: later("is refused"), CRASHED: later("crashes"), TIMED_OUT: later("hangs")}


def investigate(
    case: Case,
    backend: Any,
    *,
    runs: int = RUNS,
    seed: int = 0,
    switches: Mapping[str, Any] | None = None,
    routes: Mapping[str, Any] | None = None,
    siblings: Siblings = (),
    fix: Any = None,
    generate: Callable[..., Mapping[str, Any]] | None = None,
    max_elements: int | None = None,
    control: Any = None,
    progress: Callable[[Observation], object] | None = None,
) -> Investigation:
    """Rerun a case and its variations, at most `runs` times, to find when it fails and what the failure depends on.

    `backend` is a function, a `Backend` or a name such as "torch:cuda"; `switches` are its settings for this case.
    `routes` are other backends by name, `siblings` other operators, and `fix` a backend that should pass.
    Three options keep the probes valid calls: `generate` takes a case's inputs and returns those to use in their
    place, `max_elements` limits each tensor, and `control` is a kernel that is known to be right.
    Interrupting gives the results so far.
    """
    if not isinstance(case, Case):
        raise InputError(
            tr("investigate needs a Case, not a {kind}; open the dump with `load` first", kind=type(case).__name__)
        )
    options: dict[str, Any] = {"generate": generate, "max_elements": max_elements, "control": control}
    with started(case, backend, progress, runs=runs, seed=seed, switches=switches, **options) as runner:
        found = investigated(Planner(runner), routes, siblings)
    options |= {"switches": switches, "routes": routes, "siblings": siblings, "runs": runs, "seed": seed}
    found = replace(found, call=call_of("investigate", ["case", spelled(backend)], options))
    return found.verify_fix(fix) if fix is not None and found.regression and not found.interrupted else found


def call_of(function: str, arguments: list[str], options: Mapping[str, Any]) -> str:
    keywords = [f"{key}={spelled(value)}" for key, value in options.items() if value]
    return f"wb.{function}({', '.join([*arguments, *keywords])})"


@contextlib.contextmanager
def started(
    case: Case,
    backend: Any,
    progress: Callable[[Observation], object] | None,
    *,
    generate: Any,
    max_elements: int | None,
    control: Any,
    **options: Any,
) -> Iterator[Runner]:
    """A runner, with its backends open."""
    if max_elements is not None and max_elements < 1:
        raise InputError(tr("max_elements={count} must be at least 1", count=max_elements))
    on_probe = (lambda probe: progress(probe.seen)) if progress else None
    with opened(backend) as device, contextlib.nullcontext() if control is None else opened(control) as known_good:
        valid = ValidCalls(max_elements=max_elements, generate=generate, control=known_good)
        yield Runner.start(case, device, on_probe=on_probe, valid=valid, **options)


def investigated(planner: Planner, routes: Mapping[str, Any] | None = None, siblings: Siblings = ()) -> Investigation:
    try:
        planner.run(routes or {}, siblings)
    except KeyboardInterrupt:
        return _record(planner, interrupted=True)
    return _record(planner, interrupted=False)


def _record(planner: Planner, interrupted: bool) -> Investigation:
    runner = planner.runner
    log = planner.log
    search = planner.search
    outcome = _outcome(planner, interrupted)
    rule = search.rule() if search and search.clauses else None
    caveats = [*planner.caveats, *kept_in_words(runner.builder)]
    if rule and planner.probes_may_be_invalid:
        rule = replace(rule, confirmed=False)
        caveats.append(
            tr("almost every run fails, so the generated calls may be invalid; give `control` or `generate` to check")
        )
    # The rule's other clauses describe further failures that were found on the way.
    own_clauses = search.clauses_met_by(runner.baseline) if search and rule and rule.confirmed else ()
    guilty = implicated(runner, own_clauses, rule.roughly if rule else ()) if log.first_failure else set()
    observations = [probe.seen for probe in log.probes]
    if log.first_failure or outcome == "pending":
        chain = links_of(runner, planner.diagnosis, guilty, own_clauses)
        chain += [] if planner.lines is None else [link_of(planner.lines)]
    else:
        chain = links_without_a_failure(runner, planner.diagnosis)
        observations = [replace(seen, suspect="") for seen in observations]
        caveats = [*log.hazards, *log.caveats, *caveats]
    if interrupted:
        caveats.insert(0, tr("it was interrupted; these are the results so far"))
    if rule and rule.scope:
        caveats.append(rule.scope)
    return Investigation(
        case=planner.case,
        backend=runner.backend_name,
        outcome=outcome,
        summary=_failure_summary(runner, rule, guilty) if outcome == "reproduced" else _other_summary(runner),
        diagnosis=planner.diagnosis,
        rule=rule,
        depends_on=tuple(suspect for suspect in SUSPECTS if suspect in guilty),
        chain=chain,
        minimal=planner.smallest.case if planner.smallest else log.first_failure,
        observations=observations,
        boundaries=dict(runner.boundaries),
        regression=regression_set(runner, planner.smallest, rule.clauses if rule else ()),
        symptom=runner.symptom,
        switches=dict(runner.baseline.switches),
        emulated=runner.backend.emulated,
        seed=runner.seed,
        runs=log.runs,
        pending=log.pending,
        interrupted=interrupted,
        caveats=caveats,
        baseline=runner.baseline,
        failures=list(log.failures.values()),
        kernel_lines=planner.lines or [],
        valid_calls=runner.builder.valid,
    )


def _outcome(planner: Planner, interrupted: bool) -> InvestigationOutcome:
    if planner.log.pending:
        return "pending"
    if planner.log.first_failure:
        return "reproduced"
    wrong = planner.diagnosis is not None and planner.diagnosis.verdict != "correct"
    some_passed = any(probe.failed is False for probe in planner.log.probes)
    left_open = interrupted or planner.log.hazards
    return "passes" if some_passed and not wrong and not left_open else "not reproduced"


def _other_summary(runner: Runner) -> str:
    log = runner.log
    if log.pending:
        return tr_count("{count} case waits to be run", "{count} cases wait to be run", log.pending)
    if not log.probes:
        return tr("nothing was run")
    if (first := log.probes[0].seen).outcome in (REFUSED, NOT_TESTED):
        return tr("the backend did not run the case: {note}", note=first.note)
    return tr_count(
        "the case does not fail on {backend} in {count} run",
        "the case does not fail on {backend} in {count} runs",
        log.runs,
        backend=runner.backend.name,
    )


def _failure_summary(runner: Runner, rule: TriggerRule | None, guilty: set[str]) -> str:
    failure = tr(_VERBS[runner.symptom])
    needs_a_comma = False
    if "chance" in guilty:
        failure = tr("{failure} intermittently", failure=failure)
        needs_a_comma = bool(rule and rule.always_holds)
    elif "history" in guilty:
        failure = tr("{failure}, depending on earlier calls", failure=failure)
        needs_a_comma = True
    if rule and rule.confirmed:
        template = later("{failure}, {when}") if needs_a_comma else later("{failure} {when}")
        return tr(template, failure=failure, when=rule.when)
    if named := listed(map(tr, sorted(guilty - {"chance", "history"}))):
        return tr("{failure}; no rule was confirmed, but it depends on {suspects}", failure=failure, suspects=named)
    return tr("{failure}; no rule was confirmed", failure=failure)
