"""The smallest case that fails in the same way."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from workbench.case import Case
from workbench.experiments.arrangement import Arrangement
from workbench.experiments.features import Feature, measure_outline
from workbench.experiments.fills import Fill
from workbench.experiments.judge import FAILS
from workbench.experiments.lab import FINDING, Lab, Probe, experiment
from workbench.experiments.recipe import Recipe
from workbench.experiments.rule import Clause, satisfied
from workbench.experiments.scalars import scalar_like
from workbench.experiments.variation import Variation
from workbench.solve.soundness import is_sound, reproduces
from workbench.solve.verdict import diagnose


class Shrinker:
    """Proposes smaller recipes, those that the trigger's clauses expect to fail first. Only a run is believed.

    `found` holds each smaller failing run in turn, so that whatever stops the search loses nothing.
    """

    def __init__(self, lab: Lab, own: tuple[Clause, ...] = (), others: tuple[Clause, ...] = ()) -> None:
        self.lab, self.own, self.others, self.variation = lab, own, others, Variation(lab, "shrink")
        self.best, self.found, self.tried = lab.anchor, list[Case](), set[str]()
        self.probes: list[Probe] = []  # of the runs in `found`
        self.conditions = [c for clause in own for c in clause if c.feature.kind != "flag"]
        self.data: Mapping[Feature, float] = {}
        self.formula: str | None = None
        self.unsound, self.patience = False, 6 if lab.matters("values") else 3

    def size(self, recipe: Recipe) -> tuple:
        """Fewer results to read come first, then fewer inputs, then plainer views."""
        outline = self.lab.space.outline(recipe)
        assert outline
        layouts = outline.layouts.values()
        results = sum(outline.layouts[name].size for name in outline.written)
        views = sum((not layout.contiguous) + (layout.offset > 0) for layout in layouts)
        scalars = sum(abs(recipe.scalars[name].value) for name in self.variation.numbers)
        return results, sum(a.size for a in layouts), views, sum(a.extent for a in layouts), scalars

    def meets(self, clauses: tuple[Clause, ...], recipe: Recipe) -> bool:
        outline = self.lab.space.outline(recipe)
        return outline is not None and satisfied(
            clauses, {**self.data, **measure_outline(outline, self.lab.dimensions)}
        )

    def run(self) -> None:
        lab = self.lab
        start = lab.probe(self.best, "the starting point")
        if not (start and start.failed and lab.last):
            return
        self.found.append(lab.last.case)
        self.probes.append(start)
        self.data = {
            f: v
            for f, v in lab.features(start, {"values", "memory", FINDING}).items()
            if f.suspect in ("values", "memory")
        }
        self.unsound = lab.symptom == FAILS and not is_sound(lab.last.case)
        suspected = lab.suspected if lab.symptom == FAILS else None
        if suspected and suspected.about_values and reproduces(lab.last.case, suspected.formula):
            self.formula = suspected.formula  # a smaller case has to obey it too
        if self.own and self._accept(self._by_the_rule_alone(), True) and lab.recorded or lab.pending:
            return
        while any(self._accept(recipe, expected) for recipe, expected in self._candidates()):
            pass

    def drop_the_faint(self) -> None:
        """A failure within rounding noise needs enough elements to be told from it, by anyone who gets the case."""
        while self.lab.symptom == FAILS and len(self.found) > 1 and is_sound(self.found[-1]):
            if diagnose(self.found[-1], budget=3).verdict != "correct":
                return
            self.found.pop()
            self.probes.pop()

    def _expected_to_fail(self, best: Recipe) -> Iterator[Recipe]:
        limit = self.size(best)
        proposed = [r for r in self._proposals(best) if self.lab.space.outline(r) and self.size(r) < limit]
        return (recipe for recipe in sorted(proposed, key=self.size) if self.meets(self.own, recipe))

    def _by_the_rule_alone(self) -> Recipe:
        best = self.best
        while smaller := next(self._expected_to_fail(best), None):
            best = smaller
        return best

    def _candidates(self) -> Iterator[tuple[Recipe, bool]]:
        best, limit = self.best, self.size(self.best)
        yield from ((recipe, True) for recipe in self._expected_to_fail(best))
        # The rule may be wrong, or missing.
        for name, n in best.sizes.items() if self.lab.tries == 1 else ():
            moved = {name: best.origin.get(name, 0) + n // 2}
            blind = [
                best.but(sizes={name: m}) for m in sorted({1, n // 2, n * 3 // 4, n * 15 // 16, n - 1}) if 0 < m < n
            ]
            if n > 1 and any(fill.style == "dump" for fill in best.fills.values()):
                blind.append(best.but(sizes={name: n - n // 2}, origin=moved))
            for recipe in blind[-1:] if self.own and not self.meets(self.own, blind[0] if blind else best) else blind:
                if self.lab.space.outline(recipe) and self.size(recipe) < limit and not self.meets(self.others, recipe):
                    yield recipe, False

    def _proposals(self, best: Recipe) -> Iterator[Recipe]:
        outline = self.lab.space.outline(best)
        assert outline
        starts = [best]
        for name in {c.feature.argument for c in self.conditions if c.feature.suspect == "layout"}:
            pinned = {axis: step for axis, step in enumerate(outline.layouts[name].strides) if step != 1}
            starts.append(best.but(arrangements={name: replace(best.arrangements[name], strides=pinned)}))
        for start in starts:
            for name, n in best.sizes.items():
                for m in (m for m in self._lengths(start, name) if m < n):
                    shorter = start.but(sizes={name: m})
                    yield shorter
                    if m <= 5 and not self.meets(self.own, shorter):
                        yield from self._compensated(shorter, name)
        for n in set(best.sizes.values()):
            equal = [name for name, own in best.sizes.items() if own == n]
            yield from (best.but(sizes=dict.fromkeys(equal, m)) for m in self._lengths(best, equal[0]) if equal[1:])
        for name, arrangement in best.arrangements.items():
            yield best.but(arrangements={name: Arrangement(room=arrangement.room)})
            yield best.but(arrangements={name: replace(arrangement, offset=min(arrangement.offset, 1))})
        for condition in (c for c in self.conditions if c.feature.suspect == "layout" and not c.modulus):
            for knob in self.variation.knobs(best, condition.feature):
                if (setting := self.variation.solve(knob, condition.feature, condition.value)) is not None:
                    yield from (knob[2](max(math.floor(setting) + step, 1)) for step in (0, 1))
        for name, members in self.variation.groups.items():
            if edge := self.lab.boundaries.get(name):
                yield best.but(scalars={member: scalar_like(best.scalars[member], edge[1]) for member in members})

    def _edges(self, recipe: Recipe, name: str) -> list[int]:
        """The lengths at which this dimension carries a feature over a threshold."""
        knob = (name, recipe.sizes[name], lambda n: recipe.but(sizes={name: n}))
        limits = [c for c in self.conditions if not c.modulus and c.feature.suspect in ("shape", "layout")]
        solved = (self.variation.solve(knob, c.feature, c.value) for c in limits)
        return [math.floor(setting) for setting in solved if setting is not None and setting > 0]

    def _lengths(self, recipe: Recipe, name: str) -> list[int]:
        starts = {1, *self._edges(recipe, name), *(n for n in recipe.sizes.values())}
        for condition in (c for c in self.conditions if c.modulus):
            period = condition.modulus * condition.tile
            for start in list(starts)[:8]:
                for whole in (start // period * period, start // period * period + period):
                    starts |= {whole, whole + int(condition.value) * condition.tile, whole + condition.tile}
                starts |= {-(-start // part) * part for part in (period // 2, period // 4, period // 8) if part}
        return sorted({start + step for start in starts for step in range(5 if start == 1 else 3)} - {0})

    def _compensated(self, recipe: Recipe, shortened: str) -> Iterator[Recipe]:
        """Where the trigger is a product, one dimension can shrink if another grows."""
        for name in recipe.sizes:
            if name != shortened and any(edge >= recipe.sizes[name] for edge in self._edges(recipe, name)):
                longer = (recipe.but(sizes={name: n}) for n in self._lengths(recipe, name) if n > recipe.sizes[name])
                if first := next((candidate for candidate in longer if self.meets(self.own, candidate)), None):
                    yield first

    def _accept(self, recipe: Recipe, expected: bool) -> bool:
        lab = self.lab
        if repr(recipe) in self.tried:
            return False
        self.tried.add(repr(recipe))
        change = ", ".join(f"{name} = {n}" for name, n in recipe.sizes.items()) or "plainer views"
        attempts = [_redrawn(recipe, n) for n in range(self.patience if expected else 1)]
        # One term of a long sum can be wrong and still lie within rounding noise, unless it is the only term.
        first = next((name for name in recipe.fills if name not in lab.space.indexes), None)
        outline = lab.space.outline(recipe)
        lone = [recipe.but(fills={first: Fill("one-hot")})] if first and outline and outline.terms > 64 else []
        attempts += lone * expected
        while attempts:
            attempt = attempts.pop(0)
            if not (lab.fails(attempt, change) and lab.last):
                continue
            case = lab.last.case
            if self.unsound and is_sound(case):
                attempts, lone = lone, []
            elif not self.formula or reproduces(case, self.formula):
                self.best = attempt
                self.found.append(case)
                self.probes.append(lab.probes[-1])
                return True
        return False


def _redrawn(recipe: Recipe, attempt: int) -> Recipe:
    """A lone element is always the peak, so that has to move too."""
    nudged = {
        n: replace(f, peak=f.peak * (1 - 0.0137 * attempt)) for n, f in recipe.fills.items() if f.peak and attempt
    }
    return recipe.but(seed=recipe.seed + attempt, fills=nudged)


@experiment("shrink")
def halve_while_failing(lab: Lab) -> None:
    """Bring a large case down to a size at which experiments are quick, keeping each length's last few bits."""
    elements = 1 << 12 if lab.suspected and lab.suspected.about_values and not lab.recorded else 1 << 16
    for name in sorted(lab.anchor.sizes, key=lambda name: -lab.anchor.sizes[name]):
        while lab.space.elements(lab.anchor) > elements and (n := lab.anchor.sizes[name]) > 3:
            period = 256 if n > 1024 else 16 if n > 64 else 1
            recipe = lab.anchor.but(sizes={name: n // 2 // period * period + n % period})
            if not lab.fails(recipe, f"{name} = {recipe.sizes[name]}"):
                break
            lab.anchor = recipe
