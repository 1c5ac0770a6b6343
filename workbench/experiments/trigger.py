"""Learn the trigger, try to break it, and learn again, until it predicts a long run of fresh cases."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping

import numpy as np

from workbench.experiments.dtypes import dtype_changes
from workbench.experiments.features import Feature
from workbench.experiments.lab import Lab, Observation, OutOfRuns, Probe
from workbench.experiments.learn import Learner
from workbench.experiments.recipe import Recipe
from workbench.experiments.rule import SHOWS, Clause, Condition, Rule, satisfied
from workbench.experiments.variation import Variation

_STREAK = 40  # fresh cases in a row that a rule must predict
_LEAST_STREAK = 20  # if the runs give out first
_FEW_ELEMENTS = 256  # below this, a defect that needs the right values may not show by luck
Clauses = tuple[Clause, ...]


def decisive(clauses: Clauses, condition: Condition, features: Mapping[Feature, float]) -> bool:
    """Whether the rule's answer for this case hangs on this condition."""
    others = tuple(clause for clause in clauses if condition not in clause)
    rest = tuple(tuple(c for c in clause if c != condition) for clause in clauses if condition in clause)
    return satisfied(rest, features) and not satisfied(others, features)


class Search:
    def __init__(self, lab: Lab) -> None:
        self.lab, self.clauses, self.streak, self.scope = lab, Clauses(), 0, ""
        self.steady = lab.tries == 1 and all(
            lab.conclusions.get(s, ("",))[0] != "implicated" for s in ("chance", "history")
        )
        every = ("values", "memory", "scalars", "layout", "dtype", "switches")
        self.suspects = {"shape", *(suspect for suspect in every if lab.matters(suspect))}
        self.recent: list[Probe] = []  # mispredicted, so worth looking around

    def features(self, probe: Probe) -> dict[Feature, float]:
        return self.lab.features(probe, self.suspects - (set() if self.lab.matters("scalars") else {"scalars"}))

    def evidence(self) -> list[Probe]:
        return [probe for probe in self.lab.probes if probe.recipe and probe.failed is not None]

    def _weak(self, probe: Probe) -> bool:
        return probe.weak or probe.seen.elements < _FEW_ELEMENTS and not self.features(probe).get(SHOWS, True)

    def wrong(self, clauses: Clauses, probes: list[Probe]) -> list[Probe]:
        mispredicted = [probe for probe in probes if satisfied(clauses, self.features(probe)) != probe.failed]
        return [probe for probe in mispredicted if probe.failed or not self._weak(probe)]

    def learner(self) -> Learner:
        probes, usable = self.evidence(), self.suspects | ({"dtype", "layout"} if self.steady else set())
        observed = [{f: v for f, v in self.features(p).items() if f.suspect in usable or f == SHOWS} for p in probes]
        return Learner(observed, [bool(probe.failed) for probe in probes], [self._weak(probe) for probe in probes])

    def learn(self) -> None:
        self.clauses, self.streak = self.learner().learn(self.clauses), 0

    def rule(self) -> Rule:
        evidence = self.evidence()
        exceptions = len(self.wrong(self.clauses, evidence))
        confirmed = self.streak >= _LEAST_STREAK and exceptions <= len(evidence) // 100
        formula = self.lab.suspected if any(c.feature == SHOWS for clause in self.clauses for c in clause) else None
        switches = dict(self.lab.anchor.switches)
        return Rule(
            self.clauses, self.lab.dimensions, switches, formula, self.streak, exceptions, confirmed, self.scope
        )

    def establish(self) -> None:
        """First among the suspects that are known to matter, then among all, where other defects may muddy it."""
        lab, limit = self.lab, self.lab.limit
        lab.experiment = "rule test"
        variation = Variation(lab, "rule test")
        if "dtype" in self.suspects:
            self._admit_dtypes(variation)
        self.learn()
        with contextlib.suppress(OutOfRuns):
            lab.limit = limit - (limit - lab.runs) // 4 * self.steady
            self._test(variation)
        lab.limit = limit
        if not self.steady:
            return
        narrow, streak, known, left_out = (
            self.clauses,
            self.streak,
            self.evidence(),
            {"layout", "scalars", "dtype", "switches"} - self.suspects,
        )
        with contextlib.suppress(OutOfRuns):
            if streak >= _LEAST_STREAK:
                self.suspects |= left_out
                self._admit_dtypes(variation)
                self.streak = min(streak, _STREAK // 4)
            self._test(variation)
        if self.clauses == narrow and self.streak >= _STREAK // 4:
            self.streak += streak - min(streak, _STREAK // 4)
        elif streak >= _LEAST_STREAK and not self.rule().confirmed:
            for probe in set(self.evidence()).difference(known):
                probe.recipe = None
            self.clauses, self.streak = narrow, streak
            self.scope = f"it does not account for every failure with other {' or '.join(sorted(left_out))}"

    def _admit_dtypes(self, variation: Variation) -> None:
        """A dtype in which passing cases fail too has a defect of its own, which would only blur this one."""
        passing = sorted((p for p in self.evidence() if not p.failed and not p.weak), key=lambda p: p.seen.elements)
        controls = [passing[len(passing) * n // 4] for n in (1, 2, 3)] if passing else []
        for change, dtypes in dtype_changes(self.lab).items() if not variation.dtypes else ():
            probes = [
                self.lab.probe(c.recipe.but(dtypes=dtypes), f"a passing case with {change}")
                for c in controls
                if c.recipe
            ]
            if sum(probe is not None and probe.failed is False for probe in probes) >= len(probes) - 1:
                variation.dtypes.append(dtypes)
                continue
            for probe in self.evidence():
                if probe.failed and probe.recipe and dtypes.items() <= probe.recipe.dtypes.items():
                    probe.recipe, self.scope = None, f"with {change}, other cases fail too"

    def _test(self, variation: Variation) -> None:
        idle, open_questions = 0, True
        while idle < 4 and (self.streak < _STREAK or open_questions and self.streak < 2 * _STREAK):
            rivals = self.learner().rivals(self.clauses)
            chosen, open_questions = self._choose(variation, rivals)
            informative, surprised = 0, []
            for candidate in chosen:
                assert candidate.recipe
                predicted = satisfied(self.clauses, candidate.features)
                probe = self.lab.probe(candidate.recipe, self.describe(candidate))
                if probe is None or probe.failed is None:
                    continue
                probe.features, probe.measured, informative = candidate.features, candidate.measured, informative + 1
                probe.weak |= any(0 in a.strides.values() for a in candidate.recipe.arrangements.values()) and predicted
                if self.wrong(self.clauses, [probe]) and self._stands(probe):
                    surprised.append(probe)
                    self.streak = 0
                elif probe.failed == predicted:
                    self.streak += 1
            idle = 0 if informative else idle + 1
            if surprised or self.wrong(self.clauses, self.evidence()):
                before, streak = self.clauses, self.streak
                self.recent = (self.recent + surprised)[-4:]
                self.learn()
                for probe in self.wrong(self.clauses, self.evidence())[:3]:
                    self._stands(probe)
                self.streak = streak if self.clauses == before else 0

    def _stands(self, probe: Probe) -> bool:
        """Draw a surprising pass again: its values may have hidden the defect by luck."""
        if probe.failed or probe.retested or probe.recipe is None:
            return True
        probe.retested = True
        again = self.lab.probe(probe.recipe.but(seed=probe.recipe.seed + 1), f"{probe.seen.change}, redrawn")
        if again:
            again.retested, again.weak = True, again.weak or probe.weak
        if again and again.failed:
            probe.weak, probe.failed = True, False if "values" in self.suspects else None
        return not (again and again.failed)

    def _choose(self, variation: Variation, rivals: list[Clauses]) -> tuple[list[Probe], bool]:
        """Cases on which rival rules disagree, cases at each condition's edge, and cases at random."""
        evidence = self.evidence()
        failing = [probe for probe in evidence if probe.failed]
        parents = [variation.pick(group or evidence) for group in [failing, failing, evidence, self.recent] * 6]
        random = self._measured(variation.neighbour(p.recipe, self.suspects) for p in parents if p.recipe)
        edges = []
        conditions = list(dict.fromkeys(c for clause in self.clauses for c in clause if c.feature.kind != "flag"))
        for condition in conditions[:8]:
            bases = [p for p in evidence + random if decisive(self.clauses, condition, self.features(p))]
            known = [p for p in bases if p.failed is not None]
            aimed = self._measured(self._aimed(variation, condition, bases or failing, known))
            seen = {self.features(probe).get(condition.feature) for probe in known}
            fresh = [p for p in aimed if p.features.get(condition.feature) not in seen]
            edges += [p for p in fresh if decisive(self.clauses, condition, p.features)][
                : 3 if len(conditions) < 3 else 2
            ]
            random += aimed
        chosen: list[Probe] = []
        own = np.array([satisfied(self.clauses, probe.features) for probe in random], bool)
        splits = (
            np.array([[satisfied(r, p.features) for p in random] for r in rivals], bool).reshape(
                len(rivals), len(random)
            )
            != own
        )
        while splits.any() and len(chosen) < 4:
            best = int(splits.sum(0).argmax())
            chosen.append(random[best])
            splits = splits[~splits[:, best]]
        balanced = [
            probe for wanted in (True, False) for probe in [p for p, fails in zip(random, own) if fails == wanted][:3]
        ]
        return list(dict.fromkeys(chosen + edges + balanced)), bool(chosen)

    def _measured(self, recipes: Iterator[Recipe | None]) -> list[Probe]:
        probes = [Probe(Observation("", "", ""), None, r) for r in recipes if r and self.lab.space.outline(r)]
        return [probe for probe in probes if self.features(probe)]

    def _aimed(
        self, variation: Variation, condition: Condition, bases: list[Probe], known: list[Probe]
    ) -> Iterator[Recipe | None]:
        feature, edge = condition.feature, condition.value
        values = [self.features(probe).get(feature, 0) for probe in known]
        below = max((v for v in values if v < edge or v == edge and condition.test == ">"), default=edge / 2)
        above = min((v for v in values if v > edge or v == edge and condition.test != ">"), default=2 * edge)
        periods = [c.modulus * c.tile for clause in self.clauses for c in clause if c.modulus and c.feature == feature]
        for attempt in range(6):
            base = variation.pick(bases)
            if condition.modulus:
                period, tile = condition.modulus * condition.tile, condition.tile
                start = (self.features(base).get(feature, 0) // period + variation.pick([0, 1, 2, 3])) * period
                steps = [edge * tile, edge * tile + 1, edge * tile - 1, period // 2, period // 4, period - 1, 1]
                target = start + variation.pick([*steps, int(variation.random.integers(period))])
            elif feature.kind == "number" and (edge % 1 or below % 1 or above % 1):
                middle = math.copysign(math.sqrt(below * above), edge) if below * above > 0 else (below + above) / 2
                target = [middle, edge, edge * 1.01, edge / 1.01, middle, edge][attempt]
            else:
                target = [(below + above) // 2, edge + 1, edge, edge - 1, (edge + above) // 2, (below + edge) // 2][
                    attempt
                ]
                if periods and variation.chance(0.5):
                    period = variation.pick(periods)
                    target = (target // period + variation.pick([0, 1])) * period + variation.pick([0, 0, 1, -1])
            if base.recipe and math.isfinite(target):
                yield variation.aim(base.recipe, feature, target)

    def describe(self, probe: Probe) -> str:
        assert probe.recipe
        return ", ".join(_differences(probe.recipe, self.lab, self.lab.anchor)) or "fresh values"


def _differences(recipe: Recipe, lab: Lab, anchor: Recipe) -> Iterator[str]:
    outline = lab.space.outline(recipe)
    assert outline
    yield from (f"{name} = {n}" for name, n in recipe.sizes.items() if n != anchor.sizes[name])
    for name, layout in outline.layouts.items():
        if recipe.arrangements[name] != anchor.arrangements[name]:
            yield f"{name} with strides {layout.strides}" + f" at offset {layout.offset}" * (layout.offset > 0)
        if recipe.dtypes[name] != anchor.dtypes[name]:
            yield f"{name} as {recipe.dtypes[name].name}"
        if recipe.fills.get(name) != anchor.fills.get(name):
            yield f"{name}: {recipe.fills[name]}"
        if recipe.memory[name] != anchor.memory[name]:
            yield f"{name}'s storage prefilled with {recipe.memory[name]}"
    yield from (f"{name} in full along axis {axis}" for name, axis in recipe.expanded)
    yield from (f"{name} = {s.value}" for name, s in recipe.scalars.items() if s != anchor.scalars[name])
    yield from (f"{name}={value}" for name, value in recipe.switches.items() if value != anchor.switches[name])
