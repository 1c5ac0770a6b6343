"""Calls to make before a case, which may leave state behind in the kernel."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from workbench.case import Scalar
from workbench.case.dtypes import kind_of
from workbench.experiments.cases.builder import CaseBuilder
from workbench.experiments.cases.fills import Fill
from workbench.experiments.cases.scalars import numeric_scalars
from workbench.experiments.cases.spec import CaseSpec, ViewSpec
from workbench.messages import later

Change = Callable[[CaseBuilder, CaseSpec], CaseSpec]


@dataclass(frozen=True)
class EarlierCalls:
    words: str  # a template
    calls: list[list[Change]]  # each call is the case with these changes
    must_be_first: bool = False  # they have an effect only at a shape that no call has had before

    def before(self, builder: CaseBuilder, spec: CaseSpec) -> list[CaseSpec]:
        found = []
        for changes in self.calls:
            call = spec
            for change in changes:
                call = change(builder, call)
            if builder.outline(call):
                found.append(call)
        return found


def _filled(fill: Fill) -> Change:
    needs_a_float = fill.planted is not None and math.isnan(fill.planted)

    def change(builder: CaseBuilder, spec: CaseSpec) -> CaseSpec:
        fills = {name: fill for name in builder.data if not needs_a_float or kind_of(spec.dtypes[name]) == "float"}
        return spec.but(fills=dict.fromkeys(builder.indexes, Fill()) | fills).redrawn()

    return change


def resized(length: Callable[[int], int]) -> Change:
    """Change every dimension that still fits the size limit, the last first."""

    def change(builder: CaseBuilder, spec: CaseSpec) -> CaseSpec:
        for name, n in reversed(list(spec.sizes.items())):
            changed = spec.but(sizes={name: length(n)})
            if builder.outline(changed):
                spec = changed
        return spec

    return change


def _other_scalars(builder: CaseBuilder, spec: CaseSpec) -> CaseSpec:
    scalars = {name: spec.scalars[name] for name in numeric_scalars(builder.case)}
    others = {name: Scalar(s.value // 2 if abs(s.value) > 8 else s.value + 9, s.dtype) for name, s in scalars.items()}
    return spec.but(scalars=others)


def _other_layouts(builder: CaseBuilder, spec: CaseSpec) -> CaseSpec:
    views = {
        name: ViewSpec(strides={len(layout.shape) - 1: 2}) if layout.contiguous else ViewSpec()
        for name, layout in builder.arguments.items()
    }
    return spec.but(views=views)


_LARGE = _filled(Fill(sign="positive", peak=100))
_ZEROS = _filled(Fill("constant", planted=0))
_NANS = _filled(Fill("constant", planted=math.nan))
_LONGER = resized(lambda n: n | 63)  # one short of a multiple, which fills most of a last block
_WHOLE_BLOCKS = resized(lambda n: (n | 255) + 1)
_MUCH_LONGER = resized(lambda n: 2 * n | 255)
_SHORTER = resized(lambda n: max(n // 2, 1))

OTHER_VALUES = EarlierCalls(later("a call with other values"), [[_LARGE, _other_scalars]])
# NaN comes last, since no later call may clear it.
EARLIER_CALLS = (
    OTHER_VALUES,
    EarlierCalls(later("a longer call"), [[_LARGE, _LONGER]]),
    EarlierCalls(later("a longer call of zeros"), [[_ZEROS, _LONGER]]),
    EarlierCalls(later("a call of whole blocks"), [[_LARGE, _WHOLE_BLOCKS]]),
    EarlierCalls(later("a much longer call"), [[_LARGE, _MUCH_LONGER]]),
    EarlierCalls(later("a shorter call"), [[_LARGE, _SHORTER]]),
    EarlierCalls(later("a shorter call, then one with other values"), [[_SHORTER], [_LARGE, _other_scalars]]),
    EarlierCalls(later("a shorter call, then one with other layouts"), [[_SHORTER], [_other_layouts]]),
    EarlierCalls(later("a call of zeros"), [[_ZEROS]]),
    EarlierCalls(later("a longer call of NaN"), [[_NANS, _LONGER]]),
)
