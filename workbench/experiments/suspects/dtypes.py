"""Dtype: the same case in the neighbouring types."""

from __future__ import annotations

import numpy as np

from workbench.case.dtypes import DTYPES
from workbench.experiments.cases.describe import listed
from workbench.experiments.runner import Runner
from workbench.experiments.suspects.experiment import experiment

_FAMILIES = (("float32", "float16", "bfloat16"), ("int32", "int64", "int16"), ("int8", "uint8"))
_INDEX_FAMILIES = (("int32", "int64"), ("int8", "uint8"))


def dtype_changes(runner: Runner) -> dict[str, dict[str, np.dtype]]:
    """Every tensor's dtype after each change. Tensors that share a dtype change together, apart from indexes."""
    own = dict(runner.baseline.dtypes)
    groups: dict[tuple[str, bool], list[str]] = {}
    for name, dtype in own.items():
        groups.setdefault((dtype.name, name in runner.builder.indexes), []).append(name)
    changes = {}
    for (dtype_name, are_indexes), names in groups.items():
        if names[0] in runner.case.inputs and runner.builder.has_reference:
            families = _INDEX_FAMILIES if are_indexes else _FAMILIES
            for other in next((family for family in families if dtype_name in family), ()):
                if other != dtype_name:
                    changes[f"{listed(names, 4)} as {other}"] = own | dict.fromkeys(names, DTYPES[other])
    return changes


@experiment("dtype", "dtype")
def vary_dtype(runner: Runner) -> None:
    """Run the case in each neighbouring dtype."""
    for change, dtypes in dtype_changes(runner).items():
        runner.probe(runner.baseline.but(dtypes=dtypes), change, suspect="dtype")
