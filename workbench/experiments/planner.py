"""The planner chooses the next experiment. It alone decides which results the later experiments build on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from workbench import experiments
from workbench.case import Case
from workbench.check.cases import reproduces
from workbench.experiments.alternatives import AlternativeTester
from workbench.experiments.judge import CANNOT_FAIL, FAILS, NOT_TESTED, PASSES, KnownDefect, judge
from workbench.experiments.probes import CRASHED, REFUSED, TIMED_OUT, Probe
from workbench.experiments.runner import OutOfRuns, Runner, normalise_message
from workbench.experiments.suspects.comparisons import Siblings
from workbench.experiments.suspects.experiment import Experiment, concluding
from workbench.experiments.suspects.kernel_lines import KernelLine, LineFinder
from workbench.experiments.suspects.preconditions import PreconditionFinder
from workbench.experiments.suspects.sizes import halve_while_failing
from workbench.experiments.trigger.rule import only_reveals
from workbench.experiments.trigger.search import TriggerSearch
from workbench.experiments.trigger.shrink import FailedRun, Shrinker
from workbench.messages import later, tr
from workbench.solve.diagnose import diagnose
from workbench.solve.diagnosis import Diagnosis

_MOST_REPEATS = 150  # identical runs spent on a failure that does not come back
_MOST_TRIES = 40  # runs for each probe; a rarer failure cannot be isolated within the limit


# Memory and values come early, so that the rest can change the shape freely.
_ISOLATING = (
    halve_while_failing,
    experiments.vary_memory,
    experiments.sweep_values,
    experiments.sweep_scalars,
    experiments.vary_attributes,
    experiments.sweep_sizes,
    experiments.vary_dtype,
    experiments.vary_layout,
    experiments.combine_switches,
)
# These keep the dump's values.
_ISOLATING_BY_GOLDEN = (experiments.vary_memory, experiments.vary_layout, experiments.combine_switches)


class Planner:
    """Its attributes hold the results so far, so whatever stops `run` loses nothing."""

    def __init__(self, runner: Runner, diagnosis: Diagnosis | None = None, *, found_by: str = "") -> None:
        """`found_by` is the suspect that a hunt varied to get this case. The hunt has found the preconditions too."""
        self.runner = runner
        self.log = runner.log
        self.case = runner.case  # the dump; or the backend's run of it, if only that is wrong
        self.search: TriggerSearch | None = None
        self.caveats: list[str] = []
        self.lines: list[KernelLine] | None = None  # None unless a Triton kernel was watched
        self.probes_may_be_invalid = False
        self._budget = runner.limit
        self._given_diagnosis = diagnosis
        self._found_by = found_by
        self._diagnosis: Diagnosis | None = None
        self._shrinker: Shrinker | None = None
        self._alternatives: AlternativeTester | None = None

    @property
    def diagnosis(self) -> Diagnosis | None:
        return self._alternatives.diagnosis if self._alternatives else self._diagnosis

    @property
    def smallest(self) -> FailedRun | None:
        return self._shrinker.found[-1] if self._shrinker and self._shrinker.found else None

    def run(self, routes: Mapping[str, Any], siblings: Siblings) -> None:
        reserve = min(70, self._budget // 6)  # for shrinking and for the alternatives
        if self.case.has_run:
            self._diagnose(self.case, self._given_diagnosis)
        with self._stage(tr("reproducing the failure")):
            self._reproduce()
        if self._nothing_failed():
            return
        if self.log.first_failure and self.runner.symptom == FAILS and not self._case_is_wrong():
            self._diagnose(self.log.first_failure)
        with self._stage(tr("finding the kernel's line")):
            self._find_lines()
        with self._stage(tr("trying routes and siblings")):
            if routes:
                self._do(experiments.compare_routes, routes)
            self._do(experiments.try_siblings, siblings)
        if self.runner.tries > _MOST_TRIES:
            self.caveats.append(tr("it fails too rarely to find what else it depends on"))
            return
        if not self._isolate(reserve) or self.log.pending:
            return
        with self._stage(tr("testing the rule"), reserve):
            self.search = TriggerSearch(self.runner)
            self.search.run()
        if self.log.pending or self.search is None:
            return
        with self._stage(tr("testing the rule")):
            self._doubt_a_rule_with_one_side(self.search)
        self._shrink(self.search, reserve // 4)
        with self._stage(tr("choosing between the formulas that fit")):
            self._test_alternatives(self.search)

    @contextlib.contextmanager
    def _stage(self, name: str, reserve: int = 0) -> Iterator[None]:
        """Steps that may use all the runs but `reserve`."""
        self.runner = replace(self.runner, limit=self._budget - reserve)
        try:
            yield
        except OutOfRuns:
            if self.runner.runs_left <= 0:
                self.caveats.append(tr("the run limit was reached while {stage}", stage=name))
            else:
                self.caveats.append(tr("the backend hung too often while {stage}", stage=name))

    def _do(self, experiment: Experiment, *arguments: Any, **options: Any) -> None:
        """Run an experiment and accept its results."""
        try:
            for result in experiment.results(self.runner, *arguments, **options):
                self.runner = self.runner.knowing(result)
        except (OutOfRuns, KeyboardInterrupt):
            self.runner = self.runner.knowing({"partly_tried": {experiment.suspect}})
            raise

    def _nothing_failed(self) -> bool:
        return self.log.first_failure is None and not self.log.pending

    def _case_is_wrong(self) -> bool:
        return self._diagnosis is not None and self._diagnosis.verdict != "correct"

    def _diagnose(self, case: Case, diagnosis: Diagnosis | None = None) -> None:
        """Make this the case that the investigation is about."""
        if self._diagnosis:
            self.caveats.append(tr("the dump itself is correct; this is about the backend's failure on it"))
        self.case = case
        self._diagnosis = diagnosis or diagnose(case)
        self.runner = replace(self.runner, known_defect=KnownDefect.of(self._diagnosis))
        self.runner = self.runner.keeping(self.runner.builder.valid)

    def _reproduce(self) -> None:
        """Chance and history come first, because no other experiment can be read until they are known."""
        first = self._run_the_case()
        if first.seen.outcome == NOT_TESTED and not first.pending:
            return
        if first.seen.outcome == REFUSED and self.case.has_run:
            return  # the dump's own backend ran it, so this says nothing about the dump
        self._take_as_symptom([first], (REFUSED, CRASHED, TIMED_OUT))
        self._find_lines()
        self._check_steadiness()
        for experiment in (experiments.combine_switches, experiments.vary_memory):
            if self._nothing_failed():
                self._look_for_a_failure(experiment)
        if self._nothing_failed() and self._case_is_wrong():
            self._do(experiments.repeat_runs, _MOST_REPEATS)

    def _find_lines(self) -> None:
        may_be_triton = self.log.interpreted or self.runner.case.device
        if self.lines is None and may_be_triton and self.runner.symptom == FAILS and self.log.first_failure:
            finder = LineFinder(self.runner, self.log.first_failure)
            if self.log.interpreted or finder.fails_in_the_interpreter:
                self.lines = []
                self.lines += finder.lines()

    def _run_the_case(self) -> Probe:
        run = self.runner.run(self.runner.case, self.runner.baseline.switches)
        judgement = judge(run, self.runner.known_defect)
        if judgement.outcome in (PASSES, CANNOT_FAIL) and judgement.differing and not self._case_is_wrong():
            # A defect as small as rounding error is seen only by a whole diagnosis.
            diagnosis = diagnose(run.case)
            if diagnosis.verdict != "correct":
                self._diagnose(run.case, diagnosis)
                judgement = judge(run, self.runner.known_defect)
        return replace(self.runner, experiment=later("reproduce")).record(run, judgement, tr("the case itself"))

    def _take_as_symptom(self, probes: list[Probe], outcomes: tuple[str, ...]) -> Probe | None:
        """If nothing has given wrong values, the first of these probes to have such an outcome is the failure."""
        probe = next((probe for probe in probes if probe.seen.outcome in outcomes), None)
        if probe is None or self.log.first_failure:
            return None
        self.runner = replace(self.runner, symptom=probe.seen.outcome, refusal=normalise_message(probe.seen.note))
        for each in self.log.probes:
            each.failed = self.runner.is_the_failure(each.seen)
        case = self.runner.builder.build(probe.spec) if probe.spec else self.runner.case
        self.log.first_failure = case.with_inputs() if self.runner.builder.has_reference else case
        return probe

    def _check_steadiness(self) -> None:
        self.runner = replace(self.runner, conclusions={}, tries=1)
        done = len(self.log.probes)
        try:
            if self.runner.symptom != TIMED_OUT:
                self._do(experiments.repeat_runs)
            if self.runner.has_concluded("chance", "ruled out") and self.runner.tries == 1:
                self._do(experiments.vary_history)
        finally:
            # The same case has run to its end before, so even a refusal is a failure.
            stopped = self._take_as_symptom(self.log.probes[done:], (REFUSED, CRASHED, TIMED_OUT))
        if stopped:
            self._check_steadiness()
        elif self.runner.has_concluded("chance", "implicated"):
            unknown = tr("it fails intermittently, so the effect of an earlier call cannot be tested")
            self.runner = self.runner.knowing(concluding("history", "not tested", unknown))

    def _look_for_a_failure(self, experiment: Experiment) -> None:
        """The case passes as it is given. If this experiment makes it fail, start again from there."""
        baseline = self.runner.baseline
        done = len(self.log.probes)
        try:
            self._do(experiment)
        finally:
            self._take_as_symptom(self.log.probes[done:], (CRASHED, TIMED_OUT))
        self.runner = replace(self.runner, baseline=baseline)
        found = next((probe for probe in self.log.probes[done:] if probe.failed), None)
        if found and found.spec:
            self.caveats.append(tr("the case passes as it is given, and fails with {change}", change=found.seen.change))
            self.runner = replace(self.runner, baseline=found.spec, case=self.runner.builder.build(found.spec))
            self._check_steadiness()

    def _isolate(self, reserve: int) -> bool:
        """Vary one suspect at a time. Returns whether there is enough to learn a rule from."""
        has_reference = self.runner.builder.has_reference
        if not has_reference:
            self.caveats.append(tr("only the golden says what is right, so values, scalars and shapes were not varied"))
        with self._stage(tr("changing one thing at a time"), reserve + (self._budget - self.log.runs) // 4):
            if has_reference:
                self._find_preconditions()
            start = self.runner.baseline
            rebuilt_fails = replace(self.runner, experiment="reproduce").fails(start, tr("the case, rebuilt"))
            if not rebuilt_fails and not self.log.pending:
                self.caveats.append(
                    tr("a copy of the case passes, so its failure may need overlapping views or addresses")
                )
                return False
            changes: dict[str, Any] = {}
            options = {
                experiments.sweep_values: {"brief": self._found_by in ("shape", "layout")},
                experiments.sweep_scalars: {"always": False},
                experiments.vary_layout: {"brief": self.runner.tries > 1},
            }
            chosen = list(_ISOLATING if has_reference else _ISOLATING_BY_GOLDEN)
            if self._found_by == "layout":  # a hunt comes to layouts late, so few runs are left
                chosen = sorted(chosen, key=lambda each: each is not experiments.vary_layout)
            for experiment in chosen:
                self._do(experiment, **options.get(experiment, {}))
                if self.runner.in_batches:
                    # All the experiments share one trip to the board, so each starts from the dump.
                    changes |= {k: v for k, v in vars(self.runner.baseline).items() if v != getattr(start, k)}
                    self.runner = replace(self.runner, baseline=start)
            self.runner = replace(self.runner, baseline=replace(self.runner.baseline, **changes))
        return has_reference and any(probe.failed for probe in self.log.evidence)

    def _find_preconditions(self) -> None:
        runner = self.runner
        if not runner.unsteady and runner.symptom == FAILS and not runner.in_batches and not self._found_by:
            self.runner = runner.keeping(PreconditionFinder(runner).find())
        if self.runner.baseline.sizes != runner.baseline.sizes:
            for probe in self.log.probes:
                probe.is_evidence = False

    def _doubt_a_rule_with_one_side(self, search: TriggerSearch) -> None:
        """Invalid probes all fail too. Only a finding that holds on a fresh probe shows that it is one failure."""
        runner = replace(self.runner, experiment="rule test")
        valid = runner.builder.valid
        always = any(all(map(only_reveals, clause)) for clause in search.clauses)
        if not always or not search.steady or runner.symptom != FAILS or valid.control or valid.generate:
            return
        self.probes_may_be_invalid = True
        fresh = runner.builder.original.but(fills=runner.baseline.fills).redrawn()
        if (defect := KnownDefect.of(self.diagnosis)) and runner.fails(fresh, tr("fresh values")):
            self.probes_may_be_invalid = not reproduces(self.log.last_case, defect.formula)

    def _shrink(self, search: TriggerSearch, reserve: int) -> None:
        own = search.clauses_met_by(self.runner.baseline)
        others = tuple(clause for clause in search.clauses if clause not in own) if own else ()
        with self._stage(tr("shrinking"), reserve):
            self._shrinker = Shrinker(self.runner, own, others)
            self._shrinker.run()
        if self._shrinker:
            self._shrinker.discard_cases_within_noise()

    def _test_alternatives(self, search: TriggerSearch) -> None:
        if self._diagnosis is None or self.runner.symptom != FAILS or not search.steady:
            return
        if self._diagnosis.finding is None:
            self._do(experiments.code_inputs)
        examples = list(self.runner.examples[:2])
        if self.smallest:
            examples.append(self.smallest.case)
        self._alternatives = AlternativeTester(self.runner, self._diagnosis, search.clauses_met_by)
        self._alternatives.run(examples)
