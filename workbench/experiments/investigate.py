"""The planner: which experiment comes next, given what is still open and how many runs are left."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from workbench.backends import opened
from workbench.case import Case
from workbench.errors import InputError
from workbench.experiments.alternatives import Separation
from workbench.experiments.attributes import vary_attributes
from workbench.experiments.attribution import SUSPECTS, implicated, links_of
from workbench.experiments.coded import code_inputs
from workbench.experiments.dtypes import vary_dtype
from workbench.experiments.fix.regression import SMALLEST, boundary_cases, regression_case
from workbench.experiments.history import vary_history
from workbench.experiments.investigation import Investigation, Outcome
from workbench.experiments.judge import CANNOT_FAIL, FAILS, NOT_TESTED, PASSES, Suspected
from workbench.experiments.lab import RUNS, Lab, Observation, OutOfRuns, Probe, gist
from workbench.experiments.layout import vary_layout
from workbench.experiments.memory import vary_memory
from workbench.experiments.recipe import Recipe
from workbench.experiments.repeat import repeat_runs
from workbench.experiments.routes import compare_routes
from workbench.experiments.rule import Clause, Rule, satisfied
from workbench.experiments.scalars import sweep_scalars
from workbench.experiments.shrink import Shrinker, halve_while_failing
from workbench.experiments.siblings import Siblings, try_siblings
from workbench.experiments.sizes import sweep_sizes
from workbench.experiments.switches import combine_switches
from workbench.experiments.trigger import Search
from workbench.experiments.values import sweep_values
from workbench.solve.diagnosis import Diagnosis
from workbench.solve.verdict import diagnose

_PATIENCE = 150  # identical runs spent on a failure that does not come back
_MOST_TRIES = 40  # runs for each probe; a rarer failure cannot be isolated within a budget
_VERBS = {FAILS: "fails", "refused": "is refused", "crashed": "crashes", "timed out": "hangs"}


def investigate(
    case: Case,
    backend: Any,
    *,
    runs: int = RUNS,
    seed: int = 0,
    switches: Mapping[str, Any] | None = None,
    routes: Mapping[str, Any] | None = None,
    siblings: Siblings = (),
    fix: Any = None,
    progress: Callable[[Observation], object] | None = None,
) -> Investigation:
    """Rerun a case and its variations, at most `runs` times, to find when it fails and what the failure depends on.

    `backend` is a function, a `Backend` or a name such as "torch:cuda"; `switches` are its settings for this case.
    `routes` are other backends by name, `siblings` other operators, and `fix` a backend that should pass.
    Interrupting gives the results so far.
    """
    if not isinstance(case, Case):
        raise InputError(f"investigate needs a Case, not a {type(case).__name__}; open the dump with `load` first")
    with opened(backend) as device:
        planner = Planner(Lab(case, device, runs=runs, seed=seed, switches=switches, progress=progress))
        try:
            planner.run(routes or {}, siblings)
        except KeyboardInterrupt:
            planner.interrupted = True
        result = planner.result()
    return result.verify_fix(fix) if fix is not None and result.regression and not result.interrupted else result


class Planner:
    def __init__(self, lab: Lab) -> None:
        self.lab, self.budget, self.case = lab, lab.limit, lab.case
        self.diagnosis: Diagnosis | None = None
        self.failing: Case | None = None  # the case itself, as this backend ran it
        self.search: Search | None = None
        self.shrinker: Shrinker | None = None
        self.separation: Separation | None = None
        self.caveats: list[str] = []
        self.interrupted = False
        lab.progress = self._watching(lab.progress)

    def _watching(self, progress: Callable[[Observation], object] | None) -> Callable[[Observation], object]:
        def watch(seen: Observation) -> None:
            if self.failing is None and self.lab.probes[-1].failed and self.lab.last:
                self.failing = self.lab.last.case
            if progress:
                progress(seen)

        return watch

    @contextlib.contextmanager
    def _stage(self, name: str, reserve: int = 0) -> Iterator[None]:
        """Steps that may use all the runs but `reserve`."""
        self.lab.limit = self.budget - reserve
        try:
            yield
        except OutOfRuns:
            cause = "the runs gave out" if self.lab.runs >= self.lab.limit else "the backend hung too often"
            self.caveats.append(f"{cause} while {name}")

    def run(self, routes: Mapping[str, Any], siblings: Siblings) -> None:
        lab, reserve = self.lab, min(70, self.budget // 6)
        if self.case.has_run:
            self._diagnose(self.case)
        with self._stage("reproducing the failure"):
            self._reproduce()
        if self.failing is None and not lab.pending:
            return
        if self.failing and lab.symptom == FAILS and (not self.diagnosis or self.diagnosis.verdict == "correct"):
            self.caveats += ["the dump itself is correct; this is about the backend's failure on it"] * bool(
                self.diagnosis
            )
            self.case = self.failing
            self._diagnose(self.failing)
        with self._stage("trying routes and siblings"):
            if routes:
                compare_routes.on(lab, routes)
            try_siblings.on(lab, siblings)
        if lab.tries > _MOST_TRIES:
            self.caveats.append("it fails too rarely to find what else it depends on")
            return
        if not self._isolate(reserve) or lab.pending:
            return
        with self._stage("testing the rule", reserve):
            self.search = Search(lab)
            self.search.establish()
        if lab.pending:
            return
        with self._stage("shrinking", reserve // 4):
            own = self._own_clauses() or ()
            others = tuple(clause for clause in self.search.clauses if clause not in own) if own and self.search else ()
            self.shrinker, lab.experiment = Shrinker(lab, own, others), "shrink"
            self.shrinker.run()
        if self.shrinker:
            self.shrinker.drop_the_faint()
        with self._stage("separating the alternatives"):
            if self.diagnosis and lab.symptom == FAILS and self.search and self.search.steady:
                smallest = self.shrinker.found[-1:] if self.shrinker else []
                legible = code_inputs.on(lab) if self.diagnosis.finding is None else []
                self.separation = Separation(lab, self.diagnosis, self._predicted)
                self.separation.run(legible[:2] + smallest)

    def _diagnose(self, case: Case) -> None:
        self.diagnosis = diagnose(case)
        self.lab.suspected = suspected = Suspected.of(self.diagnosis)
        if suspected and "accumulate" in suspected.formula:
            self.lab.space.limit_terms()

    def _reproduce(self) -> None:
        """Chance and history come first, because no other experiment can be read until they are known."""
        lab = self.lab
        lab.experiment = "reproduce"
        first = lab.rerun("the case itself")
        outcome, note = first.seen.outcome, first.seen.note
        if outcome == NOT_TESTED and not lab.pending or outcome == "refused" and self.case.has_run:
            return
        if outcome not in (FAILS, PASSES, CANNOT_FAIL, NOT_TESTED) and lab.last:
            lab.symptom, lab.refusal, first.failed, self.failing = outcome, gist(note), True, lab.last.case
        self._steadiness()
        for experiment in (combine_switches, vary_memory):
            if self.failing is None and not lab.pending:
                start, done = lab.anchor, len(lab.probes)
                experiment.on(lab)
                found = next((probe for probe in lab.probes[done:] if probe.failed and probe.recipe), None)
                lab.anchor = found.recipe if found and found.recipe else start
                if found:
                    self.caveats.append(f"the case passes as it is given, and fails with {found.seen.change}")
                    lab.case, lab.conclusions = lab.space.build(lab.anchor), {}
                    self._steadiness()
        if self.failing is None and self.diagnosis and self.diagnosis.verdict != "correct" and not lab.pending:
            repeat_runs.on(lab, _PATIENCE)

    def _steadiness(self) -> None:
        lab = self.lab
        if lab.symptom != "timed out":
            repeat_runs.on(lab)
        if lab.conclusions.get("chance", ("",))[0] == "ruled out" and lab.tries == 1:
            vary_history.on(lab)
        if lab.conclusions.get("chance", ("",))[0] == "implicated":
            lab.conclusions["history"] = "not tested", "an earlier call's effect cannot be told from chance"

    def _isolate(self, reserve: int) -> bool:
        """One suspect at a time. Memory and values go first, so that the rest can change shape freely."""
        lab = self.lab
        steps: list[Callable[[Lab], object]] = [vary_memory.on, sweep_values.on]
        if lab.space.has_reference:
            steps = [
                halve_while_failing.on,
                *steps,
                lambda lab: sweep_scalars.on(lab, always=False),
                vary_attributes.on,
            ]
            steps += [sweep_sizes.on, vary_dtype.on]
        else:
            self.caveats.append("only the golden says what is right, so values, scalars and shapes were not varied")
        steps += [lambda lab: vary_layout.on(lab, brief=lab.tries > 1), combine_switches.on]
        with self._stage("isolating the suspects", reserve + (self.budget - lab.runs) // 4):
            lab.experiment = "reproduce"
            if lab.fails(lab.anchor, "the case, rebuilt") is not True and not lab.pending:
                self.caveats.append("a copy of the case passes, so its failure may need overlapping views or addresses")
                return False
            # Results from a board come in batches, so there every experiment starts from the dump.
            start, moved = lab.anchor, dict[str, Any]()
            for step in steps:
                step(lab)
                if lab.recorded:
                    moved |= {key: value for key, value in vars(lab.anchor).items() if value != getattr(start, key)}
                    lab.anchor = start
            lab.anchor = dataclasses.replace(lab.anchor, **moved)
        return lab.space.has_reference and any(probe.failed and probe.recipe for probe in lab.probes)

    def _predicted(self, recipe: Recipe) -> bool:
        probe = Probe.planned(recipe)
        return self.search is None or satisfied(self.search.clauses, self.search.features(probe))

    def _own_clauses(self) -> tuple[Clause, ...] | None:
        """The clauses that this failure meets; any others describe further failures that were found on the way."""
        if self.search is None:
            return None
        features = self.search.features(Probe.planned(self.lab.anchor))
        return tuple(clause for clause in self.search.clauses if satisfied((clause,), features))

    def _summary(self, outcome: Outcome, rule: Rule | None, guilty: set[str]) -> str:
        lab = self.lab
        if outcome == "pending":
            return f"{lab.pending} probes wait to be run"
        if outcome != "reproduced":
            first = lab.probes[0].seen if lab.probes else None
            if first and first.outcome in ("refused", NOT_TESTED):
                return f"the backend did not run the case: {first.note}"
            return f"the case does not fail on {lab.backend.name} in {lab.runs} runs" if first else "nothing was run"
        verb = _VERBS[lab.symptom]
        unsteady = (
            " by chance" if "chance" in guilty else ", depending on earlier calls," if "history" in guilty else ""
        )
        if rule and rule.confirmed:
            comma = "," * (unsteady == " by chance" and () in rule.clauses)
            return str(rule).replace("fails", verb + unsteady + comma, 1)
        named = ", ".join(sorted(guilty - {"chance", "history"}))
        return f"{verb}{unsteady.rstrip(',')}; no rule was confirmed" + f", but it depends on {named}" * bool(named)

    def result(self) -> Investigation:
        lab, diagnosis = self.lab, self.separation.diagnosis if self.separation else self.diagnosis
        wrong_dump = diagnosis is not None and diagnosis.verdict != "correct"
        ran = any(probe.failed is False for probe in lab.probes) and not self.interrupted
        outcome: Outcome = "reproduced" if self.failing else "not reproduced" if wrong_dump or not ran else "passes"
        outcome = "pending" if lab.pending else outcome
        rule = self.search.rule() if self.search and self.search.clauses else None
        clauses = self._own_clauses() if rule and rule.confirmed else None
        guilty = implicated(lab, clauses, rule.roughly if rule else ()) if self.failing else set()
        if self.failing is None and outcome != "pending":
            for probe in lab.probes:
                probe.seen.suspect = ""
            lab.conclusions = dict.fromkeys(SUSPECTS, ("not tested", "there is no failure to attribute"))
        minimal = self.shrinker.found[-1] if self.shrinker and self.shrinker.found else self.failing
        checks = [regression_case(lab, "the case itself", lab.case)] if self.failing else []
        if minimal and self.shrinker and self.shrinker.found:
            checks.append(regression_case(lab, SMALLEST, minimal, self.shrinker.probes[-1]))
        caveats = ["it was interrupted; these are the results so far"] * self.interrupted + self.caveats
        return Investigation(
            case=self.case,
            backend=lab.backend.name,
            outcome=outcome,
            summary=self._summary(outcome, rule, guilty),
            diagnosis=diagnosis,
            rule=rule,
            depends_on=tuple(suspect for suspect in SUSPECTS if suspect in guilty),
            chain=links_of(lab, diagnosis, guilty, clauses or ()),
            minimal=minimal,
            observations=[probe.seen for probe in lab.probes],
            boundaries=lab.boundaries,
            regression=checks + (boundary_cases(lab, rule.clauses if rule else ()) if checks else []),
            baseline=lab.anchor,
            failures=list(lab.failures.values()),
            symptom=lab.symptom,
            switches=dict(lab.anchor.switches),
            emulated=lab.backend.emulated,
            seed=lab.seed,
            runs=lab.runs,
            pending=lab.pending,
            interrupted=self.interrupted,
            caveats=caveats + ([rule.scope] if rule and rule.scope else []),
        )
