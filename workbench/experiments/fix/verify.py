"""Whether a second backend is free of an investigated failure.

A fix is verified only after three steps: the regression set, every other probe that failed, and a new search.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from workbench.backends import Backend
from workbench.case import Case
from workbench.experiments.attributes import vary_attributes
from workbench.experiments.chain import Link, Status
from workbench.experiments.dtypes import vary_dtype
from workbench.experiments.features import arguments_of
from workbench.experiments.fix.regression import RegressionCase, rebuilt
from workbench.experiments.history import vary_history
from workbench.experiments.judge import CANNOT_FAIL, FAILS, NOT_TESTED, PASSES, Suspected, judge
from workbench.experiments.lab import Lab, Observation, OutOfRuns, Probe, gist, same_start
from workbench.experiments.layout import vary_layout
from workbench.experiments.memory import vary_memory
from workbench.experiments.recipe import Recipe
from workbench.experiments.repeat import repeat_runs
from workbench.experiments.rule import SHOWS, satisfied
from workbench.experiments.scalars import sweep_scalars
from workbench.experiments.sizes import sweep_sizes
from workbench.experiments.switches import combine_switches
from workbench.experiments.values import plain_fills, special_classes, try_ordinary
from workbench.experiments.variation import Variation, describe_change
from workbench.solve.verdict import diagnose

if TYPE_CHECKING:
    from workbench.experiments.investigation import Investigation

FIX = "after the fix"  # the suspect's name in the chain
_SEARCH_RUNS = 300
_RANDOM_CASES = 100
_REPEATS_UNDER_CHANCE = 100
_DRAWS = 6  # for each random case, to find one that the trigger holds for
# A kernel that is right in its own dtype often rounds too early in a narrower one, before a fix and after it.
_ROUNDING_DEFECTS = {"narrowed scalar", "narrow accumulator", "intermediate precision"}


class _NotFixed(Exception):
    """The message says which case shows it."""


def check_fix(found: Investigation, backend: Backend) -> tuple[list[Observation], Link]:
    """Every run on the fixed backend, those of the regression set first, and the link that states the result."""
    check = _FixCheck(found, backend)
    status: Status
    try:
        status, observation = check.run()
    except _NotFixed as failure:
        status, observation = "implicated", str(failure)
    except KeyboardInterrupt:
        status, observation = "not tested", "it was interrupted"
    seen = check.observations
    seen += [Observation("fix", each.name, NOT_TESTED) for each in found.regression[len(seen) :]]
    name = f"{backend.name} (emulated)" if backend.emulated else backend.name
    return seen, Link(FIX, f"regression set and a new search on {name}", observation, status)


class _FixCheck:
    def __init__(self, found: Investigation, backend: Backend) -> None:
        self.found = found
        self.backend = backend
        self.suspected = Suspected.of(found.diagnosis)
        self.lab = Lab(found.case, backend, runs=sys.maxsize, seed=found.seed, switches=self._offered(found.switches))
        self.lab.suspected = self.suspected
        self.observations: list[Observation] = []
        self.unanswered = 0
        self.other_defects: set[str] = set()  # dtypes in which the fixed kernel rounds too early

    def _offered(self, switches: Mapping[str, Any]) -> dict[str, Any]:
        """A switch that the new backend lacks is left out, since a fix may remove it."""
        return {name: value for name, value in switches.items() if value in self.backend.switches.get(name, ())}

    def run(self) -> tuple[Status, str]:
        self._rerun_regression_set()
        failures = self._rerun_failures()
        searched = self._search()
        if reason := self._why_untested():
            return "not tested", reason
        if self.unanswered:
            return "not tested", f"{self.unanswered} of {len(self.observations)} cases gave no answer"
        total = failures + sum(each.failed for each in self.found.regression)
        parts = [f"all {total} failing cases pass now", f"a new search of {searched} runs finds no failure"]
        if not self.lab.space.has_reference:
            parts.append("the search had only the golden, so it kept the values, scalars and shapes")
        if self.other_defects:
            parts.append(f"in {' and '.join(sorted(self.other_defects))} it rounds too early, which is another defect")
        if missing := sorted(self.found.switches.keys() - self._offered(self.found.switches).keys()):
            parts.append(f"this backend lacks the setting of {', '.join(missing)}")
        return "ruled out", "; ".join(parts)

    def _why_untested(self) -> str:
        """A backend that cannot give the kernel what triggers the failure passes every case."""
        depends_on = set(self.found.depends_on)
        if not self.backend.keeps_layout and depends_on & {"layout", "memory"}:
            return "this backend sees only dense copies, which cannot show the failure"
        if self.lab.recorded and "history" in depends_on:
            return "this backend runs each case by itself, which cannot show the failure"
        if self._reference_is_missing() and (self.found.failures or not self.found.built_failures):
            return "the reference function was not saved; reopen it with `load_investigation(path, reference=...)`"
        return ""

    def _reference_is_missing(self) -> bool:
        varied_the_inputs = any(seen.suspect in ("values", "shape") for seen in self.found.observations)
        return varied_the_inputs and not self.lab.space.has_reference

    def _rerun(self, each: RegressionCase, experiment: str) -> tuple[Observation, Case]:
        switches = self._offered(each.switches)
        for _ in range(each.tries):
            for earlier in each.earlier:
                self.backend.run(earlier, **switches)
            run = self.backend.run(each.case, **switches)
            outcome, differing, note, _ = judge(run, self.suspected)
            if outcome not in (PASSES, CANNOT_FAIL):
                break
        if outcome == PASSES and "memory" in self.found.depends_on and not same_start(each.case, run.case):
            outcome, note = NOT_TESTED, "this backend cannot set what the output holds beforehand"
        if outcome == CANNOT_FAIL and each.failed and not differing:
            outcome = PASSES  # it has failed before, so it can
        elements = sum(output.size for output in each.case.outputs.values())
        self.observations.append(Observation(experiment, each.name, outcome, differing, elements, note))
        self.unanswered += outcome == NOT_TESTED or outcome == CANNOT_FAIL and each.failed
        return self.observations[-1], run.case

    def _is_bad(self, seen: Observation, case: Case) -> bool:
        """A fix that refuses a case has not fixed it."""
        if seen.outcome == FAILS:
            return not self._is_another_defect(seen, case)
        return seen.outcome not in (PASSES, CANNOT_FAIL, NOT_TESTED)

    def _is_another_defect(self, seen: Observation, case: Case) -> bool:
        """Whether a case in another dtype is wrong only by early rounding, and the investigated one was not."""
        own = self.lab.space.original.dtypes
        others = {each.dtype.name for name, each in arguments_of(case).items() if each.dtype != own[name]}
        if not others or seen.note:  # a note reports damage outside the output's values
            return False
        finding = self.found.diagnosis.finding if self.found.diagnosis else None
        allowed = _ROUNDING_DEFECTS - {cause.mechanism for cause in finding.causes} if finding else _ROUNDING_DEFECTS
        diagnosis = diagnose(case, allow=sorted(allowed))
        causes = diagnosis.finding.causes if diagnosis.finding else ()
        if diagnosis.verdict != "correct" or not any(cause.mechanism in allowed for cause in causes):
            return False
        self.other_defects |= others
        return True

    def _rerun_regression_set(self) -> None:
        still = broken = 0
        for each in self.found.regression:
            seen, case = self._rerun(each, "fix")
            if (each.failed or seen.outcome != each.outcome) and self._is_bad(seen, case):
                still += each.failed
                broken += not each.failed
        if still or broken:
            failing = sum(each.failed for each in self.found.regression)
            also = f"; {broken} that passed no longer do" if broken else ""
            raise _NotFixed(f"{still} of {failing} failing cases still do not pass{also}")

    def _failures(self) -> Iterator[RegressionCase | None]:
        yield from self.found.built_failures
        if not self._reference_is_missing():
            yield from (rebuilt(self.lab.space, failure) for failure in self.found.failures)

    def _rerun_failures(self) -> int:
        start = len(self.observations)
        for each in self._failures():
            if each is None:
                self.unanswered += 1
                continue
            seen, case = self._rerun(each, "fix: other failures")
            if self._is_bad(seen, case):
                raise _NotFixed(f"a case that failed in the investigation still does not pass: {_in_words(seen)}")
        return len(self.observations) - start

    def _search(self) -> int:
        """Run the experiments again. On a kernel that passes, none of them depends on an earlier answer."""
        lab, baseline = self.lab, self.found.baseline
        if baseline and not self._reference_is_missing() and lab.space.outline(baseline):
            lab.anchor = self._for_this_backend(baseline)
        lab.limit = _SEARCH_RUNS
        lab.progress = self._examine
        try:
            repeat_runs.on(lab, *([_REPEATS_UNDER_CHANCE] if "chance" in self.found.depends_on else []))
            for experiment in (vary_history, vary_memory, vary_layout, combine_switches):
                experiment.on(lab)
            if lab.space.has_reference:
                for experiment in (sweep_scalars, vary_attributes, sweep_sizes, vary_dtype):
                    experiment.on(lab)
                self._try_values()
        except OutOfRuns:
            pass
        if lab.space.has_reference:
            lab.limit = lab.runs + _RANDOM_CASES
            lab.experiment = "random cases"
            for recipe in self._random_cases():
                lab.probe(recipe, describe_change(lab, recipe))
        return lab.runs

    def _for_this_backend(self, recipe: Recipe) -> Recipe:
        switches = {**self.lab.space.original.switches, **self._offered(recipe.switches)}
        return dataclasses.replace(recipe, switches={name: switches[name] for name in self.lab.anchor.switches})

    def _try_values(self) -> None:
        lab = self.lab
        lab.experiment = "value sweep"
        plain = plain_fills(lab)
        try_ordinary(lab, plain, list(plain))
        if "values" in self.found.depends_on:
            for name in plain:
                for fill in special_classes(lab, name, plain[name]):
                    lab.probe(lab.anchor.but(fills={name: fill}), f"{name}: {fill}")

    def _random_cases(self) -> Iterable[Recipe]:
        """New cases near the failures. Three in four are chosen among those that the trigger holds for."""
        lab, depends_on = self.lab, set(self.found.depends_on)
        variation = Variation(lab, "fix", depends_on)
        suspects = depends_on | {"shape", "layout", "scalars", "switches"}
        failed = [self._for_this_backend(failure.recipe) for failure in self.found.failures]
        parents = [lab.anchor, *(r for r in failed if r.dtypes == lab.anchor.dtypes and lab.space.outline(r))]
        for number in range(_RANDOM_CASES):
            for _ in range(_DRAWS):
                recipe = variation.neighbour(variation.pick(parents), suspects)
                if recipe and (number % 4 == 0 or self._is_triggered(recipe)):
                    parents.append(recipe if number % 4 else lab.anchor)
                    yield recipe
                    break

    def _is_triggered(self, recipe: Recipe) -> bool:
        if self.found.rule is None:
            return True
        clauses = self.found.rule.clauses
        suspects = {c.feature.suspect for clause in clauses for c in clause if c.feature != SHOWS}
        return satisfied(clauses, self.lab.features(Probe.planned(recipe), suspects) | {SHOWS: True})

    def _examine(self, seen: Observation) -> None:
        """Called after each run of the search."""
        assert self.lab.last
        self.observations.append(dataclasses.replace(seen, experiment=f"fix: {seen.experiment}"))
        self.unanswered += self.lab.last.message.startswith("pending")
        if self._is_new_failure(seen) and self._is_bad(seen, self.lab.last.case):
            raise _NotFixed(f"a new search finds a case that does not pass: {_in_words(seen)}")

    def _is_new_failure(self, seen: Observation) -> bool:
        """False for trouble that is not the investigated kind, and that the first backend may have had too."""
        found = self.found
        if seen.outcome == "refused":
            first = next((old for old in found.observations if old.outcome == "refused"), None)
            return found.symptom == "refused" and first is not None and gist(first.note) == gist(seen.note)
        if seen.outcome == found.symptom or all(old.outcome != seen.outcome for old in found.observations):
            return True
        recipe = self.lab.probes[-1].recipe
        return recipe is None or self._is_triggered(recipe)


def _in_words(seen: Observation) -> str:
    note = f": {seen.note}" if seen.note else ""
    return f"{seen.change} ({seen.outcome}{note})"
