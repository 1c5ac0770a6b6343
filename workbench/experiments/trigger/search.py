"""Learn the trigger, try to break it, and learn again, until it predicts a long run of fresh cases."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from workbench.experiments.cases.spec import CaseSpec
from workbench.experiments.probes import Probe
from workbench.experiments.runner import OutOfRuns, Runner
from workbench.experiments.suspects.settings import dtype_changes
from workbench.experiments.trigger.counterexamples import CounterexampleGenerator
from workbench.experiments.trigger.rule import DEFECT_IS_VISIBLE, FINDING, TriggerRule, measure, needs_the_finding
from workbench.messages import later, listed, tr
from workbench.rules.condition import Clause, Clauses, Condition, Feature, Features, conditions_of, decisive, satisfied
from workbench.rules.learn import RuleLearner

_STREAK = 50  # fresh cases in a row that a rule must predict, at each stage
_LEAST_STREAK = 20  # if the run limit is reached first
_TRIPS = 3  # to a board
_RUNS_PER_DTYPE = 24
_FEW_ELEMENTS = 256  # below this, a defect that needs the right values may be hidden by luck
_LONG_SUM = 1 << 13
_WEAK_WEIGHT = 0.25  # of a pass that proves little
_LEAST_SUPPORT = 5  # failures that a further clause must explain
_LEAST_ON_A_SIDE = 3  # failures that need a condition
_ALWAYS_EXPLORED = {"layout", "scalars", "switches"}


class TriggerSearch:
    """`clauses` is the best rule so far, so whatever stops the search loses nothing."""

    def __init__(self, runner: Runner) -> None:
        self.clauses: Clauses = ()
        self.steady = runner.tries == 1 and not runner.unsteady
        self._runner = replace(runner, experiment=later("rule test"))
        self._log = runner.log
        # In a sum far longer than the case's own, a few wrong terms are lost in the noise.
        self._long_sum = max(_LONG_SUM, 16 * runner.builder.features(runner.baseline).get(Feature("terms"), 0))
        self._streak = 0
        self._scope = ""
        self._unexplained = 0
        self._suspects = {"shape", *filter(runner.log.matters, ("values", "memory", *_ALWAYS_EXPLORED))}
        self._measured = set(self._suspects)  # only these are worth a pass over each probe's data
        defect = runner.known_defect
        if defect and (defect.about_values or self._suspects & {"values", "scalars", "memory"}):
            self._measured.add(FINDING)
        self._dtypes = [runner.baseline.dtypes]  # those that the rule holds for
        self._recent: list[Probe] = []  # mispredicted, so their neighbours are worth trying
        self._generator = CounterexampleGenerator(runner, self._features)

    def run(self) -> None:
        """First among the suspects that are known to matter. Then among all, where other defects may appear."""
        self._learn()
        if self._runner.in_batches:
            self._test_in_batches()
        elif not self.steady:
            self._test(_STREAK)
        else:
            changes = dtype_changes(self._runner)
            fifth = self._runner.runs_left // 5
            for_dtypes = min(_RUNS_PER_DTYPE * len(changes), fifth)
            with self._keeping_back(for_dtypes + fifth):
                self._test(_STREAK)
            with self._keeping_back(for_dtypes):
                if self.confirmed:
                    self._look_for_second_causes()
                else:
                    self._add_value_features()
            if not self.confirmed:
                self._test(_STREAK)
            for change, dtypes in changes:
                self._extend_to(change, dtypes)

    @property
    def confirmed(self) -> bool:
        fits = self._streak >= _LEAST_STREAK and len(self._exceptions()) <= len(self._evidence()) // 100
        return fits and all(map(self._tested_on_both_sides, conditions_of(self.clauses)))

    def _tested_on_both_sides(self, condition: Condition) -> bool:
        """Whether it alone has decided cases that failed, and cases that passed."""
        deciding = [probe for probe in self._evidence() if decisive(self.clauses, condition, self._features(probe))]
        sides = [probe.failed for probe in deciding if not self._contradicts(probe)]
        return sides.count(True) >= _LEAST_ON_A_SIDE and sides.count(False) >= 1

    def clauses_met_by(self, spec: CaseSpec) -> Clauses:
        features = self._features(Probe.planned(spec))
        return tuple(clause for clause in self.clauses if satisfied((clause,), features))

    def rule(self) -> TriggerRule:
        with_finding = needs_the_finding(self.clauses)
        return TriggerRule(
            self.clauses,
            self._runner.builder.dimensions,
            dict(self._runner.baseline.switches),
            self._runner.known_defect if with_finding else None,
            roughly=self._roughly() if with_finding else (),
            fresh=self._streak,
            exceptions=len(self._exceptions()),
            confirmed=self.confirmed,
            scope=self._scope,
            unexplained=self._unexplained,
            dtypes=tuple({name: dtype.name for name, dtype in each.items()} for each in self._dtypes),
            most_elements=self._runner.builder.most_elements,
        )

    @contextlib.contextmanager
    def _keeping_back(self, runs: int) -> Iterator[None]:
        whole = self._runner
        self._runner = replace(whole, limit=whole.limit - runs)
        try:
            with contextlib.suppress(OutOfRuns):
                yield
        finally:
            self._runner = whole

    def _features(self, probe: Probe) -> Features:
        # Emulating the finding is slow, so a planned probe is spared it unless the rule uses it.
        spared = probe.failed is None and not needs_the_finding(self.clauses)
        return measure(self._runner, probe, self._measured - {FINDING} if spared else self._measured)

    def _evidence(self) -> list[Probe]:
        """Runs in the rule's dtypes, and the case's own failures in other dtypes, which the rule should cover."""
        return [
            probe
            for probe in self._log.evidence
            if probe.spec and probe.spec.dtypes in self._dtypes or probe.failed and probe.seen.suspect == "dtype"
        ]

    def _is_weak(self, probe: Probe) -> bool:
        if self._features(probe).get(Feature("terms"), 0) > self._long_sum:
            return True
        if probe.weak or probe.seen.elements >= _FEW_ELEMENTS or FINDING not in self._measured or not probe.spec:
            return probe.weak
        # Under another attribute the finding no longer says what would be visible.
        own = self._runner.baseline.scalars
        changed = any(probe.spec.scalars[name] != own[name] for name in self._generator.cases.attributes)
        return changed or not self._features(probe)[DEFECT_IS_VISIBLE]

    def _contradicts(self, probe: Probe) -> bool:
        mispredicted = satisfied(self.clauses, self._features(probe)) != probe.failed
        return mispredicted and (probe.failed or not self._is_weak(probe))

    def _exceptions(self) -> list[Probe]:
        return list(filter(self._contradicts, self._evidence()))

    def _learner(self) -> RuleLearner:
        probes = self._evidence()
        observed = [self._features(probe) for probe in probes]
        suspects = self._suspects | self._measured
        if self.steady:
            suspects |= {"dtype", *_ALWAYS_EXPLORED}
        features = [each for each in _features_in(observed) if each.suspect in suspects or each == DEFECT_IS_VISIBLE]
        weights = [1 if probe.failed else -_WEAK_WEIGHT if self._is_weak(probe) else -1 for probe in probes]
        return RuleLearner(observed, features, weights)

    def _learn(self) -> None:
        learner = self._learner()
        self.clauses = learner.learn(self.clauses) or (learner.best_clause(),)

    def _roughly(self) -> Clause:
        observed = [self._features(probe) for probe in self._evidence()]
        plain = [each for each in _features_in(observed) if each.argument and each.suspect in ("values", "scalars")]
        weights = [1 if features.get(DEFECT_IS_VISIBLE) else -1 for features in observed]
        return RuleLearner(observed, plain, weights).approximate()

    def _add_value_features(self) -> None:
        """Nothing else explains the runs, so the values may matter after all, though not near the dump's."""
        if self._exceptions() or len(self.clauses) > 2:
            self._measured |= {"values", FINDING} if self._runner.known_defect else {"values"}
            self._learn()
            self._streak = 0
        self._test(_STREAK)

    def _look_for_second_causes(self) -> None:
        narrow = self.clauses
        streak = self._streak
        known = set(self._evidence())
        with contextlib.suppress(OutOfRuns):
            self._suspects |= _ALWAYS_EXPLORED
            most = min(64, self._runner.runs_left * 2 // 5)
            self._run(self._generator.second_causes(self.clauses, self._evidence(), most))
            self._test(self._streak + _STREAK * 3 // 4 if self.clauses == narrow else _STREAK)
        if self.confirmed:
            return
        # Go back to the narrow rule, and add any further clause that has never been wrong.
        further = [clause for clause in self.clauses if clause not in narrow]
        self.clauses = narrow
        self._streak = streak
        unexplained = self._exceptions()
        self.clauses += tuple(clause for clause in further if self._is_reliable(clause, unexplained))
        if left := [probe for probe in self._exceptions() if probe.failed and probe not in known]:
            for probe in left:
                probe.is_evidence = False
            self._unexplained = len(left)
            self._scope = tr(
                "the rule does not account for {count} further failures, such as: {change}",
                count=len(left),
                change=left[0].seen.change,
            )
        # A further failure may have another cause, but a pass that the rule did not expect refutes it.
        if not self.confirmed:
            self._learn()
            self._streak = 0

    def _is_reliable(self, clause: Clause, unexplained: list[Probe]) -> bool:
        covered = [probe for probe in self._evidence() if satisfied((clause,), self._features(probe))]
        return all(probe.failed for probe in covered) and len(set(covered) & set(unexplained)) >= _LEAST_SUPPORT

    def _extend_to(self, change: str, dtypes: dict[str, np.dtype]) -> None:
        """Rerun the cases nearest to the rule's edges in another dtype, which tells bytes from elements.

        If the rule has to grow to fit them, that dtype has a defect of its own, and the rule does not hold for it.
        """
        tried = [probe for probe in self._log.changing("dtype") if probe.spec and probe.spec.dtypes == dtypes]
        if all(probe.failed is None for probe in tried):
            return
        clauses = self.clauses
        streak = self._streak
        exceptions = len(self._exceptions())
        closest = self._generator.closest(clauses, self._evidence())[: _RUNS_PER_DTYPE * 2 // 3]
        self._dtypes.append(dtypes)
        holds = False
        try:
            self._run(self._generator.planned(spec.but(dtypes=dtypes) for spec in closest))
            if self.clauses != clauses and _size(self.clauses) <= _size(clauses):
                chosen, _ = self._choose(self._learner().rivals(self.clauses))
                self._run(self._generator.planned(p.spec.but(dtypes=dtypes) for p in chosen[:10] if p.spec))
            holds = _size(self.clauses) <= _size(clauses) and len(self._exceptions()) <= exceptions
            if not holds:
                self._scope = listed(
                    filter(None, (self._scope, tr("the rule does not hold with {change}", change=change))), later("; ")
                )
        finally:
            self._streak = max(streak, self._streak) if holds else streak
            if not holds:
                self.clauses = clauses
                self._dtypes.pop()

    def _choose(self, rivals: list[Clauses]) -> tuple[list[Probe], bool]:
        return self._generator.choose(self.clauses, rivals, self._evidence(), self._recent, self._suspects)

    def _test(self, goal: int) -> None:
        """Until the streak reaches the goal, and a little longer while rival rules remain."""
        idle_rounds = 0
        rivals_left = True
        while idle_rounds < 4 and self._streak < (goal + _STREAK // 2 if rivals_left else goal):
            chosen, rivals_left = self._choose(self._learner().rivals(self.clauses))
            idle_rounds = 0 if self._run(chosen) else idle_rounds + 1
            if not self._streak:
                goal = _STREAK

    def _test_in_batches(self) -> None:
        """Each batch is a trip to the board, so there are few, and they are large."""
        for _ in range(_TRIPS):
            rivals = self._learner().rivals(self.clauses)
            self._run([probe for _ in range(4) for probe in self._choose(rivals)[0]])
            if self._log.pending or self.confirmed:
                return

    def _run(self, planned: list[Probe]) -> bool:
        """Predict and run each, then learn again if the rule was wrong. False if no run gave an answer."""
        runner = self._runner
        answered = False
        mispredicted = []
        for plan in planned:
            assert plan.spec
            predicted = satisfied(self.clauses, plan.features)
            probe = runner.probe(plan.spec)
            if probe is None or probe.failed is None:
                continue
            answered = True
            probe.features = plan.features
            probe.measured = plan.measured
            # The equal rows of a new broadcast hide a read from the wrong row.
            probe.weak |= predicted and bool(plan.spec.broadcasts - runner.baseline.broadcasts)
            if self._contradicts(probe) and self._survives_a_redraw(probe):
                mispredicted.append(probe)
            self._streak = 0 if mispredicted else self._streak + (probe.failed == predicted)
        if self._exceptions():
            self._recent = (self._recent + mispredicted)[-4:]
            before = self.clauses
            self._learn()
            if self.clauses != before:
                self._streak = 0
            for probe in self._exceptions()[:3]:
                self._survives_a_redraw(probe)
        return answered

    def _survives_a_redraw(self, probe: Probe) -> bool:
        """Try an unexpected pass again with other values, since its own may have hidden the defect by luck."""
        if probe.failed or probe.retested or probe.spec is None or self._runner.in_batches:
            return True
        probe.retested = True
        if (
            again := self._runner.probe(probe.spec.redrawn(), tr("{change}, redrawn", change=probe.seen.change))
        ) is None:
            return True
        again.retested = True
        again.weak |= probe.weak
        if again.failed:
            probe.weak = True
            probe.failed = False if "values" in self._suspects else None
        return not again.failed


def _features_in(observed: list[Features]) -> list[Feature]:
    """In the order of their first appearance, which does not depend on the arguments' names."""
    return list(dict.fromkeys(itertools.chain.from_iterable(observed)))


def _size(clauses: Clauses) -> int:
    return sum(condition.feature.suspect != "dtype" for clause in clauses for condition in clause)
