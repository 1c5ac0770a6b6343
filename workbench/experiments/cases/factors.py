"""The numbers of a case that a sweep or the slider can move, and cases in which one feature has a chosen value."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from workbench.experiments.cases.builder import CaseBuilder
from workbench.experiments.cases.fills import Fill
from workbench.experiments.cases.random_cases import RandomCases
from workbench.experiments.cases.scalars import scalar_like
from workbench.experiments.cases.spec import CaseSpec
from workbench.rules.condition import Feature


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


def aim(cases: RandomCases, spec: CaseSpec, feature: Feature, target: float) -> CaseSpec | None:
    """The spec, changed so that the feature comes as near to the target as it can."""
    name = feature.argument
    if feature.suspect == "scalars" and name in cases.numbers:
        own = spec.scalars[name]
        scalar = scalar_like(own, -target if feature.key == "magnitude" and own.value < 0 else target)
        return cases.finished(spec.but(scalars={name: scalar})) if scalar else None
    if feature.suspect == "values" and name in cases.fills and target:
        return _aim_values(cases, spec, feature, target)
    if feature.suspect in ("shape", "layout"):
        return _aim_outline(cases, spec, feature, target)
    return None


def _aim_values(cases: RandomCases, spec: CaseSpec, feature: Feature, target: float) -> CaseSpec | None:
    name = feature.argument
    plain = cases.fills[name][0]
    fill = plain if spec.fills[name].style == "dump" else spec.fills[name]
    planted = None if name in cases.builder.indexes else target
    peak = 8 * target if feature.key == "smallest_magnitude" else target / cases.builder.pitch(spec, feature)
    if planted and feature.key in ("maximum", "minimum", "largest_magnitude") and cases.chance(0.5):
        # An outlier among ordinary values tells a limit on one side from a limit on the magnitude.
        peak = min(abs(peak), plain.peak or 4)
        if feature.key == "largest_magnitude":
            planted *= cases.pick([1, -1])
    return cases.finished(spec.but(fills={name: replace(fill, peak=abs(peak), planted=planted)}))


def _aim_outline(cases: RandomCases, spec: CaseSpec, feature: Feature, target: float) -> CaseSpec | None:
    builder = cases.builder
    for factor in factors_for(cases, spec, feature):
        if (setting := solve(builder, factor, feature, target)) is None:
            continue
        whole = cases.pick([math.floor, math.ceil])(setting)
        if whole >= min(factor.own, 1) and (aimed := factor.at(whole)):
            aimed = cases.redrawn(aimed)
            small = builder.reduced(aimed, factor.name, cases.usual_elements)
            if small and _value(builder, small, feature) == _value(builder, aimed, feature):
                return small
            return builder.reduced(aimed, factor.name)
    return None


def factors_for(cases: RandomCases, spec: CaseSpec, feature: Feature) -> list[Factor]:
    """The whole numbers that might move a feature of the shape or the layout, in a random order."""
    sizes = [size_factor(spec, name) for name in spec.sizes]
    sizes = [sizes[number] for number in cases.random.permutation(len(sizes))]
    if feature.suspect != "layout" or spec.dropped or not (outline := cases.builder.outline(spec)):
        return sizes
    name = feature.argument
    strides = [stride_factor(spec, name, axis, own) for axis, own in enumerate(outline.layouts[name].strides)]
    own_factors = [offset_factor(spec, name), *strides]
    return own_factors + sizes if cases.chance(0.8) else sizes + own_factors


def solve(builder: CaseBuilder, factor: Factor, feature: Feature, target: float) -> float | None:
    """The setting at which a feature meets the target, if it is linear in the factor. None if it does not grow."""
    here, there = (_value(builder, factor.at(factor.own + step), feature) for step in (0, 2))
    if here is None or there is None or there <= here:
        return None
    return factor.own + (target - here) * 2 / (there - here)


def _value(builder: CaseBuilder, spec: CaseSpec | None, feature: Feature) -> float | None:
    return builder.features(spec).get(feature) if spec else None
