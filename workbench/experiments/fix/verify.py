"""Whether a second backend is free of an investigated failure.

A fix is verified only after three steps: the regression set, every other probe that failed, and a new search.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from workbench.backends import Backend
from workbench.experiments.cases.spec import CaseSpec
from workbench.experiments.chain import Conclusion, Link
from workbench.experiments.fix.other_defects import other_defect
from workbench.experiments.fix.regression import RegressionCase, rebuilt
from workbench.experiments.fix.search import is_triggered, search_for_a_failure
from workbench.experiments.judge import CANNOT_FAIL, FAILS, NOT_TESTED, PASSES, KnownDefect, RunJudgement
from workbench.experiments.probes import REFUSED, Observation, Probe
from workbench.experiments.runner import OutOfRuns, Runner, normalise_message, same_start
from workbench.messages import later, listed, tr

if TYPE_CHECKING:
    from workbench.experiments.investigation import Investigation

FIX = later("after the fix")  # the suspect's name in the chain


class _NotFixed(Exception):
    """The message says which case shows it."""


def check_fix(found: Investigation, backend: Backend) -> tuple[list[Observation], Link]:
    """Every run on the fixed backend, those of the regression set first, and the link that states the result."""
    check = _FixCheck(found, backend)
    try:
        conclusion = check.run()
    except _NotFixed as failure:
        conclusion = Conclusion("implicated", str(failure))
    except OutOfRuns:
        conclusion = Conclusion("implicated", tr("the backend hung too often"))
    except KeyboardInterrupt:
        conclusion = Conclusion("not tested", tr("it was interrupted"))
    seen = [probe.seen for probe in check.log.probes]
    seen += [Observation(later("fix"), each.name, NOT_TESTED) for each in found.regression[len(seen) :]]
    name = tr("{name} (emulated)", name=backend.name) if backend.emulated else backend.name
    experiment = tr("regression set and a new search on {name}", name=name)
    return seen, Link(FIX, experiment, conclusion.observation, conclusion.status)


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
        self._other_defects: set[str] = set()

    def run(self) -> Conclusion:
        self._rerun_regression_set()
        self._rerun_other_failures()
        reruns = len(self.log.probes)
        self._search()
        if reason := self._why_untested():
            return Conclusion("not tested", reason)
        failing = reruns - sum(not each.failed for each in self._found.regression)
        searched = len(self.log.probes) - reruns
        parts = [
            tr("all {failing} failing cases pass now", failing=failing),
            tr("a new search of {searched} cases finds no failure", searched=searched),
        ]
        if not self._runner.builder.has_reference:
            parts.append(tr("the search had only the golden, so it kept the values, scalars and shapes"))
        parts += [tr("{other}, which is another defect", other=other) for other in sorted(self._other_defects)]
        if missing := sorted(self._found.switches.keys() - self._offered(self._found.switches).keys()):
            parts.append(tr("this backend lacks the setting of {names}", names=listed(missing)))
        return Conclusion("ruled out", listed(parts, later("; ")))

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
        return ""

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

    def _other_failures(self) -> Iterator[RegressionCase | None]:
        yield from self._found.built_failures
        if not self._reference_is_missing:
            yield from (rebuilt(self._runner.builder, failure) for failure in self._found.failures)

    def _rerun_other_failures(self) -> None:
        for each in self._other_failures():
            if each is None:
                self._unanswered += 1
            elif self._is_bad(probe := self._rerun(each, later("fix: other failures"))):
                template = later("a case that failed in the investigation still does not pass: {probe}")
                raise _NotFixed(tr(template, probe=_in_words(probe.seen)))

    def _search(self) -> None:
        found = self._found
        known = [found.baseline, *(failure.spec for failure in found.failures)]
        if self._reference_is_missing:
            known = []
        starts = [self._for_this_backend(spec) for spec in known if spec and self._runner.builder.outline(spec)]
        self.log.on_probe = self._examine
        search_for_a_failure(self._runner, starts or [self._runner.baseline], found.depends_on, found.rule)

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
        return is_triggered(self._runner, found.rule, probe.spec)


def _in_words(seen: Observation) -> str:
    outcome = tr("{label}: {text}", label=tr(seen.outcome), text=seen.note) if seen.note else tr(seen.outcome)
    return tr("{text} ({note})", text=seen.change, note=outcome)
