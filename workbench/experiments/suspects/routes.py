"""Routes: the same case through another way of calling the operator."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from workbench.backends import opened
from workbench.experiments.runner import Runner
from workbench.experiments.suspects.experiment import experiment


@experiment("routes", "route")
def compare_routes(runner: Runner, routes: Mapping[str, Any]) -> None:
    """Run the case on this backend and on each named other one. The log shows whether a route reaches the kernel."""
    _try_route(runner, runner.backend.name, runner.baseline.switches, "")
    for name, route in routes.items():
        with opened(route) as backend:
            _try_route(replace(runner, backend=backend), name, {}, "route")


def _try_route(runner: Runner, name: str, switches: Mapping[str, Any], suspect: str) -> None:
    earlier = [runner.builder.build(call) for call in runner.earlier(runner.baseline)]
    run, judgement = runner.run_until_failure(runner.case, switches, earlier, runner.tries_to_implicate)
    note = "; ".join(filter(None, [judgement.note, *run.log.splitlines()[-2:]]))
    runner.record(run, judgement, name, suspect=suspect).seen.note = note
