"""Runs probes on a backend, within a limit, and records them."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from workbench.backends import Backend, Run
from workbench.backends.base import Switches
from workbench.case import Case
from workbench.compare.gaps import gaps_of
from workbench.errors import InputError, blaming
from workbench.experiments.cases.builder import CaseBuilder
from workbench.experiments.cases.earlier_calls import EarlierCalls
from workbench.experiments.cases.factors import Factor
from workbench.experiments.cases.random_cases import RandomCases
from workbench.experiments.cases.spec import CaseSpec
from workbench.experiments.cases.validity import INVALID, ValidCalls
from workbench.experiments.chain import Link
from workbench.experiments.judge import CANNOT_FAIL, FAILS, NOT_TESTED, PASSES, KnownDefect, RunJudgement, judge
from workbench.experiments.probes import CRASHED, REFUSED, TIMED_OUT, FailedProbe, Observation, Probe, ProbeLog
from workbench.formula.program import bind, expected
from workbench.formula.tree import walk
from workbench.messages import tr
from workbench.rules.sweep import Boundary

RUNS = 500
_MOST_HANGS = 4  # three times as many if hanging is the failure

# Something that an experiment found, as fields of the `Runner`. The caller decides whether later experiments use it.
ExperimentResult = dict[str, Any]


class OutOfRuns(Exception):
    """The limit on runs was reached, or the backend hung too often."""


@dataclass(frozen=True)
class Runner:
    """It never changes: `knowing` gives a new runner, which writes to the same log."""

    case: Case  # what `rerun` runs
    backend: Backend
    builder: CaseBuilder
    log: ProbeLog
    switches: Switches  # those that can change how this case runs
    seed: int
    limit: int  # on `log.runs`
    baseline: CaseSpec  # what experiments vary
    watched: frozenset[str]  # the inputs whose values a rule may be about
    experiment: str = ""  # the name that probes are recorded under
    symptom: str = FAILS  # the outcome that counts as the failure
    refusal: str = ""  # if the symptom is a refusal, its normalised message
    known_defect: KnownDefect | None = None
    tries: int = 1  # runs before a probe counts as a pass, where failure is a matter of chance
    earlier_calls: EarlierCalls | None = None  # those that the failure needs
    garbage: bool = False  # the wrong values vary from run to run, but their places do not
    conclusions: Mapping[str, Link] = field(default_factory=dict)  # for suspects that passes alone do not settle
    boundaries: Mapping[str, Boundary] = field(default_factory=dict)  # by factor
    partly_tried: frozenset[str] = frozenset()  # suspects whose experiment did not cover them whole
    examples: tuple[Case, ...] = ()  # failed runs whose errors are easy to read

    @staticmethod
    def start(
        case: Case,
        backend: Backend,
        *,
        runs: int = RUNS,
        seed: int = 0,
        switches: Mapping[str, Any] | None = None,
        on_probe: Callable[[Probe], object] | None = None,
        valid: ValidCalls | None = None,
    ) -> Runner:
        if runs < 1 or seed < 0:
            raise InputError(tr("runs={runs} must be at least 1, and seed={seed} at least 0", runs=runs, seed=seed))
        program = expected(case)
        with blaming(case.name):
            if program is None:
                raise InputError(tr("nothing says what is right; give a formula, a reference or a golden"))
            for name, scalar in case.scalars.items():
                if scalar.value is None and case.lost:
                    raise InputError(tr("the dump lacks the scalar {name}; give it a value to run the case", name=name))
        offered = dict(backend.switches_for(case))
        chosen = {name: values[0] for name, values in offered.items()} | dict(switches or {})
        backend.settings(chosen)  # refuses a switch that the backend lacks
        builder = CaseBuilder(case, chosen, valid)
        watched = frozenset([*list(case.tensors)[:3], *builder.indexes])
        return Runner(case, backend, builder, ProbeLog(on_probe), offered, seed, runs, builder.original, watched)

    def keeping(self, valid: ValidCalls, case: Case | None = None) -> Runner:
        """With probes that keep to these calls. Given a case, they vary that one."""
        builder = CaseBuilder(case or self.builder.case, self.baseline.switches, valid, short_sums=self._short_sums())
        sizes = {name: n for name, n in self.baseline.sizes.items() if name in builder.dimensions}
        baseline = builder.original if case else replace(self.baseline, sizes=sizes)
        return replace(self, case=case or self.case, builder=builder, baseline=baseline)

    def _short_sums(self) -> bool:
        trees = bind(self.case, self.known_defect.formula).values() if self.known_defect else ()
        return any(node.get("accumulate") for node in walk(*trees))

    def knowing(self, result: ExperimentResult) -> Runner:
        """A mapping or a set in the result is added to the one that it names. Any other field is replaced."""
        added = {key: getattr(self, key) | more for key, more in result.items() if isinstance(more, dict | set)}
        return replace(self, **result | added)

    @property
    def in_batches(self) -> bool:
        """Whether answers come from a board elsewhere, so that each round of probes is a trip there."""
        return bool(getattr(self.backend, "recorded", False))

    @property
    def backend_name(self) -> str:
        name = self.backend.name
        return tr("{name}, in Triton's interpreter", name=name) if self.log.interpreted else name

    @property
    def runs_left(self) -> int:
        return self.limit - self.log.runs

    @property
    def unsteady(self) -> set[str]:
        """Chance and history, if they are implicated."""
        return {suspect for suspect, link in self.conclusions.items() if link.status == "implicated"}

    def has_concluded(self, suspect: str, status: str) -> bool:
        return suspect in self.conclusions and self.conclusions[suspect].status == status

    def random_cases(self, purpose: str, matter: Collection[str] | None = None) -> RandomCases:
        """Each purpose has its own random stream, so that one experiment does not change the next one's cases."""
        random = np.random.default_rng([self.seed, zlib.crc32(purpose.encode())])
        if matter is None:
            matter = list(filter(self.log.matters, ("scalars", "values")))
        ranks = sorted({probe.spec.dropped for probe in self.log.changing("shape") if probe.spec})
        cases = RandomCases(self.builder, self.baseline, random, switches=self.switches, matter=matter, ranks=ranks)
        if self.log.interpreted:  # each row may be a program, which takes it a millisecond
            cases.usual_elements = min(cases.usual_elements, max(512, self.builder.elements(self.baseline) // 4))
        return cases

    def run(self, case: Case, switches: Mapping[str, Any]) -> Run:
        most_hangs = 3 * _MOST_HANGS if self.symptom == TIMED_OUT else _MOST_HANGS
        if self.runs_left <= 0 or self.log.hangs >= most_hangs:
            raise OutOfRuns
        self.log.runs += 1
        self.log.shapes.add(_shapes(case))
        self.log.last_run = run = self.backend.run(case, **switches)
        self.log.interpreted |= run.interpreted and not self.case.device  # on a device, it only finds lines
        self.log.caveats |= dict.fromkeys(run.caveats)
        self.log.hazards |= dict.fromkeys(run.hazards)
        self.log.hangs += run.status == TIMED_OUT
        return run

    def earlier(self, spec: CaseSpec) -> list[CaseSpec]:
        """The calls that the failure needs before this one."""
        return self.earlier_calls.before(self.builder, spec) if self.earlier_calls else []

    def earlier_cases(self, spec: CaseSpec) -> tuple[Case, ...]:
        return tuple(map(self.builder.build, self.earlier(spec)))

    def run_until_failure(
        self, case: Case, switches: Mapping[str, Any], earlier: Sequence[Case] = (), tries: int = 1
    ) -> tuple[Run, RunJudgement]:
        """Stops at the first try that does not pass."""
        for _ in range(max(tries, 1)):
            for call in earlier:
                self.run(call, switches)
            run = self.run(case, switches)
            judgement = judge(run, self.known_defect)
            if judgement.outcome != PASSES:
                break
        return run, judgement

    def record(
        self, run: Run, judgement: RunJudgement, change: str, spec: CaseSpec | None = None, **labels: Any
    ) -> Probe:
        """`labels` are further fields of the observation."""
        outputs = run.case.outputs.values()
        elements = sum(output.size for output in outputs)
        seen = Observation(
            self.experiment, change, judgement.outcome, judgement.differing, elements, judgement.note, **labels
        )
        probe = Probe(seen, self.is_the_failure(seen), spec, weak=judgement.weak, pending=run.pending)
        if seen.outcome == FAILS:
            probe.wrote_in_gaps = any(gaps_of(output).changed for output in outputs)
            probe.wrote_elsewhere = bool(run.changed_inputs or run.overruns)
        self.log.probes.append(probe)
        if probe.failed and self.log.first_failure is None:
            self.log.first_failure = run.case
        if probe.failed and spec:
            self.log.failures.setdefault(repr(spec), FailedProbe(change, spec, tuple(self.earlier(spec))))
        if self.log.on_probe:
            self.log.on_probe(probe)
        return probe

    def is_the_failure(self, seen: Observation) -> bool | None:
        if seen.outcome == self.symptom and (seen.outcome != REFUSED or normalise_message(seen.note) == self.refusal):
            return True
        # If the failure is a refusal or a crash, any run that finishes is free of it.
        finished = seen.outcome in (FAILS, CANNOT_FAIL) and self.symptom != FAILS
        return False if seen.outcome == PASSES or finished else None

    def rerun(self, change: str, **labels: Any) -> Probe:
        """Run the case itself once, byte for byte."""
        return self.record(*self.run_until_failure(self.case, self.baseline.switches), change, **labels)

    def probe(self, spec: CaseSpec | None, change: str = "", **labels: Any) -> Probe | None:
        """Build and run a case. None if the formula or the size limit does not allow it.

        By default, `change` lists how it differs from the baseline.
        """
        if spec is None or not self.builder.accepts(spec):
            return None
        case = self.builder.build(spec)
        change = change or spec.differences(self.baseline, self.builder.layouts(spec))
        if why := case.provenance.get(INVALID):
            return self.skip(change, why, NOT_TESTED, **labels)
        tries = self.tries if labels.get("suspect") in (None, "shape") else self.tries_to_implicate
        too_late = self.earlier_calls and self.earlier_calls.must_be_first and _shapes(case) in self.log.shapes
        run, judgement = self.run_until_failure(case, spec.switches, self.earlier_cases(spec), tries)
        if too_late and judgement.outcome == PASSES:
            judgement = RunJudgement(CANNOT_FAIL, note=tr("an earlier run had the same shape"))
        if labels.get("suspect") == "memory" and run.status == "ok" and not same_start(case, run.case):
            judgement = RunJudgement(REFUSED, note=tr("this backend cannot set what the output holds beforehand"))
        if judgement.outcome in (FAILS, CRASHED, self.symptom) and not self.control_passes(case):
            judgement = RunJudgement(NOT_TESTED, note=tr("the control does not pass it either"))
        return self.record(run, judgement, change, spec, **labels)

    def control_passes(self, case: Case) -> bool:
        """True if there is none. Its runs are not counted."""
        control = self.builder.valid.control
        return control is None or judge(control.run(case)).outcome in (PASSES, CANNOT_FAIL)

    @property
    def tries_to_implicate(self) -> int:
        """One pass is enough to implicate a suspect, so under chance it must be far beyond luck."""
        return 1 if self.tries == 1 else 2 * self.tries

    def fails(self, spec: CaseSpec | None, change: str, **labels: Any) -> bool | None:
        probe = self.probe(spec, change, **labels)
        return probe.failed if probe else None

    def fails_at(self, factor: Factor, setting: float) -> bool | None:
        change = f"{factor.name} = {setting}"
        return self.fails(factor.at(setting), change, suspect=factor.suspect, factor=factor.name, setting=setting)

    def skip(self, change: str, why: str, outcome: str = CANNOT_FAIL, **labels: Any) -> Probe:
        """Record a probe that is not worth a run, or that is no evidence."""
        self.log.probes.append(Probe(Observation(self.experiment, change, outcome, note=why, **labels), None))
        return self.log.probes[-1]


def _shapes(case: Case) -> tuple:
    return tuple(tensor.shape for tensor in case.tensors.values())


def same_start(asked: Case, ran: Case) -> bool:
    """Whether the outputs held what was asked for before the run."""
    pairs = ((asked.outputs[name].before, output.before) for name, output in ran.outputs.items())
    return all(a is None or b is None or a.tobytes() == b.tobytes() for a, b in pairs)


def normalise_message(message: str) -> str:
    """A backend's refusal without the numbers that differ from case to case."""
    return re.sub(r"[\d\W]+", " ", message).strip()
