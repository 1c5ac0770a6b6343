"""The settings of a call: each scalar and attribute alone, the neighbouring dtypes, and the backend's switches."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from workbench.case.dtypes import DTYPES, kind_of
from workbench.experiments.cases.factors import scalar_factor
from workbench.experiments.cases.scalars import attribute_choices, probe_values, scalar_groups, scalar_like
from workbench.experiments.runner import Runner
from workbench.experiments.suspects.experiment import Results, boundary_result, experiment, refuse_unknown
from workbench.messages import first_few, later, listed, tr
from workbench.rules.sweep import Boundary, Sweep, first_failure

_FAMILIES = (("float32", "float16", "bfloat16"), ("int32", "int64", "int16"), ("int8", "uint8"))
_INDEX_FAMILIES = (("int32", "int64"), ("int8", "uint8"))
_MOST_COMBINATIONS = 32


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


def dtype_changes(runner: Runner) -> list[tuple[str, dict[str, np.dtype]]]:
    """Each change, and every dtype after it. Tensors that share a dtype change together, apart from indexes."""
    own = dict(runner.baseline.dtypes)
    groups: dict[tuple[str, bool], list[str]] = {}
    for name, dtype in own.items():
        groups.setdefault((dtype.name, name in runner.builder.indexes), []).append(name)
    changes: list[tuple[str, dict[str, np.dtype]]] = []
    for (dtype_name, are_indexes), names in groups.items():
        if names[0] in runner.case.inputs and runner.builder.has_reference:
            families = _INDEX_FAMILIES if are_indexes else _FAMILIES
            for other in next((family for family in families if dtype_name in family), ()):
                if other != dtype_name:
                    change = tr("{name} as {dtype}", name=first_few(names, 4), dtype=other)
                    changes.append((change, own | dict.fromkeys(names, DTYPES[other])))
    return changes


@experiment(later("dtype"), "dtype")
def vary_dtype(runner: Runner) -> None:
    """Run the case in each neighbouring dtype."""
    for change, dtypes in dtype_changes(runner):
        runner.probe(runner.baseline.but(dtypes=dtypes), change, suspect="dtype")


@experiment(later("switches"), "switches")
def combine_switches(runner: Runner) -> Results:
    """Run every combination of the backend's switches, or those nearest to the present one if there are many."""
    own = runner.baseline.switches
    others = [(name, value) for name, values in runner.switches.items() for value in values if value != own[name]]
    if not others:
        return
    by_distance = itertools.chain.from_iterable(itertools.combinations(others, n) for n in range(len(own) + 1))
    combinations = (dict(chosen) for chosen in by_distance if len(dict(chosen)) == len(chosen))
    for changed in itertools.islice(combinations, _MOST_COMBINATIONS):
        spec = runner.baseline.but(switches=changed)
        runner.probe(spec, listed(f"{name}={value}" for name, value in spec.switches.items()), suspect="switches")
    if len(others) >= _MOST_COMBINATIONS:
        yield {"partly_tried": {"switches"}}
