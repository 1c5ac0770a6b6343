"""The cases likeliest to prove a rule wrong."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from workbench.experiments.cases.factors import aim
from workbench.experiments.cases.scalars import probe_values, scalar_like
from workbench.experiments.cases.spec import OFFSET_KINDS, CaseSpec, ViewKind
from workbench.experiments.probes import Probe
from workbench.experiments.runner import Runner
from workbench.experiments.trigger.rule import only_reveals
from workbench.rules.condition import Clauses, Condition, Features, conditions_of, decisive, satisfied

_CLOSE = 1.03  # a limit on real values is usually soft, as where a sum overflows, so it is not located more closely
_AIMED = 6  # cases for each condition in a round
_OF_EACH_KIND = 4  # in a round: cases on which rivals disagree, predicted failures, and predicted passes


class CounterexampleGenerator:
    def __init__(self, runner: Runner, measure: Callable[[Probe], Features]) -> None:
        self.cases = runner.random_cases("rule test")
        self._builder = runner.builder
        self._measure = measure
        # What does not matter stays as in the baseline, where it is known to show the defect at any size.
        self._fixed: dict = {}
        if not runner.log.matters("values"):
            self._fixed["fills"] = runner.baseline.fills
        if not runner.log.matters("memory"):
            self._fixed["memory"] = runner.baseline.memory

    def planned(self, specs: Iterable[CaseSpec | None]) -> list[Probe]:
        """Those that can be built, with their features measured."""
        probes = [Probe.planned(spec.but(**self._fixed)) for spec in specs if spec and self._builder.outline(spec)]
        return [probe for probe in probes if self._measure(probe)]

    def choose(
        self, clauses: Clauses, rivals: list[Clauses], evidence: list[Probe], recent: list[Probe], suspects: set[str]
    ) -> tuple[list[Probe], bool]:
        """Cases on which rival rules disagree, cases at each condition's edge, and random ones.

        The second result says whether any rival disagreed.
        """
        failing = [probe for probe in evidence if probe.failed]
        passing = [probe for probe in evidence if not probe.failed]
        parents = [self.cases.pick(group or evidence) for group in [failing, passing, failing, recent] * 4]
        pool = self.planned(self.cases.neighbour(parent.spec, suspects) for parent in parents if parent.spec)
        numeric = [condition for condition in conditions_of(clauses) if condition.feature.scale != "flag"]
        at_edges = self._at_powers_of_two(clauses, evidence)
        for condition in numeric[:8]:
            bases = [probe for probe in evidence + pool if decisive(clauses, condition, self._measure(probe))]
            seen = {probe.features.get(condition.feature, 0) for probe in bases if probe.failed is not None}
            aimed = self.planned(self._aimed(clauses, condition, bases or failing, seen))
            new = [probe for probe in aimed if probe.features.get(condition.feature) not in seen]
            deciding = [probe for probe in new if decisive(clauses, condition, probe.features)]
            at_edges += deciding[: 3 if len(numeric) < 3 else 2]
            pool += aimed
        disputed = _disputed(clauses, rivals, pool)
        to_fail = [probe for probe in pool if satisfied(clauses, probe.features)]
        to_pass = [probe for probe in pool if probe not in to_fail]
        chosen = disputed + at_edges + to_fail[:_OF_EACH_KIND] + to_pass[:_OF_EACH_KIND]
        return list(dict.fromkeys(chosen)), bool(disputed)

    def _at_powers_of_two(self, clauses: Clauses, evidence: list[Probe]) -> list[Probe]:
        """Kernels treat these lengths and their triples apart, and random lengths seldom meet the long ones."""
        chosen = []
        for clause in clauses:
            if not any(c.feature.suspect == "shape" and not only_reveals(c) for c in clause):
                continue
            spec = self.cases.pick([p for p in evidence if satisfied((clause,), self._measure(p))] or evidence).spec
            if spec and spec.sizes:
                named = [c.feature.argument for c in clause if c.feature.argument in spec.sizes]
                name = self.cases.pick(named or list(spec.sizes))
                length = self.cases.pick([1, 1, 2, 3]) << spec.sizes[name].bit_length()
                longer = self.cases.redrawn(spec.but(sizes={name: length}))
                chosen.append(self._builder.reduced(longer, name, self.cases.usual_elements))
        return self.planned(chosen)

    def _aimed(
        self, clauses: Clauses, condition: Condition, bases: list[Probe], seen: set[float]
    ) -> Iterator[CaseSpec | None]:
        for attempt in range(_AIMED):
            base = self.cases.pick(bases)
            if condition.modulus:
                target = self._near_the_remainder(condition, self._measure(base).get(condition.feature, 0))
            else:
                target = self._near_the_threshold(clauses, condition, seen)[attempt]
            if (spec := base.spec) and math.isfinite(target):
                # A product meets its target exactly only if the other factors are 1.
                if condition.feature.suspect == "shape" and self.cases.chance(0.2):
                    spec = spec.but(sizes=dict.fromkeys(spec.sizes, 1))
                yield aim(self.cases, spec, condition.feature, target)

    def _near_the_remainder(self, condition: Condition, now: float) -> float:
        period = condition.modulus * condition.tile
        edge = condition.value * condition.tile
        anywhere = int(self.cases.random.integers(period))
        remainder = self.cases.pick([edge, edge + 1, edge - 1, period // 2, period // 4, period - 1, 1, anywhere])
        return (now // period + self.cases.pick([0, 1, 2, 3])) * period + remainder

    def _near_the_threshold(self, clauses: Clauses, condition: Condition, seen: set[float]) -> list[float]:
        """Values around a threshold, and halfway across the range that has not been tried."""
        edge = condition.value
        strict = condition.test == ">"
        below = max((value for value in seen if value < edge or value == edge and strict), default=edge // 2)
        above = min((value for value in seen if value > edge or value == edge and not strict), default=2 * edge)
        if edge % 1 or below % 1 or above % 1:
            middle = math.copysign(math.sqrt(below * above), edge) if below * above > 0 else (below + above) / 2
            if above - below <= (_CLOSE - 1) * abs(edge):
                middle = math.nan
            return [middle, edge * _CLOSE, edge / _CLOSE, middle, edge * 1.25, edge / 1.25]
        targets = [(below + above) // 2, edge + 1, edge, edge - 1, (edge + above) // 2, (below + edge) // 2]
        periods = [c.modulus * c.tile for c in conditions_of(clauses) if c.modulus and c.feature == condition.feature]
        for number, target in enumerate(targets):
            if periods and self.cases.chance(0.5):
                period = self.cases.pick(periods)
                multiple = (target // period + self.cases.pick([0, 1])) * period
                targets[number] = multiple + self.cases.pick([0, 0, 1, -1])
        return targets

    def closest(self, clauses: Clauses, evidence: list[Probe]) -> list[CaseSpec]:
        """Known cases from each side of each condition in turn, those nearest to its edge first."""
        latest_first = [probe for probe in reversed(evidence) if not probe.weak and self._measure(probe)]
        sides = [[probe for probe in latest_first if probe.failed is failed] for failed in (False, True)]
        queues = [nearest_first(clauses, condition, side) for condition in conditions_of(clauses) for side in sides]
        return [probe.spec for probe in _in_turns(queues or [evidence[::-1]]) if probe.spec]

    def second_causes(self, clauses: Clauses, evidence: list[Probe], most: int) -> list[Probe]:
        """Start from cases that only just pass, and change one more thing, which may be enough to fail too."""
        passing = [probe for probe in evidence if not probe.failed and not probe.weak]
        queues = []
        for condition in itertools.filterfalse(only_reveals, conditions_of(clauses)):
            near = [p.spec for p in passing if p.spec and decisive(clauses, condition, self._measure(p))]
            # Short axes hide too many defects.
            if base := max(near, key=lambda spec: min([*spec.sizes.values(), 8]), default=None):
                changes = list(self._single_changes(base))
                shuffled = [changes[number] for number in self.cases.random.permutation(len(changes))]
                own_suspect = condition.feature.suspect
                ordered = [spec for suspect, spec in shuffled if suspect == own_suspect]
                ordered += [spec for suspect, spec in shuffled if suspect != own_suspect]
                queues.append([p for p in self.planned(ordered[:most]) if not satisfied(clauses, p.features)])
        return _in_turns(queues)[:most]

    def _single_changes(self, base: CaseSpec) -> Iterator[tuple[str, CaseSpec | None]]:
        """Each with the suspect that it changes."""
        if not base.dropped:
            for name, layout in list(self._builder.layouts(base).items())[:6]:
                own = base.views[name]
                yield "layout", base.but(views={name: replace(own, offset=own.offset + 1)})
                for kind, view in own.variants(layout.shape, written=name in self._builder.written).items():
                    if kind is not ViewKind.CONTIGUOUS and kind not in OFFSET_KINDS:
                        yield "layout", base.but(views={name: view})
        for name, n in base.sizes.items():
            for length in sorted({1, n + 1, n | 255, 16 * n + 1} - {n}):
                changed = base.but(sizes={name: length})
                yield "shape", self._builder.reduced(changed, name, 4 * self.cases.usual_elements)
        for name in self.cases.numbers[:4]:
            ordinary, _ = probe_values(base.scalars[name])
            for value in ordinary:
                if scalar := scalar_like(base.scalars[name], value):
                    yield "scalars", base.but(scalars={name: scalar})


def _disputed(clauses: Clauses, rivals: list[Clauses], pool: list[Probe]) -> list[Probe]:
    """A few cases that together tell the rule from as many rivals as possible."""
    answers = np.array([[satisfied(rule, probe.features) for probe in pool] for rule in (clauses, *rivals)], bool)
    disagrees = answers != answers[0]
    chosen: list[Probe] = []
    while disagrees.any() and len(chosen) < _OF_EACH_KIND:
        best = int(disagrees.sum(0).argmax())
        chosen.append(pool[best])
        disagrees = disagrees[~disagrees[:, best]]
    return chosen


def _in_turns(queues: list[list[Probe]]) -> list[Probe]:
    return list(filter(None, dict.fromkeys(itertools.chain.from_iterable(itertools.zip_longest(*queues)))))


def nearest_first(clauses: Clauses, condition: Condition, probes: list[Probe]) -> list[Probe]:
    """The probes that this condition decides. For a threshold they are by distance from it, with each value once."""
    deciding = [probe for probe in probes if decisive(clauses, condition, probe.features)]
    if condition.modulus or condition.feature.scale == "flag":
        return deciding
    by_value = {probe.features.get(condition.feature, 0): probe for probe in reversed(deciding)}
    return [by_value[value] for value in sorted(by_value, key=lambda value: abs(value - condition.value))]
