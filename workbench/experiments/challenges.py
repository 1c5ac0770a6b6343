"""The cases likeliest to prove a rule wrong."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from workbench.experiments.features import Feature
from workbench.experiments.lab import Probe
from workbench.experiments.recipe import Recipe
from workbench.experiments.rule import Clauses, Condition, decisive, satisfied
from workbench.experiments.scalars import ladder, scalar_like
from workbench.experiments.variation import Variation

_CLOSE = 1.03  # a limit on real values is as a rule soft, as where a sum overflows, so it is not pinned any closer


def _in_turns(queues: list[list[Probe]]) -> list[Probe]:
    return list(filter(None, dict.fromkeys(itertools.chain.from_iterable(itertools.zip_longest(*queues)))))


def nearest_first(condition: Condition, probes: list[Probe]) -> list[Probe]:
    """By distance from a threshold, each value once. For any other condition, the latest first."""
    if condition.modulus or condition.feature.kind == "flag":
        return probes[::-1]
    by_value = {probe.features.get(condition.feature, 0): probe for probe in probes}
    return [by_value[value] for value in sorted(by_value, key=lambda value: abs(value - condition.value))]


class Challenger:
    def __init__(self, variation: Variation, features: Callable[[Probe], Mapping[Feature, float]]) -> None:
        self.variation, self.features, self.lab = variation, features, variation.lab
        # What does not matter stays as it is known to show the defect at any size.
        parts = {"fills": "values", "memory": "memory"}
        self.settled = {part: getattr(self.lab.anchor, part) for part in parts if not self.lab.matters(parts[part])}

    def measured(self, recipes: Iterable[Recipe | None]) -> list[Probe]:
        valid = (recipe for recipe in recipes if recipe and self.lab.space.outline(recipe))
        probes = [Probe.planned(recipe.but(**self.settled)) for recipe in valid]
        return [probe for probe in probes if self.features(probe)]

    def choose(
        self, clauses: Clauses, rivals: list[Clauses], evidence: list[Probe], recent: list[Probe], suspects: set[str]
    ) -> tuple[list[Probe], bool]:
        """Cases on which rival rules disagree, at each condition's edge, and at random; and if any rival is left."""
        variation, failing = self.variation, [probe for probe in evidence if probe.failed]
        passing = [probe for probe in evidence if not probe.failed]
        parents = [variation.pick(group or evidence) for group in [failing, passing, failing, recent] * 4]
        pool = self.measured(variation.neighbour(parent.recipe, suspects) for parent in parents if parent.recipe)
        graded = list(dict.fromkeys(c for clause in clauses for c in clause if c.feature.kind != "flag"))
        edges = []
        for condition in graded[:8]:
            bases = [probe for probe in evidence + pool if decisive(clauses, condition, self.features(probe))]
            seen = {self.features(probe).get(condition.feature, 0) for probe in bases if probe.failed is not None}
            aimed = self.measured(self._aimed(clauses, condition, bases or failing, seen))
            fresh = [probe for probe in aimed if probe.features.get(condition.feature) not in seen]
            deciding = [probe for probe in fresh if decisive(clauses, condition, probe.features)]
            edges += deciding[: 3 if len(graded) < 3 else 2]
            pool += aimed
        own, *theirs = ([satisfied(rule, probe.features) for probe in pool] for rule in (clauses, *rivals))
        splits, chosen = np.array([own, *theirs], bool) != np.array(own, bool), list[Probe]()
        while splits.any() and len(chosen) < 4:
            best = int(splits.sum(0).argmax())
            chosen.append(pool[best])
            splits = splits[~splits[:, best]]
        sides = ([probe for probe, fails in zip(pool, own) if fails == wanted] for wanted in (True, False))
        return list(dict.fromkeys(chosen + edges + [probe for side in sides for probe in side[:4]])), bool(chosen)

    def _aimed(
        self, clauses: Clauses, condition: Condition, bases: list[Probe], seen: set[float]
    ) -> Iterator[Recipe | None]:
        for attempt in range(6):
            base = self.variation.pick(bases)
            if condition.modulus:
                target = self._residue(condition, self.features(base).get(condition.feature, 0))
            else:
                target = self._limits(clauses, condition, seen)[attempt]
            if base.recipe and math.isfinite(target):
                # A product meets its target exactly only if the other factors are 1.
                exact = condition.feature.suspect == "shape" and self.variation.chance(0.2)
                start = base.recipe.but(sizes=dict.fromkeys(base.recipe.sizes, 1)) if exact else base.recipe
                yield self.variation.aim(start, condition.feature, target)

    def _residue(self, condition: Condition, now: float) -> float:
        pick, period = self.variation.pick, condition.modulus * condition.tile
        edge, anywhere = condition.value * condition.tile, int(self.variation.random.integers(period))
        residue = pick([edge, edge + 1, edge - 1, period // 2, period // 4, period - 1, 1, anywhere])
        return (now // period + pick([0, 1, 2, 3])) * period + residue

    def _limits(self, clauses: Clauses, condition: Condition, seen: set[float]) -> list[float]:
        """Values around a threshold, and halfway across what is still unknown about it."""
        feature, edge, pick = condition.feature, condition.value, self.variation.pick
        below = max((v for v in seen if v < edge or v == edge and condition.test == ">"), default=edge / 2)
        above = min((v for v in seen if v > edge or v == edge and condition.test != ">"), default=2 * edge)
        if feature.kind == "number" and (edge % 1 or below % 1 or above % 1):
            middle = math.copysign(math.sqrt(below * above), edge) if below * above > 0 else (below + above) / 2
            middle = middle if above - below > (_CLOSE - 1) * abs(edge) else math.nan
            return [middle, edge * _CLOSE, edge / _CLOSE, middle, edge * 1.25, edge / 1.25]
        targets = [(below + above) // 2, edge + 1, edge, edge - 1, (edge + above) // 2, (below + edge) // 2]
        periods = [c.modulus * c.tile for clause in clauses for c in clause if c.modulus and c.feature == feature]
        for number, target in enumerate(targets):
            if periods and self.variation.chance(0.5):
                period = pick(periods)
                targets[number] = (target // period + pick([0, 1])) * period + pick([0, 0, 1, -1])
        return targets

    def closest(self, clauses: Clauses, evidence: list[Probe]) -> list[Recipe]:
        """Known cases from each side of each condition in turn, the nearest to its edge first."""
        queues = []
        for condition in dict.fromkeys(condition for clause in clauses for condition in clause):
            deciding = [p for p in evidence if not p.weak and decisive(clauses, condition, self.features(p))]
            queues += [nearest_first(condition, [p for p in deciding if p.failed is side]) for side in (False, True)]
        return [probe.recipe for probe in _in_turns(queues or [evidence[::-1]]) if probe.recipe]

    def second_causes(self, clauses: Clauses, evidence: list[Probe], most: int) -> list[Probe]:
        """Start from cases that only just pass and change one more thing: perhaps that is enough to fail too."""
        groups, passing = [], [probe for probe in evidence if not probe.failed and not probe.weak]
        for condition in dict.fromkeys(c for clause in clauses for c in clause if not c.incidental):
            near = [p.recipe for p in passing if p.recipe and decisive(clauses, condition, self.features(p))]
            # Short axes hide too much.
            if base := max(near, key=lambda recipe: min([*recipe.sizes.values(), 8]), default=None):
                changes = list(self._one_change(base))
                shuffled = [changes[n] for n in self.variation.random.permutation(len(changes))]
                shuffled.sort(key=lambda change: change[0] != condition.feature.suspect)
                probes = self.measured(recipe for _, recipe in shuffled[:most])
                groups.append([probe for probe in probes if not satisfied(clauses, probe.features)])
        return _in_turns(groups)[:most]

    def _one_change(self, base: Recipe) -> Iterator[tuple[str, Recipe | None]]:
        space = self.lab.space
        outline = space.outline(base)
        assert outline
        for name, layout in list(outline.layouts.items())[:6] if not base.dropped else ():
            own = base.arrangements[name]
            yield "layout", base.but(arrangements={name: replace(own, offset=own.offset + 1)})
            for kind, view in own.variants(layout.shape, written=name in space.written):
                if kind != "contiguous" and "offset" not in kind:
                    yield "layout", base.but(arrangements={name: view})
        for name, n in base.sizes.items():
            for length in sorted({1, n + 1, n | 255, 16 * n + 1} - {n}):
                yield "shape", space.fitted(base.but(sizes={name: length}), name, 4 * self.variation.usual)
        for name in self.variation.numbers[:4]:
            for scalar in filter(None, (scalar_like(base.scalars[name], v) for v in ladder(base.scalars[name])[0])):
                yield "scalars", base.but(scalars={name: scalar})
