"""Routes: the same case through another way of calling the operator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from workbench.backends import opened
from workbench.experiments.lab import Lab, experiment


@experiment("routes")
def compare_routes(lab: Lab, routes: Mapping[str, Any]) -> None:
    """Run the case on this backend and on each named other one. The log shows whether a route reaches the kernel."""
    for name, route in {lab.backend.name: lab.backend, **routes}.items():
        with opened(route) as backend:
            run = lab.run(lab.case, lab.anchor.switches if backend is lab.backend else {}, backend)
        seen = lab.observe(run, name, suspect="" if backend is lab.backend else "route").seen
        seen.note = "; ".join(filter(None, [seen.note, *run.log.splitlines()[-2:]]))
