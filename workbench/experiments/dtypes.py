"""Dtype: the same case in the neighbouring types."""

from __future__ import annotations

import numpy as np

from workbench.case.dtypes import DTYPES
from workbench.experiments.lab import Lab, experiment

_FAMILIES = (("float32", "float16", "bfloat16"), ("int32", "int64", "int16"), ("int8", "uint8"))


def dtype_changes(lab: Lab) -> dict[str, dict[str, np.dtype]]:
    """Tensors that share a dtype change together, apart from indexes and results that are indexes."""
    groups: dict[tuple[str, bool], list[str]] = {}
    for name, dtype in lab.anchor.dtypes.items():
        groups.setdefault((dtype.name, name in lab.space.indexes), []).append(name)
    return {
        f"{', '.join(names[:4])}{', ...' * (len(names) > 4)} as {other}": dict.fromkeys(names, DTYPES[other])
        for (own, indexes), names in groups.items()
        for family in _FAMILIES
        for other in family[: 2 if indexes else None]
        if own in family and other != own and names[0] in lab.case.inputs and lab.space.has_reference
    }


@experiment("dtype")
def vary_dtype(lab: Lab) -> None:
    """Run the case in each neighbouring dtype."""
    for change, dtypes in dtype_changes(lab).items():
        lab.probe(lab.anchor.but(dtypes=dtypes), change, suspect="dtype")
