"""`study_routes`: time two routes, or read their times, and fit a rule to them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from workbench import backends
from workbench.case import Case
from workbench.errors import InputError
from workbench.experiments.slow_routes.layouts import is_elementwise, laid_out, layouts_across, layouts_near
from workbench.experiments.slow_routes.result import FITTED, RouteStudy
from workbench.experiments.slow_routes.rules import RoutingRule, fit
from workbench.experiments.slow_routes.table import read_study
from workbench.experiments.slow_routes.timing import NotTimed, Route, Stopwatch, Timing, TimingRole
from workbench.messages import later, tr

EVIDENCE = ("inputAllContiguous", "OPS_")  # how CANN's log names Mul's kernel, and the package that was loaded
SWEEP = 64
ROUNDS = 12
_FEWEST_ROUNDS = 8  # with fewer, no pair of ranks gives the confidence that is asked for
_FEWEST_TO_FIT = 8


def study_routes(
    cases: Case | Iterable[Case] | str | Path,
    routes: Mapping[str, Any] | Sequence[str] | None = None,
    *,
    backend: Any = None,
    controls: Case | Iterable[Case] = (),
    rules: Mapping[str, str] | str = {},
    evidence: Sequence[str] | str = EVIDENCE,
    sweep: int = SWEEP,
    rounds: int = ROUNDS,
    seed: int = 0,
    progress: Callable[[int, int], object] | None = None,
) -> RouteStudy:
    """Time two routes on `cases`, on `controls` that must not be rerouted, and on `sweep` more layouts.

    `routes` names the present route and then the other. Each is a backend, a `Route`, or the switches of `backend`.
    By default they are `backend` with its switch `contiguous` off and on. In place of cases, give the path of a table
    of timings; `routes` is then two of its routes' names.
    """
    texts = rules if isinstance(rules, Mapping) else {"yours": rules}
    given = {name: RoutingRule(str(text)) for name, text in texts.items()}
    if FITTED in given:
        raise InputError(tr("{fitted!r} is the name of the study's own rule; give yours another", fitted=FITTED))
    marks = [mark for mark in ([evidence] if isinstance(evidence, str) else evidence) if mark]
    if routes is not None and (isinstance(routes, str) or len(set(routes)) != 2 or len(routes) != 2):
        raise InputError(tr("a study compares two routes; give two, with different names"))
    if isinstance(cases, str | Path):
        if backend is not None or controls:
            raise InputError(
                tr("{cases}: a table runs nothing, and marks its controls in a column; leave those out", cases=cases)
            )
        study = read_study(Path(cases), list(routes or ()), marks)
    else:
        if rounds < _FEWEST_ROUNDS or min(sweep, seed) < 0:
            template = later("rounds={rounds} must be at least {least}, and sweep and seed at least 0")
            raise InputError(tr(template, rounds=rounds, least=_FEWEST_ROUNDS))
        with ExitStack() as opened:
            stopwatch = Stopwatch(_opened(routes, backend, opened), rounds, marks, seed)
            study = _measured(stopwatch, _as_list(cases), _as_list(controls), sweep, seed, progress)
    enough = len({timing.operands for timing in study.having("case", "sweep")}) >= _FEWEST_TO_FIT
    rule = fit(study.timings) if enough and all(timing.operands for timing in study.timings) else None
    if study.verdict == "slow route" and not rule:
        note = tr(
            "No rule was fitted. That needs the layout of every case, at least {count} different layouts, "
            "and a case that gets faster.",
            count=_FEWEST_TO_FIT,
        )
        study = replace(study, notes=(*study.notes, note))
    scored = {FITTED: rule, **given} if rule else given
    return replace(study, rule=rule, scores={name: study.score(each) for name, each in scored.items()})


def _as_list(cases: Case | Iterable[Case]) -> list[Case]:
    members = [cases] if isinstance(cases, Case) else list(cases)
    if not all(isinstance(case, Case) for case in members):
        raise InputError(tr("cases and controls must be cases; load each with `wb.load`"))
    return members


def _opened(routes: Any, shared: Any, stack: ExitStack) -> dict[str, Route]:
    """Each route with a live backend. Those built here are closed with the stack."""

    def live(spec: Any) -> backends.Backend:
        return stack.enter_context(backends.opened(spec))

    shared = None if shared is None else live(shared)
    if routes is None and shared and "contiguous" in shared.switches:
        routes = {"strided": {"contiguous": False}, "contiguous": {"contiguous": True}}
    if not isinstance(routes, Mapping) or not shared and any(isinstance(each, Mapping) for each in routes.values()):
        raise InputError(tr("no two routes to compare; give a backend that has the switch `contiguous`, or name both"))
    chosen = {}
    for name, each in routes.items():
        route = Route(shared, each) if isinstance(each, Mapping) else each
        route = route if isinstance(route, Route) else Route(route)
        chosen[str(name)] = Route(device := live(route.backend), route.switches)
        device.settings(route.switches)
    if len({route.backend.emulated for route in chosen.values()}) > 1:
        raise InputError(
            tr("a modelled time cannot be compared with a measured one; use two real routes, or two models")
        )
    return chosen


def _measured(
    stopwatch: Stopwatch, cases: list[Case], controls: list[Case], sweep: int, seed: int, progress: Any
) -> RouteStudy:
    if not cases:
        raise InputError(tr("there is no case to time; give at least one"))
    timings: list[Timing] = []
    notes = []
    refused = []
    if sweep and not is_elementwise(cases[0]):
        sweep = 0
        notes.append(tr("Layouts were not swept: the first case is not an elementwise operator on plain tensors."))
    named: list[tuple[Case, TimingRole]] = [(case, "case") for case in cases]
    named += [(case, "control") for case in controls]
    swept = _swept(cases[0], sweep, timings, np.random.default_rng(seed)) if sweep else []
    for done, (case, role) in enumerate(itertools.chain(named, swept), 1):
        try:
            timings.append(stopwatch.time(case, role))
        except NotTimed as error:
            if role in ("case", "control"):
                raise InputError(tr("{error}; give cases that both routes run", error=str(error))) from error
            refused.append(str(error))
        if progress:
            progress(done, len(cases) + len(controls) + sweep)
    if refused:
        notes.append(
            tr("{count:,} swept layouts did not run. The first was {first}.", count=len(refused), first=refused[0])
        )
    if stopwatch.whole_calls:
        notes.append(tr("A backend gave no kernel time, so whole calls were timed, with their transfers."))
    (first, a), (second, _) = stopwatch.routes
    provenance = {
        f"route {name}": ", ".join([route.backend.name, *(f"{key}={value}" for key, value in route.switches.items())])
        for name, route in stopwatch.routes
    }
    return RouteStudy(
        cases[0].op or cases[0].formula or cases[0].name,
        (first, second),
        tuple(timings),
        "cost model" if a.backend.emulated else "measured",
        notes=tuple(notes),
        provenance=provenance
        | {"rounds": tr("at least {rounds}, after a warm-up", rounds=stopwatch.rounds), "seed": str(seed)},
    )


def _swept(
    case: Case, count: int, timings: list[Timing], random: np.random.Generator
) -> Iterator[tuple[Case, TimingRole]]:
    """Layouts near the case, then anywhere, then mostly those that the rule so far would reroute and might slow.

    `timings` grows as they are timed. The last quarter is kept from the fit.
    """
    near = layouts_near(case)[: count // 4]
    grid = layouts_across(case)
    grid = [grid[at] for at in random.permutation(len(grid)) if grid[at] not in near]
    fresh_from = count - count // 4
    aimed = set()
    yield from ((laid_out(case, layout), "sweep") for layout in near)
    for number in range(len(near), min(count, len(grid))):
        if count // 3 <= number <= fresh_from and (fresh_from - number) % 4 == 0 and (rule := fit(timings)):
            aimed = set(itertools.compress(grid, rule.fires(grid)))
        layout = next((each for each in grid if each in aimed or number % 3 == 0), grid[0])
        grid.remove(layout)
        yield laid_out(case, layout), "sweep" if number < fresh_from else "fresh"
