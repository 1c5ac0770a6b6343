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
from workbench.experiments.slow_routes.fit import fit
from workbench.experiments.slow_routes.layouts import is_elementwise, laid_out, layouts_across, layouts_near
from workbench.experiments.slow_routes.result import FITTED, RouteStudy
from workbench.experiments.slow_routes.rules import RoutingRule
from workbench.experiments.slow_routes.table import read_timings
from workbench.experiments.slow_routes.timing import NotTimed, Route, Stopwatch, Timing, TimingRole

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
    given = {
        name: RoutingRule(str(text))
        for name, text in (rules if isinstance(rules, Mapping) else {"yours": rules}).items()
    }
    if FITTED in given:
        raise InputError(f"{FITTED!r} is the name of the study's own rule; give yours another")
    marks = [mark for mark in ([evidence] if isinstance(evidence, str) else evidence) if mark]
    if routes is not None and (isinstance(routes, str) or len(set(routes)) != 2 or len(routes) != 2):
        raise InputError("a study compares two routes; give two, with different names")
    if isinstance(cases, str | Path):
        if backend is not None or controls:
            raise InputError(f"{cases}: a table runs nothing, and marks its controls in a column; leave those out")
        study = _from_table(Path(cases), list(routes or ()), marks)
    else:
        if rounds < _FEWEST_ROUNDS or min(sweep, seed) < 0:
            raise InputError(f"rounds={rounds} must be at least {_FEWEST_ROUNDS}, and sweep and seed at least 0")
        with ExitStack() as opened:
            stopwatch = Stopwatch(_opened(routes, backend, opened), rounds, marks, seed)
            study = _measured(stopwatch, _listed(cases), _listed(controls), sweep, seed, progress)
    enough = len({timing.operands for timing in study.having("case", "sweep")}) >= _FEWEST_TO_FIT
    rule = fit(study.timings) if enough and all(timing.operands for timing in study.timings) else None
    if study.verdict == "slow route" and not rule:
        why = f"it takes the layouts of all cases, {_FEWEST_TO_FIT} or more of them different, and a gain to keep"
        study = replace(study, notes=(*study.notes, f"No rule was fitted: {why}."))
    scored = {FITTED: rule, **given} if rule else given
    return replace(study, rule=rule, scores={name: study.score(each) for name, each in scored.items()})


def _listed(cases: Case | Iterable[Case]) -> list[Case]:
    listed = [cases] if isinstance(cases, Case) else list(cases)
    if not all(isinstance(case, Case) for case in listed):
        raise InputError("cases and controls must be cases; load each with `wb.load`")
    return listed


def _from_table(path: Path, routes: Sequence[str], evidence: Sequence[str]) -> RouteStudy:
    loaded = read_timings(path, routes, evidence)
    notes = [f"Left out: {reason}." for reason in loaded.skipped]
    if any(timing.speedup.low is None for timing in loaded.timings):
        notes.append("A case with a single time has no interval, and counts only if its routes differ by a quarter.")
    provenance = {"timings": f"read from {path}"}
    return RouteStudy(
        path.name,
        loaded.routes,
        tuple(loaded.timings),
        "table",
        None,
        {},
        tuple(notes),
        provenance,
        loaded.in_seconds,
        loaded.untimed,
    )


def _opened(routes: Any, shared: Any, stack: ExitStack) -> dict[str, Route]:
    """Each route with a live backend. Those built here are closed with the stack."""

    def live(spec: Any) -> backends.Backend:
        return stack.enter_context(backends.opened(spec))

    shared = None if shared is None else live(shared)
    if routes is None and shared and "contiguous" in shared.switches:
        routes = {"strided": {"contiguous": False}, "contiguous": {"contiguous": True}}
    if not isinstance(routes, Mapping) or not shared and any(isinstance(each, Mapping) for each in routes.values()):
        raise InputError("no two routes to compare; give a backend that has the switch `contiguous`, or name both")
    chosen = {}
    for name, each in routes.items():
        route = Route(shared, each) if isinstance(each, Mapping) else each
        route = route if isinstance(route, Route) else Route(route)
        chosen[str(name)] = Route(device := live(route.backend), route.switches)
        device.settings(route.switches)
    if len({route.backend.emulated for route in chosen.values()}) > 1:
        raise InputError("a modelled time cannot be compared with a measured one; use two real routes, or two models")
    return chosen


def _measured(
    stopwatch: Stopwatch, cases: list[Case], controls: list[Case], sweep: int, seed: int, progress: Any
) -> RouteStudy:
    if not cases:
        raise InputError("there is no case to time; give at least one")
    timings: list[Timing] = []
    notes = []
    refused = []
    if sweep and not is_elementwise(cases[0]):
        sweep = 0
        notes.append("Layouts were not swept: the first case is not an elementwise operator on plain tensors.")
    named: list[tuple[Case, TimingRole]] = [(case, "case") for case in cases]
    named += [(case, "control") for case in controls]
    swept = _swept(cases[0], sweep, timings, np.random.default_rng(seed)) if sweep else []
    for done, (case, role) in enumerate(itertools.chain(named, swept), 1):
        try:
            timings.append(stopwatch.time(case, role))
        except NotTimed as error:
            if role in ("case", "control"):
                raise InputError(f"{error}; give cases that both routes run") from error
            refused.append(str(error))
        if progress:
            progress(done, len(cases) + len(controls) + sweep)
    if refused:
        notes.append(f"{len(refused):,} swept layouts did not run. The first was {refused[0]}.")
    if stopwatch.whole_calls:
        notes.append("A backend gave no kernel time, so whole calls were timed, with their transfers.")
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
        provenance=provenance | {"rounds": f"at least {stopwatch.rounds}, after a warm-up", "seed": str(seed)},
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
