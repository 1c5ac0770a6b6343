"""Learn the trigger, try to break it, and learn again, until it predicts a long run of fresh cases."""

from __future__ import annotations

import contextlib

import numpy as np

from workbench.experiments.challenges import Challenger
from workbench.experiments.dtypes import dtype_changes
from workbench.experiments.features import Feature
from workbench.experiments.lab import FINDING, Lab, OutOfRuns, Probe
from workbench.experiments.learn import Learner
from workbench.experiments.recipe import Recipe
from workbench.experiments.rule import SHOWS, Clause, Clauses, Rule, satisfied
from workbench.experiments.variation import Variation, describe_change

_STREAK = 50  # fresh cases in a row that a rule must predict, at each stage
_LEAST_STREAK = 20  # if the runs give out first
_TRIPS = 3
_PER_DTYPE = 24  # runs
_FEW_ELEMENTS = 256  # below this, a defect that needs the right values may not show by luck
_ALWAYS_EXPLORED = {"layout", "scalars", "switches"}


def _broadcasts(recipe: Recipe) -> set[tuple[str, int]]:
    """Equal rows hide a read from the wrong row, so a pass with a new one of these proves little."""
    return {(name, axis) for name, view in recipe.arrangements.items() for axis, n in view.strides.items() if not n}


