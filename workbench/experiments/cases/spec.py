"""The choices that make a case. An experiment changes one of them, and has the case built."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from workbench.case import Scalar
from workbench.experiments.cases.axes import Axis
from workbench.experiments.cases.fills import Fill
from workbench.experiments.cases.views import ViewSpec


@dataclass(frozen=True)
class CaseSpec:
    sizes: Mapping[str, int]  # by dimension
    views: Mapping[str, ViewSpec]  # of inputs and outputs
    fills: Mapping[str, Fill]
    memory: Mapping[str, str]  # what an output, or the storage around an input, holds beforehand
    scalars: Mapping[str, Scalar]
    dtypes: Mapping[str, np.dtype]
    switches: Mapping[str, Any] = field(default_factory=dict)
    expanded: tuple[tuple[Axis, str], ...] = ()  # axes of length 1 that are given a dimension's full length
    origin: Mapping[str, int] = field(default_factory=dict)  # where along each dimension the dump's values start
    dropped: int = 0  # leading axes left out, to lower the rank
    seed: int = 0

    @property
    def broadcasts(self) -> set[Axis]:
        """The axes whose stride is 0."""
        return {(name, axis) for name, view in self.views.items() for axis, step in view.strides.items() if not step}

    def but(self, **changes: Any) -> CaseSpec:
        """A copy with changes. A mapping is merged into the one that it names."""
        for key, change in changes.items():
            if isinstance(change, Mapping):
                changes[key] = {**getattr(self, key), **change}
        return replace(self, **changes)

    def redrawn(self) -> CaseSpec:
        """The same with other random values."""
        return self.but(seed=self.seed + 1)

    def with_packed_views(self) -> CaseSpec:
        return self.but(views={name: view.packed() for name, view in self.views.items()})
