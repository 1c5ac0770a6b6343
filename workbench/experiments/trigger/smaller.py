"""Smaller cases that a trigger says should still fail. Nothing is run here."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from workbench.experiments.cases.aiming import factors_for, solve
from workbench.experiments.cases.factors import scalar_factor, size_factor
from workbench.experiments.cases.random_cases import RandomCases
from workbench.experiments.cases.scalars import scalar_groups
from workbench.experiments.cases.spec import CaseSpec
from workbench.rules.condition import Clauses, Features, conditions_of, satisfied
from workbench.rules.sweep import Boundary


class SmallerCases:
    """`data` holds the features of the failing case's values and memory. They are assumed to stay the same."""

    def __init__(
        self, cases: RandomCases, clauses: Clauses, data: Features, boundaries: Mapping[str, Boundary]
    ) -> None:
        self._cases = cases
        self._builder = cases.builder
        self._clauses = clauses
        self._data = data
        self._boundaries = boundaries
        self._conditions = [condition for condition in conditions_of(clauses) if condition.feature.scale != "flag"]

    def size(self, spec: CaseSpec) -> tuple:
        """What "smaller" means: fewer results to read, then fewer inputs, then plainer views, then smaller scalars."""
        layouts = self._builder.layouts(spec)
        return (
            sum(layouts[name].size for name in self._builder.written),
            sum(layout.size for layout in layouts.values()),
            sum((not layout.contiguous) + (layout.offset > 0) for layout in layouts.values()),
            sum(layout.extent for layout in layouts.values()),
            sum(abs(spec.scalars[name].value) for name in self._cases.numbers),
        )

    def is_smaller(self, spec: CaseSpec, than: CaseSpec) -> bool:
        return self._builder.outline(spec) is not None and self.size(spec) < self.size(than)

    def meets(self, clauses: Clauses, spec: CaseSpec) -> bool:
        features = self._builder.features(spec)
        return bool(features) and satisfied(clauses, self._data | features)

    def expected_to_fail(self, best: CaseSpec) -> Iterator[CaseSpec]:
        """The smallest first."""
        limit = self.size(best)
        buildable = (spec for spec in self._proposals(best) if spec and self._builder.outline(spec))
        sized = sorted(((self.size(spec), spec) for spec in buildable), key=lambda pair: pair[0])
        return (spec for size, spec in sized if size < limit and self.meets(self._clauses, spec))

    def smallest(self, best: CaseSpec) -> CaseSpec:
        while smaller := next(self.expected_to_fail(best), None):
            best = smaller
        return best

    def _proposals(self, best: CaseSpec) -> Iterator[CaseSpec | None]:
        for start in (best, *self._with_fixed_strides(best)):
            yield from self._shorter(start)
        for n in set(best.sizes.values()):
            if len(equal := [name for name, own in best.sizes.items() if own == n]) > 1:
                yield from (best.but(sizes=dict.fromkeys(equal, m)) for m in self._lengths(best, equal[0]))
        for name, view in best.views.items():
            yield best.but(views={name: view.packed()})
            yield best.but(views={name: replace(view, offset=min(view.offset, 1))})
        yield from self._at_layout_thresholds(best)
        for name, members in scalar_groups(self._builder.case).items():
            if name in self._boundaries:
                yield scalar_factor(best, name, members).at(self._boundaries[name][1])

    def _with_fixed_strides(self, best: CaseSpec) -> Iterator[CaseSpec]:
        """If the trigger is about a tensor's strides, they should not shrink along with its shape."""
        layouts = self._builder.layouts(best)
        for name in dict.fromkeys(c.feature.argument for c in self._conditions if c.feature.suspect == "layout"):
            strides = {axis: step for axis, step in enumerate(layouts[name].strides) if step != 1}
            yield best.but(views={name: replace(best.views[name], strides=strides)})

    def _shorter(self, start: CaseSpec) -> Iterator[CaseSpec]:
        for name, own in start.sizes.items():
            for length in self._lengths(start, name):
                if length < own:
                    yield (shorter := start.but(sizes={name: length}))
                    if length <= 5 and not self.meets(self._clauses, shorter):
                        yield from self._with_another_longer(shorter, name)

    def _with_another_longer(self, spec: CaseSpec, shortened: str) -> Iterator[CaseSpec]:
        """If the trigger is a product, one dimension can shrink while another grows."""
        for name, own in spec.sizes.items():
            if name != shortened and any(length >= own for length in self._threshold_lengths(spec, name)):
                longer = (spec.but(sizes={name: n}) for n in self._lengths(spec, name) if n > own)
                if first := next((each for each in longer if self.meets(self._clauses, each)), None):
                    yield first

    def _at_layout_thresholds(self, best: CaseSpec) -> Iterator[CaseSpec | None]:
        for condition in self._conditions:
            if condition.feature.suspect == "layout" and not condition.modulus:
                for factor in factors_for(self._cases, best, condition.feature):
                    if (setting := solve(self._builder, factor, condition.feature, condition.value)) is not None:
                        yield from (factor.at(max(math.floor(setting) + step, 1)) for step in (0, 1))

    def _threshold_lengths(self, spec: CaseSpec, name: str) -> list[int]:
        """The lengths of this dimension at which a feature crosses its threshold."""
        thresholds = [c for c in self._conditions if not c.modulus and c.feature.suspect in ("shape", "layout")]
        solved = (solve(self._builder, size_factor(spec, name), c.feature, c.value) for c in thresholds)
        return [math.floor(setting) for setting in solved if setting is not None and setting > 0]

    def _lengths(self, spec: CaseSpec, name: str) -> list[int]:
        """Lengths worth trying: just past 1, past each threshold, and past the multiples that are near those."""
        starts = {1, *self._threshold_lengths(spec, name), *spec.sizes.values()}
        for condition in self._conditions:
            if period := condition.modulus * condition.tile:
                for start in list(starts)[:8]:
                    below = start // period * period
                    for multiple in (below, below + period):
                        starts |= {multiple + rest * condition.tile for rest in (0, 1, int(condition.value))}
                    parts = filter(None, (period // 2, period // 4, period // 8))
                    starts |= {math.ceil(start / part) * part for part in parts}
        return sorted({start + step for start in starts for step in range(5 if start == 1 else 3)} - {0})
