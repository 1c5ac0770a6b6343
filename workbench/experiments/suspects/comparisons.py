"""The same case by other routes to the operator, and on related operators."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.backends import Run, opened
from workbench.case import Case
from workbench.experiments.cases.builder import CaseBuilder
from workbench.experiments.cases.scalars import scalar_like
from workbench.experiments.cases.spec import CaseSpec
from workbench.experiments.cases.value_classes import plain_fills
from workbench.experiments.judge import CANNOT_FAIL, RunJudgement
from workbench.experiments.runner import Runner
from workbench.experiments.suspects.experiment import experiment
from workbench.formula.program import formula_of
from workbench.messages import clauses, later

Siblings = Iterable[str | Case] | Mapping[str, str | Case]


@experiment(later("routes"), "route")
def compare_routes(runner: Runner, routes: Mapping[str, Any]) -> None:
    """Run the case on this backend and on each named other one. The log shows whether a route reaches the kernel."""
    _try_route(runner, runner.backend.name, runner.baseline.switches, "")
    for name, route in routes.items():
        with opened(route) as backend:
            _try_route(replace(runner, backend=backend), name, {}, "route")


def _try_route(runner: Runner, name: str, switches: Mapping[str, Any], suspect: str) -> None:
    earlier = runner.earlier_cases(runner.baseline)
    run, judgement = runner.run_until_failure(runner.case, switches, earlier, runner.tries_to_implicate)
    note = clauses(judgement.note, *run.log.splitlines()[-2:])
    runner.record(run, judgement, name, suspect=suspect).seen.note = note


@experiment(later("siblings"), "siblings")
def try_siblings(runner: Runner, siblings: Siblings) -> None:
    """Give each sibling this case's scalars, sizes and layouts. A sibling is a catalogue name, a formula or a case."""
    if not isinstance(siblings, Mapping):
        siblings = {each if isinstance(each, str) else each.op or each.name: each for each in siblings}
    for name, sibling in siblings.items():
        builder = Runner.start(_as_case(runner.case, sibling), runner.backend).builder
        spec = _under_the_same_conditions(runner, builder)
        run, judgement = _run(runner, builder, spec)
        if judgement.outcome == CANNOT_FAIL:
            with np.errstate(all="ignore"):
                plain = plain_fills(builder, builder.original)
            run, judgement = _run(runner, builder, spec.but(fills=plain))
        runner.record(run, judgement, name, suspect="siblings")


def _run(runner: Runner, builder: CaseBuilder, spec: CaseSpec) -> tuple[Run, RunJudgement]:
    earlier = replace(runner, builder=builder).earlier_cases(spec)
    return runner.run_until_failure(builder.build(spec), spec.switches, earlier, runner.tries)


def _as_case(own: Case, sibling: str | Case) -> Case:
    if isinstance(sibling, Case):
        return sibling
    named = own.with_inputs().replace(op=sibling, formula=None, reference=None)
    return named if sibling.isidentifier() and formula_of(named) else named.replace(op=None, formula=sibling)


def _under_the_same_conditions(runner: Runner, builder: CaseBuilder) -> CaseSpec:
    """The sibling with this case's scalars, sizes and layouts, wherever its own arguments can take them."""
    own = runner.builder.original
    spec = builder.original
    numbers = {name: scalar.value for name, scalar in own.scalars.items() if type(scalar.value) in (int, float)}
    views = {}
    for name, layout in builder.arguments.items():
        if name in own.views and len(runner.builder.arguments[name].shape) == len(layout.shape):
            views[name] = view = own.views[name]
            if name in builder.written:  # which cannot be a broadcast
                views[name] = replace(view, strides={axis: step for axis, step in view.strides.items() if step})
    changes = {
        "scalars": {name: scalar_like(s, numbers[name]) or s for name, s in spec.scalars.items() if name in numbers},
        "views": views,
        "sizes": {name: n for name, n in own.sizes.items() if name in spec.sizes},
        "switches": {name: value for name, value in runner.baseline.switches.items() if name in spec.switches},
    }
    for part, change in changes.items():
        if builder.outline(changed := spec.but(**{part: change})):
            spec = changed
    return spec
