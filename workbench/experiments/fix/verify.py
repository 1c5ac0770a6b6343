"""Whether a second backend is free of an investigated failure.

A fix is verified only after three steps: the regression set, every other probe that failed, and a new search.
On a kernel that passes, no probe depends on an earlier answer. So a board needs only one trip.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from workbench import experiments
from workbench.backends import Backend
from workbench.experiments.cases.spec import CaseSpec
from workbench.experiments.cases.stress import two_long_dimensions
from workbench.experiments.cases.value_classes import plain_fills
from workbench.experiments.chain import Link, LinkStatus
from workbench.experiments.fix.other_defects import other_defect
from workbench.experiments.fix.regression import RegressionCase, rebuilt
from workbench.experiments.judge import CANNOT_FAIL, FAILS, NOT_TESTED, PASSES, KnownDefect, RunJudgement
from workbench.experiments.probes import REFUSED, Observation, Probe
from workbench.experiments.runner import OutOfRuns, Runner, normalise_message, same_start
from workbench.experiments.suspects.values import try_ordinary_classes, try_special_classes
from workbench.experiments.trigger.rule import DEFECT_IS_VISIBLE, measure
from workbench.messages import later, listed, tr
from workbench.rules.condition import conditions_of, satisfied

if TYPE_CHECKING:
    from workbench.experiments.investigation import Investigation

FIX = later("after the fix")  # the suspect's name in the chain
_EXPERIMENT_RUNS = 300
_RANDOM_CASES = 100
_REPEATS_UNDER_CHANCE = 100
_DRAWS = 6  # for each random case, to find one that the trigger holds for
_BY_GOLDEN = (experiments.vary_history, experiments.vary_memory, experiments.vary_layout, experiments.combine_switches)
_BY_REFERENCE = (
    experiments.sweep_scalars,
    experiments.vary_attributes,
    experiments.sweep_sizes,
    experiments.vary_dtype,
)


class _NotFixed(Exception):
    """The message says which case shows it."""


def check_fix(found: Investigation, backend: Backend) -> tuple[list[Observation], Link]:
    """Every run on the fixed backend, those of the regression set first, and the link that states the result."""
    check = _FixCheck(found, backend)
    try:
        status, observation = check.run()
    except _NotFixed as failure:
        status, observation = "implicated", str(failure)
    except OutOfRuns:
        status, observation = "implicated", tr("the backend hung too often")
    except KeyboardInterrupt:
        status, observation = "not tested", tr("it was interrupted")
    seen = [probe.seen for probe in check.log.probes]
    seen += [Observation(later("fix"), each.name, NOT_TESTED) for each in found.regression[len(seen) :]]
    name = tr("{name} (emulated)", name=backend.name) if backend.emulated else backend.name
    experiment = tr("regression set and a new search on {name}", name=name)
    return seen, Link(FIX, experiment, observation, status)


class _FixCheck:
    def __init__(self, found: Investigation, backend: Backend) -> None:
        self._found = found
        self._backend = backend
        switches = self._offered(found.switches)
        runner = Runner.start(
            found.case, backend, runs=sys.maxsize, seed=found.seed, switches=switches, valid=found.valid_calls
        )
        self._runner = replace(runner, known_defect=KnownDefect.of(found.diagnosis))
        self.log = runner.log
        varied_the_inputs = any(seen.suspect in ("values", "shape") for seen in found.observations)
        self._reference_is_missing = varied_the_inputs and not runner.builder.has_reference
        self._unanswered = 0
        self._cut_short = False
        self._other_defects: set[str] = set()

    def run(self) -> tuple[LinkStatus, str]:
        self._rerun_regression_set()
        self._rerun_other_failures()
        reruns = len(self.log.probes)
        self._search()
        if reason := self._why_untested():
            return "not tested", reason
        failing = reruns - sum(not each.failed for each in self._found.regression)
        searched = len(self.log.probes) - reruns
        parts: list[str] = [
            tr("all {failing} failing cases pass now", failing=failing),
            tr("a new search of {searched} cases finds no failure", searched=searched),
        ]
        parts += self._not_covered()
        parts += [tr("{other}, which is another defect", other=other) for other in sorted(self._other_defects)]
        if missing := sorted(self._found.switches.keys() - self._offered(self._found.switches).keys()):
            parts.append(tr("this backend lacks the setting of {names}", names=listed(missing)))
        return "ruled out", listed(parts, later("; "))

    def _not_covered(self) -> Iterator[str]:
        builder = self._runner.builder
        if builder.has_reference:
            rank = max(len(layout.shape) for layout in builder.arguments.values())
            template = later("it did not try ranks above {rank}, or tensors of over {elements:,} elements")
            yield tr(template, rank=rank, elements=builder.most_elements)
        else:
            yield tr("the search had only the golden, so it kept the values, scalars and shapes")
        if self._cut_short:
            yield tr("the search stopped before it had tried every size, value and layout")
        yield from self.log.caveats

    def _offered(self, switches: Mapping[str, Any]) -> dict[str, Any]:
        """A switch that the new backend lacks is left out, since a fix may remove it."""
        return {name: value for name, value in switches.items() if value in self._backend.switches.get(name, ())}

    def _why_untested(self) -> str:
        found = self._found
        if not self._backend.keeps_layout and {"layout", "memory"}.intersection(found.depends_on):
            return tr("this backend gets only contiguous copies, which cannot show the failure")
        if self._runner.in_batches and "history" in found.depends_on:
            return tr("this backend runs each case by itself, which cannot show the failure")
        if self._reference_is_missing and (found.failures or not found.built_failures):
            return tr("the reference function was not saved; give it again, as `reference=` or --reference")
        if self._unanswered:
            return tr(
                "{unanswered} of {count} cases gave no answer", unanswered=self._unanswered, count=len(self.log.probes)
            )
        return listed(self.log.hazards, later("; "))

    def _rerun(self, each: RegressionCase, experiment: str) -> Probe:
        runner = replace(self._runner, experiment=experiment)
        run, judgement = runner.run_until_failure(each.case, self._offered(each.switches), each.earlier, each.tries)
        if judgement.outcome == CANNOT_FAIL and each.failed and not judgement.differing:
            judgement = RunJudgement(PASSES)  # it has failed before, so it can
        if judgement.outcome == PASSES and "memory" in self._found.depends_on and not same_start(each.case, run.case):
            judgement = RunJudgement(NOT_TESTED, note=tr("this backend cannot set what the output holds beforehand"))
        if judgement.outcome == NOT_TESTED or judgement.outcome == CANNOT_FAIL and each.failed:
            self._unanswered += 1
        return runner.record(run, judgement, each.name)

    def _is_bad(self, latest: Probe) -> bool:
        """A fix that refuses a case has not fixed it."""
        if latest.seen.outcome == FAILS and not latest.wrote_outside:
            finding = self._found.diagnosis.finding if self._found.diagnosis else None
            if other := other_defect(self.log.last_case, self._found.case, finding):
                self._other_defects.add(other)
                return False
        return latest.seen.outcome not in (PASSES, CANNOT_FAIL, NOT_TESTED)

    def _rerun_regression_set(self) -> None:
        bad = []
        for each in self._found.regression:
            probe = self._rerun(each, "fix")
            if (each.failed or probe.seen.outcome != each.outcome) and self._is_bad(probe):
                bad.append(each)
        if bad:
            failing = sum(each.failed for each in self._found.regression)
            still = sum(each.failed for each in bad)
            parts = [tr("{still} of {failing} failing cases still do not pass", still=still, failing=failing)]
            if broken := len(bad) - still:
                parts.append(tr("{broken} that passed no longer do", broken=broken))
            raise _NotFixed(listed(parts, later("; ")))

    def _rerun_other_failures(self) -> None:
        failures = [] if self._reference_is_missing else self._found.failures
        others = (rebuilt(self._runner.builder, failure) for failure in failures)
        for each in itertools.chain(self._found.built_failures, others):
            if each is None:
                self._unanswered += 1
            elif self._is_bad(probe := self._rerun(each, later("fix: other failures"))):
                template = later("a case that failed in the investigation still does not pass: {probe}")
                raise _NotFixed(tr(template, probe=_in_words(probe.seen)))

    def _search(self) -> None:
        """The experiments vary the first of the cases that failed before the fix."""
        found = self._found
        known = [] if self._reference_is_missing else [found.baseline, *(failure.spec for failure in found.failures)]
        failed = [self._for_this_backend(spec) for spec in known if spec and self._runner.builder.outline(spec)]
        runner = replace(self._runner, baseline=failed[0]) if failed else self._runner
        self.log.on_probe = self._examine
        try:
            self._run_the_experiments(replace(runner, limit=self.log.runs + _EXPERIMENT_RUNS))
        except OutOfRuns:
            self._cut_short = True
        if runner.builder.has_reference:
            self._run_long_cases(replace(runner, experiment="size sweep"))
            self._run_random_cases(replace(runner, experiment=later("random cases")), failed or [runner.baseline])

    def _run_the_experiments(self, runner: Runner) -> None:
        repeats = {"times": _REPEATS_UNDER_CHANCE} if "chance" in self._found.depends_on else {}
        list(experiments.repeat_runs.results(runner, **repeats))
        for experiment in _BY_GOLDEN + _BY_REFERENCE if runner.builder.has_reference else _BY_GOLDEN:
            list(experiment.results(runner))
        if runner.builder.has_reference:
            runner = replace(runner, experiment="value sweep")
            plain = plain_fills(runner.builder, runner.baseline)
            list(try_ordinary_classes(runner, runner.baseline, plain))
            if "values" in self._found.depends_on:
                for name, fill in plain.items():
                    try_special_classes(runner, runner.baseline, name, fill)

    def _run_long_cases(self, runner: Runner) -> None:
        if self.log.interpreted:  # they take too many steps there
            return
        for choices in two_long_dimensions(runner.builder, runner.baseline):
            for spec in choices:
                if (probe := runner.probe(spec)) and probe.seen.outcome != REFUSED:
                    break

    def _run_random_cases(self, runner: Runner, failed: list[CaseSpec]) -> None:
        """New cases near the failures. Three in four are chosen among those that the trigger holds for."""
        cases = runner.random_cases("fix", self._found.depends_on)
        suspects = {*self._found.depends_on, "shape", "layout", "scalars", "switches"}
        parents = [spec for spec in failed if spec.dtypes == runner.baseline.dtypes]
        for number in range(_RANDOM_CASES):
            anywhere = number % 4 == 0
            neighbours = (cases.neighbour(cases.pick(parents), suspects) for _ in range(_DRAWS))
            if spec := next((each for each in neighbours if each and (anywhere or self._is_triggered(each))), None):
                runner.probe(spec)
                parents.append(runner.baseline if anywhere else spec)

    def _is_triggered(self, spec: CaseSpec) -> bool:
        """Whether the case would have failed before the fix. True if there is no rule to tell."""
        if (rule := self._found.rule) is None:
            return True
        used = {condition.feature for condition in conditions_of(rule.clauses)} - {DEFECT_IS_VISIBLE}
        features = measure(self._runner, Probe.planned(spec), {feature.suspect for feature in used})
        return satisfied(rule.clauses, features | {DEFECT_IS_VISIBLE: True})

    def _for_this_backend(self, spec: CaseSpec) -> CaseSpec:
        offered = self._offered(spec.switches)
        own = self._runner.baseline.switches
        return replace(spec, switches={name: offered.get(name, value) for name, value in own.items()})

    def _examine(self, latest: Probe) -> None:
        """Called after each probe of the search."""
        self._unanswered += latest.pending
        if self._is_bad(latest) and self._counts_against_the_fix(latest):
            raise _NotFixed(tr("a new search finds a case that does not pass: {probe}", probe=_in_words(latest.seen)))

    def _counts_against_the_fix(self, probe: Probe) -> bool:
        """False for trouble of another kind than the investigated one, which the first backend may have had too."""
        found = self._found
        outcome = probe.seen.outcome
        earlier = [seen for seen in found.observations if seen.outcome == outcome]
        if outcome == REFUSED:
            message = normalise_message(probe.seen.note)
            return found.symptom == REFUSED and any(normalise_message(seen.note) == message for seen in earlier[:1])
        if outcome == found.symptom or not earlier or probe.spec is None:
            return True
        return self._is_triggered(probe.spec)


def _in_words(seen: Observation) -> str:
    outcome = tr("{label}: {text}", label=tr(seen.outcome), text=seen.note) if seen.note else tr(seen.outcome)
    return tr("{text} ({note})", text=seen.change, note=outcome)
