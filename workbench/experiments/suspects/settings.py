"""The same case in the neighbouring dtypes, and with the backend's switches in combination."""

from __future__ import annotations

import itertools

import numpy as np

from workbench.case.dtypes import DTYPES
from workbench.experiments.cases.describe import first_few
from workbench.experiments.runner import ExperimentResult, Runner
from workbench.experiments.suspects.experiment import Results, experiment
from workbench.messages import later, listed, tr

_FAMILIES = (("float32", "float16", "bfloat16"), ("int32", "int64", "int16"), ("int8", "uint8"))
_INDEX_FAMILIES = (("int32", "int64"), ("int8", "uint8"))
_MOST_COMBINATIONS = 32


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
        yield ExperimentResult(partly_tried=frozenset({"switches"}))
