"""The two ways to call an experiment: from the planner, and alone."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from workbench.backends import opened
from workbench.case import Case
from workbench.errors import InputError
from workbench.experiments.chain import Link, LinkStatus
from workbench.experiments.judge import NOT_TESTED
from workbench.experiments.probes import table
from workbench.experiments.runner import RUNS, ExperimentResult, OutOfRuns, Runner
from workbench.messages import listed, tr
from workbench.rules.sweep import Boundary

if TYPE_CHECKING:
    import pandas as pd

# Results are yielded one by one, so that those before an interruption are kept.
Results = Iterator[ExperimentResult]
Steps = Callable[..., Iterable[ExperimentResult] | None]


class Experiment:
    """`experiment(case, backend)` runs it alone, and returns its probes as a table."""

    def __init__(self, name: str, suspect: str, steps: Steps) -> None:
        self.name = name
        self.suspect = suspect
        self._steps = steps
        functools.update_wrapper(self, steps)
        del self.__wrapped__  # type: ignore[attr-defined]

    def results(self, runner: Runner, *arguments: Any, **options: Any) -> Results:
        yield from self._steps(replace(runner, experiment=self.name), *arguments, **options) or ()

    def __call__(
        self,
        case: Case,
        backend: Any,
        *arguments: Any,
        runs: int = RUNS,
        seed: int = 0,
        switches: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        with opened(backend) as device:
            runner = Runner.start(case, device, runs=runs, seed=seed, switches=switches)
            try:
                for result in self.results(runner, *arguments, **options):
                    runner = runner.knowing(result)
            except OutOfRuns:
                runner.skip(tr("the remaining runs"), tr("out of runs"), NOT_TESTED)
            except KeyboardInterrupt:
                runner.skip(tr("the remaining runs"), tr("interrupted"), NOT_TESTED)
        probes = table([probe.seen for probe in runner.log.probes]).drop(columns=["experiment", "suspect"])
        if probes.setting.isna().all():
            probes = probes.drop(columns=["factor", "setting"])
        probes.attrs.update(boundaries=runner.boundaries, conclusions=runner.conclusions, emulated=device.emulated)
        return probes


def experiment(name: str, suspect: str = "") -> Callable[[Steps], Experiment]:
    return functools.partial(Experiment, name, suspect)


def refuse_unknown(names: Iterable[str] | None, known: Collection[str], template: str) -> None:
    """The template is given the first unknown `name`, and the `known` ones."""
    for name in names or []:
        if name not in known:
            raise InputError(tr(template, name=name, known=listed(known)))


def concluding(suspect: str, status: LinkStatus, observation: str, **more: Any) -> ExperimentResult:
    """`more` are further fields of the result."""
    return {"conclusions": {suspect: Link(suspect, "", observation, status)}, **more}


def boundary_result(factor: str, boundary: Boundary | None) -> ExperimentResult:
    return {"boundaries": {factor: boundary}} if boundary else {}