class Search:
    def __init__(self, lab: Lab) -> None:
        self.lab, self.clauses, self.streak, self.scope = lab, Clauses(), 0, ""
        unsteady = any(status == "implicated" for status, _ in lab.conclusions.values())
        self.steady = lab.tries == 1 and not unsteady
        self.suspects = {"shape", *filter(lab.matters, ("values", "memory", *_ALWAYS_EXPLORED))}
        self.measured = set(self.suspects)  # only these are worth a pass over each probe's data
        if lab.suspected and (lab.suspected.about_values or self.suspects & {"values", "scalars", "memory"}):
            self.measured.add(FINDING)
        self.dtypes = [lab.anchor.dtypes]  # those that the rule speaks for
        self.recent: list[Probe] = []  # mispredicted, so worth looking around
        self.variation = Variation(lab, "rule test")
        self.challenger = Challenger(self.variation, self.features)

    def features(self, probe: Probe) -> dict[Feature, float]:
        planned = probe.failed is None and not self._needs_the_finding()
        return self.lab.features(probe, self.measured - {FINDING} if planned else self.measured)

    def _needs_the_finding(self) -> bool:
        return any(condition.feature == SHOWS for clause in self.clauses for condition in clause)

    def evidence(self) -> list[Probe]:
        """Runs in the rule's dtypes, and the case's own failures in others, so that the rule does not deny those."""
        return [
            probe
            for probe in self.lab.probes
            if probe.recipe and probe.failed is not None
            if probe.recipe.dtypes in self.dtypes or probe.failed and probe.seen.suspect == "dtype"
        ]

    def _weak(self, probe: Probe) -> bool:
        if probe.weak or probe.seen.elements >= _FEW_ELEMENTS or FINDING not in self.measured or not probe.recipe:
            return probe.weak
        # Under another attribute the finding no longer says what would show.
        changed = any(probe.recipe.scalars[name] != self.lab.anchor.scalars[name] for name in self.variation.attributes)
        return changed or not self.features(probe)[SHOWS]

    def _contradicting(self, probes: list[Probe]) -> list[Probe]:
        mispredicted = [probe for probe in probes if satisfied(self.clauses, self.features(probe)) != probe.failed]
        return [probe for probe in mispredicted if probe.failed or not self._weak(probe)]

    def _learner(self) -> Learner:
        probes, usable = (
            self.evidence(),
            self.suspects | self.measured | ({"dtype", *_ALWAYS_EXPLORED} if self.steady else set()),
        )
        observed = [self.features(probe) for probe in probes]
        wanted = {feature for feature in set().union(*observed) if feature.suspect in usable or feature == SHOWS}
        return Learner(observed, wanted, [bool(p.failed) for p in probes], [self._weak(p) for p in probes])

    def rule(self) -> Rule:
        evidence, needs_formula = self.evidence(), self._needs_the_finding()
        exceptions = len(self._contradicting(evidence))
        return Rule(
            self.clauses,
            self.lab.dimensions,
            dict(self.lab.anchor.switches),
            self.lab.suspected if needs_formula else None,
            roughly=self._roughly(evidence) if needs_formula else (),
            fresh=self.streak,
            exceptions=exceptions,
            confirmed=self.confirmed,
            scope=self.scope,
            dtypes=tuple({name: dtype.name for name, dtype in each.items()} for each in self.dtypes),
            most_elements=self.lab.space.most_elements,
        )

    def _roughly(self, evidence: list[Probe]) -> Clause:
        observed = [self.features(probe) for probe in evidence]
        plain = {
            feature
            for feature in set().union(*observed)
            if feature.argument and feature.suspect in ("values", "scalars")
        }
        return Learner(observed, plain, [bool(f.get(SHOWS)) for f in observed], [False] * len(observed)).approximate()

    def establish(self) -> None:
        """First among the suspects that are known to matter, then among all, where other defects may muddy it."""
        lab, limit = self.lab, self.lab.limit
        lab.experiment = "rule test"
        self.clauses = self._learner().learn()
        if lab.recorded:
            return self._test_in_batches()
        if not self.steady:
            return self._test(_STREAK)
        changes = dtype_changes(lab)
        for_dtypes = min(_PER_DTYPE * len(changes), (limit - lab.runs) // 5)
        with contextlib.suppress(OutOfRuns):
            lab.limit = limit - for_dtypes - (limit - lab.runs) // 5
            self._test(_STREAK)
        with contextlib.suppress(OutOfRuns):
            lab.limit = limit - for_dtypes
            self._widen() if self.confirmed else self._look_at_the_values()
        lab.limit = limit
        for change, dtypes in changes.items():
            self._extend(change, {**lab.anchor.dtypes, **dtypes})

    @property
    def confirmed(self) -> bool:
        evidence = self.evidence()
        return self.streak >= _LEAST_STREAK and len(self._contradicting(evidence)) <= len(evidence) // 100

    def _look_at_the_values(self) -> None:
        """Nothing else accounts for the runs, so the values may matter after all, though not near the dump."""
        if self._contradicting(self.evidence()) or len(self.clauses) > 2:
            self.measured |= {"values", FINDING} if self.lab.suspected else {"values"}
            self.clauses, self.streak = self._learner().learn(self.clauses), 0
        self._test(_STREAK)

    def _widen(self) -> None:
        narrow, streak, known = self.clauses, self.streak, set(self.evidence())
        with contextlib.suppress(OutOfRuns):
            self.suspects |= _ALWAYS_EXPLORED
            most = min(64, (self.lab.limit - self.lab.runs) * 2 // 5)
            self._run(self.challenger.second_causes(self.clauses, self.evidence(), most))
            self._test(self.streak + _STREAK * 3 // 4 if self.clauses == narrow else _STREAK)
        if self.confirmed:
            return
        # Keep the narrow rule, with any further clause that has never been wrong.
        evidence = self.evidence()
        covered = {c: [p.failed for p in evidence if satisfied((c,), self.features(p))] for c in self.clauses}
        new = [c for c, failed in covered.items() if all(failed) and len(failed) >= 5 and c not in narrow]
        self.clauses, self.streak = narrow, streak
        unexplained = self._contradicting(evidence)
        self.clauses += tuple(c for c in new if sum(satisfied((c,), self.features(p)) for p in unexplained) >= 5)
        left = [probe for probe in self._contradicting(evidence) if probe not in known]
        for probe in left:
            probe.recipe = None
        if left:
            self.scope = f"the rule does not account for {len(left)} further runs, such as: {left[0].seen.change}"

    def _extend(self, change: str, dtypes: dict[str, np.dtype]) -> None:
        """Rerun the closest calls in another dtype, which tells bytes from elements.

        If the rule has to grow to fit them, that dtype has a defect of its own, and the rule does not speak for it.
        """

        def size() -> int:
            return sum(c.feature.suspect != "dtype" for clause in self.clauses for c in clause)

        if all(probe.failed is None for probe in self.lab.changes("dtype") if probe.seen.change == change):
            return
        clauses, streak, before, exceptions = (
            self.clauses,
            self.streak,
            size(),
            len(self._contradicting(self.evidence())),
        )
        closest = self.challenger.closest(clauses, self.evidence())[: _PER_DTYPE * 2 // 3]
        self.dtypes.append(dtypes)
        fits = False
        try:
            self._run(self.challenger.measured(recipe.but(dtypes=dtypes) for recipe in closest))
            if self.clauses != clauses and size() <= before:
                rivals = self._learner().rivals(self.clauses)
                chosen = self.challenger.choose(self.clauses, rivals, self.evidence(), self.recent, self.suspects)[0]
                self._run(self.challenger.measured(p.recipe.but(dtypes=dtypes) for p in chosen[:10] if p.recipe))
            fits = size() <= before and len(self._contradicting(self.evidence())) <= exceptions
            self.scope = self.scope if fits else f"the rule does not hold with {change}"
        finally:
            self.streak = max(streak, self.streak) if fits else streak
            if not fits:
                self.clauses, self.dtypes = clauses, self.dtypes[:-1]

    def _test(self, goal: int) -> None:
        idle, rivals_left = 0, True
        while idle < 4 and (self.streak < goal or rivals_left and self.streak < goal + _STREAK // 2):
            rivals = self._learner().rivals(self.clauses)
            chosen, rivals_left = self.challenger.choose(
                self.clauses, rivals, self.evidence(), self.recent, self.suspects
            )
            idle = 0 if self._run(chosen) else idle + 1
            goal = goal if self.streak else _STREAK

    def _test_in_batches(self) -> None:
        """Each batch is a trip to the board, so there are few, and they are large."""
        for _ in range(_TRIPS):
            rivals, evidence = self._learner().rivals(self.clauses), self.evidence()
            batches = [
                self.challenger.choose(self.clauses, rivals, evidence, self.recent, self.suspects) for _ in range(4)
            ]
            self._run([probe for batch, _ in batches for probe in batch])
            if self.lab.pending or self.confirmed:
                return

    def _run(self, planned: list[Probe]) -> bool:
        """Predict, run, and learn again if surprised. False if no run gave an answer."""
        answered, surprised = False, []
        for candidate in planned:
            assert candidate.recipe
            predicted = satisfied(self.clauses, candidate.features)
            probe = self.lab.probe(candidate.recipe, describe_change(self.lab, candidate.recipe))
            if probe is None or probe.failed is None:
                continue
            probe.features, probe.measured, answered = candidate.features, candidate.measured, True
            probe.weak |= predicted and bool(_broadcasts(candidate.recipe) - _broadcasts(self.lab.anchor))
            if self._contradicting([probe]) and self._stands(probe):
                surprised.append(probe)
            self.streak = 0 if surprised else self.streak + (probe.failed == predicted)
        if self._contradicting(self.evidence()):
            before, self.recent = self.clauses, (self.recent + surprised)[-4:]
            self.clauses = self._learner().learn(before)
            self.streak *= self.clauses == before
            for probe in self._contradicting(self.evidence())[:3]:
                self._stands(probe)
        return answered

    def _stands(self, probe: Probe) -> bool:
        """Draw a surprising pass again: its values may have hidden the defect by luck."""
        if probe.failed or probe.retested or probe.recipe is None or self.lab.recorded:
            return True
        probe.retested = True
        again = self.lab.probe(probe.recipe.but(seed=probe.recipe.seed + 1), f"{probe.seen.change}, redrawn")
        if again:
            again.retested, again.weak = True, again.weak or probe.weak
        if again and again.failed:
            probe.weak, probe.failed = True, False if "values" in self.suspects else None
        return not (again and again.failed)
