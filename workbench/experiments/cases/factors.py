"""The numbers of a case that a sweep can move. The experiments and the slider share them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from workbench.experiments.cases.fills import Fill
from workbench.experiments.cases.scalars import scalar_like
from workbench.experiments.cases.spec import CaseSpec


@dataclass(frozen=True)
class Factor:
    name: str  # as a user sees it, such as "x.shape[1]"
    suspect: str
    own: float  # its setting in the spec that it was made from
    at: Callable[[Any], CaseSpec | None]  # that spec with another setting; None if it cannot have that one


def size_factor(spec: CaseSpec, dimension: str) -> Factor:
    def at(length: int) -> CaseSpec | None:
        return spec.but(sizes={dimension: length}) if length > 0 else None

    return Factor(dimension, "shape", spec.sizes[dimension], at)


def scalar_factor(spec: CaseSpec, name: str, members: Sequence[str]) -> Factor:
    """The members of a list of scalars move together."""
    own = spec.scalars[members[0]]

    def at(value: float) -> CaseSpec | None:
        scalar = scalar_like(own, value)
        return spec.but(scalars=dict.fromkeys(members, scalar)) if scalar else None

    return Factor(name, "scalars", own.value, at)


def stride_factor(spec: CaseSpec, name: str, axis: int, own: int) -> Factor:
    def at(stride: int) -> CaseSpec:
        return spec.but(views={name: spec.views[name].with_stride(axis, stride)})

    return Factor(f"{name}.strides[{axis}]", "layout", own, at)


def offset_factor(spec: CaseSpec, name: str) -> Factor:
    def at(offset: int) -> CaseSpec:
        return spec.but(views={name: replace(spec.views[name], offset=offset)})

    return Factor(f"{name}.offset", "layout", spec.views[name].offset, at)


def magnitude_factor(spec: CaseSpec, name: str, fill: Fill) -> Factor:
    def at(peak: float) -> CaseSpec | None:
        return spec.but(fills={name: replace(fill, peak=peak)}) if peak > 0 else None

    return Factor(f"max(abs({name}))", "values", fill.peak or 1.0, at)
