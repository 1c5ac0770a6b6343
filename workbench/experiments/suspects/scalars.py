"""Scalars and attributes: each one alone, with everything else fixed."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from workbench.case.dtypes import kind_of
from workbench.experiments.cases.factors import scalar_factor
from workbench.experiments.cases.scalars import attribute_choices, probe_values, scalar_groups, scalar_like
from workbench.experiments.runner import Runner
from workbench.experiments.suspects.experiment import Results, boundary_result, experiment, refuse_unknown
from workbench.messages import later, tr
from workbench.rules.sweep import Boundary, Sweep, first_failure


@experiment(later("scalar sweep"), "scalars")
def sweep_scalars(runner: Runner, names: Sequence[str] | None = None, *, always: bool = True) -> Results:
    """Sweep each scalar across the limits of the types that might carry it, and bisect to the first that fails.

    With `always=False`, the limits are tried only for a scalar that matters.
    """
    groups = scalar_groups(runner.case)
    refuse_unknown(names, groups, later("{name!r} is not a number that the formula uses; use one of: {known}"))
    for name in names or groups:
        yield boundary_result(name, _sweep(runner, name, groups[name], always))
    if len(groups) > 1 and not names:
        twos = {name: scalar_like(runner.baseline.scalars[name], 2) for members in groups.values() for name in members}
        if all(twos.values()):
            runner.probe(runner.baseline.but(scalars=twos), tr("every scalar 2"), suspect="scalars")


def _sweep(runner: Runner, name: str, members: list[str], always: bool) -> Boundary | None:
    own = runner.baseline.scalars[members[0]]
    sweep = Sweep(functools.partial(runner.fails_at, scalar_factor(runner.baseline, name, members)))

    def as_held(values: list[float]) -> list[float]:
        return [scalar.value for value in values if (scalar := scalar_like(own, value))]

    ordinary, limits = probe_values(own)
    sweep.over(as_held([own.value, *ordinary]))
    if always or False in sweep.outcomes.values() or runner.log.pending:
        sweep.over(as_held(limits))
    ends = first_failure(sweep.outcomes, -1 if own.value < 0 else 1)
    if ends is None or kind_of(own.dtype) != "int":
        return None
    return sweep.bisect(*ends, most_runs=1 if runner.in_batches else math.inf)


@experiment(later("attributes"), "scalars")
def vary_attributes(runner: Runner) -> None:
    """Try the neighbouring values of each mode, axis, flag and window setting."""
    for name, others in attribute_choices(runner.case).items():
        for other in others:
            runner.probe(runner.baseline.but(scalars={name: other}), f"{name} = {other.value}", suspect="scalars")
